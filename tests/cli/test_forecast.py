"""The command line takes a forecaster's whole job, and gives the library's numbers."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import sdrx
from sdrx.steps import Anomalies, Detrend, Lags
from tests.cli.common import assert_refused, run
from tests.steps.test_time_steps import STEPS, record

WORDS = "--steps anomalies:month,detrend,lags:0:3:6 --y-steps anomalies --missing fill -m pls"
OPTIONS = {"steps": STEPS, "y_steps": [Anomalies()], "missing": "fill", "method": "pls"}


def test_a_forecast_by_lead(capsys):
    x, y = record()
    x[20, 1, 1] = np.nan
    y = xr.concat([y.shift(time=-lead) for lead in (1, 2)], pd.Index([1, 2], name="lead"))
    xr.Dataset({"sst": x, "rain": y}).to_netcdf("data.nc")
    run(f"fit data.nc -y rain --by lead {WORDS} -o model.nc")
    run("predict model.nc data.nc --result interval -o forecast.nc")
    expected = sdrx.fit(x, y, by="lead", **OPTIONS).predict_interval(x)
    xr.testing.assert_allclose(xr.load_dataset("forecast.nc").interval, expected)
    run(f"cv data.nc -y rain --by lead {WORDS} -o held_out.csv")
    found = sdrx.cross_validate(x, y, by="lead", predictions=True, **OPTIONS)
    assert f"{found.pooled_score.sel(lead=2).item():.4f}" in capsys.readouterr().out
    table = pd.read_csv("held_out.csv")
    np.testing.assert_allclose(table.prediction, found.prediction.values.ravel())


@pytest.mark.parametrize("by", ["site", "date.quarter"])
@pytest.mark.parametrize("kind", ["csv", "parquet"])
def test_groups_of_a_table(by, kind):
    rng = np.random.default_rng(0)
    dates = pd.date_range("2001", periods=120, freq="MS", name="date")
    table = pd.DataFrame(rng.standard_normal((240, 2)), dates.repeat(2), ["a", "b"])
    table = table.assign(site=["north", "south"] * 120, y=table.a + rng.standard_normal(240))
    getattr(table.reset_index(), f"to_{kind}")(f"data.{kind}", index=False)
    words, steps = ("lags:0:1", [Lags([0, 1])]) if by == "site" else ("detrend", [Detrend()])
    run(f"fit data.{kind} -y y -x a -x b --by {by} --steps {words} -m ols -o model.nc")
    run(f"predict model.nc data.{kind} -o predicted.csv")
    x = table[["a", "b"] + ["site"] * (by == "site")]
    expected = sdrx.fit(x, table.y, by=by, steps=steps, method="ols").predict(x)
    np.testing.assert_allclose(pd.read_csv("predicted.csv").prediction, expected)


def test_groups_that_a_variable_gives():
    x, y = record()
    data = xr.Dataset({"sst": x, "rain": y, "phase": ("time", np.arange(len(x)) // 12 % 2)})
    data.to_netcdf("data.nc")
    run("fit data.nc -y rain --by phase -m pls -o model.nc")
    run("transform model.nc data.nc -o scores.nc")
    x = x.assign_coords(phase=data.phase)
    expected = sdrx.fit(x, y, by="phase", method="pls").transform(x)
    np.testing.assert_allclose(xr.load_dataset("scores.nc").scores, expected)


def test_weights_on_the_cells_of_y():
    x, y = record()[0], record(seed=1)[0].rename("rain")
    area = (1 + y.lat).rename("area")
    xr.Dataset({"sst": x, "rain": y, "area": area}).to_netcdf("data.nc")
    run("fit data.nc -y rain --dim time --response-weight area -m mca -o model.nc")
    expected = sdrx.fit(x, y, dim="time", response_weight=area, method="mca")
    xr.testing.assert_allclose(sdrx.load("model.nc").patterns.sst, expected.patterns)


@pytest.mark.parametrize(
    ("steps", "message"), [("lags", "lags must list"), ("lags:x", "lags"), ("smooth", "expected")]
)
def test_steps_that_cannot_be_understood(steps, message, capsys):
    assert_refused(f"fit data.nc -y rain --steps {steps} -o model.nc", message, capsys, status=2)
