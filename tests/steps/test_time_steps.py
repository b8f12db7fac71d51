"""Anomalies, Detrend and Lags equal the same work done by hand in xarray."""

import pickle

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
import xarray as xr

import sdrx
from sdrx.sklearn import SDR
from sdrx.steps import Anomalies, Detrend, Lags, Splines

STEPS = [Anomalies("month"), Detrend(), Lags([0, 3, 6])]
PLS = {"method": "pls", "n_components": 2, "dim": "time"}


def record(months=144, calendar="standard", shape=(3, 4), seed=0):
    """A seasonal, warming, persistent field, and a seasonal y that follows it three months on."""
    rng = np.random.default_rng(seed)
    time = xr.date_range("1990-01-01", periods=months, freq="MS", calendar=calendar)
    noise = rng.standard_normal((months, *shape))
    for t in range(1, months):
        noise[t] += 0.5 * noise[t - 1]
    cycle, years = np.sin(np.arange(months) * np.pi / 6), np.arange(months) / 12
    values = 290 + noise + np.multiply.outer(4 * cycle + 0.3 * years, rng.uniform(1, 2, shape))
    coords = {"time": time, "lat": np.arange(shape[0]) * 5.0, "lon": np.arange(shape[1]) * 9.0}
    x = xr.DataArray(values, coords, name="sst")
    y = np.roll(noise[:, 0, 0], 3) + 0.3 * rng.standard_normal(months) + 5 * cycle + 0.2 * years
    return x, xr.DataArray(y + 20, {"time": time}, name="rain")


def baseline(data, train):
    """The seasonal means and then the trend of the training times, at every time."""
    means = data.isel(time=train).groupby("time.month").mean()
    seasonal = means.sel(month=data.time.dt.month).drop_vars("month")
    line = (data - seasonal).isel(time=train).polyfit("time", 1).polyfit_coefficients
    return seasonal + xr.polyval(data.time, line)


def lagged(data, lags=(0, 3, 6)):
    shifted = xr.concat([data.shift(time=lag) for lag in lags], pd.Index(lags, name="lag"))
    return shifted.isel(time=slice(max(lags), None))


def by_hand(x, train=slice(None)):
    return lagged(x - baseline(x, train))


def close(a, b, tolerance=1e-7):
    xr.testing.assert_allclose(a, b.transpose(*a.dims), rtol=0, atol=tolerance)


@pytest.mark.parametrize("calendar", ["standard", "noleap", "360_day"])
@pytest.mark.parametrize("shape", [(3, 4), (10, 20)], ids=["tall", "wide"])
def test_a_fit_and_its_forecast_equal_the_work_by_hand(calendar, shape):
    x, y = record(calendar=calendar, shape=shape)
    train = slice(0, 120)
    model = sdrx.fit(x[train], y, steps=STEPS, y_steps=STEPS[:2], **PLS)
    plain = sdrx.fit(by_hand(x, train)[:, :114], y - baseline(y, train), **PLS)
    assert model.patterns.dims == ("lag", "lat", "lon", "component")
    close(model.patterns, plain.patterns)
    expected = plain.predict(by_hand(x, train)) + baseline(y, train)
    close(model.predict(x)[6:], expected)
    assert model.predict(x)[:6].isnull().all()
    assert model.n_samples == 114


@pytest.mark.parametrize("chunks", [{"time": 25}, {"lon": 2}, {"time": 40, "lat": 1}])
def test_chunked_data_gives_the_same_model_and_lazy_results(chunks):
    x, y = record()
    x = x.drop_isel(time=[50, 51])
    options = {"steps": STEPS, "y_steps": STEPS[:2], **PLS}
    model, lazy = sdrx.fit(x, y, **options), sdrx.fit(x.chunk(chunks), y.chunk(), **options)
    close(lazy.directions, model.directions)
    for name in ("transform", "predict", "predict_interval"):
        found = getattr(model, name)(x.chunk(chunks))
        assert found.chunks is not None
        close(found.compute(), getattr(model, name)(x))


def test_the_order_of_the_steps_is_kept():
    x, y = record()
    shifted = lagged(x, (1, 2)).reindex(time=x.time)
    line = xr.polyval(x.time, shifted.polyfit("time", 1).polyfit_coefficients)
    left = shifted - line
    expected = (left.groupby("time.month") - left.groupby("time.month").mean()).drop_vars("month")
    model = sdrx.fit(x, y, steps=[Lags([1, 2]), Detrend(), Anomalies()], **PLS)
    close(model.directions, sdrx.fit(expected, y, **PLS).directions)


