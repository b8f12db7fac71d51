"""Joins the Datasets of several files, which may differ in how they write the same labels."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import Any, NoReturn

import numpy as np
import pandas as pd
import xarray as xr

from sdrx.data.conventions import Validity
from sdrx.data.labelled import describe
from sdrx.data.units import other_units
from sdrx.engine.frames import each_chunk
from sdrx.errors import InputError

_STRICT: dict[str, Any] = {
    "data_vars": "minimal",
    "coords": "minimal",
    "compat": "equals",
    "join": "exact",
    "combine_attrs": "drop_conflicts",
}
_DECLARING = ("valid_range", "valid_min", "valid_max", "_FillValue", "missing_value")
# The days of a month and a year, in the one calendar in which they have fixed lengths.
_DAYS = {"month": 30, "year": 360}


def join(parts: Sequence[xr.Dataset], samples: Sequence[Hashable]) -> xr.Dataset:
    """The inputs as one: by their labels, or in order along a sample dimension that has none."""
    parts = _with_one_calendar(_with_one_spelling([_masked(part) for part in parts]))
    _check_units(parts)
    alike = len({frozenset(part.data_vars) for part in parts}) == 1
    try:
        for dim in samples if alike else ():
            if not any(dim in part.dims for part in parts):
                parts = _each_as_one_step(parts, dim, samples)
            parts = _with_telling_labels(parts, dim)
        unlabelled = [
            dim for dim in samples if dim in parts[0].dims and dim not in parts[0].indexes
        ]
        if alike and unlabelled and _labels_agree(parts, samples):
            return xr.concat(parts, unlabelled[-1], **_STRICT)
        joined = xr.combine_by_coords(parts, **_STRICT)
    except (ValueError, KeyError) as error:
        raise InputError(
            f"The {len(parts)} inputs do not fit together: {_difference(parts, samples, error)}. "
            "They must differ only in their samples or their variables. Name the dimensions of "
            "the samples with --dim, and a new one if each file is one member or step."
        ) from error
    assert isinstance(joined, xr.Dataset)
    for dim, index in joined.indexes.items():
        own = [part.indexes[dim] for part in parts if dim in part.indexes]
        if not index.is_unique and all(labels.is_unique for labels in own):
            shared = index[index.duplicated()][0]
            raise InputError(f"Two inputs both hold {dim}={shared}. Remove it from one.")
    return joined


def _masked(part: xr.Dataset) -> xr.Dataset:
    """NaN for what the file declares missing. Once joined, only one file's packing is known."""
    found = {}
    for name, array in part.data_vars.items():
        validity = Validity.of(array.variable, describe(name, "the inputs"))
        if validity is not None and array.chunks:
            data = each_chunk(validity, array.data, np.result_type(array.dtype, np.float32))
            attrs = {key: value for key, value in array.attrs.items() if key not in _DECLARING}
            # With no fill value of its own, netCDF's default would be sought a second time.
            found[name] = xr.Variable(
                array.dims, data, attrs, array.encoding | {"_FillValue": None}
            )
    return part.assign(found)


def _difference(parts: Sequence[xr.Dataset], samples: Sequence[Hashable], error: Exception) -> str:
    """What differs. xarray's own account may advise arguments that only Python can pass."""
    names = [str(dim) for dim in parts[0].indexes if not _labels_agree(parts, [dim])]
    if isinstance(error, xr.MergeError) or not names:
        return str(error).split(". ")[0].splitlines()[0].rstrip(".")
    if grid := [name for name in names if samples and name not in samples]:
        return f"their labels differ along {' and '.join(grid)}"
    return f"their labels overlap, interleave or leave holes along {' and '.join(names)}"


def _labels_agree(parts: Sequence[xr.Dataset], dims: Sequence[Hashable]) -> bool:
    own = [(dim, parts[0].indexes[dim]) for dim in dims if dim in parts[0].indexes]
    return all(index.equals(part.indexes.get(dim, index)) for dim, index in own for part in parts)


def _with_one_spelling(parts: Sequence[xr.Dataset]) -> list[xr.Dataset]:
    """Coordinates as in the first file that has them, if only precision or origin differs."""
    first: dict[Hashable, xr.Variable] = {}
    found = []
    for part in parts:
        for name, own in list(part.coords.variables.items()):
            theirs = first.setdefault(name, own)
            if _same_in_single_precision(own, theirs):
                part = part.assign_coords({name: theirs})
            elif (moved := _from_origin_of(theirs, own)) is not None:
                part = part.assign_coords({name: moved})
        found.append(part)
    return found


