"""`select=` finds the features that matter, and `steps=` bends them."""

import dask.array as da
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy.stats import rankdata

import sdrx
from sdrx.plugin import pool
from sdrx.steps import Ranks, Splines
from tests.reference import more_models
from tests.reference.dependent import KINDS, drifting, fitted, spectra
from tests.reference.sparse import correlated


def normal(n, p, seed=0):
    return np.random.default_rng(seed).standard_normal((n, p))


def chosen(model):
    return np.flatnonzero(model.selected).tolist()


def sparse(n=300, p=60):
    z = normal(n, p + 1)
    return z[:, 1:], z[:, 4] - z[:, 9] + 0.3 * z[:, 0]


@pytest.mark.parametrize("p", [20, 150, 900])
@pytest.mark.parametrize(
    ("method", "link"),
    [
        ("mave", lambda a, b, e: a + b**2 + 0.3 * e),
        ("mave", lambda a, b, e: a * b + 0.2 * e),
        ("dr", lambda a, b, e: a + 0.5 * np.exp(b) * e),
        ("sir", lambda a, b, e: np.array(list("xyz"))[(a + 0.2 * e > 0) * (1 + (b > 0))]),
        ("pls", lambda a, b, e: np.column_stack([a + e, b - e])),
    ],
    ids=["mean", "interaction", "spread", "classes", "responses"],
)
def test_two_features_are_found(method, link, p):
    z = normal(400, p + 1)
    x, y = z[:, 1:], link(z[:, 4], z[:, 12], z[:, 0])
    model = sdrx.fit(x, y, method=method, n_components=2, select=True)
    found = chosen(model)
    assert {3, 11} <= set(found)
    assert len(found) <= 3
    assert not np.delete(model.directions.values, found, axis=0).any()
    assert f"select= chose {len(found)} of {p} features: " in str(model.notes)


@pytest.mark.parametrize("method", ["ols", "sir", "kdr", "mkdr", "lsr"])
def test_it_equals_the_fit_on_the_chosen_features(method):
    x, y = sparse()
    model = sdrx.fit(x, y, method=method, n_components=1, select=True)
    alone = sdrx.fit(x[:, [3, 8]], y, method=method, n_components=1)
    np.testing.assert_allclose(model.transform(x), alone.transform(x[:, [3, 8]]), atol=0.02)


@pytest.mark.parametrize("kind", ["independent", "heavy-tailed", "autocorrelation 0.8"])
def test_noise_chooses_nothing_and_predicts_the_mean(kind):
    draws = [KINDS[kind](np.random.default_rng(seed), 200, 80) for seed in range(10)]
    models = [fitted(sdrx.fit, x, noise, method="pls", select=True) for x, _, noise in draws]
    empty = [i for i, model in enumerate(models) if not model.selected.any()]
    assert len(empty) >= 9
    model, (x, _, noise) = models[empty[0]], draws[empty[0]]
    assert "chose no feature" in str(model.summary())
    assert not model.transform(x).any()
    np.testing.assert_allclose(model.predict(x), noise.mean())
    assert model.predict_interval(x).notnull().all()


@pytest.mark.parametrize(("n", "p"), [(400, 30), (200, 100), (100, 300)])
def test_a_dense_truth_keeps_everything(n, p):
    z = normal(n, p + 2)
    x = z[:, 2:] + 0.3 * z[:, 1:2]
    y = x.sum(axis=1) / x.sum(axis=1).std() + 0.3 * z[:, 0]
    model = sdrx.fit(x, y, method="sir", n_components=1, select=True)
    assert model.selected.all()
    plain = sdrx.fit(x, y, method="sir", n_components=1)
    np.testing.assert_allclose(model.directions, plain.directions, atol=1e-8)


def test_a_signal_in_the_spread_alone_is_not_taken_for_noise():
    for seed in range(4):
        x, y, _ = more_models.draw("two_spreads", seed)
        assert sdrx.fit(x, y, method="mave", n_components=2, select=True).selected.all()


def test_a_rule_of_indicators_with_one_exception_is_found():
    for seed in range(6):
        x = np.random.default_rng(seed).integers(2, size=(80, 10))
        y = x[:, 4] * x[:, 8]
        y[np.flatnonzero(x[:, 4] + x[:, 8] == 1)[0]] = 1
        assert {4, 8} <= set(chosen(sdrx.fit(x, y, classes=True, method="sir", select=True)))


def test_spectra_lose_no_skill():
    x, y, _ = spectra(np.random.default_rng(0), 400, 300)
    model = sdrx.fit(x[:100], y[:100], dim="case", method="pls", select=True)
    assert ((model.predict(x[100:]) - y[100:]) ** 2).mean() < 0.01


def test_an_integer_keeps_the_strongest():
    z = normal(500, 31)
    y = z[:, 1:6] @ [4, 0.5, 3, 1, 2] + z[:, 0]
    assert chosen(sdrx.fit(z[:, 1:], y, method="ols", select=3)) == [0, 2, 4]


def test_a_category_is_one_feature_and_new_data_needs_only_the_chosen(tmp_path):
    z = normal(400, 21)
    table = pd.DataFrame(z[:, 1:]).add_prefix("x").assign(site=np.resize(list("abcd"), 400))
    y = 2.0 * (table.site == "c") + table.x3 + 0.3 * z[:, 0]
    sdrx.fit(table, y, method="ols", select=2).save(tmp_path / "model.nc")
    model = sdrx.load(tmp_path / "model.nc")
    assert [name for name, mask in model.selected.items() if mask.any()] == ["x3", "site"]
    assert model.selected.site.all()
    assert "select= chose 2 of 21 features: x3, site." in model.notes
    few = table[["site", "x3"]]
    xr.testing.assert_allclose(model.predict(few), model.predict(table))
    assert np.std(model.predict(few).values - y) < 0.35
    assert model.predict_interval(few).notnull().all()


