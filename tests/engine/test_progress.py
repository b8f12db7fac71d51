import logging
import re
import sys
import time
import types

import dask.array as da
import numpy as np
import pytest
from dask.callbacks import Callback

import sdrx
from sdrx import engine
from sdrx.engine import progress, scheduler

X = np.random.default_rng(3).standard_normal((400, 4))
Y = X[:, 0] ** 2 + X[:, 1]


@pytest.fixture
def every_update(monkeypatch):
    monkeypatch.setattr(progress, "_ON_SCREEN", 0)
    monkeypatch.setattr(progress, "_IN_FILE", 0)


def percentages(text, number=1):
    return [int(found) for found in re.findall(rf"pass {number} +(\d+)%", text)]


@pytest.mark.parametrize(
    ("place", "long", "asked", "shown"),
    [
        ("terminal", True, None, True),
        ("notebook", True, None, True),
        ("file", True, None, False),
        ("terminal", False, None, False),
        ("terminal", True, False, False),
        ("file", False, True, True),
    ],
)
def test_when_a_bar_shows(place, long, asked, shown, capsys, monkeypatch):
    monkeypatch.setattr(progress, "DELAY", 0 if long else 1e6)
    monkeypatch.setattr(sys.stderr, "isatty", lambda: place == "terminal")
    if place == "notebook":
        ipython = types.SimpleNamespace(get_ipython=lambda: types.SimpleNamespace(kernel=1))
        monkeypatch.setitem(sys.modules, "IPython", ipython)
    sdrx.fit(X, Y, method="sir", progress=asked)
    out, err = capsys.readouterr()
    assert not out
    assert re.search(r"sir .*pass \d+ 100%.*\n$", err) if shown else not err


@pytest.mark.parametrize("x", [X, da.from_array(X, (20, 4))], ids=["in memory", "threads"])
def test_the_bar_moves_within_a_pass(x, capsys, every_update):
    with engine.reporting("job", True):
        engine.reduce([(engine.Task(function=lambda blocks, _: 1, sample_axes=1, values=20), [x])])
    shown = percentages(capsys.readouterr().err)
    assert shown[0] == 0 and shown[-1] == 100 and len(set(shown)) > 10


def test_the_bar_moves_on_a_cluster(client, capsys, every_update, monkeypatch):
    monkeypatch.setattr(scheduler, "_POLL", 0.02)
    x = da.from_array(X, (20, 4)).map_blocks(lambda c: time.sleep(0.05) or c, meta=X[:0])
    sdrx.fit(x, method="pca", progress=True)
    shown = percentages(capsys.readouterr().err)
    assert shown[-1] == 100 and len({share for share in shown if 0 < share < 100}) >= 2


def test_loops_nest_and_inner_calls_share_the_bar(capsys, every_update):
    with engine.reporting("job", True):
        for _ in engine.iterations(range(2), "fold"):
            for step in engine.iterations(iter(range(9))):
                sdrx.fit(X, method="pca")
                if step == 1:
                    break
    err = capsys.readouterr().err
    assert "fold 2/2, iteration 2, pass 4" in err
    assert "iteration 3" not in err and "pca" not in err and err.count("\n") == 1


def test_an_error_ends_the_bar_where_it_was(capsys):
    with pytest.raises(sdrx.InputError):
        sdrx.fit(np.where(X > 2, np.inf, X), method="pca", progress=True)
    err = capsys.readouterr().err
    assert err.endswith("\n") and "100%" not in err


def test_the_users_own_dask_callbacks_still_run():
    tasks = []
    with Callback(posttask=lambda key, *_: tasks.append(key)):
        sdrx.fit(da.from_array(X, (40, 4)), method="pca", progress=True)
    assert len(tasks) >= 10


def test_passes_are_logged(caplog):
    with caplog.at_level(logging.INFO, "sdrx"):
        sdrx.fit(da.from_array(X, (40, 4)), method="pca")
    first, last = caplog.messages
    assert first.startswith("pca: pass 1 over 10 chunks took") and last.endswith("passes: 1")
