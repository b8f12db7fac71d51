"""How badly some scores do on held-out rows: at predicting y, or else at describing x."""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeAlias

import numpy as np

from sdrx.numerics import Array
from sdrx.numerics.linalg import orthonormal
from sdrx.numerics.smoothing import PILOT_ROWS, smooth
from sdrx.numerics.stages import run
from sdrx.plugin import Method
from sdrx.tuning.choice import room
from sdrx.tuning.refits import Sample
from sdrx.tuning.targets import targets_of

#: From all the rows' scores, and masks of those to train on and to test, to each test row's loss.
Loss: TypeAlias = Callable[[Array, Array, Array], Array]


def prediction_loss(rows: Sample, method: Method, *, quick: bool = False) -> Loss:
    """The squared error of a smooth regression, for functions of y with a total variance of 1.

    A `quick` one chooses its bandwidths on a quarter of the rows, if those are enough.
    """
    targets, weight = targets_of(rows, mean_only=method.traits.mean_only), rows.block.weight

    def loss(scores: Array, train: Array, test: Array) -> Array:
        seen = targets[train]
        pilot = min(max(len(seen) // 4, PILOT_ROWS // 4), PILOT_ROWS) if quick else PILOT_ROWS
        weights = None if weight is None else weight[train]
        chain = smooth(scores[train], seen, weights, pilot_rows=pilot)
        predicted = np.clip(run(chain, scores[test]), seen.min(axis=0), seen.max(axis=0))
        return np.asarray(((targets[test] - predicted) ** 2).sum(axis=1))

    return loss


def density_loss(rows: Sample) -> Loss:
    """Minus the log density of x, if it is the span that the scores predict plus isotropic noise.

    Wide data is held as principal scores, but its noise has as many dimensions as it has features.
    Standardising leaves each feature another share of noise, so that is evened out first.
    """
    problem, w = rows.problem, rows.block.w
    wide = problem.projection.principal is not None and problem.projection.max_rank is None
    size = problem.n_features if wide else min(room(problem), problem.p)

    features = problem.projection.principal is None and problem.projection.rotation is None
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
