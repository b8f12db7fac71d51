"""Members that share one y are not independent samples. Here y is pure noise."""

import numpy as np
import pytest
import xarray as xr

import sdrx


def ensemble(name, seed=0, spread=0.5):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(60, 1, 8)) + spread * rng.normal(size=(60, 10, 8))
    x, y = xr.DataArray(x, dims=(name, "member", "f")), xr.DataArray(rng.normal(size=60), dims=name)
    return (x if seed % 2 else x.transpose("member", ...)), y


@pytest.mark.parametrize("name", ["time", "case"])
def test_no_direction_and_few_predictors_are_found(name):
    options = {"method": "sir", "dim": [name, "member"]}
    cases = [ensemble(name, seed) for seed in range(4)]
    assert [sdrx.select_dimension(*case, **options).selected for case in cases] == [0] * 4
    assert np.mean([sdrx.predictor_tests(*case, **options).p_value < 0.05 for case in cases]) < 0.2
    assert sum(sdrx.select_dimension(*c, criterion="chi2", **options).selected for c in cases) == 0


@pytest.mark.parametrize("seed", [0, 1])
def test_folds_keep_a_case_whole(seed):
    x, y = ensemble("case", seed, spread=0.05)
    found = sdrx.cross_validate(x, y, method="sir", n_components=2, dim=["case", "member"])
    assert found.pooled_score.item() < 0.1
