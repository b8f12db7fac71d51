"""Measures how far ordinary new samples will lie from a fit, without reading x again."""

from __future__ import annotations

import numpy as np

from sdrx.data.folds import masks_of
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


def usual_distances(fit: Fit, precision: Array) -> Array:
    """From the rows that are at hand, or else as for normal data."""
    problem, projection, statistics = fit.problem, fit.problem.projection, fit.problem.statistics
    exact = projection.principal is not None and not projection.details
    rows = projection.principal if exact else problem.drawn
    if rows is None:
        return _as_if_normal(fit, precision)
    rows = rows[:: -(-len(rows) // MEASURED_ROWS)] if not exact else rows
    share, n = rows.w / rows.w.sum(), min(problem.n, len(rows))
    if exact:
        x, scores = rows.x, fit.covariances() / share[:, None]
    else:
        x = rows.x.take(statistics.features, axis=1) - statistics.mean
        scores = run(fit.embedding, x @ fit.weights)
        x *= projection.scale
    # Directions in the span of few rows hold a part of each.
    spanned = exact and not fit.embedding and fit.feature_weights is None
    dependent = problem.blocks.kind != "rows"
    if dependent and (folds := masks_of(rows, problem.blocks.spaced(), problem.seed)):
        values = left_out_by_folds(x, scores, spanned, share, *np.stack(folds, axis=1))
    else:
        new_scores = without_own_part(x, scores, share) if spanned else scores
        values = left_out(x, scores, new_scores, share)
    if projection.standardized:
        allow_for_scaling(values, share, projection.trace, problem.n)
    return usual_of_rows(values, share, n)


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
