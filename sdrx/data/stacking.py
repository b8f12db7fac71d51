"""Joins the labelled results of groups into one, with NaN where a group has none."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from sdrx import engine
from sdrx.data.coords import Coords, distinct_names
from sdrx.data.layout import Layout
from sdrx.errors import InputError
from sdrx.numerics import Array


@dataclass(frozen=True, kw_only=True, eq=False)
class Interleaving:
    """How groups along the samples share them out. Results by sample go back in that order."""

    #: For the grid's dimensions that lie along the samples, which sample dimension.
    along: Mapping[Hashable, Hashable]
    #: The sizes and labels of all the samples.
    sizes: Mapping[Hashable, int]
    coords: Coords
    #: A group's positions along each of those sample dimensions.
    rows: Callable[[int], Mapping[Hashable, Array]]


@distinct_names()
def stacked(results: Mapping[int, Any], grid: Layout, samples: Interleaving | None = None) -> Any:
    """DataArrays or Datasets, by the number of their group, with the grid's dimensions first."""
    first = next(iter(results.values()))
    if isinstance(first, xr.DataArray):
        return _stacked_arrays(results, grid, samples)
    by_name: dict[Hashable, dict[int, xr.DataArray]] = {}
    for number, result in results.items():
        for name, array in result.data_vars.items():
            by_name.setdefault(name, {})[number] = array
    arrays = {name: _stacked_arrays(own, grid, samples) for name, own in by_name.items()}
    # A coordinate of the samples gives way to the groups' dimension of the same name.
    dims = {dim for array in arrays.values() for dim in array.dims}
    arrays = {k: v.drop_vars((dims - set(v.dims)) & set(v.coords)) for k, v in arrays.items()}
    aligned = xr.align(*arrays.values(), join="outer", copy=False)
    return xr.Dataset(dict(zip(arrays, aligned, strict=True)), attrs=_common_attrs(results))


def where_possible(member: Callable[[Any], Any], models: Mapping[int, Any]) -> dict[int, Any]:
    """A member of each model that has it, as only the linear ones have coefficients.

    If none has, the first one's error says why.
    """
    found, refusal = {}, None
    for number, model in models.items():
        try:
            found[number] = member(model)
        except InputError as error:
            refusal = refusal or error
    if refusal is not None and not found:
        raise refusal
    return found


def absent_classes_as_zero(probability: xr.DataArray) -> xr.DataArray:
    """A class that a group never saw has no probability there, as opposed to an unknown one."""
    return probability.where(probability.notnull() | probability.isnull().all("class"), 0)


def _stacked_arrays(
    arrays: Mapping[int, xr.DataArray], grid: Layout, samples: Interleaving | None
) -> xr.DataArray:
    first = max(arrays.values(), key=lambda array: array.ndim)
    merged = {} if samples is None else {k: d for k, d in samples.along.items() if d in first.dims}
    outer = {dim: n for dim, n in zip(grid.dims, grid.shape, strict=True) if dim not in merged}
    coords, sizes, places = _common_coords(first, arrays), {}, {}
    for dim in first.dims:
        if samples is not None and dim in merged.values():
            sizes[dim], places[dim] = samples.sizes[dim], _among_samples(arrays, dim, samples)
        else:
            sizes[dim], index, places[dim] = _union(arrays, dim)
            coords |= Coords(indexes={} if index is None else {dim: index})
    if samples is not None:
        coords |= samples.coords.along([*outer, *first.dims] if merged else outer)
    if clash := set(outer) & {*first.dims}:
        raise ValueError(f"the groups and the results both have the dimension {clash.pop()!r}")
    shape = (*outer.values(), *sizes.values())
    engine.check_memory(math.prod(shape), "This result", "Take fewer groups at a time, with sel.")
    complete = sum(array.size for array in arrays.values()) == math.prod(shape)
    values = _blank(shape, {array.dtype for array in arrays.values()}, complete)
    for number, array in arrays.items():
        cell = zip(grid.dims, np.unravel_index(number, grid.shape), strict=True)
        at: Any = (*(i for dim, i in cell if dim in outer), ...)
        own = array.variable if array.dims == first.dims else array.variable.set_dims(first.dims)
        values[at][np.ix_(*(places[dim][number] for dim in first.dims))] = own.values
    coords |= grid.coords.along(outer)
    return coords.label(values, (*outer, *first.dims), first.name, _common_attrs(arrays))


def _blank(shape: tuple[int, ...], dtypes: set[Any], complete: bool) -> Array:
    """An array for values of these types. Unless they will fill it, it can also hold NaN."""
    kinds = {dtype.kind for dtype in dtypes}
    if complete and len(kinds) == 1:
        return np.empty(shape, np.result_type(*dtypes))
    return np.full(shape, np.nan, float if kinds <= set("biuf") else object)


def _union(
    arrays: Mapping[int, xr.DataArray], dim: Hashable
) -> tuple[int, pd.Index | None, dict[int, Array]]:
    """A dimension's size and labels over all the groups, and where each group's cells go."""
    lengths = {number: array.sizes.get(dim, 1) for number, array in arrays.items()}
    places = {number: np.arange(length) for number, length in lengths.items()}
    indexes = {k: array.get_index(dim) for k, array in arrays.items() if dim in array.xindexes}
    if not indexes:
        return max(lengths.values()), None, places
    union = next(iter(indexes.values()))
    if others := [index for index in indexes.values() if not index.equals(union)]:
        ascending = all(index.is_monotonic_increasing for index in (union, *others))
        union = union.append(others).unique()
        union = union.sort_values() if ascending else union
        places |= {number: union.get_indexer(index) for number, index in indexes.items()}
    return len(union), union, places


def _among_samples(
    arrays: Mapping[int, xr.DataArray], dim: Hashable, samples: Interleaving
) -> dict[int, Array]:
    """Where each group's samples go. It has fewer than its share if y lacked some labels."""
    places = {number: samples.rows(number)[dim] for number in arrays}
    for number, at in places.items():
        if len(at) != arrays[number].sizes[dim]:
            own = samples.coords.indexes[dim][at]
            places[number] = at[own.get_indexer(arrays[number].get_index(dim))]
    return places


def _common_coords(first: xr.DataArray, arrays: Mapping[int, xr.DataArray]) -> Coords:
    """The coordinates of one array, less any beside the indexes that differ between groups."""
    coords = Coords.of(first)
    others = {
        name: own
        for name, own in coords.others.items()
        if all(own.equals(array.coords.variables.get(name)) for array in arrays.values())
    }
    return replace(coords, others=others)


def _common_attrs(results: Mapping[int, Any]) -> dict[Any, Any]:
    first = next(iter(results.values()))
    return {
        name: value
        for name, value in first.attrs.items()
        if all(np.array_equal(value, result.attrs.get(name)) for result in results.values())
    }
