"""Chooses the features that a method is fitted on."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from sdrx.data.folds import masks_of
from sdrx.data.response import as_columns
from sdrx.data.sampling import sample
from sdrx.data.table import Block
from sdrx.numerics import Array
from sdrx.numerics.selection import Terms, forward_terms, link_tests, ridge_gain, steadied
from sdrx.numerics.smoothing import smooth
from sdrx.numerics.stages import run
from sdrx.plugin import Problem

#: More features than this are screened down to so many, by their trend and their square.
POOL = 2048
# The search looks at about so many values, and at a number of rows between these.
_VALUES, _FEWEST_ROWS, _MOST_ROWS = 2**22, 2**11, 2**14
# The most responses or classes that are searched for one by one.
_TARGETS = 12
# A search finds nothing unless it gains this much deviance beyond its costs.
_MARGIN = 4.0
_SCREENINGS, _ROUNDS, _ADDED_AT_ONCE = 3, 5, 3
# From so many rows for each feature, the method itself is tried on all of them.
_ROWS_FOR_ALL = 10

#: Fits the method to some rows, and gives their scores.
Scores = Callable[[Block], Array]


@dataclass(frozen=True, kw_only=True, eq=False)
class Selection:
    """Positions among `problem.features`."""

    #: Those that matter, the clearest first.
    chosen: list[int]
    #: Those, and then the ones that came closest.
    ranked: list[int]
    #: Whether all the features together predict better than the chosen ones.
    dense: bool


@dataclass(frozen=True, kw_only=True, eq=False)
class _Pool:
    """A sample of the rows with some of the features, standardised."""

    features: Array
    rows: Block
    targets: Array
    #: How many independent rows they are worth, and how many features these were picked from.
    n: float
    among: int

    def search(self, target: Array, known: list[int], searches: int) -> Terms:
        """One of so many searches."""
        x, w = self.rows.x, self.rows.w
        found = forward_terms(x, target, w, n=self.n, among=self.among, known=known)
        if found.gain > _MARGIN + 2 * math.log(searches):
            return found
        return replace(found, columns=[], basis=found.basis[:, :1], gain=0.0)

    def left(self, target: Array, terms: Terms) -> Array:
        root = np.sqrt(self.rows.w / self.rows.w.sum())
        return np.asarray(target - terms.basis @ (terms.basis.T @ (root * target)) / root)

    def mean_square(self, values: Array) -> float:
        return float(np.average(values**2, weights=self.rows.w)) + 1e-300


def select_features(problem: Problem, scores: Scores, *, spread: bool) -> Selection:
    """The features that the mean of y depends on, and with `spread` those that its spread does."""
    pool, found = _screened(problem)
    chosen = _merged([terms.columns for terms in found])
    numeric = not problem.response.n_classes and problem.response.size == 1
    if numeric and chosen:
        chosen = _polished(pool, chosen, found[0], scores)
    ranked = _merged([terms.ranked for terms in found])
    dense = _all_do_better(problem, pool, chosen, found, scores)
    if spread and not problem.response.n_classes and not dense:
        sizes = [np.abs(pool.left(*pair)) for pair in zip(pool.targets.T, found, strict=True)]
        found = [pool.search(steadied(size), chosen, 2 * len(sizes)) for size in sizes]
        chosen = _merged([chosen + _merged([terms.columns for terms in found])])
    return Selection(
        chosen=pool.features[chosen].tolist(),
        ranked=pool.features[_merged([chosen + ranked])].tolist(),
        dense=dense,
    )


def _screened(problem: Problem) -> tuple[_Pool, list[Terms]]:
    """The pool and each target's terms. Many features are screened again on what is left of y."""
    p = problem.n_features
    size = int(np.clip(_VALUES // min(p, POOL), _FEWEST_ROWS, _MOST_ROWS))
    pool = _pool(problem, np.arange(p if p <= POOL else 1), size)
    residuals, kept = pool.targets, list[int]()
    for _ in range(_SCREENINGS):
        if p > POOL:
            order = np.argsort(-_marginal(problem, pool.rows, residuals))[: POOL - len(kept)]
            pool = _pool(problem, np.union1d(order, kept).astype(np.intp), size)
        found = [pool.search(target, [], pool.targets.shape[1]) for target in pool.targets.T]
        now = sorted(pool.features[_merged([terms.columns for terms in found])])
        if p <= POOL or now == kept:
            break
        pairs = zip(pool.targets.T, found, strict=True)
        residuals, kept = np.column_stack([pool.left(*pair) for pair in pairs]), now
    return pool, found


def _pool(problem: Problem, features: Array, size: int) -> _Pool:
    table = problem.features.table_of(features).with_unlabelled(False)
    rows = sample(table, size=size, seed=problem.seed, among=problem.n_rows)
    rows = replace(rows, x=rows.x / np.sqrt(problem.features.variance[features]))
    y = as_columns(problem.response.n_classes, rows.y)
    if problem.response.n_classes:
        common = np.argsort(-y.sum(axis=0), kind="stable")
        y = y[:, common[: 1 if np.count_nonzero(y.any(axis=0)) == 2 else _TARGETS]]
    y = y[:, np.ptp(y, axis=0) > 0]
    if y.shape[1] > _TARGETS:
        y = np.linalg.svd((y - y.mean(axis=0)) / y.std(axis=0), full_matrices=False)[0][
            :, :_TARGETS
        ]
    targets = np.column_stack([steadied(column) for column in y.T] or [np.zeros(len(y))])
    # A row that a resample drew twice is no more evidence than it was.
    distinct = rows.w.sum() ** 2 / (rows.w @ rows.w)
    n = min(distinct * problem.n / problem.statistics.n, problem.n)
    targets -= np.average(targets, axis=0, weights=rows.w)
    return _Pool(
        features=features, rows=rows, targets=targets, n=max(n, 3.0), among=problem.n_features
    )


def _marginal(problem: Problem, rows: Block, residuals: Array) -> Array:
    """One pass: how strongly each feature, or its square, goes with any of the residuals."""
    order = np.argsort(rows.row)
    pulls = (residuals * rows.w[:, None] / (residuals.std(axis=0) + 1e-300))[order]
    trend, bend = problem.features.powers(pulls, rows.row[order])
    variance = problem.features.variance[:, None]
    return np.asarray(np.maximum(trend**2 / variance, bend**2 / variance**2 / 2).max(axis=1))


def _polished(pool: _Pool, chosen: list[int], terms: Terms, scores: Scores) -> list[int]:
    """Adds and drops features by their worth to the method's own scores and a smooth link."""
    y, seen = pool.rows.y[:, 0], [set(chosen)]
    by_terms = pool.mean_square(pool.left(y, terms))
    for _ in range(_ROUNDS):
        u = scores(replace(pool.rows, x=pool.rows.x[:, chosen]))
        link = functools.partial(run, smooth(u, y[:, None], pool.rows.w, pool.n))
        fitted, steps = link(u)[:, 0], 1e-4 * u.std(axis=0)
        slopes = np.hstack([link(u + step) - fitted[:, None] for step in np.diag(steps)]) / steps
        worth = link_tests(
            pool.rows.x,
            chosen,
            fitted=fitted,
            slopes=slopes,
            scores=u,
            y=y,
            weight=pool.rows.w,
            n=pool.n,
        )
        needed = 2 * math.log(pool.among) + 1 + 2 * u.shape[1]
        added = [j for j in np.argsort(-worth).tolist() if j not in chosen and worth[j] > needed]
        # A method that is blind to what the terms found has no say against them.
        sees = pool.mean_square(y - fitted) < 1.25 * by_terms
        weak = [j for j in chosen if sees and not added and worth[j] < needed and len(chosen) > 1]
        dropped = sorted(weak, key=lambda j: worth[j])[: (len(weak) + 1) // 2]
        chosen = [j for j in chosen if j not in dropped] + added[:_ADDED_AT_ONCE]
        if set(chosen) in seen:
            break
        seen.append(set(chosen))
    return chosen


def _all_do_better(
    problem: Problem, pool: _Pool, chosen: list[int], found: list[Terms], scores: Scores
) -> bool:
    """Whether a fit to all the features gains clearly more than one to the chosen."""
    rows, n, p = pool.rows, pool.n, pool.among
    if len(chosen) == p or p > POOL:
        # A pool that was picked by y would flatter the features as a whole.
        return len(chosen) == p
    if n >= _ROWS_FOR_ALL * p:
        y = pool.targets if pool.targets.shape[1] > 1 else rows.y[:, :1]

        def deviance(columns: list[int]) -> float:
            """As in Akaike's criterion. With no signal to steer it, a search overfits by more."""
            u = scores(replace(rows, x=rows.x[:, columns])) if columns else rows.x[:, :0]
            left = y - run(smooth(u, y, rows.w, n), u)
            misfit = sum(n * math.log(pool.mean_square(column)) for column in left.T)
            each = 2.0 if chosen else math.log(n)
            return float(misfit + each * (len(columns) + 10) * u.shape[1] * y.shape[1] ** 0.5)

        # Two smooth links to the same signal differ a little, which many rows would show.
        return deviance(list(range(p))) + _MARGIN + n / 500 < deviance(chosen)
    blocks = problem.blocks.spaced()
    folds = [] if blocks.kind == "rows" else masks_of(rows, blocks, problem.seed)
    sparse = sum(terms.gain + 0.5 * math.log(n) * len(terms.columns) for terms in found)
    return bool(ridge_gain(rows.x, pool.targets, rows.w, n, folds).sum() > sparse + 2 * _MARGIN)


def _merged(lists: list[list[int]]) -> list[int]:
    """The first of each list, then the second of each, and so on, without repeats."""
    longest = max(map(len, lists), default=0)
    return list(dict.fromkeys(own[at] for at in range(longest) for own in lists if at < len(own)))
