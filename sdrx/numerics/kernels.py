"""Gaussian kernel tiles: a few anchors against any number of rows, a cache-full at a time."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
from numpy.typing import DTypeLike

from sdrx.numerics import Array

_TILE_VALUES = 2**17


def kernel_tiles(
    anchors: Array, points: Array, dtype: DTypeLike = np.float32, *, log: bool = False
) -> Iterator[tuple[slice, Array]]:
    """Yield `(rows, K)` with `K[j, i] = exp(-|anchors[j] - points[rows][i]|^2 / 2)`.

    Divide both by the bandwidth first, and centre them: single precision is enough only near the
    origin. K is overwritten by the next tile. Add up what comes from it in float64. With
    `log`, tiles hold the exponent, from which other kernels follow. It is never below -60.
    """
    m, d = anchors.shape
    left = np.ones((m, d + 2), dtype)
    left[:, :d] = anchors
    left[:, d] = np.einsum("ij,ij->i", anchors, anchors) / -2
    right = np.ones((d + 2, len(points)), dtype)
    right[:d] = points.T
    right[d + 1] = np.einsum("ij,ij->i", points, points) / -2
    step = max(64, _TILE_VALUES // max(m, 1))
    buffer = np.empty(m * min(step, len(points)), dtype)
    for start in range(0, len(points), step):
        part = right[:, start : start + step]
        tile = np.matmul(left, part, out=buffer[: m * part.shape[1]].reshape(m, part.shape[1]))
        # Anything smaller leads to denormal numbers, which are slow.
        tile.clip(-60, 0, out=tile)
        yield slice(start, start + part.shape[1]), tile if log else np.exp(tile, out=tile)
