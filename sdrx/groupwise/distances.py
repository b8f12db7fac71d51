"""The usual distances of a stack's groups, as `pipeline.ordinary` measures each group's."""

from __future__ import annotations

import functools
from collections.abc import Callable

import numpy as np

from sdrx.data.stack import Bounds, Stack, runs_of
from sdrx.groupwise.screening import Dependence
from sdrx.groupwise.solving import StackedFit
from sdrx.groupwise.stretches import Stretches
from sdrx.numerics import Array
from sdrx.numerics.distances import allow_for_scaling, as_if_new, usual_of_rows, with_ridge
from sdrx.numerics.stacks import picked
from sdrx.pipeline.ordinary import MEASURED_ROWS


def usual_distances(fit: StackedFit, dependence: Dependence, stretches: Stretches) -> Array:
    """(groups, 3, 2). See `numerics.distances`."""
    step = -(-fit.stack.length // MEASURED_ROWS)
    rows = len(range(0, fit.stack.length, step))
    share, found = np.full(rows, 1 / rows), np.empty((len(fit.stack), 3, 2))
    scale, trace = (
        picked(own, fit.sets) for own in (fit.problem.scale, fit.problem.total_variance)
    )

    def usual(distances: Callable[[Array], Array], among: Array, sets: Array) -> tuple[Array]:
        values, n = distances(sets), dependence.n[among[sets]]
        if len(values) < len(sets):
            values = values.repeat(len(sets), axis=0)
        if fit.problem.standardized:
            allow_for_scaling(values, share, picked(trace, among[sets]), n)
        return (usual_of_rows(values, share, np.minimum(n, rows)),)

    alike, folds = (dependence.inflation > 1) | (dependence.length > 1), stretches.thinned(step)
    # The commoner way is taken for all, since leaving out a few groups would copy the others.
    commoner = bool(alike.mean() > 0.5)
    for by_folds, wanted in (commoner, np.ones_like(alike)), (not commoner, alike != commoner):
        if len(among := np.flatnonzero(wanted)):
            own = folds[among]
            fitted = own.stack, picked(fit.weights, among), picked(scale, among)
            if by_folds:
                distances = _from_sums(*fitted, own.training_sums_of_x(), own.bounds)
            else:
                distances = _by_rows(*fitted, share)
            (found[among],) = own.stack.tiled(functools.partial(usual, distances, among))
    return found


def _by_rows(stack: Stack, weights: Array, scale: Array, share: Array) -> Callable[[Array], Array]:
    """Gives some groups' `left_out`."""
    distances = _from_sums(stack, weights, scale, stack.total()[:, None], (0, stack.length))
    return lambda sets: as_if_new(distances(sets), share)


def _from_sums(
    stack: Stack, weights: Array, scale: Array, sums: Array, bounds: Bounds
) -> Callable[[Array], Array]:
    """Gives some groups' `left_out_by_folds`, from the sums of x on each fold's training rows.

    The scores are linear, so a fold's moments of x give one matrix that takes each of its held-out
    rows to the terms whose squares add up to T^2 and to Q.
    """
    p, count = stack.features, weights.shape[-1]
    mean, weights = sums[..., :-1, -1:] / sums[..., -1:, -1:], weights[:, None]
    with_scores = sums[..., :-1, :-1] @ weights / sums[..., -1:, -1:]
    second = weights.mT @ with_scores
    with_scores -= mean * (mean.mT @ weights)
    turn = np.linalg.inv(np.linalg.cholesky(with_ridge(weights.mT @ with_scores, second)))
    terms = np.empty((*turn.shape[:2], count + p, p + 1))
    terms[..., :count, :-1] = standard = turn @ weights.mT
    patterns = with_scores @ turn.mT * scale[:, None, :, None]
    np.subtract(
        (scale[..., None] * np.eye(p))[:, None], patterns @ standard, out=terms[..., count:, :-1]
    )
    terms[..., -1:] = terms[..., :-1] @ -mean

    def distances(sets: Array) -> Array:
        own, x = picked(terms, sets), stack.x_of(sets, ones=True)
        values = np.empty((len(own), count + p, stack.length))
        runs = zip(runs_of(x, bounds), runs_of(values, bounds), strict=True)
        for fold, (rows, out) in enumerate(runs):
            np.matmul(own[:, fold], rows, out=out)
        squares = np.empty((2, len(own), stack.length))
        for side, out in zip((values[:, :count], values[:, count:]), squares, strict=True):
            np.einsum("gij,gij->gj", side, side, out=out)
        return squares.swapaxes(0, 1)

    return distances
