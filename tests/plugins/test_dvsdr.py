import numpy as np
import pandas as pd
import pytest

import sdrx
from tests.reference.digits import neighbour_accuracy


def fit(x, y, n_components=1, **options):
    return sdrx.fit(x, y, method="dvsdr", n_components=n_components, **options)


def two_classes(n, seed=0):
    """Classes four deviations apart in one feature, and a nuisance factor in the other nine."""
    rng = np.random.default_rng(seed)
    second = rng.random(n) < 0.5
    x = 0.5 * rng.standard_normal((n, 10)) + 2 * rng.standard_normal((n, 1))
    x[:, 0] = 4 * second + rng.standard_normal(n)
    return x, np.where(second, "b", "a").astype(object)


@pytest.mark.parametrize("seed", range(5))
def test_beats_pca_and_sir_on_the_digits(seed):
    others = max(neighbour_accuracy(name, seed) for name in ("pca", "sir"))
    assert neighbour_accuracy("dvsdr", seed) > others + 0.1


@pytest.mark.parametrize("missing", [None, np.nan, pd.NA])
def test_labels_outweigh_a_nuisance_factor(missing):
    x, y = two_classes(1400)
    given = y[:400].copy()
    given[100:] = missing
    model = fit(x[:400], given)
    assert (model.predict(x[400:]) == y[400:]).mean() > 0.93
    assert model.n_samples == 400
    assert "without a label: 300." in model.summary()


def test_with_little_label_weight_the_code_follows_x():
    x, y = two_classes(400)
    scores = fit(x, y, label_weight=0.01).transform(x).values[:, 0]
    assert abs(np.corrcoef(scores, x[:, 1:].mean(axis=1))[0, 1]) > 0.95


def test_unlabelled_rows_shape_the_code():
    # The labelled rows vary in x[:, 0] alone, so only the others can teach the second factor.
    rng = np.random.default_rng(0)
    factor = rng.standard_normal(600) * (np.arange(600) >= 100)
    x = np.column_stack([rng.standard_normal(600), np.outer(factor, [1, -1, 1, 2])])
    x += 0.01 * rng.standard_normal(x.shape)
    model = fit(x, np.where(np.arange(600) < 100, x[:, 0], np.nan), 2)
    rebuilt = model.inverse_transform(model.transform(x)).values
    assert (((rebuilt - x) ** 2).mean(axis=0) < 0.02 * x.var(axis=0))[1:].all()


@pytest.mark.parametrize("seed", range(4))
def test_one_component_carries_a_response_of_two_directions(seed):
    rng = np.random.default_rng(seed)
    x = rng.standard_normal((2000, 6))
    mean = 1e8 + 5 * x[:, 0] * x[:, 1]
    y = np.where(np.arange(1500) % 2, mean[:1500] + rng.standard_normal(1500), np.nan)
    model = fit(x[:1500], y)
    assert ((model.predict(x[1500:]) - mean[1500:]) ** 2).mean() < 0.05 * mean.var()
    with pytest.raises(sdrx.InputError, match="no directions"):
        _ = model.directions


def test_the_first_component_is_the_one_that_predicts():
    rng = np.random.default_rng(0)
    x = rng.standard_normal((500, 6)) + np.outer(rng.standard_normal(500), [0, 3, 3, 3, 3, 3])
    scores = fit(x, x[:, 0] + 0.1 * rng.standard_normal(500), 2).transform(x).values
    assert np.corrcoef(scores[:, 0], x[:, 0])[0, 1] > 0.95


def test_a_few_labels_among_very_many_rows():
    x, y = two_classes(20_000)
    model = fit(x, np.where(np.arange(20_000) < 60, y, None))
    assert (model.predict(x) == y).mean() > 0.9


def test_too_few_labels_to_hold_one_out():
    x, y = two_classes(50)
    known = [*np.flatnonzero(y == "a")[:2], *np.flatnonzero(y == "b")[:2]]
    model = fit(x, np.where(np.isin(np.arange(50), known), y, None))
    assert model.predict(x[known]).values.tolist() == ["a", "a", "b", "b"]


def test_refuses_no_labels_and_a_bad_weight():
    x, _ = two_classes(50)
    with pytest.raises(sdrx.InputError, match="have a response"):
        fit(x, np.full(50, np.nan))
    with pytest.raises(sdrx.InputError, match="label_weight"):
        sdrx.method("dvsdr", label_weight=0)
