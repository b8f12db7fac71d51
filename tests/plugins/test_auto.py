"""`auto`: what it chooses for known truths, and that its parts agree with direct formulas."""

import re

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from sklearn.datasets import load_breast_cancer, load_wine, make_friedman1
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.linear_model import BayesianRidge, LogisticRegression
from sklearn.metrics import log_loss, r2_score
from sklearn.tree import DecisionTreeRegressor

import sdrx
from sdrx.plugin import Estimate, Method, Traits, Trees
from sdrx_plugins.forward import auto, auto_design, auto_kernel, auto_ridge, auto_rules, auto_tree
from sdrx_plugins.forward.auto_race import Race
from tests.reference.dependent import drifting
from tests.support import Counted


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
    model = sdrx.fit(x[:400], y[:400], among=["linear", "surface", "rules"])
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
    monkeypatch.setattr(auto_ridge, "FITTED_ROWS", 1000)
    x = xr.DataArray(normal(40_000, 4), dims=["case", "feature"])
    y = x.sum("feature") + 2 * normal(40_000, seed=1)
    model = sdrx.fit(x.chunk(case=9000), y > 0 if classes else y, among=["linear", "pls", "curves"])
    assert int(re.search(r"(\d+)\s+held-out\s+samples", model.summary())[1]) <= 200
    assert sdrx.subspace_distance(model, np.ones((4, 1))) < 0.02


def test_rules_that_need_more_rows_than_the_race_has_win_the_final(monkeypatch):
    monkeypatch.setattr(auto, "_ROWS", 300)
    x = np.random.default_rng(0).random((5000, 6))
    y = 3 * x[:, 3] + 0.6 * np.sign(np.sin(40 * x[:, 0])) + normal(5000, seed=1)
    model = sdrx.fit(x, y, among=["linear", "rules"])
    first = model.details["held_out_score"].to_series()
    assert first["linear"] > first["rules"]
    assert chosen(model) == "rules" and "Then, on more samples: rules" in model.summary()


def test_the_held_out_score_is_against_the_mean_on_the_same_rows():
    """Rare huge errors make the variance of any sample unlike that of all the rows."""
    x = normal(30_000, 3)
    y = x[:, 0] + normal(30_000, seed=1) + 1000 * (np.arange(30_000) == 77)
    score = sdrx.fit(x, y, among=["linear", "curves"]).details["held_out_score"]
    assert score.sel(candidate="linear") < 0.55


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
    monkeypatch.setattr(auto_kernel, "_REAL", np.float64)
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


def test_a_lucky_rival_does_not_win_on_few_rows():
    loss, luck = normal(40) ** 2, 0.6 * normal(40, seed=1)
    losses = {"simple": loss, "rich": 0.95 * loss + luck - luck.mean()}
    for chance, choice in ((0.0, "rich"), (6 / 40, "simple")):
        race = Race(inflation=1.0, negligible=0.0, chance=chance)
        race.add_fold(losses, np.ones(40))
        assert race.choice == choice


@pytest.mark.parametrize("among", ["linear", "surface", "rules"])
def test_classes_that_are_noise_get_about_their_base_rates(among):
    y = np.random.default_rng(2).integers(3, size=1120)
    model = sdrx.fit(normal(120, 8), y[:120], classes=True, among=among)
    assert log_loss(y[120:], model.predict_proba(normal(1000, 8, seed=1))) < 1.02 * np.log(3)


def test_classes_that_all_but_separate_get_bold_probabilities():
    x, y = load_wine(return_X_y=True)
    x, own, peer = (x - x.mean(axis=0)) / x.std(axis=0), 0, 0
    for fold in range(4):
        test = np.arange(len(y)) % 4 == fold
        model = sdrx.fit(x[~test], y[~test], classes=True, among="linear", blocks=False)
        own += log_loss(y[test], model.predict_proba(x[test]))
        peer += log_loss(
            y[test], LogisticRegression().fit(x[~test], y[~test]).predict_proba(x[test])
        )
    assert own < 0.9 * peer


