"""Minimum average variance estimation.

Methods that need only a start call `MAVE(subspace=...).on_sample(problem)`. It gives an
orthonormal basis with `problem.n_components` columns, from one sample and no other pass.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from sdrx.plugin import Array, Rows, conjugate_gradients, orthonormal
from sdrx_plugins.forward.descent import LocalMethod, Round, Scope
from sdrx_plugins.forward.local import RIDGE, Fits, Neighborhood, local_sums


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
        return gauss_newton(scope, window, fits_along(scope, window))


def fits_along(scope: Scope, window: Neighborhood) -> Fits:
    """The local regressions on `x @ window.basis`."""
    basis = window.basis
    sums = local_sums(window, basis, scope.sample)
    return Fits.solve(window, sums, RIDGE * np.eye(basis.shape[1]))


class RowTerms(NamedTuple):
    """What the local fits, with the kernel's weights held fixed, say about the basis."""

    #: The gradient of their mean squared residual.
    gradient: Array
    #: For each row, b b' added up over its anchors, and the mean of their local means of x.
    curvature: Array
    mean: Array


def row_terms(rows: Rows, window: Neighborhood, fits: Fits) -> RowTerms:
    """One sweep, in which each row gathers from the anchors near it."""
    (m, d, q), size = fits.slopes.shape, rows.w.sum()
    intercepts = fits.level - np.einsum("jrq,jr->jq", fits.slopes, fits.centre)
    parts = [
        np.ones((m, 1)),
        (fits.slopes @ fits.slopes.transpose(0, 2, 1)).reshape(m, -1),
        fits.slopes.reshape(m, -1),
        np.einsum("jrq,jq->jr", fits.slopes, intercepts),
        fits.mean,
    ]
    columns = (np.hstack(parts) * (fits.share / (fits.mass + 1e-9) * size)[:, None]).astype(
        np.float32
    )
    sums = np.concatenate([tile.T @ columns for _, tile in window.tiles(rows.x)], dtype=float)
    ends = np.cumsum([part.shape[1] for part in parts[:-1]])
    mass, products, slopes, offsets, means = np.split(sums, ends, axis=1)
    products, share = products.reshape(-1, d, d), rows.w / size
    # Each anchor's slopes times the row's error there. Those errors have a local mean of zero, so
    # x needs no local centring.
    pulls = offsets + np.einsum("iab,ib->ia", products, rows.x @ window.basis)
    pulls -= np.einsum("iaq,iq->ia", slopes.reshape(-1, d, q), rows.y)
    return RowTerms(
        gradient=2 * rows.x.T @ (pulls * share[:, None]),
        curvature=products * share[:, None, None],
        mean=means / (mass + 1e-20),
    )


def gauss_newton(
    scope: Scope,
    window: Neighborhood,
    fits: Fits,
    slope: Array | None = None,
    stiffness: float = 0.0,
) -> Round:
    """Move across the basis, against the gradient of the fits' loss, or the `slope` of a like one.

    Half the Hessian is the sum over rows of C kron v v'. C adds up b b' over the row's anchors,
    and v is its part across the basis, less their local mean of that.
    `stiffness` is added to the diagonal.
    """
    basis, outer = window.basis, fits.outer_product()
    p, d = basis.shape
    if d == p:
        return Round(basis=basis, outer=outer, loss=fits.loss, noise=fits.noise)
    terms = row_terms(scope.sample, window, fits)
    slope = terms.gradient if slope is None else slope
    v = scope.sample.x - terms.mean
    v -= v @ basis @ basis.T
    target = (basis @ (basis.T @ slope) - slope) / 2
    step = _solve(v, terms.curvature, outer, target, stiffness + 1e-6 * outer.trace() + 1e-12)
    return Round(
        basis=orthonormal(basis + step), outer=outer, loss=fits.loss, noise=fits.noise + stiffness
    )


def _solve(v: Array, weights: Array, outer: Array, target: Array, damping: float) -> Array:
    """Solve the Gauss-Newton equations, which are near `step @ outer = target`."""
    inverse = np.linalg.inv(outer + damping * np.eye(len(outer)))

    def curvature(step: Array) -> Array:
        return np.asarray(v.T @ np.einsum("iab,ib->ia", weights, v @ step) + damping * step)

    return conjugate_gradients(curvature, target, inverse, steps=20, tolerance=1e-3)
