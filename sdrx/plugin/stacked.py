"""What a `stackable` method receives in place of a problem: many, along a first axis."""

from __future__ import annotations

import functools
import numbers
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from sdrx.data.blocks import labelled_blocks
from sdrx.data.labels import Labels
from sdrx.data.response import Response
from sdrx.data.rows import Block, read_only
from sdrx.data.stack import Stack
from sdrx.data.table import Table
from sdrx.numerics import Array
from sdrx.numerics.linalg import diagonal
from sdrx.numerics.slicing import edges_of_sorted
from sdrx.numerics.stacks import has_ties, picked
from sdrx.plugin.fold_moments import FEW_ROWS_A_FEATURE, Folds, Joint
from sdrx.plugin.needs import (
    FeatureMoments,
    Need,
    Responses,
    SliceMoments,
    Slices,
)

# With fewer independent rows, folds are not dealt out by the rank of y.
_FEWEST_DEALT = 32
# A feature that keeps less than this share of its variance is constant on a fold's training rows.
_CONSTANT = 1e-8


def set_aside(problem: Any, groups: Array) -> bool:
    """In a `stackable` fit, have the groups of a mask fitted alone, where they can warn or refuse.

    It gives False, and does nothing, for the problem of a single fit.
    """
    if isinstance(problem, StackedProblem):
        problem.aside[...] |= groups
    return isinstance(problem, StackedProblem)


class _StackedSlices(SliceMoments):
    """Of one stratum."""

    @property
    def pooling(self) -> Array:
        return np.repeat(self.fraction[:, None], len(self.number), axis=1)

    def pooled(self, values: Array) -> Array:
        mean = np.einsum("gh,gh...->g...", self.fraction, values)
        return np.broadcast_to(mean[:, None], values.shape)

    @property
    def contrasts(self) -> int:
        return len(self.number) - 1

    @property
    def factor(self) -> Array:
        return np.asarray((self.mean * np.sqrt(self.fraction)[..., None]).mT)


class _OneResponse(Response):
    def exact_whitening(self, covariance: Array) -> Array:
        return np.asarray(covariance**-0.5)


