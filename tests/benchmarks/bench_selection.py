"""`select=True`: its error beside LassoSIR, on dense truths, on noise, and on a very wide store."""

import tempfile
import time
import warnings

import dask.array as da
import numpy as np
import xarray as xr
from scipy.stats import gmean
from threadpoolctl import threadpool_limits

import sdrx
from tests.benchmarks.harness import isolated, row, table
from tests.benchmarks.r_peers import run_peer
from tests.reference import models, more_models, sparse
from tests.reference.dependent import KINDS, fitted

SEEDS, ACTIVE = range(5), [11, 4_000, 9_999, 20_001, 33_333, 49_000]


def error(X, y, truth, select=True):
    model = sdrx.fit(X, y, method="mave", n_components=truth.shape[1], select=select)
    return sdrx.subspace_distance(model, truth) if model.selected.any() else 1.0


def timed(X, y, truth):
    start = time.process_time()
    return error(X, y, truth), time.process_time() - start


def sparse_models():
    table(
        "Six features of many, geometric means",
        "n x p",
        "error",
        "seconds",
        "LassoSIR's error",
        "its seconds",
    )
    every = []
    for n, p in sparse.SIZES:
        cases = []
        for name in sparse.LINKS:
            with threadpool_limits(1):
                ours = np.mean([timed(*sparse.draw(name, seed, n, p)) for seed in SEEDS], axis=0)
            theirs = run_peer("lassosir", *sparse.draw(name, 0, n, p)) or (np.nan, np.nan)
            cases.append([*ours, *theirs])
        row(f"{n} x {p}", *gmean(cases))
        every += cases
    row("all", *gmean(every))


def dense_models():
    ratios = {}
    for module in (models, more_models):
        for name in module.MODELS:
            draws = [module.draw(name, seed) for seed in SEEDS]
            ratios[name] = sum(error(*d) for d in draws) / sum(error(*d, False) for d in draws)
    table("Error with select over that without", "models", "median", "worst", "which")
    row(
        len(ratios),
        np.median([*ratios.values()]),
        max(ratios.values()),
        max(ratios, key=ratios.get),
    )


def noise():
    table("y is noise: the share of 20 draws that choose nothing", "data", "200 x 10", "200 x 300")
    for kind in ("independent", "heavy-tailed", "skewed", "autocorrelation 0.8"):
        shares = []
        for p in (10, 300):
            draws = (KINDS[kind](np.random.default_rng(seed), 200, p) for seed in range(20))
            fits = (fitted(sdrx.fit, x, y, method="mave", select=True) for x, _, y in draws)
            shares.append(np.mean([not model.selected.any() for model in fits]))
        row(kind, *shares)


def from_store(path):
    x = xr.open_zarr(path, consolidated=False).x
    index = x[:, ACTIVE].values.sum(axis=1) / np.sqrt(6)
    y = np.exp(index / 2) + 0.1 * np.random.default_rng(1).standard_normal(len(index))
    start = time.perf_counter()
    model = sdrx.fit(x, y, dim="case", method="mave", n_components=1, select=True)
    return time.perf_counter() - start, np.flatnonzero(model.selected).tolist()


def wide_store():
    table(
        "500 rows from Zarr, six active",
        "features",
        "seconds",
        "peak resident MB",
        "found",
        "false",
    )
    for p in (50_000, 200_000):
        with tempfile.TemporaryDirectory() as folder:
            x = da.random.default_rng(0).standard_normal((500, p), chunks=(500, 5000), dtype="f4")
            xr.Dataset({"x": (("case", "cell"), x)}).to_zarr(folder, mode="w", consolidated=False)
            (seconds, chosen), peak = isolated(from_store, folder)
        found = len(set(chosen) & set(ACTIVE))
        row(p, seconds, peak, found, len(chosen) - found)


def main():
    warnings.simplefilter("ignore", sdrx.SDRWarning)
    for part in (sparse_models, dense_models, noise, wide_store):
        part()
