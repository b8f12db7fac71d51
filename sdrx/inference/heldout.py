"""Chooses the dimension by how well each one's scores do on rows that the fit did not see."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from sdrx import engine
from sdrx.data.table import Table
from sdrx.errors import InputError
from sdrx.inference.choice import Choice
from sdrx.inference.rows import Rows
from sdrx.inference.study import NotRepeatableError, Study
from sdrx.numerics import Array
from sdrx.numerics.linalg import orthonormal
from sdrx.numerics.smoothing import smooth
from sdrx.numerics.stages import run
from sdrx.pipeline.solve import Solution, solve
from sdrx.pipeline.space import response_of
from sdrx.plugin.needs import as_columns

_MOST_ROWS = 100_000
# A further component must gain this many standard errors.
_EVIDENCE = 2.0
# The search ends after this many components in a row that gain nothing.
_PATIENCE = 2


def by_own_folds(study: Study) -> Choice:
    """The choice of a method that cross-validates itself, or 0 if no fit beats the mean."""
    found = solve(study.space, study.method, replace(study.settings, n_components="auto"))
    count, errors = found.scores.p, found.estimate.details.get("cv_error")
    if errors is None:
        return Choice(count, {"score": np.full(count + 1, np.nan)})
    score = np.append(1.0, errors[1])
    return Choice(count if score[count] < 1 else 0, {"score": score})


def by_cross_validation(study: Study, most: int) -> Choice:
    """Refit in each fold, and keep adding components while they clearly help."""
    rows = Rows.of(study, _MOST_ROWS)
    count = 5 if len(rows) <= 2000 else 3 if len(rows) <= 20_000 else 2
    folds, traits = rows.folds(count), study.method.traits
    scored = np.asarray(~np.isnan(rows.block.y).any(axis=1))
    loss = _prediction_loss(rows, scored) if traits.needs_y else _density_loss(rows)
    trains = [folds != fold for fold in np.unique(folds)]
    fits: dict[int, Solution] = {}

    def scores(fold: int, k: int) -> Array:
        if not k:
            return np.empty((len(rows), 0))
        if fold not in fits or not traits.nested:
            try:
                fits[fold] = study.refit(rows.survey(trains[fold]), most if traits.nested else k)
            except NotRepeatableError:
                raise
            except InputError as error:
                raise InputError(f"A training fold cannot be fitted: {error}") from error
        fit = fits[fold]
        mean = fit.space.problem.survey.passes[0].total.mean()[: len(fit.weights)]
        return run(fit.embedding, (rows.block.x - mean) @ fit.weights)[:, :k]

    share, selected = rows.block.w * scored / (rows.block.w @ scored), 0
    losses: list[Array] = []
    for k in engine.iterations(range(most + 1), "dimension"):
        losses.append(np.zeros(len(rows)))
        for fold, train in enumerate(trains):
            if (test := ~train & scored).any():
                losses[k][test] = loss(scores(fold, k), train & scored, test)
        gain = losses[selected] - losses[k]
        # A spare component can mend the error in the others, which is about p / n of their gain.
        mending = share @ (losses[0] - losses[selected]) * min(study.problem.p / len(rows), 0.02)
        if share @ gain > max(_EVIDENCE * _standard_error(rows, share, gain), mending, 1e-9):
            selected = k
        if k - selected >= _PATIENCE:
            break
    columns = {
        "score": np.array([share @ each for each in losses]),
        "standard_error": np.array(
            [_standard_error(rows, share, each - losses[selected]) for each in losses]
        ),
    }
    return Choice(selected, columns, {"folds": len(trains), **rows.facts()})


def _standard_error(rows: Rows, share: Array, values: Array) -> float:
    """Of the weighted mean. The units are the rows, or for a time series, blocks of them."""
    parts = share * (values - share @ values)
    if rows.step is not None:
        parts = np.bincount(rows.step // rows.block_length, parts)
    return float(np.linalg.norm(parts))


def _prediction_loss(rows: Rows, scored: Array) -> Callable[[Array, Array, Array], Array]:
    """The squared error of a smooth regression, for functions of y with a total variance of 1."""
    targets, weight = _targets(rows, scored), rows.block.weight
    targets -= np.average(targets[scored], 0, rows.block.w[scored])
    targets /= np.sqrt(np.average((targets[scored] ** 2).sum(axis=1), 0, rows.block.w[scored]))

    def loss(scores: Array, train: Array, test: Array) -> Array:
        seen = targets[train]
        chain = smooth(scores[train], seen, None if weight is None else weight[train])
        predicted = np.clip(run(chain, scores[test]), seen.min(axis=0), seen.max(axis=0))
        return np.asarray(((targets[test] - predicted) ** 2).sum(axis=1))

    return loss


def _targets(rows: Rows, scored: Array) -> Array:
    """Class indicators; y with its tails drawn in; or waves in its rank, which show its spread."""
    study, y = rows.study, rows.block.y
    response = response_of(Table.of_block(rows.block[scored]), study.space.target)
    if response.n_classes:
        return as_columns(response.n_classes, y)
    if study.method.traits.mean_only:
        grid = response.grid()
        low, high = np.where(grid[-4] > grid[3], grid[[3, -4]], grid[[0, -1]])
        inner = np.clip(y, low, high) - low
        spread = inner[scored].std(axis=0)
        return np.asarray(inner / np.where(spread > 0, spread, 1))
    angles = np.pi * response.ranks()(y)
    return np.hstack([np.cos(k * angles) / np.sqrt(k) for k in (1, 2, 3)])


def _density_loss(rows: Rows) -> Callable[[Array, Array, Array], Array]:
    """Minus the log density of x, if it is the span that the scores predict plus isotropic noise.

    Wide data is held as principal scores, but its noise has as many dimensions as it has features.
    Standardising leaves each feature another share of noise, so that is evened out first.
    """
    problem, w = rows.study.problem, rows.block.w
    wide = rows.study.space.reduction is not None and problem.frame.max_rank is None
    size = problem.n_features if wide else min(rows.study.room, problem.p)

    features = rows.study.space.reduction is None and problem.frame.rotation is None
    uneven = features and problem.standardized and problem.rank == problem.p

    def loss(scores: Array, train: Array, test: Array) -> Array:
        share = w[train] / w[train].sum()
        x = rows.working - share @ rows.working[train]
        span = orthonormal(x[train].T * share @ scores[train])
        deviation = np.ones(problem.p)
        if uneven:
            deviation, span = _factor_noise(x[train].T * share @ x[train], span)
        x /= deviation
        inside, k = x @ span, span.shape[1]
        outside = ((x - inside @ span.T) ** 2).sum(axis=1)
        floor = 1e-9 * problem.total_variance / size
        values, turn = np.linalg.eigh(inside[train].T * share @ inside[train])
        noise, values = max(share @ outside[train] / max(size - k, 1), floor), values + floor
        squares = (inside[test] @ turn) ** 2 @ (1 / values) + outside[test] / noise
        log_det = np.log(values).sum() + (size - k) * np.log(noise) + 2 * np.log(deviation).sum()
        return np.asarray((squares + log_det) / 2)

    return loss


def _factor_noise(covariance: Array, span: Array) -> tuple[Array, Array]:
    """Factor analysis from a starting span: the noise's deviations, and the span over them."""
    deviation = np.ones(len(covariance))
    for _ in range(100):
        scaled = covariance / deviation / deviation[:, None]
        span = orthonormal(scaled @ span)
        values, turn = np.linalg.eigh(span.T @ scaled @ span)
        common = (span @ turn) ** 2 @ np.maximum(values - 1, 0) * deviation**2
        old, deviation = deviation, np.sqrt(np.maximum(covariance.diagonal() - common, 1e-6))
        span = orthonormal(span * (old / deviation)[:, None])
    return deviation, span
