"""The far values of each column of a block, found without looking at most of it again."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TypeAlias

import numpy as np

from sdrx.numerics import Array

# So many values are simply searched. With more, the search starts from so many rows.
_SEARCHED_VALUES, _SAMPLED_ROWS = 2**18, 512
# So few are quicker to search once each column's are together.
_TURNED_VALUES = 2**15
# A tile may be searched if its variance is this many times that of those rows.
_WIDER = 1.25
# Multiples of the golden ratio fall in step with no cycle in the rows.
_PLACES = np.sort(np.arange(_SAMPLED_ROWS) * 0.6180339887 % 1)

#: A tile's rows, its columns' weighted sums of squares and sums, and its weight.
TileSpread: TypeAlias = tuple[slice | Array, Array, Array, float]


def far_bounds(x: Array, tiles: Sequence[TileSpread]) -> Array:
    """Two rows: each column's extremes among a sample of rows and in the tile where it varies most.

    A far value that is common is in the sample, and a rare one widens its tile.
    """
    if x.size <= _SEARCHED_VALUES or len(x) < 2 * _SAMPLED_ROWS:
        return extremes(x)
    sample = x[(_PLACES * len(x)).astype(np.intp)]
    bounds, usual = extremes(sample), _WIDER * sample.var(axis=0, dtype=np.float64)
    places, squares, sums, weights = zip(*tiles, strict=True)
    weight = np.array(weights)[:, None]
    excess = np.array(squares) - np.array(sums) ** 2 / weight - weight * usual
    for column in np.flatnonzero(excess.max(axis=0) > 0):
        values = np.ascontiguousarray(x[:, column][places[excess[:, column].argmax()]])
        low, high = bounds[:, column]
        bounds[:, column] = min(low, values.min()), max(high, values.max())
    return bounds


def extremes(x: Array) -> Array:
    """Two rows: each column's least and greatest. NumPy is slow down short rows, so join them."""
    (n, p), joined = x.shape, 1024 // max(1, x.shape[1])
    if x.flags.c_contiguous and p > 1 and n > 16 * joined > 16:
        long = x[: n - n % joined].reshape(-1, joined * p)
        parts = long.min(axis=0), long.max(axis=0), x[n - n % joined :].ravel()
        x = np.concatenate(parts).reshape(-1, p)
    if x.size <= _TURNED_VALUES and len(x) > p:
        x = np.asfortranarray(x)
    return np.array([x.min(axis=0), x.max(axis=0)], np.float64)
