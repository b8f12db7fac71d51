"""Writes a tree of plain values and arrays to NetCDF or Zarr, atomically, and reads it back.

Numeric arrays become variables, named by their path in the tree. The rest is one JSON attribute.
Reading builds only the types listed here: it never unpickles, and never imports what a file names.
"""

from __future__ import annotations

import datetime
import json
import os
import shutil
import tempfile
import time
import zlib
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from sdrx.errors import InputError
from sdrx.numerics import Array

FORMAT_VERSION = 2
_VERSION, _CONTENT, _WRITTEN = "sdrx_format", "sdrx_content", "sdrx_variables"
_CHECKSUM = "sdrx_content_crc32"


def write(tree: dict[str, Any], path: str | os.PathLike[str]) -> None:
    """Save the tree: as Zarr if the name ends in `.zarr`, and otherwise as NetCDF."""
    arrays: dict[str, Any] = {}
    content = json.dumps(_encode(tree, "", arrays))
    attrs = {_VERSION: FORMAT_VERSION, _CONTENT: content, _CHECKSUM: zlib.crc32(content.encode())}
    write_dataset(xr.Dataset(arrays, attrs=attrs), path)


def write_dataset(dataset: xr.Dataset, path: str | os.PathLike[str], mark: str = _VERSION) -> None:
    """Save a Dataset that has the attribute `mark`, replacing only another that has it."""
    target = check_destination(path, mark)
    dataset = dataset.assign_attrs({_WRITTEN: json.dumps(list(map(str, dataset.variables)))})
    scratch = Path(tempfile.mkdtemp(prefix=".sdrx-", dir=target.parent))
    try:
        fresh = scratch / "new"
        if target.suffix == ".zarr":
            dataset.to_zarr(fresh, consolidated=False)
        else:
            dataset.to_netcdf(fresh, engine="netcdf4")
        replace_with(fresh, target)
        scratch.rmdir()
    finally:
        # After an interrupt, Zarr's own threads finish the chunks that they were writing.
        for _ in range(50):
            if not scratch.exists():
                break
            shutil.rmtree(scratch, ignore_errors=True)
            time.sleep(0.2)


def check_destination(path: str | os.PathLike[str], mark: str = _VERSION) -> Path:
    """The path, unless saving there would destroy something without the attribute `mark`."""
    target = Path(path).expanduser().resolve()
    if not target.parent.is_dir():
        raise InputError(f"Cannot save to {path}: the folder {target.parent} does not exist.")
    used = any(target.iterdir()) if target.is_dir() else target.exists() and target.stat().st_size
    if used and not _untouched(target, mark):
        raise InputError(
            f"{path} holds something other than an earlier output of this kind from sdrx, so "
            "it was left alone. Choose another name, or remove it."
        )
    return target


def _untouched(path: Path, mark: str) -> bool:
    """Whether sdrx wrote this, and nothing has been added to it since."""
    try:
        with _open(path) as old:
            attrs, held = old.attrs, set(map(str, old.variables))
        if path.is_dir():
            held |= {item.name for item in path.iterdir()} - {"zarr.json"}
        else:
            import netCDF4

            with netCDF4.Dataset(path) as file:
                held |= set(file.groups)
        return mark in attrs and held <= set(json.loads(attrs[_WRITTEN]))
    except (OSError, ValueError, KeyError):
        return False


def replace_with(fresh: Path, target: Path) -> None:
    """Move a finished file or folder into place. If that fails, what was there stays."""
    if not (target.is_dir() or (fresh.is_dir() and target.exists())):
        os.replace(fresh, target)
        return
    aside = Path(tempfile.mkdtemp(prefix=f".{target.name}-old-", dir=target.parent))
    try:
        os.replace(target, aside / target.name)
        os.replace(fresh, target)
    finally:
        if not target.exists():
            os.replace(aside / target.name, target)
        shutil.rmtree(aside)


def read(path: str | os.PathLike[str]) -> dict[str, Any]:
    """The tree that `write` saved."""
    source = Path(path).expanduser()
    if not source.exists():
        raise FileNotFoundError(f"There is no file or folder {path}.")
    not_ours = InputError(f"{path} is not a model or statistics saved by sdrx.")
    if source.is_dir() and not (source / "zarr.json").exists():
        raise not_ours
    if source.is_file():
        with source.open("rb") as file:
            if not b"\x89HDF".startswith(file.read(4)):
                raise not_ours
    try:
        with _open(source) as dataset:
            version = dataset.attrs.get(_VERSION)
            if version is None:
                raise not_ours
            if version > FORMAT_VERSION:
                raise InputError(
                    f"{path} has format version {version}, which is newer than the version "
                    f"{FORMAT_VERSION} that this sdrx reads. Upgrade sdrx."
                )
            content = dataset.attrs[_CONTENT]
            checked = version > 1 or _CHECKSUM in dataset.attrs
            if checked and dataset.attrs.get(_CHECKSUM) != zlib.crc32(str(content).encode()):
                raise InputError(
                    f"{path} was edited or damaged after it was saved: its attribute {_CONTENT} "
                    "does not match its checksum. Use another copy, or save it again."
                )
            return dict(_decode(json.loads(content), dataset))
    except InputError:
        raise
    except (OSError, RuntimeError, ValueError, KeyError, TypeError) as error:
        raise InputError(f"{path} is truncated or damaged: {error}") from error


