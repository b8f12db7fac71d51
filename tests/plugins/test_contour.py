"""Contour regression against loops over every pair."""

import numpy as np
import pytest

import sdrx
from sdrx.testing import check_row_order, check_weights_as_repeats, parametrize_with_checks
from sdrx_plugins.inverse import contour_general, contour_simple
from tests.plugins.definitions import errors, whiten
from tests.reference.acceptance import draw, largest_sine
from tests.support import Counted, assert_same_scores

variants = pytest.mark.parametrize("variant", ["simple", "general"])


def fit(x, y, **options):
    return sdrx.fit(x, y, method="contour", **options)


def scatter(z, kept):
    i, j = np.nonzero(np.triu(kept, 1))
    return (z[i] - z[j]).T @ (z[i] - z[j]) / len(i)


def simple_pairs(y, fraction=0.05):
    """Every tied pair, and up to this fraction of the others, by whole sets of equal gaps."""
    gaps = np.round(abs(y[:, None] - y), 9)
    untied = np.sort(gaps[gaps > 0])
    return gaps < untied[int(fraction * len(untied))]


def general_pairs(z, y):
    """The 5% of pairs with the least variance of y within distance 1 of their line."""
    variance = np.full((len(z), len(z)), np.inf)
    for i, j in zip(*np.triu_indices(len(z), 1), strict=True):
        axis = (z[j] - z[i]) / np.linalg.norm(z[j] - z[i])
        across = (z - z[i]) - np.outer((z - z[i]) @ axis, axis)
        variance[i, j] = y[np.linalg.norm(across, axis=1) <= 1].var(axis=0).sum()
    limit = np.quantile(variance[np.isfinite(variance)], 0.05, method="inverted_cdf")
    return variance <= limit * (1 + 1e-9)


def assert_smallest(model, matrix, back, tolerance=1e-8):
    values, vectors = np.linalg.eigh(matrix)
    np.testing.assert_allclose(model.eigenvalues, np.maximum(2 - values, 0), atol=tolerance)
    assert sdrx.subspace_distance(model, back @ vectors[:, : model.n_components]) < tolerance


@parametrize_with_checks([sdrx.method("contour", variant="general")])
def test_conformance(method, check):
    check(method)


@variants
@pytest.mark.parametrize("check", [check_row_order, check_weights_as_repeats])
def test_rows_count_by_weight_and_not_by_place(variant, check):
    check(sdrx.method("contour", variant=variant))


@pytest.mark.parametrize(
    "change",
    [
        lambda y: y,
        lambda y: np.exp(4 * y),
        lambda y: np.round(y, 1),
        lambda y: np.round(y),
        lambda y: np.maximum(y - 1.5, 0),
    ],
    ids=["continuous", "heavy tail", "decimals", "counts", "zeros"],
)
@pytest.mark.parametrize("fraction", [0.05, 0.2])
def test_simple_is_its_definition(change, fraction):
    x, y, _ = draw("M4", n=700)
    y, (z, w) = change(y), whiten(x)
    model, kept = fit(x, y, fraction=fraction), simple_pairs(y, fraction)
    assert_smallest(model, scatter(z, kept), w)
    assert model.details.cutoff.item() == pytest.approx(abs(y[:, None] - y)[kept].max())
    assert model.details.pair_fraction.item() == pytest.approx((kept.sum() - 700) / (700 * 699))


def test_rounding_y_to_levels_costs_far_less_than_the_sampling_error():
    x, y, truth = draw("M4", n=2500)
    (z, w), model = whiten(x), fit(x, y)
    assert_smallest(model, scatter(z, simple_pairs(y)), w, largest_sine(model, truth) / 5)


def test_simple_pairs_the_members_of_a_class():
    x, y, _ = draw("M4")
    classes = np.array(list("cab"))[np.digitize(y, [0, 2.5])]
    z, w = whiten(x)
    assert_smallest(fit(x, classes), scatter(z, classes == classes[:, None]), w)
    with pytest.raises(sdrx.InputError, match="at most 2"):
        fit(x, classes, n_components=3)


