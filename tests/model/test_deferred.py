"""What a model of small data works out on first use is what it would have held from the start."""

import gc
import pickle
import weakref
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import sdrx
from sdrx.pipeline import ordinary
from sdrx.tuning import copies
from sdrx_plugins.linear.ols import OLS


def arrays(n):
    rng = np.random.default_rng(0)
    x = rng.standard_normal((n, 6)) + np.cumsum(rng.standard_normal((n, 6)), axis=0) / 8
    y = x[:, 0] + np.sin(x[:, 1]) + rng.standard_normal(n) / 3
    y[5] = np.nan
    return x, y, rng.uniform(1, 2, n), pd.date_range("2000", periods=n).to_numpy().copy()


def fitted(values, dated, options):
    x, y, weight, dates = values
    dim, coords = ("time", {"time": dates}) if dated else ("case", {})
    x = xr.DataArray(x, coords, (dim, "feature"))
    y, weight = (xr.DataArray(own, coords, dim) for own in (y, weight))
    return sdrx.fit(x, y, sample_weight=weight, **options)


def answers(model):
    x = xr.DataArray(np.linspace(-3, 3, 24).reshape(4, 6), dims=("new", "feature"))
    return model.diagnostics(x).assign(interval=model.predict_interval(x))


@pytest.mark.parametrize("dated", [False, True])
@pytest.mark.parametrize(
    ("n", "options"),
    [
        (60, {"method": "pls"}),
        (600, {"method": "ols"}),
        (200, {"method": "sir", "link": "smooth"}),
        (60, {"method": "pca", "link": "linear"}),
    ],
)
def test_later_changes_to_the_data_change_no_answer(monkeypatch, n, options, dated):
    values = arrays(n)
    late = fitted(values, dated, options)
    for own in values:
        own[:] = np.random.default_rng(1).permutation(own)
    monkeypatch.setattr(copies, "MOST_HELD", 0)
    monkeypatch.setattr(ordinary, "MOST_HELD", 0)
    early = fitted(arrays(n), dated, options)
    xr.testing.assert_allclose(answers(late), answers(early), rtol=1e-9)


@pytest.mark.parametrize("dated", [False, True])
def test_a_model_keeps_none_of_the_arrays_alive(dated):
    values = arrays(200)
    model, watched = fitted(values, dated, {"method": "pls"}), list(map(weakref.ref, values))
    del values
    gc.collect()
    assert [own() for own in watched] == [None] * 4
    assert answers(model).interval.notnull().all()


def test_a_pickle_holds_no_rows():
    small, large = (pickle.dumps(fitted(arrays(n), False, {"method": "ols"})) for n in (200, 4000))
    assert len(large) < 1.05 * len(small)
    expected = answers(fitted(arrays(200), False, {"method": "ols"}))
    xr.testing.assert_identical(answers(pickle.loads(small)), expected)


def test_a_method_with_an_option_that_can_change_is_not_run_later():
    @dataclass(frozen=True, kw_only=True)
    class Logged(OLS):
        log: list

        def fit(self, problem):
            self.log.append(problem.n_rows)
            return super().fit(problem)

    model = fitted(arrays(60), False, {"method": Logged(log=(log := []))})
    calls = len(log)
    answers(model)
    assert len(log) == calls > 1
