"""Groups that are fitted together get what their own plain fits would."""

import dataclasses
import pickle
import tracemalloc

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy.signal import lfilter

import sdrx
from sdrx.groupwise import arrays
from sdrx.groupwise import fit as groupwise
from sdrx.model import grouped_applying, grouped_saving, grouped_store, parameters_of, saving
from sdrx.model.bundles import leaves
from sdrx.pipeline import wide
from sdrx.plugin import Estimate, Method, Responses, Traits, stackable
from sdrx_plugins.inverse.sir import SIR
from tests.support import Counted


def cells(count=6, rows=200, features=4, persistence=(0, 0.9), dim="time", seed=0):
    """Series that run from white noise to slow, with a y that runs from noise to a clear signal."""
    rng = np.random.default_rng(seed)
    noise = rng.standard_normal((count, rows, features + 1))
    slowness = np.linspace(*persistence, count)
    values = np.array(
        [lfilter([1], [1, -a], v, axis=0) for a, v in zip(slowness, noise, strict=True)]
    )
    mixing = np.eye(features) + 0.4 * rng.standard_normal((features, features))
    x = xr.DataArray(values[..., 1:] @ mixing * 3 + 280, dims=("cell", dim, "driver"))
    slopes = (
        rng.standard_normal((count, 1, features)) * rng.permutation(count)[:, None, None] / count
    )
    y = x[..., 0].copy(data=(values[..., 1:] * slopes).sum(axis=2) + values[..., 0])
    return x, y.rename("rain")


@pytest.fixture
def alone(monkeypatch):
    """The numbers of the groups that were fitted on their own."""
    found, original = [], groupwise._Fitter.alone

    def counted(self, sheet):
        found.append(sheet.numbers.item())
        return original(self, sheet)

    monkeypatch.setattr(groupwise._Fitter, "alone", counted)
    return found


def same_tree(a, b, path=""):
    if isinstance(a, dict):
        assert list(a) == list(b), path
        for key in a:
            same_tree(a[key], b[key], f"{path}.{key}")
    elif isinstance(a, list | tuple):
        assert len(a) == len(b), path
        for i, pair in enumerate(zip(a, b, strict=True)):
            same_tree(*pair, f"{path}.{i}")
    elif np.asarray(a).dtype.kind == "f":
        assert np.shape(a) == np.shape(b), path
        # Q is the root of rounding where the scores span x.
        np.testing.assert_allclose(a, b, 1e-7, 1e-6 if "usual" in path else 1e-9, err_msg=path)
    else:
        np.testing.assert_array_equal(a, b, err_msg=path)


def check(x, y, by="cell", **options):
    """Every number in every group's model is that of its plain fit, and so is every refusal."""
    model = sdrx.fit(x, y, by=by, **options)
    for i in range(model.status.size):
        own = [a.isel({by: i}, drop=True) if by in getattr(a, "dims", ()) else a for a in (x, y)]
        try:
            plain = sdrx.fit(*own, **options)
        except sdrx.InputError as error:
            assert model.status[i] == str(error)
        else:
            trees = (saving.model_tree(parameters_of(m)) for m in (model.sel({by: i}), plain))
            same_tree(*trees, path=f"{by} {i}")
    return model


@pytest.mark.parametrize("method", ["sir", "save", "dr", "pls", "pcr", "ols", "pca"])
@pytest.mark.parametrize(("rows", "dim"), [(300, "time"), (60, "time"), (70, "step")])
def test_each_group_is_its_plain_fit(method, rows, dim, alone):
    check(*cells(rows=rows, dim=dim), method=method, link="linear")
    assert alone == []


@pytest.mark.parametrize(
    "options",
    [
        {"method": "sir"},
        {"method": "sir", "slices": [-0.5, 0.5], "n_components": 1, "standardize": False},
        {"method": "pls", "n_components": 3, "standardize": False},
        {"method": "pls", "blocks": False},
        {"method": "pcr", "standardize": True},
        {"method": "pca"},
    ],
)
def test_options(options, alone):
    check(*cells(4, seed=1), **options)
    assert alone == []


def test_without_y(alone):
    check(cells(4)[0], None, method="pca", dim="time")
    assert alone == []


@pytest.mark.parametrize(
    ("rows", "features", "dim"), [(2100, 3, "time"), (2100, 3, "step"), (400, 40, "time")]
)
def test_long_and_wide_groups(rows, features, dim):
    check(*cells(3, rows, features, dim=dim), method="pls")


@pytest.mark.parametrize("method", ["sir", "pls"])
@pytest.mark.parametrize("dim", ["time", "step"])
def test_awkward_groups_are_their_plain_fits_too(method, dim, alone):
    x, y = cells(18, dim=dim, persistence=(0.5, 0))
    x[0], x[1], y[1], y[2], y[3], y[4] = np.nan, np.nan, np.nan, np.nan, 0, 0.1
    x[5, :, 1], x[6, :, 1], x[7, 9, 0], x[8, 3, 2] = x[5, :, 0], 0.3, np.nan, -9999
    y[9, :30], y[10], y[11], x[12, 5, 0] = np.nan, y[10].clip(0), y[11].round(1), np.inf
    y[13], x[14, 7, 1], y[15], x[16, 40:, 0] = x[13, :, 2], 400, np.exp(3 * y[15]), 1
    check(x, y, method=method, link="linear")
    assert {5, 6, 7, 8, 9, 12, 13} <= set(alone) and not {0, 1, 2, 3, 14, 17} & set(alone)


