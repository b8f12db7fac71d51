"""The errors of a stack's linear predictions, as `tuning.calibration` measures each group's."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from sdrx.data.dependence import inflation_on_grid
from sdrx.data.stack import Stack
from sdrx.groupwise.screening import Dependence, well_posed
from sdrx.groupwise.solving import StackedFit, solve_stack
from sdrx.groupwise.stretches import fold_masks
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


def errors_of(
    fit: StackedFit, dependence: Dependence, method: Method, options: Options
) -> tuple[Errors, Array]:
    """The errors, whose arrays have a first axis of groups; and a mask of groups to fit alone."""
    stack, p, n = fit.stack, fit.problem.p, dependence.n
    coefficients, aside = fit.coefficients, np.zeros(len(stack), bool)
    (values,) = stack.tiled(lambda sets: (picked(coefficients, sets).mT @ stack.x_of(sets),))
    y, worth, optimism = stack.y_of(np.arange(len(stack))), n.copy(), np.sqrt(optimism_for(n, p))
    if len(few := np.flatnonzero(n < ROWS_PER_PARAMETER * p)):
        y, optimism[few] = y.copy(), 1
        settled = replace(options, n_components=fit.count)
        values[few], y[few], aside[few] = _held_out(fit, few, dependence[few], method, settled)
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


def _held_out(
    fit: StackedFit, sets: Array, dependence: Dependence, method: Method, options: Options
) -> tuple[Array, Array, Array]:
    """Each row's prediction by the fold that left it out, and its y, both about that fold's mean.

    The third result masks the groups whose folds a plain fit would treat otherwise.
    """
    stack, labels, everyone = fit.stack[sets], fit.problem.labels, np.arange(len(sets))
    x, aside = stack.x_of(everyone), dependence.n >= ENOUGH
    shape = (len(sets), FOLDS, stack.length)
    training, held_out = (
        np.broadcast_to(masks, shape).copy()
        for masks in fold_masks(stack.length, 1, dependence.gap)
    )
    if len(dealt := np.flatnonzero(~dependence.ordered)):
        # Independent rows are dealt out in the order of y.
        rank = np.argsort(np.argsort(stack.observed[dealt]))
        held_out[dealt] = rank % FOLDS == np.arange(FOLDS)[:, None]
        training[dealt] = ~held_out[dealt]
        aside[dealt] |= has_ties(stack.ascending[dealt])
    values, y = np.zeros((2, *stack.observed.shape))
    for fold in range(FOLDS):
        rows = Stack.of(x, stack.observed, used=training[:, fold])
        aside |= ~well_posed(rows, labels)
        if not len(regular := np.flatnonzero(~aside)):
            break
        fits, aside[regular] = solve_stack(rows[regular], labels, method, options)
        for own in fits:
            at, slopes = regular[own.sets], own.coefficients.mT
            predicted = slopes @ picked(x, at) - slopes @ own.stack.x.mean[..., None]
            values[at] += predicted * held_out[at, fold, None]
            y[at] += (stack.observed[at] - own.stack.y.mean[..., None]) * held_out[at, fold, None]
    return values, y, aside


def _worth_by_errors(errors: Array, dependence: Dependence) -> Array:
    """See `tuning.held_out.worth_by_errors`."""
    worth, rows = dependence.n.copy(), errors.shape[-1]
    if len(sets := np.flatnonzero((dependence.length > 1) & errors.any(axis=(1, 2)))):
        standard = standard_columns(errors[sets].mT)
        inflation = inflation_on_grid(standard, standard, np.ones(rows, bool))[:, 0]
        worth[sets] = np.maximum(2.0, np.minimum(worth[sets], rows / inflation))
    return worth
