"""Folds for rows that depend on each other, and the gap between training and held-out rows."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy.ndimage import gaussian_filter
from scipy.signal import lfilter
from sklearn.model_selection import KFold

import sdrx
from tests.support import Counted


def red(n, p, seed=0, memory=0.95):
    return lfilter([1], [1, -memory], np.random.default_rng(seed).normal(size=(n + 99, p)), 0)[99:]


def monthly(n=120, seed=0):
    values, time = red(n, 4, seed, 0.9), {"time": pd.date_range("2000", periods=n, freq="MS")}
    y = xr.DataArray(values[:, 0] + values[:, 3], time)
    return xr.DataArray(values[:, :3], time, ("time", "band")), y


def least_squares(x, y, fold, gap):
    """Each row's prediction from the rows that lie more than `gap` from its fold."""
    design, y, step = np.c_[np.ones(len(y)), x], np.asarray(y), np.arange(len(y))
    predicted = np.empty(len(y))
    for test in fold == np.unique(fold)[:, None]:
        train = abs(step[:, None] - step[test]).min(axis=1) > gap
        predicted[test] = design[test] @ np.linalg.lstsq(design[train], y[train])[0]
    return predicted


def validated(x, y, **options):
    return sdrx.cross_validate(x, y, method="ols", ridge=0, predictions=True, **options).squeeze()


