"""`by=` gives each group what its own plain fit would."""

import os
import pickle
import warnings
from contextlib import nullcontext

import dask
import matplotlib
import numpy as np
import pandas as pd
import pytest
import xarray as xr

import sdrx
from sdrx.data import parts
from sdrx.engine import many
from tests.support import Counted

CELLS = ["lat", "lon"]
LINEAR = {"method": "pls", "n_components": 2}


def same(a, b):
    xr.testing.assert_allclose(a.reset_coords(drop=True), b.reset_coords(drop=True), atol=1e-9)


@pytest.fixture(scope="module")
def field():
    """Each cell has its own slopes. One is masked, one lacks a feature, and one lacks some y."""
    rng = np.random.default_rng(0)
    coords = {
        "time": pd.date_range("2000", periods=120, freq="MS"),
        "lat": [10.0, 20.0],
        "lon": [1.0, 2.0, 3.0],
        "name": list("abcd"),
    }
    x = xr.DataArray(rng.standard_normal((120, 2, 3, 4)), coords)
    y = (x * rng.standard_normal((2, 3, 4))).sum("name") + 0.1 * rng.standard_normal((120, 2, 3))
    x[:, 0, 0], x[:, 0, 1, 3], y[:20, 1, 1] = np.nan, np.nan, np.nan
    return x, y.rename("rain")


@pytest.fixture(scope="module")
def model(field):
    return sdrx.fit(*field, by=CELLS, **LINEAR)


@pytest.fixture(scope="module")
def table():
    rng = np.random.default_rng(1)
    frame = pd.DataFrame(rng.standard_normal((240, 3)), columns=list("abc"))
    frame["site"] = rng.choice(["north", "$x^$<b>", "west"], 240)
    frame["y"] = np.where(frame.site == "north", frame.a, -frame.b) + 0.1 * rng.random(240)
    return frame


@pytest.mark.parametrize("cell", [(10.0, 2.0), (20.0, 2.0)])
def test_every_member_is_that_of_the_plain_fit(field, model, cell):
    (x, y), at = field, dict(zip(CELLS, cell, strict=True))
    plain = sdrx.fit(x.sel(at), y.sel(at), **LINEAR)
    assert model.sel(at).summary() == plain.summary()
    for name in (
        "mean",
        "directions",
        "patterns",
        "coefficients",
        "intercept",
        "selected",
        "details",
    ):
        same(getattr(model, name).sel(at), getattr(plain, name))
    for name in "transform", "predict", "predict_interval":
        same(getattr(model, name)(x).sel(at), getattr(plain, name)(x.sel(at)))
    same(model.predict_proba(x, [0]).sel(at), plain.predict_proba(x.sel(at), [0]))
    same(model.diagnostics(x).t2.sel(at), plain.diagnostics(x.sel(at)).t2)
    restored = plain.inverse_transform(plain.transform(x.sel(at)))
    same(model.inverse_transform(model.transform(x)).sel(at), restored)
    assert model.n_samples.sel(at) == plain.n_samples


def test_a_bad_group_is_nan_and_says_why(field, model, tmp_path):
    assert (model.status == "ok").values.ravel().tolist() == [False] + [True] * 5
    assert model.directions[0, 0].isnull().all() and model.predict(field[0])[0, 0].isnull().all()
    assert model.status[0, 0].item() in model.summary()
    with pytest.raises(sdrx.InputError, match=r"lat=10\.0, lon=1\.0 has no fit"):
        model.sel(lat=10, lon=1)
    model.to_dataset().to_netcdf(tmp_path / "results.nc")


def test_groups_are_matched_by_label(field, model):
    x, y = field
    turned = sdrx.fit(x, y.isel(lon=[2, 1], lat=[1, 0]).T, by=CELLS, **LINEAR)
    same(turned.directions[:, 1:], model.directions[:, 1:])
    assert "y lacks" in turned.status[1, 0].item()
    some = {"lon": [3.0, 2.0], "lat": [20.0]}
    same(model.predict(x.sel(some).T), model.predict(x).sel(some))
    same(model.predict(x.sel(lat=20)), model.predict(x).sel(lat=20))
    with pytest.raises(sdrx.InputError, match="no group lon=11"):
        model.predict(x.assign_coords(lon=x.lon + 10))
    with pytest.raises(sdrx.InputError, match="lacks the dimension 'lat'"):
        model.predict(x.sel(lat=20, drop=True))


