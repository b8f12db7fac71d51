"""The iterative methods beside `dr` on a 3 GB Zarr store, on Dask's threads and on a cluster."""

import tempfile
import time

import numpy as np
import xarray as xr

import sdrx
from tests.benchmarks.bench_scaling import product
from tests.benchmarks.harness import isolated, row, table
from tests.reference.models import error

P = 20


def fit(path, method, prepare=None):
    """The seconds, and the basis."""
    data = xr.open_zarr(path, consolidated=False)
    x = data.x if prepare is None else data.x.copy(data=prepare(data.x.data))
    start = time.perf_counter()
    model = sdrx.fit(x, data.y, method=method, n_components=2)
    return time.perf_counter() - start, model.basis.values.tolist()


def on_threads(path, method):
    """The same, and how many times over x was read."""
    sizes = []

    def count(chunk):
        sizes.append(chunk.size)
        return chunk

    found = fit(path, method, lambda x: x.map_blocks(count, meta=np.empty((0, 0), x.dtype)))
    return *found, sum(sizes) / xr.open_zarr(path, consolidated=False).x.size


def on_cluster(path, method):
    from distributed import Client, LocalCluster

    options = {"n_workers": 2, "threads_per_worker": 1, "dashboard_address": None}
    with LocalCluster(host="127.0.0.1", **options) as cluster, Client(cluster):
        # The workers import everything on their first fit.
        sdrx.fit(*product(4000, P), method=method, n_components=2)
        return fit(path, method)


def main(n=36 * 10**6, methods=("mave", "opg", "kdr", "lsr")):
    with tempfile.TemporaryDirectory() as folder:
        x, y = product(n, P)
        data = xr.Dataset({"x": (("case", "band"), x.astype("float32")), "y": ("case", y)})
        data.to_zarr(path := f"{folder}/x.zarr", consolidated=False)
        columns = "seconds", "peak resident MB", "reads (target: at most 3)", "error"
        clustered = "seconds on two workers", "times `dr` (target: 3 for `mave`)"
        title = f"`product`, {n:,} x {P} float32 in Zarr"
        table(title, "method", *columns, *clustered, "distance between the two")
        floor = None
        for method in ("dr", *methods):
            (took, basis, reads), peak = isolated(on_threads, path, method)
            (cluster_took, cluster_basis), _ = isolated(on_cluster, path, method)
            floor = floor or cluster_took
            wrong, apart = (
                error(np.array(basis), np.array(b)) for b in (np.eye(P, 2), cluster_basis)
            )
            row(method, took, round(peak), reads, wrong, cluster_took, cluster_took / floor, apart)
