"""Partial reduction: `given=` conditions on side variables, and links use them."""

import dask.array as da
import numpy as np
import pandas as pd
import pytest
import scipy.linalg
import xarray as xr

import sdrx
from tests.support import Counted


def two_groups():
    t = np.arange(240)
    x, group = np.sin((t[:, None] + 1) ** 2 * np.sqrt([2, 3, 5, 7])), t % 2
    x[:, 0] += group
    y = np.where(group, x[:, 0] + x[:, 1], x[:, 1] ** 2 - x[:, 2]) + 0.2 * np.sin(
        t**2 * np.sqrt(11)
    )
    return x, y, pd.Categorical(group)


def confounded(n=1000, p=6, seed=0):
    """y depends on x1 given the dose, which also moves x0 and y. Sites turn the link round."""
    z = np.random.default_rng(seed).standard_normal((n, p + 2))
    table = pd.DataFrame(z[:, 2:]).add_prefix("x").assign(dose=z[:, 1])
    table["x0"] += 2 * table.dose
    table["site"] = np.resize(["north", "south"], n)
    return table, z[:, 0]


def test_partial_sir_and_its_test_match_r():
    """R's dr 3.0.11, with `group` and `pool=TRUE`. It adds up the groups where we average them."""
    x, y, group = two_groups()
    options = {"method": "sir", "slices": 4, "given": group, "blocks": False}
    model = sdrx.fit(x, y, **options)
    values = [0.9289331008501, 0.6030070867772, 0.0420884463009, 0.0130189536429]
    first = [[0.6167605257396], [0.7078112062089], [0.3381085235056], [0.0655162314799]]
    np.testing.assert_allclose(2 * model.eigenvalues, values, rtol=1e-7)
    assert sdrx.subspace_distance(model.basis[:, :1].values, np.array(first)) < 1e-7
    tests = sdrx.select_dimension(x, y, criterion="chi2", **options)
    statistics = [380.8914210171, 157.9474768130, 13.2257759865, 3.1245488743]
    np.testing.assert_allclose(2 * tests.statistic[:4], statistics, rtol=1e-7)
    assert tests.df[:4].values.tolist() == [24, 15, 8, 3]


def test_partial_save_equals_its_formula():
    x, y, group = two_groups()
    parts = [x[group == level][np.argsort(y[group == level])] for level in (0, 1)]
    within = [np.cov(part.T, bias=True) for part in parts]
    pooled = np.mean(within, axis=0)
    gaps = [
        own - np.cov(rows.T, bias=True)
        for part, own in zip(parts, within, strict=True)
        for rows in np.split(part, 4)
    ]
    matrix = np.mean([gap @ np.linalg.solve(pooled, gap) for gap in gaps], axis=0)
    model = sdrx.fit(x, y, method="save", slices=4, given=group, blocks=False)
    np.testing.assert_allclose(model.eigenvalues, scipy.linalg.eigvalsh(matrix, pooled)[::-1])


@pytest.mark.parametrize("method", ["sir", "save"])
def test_the_partial_tests_hold_their_level(method):
    chosen, rejected = [], []
    for seed in range(40):
        table, noise = confounded(600, 4, seed)
        north = table.site == "north"
        table = table.drop(columns="dose").assign(x0=table.dose + 3 * north)
        y = 4 * north + np.where(north, 1, -1) * table.x1 + 0.3 * noise
        options = {"method": method, "given": "site", "blocks": False}
        chosen.append(sdrx.select_dimension(table, y, **options).selected.item())
        if method == "sir":
            rejected.append(sdrx.predictor_tests(table, y, **options).p_value.values < 0.05)
    assert np.mean(np.equal(chosen, 1)) >= 0.85
    if rejected:
        assert np.mean(rejected, axis=0)[1] == 1
        assert np.delete(rejected, 1, axis=1).mean() < 0.1


@pytest.mark.parametrize("method", ["sir", "dr", "pls", "mave", "kdr", "lsr"])
def test_a_numeric_side_variable_is_not_reduced(method):
    table, noise = confounded()
    x, y = table.drop(columns="site"), 5 * table.dose + np.tanh(table.x1) + 0.2 * noise
    model = sdrx.fit(x, y, method=method, n_components=1, given="dose")
    assert sdrx.subspace_distance(model, np.eye(6)[:, [1]]) < 0.1


