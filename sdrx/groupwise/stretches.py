"""The folds that a plain fit cuts a complete series into, which the groups of a stack share."""

from __future__ import annotations

import functools
from dataclasses import dataclass, replace

import numpy as np

from sdrx.data.blocks import Blocks
from sdrx.data.folds import masks_of
from sdrx.data.rows import Block
from sdrx.data.stack import Bounds, Stack
from sdrx.numerics import Array
from sdrx.tuning.held_out import FOLDS


@dataclass(frozen=True, kw_only=True, eq=False)
class Stretches:
    """The folds of a stack. Each group has its own gap."""

    stack: Stack
    gaps: Array
    #: The stack has the rows that are `step` apart, of a series of this length.
    length: int
    step: int = 1

    def __getitem__(self, sets: Array) -> Stretches:
        """Some ascending groups."""
        if len(sets) == len(self.stack):
            return self
        return replace(self, stack=self.stack[sets], gaps=self.gaps[sets])

    def thinned(self, step: int) -> Stretches:
        """The same folds, of the rows that are `step` apart."""
        if step == 1:
            return self
        x, y = self.stack.x_of(np.arange(len(self.stack))), self.stack.observed
        return replace(self, stack=Stack.of([x[..., ::step]], y[..., ::step]), step=step)

    @property
    def bounds(self) -> Bounds:
        """Those of the runs of rows that the folds hold out."""
        return (0, *np.cumsum(self.held_out.sum(axis=1)).tolist())

    @property
    def held_out(self) -> Array:
        """(folds, rows): a mask."""
        return np.asarray(_masks(self.length, self.step, 0)[1])

    @functools.cached_property
    def training(self) -> Array:
        """(groups, folds, rows): a mask."""
        distinct, which = np.unique(self.gaps, return_inverse=True)
        masks = [_masks(self.length, self.step, int(gap))[0] for gap in distinct]
        return np.asarray(np.array(masks)[which])

    @functools.cached_property
    def training_sums(self) -> Array:
        """The `Stack.sums` of each fold's training rows."""
        sums = self.stack.sums(self.bounds)
        sums = sums.sum(axis=1, keepdims=True) - sums
        if len(spaced := np.flatnonzero(self.gaps)):
            sums[spaced] -= self._within_gaps(spaced)
        return np.asarray(sums)

    def training_sums_of_x(self) -> Array:
        """Those of x and the ones, which groups without gaps share if they share x."""
        if not self.gaps.any():
            return np.asarray(self.stack.total()[:, None] - self.stack.sums_of_x(self.bounds))
        columns = np.append(np.arange(self.stack.features), -1)
        return np.asarray(self.training_sums[..., columns[:, None], columns])

    def _within_gaps(self, groups: Array) -> Array:
        # A narrower gap lies within the widest, so each fold has few places to look at.
        widest = ~np.logical_or(*_masks(self.length, self.step, int(self.gaps.max())))
        places = np.argsort(~widest, kind="stable")[:, : widest.sum(axis=1).max()]
        folds = np.arange(len(places))[:, None]
        unused = ~self.training[:, folds, places] & widest[folds, places]
        return self.stack[groups].sums_over(places, unused[groups])


@functools.lru_cache(256)
def _masks(length: int, step: int, gap: int) -> Array:
    row = np.arange(0, length, step)
    rows = Block(np.zeros((len(row), 1)), np.zeros((len(row), 1)), None, row)
    blocks = Blocks(kind="stretches", shape=(length,), gap=(gap,))
    return np.stack(masks_of(rows, blocks, 0, FOLDS), axis=1)
