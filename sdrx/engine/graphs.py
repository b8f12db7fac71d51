"""Passes over chunked arrays, as Dask graphs: one task a chunk and a tree of sums.

Everything up to a chunk's partial result is blockwise, so Dask fuses it with the read. A chunk is
then never held or moved, and a cluster queues these tasks as it does any that read.
"""

from __future__ import annotations

import dataclasses
import functools
import math
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from time import monotonic
from typing import Any

import dask.array as da
import numpy as np
from numpy.typing import DTypeLike

from sdrx.engine import scheduler, threads
from sdrx.engine.blas import in_worker_thread
from sdrx.engine.bundles import packed
from sdrx.engine.jobs import Job, Task, Window, total
from sdrx.engine.parcels import Parcel, deliver, unchanged
from sdrx.engine.progress import current, logger
from sdrx.numerics import Array

# Chunks that must be made whole rows or whole columns are cut to about this size.
_WHOLE_BYTES = 2**27
# Turning row chunks into column chunks holds all of them at once, so it goes a slab at a time.
_SLAB_BYTES = 2**30
# An in-memory array up to this size goes whole to every worker, with the task.
_CARRIED_BYTES = 2**21
# More would mean fewer tasks, but more partial results in memory at once.
_FAN_IN = 4


@dataclass(frozen=True, kw_only=True)
class _Partial:
    """A partial result that tells a worker its true size, so that it spills in time."""

    value: Any

    def __sizeof__(self) -> int:
        return _size(self.value)


def _size(value: Any) -> int:
    if hasattr(value, "nbytes"):
        return int(value.nbytes)
    if dataclasses.is_dataclass(value):
        value = [getattr(value, field.name) for field in dataclasses.fields(value)]
    if isinstance(value, dict | list | tuple):
        return sum(map(_size, value.values() if isinstance(value, dict) else value))
    return sys.getsizeof(value)


def reduce(jobs: Sequence[Job]) -> Any:
    """The sum of the tasks' results. Jobs share one computation, and so their reads."""
    started, chunks = monotonic(), 0
    rounds: list[list[Any]] = []
    for task, given in jobs:
        for turn, (arrays, offset) in enumerate(_layouts(task, given)):
            if turn == len(rounds):
                rounds.append([])
            if (partials := _partials(task, arrays, offset)) is not None:
                rounds[turn].append(_tree(partials))
                chunks += partials.size
    result = total(box.item().value for trees in rounds for box in scheduler.compute(trees))
    call, seconds = current(), monotonic() - started
    logger.info("%s: pass %d over %d chunks took %.3g s", call.label, call.passes, chunks, seconds)
    return result


def loaded(arrays: Mapping[str, Any]) -> dict[str, Array]:
    """The arrays' values. Tasks in this process write them in place, so none is held twice."""
    values = {name: np.empty(array.shape, array.dtype) for name, array in arrays.items()}
    tasks = [
        Task(function=functools.partial(_write, out), sample_axes=out.ndim, cut="tiles")
        for out in values.values()
    ]
    reduce([(task, [array]) for task, array in zip(tasks, arrays.values(), strict=True)])
    return values


def _write(out: Array, blocks: list[Array], window: Window) -> None:
    out[window] = blocks[0]


def project(task: Task, arrays: Sequence[Any], width: int) -> Any:
    """For each sample, the sum over its blocks of the task's `width` numbers. Lazy."""
    if task.cut == "rows":
        # The result outlives the call, so an array in memory becomes part of its graph.
        arrays = [
            a if isinstance(a, da.Array) else da.from_array(a, chunks, name=False)
            for a, chunks in _in_rows(arrays, task.sample_axes)
        ]
    widest = max(arrays, key=lambda array: array.ndim)
    features = range(task.sample_axes, widest.ndim)
    pieces = _on_chunks(
        functools.partial(_project_chunk, task, _starts(widest), width),
        packed(arrays),
        new_axis=widest.ndim,
        chunks=(
            *widest.chunks[: task.sample_axes],
            *((1,) * widest.numblocks[axis] for axis in features),
            (width,),
        ),
        meta=np.empty((0,) * (widest.ndim + 1)),
    )
    summed = pieces.sum(axis=tuple(features)) if features else pieces
    return scheduler.compute([summed])[0] if scheduler.stays_here(summed) else summed


