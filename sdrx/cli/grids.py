"""Opens NetCDF files and Zarr stores, reading nothing but labels."""

from __future__ import annotations

import os
import warnings
from collections.abc import Hashable, Mapping
from contextlib import ExitStack, suppress
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from sdrx.data.places import Place
from sdrx.data.storage import naming_locks
from sdrx.errors import InputError


class _Times(xr.coders.CFDatetimeCoder):
    """Leaves as numbers the times that are no dates, such as "months since 1960-01-01"."""

    def decode(self, variable: xr.Variable, name: Any = None) -> xr.Variable:
        with suppress(ValueError):
            return super().decode(variable, name)
        return variable


def open_grid(path: str, engine: str | None, stack: ExitStack) -> xr.Dataset:
    """One input, which closes with `stack`."""
    is_zarr = os.path.isdir(path) or path.rstrip("/").endswith(".zarr")
    try:
        with warnings.catch_warnings(), ExitStack() as locks:
            warnings.filterwarnings("ignore", "(?s).*consolidated metadata")
            warnings.filterwarnings(
                "ignore", category=xr.SerializationWarning, message=".*datetime"
            )
            if os.path.isfile(path):
                locks.enter_context(naming_locks(Place.of(path)))
            dataset = xr.open_dataset(
                path,
                engine=engine or ("zarr" if is_zarr else None),
                # Nanoseconds reach only from 1678 to 2262.
                decode_times=_Times(time_unit="us"),
            )
    except InputError:
        raise
    except Exception as error:
        reason = str(error)
        if "did not find a match" in reason:
            reason = (
                "it is neither NetCDF nor Zarr. The name of a table must end in .csv or .parquet. "
                "For another format, try --engine."
            )
        raise InputError(f"Cannot open {path}: {reason}") from error
    return _with_station_names(stack.enter_context(dataset))


def _with_station_names(dataset: xr.Dataset) -> xr.Dataset:
    """The names that CF marks with `cf_role`, as labels in place of any mere numbering."""
    for name, variable in list(dataset.variables.items()):
        if not str(variable.attrs.get("cf_role")).endswith("_id") or variable.ndim > 1:
            continue
        values = variable.values
        if values.dtype.kind in "OSU":
            texts = [v.decode(errors="replace") if isinstance(v, bytes) else v for v in values.flat]
            values = np.array([str(text).strip() for text in texts], object).reshape(values.shape)
        dataset = dataset.assign_coords({name: (variable.dims, values, variable.attrs)})
        for dim in variable.dims:
            index = dataset.indexes.get(dim)
            numbered = index is None or any(
                index.equals(pd.RangeIndex(start, start + len(values))) for start in (0, 1)
            )
            if numbered and pd.Index(values).is_unique:
                dataset = dataset.assign_coords({dim: values})
    return dataset


def chunked(dataset: xr.Dataset, given: Mapping[Hashable, int]) -> xr.Dataset:
    """The variables in the `given` chunks, and along other dimensions in whole stored ones."""
    from sdrx.engine.batch import fitting_chunks

    found = {}
    for name, array in dataset.data_vars.items():
        if array.ndim and array.size:
            preferred = array.encoding.get("preferred_chunks")
            stored = preferred and [preferred.get(dim, n) for dim, n in array.sizes.items()]
            sizes = fitting_chunks(array.shape, stored, array.dtype.itemsize)
            chunks = {dim: given.get(dim, n) for dim, n in zip(array.dims, sizes, strict=True)}
            found[name] = array.chunk(chunks).variable
    return dataset.assign(found)