def test_a_fold_that_holds_all_of_a_variance(alone):
    x, y = cells(4, 60, persistence=(0.8, 0.8))
    x[0, 12:, 0], x[1, 30, 1], y[2, 50] = 280.1, 3.3e7, 4.1e6
    check(x, y, method="pls")
    assert alone == [0, 1, 2]


def test_a_warning_comes_from_the_group_that_has_it():
    x, y = cells(3)
    x[1, :, 0] = 1.0 * (y[1] > y[1].median())
    with pytest.warns(sdrx.SDRWarning, match="At cell=1: The assumptions of save fail"):
        sdrx.fit(x, y, by="cell", method="save")


@pytest.mark.parametrize("method", ["sir", "pls", "pca"])
def test_groups_that_share_x_or_y(method, alone):
    x, y = cells(4, 90, persistence=(0.6, 0.6))
    model = check(x[0], y + x[0, :, 0], method=method, link="linear")
    xr.testing.assert_allclose(model.predict(x[0])[2], model.sel(cell=2).predict(x[0]))
    check(x, y[0], method=method, link="linear")
    check(x[0].to_pandas(), y, method=method)
    assert alone == []


def test_labelled_inputs_in_any_form(alone):
    x, y = cells(3)
    time = pd.date_range("2000", periods=200, freq="MS")
    x, y = x.assign_coords(time=time, driver=list("abcd")), y.assign_coords(time=time)
    check(x[:, :190].T.astype("float32"), y[:, :9:-1], method="pls")
    both = x.to_dataset("driver").assign(rain=y, d=x[0, :, 3].drop_vars("driver"))
    model = check(both, "rain", method="pls")
    check(both, both.rain, method="sir")
    assert alone == []
    plain = model.sel(cell=1)
    for name in "mean", "patterns", "coefficients", "intercept", "selected":
        found, wanted = getattr(model, name).isel(cell=1), getattr(plain, name)
        xr.testing.assert_allclose(found.sel(wanted.coords), wanted)
    wanted = plain.to_dataset()
    xr.testing.assert_allclose(
        model.to_dataset().isel(cell=1)[list(wanted)].sel(wanted.coords), wanted
    )
    new = both[list("dcba")]
    xr.testing.assert_allclose(model.predict(new)[1], plain.predict(new.isel(cell=1)))


@pytest.fixture(scope="module")
def grid():
    x, y = (a.coarsen(cell=8).construct(cell=("lat", "lon")) for a in cells(40, 120, seed=2))
    coords = {"time": pd.date_range("2000", periods=120, freq="MS"), "lat": np.arange(5.0)}
    x, y = (
        x.assign_coords(coords | {"driver": list("abcd")}).transpose("time", ...),
        y.assign_coords(coords),
    )
    x[:, 0, 0], x[:, 3, 1, 2] = np.nan, np.nan
    return x, y, sdrx.fit(x, y, by=["lat", "lon"], method="pls")


CALLS = [
    lambda model, x: model.transform(x),
    lambda model, x: model.predict(x),
    lambda model, x: model.predict_interval(x, 0.8),
    lambda model, x: model.predict_proba(x, [-1, 0.5]),
]


@pytest.mark.parametrize("call", CALLS)
def test_new_data(grid, call, monkeypatch):
    model, new = grid[2], 1.5 * grid[0][:30, ..., ::-1] - 140
    found = call(model, new)
    for lat, lon in (0, 1), (3, 1), (4, 7):
        plain = call(model.sel(lat=lat, lon=lon), new[:, lat, lon].drop_vars("lat"))
        xr.testing.assert_allclose(found[lat, lon].drop_vars("lat").sel(plain.indexes), plain)
    assert found[0, 0].isnull().all()
    monkeypatch.setattr(grouped_applying, "_BLOCK_VALUES", 2000)
    for some in {}, {"lat": [4, 0]}:
        counted = Counted(new.isel(some).values)
        lazy = call(model, new.isel(some).copy(data=counted.chunked((10, 2, 4, 2))))
        assert counted.reads == 0 and lazy.chunks
        wanted = call(model, new.isel(some))
        xr.testing.assert_allclose(lazy.compute(), wanted)
        assert counted.reads == 1


