import subprocess
import sys
import tracemalloc

import dask.array as da
import matplotlib
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from matplotlib.text import Text

import sdrx
import sdrx.plot
from sdrx.numerics.stages import Activation
from tests.support import Counted, altered

matplotlib.use("agg")


@pytest.fixture(autouse=True)
def _close_figures():
    yield
    plt.close("all")


def noise(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape)


def dots(ax):
    """The points of a scatter plot, from left to right."""
    points = np.asarray(ax.collections[0].get_offsets())
    return points[np.argsort(points[:, 0])]


def assert_shows(ax, across, up):
    expected = np.column_stack([np.ravel(across), np.ravel(up)])
    expected = expected[np.isfinite(expected).all(axis=1)]
    np.testing.assert_allclose(dots(ax), expected[np.argsort(expected[:, 0])], atol=1e-9)


def texts(ax):
    """The drawn texts of a figure. None with a dollar sign may be read as mathematics."""
    figure = np.ravel(ax)[0].figure
    figure.canvas.draw()
    found = figure.findobj(Text)
    assert not [t for t in found if "$x" in t.get_text() and t.get_parse_math()]
    return {text.get_text() for text in found}


def bars(ax):
    names = [label.get_text() for label in ax.get_yticklabels()]
    return pd.DataFrame([group.datavalues for group in ax.containers], columns=names).T


@pytest.fixture(scope="module")
def series():
    time = pd.date_range("2000-01-01", periods=200)
    x = xr.DataArray(noise(200, 5), {"time": time, "site": list("abcde")}, name="rain")
    y = (x.sel(site="a", drop=True) + 0.1 * noise(200, seed=1)).rename("flow")
    y.attrs = {"units": "m3/s"}
    return x, y, sdrx.fit(x, y, method="pls", n_components=3)


def test_the_summary_plot_pairs_by_label_and_skips_gaps(series):
    x, y, model = series
    x = x.where((x.time != x.time[50]) | (x.site != "c"))
    other = y.where(y < 1.5)[150:20:-1]
    ax = model.plot.summary(x[:, ::-1].T, other, components=1)
    assert_shows(ax, model.transform(x).sel(time=other.time, component=1), other)
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("score 1", "flow [m3/s]")


def test_the_curve_follows_the_link():
    x = noise(600, 1)
    y = 1e8 + np.sin(2 * x[:, 0]) + 0.1 * noise(600, seed=1)
    model = sdrx.fit(x, y, method="sir")
    score, curve = model.plot.summary(x, y).lines[0].get_data()
    assert np.abs(curve - 1e8 - np.sin(2 * (score * x.std() + x.mean()))).max() < 0.2
    assert not model.plot.summary(x, y, smooth=False).lines


def test_two_and_more_dimensions(series):
    x, y, model = series
    scores, own = model.transform(x).values, plt.subplots()[1]
    assert model.plot.summary(x, y, ax=own, s=3, lw=1) is own
    assert_shows(own, scores[:, 0], scores[:, 1])
    order = np.argsort(own.collections[0].get_offsets()[:, 0])
    np.testing.assert_array_equal(own.collections[0].get_array()[order], y[scores[:, 0].argsort()])
    assert "flow [m3/s]" in texts(own)

    axes = model.plot.summary(x, y)
    assert axes.shape == (3, 3)
    assert_shows(axes[1, 1], scores[:, 1], y)
    assert_shows(axes[2, 0], scores[:, 0], scores[:, 2])
    solid = model.plot.summary(x, y, ax=plt.figure().add_subplot(projection="3d"))
    assert solid.get_zlabel() == "flow [m3/s]"


def test_classes_have_strips_and_a_legend_that_matches():
    table = pd.DataFrame(noise(90, 3), columns=["a", "b", "c"])
    table["$x$"] = np.array(["$x_$", "<b>", "_c"])[np.digitize(table.a, [-0.5, 0.5])]
    model = sdrx.fit(table, "$x$", method="sir")
    table["unused"] = [f"row {i}" for i in range(90)]
    score = model.transform(table).values[:, 0]
    codes = pd.factorize(table["$x$"], sort=True)[0][score.argsort()]
    strips = model.plot.summary(table, components=1)
    np.testing.assert_array_equal(dots(strips)[:, 1].round(), codes)
    plane = model.plot.summary(table)
    assert texts(strips) & texts(plane) >= {"$x$", "$x_$", "<b>", "_c"}
    points, keys = plane.collections[0], plane.get_legend().legend_handles
    colours = points.get_facecolors()[np.argsort(points.get_offsets()[:, 0]), :3]
    np.testing.assert_allclose(colours, np.array([key.get_color()[:3] for key in keys])[codes])


