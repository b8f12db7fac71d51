"""Graphs over thousands of variables, in a time that is linear in their number.

Dask's optimiser takes at least quadratic time over the inputs of one blockwise step, and over the
layers of a graph. So steps have few inputs, and what joins them is handed over as plain tasks.
"""

from __future__ import annotations

import itertools
import uuid
from collections.abc import Sequence
from typing import Any

import dask.array as da
import numpy as np
from dask.blockwise import optimize_blockwise
from dask.highlevelgraph import HighLevelGraph
from dask.task_spec import Task, TaskRef

from sdrx.engine import scheduler
from sdrx.engine.parcels import pack

#: The most arrays that go into one blockwise step.
MOST_INPUTS = 64


def packed(arrays: Sequence[Any]) -> Any:
    """An array of tuples, each with one chunk of every array. They are chunked alike."""
    index = tuple(range(max(array.ndim for array in arrays)))
    meta = np.empty((0,) * len(index), object)
    if len(arrays) <= MOST_INPUTS or da.array_expr_enabled():
        return da.blockwise(
            pack,
            index,
            *(item for array in arrays for item in (array, index[: array.ndim])),
            adjust_chunks=dict.fromkeys(index, 1),
            align_arrays=False,
            dtype=object,
            meta=meta,
        )
    step = MOST_INPUTS // 2
    groups = [packed(arrays[start : start + step]) for start in range(0, len(arrays), step)]
    chunks, name = max(groups, key=lambda group: group.ndim).chunks, f"sdrx-pack-{uuid.uuid4().hex}"
    tasks: dict[Any, Any] = {}
    for block in np.ndindex(*map(len, chunks)):
        parts = (TaskRef((group.name, *block[: group.ndim])) for group in groups)
        tasks[name, *block] = Task((name, *block), tuple, Task(None, itertools.chain, *parts))
    graph = HighLevelGraph.from_collections(name, tasks, groups)
    return _flattened(da.Array(graph, name, chunks, meta=meta))


def summed(arrays: Sequence[Any]) -> Any:
    """The sum of arrays that broadcast together, of which some are chunked."""
    if len(arrays) <= MOST_INPUTS // 8 or da.array_expr_enabled():
        return sum(arrays[1:], arrays[0])
    alike: dict[Any, list[Any]] = {}
    for array in arrays:
        alike.setdefault(getattr(array, "chunks", None), []).append(array)
    in_memory = sum(alike.pop(None, []))
    return _flattened(sum(da.stack(group).sum(axis=0) for group in alike.values()) + in_memory)


def _flattened(array: Any) -> Any:
    """The same array, with its reads fused and its graph in one layer."""
    keys = [(array.name, *block) for block in np.ndindex(*array.numblocks)]
    tasks = dict(optimize_blockwise(array.dask, keys))
    layers: dict[str, Any] = {mark: {} for mark in scheduler.marks(array)[:1]}
    layers[array.name] = tasks
    graph = HighLevelGraph(layers, {name: set() for name in layers})
    return da.Array(graph, array.name, array.chunks, meta=da.utils.meta_from_array(array))
