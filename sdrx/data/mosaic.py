"""Lays the labelled results of groups out on their grid, with NaN where a group has none."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from sdrx import engine
from sdrx.data.coords import Coords, distinct_names
from sdrx.data.layout import Layout
from sdrx.errors import InputError
from sdrx.numerics import Array

_GROUP = "sdrx_group"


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


@dataclass(frozen=True, kw_only=True, eq=False)
class Piece:
    """The results of some groups, which have the same labels."""

    numbers: Array
    #: Any one of those results: a DataArray or a Dataset.
    like: Any
    #: For each of its variables, the values with a first axis of groups.
    values: Mapping[Hashable, Any]
    #: For groups along the samples, where their samples are among all.
    rows: Mapping[Hashable, Array] = field(default_factory=dict)

    @classmethod
    def of(cls, number: int, result: Any) -> Piece:
        values = {name: array.data[None] for name, array in variables_of(result).items()}
        return cls(numbers=np.array([number]), like=result, values=values)


def variables_of(result: Any) -> dict[Hashable, xr.DataArray]:
    """The variables of a Dataset, or a DataArray under the name None."""
    return dict(result.data_vars) if isinstance(result, xr.Dataset) else {None: result}


@dataclass(frozen=True, kw_only=True, eq=False)
class Slot:
    """One variable of a mosaic."""

    name: Hashable
    dims: tuple[Hashable, ...]
    dtype: np.dtype[Any]
    coords: Coords
    attrs: Mapping[Any, Any]

    @property
    def with_nan(self) -> type:
        return float if self.dtype.kind in "biuf" else object


@dataclass(frozen=True, kw_only=True, eq=False)
class Mosaic:
    """The labels of a result for all the groups: their dimensions, and then the result's own."""

    grid: Layout
    #: The grid's dimensions, less those whose groups share out the samples.
    outer: tuple[Hashable, ...]
    sizes: Mapping[Hashable, int]
    slots: Mapping[Hashable, Slot]
    #: Those of a Dataset, or None for a DataArray.
    attrs: Mapping[Any, Any] | None

    @classmethod
    @distinct_names()
    def of(
        cls, results: Sequence[Any], grid: Layout, samples: Interleaving | None = None
    ) -> Mosaic:
        """The mosaic that holds groups' results which are labelled like any of these."""
        by_name: dict[Hashable, list[xr.DataArray]] = {}
        for result in results:
            for name, array in variables_of(result).items():
                by_name.setdefault(name, []).append(array)
        arrays = [array for own in by_name.values() for array in own]
        along = {} if samples is None else samples.along
        outer = tuple(dim for dim in grid.dims if dim not in along)
        sizes = {dim: n for dim, n in zip(grid.dims, grid.shape, strict=True) if dim in outer}
        indexes: dict[Hashable, Any] = {}
        for dim in dict.fromkeys(dim for array in arrays for dim in array.dims):
            if dim in outer:
                raise ValueError(f"the groups and the results both have the dimension {dim!r}")
            if samples is not None and dim in along.values():
                sizes[dim] = samples.sizes[dim]
                continue
            sizes[dim], index = _union(arrays, dim)
            indexes |= {} if index is None else {dim: index}
        slots = {}
        for name, own in by_name.items():
            first = max(own, key=lambda array: array.ndim)
            coords = _common_coords(first, own) | Coords(indexes=indexes).along(first.dims)
            if samples is not None:
                coords |= samples.coords.along([*outer, *first.dims] if along else outer)
            dtypes = {array.dtype for array in own}
            alike = len({dtype.kind in "biuf" or dtype.kind for dtype in dtypes}) == 1
            slots[name] = Slot(
                name=first.name,
                dims=first.dims,
                dtype=np.result_type(*dtypes) if alike else np.dtype(object),
                coords=coords | grid.coords.along(outer),
                attrs=common_attrs(own),
            )
        attrs = None if None in slots else common_attrs(results)
        return cls(grid=grid, outer=outer, sizes=sizes, slots=slots, attrs=attrs)

    def shape(self, name: Hashable) -> tuple[int, ...]:
        return tuple(self.sizes[dim] for dim in (*self.outer, *self.slots[name].dims))

    def within(self, cuts: Mapping[Hashable, slice]) -> Mosaic:
        """The mosaic of a box of the groups and the samples, which is only to be filled."""
        sizes = {dim: cut.stop - cut.start for dim, cut in cuts.items()}
        shape = [sizes.get(dim, n) for dim, n in zip(self.grid.dims, self.grid.shape, strict=True)]
        slots = {}
        for name, slot in self.slots.items():
            labelled = {d: index for d, index in slot.coords.indexes.items() if d not in cuts}
            slots[name] = replace(slot, coords=Coords(indexes=labelled).along(slot.dims))
        grid = Layout.of(self.grid.dims, shape, Coords())
        return replace(self, grid=grid, sizes={**self.sizes, **sizes}, slots=slots)

    def filled(self, pieces: Sequence[Piece], exact: bool = True) -> dict[Hashable, Array]:
        """Each variable's values. With `exact`, those that need no NaN keep their own type."""
        found = {}
        for name, slot in self.slots.items():
            shape, having = self.shape(name), [own for own in pieces if name in own.values]
            size = math.prod(shape)
            engine.check_memory(size, "This result", "Take fewer groups at a time, with sel.")
            complete = exact and sum(own.values[name].size for own in having) == size
            values = (
                np.empty(shape, slot.dtype) if complete else np.full(shape, np.nan, slot.with_nan)
            )
            flat = values.reshape(math.prod(shape[: len(self.outer)]), *shape[len(self.outer) :])
            for piece in having:
                self._put(flat, name, piece)
            found[name] = values
        return found

    def composed(self, pieces: Sequence[Piece]) -> dict[Hashable, Any]:
        """As `filled`, but lazily, from the lazy results of a few groups that share the samples."""
        found = {}
        for name, slot in self.slots.items():
            labels, arrays = slot.coords.along(slot.dims).indexes, {}
            for piece in pieces:
                own = variables_of(piece.like)[name].transpose(*slot.dims)
                other = {d: at for d, at in labels.items() if not at.equals(own.get_index(d))}
                arrays[piece.numbers.item()] = own.reindex(other).data
            some = next(iter(arrays.values()))
            blank = np.full_like(some.astype(slot.with_nan), np.nan)
            groups = [arrays.get(number, blank) for number in range(self.grid.size)]
            found[name] = np.stack(groups).reshape(self.shape(name))
        return found

    @distinct_names()
    def label(self, values: Mapping[Hashable, Any]) -> Any:
        arrays = {
            name: slot.coords.label(values[name], (*self.outer, *slot.dims), slot.name, slot.attrs)
            for name, slot in self.slots.items()
        }
        return arrays[None] if self.attrs is None else xr.Dataset(arrays, attrs=self.attrs)

    def _put(self, flat: Array, name: Hashable, piece: Piece) -> None:
        slot, like = self.slots[name], variables_of(piece.like)[name]
        values = np.asarray(piece.values[name])
        if like.dims != slot.dims:
            values = xr.Variable(("", *like.dims), values).set_dims(("", *slot.dims)).values
        cell = dict(
            zip(self.grid.dims, np.unravel_index(piece.numbers, self.grid.shape), strict=True)
        )
        groups = np.zeros(len(piece.numbers), np.intp)
        for dim in self.outer:
            groups = groups * self.sizes[dim] + cell[dim]
        places = []
        for dim, size in zip(slot.dims, values.shape[1:], strict=True):
            index, at = slot.coords.indexes.get(dim), piece.rows.get(dim)
            if at is None and index is not None and dim in like.xindexes:
                at = None if index.equals(own := like.get_index(dim)) else index.get_indexer(own)
            places.append(np.arange(size) if at is None else at)
        if all(np.array_equal(at, np.arange(len(at))) for at in places):
            box: Any = (groups, *(slice(len(at)) for at in places))
            flat[box] = values
        else:
            flat[np.ix_(groups, *places)] = values


