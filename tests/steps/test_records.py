"""The time steps on awkward records: unsorted, sparse, seasonal, old, and forecasts by lead."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import sdrx
from sdrx.steps import Anomalies, Detrend, Lags
from tests.benchmarks.harness import allocated
from tests.steps.test_time_steps import PLS, STEPS, baseline, by_hand, close, lagged, record
from tests.support import Counted

BOTH = {"steps": STEPS, "y_steps": STEPS[:2], **PLS}


def test_unsorted_x_learns_only_from_the_years_of_y():
    x, y = record()
    model = sdrx.fit(x[np.random.default_rng(0).permutation(144)], y[30:100], **BOTH)
    train = slice(30, 100)
    plain = sdrx.fit(by_hand(x, train), (y - baseline(y, train))[train], **PLS)
    close(model.directions, plain.directions)


def test_a_lag_stays_one_month_when_most_months_are_absent():
    x, y = record(600)
    kept = x[np.random.default_rng(0).random(600) < 0.35]
    expected = sdrx.fit(lagged(kept.reindex_like(x), (0, 1)).dropna("time"), y, **PLS)
    close(sdrx.fit(kept, y, steps=[Lags([0, 1])], **PLS).directions, expected.directions)


@pytest.mark.parametrize("lag", [24, 48])
def test_long_lags_of_a_record_of_winters(lag):
    x, y = record(360)
    winter = x.time.dt.season == "DJF"
    model = sdrx.fit(x[winter], y, steps=[Lags([0, lag])], **PLS)
    close(model.directions, sdrx.fit(lagged(x, (0, lag)), y[winter], **PLS).directions)


def test_a_forecast_needs_only_the_months_of_its_lags():
    x, y = record()
    model = sdrx.fit(x, y, steps=[Lags([0, 1, 12])], **PLS)
    for last in range(-12, 0):
        close(model.predict(x[[last - 12, last - 1, last]])[-1], model.predict(x)[last])


def test_lags_reach_into_months_that_have_no_weight():
    x, y = record(360)
    january, options = y.time.dt.month == 1, {"steps": [Anomalies(), Lags([0, 3])], **PLS}
    model = sdrx.fit(x, y, sample_weight=1.0 * january, **options)
    close(model.predict(x)[3:], sdrx.fit(x, y.where(january), **options).predict(x)[3:])


def test_nanoseconds_of_three_centuries_ago():
    x, y = record()
    time = np.arange("1690-01", "1702-01", dtype="M8[M]").astype("M8[ns]")
    old = sdrx.fit(x.assign_coords(time=time), y.assign_coords(time=time), **BOTH)
    close(old.directions, sdrx.fit(x, y, **BOTH).directions, 1e-3)


def test_a_seasonal_cycle_through_zero_leaves_nothing():
    x, y = record()
    with pytest.raises(sdrx.InputError, match="y is constant"):
        sdrx.fit(x, y.copy(data=np.arange(144) % 12 / 7), **BOTH)


def hindcasts(leads):
    """x and y by start and lead. They share nothing but the seasons."""
    pair = record()[0], record(seed=3)[1]
    shifted = ([own.shift(time=-lead)[:-3] for lead in range(3)] for own in pair)
    return (xr.concat(own, leads).transpose("time", ...) for own in shifted)


@pytest.mark.parametrize("stacked", [False, True])
@pytest.mark.parametrize(
    "leads",
    [pd.Index([0, 1, 2], name="lead"), pd.to_timedelta([0, 30, 60], "D").rename("step")],
    ids=["named", "durations"],
)
def test_each_lead_has_its_own_anomalies(leads, stacked, tmp_path):
    x, y = hindcasts(leads)
    dims, steps = ["time", leads.name], {"steps": [Anomalies()], "y_steps": [Anomalies()]}
    left = [own.groupby("time.month") - own.groupby("time.month").mean() for own in (x, y)]
    expected = sdrx.fit(*left, **PLS | {"dim": dims}).predict(left[0]) + y - left[1]
    data = [own.stack(run=dims) if stacked else own for own in (x, y)]
    sdrx.fit(*data, **steps, **PLS | {"dim": "run" if stacked else dims}).save(tmp_path / "m.nc")
    model, one = sdrx.load(tmp_path / "m.nc"), {leads.name: 1}
    np.testing.assert_allclose(model.predict(x), expected)
    np.testing.assert_allclose(model.predict(x.isel(one)), expected.isel(one))
    with pytest.raises(sdrx.InputError, match=f"for each '{leads.name}'. Give x that coordinate"):
        model.predict(x.isel(one, drop=True))


def test_the_seasons_of_hindcasts_are_not_skill():
    x, y = hindcasts(pd.Index([0, 1, 2], name="lead"))
    assert sdrx.cross_validate(x, y, **BOTH | {"dim": ["time", "lead"]}).pooled_score < 0.05


def test_the_time_since_one_start_is_not_a_lead():
    x, y = record()
    run = x.assign_coords(forecast_period=x.time - x.time[0].values)
    close(sdrx.fit(run, y, **BOTH).directions, sdrx.fit(x, y, **BOTH).directions)


def test_the_summary_says_how_long_a_lag_is_without_dates():
    x, y = (own.assign_coords(time=5 * np.arange(144)) for own in record())
    assert "One lag is 5 along 'time'." in sdrx.fit(x, y, steps=[Lags([1])], **PLS).notes


def test_new_data_without_samples_is_refused():
    x, y = record()
    with pytest.raises(sdrx.InputError, match="no samples"):
        sdrx.fit(x, y, **BOTH).predict(x[:0])


def test_the_steps_read_chunks_once_more_and_their_graph_grows_with_the_chunks():
    tasks = []
    for months in (120, 480):
        x, y = record(months)
        plain, stepped = Counted(x.values), Counted(x.values)
        sdrx.fit(x.copy(data=plain.chunked((24, 3, 4))), y, **PLS)
        model = sdrx.fit(lazy := x.copy(data=stepped.chunked((24, 3, 4))), y, **BOTH)
        tasks.append(len(model.predict(lazy).data.dask))
        assert stepped.reads <= plain.reads + 1
    assert tasks[1] < 4.5 * tasks[0]


def test_sums_by_day_stay_small_in_short_chunks():
    time = pd.date_range("2001", periods=3 * 365, name="time")
    x = xr.DataArray(np.random.default_rng(0).random((len(time), 200)), [time, ("a", range(200))])
    options = {"steps": [Anomalies("dayofyear"), Detrend()], "method": "pca", "dim": "time"}
    sdrx.fit(x[:, :2].chunk(), **options)
    assert allocated(lambda: sdrx.fit(x.chunk(time=30), **options)) < 12 * x.nbytes / 1e6
