"""The errors of a stack's linear predictions, as `tuning.calibration` measures each group's."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from sdrx.data.dependence import inflation_on_grid
from sdrx.data.labels import Labels
from sdrx.data.stack import Stack
from sdrx.groupwise.screening import Dependence, well_posed
from sdrx.groupwise.solving import StackedFit, solve_stack
from sdrx.groupwise.stretches import Stretches
from sdrx.numerics import Array
from sdrx.numerics.calibration import PROBABILITIES, quantiles_of, trust_in
from sdrx.numerics.intervals import Errors, Reach
from sdrx.numerics.linalg import diagonal
from sdrx.numerics.series import standard_columns
from sdrx.numerics.stacks import has_ties, picked, tiled
from sdrx.numerics.student import stretched
from sdrx.pipeline.options import Options
from sdrx.plugin import Method
from sdrx.tuning.calibration import ROWS_PER_PARAMETER, optimism_for, usual_distance
from sdrx.tuning.held_out import ENOUGH, FOLDS

# A fold's moments are differences of sums, which lose digits if it keeps less of a variance.
_KEPT_VARIANCE = 1e-4


def errors_of(
    fit: StackedFit, dependence: Dependence, stretches: Stretches, method: Method, options: Options
) -> tuple[Errors, Array]:
    """The errors, whose arrays have a first axis of groups; and a mask of groups to fit alone."""
    stack, p, n = fit.stack, fit.problem.p, dependence.n
    coefficients, aside = fit.coefficients, np.zeros(len(stack), bool)
    (values,) = stack.tiled(lambda sets: (picked(coefficients, sets).mT @ stack.x_of(sets),))
    y, worth, optimism = stack.y_of(np.arange(len(stack))), n.copy(), np.sqrt(optimism_for(n, p))
    if len(few := np.flatnonzero(n < ROWS_PER_PARAMETER * p)):
        y, optimism[few] = y.copy(), 1
        settled = replace(options, n_components=fit.count)
        folds, labels = _folds_of(stretches[few], dependence[few]), fit.problem.labels
        values[few], y[few], aside[few] = _held_out(folds, labels, method, settled)
        worth[few] = _worth_by_errors(y[few] - values[few], dependence[few])
    share = np.full(stack.length, 1 / stack.length)

    def measured(sets: Array) -> tuple[Array, Array]:
        predicted, observed = picked(values, sets)[:, 0], picked(y, sets)[:, 0]
        own: Any = worth[sets]
        trust = trust_in(predicted.T, observed.T, share, own)[:, None]
        return trust, quantiles_of((observed - trust * predicted).T, share, stack.length).T

    trust, quantiles = tiled(measured, len(stack), 2 * stack.length)
    if len(dependent := np.flatnonzero(worth < stack.length)):
        quantiles[dependent] = stretched(quantiles[dependent], stack.length, worth[dependent])
    scale, zeros = picked(fit.problem.scale, fit.sets), np.zeros((1, fit.count))
    scaled = stack.x.covariance * scale[..., None] * scale[:, None]
    reach = Reach(
        slope_cost=1 / (fit.variance * n[:, None]),
        middle=zeros,
        radius=zeros,
        deviation=np.sqrt(fit.variance),
        bend_cost=np.zeros((1, 1)),
        usual_distance=usual_distance(np.linalg.matrix_norm(scaled) / diagonal(scaled).sum(axis=1)),
        distance_cost=np.minimum(1.0, p / n),
    )
    errors = Errors(
        mean=stack.y.mean,
        trust=trust,
        power=np.zeros((1, 1)),
        probabilities=PROBABILITIES[None],
        quantiles=(quantiles * optimism[:, None])[..., None],
        reach=reach,
    )
    return errors, aside


@dataclass(frozen=True, kw_only=True, eq=False)
class _StackFolds:
    stack: Stack
    #: (groups, folds, rows): masks.
    training: Array
    held_out: Array
    #: The `Stack.sums` of the training rows.
    sums: Array
    #: A mask of the groups that a plain fit would split otherwise.
    irregular: Array


def _folds_of(stretches: Stretches, dependence: Dependence) -> _StackFolds:
    stack, irregular = stretches.stack, dependence.n >= ENOUGH
    training, sums = stretches.training.copy(), stretches.training_sums.copy()
    held_out = np.broadcast_to(stretches.held_out, training.shape).copy()
    if len(dealt := np.flatnonzero(~dependence.ordered)):
        # Independent rows are dealt out in the order of y.
        rank = np.argsort(np.argsort(stack.observed[dealt]))
        held_out[dealt] = rank % FOLDS == np.arange(FOLDS)[:, None]
        training[dealt] = ~held_out[dealt]
        irregular[dealt] |= has_ties(stack.ascending[dealt])
        every_row = np.tile(np.arange(stack.length), (FOLDS, 1))
        sums[dealt] = stack[dealt].sums_over(every_row, training[dealt])
    return _StackFolds(
        stack=stack, training=training, held_out=held_out, sums=sums, irregular=irregular
    )


def _held_out(
    folds: _StackFolds, labels: Labels, method: Method, options: Options
) -> tuple[Array, Array, Array]:
    """Each row's prediction by the fold that left it out, and its y, both about that fold's mean.

    The third result masks the groups whose folds a plain fit would treat otherwise.
    """
    stack, aside = folds.stack, folds.irregular.copy()
    # For each fold, what takes x and the ones to its prediction.
    lines = np.zeros((len(stack), FOLDS, stack.features + 1))
    y_means = np.zeros((len(stack), 1, FOLDS))
    for fold in range(FOLDS):
        rows = stack.within(folds.training[:, fold], folds.sums[:, fold])
        y_means[..., fold] = rows.y.mean
        aside |= ~well_posed(rows, labels)
        for own, whole in (rows.x, stack.x), (rows.y, stack.y):
            aside |= (diagonal(own.covariance) < _KEPT_VARIANCE * diagonal(whole.covariance)).any(1)
        if not len(regular := np.flatnonzero(~aside)):
            break
        fits, aside[regular] = solve_stack(rows[regular], labels, method, options)
        for fit in fits:
            at, slopes = regular[fit.sets], fit.coefficients[..., 0]
            lines[at, fold, :-1], lines[at, fold, -1] = slopes, -np.vecdot(slopes, fit.stack.x.mean)

    def held_out(sets: Array) -> tuple[Array, Array]:
        mask, x = 1.0 * picked(folds.held_out, sets), stack.x_of(sets, ones=True)
        values = np.einsum("gfr,gfr->gr", picked(lines, sets) @ x, mask)[:, None]
        return values, picked(stack.observed, sets) - picked(y_means, sets) @ mask

    values, y = stack.tiled(held_out)
    return values, y, aside


def _worth_by_errors(errors: Array, dependence: Dependence) -> Array:
    """See `tuning.held_out.worth_by_errors`."""
    worth, rows = dependence.n.copy(), errors.shape[-1]
    if len(sets := np.flatnonzero((dependence.length > 1) & errors.any(axis=(1, 2)))):
        standard = standard_columns(errors[sets].mT)
        inflation = inflation_on_grid(standard, standard, np.ones(rows, bool))[:, 0]
        worth[sets] = np.maximum(2.0, np.minimum(worth[sets], rows / inflation))
    return worth
