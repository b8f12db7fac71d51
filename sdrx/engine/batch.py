"""What a batch job needs of Dask: somewhere to run, chunks to read, and results to write."""

from __future__ import annotations

import itertools
import logging
import math
import os
import signal
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from multiprocessing import resource_tracker
from typing import Any

import dask
import dask.array as da
import numpy as np
from dask.system import CPU_COUNT

from sdrx.engine.progress import iterations, logger
from sdrx.engine.run import is_lazy
from sdrx.engine.scheduler import compute
from sdrx.numerics import Array

#: The most bytes of a lazy result that this process holds while it is written.
SLAB_BYTES = 2**27


@contextmanager
def running_on(scheduler: str | None, workers: int | None) -> Iterator[None]:
    """Compute on a scheduler (its address or file), on new local workers, or else on threads."""
    with ExitStack() as stack:
        if scheduler is not None:
            from distributed import Client

            where = "scheduler_file" if os.path.isfile(scheduler) else "address"
            client = stack.enter_context(Client(**{where: scheduler}))
            if not client.nthreads():
                logger.warning("The scheduler has no workers yet. The job will wait for one.")
        elif workers is not None:
            from distributed import Client, LocalCluster

            with _signals_held():
                cluster = LocalCluster(
                    n_workers=workers,
                    threads_per_worker=max(1, CPU_COUNT // workers),
                    processes=True,
                    host="127.0.0.1",
                    dashboard_address=None,
                    worker_dashboard_address=None,
                    # Dask serves health checks at this address even with no dashboard.
                    scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
                    silence_logs=logging.WARNING if logger.isEnabledFor(logging.INFO) else 100,
                )
                stack.enter_context(Client(stack.enter_context(cluster)))
        yield


@contextmanager
def _signals_held() -> Iterator[None]:
    """Put off a first Ctrl-C or SIGTERM, because a half-started cluster cannot be closed.

    A terminal sends Ctrl-C to the workers too, but this process is to end them. So it is also
    blocked here, and the threads and processes that start inherit that.
    """
    held: list[int] = []

    def hold(number: int, _: object) -> None:
        held.append(number)
        signal.signal(number, handlers[number])

    handlers: dict[int, Any] = {n: signal.signal(n, hold) for n in (signal.SIGINT, signal.SIGTERM)}
    if posix := hasattr(signal, "pthread_sigmask"):
        resource_tracker.ensure_running()  # which unblocks it, the first time
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
    try:
        yield
    finally:
        if posix:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        for number, handler in handlers.items():
            signal.signal(number, handler)
        if held:
            signal.raise_signal(held[0])


def fitting_chunks(shape: Sequence[int], stored: Sequence[Any] | None, itemsize: int) -> Any:
    """Chunks of Dask's usual size, each a whole number of stored chunks or else of rows."""
    previous = tuple(stored or (1, *shape[1:]))
    dtype = np.dtype(f"V{itemsize}")
    return da.core.normalize_chunks("auto", tuple(shape), dtype=dtype, previous_chunks=previous)


def slabs(dataset: Any, dim: Any) -> Iterator[Any]:
    """An xarray Dataset in memory, whole chunks along `dim` at a time."""
    lazy = [name for name, array in dataset.data_vars.items() if array.chunks]
    if not lazy:
        yield dataset
        return
    ends = np.cumsum(dataset[lazy[0]].chunksizes[dim])
    row_bytes = sum(dataset[name].nbytes for name in lazy) / max(1, ends[-1])
    last = np.diff((ends * row_bytes) // SLAB_BYTES, append=np.inf) > 0
    for start, stop in iterations(list(itertools.pairwise([0, *ends[last]])), "part"):
        slab = dataset.isel({dim: slice(start, stop)})
        values = compute([slab[name].data for name in lazy])
        yield slab.copy(data={**slab.data_vars, **dict(zip(lazy, values, strict=True))})


@contextmanager
def through_client(array: Any) -> Iterator[Any]:
    """The array as even slabs, each computed as usual but handed over in this thread.

    Whatever stores it inside this context is then the only writer. Workers need not see the
    destination, and none can damage it by dying, or write to it after an interrupt.
    """
    if not is_lazy(array) or not array.ndim:
        yield array
        return
    room, steps = SLAB_BYTES // array.dtype.itemsize, list[int]()
    for size in reversed(array.shape):
        steps.insert(0, max(1, min(size, room)))
        room //= steps[0]
    chunks = da.core.normalize_chunks(tuple(steps), array.shape)
    outer = dask.config.get("scheduler", None)
    counter = iterations(range(math.prod(map(len, chunks))), "part")

    def fetch(block_id: Sequence[int]) -> Array:
        next(counter)
        window = (slice(i * step, (i + 1) * step) for i, step in zip(block_id, steps, strict=True))
        with dask.config.set(scheduler=outer):
            return np.asarray(compute([array[tuple(window)]])[0])

    meta = np.empty((0,) * array.ndim, array.dtype)
    with dask.config.set(scheduler="synchronous"):
        yield da.map_blocks(fetch, chunks=chunks, meta=meta, name=f"sdrx-slab-{array.name}")