def test_two_cycles_are_taken_out_in_turn():
    time = pd.date_range("2001-01-01", periods=24 * 28, freq="h", name="time", tz="Europe/Paris")
    x = pd.DataFrame(np.random.default_rng(0).standard_normal((len(time), 3)), time, list("abc"))
    left = x - x.groupby(time.hour).transform("mean")
    left -= left.groupby(time.day_of_week).transform("mean")
    model = sdrx.fit(x, method="pca", steps=[Anomalies("hour"), Anomalies("dayofweek")])
    np.testing.assert_allclose(model.transform(x), sdrx.fit(left, method="pca").transform(left))


@pytest.mark.parametrize("form", ["absent", "nan", "shuffled"])
def test_lags_never_reach_across_a_gap(form):
    x, y = record()
    holed = x.where(~x.time.isin(x.time[[40, 41]]))
    given = holed if form == "nan" else holed.dropna("time")
    if form == "shuffled":
        given = given[np.random.default_rng(0).permutation(len(given))]
    model = sdrx.fit(given, y, steps=[Lags([0, 3, 6])], **PLS)
    close(model.directions, sdrx.fit(lagged(holed).dropna("time"), y, **PLS).directions)
    assert model.n_samples == 144 - 6 - 6


def test_lags_reach_to_times_that_y_lacks():
    x, y = record()
    winter = y[y.time.dt.month == 1][1:]
    model = sdrx.fit(x, winter, steps=[Lags([1, 4])], **PLS)
    assert model.n_samples == 11
    close(model.directions, sdrx.fit(lagged(x, (1, 4)), winter, **PLS).directions)


@pytest.mark.parametrize("stacked", [False, True])
def test_lags_stay_within_a_member(stacked):
    members = [record(seed=seed) for seed in range(3)]
    x, y = (
        xr.concat(own, pd.Index([1, 2, 3], name="member")) for own in zip(*members, strict=True)
    )
    options = PLS | {"dim": ["member", "time"]}
    means = x.groupby("time.month").mean(["time", "member"])
    expected = sdrx.fit(lagged(x.groupby("time.month") - means), y, **options)
    if stacked:
        x, y = (own.stack(run=["member", "time"]) for own in (x, y))
        options["dim"] = "run"
    model = sdrx.fit(x, y, steps=[Anomalies(), Lags([0, 3, 6])], **options)
    close(model.directions, expected.directions)


@pytest.mark.parametrize(
    "time",
    [
        pd.date_range("1990-01-01", periods=144, freq="ME"),
        pd.period_range("1990-01", periods=144, freq="M"),
        pd.date_range("1990-03-01", periods=144, freq="D", tz="America/New_York"),
        pd.date_range("1990-01-01", periods=144, freq="s"),
        pd.date_range("1850-01-01", periods=144, freq="YS"),
        pd.Index(1990 + np.arange(144) / 12, dtype="float32"),
        pd.RangeIndex(144),
    ],
    ids=["month ends", "periods", "summer time", "seconds", "years", "decimal years", "numbers"],
)
def test_a_lag_is_one_step_of_any_record(time):
    x, y = (own.drop_vars("time") for own in record())
    expected = sdrx.fit(lagged(x, (0, 25)), y[25:], **PLS)
    x, y = (own.assign_coords(time=time) for own in (x, y))
    close(sdrx.fit(x, y, steps=[Lags([0, 25])], **PLS).directions, expected.directions)


def test_a_table_with_categories_and_weights():
    x, y = record()
    table = x.isel(lat=0, drop=True).to_pandas().add_prefix("at_")
    table["wind"], weight = np.where(table.iloc[:, 1].diff() > 0, "west", "east"), y * 0 + 1
    weight[::5] = 3
    steps = [Anomalies(), Lags([0, 3])]
    model = sdrx.fit(table, y.to_pandas(), method="ols", steps=steps, sample_weight=weight.values)
    numbers, month = table.drop(columns="wind"), table.index.month
    means = numbers.mul(weight.values, axis=0).groupby(month).transform("sum")
    left = numbers - means.div(weight.to_pandas().groupby(month).transform("sum"), axis=0)
    left["wind"] = table.wind
    both = left.join(left.shift(3).add_suffix("_3"))[3:]
    plain = sdrx.fit(both, y.to_pandas(), method="ols", sample_weight=weight.values[3:])
    np.testing.assert_allclose(model.predict(table)[3:], plain.predict(both))
    assert model.directions["wind"].dims == ("lag", "wind_level", "component")


