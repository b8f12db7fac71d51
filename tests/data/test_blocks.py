"""Which rows are found to belong together, against what theory says that they are worth."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy.ndimage import gaussian_filter
from scipy.signal import lfilter

from sdrx.data.blocks import in_groups
from sdrx.inference.setup import prepared
from tests.inference.simulation import draw, unrelated


def blocks_of(x, y, dim=None, **options):
    with prepared(x, y, "ols", {"dim": dim, "ridge": 1.0, **options}, None, None) as (problem, *_):
        return problem.blocks


def red(seed, shape, rho):
    return lfilter([1], [1, -rho], np.random.default_rng(seed).standard_normal(shape), axis=0)


@pytest.mark.parametrize(
    ("rho", "n", "p"), [(0.8, 300, 5), (0.95, 400, 5), (0.95, 200, 300), (0.998, 100_000, 2)]
)
@pytest.mark.parametrize("slope", [0, 2])
def test_red_noise_is_worth_what_bartlett_says(rho, n, p, slope):
    series = [red(seed, (n, p + 1), rho) for seed in range(5 if n < 1000 else 1)]
    found = [blocks_of(each[:, :p], slope * each[:, 0] + each[:, p]) for each in series]
    assert {blocks.kind for blocks in found} == {"stretches"}
    expected = (1 + rho**2) / (1 - rho**2)
    assert np.median([blocks.inflation for blocks in found]) == pytest.approx(expected, rel=0.3)


def test_white_noise_in_y_makes_each_step_count():
    x = red(0, (400, 8), 0.9)
    assert blocks_of(x, x.sum(axis=1) + np.random.default_rng(1).normal(size=400)).inflation < 1.3


def test_a_fast_cycle_is_not_taken_for_a_slow_one():
    cycle = np.sin(np.arange(25 * 4096) * 2 * np.pi / 24)[:, None]
    values = cycle + np.random.default_rng(0).standard_normal((len(cycle), 3))
    assert blocks_of(values[:, :2], values[:, 2]).inflation < 5


@pytest.mark.parametrize(("side", "sigma"), [(60, 2), (240, 10)])
def test_smooth_maps_are_tiles(side, sigma):
    noise = np.random.default_rng(0).standard_normal((side, side, 4))
    maps = xr.DataArray(gaussian_filter(noise, (sigma, sigma, 0)), dims=("a", "b", "band"))
    found = blocks_of(maps[..., :3], maps[..., 3], ["a", "b"])
    assert found.kind == "tiles"
    assert found.inflation == pytest.approx(2 * np.pi * sigma**2, rel=0.35)


def test_members_and_copies_count_once():
    x, y, dim = unrelated("members", 0)
    assert blocks_of(x, y, dim).inflation == pytest.approx(8)
    order = np.random.default_rng(0).permutation(240)
    flat = blocks_of(x.values.reshape(240, -1)[order], y.values.repeat(8)[order])
    assert (flat.kind, flat.inflation) == ("groups", pytest.approx(8))
    copies = blocks_of(x.values[:, 0].repeat(3, axis=0), (y.values > 0).repeat(3))
    assert (copies.kind, copies.inflation) == ("groups", pytest.approx(3))


@pytest.mark.parametrize("spelled", [False, True])
def test_answers_that_go_together_are_no_copies(spelled):
    """Independent people, each of whom votes with one of two parties nine times in ten."""
    random = np.random.default_rng(0)
    party = random.random(1000) < 0.5
    votes = party[:, None] ^ (random.random((1000, 12)) < 0.1)
    table = pd.DataFrame(np.where(votes, "yes", "no") if spelled else 1.0 * votes).add_prefix("x")
    assert table.duplicated().mean() > 0.5
    assert blocks_of(table, party).inflation < 1.2
    assert blocks_of(pd.concat([table] * 3, ignore_index=True), np.tile(party, 3)).inflation >= 3


@pytest.mark.parametrize("keys", [[], ["y"], ["a"], ["kind"], ["kind", "a"], ["kind", "a", "b"]])
@pytest.mark.parametrize("digits", [1, 8])
def test_a_table_is_independent_however_it_is_sorted(keys, digits):
    x, y = draw("linear", 0, n=400, p=4)
    table = pd.DataFrame(x, columns=list("abcd")).assign(kind=x[:, 0] // 1, y=y.round(digits))
    assert blocks_of(table.sort_values(keys).reset_index(drop=True), "y").kind == "rows"


def test_independent_rows_are_seldom_taken_for_a_series():
    values = np.random.default_rng(0).standard_normal((60, 40, 6))
    assert sum(blocks_of(each[:, :5], each[:, 5]).kind != "rows" for each in values) <= 1


def test_shuffles_keep_neighbours_and_groups_together():
    x, y, dim = unrelated("map", 0)
    row, rng = np.arange(36 * 36), np.random.default_rng(0)
    places = np.divmod(next(blocks_of(x, y, dim).shuffles(row, rng)).reshape(36, 36), 36)
    assert all(np.abs(np.diff(place, axis=k)).max() <= 1 for place in places for k in (0, 1))
    group = np.repeat(np.arange(6), np.arange(1, 7))
    moved = group[next(in_groups(row[:21], group, 21).shuffles(row[:21], rng))]
    assert len(set(zip(group, moved, strict=True))) == len(set(moved)) == 6
