"""Ridge regression on Gaussian bumps at landmarks, which the smooth link and kernel methods share.

With u = x @ matrix, a row's features are exp(-|u - c|^2 / 2) for each projected landmark c, so the
scale of the matrix is the bandwidth. A fit needs only sums of products, which add over blocks.
"""

from __future__ import annotations

import functools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from sdrx.numerics import Array
from sdrx.numerics.anchors import Rows, covering_rows
from sdrx.numerics.kernels import kernel_tiles
from sdrx.numerics.stages import Gaussian

# These keep the landmarks' kernel, and their scatter, safely positive definite.
_JITTER, _FLOOR = 1e-6, 1e-11
# Landmarks are chosen among so many rows.
_CANDIDATES = 2000


def choose_landmarks(x: Array, matrix: Array, count: int) -> Array:
    """Up to `count` points in the span of `matrix` that cover the projected rows."""
    basis = np.linalg.qr(matrix)[0]
    scores = x[:_CANDIDATES] @ basis
    return np.asarray(scores[covering_rows(scores, basis.T @ matrix, count)] @ basis.T)


def landmark_kernel(centres: Array) -> Array:
    """The kernel among the projected landmarks. Times a ridge, it is the penalty on their bumps."""
    kernel = Gaussian(centres)(centres)
    kernel.flat[:: len(kernel) + 1] += _JITTER
    return kernel


def prior_root(centres: Array) -> Array:
    """R such that the bumps times R have independent coefficients of equal variance."""
    return np.asarray(np.linalg.inv(np.linalg.cholesky(landmark_kernel(centres))).T)


def landmark_tiles(
    centres: Array, matrix: Array, rows: Rows
) -> Iterator[tuple[slice, Array, Array]]:
    """Some rows, their u, and their (features, y, 1) as columns times the root weights."""
    u, m, root = rows.x @ matrix, len(centres), np.sqrt(rows.w)
    for part, kernel in kernel_tiles(centres, u, np.float64):
        design = np.empty((m + rows.y.shape[1] + 1, kernel.shape[1]))
        design[-1] = root[part]
        np.multiply(kernel, design[-1], out=design[:m])
        np.multiply(rows.y[part].T, design[-1], out=design[m:-1])
        yield part, u[part], design


def landmark_products(tiles: Iterable[tuple[slice, Array, Array]]) -> Array:
    """The weighted sums of products of the features, the responses and 1."""
    return np.asarray(functools.reduce(np.add, (z @ z.T for _, _, z in tiles)))


def landmark_scatter(products: Array, count: int) -> tuple[Array, Array]:
    """The mean and the scatter of the features of so many landmarks, and of the responses."""
    sums, weight = products[-1, :-1], products[-1, -1]
    mean = sums / weight
    scatter = products[:-1, :-1] - sums[:, None] * mean
    scatter.flat[: count * (len(mean) + 1) : len(mean) + 1] += _FLOOR * weight
    return mean, scatter


@dataclass(frozen=True, kw_only=True)
class RidgePath:
    """The regression on landmark features for every ridge at once, to choose the likeliest."""

    values: Array
    vectors: Array
    cross: Array

    @classmethod
    def of(cls, centres: Array, features: Array, cross: Array) -> RidgePath:
        """From the features' scatter, and their scatter with the responses."""
        root = prior_root(centres)
        values, vectors = np.linalg.eigh(root.T @ features @ root)
        vectors = root @ vectors
        return cls(values=np.maximum(values, 0), vectors=vectors, cross=vectors.T @ cross)

    def explained(self, ridges: Array) -> Array:
        """The scatter of each response that is explained, (ridges, responses)."""
        return np.asarray(1 / (self.values + ridges[:, None]) @ self.cross**2)

    def coefficients(self, ridge: Array | float) -> Array:
        """For one ridge, or one for each response."""
        return np.asarray(self.vectors @ (self.cross / (self.values[:, None] + ridge)))


@dataclass(frozen=True, kw_only=True)
class Surface:
    """Functions of x: `intercept + K(x @ matrix) @ coefficients`."""

    matrix: Array
    centres: Array
    coefficients: Array
    intercept: Array
    ridge: float

    @classmethod
    def fitted(cls, rows: Rows, count: int, matrix: Array, ridge: float) -> Surface:
        """The ridge regression of the responses on the features of up to `count` landmarks."""
        centres = choose_landmarks(rows.x, matrix, count) @ matrix
        m = len(centres)
        mean, scatter = landmark_scatter(
            landmark_products(landmark_tiles(centres, matrix, rows)), m
        )
        system = scatter[:m, :m] + ridge * landmark_kernel(centres)
        coefficients = np.linalg.solve(system, scatter[:m, m:])
        return cls(
            matrix=matrix,
            centres=centres,
            coefficients=coefficients,
            intercept=mean[m:] - mean[:m] @ coefficients,
            ridge=ridge,
        )

    @property
    def landmarks(self) -> Array:
        """The points in the span of the matrix that project to the centres."""
        return np.asarray(self.centres @ np.linalg.pinv(self.matrix))

    def features(self, x: Array) -> Array:
        return Gaussian(self.centres)(x @ self.matrix)

    def values(self, features: Array) -> Array:
        return np.asarray(features @ self.coefficients + self.intercept)

    def slopes(self, x: Array, features: Array) -> Array:
        """Each function's gradient in u, as (rows, functions, d)."""
        m, q = self.coefficients.shape
        moved = features @ (self.coefficients[:, :, None] * self.centres[:, None]).reshape(m, -1)
        level = features @ self.coefficients
        u = x @ self.matrix
        return np.asarray(moved.reshape(len(x), q, -1) - level[:, :, None] * u[:, None])

    def energy(self, rows: Rows) -> Array:
        """The weighted sum of the outer products of those gradients, over rows and functions."""
        d = self.matrix.shape[1]
        total = np.zeros((d, d))
        step = max(256, 2**18 // (len(self.centres) + d * len(self.intercept)))
        for start in range(0, len(rows.x), step):
            x, w = rows.x[start : start + step], rows.w[start : start + step]
            slopes = (self.slopes(x, self.features(x)) * np.sqrt(w)[:, None, None]).reshape(-1, d)
            total += np.dot(slopes.T, slopes)
        return total
