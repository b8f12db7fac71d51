"""Changes to an array that keep its samples, and are lazy if it is."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from sdrx.engine.jobs import split
from sdrx.engine.run import is_lazy
from sdrx.numerics import Array

# Temporaries of so many values stay in the cache.
_TILE = 2**16


def map_cells(
    function: Callable[..., Array],
    array: Any,
    *,
    by_sample: Sequence[Array],
    by_cell: Sequence[Array],
    dtype: DTypeLike,
) -> Any:
    """`function(tile, *by_sample, *by_cell)`, with each cut to the tile, as an array of this shape.

    Each of `by_sample` has the array's sample axes. Each of `by_cell` ends in its other axes.
    """
    axes, index = by_sample[0].ndim, tuple(range(array.ndim))
    tiled = functools.partial(_in_tiles, function, dtype, len(by_sample))
    if not is_lazy(array):
        return tiled(array, *by_sample, *by_cell)
    import dask.array as da

    arguments = [array, index]
    for values in by_sample:
        arguments += [da.from_array(values, chunks=array.chunks[:axes], name=False), index[:axes]]
    for values in by_cell:
        own = values.ndim - len(index[axes:])
        cut = da.from_array(values, chunks=(*[-1] * own, *array.chunks[axes:]), name=False)
        arguments += [cut, (*range(-own, 0), *index[axes:])]
    meta = np.empty((0,) * array.ndim, dtype)
    return da.blockwise(tiled, index, *arguments, concatenate=True, dtype=dtype, meta=meta)


def _in_tiles(
    function: Callable[..., Array], dtype: DTypeLike, count: int, array: Array, *others: Any
) -> Array:
    by_sample, by_cell = others[:count], others[count:]
    out, axes = np.empty(array.shape, dtype), by_sample[0].ndim
    rows = max(16, _TILE // max(1, math.prod(array.shape[axes:])))
    for across in split(array.shape[axes:], _TILE // rows):
        cells = [values[..., *across] for values in by_cell]
        for down in split(array.shape[:axes], rows):
            tile: Any = (*down, *across, ...)
            out[tile] = function(array[tile], *(own[*down, ...] for own in by_sample), *cells)
    return out


def take_each(array: Any, positions: Array, *, axis: int, new_axis: int) -> Any:
    """Along `axis`, the values at each column of `positions`, side by side along a later new axis.

    A position of -1 gives NaN.
    """
    numbers = array.dtype.kind in "biuf"
    array = array.astype(np.result_type(array.dtype, np.float32) if numbers else object, copy=False)
    absent = (positions < 0).reshape(len(positions), -1, *(1,) * (array.ndim - axis - 1))
    if not is_lazy(array):
        taken = array.take(positions, axis=axis)
        np.copyto(taken, np.nan, where=absent)
        return np.moveaxis(taken, axis + 1, new_axis)
    # An absent value borrows the position of a neighbour, so that no far chunk is read for it.
    near = np.maximum.accumulate(np.where(positions < 0, 0, np.arange(len(positions))[:, None]))
    positions = np.maximum(np.take_along_axis(positions, near, axis=0), 0)
    parts = [
        np.where(absent[:, i], np.asarray(np.nan, array.dtype), np.take(array, at, axis=axis))
        for i, at in enumerate(positions.T)
    ]
    return np.stack(parts, axis=new_axis)
