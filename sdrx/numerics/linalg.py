"""Small pieces of linear algebra that the framework and many methods share.

`eigen`, `eigen_of_factor`, `diagonal`, `leading_signs` and `solve_covariance` take leading axes.
"""

from __future__ import annotations

import numpy as np

from sdrx.numerics import Array

EPS = float(np.finfo(np.float64).eps)


def eigen(matrix: Array) -> tuple[Array, Array]:
    """Eigenvalues of a symmetric matrix, largest magnitude first, and their vectors as columns."""
    values, vectors = np.linalg.eigh(matrix)
    if not (values[..., :1] < 0).any() and (values[..., 1:] > values[..., :-1]).all():
        return values[..., ::-1].copy(), vectors[..., ::-1].copy()
    order = np.argsort(-np.abs(values), kind="stable")
    if values.ndim == 1:
        return values[order], vectors[:, order]
    sorted_vectors = np.take_along_axis(vectors, order[..., None, :], axis=-1)
    return np.take_along_axis(values, order, axis=-1), sorted_vectors


def eigen_of_factor(factor: Array) -> tuple[Array, Array]:
    """As `eigen`, for `factor @ factor.T`. There are no more vectors than it has columns."""
    rows, columns = factor.shape[-2:]
    if rows < columns:
        values, vectors = eigen(factor @ factor.mT)
        return np.maximum(values, 0), vectors
    vectors, singular, _ = np.linalg.svd(factor, full_matrices=False)
    values = np.zeros(factor.shape[:-1])
    values[..., :columns] = singular**2
    return values, vectors


def diagonal(matrix: Array) -> Array:
    """The diagonal of a matrix, or of each in a stack."""
    return matrix.diagonal(0, -2, -1) if getattr(matrix, "ndim", 2) > 2 else matrix.diagonal()


def column_products(share: Array, a: Array, b: Array) -> Array:
    """The weighted mean of `a * b` in each column. Equal shares take a fraction of the time."""
    if (share == share[0]).all():
        return np.asarray(np.einsum("ij,ij->j", a, b) * share[0])
    return np.asarray(np.einsum("i,ij,ij->j", share, a, b))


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
    first = (size >= size.max(axis=-2, keepdims=True) * (1 - 1e-6)).argmax(axis=-2)
    if matrix.ndim == 2:
        return np.where(matrix[first, np.arange(matrix.shape[1])] < 0, -1.0, 1.0)
    return np.where(np.take_along_axis(matrix, first[..., None, :], -2)[..., 0, :] < 0, -1.0, 1.0)


def distance(a: Array, b: Array) -> float:
    """The root mean square sine of the principal angles between two spans of equal dimension."""
    a, b = orthonormal(a), orthonormal(b)
    return float(np.linalg.norm(a - b @ (b.T @ a)) / np.sqrt(b.shape[1]))


def solve_covariance(covariance: Array, right: Array) -> Array:
    """covariance^-1 @ right, accurate whatever the variables' units."""
    scale = 1 / np.sqrt(diagonal(covariance))[..., None]
    return np.asarray(scale * np.linalg.solve(covariance * scale * scale.mT, scale * right))


def independent_columns(covariance: Array) -> Array:
    """A matrix that picks and standardises the columns that the others do not fix."""
    from scipy.linalg.lapack import dpstrf

    unit = 1 / np.sqrt(np.where(covariance.diagonal() > 0, covariance.diagonal(), np.inf))
    _, order, rank, _ = dpstrf(covariance * np.outer(unit, unit), tol=1e-9)
    return np.diag(unit)[:, np.sort(order[:rank] - 1)]
