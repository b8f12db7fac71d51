"""Runs a graph on Dask's default scheduler, or on the active `distributed.Client`."""

from __future__ import annotations

import contextlib
import uuid
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import dask.array as da
from dask import local, threaded
from dask.base import compute as dask_compute
from dask.base import get_scheduler
from dask.callbacks import Callback

from sdrx.engine.blas import single_threaded_blas
from sdrx.engine.progress import Call, current

# Seconds between asking a cluster how far it has got.
_POLL = 0.5
_HERE = "sdrx-here-"


def active_client() -> Any:
    """The client that Dask would compute on, or None. In a Dask task, it is the worker's own."""
    owner = getattr(get_scheduler(), "__self__", None)
    return owner if hasattr(owner, "run_on_scheduler") else None


def shares_memory() -> bool:
    """Whether tasks will run in this process."""
    return get_scheduler() in (None, threaded.get, local.get_sync)


def stays_here(collection: Any) -> bool:
    """Whether it reads what `in_pieces` has cut, while tasks would go to other processes."""
    return not shares_memory() and bool(marks(collection))


def marks(collection: Any) -> list[str]:
    """The layers whose names show that it reads what `in_pieces` has cut."""
    return [name for name in collection.__dask_graph__().layers if str(name).startswith(_HERE)]


def in_pieces(variable: Any, chunks: Mapping[Any, int]) -> Any:
    """An xarray variable that is still in its file, as chunks that only this process will read.

    Its user did not ask for Dask, and workers may be unable to open it, as with a file object.
    """
    return variable.chunk(chunks, name=f"{_HERE}{uuid.uuid4().hex}").data


def compute(collections: Sequence[Any]) -> Sequence[Any]:
    """The collections' values. An error or an interrupt leaves none of their tasks waiting."""
    call, client = current(), active_client()
    options: dict[str, Any] = {}
    if any(map(stays_here, collections)):
        client, options = None, {"scheduler": "threads"}
    with single_threaded_blas():
        if client is not None:
            return _on_cluster(client, collections, call)
        if not call.watched:
            return list(dask_compute(*collections, **options))

        def count(key: Any, result: Any, graph: Any, state: Any, worker: Any) -> None:
            left = sum(len(state[kind]) for kind in ("waiting", "ready", "running"))
            call.update(1 - left / (left + len(state["finished"])))

        callbacks = [*Callback.active, (None, None, None, count, None)]
        return list(dask_compute(*collections, callbacks=callbacks, **options))


def sent_once(array: Any, chunks: tuple[Any, ...]) -> Any:
    """A large in-memory array as chunks, which a cluster keeps until the call ends.

    Scattering would be lighter on the scheduler, but what a lost worker held would be gone.
    """
    call, client = current(), active_client()
    key = id(array), chunks
    if key not in call.shared:
        chunked = da.from_array(array, chunks=chunks, name=False)
        if client is not None:
            with warnings.catch_warnings():
                warnings.filterwarnings("ignore", "Sending large graph")
                chunked = client.persist(chunked)
            call.cleanup.callback(_release, client.futures_of(chunked))
        call.shared[key] = chunked, array  # the array is held so that its id is not reused
    return call.shared[key][0]


def _on_cluster(client: Any, collections: Sequence[Any], call: Call) -> Sequence[Any]:
    from distributed import worker_client

    with contextlib.ExitStack() as stack:
        # In a task, this gives up the thread while it waits. It may be the worker's only one.
        with contextlib.suppress(ValueError):  # not in a task
            stack.enter_context(worker_client())
        futures = client.compute(list(collections))
        stack.callback(_release, futures)
        # Dask's `gather` also waits, but when interrupted it leaves tracebacks in the log.
        while pending := _pending(futures):
            try:
                pending.exception(timeout=_POLL)
            except TimeoutError:
                if call.watched:
                    keys = [future.key for future in futures]
                    call.update(client.run_on_scheduler(_fraction_done, keys))
        return list(client.gather(futures))


def _pending(futures: Sequence[Any]) -> Any:
    """A future that is not done, or None. If one has failed, this raises its error."""
    for future in futures:
        if future.status in ("error", "cancelled"):
            future.result()
    return next((future for future in futures if not future.done()), None)


def _release(futures: Sequence[Any]) -> None:
    """Let go at once. A traceback, as a notebook keeps one, would hold them and their tasks."""
    for future in futures:
        future.release()


def _by_value() -> Callable[..., float | None]:
    """A nested function pickles as code, so it runs on a scheduler that lacks sdrx."""

    def fraction_done(keys: Sequence[Any], dask_scheduler: Any) -> float | None:
        """The share of the tasks behind some keys that have run, counted a group at a time."""
        groups = [dask_scheduler.tasks[key].group for key in keys if key in dask_scheduler.tasks]
        for group in groups:
            groups.extend(other for other in group.dependencies if other not in groups)
        done = sum(group.states["memory"] + group.states["released"] for group in groups)
        known = sum(sum(group.states.values()) - group.states["forgotten"] for group in groups)
        return done / known if known else None

    return fraction_done


_fraction_done = _by_value()
