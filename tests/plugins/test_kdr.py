import warnings

import numpy as np
import pytest

import sdrx
from sdrx.testing import parametrize_with_checks
from tests.plugins.few_rows import keep_few_rows
from tests.reference import acceptance, models
from tests.support import Counted, assert_same_scores

VARIANTS = [sdrx.method("kdr", objective=name) for name in ("determinant", "hsic")]


@pytest.fixture
def small_sample(monkeypatch):
    """Make a few thousand rows too many to keep."""
    keep_few_rows(monkeypatch, 1000)


@parametrize_with_checks(VARIANTS)
def test_conformance(method, check):
    check(method)


@pytest.mark.parametrize(
    ("objective", "name", "limit"),
    [
        ("trace", "M4", 0.07),
        ("determinant", "M4", 0.07),
        ("hsic", "M4", 0.17),
        ("trace", "M6", 0.2),
    ],
)
def test_the_subspace_is_found(objective, name, limit):
    errors = []
    for seed in range(5):
        X, y, truth = acceptance.draw(name, seed, n=200)
        model = sdrx.fit(X, y, method="kdr", objective=objective, n_components=truth.shape[1])
        errors.append(acceptance.largest_sine(model, truth))
    assert np.mean(errors) < limit


@pytest.mark.parametrize("method", ["kdr", "gkdr"])
@pytest.mark.parametrize("kind", ["classes", "several"])
def test_classes_and_several_responses(method, kind):
    X, noise = np.split(np.random.default_rng(0).standard_normal((500, 8)), [6], axis=1)
    y = np.column_stack([X[:, 0], X[:, 1] ** 2]) + 0.2 * noise
    y = np.array(list("abcd"))[(y > 0.5) @ [1, 2]] if kind == "classes" else y
    assert models.error(sdrx.fit(X, y, method=method).basis.values, np.eye(6, 2)) < 0.2


@pytest.mark.parametrize("method", ["kdr", "lsr"])
def test_the_strongest_direction_comes_first_and_spare_ones_bring_no_warning(method):
    X, e = np.split(np.random.default_rng(1).standard_normal((300, 6)), [5], axis=1)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        model = sdrx.fit(X, 2 * X[:, 3] + 0.2 * e[:, 0], method=method, n_components=3)
        assert all(sdrx.fit(X, e, method=method, n_components=d).details.converged for d in (1, 5))
    assert models.error(model.basis.values[:, :1], np.eye(5)[:, [3]]) < 0.05
    assert model.details.share[0] > 0.9


@pytest.mark.parametrize("method", ["kdr", "lsr"])
def test_a_weight_is_a_repeat(method):
    X, y, _ = acceptance.draw("M4", n=200)
    weight = np.arange(200) % 3
    weighted = sdrx.fit(X, y, method=method, sample_weight=weight)
    repeated = sdrx.fit(X.repeat(weight, axis=0), y.repeat(weight), method=method)
    assert sdrx.subspace_distance(weighted, repeated) < 0.02


@pytest.mark.parametrize(("method", "reads"), [("kdr", 4), ("lsr", 4)])
def test_beyond_the_sample_every_row_counts(method, reads, request):
    X, y, truth = models.draw("product", 50, n=16000, p=6)
    whole = sdrx.fit(X, y, method=method)
    request.getfixturevalue("small_sample"), request.getfixturevalue("out_of_core")
    counted = Counted(X)
    streamed = sdrx.fit(counted.chunked((5000, 6)), y, method=method)
    # A thousand rows alone would leave an error of about 0.06.
    assert sdrx.subspace_distance(whole, streamed) < 0.01
    assert models.error(streamed.basis.values, truth) < 0.025
    assert counted.reads <= reads


@pytest.mark.parametrize("method", ["kdr", "gkdr", "ukdr", "lsr"])
def test_a_cluster_gives_the_same_answer(method, small_sample, out_of_core, request):
    X, y, _ = acceptance.draw("M4", n=2500, p=4)
    X[:, 1] += X[:, 0]
    local = sdrx.fit(X, y, method=method)
    request.getfixturevalue("client")
    remote = sdrx.fit(Counted(X).chunked((900, 4)), y, method=method)
    assert_same_scores(local.transform(X), remote.transform(X), 5e-3)


def test_an_unknown_objective_is_refused():
    with pytest.raises(sdrx.InputError, match="determinant"):
        sdrx.method("kdr", objective="determinat")


@pytest.mark.parametrize("seed", [1, 2, 6])
def test_a_weak_direction_among_many_features_is_kept(seed):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(1000, 50))
    y = x[:, 0] ** 2 + np.sin(2 * x[:, 1]) + x[:, 2] * x[:, 0] + 0.5 * rng.normal(size=1000)
    assert sdrx.subspace_distance(sdrx.fit(x, y, method="kdr", n_components=3), np.eye(50, 3)) < 0.3


def test_skewed_predictors_do_not_stall_the_error():
    rng = np.random.default_rng(0)
    x = np.column_stack([rng.random((300_000, 3)) < 0.2, rng.gamma(2, size=(300_000, 5))])
    truth = np.linalg.qr(rng.standard_normal((8, 2)))[0]
    u = (x - x.mean(axis=0)) @ truth / (x @ truth).std(axis=0)
    y = np.exp(u[:, 0] / 2) + u[:, 1] ** 2 + 0.3 * rng.standard_normal(len(x))
    assert sdrx.subspace_distance(sdrx.fit(x, y, method="kdr"), truth) < 0.011
