"""Brings y, or anything else with a value for each sample, to the order of x."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from dataclasses import replace
from typing import Any, NoReturn

import numpy as np

from sdrx import engine
from sdrx.data.labelled import RESPONSE, Labelled, Variable, labelled
from sdrx.data.layout import Layout
from sdrx.data.lookup import Key, keys, look_up, refuse_ambiguous
from sdrx.data.stamps import PERIODS
from sdrx.errors import InputError, check_choice, warn
from sdrx.numerics import Array


def with_dims(other: Labelled, x: Labelled, samples: Layout, role: str) -> Labelled:
    """y or the weights, with the names of the sample dimensions where it had none of its own."""
    (variable,) = other.variables
    if other.kind != "array" and any(dim in samples.dims for dim in variable.dims):
        return other
    data, dims = variable.data, samples.dims
    if other.kind == "array":
        if data.shape[0] != samples.size and other.shape[: len(dims)] != samples.shape:
            if len(dims) > 1:
                raise InputError(
                    f"{role} has the shape {other.shape}, and the samples of x have the shape "
                    f"{samples.shape}. Make it a DataArray, to name its dimensions."
                )
            raise InputError(
                f"{role} has {data.shape[0]} rows and x has {samples.size} samples. Give them the "
                "same length, or give both labels."
            )
        if data.shape == samples.shape:
            data = engine.with_axes(data, [data.ndim])
        elif data.shape[:-1] != samples.shape:
            data = data.reshape(*samples.shape, -1)
        return replace(other, variables=[replace(variable, data=data, dims=(*dims, RESPONSE))])
    if len(dims) > 1 or not variable.dims or not {x.kind, other.kind} & {"array", "table"}:
        raise InputError(
            f"{role} has the dimensions {variable.dims}, and none is a sample dimension {dims}. "
            "Rename one, or change dim=."
        )
    first, *rest = variable.dims
    variable, coords = replace(variable, dims=(*dims, *rest)), other.coords.renamed(first, dims[0])
    return replace(other, variables=[variable], coords=coords)


def pair(
    samples: Layout, other: Labelled, role: str, period: str | None = None
) -> dict[Hashable, Array]:
    """For each sample dimension on which `other` differs from x, where each sample is in it.

    With a `period`, such as "month", dates match if they fall in the same one.
    """
    found = {}
    for dim, size in zip(samples.dims, samples.shape, strict=True):
        if (both := keys(samples.coords, other.coords, dim)) is None:
            if other.sizes.get(dim, size) != size:
                raise InputError(
                    f"Along {dim!r}, x has {size} samples and {role} has {other.sizes[dim]}. Give "
                    "them the same length, or give both labels."
                )
        elif (at := look_up(*both, dim, f"x and {role}", period)) is not None:
            refuse_ambiguous(*both, at, role)
            if (at < 0).all():
                _refuse_disjoint(*both, dim, role, period)
            found[dim] = at
    return found


def _refuse_disjoint(x: Key, other: Key, dim: Hashable, role: str, period: str | None) -> NoReturn:
    way_out = "Give them the same labels, as with assign_coords."
    if x.dated and other.dated and period is None:
        way_out = (
            'To pair dates that fall in the same month, pass align="month"; or "day" or "year".'
        )
    raise InputError(
        f"x and {role} share no labels along {dim!r}: x has {x.shown(0)} and {role} has "
        f"{other.shown(0) if len(other.index) else 'none'}. {way_out}"
    )


def check_period(period: str | None, samples: Layout) -> None:
    """Refuse an `align` that could have no effect."""
    if period is not None:
        check_choice("align", period, PERIODS)
        own = (keys(samples.coords, samples.coords, dim) for dim in samples.dims)
        if not any(both is not None and both[0].dated for both in own):
            raise InputError(
                f"align={period!r} pairs dates, but the samples of x have none. Label them with "
                "dates, or leave it out."
            )


def overlap(
    samples: Layout, y: Labelled, found: dict[Hashable, Array]
) -> tuple[engine.Window | None, list[str]]:
    """The box of x that holds every sample that y has, and what the summary says of it."""
    window, notes = [], []
    for dim, size in zip(samples.dims, samples.shape, strict=True):
        shared = np.flatnonzero(found[dim] >= 0) if dim in found else range(size)
        window.append(slice(int(shared[0]), int(shared[-1]) + 1))
        theirs = y.sizes.get(dim, size)
        if len(shared) < max(size, theirs):
            notes.append(
                f"Paired by label along {dim!r}: x has {size}, y has {theirs}, and they share "
                f"{len(shared)}."
            )
            if 2 * len(shared) < min(size, theirs):
                warn(f"{notes[-1]} That is under half of the shorter. Check the labels.")
    return (tuple(window) if notes else None), notes


def cropped(samples: Layout, window: engine.Window) -> Layout:
    cuts = dict(zip(samples.dims, window, strict=True))
    coords = replace(
        samples.coords,
        indexes={dim: index[cuts[dim]] for dim, index in samples.coords.indexes.items()},
        others={
            name: v.isel(cuts, missing_dims="ignore") for name, v in samples.coords.others.items()
        },
    )
    return Layout.of(samples.dims, [cut.stop - cut.start for cut in window], coords)


def beside(
    values: Any,
    role: str,
    x: Labelled,
    whole: Layout,
    window: engine.Window | None,
    optional: Mapping[Hashable, Array] | None,
    period: str | None = None,
) -> list[tuple[Variable, Any]]:
    """Each variable of something with a value for each sample, and its array in the order of x.

    `whole` has all the samples of x, and `window` those in use. Labels may be absent only where
    `optional` marks them, or with None anywhere, and the array has NaN there.
    """
    source, found_arrays = labelled(values, role, RESPONSE), []
    samples = whole if window is None else cropped(whole, window)
    for variable in source.variables:
        one = with_dims(replace(source, variables=[variable]), x, whole, role)
        (variable,), found = one.variables, pair(whole, one, role, period)
        array = variable.array(whole.dims, [dim for dim in variable.dims if dim not in whole.dims])
        for axis, dim in enumerate(whole.dims):
            cut = slice(None) if window is None else window[axis]
            if dim in found:
                at = found[dim] = found[dim][cut]
                if (
                    optional is not None
                    and (absent := (at < 0) & ~optional.get(dim, np.False_)).any()
                ):
                    (label,) = samples.coords.place([dim], [len(at)], int(absent.argmax()))
                    raise InputError(f"{role} lacks {label}. It must cover every sample.")
                if optional is not None:
                    found[dim] = np.where(at < 0, at.max(), at)
            elif dim in variable.dims:
                array = array[(slice(None),) * axis + (cut,)]
        found_arrays.append((variable, taken(array, samples, found)))
    return found_arrays


def taken(array: Any, samples: Layout, found: dict[Hashable, Array]) -> Any:
    """An array with the sample axes first, in the order of x, and NaN where it has no value."""
    for dim, at in found.items():
        axis = samples.dims.index(dim)
        array = array[(slice(None),) * axis + (np.maximum(at, 0),)]
        if (at < 0).any():
            array = array.astype(object) if array.dtype.kind in "SUT" else array
            array = np.where((at < 0).reshape(-1, *(1,) * (array.ndim - axis - 1)), np.nan, array)
    shape = samples.shape + array.shape[len(samples.shape) :]
    return array if array.shape == shape else np.broadcast_to(array, shape)
