"""The command gives the library's answers, fails in one line, and damages nothing."""

import os
import shlex
import signal
import socket
import subprocess
from dataclasses import dataclass
from importlib.metadata import EntryPoint
from pathlib import Path
from typing import ClassVar, Literal

import dask
import numpy as np
import pandas as pd
import psutil
import pytest
import xarray as xr

import sdrx
from sdrx.cli import main
from sdrx.engine import batch, graphs
from sdrx.plugin import registry
from sdrx_plugins.linear.pca import PCA
from tests.cli.common import assert_refused, assert_saved, contents, run
from tests.engine.processes import BIN, end, until

rng = np.random.default_rng(6)
field = rng.standard_normal((240, 2, 3))
index = field[:, 0, 0] + field[:, 1, 2] ** 2 + 0.2 * rng.standard_normal(240)
DATA = xr.Dataset(
    {
        "sst": (("time", "lat", "lon"), field, {"units": "K"}),
        "wind": ("time", rng.standard_normal(240)),
        "index": ("time", index),
        "phase": ("time", np.where(index > 0.7, "warm", "cool").astype(object)),
        "trust": ("time", rng.integers(1, 4, 240)),
        "area": ("lat", [1.0, 3.0]),
    },
    {"time": pd.date_range("2000", periods=240), "lat": [0, 10], "lon": [1, 2, 3]},
)
FIT = "fit data.nc -x sst -y index -m sir -o model.nc"


@pytest.fixture(autouse=True)
def data(folder):
    DATA.to_netcdf("data.nc")


@pytest.mark.parametrize(
    "source",
    [
        "data.nc",
        "data.nc --chunks time=50,lon=-1",
        "store",
        "file://{here}/data.zarr",
        "'day*.nc'",
        "day11.nc 'day[0-9].nc' day10.nc",
        "'bare*.nc' --dim time",
        "sst.nc index.nc",
        "sst.nc --y-from reversed.nc",
        "'bare*.nc' --y-from 'bare*.nc' --dim time",
    ],
)
def test_every_form_of_input_gives_the_librarys_model(source, capsys):
    for name in ("store", "data.zarr"):
        DATA[["sst", "index"]].to_zarr(name, consolidated=False)
    for i in range(12 * ("day" in source or "bare" in source)):
        part = DATA.isel(time=slice(20 * i, 20 * i + 20))
        (part if "day" in source else part.drop_vars("time")).to_netcdf(
            f"day{i}.nc" if "day" in source else f"bare{i}.nc"
        )
    DATA.sst.to_netcdf("sst.nc")
    DATA["index"].to_netcdf("index.nc")
    DATA["index"][::-1].to_netcdf("reversed.nc")
    run(f"fit {source.format(here=Path.cwd())} -x sst -y index -m dr -o model.nc")
    assert_saved(sdrx.fit(DATA.sst, DATA["index"], method="dr"))
    assert capsys.readouterr() == ("", "")


def test_files_without_labels_are_taken_in_counting_order():
    for i in range(12):
        DATA.sst[20 * i : 20 * i + 20].drop_vars("time").to_netcdf(f"part{i}.nc")
    run(FIT)
    run("transform model.nc 'part*.nc' -o scores.nc")
    expected = sdrx.load("model.nc").transform(DATA.sst)
    np.testing.assert_allclose(xr.load_dataarray("scores.nc"), expected, atol=1e-12)