@dataclass(frozen=True, kw_only=True, eq=False)
class StackedProblem:
    """The members of a `Problem` that a fit from moments uses. See `stackable`."""

    labels: Labels
    stack: Stack
    #: (groups, features): what standardises x, or ones.
    scale: Array
    #: (groups, features, features): from centred x to working coordinates, if those are whitened.
    whitening: Array | None
    standardized: bool
    seed: int
    #: A mask of the groups that must be fitted alone. Reading a need may add to it.
    aside: Array
    n_components: int = 1
    auto: bool = False
    _read: dict[Any, Any] = field(default_factory=dict)

    @property
    def p(self) -> int:
        return int(self.scale.shape[-1])

    rank = n_features = p

    @functools.cached_property
    def response(self) -> Response:
        return _OneResponse(self.labels, None)

    @property
    def total_variance(self) -> Array:
        return np.asarray(np.vecdot(diagonal(self.stack.x.covariance), self.scale**2))

    @functools.cached_property
    def covariance(self) -> Array:
        return read_only(self._both_sides(self.stack.x.covariance))

    def with_components(self, n_components: int, *, auto: bool = False) -> StackedProblem:
        return replace(self, n_components=n_components, auto=auto)

    def on_features(self, basis: Array) -> Array:
        """Directions in working coordinates, as weights on the features."""
        whitening = self.whitening
        return np.asarray(basis * self.scale[..., None] if whitening is None else whitening @ basis)

    def moments(self, need: Need[Any]) -> Any:
        stack = self.stack
        if isinstance(need, Responses):
            return FeatureMoments(
                stack.y.mean, stack.y.covariance, self._working(stack.cross.mT).mT
            )
        key: Any = need
        if isinstance(need, Slices):
            key = need.key(self.response), need.covariances
        if key not in self._read:
            assert isinstance(need, Slices | Folds)
            self._read[key] = self._slices(need) if isinstance(need, Slices) else self._folds(need)
        return self._read[key]

    def _working(self, rows: Array) -> Array:
        """(groups, rows, features) in working coordinates."""
        whitening = self.whitening
        return np.asarray(rows * self.scale[:, None] if whitening is None else rows @ whitening)

    def _both_sides(self, covariance: Array) -> Array:
        return self._working(self._working(covariance).mT)

    def _slices(self, need: Slices) -> SliceMoments:
        stack = self.stack
        if isinstance(need.slices, numbers.Integral):
            edges = edges_of_sorted(stack.ascending, stack.rows, int(need.slices))
        else:
            edges = np.tile(np.asarray(need.slices, float), (len(stack), 1))

        def up_to_edges(sets: Array) -> tuple[Array]:
            """The sums of products of x and ones: with the ones alone, unless more is needed."""
            x = stack.x_of(sets, ones=True)
            below = (picked(stack.observed, sets) <= edges[sets, :, None]).astype(np.float64)
            if not need.covariances:
                return ((below @ x.mT)[:, :, None],)
            return (np.stack([(x * own[:, None]) @ x.mT for own in below.swapaxes(0, 1)], axis=1),)

        (below,) = stack.tiled(up_to_edges)
        total = stack.total()[:, None, -below.shape[2] :]
        total = np.broadcast_to(total, (len(stack), *total.shape[1:]))
        products = np.diff(below, axis=1, prepend=0, append=total)
        count, sums = products[..., -1, -1], products[..., -1, :-1]
        self.aside[...] |= (count == 0).any(axis=1)
        size = np.maximum(count, 1)[..., None]
        mean, covariance = self._working(sums / size), np.empty(0)
        if need.covariances:
            squares = (products[..., :-1, :-1] / size[..., None]).swapaxes(0, 1)
            second = np.stack([self._both_sides(own) for own in squares], axis=1)
            covariance = second - mean[..., None] * mean[..., None, :]
        number = np.arange(count.shape[1])
        fraction = count / stack.rows[:, None]
        return _StackedSlices(number, fraction, count, mean, covariance, 0 * number)

    def _folds(self, need: Folds) -> list[tuple[Joint, Joint]]:
        stack, p = self.stack, self.p
        sums, second, rows = self._fold_sums(need.count)
        share = rows / stack.length
        # The data is centred, so the other rows' sums are those of the fold, negated.
        others = (stack.length - rows)[:, None, None]
        origin, mean = -sums / others, sums / rows[:, None, None]
        raw = (second.sum(axis=0) - second) / others[..., None]
        square = origin[..., None] * origin[..., None, :]
        mixed = origin[..., None] * mean[..., None, :]
        train, test = raw - square, second / rows[:, None, None, None] - mixed - mixed.mT + square
        variance, whole = diagonal(train)[..., :p], diagonal(stack.x.covariance)
        self.aside[...] |= (variance < _CONSTANT * whole).any(axis=(0, 2))
        scale = np.broadcast_to(self.scale, variance.shape)
        if self.standardized:
            scale = np.maximum(variance, _CONSTANT * whole) ** -0.5

        def joint(fraction: float, moments: Array, unit: Array) -> Joint:
            xx, xy, yy = moments[:, :p, :p], moments[:, :p, p:], moments[:, p:, p:]
            if self.whitening is not None:
                return Joint(fraction, self._both_sides(xx), self._working(xy.mT).mT, yy)
            return Joint(fraction, xx * (unit[..., None] * unit[:, None]), xy * unit[..., None], yy)

        return [
            (joint(1 - own, train[k], scale[k]), joint(own, test[k], scale[k]))
            for k, own in enumerate(share)
        ]

    def _fold_sums(self, count: int) -> tuple[Array, Array, Array]:
        """By fold and group, the sums of x and y and of their products; and each fold's rows."""
        stack, row = self.stack, np.arange(self.stack.length)
        # Folds go by the row's number or by the rank of its y, which are the same for this block.
        ranked = Block(np.zeros((len(row), 1)), 1.0 * row[:, None], None, row)
        fold = Response(self.labels, Table.of_block(ranked)).folds(count)(ranked)
        rows, everyone = np.unique_counts(fold).counts, np.arange(len(stack))
        bounds = (0, *np.cumsum(rows).tolist())
        if labelled_blocks(self.labels).kind == "rows":
            few = len(row) < max(_FEWEST_DEALT, FEW_ROWS_A_FEATURE * self.p)
            self.aside[...] |= has_ties(stack.ascending) | few
            at = np.argsort(stack.observed)[..., np.argsort(fold, kind="stable")]
            x, y = (
                np.take_along_axis(own, at, -1) for own in (stack.x_of(everyone), stack.observed)
            )
            stack = Stack.of([x], y)
        sums = stack.sums(bounds).swapaxes(0, 1)
        return sums[..., -1, :-1], sums[..., :-1, :-1], rows
