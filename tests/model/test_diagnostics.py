"""Hotelling's T^2 and the residual Q, and their limits for new samples."""

import matplotlib
import numpy as np
import pytest
import xarray as xr
from scipy import stats

import sdrx
from tests.reference.dependent import KINDS, fitted, independent, spectra


def test_the_distances_equal_their_formulas(tmp_path):
    x, signal, _ = independent(np.random.default_rng(0), 300, 12)
    sdrx.fit(x, signal, dim="case", method="pls", n_components=3).save(tmp_path / "model.nc")
    model = sdrx.load(tmp_path / "model.nc")
    found = model.diagnostics(x.chunk(case=100, feature=5))
    assert found.q.chunks
    scores = model.transform(x)
    left = (x - model.inverse_transform(scores)) / x.std("case")
    np.testing.assert_allclose(found.q, (left**2).sum("feature"))
    np.testing.assert_allclose(found.t2, (scores**2 / scores.var("case")).sum("component"))
    xr.testing.assert_equal(found.outside, (found.t2 > found.t2_limit) | (found.q > found.q_limit))
    assert found.t2_limit == pytest.approx(stats.chi2.ppf(0.95, 3), rel=0.1)
    assert model.diagnostics(x, level=0.99).q_limit > found.q_limit


@pytest.mark.parametrize(
    ("kind", "n", "p"),
    [
        ("independent", 2000, 10),
        ("heavy-tailed", 2000, 10),
        ("autocorrelation 0.8", 600, 10),
        ("spectra", 60, 700),
        ("spectra", 150, 100),
        ("ensemble", 60, 700),
    ],
)
@pytest.mark.parametrize(("method", "count"), [("pca", 4), ("pls", 4), ("sir", 1)])
def test_about_one_new_sample_in_twenty_passes_each_limit(kind, n, p, method, count):
    rates = []
    for seed in range(5):
        rng = np.random.default_rng(seed)
        (x, signal, noise), (new, _, _) = KINDS[kind](rng, n, p), KINDS[kind](rng, 400, p)
        found = fitted(
            sdrx.fit, x, signal + 0.3 * noise, method=method, n_components=count
        ).diagnostics(new)
        rates.append([(found.t2 > found.t2_limit).mean(), (found.q > found.q_limit).mean()])
    assert (np.abs(np.mean(rates, axis=0) - 0.06) < 0.04).all()


def test_an_unknown_band_is_flagged():
    x, y, _ = spectra(np.random.default_rng(0), 80, 300)
    model = sdrx.fit(x[:60], y[:60], dim="case", method="pls")
    band = 0.02 * np.exp(-(((np.arange(300) - 250) / 6) ** 2))
    assert model.diagnostics(x[60:] + band).outside.all()
    assert model.diagnostics(x[60:]).outside.mean() < 0.3


def test_limits_from_statistics_and_where_the_scores_span_x():
    x, signal, _ = independent(np.random.default_rng(0), 4000, 8)
    statistics = sdrx.moments(x, signal, dim="case", methods=["sir"])
    found = sdrx.fit(statistics, method="sir").diagnostics(x)
    assert (found.q > found.q_limit).mean() == pytest.approx(0.05, abs=0.015)
    found = sdrx.fit(x, dim="case", method="pca", n_components=8).diagnostics(x)
    assert not (found.q > found.q_limit).any()


def test_the_influence_plot_names_the_strange_sample():
    matplotlib.use("agg")
    x, y, _ = spectra(np.random.default_rng(0), 80, 300)
    x = x.assign_coords(case=[f"$lot {i}$" for i in range(80)])
    model = sdrx.fit(x[:60], y[:60].values, dim="case", method="pls")
    x[70, 200:220] += 0.05
    ax, found = model.plot.influence(x, max_points=30), model.diagnostics(x)
    points = np.vstack([dots.get_offsets() for dots in ax.collections])
    assert len(points) == 30
    assert points[:, 1].max() == found.q[70]
    assert [line.get_xydata()[0, i] for i, line in enumerate(ax.lines)] == [
        found.t2_limit,
        found.q_limit,
    ]
    assert ax.texts[0].get_text() == "$lot 70$"
    assert not ax.texts[0].get_parse_math()
    matplotlib.pyplot.close(ax.figure)
