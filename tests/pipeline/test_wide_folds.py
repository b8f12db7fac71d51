"""With many features, anomalies and unlabelled neighbours must not give held-out rows away."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy.signal import lfilter

import sdrx
from sdrx.steps import Anomalies, Lags

TRAINED, NOISE = 144, 0.6


def record(width, seed=0):
    """Three modes behind x and y, by month. The first twelve years are to train on."""
    rng, n = np.random.default_rng(seed), 4 * TRAINED
    modes = rng.standard_normal((n, 3))
    x = modes @ rng.standard_normal((3, width)) + 0.4 * rng.standard_normal((n, width))
    time = {"time": pd.date_range("1950", periods=n, freq="MS")}
    y = xr.DataArray(modes[:, 0] + NOISE * rng.standard_normal(n), time)
    return xr.DataArray(x, time, dims=("time", "cell")), y


def by_hand(values):
    return values.groupby("time.month") - values[:TRAINED].groupby("time.month").mean()


def error_and_coverage(x, y, **options):
    model = sdrx.fit(x[:TRAINED], y[:TRAINED], **options)
    low, high = model.predict_interval(x, 0.9)[TRAINED:].values.T
    new = y[TRAINED:].values
    return (model.predict(x)[TRAINED:] - new).std().item(), np.mean((low < new) & (new < high))


@pytest.mark.parametrize("width", [135, 240])
@pytest.mark.parametrize("method", ["ols", "pls", "mave", "auto"])
def test_anomalies_by_hand_are_not_interpolated(method, width):
    x, y = record(width)
    link = {} if method == "auto" else {"link": "linear"}
    error, coverage = error_and_coverage(by_hand(x), by_hand(y), method=method, **link)
    assert error < 1.2 * NOISE and 0.8 < coverage < 0.98


@pytest.mark.parametrize("method", ["ols", "dr"])
def test_nor_are_lagged_anomalies(method):
    steps = {"steps": [Anomalies(), Lags([0, 2])], "y_steps": [Anomalies()]}
    error, coverage = error_and_coverage(*record(120), method=method, link="linear", **steps)
    assert error < 1.25 * NOISE and 0.8 < coverage < 0.98


def test_each_month_costs_a_degree_of_freedom_only_if_y_is_an_anomaly_too():
    x, y = (own[:TRAINED] for own in record(240))
    options = {"method": "ols", "blocks": False}
    assert sdrx.fit(by_hand(x), by_hand(y), **options).details.effective_samples == TRAINED - 11
    assert sdrx.fit(by_hand(x), y, **options).details.effective_samples == TRAINED


@pytest.mark.parametrize("width", [60, 300])
def test_the_folds_of_pls_keep_unlabelled_neighbours_apart(width):
    """Folds of scattered rows would predict red noise from its neighbours."""
    white = np.random.default_rng(0).standard_normal((8, 250, width + 1))
    red = lfilter([1], [1, -0.9], white, axis=1)[:, 100:]
    errors = [sdrx.fit(own[:, 1:], own[:, 0], method="pls").details.cv_error.min() for own in red]
    assert np.mean(errors) > 0.8


@pytest.mark.parametrize("width", [60, 200])
def test_repeats_do_not_show_that_there_is_no_noise(width):
    x, y = (own.values for own in record(width))
    thrice = np.repeat(np.arange(50), 3)
    for data in (x[thrice], y[thrice], None), (x[:50], y[:50], np.full(50, 3)):
        model = sdrx.fit(*data[:2], repeats=data[2], method="ols", blocks=False)
        assert np.std(model.predict(x[50:]).values - y[50:]) < 1.2 * NOISE
