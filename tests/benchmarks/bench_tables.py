"""Fits from 2 GB of Parquet files through a Dask DataFrame, and the cost of checking values."""

import tempfile
from functools import partial
from unittest import mock

import dask.dataframe as dd
import numpy as np
import pandas as pd
import xarray as xr

import sdrx
from tests.benchmarks.harness import in_turns, isolated, row, table


def write(folder, files, rows, columns=50, decimals=None):
    """With `decimals`, values are rounded as measurements are, and Parquet stores a dictionary."""
    rng = np.random.default_rng(0)
    for i in range(files):
        frame = pd.DataFrame(rng.standard_normal((rows, columns))).add_prefix("x")
        frame["y"] = frame.x0 + frame.x1**2 + rng.standard_normal(rows)
        frame = frame if decimals is None else (10 * frame + 280).round(decimals)
        frame.to_parquet(f"{folder}/{i:03}.parquet", index=False)


def call(folder, what, times=1):
    for _ in range(times):
        frame = dd.read_parquet(folder)
        if what == "sum":
            frame.sum().compute()
        else:
            sdrx.fit(frame, "y", method=what)


def parquet(files, rows, decimals):
    with tempfile.TemporaryDirectory() as folder:
        write(folder, files, rows, decimals=decimals)
        title = f"{files * rows} x 51 float64 in Parquet" + ", rounded" * (decimals is not None)
        table(title, "call", "seconds", "against the sum", "peak resident MB")
        calls = {what: partial(call, folder, what) for what in ("sum", "sir", "dr", "pls")}
        for what, (time, ratio) in in_turns(calls, rounds=11).items():
            row(what, time, ratio, round(isolated(call, folder, what, 3)[1]))


def without_checks(x, y, method):
    """A fit with no search for extremes, and so for codes."""
    no_bounds = np.zeros((2, x.shape[1]))
    with (
        mock.patch("sdrx.numerics.accumulation.far_bounds", lambda *_: no_bounds),
        mock.patch("sdrx.data.scan.suspects", lambda *_: np.zeros(0, int)),
    ):
        sdrx.fit(x, y, method=method)


def checks(rows):
    table(f"Checks on {rows} x 50 clean values", "x", "method", "seconds", "against none")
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
            calls = {
                "without": partial(without_checks, bare, y, method),
                "with": partial(sdrx.fit, x, y, method=method),
            }
            row(name, method, *in_turns(calls, rounds=41)["with"])


def main(files=50, rows=100_000):
    for decimals in None, 2:
        parquet(files, rows, decimals)
    checks(10 * rows)
