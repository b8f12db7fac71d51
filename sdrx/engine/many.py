"""Many small jobs, each a whole fit. They hold the interpreter's lock, so threads would not help.

The data comes in slabs, which are mappings of inputs that may be lazy. Each is read once, and then
cut into jobs.
"""

from __future__ import annotations

import functools
import itertools
import threading
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, as_completed, wait
from time import monotonic
from typing import Any, TypeAlias

import numpy as np

from sdrx.engine.blas import in_worker_thread, single_threaded_blas
from sdrx.engine.run import is_lazy

Inputs: TypeAlias = Mapping[Any, Any]
#: Some inputs, and what makes jobs of them once they are in memory.
Slab: TypeAlias = tuple[Inputs, Callable[[Inputs], Iterable[Any]]]
#: A job's result, and the warnings that it gave.
Outcome: TypeAlias = tuple[Any, list[Warning]]

#: Seconds of jobs that are timed here, and of work left that outlasts the start of a process.
TRIAL_SECONDS, LONG_SECONDS = 0.1, 2.0
# Jobs go to another process in batches of about the trial's length, since sending one costs as much
# as a small fit. It has so many batches at a time, so that it need not wait for the next.
_QUEUED = 3
_THREAD_LIMITS = [f"{name}_NUM_THREADS" for name in ("OMP", "OPENBLAS", "MKL", "BLIS")]


def is_chunked(value: Any) -> bool:
    """Whether an array, or any variable of an xarray object, is a Dask array."""
    return is_lazy(value) and value.__dask_graph__() is not None


def cluster_threads(inputs: Inputs) -> int:
    """The threads of the cluster that would read these inputs, or 0 if none would."""
    if not any(map(is_chunked, inputs.values())):
        return 0
    from sdrx.engine.scheduler import active_client

    client = active_client()
    return 0 if client is None else max(1, sum(client.nthreads().values()))


def in_memory(inputs: Inputs) -> dict[Any, Any]:
    """The inputs, read in one computation, so that those from one source share its reads."""
    found = dict(inputs)
    if lazy := [role for role, value in inputs.items() if is_chunked(value)]:
        from sdrx.engine.scheduler import compute

        found |= zip(lazy, compute([inputs[role] for role in lazy]), strict=True)
    # An xarray object without chunks may still be in its file.
    return {role: value.compute() if is_lazy(value) else value for role, value in found.items()}


def in_threads(function: Callable[[Any], Any], items: Sequence[Any]) -> list[Any]:
    """For work that NumPy does without the interpreter's lock. A cluster has its own threads."""
    with single_threaded_blas() as cores:
        if cores == 1 or len(items) == 1 or not _in_main_thread():
            return list(map(function, items))
        with ThreadPoolExecutor(cores) as pool:
            return list(pool.map(functools.partial(in_worker_thread, function), items))


def locally(
    work: Callable[[Any], Any],
    jobs: Iterator[Any],
    count: Callable[[], float],
    *,
    portable: bool,
) -> Iterator[Outcome]:
    """The outcomes of about `count()` jobs, in any order. Other processes help if `portable`."""
    with single_threaded_blas() as cores:
        helpers = cores - 1 if portable and _in_main_thread() else 0
    seconds = 0.0
    for timed, job in enumerate(jobs):
        started = monotonic()
        outcome = recorded(work, job)
        # The first job is not timed, since it also pays for imports.
        seconds += (monotonic() - started) * bool(timed)
        yield outcome
        done = timed + 1
        work_left = seconds / max(1, timed) * (count() - done)
        if helpers and seconds >= TRIAL_SECONDS and work_left >= LONG_SECONDS:
            size = 1 + int(timed * TRIAL_SECONDS / max(seconds, 1e-9))
            yield from _with_helpers(work, jobs, count, done=done, size=size, helpers=helpers)


def _with_helpers(
    work: Callable[[Any], Any],
    jobs: Iterator[Any],
    count: Callable[[], float],
    *,
    done: int,
    size: int,
    helpers: int,
) -> Iterator[Outcome]:
    """This process takes each batch for which the others are too busy, as while they start."""
    # Unlike those of multiprocessing, these processes do not run the user's script again.
    from joblib.externals.loky import ProcessPoolExecutor

    pool = ProcessPoolExecutor(helpers, env=dict.fromkeys(_THREAD_LIMITS, "1"))
    pending: set[Future[list[Outcome]]] = set()
    try:
        while batch := list(itertools.islice(jobs, size)):
            finished, pending = wait(pending, timeout=0)
            for future in finished:
                yield from future.result()
            done += len(batch)
            # Near the end, no batch waits in a queue while this process would be idle.
            if len(pending) < min(_QUEUED * helpers, (count() - done) / size + helpers - 1):
                pending.add(pool.submit(_in_helper, work, batch))
            else:
                yield from _each_recorded(work, batch)
        for future in as_completed(pending):
            yield from future.result()
    finally:
        pool.shutdown(kill_workers=True)