def test_each_response_has_its_panels():
    table = pd.DataFrame(noise(60, 6), columns=[*"abcd", "u", "$x$"])
    model = sdrx.fit(table, ["u", "$x$"], method="pls", n_components=3)
    axes = model.plot.summary(table, smooth=False)
    assert axes.shape == (2, 3) and "$x$" in texts(axes)
    assert_shows(axes[1, 2], model.transform(table)[:, 2], table["$x$"])
    assert model.plot.summary(table, components=[1, 2]).shape == (2,)
    assert model.plot.residuals(table).shape == (2, 3)


def test_several_sample_dimensions_and_a_response_that_lacks_one():
    x = xr.DataArray(noise(4, 30, 3), {"time": np.arange(30)}, ("member", "time", "f"))
    y = xr.DataArray(noise(25, seed=1), {"time": np.arange(10, 35)})
    model = sdrx.fit(x, y, method="ols", dim=["member", "time"])
    scores, paired = xr.broadcast(*xr.align(model.transform(x).sel(component=1), y))
    assert_shows(model.plot.summary(x.chunk(time=7), y), scores, paired)


def test_large_data_is_sampled_alike_from_any_chunks(client):
    x = noise(20_000, 3)
    y = np.where(np.arange(20_000) % 10 == 0, np.sort(noise(20_000, seed=1)), np.nan)
    model = sdrx.fit(x, y, method="ols")
    ax = model.plot.summary(x, y, max_points=500, smooth=False)
    assert len(dots(ax)) == 500 and ax.get_title("right") == "500 of 2,000 samples"
    assert np.isin(dots(ax)[:, 1], y).all() and abs(dots(ax)[:, 1].mean()) < 0.15
    remote = model.plot.summary(da.from_array(x, (3000, 2)), y, max_points=500, smooth=False)
    np.testing.assert_allclose(dots(remote), dots(ax), atol=1e-12)
    assert not np.array_equal(dots(model.plot.summary(x, y, max_points=500, seed=1)), dots(ax))


def test_lazy_data_is_read_once_and_never_held_whole():
    model = sdrx.fit(noise(50, 40), method="pca")
    counted = Counted(np.broadcast_to(noise(1, 40), (600_000, 40)))
    lazy, ax = counted.chunked((10_000, 40)) + 1, plt.subplots()[1]
    tracemalloc.start()
    model.plot.scores(lazy, max_points=100, ax=ax)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert counted.reads == 1 and peak < lazy.nbytes / 2 and len(dots(ax)) == 100


def test_scores_alone(series):
    x, _, model = series
    scores, axes = model.transform(x), model.plot.scores(x[::-1])
    np.testing.assert_array_equal(axes[2].lines[0].get_xdata(), x.time)
    np.testing.assert_allclose(axes[2].lines[0].get_ydata(), scores[:, 2], atol=1e-12)
    assert_shows(model.plot.scores(x, kind="points", components=[3, 1]), scores[:, 2], scores[:, 0])
    assert sum(bar.get_height() for bar in model.plot.scores(x.values, components=1).patches) == 200
    months = xr.date_range("1850", periods=200, freq="MS", calendar="360_day", use_cftime=True)
    ax = model.plot.scores(x.assign_coords(time=months), ax=plt.subplots()[1])
    np.testing.assert_allclose(ax.lines[2].get_xdata(), 1850 + np.arange(200) / 12)


def departure(ax):
    """The mean square of the group means' distances from the line, in standard errors."""
    means, _, (errors,) = ax.containers[0]
    level = ax.lines[0].get_ydata()[0]
    error = np.ptp(np.array(errors.get_segments())[:, :, 1], axis=1) / 4
    return np.mean(((means.get_ydata().astype(float) - level) / error) ** 2)


@pytest.mark.parametrize(
    ("link", "view"),
    [
        (lambda a, b, e: a + b**2 + 0.5 * e, "mean"),
        (lambda a, b, e: a + 0.5 * np.exp(b / 2) * e, "spread"),
        (lambda a, b, e: 2 * a + a * b + 0.2 * e, "spread"),
        (lambda a, b, e: a + b**2 + 0.3 * e > 1, "mean"),
    ],
)
def test_residuals_show_a_missing_direction_and_name_it(link, view):
    z = noise(1500, 7)
    x = pd.DataFrame(z[:, :6] * [1, 1e-3, 1e3, 1, 1, 1], columns=["a", "$x$", *"cdef"])
    model = sdrx.fit(x, z[:, 0] + 0.01 * z[:, 6], method="ols")
    ax = model.plot.residuals(x, link(*z.T[[0, 1, 6]]), view=view)
    assert departure(ax) > 8
    assert "candidate direction, nearest to $x$" in texts(ax)


