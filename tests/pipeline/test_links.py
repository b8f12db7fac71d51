"""The links, against known functions and scikit-learn's linear models."""

from dataclasses import dataclass

import dask.array as da
import numpy as np
import pytest
from scipy.special import softmax
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

import sdrx
from sdrx.model import parameters_of
from sdrx.numerics import logistic
from sdrx.numerics.smoothing import smooth
from sdrx.numerics.stages import run
from sdrx.pipeline import links
from sdrx.plugin import Estimate, Method, Traits
from tests.support import Counted


@dataclass(frozen=True, kw_only=True)
class Keep(Method):
    """Keeps x as it is, and the rows that have no y."""

    name = "keep"
    traits = Traits(classes=True, several=True, unlabelled=True, whitens=False)

    def fit(self, problem):
        return Estimate(basis=np.eye(problem.p))


def normal(n, p=2, seed=0):
    return np.random.default_rng(seed).standard_normal((n, p))


def linked(x, y, link="smooth", **options):
    return sdrx.fit(x, y, method=Keep(), n_components=x.shape[1], link=link, **options)


def surface(x):
    return np.sin(2 * x[:, 0]) + x[:, 1] ** 2 / 2


def chances(x):
    return softmax(np.c_[0 * x[:, 0], 2 * x[:, 0] * x[:, 1], (x**2).sum(axis=1) - 2], axis=1)


def drawn(probability, seed=1):
    luck = np.random.default_rng(seed).random((len(probability), 1))
    return np.array(list("abc"))[(probability.cumsum(axis=1) < luck).sum(axis=1)]


def response(x, kind):
    return drawn(chances(x)) if kind == "classes" else surface(x) + 0.2 * normal(len(x), 1, 1)[:, 0]


def output(model, x):
    classes = parameters_of(model).y.levels is not None
    return (model.predict_proba if classes else model.predict)(x).values


def error(a, b):
    return np.sqrt(np.mean((np.asarray(a) - b) ** 2))


NEW = np.clip(normal(500, seed=9), -2, 2)
KINDS = pytest.mark.parametrize("kind", ["numbers", "classes"])


@pytest.mark.parametrize(("n", "limit"), [(400, 0.09), (30_000, 0.012)])
def test_numbers_improve_with_every_row(n, limit):
    x = normal(n)
    assert error(linked(x, response(x, "numbers")).predict(NEW), surface(NEW)) < limit


@pytest.mark.parametrize(("n", "limit"), [(600, 0.07), (30_000, 0.012)])
def test_probabilities_are_near_the_true_ones(n, limit):
    x = normal(n)
    model = linked(x, response(x, "classes"))
    found = model.predict_proba(NEW)
    assert error(found, chances(NEW)) < limit
    np.testing.assert_allclose(found.sum("class"), 1)
    assert (model.predict(NEW) == found.idxmax("class")).all()


def test_a_rare_class_is_calibrated():
    def chance(x):
        return softmax(np.c_[0 * x[:, 0], x[:, 0] ** 2 / 2 - 6.5], axis=1)

    x = np.clip(normal(60_000), -3, 3)
    y = drawn(chance(x))
    found = linked(x, y).predict_proba(x).values[:, 1]
    assert found.mean() == pytest.approx((y == "b").mean(), rel=0.03)
    assert error(np.log(found), np.log(chance(x)[:, 1])) < 0.3


def test_separate_and_absent_classes():
    x = normal(100)
    y = np.where(x[:, 0] > 0, "up", "down").astype("U5")
    y[:3] = "never"
    for link in ("linear", "smooth"):
        found = linked(x, y, link, sample_weight=y != "never").predict_proba([[2.0, 0], [-2, 0]])
        np.testing.assert_allclose(found, [[0, 0, 1], [1, 0, 0]], atol=0.01)
        assert not found.sel({"class": "never"}).any()


def test_each_response_has_its_own_smoothness_and_units():
    x, noise = normal(500), normal(500, 1, 2)[:, 0]
    y = np.c_[1e8 + surface(x), 1e-9 * noise, np.full(500, 7.0)]
    found = linked(x, y).predict(NEW).values
    assert error(found[:, 0] - 1e8, surface(NEW)) < 0.01
    assert error(found[:, 1] * 1e9, 0) < 0.15
    np.testing.assert_allclose(found[:, 2], 7)


