"""The groups of a sheet as plain arrays, where each has the same rows and one numeric response."""

from __future__ import annotations

import itertools
import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr

from sdrx.data.align import align
from sdrx.data.blocks import labelled_blocks
from sdrx.data.groups import XARRAY
from sdrx.data.labelled import labelled, split_off
from sdrx.data.labels import Labels
from sdrx.data.layout import Layout
from sdrx.data.sampling import DRAWN_ROWS
from sdrx.data.sheets import GroupSheet
from sdrx.errors import InputError, quiet
from sdrx.numerics import Array
from sdrx.pipeline.arguments import data_of

# With fewer rows a plain fit has special cases, and with more features it is as quick.
_FEWEST_ROWS, _MOST_FEATURES = 16, 256
# A stack holds about so many numbers. More would save little, and leave a core idle at the end.
_STACK_VALUES = 10 * 2**20
# Beside its rows, a group's fit holds about so many square matrices of its features.
_MATRICES = 12


@dataclass(frozen=True, kw_only=True, eq=False)
class Cells:
    """Views of x and y as (groups, columns, rows). A first axis of length 1 is shared."""

    #: What a plain fit of any one of them has.
    labels: Labels
    #: A view for each variable.
    x: list[Array]
    y: Array

    def blankness(self, positions: Array) -> Array:
        """For some groups, a code of whether x and y are all missing or all 0; or 0 if neither."""
        codes = np.zeros(len(positions), np.intp)
        kinds = itertools.product((self.x, [self.y]), (np.isnan, np.logical_not))
        for bit, (variables, test) in enumerate(kinds):
            if not variables[0].size:
                continue
            whole = [np.broadcast_to(own, (len(self.y), *own.shape[1:])) for own in variables]
            # Only the groups whose first value is blank are looked at in full.
            suspects = np.flatnonzero(test(whole[0][positions, 0, 0]))
            for at in np.array_split(suspects, 1 + len(suspects) * whole[0][0].size // 2**20):
                blank = [test(own[positions[at]]).all(axis=(1, 2)) for own in whole]
                codes[at] += np.all(blank, axis=0) << bit
        return codes

    def stacks(self, positions: Array) -> list[Array]:
        """The positions in runs that are fitted at once: one, or an even number for the cores."""
        features, rows = self.labels.x.size, self.y.shape[-1]
        size = rows * (features + 1) + _MATRICES * features**2
        count = math.ceil(len(positions) * size / _STACK_VALUES)
        count += count % 2 if count > 1 else 0
        return np.array_split(positions, min(count, len(positions))) if count else []


def cells_of(sheet: GroupSheet) -> Cells | None:
    """The arrays of a sheet in memory, or None if its groups are not of so simple a kind."""
    if "x" not in sheet.inputs:
        return None
    try:
        return _cells(sheet)
    except InputError:
        # Each group's own fit will say what is wrong with it.
        return None


def _cells(sheet: GroupSheet) -> Cells | None:
    x, y = split_off(sheet.inputs["x"], sheet.inputs.get("y"), "y")
    if _labelled_by_group(sheet, x) or _labelled_by_group(sheet, y):
        return None
    arguments = sheet.part(int(sheet.wanted[0]))
    labels, table, _ = data_of(arguments["x"], arguments.get("y"), arguments)
    if table is None or labels.samples is None or not _is_simple(labels):
        return None
    (dim,), own = labels.samples.dims, [field.name for field in labels.x.fields]
    if not _varies(sheet, x):
        columns = [array.reshape(table.size, -1).T[None] for array in table.x]
    else:
        rows = _window(x, labels.samples)
        source = labelled(x.isel({dim: rows}), "x")
        variables = {variable.name: variable for variable in source.variables}
        # A variable that one group leaves out as its response must be so in them all.
        if not all(x[name].equals(y) for name in variables if name not in own):
            return None
        arrays = [variables[f.name].array([*sheet.dims, dim], f.dims) for f in labels.x.fields]
        columns = sheet.as_columns(arrays, 1)
    if y is None:
        responses = np.empty((1, 0, table.size))
    elif not _varies(sheet, y):
        responses = np.asarray(table.y).T[None]
    elif set(y.dims) - set(sheet.dims) != {dim} or not isinstance(y, xr.DataArray):
        return None
    else:
        paired = y.isel({dim: _pairing(arguments)})
        (variable,) = labelled(paired, "y").variables
        (responses,) = sheet.as_columns([variable.array([*sheet.dims, dim], [None])], 1)
    if any(own.dtype.kind not in "biuf" for own in (*columns, responses)):
        return None
    responses = np.broadcast_to(responses, (sheet.numbers.size, *responses.shape[1:]))
    return Cells(labels=labels, x=columns, y=responses)


def _varies(sheet: GroupSheet, value: Any) -> bool:
    return isinstance(value, XARRAY) and not set(sheet.dims).isdisjoint(value.dims)


def _labelled_by_group(sheet: GroupSheet, value: Any) -> bool:
    """Whether a coordinate gives each group its own labels for its features or samples."""
    coords = value.coords.variables.values() if isinstance(value, XARRAY) else ()
    return any(0 < len(set(own.dims) & set(sheet.dims)) < own.ndim for own in coords)


def _is_simple(labels: Labels) -> bool:
    """One dimension of rows, in their order in time; numbers as x; and at most one as y."""
    assert labels.samples is not None
    rows, target, blocks = np.arange(labels.samples.size), labels.y, labelled_blocks(labels)
    return (
        len(labels.samples.dims) == 1
        and max(_FEWEST_ROWS, labels.x.size + 2) <= len(rows) <= DRAWN_ROWS
        and labels.x.size <= _MOST_FEATURES
        and not labels.unpaired
        and all(field.levels is None for field in labels.x.fields)
        and (target is None or (target.size == 1 and target.levels is None and not target.is_field))
        and blocks.kind in ("rows", "stretches")
        and np.array_equal(blocks.cell(rows), rows)
    )


def _window(x: xr.DataArray | xr.Dataset, samples: Layout) -> slice:
    """The run of x's rows that y was paired with."""
    (dim,) = samples.dims
    if x.sizes[dim] == samples.size:
        return slice(None)
    index, wanted = x.indexes.get(dim), samples.coords.indexes.get(dim)
    if index is None or wanted is None or not index.is_unique:
        raise InputError("The rows of x have no labels of their own.")
    start = int(index.get_indexer(wanted[:1])[0])
    return slice(start, start + samples.size)


def _pairing(arguments: dict[str, Any]) -> Any:
    """The position in y of each row, found by pairing x with those positions."""
    one = arguments["y"]
    if isinstance(one, str | list):
        return slice(None)
    places = xr.DataArray(np.arange(one.size) + 0.5, one.coords, one.dims)
    with quiet():
        table = align(
            arguments["x"], places, dim=arguments.get("dim"), align=arguments.get("align")
        )[1]
    at = np.asarray(table.y)[:, 0].astype(np.intp)
    return slice(at[0], at[-1] + 1) if (np.diff(at) == 1).all() else at
