"""Real `dask scheduler` and `dask worker` processes on loopback, for tests and benchmarks."""

import contextlib
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import dask.array as da
import xarray as xr
from distributed import Client

BIN = Path(sys.executable).parent
_LOOPBACK = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
_HIDE = """
import sys

class Hide:
    def find_spec(self, name, path=None, target=None):
        if name == {package!r}:
            raise ModuleNotFoundError(f"No module named {{name!r}}", name=name)

sys.meta_path.insert(0, Hide())
"""


def until(condition, seconds=90):
    """Wait for something to become true."""
    end = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < end, "waited too long"
        time.sleep(0.05)


def end(process):
    """End a process that was started in a session of its own, and its children."""
    if process.poll() is None:
        os.killpg(process.pid, signal.SIGKILL)
    process.wait()


def repeated_store(path, x, y, count, dims=("case", "band")):
    """A Zarr store of `count` copies of some rows. Its chunks are links, so it is quick to make."""
    arrays = {"x": (dims, x), "y": (dims[:-1], y)}
    xr.Dataset(
        {
            name: (own, da.zeros((count * len(a), *a.shape[1:]), chunks=a.shape, dtype=a.dtype))
            for name, (own, a) in arrays.items()
        }
    ).to_zarr(
        path,
        compute=False,
        consolidated=False,
        encoding={name: {"compressors": None} for name in arrays},
    )
    for name, (_, array) in arrays.items():
        first, *rest = (
            Path(path, name, "c", str(i), *"0" * (array.ndim - 1)) for i in range(count)
        )
        first.parent.mkdir(parents=True)
        first.write_bytes(array.astype(array.dtype.newbyteorder("<")).tobytes())
        for link in rest:
            link.parent.mkdir(parents=True, exist_ok=True)
            os.link(first, link)
    return xr.open_zarr(path, consolidated=False)


class Cluster(contextlib.ExitStack):
    """A scheduler that lacks sdrx, as it may, and the single-thread workers that are added."""

    def __init__(self, folder):
        super().__init__()
        self.folder = Path(folder)
        self.file = self.folder / "scheduler.json"

    def __enter__(self):
        with contextlib.ExitStack() as undo:
            undo.push(self)
            self._start(["scheduler", "--port", "0"], "sdrx")
            until(self.file.exists)
            self.client = self.enter_context(Client(scheduler_file=self.file, set_as_default=False))
            undo.pop_all()
        return self

    def _start(self, words, lacking):
        env = os.environ | {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
        if lacking:
            (site := self.folder / f"without-{lacking}").mkdir(exist_ok=True)
            (site / "sitecustomize.py").write_text(_HIDE.format(package=lacking))
            env["PYTHONPATH"] = str(site)
        with open(self.folder / "log", "a") as log:
            process = subprocess.Popen(
                [BIN / "dask", *words, *_LOOPBACK, "--scheduler-file", self.file],
                env=env,
                cwd=self.folder,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        self.callback(end, process)
        return process

    def add_worker(self, lacking=None, memory=None):
        """Start a worker. With a memory limit it has a nanny, which restarts it past 95%."""
        count = len(self.client.nthreads())
        limit = ["--memory-limit", str(memory)] if memory else ["--no-nanny"]
        words = ["worker", "--nthreads", "1", "--local-directory", str(self.folder), *limit]
        process = self._start(words, lacking)
        until(lambda: len(self.client.nthreads()) > count)
        return process

    @contextlib.contextmanager
    def worker(self, **options):
        """A further worker, for the length of the context."""
        count, process = len(self.client.nthreads()), self.add_worker(**options)
        try:
            yield process
        finally:
            end(process)
            until(lambda: len(self.client.nthreads()) <= count)

    def connect(self):
        """A new client, which becomes the active one."""
        return Client(scheduler_file=self.file)

    def tasks(self):
        """The names of the tasks that the scheduler knows."""
        return self.client.run_on_scheduler(lambda dask_scheduler: list(dask_scheduler.tasks))
