"""Chooses the features that a method is fitted on."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from sdrx.data.folds import masks_of
from sdrx.data.rows import Block
from sdrx.numerics import Array
from sdrx.numerics.selection import ForwardTerms, link_tests, ridge_gain, steadied
from sdrx.numerics.smoothing import smooth
from sdrx.numerics.stages import run
from sdrx.plugin.pool import MARGIN, FeaturePool, merged

_ROUNDS, _ADDED_AT_ONCE = 5, 3
# A method is blind to something if it leaves so many times the mean square that the terms leave.
_BLIND = 1.25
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


def select_features(pool: FeaturePool, scores: Scores, *, spread: bool) -> Selection:
    """The features that the mean of y depends on, and with `spread` those that its spread does."""
    found, response = pool.terms, pool.problem.response
    chosen = merged([terms.columns for terms in found])
    if not response.n_classes and response.size == 1 and chosen:
        chosen = _polished(pool, chosen, found[0], scores)
    ranked = merged([terms.ranked for terms in found])
    dense = _all_do_better(pool, chosen, scores)
    if not (response.n_classes or dense):
        if spread:
            chosen = merged([chosen + _of_spread(pool, chosen)])
        elif not chosen and pool.n >= _ROWS_FOR_ALL * pool.among:
            # y is no noise if its spread depends on x, and its mean gives no reason to drop any.
            dense = bool(_of_spread(pool, chosen))
    return Selection(
        chosen=pool.features[chosen].tolist(),
        ranked=pool.features[merged([chosen + ranked])].tolist(),
        dense=dense,
    )


def _of_spread(pool: FeaturePool, known: list[int]) -> list[int]:
    """The features that the size of the residuals depends on."""
    sizes = [np.abs(pool.left(*pair)) for pair in zip(pool.targets.T, pool.terms, strict=True)]
    return merged([pool.search(steadied(size), known, 2 * len(sizes)).columns for size in sizes])


def _polished(
    pool: FeaturePool, chosen: list[int], terms: ForwardTerms, scores: Scores
) -> list[int]:
    """Adds and drops features by their worth to the method's own scores and a smooth link."""
    y, seen = pool.rows.y[:, 0], [set(chosen)]
    by_terms = pool.mean_square(pool.left(y, terms))
    last_good = None
    for _ in range(_ROUNDS):
        u = scores(replace(pool.rows, x=pool.rows.x[:, chosen]))
        link = functools.partial(run, smooth(u, y[:, None], pool.rows.w, pool.n))
        fitted, steps = link(u)[:, 0], 1e-4 * u.std(axis=0)
        # A method that is blind to what the terms found has no say against them.
        sees = pool.mean_square(y - fitted) < _BLIND * by_terms
        if last_good and not sees and set(last_good).difference(chosen):
            # In a product each factor can stand in for the other's scale, so tests underrate both.
            return last_good
        last_good = chosen if sees else None
        slopes = np.hstack([link(u + step) - fitted[:, None] for step in np.diag(steps)]) / steps
        worth = link_tests(
            pool.rows.x,
            chosen,
            fitted=fitted,
            slopes=slopes,
            scores=u,
            y=y,
            weight=pool.rows.w,
            n=pool.worth(pool.targets[:, 0]),
        )
        needed = 2 * math.log(pool.among) + 1 + 2 * u.shape[1]
        added = [j for j in np.argsort(-worth).tolist() if j not in chosen and worth[j] > needed]
        weak = [j for j in chosen if sees and not added and worth[j] < needed and len(chosen) > 1]
        dropped = sorted(weak, key=lambda j: worth[j])[: (len(weak) + 1) // 2]
        chosen = [j for j in chosen if j not in dropped] + added[:_ADDED_AT_ONCE]
        if set(chosen) in seen:
            break
        seen.append(set(chosen))
    return chosen


def _all_do_better(pool: FeaturePool, chosen: list[int], scores: Scores) -> bool:
    """Whether a fit to all the features gains clearly more than one to the chosen."""
    problem, rows, n, p = pool.problem, pool.rows, pool.n, pool.among
    if len(chosen) == p or p > len(pool.features):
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
        return deviance(list(range(p))) + MARGIN + n / 500 < deviance(chosen)
    blocks = problem.blocks.spaced()
    folds = [] if blocks.kind == "rows" else masks_of(rows, blocks, problem.seed)
    sparse = sum(terms.gain + 0.5 * math.log(n) * len(terms.columns) for terms in pool.terms)
    return bool(ridge_gain(rows.x, pool.targets, rows.w, n, folds).sum() > sparse + 2 * MARGIN)
