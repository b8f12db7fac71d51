import numpy as np
import pytest

import sdrx
from sdrx.testing import parametrize_with_checks
from tests.reference.models import draw, error
from tests.support import assert_same_scores


def fit(x, y, n_components=1, **options):
    return sdrx.fit(x, y, method="nnsdr", n_components=n_components, **options)


def normal(n, p=6, seed=0):
    rng = np.random.default_rng(seed)
    return rng.standard_normal((n, p)), rng.standard_normal(n)


@parametrize_with_checks([sdrx.method("nnsdr", schedule="alternate")])
def test_conformance(method, check):
    check(method)


@pytest.mark.parametrize("schedule", ["refine", "alternate"])
@pytest.mark.parametrize("name", ["rational", "product", "four_directions"])
def test_is_as_accurate_as_mave(name, schedule):
    x, y, truth = draw(name, 0, n=3000)
    d = truth.shape[1]
    mave = error(sdrx.fit(x, y, method="mave", n_components=d).basis.values, truth)
    assert error(fit(x, y, d, schedule=schedule).basis.values, truth) < 1.5 * mave


def test_finds_two_directions_among_a_hundred():
    x, y, truth = draw("product", 0, n=20_000, p=100)
    assert error(fit(x, y, 2).basis.values, truth) < 0.1


def test_the_schedules_differ():
    x, y, _ = draw("product", 0)
    a, b = (fit(x, y, 2, schedule=name).basis.values for name in ("refine", "alternate"))
    assert 1e-4 < error(a, b) < 0.1


def test_orders_directions_and_eigenvalues_by_their_slopes():
    x, e = normal(2000)
    model = fit(x, np.abs(x[:, 0]) + 3 * x[:, 1] + 0.1 * e, 2)
    np.testing.assert_allclose(np.abs(model.basis.values), np.eye(6, 2)[:, ::-1], atol=0.1)
    values = model.eigenvalues.values
    np.testing.assert_allclose(values[:2] / values.sum(), [0.9, 0.1], atol=0.02)


def test_predicts_several_responses_in_their_units():
    x, e = normal(1500)
    mean = np.column_stack([1e8 + x[:, 0] ** 2, 1e-6 * np.sin(x[:, 1]), np.full(1500, 7.0)])
    y = mean + np.outer(e, [0.1, 1e-7, 0])
    model = fit(x[:1000], y[:1000], 2)
    assert error(model.basis.values, np.eye(6, 2)) < 0.05
    gap = model.predict(x[1000:]).values - mean[1000:]
    assert (np.sqrt((gap**2).mean(axis=0)) <= [0.15, 1e-7, 0]).all()


def test_gives_the_probabilities_of_classes():
    x, _ = normal(3000)
    chance = 1 / (1 + np.exp(2 - 2 * x[:, 0] ** 2))
    y = np.where(np.random.default_rng(1).random(3000) < chance, "out", "in")
    model = fit(x, y)
    assert error(model.basis.values, np.eye(6, 1)) < 0.08
    assert np.abs(model.predict_proba(x).sel({"class": "out"}) - chance).mean() < 0.04


def test_one_feature_and_twelve_rows():
    x, e = normal(12, 1)
    model = fit(x, 2 * x[:, 0] + 0.05 * e)
    assert np.abs(model.predict(x) - 2 * x[:, 0]).mean() < 0.2


def test_a_few_steep_rows_do_not_hide_a_direction():
    x, e = normal(3000, 10)
    y = np.exp(1.5 * x[:, 0]) + x[:, 1] + 0.2 * e
    # One seed's error differs between versions of JAX.
    errors = [error(fit(x, y, 2, seed=seed).basis.values, np.eye(10, 2)) for seed in range(4)]
    assert np.mean(errors) < 0.1


@pytest.mark.parametrize("n_components", [1, 3])
def test_rounding_does_not_move_the_scores(n_components):
    x, e = normal(300)
    y = x[:, 0] + x[:, 1] ** 2 + 0.2 * e
    a, b = (fit(v, y, n_components).transform(x) for v in (x, x.astype(np.float32) * 1.0000001))
    assert_same_scores(a, b, 1e-3)


@pytest.mark.parametrize("option", [{"schedule": "meta"}, {"width": 0}, {"max_steps": 1.5}])
def test_refuses_bad_options(option):
    with pytest.raises(sdrx.InputError, match=next(iter(option))):
        sdrx.method("nnsdr", **option)
