"""Gaussian features on landmarks: their scatter with some responses, and gradients through it.

With u = x @ matrix, a row's features are K_j = exp(-|u - c_j|^2 / 2) for the projected landmarks
c_j, so the scale of the matrix is the bandwidth. A criterion sees only the scatter of (K, v) and
the kernel among the landmarks. That takes one sweep over the rows, and its gradient another.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

import numpy as np

from sdrx.plugin import (
    Array,
    Block,
    Problem,
    Rows,
    landmark_kernel,
    landmark_products,
    landmark_scatter,
    landmark_tiles,
)

#: From the scatter and the penalty matrix, to a value and its derivatives in both. Of the
#: scatter's, it gives the features' rows.
Criterion: TypeAlias = Callable[[Array, Array], tuple[float, Array, Array]]


@dataclass(frozen=True, kw_only=True)
class Stream:
    """All the rows of a problem, which `prepare` makes from each block. It must pickle."""

    problem: Problem
    prepare: Callable[[Block], Rows]

    @classmethod
    def of(cls, problem: Problem, responses: Callable[[Block], Array]) -> Stream:
        """Rows with these responses, and with weights that add up to the sample size."""
        return cls(
            problem=problem,
            prepare=functools.partial(_rows, responses, problem.usual_n / problem.total_weight),
        )


def _rows(responses: Callable[[Block], Array], unit: float, block: Block) -> Rows:
    return Rows(x=block.x, y=responses(block), w=block.w * unit)


def of_y(function: Callable[[Array], Array]) -> Callable[[Block], Array]:
    """The responses that are a function of y."""
    return functools.partial(_of_y, function)


def _of_y(function: Callable[[Array], Array], block: Block) -> Array:
    return function(block.y)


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
    # One to three scores want 25, 40 and 55; past that, 12 each, up to what is affordable.
    base = 15 * d + 10 if d <= 3 else int(np.clip(12 * d, 55, 120))
    growth = np.clip((rows / 1000) ** 0.15, 1, 2)
    return int(base * growth)


def evaluate(
    criterion: Criterion, data: Rows | Stream, landmarks: Array, matrix: Array, ridge: float
) -> Evaluation:
    """The criterion and its gradient. The landmarks move with the matrix."""
    centres = landmarks @ matrix
    penalty = ridge * landmark_kernel(centres)
    if isinstance(data, Rows):
        tiles = list(landmark_tiles(centres, matrix, data))
        mean, scatter = landmark_scatter(landmark_products(tiles), len(centres))
    else:
        mean, scatter = _scatter_of(data, centres, matrix)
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


def _scatter_of(stream: Stream, centres: Array, matrix: Array) -> tuple[Array, Array]:
    """One pass: the mean and the scatter of the features and responses."""
    function = functools.partial(_block_products, stream.prepare, centres, matrix)
    return landmark_scatter(stream.problem.reduce(function), len(centres))


def _pulls(
    by_features: Array, centres: Array, rows: Rows, tiles: Iterable[tuple[slice, Array, Array]]
) -> tuple[Array, Array]:
    """The gradient in the matrix through the rows alone, and the gradient in the centres."""
    gradient, by_centres = np.zeros((rows.x.shape[1], centres.shape[1])), np.zeros_like(centres)
    centres_and_one = _with_ones(centres).T
    for part, u, design in tiles:
        pairs = by_features @ design
        pairs *= design[: len(centres)]
        of_rows, of_centres = centres_and_one @ pairs, np.dot(pairs, _with_ones(u))
        gradient += np.dot(of_rows[:-1] - of_rows[-1] * u.T, rows.x[part]).T
        by_centres += of_centres[:, :-1] - of_centres[:, -1:] * centres
    return gradient, by_centres


def _with_ones(points: Array) -> Array:
    """A product with these also gives a plain sum, in the same sweep."""
    return np.concatenate([points, np.ones((len(points), 1))], axis=1)


def _block_products(
    prepare: Callable[[Block], Rows], centres: Array, matrix: Array, block: Block
) -> Array:
    return landmark_products(landmark_tiles(centres, matrix, prepare(block)))


def _block_pulls(
    prepare: Callable[[Block], Rows],
    by_features: Array,
    centres: Array,
    matrix: Array,
    block: Block,
) -> tuple[Array, Array]:
    rows = prepare(block)
    return _pulls(by_features, centres, rows, landmark_tiles(centres, matrix, rows))