def test_residuals_show_nothing_when_the_scores_suffice():
    found = []
    for seed in range(8):
        x, e = noise(400, 20, seed=seed), noise(400, seed=100 + seed)
        y = 2 * x[:, 0] + np.sin(2 * x[:, 0]) + 0.5 * np.exp(x[:, 0] / 3) * e
        model = sdrx.fit(x, y, method="sir", n_components=1)
        found.append([departure(ax) for ax in model.plot.residuals(x, y)[1:]])
    assert np.mean(found) < 1.6 and np.max(found) < 4


def test_neither_rounding_nor_a_rare_class_looks_like_a_missing_direction():
    x = noise(600, 4)
    model = sdrx.fit(x, x[:, 0], method="ols")
    assert not dots(model.plot.residuals(x, x[:, 0], view="mean"))[:, 1].any()
    assert departure(model.plot.residuals(x, noise(600, seed=1) > 2, view="mean")) < 2.5


def test_residuals_of_wide_data_and_of_a_full_basis():
    factors = noise(400, 2)
    x = factors @ (noise(2, 1500, seed=1) * [[2], [1]]) + noise(400, 1500, seed=2)
    y = factors[:, 0] + factors[:, 1] ** 2
    model = sdrx.fit(x, method="pca")
    assert departure(model.plot.residuals(x, y, components=1, view="mean")) > 8
    full = sdrx.fit(factors, method="pca").plot.residuals(factors, y)
    assert any("no direction is missing" in text for text in texts(full))


def test_spectrum(series):
    model = sdrx.fit(series[0], method="pca", dim="time")
    whole, kept = model.plot.spectrum(count=4).lines[:2]
    expected = np.linalg.eigvalsh(np.cov(series[0].T, ddof=0))[::-1]
    np.testing.assert_allclose(whole.get_ydata(), expected[:4])
    assert list(kept.get_xdata()) == [1, 2]


def test_bars_are_standardised_unless_the_units_are_shared(series):
    table = pd.DataFrame(noise(80, 2) * [1, 1e4], columns=["a", "$x$"])
    table["kind"] = np.where(noise(80, seed=1) > 0, "p", "q")
    model = sdrx.fit(table, table.a + table["$x$"] / 1e4, method="sir")
    ax, directions = model.plot.directions(), model.directions["$x$"]
    assert list(bars(ax).index) == ["a", "$x$", "kind=p", "kind=q"] and "$x$" in texts(ax)
    np.testing.assert_allclose(bars(ax).loc["$x$"], directions * table["$x$"].std(ddof=0))
    np.testing.assert_allclose(
        bars(model.plot.directions(standardize=False)).loc["$x$"], directions
    )
    correlation = np.corrcoef(table["$x$"], model.transform(table)[:, 0])[0, 1]
    assert bars(model.plot.patterns()).loc["$x$", 0] == pytest.approx(correlation)

    model = sdrx.fit(series[0].assign_attrs(units="mm"), method="pca", dim="time")
    ax = model.plot.patterns()
    np.testing.assert_allclose(bars(ax), model.patterns)
    assert ax.get_xlabel() == "pattern [mm per unit score]"


def test_many_names_give_the_largest_bars():
    table = pd.DataFrame(noise(300, 50)).add_prefix("v")
    ax = sdrx.fit(
        table, table.v44 - 2 * table.v3 + 0.1 * noise(300), method="ols"
    ).plot.directions()
    assert list(bars(ax).index[:2]) == ["v3", "v44"] and len(bars(ax)) == 30


def test_a_long_axis_gives_lines_with_gaps_and_keeps_its_peaks():
    x = xr.DataArray(noise(9, 100), {"wave": np.linspace(900, 400, 100)}, ("t", "wave"))
    x.wave.attrs["units"] = "nm"
    model = sdrx.fit(x.where(abs(x.wave - 600) > 20), method="pca", dim="t")
    ax = model.plot.patterns()
    np.testing.assert_array_equal(ax.lines[1].get_ydata(), model.patterns[::-1, 1])
    assert ax.get_xlabel() == "wave [nm]"
    model = sdrx.fit(noise(5, 50_000), method="pca", n_components=1)
    drawn = model.plot.patterns().lines[0].get_ydata()
    assert len(drawn) < 10_000 and np.ptp(drawn) == np.ptp(model.patterns.values)