def test_least_squares_equals_the_regression_on_everything():
    table, noise = confounded()
    y = table.dose + table.x1 + (table.site == "south") + noise
    model = sdrx.fit(table, y, method="ols", given=["dose", "site"])
    design = np.c_[table.iloc[:, :7], table.site == "south", np.ones(1000)]
    slopes = np.linalg.lstsq(design, y)[0]
    np.testing.assert_allclose(model.predict(table), design @ slopes)
    np.testing.assert_allclose(model.coefficients, slopes[:6])
    assert model.details.given_coefficients.sel(given="dose") == pytest.approx(slopes[6])


@pytest.mark.parametrize("classes", [False, True])
def test_a_link_differs_by_group_in_folds_and_after_saving(classes, tmp_path):
    table, noise = confounded(1400)
    table = table.drop(columns="dose")
    y = np.where(table.site == "north", 1, -1) * table.x1 + 0.2 * noise
    y = y > 0 if classes else y
    options = {"method": "sir", "n_components": 1, "given": "site", "link": "smooth"}
    sdrx.fit(table[:400], y[:400], **options).save(tmp_path / "model.nc")
    model, new = sdrx.load(tmp_path / "model.nc"), table[400:]
    found = model.predict(new)
    xr.testing.assert_equal(model.predict(new.drop(columns="site"), given=new.site[::-1]), found)
    assert sdrx.cross_validate(table[:400], y[:400], **options).pooled_score.item() > 0.85
    if classes:
        assert (found.values == y[400:]).mean() > 0.9
    else:
        lower, upper = model.predict_interval(new).values.T
        assert np.std(found.values - y[400:]) < 0.25
        assert np.mean((lower < y[400:]) & (y[400:] < upper)) == pytest.approx(0.9, abs=0.04)
    with pytest.raises(sdrx.InputError, match="needs the side variable 'site'"):
        model.predict(new.drop(columns="site"))


@pytest.mark.parametrize(("method", "given"), [("sir", "site"), ("dr", "dose"), ("pls", "dose")])
def test_a_moment_method_reads_x_once(method, given):
    table, noise = confounded(100_000)
    x, y = table.iloc[:, :6].to_numpy(), (table.dose + table.x1 + noise).to_numpy()
    counted, side = Counted(x), table[given].to_numpy()
    lazy = da.from_array(counted, chunks=(30_000, 6), meta=x[:0])
    model = sdrx.fit(lazy, y, method=method, given=side, link="linear")
    assert counted.reads == 1
    expected = sdrx.fit(x, y, method=method, given=side, link="linear").predict(x, given=side)
    np.testing.assert_allclose(model.predict(lazy, given=side), expected, atol=1e-8)


@pytest.mark.parametrize("options", [{"method": "pls"}, {"method": "sir", "select": True}])
def test_wide_data(options):
    z = np.random.default_rng(0).standard_normal((400, 303))
    dose, mode, patterns = z[:, 0], z[:, 1], np.random.default_rng(1).standard_normal((2, 300))
    x, y = z[:, :2] @ patterns + 0.3 * z[:, 3:], 3 * dose + mode + 0.2 * z[:, 2]
    model = sdrx.fit(x[:80], y[:80], given=dose[:80], n_components=1, link="linear", **options)
    assert np.std(model.predict(x[80:], given=dose[80:]).values - y[80:]) < 0.35


def test_a_feature_that_the_side_variable_fixes_gets_no_weight():
    table, noise = confounded()
    table = table.drop(columns="site").assign(copy=2 * table.dose + 1)
    model = sdrx.fit(table, table.x1 + noise, method="sir", given="dose")
    assert not model.directions.sel(feature="copy").any()


def test_slice_edges_hold_within_each_level():
    x, y, group = two_groups()
    by_edges = sdrx.fit(x, y, method="sir", slices=[0.0, 1.0], given=group, blocks=False)
    classes = pd.Categorical(np.searchsorted([0.0, 1.0], y))
    by_classes = sdrx.fit(x, classes, method="sir", given=group, blocks=False)
    np.testing.assert_allclose(by_edges.eigenvalues, by_classes.eigenvalues, atol=1e-12)
