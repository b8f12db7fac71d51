"""A fit with Anomalies, Detrend and Lags, beside the same work by hand in xarray."""

import tempfile

import numpy as np
import pandas as pd
import xarray as xr

import sdrx
from sdrx.steps import Anomalies, Detrend, Lags
from tests.benchmarks.harness import allocated, row, seconds, table

LAGS = [0, 3, 6]
PLS = {"method": "pls", "n_components": 3, "dim": "time"}


def data(n, p, frequency):
    rng = np.random.default_rng(0)
    time = pd.date_range("1980", periods=n, freq=frequency, name="time")
    noise = rng.standard_normal((n, p), np.float32)
    x = noise + np.asarray(290 + np.sin(time.month) + np.arange(n) / n, np.float32)[:, None]
    y = np.roll(noise[:, 0], 3) + rng.standard_normal(n)
    return xr.DataArray(x, {"time": time}, ("time", "cell"), "x"), xr.DataArray(y, [time])


def with_steps(x, y):
    return sdrx.fit(x, y, steps=[Anomalies(), Detrend(), Lags(LAGS)], **PLS)


def by_hand(x, y):
    """The means and the trend are computed once, so that the fit's passes do not repeat them."""
    means = x.groupby("time.month").mean().compute()
    # On the whole of a chunked array, this would make a task for every few samples.
    left = x.map_blocks(lambda part: part - means.sel(month=part.time.dt.month).values, template=x)
    line = left.polyfit("time", 1).polyfit_coefficients.compute()
    left = left - xr.polyval(
        x.time.drop_vars("time").chunk(x.chunks[0][0]) if x.chunks else x.time, line
    )
    lagged = xr.concat([left.shift(time=lag) for lag in LAGS], pd.Index(LAGS, name="lag"))
    return sdrx.fit(lagged.isel(time=slice(max(LAGS), None)), y, **PLS)


def compare(n, p, frequency):
    x, y = data(n, p, frequency)
    title = f"pls at {n:,} x {p:,} ({x.nbytes / 1e6:.0f} MB, and three times that with lags)"
    table(title, "x", "work", "seconds", "extra MB", "largest difference in the patterns")
    expected = with_steps(x, y).patterns
    with tempfile.TemporaryDirectory() as folder:
        x.chunk(time=-(-n // 8)).to_zarr(folder, consolidated=False)
        stored = xr.open_zarr(folder, consolidated=False).x
        for source, values in {"in memory": x, "Zarr": stored}.items():
            for work in (with_steps, by_hand):

                def call(work=work, values=values):
                    return work(values, y)

                difference = float(abs(call().patterns - expected).max())
                row(source, work.__name__, seconds(call, 2), allocated(call), difference)


def main(shapes=((480, 64_800, "MS"), (200_000, 100, "h"))):
    for shape in shapes:
        compare(*shape)
