"""Turns a user's `folds=` into training and held-out rows."""

from __future__ import annotations

import functools
import math
import numbers
from collections.abc import Callable, Hashable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from sdrx import engine
from sdrx.data.align import Data
from sdrx.data.coords import Coords, positions
from sdrx.data.folds import time_folds
from sdrx.data.labelled import labelled, split_off
from sdrx.data.samples import Samples
from sdrx.data.scan import refuse_few_rows
from sdrx.data.table import Block, Table
from sdrx.errors import InputError, check_count, unknown
from sdrx.numerics import Array
from sdrx.numerics.hashing import uniform

#: Up to this many rows are dealt into folds of equal size. More are as even by a hash alone.
DEALT_ROWS = 2**16
_TRAIN, _TEST = 1, 2


@dataclass(frozen=True)
class Splits:
    """Rows fall into cells, and each fold trains on some cells and holds out others."""

    labels: pd.Index
    #: Gives each row's cell from its number.
    cell: Callable[[Array], Array]
    #: What each fold does with each cell. With None, fold k holds out cell k and trains on the
    #: others, of which the last has the rows that belong to no fold.
    roles: Array | None = None

    @property
    def cells(self) -> int:
        return len(self.labels) + 1 if self.roles is None else int(self.roles.shape[1])

    def held_out(self, fold: int) -> Array:
        """A mask of the cells."""
        found = np.arange(self.cells) == fold if self.roles is None else self.roles[fold] == _TEST
        return np.asarray(found)

    def training(self, fold: int) -> Array:
        """A mask of the cells."""
        return ~self.held_out(fold) if self.roles is None else self.roles[fold] == _TRAIN

    def rows_in(self, cells: Array) -> Callable[[Array], Array]:
        """A function of the row numbers that picks these cells, for `Table.weighted`."""
        return functools.partial(_in_cells, self.cell, cells)


def _in_cells(cell: Callable[[Array], Array], cells: Array, row: Array) -> Array:
    return np.asarray(cells[cell(row)])


def named_labels(x: Any, name: Any, role: str) -> tuple[Any, Any]:
    """If `name` is a string such as "site" or "time.year": x without that variable, and it."""
    if not isinstance(name, str):
        return x, name
    known: list[Hashable] = []
    if isinstance(x, pd.DataFrame | pd.Series):
        known = [*getattr(x, "columns", ()), *filter(None, x.index.names)]
    elif isinstance(x, xr.Dataset | xr.DataArray):
        known = list(x.variables if isinstance(x, xr.Dataset) else x.coords)
    stem, _, part = (name, "", "") if name in known else name.rpartition(".")
    if stem not in known:
        raise unknown(f"variable or coordinate for {role}", name, known)
    if isinstance(x, pd.DataFrame | pd.Series) and stem not in getattr(x, "columns", ()):
        labels = pd.Series(x.index.get_level_values(stem), x.index)
    else:
        x, labels = split_off(x, stem, role)
    try:
        return x, getattr(labels.dt, part) if part else labels
    except (AttributeError, TypeError):
        raise InputError(
            f"{role}={name!r} needs {stem!r} to hold dates, and {part!r} to be a part of one, such "
            "as year or month."
        ) from None


def make_splits(x: Any, data: Data, folds: Any, groups: Any, seed: int) -> Splits:
    """The splits for a count, labels or a scikit-learn splitter. `data` is x, aligned."""
    if hasattr(folds, "split") and hasattr(folds, "get_n_splits"):
        codes = None if groups is None else _codes(x, data.samples, groups, "groups")[0]
        return _of_splitter(data, folds, codes)
    if groups is not None:
        raise InputError("groups= is for a splitter. To hold out each group, pass it as folds=.")
    if folds is None or isinstance(folds, numbers.Number | np.bool_):
        check_count("folds", folds, 2)
        return _of_count(data, int(folds), seed)  # type: ignore[arg-type]
    codes, labels = _codes(x, data.samples, folds, "folds")
    if len(labels) < 2:
        raise InputError(f"folds needs at least 2 different labels, and has {labels.tolist()}.")
    codes = np.where(codes < 0, len(labels), codes).astype(np.min_scalar_type(len(labels)))
    return Splits(labels, functools.partial(np.take, codes))


def _of_count(data: Data, count: int, seed: int) -> Splits:
    """Spans of time, or else shuffled rows with each class shared out evenly."""
    clock, size = data.samples.clock(), data.table.size
    if clock is None and size <= DEALT_ROWS:
        rows = _labelled_rows(data.table)
        _check_enough(count, len(rows), "samples")
        order = np.argsort(uniform(rows.row, _stream(seed)))
        if data.target is not None and data.target.levels is not None:
            order = order[np.argsort(rows.y[order, 0], kind="stable")]
        codes = np.full(size, count)
        codes[rows.row[order]] = np.arange(len(order)) % count
        cell: Callable[[Array], Array] = functools.partial(np.take, codes)
    elif clock is None:
        _check_enough(count, size, "samples")
        cell = functools.partial(_hashed, count, _stream(seed))
    else:
        _check_enough(count, clock.steps, "time steps")
        cell = time_folds(data.table, clock, count)
    return Splits(pd.RangeIndex(1, count + 1), cell)


