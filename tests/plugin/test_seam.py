"""What a method sees of the labelled data: in a fit, in folds and in resamples."""

from dataclasses import dataclass, field

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import sdrx
from sdrx.cli import main
from sdrx.plugin import Estimate, Method, Responses, Slices, Traits
from sdrx.plugin.passes import as_on_a_cluster


@dataclass(frozen=True, kw_only=True)
class Watcher(Method):
    """Least squares, which also records what `look` gives for each problem."""

    name = "watcher"
    look: object
    claims: dict = field(default_factory=dict)
    seen: list = field(default_factory=list)

    @property
    def traits(self):
        return Traits(**self.claims)

    def options(self):
        return {}

    def fit(self, problem):
        self.seen.append(self.look(problem))
        return Estimate.from_factor(problem.moments(Slices(4)).factor)


def masked_field(n=60, lats=3, lons=4, seed=0):
    """A field whose first cell is masked, and a y that follows a smooth bump of it."""
    rng = np.random.default_rng(seed)
    coords = {"case": np.arange(n) * 10, "lat": np.arange(lats) * 2.0, "lon": np.arange(lons) * 5.0}
    x = xr.DataArray(rng.standard_normal((n, lats, lons)), coords, name="sst")
    x = x.where((x.lat > 0) | (x.lon > 0))
    bump = np.exp(-(((x.lat - lats) / lats) ** 2) * 2 - ((x.lon / 2.5 - lons) / lons) ** 2 * 2)
    index = (x * bump).sum(["lat", "lon"])
    y = index / index.std() + 0.2 * rng.standard_normal(n)
    return x, y.rename("rain"), bump.where(x[0].notnull())


def numbers(block):
    return [np.c_[block.row, block.y]]


def everything(problem):
    rows = np.vstack(problem.reduce(numbers))
    return problem.dataset.compute(), problem.features.coords, problem.feature_names(), rows


CALLS = {
    "fit": sdrx.fit,
    "folds": lambda *data, **options: sdrx.cross_validate(*data, folds=2, link="linear", **options),
    "resamples": lambda *data, **options: sdrx.bootstrap(*data, resamples=20, **options),
}


@pytest.mark.parametrize("call", CALLS)
@pytest.mark.parametrize("lons", [3, 30], ids=["tall", "wide"])
def test_labels_and_row_numbers_hold_in_every_fit(call, lons):
    x, y, _ = masked_field(lons=lons)
    y[[0, 7]] = np.nan
    method = Watcher(look=everything)
    CALLS[call](x.chunk(case=25), y, method=method, n_components=1)
    assert len(method.seen) >= (1 if call == "fit" else 2)
    for dataset, coords, names, rows in method.seen:
        xr.testing.assert_allclose(dataset["sst"].drop_vars("row"), x.sel(case=dataset.case.values))
        np.testing.assert_array_equal(dataset["rain"], y[dataset.row.values])
        np.testing.assert_array_equal(np.sort(rows[:, 0]), dataset.row)
        np.testing.assert_array_equal(rows[:, 1], y[rows[:, 0].astype(int)])
        np.testing.assert_array_equal(coords["lon"], np.tile(x.lon, 3)[1:])
        assert names[0] == "lat=0.0, lon=5.0"
    assert call == "fit" or method.seen[-1][0].sizes["case"] < 58


@pytest.mark.parametrize("lons", [3, 30], ids=["tall", "wide"])
def test_the_original_features_are_there_on_every_route(lons):
    x, y, _ = masked_field(lons=lons)

    def look(problem):
        features = problem.features
        block = features.sample(100)
        times = features.covariance_times(np.eye(len(features), 2))
        return block.x[np.argsort(block.row)], features.moments(Responses()).cross, times

    sdrx.fit(x.chunk(case=25, lon=2), y, method=(method := Watcher(look=look)))
    plain = x.values.reshape(60, -1)[:, 1:]
    plain = (plain - plain.mean(axis=0)) / plain.std(axis=0)
    expected = plain, plain.T @ y.values[:, None] / 60, plain.T @ plain[:, :2] / 60
    for found, wanted in zip(method.seen[0], expected, strict=True):
        np.testing.assert_allclose(found, wanted, atol=1e-9)


@dataclass(frozen=True, kw_only=True)
class Strongest(Method):
    """The three features that go most with y."""

    name = "strongest"
    labelled: bool

    def fit(self, problem):
        features = problem.features
        cross = features.moments(Responses()).cross
        basis = np.where(abs(cross) >= np.sort(abs(cross[:, 0]))[-3], cross, 0)
        details = {"correlation": features.label(cross[:, 0])}
        if not self.labelled:
            return Estimate(basis=basis, original=True, details=details)
        turned = features.label(basis * features.scale[:, None]).sortby("lon", ascending=False)
        return Estimate(basis=turned.transpose("component", "lon", "lat"), details=details)


