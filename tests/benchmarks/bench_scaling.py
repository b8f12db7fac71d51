"""The kernel-block methods from 1e4 to 1e6 rows, in chunks that are made as they are read."""

import time

import dask.array as da
import numpy as np

import sdrx
from tests.benchmarks.harness import isolated, row, table
from tests.reference.models import error

METHODS = ["opg", "mave", "cve", "kdr", "gkdr", "lsr", "contour"]


def product(n, p):
    """The model `product`, lazily."""
    rng, rows = da.random.default_rng(0), min(n // 4, 10**5)
    x = rng.standard_normal((n, p), chunks=(rows, p))
    return x, x[:, 0] * (x[:, 0] + x[:, 1] + 1) + rng.standard_normal(n, chunks=rows) / 2


def timed(method, n):
    sdrx.fit(*product(400, 10), method=method)
    x, y = product(n, 10)
    start = time.perf_counter()
    model = sdrx.fit(x, y, method=method, n_components=2)
    return time.perf_counter() - start, error(model.basis.values, np.eye(10, 2))


def main(sizes=(10**4, 10**5, 10**6), methods=METHODS):
    table("`product` with p = 10, chunked", "method", "n", "seconds", "error", "peak resident MB")
    for method in methods:
        for n in sizes:
            result, peak = isolated(timed, method, n)
            row(method, n, *result, round(peak))
