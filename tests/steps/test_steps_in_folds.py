"""Every fold learns the time steps from its own training rows."""

import numpy as np
import pytest
import xarray as xr

import sdrx
from sdrx.steps import Anomalies, Lags
from tests.steps.test_time_steps import PLS, STEPS, baseline, by_hand, close, record

PAIRS = [(np.arange(96), np.arange(102, 144)), (np.arange(54, 144), np.arange(48))]


@pytest.mark.parametrize("chunks", [None, {"time": 50}])
@pytest.mark.parametrize("method", ["pls", "sir"])
@pytest.mark.parametrize("shape", [(2, 2), (10, 20)], ids=["tall", "wide"])
def test_folds_equal_the_work_by_hand(shape, method, chunks):
    x, y = record(shape=shape)
    options = PLS | {"method": method, "link": "linear"}
    found = sdrx.cross_validate(
        x.chunk(chunks) if chunks else x,
        y,
        folds=PAIRS,
        steps=STEPS,
        y_steps=STEPS[:2],
        predictions=True,
        **options,
    ).squeeze(drop=True)
    errors, anomalies = [], []
    for train, test in PAIRS:
        features, usual = by_hand(x, train), baseline(y, train)
        test = x.time[test[test >= 6]]
        model = sdrx.fit(features, (y - usual)[train], **options)
        expected = model.predict(features.sel(time=test)) + usual
        close(found.prediction.sel(time=test), expected, 1e-6)
        close(found.baseline.sel(time=test), usual.sel(time=test))
        close(found.observed.sel(time=test), y.sel(time=test), 0)
        errors.append(expected - y)
        anomalies.append((y - usual).sel(time=test))
    r2 = 1 - np.mean(np.concatenate(errors) ** 2) / np.concatenate(anomalies).var()
    assert found.pooled_score.item() == pytest.approx(r2)


@pytest.mark.parametrize("missing", ["raise", "fill"])
def test_no_fold_sees_its_held_out_rows_even_as_lags(missing):
    x, y = record()
    x = x.where((x * 1e4 % 1 > 0.1) | (missing == "raise"))
    options = {"steps": STEPS, "y_steps": STEPS[:2], "folds": 3, "missing": missing, **PLS}
    first = sdrx.cross_validate(x, y, predictions=True, **options)
    assert first.gap >= 6
    # The first fold holds out the first third. Its early predictions use no later x.
    x[30:48] += 1
    y[:48] += 1
    second = sdrx.cross_validate(x, y, predictions=True, gap=first.gap, **options)
    close(second.prediction[..., 6:30], first.prediction[..., 6:30])


def test_a_seasonal_cycle_is_not_skill():
    (x, _), (_, y) = record(360), record(360, seed=1)
    found = sdrx.cross_validate(x, y, steps=STEPS, y_steps=STEPS[:2], predictions=True, **PLS)
    assert found.pooled_score < 0
    assert xr.corr(found.prediction, found.observed) > 0.9


def test_a_masked_field_comes_back_lazily_in_its_own_units():
    x, y = record()[0], record(seed=1)[0].rename("rain")
    y[:, 0, 0] = np.nan
    options = {"y_steps": [Anomalies()], "steps": [Lags([0, 1])], "folds": PAIRS, **PLS}
    found = sdrx.cross_validate(x.chunk(time=50), y.chunk(time=50), predictions=True, **options)
    assert found.prediction.chunks and found.baseline.chunks
    model = sdrx.fit(x[:96], y, **{k: v for k, v in options.items() if k != "folds"})
    close(found.prediction.squeeze(drop=True)[102:].compute(), model.predict(x)[102:])


def test_a_fold_that_lacks_a_month_says_so():
    x, y = record()
    with pytest.raises(sdrx.InputError, match="held out: Anomalies has no mean for month=1"):
        sdrx.cross_validate(x, y, steps=[Anomalies()], folds="time.month", **PLS)