def map_rows(function: Callable[[Array], Array], array: Any, width: int, dtype: DTypeLike) -> Any:
    """A function of chunks that are whole along the last axis, which it makes `width` long."""
    array = array.rechunk({array.ndim - 1: -1})
    return _on_chunks(
        functools.partial(_map_chunk, function),
        array,
        chunks=(*array.chunks[:-1], (width,)),
        meta=np.empty((0,) * array.ndim, dtype),
    )


def _on_chunks(function: Callable[..., Any], array: Any, **options: Any) -> Any:
    """`function(chunk, block_id)` on every chunk. It is one node, sent once and never hashed."""
    box = np.empty((1,) * array.ndim, object)
    box.flat[0] = parcel = Parcel(functools.partial(in_worker_thread, function))
    node = da.from_array(box, chunks=-1, name=f"sdrx-task-{parcel.token}")
    return da.map_blocks(deliver, node, array, name=f"sdrx-chunk-{parcel.token}", **options)


def _starts(array: Any) -> list[Array]:
    """Where each chunk starts along each axis, and where the last one ends."""
    return [np.cumsum((0, *sizes)) for sizes in array.chunks]


def _origin(starts: list[Array], block_id: Sequence[int]) -> list[int]:
    return [int(along[i]) for along, i in zip(starts, block_id, strict=False)]


def _map_chunk(function: Callable[[Array], Array], chunk: Array, _: Sequence[int]) -> Array:
    return function(chunk)


def _project_chunk(
    task: Task, starts: list[Array], width: int, chunks: Sequence[Array], block_id: Sequence[int]
) -> Array:
    origin = _origin(starts, block_id)
    out = threads.project(task, list(map(np.asarray, chunks)), width, origin, threaded=False)
    return out.reshape(*out.shape[:-1], *(1,) * (len(starts) - task.sample_axes), width)


