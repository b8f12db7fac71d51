"""Minimum average variance estimation.

Methods that need only a start call `MAVE(subspace=...).on_sample(problem)`. It gives an
orthonormal basis with `problem.n_components` columns, from one sample and no other pass.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from sdrx.plugin import Array, Estimate, Method, Problem, Traits, complement, eigen, orthonormal
from sdrx_plugins.forward.local import Fits, Rows, Window, gauss_newton, local_sums
from sdrx_plugins.forward.targets import working_responses


@dataclass(frozen=True, kw_only=True)
class MAVE(Method):
    """Minimum average variance estimation (Xia et al. 2002): local linear fits of y."""

    name = "mave"
    traits = Traits(classes=True, several=True)

    subspace: str = "mean"

    def on_sample(self, problem: Problem) -> Array:
        block, d, p = problem.sample(4000), problem.n_components, problem.p
        f = working_responses(problem, self.subspace)(block.y)
        rows = Rows(block.x, f, block.w / block.w.mean())
        n, basis = len(f), np.eye(p)
        for k in np.geomspace(p, d, 5).round().astype(int)[:-1]:
            h = 1.2 * n ** (-1 / (k + 4)) * max(1, np.sqrt(k / 2.5))
            window = Window.around(rows.head(100), basis[:, :k], h)
            basis = eigen(Fits.solve(window, None, local_sums(window, None, rows), 0.5).outer_product())[1]
        basis = basis[:, :d]
        for _ in range(8 if d < p else 0):
            window = Window.around(rows.head(400), basis, 1.2 * n ** (-1 / (d + 4)))
            fits = Fits.solve(window, basis, local_sums(window, basis, rows), 0.1)
            other = complement(basis)
            gradient = np.tensordot(fits.share, fits.slopes @ fits.left, 1) @ other
            hessian = gauss_newton(window, fits, other, rows) + 1e-9 * np.eye(gradient.size)
            step = np.linalg.solve(hessian, gradient.ravel()).reshape(d, -1)
            basis = orthonormal(basis + other @ step.T)
        return basis

    def fit(self, problem: Problem) -> Estimate:
        return Estimate(basis=self.on_sample(problem))
