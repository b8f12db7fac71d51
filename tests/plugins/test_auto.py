"""`auto`: what it chooses for known truths, and that its parts agree with direct formulas."""

import re

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from sklearn.datasets import load_breast_cancer, make_friedman1
from sklearn.linear_model import BayesianRidge, LogisticRegression
from sklearn.metrics import log_loss, r2_score

import sdrx
from sdrx_plugins.forward import auto, auto_kernel, auto_ridge
from sdrx_plugins.forward.auto_race import Race


def normal(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape)


def chosen(model):
    return model.details["chosen"].item()


def test_it_is_the_default_and_a_linear_truth_gets_a_linear_model():
    x = xr.DataArray(normal(300, 4), dims=["case", "feature"])
    y = x.sum("feature") + 0.5 * normal(300, seed=1)
    model = x.sdr.fit(y)
    assert (model.method, chosen(model), model.n_components) == ("auto", "linear", 1)
    assert sdrx.subspace_distance(model, np.ones((4, 1))) < 0.06
    assert "auto chose 'linear'" in model.summary() and "surface 0.9" in model.summary()
    assert model.details["held_out_score"].sel(candidate="linear") == pytest.approx(0.94, abs=0.02)
    assert sdrx.cross_validate(x, y, folds=2, among=["linear", "pls"]).pooled_score.item() > 0.9


def test_without_y_the_error_names_pca():
    with pytest.raises(sdrx.InputError, match='method="pca"'):
        sdrx.fit(normal(20, 3))


def test_bad_choices_are_refused():
    with pytest.raises(sdrx.InputError, match="surface"):
        sdrx.method("auto", among=["forest"])
    with pytest.raises(sdrx.InputError, match="at most 4 components"):
        sdrx.fit(normal(50, 6), normal(50), n_components=5)
    with pytest.raises(sdrx.InputError, match="Leave out among="):
        sdrx.fit(normal(20, 60), normal(20), among="curves")


def test_a_curved_index_keeps_its_direction():
    x, truth = normal(400, 6), np.ones((6, 1)) / np.sqrt(6)
    model = sdrx.fit(x, np.cos(2 * x @ truth)[:, 0] + 0.2 * normal(400, seed=1))
    assert chosen(model) == "mave 1"
    assert sdrx.subspace_distance(model, truth) < 0.1


def test_a_surface_predicts_with_honest_intervals_and_saves(tmp_path):
    x, y = make_friedman1(2400, n_features=5, noise=1.0, random_state=0)
    model = sdrx.fit(x[:400], y[:400], among=["linear", "curves", "surface"])
    assert chosen(model) == "surface"
    assert ((model.predict(x[400:]) - y[400:]) ** 2).mean() < 1.3
    low, high = model.predict_interval(x[400:], level=0.9).values.T
    assert ((low < y[400:]) & (y[400:] < high)).mean() == pytest.approx(0.9, abs=0.04)
    model.save(tmp_path / "model.nc")
    xr.testing.assert_allclose(sdrx.load(tmp_path / "model.nc").predict(x), model.predict(x))


def test_a_sparse_truth_in_wide_data_is_found_with_exact_zeros():
    x = normal(150, 400) * np.geomspace(0.1, 10, 400) + 5
    z = (x - 5) / np.geomspace(0.1, 10, 400)
    model = sdrx.fit(x, z[:, 3] - z[:, 70] + z[:, 399] + 0.3 * normal(150, seed=1))
    assert chosen(model) == "sparse linear"
    assert np.flatnonzero(model.directions).tolist() == [3, 70, 399]
    assert r2_score(z[:, 3] - z[:, 70] + z[:, 399], model.predict(x)) > 0.99


def test_selection_never_needs_the_covariance_of_very_wide_data():
    x = normal(60, 30_000)
    model = sdrx.fit(x, x[:, 7] + 0.1 * normal(60, seed=1), among="sparse linear")
    assert np.flatnonzero(model.selected).tolist() == [7]


def test_spectra_are_predicted_as_well_as_by_pls():
    peaks = np.exp(-(((np.arange(200) - np.linspace(10, 190, 12)[:, None]) / 15) ** 2))
    amounts = normal(460, 12)
    x, y = (
        amounts @ peaks + 0.1 * normal(460, 200, seed=1),
        amounts[:, 4] + 0.1 * normal(460, seed=2),
    )
    models = sdrx.fit_many(x[:60], y[:60], methods=["auto", "pls"]).values()
    own, peer = (r2_score(y[60:], model.predict(x[60:])) for model in models)
    assert own > peer - 0.02


@pytest.mark.parametrize("n", [20, 100])
def test_noise_is_predicted_by_about_its_mean(n):
    y = normal(n, seed=1)
    model = sdrx.fit(normal(n, 5), y)
    assert model.predict(normal(200, 5, seed=2)).std() < 0.3


