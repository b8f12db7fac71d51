"""Methods whose own approximations would stop their error from falling with more rows."""

import numpy as np
import pytest

import sdrx
from sdrx_plugins.inverse import contour_general
from tests.benchmarks.bench_convergence import draw, error_and_spread
from tests.plugins.few_rows import keep_few_rows
from tests.reference import models
from tests.support import Counted


@pytest.mark.parametrize(
    ("method", "link", "limit"),
    [
        ("gkdr", "wave", 0.005),
        ("general contour", "wave", 0.005),
        ("general contour", "product", 0.03),
        ("dcov", "product", 0.03),
        ("cve", "product", 0.03),
    ],
)
def test_skewed_predictors_leave_no_bias(method, link, limit):
    assert error_and_spread(method, link, "exponential", n=100_000, draws=1)[0] < limit


def test_a_finished_ranking_serves_every_number_of_components():
    x, y, truth = draw("ratio", "exponential", 40_000, 0)
    one, four = (sdrx.fit(x, y, method="gkdr", n_components=d) for d in (1, 4))
    assert "finished by a regression on every row: 2" in one.summary()
    assert models.error(one.basis.values, four.basis.values[:, :1]) < 1e-6
    assert models.error(four.basis.values[:, :2], truth) < 0.02


def test_gkdr_finds_a_faint_direction_as_well_from_a_sample(monkeypatch):
    x = np.random.default_rng(0).standard_normal((30_000, 5))
    x, y = x[:, :4], 0.15 * x[:, 0] + x[:, 4]
    whole = sdrx.fit(x, y, method="gkdr", n_components=1)
    keep_few_rows(monkeypatch, 3000)
    stepped = sdrx.fit(x, y, method="gkdr", n_components=1)
    assert "finished" not in stepped.summary()
    assert sdrx.subspace_distance(stepped, whole) < sdrx.subspace_distance(whole, np.eye(4, 1)) / 2


def test_noise_has_nothing_to_finish():
    x = np.random.default_rng(0).standard_normal((40_000, 5))
    assert "finished" not in sdrx.fit(x[:, 1:], x[:, 0], method="gkdr").summary()


@pytest.mark.parametrize(
    "options", [{"method": "gkdr"}, {"method": "dcov"}, {"method": "contour", "variant": "general"}]
)
def test_chunks_are_finished_in_few_reads(options, out_of_core, monkeypatch):
    monkeypatch.setattr("sdrx.plugin.finishing.CACHE_VALUES", 0)
    keep_few_rows(monkeypatch, 500, sample=3000)
    monkeypatch.setattr(contour_general, "ROWS", 300)
    x, y, truth = draw("wave", "exponential", 20_000, 0)
    counted = Counted(x)
    model = sdrx.fit(counted.chunked((7000, 6)), y, n_components=1, **options)
    assert "finished" in model.summary() and counted.reads <= 3
    assert sdrx.subspace_distance(model, truth) < 0.015


@pytest.mark.parametrize("wild", [30, 300])
@pytest.mark.parametrize("feature", [0, 1, 4])
def test_a_wild_predictor_does_not_turn_cve(wild, feature):
    x, y, truth = models.draw("product", 0, n=400, p=6)
    clean = sdrx.subspace_distance(sdrx.fit(x, y, method="cve"), truth)
    x[0, feature] = wild
    assert sdrx.subspace_distance(sdrx.fit(x, y, method="cve"), truth) < 1.2 * clean


def test_cve_takes_a_feature_that_only_one_row_has():
    x, y, truth = models.draw("product", 0, n=400, p=6)
    model = sdrx.fit(np.c_[x, np.arange(400) == 7], y, method="cve")
    assert models.error(model.basis.values[:6], truth) < 0.2
