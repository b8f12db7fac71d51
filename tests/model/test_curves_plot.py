"""The plot of each feature's curve."""

import matplotlib
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest

import sdrx
from sdrx.steps import Ranks, Splines

matplotlib.use("agg")
RNG = np.random.default_rng(0)
X = pd.DataFrame(RNG.uniform(-1, 1, (300, 3)) * [1, 10, 3] + [0, 50, 7], columns=["a", "$b$", "c"])
Y = np.abs(X["$b$"] - 50) + X["a"] + 0.1 * RNG.standard_normal(300)


@pytest.fixture(autouse=True)
def closed():
    yield
    plt.close("all")


@pytest.mark.parametrize(
    "options",
    [
        {"among": "surface"},
        {"among": "sparse curves"},
        {"method": "ols", "steps": [Splines()]},
        {"method": "mave", "steps": [Ranks(), Splines()], "n_components": 2},
    ],
)
def test_a_curve_is_the_score_along_one_feature(options):
    model = sdrx.fit(X, Y, **options)
    panel = model.plot.curves(features="$b$")
    along = pd.DataFrame({**X.mean(), "$b$": panel.lines[0].get_xdata()})
    assert (along["$b$"].min(), along["$b$"].max()) == pytest.approx((40, 60), abs=0.5)
    drawn = [line.get_ydata() for line in panel.lines[: model.n_components]]
    np.testing.assert_allclose(np.transpose(drawn), model.transform(along), atol=1e-6)


def test_the_strongest_features_come_first_on_one_scale():
    model = sdrx.fit(X, Y, among="curves")
    axes = model.plot.curves()
    assert [panel.get_xlabel() for panel in axes] == ["$b$", "a", "c"]
    assert len({panel.get_ylim() for panel in axes}) == 1
    assert model.plot.curves(ax=plt.subplots()[1]).get_xlabel() == "$b$"
    with pytest.raises(sdrx.InputError, match="bent feature"):
        model.plot.curves(features=["d"])


def test_a_linear_model_has_none():
    with pytest.raises(sdrx.InputError, match="bends no feature"):
        sdrx.fit(X, Y, method="sir").plot.curves()
