"""The methods' own tests and likelihoods, against R and against direct formulas."""

import json
from pathlib import Path

import numpy as np
import pytest
import xarray as xr
from scipy import stats
from sklearn.datasets import load_diabetes, load_wine

import sdrx
from sdrx.plugin import Product
from tests.inference.simulation import draw, persistent

R = json.loads((Path(__file__).parents[1] / "reference" / "values.json").read_text())
X, Y = load_diabetes(return_X_y=True, scaled=False)
SLICE = np.searchsorted([75, 115, 165, 230], Y)
N, P = X.shape
Z = np.linalg.svd(X - X.mean(axis=0), full_matrices=False)[0] * np.sqrt(N)


def select(x, y, method, criterion, **options):
    return sdrx.select_dimension(x, y, method=method, criterion=criterion, **options)


@pytest.mark.parametrize(
    ("table", "data"), [("diabetes", (X, SLICE)), ("wine", load_wine(return_X_y=True))]
)
def test_sir_table_is_rs(table, data):
    found = select(*data, "sir", "chi2")
    for name in ("statistic", "df", "p_value"):
        np.testing.assert_allclose(found[name], R[table]["sir"][name], rtol=1e-7, atol=1e-14)
    assert found.selected == 2
    assert found.n_components[0] == 0
    assert found.attrs["assumes"] == "normal predictors"
    assert (found.attrs["method"], found.attrs["criterion"]) == ("sir", "chi2")


def test_level_moves_the_choice():
    assert select(X, SLICE, "sir", "chi2", level=0.01).selected == 1


def test_save_statistic():
    share = np.bincount(SLICE) / N
    gaps = np.array([np.eye(P) - np.cov(Z[h == SLICE].T, bias=True) for h in range(5)])
    trailing = np.linalg.eigh(np.tensordot(share, gaps @ gaps, 1))[1][:, :-2]
    expected = N / 2 * share @ ((trailing.T @ gaps @ trailing) ** 2).sum(axis=(1, 2))
    found = select(X, SLICE, "save", "chi2").sel(n_components=2)
    assert found.statistic == pytest.approx(expected)
    assert found.df == 4 * 8 * 9 / 2


def test_phd_statistic():
    e = Y - Y.mean() - Z @ (Z.T @ Y / N)
    squares = np.sort(np.linalg.eigvalsh(Z.T * e @ Z / N) ** 2)
    expected = N * np.cumsum(squares)[::-1] / (2 * e.var())
    np.testing.assert_allclose(select(X, Y, "phd", "chi2").statistic, expected)


def test_pir_and_pfc_follow_the_canonical_correlations():
    powers = np.vander(stats.zscore(Y), 4)[:, :3]
    squares = np.linalg.svdvals(Z.T @ np.linalg.qr(powers - powers.mean(axis=0))[0]) ** 2 / N
    pir, pfc = select(X, Y, "pir", "chi2"), select(X, Y, "pfc", "lrt")
    for found, terms in ((pir, squares / (1 - squares)), (pfc, -np.log(1 - squares))):
        np.testing.assert_allclose(found.statistic, N * np.cumsum(terms[::-1])[::-1])
        np.testing.assert_array_equal(found.df, [30, 18, 8])
        assert "normal" in found.attrs["assumes"]


@pytest.mark.parametrize(
    ("method", "covariance", "parameters"),
    [
        (sdrx.method("lad"), np.cov(X.T, bias=True), 65),
        (sdrx.method("pfc"), np.cov(X.T, bias=True), 65),
        (sdrx.method("pfc", structure="diagonal"), np.diag(X.var(axis=0)), 20),
    ],
)
def test_information_criteria(method, covariance, parameters):
    null = stats.multivariate_normal(X.mean(axis=0), covariance).logpdf(X).sum()
    one = sdrx.fit(X, Y, method=method, n_components=1).details.log_likelihood
    for criterion, price in (("aic", 2), ("bic", np.log(N))):
        found = select(X, Y, method, criterion, n_components=2)
        assert found.score[0] == pytest.approx(price * parameters - 2 * null)
        assert found.log_likelihood[1] == pytest.approx(one.item())
        assert found.selected == found.score.argmin("n_components")


