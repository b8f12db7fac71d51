"""Pairing by label when fitting, and matching by label when transforming."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import sdrx
from tests.inputs.common import FIELD, INDEX, X, Y, assert_agree, clean_model, each, fit

MONTHS = pd.date_range("1990", periods=len(Y), freq="MS", name="time")
SST = FIELD.rename(case="time").assign_coords(time=MONTHS).assign_attrs(units="K")
NINO = INDEX.rename(case="time").assign_coords(time=MONTHS)
SIR = sdrx.method("sir")


def same(a, b):
    np.testing.assert_allclose(a.basis, b.basis, atol=1e-9)


@each()
def test_y_in_another_order_with_other_labels_too(method):
    y = INDEX.reindex(case=np.arange(400, -50, -1), fill_value=7.0)
    model = fit(method, FIELD, y)
    assert "x has 300, y has 450, and they share 300" in model.summary()
    assert_agree(method, clean_model(method).transform(FIELD), model.transform(FIELD))


@pytest.mark.parametrize("lazy", [False, True])
@pytest.mark.parametrize("classes", [False, True])
def test_partial_overlap(lazy, classes):
    y = NINO.copy(data=np.where(Y > 0, "up", "down")) if classes else NINO
    chosen = np.r_[250:200:-1, 20:180]
    x, part = (SST.chunk(time=64), y[chosen].chunk(50)) if lazy else (SST, y[chosen])
    same(fit(SIR, x, part), fit(SIR, SST[chosen], y[chosen]))


def test_a_series_in_another_order():
    shuffled = NINO.to_series().sample(frac=1, random_state=0)
    same(fit(SIR, SST, shuffled), clean_model(SIR))
    same(fit(SIR, SST, shuffled.rename_axis(None), dim="time"), clean_model(SIR))
    same(fit(SIR, pd.DataFrame(X, MONTHS.rename(None)), shuffled), clean_model(SIR))


def test_a_small_overlap_warns_and_none_is_an_error():
    with pytest.warns(sdrx.SDRWarning, match="share 100.*under half"):
        fit(SIR, SST[:-50], NINO.assign_coords(time=MONTHS + pd.DateOffset(months=150)))
    with pytest.raises(sdrx.InputError, match=r"x has 1990-01-01.*y has 1990-01-15"):
        fit(SIR, SST, NINO.assign_coords(time=MONTHS + pd.Timedelta(days=14)))


def test_repeated_labels():
    labels = np.arange(len(Y)) % 150
    x, y = FIELD.assign_coords(case=labels), INDEX.assign_coords(case=labels)
    same(fit(SIR, x, y), clean_model(SIR))
    with pytest.raises(sdrx.InputError, match="label 0 is repeated along 'case'"):
        fit(SIR, x, y[::-1])


def stacked(array, order=("member", "time")):
    index = pd.MultiIndex.from_product([["a", "b", "c"], MONTHS[:100]], names=["member", "time"])
    array = array.drop_vars("case").assign_coords(
        xr.Coordinates.from_pandas_multiindex(index, "case")
    )
    return array if order is None else array.unstack("case").transpose(order[0], ..., order[1])


NOLEAP = xr.date_range("0001", periods=len(Y), freq="MS", calendar="noleap", use_cftime=True)
FORMS = {
    "cftime": (SST.assign_coords(time=NOLEAP), NINO.assign_coords(time=NOLEAP)[::-1], None),
    "multiindex": (stacked(FIELD, None), stacked(INDEX, None)[::-1], None),
    "two dims": (stacked(FIELD), stacked(INDEX).T, ["time", "member"]),
    "two chunked": (stacked(FIELD).chunk(time=30, member=1), stacked(INDEX), ["time", "member"]),
    "stacked features": (FIELD.stack(cell=["lat", "lon"]), INDEX, None),
    "cftime features": (FIELD.assign_coords(lon=NOLEAP[:3]), INDEX, None),
    "called feature": (
        FIELD.rename(case="feature", lat="sample"),
        INDEX.rename(case="feature"),
        None,
    ),
    "features first": (FIELD.transpose("lat", "lon", "case"), INDEX, None),
}


@pytest.mark.parametrize("suffix", [".nc", ".zarr"])
@pytest.mark.parametrize("form", FORMS)
def test_forms_of_labels_fit_transform_save_and_load(form, suffix, tmp_path):
    x, y, dim = FORMS[form]
    model = fit(SIR, x, y, dim=dim)
    same(model, clean_model(SIR))
    model.save(tmp_path / f"m{suffix}")
    loaded = sdrx.load(tmp_path / f"m{suffix}")
    xr.testing.assert_identical(loaded.patterns, model.patterns)
    scores = loaded.transform(x)
    np.testing.assert_allclose(scores.values.ravel(), clean_model(SIR).transform(FIELD)[:, 0])
    for name in scores.dims[:-1]:
        assert scores.indexes[name].equals(x.indexes[name])


def test_y_is_shared_by_the_members():
    x, y = stacked(FIELD), stacked(INDEX).isel(member=0, drop=True)
    same(
        fit(SIR, x, y, dim=["time", "member"]),
        fit(SIR, x, y.expand_dims(member=x.member), dim=["time", "member"]),
    )


def test_the_sample_dimension_is_never_guessed():
    with pytest.raises(sdrx.InputError, match="with dim="):
        fit(SIR, stacked(FIELD), stacked(INDEX))
    with pytest.raises(sdrx.InputError, match="with dim="):
        fit("pca", FIELD, None)
    with pytest.raises(sdrx.InputError, match="Did you mean 'time'"):
        fit(SIR, SST, NINO, dim="tim")
    with pytest.raises(sdrx.InputError, match="299 rows"):
        fit(SIR, X, Y[1:])


def test_a_dimension_called_component_must_be_renamed():
    with pytest.raises(sdrx.InputError, match="Rename"):
        fit(SIR, FIELD.rename(lat="component"), INDEX)


KINDS = np.array(["x", "z", "y"])[np.arange(len(Y)) % 3]
MIXED = xr.Dataset(
    {"sst": SST, "wind": ("time", np.roll(Y, 1)), "kind": ("time", KINDS), "y": NINO}
)


@each(moments=True)
def test_a_mixed_dataset_is_one_feature_vector(method):
    flat = np.column_stack([X, np.roll(Y, 1), KINDS[:, None] == ["x", "y", "z"]])
    model, plain = MIXED.sdr.fit("y", method=method, n_components=1), fit(method, flat)
    same(model, plain)
    assert model.directions.kind.kind_level.values.tolist() == ["x", "y", "z"]
    assert_agree(method, plain.transform(flat), model.transform(MIXED.chunk(time=99)))


def test_every_result_of_a_mixed_dataset():
    model = fit("pls", MIXED, "y", n_components=9)
    assert model.to_dataset().mean_wind.item() == pytest.approx(Y.mean())
    scores = model.transform(MIXED)
    np.testing.assert_allclose(model.inverse_transform(scores).wind, MIXED.wind, atol=1e-9)
    assert model.inverse_transform(scores[0]).wind.dims == ()
    assert model.coefficients.wind.dims == ()


def test_a_response_left_in_x_does_not_predict_itself():
    same(fit(SIR, MIXED, MIXED.y), fit(SIR, MIXED, "y"))
    frame = pd.DataFrame(X).assign(y=Y)
    same(fit(SIR, frame, frame.y), clean_model(SIR))
    same(fit(SIR, frame, frame.y.sort_values()), clean_model(SIR))
    same(fit(SIR, frame, frame[["y"]].iloc[:200]), fit(SIR, X[:200], Y[:200]))
    same(fit(SIR, MIXED.chunk(), MIXED.y[50:]), fit(SIR, MIXED.isel(time=slice(50, None)), "y"))
    with pytest.raises(sdrx.InputError, match="predict itself"):
        fit(SIR, frame, np.exp(-frame.y))
    assert fit(SIR, frame, frame.y.shift(-1)).basis.sizes["feature"] == 7


def test_unpaired_samples_are_not_counted_as_missing():
    assert "missing y" not in fit(SIR, FIELD, INDEX[::2]).summary()
    assert "missing y: 1." in fit(SIR, FIELD, INDEX.where(INDEX.case != 4)[::2]).summary()


def test_levels_are_remembered(tmp_path):
    fit(SIR, MIXED, "y").save(tmp_path / "m.nc")
    model = sdrx.load(tmp_path / "m.nc")
    xr.testing.assert_allclose(model.transform(MIXED.isel(time=[1])), model.transform(MIXED)[[1]])
    with pytest.raises(sdrx.InputError, match="'kind' of x has the level 'w'"):
        model.transform(MIXED.assign(kind=MIXED.kind.where(MIXED.kind != "z", "w")))


def test_bounds_and_grid_mappings_are_skipped_and_other_variables_refused():
    data = xr.Dataset({"sst": SST.assign_attrs(grid_mapping="rotated"), "rotated": 0, "crs": 0})
    data["time_bnds"] = ("time", "nv"), np.stack([MONTHS, MONTHS], axis=1)
    data["lat_edges"] = ("lat", "nv"), np.zeros((2, 2))
    data.lat.attrs["bounds"] = "lat_edges"
    model = fit(SIR, data, NINO)
    same(model, clean_model(SIR))
    assert model.transform(data).dims == ("time", "component")
    with pytest.raises(sdrx.InputError, match="'depth' of x lacks the sample dimension 'time'"):
        fit(SIR, data.assign(depth=(("lat", "lon"), np.ones((2, 3)))), NINO)


@each()
def test_transform_matches_by_label(method):
    model = clean_model(method)
    expected = model.transform(FIELD)
    for x in (
        FIELD.isel(lat=slice(None, None, -1)).transpose("lon", "case", "lat"),
        FIELD.reindex(lon=[10.0, 7.0, 0.0, 5.0]).chunk(lon=3, case=100),
        FIELD.assign_coords(case=FIELD.case + 1000),
    ):
        scores = model.transform(x)
        np.testing.assert_allclose(scores, expected, atol=1e-12)
        assert scores.indexes["case"].equals(x.indexes["case"])
    xr.testing.assert_allclose(model.transform(FIELD[5]), expected[5])
    members = model.transform(FIELD.expand_dims(member=2, axis=2))
    xr.testing.assert_allclose(members.isel(member=1), expected)
    assert model.transform(FIELD[:0]).shape == (0, 1)


def test_float32_copies_of_coordinates_match():
    x = FIELD.assign_coords(lat=[10.1, 20.2], lon=[0.3, 0.4, 359.9])
    single = x.assign_coords(lat=x.lat.astype("f4"), lon=x.lon.astype("f4"))[..., ::-1]
    for a, b in ((x, single), (single, x)):
        np.testing.assert_allclose(
            fit(SIR, a, INDEX).transform(b), clean_model(SIR).transform(FIELD)
        )


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda x: x.isel(lon=[0, 2]), "lacks the feature 'lat=10.0, lon=5.0"),
        (lambda x: x.assign_coords(lon=x.lon + 0.01), "lacks the feature"),
        (lambda x: x.isel(lon=0), "lacks the dimension 'lon'"),
        (lambda x: x.assign_attrs(units="degC"), "units 'degC', but had 'K'"),
        (lambda x: x.values[..., :2], "has 6 features"),
        (lambda x: x.values.transpose(0, 2, 1), "has 6 features"),
        (lambda x: x.to_dataset(name="other"), "lacks variable 'field'"),
    ],
)
def test_transform_refuses_other_features(change, message):
    with pytest.raises(sdrx.InputError, match=message):
        fit(SIR, SST, NINO).transform(change(SST))


def test_another_curvilinear_grid_is_refused():
    x = FIELD.drop_vars(["lat", "lon"]).assign_coords(height=(("lat", "lon"), np.eye(2, 3)))
    with pytest.raises(sdrx.InputError, match=r"another grid.*'height'"):
        fit(SIR, x, INDEX).transform(x[:, ::-1])


@pytest.mark.parametrize("categorical", [False, True])
def test_tables(categorical):
    frame = pd.DataFrame(X, columns=list("abcdef")).astype({"b": "float32"}).assign(y=Y)
    frame = frame.assign(kind=pd.Categorical(KINDS)) if categorical else frame
    model = fit("pls", frame, "y")
    expected = model.transform(frame)
    other = frame.assign(note="text", when=pd.Timestamp(0)).iloc[::-1, ::-1]
    xr.testing.assert_allclose(model.transform(other), expected[::-1])
    np.testing.assert_allclose(model.transform(frame.iloc[4]).squeeze(), expected[4, 0])
    assert model.basis.feature.values.tolist()[:2] == ["a", "b"]
    assert model.details.vip.sel(feature="a") > 1
    with pytest.raises(sdrx.InputError, match=r"lacks.*'c'"):
        model.transform(frame.drop(columns="c"))


def test_a_table_model_takes_a_dataset_and_a_dataset_model_a_table():
    frame = pd.DataFrame(X, columns=list("abcdef"))
    expected = clean_model(SIR).transform(FIELD).values
    np.testing.assert_allclose(fit(SIR, frame.to_xarray(), Y).transform(frame), expected)
    np.testing.assert_allclose(fit(SIR, frame, Y).transform(frame.to_xarray()), expected)


def test_columns_that_are_not_predictors_are_named():
    frame = pd.DataFrame(X).assign(name=[f"car {i}" for i in range(len(X))])
    with pytest.raises(sdrx.InputError, match="'name' of x holds text with 300"):
        fit(SIR, frame)
    with pytest.raises(sdrx.InputError, match="'when' of x has dtype datetime"):
        fit(SIR, pd.DataFrame(X).assign(when=MONTHS))


def test_inverse_transform():
    x = SST.reindex(lat=[10.0, 15.0, 20.0])
    model = fit("pca", x, None, dim="time", n_components=6)
    scores = model.transform(x.chunk(time=100))
    rebuilt = model.inverse_transform(scores)
    assert rebuilt.chunks is not None
    assert rebuilt.attrs == {"units": "K"}
    xr.testing.assert_allclose(rebuilt, x)
    part = model.mean + (scores * model.patterns).sel(component=[3, 2]).sum(
        "component", skipna=False
    )
    some = model.inverse_transform(scores.sel(component=[3, 2]))
    xr.testing.assert_allclose(some, part.transpose(*some.dims))