@pytest.mark.parametrize("rare", [False, True])
def test_one_pass_takes_a_logistic_fit_from_a_sample_to_every_row(monkeypatch, rare):
    monkeypatch.setattr(auto_ridge, "FITTED_ROWS", 1000)
    x = normal(60_000, 4)
    logits = x[:, :3] * [2, 1, 1] - [0, 0, 7 * rare]
    y = (logits + np.random.default_rng(1).gumbel(size=logits.shape)).argmax(axis=1)
    model = sdrx.fit(x, y, classes=True, among="linear")
    peer = LogisticRegression(C=1e4, tol=1e-8).fit(x, y)
    own, best = (log_loss(y, fit.predict_proba(x)) for fit in (model, peer))
    # Chance alone puts the best fit five units of log likelihood above the truth.
    assert (own - best) * len(y) < 3


@pytest.mark.parametrize(
    ("among", "classes", "reads"),
    [
        ("linear", False, 2),
        ("sparse linear", False, 2),
        ("linear", True, 3),
        ("pls", False, 2),
        ("curves", False, 5),
    ],
)
def test_tall_chunks_are_read_a_few_times(among, classes, reads):
    x = Counted(normal(70_000, 31))
    y = x.values[:, 0] + x.values[:, 1] + normal(70_000, seed=1)
    sdrx.fit(x.chunked((20_000, 31)), y > 0 if classes else y, among=among)
    assert x.reads <= reads


def test_the_folds_of_the_race_do_not_read_wide_data(monkeypatch):
    def counted(*given):
        before, found = x.reads, race(*given)
        reads.append(x.reads - before)
        return found

    x, race, reads = Counted(normal(80, 30_000)), auto._race, []
    monkeypatch.setattr(auto, "_race", counted)
    y = x.values[:, 7] + 0.2 * normal(80, seed=1)
    model = sdrx.fit(x.chunked((80, 10_000)), y, among=["sparse linear", "linear"])
    assert (chosen(model), reads) == ("sparse linear", [0])
    assert x.reads <= 10


@pytest.mark.parametrize("p", [8, 400])
def test_given_side_variables_it_finds_what_they_leave(p):
    side, x = normal(200, seed=1), normal(200, p)
    x[:, :4] += 2 * side[:, None]
    y = x[:, 0] - x[:, 5] + 3 * side + 0.3 * normal(200, seed=2)
    model = sdrx.fit(x[:150], y[:150], given=side[:150])
    assert sdrx.subspace_distance(model, np.eye(p)[:, [0]] - np.eye(p)[:, [5]]) < 0.08
    assert r2_score(y[150:], model.predict(x[150:], given=side[150:])) > 0.98
    with pytest.raises(sdrx.InputError, match="scores are linear"):
        sdrx.fit(x, y, given=side, among="surface")


def test_a_bootstrap_holds_the_choice(monkeypatch):
    x = normal(200, 4)
    y = x.sum(axis=1) + normal(200, seed=1)
    model, races, race = sdrx.fit(x, y), [], auto._race
    monkeypatch.setattr(auto, "_race", lambda *given: races.append(1) or race(*given))
    found, peer = (
        sdrx.bootstrap(x, y, resamples=50),
        sdrx.bootstrap(x, y, method="ols", resamples=50),
    )
    assert (found.chosen, len(races)) == ("linear", 1)
    np.testing.assert_allclose(found.directions, model.directions)
    np.testing.assert_allclose(found.directions_error, peer.directions_error, rtol=0.05)


def test_a_bootstrap_takes_the_best_model_that_has_directions_and_selects_again():
    x = normal(200, 12)
    y = np.abs(x[:, 0]) + x[:, 1] + 0.2 * normal(200, seed=1)
    among = ["sparse linear", "sparse curves"]
    assert chosen(sdrx.fit(x, y, among=among)) == "sparse curves"
    found = sdrx.bootstrap(x, y, among=among, resamples=10)
    assert found.chosen == "sparse linear"
    assert found.selected[1] == 1 and found.selected[2:].mean() < 0.2
    for options in ({"among": "curves"}, {"steps": [sdrx.steps.Ranks()]}):
        with pytest.raises(sdrx.InputError, match="no directions"):
            sdrx.bootstrap(x, y, **options)


