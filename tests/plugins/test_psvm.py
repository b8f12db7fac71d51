"""psvm against scikit-learn's SVM and the least-squares formula, and on known subspaces."""

import numpy as np
import pytest
import xarray as xr
from sklearn.datasets import load_diabetes, load_wine
from sklearn.svm import SVC

import sdrx
from sdrx_plugins.kernel import psvm_hinge
from tests.plugins.few_rows import keep_few_rows
from tests.reference import models
from tests.support import assert_same_scores

EDGES = [-0.5, 0.0, 0.7]


def whitened(x):
    whitener = np.linalg.inv(np.linalg.cholesky(np.cov(x.T, ddof=0))).T
    return (x - x.mean(axis=0)) @ whitener, whitener


def assert_from_normals(model, normals, whitener, tolerance):
    _, singular, vectors = np.linalg.svd(normals)
    assert sdrx.subspace_distance(model, whitener @ vectors[:2].T) < tolerance
    np.testing.assert_allclose(model.eigenvalues[:2], singular[:2] ** 2, rtol=2 * tolerance)


@pytest.mark.parametrize("cost", [10, 100])
def test_the_hinge_gives_libsvms_planes(cost, monkeypatch):
    x, y, _ = models.draw("rational", 0, p=5)
    z, whitener = whitened(x)
    machine = SVC(kernel="linear", C=cost / 2 / len(y), tol=1e-6)
    normals = np.vstack([machine.fit(z, y > edge).coef_ for edge in EDGES])
    options = {"method": "psvm", "slices": EDGES, "cost": cost, "n_components": 2}
    rounded = sdrx.fit(x, y, **options)
    # What is left of the gap to the sharp hinge goes with the rounding of its corner.
    monkeypatch.setattr(psvm_hinge, "WIDTHS", (*psvm_hinge.WIDTHS, 0.02, 0.002))
    sharp = sdrx.fit(x, y, **options)
    assert_from_normals(sharp, normals, whitener, 0.005)
    assert sdrx.subspace_distance(rounded, sharp) < 0.03


def test_squares_solve_a_ridge_regression():
    x, y, _ = models.draw("rational", 0, p=5)
    z, whitener = whitened(x)
    design = np.vstack([np.column_stack([z, np.ones(400)]) * np.sqrt(3 / 400), np.eye(5, 6)])
    sides = np.vstack([np.sign(y[:, None] - EDGES) * np.sqrt(3 / 400), np.zeros((5, 3))])
    model = sdrx.fit(x, y, method="psvm", loss="squares", slices=EDGES, cost=3, n_components=2)
    assert_from_normals(model, np.linalg.lstsq(design, sides)[0][:5].T, whitener, 1e-7)


def test_steps_on_all_rows_finish_the_fit_of_a_sample(monkeypatch):
    x, y, _ = models.draw("rational", 0, n=12_000, p=5)
    whole = sdrx.fit(x, y, method="psvm", n_components=2)
    keep_few_rows(monkeypatch, 3000)
    lazy = xr.DataArray(x, dims=["sample", "feature"]).chunk(sample=5000)
    parts = sdrx.fit(lazy, y, method="psvm", n_components=2)
    assert_same_scores(whole.transform(x), parts.transform(lazy), 0.015)


@pytest.mark.parametrize("loss", ["hinge", "squares"])
def test_the_kernel_form_finds_a_radius_in_new_rows(loss):
    rng = np.random.default_rng(0)
    x = rng.standard_normal((600, 5))
    radius = np.hypot(x[:, 0], x[:, 1])
    y = radius[:300] + 0.1 * rng.standard_normal(300)
    model = sdrx.fit(x[:300], y, method="psvm", kernel="gaussian", loss=loss, n_components=1)
    assert np.corrcoef(model.transform(x[300:])[:, 0], radius[300:])[0, 1] ** 2 > 0.8


@pytest.mark.parametrize("kernel", ["linear", "gaussian"])
def test_real_tables(kernel):
    options = {"method": "psvm", "kernel": kernel, "n_components": 2, "link": "linear"}
    x, y = load_wine(return_X_y=True)
    model = sdrx.fit(x[::2], y[::2].astype(str), **options)
    assert (model.predict(x[1::2]) == y[1::2].astype(str)).mean() > 0.93
    x, y = load_diabetes(return_X_y=True)
    model = sdrx.fit(x[::2], y[::2], **options)
    assert ((model.predict(x[1::2]) - y[1::2]) ** 2).mean() < 0.6 * y.var()