def test_leads_share_x_and_have_their_own_dimension(field):
    x = field[0][:, 1, 0].drop_vars(CELLS)
    noise = 0.01 * np.random.default_rng(2).standard_normal((2, 120))
    y = xr.concat(
        [x[:, 0], x[:, 1] + x[:, 2]],
        pd.Index([1, 3], name="lead"),
        coords="minimal",
        compat="override",
    )
    y, counted = y.drop_vars("name") + noise, Counted(x.values)
    model = sdrx.fit(x.copy(data=counted.chunked(40)), y, by="lead", method="pls")
    assert counted.reads == 1
    assert abs(model.predict(x) - y).max() < 0.05
    for lead in 1, 3:
        plain = sdrx.fit(x, y.sel(lead=lead), method="pls")
        same(model.directions.sel(lead=lead).dropna("component"), plain.directions)
    both = xr.Dataset({"x": x, "y": y})
    same(both.sdr.fit("y", by="lead", method="pls").predict(both[["x"]]), model.predict(x))


def test_each_row_of_a_table_uses_its_own_group(table):
    weight = np.random.default_rng(3).random(240) + 1
    model = sdrx.fit(table, "y", by="site", sample_weight=weight, method="ols")
    new = table.sample(50, random_state=0).drop(columns="y")
    found = model.predict(new).to_series()
    assert found.index.equals(new.index)
    for site, rows in table.groupby("site"):
        plain = sdrx.fit(rows[list("abc")], rows.y, sample_weight=weight[rows.index], method="ols")
        same(model.coefficients.sel(site=site), plain.coefficients)
        own = new[new.site == site]
        np.testing.assert_allclose(found[own.index], plain.predict(own))
    assert model.predict(new.assign(site=new.site.mask(new.a > 0))).isnull().sum() == sum(new.a > 0)
    with pytest.raises(sdrx.InputError, match="no group site='east'"):
        model.predict(new.assign(site="east"))
    assert "<b>" not in model._repr_html_()


def test_plain_arrays_take_labels(table):
    x, y, site = table[list("abc")].to_numpy(), table.y.to_numpy(), table.site.to_numpy()
    model = sdrx.fit(x, y, by=site, method="ols")
    assert abs(model.predict(x, by=site) - y).max() < 0.1
    same(sdrx.fit(x, xr.DataArray(y), by=site, method="ols").directions, model.directions)
    with pytest.raises(sdrx.InputError, match="Pass them as by="):
        model.predict(x)


def test_a_class_that_a_group_never_saw_has_no_probability(table):
    label = pd.Series(np.where(table.a > 0, "up", np.where(table.site == "north", "low", "down")))
    model = sdrx.fit(table.drop(columns="y"), label, by="site", method="sir", link="linear")
    found = model.predict_proba(table)
    np.testing.assert_allclose(found.sum("class", skipna=False), 1)
    assert (found.sel({"class": "low"})[(table.site != "north").values] == 0).all()
    assert (model.predict(table).values == label).mean() > 0.9


def test_only_the_linear_groups_have_coefficients(table):
    y = table.a.where(table.site == "north", table.a**2) + 0.01 * table.y
    some = table.site != "west"
    model = sdrx.fit(table[some].drop(columns="y"), y[some].rename("z"), by="site", method="auto")
    assert model.coefficients.notnull().all("feature").values.tolist() == [False, True]
    assert abs(model.predict(table[some]).values - y[some]).median() < 0.1
    with pytest.raises(sdrx.InputError, match="Only a linear"):
        _ = sdrx.fit(table, "y", by="site", method="sir", link="smooth").coefficients


def test_a_field_as_y(field):
    x, y = field[0][:, 1, 0].drop_vars(CELLS), field[1].fillna(0)
    weight = xr.DataArray([1.0, 2.0, 3.0], {"lon": y.lon})
    for target in y, xr.Dataset({"rain": y, "square": y**2}):
        options = LINEAR | {"dim": "time", "response_weight": weight}
        model = sdrx.fit(x, target, by="lat", **options)
        plain = sdrx.fit(x, target.sel(lat=20, drop=True), **options)
        same(model.response_patterns.sel(lat=20), plain.response_patterns)
        same(model.predict(x).sel(lat=20), plain.predict(x))


def test_gaps_in_a_field_of_y_follow_missing(field):
    x, y = field[0][:, 1, 0].drop_vars(CELLS), field[1][:, 1]
    model = sdrx.fit(x, y, by="time.season", missing="drop_samples", **LINEAR)
    assert model.n_samples.sum() == 100


