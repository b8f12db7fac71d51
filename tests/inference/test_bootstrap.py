"""Bootstrap errors, against the spread over fresh data and against formulas."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import sdrx
from tests.inference.simulation import draw, persistent
from tests.support import Counted


def assert_errors_are_the_spread(make, name="directions", **options):
    """The bootstrap of one data set sees what fits to sixty others show."""
    found = sdrx.bootstrap(*make(0), resamples=100, **options)
    fits = np.array([getattr(sdrx.fit(*make(seed), **options), name) for seed in range(1, 61)])
    fits *= np.sign((fits * found[name].values).sum(axis=1, keepdims=True))
    ratio = found[f"{name}_error"].values / fits.std(axis=0)
    assert np.exp(np.log(ratio).mean()) == pytest.approx(1, abs=0.25)
    return found


@pytest.mark.parametrize("name", ["directions", "patterns"])
@pytest.mark.parametrize("method", ["sir", "pls", "pca"])
def test_errors(method, name):
    found = assert_errors_are_the_spread(
        lambda seed: draw("linear", seed, p=4), name, method=method, n_components=1
    )
    model = sdrx.fit(*draw("linear", 0, p=4), method=method, n_components=1)
    np.testing.assert_allclose(found[name], getattr(model, name))
    reach = (found[f"{name}_upper"] - found[f"{name}_lower"]) / found[f"{name}_error"] / 2
    np.testing.assert_allclose(reach, 1.99, atol=0.01)


def test_a_time_series_is_drawn_in_blocks():
    def make(seed):
        values = persistent(np.random.default_rng(seed), (1500, 5), 0.8)
        values = xr.DataArray(values, dims=("time", "site"))
        return values[:, :4], 2 * values[:, 0] + values[:, 4]

    assert_errors_are_the_spread(make, method="ols")
    naive = sdrx.bootstrap(*make(0), method="ols", block_length=1, resamples=50)
    assert naive.directions_error[1:].mean() == pytest.approx(0.5 / np.sqrt(1500), rel=0.2)


def test_wide_patterns():
    loadings = np.random.default_rng(0).standard_normal(150)

    def make(seed):
        rng = np.random.default_rng([1, seed])
        return (3 * rng.standard_normal((60, 1)) * loadings + rng.standard_normal((60, 150)),)

    for name in ("directions", "patterns"):
        assert_errors_are_the_spread(make, name, method="pca", n_components=1)


def test_tied_components_are_rotated_into_place():
    found = sdrx.bootstrap(*draw("product", 0, p=4), method="dr", resamples=50)
    assert (found.directions_error * np.arange(1, 5)[:, None]).max() < 0.1


@pytest.mark.parametrize("method", ["ols", "mave"])
def test_large_data_has_the_errors_of_least_squares(method):
    rng = np.random.default_rng(0)
    x = Counted(rng.standard_normal((40_000, 5)))
    y = x.values[:, 0] + rng.standard_normal(40_000)
    options = {"method": method, "n_components": 1, "resamples": 100 if method == "ols" else 12}
    found = sdrx.bootstrap(x.chunked((9000, 5)), y, **options)
    assert found.directions_error[1:].mean() == pytest.approx(40_000**-0.5, rel=0.3)
    assert found.attrs["samples_used"] == (40_000 if method == "ols" else 10_000)
    assert method != "ols" or x.reads == 2


@pytest.mark.parametrize("n", [500, 20_000])
def test_repeats_narrow_the_intervals_and_weights_do_not(n):
    x, y = draw("linear", 0, n=n, p=4)
    plain, counted, scaled = (
        sdrx.bootstrap(x, y, method="ols", **{kind: np.full(n, w)}).directions_error
        for kind, w in (("sample_weight", 1), ("repeats", 4), ("sample_weight", 4))
    )
    assert (counted / plain).mean() == pytest.approx(0.5, abs=0.08)
    np.testing.assert_allclose(scaled, plain, rtol=1e-6)


def test_intervals_allow_for_the_bias_of_few_samples():
    covered = []
    for each in np.random.default_rng(0).standard_normal((10, 150, 31)):
        options = {"method": "sir", "n_components": 1, "resamples": 30}
        found = sdrx.bootstrap(each[:, :30], each[:, 0] + each[:, 30], **options)
        covered.append(found.directions_lower[0, 0] <= 1 <= found.directions_upper[0, 0])
    assert sum(covered) >= 9


def excludes_zero(found, name):
    return ((found[f"{name}_lower"] > 0) | (found[f"{name}_upper"] < 0)).values[:, 0]


def test_wide_intervals_hold_zero_for_unrelated_features():
    x = np.random.default_rng(0).standard_normal((120, 400))
    found = sdrx.bootstrap(x, x[:, :2].sum(axis=1), method="pls", n_components=1, resamples=60)
    clear = excludes_zero(found, "directions")
    assert clear[:2].all()
    assert clear[2:].mean() < 0.07


def test_the_pattern_of_noise_is_not_clear_of_zero():
    rng = np.random.default_rng(0)
    x = rng.standard_normal((100, 5)) @ rng.standard_normal((5, 150)) + rng.normal(size=(100, 150))
    found = sdrx.bootstrap(x, rng.standard_normal(100), method="pls", n_components=1, resamples=40)
    assert excludes_zero(found, "patterns").mean() < 0.1


def test_labels():
    x, y = draw("linear", 0)
    field = xr.DataArray(x.reshape(-1, 3, 2), {"lat": [0, 10, 20]}, ("case", "lat", "lon"))
    options = {"method": "sir", "n_components": "auto", "resamples": 10}
    found = field.where(field.lat < 20).sdr.bootstrap(xr.DataArray(y, dims="case"), **options)
    assert found.patterns_lower.sizes == {"lat": 3, "lon": 2, "component": 1}
    assert found.directions_error.isnull().all(["lon", "component"]).values.tolist() == [0, 0, 1]
    table = pd.DataFrame({"a": x[:, 0], "kind": np.where(x[:, 1] > 10, "u", "v"), "y": y})
    found = sdrx.bootstrap(table, "y", **options)
    assert found.feature.values.tolist() == ["a", "kind=u", "kind=v"]


def test_refusals():
    x, y = draw("linear", 0)
    with pytest.raises(sdrx.InputError, match="confidence"):
        sdrx.bootstrap(x, y, method="sir", confidence=95)
    with pytest.raises(sdrx.InputError, match="needs the rows"):
        sdrx.bootstrap(sdrx.moments(x, y, methods=["sir"]), method="sir")


@pytest.mark.parametrize(("method", "cells"), [("pls", (130,)), ("ols", (4, 4)), ("cca", (130,))])
def test_many_rows_of_a_field_are_resampled(monkeypatch, method, cells):
    monkeypatch.setattr("sdrx.tuning.resampling.MOST_ROWS", 300)

    def make(seed):
        rng = np.random.default_rng(seed)
        x, noise = rng.standard_normal((400, 3)), rng.standard_normal((400, *cells))
        y = (noise.T + x @ [0.3, 0.2, 0.1]).T
        return xr.DataArray(x, dims=["case", "k"]), xr.DataArray(y).rename(dim_0="case")

    assert_errors_are_the_spread(make, method=method, n_components=1, dim="case")


@pytest.mark.parametrize("unit", [1e150, 1e-150])
def test_extreme_units_leave_the_errors_as_they_are(unit):
    x, y = draw("linear", 0, p=4)
    plain, scaled = (sdrx.bootstrap(own, y, method="pca", resamples=10) for own in (x, x * unit))
    np.testing.assert_allclose(scaled.directions_error, plain.directions_error, rtol=1e-6)


@pytest.mark.parametrize("method", ["sir", "save", "phd", "pfc", "pls"])
def test_the_short_first_pass_of_a_resample_gives_the_usual_fit(monkeypatch, method):
    x, y = draw("linear", 0, p=5)
    x, y = np.where([True, True, False, True, True], x, np.nan), np.round(y, 1)
    y[::17] = np.nan
    options = {"method": method, "resamples": 10, "sample_weight": np.linspace(0, 2, len(y))}
    short = sdrx.bootstrap(x, y, **options)
    monkeypatch.setattr("sdrx.tuning.refits.Sample._first_pass", lambda *_: None)
    xr.testing.assert_allclose(short, sdrx.bootstrap(x, y, **options), rtol=1e-8)