def test_lazy_groups_along_the_samples(grid, monkeypatch):
    monkeypatch.setattr(grouped_applying, "_BLOCK_VALUES", 100)
    x, y = (a.isel(lat=1, lon=[0, 1], drop=True) for a in grid[:2])
    labels = xr.where(y > 0, "wet", "dry")
    for target in y, labels:
        model = sdrx.fit(x, target, by=["lon", "time.season"], method="pls", n_components=2)
        lazy = model.predict(x.chunk(time=50))
        assert lazy.chunks[1] == (50, 50, 20)
        xr.testing.assert_allclose(lazy.compute(), model.predict(x))
    plain, half = x[:, 0].chunk(time=50).data, np.arange(120) % 2
    model = sdrx.fit(plain, y[0].values, by=half, method="ols")
    found = model.diagnostics(plain, by=half)
    assert found.t2.chunks
    xr.testing.assert_allclose(found.compute(), model.diagnostics(plain.compute(), by=half))


def test_lazy_on_a_cluster(grid, client, monkeypatch):
    monkeypatch.setattr(grouped_applying, "_BLOCK_VALUES", 8000)
    x, y, model = grid
    lazy = x.chunk(lat=2, time=60)
    found = sdrx.fit(lazy, y, by=["lat", "lon"], method="pls")
    xr.testing.assert_allclose(found.to_dataset(), model.to_dataset())
    xr.testing.assert_allclose(found.predict_interval(lazy).compute(), model.predict_interval(x))


def test_the_model_holds_arrays_and_not_groups(grid, tmp_path):
    x, _, model = grid
    assert len(model._store.bundles) <= 5
    model.save(tmp_path / "model.nc")
    for loaded in sdrx.load(tmp_path / "model.nc"), pickle.loads(pickle.dumps(model)):
        xr.testing.assert_identical(loaded.to_dataset(), model.to_dataset())
        xr.testing.assert_identical(loaded.predict_interval(x), model.predict_interval(x))
        assert loaded.sel(lat=4, lon=7).summary() == model.sel(lat=4, lon=7).summary()
    assert "with other numbers in some: The samples depend" in model.notes[0]
    part = model.sel(lat=[4, 3], lon=slice(1, None))
    xr.testing.assert_allclose(part.coefficients, model.coefficients[[4, 3], 1:])


@pytest.mark.parametrize("name", ["model.nc", "model.zarr"])
def test_saving_does_not_copy_the_results(name, tmp_path, monkeypatch):
    monkeypatch.setattr(grouped_saving, "_LARGE", 500)
    monkeypatch.setattr(grouped_store, "_LARGEST", 200)
    monkeypatch.setattr(arrays, "_STACK_VALUES", 2**17)
    x, y = cells(1600, 100, persistence=(0, 0))
    model = sdrx.fit(x, y, by="cell", method="pls", n_components=2, blocks=False)
    size = sum(getattr(a, "nbytes", 0) for own in model._store.bundles for a in leaves(own.tree))
    model.save(tmp_path / name)
    loaded = sdrx.load(tmp_path / name)
    xr.testing.assert_identical(loaded.predict_interval(x), model.predict_interval(x))
    tracemalloc.start()
    model.save(tmp_path / "again.nc")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 0.75 * size


@dataclasses.dataclass(frozen=True, kw_only=True)
class Covarying(Method):
    """The direction that covaries most with y."""

    name = "covarying"
    traits = Traits(moments=True, whitens=False, predicts=True)

    def needs(self, response):
        return [Responses()]

    def max_components(self, problem):
        return 1

    @stackable
    def fit(self, problem):
        cross = problem.moments(Responses()).cross
        details = {"size": np.linalg.norm(cross[..., 0], axis=-1), "kind": "plain"}
        return Estimate(basis=cross, details=details)


def test_a_plugin_can_be_stacked_but_does_not_inherit_that(alone):
    x, y = cells(3)
    check(x, y, method=Covarying())
    assert alone == []

    class Other(SIR):
        def fit(self, problem):
            assert problem.covariance.ndim == 2
            return super().fit(problem)

    check(x, y, method=Other())
    assert alone == [0, 1, 2]


@pytest.mark.parametrize("method", ["pls", "sir", "pcr"])
def test_leads_share_the_scores_of_a_wide_x(method, monkeypatch):
    monkeypatch.setattr(groupwise, "_SHARED_BYTES", 0)
    x, y = cells(5, 50, 80, persistence=(0.5, 0.5))
    x, y = x[0], y / 9 + x[0, :, 3]
    x[:, 7], x[4], y[:, :2], y[3:, -3:], y[2, 9] = np.nan, np.nan, np.nan, np.nan, -9999
    check(x, y, method=method, link="linear")
    grams, exact = [], wide.exact
    monkeypatch.setattr(wide, "exact", lambda *args: grams.append(1) or exact(*args))
    sdrx.fit(x, y, by="cell", method=method)
    assert len(grams) == 2


def test_labels_of_their_own_extreme_scales_and_no_new_samples():
    x, y = cells(2)
    check(
        x.assign_coords(height=(("cell", "driver"), np.arange(8.0).reshape(2, 4))), y, method="pls"
    )
    x[0] *= 1e-170
    assert check(x, y, method="pls").predict_interval(x[:, :0]).shape == (2, 0, 2)
