"""Rows in memory, and the ways to choose a few of them to stand for all.

`Rows.subset` follows their weights, `covering_rows` their extent, and `pivots` a kernel on them.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from sdrx.numerics import Array
from sdrx.numerics.outliers import range_without, wild_values


@dataclass(frozen=True, kw_only=True)
class Rows:
    """Some rows in memory.

    Attributes
    ----------
    x, y, w
        The predictors, the working responses and the weights, with a row for each sample.
    """

    x: Array
    y: Array
    w: Array

    def __getitem__(self, rows: Array | slice) -> Rows:
        return Rows(x=self.x[rows], y=self.y[rows], w=self.w[rows])

    def merged(self) -> Rows:
        """Each distinct row once, where it first came, with the weight of all its copies."""
        table = np.hstack([self.x, self.y])
        key = table @ np.sqrt(np.arange(table.shape[1]) + np.pi)
        order = np.argsort(key)
        close = np.flatnonzero(np.diff(key[order]) < 1e-9)
        if not len(close):
            return self
        fresh = np.ones(len(key), bool)
        fresh[close + 1] = np.abs(table[order[close + 1]] - table[order[close]]).max(axis=1) > 1e-9
        starts = np.flatnonzero(fresh)
        first = np.minimum.reduceat(order, starts)
        weight = np.add.reduceat(self.w[order], starts)
        return Rows(x=self.x[first], y=self.y[first], w=weight)[np.argsort(first)]

    def tame_range(self) -> tuple[Array, Array]:
        """Each response's least and greatest value, but for a few that are wild."""
        return range_without(self.y, wild_values(self.x, self.y))

    @property
    def count_scale(self) -> float:
        """The factor that makes the weights sum to the effective sample size (Kish's)."""
        relative = self.w / self.w.max()
        return float(relative.sum() / (relative @ relative) / self.w.max())

    def subset(self, count: int, turn: int = 0) -> Rows:
        """Up to `count` of some shuffled rows, weighted to stand for all. Each turn gives others.

        Heavy rows are likelier to be taken (priority sampling; Duffield, Lund and Thorup 2007).
        """
        n = len(self.w)
        if count >= n:
            return self
        order = np.arange(turn * count, turn * count + n) % n
        priority = self.w[order] / np.arange(1, n + 1)
        ranked = np.argsort(-priority, kind="stable")
        kept = order[ranked[:count]]
        weight = np.maximum(self.w[kept], priority[ranked[count]] * n)
        return Rows(x=self.x[kept], y=self.y[kept], w=weight)


def covering_rows(points: Array, metric: Array, count: int) -> Array:
    """The numbers of up to `count` centred points that cover them all, as `points @ metric`.

    Distant points are drawn in while choosing, so that heavy tails do not take every place.
    """
    squares = np.einsum("ij,ij->i", points, points)
    pull = 1 / np.sqrt(1 + squares / (8 * np.median(squares) + 1e-12))
    return farthest_points(points @ metric * pull[:, None], count)


def farthest_points(points: Array, count: int) -> Array:
    """Row numbers of up to `count` well-spread distinct points, from the most central onwards."""
    centred = points - points.mean(axis=0)
    norms = np.einsum("ij,ij->i", centred, centred)
    chosen = [int(norms.argmin())]
    nearest = np.full(len(points), np.inf)
    negligible = 1e-10 * norms.max()
    while len(chosen) < count:
        last = chosen[-1]
        np.minimum(nearest, norms + norms[last] - 2 * (centred @ centred[last]), out=nearest)
        best = int(nearest.argmax())
        if nearest[best] <= negligible:
            break
        chosen.append(best)
    return np.array(chosen)


def pivots(kernel: Array, count: int) -> list[int]:
    """Up to `count` points that reproduce a kernel matrix: each removes the most that is left."""
    left, squares = kernel.diagonal().copy(), np.einsum("ij,ij->j", kernel, kernel)
    factor = np.empty((0, len(kernel)))
    chosen: list[int] = []
    while len(chosen) < count and (usable := left > 1e-6).any():
        gain = np.divide(squares, left, out=np.full(len(left), -1.0), where=usable)
        # Among gains that are equal but for rounding, the first is taken.
        best = int(np.argmax(gain >= gain.max() - 1e-3 * abs(gain.max())))
        row = (kernel[best] - factor[:, best] @ factor) / np.sqrt(left[best])
        squares += row * (row * (row @ row) - 2 * (kernel @ row - (factor @ row) @ factor))
        left -= row**2
        factor = np.vstack([factor, row])
        chosen.append(best)
    return chosen
