"""Gaussian features on landmarks: their scatter with some responses, and gradients through it.

With u = x @ matrix, a row's features are K_j = exp(-|u - c_j|^2 / 2) for the projected landmarks
c_j, so the scale of the matrix is the bandwidth. A criterion sees only the scatter of (K, v) and
the kernel among the landmarks. That takes one sweep over the rows, and its gradient another.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

import numpy as np

from sdrx.plugin import Array, Block, Gaussian, Problem, farthest_points, kernel_tiles

#: From the scatter and the penalty matrix, to a value and its derivatives in both. Of the
#: scatter's, it gives the features' rows.
Criterion: TypeAlias = Callable[[Array, Array], tuple[float, Array, Array]]

#: The fewest and the most rows that are kept in memory. Wider data keeps fewer.
SAMPLE_ROWS = 2**13, 2**15
# These keep the landmarks' kernel, and their scatter, safely positive definite.
_JITTER, _FLOOR = 1e-6, 1e-11
# Landmarks are chosen among so many rows.
_CANDIDATES = 2000


@dataclass(frozen=True)
class Rows:
    """Predictors, responses and weights in memory."""

    x: Array
    v: Array
    w: Array

    def head(self, count: int) -> Rows:
        return Rows(self.x[:count], self.v[:count], self.w[:count])


@dataclass(frozen=True)
class Stream:
    """All the rows of a problem, which `prepare` makes from each block. It must pickle."""

    problem: Problem
    prepare: Callable[[Block], Rows]

    @classmethod
    def of(cls, problem: Problem, responses: Callable[[Block], Array]) -> Stream:
        """Rows with these responses, and with weights that add up to the sample size."""
        return cls(problem, functools.partial(_rows, responses, problem.n / problem.total_weight))


def _rows(responses: Callable[[Block], Array], unit: float, block: Block) -> Rows:
    return Rows(block.x, responses(block), block.w * unit)


def of_y(function: Callable[[Array], Array]) -> Callable[[Block], Array]:
    """The responses that are a function of y."""
    return functools.partial(_of_y, function)


def _of_y(function: Callable[[Array], Array], block: Block) -> Array:
    return function(block.y)


def sample_of(problem: Problem) -> Block:
    """The rows that are kept in memory: all of them, if there are few enough."""
    return problem.sample(int(np.clip(2**23 // problem.p, *SAMPLE_ROWS)))


def median_distance(points: Array) -> float:
    """The median of the nonzero distances among the first few hundred points."""
    points = points[:300] - points[0]
    norms = np.einsum("ij,ij->i", points, points)
    squares = norms + norms[:, None] - 2 * points @ points.T
    squares = squares[squares > 1e-10 * norms.max()]
    return float(np.sqrt(np.median(squares))) if squares.size else 1.0


class Evaluation(NamedTuple):
    """A criterion's value, and its derivatives in the matrix and in the log of the ridge."""

    value: float
    gradient: Array
    ridge_gradient: float


def landmark_count(d: int, rows: int) -> int:
    """Enough for a smooth function of d scores, and up to twice that as the rows support detail."""
    return int(min(15 * d + 10, max(55, 12 * d), 120) * np.clip((rows / 1000) ** 0.15, 1, 2))


def choose_landmarks(x: Array, matrix: Array, count: int) -> Array:
    """Up to `count` points in the span of `matrix` that cover the projected rows.

    Distant rows are drawn in while choosing, so that heavy tails do not take every landmark.
    """
    basis = np.linalg.qr(matrix)[0]
    scores = x[:_CANDIDATES] @ basis
    squares = np.einsum("ij,ij->i", scores, scores)
    pull = 1 / np.sqrt(1 + squares / (8 * np.median(squares) + 1e-12))
    chosen = farthest_points(scores @ (basis.T @ matrix) * pull[:, None], count)
    return np.asarray(scores[chosen] @ basis.T)


def penalty_matrix(centres: Array, ridge: float) -> Array:
    """The ridge times the kernel among the projected landmarks."""
    kernel = Gaussian(centres)(centres)
    kernel.flat[:: len(kernel) + 1] += _JITTER
    return ridge * kernel


