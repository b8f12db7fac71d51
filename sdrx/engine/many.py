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
from time import monotonic
from typing import Any, TypeAlias

from sdrx.engine.blas import in_worker_thread, single_threaded_blas
from sdrx.engine.run import is_lazy

Inputs: TypeAlias = Mapping[Any, Any]
#: Some inputs, and what makes jobs of them once they are in memory.
Slab: TypeAlias = tuple[Inputs, Callable[[Inputs], Iterable[Any]]]
#: A job's result, and the warnings that it gave.
Outcome: TypeAlias = tuple[Any, list[Warning]]

#: Seconds of jobs that are timed here, and of work left for which starting processes pays.
TRIAL_SECONDS, LONG_SECONDS = 0.5, 6.0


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


def locally(
    work: Callable[[Any], Any], batches: Iterable[Iterable[Any]], count: int, *, portable: bool
) -> Iterator[Outcome]:
    """The outcomes of `count` jobs, in order. Processes run them if `portable` and long."""
    with single_threaded_blas() as cores:
        portable = portable and cores > 1 and _in_main_thread()
    done, seconds, long = 0, 0.0, False
    for jobs in map(iter, batches):
        for job in () if long else jobs:
            started = monotonic()
            outcome = _recorded(work, job)
            # The first job also pays for imports.
            done, seconds = done + 1, seconds + (monotonic() - started) * bool(done)
            yield outcome
            left = seconds / max(1, done - 1) * (count - done)
            if long := portable and seconds >= TRIAL_SECONDS and left >= LONG_SECONDS:
                break
        if long:
            yield from _in_processes(work, jobs, cores)


def _in_processes(work: Callable[[Any], Any], jobs: Iterable[Any], cores: int) -> Iterator[Outcome]:
    # Unlike those of multiprocessing, joblib's processes do not run the user's script again.
    import joblib

    with joblib.parallel_config("loky", inner_max_num_threads=1):
        pool = joblib.Parallel(cores, return_as="generator", max_nbytes=None)
    yield from pool(joblib.delayed(_recorded)(work, job) for job in jobs)


def on_cluster(
    work: Callable[[Any], Any], shared: Inputs, slabs: Sequence[Slab], threads: int
) -> Iterator[Outcome]:
    """The outcome of every job. Workers read each slab, and the `shared` inputs, and fit them."""
    from dask.delayed import delayed

    from sdrx.engine.parcels import Parcel, deliver
    from sdrx.engine.scheduler import compute

    def read(inputs: Inputs) -> list[Any]:
        return [delayed(value, traverse=False) for value in inputs.values()]

    common, shares, tasks = read(shared), -(-2 * threads // len(slabs)), []
    for inputs, cut in slabs:
        roles, values = [*shared, *inputs], [*common, *read(inputs)]
        run = functools.partial(_share_of, work, cut, roles, shares)
        parcel = delayed(Parcel(functools.partial(in_worker_thread, run)), traverse=False)
        tasks += [delayed(deliver)(parcel, share, *values) for share in range(shares)]
    return itertools.chain.from_iterable(compute(tasks))


def _share_of(
    work: Callable[[Any], Any],
    cut: Callable[[Inputs], Iterable[Any]],
    roles: Sequence[Any],
    shares: int,
    share: int,
    *values: Any,
) -> list[Outcome]:
    jobs = cut(dict(zip(roles, values, strict=True)))
    return [_recorded(work, job) for job in itertools.islice(jobs, share, None, shares)]


def _recorded(work: Callable[[Any], Any], job: Any) -> Outcome:
    """Only one thread can safely catch warnings, so in any other they are issued as usual."""
    if not _in_main_thread():
        return work(job), []
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", UserWarning)
        result = work(job)
    return result, [item.message for item in caught if isinstance(item.message, Warning)]


def _in_main_thread() -> bool:
    return threading.current_thread() is threading.main_thread()
