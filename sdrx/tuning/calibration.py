"""Gives a fit that predicts its probabilities or its intervals, measured on held-out blocks."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from sdrx.data.rows import Block
from sdrx.numerics import Array, calibration
from sdrx.numerics.intervals import Errors, Reach
from sdrx.numerics.linalg import solve_covariance
from sdrx.numerics.stages import Affine, Chain, Trees
from sdrx.pipeline.links import base_rates
from sdrx.pipeline.options import SAMPLES_PER_FEATURE
from sdrx.pipeline.solve import Fit
from sdrx.plugin import Responses, Slices
from sdrx.tuning.copies import on_copy
from sdrx.tuning.held_out import (
    Predicted,
    held_out,
    on_own_rows,
    worth,
    worth_by_errors,
)

#: With so many independent rows for each number that is fitted, new errors are within a twentieth
#: of the training rows', and a formula allows for that.
ROWS_PER_PARAMETER = 20
# About how many numbers a smooth link fits, once its ridge is counted.
_SMOOTH_PARAMETERS = 40
_RESPONSES_AT_ONCE = 256


def calibrated(fit: Fit) -> Fit:
    """The fit with honest probabilities, or with the distribution of its errors."""
    if fit.predictor is None:
        return fit
    if fit.problem.response.n_classes:
        folds, chain = list(unseen(fit)), fit.predictor.chain
        if folds:
            chain = _tempered_by(folds, fit, chain)
        elif (power := _power_from_moments(fit)) < 1:
            prior = base_rates(fit.scores)
            chain = calibration.tempered(chain, power, prior=prior, base=prior)
        return replace(fit, predictor=replace(fit.predictor, chain=chain))
    if fit.problem.table is None:
        return replace(fit, errors=_errors_from_moments(fit))
    apart = on_copy(fit)
    return replace(fit, errors=_errors(fit) if apart is None else functools.partial(_errors, apart))


def _parameters(fit: Fit) -> float:
    """About how many numbers were fitted to y."""
    view = fit.problem.projection
    # The direction that stands for the minor components was itself fitted to y.
    width = fit.problem.p if view.ridge_of_rest is None else view.rank
    if _is_linear(fit):
        return width
    inner = sum(stage.matrix.size for stage in fit.embedding if isinstance(stage, Affine))
    inner += sum(stage.values.size for stage in fit.embedding if isinstance(stage, Trees))
    return float(fit.weights.shape[1] * width + inner + _SMOOTH_PARAMETERS)


def _is_linear(fit: Fit) -> bool:
    return fit.link == "linear" and not fit.embedding


def unseen(fit: Fit) -> Iterator[tuple[Fit, Predicted]]:
    """As `held_out`, but nothing where the rows are enough for a formula to serve."""
    problem = fit.problem
    # A fit that has read large data once is not to read it again while the formula is sound.
    one_read = fit.method.traits.moments and _is_linear(fit) and not problem.rows_in_hand
    enough = SAMPLES_PER_FEATURE if one_read else ROWS_PER_PARAMETER
    if problem.table is not None and worth(fit) < enough * _parameters(fit):
        yield from held_out(fit)


def optimism_of(fit: Fit) -> float:
    """The variance of new errors over that of the training rows', as for least squares."""
    return float(optimism_for(worth(fit), _parameters(fit)))


def optimism_for(n: Array | float, parameters: float) -> Array:
    """`optimism_of` a fit of so many numbers to rows that are worth n."""
    return np.asarray((n + parameters + 1) / np.maximum(n - parameters - 1, 1))


def usual_distance(scatter: Array | float) -> Array:
    """Three deviations above its mean, for the mean square of normal features.

    `scatter` is the norm of their covariance over its trace.
    """
    return np.asarray(1 + 3 * np.sqrt(2) * scatter)


def _tempered_by(folds: list[tuple[Fit, Predicted]], fit: Fit, chain: Chain) -> Chain:
    """The fit's chain, with probabilities as bold as the held-out rows bear out.

    Each fit's evidence is put on the scale of its own training rows', which varies.
    """

    def usual(own: Fit) -> float:
        found = on_own_rows(own)
        evidence = calibration.evidence_in(found.values, base_rates(own.scores))
        return max(float(np.sqrt(found.share @ (evidence**2).mean(axis=1))), 1e-100)

    evidence = np.vstack(
        [
            calibration.evidence_in(test.values, base_rates(own.scores)) / usual(own)
            for own, test in folds
        ]
    )
    rows = _joined([test for _, test in folds]).rows
    prior, share = base_rates(fit.scores), rows.share
    n = worth_by_errors(fit, rows, 1.0 * (rows.y == np.argsort(-prior)[:2]))
    power = calibration.temperature_of(evidence, rows.y[:, 0], share, prior, n) / usual(fit)
    # Long runs of one class say little of its rate, so each gets up to one more independent row.
    base = n * prior + (prior > 0) * (1 - n / len(rows)) * fit.problem.blocks.ordered
    base, power = base / base.sum(), min(power, calibration.BOLDEST)
    return (*calibration.tempered(chain, power, prior=prior, base=base), calibration.hedge(base, n))


def _power_from_moments(fit: Fit) -> float:
    """The share of the classes' separation that chance does not explain, if chance matters."""
    if not _is_linear(fit):
        return 1.0
    factor = fit.scores.moments(Slices()).factor
    explained = np.vdot(factor, solve_covariance(fit.scores.covariance, factor))
    chance = _parameters(fit) / worth(fit) * min(fit.scores.p, factor.shape[1] - 1)
    power = 1 - chance / max(float(explained), chance)
    return 1.0 if power > 1 - 2 / ROWS_PER_PARAMETER else power