def test_scores_that_say_nothing_cost_little():
    x, new = normal(400, 6), np.clip(normal(500, 6, 9), -2, 2)
    y = np.sin(4 * x[:, 0]) + 0.2 * normal(400, 1, 1)[:, 0]
    assert error(linked(x, y).predict(new), np.sin(4 * new[:, 0])) < 0.1


def test_heavy_tails_leave_the_centre_resolved():
    x = np.random.default_rng(0).standard_t(2, (1000, 2))
    y = np.sin(3 * x[:, 0]) + 0.2 * normal(1000, 1, 1)[:, 0]
    assert error(linked(x, y).predict(NEW), np.sin(3 * NEW[:, 0])) < 0.1


def test_far_from_the_data_only_the_trend_is_left():
    x, far = normal(400, 1), np.linspace(-100, 100, 401)[:, None]
    line = linked(x, 3 * x[:, 0] + 0.1 * normal(400, 1, 1)[:, 0])
    np.testing.assert_allclose(line.predict(far), 3 * far[:, 0], rtol=0.01, atol=0.03)
    wave = linked(x, x[:, 0] + np.sin(4 * x[:, 0]) + 0.1 * normal(400, 1, 1)[:, 0])
    assert (abs(wave.predict(far) - far[:, 0]) < 3 + 0.3 * abs(far[:, 0])).all()


@pytest.mark.parametrize("n", [2, 3, 12])
def test_a_line_through_few_rows(n):
    x = normal(n, 1)
    np.testing.assert_allclose(linked(x, 2 * x[:, 0] + 1).predict([[5.0]]), 11, rtol=1e-6)


@KINDS
def test_weights_are_repeats(kind):
    x, weight = normal(200), np.random.default_rng(3).integers(0, 4, 200)
    y = response(x, kind)
    repeated = linked(x.repeat(weight, axis=0), y.repeat(weight))
    weighted = linked(x, y, sample_weight=weight)
    np.testing.assert_allclose(output(weighted, NEW), output(repeated, NEW), atol=1e-5)


@KINDS
def test_copies_are_not_mistaken_for_evidence(kind):
    x = normal(150)
    y = response(x, kind)
    copied = linked(x, y, sample_weight=np.full(150, 1000))
    np.testing.assert_allclose(output(copied, NEW), output(linked(x, y), NEW), atol=1e-5)


def test_a_few_distinct_scores_give_their_own_means():
    x = np.random.default_rng(0).integers(0, 2, (2000, 2)).astype(float)
    exact = np.abs(x[:, 0] - x[:, 1])
    assert error(linked(x, exact).predict(x), exact) < 0.01
    assert (linked(x, exact > 0).predict(x) == (exact > 0)).all()
    chance = 0.2 + 0.6 * exact
    model = linked(x, drawn(np.c_[chance, 1 - chance]))
    assert error(model.predict_proba(x)[:, 0], chance) < 0.04


@KINDS
@pytest.mark.parametrize("n", [200, 5000])
def test_units_and_the_scale_of_weights_do_not_matter(kind, n):
    x, weight, units = normal(n), np.random.default_rng(3).uniform(0.5, 2, n), [1e6, -1e-4]
    y = response(x, kind)
    plain = output(linked(x, y, sample_weight=weight), NEW)
    other = output(linked(x * units + 5, y, sample_weight=weight / 1e5), NEW * units + 5)
    np.testing.assert_allclose(other, plain, atol=1e-5)


@KINDS
def test_chunks_do_not_matter_and_passes_are_bounded(kind, out_of_core):
    x = normal(6000)
    y, counted = response(x, kind), Counted(x)
    options = {"method": "pca", "link": "smooth"}
    chunked = sdrx.fit(counted.chunked((1700, 1)), y, **options)
    assert counted.reads <= 2
    whole = sdrx.fit(x, y, **options)
    np.testing.assert_allclose(output(chunked, NEW), output(whole, NEW), atol=1e-5)


@KINDS
def test_a_cluster_and_a_saved_model_predict_the_same(kind, client, out_of_core, tmp_path):
    x = normal(4500)
    y = response(x, kind)
    linked(da.from_array(x, 2500), y).save(tmp_path / "model.nc")
    loaded = sdrx.load(tmp_path / "model.nc")
    np.testing.assert_allclose(output(loaded, NEW), output(linked(x, y), NEW), atol=1e-5)


