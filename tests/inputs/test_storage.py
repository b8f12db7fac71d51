"""Saving and loading where the place, the moment or the labels are awkward."""

import io
import subprocess
import sys
import uuid

import fsspec
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import xarray as xr
import zarr

import sdrx
from sdrx import engine
from sdrx.data.portable import portable
from tests.inputs.common import FIELD, X, Y, fit

FORMATS = pytest.mark.parametrize("name", ["model.nc", "model.zarr"])
SEASONS = pd.date_range("2000", periods=6, freq="2MS", tz="Europe/Oslo")
LABELS = pytest.mark.parametrize(
    "labels",
    [
        pd.Index(list("abcdef"), dtype=pd.ArrowDtype(pa.string())),
        pd.Index(range(6), dtype="int64[pyarrow]"),
        pd.Index([1, 2, 3, None, 5, 6], dtype="Int64"),
        pd.Index(["a/b", 7, 2.5, " c", "d", "e"]),
        SEASONS,
        SEASONS.astype("timestamp[ns, tz=Europe/Oslo][pyarrow]"),
        pd.interval_range(0, 6),
        pd.period_range("2000", periods=6, freq="M"),
        pd.CategoricalIndex(list("fedcba")),
        pd.MultiIndex.from_arrays([pd.Index(range(6), dtype="Int64"), SEASONS], names=["a", "b/"]),
    ],
    ids=lambda labels: str(labels.dtype),
)


def python(code, *words):
    done = subprocess.run([sys.executable, "-c", code, *words], capture_output=True, text=True)
    return done.returncode, done.stdout + done.stderr


def test_threads_save_and_load_while_others_read(tmp_path):
    FIELD.to_netcdf(tmp_path / "x.nc")
    code = """if True:
        import sys, sdrx, xarray as xr
        from concurrent.futures import ThreadPoolExecutor
        x = xr.open_dataarray(f"{sys.argv[1]}/x.nc", chunks={"case": 100})
        def job(k):
            model = sdrx.fit(x, method="pca", dim="case", n_components=k)
            for _ in range(8):
                model.save(path := f"{sys.argv[1]}/{k}.nc")
            return sdrx.load(path).n_components
        print(list(ThreadPoolExecutor(4).map(job, [1, 2, 3, 4])))
    """
    assert python(code, tmp_path) == (0, "[1, 2, 3, 4]\n")


@FORMATS
def test_a_read_only_model_is_kept_and_a_private_one_stays_private(name, tmp_path):
    fit("sir").save(path := tmp_path / name)
    path.chmod(0o700)
    fit("pca").save(path)
    assert path.stat().st_mode & 0o777 == 0o700
    path.chmod(0o500)
    with pytest.raises(sdrx.InputError, match="read-only"):
        fit("pls").save(path)
    assert sdrx.load(path).method == "pca"


@pytest.mark.parametrize("version", [2, 3])
def test_zarr_of_either_format_with_a_file_browsers_litter(version, tmp_path):
    with zarr.config.set(default_zarr_format=version):
        for method in ("sir", "pls"):
            (model := fit(method)).save(path := tmp_path / "m.zarr")
            (path / ".DS_Store").write_bytes(b"\0")
            xr.testing.assert_identical(sdrx.load(path).basis, model.basis)


@FORMATS
@pytest.mark.parametrize("protocol", ["memory", "file"])
def test_urls(protocol, name, tmp_path):
    folder = f"{protocol}://{tmp_path}"
    for method in ("sir", "pls"):
        (model := fit(method)).save(f"{folder}/{name}")
        xr.testing.assert_identical(sdrx.load(f"{folder}/{name}").basis, model.basis)
    system, root = fsspec.url_to_fs(folder)
    assert system.ls(root, detail=False) == [f"{root}/{name}"]
    system.pipe(f"{root}/notes.nc", b"mine")
    with pytest.raises(sdrx.InputError, match="left alone"):
        model.save(f"{folder}/notes.nc")
    with pytest.raises(FileNotFoundError, match=f"{protocol}://"):
        sdrx.load(f"{folder}/absent.nc")
    system.rm(f"{root}/{name}", recursive=True)


