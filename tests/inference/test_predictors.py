"""Tests of predictors, singly and in groups."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy import stats

import sdrx
from tests.inference.simulation import draw, persistent


@pytest.fixture
def table():
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.standard_normal((500, 3)), columns=["a", "b", "c"])
    table["kind"] = rng.choice(["u", "v", "w"], 500)
    table["shade"] = rng.choice(["dark", "light"], 500)
    table["y"] = table.a + (table.kind == "v") + rng.standard_normal(500)
    return table


@pytest.fixture
def field():
    x, y = draw("linear", 0)
    coords = {"lat": [0, 10, 20], "lon": [5, 15]}
    x = xr.DataArray(x.reshape(-1, 3, 2), coords, ("case", "lat", "lon"))
    return x.where((x.lat < 20) | (x.lon < 15)), xr.DataArray(y, dims="case")


def test_statistic_is_the_loss_in_the_trace():
    x, y = draw("ratio", 0)

    def trace(x):
        return 800 * sdrx.fit(x, y, method="sir").eigenvalues.sum().item()

    found = sdrx.predictor_tests(x, y, method="sir", groups={"one": 1, "pair": [2, 5]})
    expected = [trace(x) - trace(np.delete(x, group, axis=1)) for group in (1, [2, 5])]
    np.testing.assert_allclose(found.statistic, expected)
    assert found.group.values.tolist() == ["one", "pair"]


@pytest.mark.parametrize(
    ("method", "link", "tails", "draws"),
    [("sir", "ratio", 7, 40), ("pfc", "ratio", None, 40), ("save", "product", None, 8)],
)
def test_only_redundant_predictors_have_uniform_p_values(method, link, tails, draws):
    data = [draw(link, seed, p=8, tails=tails) for seed in range(draws)]
    options = {"method": method, "resamples": 50}
    p = np.array([sdrx.predictor_tests(x, y, **options).p_value for x, y in data])
    assert np.median(p[:, :4]) < 1e-3
    assert stats.kstest(p[:, 4:].ravel(), "uniform").pvalue > 0.01


@pytest.mark.parametrize("method", ["sir", "ols", "mave"])
def test_a_category_is_one_group(table, method):
    options = {"method": method, "resamples": 30, "n_components": 1}
    p = sdrx.predictor_tests(table, "y", **options).p_value.to_series()
    assert (p < 0.005).to_dict() == {
        "a": True,
        "b": False,
        "c": False,
        "kind": True,
        "shade": False,
    }


def test_a_category_is_tested_as_its_dummies_are(table):
    found = sdrx.predictor_tests(table, "y", method="sir", groups={"k": "kind", "bc": ["b", "c"]})
    coded = pd.get_dummies(table, drop_first=True, dtype=float)
    groups = {"k": ["kind_v", "kind_w"], "bc": ["b", "c"]}
    xr.testing.assert_allclose(found, sdrx.predictor_tests(coded, "y", method="sir", groups=groups))


def test_results_lie_on_the_grid_and_groups_may_be_maps(field):
    x, y = field
    found = x.sdr.predictor_tests(y, method="sir").p_value
    np.testing.assert_array_equal(found < 1e-4, [[1, 1], [0, 0], [0, 0]])
    assert found.sel(lat=20, lon=15).isnull()
    zones = xr.DataArray(["north", "north", "south"], {"lat": [20, 10, 0]})
    forms = [
        zones,
        ["south"] * 2 + ["north"] * 4,
        {"south": {"lat": 0}, "north": {"lat": slice(5, None)}},
    ]
    first, *others = (x.sdr.predictor_tests(y, method="sir", groups=form) for form in forms)
    assert first.p_value.sel(group="south") < 1e-9 < first.p_value.sel(group="north")
    for other in others:
        xr.testing.assert_allclose(first, other)


@pytest.mark.parametrize("criterion", ["weighted_chi2", "bootstrap"])
def test_a_copy_or_a_constant_adds_nothing(criterion):
    x, y = draw("linear", 0, p=4)
    x = np.hstack([x, x[:, :1], np.full((800, 1), 273.15)])
    groups = {"copy": 4, "constant": 5, "both": [0, 4]}
    found = sdrx.predictor_tests(x, y, method="sir", groups=groups, criterion=criterion)
    np.testing.assert_allclose(found.p_value, [1, 1, 0], atol=1e-9)


def test_a_time_series_is_bootstrapped():
    p = []
    for seed in range(10):
        values = xr.DataArray(persistent(np.random.default_rng(seed), (800, 6)), dims=("time", "k"))
        x, y = values[:, :5], 2 * values[:, 0] + values[:, 5]
        found = x.sdr.predictor_tests(y, method="sir", resamples=50)
        p.append(found.p_value)
    assert found.attrs["criterion"] == "bootstrap"
    assert np.max(p, axis=0)[0] < 1e-4
    assert (np.array(p)[:, 1:] < 0.05).mean() <= 0.125
    with pytest.warns(sdrx.SDRWarning, match="independent in time"):
        x.sdr.predictor_tests(y, method="sir", criterion="weighted_chi2")


def test_without_a_direction_no_predictor_matters():
    found = sdrx.predictor_tests(*draw("noise", 0), method="dr")
    assert found.attrs["n_components"] == 0
    assert (found.p_value == 1).all()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": "pca"}, "cannot test"),
        ({"method": "pls"}, "cannot test"),
        ({"method": "dr", "criterion": "weighted_chi2"}, "no test of its own"),
        ({"ridge": 0.1}, "regularised"),
        ({"groups": {"g": ["knd"]}}, "Did you mean 'kind'"),
        ({"groups": {"g": []}}, "no features"),
        ({"groups": ["a", "b"]}, "label for each feature"),
        ({"groups": {"g": {"lat": 3}}}, "selects no features"),
    ],
)
def test_refusals(table, options, message):
    with pytest.raises(sdrx.InputError, match=message):
        sdrx.predictor_tests(table, "y", **{"method": "sir", **options})
