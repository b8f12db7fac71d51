"""Samples whose labels are not a plain index, and y that was taken from x."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pytest
import xarray as xr

import sdrx
from tests.inputs.common import FIELD, INDEX, X, Y, fit

MONTHS = pd.date_range("1990", periods=300, freq="MS", name="time")
SST = FIELD.rename(case="time").assign_coords(time=MONTHS)
NINO = INDEX.rename(case="time").assign_coords(time=MONTHS)


def assert_paired(model, rows=slice(None), y=Y):
    expected = np.linalg.lstsq(np.c_[X, np.ones(300)][rows], y[rows])[0][:-1]
    np.testing.assert_allclose(model.coefficients.values.ravel(), expected, atol=1e-9)


def counted(first, units, **attrs):
    return "time", first, {"units": units, **attrs}


@pytest.mark.parametrize(
    "stamps",
    [
        MONTHS + pd.Timedelta(days=14, hours=12),
        (MONTHS + pd.offsets.MonthEnd()).tz_localize("Asia/Tokyo"),
        MONTHS.to_period("M"),
        MONTHS.date,
        xr.date_range("1990-01-30", periods=300, freq="30D", calendar="360_day", use_cftime=True),
        counted(np.arange(300) + 360.5, "months since 1960-01-01"),
    ],
)
def test_align_pairs_dates_in_the_same_month(stamps):
    y = NINO.assign_coords(time=stamps)[:23:-1]
    model = fit("ols", SST, y, align="month", sample_weight=xr.ones_like(y))
    assert_paired(model, slice(24, None))
    assert "paired by month" in model.summary()


def test_align_is_advised_but_never_guessed_and_works_everywhere():
    y = NINO.assign_coords(time=MONTHS + pd.Timedelta(hours=12))
    with pytest.raises(sdrx.InputError, match='align="month"'):
        fit("ols", SST, y)
    assert_paired(fit("ols", sdrx.moments(SST, y, methods="ols", align="day"), None))
    for function in sdrx.cross_validate, sdrx.select_dimension, sdrx.predictor_tests:
        found = function(SST, y, method="sir", align="day")
        xr.testing.assert_equal(found, function(SST, NINO, method="sir"))


def test_align_shares_a_coarser_y_and_refuses_a_finer_one():
    yearly = NINO.resample(time="YE").mean()
    assert_paired(fit("ols", SST, yearly, align="year"), y=np.repeat(yearly.values, 12))
    with pytest.raises(sdrx.InputError, match="more than one value in the year of 1990-02"):
        fit("ols", SST[::12], NINO, align="year")
    with pytest.raises(sdrx.InputError, match="Unknown align 'week'"):
        fit("ols", SST, NINO, align="week")
    with pytest.raises(sdrx.InputError, match="samples of x have none"):
        fit("ols", FIELD, INDEX, align="month")


@pytest.mark.parametrize(
    ("x", "y"),
    [
        ((0, 1, "months since 1960-01-01"), (0, 1, "months since 1962-01-01")),
        ((0, 1, "days since 2000-01-01"), (0, 24, "hours since 2000-01-25")),
        ((0, 1, "days since 1990-01-01"), None),
    ],
)
def test_undecoded_times_are_decoded(x, y):
    def times(start, step, units):
        return counted(start + step * np.arange(300.0), units)

    later = NINO.roll(time=-24).assign_coords(
        time=times(*y) if y else pd.date_range("1990-01-25", periods=300)
    )
    assert_paired(fit("ols", SST.assign_coords(time=times(*x)), later), slice(24, None))


def test_labels_in_other_units_are_refused():
    x, y = (a.assign_coords(time=counted(np.arange(300), u)) for a, u in ((SST, "s"), (NINO, "h")))
    with pytest.raises(sdrx.InputError, match="units 's' and 'h'"):
        fit("ols", x, y)


@pytest.mark.parametrize("indexed", [False, True])
def test_labels_in_another_coordinate(indexed):
    names = ("case", [f"site {i}" for i in range(300)])
    x, y = (a.drop_vars("case").assign_coords(site=names) for a in (FIELD, INDEX))
    if indexed:
        x, y = x.set_xindex("site"), y.set_xindex("site")
        x, y = x.assign_coords(height=("case", X[:, 0])), y.assign_coords(height=("case", Y))
    assert_paired(fit("ols", x, y[::-1]))
    assert_paired(fit("ols", x, y[:99:-1]), slice(100, None))
    series = pd.Series(Y, pd.Index(names[1], name="site"))[::-1]
    assert_paired(fit("ols", x, series, dim="case"))


def test_features_named_in_another_coordinate():
    x = xr.DataArray(X, {"name": ("station", list("abcdef"))}, ("case", "station"))
    model = fit("ols", x, Y, dim="case")
    np.testing.assert_allclose(model.predict(x[:, ::-1]), model.predict(x))


def test_a_default_index_against_a_filtered_one_is_ambiguous():
    kept = X[:, 0] > -1
    x, y = pd.DataFrame(X)[kept], pd.Series(Y)[kept]
    for a, b in (x, y.reset_index(drop=True)), (x.reset_index(drop=True), y):
        with pytest.raises(sdrx.InputError, match="ambiguous"):
            fit("ols", a, b)
        assert_paired(fit("ols", a, b.to_numpy()), kept)
    assert_paired(fit("ols", x, pd.Series(Y)), kept)


def test_a_plain_y_must_have_the_shape_of_the_samples():
    x, dim = xr.DataArray(X.reshape(150, 2, 6), dims=("time", "member", "f")), ["time", "member"]
    for y in Y, Y.reshape(150, 2), Y.reshape(150, 2, 1):
        assert_paired(fit("ols", x, y, dim=dim))
    for shape in (150, 4), (150, 3, 2):
        with pytest.raises(sdrx.InputError, match="Make it a DataArray"):
            fit("ols", x, np.ones(shape), dim=dim)


RNG = np.random.default_rng(0)
NOISE = pd.DataFrame({"a": RNG.normal(size=3000), "b": RNG.normal(size=3000)})
GRADES, SIZES = NOISE.assign(y=RNG.integers(0, 3, 3000)), NOISE.assign(y=RNG.normal(size=3000))


def predictors(x, y):
    return fit("sir", x, y).basis.feature.values.tolist()


@pytest.mark.parametrize(
    ("x", "make"),
    [
        (GRADES.assign(y=GRADES.y // 2).sort_values("y"), lambda x: x.y),
        (SIZES.assign(y=SIZES.y.where(SIZES.index > 2000)), lambda x: x.y),
        (GRADES, lambda x: x.y.astype(str)),
        (GRADES, lambda x: x.y.map({0: 5, 1: -1, 2: 2})),
        (GRADES.astype({"y": str}), lambda x: x.y.astype(int)),
        (SIZES, lambda x: x.y > 1),
        (SIZES, lambda x: pd.qcut(x.y, 4, ["d", "a", "c", "b"])),
        (SIZES, lambda x: x.y.to_numpy()),
        (SIZES, lambda x: x.y.rename("target")),
        (SIZES.to_xarray(), lambda x: x.y.values),
        (SIZES.to_xarray().chunk(index=700), lambda x: x.y[::-1] > 0),
        (pl.from_pandas(GRADES), lambda x: x["y"].cast(str)),
        (dd.from_pandas(SIZES, npartitions=3), lambda x: x.y),
    ],
)
def test_y_is_never_its_own_predictor(x, make):
    assert predictors(x, make(x)) == ["a", "b"]


@pytest.mark.parametrize("curve", [np.exp, np.abs, np.round, lambda y: y.clip(0)])
def test_a_curve_of_a_variable_with_its_name_is_refused(curve):
    with pytest.raises(sdrx.InputError, match="predict itself"):
        predictors(SIZES, curve(SIZES.y))


def test_a_lag_or_a_forecast_with_the_name_of_y_stays():
    spells = NOISE.assign(y=np.arange(3000) // 500 % 2)
    assert len(predictors(spells, spells.y.shift(-1))) == 3
    assert len(predictors(SIZES, (SIZES.y + RNG.normal(0, 0.05, 3000)) > 0)) == 3