def test_a_masked_chunked_field_is_screened(monkeypatch):
    monkeypatch.setattr(pool, "POOL", 64)
    z = normal(200, 1201)
    x = xr.DataArray(z[:, 1:].reshape(200, 30, 40), dims=["case", "lat", "lon"])
    x[:, 0] = np.nan
    y = x[:, 3, 4] + x[:, 20, 1] ** 2 + 0.3 * x[:, 9, 9] + 0.2 * z[:, 0]
    model = sdrx.fit(x.chunk(lat=7), y, dim="case", method="mave", select=True)
    assert np.argwhere(model.selected.values).tolist() == [[3, 4], [9, 9], [20, 1]]
    assert model.directions[0].isnull().all()


def test_tall_chunks_are_fitted_on_every_row():
    x, y = sparse(300_000, 12)
    model = sdrx.fit(da.from_array(x, chunks=(50_000, 12)), y, method="ols", select=True)
    expected = np.linalg.lstsq(np.c_[x[:, [3, 8]], np.ones(len(x))], y)[0][:2]
    np.testing.assert_allclose(model.coefficients[[3, 8]], expected, rtol=1e-9)


def test_folds_select_again():
    x, y = sparse(120, 500)
    with_signal = sdrx.cross_validate(x, y, method="ols", select=True)
    on_noise = sdrx.cross_validate(x, normal(120, 1, 5)[:, 0], method="ols", select=True)
    assert with_signal.pooled_score.item() > 0.9
    assert on_noise.pooled_score.item() < 0.02


def test_the_bootstrap_selects_again():
    z = normal(200, 301)
    x, y = z[:, 1:], z[:, 1] + 0.15 * z[:, 2] + 0.5 * z[:, 0]
    found = sdrx.bootstrap(x, y, method="ols", select=True, resamples=30).selected.values
    assert found[0] == 1
    assert 0.05 < found[1] < 0.95
    assert found[2:].mean() < 0.02


def test_the_dimension_is_chosen_among_the_selected_features():
    assert sdrx.select_dimension(*sparse(300, 10), method="sir", select=True).selected == 1


def test_chosen_features_are_not_tested():
    with pytest.raises(sdrx.InputError, match="would pass any test"):
        sdrx.predictor_tests(*sparse(), method="sir", select=True)


def test_ranks_are_those_of_the_training_rows():
    x = np.exp(normal(200, 3))
    y = np.log(x[:, 0]) + normal(200, 1, 1)[:, 0]
    model = sdrx.fit(x, y, method="ols", steps=[Ranks()])
    by_hand = sdrx.fit(rankdata(x, axis=0), y, method="ols")
    np.testing.assert_allclose(model.predict(x), by_hand.predict(rankdata(x, axis=0)), atol=1e-9)
    np.testing.assert_allclose(model.predict(1e6 * x[:1]), model.predict(x.max(axis=0)[None]))


@pytest.mark.parametrize("select", [False, True])
def test_splines_fit_an_additive_truth(select, tmp_path):
    z = normal(3000, 9)
    x = np.c_[z[:, 1:], z[:, 0] > 9]
    y = np.tanh(3 * x[:, 0]) + np.abs(x[:, 1]) + 0.2 * z[:, 0]
    model = sdrx.fit(x[:1000], y[:1000], method="ols", steps=[Splines(6)], select=select)
    model.save(tmp_path / "model.nc")
    found = sdrx.load(tmp_path / "model.nc").predict(da.from_array(x[1000:], chunks=500))
    assert np.std(found.values - y[1000:]) < 0.25
    assert chosen(model)[:2] == [0, 1]
    assert len(chosen(model)) <= 3 if select else len(chosen(model)) == 8


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"select": 0}, "select"),
        ({"select": "yes"}, "select"),
        ({"select": True, "method": "pca"}, "does not use"),
        ({"steps": ["splines"]}, "steps must be"),
        ({"steps": [Splines]}, "steps must be"),
        ({"steps": [Splines(100)]}, "the limit is 4096"),
    ],
)
def test_refusals(options, message):
    with pytest.raises(sdrx.InputError, match=message):
        sdrx.fit(*sparse(), **{"method": "sir"} | options)


@pytest.mark.parametrize(("rho", "n", "noise", "seed"), [(0.5, 150, 0.5, 2), (0.0, 100, 1.0, 0)])
def test_a_pure_product_is_found_among_a_thousand_and_keeps_both_factors(rho, n, noise, seed):
    rng = np.random.default_rng(seed)
    x = correlated(rng, n, 1000, rho)
    y = x[:, 7] * x[:, 20] + noise * rng.standard_normal(n)
    found = chosen(sdrx.fit(x, y, method="mave", n_components=2, select=True))
    assert {7, 20} <= set(found) and len(found) <= 3


@pytest.mark.parametrize(
    ("effect", "wanted"), [(np.positive, [1]), (np.square, [1]), (np.zeros_like, [])]
)
def test_a_drift_hides_no_feature_that_changes_from_row_to_row(effect, wanted):
    for seed in range(3):
        model = sdrx.fit(*drifting(seed, effect), method="ols", select=True)
        assert np.flatnonzero(model.selected).tolist() == wanted
