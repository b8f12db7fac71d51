"""Distance covariance as a function of a basis: on all pairs of rows, and on rows and anchors.

With b the distances between responses, doubly centred, the squared distance covariance of the
scores u is the weighted mean of b_ij |u_i - u_j|.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from sdrx.plugin import Array, Block, Rows

# The rows in a block, so that a pair of them stays in the processor's cache.
_BLOCK = 160
# Distances are rounded off at this, in standard deviations, to have a gradient at zero.
_CORNER = 1e-5
# The same for distances to anchors, which must have a curvature too.
_ANCHOR_CORNER = 0.3


def distances(a: Array, b: Array, corner: float) -> Array:
    """sqrt(|a_i - b_j|^2 + corner^2), for centred points."""
    left, right = _augmented(a, b, corner)
    squares = left @ right
    return np.asarray(np.sqrt(np.abs(squares, out=squares), out=squares))


def _augmented(a: Array, b: Array, corner: float) -> tuple[Array, Array]:
    """Two matrices whose product is the squared distances."""
    left = np.column_stack([a, np.einsum("ij,ij->i", a, a) + corner**2, np.ones(len(a))])
    return left, np.vstack([-2 * b.T, np.ones(len(b)), np.einsum("ij,ij->i", b, b)])


def centred_distances(points: Array, weight: Array) -> Array:
    """The distances among points, less their rows' and columns' means. The weights add up to 1."""
    matrix = distances(points, points, 0.0)
    np.fill_diagonal(matrix, 0)
    means = matrix @ weight
    matrix -= means
    matrix -= (means - means @ weight)[:, None]
    return matrix


@dataclass(frozen=True, kw_only=True)
class AllPairs:
    """The exact criterion of some rows in memory."""

    x: Array
    #: Each pair of blocks once, with its b times the weights. Pairs of two blocks count double.
    tiles: list[tuple[slice, slice, Array]]
    #: The squared distance variance of y.
    variance: float

    @classmethod
    def of(cls, rows: Rows) -> AllPairs:
        weight = rows.w / rows.w.sum()
        b = centred_distances(rows.y, weight)
        blocks = [slice(start, start + _BLOCK) for start in range(0, len(b), _BLOCK)]
        tiles = [
            (one, other, b[one, other] * weight[other] * (weight[one, None] * (1 + (one != other))))
            for i, one in enumerate(blocks)
            for other in blocks[i:]
        ]
        variance = sum(np.vdot(tile, b[one, other]) for one, other, tile in tiles)
        return cls(x=rows.x, tiles=tiles, variance=float(variance))

    def __call__(self, basis: Array) -> tuple[float, Array]:
        """Minus the squared distance covariance, and its gradient."""
        u = self.x @ basis
        left, right = _augmented(u, u, _CORNER)
        ends = np.column_stack([u, np.ones(len(u))])
        value, sums = 0.0, np.zeros_like(ends)
        for one, other, tile in self.tiles:
            pairs = left[one] @ right[:, other]
            np.sqrt(np.abs(pairs, out=pairs), out=pairs)
            value += float(np.vdot(tile, pairs))
            np.divide(tile, pairs, out=pairs)
            sums[one] += pairs @ ends[other]
            sums[other] += pairs.T @ ends[one]
        return -value, self.x.T @ (sums[:, :-1] - sums[:, -1:] * u)


@dataclass(frozen=True, kw_only=True)
class Anchors:
    """The criterion with one row of each pair among a few, whose scores stay fixed.

    The gradient across the scores is a mean of x times a function of the scores and y. Anchors
    only estimate that function, so the error of the basis still falls with all the rows.
    """

    u: Array
    y: Array
    weight: Array
    #: Each anchor's mean distance in y from the others, less the mean of those.
    remoteness: Array
    responses: Callable[[Array], Array]

    @classmethod
    def of(cls, rows: Rows, basis: Array, responses: Callable[[Array], Array]) -> Anchors:
        weight = rows.w / rows.w.sum()
        means = distances(rows.y, rows.y, 0.0) @ weight
        return cls(
            u=rows.x @ basis,
            y=rows.y,
            weight=weight,
            remoteness=means - means @ weight,
            responses=responses,
        )

    def _pairs(self, u: Array, y: Array) -> tuple[Array, Array]:
        """From some rows to the anchors: b times the anchors' weights, and the distances in u."""
        b = distances(y, self.y, 0.0)
        b -= (b @ self.weight)[:, None]
        b -= self.remoteness
        b *= self.weight
        return b, distances(u, self.u, _ANCHOR_CORNER)

    def sums(self, basis: Array, block: Block) -> tuple[float, Array]:
        """Minus the criterion summed over a block, and its gradient."""
        u, y, w = block.x @ basis, self.responses(block.y), block.w
        value, pulls = 0.0, np.empty_like(u)
        for start in range(0, len(u), _BLOCK):
            part = slice(start, start + _BLOCK)
            b, apart = self._pairs(u[part], y[part])
            value += float(np.einsum("ij,ij->i", b, apart) @ w[part])
            b /= apart
            pulls[part] = b @ self.u - b.sum(axis=1)[:, None] * u[part]
        return -value, block.x.T @ (pulls * w[:, None])

    def curvature(self, rows: Rows, basis: Array) -> Array:
        """H, for which turning the basis by A changes the mean gradient of `sums` by about A H."""
        u, weight = rows.x @ basis, rows.w / rows.w.sum()
        b, apart = self._pairs(u, rows.y)
        first = b * weight[:, None] / apart
        second = first / apart**2
        mixed = u.T @ second @ self.u
        spread = (u.T * second.sum(axis=1)) @ u + (self.u.T * second.sum(axis=0)) @ self.u
        bending = first.sum() * np.eye(u.shape[1]) - (spread - mixed - mixed.T)
        # A turn also shortens the scores' own part.
        shortening = (u.T * first.sum(axis=1)) @ u - u.T @ first @ self.u
        return np.asarray((shortening + shortening.T) / 2 - bending)
