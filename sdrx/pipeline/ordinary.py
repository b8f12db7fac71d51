"""Measures how far ordinary new samples will lie from a fit, without reading x again."""

from __future__ import annotations

import functools

import numpy as np

from sdrx.data.blocks import Blocks
from sdrx.data.deferred import MOST_HELD, Deferred
from sdrx.data.folds import masks_of
from sdrx.data.rows import Block
from sdrx.numerics import Array
from sdrx.numerics.distances import (
    allow_for_scaling,
    left_out,
    left_out_by_folds,
    usual_if_normal,
    usual_of_rows,
    without_own_part,
)
from sdrx.numerics.stages import run
from sdrx.pipeline.solve import Fit

#: The distances are measured on at most so many rows.
MEASURED_ROWS = 2048


def usual_distances(fit: Fit, precision: Array) -> Deferred[Array]:
    """From the rows that are at hand, or else as for normal data."""
    problem, projection, statistics = fit.problem, fit.problem.projection, fit.problem.statistics
    measure = functools.partial(
        _measured,
        blocks=problem.blocks,
        seed=problem.seed,
        n=problem.n,
        trace=projection.trace if projection.standardized else None,
        principal=projection.principal is not None,
    )
    if (rows := projection.principal) is not None and projection.exact:
        scores = fit.covariances() / rows.share[:, None]
        # Directions in the span of few rows hold a part of each.
        return measure(rows, scores, spanned=not fit.embedding and fit.feature_weights is None)
    if problem.drawn is None:
        return _as_if_normal(fit, precision)
    drawn = problem.drawn[:: -(-len(problem.drawn) // MEASURED_ROWS)]
    x = drawn.x.take(statistics.features, axis=1) - statistics.mean
    scores = run(fit.embedding, x @ fit.weights)
    x *= projection.scale
    # None of this is a view of the user's data.
    rows = Block(x, drawn.y[:, :1].copy(), drawn.w.copy(), drawn.row.copy())
    measure = functools.partial(measure, rows, scores, spanned=False)
    return measure if x.size <= MOST_HELD else measure()


def _measured(
    rows: Block,
    scores: Array,
    *,
    spanned: bool,
    blocks: Blocks,
    seed: int,
    n: float,
    trace: float | None,
    principal: bool,
) -> Array:
    """From centred, scaled rows of a fit that is worth n. `trace` is given if it standardised."""
    x, share = rows.x, rows.share
    # Principal scores may hide a dependence among their minor components.
    alike = blocks.inflation > 1 or max(blocks.length) > 1 or (principal and blocks.kind != "rows")
    if alike and (folds := masks_of(rows, blocks.spaced(), seed)):
        values = left_out_by_folds(x, scores, spanned, share, *np.stack(folds, axis=1))
    else:
        # A sample of the rows has a mean of its own.
        x, scores = x - share @ x, scores - share @ scores
        new_scores = without_own_part(x, scores, share) if spanned else scores
        values = left_out(x, scores, new_scores, share)
    if trace is not None:
        allow_for_scaling(values, share, trace, n)
    return usual_of_rows(values, share, min(n, len(rows)))


def _as_if_normal(fit: Fit, precision: Array) -> Array:
    projection, covariance = fit.problem.projection, fit.problem.statistics.covariance
    if projection.principal is None:
        cross, unit = fit.covariances(), projection.scale
    else:
        unit = np.ones(len(covariance))
        cross = projection.principal.x[:, : len(unit)].T @ fit.covariances()
    left = (covariance - cross @ precision @ cross.T) * np.outer(unit, unit)
    # Past the scores that the randomised route keeps, the spectrum is taken to fall evenly.
    beyond = projection.trace - covariance.diagonal() @ unit**2
    squares = np.vdot(left, left) + beyond * covariance[-1, -1] * unit[-1] ** 2 / 2
    return usual_if_normal(len(precision), left.trace() + beyond, squares, fit.problem.n)
