"""The moment methods against their definitions, written out directly, and against scikit-learn."""

import itertools

import numpy as np
import pytest
import xarray as xr
from scipy import linalg, optimize, stats
from sklearn.cross_decomposition import PLSRegression
from sklearn.decomposition import PCA
from sklearn.dummy import DummyRegressor
from sklearn.linear_model import LinearRegression, Ridge
from sklearn.model_selection import KFold, cross_val_predict
from sklearn.pipeline import make_pipeline

import sdrx
from sdrx_plugins.inverse.lad import _deviance
from tests.plugins.definitions import (
    assert_top,
    cov,
    dr_matrix,
    errors,
    gaussian_kernel,
    slices_of,
    whiten,
)

SHAPES = {"tall": (300, 6), "wide": (60, 150)}
shapes = pytest.mark.parametrize("shape", SHAPES)


def data(shape="tall"):
    """Correlated x in mixed units and away from 0, and three responses in mixed units."""
    n, p = SHAPES[shape]
    rng = np.random.default_rng(5)
    u = rng.standard_normal((n, 3))
    x = u @ rng.standard_normal((3, p)) + rng.standard_normal((n, p))
    signal = np.c_[u[:, 0] + u[:, 1] ** 2, u[:, 1] - u[:, 2], u[:, 2]]
    y = (signal + 0.3 * rng.standard_normal((n, 3))) * [1, 20, 0.1] + 5
    return x * rng.uniform(0.5, 4, p) + 10, y


def fitted_covariance(x, basis):
    return cov(LinearRegression().fit(basis, x).predict(basis))


def cubic(y):
    return np.c_[y, y**2, y**3]


# The candidate matrices, from whitened x and one response.


def sir(z, y):
    means = z[slices_of(y, 10)].mean(axis=1)
    return means.T @ means / 10


def save(z, y):
    gaps = [np.eye(z.shape[1]) - cov(z[rows]) for rows in slices_of(y, 5)]
    return sum(gap @ gap for gap in gaps) / 5


def dr(z, y):
    return dr_matrix(z, slices_of(y, 5))


def pir(z, y):
    return fitted_covariance(z, cubic(y))


def response_phd(z, y):
    return (z.T * (y - y.mean())) @ z / len(y)


def residual_phd(z, y):
    return response_phd(z, y - LinearRegression().fit(z, y).predict(z))


def cume(z, y):
    means = (y <= y[:, None]) @ z / len(y)
    return means.T @ means / len(y)


def fourier(z, y):
    angles = np.pi * np.outer((y - y.min()) / np.ptp(y), [1, 2])
    return fitted_covariance(z, np.c_[np.cos(angles), np.sin(angles)])


FIRST_MOMENTS = [
    ("sir", {}, sir),
    ("pir", {}, pir),
    ("pir", {"y_basis": "slices", "degree": 9}, sir),
    ("pir", {"y_basis": "fourier", "degree": 2}, fourier),
    ("pir", {"y_basis": cubic}, pir),
    ("pfc", {}, pir),
    ("cume", {"thresholds": 300}, cume),
]
SECOND_MOMENTS = [
    ("save", {}, save),
    ("dr", {}, dr),
    ("phd", {"form": "response"}, response_phd),
    ("phd", {"form": "residual"}, residual_phd),
]


@pytest.mark.parametrize(("method", "options", "matrix"), FIRST_MOMENTS + SECOND_MOMENTS)
def test_candidate_matrix(method, options, matrix):
    x, y = data()
    z, w = whiten(x)
    assert_top(sdrx.fit(x, y[:, 0], method=method, **options), matrix(z, y[:, 0]), w)


@pytest.mark.parametrize(("method", "options", "matrix"), FIRST_MOMENTS)
def test_wide_data_is_whitened_with_the_stated_ridge(method, options, matrix):
    x, y = data("wide")
    model = sdrx.fit(x, y[:, 0], method=method, **options)
    z, w = whiten(x, model.details.ridge.item())
    assert_top(model, matrix(z, y[:, 0]), w, 1e-7)


@pytest.mark.parametrize(("method", "options", "matrix"), SECOND_MOMENTS)
def test_wide_data_is_cut_to_the_stated_components(method, options, matrix):
    x, y = data("wide")
    model = sdrx.fit(x, y[:, 0], method=method, **options)
    axes = PCA(model.details.max_rank.item(), svd_solver="full").fit(x / x.std(axis=0)).components_
    back = axes.T / x.std(axis=0)[:, None]
    z, w = whiten(x @ back)
    assert_top(model, matrix(z, y[:, 0]), back @ w, 1e-7)


