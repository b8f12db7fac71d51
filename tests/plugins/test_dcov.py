"""dcov against the definition of distance covariance, and on known subspaces."""

import numpy as np
import pytest
import xarray as xr
from scipy.spatial.distance import cdist
from sklearn.datasets import load_wine

import sdrx
from sdrx.plugin import Block, Rows
from sdrx_plugins.kernel import dcov
from sdrx_plugins.kernel.dcov_pairs import AllPairs, Anchors
from tests.reference import models


def squared_covariance(u, v):
    centring = np.eye(len(u)) - 1 / len(u)
    return (centring @ cdist(u, u) @ centring * cdist(v, v)).mean()


def assert_gradient(function, basis):
    step = 1e-6 * np.random.default_rng(1).standard_normal(basis.shape)
    change = (function(basis + step)[0] - function(basis - step)[0]) / 2
    np.testing.assert_allclose(np.vdot(function(basis)[1], step), change, rtol=1e-3)


def test_the_criteria_and_their_gradients():
    x, y, basis = models.draw("product", 0, n=350, p=4)
    y, repeats = np.column_stack([y, x[:, 3]]), np.arange(350) % 2 + 1
    rows, copies = Rows(x=x, y=y, w=repeats), np.repeat(np.arange(350), repeats)
    exact = AllPairs.of(rows)
    expected = squared_covariance(x[copies] @ basis, y[copies])
    np.testing.assert_allclose(-exact(basis)[0], expected, rtol=1e-5)
    assert_gradient(exact, basis)
    anchors, block = Anchors.of(rows[:50], basis, np.asarray), Block(x, y, repeats, np.arange(350))
    assert_gradient(lambda own: anchors.sums(own, block), basis)


def test_the_fit_is_a_maximum_and_reports_its_distance_correlation():
    x, y, truth = models.draw("rational", 0, n=200, p=4)
    model, y = sdrx.fit(x, y, method="dcov", n_components=2), y[:, None]
    u = model.transform(x).values
    best, rng = squared_covariance(u, y), np.random.default_rng(0)
    for other in [x @ truth, *(u + 0.02 * x @ rng.standard_normal((4, 2)) for _ in range(10))]:
        other = other @ np.linalg.inv(np.linalg.cholesky(np.cov(other.T, ddof=0))).T
        assert squared_covariance(other, y) < best
    expected = np.sqrt(best / np.sqrt(squared_covariance(u, u) * squared_covariance(y, y)))
    np.testing.assert_allclose(model.details.distance_correlation, expected, rtol=1e-5)


@pytest.mark.parametrize(("name", "limit"), [("rational", 0.3), ("variance_only", 0.2)])
def test_known_subspaces(name, limit):
    x, y, truth = models.draw(name, 0)
    model = sdrx.fit(x, y, method="dcov", n_components=truth.shape[1])
    assert sdrx.subspace_distance(model, truth) < limit


def test_anchors_gain_from_every_row_however_it_is_chunked(monkeypatch):
    monkeypatch.setattr(dcov, "EXACT_ROWS", 500)
    x, y, truth = models.draw("rational", 0, n=20_000, p=6)
    model = sdrx.fit(x, y, method="dcov", n_components=2)
    assert sdrx.subspace_distance(model, truth) < 0.04
    lazy = xr.DataArray(x, dims=["sample", "feature"]).chunk(sample=7000)
    chunked = sdrx.fit(lazy, y, method="dcov", n_components=2)
    assert models.error(chunked.basis.values, model.basis.values) < 1e-3


def test_classes_and_noise():
    x, y = load_wine(return_X_y=True)
    model = sdrx.fit(x[::2], y[::2].astype(str), method="dcov", n_components=2, link="linear")
    assert (model.predict(x[1::2]) == y[1::2].astype(str)).mean() > 0.93
    noise = np.random.default_rng(0).standard_normal((3000, 5))
    model = sdrx.fit(noise[:, 1:], noise[:, 0], method="dcov", n_components=2)
    assert model.details.distance_correlation < 0.1
