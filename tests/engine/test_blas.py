"""Our threads use each core once, and BLAS is left as it was found."""

import threading
from concurrent.futures import ThreadPoolExecutor

import dask.array as da
import numpy as np
import pytest
import threadpoolctl
from dask.system import CPU_COUNT

from sdrx import engine
from sdrx.engine import blas


def counts():
    return {i["num_threads"] for i in threadpoolctl.threadpool_info() if i["user_api"] == "blas"}


def limited():
    with threadpoolctl.threadpool_limits(2):
        return counts()


@pytest.fixture
def three_threads():
    """BLAS on three threads, which any thread may change."""
    blas._libraries.cache_clear()
    limiter = threadpoolctl.threadpool_limits(3)
    with threadpoolctl.threadpool_limits(None):
        pass
    yield
    with limiter:
        pass


def test_the_first_to_arrive_may_leave_first(three_threads):
    with ThreadPoolExecutor(1) as first, ThreadPoolExecutor(1) as second:
        holds = {pool: engine.single_threaded_blas() for pool in (first, second)}
        assert [pool.submit(hold.__enter__).result() for pool, hold in holds.items()] == [3, 3]
        assert blas.callers() == 2
        for pool, hold in holds.items():
            assert counts() == {1}
            pool.submit(hold.__exit__, None, None, None).result()
        assert counts() == {3}
        assert limited() == first.submit(limited).result() == {2}


def test_under_another_threads_limit_the_cores_are_left_to_blas(three_threads):
    def ours():
        with engine.single_threaded_blas() as allowed:
            return allowed * max(counts())

    with threadpoolctl.threadpool_limits(2), ThreadPoolExecutor(1) as pool:
        assert pool.submit(ours).result() == ours() == 2
    assert counts() == {3}


class ByThread(threadpoolctl.MKLController):
    """Keeps a limit for each thread, as MKL does."""

    def __init__(self):
        self.filepath, self.prefix, self._local = "mkl", "libmkl_rt", threading.local()

    def get_num_threads(self):
        return getattr(self._local, "count", 4)

    def set_num_threads(self, count):
        self._local.count = count


@pytest.fixture
def loaded(monkeypatch):
    """A list to stand for the BLAS libraries that are loaded."""
    libraries = []
    monkeypatch.setattr(
        threadpoolctl.ThreadpoolController,
        "_load_libraries",
        lambda self: self.lib_controllers.extend(libraries),
    )
    blas._libraries.cache_clear()
    yield libraries
    blas._libraries.cache_clear()


@pytest.mark.parametrize("array", [np.zeros(64), da.zeros(64, chunks=8)])
def test_a_limit_by_thread_reaches_every_thread_that_works(array, loaded):
    loaded.append(library := ByThread())
    task = engine.Task(function=lambda *_: [library.num_threads], sample_axes=1, values=8)
    assert engine.reduce([(task, [array])]) == [1] * 8
    assert library.num_threads == 4


def test_a_blas_that_cannot_be_asked_leaves_us_every_core(loaded):
    with engine.single_threaded_blas() as allowed:
        assert allowed == CPU_COUNT