@pytest.fixture(scope="module")
def ocean():
    coords = {"lon": np.arange(8) * 10.0, "depth": [5, 50, 100, 200], "lat": np.linspace(40, 0, 5)}
    field = xr.DataArray(noise(12, 8, 4, 5), coords, ("time", "lon", "depth", "lat"), "$x$")
    return field.where((field.lat < 30) | (field.lon > 20)).assign_attrs(units="K")


def test_maps_have_longitude_across_a_mask_and_a_centred_scale(ocean):
    model = sdrx.fit(ocean, method="pca", dim="time")
    axes = model.plot.directions(select={"depth": 50})
    mesh = np.ravel(axes)[1].collections[0]
    expected = model.directions.sel(depth=50, component=2).sortby("lat").transpose("lat", "lon")
    np.testing.assert_array_equal(mesh.get_array().filled(np.nan), expected)
    assert -mesh.norm.vmin == mesh.norm.vmax > 0
    assert {"$x$, depth=50, component 2", "direction [per K]", "lon", "lat"} <= texts(axes)
    assert model.plot.patterns().shape == (3, 2)
    section = model.plot.patterns(select={"lon": 30.0}, ax=plt.subplots()[1], cmap="PuOr")
    assert section.get_ylabel() == "depth" and section.yaxis_inverted()


def test_a_dataset_has_a_row_for_each_kind_of_variable(ocean):
    data = xr.Dataset({"sst": ocean.sel(depth=5, drop=True), "wind": ("time", noise(12))})
    data["spectrum"] = ("time", "band"), noise(12, 40)
    data["phase"] = "time", ["warm", "cold"] * 6
    model = sdrx.fit(data, method="pca", dim="time")
    axes = model.plot.patterns()
    assert list(bars(axes[0, 1]).index) == ["wind", "phase=cold", "phase=warm"]
    assert axes[1, 1].collections[0].get_array().shape == (5, 8)
    np.testing.assert_array_equal(axes[2, 1].lines[0].get_ydata(), model.patterns.spectrum[:, 1])
    line = model.plot.patterns(variables="spectrum", standardize=True).lines[0]
    expected = model.patterns.spectrum[:, 0] / data.spectrum.std("time")
    np.testing.assert_allclose(line.get_ydata(), expected)


def test_curvilinear_cells_and_stations_lie_at_their_own_coordinates():
    j, i = np.mgrid[:7, :9]
    lon, lat = (170 + 3 * i + j + 180) % 360 - 180, 10 + 2 * j - 0.5 * i
    coords = {"nav_lon": (("j", "i"), lon), "nav_lat": (("j", "i"), lat)}
    field = xr.DataArray(noise(10, 7, 9), coords, ("time", "j", "i")).where(lat > 8)
    model = sdrx.fit(field, method="pca", dim="time", n_components=1)
    cells, sea = model.plot.patterns().collections[0], lat > 8
    corners = np.array([path.vertices[:4] for path in cells.get_paths()])
    places = np.column_stack([lon[sea] % 360, lat[sea]])
    np.testing.assert_allclose(corners.mean(axis=1), places, atol=0.1)
    assert np.ptp(corners[..., 0], axis=1).max() < 5
    np.testing.assert_array_equal(cells.get_array(), model.patterns.values[sea, 0])

    stations = field.stack(station=("j", "i"))
    ax = sdrx.fit(stations, method="pca", dim="time", n_components=1).plot.patterns()
    np.testing.assert_allclose(ax.collections[0].get_offsets(), places)


def test_a_nonlinear_model_has_every_plot_but_directions(series):
    x, y, model = series
    model = altered(model, embedding=(Activation("tanh"),))
    assert_shows(model.plot.summary(x, y, components=2), model.transform(x)[:, 1], y)
    assert bars(model.plot.patterns()).shape == (5, 3)
    assert model.plot.residuals(x, y).shape == (3,)
    with pytest.raises(sdrx.InputError, match="no directions"):
        model.plot.directions()


def test_dimension_shows_p_values_or_scores_and_the_choice():
    result = xr.Dataset(
        {"p_value": ("n_components", [0, 0.001, 0.6]), "selected": 2},
        {"n_components": [0, 1, 2]},
        {"method": "$x$", "criterion": "chi2", "level": 0.05},
    )
    ax = sdrx.plot.dimension(result)
    np.testing.assert_array_equal(ax.lines[0].get_ydata(), [1e-6, 0.001, 0.6])
    assert {"selected: 2", "level 0.05", "below 1e-06", "$x$, by chi2"} <= texts(ax)
    own = plt.subplots()[1]
    assert sdrx.plot.dimension(result.rename(p_value="score"), ax=own) is own
    np.testing.assert_array_equal(own.lines[0].get_ydata(), [0, 0.001, 0.6])
    assert list(own.lines[-1].get_xdata()) == [2, 2]


