"""Missing values that are stored as numbers, whether a file declares them or not."""

import dask
import dask.array as da
import netCDF4
import numpy as np
import pytest
import xarray as xr

import sdrx
from sdrx.data.align import align
from sdrx.data.conventions import Validity
from sdrx.data.scan import scan
from sdrx.pipeline import routes
from tests.inputs.common import FIELD, INDEX, X, Y, fit
from tests.support import Counted

HOLES = np.zeros(FIELD.shape, bool)
HOLES[[3, 50, 299], [0, 1, 1], [2, 0, 1]] = True
WHOLE = ~HOLES.any(axis=(1, 2))


def assert_as_without_the_holes(x, atol=1e-6, **options):
    model = fit("ols", x, Y, missing="drop_samples", **options)
    expected = np.linalg.lstsq(np.c_[X, np.ones(300)][WHOLE], Y[WHOLE])[0][:-1]
    np.testing.assert_allclose(model.coefficients.values.ravel(), expected, atol=atol)
    assert np.array_equal(model.predict(x).notnull(), WHOLE)


@pytest.mark.parametrize("lazy", [False, True])
@pytest.mark.parametrize(
    ("value", "attrs"),
    [
        (-55, {"valid_range": [-50.0, 50.0]}),
        (-55, {"valid_min": -50}),
        (55, {"valid_max": "50"}),
        (1e20, {"_FillValue": np.float32(1e20)}),
        (0.5, {"missing_value": [-7, 0.5]}),
    ],
)
def test_declared_in_the_attributes(value, attrs, lazy):
    x = FIELD.where(~HOLES, value).assign_attrs(attrs)
    assert_as_without_the_holes(x.chunk(case=70, lon=2) if lazy else x, dim="case")
    assert (x.values[HOLES] == value).all()
    y = INDEX.where(WHOLE, value).assign_attrs(attrs)
    y = y.chunk(case=70) if lazy else y
    assert fit("ols", FIELD, y).n_samples == 297
    assert fit("ols", FIELD, xr.Dataset({"a": y, "b": INDEX**2})).n_samples == 297


@pytest.mark.parametrize(
    ("dtype", "attrs", "value"),
    [
        ("f4", {}, None),
        ("i2", {"scale_factor": 1e-3, "add_offset": 2.0}, None),
        ("i2", {"scale_factor": 1e-3, "valid_range": np.int16([-20000, 20000])}, 20.001),
        ("i2", {"scale_factor": -1e-3, "valid_max": np.int16(20000)}, -25),
        ("i2", {"scale_factor": 1e-3, "valid_range": np.float32([-20, 20])}, 25),
    ],
)
def test_what_a_netcdf_file_means(dtype, attrs, value, tmp_path):
    with netCDF4.Dataset(tmp_path / "x.nc", "w") as file:
        for dim, size in FIELD.sizes.items():
            file.createDimension(dim, size)
        variable = file.createVariable("x", dtype, FIELD.dims)
        variable.setncatts(attrs)
        variable[:] = np.where(HOLES, value, FIELD) if value else np.ma.array(FIELD, mask=HOLES)
        if value != 25:  # netCDF4 takes every range to be of the packed values
            assert_as_without_the_holes(variable, atol=1e-3)
    for chunks in None, {"case": 100}:
        with xr.open_dataset(tmp_path / "x.nc", chunks=chunks) as data:
            assert_as_without_the_holes(data.x, atol=1e-3, dim="case")


TALL = np.random.default_rng(1).normal(5, 1, (40_000, 8))
TALL_Y = TALL[:, 0] + TALL[:, 1] ** 2


def declared(values):
    return xr.DataArray(values, dims=("sample", "feature"), attrs={"valid_range": [-3, 13]})


@pytest.mark.parametrize("method", ["sir", "dr", "pls"])
@pytest.mark.parametrize("row", [0, 39_999])
@pytest.mark.parametrize("form", ["plain", "float32", "transposed", "masked"])
def test_one_value_out_of_range_in_tall_data(method, row, form):
    x = TALL.astype("f4" if form == "float32" else "f8", order="F" if form == "transposed" else "C")
    x[:, 7] = np.nan if form == "masked" else x[:, 7]
    x[row, 3] = 13.01
    with pytest.raises(sdrx.InputError, match=f"x is missing at sample={row} for feature 3"):
        fit(method, declared(x), TALL_Y)
    assert x[row, 3] > 13


def test_the_pass_checks_a_range_with_no_read_of_its_own(monkeypatch):
    checked, look = [], Validity.may_have_any
    monkeypatch.setattr(Validity, "__call__", None)
    monkeypatch.setattr(Validity, "may_have_any", lambda v, x: checked.append(x.size) or look(v, x))
    found = fit("phd", declared(TALL), TALL_Y)
    assert sum(checked) == TALL.size
    np.testing.assert_array_equal(found.basis, fit("phd", TALL, TALL_Y).basis)


