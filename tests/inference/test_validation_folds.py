"""The forms that `folds=` takes."""

import dask.array as da
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from sklearn import model_selection as splitters
from sklearn.linear_model import LinearRegression

import sdrx
from sdrx.data import folds as making
from sdrx.inference.validation import cross_validate

RNG = np.random.default_rng(0)
X = RNG.standard_normal((96, 3))
Y = X @ [1, 2, 0] + RNG.standard_normal(96)
TIME = pd.date_range("2001-01-01", periods=96, freq="MS", name="time")
SITE = np.array(list("cab"))[np.arange(96) % 3]
FIELD = xr.DataArray(X, {"time": TIME, "site": ("time", SITE)}, ("time", "band"))
INDEX = xr.DataArray(Y, {"time": TIME}, "time")
TABLE = pd.DataFrame(X, TIME, ["a", "b", "c"]).assign(y=Y)


def score(x, y, **options):
    return cross_validate(x, y, method="ols", **options).score.squeeze(["method", "n_components"])


def expected(splitter, groups=None, rows=slice(None)):
    groups = None if groups is None else np.asarray(groups)[rows]
    return splitters.cross_val_score(
        LinearRegression(), X[rows], Y[rows], groups=groups, cv=splitter
    )


def by_group(groups, rows=slice(None)):
    return expected(splitters.LeaveOneGroupOut(), groups, rows)


def test_time_is_cut_into_spans_whatever_its_order():
    order = RNG.permutation(96)
    np.testing.assert_allclose(score(FIELD[order], INDEX, folds=4), expected(splitters.KFold(4)))


@pytest.mark.parametrize("dealt", [10, 1000])
def test_other_rows_are_shuffled_under_the_seed(dealt, monkeypatch):
    monkeypatch.setattr(making, "DEALT_ROWS", dealt)
    order = np.argsort(Y)
    found = score(X[order], Y[order])
    assert found.min() > 0.5
    np.testing.assert_allclose(found, score(da.from_array(X[order], 25), Y[order]))
    assert not np.allclose(found, score(X[order], Y[order], seed=1))


def test_folds_are_even_and_share_out_each_class():
    rare = np.where(np.arange(96) < 4, "rare", "common")
    found = cross_validate(X, rare, method="ols", folds=4, sample_weight=np.ones(96))
    assert found.n_samples.values.tolist() == [24] * 4
    assert found.attrs["metric"] == "accuracy"
    # Only with one rare row in each fold does always saying "common" score this.
    np.testing.assert_allclose(found.score, 23 / 24)


@pytest.mark.parametrize(
    ("x", "y", "folds"),
    [
        (FIELD, INDEX, "site"),
        (FIELD, INDEX, FIELD.site[::-1]),
        (FIELD, INDEX, pd.Series(SITE, TIME).sample(frac=1, random_state=0)),
        (FIELD, INDEX, SITE),
        (X, Y, SITE.tolist()),
        (X, Y, pd.Series(SITE, dtype="category")),
        (TABLE.assign(site=SITE), "y", "site"),
        (TABLE.assign(site=SITE).set_index("site", append=True), "y", "site"),
        (TABLE.assign(site=SITE).to_xarray(), "y", "site"),
    ],
)
def test_labels_in_any_form(x, y, folds):
    found = score(x, y, folds=folds)
    assert found.fold.values.tolist() == ["a", "b", "c"]
    np.testing.assert_allclose(found, by_group(SITE))


@pytest.mark.parametrize(("x", "y"), [(FIELD, INDEX), (TABLE, "y"), (TABLE.reset_index(), "y")])
def test_a_part_of_a_date(x, y):
    found = score(x, y, folds="time.year")
    assert found.fold.values.tolist() == list(range(2001, 2009))
    np.testing.assert_allclose(found, by_group(TIME.year))


@pytest.mark.parametrize("folds", ["time.year", TIME.year.values, FIELD.time.dt.year[24:]])
def test_labels_follow_x_when_y_is_shorter(folds):
    found = score(FIELD, INDEX[24:], folds=folds)
    assert found.fold.values.tolist() == list(range(2003, 2009))
    np.testing.assert_allclose(found, by_group(TIME.year, slice(24, None)))


def test_labels_along_one_of_several_sample_dimensions():
    coords = {"time": TIME[:32], "site": list("cab")}
    x = xr.DataArray(X.reshape(32, 3, 3), coords, ("time", "site", "band"))
    y = xr.DataArray(Y.reshape(32, 3), coords, ("time", "site"))
    np.testing.assert_allclose(score(x, y, dim=("time", "site"), folds="site"), by_group(SITE))
    spans = score(x.transpose("site", ...), y, dim=("time", "site"), folds=4)
    np.testing.assert_allclose(spans, expected(splitters.KFold(4)))


def test_splitters_take_groups_and_skip_rows_without_y():
    splitter, y = splitters.GroupKFold(3), INDEX.where(np.arange(96) >= 5)
    found = score(FIELD, y, folds=splitter, groups="time.year")
    np.testing.assert_allclose(found, expected(splitter, TIME.year, slice(5, None)))


class Leaky(splitters.KFold):
    def split(self, X, y=None, groups=None):
        yield np.arange(len(X)), np.arange(10)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"folds": 1}, "at least 2"),
        ({"folds": 2.5}, "integer"),
        ({"folds": 97}, "there are 96"),
        ({"folds": "sight"}, "Did you mean 'site'"),
        ({"folds": "site.year"}, "to hold dates"),
        ({"folds": "time.yeer"}, "such as year"),
        ({"folds": SITE[:-1]}, "a label for each sample"),
        ({"folds": np.zeros(96)}, "2 different labels"),
        ({"folds": FIELD.site[1:]}, "no label for time=2001-01-01"),
        ({"folds": FIELD.band}, "dimensions"),
        ({"groups": "site"}, "for a splitter"),
        ({"folds": splitters.GroupKFold(2)}, "groups"),
        ({"folds": splitters.GroupKFold(2), "groups": FIELD.site[1:]}, "no label"),
        ({"folds": Leaky()}, "used twice"),
        ({"folds": splitters.PredefinedSplit(np.arange(99) % 3)}, "only 96"),
    ],
)
def test_bad_folds_are_named(options, message):
    with pytest.raises(sdrx.InputError, match=message):
        score(FIELD, INDEX, **options)
