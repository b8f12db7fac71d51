"""The shortcut for two wide fields gives the model of the general route."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import sdrx
from sdrx.tuning import two_fields
from tests.inputs.test_field_response import columns, fields


def both_routes(monkeypatch, x, y, **options):
    calls, fit = [], two_fields.fit_two_fields
    monkeypatch.setattr(two_fields, "fit_two_fields", lambda *args: calls.append(1) or fit(*args))
    short = sdrx.fit(x, y, **options)
    assert calls
    monkeypatch.setattr(two_fields, "applies", lambda *args: False)
    return short, sdrx.fit(x, y, **options)


def assert_same(short, general, x, intervals=1e-7):
    assert short.notes == general.notes
    xr.testing.assert_allclose(short.to_dataset(), general.to_dataset(), rtol=1e-6, atol=1e-7)
    xr.testing.assert_allclose(short.predict(x), general.predict(x), rtol=1e-9)
    xr.testing.assert_allclose(
        short.predict_interval(x), general.predict_interval(x), rtol=intervals
    )


def variants():
    x, y = fields(n=60, x_shape=(9, 10), noise=2)
    stamps = {"case": pd.date_range("2000", periods=55, freq="MS")}
    smooth = [own.rolling(case=6).mean()[5:].assign_coords(stamps) for own in (x, y)]
    gappy = y.where(y.lat < 50, 5.0).where(y.case != 3)
    members = xr.concat([x, x + np.random.default_rng(1).standard_normal(x.shape)], "member")
    return {
        "plain": (x, y, {}),
        "tall": (x[:, :2], y, {}),
        "few parameters": (x, y, {"max_rank": 2}),
        "weights": (x, y, {"sample_weight": np.arange(60) % 4, "response_weight": abs(y.lat) // 9}),
        "repeats": (x[:, :2], y, {"repeats": 1 + np.arange(60) % 3}),
        "series": (*smooth, {}),
        "gaps": (x.where(x.case != 9), gappy, {}),
        "filled": (x.where((x.case % 7 > 0) | (x.lat > 0)), y, {"missing": "fill"}),
        "members": (members, y, {"dim": ["member", "case"]}),
        "chunks": (x.chunk(case=25), y.chunk(case=35, lat=5), {}),
        "single precision": (x.astype("f4"), y.astype("f4"), {}),
    }


@pytest.mark.parametrize("method", ["mca", "cca"])
@pytest.mark.parametrize("name", variants())
def test_equals_the_general_route(monkeypatch, name, method):
    x, y, options = variants()[name]
    options = {"dim": "case", "standardize": False, "n_components": 2} | options
    assert_same(*both_routes(monkeypatch, x, y, method=method, **options), x)


def test_rows_that_x_lacks_do_not_standardise_y(monkeypatch):
    x, y = fields(n=60, x_shape=(9, 10))
    x[9, 0, 0], y[9, 5] = np.nan, 600
    options = {"dim": "case", "method": "mca", "standardize": True, "missing": "drop_samples"}
    short, general = both_routes(monkeypatch, x, y, n_components=2, **options)
    # The folds that measure the errors keep the scale of all the rows, as they do for wide x.
    assert_same(short, general, x[10:], intervals=1e-3)


def test_bad_values_of_y_are_named():
    x, y = fields(n=60, x_shape=(9, 10))
    with pytest.raises(sdrx.InputError, match="constant"):
        sdrx.fit(x, 0 * y, dim="case", method="mca")
    for value, message in [(np.inf, "y is infinite at case=4"), (-9999, r"y \(lat=.*-9999")]:
        y[4, 5, 6] = value
        with pytest.raises(sdrx.InputError, match=message):
            sdrx.fit(x, y, dim="case", method="mca")


def test_is_the_singular_value_decomposition_and_copies_neither_field(tmp_path):
    x, y = (own.astype("f4") for own in fields(n=400, x_shape=(4, 100), y_shape=(100, 200)))
    sdrx.fit(x, y[:, :5], dim="case", method="mca")
    tracemalloc.start()
    model = sdrx.fit(x, y, dim="case", method="mca", n_components=2)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    # The quantiles of the errors are half of this. One copy in double precision would be the rest.
    assert peak < 2.5 * y.nbytes
    a, b = (columns(own) - columns(own).mean(axis=0, dtype=float) for own in (x, y))
    singular = np.linalg.svd(np.linalg.qr(b.T, mode="r") @ a / len(a), compute_uv=False)
    np.testing.assert_allclose(model.details.singular_values, singular[:2], rtol=1e-9)
    model.save(tmp_path / "model.nc")
    loaded = sdrx.load(tmp_path / "model.nc")
    xr.testing.assert_identical(loaded.predict_interval(x[:2]), model.predict_interval(x[:2]))