def test_a_plain_array_is_lagged_in_the_order_of_its_rows():
    x = np.random.default_rng(0).standard_normal((200, 3))
    model = sdrx.fit(x, np.roll(x[:, 1], 2), method="ols", steps=[Lags([0, 2])])
    np.testing.assert_allclose(model.coefficients, [[0, 0, 0], [0, 1, 0]], atol=1e-9)
    np.testing.assert_allclose(model.predict(x[:9])[2:], x[:7, 1])


def test_masks_gaps_and_purely_seasonal_cells():
    x, y = record()
    x[:, 2, 3], x[:, 2, 2], x[17, 1, 1] = np.nan, 271.35 + np.arange(144) % 12 / 7, np.nan
    options = {"method": "sir", "missing": "drop_samples", "dim": "time"}
    for dtype in (float, np.float32):
        model = sdrx.fit(x.astype(dtype), y, steps=STEPS[:2], **options)
        assert model.directions[2, 3].isnull().all()
        assert (model.directions[2, 2] == 0).all()
        left = (x - baseline(x, slice(None))).round(9)
        close(model.directions, sdrx.fit(left, y, **options).directions, 1e-3)


def test_new_data_is_matched_by_label_on_any_calendar():
    x, y = record()
    model = sdrx.fit(x, y, steps=STEPS, y_steps=[Anomalies()], **PLS)
    expected = model.predict(x)
    close(model.predict(x.transpose().isel(lat=[2, 0, 1]))[6:], expected[6:])
    close(model.predict(x[[-7, -4, -1]])[-1], expected[-1])
    other = x.convert_calendar("noleap", use_cftime=True)
    np.testing.assert_allclose(model.predict(other), expected, atol=1e-2)
    seasonal = sdrx.fit(x, y, steps=STEPS[:2], y_steps=STEPS[:2], **PLS)
    close(seasonal.predict(x[-1]), seasonal.predict(x)[-1])


def test_intervals_and_probabilities_are_in_the_units_of_y():
    x, y = record(480)
    model = sdrx.fit(x[:240], y, steps=STEPS, y_steps=STEPS[:2], method="pls")
    lower, upper = model.predict_interval(x)[240:].T
    assert 0.83 < ((lower < y) & (y < upper)).mean() < 0.97
    assert (upper - lower).mean() < 0.25 * (y.quantile(0.95) - y.quantile(0.05))
    above = model.predict_proba(x, edges=[24])[240:, 1]
    assert ((above > 0.5) == (y > 24)).mean() > 0.95


def test_a_field_as_y():
    x, _ = record()
    y = record(seed=1)[0].rename("rain") + x.roll(time=3)
    y[:, 0, 0] = np.nan
    model = sdrx.fit(x, y, steps=STEPS, y_steps=STEPS[:2], **PLS)
    plain = sdrx.fit(by_hand(x), y - baseline(y, slice(None)), **PLS)
    close(model.predict(x)[6:], plain.predict(by_hand(x)) + baseline(y, slice(None)))


@pytest.mark.parametrize("name", ["model.nc", "model.zarr"])
def test_a_saved_model_forecasts_from_raw_data(tmp_path, name):
    x, y = record(calendar="noleap")
    model = sdrx.fit(x, y, steps=[*STEPS, Splines(2)], y_steps=STEPS[:2], **PLS)
    model.save(tmp_path / name)
    for loaded in (sdrx.load(tmp_path / name), pickle.loads(pickle.dumps(model))):
        xr.testing.assert_identical(loaded.predict_interval(x), model.predict_interval(x))
        assert "Lags(lags=(0, 3, 6))" in repr(loaded)


def test_selection_needs_only_its_own_features():
    x, y = record(360)
    model = sdrx.fit(x, y, method="ols", select=True, steps=STEPS, y_steps=STEPS[:2])
    assert model.selected.sum() == 1
    assert model.selected.sel(lag=3)[0, 0]
    close(model.predict(x[:, :1, :1]), model.predict(x))


def test_the_leap_day_borrows_from_the_day_before():
    time = pd.date_range("2001-01-01", "2004-12-31", name="time")
    x = pd.DataFrame(np.random.default_rng(0).standard_normal((len(time), 2)), time)
    x.iloc[-1] = x.iloc[-2]
    scores = sdrx.fit(x[:"2003"], method="pca", steps=[Anomalies("dayofyear")]).transform(x)
    np.testing.assert_allclose(scores[-1], scores[-2])