def test_simple_averages_over_the_responses_that_vary():
    x, y, _ = draw("M4")
    (z, w), other = whiten(x), x[:, 2] + y / 10
    matrix = (scatter(z, simple_pairs(y)) + scatter(z, simple_pairs(other))) / 2
    assert_smallest(fit(x, np.c_[y, 0 * y, 1e3 * other], n_components=3), matrix, w)


@pytest.mark.parametrize(("kind", "n"), [("one", 80), ("one", 81), ("two", 80), ("classes", 80)])
def test_general_is_its_definition(kind, n):
    x, y, _ = draw("M4", n=n, p=4)
    z, w = whiten(x)
    if kind == "two":
        y = np.c_[y, 50 * x[:, 2]]
    elif kind == "classes":
        y = np.array(list("abc"))[np.digitize(y, [0, 1.5])]
    values = y[:, None] == np.unique(y) if kind == "classes" else y / y.std(axis=0)
    model = fit(x, y, variant="general")
    assert_smallest(model, scatter(z, general_pairs(z, values)), w)
    assert model.details.pairs_examined == n * (n - 1) // 2


@pytest.mark.parametrize(
    ("variant", "name", "limit"),
    [
        ("simple", "M1", 0.1),
        ("simple", "M4", 0.3),
        ("general", "M1", 0.1),
        ("general", "M2", 0.3),
        ("general", "M4", 0.2),
        ("general", "M5", 0.3),
    ],
)
def test_known_subspaces(variant, name, limit):
    assert max(errors(name, "contour", 10 if variant == "simple" else 3, variant=variant)) < limit


def test_simple_improves_with_every_row():
    x, y, truth = draw("M4", n=100_000)
    model = fit(x, y)
    assert largest_sine(model, truth) < 0.02
    assert "all 100000 rows" in model.summary()


def test_general_says_how_many_rows_it_used():
    x, y, truth = draw("M4", n=5000)
    model = fit(x, y, variant="general")
    assert largest_sine(model, truth) < 0.1
    assert "2000 of the 5000 rows" in model.summary()
    assert model.details.rows_used == 2000


@variants
@pytest.mark.parametrize("cluster", [False, True])
def test_chunks_give_the_same_fit_in_two_passes(variant, cluster, request, monkeypatch):
    monkeypatch.setattr(contour_general, "ROWS", 200)
    monkeypatch.setattr(contour_simple, "LEVELS", 12)
    x, y, _ = draw("M4", n=3000)
    expected, counted = fit(x, y, variant=variant).transform(x), Counted(x)
    request.getfixturevalue("out_of_core")
    if cluster:
        request.getfixturevalue("client")
    model = fit(counted.chunked((700, 4)), Counted(y).chunked(1100), variant=variant)
    assert_same_scores(expected, model.transform(x), 1e-9)
    assert cluster or counted.reads == 2


@variants
@pytest.mark.parametrize("digits", [1, 5])
def test_the_units_of_y_do_not_matter(variant, digits):
    x, y, _ = draw("M4", n=200)
    y = np.round(y, digits)
    a, b, c = (fit(x, v, variant=variant).transform(x) for v in (y, 1e8 - y, y * 1e-9))
    # A score rises with y, so turning y round may turn it too.
    assert_same_scores(a, b * np.sign((a * b).sum(axis=0)), 0.01)
    assert_same_scores(a, c)


@variants
@pytest.mark.parametrize(("n", "p"), [(2, 1), (12, 1), (12, 2), (30, 3)])
def test_a_few_rows_give_enough_pairs(variant, n, p):
    x = np.random.default_rng(1).standard_normal((n, p))
    model = fit(x, x[:, 0], variant=variant, n_components=1, ridge=0)
    assert largest_sine(model, np.eye(p, 1)) < 0.3


@pytest.mark.parametrize("option", [{"variant": "tube"}, {"fraction": 0}, {"fraction": 5}])
def test_bad_options(option):
    with pytest.raises(sdrx.InputError, match=next(iter(option))):
        sdrx.method("contour", **option)
