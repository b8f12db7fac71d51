"""Ties, classes, several responses and missing values in y."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import sdrx
from tests.inputs.common import FIELD, INDEX, X, Y, assert_agree, assert_as_clean, each, fit

TIED = {
    "binary": (Y > 0).astype(int),
    "counts": np.floor(np.exp(Y / 2)).clip(max=3),
    "mostly zero": np.maximum(Y - np.quantile(Y, 0.7), 0),
}
CLASSES = np.array(["b", "a", "c"])[np.digitize(Y, [-0.2, 0.8])]


@each(moments=True)
@pytest.mark.parametrize("kind", TIED)
def test_ties_and_row_order(method, kind):
    y, rng = TIED[kind], np.random.default_rng(0)
    models = [
        sdrx.fit(X[order], y[order], method=method)
        for order in (np.argsort(y, kind="stable"), rng.permutation(len(y)))
    ]
    assert_agree(method, *(model.transform(X) for model in models))


@pytest.mark.parametrize(
    ("y", "slices", "sizes"),
    [
        (np.r_[np.zeros(210), np.arange(1.0, 91)], 10, [210] + [10] * 9),
        (np.r_[np.arange(-30.0, 0), np.zeros(210), np.arange(1.0, 61)], 4, [30, 210, 30, 30]),
        (np.r_[np.zeros(297), 5, 6, 7], 4, [297, 1, 1, 1]),
        (np.arange(300.0), 7, [43, 43, 43, 43, 43, 43, 42]),
        (np.arange(300) // 50, 3, [100, 100, 100]),
    ],
)
def test_slice_sizes(y, slices, sizes):
    assert fit("sir", X, y, slices=slices).details.slice_size.values.round().tolist() == sizes


@pytest.mark.parametrize("method", ["pir", "pfc"])
def test_a_basis_larger_than_the_values_drops_its_dependent_columns(method):
    y = np.digitize(Y, [-0.2, 0.8])
    assert sdrx.subspace_distance(*(sdrx.fit(X, y, method=m) for m in (method, "sir"))) < 1e-8


@each(classes=True, needs_y=True)
def test_classes_in_every_form(method):
    scores = fit(method, X, CLASSES).transform(X)
    assert_agree(method, scores, fit(method, X, pd.Categorical(CLASSES)).transform(X))


@pytest.mark.parametrize(
    "y",
    [
        list(CLASSES),
        CLASSES.astype(object),
        CLASSES.astype("S"),
        pd.Series(CLASSES),
        pd.Series(CLASSES, dtype="category"),
        pd.Series(pd.Categorical(CLASSES, ["z", "c", "b", "a"])),
        xr.DataArray(CLASSES, dims="sample").chunk(70),
    ],
)
def test_predicted_classes_are_the_labels(y):
    predicted = sdrx.fit(X, y, method="sir", link="linear").predict(X)
    assert (predicted == CLASSES).mean() > 0.7


def test_booleans_and_numeric_categoricals_are_classes():
    for y in (Y > 0, pd.Categorical((Y > 0) * 7), pd.array(Y > 0, dtype="boolean")):
        assert fit("sir", X, y, link="linear").predict_proba(X).sizes["class"] == 2


@each(classes=False, needs_y=True)
def test_classes_are_refused(method):
    with pytest.raises(sdrx.InputError, match="classes"):
        fit(method, X, CLASSES)


def test_a_class_with_one_member():
    y = np.where(np.arange(len(Y)) == 3, "rare", CLASSES)
    assert np.isfinite(fit("sir", X, y).basis).all()
    for method in ("save", "dr", "lad"):
        with pytest.warns(sdrx.SDRWarning, match="a slice has 1 samples for 6"):
            assert np.isfinite(fit(method, X, y).transform(X)).all()


@each(needs_y=True)
def test_constant_y_and_a_class_on_every_row(method):
    with pytest.raises(sdrx.InputError, match="constant"):
        fit(method, X, np.full(len(X), 273.15))
    with pytest.raises(sdrx.InputError, match="different class on each"):
        fit(method, X, [f"case {i}" for i in range(len(X))])
    with pytest.raises(sdrx.InputError, match="needs a response"):
        fit(method, X, None)


@each(several=True)
def test_an_all_zero_response_is_ignored(method):
    assert_as_clean(method, X, np.column_stack([np.zeros(len(Y)), Y]))


@each(unlabelled=False)
def test_nan_in_y_drops_and_counts_rows(method):
    missing = np.arange(len(Y)) % 30 == 0
    model = fit(method, X, np.where(missing, np.nan, Y))
    assert model.n_samples == 290
    assert "missing y: 10" in model.summary()
    assert_agree(method, fit(method, X[~missing], Y[~missing]).transform(X), model.transform(X))


@pytest.mark.parametrize("blank", [None, np.nan, pd.NA, ""])
def test_missing_classes(blank):
    y = CLASSES.astype(object)
    y[:5] = blank
    assert sdrx.subspace_distance(fit("sir", X, y), fit("sir", X[5:], CLASSES[5:])) < 1e-10


def test_several_responses_are_sliced_one_within_the_other():
    y = np.column_stack([Y, X[:, 1]])
    first = np.searchsorted(np.sort(Y)[[99, 199]], Y)
    cells = np.zeros(len(Y), int)
    for h in range(3):
        inner = y[first == h, 1]
        cells[first == h] = 3 * h + np.searchsorted(np.sort(inner)[[33, 66]], inner)
    joint, by_hand = sdrx.fit(X, y, method="sir", slices=9), sdrx.fit(X, cells, method="sir")
    np.testing.assert_allclose(joint.eigenvalues, by_hand.eigenvalues, atol=1e-12)


def test_too_many_responses_to_slice():
    with pytest.raises(sdrx.InputError, match="too many"):
        sdrx.moments(X, np.random.default_rng(0).standard_normal((len(X), 20)), methods=["sir"])


def test_several_responses_keep_their_labels():
    y = xr.Dataset({"a": INDEX, "b": FIELD.isel(lat=0, lon=1, drop=True)})
    model = sdrx.fit(FIELD, y, method="ols", n_components=1)
    predicted = model.predict(FIELD)
    assert predicted.response.values.tolist() == ["a", "b"]
    np.testing.assert_allclose(predicted.sel(response="b"), y.b, atol=1e-10)
    direct = xr.dot(FIELD, model.coefficients, dim=["lat", "lon"]) + model.intercept
    np.testing.assert_allclose(direct, predicted, atol=1e-10)


def test_responses_along_a_dimension_that_x_has_too():
    y = FIELD.sum("lat")
    model = sdrx.fit(FIELD, y, method="pls", dim="case", n_components=6)
    xr.testing.assert_allclose(model.predict(FIELD), y)
    assert model.coefficients.dims == ("lat", "lon", "response_lon")


def test_one_response_gives_no_response_dimension():
    assert fit("pls", X, Y[:, None]).predict(X).dims == ("sample",)
    assert fit("pls", X, pd.DataFrame({"mpg": Y})).predict(X).name == "mpg"