@KINDS
@pytest.mark.parametrize("link", ["linear", "smooth"])
def test_rows_without_y_are_left_out(kind, link):
    x = normal(6000)
    y, known = response(x, kind), (x[:, 0] > 0.3) & (np.arange(6000) < 900)
    partial = np.where(known, y.astype(object), np.nan)
    found, expected = (
        sdrx.fit(*own, method=Keep(), n_components=1, link=link)
        for own in [(x, partial), (x[known], y[known])]
    )
    np.testing.assert_allclose(output(found, NEW), output(expected, NEW), atol=1e-5)


def test_the_linear_link_for_classes_is_discriminant_analysis():
    x = normal(300, 3) @ normal(3, 3, 5)
    y = drawn(softmax(x - [0, 1, 2], axis=1))
    expected = LinearDiscriminantAnalysis(solver="lsqr").fit(x, y).predict_proba(x)
    np.testing.assert_allclose(linked(x, y, "linear").predict_proba(x), expected, atol=1e-5)


def test_the_logistic_gradient():
    columns, y, w = normal(30, 4), np.eye(3)[np.arange(30) % 3], np.arange(1.0, 31)
    point, step = normal(4, 3, 1), 1e-6 * normal(4, 3, 2)
    up, down = (logistic._loss(columns, y, w, point + sign * step)[0] for sign in (1, -1))
    gradient = logistic._loss(columns, y, w, point)[1]
    assert np.vdot(gradient, step) == pytest.approx((up - down) / 2, rel=1e-6)


def test_the_smoother_without_scores_is_the_weighted_mean():
    chain = smooth(np.zeros((3, 0)), np.array([[1.0], [2], [6]]), np.array([3.0, 1, 1]))
    np.testing.assert_allclose(run(chain, np.zeros((2, 0))), 2.2)


def test_statistics_cannot_give_a_smooth_link():
    x = normal(50)
    with pytest.raises(sdrx.InputError, match="needs the rows"):
        sdrx.fit(sdrx.moments(x, surface(x), methods=["sir"]), method="sir", link="smooth")


def test_a_thinned_sample_keeps_the_odds_of_a_rare_class(monkeypatch):
    monkeypatch.setattr(links, "FITTED_ROWS", 10_000)
    rng = np.random.default_rng(0)
    x = rng.standard_normal((100_000, 1))
    chance = 1 / (1 + np.exp(5 - x[:, 0]))
    model = sdrx.fit(x, rng.random(len(x)) < chance, method="pca", link="smooth")
    assert model.predict_proba(x)[:, 1].mean() == pytest.approx(chance.mean(), rel=0.08)


@pytest.mark.parametrize("n", [100, 400, 6000])
@pytest.mark.parametrize("wild", [[870], [-3e13], [870, -300, 50], [870] * 4])
def test_a_few_wild_values_do_not_move_the_curve(n, wild):
    x = normal(n)
    y = response(x, "numbers")
    clean = error(linked(x, y).predict(NEW), surface(NEW))
    y[: len(wild)] = wild
    assert error(linked(x, y).predict(NEW), surface(NEW)) < 1.5 * clean


def test_a_value_that_is_wild_only_for_its_place_is_found_in_its_own_column():
    x = normal(400, 1)
    y = 2 * x + 0.01 * normal(400, 2, 1)
    y[np.abs(x).argmin(), 0] = 4
    assert error(run(smooth(x, y), NEW[:, :1]), 2 * NEW[:, :1]) < 0.003


@pytest.mark.parametrize(
    "draw",
    [
        lambda rng: rng.lognormal(0, 1.5, 1000),
        lambda rng: rng.pareto(1.5, 1000),
        lambda rng: rng.poisson(0.1, 1000),
        lambda rng: np.arange(1000) < 3,
        lambda rng: (np.arange(1000) < 5) * rng.exponential(size=1000),
        lambda rng: rng.standard_normal(1000) + 100 * (np.arange(1000) < 30),
    ],
    ids=["lognormal", "pareto", "counts", "rare class", "rare amounts", "shocks"],
)
def test_long_tails_and_rare_events_count_in_the_mean(draw):
    for seed in range(5):
        x, y = normal(1000, 1, seed), 1.0 * draw(np.random.default_rng(seed + 5))[:, None]
        assert run(smooth(x, y), x).mean() == pytest.approx(y.mean())


def test_large_values_that_the_scores_explain_are_kept():
    x = np.linspace(0, 1, 400)[:, None]
    y = 50 * (x > 0.985) + 0.1 * normal(400, 1)
    assert run(smooth(x, y), x)[-3:].min() > 35
