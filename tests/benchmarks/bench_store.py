"""Directional regression from a 4 GB Zarr store, with a warm cache."""

import tempfile

import dask.array as da
import xarray as xr

import sdrx
from tests.benchmarks.harness import isolated, peer, row, seconds, table


def write(path, n=10**7, p=100):
    rng = da.random.default_rng(0)
    x = rng.standard_normal((n, p), chunks=(10**5, p)).astype("float32")
    y = x[:, 0] + x[:, 1] ** 2 + rng.standard_normal(n, chunks=10**5)
    xr.Dataset({"x": (("case", "band"), x), "y": ("case", y)}).to_zarr(path, consolidated=False)


def timed(path, what):
    data = xr.open_zarr(path, consolidated=False)
    if what == "dask-ml PCA":
        return seconds(lambda: peer("dask_ml.decomposition").PCA(2).fit(data.x.data), 1)
    if what == "x.sum()":
        return seconds(lambda: data.x.sum().compute(), 3, 12)
    return seconds(lambda: sdrx.fit(data.x, data.y, method=what), 3, 12)


def main():
    with tempfile.TemporaryDirectory() as folder:
        write(path := f"{folder}/x.zarr")
        table("1e7 x 100 float32 in Zarr", "call", "seconds", "peak resident MB")
        for what in ["x.sum()", "dr", "sir", "pls"] + ["dask-ml PCA"] * bool(peer("dask_ml")):
            row(what, *isolated(timed, path, what))
