"""Principal component analysis."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from sdrx.plugin import Array, Estimate, Method, Problem, Traits, eigen, stackable
from sdrx_plugins.linear.selection import first_few

# Finding only some eigenvectors pays past so many rows, and so many more for each vector.
_LARGE, _ROWS_A_VECTOR = 200, 10
# LAPACK works on so many columns at a time.
_BLOCK = 32


@dataclass(frozen=True, kw_only=True)
class PCA(Method):
    """Principal component analysis (Pearson 1901): the directions of most variance; ignores y.

    It depends on the units of x unless `standardize=True`. The scores' variances are the
    eigenvalues, and `details.explained_variance_ratio` has each one's share.
    """

    name = "pca"
    traits = Traits(
        needs_y=False,
        moments=True,
        whitens=False,
        standardize=False,
        unit_scores=False,
        nested=True,
    )

    @stackable
    def fit(self, problem: Problem) -> Estimate:
        return principal_components(problem, problem.n_components)


def principal_components(problem: Problem, count: Array | int, **details: object) -> Estimate:
    kept = first_few(count)
    values, vectors = principal_axes(problem.covariance, kept.shape[-1])
    ratio = values[..., : kept.shape[-1]] / np.asarray(problem.total_variance)[..., None]
    details |= {"explained_variance_ratio": ("component", ratio)}
    basis = vectors * kept[..., None, :]
    return Estimate(basis=basis, eigenvalues=values, details=details)


def principal_axes(covariance: Array, count: int) -> tuple[Array, Array]:
    """All the eigenvalues, with the rounding of those that are 0 removed, and so many vectors."""
    few = covariance.ndim == 2 and len(covariance) > _LARGE + _ROWS_A_VECTOR * count
    values, vectors = _few_vectors(covariance, count) if few else eigen(covariance)
    return np.maximum(values, 0), vectors[..., :count]


def _few_vectors(matrix: Array, count: int) -> tuple[Array, Array]:
    """One reduction to a tridiagonal matrix gives both, in under half the time of every vector."""
    from scipy.linalg import eigh_tridiagonal, eigvalsh_tridiagonal, lapack

    size, unit = len(matrix), matrix.diagonal().max() or 1.0
    reflections, *bands, factors, _ = lapack.dsytrd(matrix / unit, lower=True, lwork=_BLOCK * size)
    values = eigvalsh_tridiagonal(*bands, lapack_driver="sterf") * unit
    vectors = eigh_tridiagonal(*bands, select="i", select_range=(size - count, size - 1))[1]
    vectors[1:] = lapack.dormqr(
        "L", "N", reflections[1:, :-1], factors, vectors[1:], _BLOCK * size
    )[0]
    return values[::-1], vectors[:, ::-1]
