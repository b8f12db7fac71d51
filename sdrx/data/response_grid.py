"""A y that is a field: its cells as columns, less those that are masked."""

from __future__ import annotations

import functools
import math
from collections.abc import Hashable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from sdrx import engine
from sdrx.data.gaps import LEAST_SHARE
from sdrx.data.labelled import COMPONENT, RESPONSE, Labelled, Variable, describe
from sdrx.data.labels import Labels
from sdrx.data.layout import Field, Layout, kept_attrs
from sdrx.data.rows import Block
from sdrx.data.table import Table
from sdrx.errors import InputError
from sdrx.numerics import Array


def flattened(y: Labelled, samples: Sequence[Hashable]) -> tuple[Labelled, Layout] | None:
    """y with all its cells along one dimension, and their layout. None if it has no grid."""
    first = y.variables[0]
    dims = [dim for dim in samples if dim in y.sizes] or list(first.dims[:1])
    long = [[d for d, n in v.sizes.items() if d not in dims and n != 1] for v in y.variables]
    if max(map(len, long)) < (2 if len(long) == 1 else 1):
        return None
    fields, arrays = [], []
    for variable in y.variables:
        who, own = describe(variable.name, "y"), tuple(d for d in variable.dims if d not in dims)
        if variable.categorical:
            raise InputError(
                f"{who} holds classes, but a y with the dimensions {tuple(y.sizes)} must hold "
                "numbers. Fit one series of classes at a time, or add dimensions to dim=."
            )
        if not set(dims) <= set(variable.dims) or not variable.data.size or COMPONENT in own:
            raise InputError(
                f"{who} has the sizes {variable.sizes}. It needs the sample dimensions "
                f"{tuple(dims)}, some cells, and no dimension called {COMPONENT!r}."
            )
        array = variable.array(dims, own)
        rows, shape = array.shape[: len(dims)], array.shape[len(dims) :]
        if engine.is_lazy(array):
            # Otherwise the chunks of a map would be cut into its single rows.
            array = array.rechunk(dict.fromkeys(range(len(dims) + 1, array.ndim), -1))
        arrays.append(array.reshape(*rows, math.prod(shape)))
        attrs = kept_attrs(variable.attrs)
        fields.append(Field(name=variable.name, dims=own, shape=shape, attrs=attrs))
    data = arrays[0] if len(arrays) == 1 else np.concatenate(arrays, axis=-1)
    flat = Variable(name=first.name, data=data, dims=(*dims, RESPONSE))
    coords = y.coords.along({dim for field in fields for dim in field.dims}).detached()
    return (
        replace(y, variables=[flat], coords=y.coords.along(dims, scalars=True)),
        Layout(fields=tuple(fields), coords=coords, several=y.several),
    )


def without_mask(labels: Labels, table: Table, missing: str) -> tuple[Labels, Table]:
    """One pass over a y that may have a mask, to leave out the cells that are always missing.

    `missing="drop_features"` leaves out a field's cells with gaps too. Otherwise their samples go.
    """
    if labels.y is None or labels.y.cells < 2:
        return labels, table
    field = labels.y.is_field
    # A few series are read for a mask only if their first sample shows one.
    if not field and not np.isnan(np.asarray(table.y[(0,) * len(table.shape)], float)).any():
        return labels, table
    rows = table.without_x().with_unlabelled(True)
    holes, samples = rows.reduce(_count_holes) or (np.zeros(1), 0)
    if not samples or not holes.any():
        return labels, table
    masked = holes == samples
    gappy = (holes > 0) & ~masked & field
    left_out = masked | gappy if missing == "drop_features" else masked
    kept = np.flatnonzero(~left_out)
    if len(kept) < LEAST_SHARE * (~masked).sum():
        raise InputError(
            f'missing="drop_features" would keep only {len(kept)} of {(~masked).sum()} cells of y. '
            "Fill the gaps of y first, or leave out the samples that have most of them."
        )
    if left_out.any():
        counts = [(masked, "left out as always missing"), (left_out & gappy, "dropped for gaps")]
        notes = [f"Cells of y {why}: {cells.sum()}." for cells, why in counts if cells.any()]
        labels = replace(labels, y=replace(labels.y, kept=kept), notes=(*labels.notes, *notes))
        # Each block is cut as it is read, so y is never copied whole.
        table = table.viewed(functools.partial(_kept_cells, kept))
    if (gappy & ~left_out).any():
        complete = table.without_x().with_unlabelled(False).reduce(len) or 0
        if complete < LEAST_SHARE * samples:
            raise InputError(
                f"{gappy.sum()} cells of y are missing in only some samples, which leaves "
                f'{complete} of {samples} complete. Pass missing="drop_features" to leave those '
                "cells out, or fill the gaps of y first."
            )
    return labels, table


def _kept_cells(kept: Array, block: Block) -> Array:
    return block.y.take(kept, axis=1)


def _count_holes(block: Block) -> tuple[Array, int]:
    """Each response's NaN, among the rows that have any y; and the number of those rows."""
    nan: Any = np.isnan(block.y)
    blank = int(nan.all(axis=1).sum())
    return nan.sum(axis=0) - blank, len(block) - blank
