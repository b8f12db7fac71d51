"""The outer product of gradients."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from sdrx.plugin import Array, Problem, eigen
from sdrx_plugins.forward.descent import LocalMethod, Round, Scope, descend
from sdrx_plugins.forward.large import search_rows
from sdrx_plugins.forward.local import RIDGE, Fits, Neighborhood, local_sums


@dataclass(frozen=True, kw_only=True)
class OPG(LocalMethod):
    """Outer product of gradients (Xia et al. 2002): where local linear fits of y are steepest.

    This is the refined form: the slopes are in all of x, and the weights are in the reduced x.
    So a round is quadratic in the features, and the eigenvalues depend on `n_components`.

    Parameters
    ----------
    subspace
        What the directions must keep: the "mean" of y, or all of its distribution ("central").
        That sees changes of spread, and uses ranks, so it also suits heavy tails of y.
    """

    name = "opg"

    def regressors(self, problem: Problem) -> int:
        return problem.p

    def spectrum(self, problem: Problem, basis: Array) -> Array | None:
        scope = self.scope(problem, search_rows(problem) // 4)
        return descend(self.step, scope, basis, 1).spectrum

    def step(self, scope: Scope, window: Neighborhood) -> Round:
        basis = window.basis
        sums = local_sums(window, None, scope.sample)
        # Slopes across the basis should be near zero, so they bear a heavier penalty.
        ridge = np.eye(len(basis)) - (1 - RIDGE) * basis @ basis.T
        fits = Fits.solve(window, sums, ridge)
        matrix = fits.outer_product()
        values, vectors = eigen(matrix)
        leading = vectors[:, : basis.shape[1]]
        left, _, right = np.linalg.svd(leading.T @ basis)
        nearest = leading @ left @ right
        return Round(
            basis=nearest,
            outer=nearest.T @ matrix @ nearest,
            loss=fits.loss,
            noise=fits.noise,
            spectrum=values,
        )