def test_every_member_of_a_model_is_here():
    assert {name for name in dir(sdrx.Model) if name[0] != "_"} <= set(dir(sdrx.GroupedModel))


def test_stacked_cells(field, model, tmp_path):
    x, y = (a.stack(cell=CELLS) for a in field)
    sdrx.fit(x, y, by="cell", **LINEAR).save(tmp_path / "model.nc")
    found = sdrx.load(tmp_path / "model.nc")
    same(found.predict(x).unstack().transpose(*CELLS, ...), model.predict(field[0]))
    found.to_dataset().to_netcdf(tmp_path / "results.nc")


def test_seasons_within_cells(field):
    x, y = (a.isel(lat=1, lon=[0, 2]) for a in field)
    model = sdrx.fit(x, y[5:], by=["lon", "time.season"], **LINEAR)
    winter = x.time.dt.season == "DJF"
    plain = sdrx.fit(x[winter, 1], y[5:, 1], **LINEAR)
    same(model.directions.sel(lon=3, season="DJF"), plain.directions)
    found = model.predict(x)
    assert found.dims == ("lon", "time")
    same(found[1, winter], plain.predict(x[winter, 1]))
    same(model.predict(x[7]), found[:, 7])


def test_fields_on_their_own_grids(field):
    x, y = (a.isel(lat=1, drop=True) for a in field)
    fields = {"near": x[..., :2], "far": x[:, 0, 2:].drop_vars("lon")}
    model = sdrx.fit(fields, y, by="lon", **LINEAR)
    one = fields | {"near": fields["near"].sel(lon=3, drop=True)}
    same(model.predict(fields).sel(lon=3), sdrx.fit(one, y.sel(lon=3), **LINEAR).predict(one))


@pytest.mark.parametrize("chunks", [(40, 1, 2, 2), (30, 2, 3, 4)])
def test_lazy_data_is_read_once(field, model, chunks, monkeypatch):
    monkeypatch.setattr(parts, "_SLAB_VALUES", 1000)
    (x, y), counted = field, Counted(field[0].values)
    lazy = x.copy(data=counted.chunked(chunks))
    same(sdrx.fit(lazy, y.chunk(lon=1), by=CELLS, **LINEAR).directions, model.directions)
    assert counted.reads == 1
    same(model.predict(lazy), model.predict(x))
    # A chunk whose groups have no fit is not read.
    assert 1.8 < counted.reads <= 2


@pytest.mark.parametrize("limit", [1000, 6000])
def test_groups_that_cannot_be_held_together(field, model, limit, monkeypatch):
    monkeypatch.setattr(sdrx.engine, "fits_in_memory", lambda values: values <= limit)
    found = sdrx.fit(field[0].chunk(time=60), field[1], by=CELLS, **LINEAR)
    same(found.directions, model.directions)


def test_on_a_cluster(field, model, client):
    lazy = field[0].chunk(lat=1, time=60)
    found = sdrx.fit(lazy, field[1], by=CELLS, **LINEAR)
    same(found.directions, model.directions)
    same(found.predict(lazy), model.predict(field[0]))


def test_long_work_goes_to_other_processes(field, model, monkeypatch):
    monkeypatch.setattr(many, "TRIAL_SECONDS", 0)
    monkeypatch.setattr(many, "LONG_SECONDS", 0)
    monkeypatch.setattr(many, "single_threaded_blas", lambda: nullcontext(2))
    same(sdrx.fit(*field, by=CELLS, **LINEAR).directions, model.directions)
    ran = many.locally(lambda job: (job, os.getpid()), iter(range(20)), lambda: 20, portable=True)
    pids = dict(result for result, _ in ran)
    assert sorted(pids) == list(range(20)) and pids[1] != os.getpid() == pids[0] == pids[19]


def test_several_methods(field):
    x, y = (a.isel(lat=1) for a in field)
    found = sdrx.fit_many(x, y, by="lon", methods=["sir", "opg"], n_components=1, slices=4)
    plain = sdrx.fit(x[:, 2], y[:, 2], method="sir", n_components=1, slices=4)
    same(found["sir"].eigenvalues[2], plain.eigenvalues)
    assert (found["opg"].status == "ok").all()


def test_warnings_are_given_once(field):
    x, y = (a.isel(lat=1) for a in field)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        sdrx.fit(x[:80], y[50:], by="lon", **LINEAR)
    (warning,) = caught
    assert "At lon=1.0" in str(warning.message) and "2 more" in str(warning.message)