def boxes(n, seed):
    """Classes by sharp rules, one of which takes three features, with 3% of them swapped."""
    x = normal(n, 8, seed=seed)
    y = (x[:, 0] > 0.3) & (x[:, 1] < 0.5) & (x[:, 2] > -0.8) | (x[:, 0] < 0) & (x[:, 3] > 0.6)
    return x, y ^ (np.random.default_rng(seed + 1).random(n) < 0.03)


def test_sharp_rules_are_predicted_as_well_as_by_boosted_trees_and_saved(tmp_path):
    (x, y), (new, truth) = boxes(800, 0), boxes(4000, 2)
    model = sdrx.fit(x, y, among=["linear", "curves", "rules"])
    peer = HistGradientBoostingClassifier(max_iter=50).fit(x, y)
    assert (chosen(model), model.n_components) == ("rules", 1)
    own, other = (log_loss(truth, fit.predict_proba(new)) for fit in (model, peer))
    assert own < 1.03 * other
    model.save(tmp_path / "model.nc")
    again = sdrx.load(tmp_path / "model.nc")
    xr.testing.assert_allclose(again.predict_proba(new), model.predict_proba(new))
    with pytest.raises(sdrx.InputError, match="Leave out among="):
        sdrx.fit(x[:10], y[:10], among="rules")


@pytest.mark.parametrize("among", [None, "blend"])
def test_steps_in_a_numeric_y_are_predicted_as_well_as_by_boosted_trees(among):
    x, inside = boxes(3000, 0)
    y = 50 + 3 * inside + x[:, 5] + 0.3 * normal(3000, seed=5)
    model = sdrx.fit(x[:1000], y[:1000], among=among)
    peer = HistGradientBoostingRegressor().fit(x[:1000], y[:1000])
    own, other = (r2_score(y[1000:], fit.predict(x[1000:])) for fit in (model, peer))
    assert model.n_components == 1 and own > other - 0.025
    low, high = model.predict_interval(x[1000:], level=0.9).transpose("bound", ...).values
    assert np.mean((low < y[1000:]) & (y[1000:] < high)) == pytest.approx(0.9, abs=0.03)


def test_a_small_interaction_beside_a_large_step_is_fitted_down_to_the_noise():
    x = np.random.default_rng(0).integers(0, 4, (3000, 6)).astype(float)
    inside = (x[:, 1] > 1) & (x[:, 2] > 0) & (x[:, 3] < 3)
    y = 10 * (x[:, 0] > 1) + 0.5 * inside * (1 + (x[:, 4] > 1)) + 0.02 * normal(3000, seed=1)
    found = sdrx.fit(x[:1000], y[:1000], among="rules").predict(x[1000:]).values
    assert np.std(y[1000:] - found) < 1.15 * 0.02


def test_rules_for_numbers_from_a_sample_are_corrected_by_every_weighted_row(monkeypatch):
    monkeypatch.setattr(auto_rules, "_ROWS", 300)
    monkeypatch.setattr(auto_rules, "_VALUES", 0)
    x, inside = boxes(8000, 0)
    y = np.column_stack([inside + 0.5 * normal(8000, seed=5), 100 * np.sign(x[:, 5])])
    weight = 1 + np.arange(4000) % 3
    few, every = (
        sdrx.fit(x[:n], y[:n], sample_weight=weight[:n], among="rules").predict(x[4000:])
        for n in (300, 4000)
    )
    assert r2_score(y[4000:], every) > r2_score(y[4000:], few) + 0.02