def test_several_responses_are_sliced_jointly():
    x, y = data()
    z, w = whiten(x)
    cells = [rows[slices_of(y[rows, 1], 5)] for rows in slices_of(y[:, 0], 5)]
    means = z[np.concatenate(cells)].mean(axis=1)
    assert_top(sdrx.fit(x, y[:, :2], method="sir", slices=25), means.T @ means / 25, w)


# Likelihoods


def pfc_likelihood(x, basis, noise, d):
    """The normal log density of x given y, with the best mean of rank d for this noise."""
    fitted = LinearRegression().fit(basis, x).predict(basis) - x.mean(axis=0)
    directions = linalg.eigh(cov(fitted), noise)[1][:, -d:]
    residuals = x - x.mean(axis=0) - fitted @ directions @ directions.T @ noise
    return stats.multivariate_normal(cov=noise).logpdf(residuals).sum(), directions, residuals


@pytest.mark.parametrize("d", [1, 2, 3])
@pytest.mark.parametrize(
    ("structure", "shape"),
    [("unstructured", "tall"), *itertools.product(["diagonal", "isotropic"], SHAPES)],
)
def test_pfc_maximises_its_likelihood(structure, shape, d):
    x, y = data(shape)
    constrain = {
        "unstructured": lambda noise: noise,
        "diagonal": lambda noise: np.diag(noise.diagonal()),
        # Isotropic once standardised, so that units do not matter.
        "isotropic": lambda noise: np.diag(x.var(0) * np.mean(noise.diagonal() / x.var(0))),
    }[structure]
    noise = constrain(cov(x))
    for _ in range(100):
        best, directions, residuals = pfc_likelihood(x, cubic(y[:, 0]), noise, d)
        noise, old = constrain(cov(residuals)), noise
        if np.allclose(noise, old, rtol=1e-10, atol=1e-12):
            break
    model = sdrx.fit(x, y[:, 0], method="pfc", structure=structure, n_components=d)
    assert model.details.log_likelihood.item() == pytest.approx(best, rel=1e-9)
    assert sdrx.subspace_distance(model, directions) < 1e-6


def test_isotropic_pfc_in_the_units_of_x():
    x, y = data()
    model = sdrx.fit(x, y[:, 0], method="pfc", structure="isotropic", standardize=False)
    fitted = fitted_covariance(x, cubic(y[:, 0]))
    noise = np.eye(6) * (x.var(axis=0).sum() - np.linalg.eigvalsh(fitted)[-2:].sum()) / 6
    best, directions, _ = pfc_likelihood(x, cubic(y[:, 0]), noise, 2)
    assert model.details.log_likelihood.item() == pytest.approx(best, rel=1e-10)
    assert sdrx.subspace_distance(model, directions) < 1e-8


def lad_likelihood(x, slices, basis):
    """Each slice is normal in x @ basis, and the rest of x has one normal regression on that."""
    frame = np.linalg.qr(basis, mode="complete")[0]
    u, rest = np.split(x @ frame, [basis.shape[1]], axis=1)
    parts = [u[rows] for rows in slices] + [rest - LinearRegression().fit(u, rest).predict(u)]
    return sum(stats.multivariate_normal(a.mean(axis=0), cov(a)).logpdf(a).sum() for a in parts)


@pytest.mark.parametrize("d", [1, 2])
def test_lad_maximises_its_likelihood(d):
    x, y = data()
    slices = slices_of(y[:, 0], 5)
    model = sdrx.fit(x, y[:, 0], method="lad", n_components=d)
    best = model.details.log_likelihood.item()
    assert best == pytest.approx(lad_likelihood(x, slices, model.basis.values), rel=1e-10)
    stack = np.array([cov(x)] + [cov(x[rows]) for rows in slices])

    def loss(flat):
        log_dets = np.linalg.slogdet(flat.reshape(d, 6) @ stack @ flat.reshape(d, 6).T)[1]
        return log_dets[1:].mean() - log_dets[0]

    for start in np.random.default_rng(0).standard_normal((5, 6 * d)):
        found = optimize.minimize(loss, start).x.reshape(d, 6).T
        assert lad_likelihood(x, slices, found) <= best + 1e-7


def test_lad_gradient():
    rng = np.random.default_rng(0)
    stack = np.array([cov(rows) for rows in rng.standard_normal((4, 20, 5))])
    weights, basis = np.array([0.2, 0.3, 0.5, -1]), rng.standard_normal((5, 2))
    numeric = optimize.approx_fprime(
        basis.ravel(), lambda flat: _deviance(stack, weights, flat.reshape(5, 2))[0], 1e-7
    )
    np.testing.assert_allclose(_deviance(stack, weights, basis)[1].ravel(), numeric, atol=1e-6)


# Supervised PCA


def supervised(x, kernel):
    scaled = (x - x.mean(axis=0)) / x.std(axis=0)
    return scaled.T @ kernel @ scaled / len(x) ** 2, np.diag(1 / x.std(axis=0))


