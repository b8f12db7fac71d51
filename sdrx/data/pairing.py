"""Brings y, or anything else with a value for each sample, to the order of x."""

from __future__ import annotations

import math
from collections.abc import Hashable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from sdrx import engine
from sdrx.data.coords import Coords, positions, show
from sdrx.data.labelled import RESPONSE, Labelled, Variable, labelled
from sdrx.data.layout import Layout
from sdrx.errors import InputError, warn
from sdrx.numerics import Array


def with_dims(other: Labelled, x: Labelled, samples: Layout, role: str) -> Labelled:
    """y or the weights, with the names of the sample dimensions where it had none of its own."""
    (variable,) = other.variables
    if other.kind != "array" and any(dim in samples.dims for dim in variable.dims):
        return other
    data, dims = variable.data, samples.dims
    if other.kind == "array":
        n = math.prod(samples.shape)
        gridded = len(dims) > 1 and data.shape[0] == samples.shape[0] and data.size % n == 0
        if data.shape[0] != n and not gridded:
            raise InputError(
                f"{role} has {data.shape[0]} rows and x has {n} samples. Give them the same "
                "length, or give both labels."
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
    indexes = {dims[0] if d == first else d: i for d, i in other.coords.indexes.items()}
    return Labelled(
        variables=[replace(variable, dims=(*dims, *rest))],
        coords=Coords(indexes=indexes),
        kind=other.kind,
    )


def pair(samples: Layout, other: Labelled, role: str) -> dict[Hashable, Array]:
    """For each sample dimension on which `other` differs from x, where each sample is in it."""
    found = {}
    for dim, size in zip(samples.dims, samples.shape, strict=True):
        wanted, have = samples.coords.indexes.get(dim), other.coords.indexes.get(dim)
        if wanted is not None and have is not None:
            if (at := positions(wanted, have, dim, f"x and {role}")) is not None:
                found[dim] = at
                if (at < 0).all():
                    theirs = show(have[0]) if len(have) else "none"
                    raise InputError(
                        f"x and {role} share no labels along {dim!r}: x has {show(wanted[0])} and "
                        f"{role} has {theirs}. Give them the same labels, as with assign_coords."
                    )
        elif other.sizes.get(dim, size) != size:
            raise InputError(
                f"Along {dim!r}, x has {size} samples and {role} has {other.sizes[dim]}. Give them "
                "the same length, or give both labels."
            )
    return found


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
    coords = Coords(
        indexes={dim: index[cuts[dim]] for dim, index in samples.coords.indexes.items()},
        attrs=samples.coords.attrs,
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
        (variable,), found = one.variables, pair(whole, one, role)
        array = variable.array(whole.dims, [dim for dim in variable.dims if dim not in whole.dims])
        for axis, dim in enumerate(whole.dims):
            cut = slice(None) if window is None else window[axis]
            if dim in found:
                at = found[dim] = found[dim][cut]
                if (
                    optional is not None
                    and (absent := (at < 0) & ~optional.get(dim, np.False_)).any()
                ):
                    label = show(samples.coords.indexes[dim][int(absent.argmax())])
                    raise InputError(f"{role} lacks {dim}={label}. It must cover every sample.")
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