@pytest.mark.parametrize("name", ["model.nc", "model.zarr"])
def test_it_saves_as_one_file(field, model, table, tmp_path, name):
    by_site = sdrx.fit(table, "y", by="site", method="sir", link="smooth", n_components=1)
    for saved, x in (model, field[0]), (by_site, table):
        saved.save(tmp_path / name)
        for loaded in sdrx.load(tmp_path / name), pickle.loads(pickle.dumps(saved)):
            xr.testing.assert_identical(loaded.to_dataset(), saved.to_dataset())
            xr.testing.assert_identical(loaded.predict_interval(x), saved.predict_interval(x))


def test_cross_validation(field, table):
    x, y = (a.isel(lat=0) for a in field)
    options = {"method": "pls", "n_components": [1, 2], "predictions": True}
    found = sdrx.cross_validate(x, y, by="lon", **options)
    plain = sdrx.cross_validate(x[:, 2], y[:, 2], **options)
    same(found.drop_vars("status").sel(lon=3), plain)
    assert found.pooled_score[0].isnull().all() and found.status[0] != "ok"
    assert "y lacks" in sdrx.cross_validate(x, y[:, :2], by="lon", **options).status[2].item()
    found = sdrx.cross_validate(table.drop(columns="y"), table.y[30:], by="site", **options)
    north = table[30:].query("site == 'north'")
    plain = sdrx.cross_validate(north[list("abc")], north.y, **options)
    same(found.pooled_score.sel(site="north"), plain.pooled_score)
    same(found.prediction.sel(sample=north.index), plain.prediction)
    with pytest.raises(sdrx.InputError, match="Pairs of positions"):
        sdrx.cross_validate(table, "y", by="site", method="pls", folds=[([0, 1], [2])])


def test_panels_share_a_scale(field, model):
    matplotlib.use("agg")
    bars = model.plot.patterns()
    assert len(bars) == 5 and len({ax.get_xlim() for ax in bars}) == 1
    assert (
        len({ax.get_ylim() for ax in sdrx.fit(*field, by=CELLS, method="sir").plot.spectrum()}) == 1
    )
    rng = np.random.default_rng(4)
    x = xr.DataArray(rng.standard_normal((40, 5, 5, 2)), dims=("time", *CELLS, "lead"))
    y = x[..., 0] + 0.1 * rng.standard_normal((40, 5, 5))
    of_leads = sdrx.fit(x, y[:, 0, 0], by="lead", **LINEAR).plot.directions()
    of_features = sdrx.fit(x, y, by=CELLS, method="ols").plot.coefficients()
    for maps in of_leads, of_features:
        assert len(maps) == 2 and len({ax.collections[0].get_clim() for ax in maps}) == 1
    assert of_features[0].collections[0].get_array().min() > 0.5
    many_cells = sdrx.fit(x, y, by=CELLS, **LINEAR)
    drawn = many_cells.plot.response_patterns(component=2).collections[0].get_array()
    np.testing.assert_allclose(drawn, many_cells.response_patterns.sel(component=2).squeeze())
    of_fields = sdrx.fit(x[:, 0], x, by="lead", dim="time", **LINEAR).plot.response_patterns()
    assert len(of_fields) == 2 and len({ax.collections[0].get_clim() for ax in of_fields}) == 1
    matplotlib.pyplot.close("all")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"by": "lot"}, "Did you mean"),
        ({"by": []}, "by takes a name"),
        ({"by": 3}, "by takes a name"),
        ({"by": ["lat", "lat"]}, "twice"),
        ({"by": "time", "dim": "time"}, "one sample"),
        ({"by": "lat.month"}, "hold dates"),
        ({"by": np.arange(120)}, "must be a DataArray"),
        ({"by": CELLS, "n_components": 0}, "n_components must"),
        ({"by": CELLS, "n_components": 9}, "No group could be fitted"),
        ({"by": CELLS, "slises": 3}, "Unknown"),
    ],
)
def test_mistakes_are_named(field, options, message):
    with pytest.raises(sdrx.InputError, match=message):
        sdrx.fit(*field, method="sir", **options)


def test_too_many_groups_are_refused_before_any_read():
    x = xr.DataArray(
        dask.array.zeros((50, 10**5, 10**5, 3), chunks=-1), dims=("time", *CELLS, "name")
    )
    with pytest.raises(sdrx.InputError, match="results of 10,000,000,000 groups"):
        sdrx.fit(x, x[..., 0], by=CELLS, method="sir")
