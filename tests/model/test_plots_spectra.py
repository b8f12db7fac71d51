"""Plots of coefficients and VIP, spectra as lines, and `hue`."""

import matplotlib
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
import xarray as xr

import sdrx

matplotlib.use("agg")
WAVES = np.r_[1100:1140:2, 1200:1260:2]


@pytest.fixture(autouse=True)
def _close_figures():
    yield
    plt.close("all")


def calibration(names, **others):
    values = np.random.default_rng(0).standard_normal((60, len(names))).cumsum(axis=1)
    x = pd.DataFrame(values, columns=names).assign(**others)
    return sdrx.fit(x, values[:, 9] - values[:, 3], method="pls", n_components=3)


@pytest.mark.parametrize("form", ["{}", "X{}", "{} nm", "abs_{}.0"])
@pytest.mark.parametrize("order", [1, -1])
def test_wavelengths_give_lines(form, order):
    model = calibration([form.format(wave) for wave in WAVES[::order]])
    for ax, values in [
        (model.plot.coefficients(), model.coefficients),
        (model.plot.vip(), model.details.vip),
        (model.plot.patterns(components=2), model.patterns.sel(component=2)),
    ]:
        np.testing.assert_allclose(ax.lines[0].get_xydata().T, [WAVES, values[::order]])


@pytest.mark.parametrize(
    "numbers", [range(1, 51), np.sort(np.random.default_rng(0).choice(10**6, 50))], ids=["1", "id"]
)
def test_counters_and_identifiers_give_bars(numbers):
    assert len(calibration([f"gene{n}" for n in numbers]).plot.vip().patches) == 30


def test_other_columns_get_bars_and_a_masked_wavelength_a_gap():
    model = calibration([str(wave) for wave in WAVES], **{"site": ["p", "q"] * 30, "1104": np.nan})
    bars, line = model.plot.vip()
    assert [text.get_text() for text in bars.get_yticklabels()] == ["site=p", "site=q"]
    assert np.flatnonzero(np.isnan(line.lines[0].get_ydata())).tolist() == [2]
    assert line.lines[1].get_ydata()[0] == 1


def test_coefficients_of_several_responses_on_a_table_and_a_map():
    rng = np.random.default_rng(0)
    x = rng.standard_normal((80, 40)) * np.arange(1, 41)
    y = pd.DataFrame({"fat": x[:, 0], "water": x[:, 1] + x[:, 2]})
    model = sdrx.fit(x[:, :3], y, method="ols")
    ax = model.plot.coefficients()
    expected = model.coefficients.values * x[:, :3].std(axis=0)[:, None]
    widths = [bar.get_width() for bar in ax.patches]
    np.testing.assert_allclose(widths, expected.T.ravel(), atol=1e-9)
    assert [text.get_text() for text in ax.get_legend().get_texts()] == ["fat", "water"]
    field = xr.DataArray(x.reshape(80, 5, 8), dims=["sample", "lat", "lon"])
    model = sdrx.fit(field, y.fat.values, method="pls", n_components=2)
    np.testing.assert_allclose(model.plot.vip().collections[0].get_array(), model.details.vip)


def test_models_without_them_say_so():
    x = np.random.default_rng(0).standard_normal((80, 3))
    for link in None, "smooth":
        model = sdrx.fit(x, x[:, 0] ** 3, method="sir", link=link)
        with pytest.raises(sdrx.InputError, match='link="linear"'):
            model.plot.coefficients()
    with pytest.raises(sdrx.InputError, match='method="pls"'):
        model.plot.vip()


def sited():
    rng = np.random.default_rng(0)
    table = pd.DataFrame(
        rng.standard_normal((120, 3)), pd.date_range("2001", periods=120), [*"abc"]
    )
    table = table.rename_axis("time").assign(site=rng.choice(["north", "south"], 120))
    table["y"] = table.a + 10 * (table.site == "south")
    return table, sdrx.fit(table[[*"abc"]], table.y, method="pls", n_components=3)


def test_levels_of_hue_get_a_colour_and_a_curve_each():
    table, model = sited()
    site = table.site.where(table.b < 1)[::-1]
    ax = model.plot.summary(table, components=1, hue=site)
    dots = ax.collections[0]
    assert len(dots.get_array()) == site.count()
    np.testing.assert_array_equal(dots.get_array(), dots.get_offsets()[:, 1] > 5)
    assert [text.get_text() for text in ax.get_legend().get_texts()] == ["north", "south"]
    assert [np.median(line.get_ydata()) > 5 for line in ax.lines] == [False, True]


def test_hue_by_name_for_numbers_and_dates_and_on_chunks():
    table, model = sited()
    dots = model.plot.summary(table, components=1, hue="y").collections[0]
    np.testing.assert_allclose(dots.get_array(), dots.get_offsets()[:, 1])
    assert dots.colorbar.ax.get_ylabel() == "y"
    dates = model.plot.summary(table, hue="time")[1, 0].collections[0].get_array()
    assert 2001 <= dates.min() < dates.max() < 2001.4
    lazy = table.to_xarray().chunk(time=50)
    ax = model.plot.summary(lazy, components=[1, 2], hue="time.month")
    assert np.bincount(ax.collections[0].get_array().astype(int)).tolist() == [31, 28, 31, 30]
    with pytest.raises(sdrx.InputError, match="hue"):
        model.plot.summary(table, hue="place")
