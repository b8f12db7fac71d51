"""A masked field with 600 steps: in memory beside xeofs, and from Zarr at two sizes."""

import tempfile

import dask.array as da
import numpy as np
import xarray as xr

import sdrx
from tests.benchmarks.harness import allocated, isolated, peer, row, seconds, table

STEPS = 600


def field(n_lat, chunks=(STEPS, 20, 500)):
    """Lazy float32 Kelvin with five modes and 30% land, and an index."""
    rng = np.random.default_rng(0)
    modes = rng.standard_normal((STEPS, 5)) * [5, 4, 3, 2, 1]
    maps = da.from_array(rng.standard_normal((5, n_lat, 500)), chunks=(5, *chunks[1:]))
    noise = da.random.default_rng(0).standard_normal((STEPS, n_lat, 500), chunks=chunks)
    values = (288 + da.einsum("tk,kij->tij", modes, maps) + noise).astype("float32")
    coords = {"time": np.arange(STEPS), "lat": np.arange(n_lat), "lon": np.arange(500)}
    x = xr.DataArray(values.rechunk(chunks), coords, name="sst")
    index = xr.DataArray(modes[:, 1] + rng.standard_normal(STEPS), {"time": coords["time"]})
    return x.where((x.lon + x.lat) % 100 >= 30), index


def from_store(path):
    x = xr.open_zarr(path, consolidated=False).sst
    return seconds(lambda: sdrx.fit(x, method="pca", dim="time"), 2)


def main():
    x, y = field(400)
    x = x.compute()
    table(f"600 x 200,000 in memory ({x.nbytes / 1e6:.0f} MB)", "call", "seconds", "extra MB")
    calls = {m: lambda m=m: x.sdr.fit(y, method=m) for m in ("pca", "sir", "pls")}
    if xeofs := peer("xeofs"):
        calls["xeofs EOF"] = lambda: xeofs.single.EOF(n_modes=2).fit(x, "time")
    for name, call in calls.items():
        row(name, seconds(call), allocated(call))
    del calls
    table("pca from Zarr", "features", "chunks", "seconds", "peak resident MB")
    for chunks in ((STEPS, 20, 500), (50, 100, 500)):
        for n_lat in (400, 4000):
            with tempfile.TemporaryDirectory() as folder:
                field(n_lat)[0].chunk(dict(zip(x.dims, chunks, strict=True))).to_zarr(
                    path := f"{folder}/x.zarr", consolidated=False
                )
                row(n_lat * 500, chunks, *isolated(from_store, path))
