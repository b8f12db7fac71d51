"""NaN in x, on every route."""

import dask.array as da
import numpy as np
import pandas as pd
import pytest

import sdrx
from sdrx.pipeline import routes
from tests.inputs.common import FIELD, INDEX, X, Y, assert_agree, clean_model, each, fit
from tests.support import Counted, assert_same_scores


def holed(x=X):
    x = x.copy()
    x[[7, 20], 2] = x[9, 4] = np.nan
    return x


@each()
def test_a_land_mask_is_nan_in_the_maps(method):
    model = fit(method, FIELD.reindex(lat=[10.0, 15.0, 20.0]), INDEX)
    assert model.patterns.sel(lat=15).isnull().all()
    assert model.patterns.sel(lat=[10, 20]).notnull().all()
    assert_agree(method, clean_model(method).transform(FIELD), model.transform(FIELD))


@each(unlabelled=False)
def test_x_and_y_missing_at_different_steps(method):
    model = fit(method, FIELD.where(FIELD.case != 40), INDEX.where(INDEX.case != 3))
    assert model.n_samples == len(Y) - 2
    assert "missing y: 1" in model.summary()
    assert "wholly missing in x: 1" in model.summary()
    clean = fit(method, FIELD.drop_sel(case=[3, 40]), INDEX)
    assert_agree(method, clean.transform(FIELD), model.transform(FIELD))


@each()
def test_scattered_nan_is_an_error_by_default(method):
    pattern = "sample=7 for feature 2.*drop_samples.*drop_features"
    with pytest.raises(sdrx.InputError, match=pattern):
        fit(method, holed())


@pytest.mark.parametrize(
    "x",
    [
        np.ma.masked_array(np.nan_to_num(holed()), np.isnan(holed())),
        np.ma.masked_array((X * 100).astype(int), np.isnan(holed())),
        da.ma.masked_invalid(da.from_array(holed(), chunks=100)),
        pd.DataFrame(holed()).astype("Float64"),
        pd.DataFrame(np.round(holed() * 100)).astype("Int64"),
        np.where(np.isnan(holed()), None, X),
    ],
)
def test_other_spellings_of_missing(x):
    with pytest.raises(sdrx.InputError, match="missing at sample=7"):
        fit("sir", x)
    assert fit("sir", x, missing="drop_samples").n_samples == len(X) - 3


@pytest.fixture(params=["tall", "gram", "randomized"])
def data(request, monkeypatch):
    """x and y that take each route."""
    if request.param == "tall":
        return X, Y
    if request.param == "randomized":
        monkeypatch.setattr(routes, "EXACT_LIMIT", 10)
    return X[:40] @ np.random.default_rng(0).standard_normal((6, 60)), Y[:40]


@pytest.mark.parametrize("chunks", [None, (10, -1), (-1, 3), (20, 4)])
@pytest.mark.parametrize("missing", ["raise", "drop_samples", "drop_features"])
def test_each_choice_equals_the_fit_on_clean_data(data, chunks, missing):
    clean, y = data
    x = holed(clean)
    # A mask, an empty sample, and a feature that is missing from whole chunks.
    x[:, 5] = x[33] = x[20:40, 1] = np.nan
    lazy = x if chunks is None else da.from_array(x, chunks=chunks)
    if missing == "raise":
        with pytest.raises(sdrx.InputError, match="is missing at"):
            fit("sir", lazy, y)
        return
    rows, columns = [33], [1, 2, 4, 5]
    if missing == "drop_samples":
        rows, columns = [7, 9, *range(20, 40)], [5]
    rest = np.delete(clean, columns, axis=1)
    expected = fit("sir", np.delete(rest, rows, axis=0), np.delete(y, rows), slices=4)
    model = fit("sir", lazy, y, missing=missing, slices=4)
    assert model.n_samples == len(y) - len(rows)
    assert_same_scores(expected.transform(rest), model.transform(clean))


def test_a_feature_missing_from_one_whole_chunk_is_not_a_mask(data):
    x, y = data[0].copy(), data[1]
    x[:10, 3] = np.nan
    with pytest.raises(sdrx.InputError, match="sample=0 for feature 3"):
        fit("sir", da.from_array(x, chunks=(10, 1 if x.shape[1] == 6 else 3)), y)


def test_a_mask_costs_no_read_and_missing_rows_cost_one():
    masked = np.insert(X, 1, np.nan, axis=1)
    for x, missing, reads in ((masked, "raise", 1), (holed(masked), "drop_samples", 2)):
        counted = Counted(x)
        fit("dr", counted.chunked((50, 4)), missing=missing)
        assert counted.reads == reads


@pytest.mark.parametrize("chunks", [None, (10, 2)])
def test_dropping_most_of_the_data_is_refused_with_advice_that_works(data, chunks):
    (n, p), y = data[0].shape, data[1]
    late, patchy = data[0].copy(), data[0].copy()
    late[:-10, 1] = patchy[np.arange(p) % 5, np.arange(p)] = np.nan
    for x, wrong, right, counts in (
        (late, "drop_samples", "drop_features", f"10 of {n} samples.*{p - 1} of {p} features"),
        (patchy, "drop_features", "drop_samples", f"0 of {p} features.*{n - 5} of {n} samples"),
    ):
        x = x if chunks is None else da.from_array(x, chunks=chunks)
        with pytest.raises(sdrx.InputError, match=counts) as error:
            fit("pls", x, y, missing=wrong)
        assert f'Try missing="{right}"' in str(error.value)
        assert fit("pls", x, y, missing=right).n_samples >= n - 5


def test_nothing_left():
    x = np.where(np.arange(6) == np.arange(len(X))[:, None] % 6, np.nan, X)
    with pytest.raises(sdrx.InputError, match=r"0 of 300 samples.*0 of 6 features. Pass miss"):
        fit("sir", x, missing="drop_samples")
    with pytest.raises(sdrx.InputError, match=r"0 of 6 features.*0 of 300 samples. Pass miss"):
        fit("sir", x, missing="drop_features")
    with pytest.raises(sdrx.InputError, match="Fewer than 2 samples"):
        fit("sir", X * np.nan)
    with pytest.raises(sdrx.InputError, match="Fewer than 2 samples"):
        fit("sir", X, Y * np.nan)


@each()
def test_a_stray_nan_at_transform_spoils_one_sample(method):
    model, x = clean_model(method), FIELD.copy()
    x[11, 1, 2] = np.nan
    scores = model.transform(x)
    assert scores.isnull().any("component").values.nonzero()[0].tolist() == [11]
    np.testing.assert_allclose(scores.drop_sel(case=11), model.transform(FIELD).drop_sel(case=11))


def test_no_class_is_predicted_for_a_sample_with_nan():
    predicted = fit("sir", X, np.where(Y > 0, "up", "down"), link="linear").predict(holed())
    assert predicted.isnull().values.nonzero()[0].tolist() == [7, 9, 20]
