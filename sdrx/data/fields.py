"""Several fields, each on its own grid, as one Dataset: a list, a mapping or a DataTree."""

from __future__ import annotations

import collections
from collections.abc import Collection, Hashable
from typing import Any, TypeAlias

import xarray as xr

from sdrx.data.conventions import metadata_variables
from sdrx.errors import InputError

Fields: TypeAlias = dict[Hashable, xr.DataArray]


def separate_fields(x: Any) -> Fields | None:
    """The fields by name, if x is a collection of them. A tree's are named like `ocean_sst`."""
    named: list[tuple[Hashable, xr.DataArray]]
    if isinstance(x, xr.DataTree):
        named = [
            ("_".join([*filter(None, node.path.split("/")), str(name)]), array)
            for node in x.subtree
            for name, array in _variables(node.to_dataset())
        ]
    elif isinstance(x, dict) and x and all(isinstance(v, xr.DataArray) for v in x.values()):
        named = list(x.items())
    elif isinstance(x, list | tuple) and x and isinstance(x[0], xr.DataArray | xr.Dataset):
        if not all(isinstance(item, xr.DataArray | xr.Dataset) for item in x):
            raise InputError("x mixes labelled fields with other things. Make each a DataArray.")
        named = [pair for item in x for pair in _variables(item)]
    else:
        return None
    counts = collections.Counter(name for name, _ in named)
    return {
        name if name is not None and counts[name] == 1 else f"{name or 'x'}{i}": array
        for i, (name, array) in enumerate(named)
    }


def for_fitting(fields: Fields, samples: Collection[Hashable]) -> tuple[xr.Dataset, list[str]]:
    """The fields on the samples that they share, and notes.

    Where their grids differ, `lat` becomes `sst_lat` and so on.
    """
    seen: dict[Hashable, xr.Variable] = {}
    differing: set[Hashable] = set()
    for array in fields.values():
        for key in {*array.dims, *array.coords} - set(samples):
            if not seen.setdefault(key, array[key].variable).equals(array[key].variable):
                differing |= {key, *(d for d in array[key].dims if d not in samples)}
    for array in fields.values():
        differing |= {key for key, coord in array.coords.items() if differing & set(coord.dims)}
    joined = with_own_names(fields, {f"{name}_{key}" for name in fields for key in differing})
    longest = {d: max(a.sizes.get(d, 0) for a in fields.values()) for d in samples}
    return joined, [
        f"The fields of x share {joined.sizes[dim]} of up to {size} samples along {dim!r}."
        for dim, size in longest.items()
        if joined.sizes.get(dim, 0) < size
    ]


def with_own_names(fields: Fields, names: Collection[Hashable]) -> xr.Dataset:
    """One Dataset. A dimension or coordinate becomes `<field>_<name>` if that is among `names`."""
    renamed = []
    for name, array in fields.items():
        own = {key: f"{name}_{key}" for key in (*array.dims, *array.coords)}
        renamed.append(array.rename({key: new for key, new in own.items() if new in names}))
    try:
        aligned = xr.align(*renamed, join="inner", copy=False)
        return xr.Dataset(dict(zip(fields, aligned, strict=True)))
    except ValueError as error:
        raise InputError(
            f"The fields of x cannot be paired by label: {error}. Give them the same samples."
        ) from None


def _variables(item: xr.DataArray | xr.Dataset) -> list[tuple[Hashable, xr.DataArray]]:
    if isinstance(item, xr.DataArray):
        return [(item.name, item)]
    skipped = metadata_variables(item)
    return [(name, item[name]) for name in item.data_vars if name not in skipped]