def _in_helper(work: Callable[[Any], Any], batch: Sequence[Any]) -> list[Outcome]:
    # Each fit would otherwise set this limit and lift it again.
    with single_threaded_blas():
        return _each_recorded(work, batch)


def on_cluster(
    work: Callable[[Any], Any], shared: Inputs, slabs: Sequence[Slab], threads: int
) -> Iterator[Outcome]:
    """The outcome of every job. Workers read each slab, and the `shared` inputs, and fit them."""
    from dask.delayed import delayed

    from sdrx.engine.parcels import Parcel, deliver
    from sdrx.engine.scheduler import compute

    def read(inputs: Inputs) -> list[Any]:
        return [delayed(value, traverse=False) for value in inputs.values()]

    common, shares, tasks = read(shared), -(-2 * threads // max(1, len(slabs))), []
    for inputs, cut in slabs:
        roles, values = [*shared, *inputs], [*common, *read(inputs)]
        run = functools.partial(_share_of, work, cut, roles, shares)
        parcel = delayed(Parcel(functools.partial(in_worker_thread, run)), traverse=False)
        tasks += [delayed(deliver)(parcel, share, *values) for share in range(shares)]
    return itertools.chain.from_iterable(compute(tasks))


def lazy_blocks(
    tasks: Sequence[tuple[Callable[[Inputs], Mapping[Any, Any]], Inputs]],
    lengths: Sequence[Sequence[int]],
    layouts: Mapping[Any, tuple[Sequence[int | None], Sequence[int], type]],
) -> dict[Any, Any]:
    """Lazy arrays by name, whose blocks come from functions of inputs that are read for them.

    The tasks fill a grid in C order, with these `lengths` along its axes. Each array has the axis
    of that grid along each of its own, or None; its shape; and its type.
    """
    import dask.array as da
    from dask.delayed import delayed

    from sdrx.engine.parcels import Parcel, deliver

    read: dict[int, Any] = {}
    results = np.empty([len(own) for own in lengths], object)
    for place, (function, inputs) in zip(np.ndindex(results.shape), tasks, strict=True):
        for value in inputs.values():
            if id(value) not in read:
                read[id(value)] = delayed(value, traverse=False)
        run = functools.partial(in_worker_thread, _on_roles, function, list(inputs))
        values = (read[id(value)] for value in inputs.values())
        results[place] = delayed(deliver)(delayed(Parcel(run), traverse=False), *values)

    def array(name: Any, axes: Sequence[int | None], shape: Sequence[int], dtype: type) -> Any:
        blocks = np.empty([1 if axis is None else len(lengths[axis]) for axis in axes], object)
        for place in np.ndindex(blocks.shape):
            at = {axis: i for axis, i in zip(axes, place, strict=True) if axis is not None}
            own = [n if a is None else lengths[a][at[a]] for a, n in zip(axes, shape, strict=True)]
            result = results[tuple(at.get(axis, 0) for axis in range(results.ndim))]
            blocks[place] = da.from_delayed(result[name], own, dtype)
        return da.block(blocks.tolist())

    return {name: array(name, *layout) for name, layout in layouts.items()}


def _on_roles(function: Callable[[Inputs], Any], roles: Sequence[Any], *values: Any) -> Any:
    return function(dict(zip(roles, values, strict=True)))


def _share_of(
    work: Callable[[Any], Any],
    cut: Callable[[Inputs], Iterable[Any]],
    roles: Sequence[Any],
    shares: int,
    share: int,
    *values: Any,
) -> list[Outcome]:
    jobs = cut(dict(zip(roles, values, strict=True)))
    return _each_recorded(work, itertools.islice(jobs, share, None, shares))


def _each_recorded(work: Callable[[Any], Any], jobs: Iterable[Any]) -> list[Outcome]:
    return [recorded(work, job) for job in jobs]


def recorded(work: Callable[[Any], Any], job: Any) -> Outcome:
    """A job's outcome. Only one thread can safely catch warnings, so in others they are issued."""
    if not _in_main_thread():
        return work(job), []
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", UserWarning)
        result = work(job)
    return result, [item.message for item in caught if isinstance(item.message, Warning)]


def _in_main_thread() -> bool:
    return threading.current_thread() is threading.main_thread()
