"""Scaling, memory and faults, on real `dask scheduler` and `dask worker` processes on loopback."""

import os
import pickle
import signal
import subprocess
import tempfile
import threading
import time
from pathlib import Path
from unittest import mock

import dask.array as da
import numpy as np
import xarray as xr
from cloudpickle import dumps

import sdrx
from sdrx.data.distribution import BOUNDARIES, GATHER_LIMIT
from sdrx.engine import graphs
from tests.benchmarks.harness import row, seconds, table
from tests.engine.processes import BIN, Cluster, end, repeated_store, until

MEMORY = 500_000_000


def link(x):
    return x[:, 0] / (0.5 + (x[:, 1] + 1.5) ** 2)


def speed_up(cluster, scale):
    """Starts the two workers, one at a time."""
    n, p = int(600_000 * scale), 500
    x = da.random.default_rng(0).standard_normal((n, p), chunks=(5000, p))
    y = np.random.default_rng(1).standard_normal(n)
    table(f"sir on {n} x {p}, generated on the workers", "workers", "seconds", "speed-up")
    times = []
    for count in (1, 2):
        cluster.add_worker(memory=MEMORY)
        sdrx.fit(x[:20_000], y[:20_000], method="sir")  # the workers import sdrx
        times.append(seconds(lambda: sdrx.fit(x, y, method="sir"), 2, 8))
        row(count, times[-1], times[0] / times[-1])


