"""`by=` with steps in time, and with gaps to fill."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import sdrx
from sdrx.model import grouped_applying
from sdrx.steps import Anomalies, Detrend, Lags
from tests.support import Counted

OPTIONS = {
    "dim": "time",
    "method": "pls",
    "missing": "fill",
    "steps": [Anomalies("month"), Detrend(), Lags([0, 3])],
    "y_steps": [Anomalies("month")],
}


@pytest.fixture(scope="module")
def forecast():
    rng = np.random.default_rng(0)
    time = pd.date_range("1990", periods=150, freq="MS")
    coords = {"time": time, "lat": [0.0, 5.0], "lon": [0.0, 5.0, 10.0]}
    sst = xr.DataArray(rng.standard_normal((150, 2, 3)), coords, name="sst")
    index = sst[:, 0, 0].drop_vars(["lat", "lon"]).shift(time=3) + np.cos(sst.time.dt.month)
    leads = pd.Index([1, 2, 3], name="lead")
    y = xr.concat([index.shift(time=-lead) for lead in leads], leads).rename("nino")
    y = y + 0.2 * rng.standard_normal(y.shape)
    return sst.where(rng.random(sst.shape) > 0.03), y[:, 6:]


def test_a_forecast_by_lead(forecast, tmp_path, monkeypatch):
    sst, y = forecast
    sst.sdr.fit(y, by="lead", **OPTIONS).save(tmp_path / "model.nc")
    model = sdrx.load(tmp_path / "model.nc")
    found = model.predict_interval(sst)
    for lead in 1, 3:
        plain = sdrx.fit(sst, y.sel(lead=lead, drop=True), **OPTIONS)
        xr.testing.assert_allclose(found.sel(lead=lead, drop=True), plain.predict_interval(sst))
        patterns = model.patterns.sel(lead=lead, drop=True).dropna("component")
        xr.testing.assert_allclose(patterns, plain.patterns)
    for few in 32, 0:
        monkeypatch.setattr(grouped_applying, "_FEW_GROUPS", few)
        counted = Counted(sst.values)
        lazy = model.predict_interval(sst.copy(data=counted.chunked((50, 2, 3))))
        assert counted.reads == 0
        xr.testing.assert_allclose(lazy.compute(), found)
        assert counted.reads == 1


def test_lags_reach_across_groups_along_time(forecast):
    sst, y = forecast[0].fillna(0), forecast[1].sel(lead=3, drop=True)
    options = {"dim": "time", "method": "ols", "steps": [Lags([0, 3])]}
    model = sdrx.fit(sst, y, by="time.season", **options)
    plain = sdrx.fit(sst, y.where(y.time.dt.season == "DJF"), **options)
    xr.testing.assert_allclose(model.sel(season="DJF").coefficients, plain.coefficients)
    winter, found = sst.time.dt.season == "DJF", model.predict(sst)
    xr.testing.assert_allclose(found[winter], plain.predict(sst)[winter])
    xr.testing.assert_allclose(model.predict(sst.chunk(time=40)).compute(), found)
    skill = sdrx.cross_validate(sst, y, by="time.season", predictions=True, **options)
    assert (skill.status == "ok").all()
    assert abs(skill.prediction.squeeze() - y).where(winter).count() == plain.n_samples
