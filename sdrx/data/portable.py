"""Results with names and labels in forms that NetCDF and Zarr can hold."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Hashable
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

# NetCDF refuses these, and a name that starts with punctuation or ends in a space.
_REFUSED = re.compile(r"[/\x00-\x1f\x7f\ud800-\udfff]|^[ -/:-@\[-^`{-~]| $|^$")
# Its limit is 256 bytes. The rest is room to make two names differ.
_NAME_BYTES = 240


def portable(dataset: xr.Dataset) -> xr.Dataset:
    """The Dataset, changed only where it could not be written.

    A name has `_` for each character that is refused, and the variable's `long_name` keeps the
    original. A MultiIndex becomes its levels, zoned times are in UTC, and odd labels are text.
    """
    stacked = [dim for dim in dataset.dims if isinstance(dataset.indexes.get(dim), pd.MultiIndex)]
    dataset = dataset.reset_index(stacked)
    names = _legal_names([*dataset.variables, *dataset.dims])
    variables = {}
    for name, variable in dataset.variables.items():
        attrs = variable.attrs if names[name] == name else {"long_name": str(name)} | variable.attrs
        dims = [names[dim] for dim in variable.dims]
        variables[names[name]] = xr.Variable(dims, plain_values(variable), attrs)
    coords = {names[name]: variables.pop(names[name]) for name in dataset.coords}
    return xr.Dataset(variables, coords, dataset.attrs)


def _legal_names(names: list[Hashable]) -> dict[Hashable, str]:
    legal = {}
    for name in names:
        text = unicodedata.normalize("NFC", _REFUSED.sub("_", str(name)))
        legal[name] = text.encode()[:_NAME_BYTES].decode(errors="ignore").rstrip(" ")
    taken = {text for name, text in legal.items() if text == name}
    for name, text in legal.items():
        if text != name:
            count = 1
            while legal[name] in taken:
                legal[name] = f"{text}_{(count := count + 1)}"
            taken.add(legal[name])
    return legal


def plain_values(variable: xr.Variable) -> Any:
    """The values, without pandas' own types or a mixture of types."""
    dtype = variable.dtype
    if variable.chunks is not None or (isinstance(dtype, np.dtype) and dtype.kind != "O"):
        return variable.data
    labels = pd.Series(list(variable.to_numpy().flat))
    if isinstance(labels.dtype, pd.DatetimeTZDtype) or dtype.kind == "M":
        labels = pd.to_datetime(labels, utc=True).dt.tz_localize(None)
    elif isinstance(labels.dtype, pd.PeriodDtype):
        labels = labels.dt.to_timestamp()
    elif labels.dtype.kind == "O" and not any(hasattr(item, "calendar") for item in labels[:1]):
        labels = labels.astype(object).map(str).astype(object).mask(labels.isna(), "")
    return labels.to_numpy().reshape(variable.shape)
