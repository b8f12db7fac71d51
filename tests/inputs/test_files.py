"""Chunks, files that are read lazily, and saving and loading."""

import os
import subprocess
import sys
import tracemalloc
from pathlib import Path

import dask.array as da
import netCDF4
import numpy as np
import pandas as pd
import pytest
import xarray as xr

import sdrx
from sdrx.data import labelled, storage
from tests.inputs.common import FIELD, INDEX, X, Y, assert_as_clean, each, fit

FORMATS = pytest.mark.parametrize("name", ["model.nc", "model.zarr"])


@each(moments=True)
def test_chunks_of_one_row(method):
    x, y = X[:40], Y[:40]
    lazy = fit(method, da.from_array(x, chunks=(1, 4)), da.from_array(y, chunks=7))
    np.testing.assert_allclose(lazy.basis, fit(method, x, y).basis, atol=1e-6)


@each(moments=True)
def test_a_y_too_large_to_gather(method, out_of_core):
    assert_as_clean(method, da.from_array(X, chunks=(70, 2)), da.from_array(Y, chunks=110))


def test_unknown_chunk_sizes():
    x = da.from_array(X, chunks=100)
    with pytest.raises(sdrx.InputError, match="compute_chunk_sizes"):
        fit("pca", x[x[:, 0] > 0], None)
    fixed = x[x[:, 0] > 0].compute_chunk_sizes()
    assert sdrx.subspace_distance(fit("pca", fixed, None), fit("pca", X[X[:, 0] > 0], None)) < 1e-9


@pytest.mark.parametrize("shape", [(200_000, 20), (40, 100_000)])
def test_a_file_opened_without_chunks_is_read_in_pieces(shape, tmp_path, monkeypatch):
    monkeypatch.setattr(labelled, "_PIECE_BYTES", 2**20)
    values = np.random.default_rng(0).standard_normal(shape)
    xr.DataArray(values, dims=("t", "f")).to_netcdf(tmp_path / "x.nc")
    expected = sdrx.fit(values, method="pca", n_components=1)
    fit("pca", da.from_array(X), None)
    with xr.open_dataarray(tmp_path / "x.nc") as x:
        tracemalloc.start()
        model = x.sdr.fit(method="pca", dim="t", n_components=1)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert peak < 0.6 * values.nbytes
        assert model.transform(x).chunks is not None
    assert sdrx.subspace_distance(model, expected) < 1e-8


def test_outputs_inherit_no_packing(tmp_path):
    packing = {"dtype": "int16", "scale_factor": 0.5, "_FillValue": -1000}
    data = xr.Dataset({"x": FIELD * 100, "y": INDEX})
    data.to_netcdf(tmp_path / "in.nc", encoding={"x": packing, "y": packing, "lon": packing})
    with xr.open_dataset(tmp_path / "in.nc") as packed:
        model = packed.x.sdr.fit(packed.y, method="pls")
        scores = model.transform(packed.x)
        outputs = [
            model.patterns,
            model.mean,
            model.predict(packed.x),
            model.inverse_transform(scores),
        ]
        for output in [*outputs, scores]:
            assert not output.encoding
            output.to_netcdf(tmp_path / "out.nc")
            xr.testing.assert_equal(xr.load_dataarray(tmp_path / "out.nc"), output)


@FORMATS
def test_saving_replaces_a_model(name, tmp_path):
    for method in ("sir", "pls"):
        fit(method).save(tmp_path / name)
        assert sdrx.load(tmp_path / name).method == method
    assert os.listdir(tmp_path) == [name]


@FORMATS
@pytest.mark.parametrize("step", ["write", "move"])
def test_a_failed_save_leaves_the_old_model(name, step, tmp_path, monkeypatch):
    fit("sir").save(tmp_path / name)
    owner, writer = (xr.Dataset, "to_zarr") if "zarr" in name else (storage, "_netcdf")
    write, move = getattr(owner, writer), os.replace

    def half_write(first, second, **options):
        if second == "r":
            return write(first, second, **options)
        if "zarr" in name:
            write(first[list(first)[:1]], second, **options)
        else:
            first.write_bytes(b"\x89HDF")
        raise OSError("disk full")

    def half_move(source, target):
        if Path(source).name == "new":
            raise OSError("disk full")
        move(source, target)

    with monkeypatch.context() as patch, pytest.raises(OSError, match="disk full"):
        patch.setattr(
            *((owner, writer, half_write) if step == "write" else (os, "replace", half_move))
        )
        fit("pls").save(tmp_path / name)
    assert sdrx.load(tmp_path / name).method == "sir"
    assert os.listdir(tmp_path) == [name]


