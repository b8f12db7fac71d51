"""Local linear fits at a few anchors, from sums that add over blocks of rows."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from sdrx.plugin import Array, kernel_tiles

# The most products that are held at once.
_PRODUCTS = 2**21
T = dict(ridge=1.0, trim=1.0, h=1.2)


@dataclass(frozen=True)
class Rows:
    """Whitened predictors, working responses, and weights that count as samples."""

    x: Array
    f: Array
    w: Array

    def head(self, count: int) -> Rows:
        """A random subset of rows that are in random order, by priority sampling."""
        if count >= len(self.w):
            return self
        if self.w.min() == self.w.max():
            return Rows(self.x[:count], self.f[:count], self.w[:count])
        priority = self.w / np.arange(1, len(self.w) + 1)
        order = np.argsort(-priority, kind="stable")
        kept = np.sort(order[:count])
        w = np.maximum(self.w[kept], priority[order[count]] * len(self.w))
        return Rows(self.x[kept], self.f[kept], w * (w.sum() / (w @ w)))


@dataclass(frozen=True)
class Window:
    """Where the fits are made. Rows are weighed by their distance in `x @ projection`."""

    #: (p, k), divided by the bandwidth.
    projection: Array
    #: (anchors, k)
    centres: Array
    weight: Array
    bandwidth: float

    @classmethod
    def around(cls, anchors: Rows, basis: Array, bandwidth: float) -> Window:
        projection = basis / bandwidth
        return cls(projection, anchors.x @ projection, anchors.w, bandwidth)


def local_sums(window: Window, regressors: Array | None, rows: Rows) -> tuple[Array, Array]:
    """For each anchor, the weighted sums of (1, u, f) (1, x)' and of |f|^2; u = x @ regressors."""
    u = rows.x if regressors is None else rows.x @ regressors
    left = np.vstack([rows.w, u.T * rows.w, rows.f.T * rows.w], dtype=np.float32)
    right = np.vstack([np.ones(len(u)), rows.x.T], dtype=np.float32)
    squares = (np.einsum("ij,ij->i", rows.f, rows.f) * rows.w).astype(np.float32)
    m, size = len(window.centres), len(left) * len(right)
    sums, total = np.zeros((m, size)), np.zeros(m)
    for part, tile in kernel_tiles(window.centres, rows.x @ window.projection):
        sums += tile @ (left[:, None, part] * right[:, part]).reshape(size, -1).T
        total += tile @ squares[part]
    return sums.reshape(m, len(left), -1), total


@dataclass(frozen=True)
class Fits:
    """The local linear regressions of the working responses on r regressors."""

    #: The anchors' weights, which sum to one, and their kernel sums.
    share: Array
    mass: Array
    #: The local means of x, (anchors, p).
    mean: Array
    #: (anchors, r, q)
    slopes: Array
    #: The local covariances of the residuals with x, (anchors, q, p).
    left: Array
    #: The mean squared residual.
    loss: float

    @classmethod
    def solve(
        cls, window: Window, regressors: Array | None, totals: tuple[Array, Array], ridge: float
    ) -> Fits:
        sums, squares = totals
        mass = sums[:, 0, 0]
        r = sums.shape[2] - 1 if regressors is None else regressors.shape[1]
        moments = sums / mass[:, None, None]
        mean, others = moments[:, 0, 1:], moments[:, 1:, 0]
        covariance = moments[:, 1:, 1:] - others[:, :, None] * mean[:, None]
        inner = covariance
        if regressors is not None:
            inner = (covariance.reshape(-1, len(regressors)) @ regressors).reshape(len(mass), -1, r)
        matrix = inner[:, :r] + (ridge / mass + 1e-5)[:, None, None] * np.eye(r)
        slopes = np.linalg.solve(matrix, inner[:, r:].transpose(0, 2, 1))
        left = covariance[:, r:] - slopes.transpose(0, 2, 1) @ covariance[:, :r]
        variance = squares / mass - (others[:, r:] ** 2).sum(axis=1)
        share = window.weight * mass / (mass + T["trim"])
        share /= share.sum()
        loss = share @ (variance - np.einsum("jrq,jqr->j", slopes, inner[:, r:]))
        return cls(share, mass, mean, slopes, left, float(loss))

    def outer_product(self) -> Array:
        """The mean of b b' over anchors and responses."""
        scaled = self.slopes * np.sqrt(self.share)[:, None, None]
        flat = scaled.transpose(1, 0, 2).reshape(scaled.shape[1], -1)
        return np.asarray(flat @ flat.T)


def gauss_newton(window: Window, fits: Fits, other: Array, rows: Rows) -> Array:
    """Half the Hessian of the loss, for moves `other @ step.T` of the basis."""
    m, d, _ = fits.slopes.shape
    outer = (fits.slopes @ fits.slopes.transpose(0, 2, 1)).reshape(m, -1)
    columns = np.hstack([np.ones((m, 1)), outer, fits.mean @ other])
    columns = (columns * (fits.share / fits.mass)[:, None]).astype(np.float32)
    tiles = kernel_tiles(window.centres, rows.x @ window.projection)
    sums = np.concatenate([tile.T @ columns for _, tile in tiles]).astype(float)
    v = rows.x @ other - sums[:, 1 + d * d :] / (sums[:, :1] + 1e-30)
    k = v.shape[1]
    hessian = np.empty((d, k, d, k))
    for a in range(d):
        for b in range(a + 1):
            hessian[a, :, b] = hessian[b, :, a] = (v.T * (sums[:, 1 + a * d + b] * rows.w)) @ v
    return hessian.reshape(d * k, d * k)