def joined(pieces: Sequence[Piece]) -> Piece:
    """The pieces of single groups as one, so that each need not keep its own labels."""
    grid = Layout.of([_GROUP], [len(pieces)], Coords())
    mosaic = Mosaic.of([piece.like for piece in pieces], grid)
    values = mosaic.filled([replace(own, numbers=np.array([i])) for i, own in enumerate(pieces)])
    numbers = np.concatenate([piece.numbers for piece in pieces])
    like = mosaic.label(values).isel({_GROUP: 0})
    return Piece(numbers=numbers, like=like, values=values, rows=pieces[0].rows)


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


def _union(arrays: Sequence[xr.DataArray], dim: Hashable) -> tuple[int, pd.Index | None]:
    """A dimension's size and any labels, over all the arrays."""
    if not (indexes := [array.get_index(dim) for array in arrays if dim in array.xindexes]):
        return max(array.sizes.get(dim, 0) for array in arrays), None
    union = indexes[0]
    if others := [index for index in indexes if not index.equals(union)]:
        ascending = all(index.is_monotonic_increasing for index in (union, *others))
        union = union.append(others).unique()
        union = union.sort_values() if ascending else union
    return len(union), union


def _common_coords(first: xr.DataArray, arrays: Sequence[xr.DataArray]) -> Coords:
    """The coordinates of one array, less any beside the indexes that differ between groups."""
    coords = Coords.of(first)
    others = {
        name: own
        for name, own in coords.others.items()
        if all(own.equals(array.coords.variables.get(name)) for array in arrays)
    }
    return replace(coords, others=others)


def common_attrs(results: Sequence[Any]) -> dict[Any, Any]:
    return {
        name: value
        for name, value in results[0].attrs.items()
        if all(np.array_equal(value, result.attrs.get(name)) for result in results)
    }