@pytest.mark.parametrize(
    ("words", "options"),
    [
        ("-m sir --slices 4 --n-components 1", {"slices": 4, "n_components": 1}),
        ("-m sir --slices=-1,0.5,2", {"slices": (-1, 0.5, 2)}),
        ("-m sir --option slices=[0,1] --seed 3", {"slices": [0, 1], "seed": 3}),
        ("-m sir --max_rank 4 --ridge 1e-1", {"max_rank": 4, "ridge": 0.1}),
        ("-m pfc --y-basis fourier --degree 2", {"y_basis": "fourier", "degree": 2}),
        ("-m pls --no-standardize --n-components auto", {"standardize": False}),
        ("-m sir --repeats trust", {"repeats": DATA.trust}),
        ("-m pls --blocks time.month", {"blocks": "time.month"}),
        ("-m pls --blocks trust", {"blocks": DATA.trust}),
        ("-m pls --no-blocks", {"blocks": False}),
        ("-m pca --feature-weight area", {"feature_weight": DATA.area}),
        ("-m dr --sample-weight trust --missing drop_samples", {"sample_weight": DATA.trust}),
    ],
)
def test_options_pass_through(words, options):
    run(f"fit {words} data.nc -x sst -y index -o model.zarr")
    expected = sdrx.fit(DATA.sst, DATA["index"], method=words.split()[1], **options)
    assert_saved(expected, "model.zarr")


def test_without_x_every_other_variable_is_a_predictor():
    DATA.drop_vars(["area", "phase"]).to_netcdf("some.nc")
    run("fit some.nc -y index -y wind --sample-weight trust --dim time -m pls -o model.nc")
    y = DATA[["index", "wind"]]
    assert_saved(sdrx.fit(DATA[["sst"]], y, method="pls", sample_weight=DATA.trust))


@dataclass(frozen=True, kw_only=True)
class Odd(PCA):
    """Options of every kind, 100% awkward."""

    name: ClassVar[str] = "odd"
    loud: bool = False
    penalty: Literal["none", "l1"] = "l1"
    tag: str = "5%"
    scale: float | None = 1.0
    workers: int = 1


@sdrx.plugin.hookimpl
def sdrx_methods():
    return [Odd]


def test_any_plugins_options_pass_through(monkeypatch, capsys):
    found = registry.Registry([EntryPoint("odd", __name__, "sdrx")])
    monkeypatch.setattr(registry.installed(), "find", found.find)
    words = "--loud --penalty none --tag 007 --scale none --option workers=3"
    run(f"fit data.nc -x sst --dim time -m odd -o model.nc {words}")
    expected = {"loud": True, "penalty": "none", "tag": "007", "scale": None, "workers": 3}
    assert expected.items() <= sdrx.load("model.nc").options.items()
    with pytest.raises(SystemExit):
        main(["fit", "-m", "odd", "--help"])
    assert "default: '5%'" in capsys.readouterr().out


def test_saved_statistics_are_added_and_fitted(capsys):
    for name, part in [("a.nc", slice(100)), ("b.nc", slice(100, None))]:
        sdrx.moments(DATA.sst[part], DATA["index"][part], methods=["sir"], slices=[0, 1]).save(name)
    run("fit '[ab].nc' -m sir --slices [0,1] -o model.nc")
    assert_saved(sdrx.fit(DATA.sst, DATA["index"], method="sir", slices=[0, 1]))
    run("show a.nc")
    assert "sdrx.Statistics" in capsys.readouterr().out
    assert_refused("transform a.nc data.nc -o s.nc", "holds statistics", capsys)


@pytest.mark.parametrize("output", ["out.nc", "out.zarr"])
@pytest.mark.parametrize(
    ("y", "result", "function"),
    [
        ("index", "scores", "transform"),
        ("index", "prediction", "predict"),
        ("phase", "prediction", "predict"),
        ("phase", "probability", "predict_proba"),
    ],
)
def test_transform_writes_the_librarys_result(y, result, function, output, monkeypatch, capsys):
    monkeypatch.setattr(batch, "SLAB_BYTES", 800)
    run(f"fit data.nc -x sst -x wind -y {y} -m sir --link linear -o model.nc")
    new = DATA.copy(deep=True).assign_coords(ship=("time", ["Endeavour"] * 240))
    new.sst[5, 0, 0] = np.nan
    new.to_netcdf("new.nc")
    for chunks in ("", "--chunks time=70"):  # the second replaces the first
        run(f"transform model.nc new.nc -o {output} --result {result} {chunks}")
        options = {"consolidated": False} if "zarr" in output else {}
        found = xr.load_dataset(output, **options)[result]
        expected = getattr(sdrx.load("model.nc"), function)(new[["sst", "wind"]])
        xr.testing.assert_allclose(found, expected if found.dtype == float else expected.fillna(""))
    assert capsys.readouterr() == ("", "")


