"""The overall test and the tests of single features, against SciPy and on unrelated data."""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy import stats

import sdrx
from sdrx import significance
from sdrx.pipeline import routes
from sdrx.plot import significance as plot
from tests.inference.simulation import draw, unrelated


@pytest.fixture
def field():
    """A map of 6 x 8 with one masked cell, where y follows the first two rows."""
    rng = np.random.default_rng(0)
    y = xr.DataArray(rng.standard_normal(40), dims="case")
    coords = {"lat": np.arange(50, -10, -10), "lon": np.arange(8) * 5}
    x = xr.DataArray(rng.standard_normal((40, 6, 8)), coords, ("case", "lat", "lon"))
    return (x + 2 * y * (x.lat > 35)).where((x.lat > 0) | (x.lon > 0)), y


@pytest.mark.parametrize("p", [6, 300])
@pytest.mark.parametrize("method", ["pls", "sir", "pca"])
def test_features_have_pearsons_test(method, p):
    x, y = draw("linear", 0, n=120, p=p)
    found, expected = significance(x, y, method=method), stats.pearsonr(x, y[:, None], axis=0)
    np.testing.assert_allclose(found.correlation, expected.statistic)
    np.testing.assert_allclose(found.feature_p_value, expected.pvalue, rtol=1e-6)
    np.testing.assert_allclose(found.q_value, stats.false_discovery_control(found.feature_p_value))
    assert found.p_value < 0.001


def test_classes_have_the_analysis_of_variance():
    x, y = draw("linear", 0, n=150)
    classes = np.array(list("abc"))[np.digitize(y, [-0.5, 0.5])]
    expected = stats.f_oneway(*(x[classes == name] for name in "abc")).pvalue
    found = significance(x, classes, method="sir").feature_p_value
    np.testing.assert_allclose(found, expected, rtol=1e-6)
    two = significance(x, np.where(y > 0, "yes", "no"), method="sir")
    np.testing.assert_allclose(two.correlation, stats.pearsonr(x, y[:, None] > 0, axis=0)[0])


@pytest.mark.parametrize(
    ("method", "link", "seen"),
    [("dr", "square", True), ("mave", "product", True), ("pls", "product", False)],
)
def test_the_method_says_what_is_sought(method, link, seen):
    x, y = draw(link, 1, n=100)
    # With each row's mirror image, there is no linear trend even by chance.
    found = significance(np.vstack([x, 20 - x]), np.tile(y, 2), method=method, resamples=399)
    assert (found.p_value < 0.01) == seen


@pytest.mark.filterwarnings("ignore:One value")
@pytest.mark.parametrize("kind", ["skewed", "series", "members", "map"])
def test_unrelated_data_is_not_significant(kind):
    data = [unrelated(kind, seed, p=12) for seed in range(16)]
    found = [significance(x, y, method="sir", dim=dim, resamples=59) for x, y, dim in data]
    assert sum(each.p_value < 0.05 for each in found) <= 2
    assert np.mean([each.feature_p_value < 0.05 for each in found]) < 0.1


@pytest.mark.parametrize("lons", [2, 8])
def test_chunks_masks_and_labels(field, lons):
    x, y = field[0][..., :lons], field[1]
    found = significance(x, y, method="pls")
    np.testing.assert_array_equal(found.q_value < 1e-4, (x.lat > 35).broadcast_like(x[0]))
    assert found.q_value.isnull().sum() == 1
    xr.testing.assert_allclose(found, significance(x.chunk(case=15, lat=2), y, method="pls"))


def test_all_the_rows_of_tall_data_count():
    x = np.random.default_rng(0).standard_normal((200_000, 4))
    found = significance(x[:, :3], 0.015 * x[:, 0] + x[:, 3], method="ols", resamples=19)
    assert found.p_value < 1e-4


def test_components_that_were_fitted_to_y_are_not_evidence(monkeypatch):
    monkeypatch.setattr(routes, "EXACT_LIMIT", 100)
    monkeypatch.setattr(routes, "RANDOMIZED_RANK", 10)
    x = np.random.default_rng(0).standard_normal((150, 206))
    with pytest.warns(sdrx.SDRWarning, match="Randomised"):
        found = [significance(x[:, :200], y, method="pls").p_value for y in x.T[199:]]
    assert found[0] < 0.001 < 0.2 < np.mean(found[1:])


def test_many_responses_and_weights():
    rng = np.random.default_rng(0)
    x, noise = rng.standard_normal((80, 5)), rng.standard_normal((80, 200))
    weight = rng.uniform(0.5, 2, 80)
    found = significance(x, x[:, :1] + noise, method="pls", sample_weight=weight)
    assert found.p_value < 0.001
    np.testing.assert_array_equal(found.q_value < 0.01, [True, False, False, False, False])


def test_refusals():
    x, y = draw("linear", 0, n=40)
    with pytest.raises(sdrx.InputError, match="worth 4 independent blocks"):
        significance(x, y[:4].repeat(10), method="pls", blocks=np.arange(40) // 10)
    with pytest.raises(sdrx.InputError, match="Pass y"):
        significance(x, method="pca")
    with pytest.raises(sdrx.InputError, match="Pass x and y"):
        significance(sdrx.moments(x, y, methods=["ols"]), method="ols")
    with pytest.raises(sdrx.InputError, match=r"sdrx\.significance gives"):
        plot(xr.Dataset())


def marked(ax):
    return {tuple(point) for point in ax.collections[-1].get_offsets().tolist()}


def test_plots_mark_what_passes(field):
    x, y = field
    cells = {(lon, lat) for lon in range(0, 40, 5) for lat in (40, 50)}
    assert marked(plot(significance(x, y, method="pls"), level=1e-4)) == cells
    several = xr.Dataset({"sst": x, "row": x.isel(lat=0, drop=True), "index": y * 2})
    index, _, sst = plot(significance(several, y, method="pls"), level=1e-4)
    assert (len(marked(index)), marked(sst)) == (1, cells)
    table = pd.DataFrame({"$a$": x[:, 3, 3], "b": x[:, 0, 0], "y": y})
    ax = plot(significance(table, "y", method="sir"))
    assert [height for _, height in marked(ax)] == [1]
    assert [label.get_text() for label in ax.get_yticklabels()] == ["$a$", "b"]
    line = plot(significance(x.values.reshape(40, -1), y.values, method="pls"), level=1e-4)
    assert {place for place, _ in marked(line)} == set(range(16))
    plt.close("all")


def test_every_one_of_many_classes_counts():
    rng = np.random.default_rng(0)
    number = rng.permutation(np.arange(900) % 300)
    x = rng.standard_normal((900, 3)) + rng.standard_normal((300, 3))[number] * [0, 0.3, 1]
    expected = stats.f_oneway(*(x[number == k] for k in range(300)))
    found = significance(x, number.astype(str), method="pls", resamples=99)
    odds = expected.statistic * 299 / 600
    np.testing.assert_allclose(found.correlation**2, odds / (1 + odds))
    np.testing.assert_allclose(found.feature_p_value, expected.pvalue, rtol=1e-6)
