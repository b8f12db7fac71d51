"""Offsets, scales, dtypes, rank and outliers in x."""

import numpy as np
import pytest
import xarray as xr

import sdrx
from tests.inputs.common import (
    X,
    Y,
    assert_agree,
    assert_alike,
    assert_as_clean,
    clean_scores,
    each,
    fit,
)


@each()
def test_offsets_of_1e8(method):
    assert_as_clean(method, X + 1e8, Y + 1e8, exact=1e-5)


@each()
@pytest.mark.parametrize(("offset", "scale"), [(300, 1), (1e5, 500)])
def test_float32_kelvin_and_pascal(method, offset, scale):
    x = (X * scale + offset).astype(np.float32)
    scores = fit(method, x).transform(x)
    unit = 1 if method.traits.standardize or method.traits.unit_scores else scale
    assert_agree(method, clean_scores(method), scores / unit, exact=2e-4)


@each(standardize=True)
def test_columns_scaled_from_1e_minus_8_to_1e8(method):
    assert_as_clean(method, X * np.logspace(-8, 8, 6))


@each(whitens=True, moments=True)
def test_condition_number_1e6(method):
    rng = np.random.default_rng(0)
    left, right = (np.linalg.qr(rng.standard_normal((6, 6)))[0] for _ in range(2))
    x = X @ (left * np.logspace(0, -6, 6)) @ right
    scores, clean = fit(method, x).transform(x), clean_scores(method)
    assert_agree(method, clean, scores * np.sign(np.vdot(scores, clean)), exact=1e-3)


@each(moments=True)
@pytest.mark.parametrize("dtype", [np.int16, np.uint8, bool])
def test_small_dtypes(method, dtype):
    x = (0.5 * np.roll(X, 1, 0) * 4 < X) if dtype is bool else np.clip(X * 30 + 128, 0, 255)
    x = x.astype(dtype)
    wide = x.astype(np.float64)
    assert_agree(method, fit(method, wide).transform(wide), fit(method, x).transform(x), 1e-8)


@each()
def test_fortran_order_and_strides(method):
    strided = np.repeat(X, 2, axis=1)[::-1, ::2][::-1]
    for x in (np.asfortranarray(X), strided):
        before = x.copy()
        assert_as_clean(method, x)
        np.testing.assert_array_equal(x, before)


@each()
@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_constant_column(method, dtype):
    x = np.insert(X, 2, dtype(273.15), axis=1)
    model = assert_as_clean(method, x)
    assert model.patterns[2].item() == 0
    assert not method.traits.linear or model.directions[2].item() == 0
    assert model.details["rank"] == 6


@each(moments=True)
@pytest.mark.parametrize("standardize", [True, False])
def test_constant_column_with_and_without_standardizing(method, standardize):
    x = np.insert(X, 0, 273.15, axis=1)
    clean = fit(method, standardize=standardize).transform(X)
    assert_agree(method, clean, fit(method, x, standardize=standardize).transform(x))


@each(whitens=True, reducible=True)
def test_duplicated_column(method):
    x = np.column_stack([X, X[:, 1]])
    model = fit(method, x)
    assert model.details["rank"] == 6
    assert "6" in model.summary()
    if method.traits.moments:
        assert_agree(method, clean_scores(method), model.transform(x))
    elif method.traits.needs_y:
        assert_alike(clean_scores(method), model.transform(x))


@each(whitens=True, moments=True)
def test_full_set_of_dummies(method):
    dummies = np.eye(3)[np.arange(len(X)) % 3]
    full, dropped = np.hstack([X, dummies]), np.hstack([X, dummies[:, 1:]])
    model = fit(method, full)
    assert model.details["rank"] == 8
    assert_agree(method, fit(method, dropped).transform(dropped), model.transform(full))


@pytest.mark.parametrize("method", ["save", "dr", "lad"])
def test_indicator_constant_within_a_slice(method):
    x = np.column_stack([X, np.quantile(Y, 0.7) < Y])
    with pytest.warns(sdrx.SDRWarning, match="assumptions.*constant within a slice"):
        model = fit(method, x, n_components=2)
    assert np.isfinite(model.transform(x)).all()
    assert all(np.isfinite(value).all() for value in model.details.values())


@each()
def test_more_components_than_the_rank(method):
    x = X[:, :2] @ np.array([[1.0, 0, 1, 2], [0, 1, 1, -1]])
    with pytest.raises(sdrx.InputError, match=r"at most [12] "):
        fit(method, x, n_components=3)


@pytest.mark.parametrize(
    ("method", "y", "most"),
    [("sir", Y > 0, 1), ("pir", Y, 3), ("pfc", np.sign(Y), 1), ("ols", Y, 1)],
)
def test_more_components_than_the_response_allows(method, y, most):
    with pytest.raises(sdrx.InputError, match=f"at most {most} "):
        fit(method, X, y, n_components=most + 1)
    assert sdrx.fit(X, y, method=method).n_components == min(most, 2)