def test_show_and_methods(capsys):
    run(FIT)
    run("show model.nc")
    assert capsys.readouterr().out == f"{sdrx.load('model.nc').summary()}\n"
    run("methods")
    listed = [line.split()[0] for line in capsys.readouterr().out.splitlines()]
    assert listed == list(sdrx.methods())
    run("methods pfc")
    assert "--y-basis  (default: 'polynomial')" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("line", "message", "status"),
    [
        ("", "required: COMMAND", 2),
        ("fit data.nc -m sir", "--output", 2),
        (f"{FIT} --slice 3", "Did you mean '--slices'", 2),
        (f"{FIT} --workers 0", "positive whole number", 2),
        (f"{FIT} --workers 1 --scheduler a", "not allowed with", 2),
        (f"{FIT} --chunks 10", "DIM=SIZE", 2),
        (f"{FIT} --option slices", "NAME=VALUE", 2),
        (f"{FIT} -m svae", "Did you mean 'save'", 1),
        (f"{FIT} --slices many", "slices must be", 1),
        (f"{FIT} --n-components 0", "--n-components must", 1),
        (f"{FIT} --missing drop", "drop_samples", 1),
        (f"{FIT} -x sts", "Did you mean 'sst'", 1),
        (f"{FIT} --sample-weight trsut", "Did you mean 'trust'", 1),
        (f"{FIT} --blocks trsut", "Did you mean 'trust'", 1),
        (f"{FIT} --blocks time.yaer", "Unknown name in --blocks", 1),
        (f"{FIT} --drop wnid", "Did you mean 'wind'", 1),
        (f"{FIT} --drop sst", "in --drop too", 1),
        (f"{FIT} --index time", "is for the columns", 1),
        (f"{FIT} -o model.csv", "not a table", 1),
        ("fit data.nc -x sst -m pca -o model.nc", "with --dim.", 1),
        (f"{FIT} --chunks tmie=5", "Did you mean 'time'", 1),
        (f"{FIT} --chunks time=5 --dim tmie", "Did you mean 'time'", 1),
        (f"{FIT} --y-from 'no*.nc'", "No file or folder matches no*.nc", 1),
        (f"{FIT} -o absent/model.nc", "does not exist", 1),
        (f"{FIT} -o data.nc", "left alone", 1),
        (f"{FIT} -o notes.md", "left alone", 1),
        (f"{FIT} -o .", "left alone", 1),
        ("fit data.nc -x sst -m sir -o model.nc", "needs a response", 1),
        ("fit data.nc data.nc -m pca -o model.nc", "given twice", 1),
        ("fit notes.md -m pca -o model.nc", "neither NetCDF nor Zarr", 1),
        ("fit model.nc -m pca -o other.nc", "is a model", 1),
        ("transform model.nc data.nc -o model.nc", "left alone", 1),
        ("transform model.nc data.nc -o data.nc", "left alone", 1),
        ("transform model.nc data.nc -o s.nc -x wind", "lacks the dimension", 1),
        ("transform model.nc data.nc -o s.nc --result prediction", "--link linear", 1),
        ("transform model.nc data.nc -o s.nc --level 0.5", "--result interval", 1),
        ("show data.nc", "not a model", 1),
        ("show absent.nc", "no file or folder", 1),
    ],
)
def test_a_mistake_is_one_line_before_any_pass(line, message, status, capsys, monkeypatch):
    sdrx.fit(DATA.sst, DATA["index"], method="sir").save("model.nc")
    Path("notes.md").write_text("mine")
    monkeypatch.setattr(sdrx.engine, "reduce", lambda _: pytest.fail("data was read"))
    assert_refused(line, message, capsys, status)


