"""Small pieces of linear algebra that the framework and many methods share."""

from __future__ import annotations

import numpy as np

from sdrx.numerics import Array

EPS = float(np.finfo(np.float64).eps)


def eigen(matrix: Array) -> tuple[Array, Array]:
    """Eigenvalues of a symmetric matrix, largest magnitude first, and their vectors as columns."""
    values, vectors = np.linalg.eigh(matrix)
    order = np.argsort(-np.abs(values), kind="stable")
    return values[order], vectors[:, order]


def orthonormal(matrix: Array) -> Array:
    """An orthonormal basis whose first k columns span the first k of `matrix`."""
    q, r = np.linalg.qr(matrix)
    return np.asarray(q * np.where(r.diagonal() < 0, -1.0, 1.0))


def complement(basis: Array) -> Array:
    """An orthonormal basis of the directions orthogonal to the columns of `basis`."""
    return np.asarray(np.linalg.qr(basis, mode="complete")[0][:, basis.shape[1] :])


def inverse_root(covariance: Array, tolerance: float = 1e-11) -> Array:
    """W with W' covariance W = I, leaving out constant and dependent columns in any units."""
    deviation = np.sqrt(covariance.diagonal())
    scale = np.divide(1, deviation, out=np.zeros_like(deviation), where=deviation > 0)
    values, vectors = np.linalg.eigh(covariance * scale * scale[:, None])
    keep = values > tolerance * values[-1]
    return np.asarray(scale[:, None] * vectors[:, keep] / np.sqrt(values[keep]))


def leading_signs(matrix: Array) -> Array:
    """The sign of each column's largest entry; among entries equal but for rounding, the first."""
    size = np.abs(matrix)
    first = (size >= size.max(axis=0) * (1 - 1e-6)).argmax(axis=0)
    return np.where(matrix[first, np.arange(matrix.shape[1])] < 0, -1.0, 1.0)


def distance(a: Array, b: Array) -> float:
    """The root mean square sine of the principal angles between two spans of equal dimension."""
    a, b = orthonormal(a), orthonormal(b)
    return float(np.linalg.norm(a - b @ (b.T @ a)) / np.sqrt(b.shape[1]))


def solve_covariance(covariance: Array, right: Array) -> Array:
    """covariance^-1 @ right, accurate whatever the variables' units."""
    scale = 1 / np.sqrt(covariance.diagonal())[:, None]
    return np.asarray(scale * np.linalg.solve(covariance * scale * scale.T, scale * right))


def independent_columns(covariance: Array) -> Array:
    """A matrix that picks and standardises the columns that the others do not fix."""
    from scipy.linalg.lapack import dpstrf

    unit = 1 / np.sqrt(np.where(covariance.diagonal() > 0, covariance.diagonal(), np.inf))
    _, order, rank, _ = dpstrf(covariance * np.outer(unit, unit), tol=1e-9)
    return np.diag(unit)[:, np.sort(order[:rank] - 1)]