def _stream(seed: int) -> int:
    """Another seed than any that a fit draws its samples of rows with."""
    return -2 - seed


def _hashed(count: int, seed: int, row: Array) -> Array:
    return (uniform(row, seed) * count).astype(np.intp)


def _check_enough(count: int, available: int, what: str) -> None:
    if count > available:
        raise InputError(
            f"{count} folds need {count} {what}, and there are {available}. Use fewer."
        )


def _labelled_rows(table: Table) -> Block:
    rows = table.without_x().gather()
    if rows is None:
        refuse_few_rows()
    return rows


def _of_splitter(data: Data, splitter: Any, groups: Array | None) -> Splits:
    """The splitter sees the samples that have a y, in the order of x."""
    rows, size = _labelled_rows(replace(data.table, weight=None)), data.table.size
    if groups is not None and (lacking := groups[rows.row] < 0).any():
        place = data.samples.name_of(int(rows.row[lacking.argmax()]))
        raise InputError(f"groups has no label for {place}. It must cover every sample.")
    y = rows.y[:, 0] if rows.y.shape[1] == 1 else rows.y
    arguments = np.zeros((len(rows), 1)), y, None if groups is None else groups[rows.row]
    roles, codes = [], np.zeros(size, np.intp)
    try:
        count = splitter.get_n_splits(*arguments)
        engine.check_memory(count * size / 2, f"{count} splits of {size} samples", "Use fewer.")
        for train, test in splitter.split(*arguments):
            roles.append(_roles(rows.row, size, np.asarray(train), np.asarray(test)))
            codes = pd.factorize(3 * codes + roles[-1])[0]
    except ValueError as error:
        raise InputError(
            f"{type(splitter).__name__} cannot split these samples: {error}"
        ) from error
    if not roles:
        raise InputError(f"{type(splitter).__name__} gave no splits.")
    first = np.unique(codes, return_index=True)[1]
    cell = functools.partial(np.take, codes.astype(np.min_scalar_type(len(first))))
    return Splits(pd.RangeIndex(1, len(roles) + 1), cell, np.stack([own[first] for own in roles]))


def _roles(row: Array, size: int, train: Array, test: Array) -> Array:
    used = np.concatenate([train, test]).astype(np.intp)
    if used.max(initial=0) >= len(row):
        raise InputError(
            f"it names sample {used.max()}, and only {len(row)} have a y. Pass the labels "
            "themselves as folds=."
        )
    if np.bincount(used, minlength=1).max() > 1:
        raise InputError("a sample is used twice in one split. Keep the two sides apart.")
    # Rows without a y help a method that can use them, unless the splitter leaves rows out.
    roles = np.full(size, _TRAIN * (len(used) == len(row)), np.int8)
    roles[row[used]] = np.repeat([_TRAIN, _TEST], [len(train), len(test)])
    return roles


def _codes(x: Any, samples: Samples, labels: Any, role: str) -> tuple[Array, pd.Index]:
    """The number of each row's label, or -1 where it has none; and the labels in order."""
    array = _on_samples(x, samples, labels, role)
    codes, found = pd.factorize(array.values.ravel(), sort=True)
    codes = codes.reshape([array.sizes.get(dim, 1) for dim in samples.dims])
    for axis, (dim, size) in enumerate(zip(samples.dims, samples.shape, strict=True)):
        if dim in array.indexes and dim in samples.coords.indexes:
            at = positions(samples.coords.indexes[dim], array.indexes[dim], dim, f"x and {role}")
            if at is not None:
                codes = np.insert(codes, codes.shape[axis], -1, axis).take(at, axis)
        elif array.sizes.get(dim, size) != size:
            raise InputError(
                f"Along {dim!r}, x has {size} samples and {role} has {array.sizes[dim]}. Give them "
                "the same length, or give both labels."
            )
    return np.broadcast_to(codes, samples.shape).ravel(), pd.Index(found).infer_objects()


def _on_samples(x: Any, samples: Samples, labels: Any, role: str) -> xr.DataArray:
    """Labels in any form, as an array along some of the sample dimensions, in their order."""
    dims = samples.dims
    if isinstance(labels, pd.Series) and len(dims) == 1:
        labels = Coords({dims[0]: labels.index}).label(labels.to_numpy(), dims)
    elif isinstance(labels, pd.Series):
        labels = labels.to_xarray()
    if not isinstance(labels, xr.DataArray):
        # A plain array follows x as it was given, before pairing with y cropped it.
        source = labelled(x, "x")
        shape = tuple(source.sizes[dim] for dim in dims)
        values = np.asarray(labels, object if isinstance(labels, list | tuple) else None)
        if values.shape not in (shape, (math.prod(shape),)):
            raise InputError(
                f"{role} has the shape {values.shape}, but x has {shape} samples. It must be a "
                "count, a label for each sample, the name of a coordinate, or a splitter."
            )
        return Coords(source.coords.along(dims).indexes).label(values.reshape(shape), dims)
    if not labels.dims or not set(labels.dims) <= set(dims):
        raise InputError(
            f"{role} has the dimensions {labels.dims}, but the samples lie along {dims}. Rename "
            "them, or pass its values."
        )
    return labels.transpose(*dims, missing_dims="ignore")
