"""A table and its labels as xarray data again, for methods that need the labels."""

from __future__ import annotations

from collections.abc import Hashable, Iterable
from typing import Any

import numpy as np
import xarray as xr

from sdrx import engine
from sdrx.data.coords import Coords
from sdrx.data.labelled import RESPONSE, SAMPLE
from sdrx.data.labels import Labels
from sdrx.data.layout import Field, Layout
from sdrx.data.rows import read_only
from sdrx.data.table import Table, refuse_few_rows
from sdrx.numerics import Array


def labelled_dataset(labels: Labels, table: Table) -> xr.Dataset:
    """The rows that count, along one sample dimension. This reads y and the weights, but not x."""
    rows, samples = table.without_x().gather(), labels.samples
    if rows is None or samples is None:
        refuse_few_rows()
    layouts = [layout for layout in (samples, labels.x, labels.y) if layout is not None]
    taken = {name for layout in layouts for name in _coordinate_names(layout)}

    def free(name: Hashable, default: str) -> Hashable:
        name = default if name is None else name
        while name in taken:
            name = f"{name}_"
        taken.add(name)
        return name

    dim = samples.dims[0] if len(samples.dims) == 1 else free(None, SAMPLE)
    if table.numbers is None:
        at = slice(None) if len(rows) == table.size else rows.row
        arrays = [array.reshape(-1, *array.shape[len(table.shape) :])[at] for array in table.x]
    else:
        whole = table.in_memory()
        arrays = _decoded(labels.x, whole.x)

    variables: dict[Hashable, xr.DataArray] = {}
    attrs: dict[str, Any] = {"dim": dim}

    def add(layout: Layout, values: Iterable[Any], default: str) -> list[Hashable]:
        names = [free(item.name, default) for item in layout.fields]
        for name, item, array in zip(names, layout.fields, values, strict=True):
            array = array if engine.is_lazy(array) else read_only(array)
            coords = layout.coords.along(item.dims)
            variables[name] = coords.label(array, (dim, *item.dims), name, item.attrs)
        return names

    attrs["predictors"] = add(labels.x, arrays, "x")
    if (target := labels.y) is not None:
        y = target.unmasked(rows.y)
        target = Layout.of([RESPONSE], [target.size], Coords()) if target.several else target
        y = y.reshape(len(rows), *target.shape)
        if target.levels is not None:
            names = np.append(target.levels.astype(object), np.nan)
            y = names[np.nan_to_num(y, nan=-1).astype(int)]
        (attrs["response"],) = add(_renamed_from(target, labels.x), [y], "y")
    if labels.given is not None and rows.given is not None:
        attrs["given"] = add(labels.given, _decoded(labels.given, rows.given), "given")
    attrs["weight"], attrs["row"] = free(None, "weight"), free(None, "row")
    variables[attrs["weight"]] = xr.DataArray(read_only(rows.w), dims=[dim])

    grid = samples.coords.label(np.broadcast_to(0, samples.shape), samples.dims)
    places = zip(samples.dims, np.unravel_index(rows.row, samples.shape), strict=True)
    picked = grid.isel({name: xr.Variable([dim], place) for name, place in places}).coords
    dataset = xr.Dataset(variables, attrs=attrs).assign_coords(picked)
    return dataset.assign_coords({attrs["row"]: xr.Variable([dim], rows.row)})


def feature_coordinates(layout: Layout, features: Array) -> dict[Hashable, Array]:
    """Each coordinate's value for these features, with NaN for those that lack it."""
    found: dict[Hashable, list[tuple[slice, Array]]] = {}
    for item, span in layout.spans():
        dims, shape, coords = item.axes(layout.coords)
        grid = coords.label(np.broadcast_to(0, shape), dims)
        own = {name: grid[name].variable for name in dict.fromkeys([*dims, *grid.coords])}
        if layout.several:
            own.setdefault("variable", xr.Variable((), np.array(item.name, object)))
        for name, variable in own.items():
            values = variable.set_dims(dict(zip(dims, shape, strict=True))).values.ravel()
            found.setdefault(name, []).append((span, values))
    coordinates = {}
    for name, parts in found.items():
        values = np.concatenate([part for _, part in parts])
        if len(values) < layout.size:
            full = np.full(layout.size, np.nan, float if values.dtype.kind in "iuf" else object)
            full[np.r_[tuple(span for span, _ in parts)]] = values
            values = full
        coordinates[name] = values[features]
    return coordinates


def _coordinate_names(layout: Layout) -> set[Hashable]:
    levels = (name for index in layout.coords.indexes.values() for name in index.names)
    return {*(dim for item in layout.fields for dim in item.dims), *layout.coords.others, *levels}


def _renamed_from(target: Layout, other: Layout) -> Layout:
    """The responses, with a dimension that shares its name with one of x renamed and unlabelled."""
    if _coordinate_names(other).isdisjoint(_coordinate_names(target) - {None}):
        return target
    item = target.first
    dims = tuple(f"response_{dim}" for dim in item.dims)
    renamed = Field(name=item.name, dims=dims, shape=item.shape, attrs=item.attrs)
    return Layout(fields=(renamed,), coords=Coords())


def _decoded(layout: Layout, matrix: Array) -> list[Array]:
    """Each variable's own values, from a matrix with an indicator for each level."""
    return [_values(item, matrix[:, span]) for item, span in layout.spans()]


def _values(item: Field, columns: Array) -> Array:
    cells = columns.reshape(len(columns), *item.shape, item.depth)
    return np.asarray(cells[..., 0] if item.levels is None else item.levels[cells.argmax(axis=-1)])