@pytest.mark.parametrize("role", ["x", "y"])
def test_a_code_for_missing_is_not_hidden_by_the_steps(role):
    data = dict(zip("xy", record(), strict=True))
    data[role][(20,) + (1, 1) * (role == "x")] = -999
    with pytest.raises(sdrx.InputError, match=f"{role} is -999 at time=1991-09-01"):
        sdrx.fit(**data, steps=STEPS, y_steps=STEPS[:2], **PLS)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x, y: sdrx.fit(x[:15], y, steps=[Anomalies()], **PLS), "only one training sample"),
        (lambda x, y: sdrx.fit(x, y, steps=[Lags([200])], **PLS), "No sample has all of the lags"),
        (lambda x, y: sdrx.fit(x, y, steps=[Splines(), Detrend()], **PLS), "before the others"),
        (lambda x, y: sdrx.fit(x, y, y_steps=[Lags([1])], **PLS), "y_steps takes"),
        (lambda x, y: sdrx.fit(x, y > 20, y_steps=[Detrend()], **PLS), "response of numbers"),
        (lambda x, y: sdrx.fit(x.values, y.values, steps=[Detrend()]), "needs the time"),
        (lambda x, y: sdrx.fit(x.values, y.values, steps=[Anomalies()]), "needs dates"),
        (lambda x, y: sdrx.fit(x.rename(lat="lag"), y, steps=[Lags([1])]), "called 'lag'"),
        (lambda x, y: sdrx.moments(x, y, methods=["sir"], steps=[Detrend()]), "need the rows"),
        (
            lambda x, y: sdrx.fit(x[[0, *range(50)]], steps=[Lags([1])], method="pca", dim="time"),
            "has several",
        ),
        (lambda x, y: Lags([0, -1]), "lags"),
        (lambda x, y: Anomalies("fortnight"), "period"),
    ],
)
def test_what_cannot_be_done_is_refused(call, message):
    with pytest.raises(sdrx.InputError, match=message):
        call(*record())


def test_new_data_that_the_steps_cannot_place_is_refused():
    x, y = record()
    model = sdrx.fit(x, y, steps=STEPS, **PLS)
    daily = x.assign_coords(time=pd.date_range("2001-01-01", periods=len(x)))
    cases = [(x.drop_vars("time"), "need the time"), (daily, "as frequent"), (x[-3:], "earlier")]
    for data, message in [*cases, (x[-1], "earlier")]:
        with pytest.raises(sdrx.InputError, match=message):
            model.predict(data)
    summer = sdrx.fit(x[x.time.dt.season == "JJA"], y, steps=[Anomalies()], **PLS)
    with pytest.raises(sdrx.InputError, match="no mean for month=1"):
        summer.predict(x)


def test_gaps_are_filled_from_the_anomalies():
    x, y = record(shape=(10, 20))
    x = x.where(x * 1e4 % 1 > 0.1)
    model = sdrx.fit(x, y, steps=STEPS, missing="fill", **PLS)
    plain = sdrx.fit(by_hand(x), y, missing="fill", **PLS)
    close(model.predict(x)[6:], plain.predict(by_hand(x)), 1e-6)
    assert model.predict(x)[:6].isnull().all()


def test_plots_show_the_anomalies_and_pair_dates_as_the_fit_did():
    x, y = record()
    expected = (y - baseline(y, slice(None)))[6:]
    y["time"] = y.time + np.timedelta64(14, "D")
    model = sdrx.fit(x, y, steps=STEPS, y_steps=STEPS[:2], align="month", **PLS)
    figure, ax = plt.subplots()
    model.plot.summary(x, y, components=1, ax=ax)
    np.testing.assert_allclose(np.sort(ax.collections[0].get_offsets()[:, 1]), np.sort(expected))
    plt.close(figure)


def test_the_estimator_follows_the_dates_of_a_table():
    x, y = (own.drop_isel(time=[50, 51]) for own in record())
    table, options = x.isel(lat=0).to_pandas().add_prefix("at_"), {"steps": STEPS}
    estimator = SDR("pls", 2, options).fit(table, y.values)
    model = sdrx.fit(table, y.values, method="pls", n_components=2, **options)
    np.testing.assert_allclose(estimator.predict(table), model.predict(table))
    assert estimator.score(table, y.values) > 0


def test_the_lagged_columns_of_a_table_keep_their_names():
    values = np.random.default_rng(0).standard_normal((60, 3))
    table = pd.DataFrame(values, pd.date_range("2000", periods=60), ["y", "rate", "wage"])
    model = sdrx.fit(table, "y", method="ols", steps=[Lags([0, 2])])
    assert list(model.basis.feature) == ["rate[lag=0]", "wage[lag=0]", "rate[lag=2]", "wage[lag=2]"]