def test_pls_that_converges_early_is_no_error():
    x = np.linalg.qr(X - X.mean(axis=0))[0]
    model = fit("pls", x, x @ np.arange(6.0), n_components=3)
    np.testing.assert_allclose(model.coefficients, np.arange(6.0), atol=1e-10)
    correlation = np.corrcoef(model.transform(x).values.T)
    np.testing.assert_allclose(correlation, np.eye(3), atol=1e-10)


@each(whitens=True, moments=True, reducible=True)
@pytest.mark.parametrize("p", [55, 300])
def test_p_near_or_above_n_is_regularised_and_says_so(method, p):
    rng = np.random.default_rng(0)
    model = fit(method, rng.standard_normal((60, p)), rng.standard_normal(60))
    assert "Regularised" in model.summary()
    assert method.name not in ("sir", "pir", "pfc", "ols") or model.eigenvalues[0] < 0.9


def test_turning_regularisation_off_near_p_equal_n_warns():
    rng = np.random.default_rng(0)
    with pytest.warns(sdrx.SDRWarning, match="noise will look like signal"):
        fit("sir", rng.standard_normal((60, 55)), rng.standard_normal(60), ridge=0)


@pytest.mark.parametrize("copies", [1, 400])
def test_coarse_storage_keeps_a_feature_that_it_holds_exactly(copies):
    years = 2000 + np.arange(len(X)) % 2
    x = np.column_stack([years, np.repeat(X[:, :1], copies, axis=1)]).astype(np.float16)
    np.testing.assert_allclose(fit("ols", x, years, ridge=0).predict(x), years, atol=1e-6)


@pytest.mark.parametrize("columns", [7, 400])
def test_the_rounding_of_packed_integers_is_not_rank(columns, tmp_path):
    values = X @ np.random.default_rng(0).standard_normal((6, columns))
    packing = {"dtype": "i2", "scale_factor": 2e-3, "add_offset": 1.0, "_FillValue": -32768}
    xr.Dataset({"x": (("case", "band"), values)}).to_netcdf(
        tmp_path / "x.nc", encoding={"x": packing}
    )
    x = xr.load_dataset(tmp_path / "x.nc").x
    assert fit("ols", x, Y, dim="case").details["rank"] == 6


@pytest.mark.parametrize("method", ["ols", "sir", "mave"])
@pytest.mark.parametrize("made", ["less each row's mean", "interpolated anomalies", "made double"])
def test_the_rounding_of_kelvin_is_not_rank_after_it_is_changed(made, method):
    rng = np.random.default_rng(0)
    kelvin = 280 + 0.3 * rng.standard_normal((800, 40)).cumsum(axis=1)
    y = kelvin[:, 5] - kelvin[:, 25] + 0.3 * rng.standard_normal(800)

    def changed(dtype):
        if made == "less each row's mean":
            return (x := kelvin.astype(dtype)) - x.mean(axis=1, keepdims=True)
        x = np.hstack([kelvin, (kelvin[:, 1:9] + kelvin[:, :8]) / 2]).astype(dtype)
        return x.astype(np.float64) if made == "made double" else x - x.mean(axis=0)

    single, double = (fit(method, changed(dtype), y) for dtype in (np.float32, np.float64))
    assert single.details["rank"] == double.details["rank"]
    assert sdrx.subspace_distance(single, double) < 0.05


def test_a_small_difference_of_whole_numbers_is_rank():
    start = np.round(1e6 * X[:, 0])
    late = X[:, 1] > 0
    x = np.column_stack([start, start + late])
    np.testing.assert_allclose(fit("ols", x, 1.0 * late).predict(x), late, atol=0.01)


@each()
def test_inf_no_rows_and_one_row(method):
    x = X.copy()
    x[17, 3] = np.inf
    with pytest.raises(sdrx.InputError, match="inf at sample=17 for feature 3"):
        fit(method, x)
    with pytest.raises(sdrx.InputError, match="y is infinite at sample=5"):
        fit(method, X, np.where(np.arange(len(Y)) == 5, -np.inf, Y))
    for n in (0, 1):
        with pytest.raises(sdrx.InputError, match="at least 2"):
            fit(method, X[:n], Y[:n])


def test_inf_in_wide_data():
    x = np.random.default_rng(0).standard_normal((10, 50))
    x[3, 44] = -np.inf
    with pytest.raises(sdrx.InputError, match="inf at sample=3 for feature 44"):
        fit("pca", x, None)


def test_an_optimiser_that_did_not_converge(monkeypatch):
    from sdrx_plugins.inverse import lad

    minimize = lad.minimize_subspace
    monkeypatch.setattr(lad, "minimize_subspace", lambda *a, **k: minimize(*a, **k | {"steps": 1}))
    with pytest.warns(sdrx.SDRWarning, match="did not converge"):
        assert not fit("lad", n_components=2).details.converged


@pytest.mark.parametrize(
    ("x", "message"),
    [
        (X + 0j, "complex"),
        (np.ones_like(X), "constant"),
        (X[:, :0], "no features"),
        (X.astype("datetime64[s]"), "datetime"),
        (X.astype(str), "If it holds numbers"),
        (3.0, "array or a table"),
    ],
)
def test_predictors_that_are_not_usable(x, message):
    with pytest.raises(sdrx.InputError, match=message):
        fit("sir", x)
