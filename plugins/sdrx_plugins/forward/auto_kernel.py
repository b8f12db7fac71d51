"""Learns how much each feature matters, alone and jointly, by a Gaussian process's likelihood.

The process is a sum of curves of single features, a Gaussian kernel with a scale for each of its
inputs, and noise. Its likelihood is taken over small groups of neighbouring rows, as if the groups
were independent, so the cost is linear in the rows.
"""

from __future__ import annotations

import functools
from dataclasses import dataclass

import numpy as np
from scipy.linalg import get_blas_funcs, get_lapack_funcs

from sdrx.plugin import Array, minimize

_GROUP_ROWS = 128
#: The rows that the scales are learned on.
SCALE_ROWS = 2048
# The groups are formed again after each round, from the scales that it found.
_ROUNDS, _STEPS = 2, 12
# The variances of the logs of the scales: about their mean, and of that about its first guess.
_OWN_VARIANCE, _SHARED_VARIANCE = 1.0, 4.0
# This keeps the kernel positive definite when y has no noise.
_LEAST_NOISE = 1e-4
# Single precision takes half the time, and finds the same scales.
_REAL = np.float32


@dataclass(frozen=True, kw_only=True)
class Scales:
    """What the kernel's inputs are multiplied by, and the curves' columns, for a kernel of 1."""

    inputs: Array
    curves: Array
    #: The variance of the noise, for that kernel.
    noise: float


def learn_scales(
    *,
    inputs: Array,
    start: Array,
    curves: Array,
    owner: Array,
    y: Array,
    weight: Array,
    worth: float,
) -> Scales:
    """The likeliest scales, for centred columns of about unit size.

    The inputs' scales are sought from `start`.
    Columns of `curves` with one `owner` share a scale. Each row is `worth` so many independent.
    """
    sizes = [inputs.shape[1], int(owner.max()) + 1, 1, 1]
    guess = np.repeat(np.log([0.5 / sizes[0], 0.25 / sizes[1], 0.5, 0.2]) / 2, sizes)
    family = np.repeat(np.arange(len(sizes)), sizes)
    logs = np.append(np.log(start), guess[len(start) :])
    noise = weight.mean() / weight

    def parts(logs: Array) -> tuple[Array, Array, float, float]:
        reach, height, (size,), (deviation,) = np.split(np.exp(logs), np.cumsum(sizes)[:-1])
        return reach, height, size, deviation

    def objective(groups: list[Array], logs: Array) -> tuple[float, Array]:
        reach, height, size, deviation = parts(logs)
        value, gradient = 0.0, np.zeros(len(logs))
        for rows in groups:
            u, bent = inputs[rows] * reach, curves[rows] * height[owner]
            kernel, own = _kernel(u, size), deviation**2 * noise[rows]
            u, bent = (u - u.mean(axis=0)).astype(_REAL), bent.astype(_REAL)
            covariance = bent @ bent.T
            covariance += kernel
            covariance[np.diag_indices(len(rows))] += own + _LEAST_NOISE
            cost, pull = _likelihood(covariance, y[rows].astype(_REAL))
            kernel *= pull
            totals = kernel.sum(axis=0) + kernel.sum(axis=1)
            by_input = 2 * ((kernel @ u) * u).sum(axis=0) - totals @ u**2
            by_curve = 2 * np.bincount(owner, np.einsum("ij,ij->j", pull @ bent, bent))
            value += cost
            gradient += np.r_[by_input, by_curve, totals.sum(), 2 * pull.diagonal() @ own]
        shared = (np.bincount(family, logs - guess) / sizes)[family]
        prior = (logs - guess - shared) / _OWN_VARIANCE
        prior += shared / _SHARED_VARIANCE / np.repeat(sizes, sizes)
        return worth * value + float(prior @ (logs - guess)) / 2, worth * gradient + prior

    for _ in range(_ROUNDS):
        groups = _neighbourhoods(inputs * np.exp(logs[: sizes[0]]), np.arange(len(y)))
        logs = minimize(
            functools.partial(objective, groups),
            logs,
            steps=_STEPS,
            first_step=1.0,
            max_step=3.0,
            negligible=1.0,
        ).point
    reach, height, size, deviation = parts(logs)
    return Scales(inputs=reach, curves=height[owner] / size, noise=(deviation / size) ** 2)


def _kernel(u: Array, size: float) -> Array:
    """The Gaussian kernel of the rows, times the square of `size`."""
    half = np.einsum("ij,ij->i", u, u)[:, None] / -2 + np.log(size)
    ones = np.ones((len(u), 1))
    exponent = (np.hstack([u, half, ones]) @ np.hstack([u, ones, half]).T).astype(_REAL)
    return np.asarray(np.exp(np.maximum(exponent, -30, out=exponent), out=exponent))


def _likelihood(covariance: Array, y: Array) -> tuple[float, Array]:
    """Minus the log likelihood of the columns of y, and its gradient in their covariance.

    The gradient is right only for symmetric changes. It takes the covariance's memory.
    """
    potrf, potrs, potri = get_lapack_funcs(["potrf", "potrs", "potri"], [covariance])
    (gemm,) = get_blas_funcs(["gemm"], [covariance])
    root, failed = potrf(covariance.T, lower=True, overwrite_a=True)
    if failed:
        return np.inf, np.zeros_like(covariance)
    solved, q = potrs(root, y, lower=True)[0], y.shape[1]
    cost = np.vdot(y, solved) / 2 + q * np.log(root.diagonal()).sum()
    # One triangle of the inverse, with half its diagonal, acts as half the inverse.
    half = potri(root, lower=True, overwrite_c=True)[0]
    half[np.diag_indices(len(y))] /= 2
    return float(cost), gemm(-0.5, solved, solved, q, half, trans_b=True, overwrite_c=True).T


def _neighbourhoods(points: Array, rows: Array) -> list[Array]:
    """The rows, halved along their widest direction until the parts are small."""
    if len(rows) <= _GROUP_ROWS:
        return [rows]
    centred = points[rows] - points[rows].mean(axis=0)
    along = centred @ np.linalg.eigh(centred.T @ centred)[1][:, -1]
    halves = np.array_split(rows[np.argsort(along, kind="stable")], 2)
    return [group for half in halves for group in _neighbourhoods(points, half)]
