"""Holds BLAS to one thread while our own threads use the cores, and leaves it as it was found.

Some libraries have one limit for the process, and others have one for each thread.
"""

from __future__ import annotations

import functools
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

R = TypeVar("R")


@functools.lru_cache(maxsize=1)
def _libraries(modules: int) -> tuple[Any, Any]:
    """Those limited by process, and by thread. They are sought again once more `modules` load."""
    from threadpoolctl import ThreadpoolController

    blas = ThreadpoolController().select(user_api="blas")
    paths: dict[bool, list[str]] = {False: [], True: []}
    for info in blas.info():
        kind = info["internal_api"], info.get("threading_layer")
        paths[kind[0] == "mkl" or kind == ("openblas", "openmp")].append(info["filepath"])
    return blas.select(filepath=paths[False]), blas.select(filepath=paths[True])


def _counts(libraries: Any) -> list[int]:
    return [library.num_threads or 1 for library in libraries.lib_controllers]


def _let_go(libraries: Any) -> None:
    """Only the thread that set OpenBLAS's limit may change it, until it leaves a `with` block."""
    with libraries.limit(limits=None):
        pass


class _BlasLimit:
    """The first fit to arrive sets the process's limit, and the last one to leave lifts it."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self.holders = 0
        self._local = threading.local()
        self._limiter: Any = None
        self._found: list[int] = []

    @contextmanager
    def __call__(self) -> Iterator[int]:
        """Hold BLAS to one thread. Gives the number it was allowed, which is ours to use."""
        if (allowed := getattr(self._local, "allowed", None)) is not None:
            yield allowed
            return
        shared, own = _libraries(len(sys.modules))
        with self._process_limit(shared) as found:
            self._local.allowed = min(found + _counts(own), default=0) or _cores()
            try:
                with own.limit(limits=1):
                    yield self._local.allowed
            finally:
                self._local.allowed = None

    @contextmanager
    def _process_limit(self, shared: Any) -> Iterator[list[int]]:
        """Gives the threads that each library has given up."""
        with self._lock:
            if not self.holders:
                before, self._limiter = _counts(shared), shared.limit(limits=1)
                _let_go(shared)
                # Under another thread's limit, ours has no effect, and BLAS keeps the cores.
                self._found = [a // b for a, b in zip(before, _counts(shared), strict=True)]
            self.holders += 1
        try:
            yield self._found
        finally:
            with self._lock:
                self.holders -= 1
                if not self.holders:
                    with self._limiter:  # leaving it restores the limits, and lets go
                        pass


single_threaded_blas = _BlasLimit()


def callers() -> int:
    """The number of threads that hold the limit, and so share the cores."""
    return max(1, single_threaded_blas.holders)


def in_worker_thread(function: Callable[..., R], *args: Any) -> R:
    """Call a function in a pool's thread, which a limit set by thread does not reach."""
    with _libraries(len(sys.modules))[1].limit(limits=1):
        return function(*args)


def _cores() -> int:
    """For a BLAS that cannot be asked, such as Apple's Accelerate."""
    from dask.system import CPU_COUNT

    return int(CPU_COUNT)
