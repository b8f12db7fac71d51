"""Units, scalar coordinates, classes and fields on several grids."""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pint
import pint_xarray  # noqa: F401
import pytest
import xarray as xr

import sdrx
from tests.inputs.common import FIELD, INDEX, X, Y, fit

EXPECTED = np.c_[X, np.ones(300)] @ np.linalg.lstsq(np.c_[X, np.ones(300)], Y)[0]


@pytest.mark.parametrize(
    ("fitted", "same", "other"),
    [
        ("K", "kelvin", "degC"),
        ("m s-1", "m s**-1", "km/h"),
        ("m2 s-2", "meter ** 2 / second ** 2", "m"),
        ("hPa", "mbar", "Pa"),
        ("psu", "PSU", "g/kg"),
    ],
)
def test_units_are_compared_by_meaning(fitted, same, other):
    a, b, c = (FIELD.assign_attrs(units=units) for units in (fitted, same, other))
    model = fit("ols", a, INDEX)
    np.testing.assert_allclose(model.predict(b), EXPECTED)
    first, second = (sdrx.moments(x, INDEX, methods="ols") for x in (a, b))
    assert (first + second).n_samples == 600
    with pytest.raises(sdrx.InputError, match="units"):
        model.predict(c)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("lazy", [False, True])
def test_pint_arrays(lazy):
    plain = FIELD.chunk(case=100) if lazy else FIELD
    x = plain.pint.quantify("m/s", lon="degree")
    model = fit("ols", x, INDEX.pint.quantify("degC"))
    for new in x, FIELD.assign_attrs(units="m s-1"), pint.Quantity(X, "m/s"):
        np.testing.assert_allclose(model.predict(new), EXPECTED)
    assert model.predict(x).attrs == {"units": "°C"}
    for new in x.pint.to("km/h"), pint.Quantity(X, "km/h"):
        with pytest.raises(sdrx.InputError, match="units 'km/h'"):
            model.predict(new)


@pytest.mark.parametrize(("first", "second"), [({"units": "K"}, "Pa"), ({}, "YYYYMM")])
def test_pca_does_not_add_variances_in_different_units(first, second):
    other = ("case", 199001 + np.arange(300), {"units": second})
    x = xr.Dataset({"t": FIELD.assign_attrs(first), "other": other})
    with pytest.raises(sdrx.InputError, match=r"'other'.*standardize=True"):
        fit("pca", x, None, dim="case")
    for standardize in False, True:
        weight = fit("pca", x, None, dim="case", standardize=standardize).directions.other.item()
        assert (abs(weight) > 0.99) != standardize
    assert fit("pls", x, INDEX).n_samples == 300


def test_another_level_warns_and_a_squeezed_copy_is_accepted(tmp_path):
    both = xr.concat([FIELD, FIELD + 25], pd.Index([500, 850], name="level"))
    both = both.assign_coords(issued=np.datetime64("2000-01-01", "ns"), source="model")
    fit("ols", both.sel(level=500), INDEX).save(tmp_path / "m.nc")
    model = sdrx.load(tmp_path / "m.nc")
    later = both.sel(level=500).assign_coords(issued=np.datetime64("2001-01-01", "ns"), level=500.0)
    np.testing.assert_allclose(model.predict(later), EXPECTED)
    with pytest.warns(sdrx.SDRWarning, match="level=500, but this data has level=850"):
        model.predict(both.sel(level=850))
    for x in both, xr.Dataset({"t": both, "flat": xr.ones_like(INDEX)}):
        model = fit("ols", x.sel(level=[500]), INDEX)
        np.testing.assert_allclose(model.predict(x.sel(level=500)), EXPECTED)
        with pytest.raises(sdrx.InputError, match=r"lacks.*level=500"):
            model.predict(x.sel(level=850))


