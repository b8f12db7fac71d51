"""Sums by class give what indicators give, with no matrix of classes by classes."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import sdrx


def classes(n=900, p=6, count=20):
    rng = np.random.default_rng(0)
    y = rng.permutation(np.arange(n) % count)
    x = rng.standard_normal((n, p)) + rng.standard_normal((count, p))[y] + 1000
    return xr.DataArray(x, dims=("sample", "k")), xr.DataArray(y.astype(str), dims="sample")


def both_ways(monkeypatch, function):
    by_class = function()
    for module in ("response", "migrations"):
        monkeypatch.setattr(f"sdrx.data.{module}.FEW_CLASSES", 10**6)
    xr.testing.assert_allclose(by_class, function(), rtol=1e-6, atol=1e-8)


def results(model, x):
    return model.to_dataset().assign(probability=model.predict_proba(x))


@pytest.mark.parametrize("count", [20, 150])
@pytest.mark.parametrize("method", ["pls", "pcr", "ols", "pfc", "spca"])
def test_fits(monkeypatch, method, count):
    x, y = classes(count=count)
    # One class has no weight.
    options = {"link": "linear", "sample_weight": np.linspace(1, 2, len(y)) * (y != "3").values}
    both_ways(monkeypatch, lambda: results(sdrx.fit(x, y, method=method, **options), x))


@pytest.mark.parametrize("p", [6, 320])
def test_features_and_folds(monkeypatch, p):
    x, y = classes(n=300, p=p, count=140)
    options = {"method": "pls", "n_components": 2}

    def found():
        tested = sdrx.significance(x, y, **options)
        scores = sdrx.cross_validate(x, y, metric="log_loss", folds=2, **options)
        return tested.assign(score=scores.pooled_score[0, 0].item())

    both_ways(monkeypatch, found)


def test_side_variables_and_chunks(monkeypatch):
    x, y = classes()
    options = {"method": "pls", "given": x[:, 0]}
    both_ways(monkeypatch, lambda: sdrx.fit(x[:, 1:].chunk(sample=70), y, **options).to_dataset())


def test_statistics_of_successive_periods(monkeypatch, tmp_path):
    dates = pd.date_range("2000", periods=900)
    x, y = (own.rename(sample="time").assign_coords(time=dates) for own in classes())

    def found():
        first = sdrx.moments(x[:300], y[:300], methods=["pls"])
        first.save(tmp_path / "first.nc")
        second = sdrx.moments(x[300:], y[300:], methods=["pls"], like=first)
        return results(sdrx.fit(sdrx.load(tmp_path / "first.nc") + second, method="pls"), x)

    both_ways(monkeypatch, found)


@pytest.mark.parametrize("method", ["pls", "ols", "pfc", "spca", "sir", "save"])
def test_thousands_of_classes_take_little_memory(method):
    x, y = classes(n=24000, p=2, count=3000)
    sdrx.fit(*classes(), method=method)
    tracemalloc.start()
    sdrx.fit(x, y, method=method, link="linear")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 3000**2 * 8 / 4
