"""The gap between training and held-out rows."""

from dataclasses import replace

import numpy as np
import pytest
import xarray as xr

from sdrx.data import folds
from sdrx.data.blocks import along_dims
from sdrx.pipeline.arguments import data_of


def split(shape, gap, count):
    dims = ("a", "b")[: len(shape)]
    x = xr.DataArray(np.random.default_rng(0).standard_normal((*shape, 2)), dims=(*dims, "band"))
    labels, table, _ = data_of(x, x.sum("band"), {"dim": dims})
    blocks = replace(along_dims(labels.samples, dims, ordered=True), gap=gap)
    return folds.of_count(count, table, blocks, seed=0), np.arange(table.size)


@pytest.mark.parametrize(
    ("shape", "gap", "count"),
    [((100,), (7,), 4), ((40,), (9,), 20), ((50,), (0,), 5), ((18, 23), (2, 1), 5)],
)
def test_a_fold_trains_on_exactly_the_rows_beyond_the_gap(shape, gap, count):
    splits, row = split(shape, gap, count)
    place = np.stack(np.unravel_index(row, shape), axis=1)
    for fold in range(count):
        test = splits.rows_in(splits.held_out(fold))(row)
        np.testing.assert_array_equal(test, splits.part(row) == fold)
        near = (abs(place[:, None] - place[test]) <= gap).all(axis=2).any(axis=1)
        np.testing.assert_array_equal(splits.rows_in(splits.training(fold))(row), ~near)


def test_a_series_that_is_cut_between_bins_keeps_the_whole_gap(monkeypatch):
    monkeypatch.setattr(folds, "_BINS", 64)
    splits, row = split((1000,), (20,), 4)
    for fold in range(4):
        test = row[splits.rows_in(splits.held_out(fold))(row)]
        train = row[splits.rows_in(splits.training(fold))(row)]
        assert 20 < abs(train[:, None] - test).min() <= 40
