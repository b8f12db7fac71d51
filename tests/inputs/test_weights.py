"""Sample weights and feature weights."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import sdrx
from tests.inputs.common import FIELD, INDEX, X, Y, assert_agree, assert_alike, each, fit

WEIGHT = INDEX.copy(data=np.random.default_rng(0).uniform(0.2, 2, len(Y)))
AREA = xr.DataArray([0.25, 4.0], {"lat": FIELD.lat})


@each(moments=True)
def test_sample_weights_pair_by_label_and_their_sum_does_not_matter(method):
    a = fit(method, FIELD, INDEX, sample_weight=WEIGHT)
    b = fit(method, FIELD, INDEX, sample_weight=(WEIGHT * 1e-6)[::-1].chunk(70))
    assert_agree(method, a.transform(FIELD), b.transform(FIELD))
    effective = WEIGHT.sum() ** 2 / (WEIGHT**2).sum()
    assert b.details.effective_samples.item() == pytest.approx(effective.item())


@each(moments=False, needs_y=True)
def test_rows_of_tiny_weight_do_not_count(method):
    decoy = np.random.default_rng(1).standard_normal(X.shape)
    x, y = np.vstack([X, decoy]), np.r_[Y, 3 * decoy[:, 1] ** 2]
    weighted = fit(method, x, y, sample_weight=np.repeat([1, 1e-6], len(Y)))
    assert_alike(fit(method).transform(X), weighted.transform(X))


@pytest.mark.parametrize(
    ("weight", "message"),
    [
        (WEIGHT.where(WEIGHT.case != 8, -1), "-1.0 at case=8"),
        (WEIGHT.where(WEIGHT.case != 8), "nan at case=8"),
        (WEIGHT.where(WEIGHT.case != 8, np.inf), "largest is inf"),
        (WEIGHT[:150], "lacks case=150"),
        (WEIGHT * 0, "Fewer than 2 samples"),
        (WEIGHT * AREA, "hold no samples"),
    ],
)
def test_bad_sample_weights(weight, message):
    with pytest.raises(sdrx.InputError, match=message):
        fit("sir", FIELD, INDEX, sample_weight=weight)


def test_sample_weight_by_name():
    frame = pd.DataFrame(X).assign(w=WEIGHT.values)
    named, given = fit("sir", frame, sample_weight="w"), fit("sir", sample_weight=WEIGHT.values)
    np.testing.assert_allclose(named.basis, given.basis)


@pytest.mark.parametrize("n", [300, 5])
@pytest.mark.parametrize("standardize", [False, True])
def test_feature_weights_weigh_the_variance_after_standardising(n, standardize):
    x = FIELD[:n]
    scaled = (x / x.std("case") if standardize else x) * np.sqrt(AREA)
    model = fit("pca", x, None, dim="case", feature_weight=AREA[::-1], standardize=standardize)
    direct = fit("pca", scaled, None, dim="case")
    np.testing.assert_allclose(model.transform(x), direct.transform(scaled), atol=1e-10)
    np.testing.assert_allclose(model.eigenvalues, direct.eigenvalues, atol=1e-10)


@each(whitens=True, moments=True)
def test_feature_weights_do_nothing_when_whitening_and_the_summary_says_so(method):
    model = fit(method, FIELD, INDEX, feature_weight=AREA)
    assert "feature_weight has no effect" in model.summary()
    assert_agree(method, fit(method).transform(X), model.transform(FIELD))


def test_the_cosine_of_a_float32_pole_counts_as_zero():
    x = FIELD.assign_coords(lat=np.float32([0, 90]))
    weight = np.cos(np.deg2rad(x.lat))
    assert weight[1] < 0
    model = fit("pca", x, None, dim="case", feature_weight=weight)
    assert (model.directions[1] == 0).all()
    assert (model.patterns[1] != 0).all()


@pytest.mark.parametrize(
    ("weight", "message"),
    [
        (AREA * [1, -1], "-4.0 for the feature 'lat=20.0"),
        (AREA * [1, np.nan], "NaN for the feature 'lat=20.0"),
        (AREA[:1], "lacks lat=20.0"),
        (AREA.rename(lat="y"), "not a feature dimension"),
        (np.ones(3), "6 features"),
    ],
)
def test_bad_feature_weights(weight, message):
    with pytest.raises(sdrx.InputError, match=message):
        fit("pls", FIELD, INDEX, feature_weight=weight)


@pytest.mark.parametrize("n", [300, 5])
def test_masked_cells_may_have_no_weight(n):
    x = FIELD[:n].where(FIELD.lon != 5)
    weight = AREA.where(x[0].notnull())
    a, b = (fit("pca", x, None, dim="case", feature_weight=w) for w in (weight, AREA))
    xr.testing.assert_allclose(a.basis, b.basis)


def test_feature_weights_for_a_dataset():
    data = xr.Dataset({"field": FIELD, "other": INDEX})
    expected = fit(
        "pca", np.column_stack([X, Y]), None, feature_weight=np.repeat([0.25, 4, 1], [3, 3, 1])
    )
    for weight in (AREA, {"field": AREA, "other": 1}, xr.Dataset({"field": AREA, "other": 1})):
        model = fit("pca", data, None, dim="case", feature_weight=weight)
        np.testing.assert_allclose(model.basis, expected.basis)


@pytest.mark.parametrize("huge", [1e12, 1e200])
def test_one_huge_weight_pins_the_fit_to_its_sample(huge):
    weight = np.r_[huge, np.full(len(Y) - 1, 0.5)]
    through = np.linalg.lstsq(X - X[0], Y - Y[0])[0]
    with pytest.warns(sdrx.SDRWarning, match="with 1 samples"):
        model = fit("ols", sample_weight=weight, ridge=0)
    np.testing.assert_allclose(model.coefficients, through, atol=1e-4)
    model = fit("sir", sample_weight=weight, link="smooth")
    assert model.predict(X[0]).item() == pytest.approx(Y[0], abs=1e-3)
    assert "weight was lowered" in model.summary()


@pytest.mark.parametrize("scale", [1e-200, 1e200])
def test_weights_of_any_size(scale):
    weight = 1.0 + np.arange(len(Y)) % 3
    expected = fit("sir", sample_weight=weight).basis
    np.testing.assert_allclose(fit("sir", sample_weight=scale * weight).basis, expected)