def test_a_series_is_not_flattered_by_its_neighbours():
    walks = normal(300, 5).cumsum(axis=0)
    frame = pd.DataFrame(walks, pd.date_range("2000", periods=300), list("abcdy"))
    scores = sdrx.fit(frame, "y", among=["linear", "surface"]).details["held_out_score"]
    assert scores.max() < 0.6


def test_several_responses_keep_their_units():
    x = normal(300, 4)
    y = np.column_stack([1000 * np.abs(x[:, 0]), 5 + x[:, 1] / 100, np.ones(300)])
    predicted = sdrx.fit(x, y, among=["linear", "curves"]).predict(x).values
    assert r2_score(y[:, :2], predicted[:, :2], multioutput="raw_values").min() > 0.95
    np.testing.assert_allclose(predicted[:, 2], 1)


def test_classes_in_rings_are_told_apart():
    x = normal(1400, 3)
    y = np.array(list("abc"))[np.digitize((x**2).sum(axis=1), [1.5, 3.5])]
    model = sdrx.fit(x[:400], y[:400], among=["linear", "surface"])
    assert log_loss(y[400:], model.predict_proba(x[400:])) < 0.3


def test_the_linear_candidate_agrees_with_scikit_learn():
    x, y = load_breast_cancer(return_X_y=True)
    x = (x - x.mean(axis=0)) / x.std(axis=0)
    model = sdrx.fit(x[:, 1:], x[:, 0] + normal(569), among="linear", blocks=False)
    peer = BayesianRidge().fit(x[:, 1:], x[:, 0] + normal(569))
    np.testing.assert_allclose(model.predict(x[:, 1:]), peer.predict(x[:, 1:]), atol=0.1)
    model = sdrx.fit(x[::2], y[::2], classes=True, among="linear")
    peer = LogisticRegression().fit(x[::2], y[::2])
    own, other = (log_loss(y[1::2], fit.predict_proba(x[1::2])) for fit in (model, peer))
    assert own < 1.1 * other


@pytest.mark.parametrize("classes", [False, True])
def test_large_chunked_data_is_chosen_on_a_sample_and_fitted_on_every_row(monkeypatch, classes):
    monkeypatch.setattr(auto, "_ROWS", 200)
    monkeypatch.setattr(auto_ridge, "_ROWS", 1000)
    x = xr.DataArray(normal(40_000, 4), dims=["case", "feature"])
    y = x.sum("feature") + 2 * normal(40_000, seed=1)
    model = sdrx.fit(x.chunk(case=9000), y > 0 if classes else y, among=["linear", "pls", "curves"])
    assert int(re.search(r"(\d+)\s+held-out\s+samples", model.summary())[1]) <= 200
    assert sdrx.subspace_distance(model, np.ones((4, 1))) < 0.02


def test_calibration_does_not_search_again(monkeypatch):
    races, race = [], auto._race
    monkeypatch.setattr(auto, "_race", lambda *given: races.append(1) or race(*given))
    x = normal(60, 5)
    sdrx.fit(x, x.sum(axis=1) + normal(60, seed=1), among=["linear", "curves"])
    assert len(races) == 1


def test_the_race_drops_losers_and_prefers_the_simpler_of_a_tie():
    loss, race = normal(500) ** 2, Race(inflation=1.0, negligible=0.0)
    race.add_fold({"poor": loss + 1, "simple": 1.002 * loss, "rich": loss}, np.ones(500))
    assert (race.choice, race.running) == ("simple", ["simple"])
    race = Race(inflation=1.0, negligible=0.0)
    race.add_fold({"simple": 1.1 * loss, "rich": loss}, np.ones(500))
    assert race.choice == "rich"


def test_the_gradient_of_the_kernels_likelihood(monkeypatch):
    def checked(objective, start, **options):
        step = 1e-6 * normal(len(start))
        change = objective(start + step)[0] - objective(start - step)[0]
        gaps.append((change - 2 * objective(start)[1] @ step) / 1e-6)
        return minimize(objective, start, **options)

    gaps, minimize, x = [], auto_kernel.minimize, normal(60, 3)
    monkeypatch.setattr(auto_kernel, "minimize", checked)
    auto_kernel.learn_scales(
        inputs=x,
        start=np.array([0.3, 0.5, 1]),
        curves=np.tanh(x),
        owner=np.array([0, 0, 1]),
        y=x[:, :2] * x[:, 1:] + 0.3 * normal(60, 2, seed=1),
        weight=np.linspace(1, 2, 60),
        worth=0.7,
    )
    assert np.abs(gaps).max() < 1e-4
