"""Principal component analysis."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from sdrx.plugin import Array, Estimate, Method, Problem, Traits, eigen, stackable
from sdrx_plugins.linear.selection import first_few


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
    values, vectors = principal_axes(problem.covariance)
    kept = first_few(count)
    ratio = values[..., : kept.shape[-1]] / np.asarray(problem.total_variance)[..., None]
    details |= {"explained_variance_ratio": ("component", ratio)}
    basis = vectors[..., : kept.shape[-1]] * kept[..., None, :]
    return Estimate(basis=basis, eigenvalues=values, details=details)


def principal_axes(covariance: Array) -> tuple[Array, Array]:
    """Eigenvalues and vectors, with the rounding of zero eigenvalues removed."""
    values, vectors = eigen(covariance)
    return np.maximum(values, 0), vectors
