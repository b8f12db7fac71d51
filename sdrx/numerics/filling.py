"""The expected value of a row's missing cells given its others, for normal features."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from sdrx.numerics import Array

# About how many numbers a batch of small solves holds.
_BATCH_VALUES = 2**19


def batches_of_gaps(gaps: Array, depth: int) -> Iterator[tuple[Array, Array]]:
    """Rows that have equally many gaps, and the columns of each one's gaps, as (rows, gaps).

    A batch has room for a square matrix of `depth` for each row, and that many numbers a gap.
    """
    counts = np.count_nonzero(gaps, axis=1)
    for count in np.flatnonzero(np.bincount(counts)[1:]) + 1:
        rows = np.flatnonzero(counts == count)
        step = max(1, _BATCH_VALUES // (max(depth, 1) * max(int(count), depth)))
        for start in range(0, len(rows), step):
            some = rows[start : start + step]
            yield some, (np.flatnonzero(gaps[some]) % gaps.shape[1]).reshape(len(some), count)


def solve_without_gaps(total: Array, design: Array, gaps: Array, right: Array) -> Array:
    """For each row of `gaps`, least squares on those rows of the design that it does not mark.

    `total` is the Gram matrix of the whole design, with any ridge.
    """
    found = np.linalg.solve(total, right.T).T
    for rows, at in batches_of_gaps(gaps, len(total)):
        found[rows] = np.linalg.solve(total - _grams(design[at]), right[rows, :, None])[..., 0]
    return found


def _grams(stack: Array) -> Array:
    return np.asarray(stack.mT @ stack)


@dataclass(frozen=True, kw_only=True, eq=False)
class FullCovariance:
    """A few standardised features, with every covariance. Gaps hold 0 in what it is handed."""

    precision: Array

    def among(self, at: Array) -> FullCovariance:
        """The distribution of some of the features."""
        covariance = np.linalg.inv(self.precision)
        return FullCovariance(precision=np.linalg.inv(covariance[np.ix_(at, at)]))

    def expected(self, z: Array, gaps: Array) -> Array:
        """An array whose values at the gaps are the conditional means."""
        found = -z @ self.precision
        for rows, at, own in self.at_gaps(gaps):
            cells = rows[:, None], at
            found[cells] = np.linalg.solve(own, found[cells][..., None])[..., 0]
        return np.asarray(found)

    def doubt(self, gaps: Array, weights: Array) -> Array:
        """For each row, the conditional covariance of `z @ weights`."""
        found = np.zeros((len(gaps), weights.shape[1], weights.shape[1]))
        for rows, at, own in self.at_gaps(gaps):
            found[rows] = weights[at].mT @ np.linalg.solve(own, weights[at])
        return found

    def at_gaps(self, gaps: Array) -> Iterator[tuple[Array, Array, Array]]:
        """Batches of rows, with their gaps and the conditional precision of those."""
        for rows, at in batches_of_gaps(gaps, len(self.precision) // 4):
            yield rows, at, self.precision[at[:, :, None], at[:, None, :]]


@dataclass(frozen=True, kw_only=True, eq=False)
class Factors:
    """Standardised features whose covariance is `loadings @ loadings.T + diag(noise)`."""

    loadings: Array
    noise: Array

    @functools.cached_property
    def _design(self) -> Array:
        return np.asarray(self.loadings / np.sqrt(self.noise)[:, None])

    @functools.cached_property
    def _precision(self) -> Array:
        """That of the factors of a complete row."""
        return np.asarray(np.eye(self.loadings.shape[1]) + self._design.T @ self._design)

    def among(self, at: Array) -> Factors:
        """The distribution of some of the features."""
        return Factors(loadings=self.loadings[at], noise=self.noise[at])

    def expected(self, z: Array, gaps: Array) -> Array:
        """An array whose values at the gaps are the conditional means."""
        right = z / np.sqrt(self.noise) @ self._design
        factors = solve_without_gaps(self._precision, self._design, gaps, right)
        return np.asarray(factors @ self.loadings.T)

    def evidence(self, z: Array, gaps: Array) -> Array:
        """(rows, factors, factors + 1): what these features say of each row's factors.

        It adds over sets of features, and `factors_from` takes the sum.
        """
        size = self.loadings.shape[1]
        found = np.empty((len(z), size, size + 1))
        found[..., :size] = self._design.T @ self._design
        found[..., size] = z / np.sqrt(self.noise) @ self._design
        for rows, at in batches_of_gaps(gaps, size):
            found[rows, :, :size] -= _grams(self._design[at])
        return found

    @staticmethod
    def factors_from(evidence: Array) -> Array:
        """Each row's expected factors."""
        precision = evidence[..., :-1] + np.eye(evidence.shape[1])
        return np.asarray(np.linalg.solve(precision, evidence[..., -1:])[..., 0])

    def doubt(self, gaps: Array, weights: Array) -> Array:
        """For each row, the conditional covariance of `z @ weights`."""
        found = np.zeros((len(gaps), weights.shape[1], weights.shape[1]))
        weights = weights * np.sqrt(self.noise)[:, None]
        for rows, at in batches_of_gaps(gaps, len(self._precision)):
            shared = self._design[at].mT @ weights[at]
            precision = self._precision - _grams(self._design[at])
            found[rows] = _grams(weights[at]) + shared.mT @ np.linalg.solve(precision, shared)
        return found


