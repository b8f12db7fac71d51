import matplotlib
import matplotlib.pyplot as plt
import numpy as np
import pytest
import xarray as xr

import sdrx
from tests.inputs.test_field_response import fields

matplotlib.use("agg")


@pytest.fixture(autouse=True)
def _close_figures():
    yield
    plt.close("all")


def test_a_field_has_a_map_on_its_own_grid_for_each_component():
    x, y = fields()
    model = sdrx.fit(x, y, dim="case", method="mca", n_components=2)
    for panel, component in zip(model.plot.response_patterns().ravel(), [1, 2], strict=True):
        (mesh,) = panel.collections
        expected = model.response_patterns.sel(component=component)
        np.testing.assert_allclose(mesh.get_array().filled(np.nan), expected)
        assert panel.get_title("left").startswith("rain")
        assert (
            mesh.colorbar.ax.get_ylabel().replace("\n", " ")
            == "response pattern [mm per unit score]"
        )


def test_options_choose_among_the_cells_of_y():
    x, y = fields()
    both = xr.Dataset({"rain": y, "snow": -y})
    model = sdrx.fit(x, both, dim="case", method="pls", n_components=2)
    panel = model.plot.response_patterns(
        variables="snow", select={"lat": slice(0, 60)}, ax=plt.gca()
    )
    expected = model.response_patterns.snow.sel(lat=slice(0, 60), component=1)
    np.testing.assert_allclose(panel.collections[0].get_array(), expected)


@pytest.mark.parametrize("responses", [0, slice(3)])
def test_a_few_responses_are_bars(responses):
    x, y = fields()
    model = sdrx.fit(x.values[:, 0], y.values[:, 1, responses], method="ols", n_components=1)
    widths = [bar.get_width() for bar in model.plot.response_patterns().patches]
    np.testing.assert_allclose(widths, model.response_patterns.values.ravel())


def test_classes_have_no_patterns():
    x, y = fields()
    with pytest.raises(sdrx.InputError, match="numeric y"):
        sdrx.fit(x, y[:, 3, 3] > 280, dim="case", method="sir").plot.response_patterns()