@pytest.mark.parametrize(
    ("folds", "size"),
    [(4, 30), ("time.year", 12), (KFold(4), 30), (list(KFold(4).split(range(120))), 30)],
)
@pytest.mark.parametrize("gap", [0, 7])
def test_a_gap_is_honoured_by_every_form_of_folds(folds, size, gap):
    x, y = monthly()
    found = validated(x, y, folds=folds, gap=gap)
    np.testing.assert_allclose(found.prediction, least_squares(x, y, np.arange(120) // size, gap))
    assert found.attrs["gap"] == gap


@pytest.mark.parametrize("options", [{}, {"blocks": False}])
def test_a_gap_makes_a_series_of_rows_that_seem_independent(options):
    x, y = red(60, 3, memory=0), red(60, 1, 1, memory=0)[:, 0]
    found = validated(x, y, folds=3, gap=4, **options)
    np.testing.assert_allclose(found.prediction, least_squares(x, y, np.arange(60) // 20, 4))
    found = validated(x, y, folds="loo", gap=2, **options)
    np.testing.assert_allclose(found.prediction, least_squares(x, y, np.arange(60), 2))


@pytest.mark.parametrize(("folds", "size"), [(4, 30), ("time.year", 12)])
def test_periods_get_the_measured_gap(folds, size):
    x, y = monthly()
    found = validated(x, y, folds=folds)
    gap = found.attrs["gap"]
    assert gap > 3
    np.testing.assert_allclose(found.prediction, least_squares(x, y, np.arange(120) // size, gap))
    pooled = sdrx.cross_validate(x, y, method="ols", ridge=0, folds=folds)
    np.testing.assert_allclose(pooled.score.squeeze(), found.score)


@pytest.mark.parametrize(
    "options", [{"folds": "time.month"}, {"folds": KFold(3)}, {"blocks": False}]
)
def test_other_folds_get_no_gap_unasked(options):
    assert validated(*monthly(), **options).attrs["gap"] == 0


def test_sites_that_share_their_times_get_no_gap():
    x, y = (xr.concat(parts, "site") for parts in zip(monthly(), monthly(seed=1), strict=True))
    options = {"dim": ["site", "time"], "folds": xr.DataArray(["a", "b"], dims="site")}
    assert validated(x, y, **options).attrs["gap"] == 0
    with pytest.raises(sdrx.InputError, match="smaller gap"):
        validated(x, y, gap=1, **options)


def test_one_block_is_left_out_at_a_time():
    x, y = monthly()
    found = validated(x, y, folds="loo")
    assert found.sizes["fold"] == 120 // found.attrs["block_length"] < 60
    fold = np.repeat(found.fold, found.n_samples).values
    np.testing.assert_allclose(found.prediction, least_squares(x, y, fold, found.attrs["gap"]))
    found = validated(x, y, folds="loo", blocks="time.year")
    np.testing.assert_allclose(found.prediction, least_squares(x, y, np.arange(120) // 12, 0))


def test_pairs_are_positions_in_x_even_if_y_starts_later():
    x, y = monthly()
    mask = np.arange(120) < 70
    found = validated(x, y[20:], folds=iter([(mask, ~mask), (range(70, 120), slice(70))]))
    expected = least_squares(x[20:], y[20:], mask[20:], 0)
    np.testing.assert_allclose(found.prediction, expected)


@pytest.mark.parametrize("method", ["ols", "sir"])
@pytest.mark.parametrize("lazy", [False, True])
def test_copies_of_a_row_stay_in_one_fold(method, lazy):
    x, y = red(60, 20, memory=0), red(60, 1, 1, memory=0)[:, 0]
    rows = np.random.default_rng(0).permutation(np.repeat(np.arange(60), 5))
    x = Counted(x[rows]).chunked(100) if lazy else x[rows]
    found = sdrx.cross_validate(x, y[rows], method=method, link="linear", predictions=True)
    assert found.pooled_score < 0.05
    assert pd.Series(found.prediction.values.ravel()).groupby(rows).std().max() < 1e-9


def test_unrelated_series_and_maps_have_no_skill():
    series, maps = [], []
    for seed in range(4):
        values = red(400, 9, seed)
        series.append(sdrx.cross_validate(values[:, 1:], values[:, 0], method="ols"))
        smooth = gaussian_filter(np.random.default_rng(seed).normal(size=(50, 60, 9)), (5, 5, 0))
        x = xr.DataArray(smooth, dims=["north", "east", "band"])
        maps.append(sdrx.cross_validate(x[..., 1:], x[..., 0], method="ols", dim=x.dims[:2]))
    for results, kind in ((series, "stretches"), (maps, "tiles")):
        assert {found.attrs["blocks"] for found in results} == {kind}
        assert np.mean([found.pooled_score for found in results]) < 0


@pytest.mark.parametrize(
    ("memory", "most", "least_gap"), [(0, 1, 0), (0.9, 1.15, 8), (0.999, 2.15, 600)]
)
def test_finding_the_blocks_of_large_data_reads_few_chunks(memory, most, least_gap):
    values = red(60_000, 4, memory=memory)
    counted = Counted(values[:, 1:])
    found = sdrx.cross_validate(counted.chunked((500, 3)), values[:, 0], method="ols")
    assert counted.reads <= most
    assert least_gap <= found.attrs["gap"] <= 4 * least_gap
    xr.testing.assert_allclose(
        found, sdrx.cross_validate(values[:, 1:], values[:, 0], method="ols")
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"gap": -1}, "at least 0"),
        ({"gap": "1Y"}, "number of time steps"),
        ({"gap": (1, 2)}, "Pass one number"),
        ({"gap": 10**12}, "smaller gap"),
        ({"folds": [([0, 1], [500])]}, "positions among the 120"),
        ({"folds": [([0, 1], [2], [3])]}, "must be a pair"),
        ({"folds": [([0.5, 1], [2])]}, "must be a pair"),
        ({"folds": [(range(50), range(49, 60))]}, "used twice"),
        ({"folds": [(range(50), [])]}, "No fold holds out"),
        ({"folds": [([], range(50))]}, "left to train on"),
        ({"folds": "loo", "blocks": np.zeros(120)}, "there are 1"),
    ],
)
def test_mistakes_are_named(options, message):
    with pytest.raises(sdrx.InputError, match=message):
        validated(*monthly(), **options)


def test_leaving_out_each_of_very_many_rows_is_refused():
    values = red(10_001, 2, memory=0)
    with pytest.raises(sdrx.InputError, match="Pass a count"):
        validated(values[:, :1], values[:, 1], folds="loo")