@dataclass(frozen=True, kw_only=True, eq=False)
class Filler:
    """Fills the gaps in rows of x. A mask, and a row that has no value at all, stay NaN."""

    #: The columns of x that are not masked. The other arrays have an entry for each.
    columns: Array
    mean: Array
    #: What standardises a feature; 0 for one that is filled by its mean, and tells nothing.
    unit: Array
    #: A number that the adjacent indicators of one categorical value share, or -1.
    category: Array
    distribution: FullCovariance | Factors

    def __call__(self, x: Array) -> Array:
        """x itself if it is complete, and otherwise a copy."""
        rows = np.flatnonzero(self._with_gaps(x)[1].any(axis=1))
        if not len(rows):
            return x
        x, unmasked = x.astype(np.float64), np.array_equal(self.columns, np.arange(x.shape[1]))
        for some in np.array_split(rows, 1 + len(rows) * x.shape[1] // _BATCH_VALUES):
            x[some if unmasked else np.ix_(some, self.columns)] = self._filled(x[some])
        return x

    @np.errstate(invalid="ignore")
    def _filled(self, x: Array) -> Array:
        """The values in `columns`, with those that are expected at the gaps."""
        own, gaps = self._with_gaps(x)
        expected = self.distribution.expected(self.standard(own, gaps), gaps)
        expected[np.isnan(own).all(axis=1)] = np.nan
        return np.where(gaps, self.in_units(expected), own)

    def on_columns(self, features: Array) -> tuple[Filler, Array]:
        """The filler for a matrix whose columns are these of x, or -1; and which entries it has."""
        at = np.minimum(np.searchsorted(self.columns, features), len(self.columns) - 1)
        columns = np.flatnonzero(self.columns[at] == features)
        at = at[columns]
        return replace(
            self,
            columns=columns,
            mean=self.mean[at],
            unit=self.unit[at],
            category=self.category[at],
            distribution=self.distribution.among(at),
        ), at

    def standard(self, own: Array, gaps: Array) -> Array:
        """The values in `columns`, standardised, with 0 at the gaps."""
        return np.where(gaps | (self.unit == 0), 0.0, (own - self.mean) * self.unit)

    def in_units(self, z: Array) -> Array:
        """Standardised values in the units of x. The shares of a category's levels sum to 1."""
        values = self.mean + z * self._deviation
        at, seen = self._indicators
        if len(at):
            excess = self._by_category(values[..., at]) - 1
            values[..., at] -= excess * seen / np.maximum(self._by_category(1.0 * seen), 1)
        return np.asarray(values)

    def doubt(self, x: Array, weights: Array) -> Array:
        """For each row, the covariance that its gaps leave in `x @ weights`."""
        weights = weights[self.columns] * self._deviation[:, None]
        return self.distribution.doubt(self._with_gaps(x)[1], weights)

    @functools.cached_property
    def _deviation(self) -> Array:
        return np.asarray(1 / np.where(self.unit > 0, self.unit, np.inf))

    def _with_gaps(self, x: Array) -> tuple[Array, Array]:
        """The values in `columns`, and which are NaN or have a level that was never seen."""
        own = x.take(self.columns, axis=1)
        gaps, (at, seen) = np.isnan(own), self._indicators
        if len(at):
            gaps[:, at] |= self._by_category(own[:, at] * seen) == 0
        return own, gaps

    @functools.cached_property
    def _indicators(self) -> tuple[Array, Array]:
        """Which entries are indicators, and whether the level of each was seen."""
        at = np.flatnonzero(self.category >= 0)
        return at, (self.unit[at] > 0) | (self.mean[at] > 0)

    def _by_category(self, values: Array) -> Array:
        """For each indicator along the last axis, the sum over all those of its value."""
        starts = np.flatnonzero(np.diff(self.category[self._indicators[0]], prepend=-1))
        sums = np.add.reduceat(values, starts, axis=-1)
        return np.repeat(sums, np.diff(starts, append=values.shape[-1]), axis=-1)