def test_cross_validation_shows_pooled_scores_and_standard_errors():
    values, spread, dims = noise(2, 3), abs(noise(3, 2).T), ("method", "n_components")
    values[0, 2] = np.nan
    coords = {"method": ["_a", "$x$"], "n_components": [1, 2, 3]}
    result = xr.Dataset({"pooled_score": (dims, values), "standard_error": (dims, spread)}, coords)
    ax = sdrx.plot.cross_validation(result.isel(n_components=[2, 0, 1]))
    means, _, (errors,) = ax.containers[1]
    np.testing.assert_allclose(means.get_ydata().astype(float), values[1])
    spans = np.ptp(np.array(errors.get_segments())[:, :, 1], axis=1)
    np.testing.assert_allclose(spans / 2, spread[1])
    assert {"_a", "$x$"} <= texts(ax)
    one = sdrx.plot.cross_validation(result.sel(n_components=2))
    np.testing.assert_allclose(one.lines[0].get_xdata().astype(float), values[:, 1])
    mixed = result.assign_coords(n_components=pd.Index([1, "auto", 3]))
    rows = [text.get_text() for text in sdrx.plot.cross_validation(mixed).get_yticklabels()]
    assert rows[2:5] == ["_a (3)", "$x$ (1)", "$x$ (auto)"]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda plot, x, y: plot.summary(x), "needs y"),
        (lambda plot, x, y: plot.summary(x, y, components=0), "from 1 to 3"),
        (lambda plot, x, y: plot.summary(x, y, components=[]), "from 1 to 3"),
        (lambda plot, x, y: plot.summary(x, y * np.nan), "nothing to plot"),
        (lambda plot, x, y: plot.summary(x, y.values[:50]), "same length"),
        (lambda plot, x, y: plot.summary(x, y, max_points=0), "max_points"),
        (lambda plot, x, y: plot.summary(x, y, ax=plt.subplots(2)[1]), "3 x 3 panels"),
        (lambda plot, x, y: plot.summary(x, y, ax=plt.figure()), "matplotlib Axes"),
        (lambda plot, x, y: plot.scores(x[0]), "at least 2 samples"),
        (lambda plot, x, y: plot.scores(x[:, :2]), "lacks the feature"),
        (lambda plot, x, y: plot.residuals(x[:5], y[:5]), "12 samples"),
        (lambda plot, x, y: plot.residuals(x, y, view="means"), "Did you mean 'mean'"),
        (lambda plot, x, y: plot.spectrum(), "no eigenvalues"),
        (lambda plot, x, y: plot.patterns(variables="rains"), "Did you mean 'rain'"),
        (lambda plot, x, y: plot.patterns(select={"sites": "a"}), "Did you mean 'site'"),
        (lambda plot, x, y: plot.patterns(select={"site": "z"}), "Unknown label"),
        (lambda plot, x, y: sdrx.plot.dimension(x), "select_dimension"),
        (lambda plot, x, y: sdrx.plot.cross_validation(x.to_dataset()), "cross_validate"),
    ],
)
def test_mistakes_are_named(series, call, message):
    x, y, model = series
    with pytest.raises(sdrx.InputError, match=message):
        call(model.plot, x, y)


def test_without_matplotlib_only_drawing_fails():
    code = (
        "import sys; sys.modules['matplotlib'] = None\n"
        "import numpy, sdrx, sdrx.plot\n"
        "model = sdrx.fit(numpy.eye(3), method='pca')\n"
        "print(model.plot)\n"
        "model.plot.spectrum()"
    )
    run = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert "spectrum" in run.stdout
    assert 'pip install ".[plot]"' in run.stderr.splitlines()[-1]


def test_every_lag_has_a_map_and_they_share_a_scale():
    coords = {"time": pd.date_range("2000", periods=80), "lat": [0.0, 5, 10], "lon": [0.0, 5, 10]}
    x = xr.DataArray(np.random.default_rng(0).normal(size=(80, 3, 3)), coords, name="sst")
    steps = [sdrx.steps.Lags(range(5))]
    model = sdrx.fit(x, x.mean(["lat", "lon"]), method="pls", n_components=1, steps=steps)
    axes = model.plot.patterns()
    assert [ax.get_title("left") for ax in axes] == [f"sst, lag={k}, component 1" for k in range(5)]
    largest = float(abs(model.patterns).max())
    assert [ax.collections[0].get_clim() for ax in axes] == [(-largest, largest)] * 5
