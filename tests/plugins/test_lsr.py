import numpy as np
import pytest

import sdrx
from tests.plugins.few_rows import keep_few_rows
from tests.reference import models, more_models

X, E = np.split(np.random.default_rng(0).standard_normal((3400, 6)), [5], axis=1)
E, TRAIN, TEST = E[:, 0], slice(400), slice(400, None)


@pytest.mark.parametrize(
    ("source", "name", "limit"),
    [
        (models, "product", 0.16),
        (models, "variance_only", 0.06),
        (models, "mean_and_variance", 0.15),
        (more_models, "cauchy_noise", 0.12),
        (more_models, "mixed", 0.2),
        (more_models, "zero_inflated", 0.25),
        (more_models, "counts", 0.25),
        (more_models, "skewed_noise", 0.2),
    ],
)
def test_the_subspace_is_found_and_intervals_cover(source, name, limit):
    errors, covered = [], []
    for seed in (50, 51, 52):
        x, y, truth = source.draw(name, seed, n=2400)
        model = sdrx.fit(x[TRAIN], y[TRAIN], method="lsr", n_components=truth.shape[1])
        lower, upper = model.predict_interval(x[TEST]).values.T
        errors.append(models.error(model.basis.values, truth))
        covered.append((lower <= y[TEST]) & (y[TEST] <= upper))
    assert np.mean(errors) < limit
    assert 0.87 < np.mean(covered) < 0.94


def test_predictions_and_intervals_follow_the_truth_in_its_units():
    mean, spread = 1e8 + 300 * X[:, 0], 50 * np.exp(X[:, 1] / 2)
    model = sdrx.fit(X[TRAIN], (mean + spread * E)[TRAIN], method="lsr")
    lower, upper = model.predict_interval(X[TEST], 0.8).values.T
    assert np.median(np.abs(model.predict(X[TEST]) - mean[TEST])) < 10
    assert np.median(np.abs(np.log((upper - lower) / (2.563 * spread[TEST])))) < 0.15


def test_the_prediction_is_the_mean_when_noise_is_skewed():
    y = X[:, 0] + np.random.default_rng(1).exponential(size=len(X))
    model = sdrx.fit(X[TRAIN], y[TRAIN], method="lsr", n_components=1)
    assert model.details.skew > 0
    assert abs((model.predict(X[TEST]) - X[TEST, 0] - 1).mean()) < 0.12


@pytest.mark.parametrize(
    ("y", "limit"),
    [
        (X[:, 0], 1e-3),
        (X[:, 0] ** 2, 2e-3),
        (np.round(X[:, 0]), 0.05),
        (np.maximum(X[:, 0] - 1, 0), 0.05),
        (X[:, 0] + 0.3 * E + 3e13 * (np.arange(len(X)) == 3), 0.06),
    ],
    ids=["exact", "exact and even", "rounded", "mostly zero", "one wild value"],
)
def test_exact_and_tied_responses_are_stable(y, limit):
    model = sdrx.fit(X[TRAIN], y[TRAIN], method="lsr", n_components=1)
    assert models.error(model.basis.values, np.eye(5, 1)) < limit
    assert np.isfinite(model.predict_interval(X[TEST], 0.999)).all()


@pytest.mark.parametrize(("n", "p"), [(12, 2), (100, 1)])
def test_tiny_problems(n, p):
    model = sdrx.fit(X[:n, :p], X[:n, 0] + 0.05 * E[:n], method="lsr", n_components=p)
    assert np.median(np.abs(model.predict(X[TEST, :p]) - X[TEST, 0])) < 0.2


@pytest.mark.parametrize(
    "y", [np.where(E > 0, "a", "b"), E > 0, (E > 0) * 1.0, 1e8 + 0.1 * (E > 2.5)]
)
def test_classes_and_two_values_are_sent_elsewhere(y):
    with pytest.raises(sdrx.InputError, match='use "kdr"'):
        sdrx.fit(X, y, method="lsr")


@pytest.mark.parametrize("n", [400, 3400])
@pytest.mark.parametrize("noise", [E, np.exp(E / 2) - np.exp(1 / 8)], ids=["normal", "skewed"])
def test_a_line_is_followed_past_the_data(noise, n, monkeypatch):
    keep_few_rows(monkeypatch, 1000)
    model = sdrx.fit(X[:n], (2 * X[:, 0] + 0.3 * noise)[:n], method="lsr", n_components=1)
    at = np.array([-6, 4, 6])
    np.testing.assert_allclose(model.predict(at[:, None] * np.eye(1, 5)), 2 * at, atol=0.3)


@pytest.mark.parametrize(("n", "count"), [(100, 1), (400, 6)])
def test_wild_values_do_not_move_the_mean_of_skewed_noise(n, count):
    y = X[:, 0] + np.random.default_rng(1).exponential(size=len(X))
    y[:count] = 870
    model = sdrx.fit(X[:n], y[:n], method="lsr", n_components=1)
    assert abs((model.predict(X[TEST]) - X[TEST, 0] - 1).mean()) < 0.25