@pytest.mark.parametrize(
    ("second", "message"),
    [
        (DATA.sst[100:].assign_attrs(units="degC"), "units 'K' in one input and 'degC'"),
        (DATA.sst[100:].assign_coords(lat=[0, 11]), "do not fit together"),
        (DATA.sst[90:], "do not fit together"),
        (DATA.sst[99:], "time"),
    ],
)
def test_files_that_do_not_belong_together_are_refused(second, message, capsys):
    DATA.sst[:100].to_netcdf("a.nc")
    second.to_netcdf("b.nc")
    assert_refused("fit a.nc b.nc --dim time -m pca -o model.nc", message, capsys)


@pytest.mark.parametrize("output", ["out.nc", "out.zarr"])
def test_a_failure_halfway_through_a_write_leaves_the_earlier_output(output, capsys, monkeypatch):
    run(FIT)
    run(line := f"transform model.nc data.nc -o {output} --chunks time=20")
    monkeypatch.setattr(batch, "SLAB_BYTES", 800)
    calls, project = iter(range(8)), graphs._project_chunk

    def failing(*args):
        if next(calls, None) is None:
            raise RuntimeError("the disk\nis gone")
        return project(*args)

    monkeypatch.setattr(graphs, "_project_chunk", failing)
    assert_refused(line, "RuntimeError: the disk is gone", capsys)


@pytest.mark.filterwarnings("default::sdrx.SDRWarning")
def test_warnings_logs_and_bars_go_to_standard_error(capsys):
    run("fit data.nc -x sst -y index -m save --slices 60 -o m.nc --chunks time=120 -v --progress")
    out, err = capsys.readouterr()
    assert not out and "100%|" in err
    assert "sdrx: warning: The assumptions of save" in err and "over 2 chunks" in err


def test_a_signal_that_lands_in_a_finaliser_is_not_lost(capsys, monkeypatch):
    class Garbage:
        def __del__(self):
            signal.raise_signal(signal.SIGTERM)

    def endless(_):
        Garbage()
        until(lambda: False, 20)

    monkeypatch.setattr(sdrx.engine, "reduce", endless)
    assert_refused(FIT, "Stopped by SIGTERM", capsys, 143)


def test_a_scheduler_that_does_not_answer(capsys):
    with socket.socket() as silent, dask.config.set({"distributed.comm.timeouts.connect": "0.3s"}):
        silent.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{silent.getsockname()[1]}"
        assert_refused(f"{FIT} --scheduler {address}", address, capsys)


def test_y_is_never_a_predictor(capsys):
    assert_refused("fit data.nc -x index -y index -m ols -o model.nc", "predict itself", capsys)
    DATA[["sst", "index"]].to_netcdf("both.nc")
    DATA["index"].to_netcdf("copy.nc")
    run("fit both.nc -y index --y-from copy.nc -m ols -o model.nc")
    assert_saved(sdrx.fit(DATA[["sst"]], DATA["index"], method="ols"))


def test_a_forecast_that_has_the_name_of_y_is_a_predictor():
    DATA[["sst", "index"]].to_netcdf("forecast.nc")
    (observed := DATA["index"] + DATA.wind).rename("index").to_netcdf("observed.nc")
    run("fit forecast.nc -y index --y-from observed.nc -m ols -o model.nc")
    assert_saved(sdrx.fit(DATA[["sst", "index"]], observed, method="ols"))


@pytest.mark.parametrize("output", ["a.nc", "link.nc", "hard.nc", "./b.nc"])
def test_an_input_is_never_the_output(output, capsys):
    for name in ("a.nc", "b.nc"):
        sdrx.moments(DATA.sst, DATA["index"], methods=["sir"]).save(name)
    Path("link.nc").symlink_to("a.nc")
    Path("hard.nc").hardlink_to("a.nc")
    assert_refused(f"fit a.nc b.nc -m sir -o {output}", "would change the input", capsys)


