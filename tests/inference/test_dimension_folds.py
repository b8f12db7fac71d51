"""The rows that choose the dimension: short stretches of a series, and samples of a wide y."""

from dataclasses import dataclass

import numpy as np
import pytest
import xarray as xr
from scipy.signal import lfilter

import sdrx
from sdrx.data.blocks import Blocks
from sdrx.plugin import Estimate, Method
from sdrx.tuning import heldout_dimension, refits
from sdrx.tuning.heldout_folds import interleaved


def test_short_stretches_hold_out_each_row_once_and_keep_their_gap():
    row, blocks = np.arange(500), Blocks(kind="stretches", shape=(500,), length=(18,), gap=(3,))
    folds = interleaved(blocks, 3, seed=0)
    assert (sum(fold.held_out(row).astype(int) for fold in folds) == 1).all()
    for fold in folds:
        apart = np.abs(row[:, None] - row[fold.held_out(row)]).min(axis=1)
        np.testing.assert_array_equal(fold.training(row), apart > 3)


def test_a_seasonal_direction_counts_although_it_does_not_extrapolate():
    rng, season = np.random.default_rng(0), np.linspace(0, 1, 600)
    x = xr.DataArray(rng.standard_normal((600, 4)), dims=("time", "feature"))
    x[:, 3] = season + 0.02 * x[:, 3]
    y = x[:, 0] * (2 + np.cos(12 * season)) + 0.3 * rng.standard_normal(600)
    options = {"method": "mave", "n_components": 2}
    assert sdrx.select_dimension(x, y, **options).selected == 2
    # A length that is given stands.
    assert sdrx.select_dimension(x, y, block_length=66, **options).selected == 1


def test_a_long_series_trains_on_some_of_its_rows_with_or_without_threads(monkeypatch):
    noise = np.random.default_rng(0).standard_normal((7000, 5))
    *x, error = lfilter([0.44], [1, -0.9], noise, axis=0).T
    x, y = np.column_stack(x), x[0] + np.cos(2 * x[1]) + 0.5 * error
    fit_problem, sizes = heldout_dimension.fit_problem, []

    def watched(problem, *others):
        sizes.append(problem.n_rows)
        return fit_problem(problem, *others)

    monkeypatch.setattr(heldout_dimension, "fit_problem", watched)
    found = sdrx.select_dimension(x, y, method="mave")
    assert found.selected == 2 and max(sizes) < 2500
    monkeypatch.setattr(heldout_dimension, "in_threads", lambda f, items: list(map(f, items)))
    xr.testing.assert_allclose(sdrx.select_dimension(x, y, method="mave"), found)


def test_a_wide_y_limits_the_rows_that_are_held(monkeypatch):
    monkeypatch.setattr(refits, "_Y_VALUES", 40 * 1200)
    rng = np.random.default_rng(0)
    x = rng.standard_normal((3000, 3))
    y = x[:, :1] * rng.standard_normal(40) + rng.standard_normal((3000, 40))
    found = sdrx.select_dimension(x, y, method="mca", criterion="cv")
    assert found.selected == 1 and found.attrs["samples_used"] == 1200


@dataclass(frozen=True, kw_only=True)
class Unlucky(Method):
    """Gives the first features, but a search for one component ends beside the first."""

    name = "unlucky"

    def fit(self, problem):
        basis = np.eye(problem.p, problem.n_components)
        basis[-1, 0] += 0.5 * (problem.n_components == 1)
        return Estimate(basis=basis)


@pytest.mark.parametrize("criterion", [None, "cv"])
@pytest.mark.parametrize(("second", "dimension"), [(0, 1), (0.5, 2)])
def test_a_luckier_search_is_not_taken_for_a_further_component(criterion, second, dimension):
    x = np.random.default_rng(0).standard_normal((400, 6))
    x, y = x[:, :5], x[:, 0] + second * x[:, 1] + 0.3 * x[:, 5]
    found = sdrx.select_dimension(x, y, method=Unlucky(), criterion=criterion, n_components=2)
    assert found.score[2] < found.score[1] - 3 * found.standard_error[1]
    assert found.selected == dimension
