"""Graphical regression against its steps, carried out on the rows."""

import itertools

import numpy as np
import pandas as pd
import pytest
from scipy import linalg

import sdrx
from sdrx_plugins.inverse import graphical, graphical_permutation
from sdrx_plugins.inverse.graphical_permutation import PermutationTest
from tests.plugins.definitions import cov, dr_matrix, slices_of
from tests.reference.acceptance import draw, largest_sine
from tests.support import Counted, assert_same_scores


def fit(x, y, **options):
    return sdrx.fit(x, y, method="graphical", **options)


def pair_score(u, slices, pair):
    """The score, the direction to discard, z and W."""
    w = linalg.inv(linalg.sqrtm(cov(u)))
    z, plane = (u - u.mean(axis=0)) @ w, linalg.orth(w.T[:, pair])
    values, vectors = np.linalg.eigh(plane.T @ dr_matrix(z, slices) @ plane)
    return values[0], plane @ vectors[:, 0], z, w


def p_value(kept, dropped, slices, rng):
    """Permute the dropped coordinates together until 10 draws reach their largest eigenvalue."""

    def statistic(loose):
        z = np.linalg.qr(np.c_[np.ones(len(kept)), kept, loose])[0][:, 1:] * np.sqrt(len(kept))
        return np.linalg.eigvalsh(dr_matrix(z, slices)[kept.shape[1] :, kept.shape[1] :])[-1]

    observed, reached = statistic(dropped), []
    while sum(reached) < 10 and len(reached) < 199:
        reached.append(statistic(rng.permutation(dropped)) >= observed)
    return np.mean(reached) if sum(reached) == 10 else (1 + sum(reached)) / 200


def test_the_steps_are_their_definition(monkeypatch):
    tests = []
    monkeypatch.setattr(
        graphical, "PermutationTest", lambda *a: tests.append(PermutationTest(*a)) or tests[0]
    )
    x, y, _ = draw("M4", n=150, p=4)
    x = x @ (np.eye(4) + np.triu(np.full((4, 4), 0.5), 2)) * [1, 10, 0.1, 3]
    model = fit(x, y, slices=3)
    # With the rows in the plugin's order, the same generator gives the same permutations.
    rows, rng, dropped = tests[0].rows.row, np.random.default_rng(0), np.empty((150, 0))
    u, slices = x[rows] / x.std(axis=0), slices_of(y[rows], 3)
    for step in (model.details.sel(step=k) for k in model.details.step):
        pairs = map(list, itertools.combinations(range(u.shape[1]), 2))
        pair = min(pairs, key=lambda pair: pair_score(u, slices, pair)[0])
        score, v, z, w = pair_score(u, slices, pair)
        dropped, back = np.c_[dropped, z @ v], linalg.inv(w)
        assert step.score.item() == pytest.approx(score, rel=1e-8)
        assert step.p_value.item() == p_value(z @ linalg.null_space(v[None]), dropped, slices, rng)
        g = (back.T @ v)[pair]
        merged = u[:, pair] @ [g[1], -g[0]]
        ours = u[:, pair] @ [step.first_weight.item(), step.second_weight.item()]
        np.testing.assert_allclose(abs(ours), abs(merged) / merged.std(), atol=1e-8)
        assert step.merged == (step.p_value > 0.05)
        if step.merged:
            u[:, pair[0]] = ours
            u = np.delete(u, pair[1], axis=1)
    assert model.details.n_predictors == u.shape[1] == 2
    assert sdrx.subspace_distance(model.transform(x[rows]).values, u - u.mean(axis=0)) < 1e-8


@pytest.mark.parametrize(("name", "limit"), [("M1", 0.15), ("M3", 0.2), ("M4", 0.25), ("M6", 0.25)])
def test_merging_reaches_the_dimension(name, limit):
    reached = 0
    for x, y, truth in (draw(name, seed) for seed in range(10)):
        model = fit(x, y, n_components=truth.shape[1])
        reached += model.details.n_predictors.item() == truth.shape[1]
        assert largest_sine(model, truth) < limit
    assert reached >= 8


