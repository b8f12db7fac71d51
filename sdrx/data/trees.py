"""A tree of plain values and arrays, as JSON and named numeric arrays.

Decoding builds only the types listed here: it never unpickles, and never imports what a file names.
"""

from __future__ import annotations

import datetime
import zlib
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from sdrx.errors import InputError
from sdrx.numerics import Array


def encode(value: Any, path: str, arrays: dict[str, Any]) -> Any:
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
        return {key: encode(item, f"{path}.{keys[key]}", arrays) for key, item in value.items()}
    if isinstance(value, list | tuple):
        items = [encode(item, f"{path}.{i}", arrays) for i, item in enumerate(value)]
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
        return ["interval", encode([value.left, value.right, value.closed], path, arrays)]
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
        items = [encode(item, f"{path}.{i}", arrays) for i, item in enumerate(array.flat)]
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


def decode(value: Any, stored: Mapping[str, Any]) -> Any:
    """The value that `encode` was given, from its JSON and the file's variables."""
    if isinstance(value, dict):
        return {key: decode(item, stored) for key, item in value.items()}
    if not isinstance(value, list):
        return value
    match value:
        case ["list" | "tuple" as tag, items]:
            decoded = [decode(item, stored) for item in items]
            return decoded if tag == "list" else tuple(decoded)
        case ["array", {"variable": name, "crc32": checksum, "dtype": dtype}]:
            values = np.asarray(stored[name][...])
            if _checksum(values) != checksum:
                raise ValueError(f"the checksum of {name} is wrong")
            return values.astype(dtype)
        case ["array", {"shape": shape, "dtype": dtype}]:
            return np.zeros(shape, dtype)
        case ["objects", {"shape": shape, "items": items}]:
            return np.fromiter((decode(i, stored) for i in items), object).reshape(shape)
        case ["scalar", array]:
            return decode(array, stored)[()]
        case ["bytes", text]:
            return bytes.fromhex(text)
        case ["timestamp", text]:
            return pd.Timestamp(text)
        case ["date", text]:
            return datetime.date.fromisoformat(text)
        case ["period", [text, frequency]]:
            return pd.Period(text, frequency)
        case ["interval", parts]:
            return pd.Interval(*decode(parts, stored))
        case ["timedelta", nanoseconds]:
            return pd.Timedelta(nanoseconds)
        case ["cftime", fields]:
            import cftime

            kind = type(cftime.num2date(0, "days since 2000-01-01", fields.pop("calendar")))
            return kind(**fields)
    raise ValueError(f"unknown entry {value!r:.60}")
