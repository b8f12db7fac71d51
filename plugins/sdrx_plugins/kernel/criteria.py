"""Measures of how well landmark features explain some responses. Lower is better.

Each takes the scatter [[G, b], [b', T]] of the features and responses, and the penalty P, which is
the ridge times the landmarks' kernel. It gives its value, and its derivatives in those two. The
ridge regression has H = G + P and c = H^-1 b, and leaves E = T - b'c.
"""

from __future__ import annotations

import numpy as np

from sdrx.plugin import Array

# No fit is credited with leaving less than this share of the responses' scatter.
_EXACT = 1e-8


def trace(scatter: Array, penalty: Array) -> tuple[float, Array, Array]:
    """log tr E, which is log tr(Gy (G + kI)^-1) plus a constant."""
    m = len(penalty)
    coefficients = np.linalg.solve(scatter[:m, :m] + penalty, scatter[:m, m:])
    return _log_residual(scatter, coefficients)


def evidence(
    size: float, responses: float, scatter: Array, penalty: Array
) -> tuple[float, Array, Array]:
    """Minus the log marginal likelihood of Gaussian processes, with the noise profiled out.

    It is (size log tr E + log|H| - log|P|) / 2, for each of so many independent `responses`.
    """
    m = len(penalty)
    pair = np.stack([scatter[:m, :m] + penalty, penalty])
    logs = np.log(np.linalg.cholesky(pair).diagonal(0, 1, 2)).sum(axis=1)
    inverse, prior = np.linalg.inv(pair)
    coefficients = inverse @ scatter[:m, m:]
    # One step of refinement, since the inverse of an ill-conditioned H loses digits that E needs.
    coefficients += inverse @ (scatter[:m, m:] - pair[0] @ coefficients)
    value, by_scatter, by_penalty = _log_residual(scatter, coefficients)
    half = responses / 2
    by_scatter *= size * half
    by_scatter[:m, :m] += half * inverse
    by_penalty = half * (size * by_penalty + inverse - prior)
    return float(half * (size * value + 2 * (logs[0] - logs[1]))), by_scatter, by_penalty


def determinant(share: float, scatter: Array, penalty: Array) -> tuple[float, Array, Array]:
    """The log of the kernel generalised variance, log|I - Ay Au^2 Ay|, less a constant.

    The responses' ridge k is a `share` of tr T. The value is log|(T + kI) T^-1 (T + kI) - c'Gc|.
    """
    m = len(penalty)
    features, cross = scatter[:m, :m], scatter[:m, m:]
    values, vectors = np.linalg.eigh(scatter[m:, m:])
    ridge = share * values.sum()
    total = vectors * ((values + ridge) ** 2 / np.maximum(values, 1e-6 * ridge)) @ vectors.T
    coefficients = np.linalg.solve(features + penalty, cross)
    fitted = features @ coefficients
    left = total - coefficients.T @ fitted
    inverse = np.linalg.inv(left)
    adjoint = np.linalg.solve(features + penalty, fitted @ inverse)
    by_penalty = adjoint @ coefficients.T
    by_penalty = by_penalty + by_penalty.T
    by_features = by_penalty - coefficients @ inverse @ coefficients.T
    return float(np.linalg.slogdet(left)[1]), _blocks(by_features, -adjoint), by_penalty


def hsic(scatter: Array, penalty: Array) -> tuple[float, Array, Array]:
    """Minus log tr(b' P^-1 b), which is minus log tr(G Gy) plus a constant."""
    m = len(penalty)
    coefficients = np.linalg.solve(penalty, scatter[:m, m:])
    value = np.vdot(coefficients, scatter[:m, m:]) + 1e-300
    by_scatter = _blocks(np.zeros((m, m)), -coefficients / value)
    return -float(np.log(value)), by_scatter, coefficients @ coefficients.T / value


def _log_residual(scatter: Array, coefficients: Array) -> tuple[float, Array, Array]:
    m = len(coefficients)
    total = scatter[m:, m:].trace()
    left = max(total - np.vdot(coefficients, scatter[:m, m:]), 0) + _EXACT * total + 1e-300
    by_penalty = coefficients @ (coefficients.T / left)
    return float(np.log(left)), _blocks(by_penalty, coefficients / -left), by_penalty


def _blocks(by_features: Array, by_cross: Array) -> Array:
    """The features' rows of the derivative in the scatter. The responses' own block is fixed."""
    return np.concatenate([by_features, by_cross], axis=1)