def _same_in_single_precision(a: xr.Variable, b: xr.Variable) -> bool:
    if {a.dtype.str[1:], b.dtype.str[1:]} != {"f4", "f8"}:
        return False
    return bool(a.astype(np.float32).equals(b.astype(np.float32)))


def _from_origin_of(first: xr.Variable, times: xr.Variable) -> xr.Variable | None:
    """Times in "months since" or "years since" another date, as counted from that of the first."""
    import cftime

    (step, _, origin), (own_step, _, own_origin) = (
        str(variable.attrs.get("units")).partition(" since ") for variable in (first, times)
    )
    days = _DAYS.get(step.lower().rstrip("s"))
    if days is None or step != own_step or origin == own_origin:
        return None
    start = cftime.num2date(0, f"days since {own_origin}", "360_day")
    shift = cftime.date2num(start, f"days since {origin}", "360_day") / days
    return xr.Variable(times.dims, times.values + shift, first.attrs)


def _with_one_calendar(parts: Sequence[xr.Dataset]) -> Sequence[xr.Dataset]:
    """Dates as cftime's in every file, if some file has dates that NumPy cannot hold."""
    calendars: dict[Hashable, Any] = {}
    for part in parts:
        for dim, index in part.indexes.items():
            own = getattr(index, "calendar", None)
            if own is not None and calendars.setdefault(dim, own) != own:
                _refuse_calendars(dim, calendars[dim], own)
    parts = list(parts)
    for dim, calendar in calendars.items():
        for i, part in enumerate(parts):
            if isinstance(part.indexes.get(dim), pd.DatetimeIndex):
                if calendar not in ("standard", "proleptic_gregorian"):
                    _refuse_calendars(dim, calendar, "standard")
                parts[i] = part.convert_calendar(calendar, dim, use_cftime=True)
    return parts


def _refuse_calendars(dim: Hashable, first: str, second: str) -> NoReturn:
    raise InputError(
        f"{dim!r} has the calendar {first!r} in one input and {second!r} in another. Give files "
        "that share one."
    )


def _check_units(parts: Sequence[xr.Dataset]) -> None:
    seen: dict[Hashable, Any] = {}
    for part in parts:
        for name, variable in part.variables.items():
            own = variable.attrs
            if "units" in own and other_units(seen.setdefault(name, own), own):
                raise InputError(
                    f"{name!r} has the units {seen[name]['units']!r} in one input and "
                    f"{own['units']!r} in another. Convert it first."
                )


def _each_as_one_step(
    parts: Sequence[xr.Dataset], dim: Hashable, samples: Sequence[Hashable]
) -> list[xr.Dataset]:
    """Each file as one step along a new dimension. What is the same in all does not gain it."""
    first, others = parts[0], set(samples).intersection(parts[0].dims)
    varying = [
        name
        for name, array in first.data_vars.items()
        if others <= set(array.dims)
        and not all(array.variable.equals(p[name].variable) for p in parts[1:])
    ]
    found = []
    for part in parts:
        # Another scalar label, such as a member's name, belongs to its step too.
        scalars = [name for name, label in part.coords.items() if not label.ndim and name != dim]
        labels = {name: (dim, part[name].values[None]) for name in scalars if not others}
        steps = part[varying].drop_vars(list(labels), errors="ignore").expand_dims([dim])
        rest = part.drop_vars([*varying, dim, *labels], errors="ignore")
        found.append(rest.assign(steps.data_vars).assign_coords(labels))
    return found


def _with_telling_labels(parts: Sequence[xr.Dataset], dim: Hashable) -> Sequence[xr.Dataset]:
    """Dates in place of a counter that starts alike in every file, as NEMO's does."""
    if not all(dim in part.indexes for part in parts) or parts[0][dim].dtype.kind not in "iuf":
        return parts
    if len({part.indexes[dim][:1].to_numpy().tobytes() for part in parts}) > 1:
        return parts
    for name, label in parts[0].coords.items():
        if label.dims == (dim,) and hasattr(label, "dt") and all(name in p.coords for p in parts):
            return [part.assign_coords({dim: part[name].values}) for part in parts]
    return parts
