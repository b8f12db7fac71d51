"""What goes wrong on clusters, on real scheduler and worker processes."""

import importlib
import os
import signal
import subprocess
import threading
import time

import dask.array as da
import numpy as np
import pytest
import xarray as xr
from distributed import Event

import sdrx
from tests.engine.processes import BIN, Cluster, end, repeated_store, until

rng = np.random.default_rng(0)
# Enough rows that y, in memory, is kept on the workers and not sent with each task.
X = rng.standard_normal((300_000, 4))
Y = X[:, 0] + X[:, 1] ** 2 + rng.standard_normal(len(X))
MEMORY = 500_000_000


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("cluster")) as cluster:
        cluster.add_worker(memory=MEMORY)
        yield cluster


@pytest.fixture
def active(cluster):
    with cluster.connect() as client:
        yield client
    until(lambda: not cluster.tasks())


@pytest.fixture
def busy(cluster):
    """Keeps the worker's thread, so that a job's tasks wait. Gives a list of those."""
    started, free = Event(client=cluster.client), Event(client=cluster.client)
    held = cluster.client.submit(lambda: (started.set(), free.wait()), key=f"busy-{started.name}")
    assert started.wait(60)
    yield lambda: [key for key in cluster.tasks() if key != held.key]
    free.set()
    held.result()
    held.release()


def test_a_worker_without_sdrx_is_named_by_a_fit_and_by_a_lazy_result(cluster, busy):
    model = sdrx.fit(X, Y, method="ols")
    x = da.ones((400, 4), chunks=(20, 4))
    # The worker that has it is busy, so no result can come from there.
    with cluster.connect(), cluster.worker(lacking="sdrx") as worker:
        for work in (
            lambda: sdrx.fit(x, Y[:400], method="sir"),
            model.transform(x).compute,
            model.inverse_transform(x[:, :1]).compute,
        ):
            with pytest.raises(ModuleNotFoundError, match="lacks the package 'sdrx'"):
                work()
        assert worker.poll() is None


def test_a_worker_without_the_plugin_is_named(cluster, busy):
    with (
        cluster.connect(),
        cluster.worker(lacking="sdrx_plugins"),
        pytest.raises(ModuleNotFoundError, match="lacks the package 'sdrx_plugins'"),
    ):
        sdrx.fit(da.ones((400, 4), chunks=(20, 4)), Y[:400], method="pir")


def test_a_killed_worker_gives_the_same_answer(cluster, active):
    x = da.from_array(X[:, :3], chunks=(5000, 3))
    expected = sdrx.fit(x, Y, method="dr")
    with cluster.worker() as worker:
        victim, tally = worker.pid, str(cluster.folder / "tally")

        def fatal(chunk):
            """The victim dies on its fourth chunk, holding partial results and some of y."""
            if os.getpid() != victim:
                time.sleep(0.2 * (not os.path.exists(tally) or os.path.getsize(tally) < 4))
                return chunk
            with open(tally, "a") as file:
                file.write("x")
            if os.path.getsize(tally) == 4:
                os.kill(victim, signal.SIGKILL)
            return chunk

        found = sdrx.fit(x.map_blocks(fatal, meta=X[:0]), Y, method="dr")
        assert worker.wait(10) == -signal.SIGKILL
    np.testing.assert_array_equal(found.basis, expected.basis)


@pytest.mark.parametrize("progress", [False, True])
def test_ctrl_c_leaves_no_tasks_though_the_traceback_is_kept(active, busy, progress):
    def interrupt():
        until(lambda: any("sdrx-sum" in str(key) for key in busy()))
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)

    earlier = signal.signal(signal.SIGINT, signal.default_int_handler)
    threading.Thread(target=interrupt, daemon=True).start()
    try:
        with pytest.raises(KeyboardInterrupt) as kept:
            sdrx.fit(da.ones(X.shape, chunks=(10_000, 4)), Y, method="dr", progress=progress)
    finally:
        signal.signal(signal.SIGINT, earlier)
    until(lambda: not busy(), 20)
    assert kept.traceback and active.status == "running"


def test_sigterm_stops_the_command_and_keeps_the_earlier_model(cluster, busy, tmp_path):
    xr.Dataset({"x": (("case", "band"), X[:400]), "y": ("case", Y[:400])}).to_netcdf(
        tmp_path / "data.nc"
    )
    sdrx.fit(X[:50], method="pca").save(tmp_path / "model.nc")
    before = (tmp_path / "model.nc").read_bytes()
    words = f"fit data.nc -y y -m dr -o model.nc --chunks case=20 --scheduler {cluster.file}"
    process = subprocess.Popen(
        [BIN / "sdrx", *words.split()],
        cwd=tmp_path,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
    )
    try:
        until(lambda: busy() or process.poll() is not None)
        process.terminate()
        assert process.communicate(timeout=60)[1] == "sdrx: error: Stopped by SIGTERM.\n"
    finally:
        end(process)
    assert process.returncode == 143
    until(lambda: not busy(), 20)
    assert (tmp_path / "model.nc").read_bytes() == before
    assert sorted(os.listdir(tmp_path)) == ["data.nc", "model.nc"]


def test_fits_inside_tasks_do_not_deadlock_a_single_thread(active):
    x, y = X[:2000], Y[:2000]

    def task(chunks):
        data = x if chunks is None else da.from_array(x, chunks=chunks)
        fit = importlib.import_module("sdrx").fit  # here, because the scheduler lacks it
        return fit(data, y, method="phd").basis.values

    assert list(active.nthreads().values()) == [1]
    expected = sdrx.fit(x, y, method="phd").basis
    for future in active.map(task, [None, 500, 700, (300, 2)]):
        np.testing.assert_allclose(future.result(timeout=90), expected, atol=1e-9)


def test_a_store_three_times_the_memory_needs_no_restart(active, tmp_path):
    x = rng.standard_normal((20_000, 100))
    y = x[:, 0] + x[:, 1] ** 2
    count = 3 * MEMORY // x.nbytes
    data = repeated_store(tmp_path / "x.zarr", x, y, count)
    before = active.run(os.getpid)
    found = sdrx.fit(data.x, data.y, method="dr")
    assert active.run(os.getpid) == before
    assert (
        sdrx.subspace_distance(found.basis.values, sdrx.fit(x, y, method="dr").basis.values) < 1e-8
    )
