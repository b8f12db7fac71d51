"""`by=` against loops over its peers and over `sdrx.fit`, and on a million cells from Zarr."""

import tempfile
import time
from pathlib import Path

import numpy as np
import xarray as xr
from scipy.signal import lfilter

import sdrx
from sdrx.model.bundles import leaves
from tests.benchmarks.harness import isolated, peer, row, seconds, table
from tests.engine.processes import repeated_store

ROWS, FEATURES = 480, 8
DIMS = ("cell", "time", "driver")
# A loop is timed on so many cells, and scaled up.
LOOPED = 500


def series(count, persistence=0.0):
    values = np.random.default_rng(0).standard_normal((count, ROWS, FEATURES + 1))
    values = lfilter([1], [1, -persistence], values, axis=1) if persistence else values
    x = xr.DataArray(np.ascontiguousarray(values[..., 1:]), dims=DIMS)
    return x, x[..., 0] + values[..., 0]


def looped(fit, x, y, most=LOOPED):
    """The seconds that a loop over every cell would take."""
    count = min(most, len(y))
    return seconds(lambda: [fit(x[i], y[i]) for i in range(count)], 2) * len(y) / count


def against_peers(cells):
    table(
        f"{cells:,} cells of {ROWS} x {FEATURES}, in seconds",
        *("method", "autocorrelation", "by", "peer's loop", "times as fast", "sdrx.fit loop"),
        "predict",
    )
    statsmodels = peer("statsmodels.regression.dimred")
    sklearn = peer("sklearn.cross_decomposition")

    def sliced(x, y):
        return statsmodels.SlicedInverseReg(y, x).fit(slice_n=ROWS // 10)

    def partial(x, y):
        return sklearn.PLSRegression(3).fit(x, y)

    cases = {
        "sir": ({"method": "sir"}, statsmodels and sliced),
        "pls, 3 components": ({"method": "pls", "n_components": 3}, sklearn and partial),
        "pls, choosing them": ({"method": "pls"}, sklearn and partial),
    }
    for persistence in 0.0, 0.5, 0.8:
        x, y = series(cells, persistence)
        for name, (options, other) in cases.items():
            models = []

            def grouped(x=x, y=y, options=options, models=models):
                models[:] = [sdrx.fit(x, y, by="cell", **options)]

            ours = seconds(grouped, 3)
            theirs = looped(other, x.values, y.values) if other else np.nan
            plain = looped(lambda x, y, options=options: sdrx.fit(x, y, **options), x, y, 50)
            predict = seconds(lambda m=models[0], x=x: m.predict(x), 1) if models[0].link else ""
            row(name, persistence, ours, theirs, theirs / ours, plain, predict)


def other_methods(cells):
    table(f"{cells:,} cells, in seconds", "method", "by", "sdrx.fit loop")
    x, y = series(cells)
    for method in "save", "ols", "pcr", "phd", "pfc":
        ours = seconds(lambda method=method: sdrx.fit(x, y, by="cell", method=method), 1)
        row(method, ours, looped(lambda x, y, m=method: sdrx.fit(x, y, method=m), x, y, 100))


def sharing_x(cells, features):
    table("Groups that share x, with pls, in seconds", "x", "groups", "by", "sdrx.fit loop")
    rng = np.random.default_rng(0)
    for width, count in (FEATURES, cells), (features, 6):
        x = xr.DataArray(rng.standard_normal((ROWS, width)), dims=DIMS[1:])
        y = xr.DataArray(rng.standard_normal((count, ROWS)) + x.values[:, 0], dims=DIMS[:2])
        ours = seconds(lambda x=x, y=y: sdrx.fit(x, y, by="cell", method="pls"), 1)
        plain = looped(lambda _, y, x=x: sdrx.fit(x, y, method="pls"), y, y, 6)
        row(f"{ROWS} x {width:,}", count, ours, plain)


def from_store(path, cells, method):
    """The seconds of a fit to the first cells of a store, and the megabytes of its results."""
    data, start = (
        xr.open_zarr(path, consolidated=False).isel(cell=slice(cells)),
        time.perf_counter(),
    )
    model = sdrx.fit(data.x, data.y, by="cell", method=method)
    taken = time.perf_counter() - start
    arrays = [leaf for own in model._store.bundles for leaf in (own.numbers, *leaves(own.tree))]
    return taken, sum(getattr(array, "nbytes", 0) for array in arrays) / 1e6


def stored(cells):
    columns = "cells", "seconds", "microseconds a cell", "results, MB", "peak beyond them, MB"
    table(f"Cells of {ROWS} x {FEATURES} in single precision, from Zarr", "method", *columns)
    x, y = (own.values.astype("f4") for own in series(min(cells, 2000)))
    with tempfile.TemporaryDirectory() as folder:
        path = str(Path(folder) / "cells.zarr")
        repeated_store(path, x, y, -(-cells // len(x)), DIMS)
        for method in "sir", "pls":
            for count in cells // 4, cells:
                (taken, results), peak = isolated(from_store, path, count, method)
                row(method, count, taken, taken / count * 1e6, results, peak - results)


def main(cells=20_000, features=64_800, in_store=1_000_000):
    """The store's chunks are links to one, so it is small, and the disk's speed plays no part."""
    sdrx.fit(np.eye(50, 3), np.arange(50.0), method="pls")  # pays for the imports
    against_peers(cells)
    other_methods(cells)
    sharing_x(cells, features)
    stored(in_store)
