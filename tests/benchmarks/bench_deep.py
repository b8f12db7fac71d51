"""The networks' accuracy and time, and the memory of learned reductions on a Zarr store."""

import tempfile
import time

import numpy as np
import xarray as xr

import sdrx
from tests.benchmarks.bench_store import write
from tests.benchmarks.harness import isolated, row, table
from tests.reference.digits import neighbour_accuracy
from tests.reference.models import draw, error

MEAN_MODELS = ["rational", "product", "four_directions", "cosine", "uniform_wave", "bowl"]


def measured(x, y, truth, **options):
    """One fit's error and seconds."""
    start = time.perf_counter()
    model = sdrx.fit(x, y, n_components=truth.shape[1], **options)
    seconds = time.perf_counter() - start
    return [error(model.basis.values, truth), seconds]


def averaged(name, seeds, size, **options):
    """The mean error and the median seconds."""
    runs = np.array([measured(*draw(name, seed, **size), **options) for seed in range(seeds)])
    return runs[:, 0].mean(), np.median(runs[:, 1])


def first_fit(n):
    return measured(*draw("product", 0, n=n), method="nnsdr")[1]


def from_store(path, method):
    """The seconds of a fit, and its error on 10,000 rows over the noise's variance."""
    data = xr.open_zarr(path, consolidated=False)
    start = time.perf_counter()
    model = sdrx.fit(data.x, data.y, method=method, n_components=2)
    seconds, some = time.perf_counter() - start, data.isel(case=slice(10_000)).load()
    return seconds, float(((model.predict(some.x) - some.y) ** 2).mean())


def main(seeds=5, n=3000, sizes=(400_000, 1_600_000), methods=("nnsdr", "dvsdr", "lsr")):
    columns = ["mave", "refine", "alternate", "worse / mave (target 1.5)", "refine seconds"]
    table(f"nnsdr: mean error at n = {n}", "model", *columns)
    for name in MEAN_MODELS:
        mave, _ = averaged(name, seeds, {"n": n}, method="mave")
        refine, seconds = averaged(name, seeds, {"n": n}, method="nnsdr")
        alternate, _ = averaged(name, seeds, {"n": n}, method="nnsdr", schedule="alternate")
        row(name, mave, refine, alternate, max(refine, alternate) / mave, seconds)

    table("nnsdr on product", "case", "result", "target")
    large = averaged("product", min(seeds, 3), {"n": 20_000, "p": 100}, method="nnsdr")
    row("error at n = 20,000, p = 100", large[0], "under 0.1")
    row("seconds for that", large[1], "")
    row(
        f"seconds at n = {n}, with JAX's import and compiling",
        isolated(first_fit, n)[0],
        "under 15",
    )

    columns = ["pca", "sir", "dvsdr", "gain in points (target 10)"]
    table("Digits: accuracy of 15 neighbours on two scores, a fifth labelled", "seed", *columns)
    for seed in range(seeds):
        pca, sir, dvsdr = (neighbour_accuracy(name, seed) for name in columns[:3])
        row(seed, pca, sir, dvsdr, 100 * (dvsdr - max(pca, sir)))

    columns = ["seconds", "squared error / noise", "peak resident MB"]
    table("From Zarr: 20 float32 features", "method", "n", *columns)
    with tempfile.TemporaryDirectory() as folder:
        for size in sizes:
            write(f"{folder}/{size}.zarr", size, 20)
        for method in methods:
            for size in sizes:
                results, peak = isolated(from_store, f"{folder}/{size}.zarr", method)
                row(method, f"{size:,}", *results, round(peak))
