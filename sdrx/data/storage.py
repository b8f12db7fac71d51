"""Writes a tree of plain values and arrays to NetCDF or Zarr, atomically, and reads it back.

Numeric arrays become variables, named by their path in the tree. The rest is one JSON attribute.
"""

from __future__ import annotations

import functools
import json
import os
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import xarray as xr

from sdrx.data import trees
from sdrx.data.migrations import migrated
from sdrx.data.places import Place
from sdrx.errors import InputError

FORMAT_VERSION = 2
_VERSION, _CONTENT, _WRITTEN = "sdrx_format", "sdrx_content", "sdrx_variables"
_CHECKSUM = "sdrx_content_crc32"
#: A Zarr group's own files, in either version of that format.
ZARR_FILES = {"zarr.json", ".zgroup", ".zattrs", ".zmetadata"}


def write(tree: dict[str, Any], path: str | os.PathLike[str]) -> None:
    """Save the tree: as Zarr if the name ends in `.zarr`, and otherwise as NetCDF."""
    arrays: dict[str, Any] = {}
    content = json.dumps(trees.encode(tree, "", arrays))
    attrs = {_VERSION: FORMAT_VERSION, _CONTENT: content, _CHECKSUM: zlib.crc32(content.encode())}
    if Place.of(path).suffix == ".zarr":
        write_dataset(xr.Dataset(arrays, attrs=attrs), path)
        return
    with check_destination(path).replaced() as fresh, _netcdf(fresh, "w") as file:
        file.setncatts(attrs | {_WRITTEN: json.dumps(list(arrays))})
        for name, (dims, values) in arrays.items():
            for dim, size in zip(dims, values.shape, strict=True):
                file.createDimension(dim, size)
            file.createVariable(name, values.dtype, dims)[...] = values


def write_dataset(dataset: xr.Dataset, path: str | os.PathLike[str], mark: str = _VERSION) -> None:
    """Save a Dataset that has the attribute `mark`, replacing only another that has it."""
    place = check_destination(path, mark)
    dataset = dataset.assign_attrs({_WRITTEN: json.dumps(list(map(str, dataset.variables)))})
    with place.replaced() as fresh:
        if place.suffix == ".zarr":
            dataset.to_zarr(fresh, consolidated=False)
        else:
            dataset.to_netcdf(fresh, engine="netcdf4")


def check_destination(path: str | os.PathLike[str], mark: str = _VERSION) -> Place:
    """The place, unless saving there would destroy something without the attribute `mark`."""
    place = Place.of(path)
    place.check_replaceable(functools.partial(_untouched, mark=mark))
    return place


def _untouched(place: Place, mark: str) -> bool:
    """Whether sdrx wrote this, and nothing has been added to it since."""
    try:
        with _opened(place) as (attrs, variables):
            held = place.members() - ZARR_FILES if place.is_folder() else set(variables)
            return mark in attrs and held <= set(json.loads(attrs[_WRITTEN]))
    except InputError:
        raise
    except (OSError, ValueError, KeyError):
        return False


def read(path: str | os.PathLike[str]) -> dict[str, Any]:
    """The tree that `write` saved, in the form that it would have now."""
    place = Place.of(path)
    if not place.exists():
        raise FileNotFoundError(f"There is no file or folder {place}.")
    try:
        with _opened(place) as (attrs, variables):
            return migrated(dict(trees.decode(json.loads(_content(place, attrs)), variables)))
    except (InputError, PermissionError):
        raise
    except (OSError, RuntimeError, ValueError, KeyError, TypeError) as error:
        raise InputError(f"{place} is truncated or damaged: {error}") from error


def _content(place: Place, attrs: Mapping[str, Any]) -> str:
    """The tree's JSON, if it is ours, of a known version, and as it was saved."""
    version = attrs.get(_VERSION)
    if version is None:
        raise InputError(f"{place} is not a model or statistics saved by sdrx.")
    if version > FORMAT_VERSION:
        raise InputError(
            f"{place} has format version {version}, which is newer than the version "
            f"{FORMAT_VERSION} that this sdrx reads. Upgrade sdrx."
        )
    content = str(attrs[_CONTENT])
    checked = version > 1 or _CHECKSUM in attrs
    if checked and attrs.get(_CHECKSUM) != zlib.crc32(content.encode()):
        raise InputError(
            f"{place} was edited or damaged after it was saved: its attribute {_CONTENT} does not "
            "match its checksum. Use another copy, or save it again."
        )
    return content


@contextmanager
def _opened(place: Place) -> Iterator[tuple[Mapping[str, Any], Any]]:
    """The attributes, and the variables and groups by name. Other formats have none."""
    if place.is_folder():
        if place.members().isdisjoint(ZARR_FILES):
            yield {}, {}
            return
        import zarr

        group = zarr.open_group(place.address, mode="r", use_consolidated=False)
        yield group.attrs, group
        return
    with place.system.open(place.path) as source:
        start = source.read(4)
        if not b"\x89HDF".startswith(start):
            yield {}, {}
            return
        memory = None if place.local else start + source.read()
    with naming_locks(place), _netcdf(place.path, "r", memory=memory) as file:
        file.set_auto_maskandscale(False)
        yield file.__dict__, file.variables | file.groups


@contextmanager
def _netcdf(path: Any, mode: Any, **options: Any) -> Iterator[Any]:
    """An open file. The C library crashes if two threads enter it, even for different files.

    xarray locks only its reads and writes of values. Holding that lock throughout keeps out both
    other saves and the reads of fits that are under way.
    """
    import netCDF4
    from xarray.backends.netCDF4_ import NETCDF4_PYTHON_LOCK

    with NETCDF4_PYTHON_LOCK, netCDF4.Dataset(path, mode, **options) as file:
        yield file


@contextmanager
def naming_locks(place: Place) -> Iterator[None]:
    """Say so if a file fails to open because it is locked, which HDF5 words as it does damage."""
    try:
        yield
    except OSError as error:
        if not (place.local and os.name == "posix" and os.path.isfile(place.path)):
            raise
        import fcntl

        try:
            with open(place.path, "rb") as file:
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            raise InputError(
                f"{place} is locked by a program that has it open for writing. Close it there, or "
                "work on a copy."
            ) from error
        raise