@shapes
def test_spca_with_exact_kernels(shape):
    x, y = data(shape)
    classes = np.array(list("abc"))[np.digitize(y[:, 0], [5, 6])]
    assert_top(sdrx.fit(x, classes, method="spca"), *supervised(x, classes == classes[:, None]))
    model = sdrx.fit(x, y[:, 0], method="spca", kernel="linear")
    assert_top(model, *supervised(x, np.outer(y[:, 0], y[:, 0])))
    assert model.n_components == 1
    assert sdrx.subspace_distance(model, sdrx.fit(x, y[:, 0], method="pls", n_components=1)) < 1e-9


RESPONSES = {
    "one": lambda y: y[:, 0],
    "skewed": lambda y: np.exp(y[:, 0]),
    "zeros": lambda y: np.maximum(y[:, 0] - 6.5, 0),
    "two": lambda y: y[:, :2],
    "three": lambda y: y,
    "one of two skewed": lambda y: np.c_[np.exp(y[:, 0] / 2), y[:, 1]],
}


@shapes
@pytest.mark.parametrize("kind", RESPONSES)
def test_spca_is_close_to_the_whole_gaussian_kernel(shape, kind):
    x, y = data(shape)
    y = RESPONSES[kind](y)
    assert_top(sdrx.fit(x, y, method="spca"), *supervised(x, gaussian_kernel(y)), 0.05)


@pytest.mark.parametrize("kernel", ["gaussian", "linear"])
def test_spca_ignores_the_units_of_each_response(kernel):
    x, y = data()
    a, b = (sdrx.fit(x, v, method="spca", kernel=kernel) for v in (y, y * [1e3, 1, 1e-3] + 7))
    np.testing.assert_allclose(a.basis, b.basis, atol=1e-6)


# Linear methods


@pytest.mark.parametrize("responses", [0, slice(None)])
def test_ols(responses):
    x, y = data()
    y = y[:, responses]
    model, theirs = sdrx.fit(x, y, method="ols", n_components=1), LinearRegression().fit(x, y)
    np.testing.assert_allclose(model.coefficients, theirs.coef_.T, rtol=1e-9)
    np.testing.assert_allclose(model.intercept, theirs.intercept_, rtol=1e-9)
    z, w = whiten(x)
    assert_top(model, fitted_covariance(z, y.reshape(len(y), -1)), w)


def test_wide_ols_is_ridge_regression():
    x, y = data("wide")
    model, scaled = sdrx.fit(x, y, method="ols"), x / x.std(axis=0)
    theirs = Ridge(len(x) * model.details.ridge.item()).fit(scaled, y)
    np.testing.assert_allclose(model.predict(x), theirs.predict(scaled), rtol=1e-9)


@shapes
def test_pca(shape):
    x, _ = data(shape)
    model, theirs = sdrx.fit(x, method="pca", n_components=3), PCA(3, svd_solver="full").fit(x)
    assert_top(model, cov(x), np.eye(x.shape[1]))
    np.testing.assert_allclose(abs(model.transform(x)), abs(theirs.transform(x)), atol=1e-8)
    ratio = model.details.explained_variance_ratio
    np.testing.assert_allclose(ratio, theirs.explained_variance_ratio_)
    back = theirs.inverse_transform(theirs.transform(x))
    np.testing.assert_allclose(model.inverse_transform(model.transform(x)), back, atol=1e-8)


def their_pcr(d):
    return make_pipeline(PCA(d, svd_solver="full"), LinearRegression())


def their_pls(d, scale=True):
    return PLSRegression(d, scale=scale, tol=1e-22, max_iter=10_000)


@shapes
@pytest.mark.parametrize("responses", [0, slice(None)])
def test_pcr(shape, responses):
    x, y = data(shape)
    y, new = y[:, responses], x[:7] * 1.1
    model = sdrx.fit(x, y, method="pcr", n_components=3)
    np.testing.assert_allclose(model.predict(new), their_pcr(3).fit(x, y).predict(new), rtol=1e-8)


