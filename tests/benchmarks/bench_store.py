"""Fits from Zarr stores of large and of small chunks, against their sum, with a warm cache."""

import tempfile

import dask.array as da
import xarray as xr

import sdrx
from tests.benchmarks.harness import isolated, peer, row, seconds, table


def write(path, n=10**7, p=100, rows=10**5):
    rng = da.random.default_rng(0)
    x = rng.standard_normal((n, p), chunks=(rows, p)).astype("float32")
    y = x[:, 0] + x[:, 1] ** 2 + rng.standard_normal(n, chunks=rows)
    xr.Dataset({"x": (("case", "band"), x), "y": ("case", y)}).to_zarr(path, consolidated=False)


def timed(path, what):
    data = xr.open_zarr(path, consolidated=False)
    if what == "dask-ml PCA":
        return seconds(lambda: peer("dask_ml.decomposition").PCA(2).fit(data.x.data), 1)
    if what == "x.sum()":
        return seconds(lambda: data.x.sum().compute(), 3, 12)
    return seconds(lambda: sdrx.fit(data.x, data.y, method=what), 3, 12)


def compare(n, p, rows, calls):
    with tempfile.TemporaryDirectory() as folder:
        write(path := f"{folder}/x.zarr", n, p, rows)
        title = f"{n:,} x {p} float32 in {n // rows:,} Zarr chunks"
        table(title, "call", "seconds", "against the sum", "peak resident MB")
        floor, peak = isolated(timed, path, "x.sum()")
        row("x.sum()", floor, 1.0, peak)
        for what in calls:
            time, peak = isolated(timed, path, what)
            row(what, time, time / floor, peak)


def main(scale=1.0):
    peers = ["dask-ml PCA"] * bool(peer("dask_ml"))
    compare(int(scale * 10**7), 100, 10**5, ["dr", "sir", "pls", *peers])
    compare(int(scale * 4 * 10**6), 50, 1000, ["dr", "sir", "pls"])