@pytest.mark.parametrize("labelled", [False, True])
@pytest.mark.parametrize("lons", [3, 30], ids=["tall", "wide"])
def test_zeros_stay_exact_and_details_get_their_labels(lons, labelled, tmp_path):
    x, y, _ = masked_field(lons=lons)
    model = sdrx.fit(x, y, method=Strongest(labelled=labelled), n_components=1)
    model.save(tmp_path / "model.nc")
    correlation = xr.corr(x, y, "case")
    kept = abs(correlation) >= np.sort(abs(correlation).fillna(0), axis=None)[-3]
    expected = (correlation / x.std("case")).where(kept, 0 * correlation)
    for own in (model, sdrx.load(tmp_path / "model.nc")):
        directions = own.directions.squeeze("component")
        np.testing.assert_array_equal(directions == 0, expected == 0)
        np.testing.assert_allclose(directions / directions.sum(), expected / expected.sum())
        np.testing.assert_allclose(own.details["correlation"], correlation * y.std())
        np.testing.assert_allclose(own.transform(x).var(), 1)


def sides(block):
    return [np.c_[block.row, block.given]]


@pytest.mark.parametrize("call", CALLS)
@pytest.mark.parametrize("lons", [3, 30], ids=["tall", "wide"])
def test_side_variables_travel_with_their_rows(call, lons):
    x, y, _ = masked_field(lons=lons)
    given = pd.DataFrame({"age": np.arange(60.0) ** 2, "site": list("ab") * 30}, x.indexes["case"])
    method = Watcher(look=lambda problem: np.vstack(problem.reduce(sides)), claims={"given": True})
    CALLS[call](x, y, method=method, n_components=1, given=given[::-1])
    for row, *columns in (found.T for found in method.seen):
        np.testing.assert_array_equal(columns, [row**2, 1 - row % 2, row % 2])


def distances(a, b):
    return a.w @ abs(a.y - b.y.T) @ b.w, len(a) * len(b)


@pytest.mark.parametrize("chunks", [None, 25])
def test_pairs_of_blocks_hold_each_pair_of_rows_once(chunks, out_of_core, monkeypatch):
    monkeypatch.setattr("sdrx.plugin.passes._CARRIED_VALUES", 300)
    x, y, _ = masked_field()
    weight = np.arange(60.0) % 4
    method = Watcher(look=lambda problem: (*problem.reduce_pairs(distances), problem.total_weight))
    with as_on_a_cluster(rows=9):
        sdrx.fit(x.chunk(case=chunks) if chunks else x, y, method=method, sample_weight=weight)
    total, pairs, whole = method.seen[0]
    expected = weight @ abs(y.values - y.values[:, None]) @ weight / weight.sum() ** 2
    assert (total / whole**2, pairs) == (pytest.approx(expected), 45**2)


def test_a_method_on_the_features_refuses_principal_components():
    method = Watcher(look=len, claims={"reducible": False})
    with pytest.raises(sdrx.InputError, match="max_rank would put principal"):
        sdrx.fit(*masked_field()[:2], method=method, max_rank=3)


def error(model, truth):
    pair = [np.nan_to_num(own.values).reshape(-1, 1) for own in (model.directions, truth)]
    return sdrx.subspace_distance(*pair)


def test_smooth_sir_finds_a_smooth_direction_in_a_wide_masked_field():
    x, y, truth = masked_field(n=100, lats=16, lons=20)
    options = {"method": "smooth_sir", "n_components": 1}
    model, plain = sdrx.fit(x, y, **options), sdrx.fit(x, y, **options | {"method": "sir"})
    assert error(model, truth) < 0.3 and error(plain, truth) > 0.6
    lazy = x.chunk(case=60, lat=9)
    xr.testing.assert_allclose(sdrx.fit(lazy, y, **options).directions, model.directions, atol=1e-6)
    both = options | {"method": ["smooth_sir", "sir"], "link": "linear"}
    smooth, rough = sdrx.cross_validate(lazy, y, folds=3, **both).pooled_score
    assert smooth > 0.75 and rough < 0.5
    spread = sdrx.bootstrap(lazy, y, resamples=20, **options)
    assert spread.directions_lower.sel(lat=16, lon=50) > 0
    assert spread.directions_lower.isnull().sum() == 1


def test_an_option_that_is_a_tuple_is_split_on_the_command_line(tmp_path):
    x, y, _ = masked_field()
    xr.merge([x, y]).to_netcdf(data := tmp_path / "data.nc")
    arguments = ["--y", "rain", "--method", "smooth_sir", "--along", "lat,lon"]
    main(["fit", str(data), *arguments, "-o", str(tmp_path / "model.nc")])
    assert sdrx.load(tmp_path / "model.nc").options["along"] == ["lat", "lon"]
