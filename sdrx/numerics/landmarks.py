"""Ridge regression on Gaussian bumps at landmarks, which the smooth link and kernel methods share.

With u = x @ matrix, a row's features are exp(-|u - c|^2 / 2) for each projected landmark c, so the
scale of the matrix is the bandwidth. A fit needs only sums of products, which add over blocks.
"""

from __future__ import annotations

import functools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from sdrx.numerics import Array
from sdrx.numerics.anchors import Rows, covering_rows
from sdrx.numerics.kernels import kernel_tiles
from sdrx.numerics.linalg import inverse_root
from sdrx.numerics.stages import Gaussian

# These keep the landmarks' kernel, and their scatter, safely positive definite.
_JITTER, _FLOOR = 1e-6, 1e-11
# Landmarks are chosen among so many rows.
_CANDIDATES = 2000
# Ridges to try, as the ratio of the noise's variance to the bumps'.
_RIDGES = np.append(np.logspace(-7, 5, 61), np.inf)
# Bumps with more variance than this, where y's is 1, are discouraged: they swing outside the data.
_PLAUSIBLE_VARIANCE = 10.0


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
    """The regression on landmark features for every ridge at once, to choose the likeliest.

    Attributes
    ----------
    values, vectors
        The eigenvalues and vectors of the features' scatter, relative to the penalty.
    cross
        The scatter with the responses, along those vectors.
    """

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
class TrendFit:
    """A regression on the features and on u itself. Only the features are penalised."""

    #: The coefficients of the features, and then of u.
    slopes: Array
    intercept: Array
    #: Each response's likeliest ridge. It is infinite where the trend is enough.
    ridges: Array
    #: Minus twice the log of the restricted likelihood.
    cost: float

    @classmethod
    def of(cls, centres: Array, gram: Array, n: float) -> TrendFit:
        """From `trend_products` of rows that are worth n independent ones."""
        m, d = centres.shape
        mean = gram[-1, :-1] / gram[-1, -1]
        sums = n * (gram[:-1, :-1] / gram[-1, -1] - mean[:, None] * mean)
        flat = sums.diagonal() <= 1e-13 * n * mean**2 + 1e-150
        sums[flat] = sums[:, flat] = 0
        trend, y = slice(m, m + d), slice(m + d, None)
        whiten = inverse_root(sums[trend, trend]) if d else np.zeros((0, 0))
        explained = whiten.T @ sums[trend]
        left = sums - explained.T @ explained

        # Wide bumps are all but dependent, and what rounding leaves of them must not explain y.
        floor = 2e-13 * n
        path = RidgePath.of(centres, left[:m, :m] + floor * np.eye(m), left[:m, y])
        spanned = np.maximum(path.values - floor * (path.vectors**2).sum(axis=0), 0)
        total = np.where(flat[y], 1.0, sums.diagonal()[y])
        free = n - 1 - len(explained)
        # A few rows cannot show that there is no noise, and a curve forced through them swings.
        least = 0.1 / n**2 if free >= 3 else np.inf
        ridges = _RIDGES[least <= _RIDGES, None]
        # The share of each column that is left, for each ridge. Below the floor lies rounding.
        share = (left.diagonal()[y] - path.explained(ridges[:, 0])) / total
        share = np.maximum(share, 0) + 1e-9
        costs = free * np.log(share) + np.log1p(spanned / ridges).sum(axis=1, keepdims=True)
        costs += share / ridges / _PLAUSIBLE_VARIANCE
        # Bumps must earn their two parameters.
        costs[:-1] += 2
        chosen = ridges[costs.argmin(axis=0), 0]
        heights = path.coefficients(chosen)
        slopes = np.vstack([heights, whiten @ (explained[:, y] - explained[:, :m] @ heights)])
        return cls(
            slopes=slopes,
            intercept=mean[y] - mean[: m + d] @ slopes,
            ridges=chosen,
            cost=float(costs.min(axis=0).sum()),
        )


def trend_products(centres: Array, u: Array, y: Array, w: Array) -> Array:
    """The weighted sums of products of the features, u, the columns of y, and 1."""
    rows = Rows(x=u, y=np.hstack([u, y]), w=w)
    return landmark_products(landmark_tiles(centres, np.eye(u.shape[1]), rows))


@dataclass(frozen=True, kw_only=True)
class Surface:
    """Functions of x: `intercept + K(x @ matrix) @ coefficients`.

    Attributes
    ----------
    matrix
        Takes x to u, in which each bump has unit width.
    centres
        The landmarks, with a row each.
    coefficients, intercept
        With a column, and a value, for each function.
    ridge
        The penalty that it was fitted with.
    trend
        Whether u follows the bumps, and has the last coefficients.
    """

    matrix: Array
    centres: Array
    coefficients: Array
    intercept: Array
    ridge: float
    trend: bool = False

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

    def with_trend(self, rows: Rows, n: float) -> Surface:
        """One response's regression on the same features and a trend, with the ridge chosen anew.

        Away from the rows the features fade and the trend remains.
        """
        gram = trend_products(self.centres, rows.x @ self.matrix, rows.y, rows.w)
        fit = TrendFit.of(self.centres, gram, n)
        ridge = float(min(fit.ridges[0], _RIDGES[-2]) * rows.w.sum() / n)
        return replace(
            self, coefficients=fit.slopes, intercept=fit.intercept, ridge=ridge, trend=True
        )

    @property
    def kernel(self) -> Gaussian:
        return Gaussian(self.centres, keep_input=self.trend)

    @property
    def landmarks(self) -> Array:
        """The points in the span of the matrix that project to the centres."""
        return np.asarray(self.centres @ np.linalg.pinv(self.matrix))

    def features(self, x: Array) -> Array:
        return self.kernel(x @ self.matrix)

    def values(self, features: Array) -> Array:
        return np.asarray(features @ self.coefficients + self.intercept)

    def slopes(self, x: Array, features: Array) -> Array:
        """Each function's gradient in u, as (rows, functions, d)."""
        m, q = len(self.centres), len(self.intercept)
        bumps, heights = features[:, :m], self.coefficients[:m]
        moved = bumps @ (heights[:, :, None] * self.centres[:, None]).reshape(m, -1)
        level, u = bumps @ heights, x @ self.matrix
        slopes = moved.reshape(len(x), q, -1) - level[:, :, None] * u[:, None]
        return np.asarray(slopes + self.coefficients[m:].T if self.trend else slopes)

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