def _layouts(task: Task, arrays: Sequence[Any]) -> Iterator[tuple[list[Any], int]]:
    """The arrays, chunked as the task needs, and their offset on the first feature axis."""
    axes, cut = task.sample_axes, task.cut
    lead = next(array for array in arrays if isinstance(array, da.Array))
    if cut != "rows" and len(arrays) > 1:
        chunks = lead.chunks if cut == "tiles" else lead.shape
        yield [_chunked(array, chunks, carry=True) for array in arrays], 0
    elif cut == "tiles":
        yield [lead], 0
    elif cut == "rows":
        lazy = [array for array in arrays if isinstance(array, da.Array)]
        carry = scheduler.shares_memory() or any(map(scheduler.stays_here, lazy))
        yield [_chunked(array, chunks, carry) for array, chunks in _in_rows(arrays, axes)], 0
    else:
        held = math.prod([*lead.shape[:axes], *map(max, lead.chunks[axes:])]) * lead.dtype.itemsize
        if held <= _SLAB_BYTES or lead.ndim == axes or math.prod(lead.numblocks[:axes]) == 1:
            yield [_whole_along(lead, range(axes))], 0
            return
        step = max(1, lead.shape[axes] * _SLAB_BYTES // (lead.size * lead.dtype.itemsize))
        for start in range(0, lead.shape[axes], step):
            slab = lead[(slice(None),) * axes + (slice(start, start + step),)]
            yield [_whole_along(slab, range(axes))], start


def _in_rows(arrays: Sequence[Any], axes: int) -> Iterator[tuple[Any, tuple[Any, ...]]]:
    """Each array, rechunked if it is lazy, and its chunks: whole rows, as the largest has them."""
    lead = max(arrays, key=lambda array: (isinstance(array, da.Array), array.size))
    samples = _whole_along(lead, range(axes, lead.ndim)).chunks[:axes]
    for array in arrays:
        chunks = (*samples, *((size,) for size in array.shape[axes:]))
        yield _chunked(array, chunks, carry=True), chunks


def _whole_along(array: Any, whole: range) -> Any:
    """The array with one chunk along the `whole` axes, and smaller ones elsewhere to make room."""
    if all(array.numblocks[axis] == 1 for axis in whole):
        return array
    chunks = [(array.shape[i],) if i in whole else sizes for i, sizes in enumerate(array.chunks)]
    for axis in range(array.ndim):
        size = math.prod(map(max, chunks)) * array.dtype.itemsize
        if axis not in whole and size > _WHOLE_BYTES:
            step = max(1, max(chunks[axis]) * _WHOLE_BYTES // size)
            chunks[axis] = tuple(
                min(step, length - start)
                for length in chunks[axis]
                for start in range(0, length, step)
            )
    return array.rechunk(tuple(chunks))


def _chunked(array: Any, chunks: tuple[Any, ...], carry: bool) -> Any:
    """The array in these chunks, or left in memory if tasks can cheaply cut their own from it."""
    if isinstance(array, da.Array):
        return array if array.chunks == chunks else array.rechunk(chunks)
    if carry or array.nbytes <= _CARRIED_BYTES:
        return array
    return scheduler.sent_once(array, chunks)


def _partials(task: Task, arrays: list[Any], offset: int) -> Any:
    """An array with a partial result for each chunk that the task wants, or None for no chunks."""
    lazy = [array for array in arrays if isinstance(array, da.Array)]
    carried = [None if isinstance(array, da.Array) else array for array in arrays]
    widest = max(lazy, key=lambda array: array.ndim)
    starts = _starts(widest)
    if offset:
        starts[task.sample_axes] += offset
    meta = np.empty((0,) * widest.ndim, object)
    run = functools.partial(_run_chunk, task, starts, carried)
    partials = _on_chunks(run, packed(lazy), meta=meta)
    if task.spans is None:
        return partials
    wanted = np.zeros(widest.numblocks[0], bool)
    for start, stop in task.spans:
        wanted |= (starts[0][1:] > start) & (starts[0][:-1] < stop)
    runs = np.flatnonzero(np.diff(wanted, prepend=False, append=False)).reshape(-1, 2).tolist()
    return da.concatenate([partials[start:stop] for start, stop in runs]) if runs else None


def _run_chunk(
    task: Task,
    starts: list[Array],
    carried: list[Array | None],
    chunks: Sequence[Array],
    block_id: Sequence[int],
) -> _Partial:
    origin, given = _origin(starts, block_id), iter(chunks)
    sizes = chunks[0].shape[: task.sample_axes]
    rows = tuple(slice(start, start + size) for start, size in zip(origin, sizes, strict=False))
    blocks = [np.asarray(next(given)) if array is None else array[rows] for array in carried]
    return _Partial(value=task.run(blocks, task.windows(blocks[0].shape), origin))


def _tree(partials: Any) -> Any:
    """A one-cell array holding the sum. Its order is fixed, so a rerun gives the same bits."""
    # Dask would share one number out among all the axes, even those of a single chunk.
    divided = sum(count > 1 for count in partials.numblocks)
    return da.reduction(
        partials,
        unchanged,
        functools.partial(deliver, Parcel(functools.partial(_boxed_sum, partials.ndim))),
        combine=functools.partial(deliver, Parcel(_sum)),
        concatenate=False,
        keepdims=True,
        split_every=dict.fromkeys(range(partials.ndim), _FAN_IN if divided == 1 else 2),
        name="sdrx-sum",
        dtype=object,
        meta=np.empty((0,) * partials.ndim, object),
    )


def _sum(nested: Any) -> Any:
    """Nested lists of partial results as one. Dask also calls this on an empty array."""
    if not isinstance(nested, list):
        return nested
    return _Partial(value=total(_sum(item).value for item in nested))


def _boxed_sum(ndim: int, nested: Any) -> Any:
    return nested if isinstance(nested, np.ndarray) else np.full((1,) * ndim, _sum(nested), object)
