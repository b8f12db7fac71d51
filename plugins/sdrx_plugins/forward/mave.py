"""Minimum average variance estimation.

Methods that need only a start call `MAVE(subspace=...).on_sample(problem)`. It gives an
orthonormal basis with `problem.n_components` columns, from one sample and no other pass.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from sdrx.plugin import Array, conjugate_gradients, orthonormal
from sdrx_plugins.forward.descent import LocalMethod, Round, Scope
from sdrx_plugins.forward.local import RIDGE, Fits, Neighborhood, local_sums

# The most values of the rows that give the curvature.
_CURVATURE_VALUES = 2**23


@dataclass(frozen=True, kw_only=True)
class MAVE(LocalMethod):
    """Minimum average variance estimation (Xia et al. 2002): the best local linear fits of y.

    Each round fits a line to the scores around each anchor, takes a Gauss-Newton step in the basis,
    and renews the weights. It assumes nothing about the distribution of x, and a round is linear in
    the features. Components are ordered by their mean squared slope.

    Parameters
    ----------
    subspace
        What the directions must keep: the "mean" of y, or all of its distribution ("central").
        That sees changes of spread, and uses ranks, so it also suits heavy tails of y.
    """

    name = "mave"

    def step(self, scope: Scope, window: Neighborhood) -> Round:
        fits = fits_along(scope, window)
        return gauss_newton(scope, window, fits, gradient(fits))


def fits_along(scope: Scope, window: Neighborhood) -> Fits:
    """The local regressions on `x @ window.basis`."""
    basis = window.basis
    sums = local_sums(window, basis, scope.sample)
    return Fits.solve(window, basis, sums, RIDGE * np.eye(basis.shape[1]))


def gradient(fits: Fits) -> Array:
    """The loss's gradient in the basis, with the kernel's weights held fixed."""
    _, d, _ = fits.slopes.shape
    slopes = fits.slopes * fits.share[:, None, None]
    factors = np.concatenate([slopes @ fits.slopes.transpose(0, 2, 1), -slopes], axis=2)
    flat = fits.covariance.reshape(-1, fits.covariance.shape[2])
    return np.asarray(2 * flat.T @ factors.transpose(0, 2, 1).reshape(-1, d))


def gauss_newton(
    scope: Scope, window: Neighborhood, fits: Fits, slope: Array, stiffness: float = 0.0
) -> Round:
    """Move across the basis, against the gradient `slope` of a mean squared residual.

    Half the Hessian is the sum over rows of C kron v v'. C adds up b b' over the row's anchors,
    and v is its part across the basis, less their local mean of that. The sample gives enough rows.
    `stiffness` is added to the diagonal.
    """
    basis, outer = window.basis, fits.outer_product()
    p, d = basis.shape
    if d == p:
        return Round(basis=basis, outer=outer, loss=fits.loss, noise=fits.noise)
    rows = scope.sample.subset(max(_CURVATURE_VALUES // (p + d * d), 4 * p))
    products = (fits.slopes @ fits.slopes.transpose(0, 2, 1)).reshape(-1, d * d)
    columns = np.column_stack([np.ones(len(products)), products, fits.mean])
    columns = (columns * (fits.share / (fits.mass + 1e-9) * scope.n)[:, None]).astype(np.float32)
    sums = np.concatenate([tile.T @ columns for _, tile in window.tiles(rows.x)])
    v = rows.x - sums[:, 1 + d * d :] / (sums[:, :1] + 1e-20)
    v -= v @ basis @ basis.T
    weights = (sums[:, 1 : 1 + d * d] * (rows.w / rows.w.sum())[:, None]).reshape(-1, d, d)
    target = (basis @ (basis.T @ slope) - slope) / 2
    step = _solve(v, weights, outer, target, stiffness + 1e-6 * outer.trace() + 1e-12)
    return Round(
        basis=orthonormal(basis + step), outer=outer, loss=fits.loss, noise=fits.noise + stiffness
    )


def _solve(v: Array, weights: Array, outer: Array, target: Array, damping: float) -> Array:
    """Solve the Gauss-Newton equations, which are near `step @ outer = target`."""
    inverse = np.linalg.inv(outer + damping * np.eye(len(outer)))

    def curvature(step: Array) -> Array:
        return np.asarray(v.T @ np.einsum("iab,ib->ia", weights, v @ step) + damping * step)

    return conjugate_gradients(curvature, target, inverse, steps=20, tolerance=1e-3)
