"""Tests of predictors, singly and in groups."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy import stats
from sklearn.datasets import load_diabetes

import sdrx
from tests.inference.simulation import draw, persistent, unrelated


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


@pytest.mark.parametrize("criterion", ["weighted_chi2", "score", "bootstrap"])
def test_a_copy_or_a_constant_adds_nothing(criterion):
    x, y = draw("linear", 0, p=4)
    x = np.hstack([x, x[:, :1], np.full((800, 1), 273.15)])
    groups = {"copy": 4, "constant": 5, "both": [0, 4]}
    found = sdrx.predictor_tests(x, y, method="sir", groups=groups, criterion=criterion)
    np.testing.assert_allclose(found.p_value, [1, 1, 0], atol=1e-9)


@pytest.mark.parametrize("criterion", [None, "bootstrap"])
def test_a_time_series_counts_for_what_it_is_worth(criterion):
    p = []
    for seed in range(10):
        values = xr.DataArray(persistent(np.random.default_rng(seed), (800, 6)), dims=("time", "k"))
        x, y = values[:, :5], 2 * values[:, 0] + values[:, 5]
        options = {"method": "sir", "n_components": 1, "criterion": criterion, "resamples": 50}
        p.append((found := x.sdr.predictor_tests(y, **options)).p_value)
    assert found.attrs["criterion"] == (criterion or "score")
    assert np.max(p, axis=0)[0] < 1e-4
    assert (np.array(p)[:, 1:] < 0.05).mean() <= 0.125
    with pytest.warns(sdrx.SDRWarning, match="independent in time"):
        x.sdr.predictor_tests(y, method="sir", criterion="weighted_chi2")


@pytest.mark.parametrize("kind", ["series", "members", "map"])
def test_unrelated_rows_that_depend_on_each_other(kind):
    data, options = [unrelated(kind, seed) for seed in range(15)], {"n_components": 1}
    p = [sdrx.predictor_tests(x, y, dim=dim, method="sir", **options).p_value for x, y, dim in data]
    assert np.mean(np.array(p) < 0.05) <= 0.12


@pytest.mark.parametrize("criterion", [None, "bootstrap"])
def test_without_a_direction_p_values_are_still_tests(criterion):
    options = {"method": "dr", "criterion": criterion, "resamples": 30}
    p = np.array([sdrx.predictor_tests(*draw("noise", s), **options).p_value for s in range(5)])
    assert 0.3 < p.mean() < 0.8
    assert p.max() < 1


def test_a_weak_predictor_is_found_by_a_method_without_a_test():
    values = np.random.default_rng(0).standard_normal((12, 200, 11))
    data = [(each[:, :10], 0.4 * each[:, 0] + each[:, 10]) for each in values]
    p = np.array([sdrx.predictor_tests(x, y, method="dr").p_value for x, y in data])
    assert (p[:, 0] < 0.05).sum() >= 11
    assert (p[:, 1:] < 0.05).mean() <= 0.1


@pytest.mark.parametrize(("n", "criterion"), [(100, "weighted_chi2"), (50, "score")])
def test_few_samples_for_each_predictor(n, criterion):
    values = np.random.default_rng(0).standard_normal((25, n, 21))
    data = [(each[:, :20], each[:, 0] + 0.5 * each[:, 20]) for each in values]
    options = {"method": "sir", "criterion": criterion, "n_components": None if n > 50 else 1}
    p = np.array([sdrx.predictor_tests(x, y, **options).p_value for x, y in data])
    assert 0.02 < (p[:, 1:] < 0.05).mean() <= 0.08


@pytest.mark.filterwarnings("ignore:One value")
@pytest.mark.parametrize("n", [300, 3000])
def test_a_predictor_that_is_a_curve_of_another_is_redundant(n):
    """Inverse regression gives it weight, because its mean is not linear in the true score."""
    p = []
    for seed in range(20):
        z = np.random.default_rng(seed).standard_normal((n, 4))
        x = np.exp(np.stack([z[:, 0], 0.8 * z[:, 0] + 0.6 * z[:, 1], z[:, 2]], axis=1))
        p.append(
            sdrx.predictor_tests(x, np.tanh(x[:, 0] - 1) + 0.2 * z[:, 3], method="sir").p_value
        )
    assert np.max(p, axis=0)[0] < 1e-6
    assert (np.array(p)[:, 1:] < 0.05).mean() <= 0.12


def test_a_single_predictor_and_all_of_them_together():
    x, y = draw("square", 0, n=300, p=4)
    assert sdrx.predictor_tests(x, y, method="dr", groups={"all": [0, 1, 2, 3]}).p_value < 1e-9
    assert sdrx.predictor_tests(x[:, :1] + x[:, 1:2] / 2, y, method="dr").p_value < 1e-9


@pytest.mark.parametrize(
    ("d", "statistics", "p_values"),
    [
        (None, [1.46132047386, 8.4517048435094, 4.709282060483], [0.775, 0.0443, 0.237]),
        (1, [0.000852325792664, 6.107606046935558, 1.199030029656], [0.967, 0.00041, 0.118]),
        (2, [1.011607692762, 7.77969931769601, 4.3114752605676], [0.478, 0.0054, 0.0524]),
    ],
)
def test_sir_given_the_dimension_is_rs(d, statistics, p_values):
    """The numbers are from dr.coordinate.test in dr 3.0.11, whose p-values assume more."""
    x, y = load_diabetes(return_X_y=True, scaled=False)
    slices = np.searchsorted([75, 115, 165, 230], y)
    options = {"method": "sir", "criterion": "weighted_chi2", "n_components": d}
    found = sdrx.predictor_tests(x, slices, **options).isel(feature=[0, 1, 4])
    np.testing.assert_allclose(found.statistic, statistics, rtol=1e-7)
    np.testing.assert_allclose(np.log(found.p_value), np.log(p_values), atol=0.4)


def test_a_given_dimension_that_is_not_there_keeps_the_level():
    data = [draw("noise", seed, n=200) for seed in range(25)]
    p = np.array([sdrx.predictor_tests(*d, method="sir", n_components=1).p_value for d in data])
    assert (p < 0.05).mean() <= 0.09


def test_too_few_blocks_are_counted_and_another_test_is_named():
    x, y, dim = unrelated("members", 0, p=28)
    with pytest.raises(sdrx.InputError, match=r"worth 30 independent.*sdrx\.significance"):
        sdrx.predictor_tests(x, y, dim=dim, method="sir")
    with pytest.raises(sdrx.InputError, match=r"sdrx\.significance"):
        sdrx.predictor_tests(*draw("linear", 0, n=20, p=50), method="sir")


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
