"""Cutting a response into slices of near-equal weight without splitting a tie."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from sdrx.numerics import Array

# Cumulative weights that differ by this share are equal: their order of summation differed.
_ROUNDING = 1e-12


@dataclass(frozen=True, kw_only=True)
class Atoms:
    """A distribution: sorted values, the weight at each, and the weight in the gap below each.

    Gaps hold values that have not been seen one by one. They are `None` when all have.
    """

    values: Array
    mass: Array
    gaps: Array | None = None
    #: The number of rows in each gap.
    gap_rows: Array | None = None

    @classmethod
    def of(cls, y: Array, weight: Array | None) -> Atoms:
        if weight is None:
            return cls.of_sorted(np.sort(y))
        values, index = np.unique(y, return_inverse=True)
        return cls(values=values, mass=np.bincount(index, weight))

    @classmethod
    def of_sorted(cls, y: Array) -> Atoms:
        """From ascending values of equal weight."""
        if (differs := y[1:] != y[:-1]).all():
            return cls(values=y, mass=np.ones(len(y), np.uint8))
        last = np.flatnonzero(np.append(differs, True))
        return cls(values=y[last], mass=np.diff(last, prepend=-1))

    @cached_property
    def _cumulative(self) -> Array | None:
        """None if each value is one row, when this would only count them."""
        if self.gaps is None and self.mass.dtype == np.uint8:
            return None
        return np.cumsum(self.mass if self.gaps is None else self.mass + self.gaps, dtype=float)

    @property
    def total(self) -> float:
        return float(len(self.mass) if self._cumulative is None else self._cumulative[-1])

    def cumulative(self, index: Array) -> Array:
        """The weight up to and including some atoms."""
        return np.asarray(index + 1.0 if self._cumulative is None else self._cumulative[index])

    def locate(self, targets: Array) -> Array:
        """The first atom whose cumulative weight reaches each target."""
        targets = targets * (1 - _ROUNDING)
        if self._cumulative is None:
            return np.asarray(np.maximum(np.ceil(targets) - 1, 0), np.intp)
        return np.searchsorted(self._cumulative, targets)

    def unresolved(self, targets: Array) -> Array:
        """The gaps that hold a target."""
        if self.gaps is None:
            return np.empty(0, np.intp)
        index = self.locate(targets)
        below = self.cumulative(index) - self.mass[index]
        return np.unique(index[(self.gaps[index] > 0) & (targets * (1 - _ROUNDING) <= below)])


def slice_targets(atoms: Atoms, count: int) -> Array:
    """The cumulative weights at which slices end, the last slice included.

    A tie that would fill a slice gets its own, and the other slices share the rest.
    """
    mass, total = atoms.mass, atoms.total
    if np.count_nonzero(mass) <= count and (atoms.gaps is None or not atoms.gaps.any()):
        return atoms.cumulative(np.flatnonzero(mass))
    heavy, rest = np.empty(0, np.intp), total
    while len(heavy) < count - 1:
        found = np.flatnonzero(mass > rest * (1 + _ROUNDING) / (count - len(heavy)))
        if len(found) <= len(heavy):
            break
        heavy, rest = found, total - mass[found].sum()
    if not len(heavy):
        return np.asarray(np.arange(1, count + 1) * (total / count))
    ends = atoms.cumulative(heavy)
    starts = np.concatenate([[0], ends])
    spans = np.concatenate([ends - mass[heavy], [total]]) - starts
    shares = (spans > total * _ROUNDING).astype(int)
    for _ in range(count - len(heavy) - shares.sum()):
        shares[np.argmax(np.round(spans / np.maximum(shares, 1) / total, 10))] += 1
    inner = [
        start + span * np.arange(1, share + 1) / share
        for start, span, share in zip(starts, spans, shares, strict=True)
        if share
    ]
    return np.sort(np.concatenate([ends, *inner]))


def slice_count(edges: Sequence[Array]) -> int:
    """The number of slices that `slice_numbers` may give, some of which may be empty."""
    return math.prod(level.shape[1] + 1 for level in edges)


def slice_numbers(edges: Sequence[Array], y: Array) -> Array:
    """Each row's slice, which includes its upper edge.

    `edges[j]` has a row of edges for response j within each slice of the responses before it,
    padded with inf.
    """
    labels = np.zeros(len(y), np.min_scalar_type(slice_count(edges)))
    for column, level in zip(y.T, edges, strict=False):
        if len(level) == 1 and level.shape[1] > 32:
            labels[:] = np.searchsorted(level[0], column)
            continue
        bounds = level[0] if len(level) == 1 else level[labels].T
        labels *= level.shape[1] + 1
        for bound in bounds:
            labels += column > bound
    return labels


def edges_of_sorted(ascending: Array, rows: Array, count: int) -> Array:
    """(sets, count - 1): the slices' upper edges, for the first so many `rows` of each set.

    Where ties leave fewer slices, the last edges are inf.
    """
    targets = np.arange(1, count) * (rows[:, None] / count) * (1 - _ROUNDING)
    edges = np.take_along_axis(ascending, np.ceil(targets).astype(np.intp) - 1, axis=1)
    # Only a tie that would fill a slice moves the edges.
    run = max(1, int(rows.min()) // count)
    heavy = (ascending[:, run:] == ascending[:, :-run]) & (ascending[:, run:] < np.inf)
    for i in np.flatnonzero(heavy.any(axis=1) | (rows <= count)):
        atoms = Atoms.of_sorted(ascending[i, : rows[i]])
        ends = np.unique(atoms.locate(slice_targets(atoms, count)))[:-1][: count - 1]
        edges[i, : len(ends)], edges[i, len(ends) :] = atoms.values[ends], np.inf
    return edges
