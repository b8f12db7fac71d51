"""The scripts in docs/examples run as a user runs them, and their results are sensible."""

import re
import runpy
import sys
from pathlib import Path

import matplotlib
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from matplotlib.image import imread

import sdrx

EXAMPLES = Path(__file__).parents[1] / "docs" / "examples"


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """Runs a script into a new folder, and gives that, what it printed, and its model."""

    def run(name):
        matplotlib.use("agg")
        folder, script = tmp_path / "new" / name, str(EXAMPLES / f"{name}.py")
        monkeypatch.setattr(sys, "argv", [script, str(folder)])
        runpy.run_path(script, run_name="__main__")
        printed, model = capsys.readouterr().out, sdrx.load(folder / f"{name}.nc")
        assert model.summary() in printed
        colour = np.ptp(imread(folder / f"{name}.png")[..., :3], axis=-1)
        assert (colour > 0.2).mean() > 0.005
        return folder, printed, model

    return run


def test_digits(run):
    _, printed, model = run("digits")
    assert float(re.search(r"Held-out accuracy.*: (\S+)", printed)[1]) > 0.95
    assert dict(model.patterns.sizes) == {"row": 8, "column": 8, "component": 9}


def test_climate(run):
    folder, _, model = run("climate")
    skill, terciles = xr.load_dataset(folder / "skill.nc"), pd.read_csv(folder / "terciles.csv")
    assert (skill.model > skill.persistence + 0.1).sel(lead=[6, 9]).all()
    # The central Pacific is predictable, and Australia is land.
    assert skill.by_cell.sel(lat=0, lon=190) > 0.5
    assert skill.by_cell.sel(lat=-25, lon=135).isnull()
    np.testing.assert_allclose(terciles.happened, terciles.probability, atol=0.08)
    assert model.patterns.dims == ("lead", "lag", "lat", "lon", "component")


def test_table(run):
    folder, _, model = run("table")
    table = pd.read_csv(folder / "predictions.csv")
    assert model.n_components == 1 and model.n_samples == table.progression.count() == 397
    assert table.predicted.notna().all() and table.predicted.corr(table.progression) > 0.65
    # As in a linear regression on these data, body mass and blood pressure matter, and age not.
    p = pd.read_csv(folder / "tests.csv", index_col=0).p_value
    assert len(p) == 10 and "sex" in p and p.idxmin() == "bmi" and p["bp"] < 0.05 < p["age"]