def test_rules_from_a_sample_are_refitted_to_every_row(monkeypatch):
    monkeypatch.setattr(auto_rules, "_ROWS", 300)
    monkeypatch.setattr(auto_rules, "_VALUES", 0)
    monkeypatch.setattr(auto_ridge, "FITTED_ROWS", 300)

    def loss(n, seed):
        (x, y), (new, truth) = boxes(4000, seed), boxes(4000, seed + 2)
        return log_loss(truth, sdrx.fit(x[:n], y[:n], among="rules").predict_proba(new))

    few, every = (np.mean([loss(n, seed) for seed in (0, 4, 8)]) for n in (300, None))
    assert every < 0.9 * few


@pytest.mark.parametrize("classes", [2, 3])
def test_a_tree_splits_as_scikit_learns_does(monkeypatch, classes):
    for name, value in {"_JITTER": 0, "RIDGE": 1e-9, "_DEPTH": 3}.items():
        monkeypatch.setattr(auto_tree, name, value)
    x = np.round(3 * normal(500, 4))
    # Steps this short are Newton's own, whose gain is that of least squares.
    y = np.eye(classes)[np.argmax(x[:, :classes] * x[:, 3:] + 5 * normal(500, classes, seed=1), 1)]
    bins, pulls = auto_tree.Bins.of(x), np.stack([y / 1000, np.ones(y.shape)], axis=1)
    cuts, leaf = auto_tree.grow(
        bins, 1e8 * pulls, np.random.default_rng(0), least=2, mirrored=classes == 2
    )
    peer = DecisionTreeRegressor(max_depth=3, random_state=0).fit(x, y).apply(x)
    np.testing.assert_array_equal(leaf[:, None] == leaf, peer[:, None] == peer)
    places = bins.places(cuts[None], np.random.default_rng(0))
    stage = Trees(source=bins.feature[cuts][None], cuts=places, values=np.eye(8)[None])
    np.testing.assert_array_equal(stage(x), np.eye(8)[leaf])


@pytest.mark.parametrize("among", ["rules", "surface", None])
def test_more_classes_than_features_each_get_a_logit(among, tmp_path):
    x = np.random.default_rng(0).random((2000, 2))
    y = ((3 * x).astype(int) @ [1, 3]).astype(str)
    model = sdrx.fit(x[:1000], y[:1000], among=among)
    assert model.n_components == 8 or among is None
    assert log_loss(y[1000:], model.predict_proba(x[1000:])) < 0.1
    model.save(tmp_path / "model.nc")
    assert sdrx.load(tmp_path / "model.nc").summary() == model.summary()


def test_more_curved_responses_than_features_are_all_predicted():
    x = np.random.default_rng(0).uniform(-1, 1, (600, 1))
    y = np.cos(x * [2, 4, 6] + [0, 1, 2]) + 0.05 * normal(600, 3)
    model = sdrx.fit(x[:400], y[:400], among=["linear", "surface"])
    assert r2_score(y[400:], model.predict(x[400:]), multioutput="raw_values").min() > 0.97