def evaluate(
    criterion: Criterion, data: Rows | Stream, landmarks: Array, matrix: Array, ridge: float
) -> Evaluation:
    """The criterion and its gradient. The landmarks move with the matrix."""
    centres = landmarks @ matrix
    penalty = penalty_matrix(centres, ridge)
    if isinstance(data, Rows):
        tiles = list(_tiles(centres, matrix, data))
        products = _products(tiles)
    else:
        products = data.problem.reduce(
            functools.partial(_block_products, data.prepare, centres, matrix)
        )
    mean, scatter = _centred(products, len(centres))
    value, by_scatter, by_penalty = criterion(scatter, penalty)
    by_features = 2 * by_scatter
    by_features = np.column_stack([by_features, -by_features @ mean])
    if isinstance(data, Rows):
        gradient, by_centres = _pulls(by_features, centres, data, tiles)
    else:
        gradient, by_centres = data.problem.reduce(
            functools.partial(_block_pulls, data.prepare, by_features, centres, matrix)
        )
    pairs = by_penalty * penalty
    sums = pairs.sum(axis=1)
    by_centres += 2 * (pairs @ centres - sums[:, None] * centres)
    return Evaluation(value, gradient + landmarks.T @ by_centres, float(sums.sum()))


@dataclass(frozen=True)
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
        mean, scatter = moments(rows, centres, matrix)
        system = scatter[:m, :m] + penalty_matrix(centres, ridge)
        coefficients = np.linalg.solve(system, scatter[:m, m:])
        return cls(matrix, centres, coefficients, mean[m:] - mean[:m] @ coefficients, ridge)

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


def moments(data: Rows | Stream, centres: Array, matrix: Array) -> tuple[Array, Array]:
    """The mean and the scatter of the features and responses."""
    if isinstance(data, Rows):
        return _centred(_products(_tiles(centres, matrix, data)), len(centres))
    function = functools.partial(_block_products, data.prepare, centres, matrix)
    return _centred(data.problem.reduce(function), len(centres))


_Tile: TypeAlias = tuple[slice, Array, Array]


def _tiles(centres: Array, matrix: Array, rows: Rows) -> Iterator[_Tile]:
    """Some rows, their u, and their (K, v, 1) as columns, times the roots of their weights."""
    u, m, root = rows.x @ matrix, len(centres), np.sqrt(rows.w)
    for part, kernel in kernel_tiles(centres, u, np.float64):
        design = np.empty((m + rows.v.shape[1] + 1, kernel.shape[1]))
        design[-1] = root[part]
        np.multiply(kernel, design[-1], out=design[:m])
        np.multiply(rows.v[part].T, design[-1], out=design[m:-1])
        yield part, u[part], design


def _products(tiles: Iterable[_Tile]) -> Array:
    return np.asarray(functools.reduce(np.add, (z @ z.T for _, _, z in tiles)))


def _centred(products: Array, m: int) -> tuple[Array, Array]:
    sums, weight = products[-1, :-1], products[-1, -1]
    mean = sums / weight
    scatter = products[:-1, :-1] - sums[:, None] * mean
    scatter.flat[: m * (len(mean) + 1) : len(mean) + 1] += _FLOOR * weight
    return mean, scatter


def _pulls(
    by_features: Array, centres: Array, rows: Rows, tiles: Iterable[_Tile]
) -> tuple[Array, Array]:
    """The gradient in the matrix through the rows alone, and the gradient in the centres."""
    gradient, by_centres = np.zeros((rows.x.shape[1], centres.shape[1])), np.zeros_like(centres)
    for part, u, design in tiles:
        pairs = by_features @ design
        pairs *= design[: len(centres)]
        gradient += np.dot(rows.x[part].T, pairs.T @ centres - pairs.sum(axis=0)[:, None] * u)
        by_centres += np.dot(pairs, u) - pairs.sum(axis=1)[:, None] * centres
    return gradient, by_centres


def _block_products(
    prepare: Callable[[Block], Rows], centres: Array, matrix: Array, block: Block
) -> Array:
    return _products(_tiles(centres, matrix, prepare(block)))


def _block_pulls(
    prepare: Callable[[Block], Rows],
    by_features: Array,
    centres: Array,
    matrix: Array,
    block: Block,
) -> tuple[Array, Array]:
    rows = prepare(block)
    return _pulls(by_features, centres, rows, _tiles(centres, matrix, rows))