def test_a_locked_file_is_called_locked(tmp_path, monkeypatch):
    fcntl = pytest.importorskip("fcntl")
    fit("sir").save(path := tmp_path / "m.nc")
    with path.open("rb") as held:
        fcntl.flock(held, fcntl.LOCK_EX)  # as HDF5 does in a program that writes
        for use in (sdrx.load, fit("pls").save):
            with pytest.raises(sdrx.InputError, match="locked"):
                use(path)
    assert sdrx.load(path).method == "sir"


def test_a_write_that_finds_no_room_gives_the_systems_reason(tmp_path):
    pytest.importorskip("resource")
    fit("sir").save(path := tmp_path / "m.nc")
    code = """if True:
        import resource, sys, sdrx
        model = sdrx.load(sys.argv[1])
        resource.setrlimit(resource.RLIMIT_FSIZE, (2000, 2000))
        model.save(sys.argv[1])
    """
    status, output = python(code, path)
    assert status == 1 and f"Cannot save to {path}: File too large" in output
    assert list(tmp_path.iterdir()) == [path] and sdrx.load(path).method == "sir"


@LABELS
def test_saved_statistics_add_to_their_original(labels, tmp_path):
    original = sdrx.moments(pd.DataFrame(X, columns=labels), Y, methods=["pls"])
    original.save(tmp_path / "s.nc")
    both = original + sdrx.load(tmp_path / "s.nc")
    assert both.n_samples == 2 * len(X)
    np.testing.assert_allclose(both.mean, X.mean(axis=0))


@LABELS
def test_results_with_any_labels_can_be_written(labels, tmp_path):
    model = fit("sir", pd.DataFrame(X, columns=labels))
    portable(model.to_dataset()).to_netcdf(tmp_path / "results.nc")
    np.testing.assert_allclose(xr.load_dataset(tmp_path / "results.nc")["mean"], X.mean(axis=0))


def test_results_with_any_names_can_be_written(tmp_path):
    names = ["km/h", "km_h", "end ", "\x1b[0m", "é" * 200, 7]
    frame = pd.DataFrame(X, columns=names).assign(**{"-a/b": np.where(X[:, 0] > 1, "é/1", "b")})
    portable(fit("sir", frame).to_dataset()).to_netcdf(tmp_path / "results.nc")
    found = xr.load_dataset(tmp_path / "results.nc")
    assert found["mean_km_h"] == pytest.approx(X[:, 1].mean())
    assert found["mean_km_h_2"] == pytest.approx(X[:, 0].mean())
    assert found["mean_km_h_2"].long_name == "mean_km/h"


@pytest.mark.parametrize("source", ["memory", "file object"])
def test_pieces_of_an_unchunked_variable_are_read_here(source, client):
    if source == "memory":
        FIELD.to_zarr(url := f"memory://{uuid.uuid4().hex}.zarr", consolidated=False)
        x = xr.open_dataarray(url, engine="zarr", consolidated=False)
    else:
        x = xr.open_dataarray(io.BytesIO(FIELD.to_netcdf(engine="scipy")), engine="scipy")
    pieces = x.copy(data=engine.in_pieces(x.variable, {"case": 100}))
    model, expected = (sdrx.fit(data, method="pca", dim="case") for data in (pieces, FIELD))
    np.testing.assert_allclose(model.transform(pieces), expected.transform(FIELD), atol=1e-9)


def test_help_needs_no_optional_package():
    code = """if True:
        import sys
        sys.modules.update(dict.fromkeys(["sklearn", "matplotlib", "pytest", "zarr", "pyarrow"]))
        import sdrx
        help(sdrx)
    """
    status, output = python(code)
    assert status == 0 and "cross_validate" in output


def test_control_characters_in_names_stay_text():
    names = ["\x1b[2Jred", "bell\a", "\u202eleft", "d", "e", "f"]
    text = str(fit("sir", pd.DataFrame(X, columns=names), pd.Series(Y, name="\x9by")).summary())
    assert all(line.isprintable() for line in text.split("\n"))
    assert r"\x1b[2Jred" in text