@pytest.mark.parametrize("related", [False, True])
def test_rules_where_no_single_split_gains(related):
    x = 1.0 * (np.arange(64)[:, None] // [1, 2] % 2)
    y = x[:, 0] != x[:, 1] if related else np.arange(64) // 4 % 2 == 1
    found = sdrx.fit(x, y, among="rules", blocks=False).predict_proba(x).values[:, 1]
    np.testing.assert_allclose(found, y if related else 0.5, atol=0.05)


def test_coin_flips_are_called_noise():
    model = sdrx.fit(normal(100, 5), normal(100, seed=1) > 0, among=["linear", "curves", "rules"])
    assert chosen(model) == "linear" and "no better than ignoring x" in str(model.notes)
    # One fold without skill does not end the race.
    assert "on 20 held-out samples" not in str(model.notes)


def test_a_handicap_is_held_against_a_simpler_rival_too():
    loss = normal(100) ** 2
    for gain, choice in ((0.0, "plain"), (0.04, "sparse")):
        race = Race(inflation=1.0, negligible=0.0, handicaps={"sparse": 0.03})
        race.add_fold({"sparse": loss - gain, "plain": loss}, np.ones(100))
        assert race.choice == choice


def test_one_wild_sample_costs_little_where_classes_separate():
    x = normal(30, 3) + 4 * (np.arange(30)[:, None] % 2)
    model = sdrx.fit(x, np.arange(30) % 2, classes=True, among="linear", blocks=False)
    clear, wild = model.predict_proba(np.array([[0.0, 0, 0], [100, 100, 100]])).values[:, 0]
    assert clear > 0.97 and wild > 0.1 / 30


@pytest.mark.parametrize("among", ["curves", "surface"])
def test_a_wild_value_does_not_outvote_the_other_features(among):
    x = normal(120, 3)
    model = sdrx.fit(x, 3 * x[:, 0] + x[:, 1] > 0, among=among)
    wild, edge = model.predict_proba(np.array([[-2, 50, 0], [-2, x[:, 1].max(), 0]])).values[:, 1]
    assert wild == pytest.approx(edge) and wild < 0.1


def test_a_rival_leaves_when_the_rows_to_come_cannot_close_its_gap():
    loss, luck = normal(400) ** 2, normal(400, seed=1)
    losses = {"simple": loss, "rich": loss + 0.07 + luck - luck.mean()}
    for planned, running in ((2000, ["simple", "rich"]), (500, ["simple"])):
        race = Race(inflation=1.0, negligible=0.0, planned=planned)
        race.add_fold(losses, np.ones(400))
        assert race.running == running


@pytest.mark.parametrize(
    ("owner", "name", "shape"),
    [(auto_design.Design, "spanned_by", (40, 12)), (auto_design, "_enough_of", (400, 2))],
)
def test_a_surface_with_fewer_coefficients_predicts_the_same(monkeypatch, owner, name, shape):
    x, new = normal(*shape), normal(200, shape[1], seed=2)
    y = np.sin(x[:, 0] + x[:, 1]) + 0.3 * normal(len(x), seed=1)
    short = sdrx.fit(x, y, among="surface").predict(new)
    monkeypatch.setattr(owner, name, lambda whole, _: whole)
    assert 0 < (short - sdrx.fit(x, y, among="surface").predict(new)).std() < 0.01


@pytest.mark.parametrize("options", [{}, {"method": "mave", "link": "smooth"}])
def test_a_drift_along_a_column_of_time_does_not_hide_what_fast_features_do(options):
    x, y = drifting(0, effect=np.abs, rows=1500)
    model = sdrx.fit(x[:1200], y[:1200], **options)
    assert model.details["effective_samples"] < 10
    slope = np.polyfit(np.abs(x[1][1200:]), model.predict(x[1200:]), 1)[0]
    assert slope == pytest.approx(1, abs=0.15)


@pytest.mark.parametrize("classes", [2, 3])
def test_a_blend_has_the_mean_logits_of_the_surface_and_the_rules(classes, tmp_path):
    x, new = normal(300, 4), 3 * normal(200, 4, seed=1)
    y = np.digitize(x[:, 0] * x[:, 1] + (x[:, 2] > 0), [0, 1][: classes - 1])

    class Compared(Method):
        name = "compared"
        traits = Traits(classes=True, whitens=False)

        def fit(self, problem):
            for shape in "surface", "rules", "blend":
                own = problem.fit_other(auto_ridge.Ridge(shape=shape), n_components=classes - 1)
                logits[shape] = own.evidence(new, np.ones(classes) / classes)
            return Estimate(basis=np.eye(4, problem.n_components))

    logits = {}
    sdrx.fit(x, y, method=Compared(), classes=True, n_components=1)
    np.testing.assert_allclose(2 * logits["blend"], logits["surface"] + logits["rules"], atol=1e-5)
    model = sdrx.fit(x, y, among="blend", classes=True)
    model.save(tmp_path / "model.nc")
    again = sdrx.load(tmp_path / "model.nc")
    xr.testing.assert_allclose(again.predict_proba(new), model.predict_proba(new))