def test_saving_never_destroys_something_else(tmp_path):
    (tmp_path / "folder.zarr").mkdir()
    fit("sir").save(tmp_path / "model.zarr")
    for folder in ("folder.zarr", "model.zarr"):
        (tmp_path / folder / "thesis.txt").write_text("draft")
    FIELD.to_zarr(tmp_path / "data.zarr", consolidated=False)
    FIELD.to_netcdf(tmp_path / "data.nc")
    before = {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}
    for name in ("folder.zarr", "model.zarr", "data.zarr", "data.nc", "folder.zarr/thesis.txt"):
        with pytest.raises(sdrx.InputError, match="left alone"):
            fit("pls").save(tmp_path / name)
    assert before == {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}


def test_loading_says_what_is_wrong(tmp_path):
    fit("sir").save(path := tmp_path / "m.nc")
    (tmp_path / "cut.nc").write_bytes(path.read_bytes()[:4000])
    (tmp_path / "text.nc").write_text("hello")
    FIELD.to_netcdf(tmp_path / "data.nc")
    with netCDF4.Dataset(path, "a") as file:
        file.sdrx_format = storage.FORMAT_VERSION + 1
    fit("sir").save(tmp_path / "cut.zarr")
    (tmp_path / "cut.zarr" / "weights" / "c" / "0" / "0").unlink()
    for name, message in (
        ("cut.nc", "truncated"),
        ("cut.zarr", "truncated"),
        ("text.nc", "not a model"),
        ("data.nc", "not a model"),
        (".", "not a model"),
        ("m.nc", "newer"),
    ):
        with pytest.raises(sdrx.InputError, match=message):
            sdrx.load(tmp_path / name)
    with pytest.raises(FileNotFoundError):
        sdrx.load(tmp_path / "absent.nc")


def test_loading_imports_no_plugin(tmp_path):
    fit("cume").save(tmp_path / "m.nc")
    code = (
        "import sys, sdrx; m = sdrx.load(sys.argv[1]); m.transform([[0.0] * 6]); m.summary(); "
        "assert not {'sdrx_cume', 'sdrx_plugins'} & set(sys.modules); print(m.method)"
    )
    done = subprocess.run([sys.executable, "-c", code, tmp_path / "m.nc"], capture_output=True)
    assert done.stdout.strip() == b"cume", done.stderr


@FORMATS
def test_awkward_names_survive_saving(name, tmp_path):
    names = ["km/h", "two words", "température", "<b>x</b>", "$x$", 7]
    frame = pd.DataFrame(X, columns=names).assign(**{"a/b": np.where(X[:, 0] > 1, "é/1", "null")})
    y = pd.Series(np.where(Y > 0, "<i>", "ü/"), name="y/z")
    for x in (frame, frame[names]):
        model = fit("sir", x, y, link="linear")
        model.save(tmp_path / name)
        loaded = sdrx.load(tmp_path / name)
        xr.testing.assert_identical(loaded.directions, model.directions)
        xr.testing.assert_identical(loaded.predict(x), model.predict(x))


@pytest.mark.parametrize(
    "labels",
    [
        pd.date_range("2000", periods=6),
        pd.date_range("2000", periods=6, tz="Europe/Oslo"),
        pd.period_range("2000", periods=6, freq="M"),
        pd.timedelta_range("1h", periods=6),
        pd.interval_range(0, 6),
        pd.CategoricalIndex(list("fedcba")),
        pd.MultiIndex.from_product([["u", "v"], [850, 500, 200]], names=["wind", "level"]),
        pd.MultiIndex.from_product([["u", "v"], [850, 500, 200]]),
        pd.Index(np.arange(6, dtype="u8") + 2**63),
    ],
    ids=lambda labels: str(labels.dtype),
)
def test_kinds_of_feature_label_survive_saving(labels, tmp_path):
    frame = pd.DataFrame(X, columns=labels)
    model = fit("sir", frame)
    model.save(tmp_path / "m.nc")
    loaded = sdrx.load(tmp_path / "m.nc")
    np.testing.assert_allclose(loaded.transform(frame.iloc[:, ::-1]), model.transform(frame))
    assert loaded.patterns.indexes["feature"].tolist() == labels.tolist()


def test_an_edited_tree_is_refused(tmp_path):
    fit("sir", pd.DataFrame(X, columns=list("abcdef"))).save(path := tmp_path / "m.nc")
    with netCDF4.Dataset(path, "a") as file:
        file.sdrx_content = file.sdrx_content.replace('"a", "b"', '"b", "a"')
    with pytest.raises(sdrx.InputError, match="edited or damaged"):
        sdrx.load(path)
