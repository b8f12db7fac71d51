"""Passes over chunked arrays, as Dask graphs: one task a chunk and a tree of sums."""

from __future__ import annotations

import functools
import math
import uuid
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import dask.array as da
import numpy as np
from dask.sizeof import sizeof

from sdrx.engine import threads
from sdrx.engine.jobs import Job, Task, total
from sdrx.engine.scheduler import compute
from sdrx.numerics import Array

# Chunks that must be joined, to give whole rows or whole columns, are cut to about this size.
_JOINED_BYTES = 2**27
# Turning row chunks into column chunks holds all of them at once, so it goes a slab at a time.
_SLAB_BYTES = 2**30
_FAN_IN = 8


@dataclass(frozen=True)
class _Partial:
    """A partial result that tells the scheduler its true size."""

    value: Any

    def __sizeof__(self) -> int:
        return int(sizeof(self.value))


@dataclass(frozen=True)
class _Placed:
    """A task, and where each chunk starts along each axis."""

    task: Task
    starts: list[Array]

    def origin(self, block_id: Sequence[int]) -> list[int]:
        return [int(starts[i]) for starts, i in zip(self.starts, block_id, strict=True)]


def reduce(jobs: Sequence[Job]) -> Any:
    """The sum of the tasks' results. Jobs share one computation, and so their reads."""
    rounds: list[list[Any]] = []
    for job in jobs:
        for turn, (arrays, offset) in enumerate(_layouts(job)):
            if turn == len(rounds):
                rounds.append([])
            rounds[turn].append(_tree(job, arrays, offset))
    functions = [job.task.function for job in jobs]
    return total(box.item().value for trees in rounds for box in compute(trees, functions))


def project(task: Task, array: Any, width: int) -> Any:
    """For each sample, the sum over its tiles of the task's `width` numbers. Lazy."""
    features = range(task.sample_axes, array.ndim)
    pieces = da.map_blocks(
        _project_chunk,
        array,
        _shared(task, array, 0),
        width=width,
        new_axis=array.ndim,
        chunks=(
            *array.chunks[: task.sample_axes],
            *((1,) * array.numblocks[axis] for axis in features),
            (width,),
        ),
        meta=np.empty((0,) * (array.ndim + 1)),
    )
    return pieces.sum(axis=tuple(features)) if features else pieces


def _project_chunk(chunk: Array, box: Array, width: int, block_id: Sequence[int]) -> Array:
    placed: _Placed = box.item()
    origin = placed.origin(block_id[: chunk.ndim])
    out = threads.project(placed.task, np.asarray(chunk), width, origin, threaded=False)
    return out.reshape(*out.shape[:-1], *(1,) * (chunk.ndim - placed.task.sample_axes), width)


def _layouts(job: Job) -> Iterator[tuple[list[Any], int]]:
    """The job's arrays, chunked as its task needs, and their offset on the first feature axis."""
    axes, cut = job.task.sample_axes, job.task.cut
    lead = next(array for array in job.arrays if isinstance(array, da.Array))
    if cut == "tiles":
        yield [lead], 0
    elif cut == "rows":
        lead = max(job.arrays, key=lambda array: isinstance(array, da.Array) * (1 + array.size))
        samples = _joined(lead, range(axes, lead.ndim)).chunks[:axes]
        yield [_chunked(array, samples + array.shape[axes:]) for array in job.arrays], 0
    else:
        held = math.prod(lead.shape[:axes] + lead.chunksize[axes:]) * lead.dtype.itemsize
        if held <= _SLAB_BYTES or lead.ndim == axes or math.prod(lead.numblocks[:axes]) == 1:
            yield [_joined(lead, range(axes))], 0
            return
        step = max(1, lead.shape[axes] * _SLAB_BYTES // lead.nbytes)
        for start in range(0, lead.shape[axes], step):
            slab = lead[(slice(None),) * axes + (slice(start, start + step),)]
            yield [_joined(slab, range(axes))], start


def _joined(array: Any, whole: range) -> Any:
    """The array with one chunk along the `whole` axes, and smaller ones elsewhere to make room."""
    if all(array.numblocks[axis] == 1 for axis in whole):
        return array
    chunks = [(array.shape[i],) if i in whole else sizes for i, sizes in enumerate(array.chunks)]
    for axis in range(array.ndim):
        size = math.prod(map(max, chunks)) * array.dtype.itemsize
        if axis not in whole and size > _JOINED_BYTES:
            step = max(1, max(chunks[axis]) * _JOINED_BYTES // size)
            chunks[axis] = tuple(
                min(step, length - start)
                for length in chunks[axis]
                for start in range(0, length, step)
            )
    return array.rechunk(tuple(chunks))


def _chunked(array: Any, chunks: tuple[Any, ...]) -> Any:
    if isinstance(array, da.Array):
        return array.rechunk(chunks)
    return da.from_array(array, chunks=chunks, name=False)


def _shared(task: Task, array: Any, offset: int) -> Any:
    """The task as one node of the graph, so that what it carries is sent once and never hashed."""
    starts = [np.cumsum((0, *sizes)) for sizes in array.chunks]
    if offset:
        starts[task.sample_axes] += offset
    box = np.empty((1,) * array.ndim, object)
    box.flat[0] = _Placed(task, starts)
    return da.from_array(box, chunks=-1, name=f"sdrx-task-{uuid.uuid4().hex}")


def _tree(job: Job, arrays: list[Any], offset: int) -> Any:
    """A one-cell array holding the sum over all chunks."""
    widest = max(arrays, key=lambda array: array.ndim)
    index = tuple(range(widest.ndim))
    meta = np.empty((0,) * widest.ndim, object)
    # Every index stays in the output, which lets Dask fuse these steps with the read.
    packed = da.blockwise(
        _pack,
        index,
        *(item for array in arrays for item in (array, index[: array.ndim])),
        adjust_chunks=dict.fromkeys(index, 1),
        align_arrays=False,
        meta=meta,
    )
    partials = da.map_blocks(_run_chunk, packed, _shared(job.task, widest, offset), meta=meta)
    if job.spans is not None:
        ends = np.cumsum(widest.chunks[0])
        wanted = np.zeros(len(ends), bool)
        for start, stop in job.spans:
            wanted |= (ends > start) & (ends - widest.chunks[0] < stop)
        partials = partials.blocks[np.flatnonzero(wanted).tolist()]
    return da.reduction(
        partials,
        _identity,
        functools.partial(_combine, box=True),
        combine=_combine,
        concatenate=False,
        keepdims=True,
        split_every=_FAN_IN,
        dtype=object,
        meta=meta,
    )


def _pack(*chunks: Array) -> list[Array]:
    return [np.asarray(chunk) for chunk in chunks]


def _run_chunk(chunks: list[Array], box: Array, block_id: Sequence[int]) -> _Partial:
    placed: _Placed = box.item()
    windows = placed.task.windows(chunks[0].shape)
    return _Partial(placed.task.run(chunks, windows, placed.origin(block_id)))


def _identity(partial: Any, **_: Any) -> Any:
    return partial


def _leaves(nested: Any) -> Iterator[Any]:
    if isinstance(nested, list):
        for item in nested:
            yield from _leaves(item)
    else:
        yield nested.value


def _combine(
    nested: Any, axis: Sequence[int], box: bool = False, computing_meta: bool = False, **_: Any
) -> Any:
    if computing_meta:
        return nested
    result = _Partial(total(_leaves(nested)))
    return np.full((1,) * len(axis), result, object) if box else result