@pytest.mark.parametrize("rows", [9, 60])
@pytest.mark.parametrize("form", ["linear", "square", "traceless"])
def test_products_equal_their_terms_written_out(form, rows):
    rng = np.random.default_rng(0)
    a, g, w = rng.standard_normal((rows, 2)), rng.standard_normal((rows, 3)), rng.random(rows)
    level = (g**2).mean(axis=1)[:, None, None] if form == "traceless" else 1
    b = g if form == "linear" else (g[:, :, None] * g[:, None] - level * np.eye(3)) / np.sqrt(2)
    terms = np.array([np.kron(left, right.ravel()) for left, right in zip(a, b, strict=True)])
    product = Product(a, g, form)
    np.testing.assert_allclose(product.lengths(), (terms**2).sum(axis=1))
    assert product.overlap(w) == pytest.approx(w @ (terms @ terms.T) ** 2 @ w)


@pytest.mark.parametrize(
    ("method", "criterion", "link", "tails"),
    [
        ("sir", "chi2", "linear", 7),
        ("sir", "weighted_chi2", "linear", 7),
        ("pfc", "weighted_chi2", "linear", None),
        ("dr", "chi2", "square", None),
        ("save", "weighted_chi2", "square", 7),
        ("phd", "weighted_chi2", "square", None),
    ],
)
def test_p_values_of_the_true_dimension_are_uniform(method, criterion, link, tails):
    data = [draw(link, seed, n=400, p=5, tails=tails) for seed in range(60)]
    p = np.array([select(x, y, method, criterion, n_components=2).p_value for x, y in data])
    assert p[:, 0].max() < 0.01
    assert stats.kstest(p[:, 1], "uniform").pvalue > 0.01


@pytest.mark.parametrize("method", ["sir", "save", "phd", "pir"])
@pytest.mark.parametrize("criterion", ["chi2", "weighted_chi2"])
def test_repeats_are_independent_rows(method, criterion):
    counts = np.random.default_rng(0).integers(0, 3, N)
    weighted = select(X, Y, method, criterion, repeats=counts)
    repeated = select(X.repeat(counts, axis=0), Y.repeat(counts), method, criterion, blocks=False)
    xr.testing.assert_allclose(weighted, repeated, rtol=1e-6)


def test_classes_give_pir_the_test_of_sir():
    x, y = load_wine(return_X_y=True)
    tests = [select(x, y.astype(str), name, "weighted_chi2") for name in ("sir", "pir")]
    xr.testing.assert_allclose(*tests)


def test_statistics_serve_tests_that_need_only_moments():
    statistics = sdrx.moments(X, Y, methods=["sir"])
    xr.testing.assert_allclose(select(statistics, None, "sir", "chi2"), select(X, Y, "sir", "chi2"))
    with pytest.raises(sdrx.InputError, match=r"Pass x and y.*chi2"):
        sdrx.fit(statistics, method="sir", n_components="auto")


@pytest.mark.parametrize("criterion", ["weighted_chi2", "lrt"])
@pytest.mark.parametrize(
    ("rows", "options", "cause"),
    [
        (N, {"ridge": 0.1}, "regularised"),
        (N, {"max_rank": 5}, "regularised"),
        (30, {}, "regularised"),
        (30, {"ridge": 0}, "as few as 30"),
    ],
)
def test_asymptotic_tests_refuse_and_name_what_holds(criterion, rows, options, cause):
    with pytest.raises(sdrx.InputError, match=f"{cause}.*criterion='cv'"):
        select(X[:rows], Y[:rows], "pfc", criterion, **options)
    assert select(X[:rows], Y[:rows], "pfc", "cv", **options).selected <= 1


def test_asymptotic_tests_count_dependent_rows_for_what_they_are_worth():
    found = []
    for seed in range(20):
        values = xr.DataArray(
            persistent(np.random.default_rng(seed), (600, 4)), dims=("time", "site")
        )
        found.append(select(values[:, :3], values[:, 3], "sir", "chi2").selected)
    assert np.count_nonzero(found) <= 1
