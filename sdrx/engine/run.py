"""Sends each pass to threads or to Dask, by the kind of its arrays."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from sdrx.engine import threads
from sdrx.engine.jobs import Job, Task, add, total
from sdrx.engine.progress import current
from sdrx.numerics import Array

#: The most bytes of a chunked y and its weights that are kept between passes in this process.
KEPT_BYTES = 2**27
# Arrays with fewer columns than this are read together, until their chunks have so many values.
_NARROW, _BATCH_VALUES = 64, 2**23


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
    result, lazy = None, list[Job]()
    for task, given in jobs:
        arrays: Sequence[Any] = [a if is_lazy(a) else np.asarray(a) for a in given]
        if any(map(is_lazy, arrays)):
            arrays = _with_kept(task, arrays)
        if any(map(is_lazy, arrays)):
            lazy.append((task, arrays))
        else:
            result = add(result, threads.reduce(task, arrays))
    if not lazy:
        return result
    from sdrx.engine import graphs

    return add(result, graphs.reduce(lazy))


def _with_kept(task: Task, arrays: Sequence[Any]) -> Sequence[Any]:
    """The arrays, with values for those that the call keeps in memory.

    A pass over one column, as those are that slice y, leaves it for the passes that follow.
    """
    from sdrx.engine import graphs, scheduler

    shared, lazy = current().shared, {array.name: array for array in arrays if is_lazy(array)}
    kept = shared.get(_with_kept, {})
    one_column = task.cut == "rows" and task.width <= 2 and task.spans is None
    small = sum(array.size * array.dtype.itemsize for array in lazy.values()) <= KEPT_BYTES
    if one_column and small and lazy.keys() - kept.keys() and scheduler.shares_memory():
        kept = shared[_with_kept] = graphs.loaded(lazy)
    return [kept.get(array.name, array) if is_lazy(array) else array for array in arrays]


def project(task: Task, arrays: Sequence[Any], width: int) -> Any:
    """For each sample, the sum over its blocks of the task's `width` numbers.

    The result is lazy if any array is chunked.
    """
    if not any(map(is_lazy, arrays)):
        return threads.project(task, arrays, width)
    from sdrx.engine import graphs

    return graphs.project(task, arrays, width)


def summed(arrays: Sequence[Any]) -> Any:
    """The sum of any number of arrays that broadcast together; lazy if any is."""
    if not any(map(is_lazy, arrays)):
        return total(arrays)
    from sdrx.engine import bundles

    return bundles.summed(arrays)


def batches(arrays: Sequence[Any], sample_axes: int, widths: Sequence[int]) -> list[list[int]]:
    """The numbers of the arrays, in batches whose rows are worth reading side by side.

    A batch has narrow arrays with the same samples and chunks of them, and few enough to hold.
    """
    found: list[list[int]] = []
    filling: dict[Any, tuple[list[int], int]] = {}
    for number, (array, width) in enumerate(zip(arrays, widths, strict=True)):
        chunks = array.chunks[:sample_axes] if is_lazy(array) else None
        held = 0 if chunks is None else width * math.prod(map(max, chunks))
        kind = (array.shape[:sample_axes], chunks) if width < _NARROW else number
        batch, size = filling.get(kind, ([], 0))
        if not batch or size + held > _BATCH_VALUES:
            batch, size = [], 0
            found.append(batch)
        batch.append(number)
        filling[kind] = batch, size + held
    return found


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