def _open(path: Path) -> xr.Dataset:
    if path.is_dir():
        return xr.open_dataset(path, engine="zarr", consolidated=False, decode_cf=False)
    return xr.open_dataset(path, engine="netcdf4", decode_cf=False)


def _encode(value: Any, path: str, arrays: dict[str, Any]) -> Any:
    """JSON for a value. Whatever JSON has no type for is a pair of a tag and its parts."""
    if isinstance(value, np.ndarray):
        return _encode_array(value, path, arrays)
    if isinstance(value, np.datetime64 | np.timedelta64):
        return ["scalar", _encode_array(np.asarray(value), path, arrays)]
    if isinstance(value, np.generic):
        value = value.item()
    if value is None or isinstance(value, str | bool | int | float):
        return value
    if isinstance(value, dict):
        keys = {
            key: key if key.isidentifier() and key.isascii() else i for i, key in enumerate(value)
        }
        return {key: _encode(item, f"{path}.{keys[key]}", arrays) for key, item in value.items()}
    if isinstance(value, list | tuple):
        items = [_encode(item, f"{path}.{i}", arrays) for i, item in enumerate(value)]
        return ["tuple" if isinstance(value, tuple) else "list", items]
    if value is pd.NA or value is pd.NaT:
        return None
    if isinstance(value, bytes):
        return ["bytes", value.hex()]
    if isinstance(value, datetime.datetime):
        return ["timestamp", value.isoformat()]
    if isinstance(value, datetime.date):
        return ["date", value.isoformat()]
    if isinstance(value, pd.Period):
        return ["period", [str(value), value.freqstr]]
    if isinstance(value, pd.Interval):
        return ["interval", _encode([value.left, value.right, value.closed], path, arrays)]
    if isinstance(value, datetime.timedelta):
        return ["timedelta", pd.Timedelta(value).value]
    if hasattr(value, "calendar"):
        fields = ("year", "month", "day", "hour", "minute", "second", "microsecond", "calendar")
        return ["cftime", {name: getattr(value, name) for name in (*fields, "has_year_zero")}]
    raise InputError(
        f"The label {value!r} is a {type(value).__name__}, which cannot be saved. Convert such "
        "labels to strings before fitting."
    )


def _encode_array(array: Array, path: str, arrays: dict[str, Any]) -> Any:
    record: dict[str, Any] = {"dtype": array.dtype.newbyteorder("=").name, "shape": array.shape}
    if array.dtype.kind not in "biufmM":
        items = [_encode(item, f"{path}.{i}", arrays) for i, item in enumerate(array.flat)]
        return ["objects", {"shape": array.shape, "items": items}]
    if array.size:
        stored = np.asarray(array, np.float64 if array.dtype.kind == "f" else None, order="C")
        stored = stored if array.dtype.kind == "f" else stored.astype(np.int64)
        name = path.lstrip(".")
        arrays[name] = ([f"{name}.axis{i}" for i in range(array.ndim)], stored)
        record |= {"variable": name, "crc32": _checksum(stored)}
    return ["array", record]


def _checksum(array: Array) -> int:
    """Every NaN counts alike, because a store may give back another NaN than it was given."""
    plain = np.where(np.isnan(array), np.inf, array + 0.0) if array.dtype.kind == "f" else array
    return zlib.crc32(np.ascontiguousarray(plain, plain.dtype.newbyteorder("<")).data)


def _decode(value: Any, dataset: xr.Dataset) -> Any:
    if isinstance(value, dict):
        return {key: _decode(item, dataset) for key, item in value.items()}
    if not isinstance(value, list):
        return value
    match value:
        case ["list" | "tuple" as tag, items]:
            decoded = [_decode(item, dataset) for item in items]
            return decoded if tag == "list" else tuple(decoded)
        case ["array", {"variable": name, "crc32": checksum, "dtype": dtype}]:
            stored = dataset[name].to_numpy()
            if _checksum(stored) != checksum:
                raise ValueError(f"the checksum of {name} is wrong")
            return stored.astype(dtype)
        case ["array", {"shape": shape, "dtype": dtype}]:
            return np.zeros(shape, dtype)
        case ["objects", {"shape": shape, "items": items}]:
            return np.fromiter((_decode(i, dataset) for i in items), object).reshape(shape)
        case ["scalar", array]:
            return _decode(array, dataset)[()]
        case ["bytes", text]:
            return bytes.fromhex(text)
        case ["timestamp", text]:
            return pd.Timestamp(text)
        case ["date", text]:
            return datetime.date.fromisoformat(text)
        case ["period", [text, frequency]]:
            return pd.Period(text, frequency)
        case ["interval", parts]:
            return pd.Interval(*_decode(parts, dataset))
        case ["timedelta", nanoseconds]:
            return pd.Timedelta(nanoseconds)
        case ["cftime", fields]:
            import cftime

            kind = type(cftime.num2date(0, "days since 2000-01-01", fields.pop("calendar")))
            return kind(**fields)
    raise ValueError(f"unknown entry {value!r:.60}")