def _errors(fit: Fit) -> Errors:
    """From the held-out rows, or if there are none, from the fit's own with their optimism."""
    assert fit.predictor is not None
    # Each fold's fit is let go at once, since with many responses it is large.
    folds = [(_mean(part), _with_relative_spread(part, found)) for part, found in unseen(fit)]
    own, mean = on_own_rows(fit), _mean(fit)
    if not folds and fit.predictor.noise is not None:
        return replace(Errors.of_noise(fit.predictor.noise), reach=reach_of(fit, own))
    reach, usual = reach_of(fit, own), _usual_spread(own)
    parts = folds or [(mean, _with_relative_spread(fit, own))]
    n, optimism = worth(fit), np.sqrt(optimism_of(fit))
    if folds:
        errors = [replace(part.rows, y=part.rows.y - part.values) for _, part in parts]
        rows = Block.joined([replace(part, x=part.x[:, :0]) for part in errors])
        n, optimism = worth_by_errors(fit, rows, rows.y), 1
    usual = usual * np.ones(len(mean))
    trust, power = np.empty((2, len(mean)))
    quantiles = np.empty((len(calibration.PROBABILITIES), len(mean)))
    for start in range(0, len(mean), _RESPONSES_AT_ONCE):
        some = slice(start, start + _RESPONSES_AT_ONCE)
        found = _joined([_about(centre, part, some) for centre, part in parts])
        trust[some], power[some], quantiles[:, some] = calibration.errors_of(
            found.values,
            found.rows.y,
            share=found.share,
            n=n,
            optimism=optimism,
            spread=found.spread,
            usual=usual[some],
        )
    return Errors(
        mean=mean,
        trust=trust,
        power=power,
        probabilities=calibration.PROBABILITIES,
        quantiles=quantiles,
        reach=reach,
    )


def _errors_from_moments(fit: Fit) -> Errors | None:
    """Statistics have no rows, so the errors of a linear prediction are taken to be normal."""
    if not _is_linear(fit):
        return None
    source = fit.scores if fit.estimate.coefficients is None else fit.problem
    y = source.moments(Responses())
    variance = y.covariance.diagonal()
    left = variance - (y.cross * solve_covariance(source.covariance, y.cross)).sum(axis=0)
    left = np.maximum(left, 0) * optimism_of(fit)
    skilled = (left < variance) & (worth(fit) > _parameters(fit) + 2)
    deviation = np.sqrt(np.where(skilled, left, variance)) + 1e-150
    return Errors(
        mean=y.mean,
        trust=skilled.astype(float),
        power=np.zeros(len(variance)),
        probabilities=calibration.PROBABILITIES,
        quantiles=np.outer(calibration.student(worth(fit)), deviation),
        reach=reach_of(fit, None),
    )


def reach_of(fit: Fit, own: Predicted | None) -> Reach:
    """How errors grow away from the data. A curve is judged by its predictions for `own` rows."""
    problem, variance = fit.problem, fit.scores.covariance.diagonal()
    low, high, bend = 0 * variance, 0 * variance, np.zeros(problem.response.size)
    if own is not None and not _is_linear(fit):
        scores, root = own.rows.x, np.sqrt(own.share)[:, None]
        low, high = scores.min(axis=0), scores.max(axis=0)
        line = np.hstack([root, scores * root])
        curve = own.values * root - line @ np.linalg.lstsq(line, own.values * root)[0]
        bend = (curve**2).sum(axis=0) / (own.share @ (own.rows.y - own.values) ** 2 + 1e-300)
    projection = problem.projection
    scale = (
        1.0 if projection.principal is not None else np.outer(projection.scale, projection.scale)
    )
    scatter = np.linalg.norm(problem.statistics.covariance * scale) / projection.trace
    return Reach(
        slope_cost=1 / (variance * worth(fit)),
        middle=(low + high) / 2,
        radius=(high - low) / 2,
        deviation=np.sqrt(variance),
        bend_cost=bend,
        usual_distance=float(usual_distance(scatter)),
        distance_cost=min(1.0, _parameters(fit) / worth(fit)),
    )


def _mean(fit: Fit) -> Array:
    return fit.scores.moments(Responses()).mean


def _usual_spread(own: Predicted) -> Array:
    return np.asarray(np.exp(own.share @ np.log(own.spread)))


def _with_relative_spread(fit: Fit, found: Predicted) -> Predicted:
    """The spread over the training rows' own."""
    assert fit.predictor is not None
    usual = 1.0 if fit.predictor.spread is None else _usual_spread(on_own_rows(fit))
    return replace(found, spread=found.spread / usual)


def _about(mean: Array, found: Predicted, some: slice) -> Predicted:
    """Some responses and their predictions, about the training mean."""
    return Predicted(
        rows=replace(found.rows, y=found.rows.y[:, some] - mean[some]),
        values=found.values[:, some] - mean[some],
        spread=found.spread if found.spread.shape[1] == 1 else found.spread[:, some],
    )


def _joined(parts: list[Predicted]) -> Predicted:
    """Without their scores, which differ from fold to fold."""
    return Predicted(
        rows=Block.joined([replace(part.rows, x=part.rows.x[:, :0]) for part in parts]),
        values=np.vstack([part.values for part in parts]),
        spread=np.vstack([part.spread for part in parts]),
    )