@pytest.mark.parametrize("case", ["all rows", "a sample", "counts", "fractions"])
def test_the_permutation_test_holds_its_level(case, monkeypatch):
    if case == "a sample":
        monkeypatch.setattr(graphical_permutation, "ROWS", 150)
    p_values = []
    for seed in range(100):
        x, y, _ = draw("M1", seed, n=600, p=2)
        weight = np.random.default_rng(seed).uniform(0.2, 2, 600) if case == "fractions" else None
        if case == "counts":
            x = np.round(x * 2)
            y = np.round(x[:, 0] / 2 + np.random.default_rng(seed + 500).standard_normal(600))
            cells, weight = np.unique(np.c_[x, y], axis=0, return_counts=True)
            x, y = cells[:, :2], cells[:, 2]
        given = {"repeats" if case == "counts" else "sample_weight": weight}
        p_values.append(fit(x, y, **given).details.p_value.item())
    assert np.mean(np.array(p_values) <= 0.05) < 0.1
    assert 0.4 < np.mean(p_values) < 0.7


def test_where_merging_stalls_the_components_are_still_right():
    x, y, truth = draw("M4", n=2000, p=4)
    mixing = np.array([[1, 0, 1, 1], [0, 1, 1, -1], [0, 0, 1, 0], [0, 0, 0, 1.0]])
    x = x @ np.linalg.inv(mixing.T)
    model = fit(x, y)
    assert model.details.n_predictors == 4
    assert "stopped at 4 of 4 predictors" in model.summary()
    assert "leading 2 of directional regression" in model.summary()
    assert largest_sine(model, mixing.T @ truth) < 0.15


def test_more_components_undo_the_last_merges():
    x, y, _ = draw("M1", p=4)
    every = fit(x, y, n_components=4)
    assert "from 4 predictors to 1" in every.summary()
    assert "past the first 1" in every.summary()
    assert_same_scores(fit(x, y, n_components=1).transform(x), every.transform(x)[:, :1])
    # Three components span the predictors after one merge, and two of those are features.
    scores, first = every.transform(x).values[:, :3], every.details.sel(step=1)
    explained = (cov(x, scores) ** 2).sum(axis=1) / x.var(axis=0)
    assert np.isclose(explained, 1).sum() == 2
    assert first.merged


def test_steps_name_the_features_and_survive_saving(tmp_path):
    x, y, _ = draw("M4", n=1000, p=3)
    table = pd.DataFrame({"fixed": 1.0, "a/<b>": x[:, 0], "b": x[:, 1] + x[:, 2], "c": x[:, 2]})
    model = fit(table.assign(total=table.b + table.c), y)
    model.save(tmp_path / "model.nc")
    details = sdrx.load(tmp_path / "model.nc").details
    b, c = (name for name in (details.first[0].item(), details.second[0].item()))
    assert ("b" in b, "c" in c, details.second[1].item()) == (True, True, "step 1")
    assert "a/<b>" in details.members[0].item()
    assert details.members[1].item() == f"{b}, {c}"
    assert details.merged.values.tolist() == [True, False]
    assert "total" in model.summary().split("Left out")[1]
    assert_same_scores(
        fit(table, y).transform(table), model.transform(table.assign(total=table.b + table.c))
    )


def test_one_predictor(tmp_path):
    x, y, _ = draw("M1", p=1)
    fit(x, y).save(tmp_path / "model.nc")
    model = sdrx.load(tmp_path / "model.nc")
    assert model.details.sizes["step"] == 0
    assert_same_scores((x - x.mean()) / x.std(), model.transform(x))


def test_large_data_is_scored_on_every_row_in_two_passes(out_of_core):
    x, y, truth = draw("M4", n=60_000)
    counted = Counted(x)
    model = fit(counted.chunked((25_000, 6)), y)
    assert counted.reads == 2
    assert largest_sine(model, truth) < 0.03
    assert "permutations 4000 rows" in model.summary()
    assert_same_scores(fit(x, y).transform(x), model.transform(x))


@pytest.mark.parametrize(
    ("shape", "options", "message"),
    [
        ((20, 40), {}, "more samples than"),
        ((400, 6), {"max_rank": 3}, "works on the features themselves"),
        ((400, 6), {"ridge": 0.1}, "reduced or regularised"),
        ((40, 20), {}, "ridge=0"),
        ((600, 101), {}, "at most 100"),
        ((400, 6), {"level": 1}, "level"),
    ],
)
def test_refusals(shape, options, message):
    x, y, _ = draw("M1", 0, *shape)
    with pytest.raises(sdrx.InputError, match=message):
        fit(x, y, **options)
