"""The default regularisation and the randomised route keep what predicts y."""

import numpy as np
import pytest
import xarray as xr

import sdrx
from sdrx.pipeline import routes
from tests.reference.dependent import fitted, independent, maps, spectra


def skill(x, y, n, **options):
    """Held-out R^2 after the first n rows."""
    model = sdrx.fit(x[:n], y[:n], **options)
    return 1 - np.mean((model.predict(x[n:]).values - y[n:]) ** 2) / y[n:].var()


@pytest.mark.parametrize("method", ["ols", "sir", "pfc", "mave", "dr"])
@pytest.mark.parametrize(("n", "p"), [(100, 300), (50, 40)])
def test_a_weak_band_in_quiet_spectra(method, n, p):
    x, y, _ = spectra(np.random.default_rng(0), n + 300, p)
    assert skill(x.values, y.values, n, method=method, n_components=1, link="linear") > 0.95


@pytest.mark.parametrize("method", ["mave", "kdr"])
@pytest.mark.parametrize(("n", "p", "least"), [(100, 40, 0.95), (60, 45, 0.9)])
def test_minor_components_that_predict_y_are_kept(method, n, p, least):
    z = np.random.default_rng(0).standard_normal((n + 500, p + 1))
    x, y = z[:, 1:], z[:, 1] + 0.1 * z[:, 0]
    assert skill(x, y, n, method=method, n_components=1, link="linear") > least


def test_smooth_noise_does_not_turn_the_ridge_off():
    x, _, noise = maps(np.random.default_rng(0), 100, 500)
    assert fitted(sdrx.fit, x, noise, method="ols").details.ridge > 0.5


def test_a_weak_band_counts_as_a_component_of_pls():
    x, signal, noise = spectra(np.random.default_rng(0), 160, 64)
    assert fitted(sdrx.select_dimension, x, signal + noise, method="pls").selected >= 3


def test_members_that_share_a_y_count_once():
    rng = np.random.default_rng(0)
    x, signal, noise = independent(rng, 120, 150)
    members = xr.concat([x + 0.01 * rng.standard_normal(x.shape) for _ in range(10)], "member")
    one = sdrx.fit(x, signal + noise, dim="case", method="ols")
    ten = sdrx.fit(members, signal + noise, dim=["member", "case"], method="ols")
    assert ten.details.ridge.item() == pytest.approx(one.details.ridge.item(), rel=0.25)


@pytest.mark.parametrize("method", ["pls", "ols"])
@pytest.mark.parametrize("classes", [False, True])
def test_the_randomised_route_does_as_well_as_the_exact_one(method, classes, monkeypatch):
    rng = np.random.default_rng(1)
    x = rng.standard_normal((1100, 620)) + rng.standard_normal((1100, 3)) @ rng.random((3, 620))
    x[:, 0] = rng.standard_normal(1100)
    y = x[:, 0] + 0.3 * rng.standard_normal(1100)

    def score():
        if not classes:
            return skill(x, y, 600, method=method)
        model = sdrx.fit(x[:600], y[:600] > 0, method=method)
        return (model.predict(x[600:]).values == (y[600:] > 0)).mean()

    exact = score()
    monkeypatch.setattr(routes, "EXACT_LIMIT", 100)
    monkeypatch.setattr(routes, "RANDOMIZED_RANK", 16)
    assert exact > 0.55
    assert score() > exact - 0.05


def test_the_randomised_route_does_not_follow_noise(monkeypatch):
    monkeypatch.setattr(routes, "EXACT_LIMIT", 100)
    monkeypatch.setattr(routes, "RANDOMIZED_RANK", 16)
    z = np.random.default_rng(2).standard_normal((1100, 621))
    x = z[:, 1:] + 2 * z[:, 1:3] @ np.random.default_rng(3).standard_normal((2, 620))
    assert skill(x, z[:, 0], 600, method="pls") > -0.05
