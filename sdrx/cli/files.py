"""Opens paths, globs and URLs as one Dataset, reading nothing but labels."""

from __future__ import annotations

import glob
import os
import re
import warnings
from collections.abc import Hashable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import Any

import xarray as xr

from sdrx.errors import InputError, unknown

_URL = re.compile(r"[A-Za-z][\w+.-]*(://|::)")


def expand(patterns: Sequence[str]) -> list[str]:
    """The files and URLs in the order given. A glob's matches count up: day2 before day10."""
    found: list[str] = []
    for pattern in patterns:
        path = os.path.expanduser(pattern)
        if _URL.match(pattern):
            found.append(pattern)
        elif matches := [path] if os.path.exists(path) else glob.glob(path, recursive=True):
            found.extend(os.path.abspath(match) for match in sorted(matches, key=_counting))
        else:
            raise InputError(f"No file or folder matches {pattern}.")
    if len(set(found)) < len(found):
        raise InputError(f"{max(found, key=found.count)} is given twice. Name each input once.")
    return found


def _counting(path: str) -> list[Any]:
    return [int(part) if i % 2 else part for i, part in enumerate(re.split(r"(\d+)", path))]


def pick(dataset: xr.Dataset, names: Sequence[Hashable]) -> xr.DataArray | xr.Dataset:
    """One variable as a DataArray, or several as a Dataset."""
    for name in names:
        if name not in dataset.variables:
            raise unknown("variable", name, dataset.variables)
    return dataset[names[0]] if len(names) == 1 else dataset[list(names)]


@dataclass
class Files:
    """Opens inputs, and closes them with `stack`."""

    stack: ExitStack
    engine: str | None
    chunks: Mapping[str, int] | None
    _dims: set[Hashable] = field(default_factory=set)

    def open(self, path: str) -> xr.Dataset:
        """One input. Without `chunks`, it is left for the library to read in pieces."""
        is_zarr = os.path.isdir(path) or path.rstrip("/").endswith(".zarr")
        try:
            with warnings.catch_warnings():
                warnings.filterwarnings("ignore", "(?s).*consolidated metadata")
                engine = self.engine or ("zarr" if is_zarr else None)
                dataset = self.stack.enter_context(xr.open_dataset(path, engine=engine))
        except Exception as error:
            unrecognised = "did not find a match" in str(error)
            reason = "it is neither NetCDF nor Zarr. Try --engine." if unrecognised else error
            raise InputError(f"Cannot open {path}: {reason}") from error
        self._dims.update(dataset.dims)
        return dataset

    def join(self, parts: Sequence[xr.Dataset], samples: Sequence[Hashable]) -> xr.Dataset:
        """The inputs as one: by their labels, or in order if the sample dimension has none."""
        for dim in self.chunks or ():
            if dim not in self._dims:
                raise unknown("dimension in --chunks", dim, self._dims)
        if len(parts) > 1 or self.chunks:
            parts = [self._chunked(part) for part in parts]
        if len(parts) == 1:
            return parts[0]
        _check_units(parts)
        strict: dict[str, Any] = {"data_vars": "minimal", "coords": "minimal", "compat": "equals"}
        strict |= {"join": "exact", "combine_attrs": "drop_conflicts"}
        alike = len({frozenset(part.data_vars) for part in parts}) == 1
        try:
            if alike and len(samples) == 1 and samples[0] not in parts[0].indexes:
                if samples[0] not in parts[0].dims:
                    strict["data_vars"] = "all"  # each file is one sample
                return xr.concat(parts, samples[0], **strict)
            joined = xr.combine_by_coords(parts, **strict)
        except (ValueError, KeyError) as error:
            raise InputError(
                f"The {len(parts)} inputs do not fit together: {error}. They must differ only in "
                "their samples or their variables. Samples without labels need --dim."
            ) from error
        assert isinstance(joined, xr.Dataset)
        for dim, index in joined.indexes.items():
            own = [part.indexes[dim] for part in parts if dim in part.indexes]
            if not index.is_unique and all(labels.is_unique for labels in own):
                shared = index[index.duplicated()][0]
                raise InputError(f"Two inputs both hold {dim}={shared}. Remove it from one.")
        return joined

    def _chunked(self, dataset: xr.Dataset) -> xr.Dataset:
        from sdrx.engine.batch import fitting_chunks

        chunked = {}
        for name, array in dataset.data_vars.items():
            if array.ndim and array.size:
                preferred = array.encoding.get("preferred_chunks")
                stored = preferred and [preferred.get(dim, n) for dim, n in array.sizes.items()]
                sizes = fitting_chunks(array.shape, stored, array.dtype.itemsize)
                given = self.chunks or {}
                chunks = {d: given.get(str(d), n) for d, n in zip(array.dims, sizes, strict=True)}
                chunked[name] = array.chunk(chunks).variable
        return dataset.assign(chunked)


def _check_units(parts: Sequence[xr.Dataset]) -> None:
    seen: dict[Hashable, Any] = {}
    for part in parts:
        for name, array in part.data_vars.items():
            units = array.attrs.get("units")
            if units is not None and seen.setdefault(name, units) != units:
                raise InputError(
                    f"{name!r} has the units {seen[name]!r} in one input and {units!r} in "
                    "another. Convert it first."
                )