def test_a_read_only_model_and_a_locked_input(capsys):
    fcntl = pytest.importorskip("fcntl")
    run(FIT)
    with open("data.nc", "rb") as held:
        fcntl.flock(held, fcntl.LOCK_EX)
        assert_refused(FIT, "is locked", capsys)
    Path("model.nc").chmod(0o444)
    assert_refused(FIT, "read-only", capsys)


def test_names_never_steer_the_terminal(capsys):
    table = pd.DataFrame(field[:, 0], columns=["\x1b[2Ja", "b\a", "c"])
    sdrx.fit(table, method="pca").save("model.nc")
    sdrx.moments(table, methods=["pca"]).save("sums.nc")
    table.to_csv("names.csv", index=False)
    for line in ("show model.nc", "show sums.nc", "fit names.csv -y z -m sir -o model.nc"):
        main(line.split())
        text = "".join(capsys.readouterr())
        assert text.replace("\n", "").isprintable() and "[2Ja" in text


def test_transform_takes_a_file_for_each_step():
    run(FIT)
    for step in range(3):
        DATA.sst[step].to_netcdf(f"step{step}.nc")
    run("transform model.nc 'step*.nc' --dim time -o scores.nc")
    expected = sdrx.load("model.nc").transform(DATA.sst[:3])
    xr.testing.assert_allclose(xr.load_dataarray("scores.nc"), expected)


def test_fit_and_transform_on_a_scheduler(_cluster, capsys):
    where = f"--chunks time=60 --scheduler {_cluster.scheduler_address}"
    earlier = _cluster.scheduler.n_tasks
    run(f"{FIT} {where}")
    fitted = _cluster.scheduler.n_tasks
    run(f"transform model.nc data.nc -o scores.nc {where}")
    assert earlier < fitted < _cluster.scheduler.n_tasks
    assert_saved(expected := sdrx.fit(DATA.sst, DATA["index"], method="sir"))
    xr.testing.assert_allclose(xr.load_dataarray("scores.nc"), expected.transform(DATA.sst))


def test_local_workers_listen_on_loopback_and_ctrl_c_ends_them_and_the_write():
    xr.DataArray(np.ones((4000, 6)), dims=("case", "band"), name="x").to_netcdf("long.nc")
    sdrx.fit(
        xr.DataArray(field.reshape(-1, 6), dims=("case", "band")), method="pca", dim="case"
    ).save("model.nc")
    run("transform model.nc long.nc -o scores.zarr")
    before = contents()
    process = subprocess.Popen(
        [
            BIN / "sdrx",
            *shlex.split("transform model.nc long.nc -o scores.zarr --chunks case=2"),
            "--workers=1",
        ],
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    try:
        until(lambda: any(Path().glob(".sdrx-*/new/scores")) or process.poll() is not None)
        family = [parent := psutil.Process(process.pid), *parent.children(recursive=True)]
        sockets = [link for member in family for link in member.net_connections()]
        os.killpg(process.pid, signal.SIGINT)  # as a terminal does
        assert process.communicate(timeout=60)[1] == "sdrx: error: Stopped by SIGINT.\n"
    finally:
        end(process)
    assert process.returncode == 130 and contents() == before
    assert {link.laddr.ip for link in sockets if link.status == "LISTEN"} == {"127.0.0.1"}
    left = psutil.wait_procs(family[1:], timeout=3)[1]
    assert all(member.status() == psutil.STATUS_ZOMBIE for member in left)


def test_a_reader_that_stops_early_is_no_error():
    reader, writer = os.pipe()
    os.close(reader)
    done = subprocess.run([BIN / "sdrx", "methods"], stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert (done.returncode, done.stderr) == (0, b"")