def write(path, nbytes, p=100, rows=25_000):
    rng, n = da.random.default_rng(0), -(-int(nbytes) // (8 * p * rows)) * rows
    x = rng.standard_normal((n, p), chunks=(rows, p))
    y = link(x) + 0.2 * rng.standard_normal(n, chunks=rows)
    data = xr.Dataset({"x": (("case", "band"), x), "y": ("case", y)})
    stored = data.to_zarr(
        path, compute=False, consolidated=False, encoding={"x": {"compressors": None}}
    )
    stored.compute(scheduler="threads")
    return xr.open_zarr(path, consolidated=False)


def memory(client, data, methods):
    """Gives the bytes that a worker gets through in a second of the first method."""
    title = f"A store of {data.x.nbytes / 1e9:.2g} GB on two workers of {MEMORY / 1e9:.2g} GB"
    table(title, "method", "seconds", "error", "peak worker MB so far", "workers restarted")
    sdrx.fit(data.x[:100_000], method="pca", dim="case")  # the workers import Zarr
    times = []
    for method in methods:
        before, start = set(client.run(os.getpid).values()), time.perf_counter()
        model = sdrx.fit(data.x, data.y, method=method)
        times.append(time.perf_counter() - start)
        status = client.run(lambda: Path("/proc/self/status").read_text()).values()
        peak = max(int(text.split("VmHWM:")[1].split()[0]) for text in status) / 1e3
        error = sdrx.subspace_distance(model, np.eye(data.x.shape[1], 2))
        row(method, times[-1], error, peak, len(before - set(client.run(os.getpid).values())))
    return data.x.nbytes / times[0] / 2


def many_chunks(cluster, client, counts):
    """Gives the scheduler's processor seconds for one chunk in one pass."""
    table(
        "dr on a Zarr store with many chunks of 100 x 4; the pass over x",
        *("chunks", "seconds to build and send the graph", "graph MB", "kB to the client"),
        *("scheduler's processor seconds", "seconds for the fit", "MB to the client, with y"),
    )
    x = np.random.default_rng(0).standard_normal((100, 4))
    for count in counts:
        data = repeated_store(cluster.folder / f"{count}.zarr", x, link(x), count)
        found, start = {"all": 0}, time.perf_counter()
        with measuring(client, found):
            sdrx.fit(data.x, data.y, method="dr")
        total = time.perf_counter() - start
        sizes = found["graph"] / 1e6, found["back"] / 1e3
        row(count, found["build"], *sizes, found["cpu"], total, found["all"] / 1e6)
    print(f"\ny is gathered only up to {GATHER_LIMIT} rows, which bounds the last column.")
    return found["cpu"] / counts[-1]


def measuring(client, found):
    """Notes the costs of each chunked pass. The last is the one over x."""
    reduce, compute = graphs.reduce, client.compute

    def measured(jobs):
        cpu, start = client.run_on_scheduler(time.process_time), time.perf_counter()

        def submit(collections):
            futures = compute(collections)
            found["build"] = time.perf_counter() - start
            found["sent"] = collections
            return futures

        with mock.patch.object(client, "compute", submit):
            result = reduce(jobs)
        found["cpu"] = client.run_on_scheduler(time.process_time) - cpu
        found["back"] = len(pickle.dumps(result))
        found["all"] += found["back"]
        found["graph"] = len(dumps([tree.dask for tree in found.pop("sent")]))
        return result

    return mock.patch.object(graphs, "reduce", measured)


def faults(cluster, client, data, path):
    table("Faults during dr on the store", "fault", "outcome")
    expected = sdrx.fit(data.x, data.y, method="dr")
    expected.save(output := cluster.folder / "model.nc")
    before = output.read_bytes()
    words = ["fit", path, "-y", "y", "-m", "dr", "-o", output, "--scheduler", cluster.file]
    until(lambda: not cluster.tasks())
    process = subprocess.Popen(
        [BIN / "sdrx", *words, "--chunks", f"case={data.x.data.chunksize[0]}"],
        stderr=subprocess.DEVNULL,
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    try:
        until(cluster.tasks)
        process.send_signal(signal.SIGINT)
        start, status = time.perf_counter(), process.wait(60)
    finally:
        end(process)
    until(lambda: not cluster.tasks())
    outcome = f"status {status}, no tasks after {time.perf_counter() - start:.2g} s"
    row("Ctrl-C", f"{outcome}, earlier output intact: {output.read_bytes() == before}")

    pids, y = set(client.run(os.getpid).values()), data.y.compute()

    def kill():
        until(lambda: any("sdrx-sum" in str(key) for key in cluster.client.who_has()))
        os.kill(min(pids), signal.SIGKILL)

    (killer := threading.Thread(target=kill)).start()
    found = sdrx.fit(data.x, y, method="dr")
    killer.join()
    lost = len(pids - set(client.run(os.getpid).values()))
    difference = float(abs(found.basis - expected.basis).max())
    row("SIGKILL to a worker", f"workers lost: {lost}; largest change in the basis: {difference:g}")


def estimate(rate, scheduling, size=1e12, workers=100, chunks=10_000, p=100):
    """Adds the workers' time to the scheduler's, as though they never overlapped."""
    y_passes, rows, slices = 1, size / (8 * p), sdrx.method("dr").slices
    while rows > GATHER_LIMIT:  # a round samples boundaries, then counts between them
        y_passes, rows = y_passes + 2, rows * (slices - 1) / BOUNDARIES
    work, waiting = size / (rate * workers), (1 + y_passes) * chunks * scheduling
    title = f"Estimate, not measured: dr on 1 TB ({p} features), {workers} one-thread workers"
    table(title, "part", "derivation", "seconds")
    row("workers", f"1 TB / ({workers} x {rate / 1e6:.0f} MB/s, measured on the store)", work)
    passes = f"(1 pass over x + {y_passes} over y) x {chunks} chunks"
    row("scheduler", f"{passes} x {1e3 * scheduling:.2g} ms, measured", waiting)
    row("total", f"if storage gives {rate * workers / 1e9:.0f} GB/s", work + waiting)
    row("total", "if storage gives 5 GB/s", max(work, size / 5e9) + waiting)


def main(scale=1.0, methods=("dr", "mave")):
    with (
        tempfile.TemporaryDirectory() as folder,
        Cluster(folder) as cluster,
        cluster.connect() as client,
    ):
        speed_up(cluster, scale)
        data = write(path := f"{folder}/x.zarr", 3 * 2 * MEMORY * scale)
        rate = memory(client, data, methods)
        scheduling = many_chunks(cluster, client, [int(count * scale) for count in (1000, 10_000)])
        faults(cluster, client, data, path)
        estimate(rate, scheduling)
