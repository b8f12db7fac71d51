"""Fits from 2 GB of Parquet files through a Dask DataFrame, and the cost of checking values."""

import tempfile
from unittest import mock

import dask.dataframe as dd
import numpy as np
import pandas as pd
import xarray as xr

import sdrx
from tests.benchmarks.harness import isolated, row, seconds, table


def write(folder, files, rows, columns=50):
    rng = np.random.default_rng(0)
    for i in range(files):
        frame = pd.DataFrame(rng.standard_normal((rows, columns))).add_prefix("x")
        frame["y"] = frame.x0 + frame.x1**2 + rng.standard_normal(rows)
        frame.to_parquet(f"{folder}/{i:03}.parquet", index=False)


def timed(folder, what):
    if what == "sum":
        return seconds(lambda: dd.read_parquet(folder).sum().compute(), 3, 12)
    return seconds(lambda: sdrx.fit(dd.read_parquet(folder), "y", method=what), 3, 12)


def without_checks(function):
    """The time with no search for extremes, and so for codes."""
    with (
        mock.patch("sdrx.numerics.moments.far_bounds", lambda x, _: np.zeros((2, x.shape[1]))),
        mock.patch("sdrx.data.scan.suspects", lambda *_: np.zeros(0, int)),
    ):
        return seconds(function, 9)


def checks(rows):
    table(f"Checks on {rows} x 50 clean values", "x", "method", "seconds", "without", "ratio")
    normal = np.random.default_rng(0).standard_normal((rows, 50))
    y = normal[:, 0] + normal[:, 1] ** 2
    plain = xr.DataArray(normal, dims=("sample", "feature"))
    skewed = np.exp(normal)
    cases = {
        "normal": (plain, plain),
        "lognormal": (skewed, skewed),
        "with a valid_range": (plain.assign_attrs(valid_range=[-50, 50]), plain),
    }
    for name, (x, bare) in cases.items():
        for method in "sir", "dr":
            checked = seconds(lambda x=x, m=method: sdrx.fit(x, y, method=m), 9)
            base = without_checks(lambda x=bare, m=method: sdrx.fit(x, y, method=m))
            row(name, method, checked, base, checked / base)


def main(files=50, rows=100_000):
    with tempfile.TemporaryDirectory() as folder:
        write(folder, files, rows)
        title = f"{files * rows} x 51 float64 in Parquet"
        table(title, "call", "seconds", "against the sum", "peak resident MB")
        found = {what: isolated(timed, folder, what) for what in ("sum", "pls", "sir", "dr")}
        for what, (time, peak) in found.items():
            row(what, time, time / found["sum"][0], round(peak))
    checks(10 * rows)