def test_integer_codes_can_be_classes():
    codes = np.array([30, 10, 20])[np.digitize(Y, [-0.2, 0.8])]
    expected = fit("sir", X[1:], pd.Categorical(codes[1:]), link="linear").predict_proba(X)
    y = np.r_[np.nan, codes[1:]]
    for given in y, xr.DataArray(y, dims="sample").chunk(70), pd.Series(y, dtype="Int64"):
        model = fit("sir", X, given, classes=True, link="linear")
        xr.testing.assert_allclose(model.predict_proba(X), expected)
        assert model.predict(X).dtype.kind == "i"
    assert sdrx.cross_validate(X, codes, method="sir", classes=True).metric == "accuracy"
    with pytest.raises(sdrx.InputError, match="different class on each"):
        fit("sir", classes=True)


def test_nan_that_became_text_is_missing():
    text = np.r_[np.nan, np.sign(Y[1:])].astype(str)
    model = fit("sir", X, text, link="linear")
    assert model.predict_proba(X)["class"].values.tolist() == ["-1.0", "1.0"]
    with pytest.raises(sdrx.InputError, match="missing at sample=0"):
        fit("sir", pd.DataFrame(X).assign(kind=text))


SST, WIND = FIELD[:, :1].rename("sst"), FIELD[:, 1:].rename("wind")
WIND = WIND.assign_coords(lon=WIND.lon + 1, height=10)


@pytest.mark.parametrize(
    "join",
    [
        lambda a, b: [a, b],
        lambda a, b: (a.rename(None), b.rename(None)),
        lambda a, b: [a.to_dataset(), b.chunk(case=70)],
        lambda a, b: {"sea": a, "air": b},
        lambda a, b: xr.DataTree.from_dict({"sea": a.to_dataset(), "air/low": b.to_dataset()}),
    ],
)
def test_fields_on_their_own_grids(join, tmp_path):
    fit("ols", join(SST, WIND[::-1]), INDEX).save(tmp_path / "m.nc")
    model = sdrx.load(tmp_path / "m.nc")
    np.testing.assert_allclose(model.predict(join(SST[..., ::-1], WIND)), EXPECTED)
    assert [field.size for field in model.coefficients.values()] == [3, 3]
    shorter = fit("pca", join(SST, WIND[100:]), None, dim="case")
    assert "share 200 of up to 300" in shorter.summary()


def test_a_tree_names_its_variables_by_their_path():
    tree = xr.DataTree.from_dict({"/": INDEX.to_dataset(name="y"), "sea": SST.to_dataset()})
    assert list(tree.sdr.fit("y", method="ols").coefficients) == ["sea_sst"]


def test_one_selected_component_can_be_inverted():
    model = fit("pca", FIELD, None, dim="case", n_components=2)
    second = model.transform(FIELD).sel(component=2)
    expected = second * model.patterns.sel(component=2) + model.mean
    np.testing.assert_allclose(model.inverse_transform(second), expected)


def test_editing_the_data_after_a_fit_leaves_the_model_alone():
    x, y = FIELD.copy(deep=True), FIELD.sum("lat").rename(lon="band")
    x["lat"].attrs, y["band"].attrs = {"range": [0, 1]}, {"units": "m"}
    model = fit("pls", x, y)
    x.lat.attrs["range"][0] = y.band.attrs["units"] = "changed"
    assert model.patterns.lat.attrs == {"range": [0, 1]}
    assert model.predict(FIELD).band.attrs == {"units": "m"}


@pytest.mark.parametrize("lon", [np.r_[-180:-95:5, 100:180:5], np.r_[0:40:5, 300:360:5]])
def test_a_box_across_a_seam_is_drawn_in_one_piece(lon):
    values = np.random.default_rng(0).standard_normal((20, 3, len(lon)))
    x = xr.DataArray(values, {"lat": [-5, 0, 5], "lon": lon}, ("time", "lat", "lon"))
    ax = np.ravel(fit("pca", x, None, dim="time").plot.patterns())[0]
    np.testing.assert_allclose(np.diff(ax.collections[0].get_coordinates()[0, :, 0]), 5)
    plt.close(ax.figure)
