"""The rows and features that a selection searches, in memory. Only their screening reads x."""

from __future__ import annotations

import functools
import math
from dataclasses import dataclass, replace

import numpy as np

from sdrx.data.response import as_columns
from sdrx.data.rows import Block
from sdrx.numerics import Array
from sdrx.numerics.selection import ForwardTerms, forward_terms, steadied
from sdrx.plugin.problem import Problem

#: More features than this are screened down to so many, by their trend and their square.
POOL = 2048
#: A search finds nothing unless it gains this much deviance beyond its costs.
MARGIN = 4.0
# The search looks at about so many values, and at a number of rows between these.
_VALUES, _FEWEST_ROWS, _MOST_ROWS = 2**22, 2**11, 2**14
# The most responses or classes that are searched for one by one.
_TARGETS = 12
_SCREENINGS = 3


@dataclass(frozen=True, kw_only=True, eq=False)
class FeaturePool:
    """A sample of the rows with some of the features, standardised.

    Attributes
    ----------
    problem
        The problem that the rows came from.
    features
        Ascending positions among `problem.features`.
    rows
        The sample, with a column for each of `features`.
    among
        How many features these were picked from. A find must stand out among them all.
    """

    problem: Problem
    features: Array
    rows: Block
    among: int

    @staticmethod
    def size(problem: Problem) -> int:
        """How many rows a search needs at most."""
        return int(np.clip(_VALUES // min(problem.n_features, POOL), _FEWEST_ROWS, _MOST_ROWS))

    @classmethod
    def of(cls, problem: Problem, rows: Block | None = None) -> FeaturePool:
        """From some rows of `problem.sample`. Many features are screened on y, then on its rest."""
        rows = problem.sample(cls.size(problem), by_class=True) if rows is None else rows
        rows, p = rows.labelled(), problem.n_features

        def pool_of(features: Array) -> FeaturePool:
            x = with_features(problem, rows, features).x
            standard = replace(rows, x=x / np.sqrt(problem.features.variance[features]))
            return cls(problem=problem, features=features, rows=standard, among=p)

        if p <= POOL:
            return pool_of(np.arange(p))
        residuals, kept = _targets(problem, rows), list[int]()
        for _ in range(_SCREENINGS):
            order = np.argsort(-_marginal(problem, rows, residuals))[: POOL - len(kept)]
            pool = pool_of(np.union1d(order, kept).astype(np.intp))
            now = sorted(pool.features[merged([terms.columns for terms in pool.terms])])
            if now == kept:
                break
            pairs = zip(pool.targets.T, pool.terms, strict=True)
            residuals, kept = np.column_stack([pool.left(*pair) for pair in pairs]), now
        return pool

    def only(self, rows: Block) -> FeaturePool:
        """The pool of some of its rows, for a fold.

        The others helped to screen, but what stands out `among` all on these rows would have
        passed any screening. So the fold finds what it would have found alone.
        """
        return replace(self, rows=self.rows[np.isin(self.rows.row, rows.row)])

    def with_features(self, rows: Block, features: Array) -> Block:
        """As the function `with_features`, with no read if the pool holds the values."""
        if not (np.isin(features, self.features).all() and np.isin(rows.row, self.rows.row).all()):
            return with_features(self.problem, rows, features)
        x = self.rows.x[:, np.searchsorted(self.features, features)][_places(rows, self.rows)]
        return replace(rows, x=x * np.sqrt(self.problem.features.variance[features]))

    @functools.cached_property
    def targets(self) -> Array:
        return _targets(self.problem, self.rows)

    @functools.cached_property
    def n(self) -> float:
        """How many independent rows they are worth."""
        problem, w = self.problem, self.rows.w
        # A row that a resample drew twice is no more evidence than it was.
        distinct, inflation = w.sum() ** 2 / (w @ w), problem.statistics.n / problem.n
        # The fewer they are, the fewer of its neighbours each row has among them.
        inflation = 1 + (inflation - 1) * len(w) / problem.n_rows
        return max(min(float(distinct / inflation), problem.n), 3.0)

    @functools.cached_property
    def terms(self) -> list[ForwardTerms]:
        """What the mean of each target depends on."""
        return [self.search(target, [], self.targets.shape[1]) for target in self.targets.T]

    def worth(self, target: Array) -> Array:
        """For each feature, how many independent rows its relation to a target is worth."""
        return self.problem.worth(self.rows, target[:, None], self.n)

    def search(self, target: Array, known: list[int], searches: int) -> ForwardTerms:
        """One of so many searches."""
        x, w = self.rows.x, self.rows.w
        found = forward_terms(x, target, w, n=self.worth(target), among=self.among, known=known)
        if found.gain > MARGIN + 2 * math.log(searches):
            return found
        return replace(found, columns=[], basis=found.basis[:, :1], gain=0.0)

    def left(self, target: Array, terms: ForwardTerms) -> Array:
        root = np.sqrt(self.rows.share)
        return np.asarray(target - terms.basis @ (terms.basis.T @ (root * target)) / root)

    def mean_square(self, values: Array) -> float:
        return float(np.average(values**2, weights=self.rows.w)) + 1e-300


def with_features(problem: Problem, rows: Block, features: Array) -> Block:
    """Rows of `problem.sample`, with some of `problem.features` as x. It may cost a pass."""
    if not problem.mixes_features:
        return replace(rows, x=rows.x[:, features])
    table = problem.features.table_of(features)
    found = table.only(rows.row).in_memory()
    x = found.x[_places(rows, found)]
    if rows.given is not None and problem.labels.given is None:
        # The side variables were taken out of the working coordinates, but not out of the features.
        side, root = np.column_stack([rows.given, np.ones(len(x))]), np.sqrt(rows.w)[:, None]
        x = x - side @ np.linalg.lstsq(side * root, x * root)[0]
    return replace(rows, x=x)


def merged(lists: list[list[int]]) -> list[int]:
    """The first of each list, then the second of each, and so on, without repeats."""
    longest = max(map(len, lists), default=0)
    return list(dict.fromkeys(own[at] for at in range(longest) for own in lists if at < len(own)))


def _places(rows: Block, among: Block) -> Array:
    order = np.argsort(among.row)
    return np.asarray(order[np.searchsorted(among.row, rows.row, sorter=order)])


def _targets(problem: Problem, rows: Block) -> Array:
    """Centred and steadied columns: a few responses, or the indicators of the commonest classes."""
    y = as_columns(problem.response.n_classes, rows.y)
    if problem.response.n_classes:
        common = np.argsort(-y.sum(axis=0), kind="stable")
        y = y[:, common[: 1 if np.count_nonzero(y.any(axis=0)) == 2 else _TARGETS]]
    y = y[:, np.ptp(y, axis=0) > 0]
    if y.shape[1] > _TARGETS:
        standard = (y - y.mean(axis=0)) / y.std(axis=0)
        y = np.linalg.svd(standard, full_matrices=False)[0][:, :_TARGETS]
    targets = np.column_stack([steadied(column) for column in y.T] or [np.zeros(len(y))])
    return np.asarray(targets - np.average(targets, axis=0, weights=rows.w))


def _marginal(problem: Problem, rows: Block, residuals: Array) -> Array:
    """How strongly each feature, or its square, goes with any residual. It may cost a pass."""
    pulls = residuals * rows.w[:, None] / (residuals.std(axis=0) + 1e-300)
    if problem.mixes_features:
        order = np.argsort(rows.row)
        trend, bend = problem.features.powers(pulls[order], rows.row[order])
    else:
        trend, bend = rows.x.T @ pulls, (rows.x**2).T @ pulls
    variance = problem.features.variance[:, None]
    return np.asarray(np.maximum(trend**2 / variance, bend**2 / variance**2 / 2).max(axis=1))