@shapes
@pytest.mark.parametrize("responses", [0, slice(None)])
@pytest.mark.parametrize("scale", [True, False])
def test_pls(shape, responses, scale):
    x, y = data(shape)
    y, new = y[:, responses], x[:7] * 1.1
    model = sdrx.fit(x, y, method="pls", n_components=3, standardize=scale)
    theirs = their_pls(3, scale).fit(x, y)
    np.testing.assert_allclose(model.predict(new), theirs.predict(new), rtol=1e-7)
    # scikit-learn standardises with n - 1.
    scores = theirs.x_scores_ * np.sqrt(len(x) / (len(x) - scale))
    np.testing.assert_allclose(abs(model.transform(x)), abs(scores), atol=1e-6)
    squares = (theirs.x_scores_**2).sum(axis=0)
    explained = squares * (theirs.y_loadings_**2).sum(axis=0)
    vip = np.sqrt(x.shape[1] * theirs.x_weights_**2 @ explained / explained.sum())
    np.testing.assert_allclose(model.details.vip, vip, rtol=1e-6)
    for name, loadings, whole in (("variance", "x_loadings_", x), ("y", "y_loadings_", y)):
        total = (len(x) - 1) * whole[0].size if scale else len(x) * whole.var(axis=0).sum()
        share = squares * (getattr(theirs, loadings) ** 2).sum(axis=0) / total
        np.testing.assert_allclose(model.details[f"explained_{name}_ratio"], share, rtol=1e-6)


@shapes
@pytest.mark.parametrize("responses", [slice(1, 2), slice(None)])
@pytest.mark.parametrize("method", ["pcr", "pls"])
def test_the_automatic_count_has_the_least_held_out_error(shape, responses, method):
    x, y = data(shape)
    y = y[:, responses]
    # The folds of a time series are contiguous, so scikit-learn can make the same ones.
    series = [xr.DataArray(v, dims=("time", dim)) for v, dim in ((x, "cell"), (y, "index"))]
    model = sdrx.fit(*series, method=method, standardize=False)
    make = their_pcr if method == "pcr" else lambda d: their_pls(d, scale=False)
    guesses = [cross_val_predict(make(d), x, y, cv=KFold(5)) for d in range(1, 7)]
    baseline = ((y - cross_val_predict(DummyRegressor(), x, y).reshape(y.shape)) ** 2).mean(axis=0)
    theirs = [(((y - g.reshape(y.shape)) ** 2).mean(axis=0) / baseline).mean() for g in guesses]
    ours = model.details.cv_error.values
    np.testing.assert_allclose(ours[:6], theirs, rtol=1e-6)
    assert ours[model.n_components - 1] == pytest.approx(ours.min(), rel=1e-4)


@pytest.mark.parametrize("method", ["pcr", "pls"])
def test_least_squares_is_reached_with_every_component_and_no_sooner(method):
    x, y = data()
    exact = LinearRegression().fit(x, y).predict(x)
    every, fewer = (sdrx.fit(x, y, method=method, n_components=d).predict(x) for d in (6, 5))
    np.testing.assert_allclose(every, exact, rtol=1e-9)
    assert not np.allclose(fewer, exact, rtol=1e-6)


def test_pls_finds_the_low_variance_signal_that_pcr_misses():
    x = np.random.default_rng(0).standard_normal((1000, 6)) * np.sqrt([0.1, 1, 1, 1, 1, 1])
    y = x[:, 0]
    pcr, pls = (sdrx.fit(x, y, method=m, n_components=1).predict(x) for m in ("pcr", "pls"))
    assert np.var(y - pcr.values) > 0.95 * y.var()
    assert np.var(y - pls.values) < 0.02 * y.var()


# What each method sees and misses

SEES = [
    ("sir", {}, {"M1": 0.07, "M2": 0.23, "M6": 0.18}, ["M3", "M5"]),
    ("pir", {}, {"M1": 0.06, "M2": 0.35}, ["M3", "M5"]),
    ("pfc", {}, {"M1": 0.06, "M2": 0.35}, ["M3", "M5"]),
    ("pfc", {"structure": "diagonal"}, {"M1": 0.07}, ["M3"]),
    ("pfc", {"structure": "isotropic"}, {"M1": 0.2}, ["M3"]),
    ("cume", {}, {"M1": 0.07, "M2": 0.23}, ["M3"]),
    ("save", {}, {"M3": 0.17, "M4": 0.22}, []),
    ("dr", {}, {"M2": 0.31, "M4": 0.26, "M6": 0.25}, []),
    ("lad", {}, {"M3": 0.11, "M4": 0.21, "M6": 0.21}, []),
    ("phd", {"form": "residual"}, {"M3": 0.22, "M5": 0.24}, ["M1", "M4"]),
    ("phd", {"form": "response"}, {"M3": 0.22, "M5": 0.24}, ["M1", "M4"]),
    ("spca", {}, {"M1": 0.2}, ["M3"]),
    ("ols", {}, {"M1": 0.07}, ["M3"]),
    ("pls", {}, {"M1": 0.2}, ["M3"]),
]


@pytest.mark.parametrize(("method", "options", "sees", "misses"), SEES)
def test_known_subspaces(method, options, sees, misses):
    for name, usual in sees.items():
        assert max(errors(name, method, **options)) < 1.4 * usual, name
    for name in misses:
        assert np.median(errors(name, method, **options)) > 0.5, name
