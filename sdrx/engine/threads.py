"""Passes over in-memory arrays: threads over views, with BLAS on one thread in each."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor
from typing import Any, TypeVar

import numpy as np

from sdrx.engine.blas import callers, in_worker_thread, single_threaded_blas
from sdrx.engine.jobs import Task, Window, total
from sdrx.engine.progress import current
from sdrx.numerics import Array

T = TypeVar("T")
R = TypeVar("R")


def _in_runs(function: Callable[[Iterable[T]], R], items: Sequence[T]) -> Iterator[R]:
    """`function` on consecutive runs of the items, in threads, with the results in order."""
    if len(items) <= 1:
        yield function(items)
        return
    call, finished, wanted = current(), itertools.count(1), True

    def counted(start: int, stop: int) -> Iterator[T]:
        for item in items[start:stop]:
            if not wanted:
                raise CancelledError
            yield item
            call.update(next(finished) / len(items))

    with single_threaded_blas() as threads:
        if threads == 1:
            yield function(counted(0, len(items)))
            return
        count = min(len(items), 4 * threads)
        bounds = [len(items) * i // count for i in range(count + 1)]
        runs = itertools.starmap(counted, itertools.pairwise(bounds))
        with ThreadPoolExecutor(max(1, threads // callers())) as pool:
            try:
                yield from pool.map(functools.partial(in_worker_thread, function), runs)
            finally:
                wanted = False  # after an error or Ctrl-C, each thread stops at its next block


def reduce(task: Task, arrays: Sequence[Array]) -> Any:
    """The sum of the task's results over in-memory arrays."""
    shape = arrays[0].shape
    if task.spans is None:
        windows = task.windows(shape)
    else:
        windows = [
            (slice(start + first.start, start + first.stop), *rest)
            for start, stop in task.spans
            for first, *rest in task.windows((stop - start, *shape[1:]))
        ]
    return total(_in_runs(functools.partial(task.run, arrays), windows))


def project(
    task: Task,
    arrays: Sequence[Array],
    width: int,
    origin: Sequence[int] = (),
    threaded: bool = True,
) -> Array:
    """For each sample, the sum over its tiles of the task's `width` numbers."""
    out = np.zeros((*arrays[0].shape[: task.sample_axes], width))
    stripes: dict[tuple[int, ...], list[Window]] = {}
    for window in task.windows(arrays[0].shape):
        stripes.setdefault(tuple(s.start for s in window[: task.sample_axes]), []).append(window)

    def fill(run: Iterable[list[Window]]) -> None:
        for stripe in run:
            target = out[stripe[0][: task.sample_axes]]
            target[...] = task.run(arrays, stripe, origin).reshape(target.shape)

    if not threaded:
        fill(list(stripes.values()))
    elif len(stripes) == 1:
        (stripe,) = stripes.values()
        out[...] = total(_in_runs(functools.partial(task.run, arrays), stripe)).reshape(out.shape)
    else:
        list(_in_runs(fill, list(stripes.values())))
    return out
