"""Sends each pass to threads or to Dask, by the kind of its arrays."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from sdrx.engine import threads
from sdrx.engine.jobs import Job, Task, add, total
from sdrx.engine.progress import current
from sdrx.numerics import Array


def is_lazy(array: Any) -> bool:
    """Whether the array is chunked, as opposed to in memory."""
    return hasattr(array, "__dask_graph__")


def unmasked(array: Any) -> Any:
    """A chunked array with NaN where its chunks are masked, if they are masked arrays."""
    from dask.array import ma, utils

    if not isinstance(utils.meta_from_array(array), np.ma.MaskedArray):
        return array
    return ma.filled(array.astype(np.result_type(array.dtype, np.float32)), np.nan)


def in_pieces(variable: Any, chunks: Mapping[Any, int]) -> Any:
    """An xarray variable that is still in its file, as chunks that only this process will read."""
    from sdrx.engine import scheduler

    return scheduler.in_pieces(variable, chunks)


def with_axes(array: Any, axes: Sequence[int]) -> Any:
    """The array with new axes of length one. Unlike `array[:, None]`, this fuses with a read."""
    if not is_lazy(array):
        return np.expand_dims(array, tuple(axes))
    import dask.array as da

    index = range(array.ndim + len(axes))
    return da.blockwise(
        functools.partial(np.expand_dims, axis=tuple(axes)),
        tuple(index),
        array,
        tuple(i for i in index if i not in axes),
        new_axes=dict.fromkeys(axes, 1),
        dtype=array.dtype,
        meta=np.empty((0,) * len(index), array.dtype),
    )


def reduce(jobs: Sequence[Job]) -> Any:
    """One pass: the sum of every job's results over all its blocks, or None if there are none."""
    current().begin_pass()
    lazy = [(task, arrays) for task, arrays in jobs if any(map(is_lazy, arrays))]
    result = total(
        threads.reduce(task, arrays) for task, arrays in jobs if not any(map(is_lazy, arrays))
    )
    if not lazy:
        return result
    from sdrx.engine import graphs

    return add(result, graphs.reduce(lazy))


def project(task: Task, arrays: Sequence[Any], width: int) -> Any:
    """For each sample, the sum over its blocks of the task's `width` numbers.

    A chunked array must come alone, and gives a lazy result.
    """
    if not is_lazy(arrays[0]):
        return threads.project(task, arrays, width)
    from sdrx.engine import graphs

    (array,) = arrays
    return graphs.project(task, array, width)


def map_rows(
    function: Callable[[Array], Array], array: Any, width: int, dtype: DTypeLike = np.float64
) -> Any:
    """Apply a function of a matrix of rows along the last axis; lazy if the array is."""
    apply = functools.partial(_on_rows, function, width)
    if not is_lazy(array):
        return apply(array)
    from sdrx.engine import graphs

    return graphs.map_rows(apply, array, width, dtype)


def _on_rows(function: Callable[[Array], Array], width: int, array: Array) -> Array:
    return function(array.reshape(-1, array.shape[-1])).reshape(*array.shape[:-1], width)