def test_rows_that_a_pass_skips_are_not_taken_to_be_valid():
    x, y = TALL.copy(), TALL_Y.copy()
    x[77, 3], y[77] = 14, np.nan
    _, table = align(declared(x), y)
    assert scan({}, table)[0].n_samples == len(x) - 1
    assert np.isnan(table.with_unlabelled(True).gather().x[77, 3])


def test_a_range_holds_in_wide_data_and_beside_a_chunked_y():
    x = TALL.copy()
    x[77, 3] = 14
    with pytest.raises(sdrx.InputError, match="x is missing at sample=77"):
        fit("sir", declared(x), da.from_array(TALL_Y, 9000))
    with pytest.raises(sdrx.InputError, match="x is missing at sample=3"):
        fit("pls", declared(x.T), TALL_Y[:8])


def test_chunks_that_dask_does_not_know_to_be_masked():
    masked = np.ma.array(np.where(HOLES, 7, FIELD), mask=HOLES).reshape(X.shape)
    assert_as_without_the_holes(da.from_delayed(dask.delayed(masked), X.shape, float))


def test_a_range_that_arithmetic_has_outdated_is_refused():
    rain = np.exp(INDEX).assign_attrs(valid_min=0)
    with pytest.raises(sdrx.InputError, match="no longer applies"):
        fit("ols", FIELD, (rain - rain.mean()).assign_attrs(rain.attrs))


@pytest.mark.parametrize("count", [1, 2, 20, 200])
@pytest.mark.parametrize("code", [-999, 9999, -99.9, 1e20, -32768, -9.99e8, 9.96921e36])
def test_an_undeclared_code_is_named(code, count):
    x, y = (X + 15).astype("f4"), Y.copy()
    x[9 : 9 + count, 4] = y[9 : 9 + count] = code
    with pytest.raises(sdrx.InputError, match=r"x is \S+ at sample=9 for feature 4.*code") as error:
        fit("sir", x)
    assert float(str(error.value).split()[2]) == pytest.approx(code)
    with pytest.raises(sdrx.InputError, match=r"y is \S+ at sample=9\..*code"):
        fit("sir", X, y)


@pytest.mark.parametrize("rows", [[0], [59_999], range(5, 60_000, 2500), range(700, 30_000)])
@pytest.mark.parametrize("method", ["sir", "dr", "pca"])
@pytest.mark.parametrize("order", ["C", "F"])
def test_a_code_in_tall_data(method, rows, order):
    x = np.asarray(np.random.default_rng(0).normal(280, 10, (60_000, 20)), order=order)
    x[rows, 4] = -999
    with pytest.raises(sdrx.InputError, match=f"-999 at sample={rows[0]} for feature 4"):
        fit(method, x, x[:, 0])


@pytest.mark.parametrize("limit", [10, 4096])
def test_a_code_in_wide_data(limit, monkeypatch):
    monkeypatch.setattr(routes, "EXACT_LIMIT", limit)
    x = X[:40] @ np.random.default_rng(0).standard_normal((6, 100))
    with pytest.raises(sdrx.InputError, match="y is -999 at sample=0"):
        fit("pls", x, np.r_[-999, Y[1:40]])
    x[3:6, 77] = 9999
    with pytest.raises(sdrx.InputError, match="9999 at sample=3 for feature 77"):
        fit("pca", da.from_array(x, chunks=(3, 30)), None)


def test_codes_among_skewed_and_rated_values():
    rng = np.random.default_rng(0)
    rain, rating = rng.gamma(0.3, 900, 300).round(), rng.integers(1, 6, 300)
    for column, code in (rain, -999), (rating, 99), (np.zeros(300), -9999):
        with pytest.raises(sdrx.InputError, match=f"x is {code} "):
            fit("ols", np.c_[X, np.where(np.arange(300) % 100, column, code)])


@pytest.mark.parametrize("value", [100, 1000, -10_000, 1e6])
def test_a_round_outlier_is_not_a_code(value):
    x = X.copy()
    x[5, 2] = value
    assert fit("pca", x, None).n_samples == len(X)


@pytest.mark.parametrize("n", [100, 3000])
def test_natural_tails_pass_in_silence_and_in_one_read(n):
    rng, shape = np.random.default_rng(0), (n, 120)
    rain = (rng.lognormal(0, 2, shape) * (rng.random(shape) < 0.05)).round(1)
    ice = np.where(rng.random(shape) < 2 / n, 99, 0)
    words, ages = np.floor(rng.pareto(1.2, shape)), rng.integers(0, 100, shape)
    mask = np.full((n, 1), -999)
    for x in rain, ice, words, ages, rng.standard_cauchy(shape), np.c_[ages, mask]:
        counted = Counted(x)
        assert fit("pca", counted.chunked((n // 2, -1)), None).n_samples == n
        assert counted.reads <= (1 if n > 100 else 2)
