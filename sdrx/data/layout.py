"""Where each column came from, so that results get labels and new data is matched by label."""

from __future__ import annotations

import bisect
import functools
import itertools
import math
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from sdrx import engine
from sdrx.data.categories import encode
from sdrx.data.coords import Coords, distinct_names, show
from sdrx.data.labelled import FEATURE, LAG, describe
from sdrx.data.units import same_units
from sdrx.numerics import Array
from sdrx.numerics.filling import Filler

# Features are named one by one, in `basis`, up to this many.
_NAMED_FEATURES = 10_000
#: With more responses than this, no matrix of responses by responses is made.
MANY_RESPONSES = 128


def kept_attrs(attrs: Mapping[Any, Any]) -> dict[str, str]:
    """The attributes that still describe a variable after it has been through a model."""
    return {key: str(attrs[key]) for key in ("units", "long_name") if key in attrs}


@dataclass(frozen=True, kw_only=True)
class Field:
    """One variable: the dimensions of its cells, and its levels if it is categorical."""

    name: Hashable
    dims: tuple[Hashable, ...]
    shape: tuple[int, ...]
    levels: Array | None = None
    attrs: Mapping[str, str] = field(default_factory=dict)
    #: Whether a value may be none of the levels, and then has no indicator set.
    open_ended: bool = False

    @property
    def depth(self) -> int:
        """The number of columns for each cell: one, or an indicator for each level."""
        return 1 if self.levels is None else len(self.levels)

    @property
    def width(self) -> int:
        return math.prod(self.shape) * self.depth

    def matrix(self, block: Array, sample_axes: int) -> Array:
        """A block of the variable as (rows, columns)."""
        rows, cells = math.prod(block.shape[:sample_axes]), math.prod(block.shape[sample_axes:])
        if self.levels is None:
            return block.reshape(rows, cells)
        codes = encode(self.levels, describe(self.name, "x"), block, open_ended=self.open_ended)
        codes = codes.reshape(rows, cells, 1)
        indicators: Array = (codes == np.arange(self.depth)).astype(np.float64)
        indicators[np.isnan(codes[..., 0])] = np.nan
        return indicators.reshape(rows, cells * self.depth)

    def columns(self, window: engine.Window) -> Array:
        """The numbers of the columns that a window of the cells gives."""
        return engine.flat_index((*window, slice(0, self.depth)), (*self.shape, self.depth))

    def axes(self, coords: Coords) -> tuple[tuple[Hashable, ...], tuple[int, ...], Coords]:
        """The dimensions, shape and coordinates of this variable's results."""
        if self.levels is None:
            return self.dims, self.shape, coords.along(self.dims)
        dim = "level" if self.name is None else f"{self.name}_level"
        labels = coords.along(self.dims) | Coords(indexes={dim: pd.Index(self.levels)})
        return (*self.dims, dim), (*self.shape, len(self.levels)), labels


@dataclass(frozen=True, kw_only=True)
class Layout:
    """Numbered columns and their labels: the fields in order, each in C order.

    The features of x have a layout, and so do the responses, the side variables and the samples.
    """

    fields: tuple[Field, ...]
    coords: Coords
    #: Whether results are Datasets.
    several: bool = False
    #: For a y with a mask, the numbers of the cells that are its responses.
    kept: Array | None = None
    #: For an x that was fitted with `missing="fill"`, what stands in for its missing cells.
    filler: Filler | None = None

    @classmethod
    def of(cls, dims: Sequence[Hashable], shape: Sequence[int], coords: Coords) -> Layout:
        """The cells of one grid."""
        grid = Field(name=None, dims=tuple(dims), shape=tuple(shape))
        return cls(fields=(grid,), coords=coords)

    @functools.cached_property
    def _starts(self) -> list[int]:
        return list(itertools.accumulate((field.width for field in self.fields), initial=0))

    @property
    def size(self) -> int:
        return self._starts[-1]

    @property
    def first(self) -> Field:
        """The first field, which for the samples is the only one."""
        return self.fields[0]

    @property
    def dims(self) -> tuple[Hashable, ...]:
        return self.first.dims

    @property
    def shape(self) -> tuple[int, ...]:
        return self.first.shape

    @property
    def cells(self) -> int:
        """The cells that are not masked, however many levels each has: the number of responses."""
        if self.kept is not None:
            return len(self.kept)
        return sum(math.prod(item.shape) for item in self.fields)

    @property
    def outputs(self) -> int:
        """How many numbers are predicted for a sample: one for each class, or each response."""
        return self.cells if self.levels is None else len(self.levels)

    @property
    def is_field(self) -> bool:
        """Whether a y is a grid, a Dataset of grids, or many numbers."""
        return self.several or len(self.dims) > 1 or math.prod(self.shape) > MANY_RESPONSES

    @property
    def levels(self) -> Array | None:
        return self.first.levels

    def place(self, cell: int) -> str:
        """One of the `cells` as it reads in a message, such as `time=2001, member=3`."""
        cell = cell if self.kept is None else int(self.kept[cell])
        if self.several:
            return self.name_of(cell)
        return ", ".join(self.coords.place(self.dims, self.shape, cell))

    def locate(self, column: int) -> tuple[Field, int, int]:
        """A column's field, and its cell and level there."""
        number = bisect.bisect_right(self._starts, column) - 1
        item = self.fields[number]
        return item, *divmod(column - self._starts[number], item.depth)

    def spans(self) -> Iterator[tuple[Field, slice]]:
        """Each field, with its features."""
        start = 0
        for item in self.fields:
            yield item, slice(start, start := start + item.width)

    @distinct_names()
    def label(
        self,
        values: Any,
        name: Hashable,
        dims: Sequence[Hashable] = (),
        coords: Coords | None = None,
        *,
        features_first: bool = True,
        in_units: bool = False,
    ) -> xr.DataArray | xr.Dataset:
        """An array with one axis of features and others called `dims`, in the form that x had."""
        arrays = {}
        for item, span in self.spans():
            own, shape, labels = item.axes(self.coords)
            if features_first:
                data, order = values[span].reshape(shape + values.shape[1:]), (*own, *dims)
            else:
                data, order = values[..., span].reshape(values.shape[:-1] + shape), (*dims, *own)
            labels = (coords or Coords()) | labels
            arrays[item.name] = labels.label(data, order, name, item.attrs if in_units else None)
        return xr.Dataset(arrays) if self.several else arrays[self.fields[0].name]

    def unmasked(self, values: Any) -> Any:
        """An array whose last axis is the `cells`, with NaN put in for those that are masked."""
        if self.kept is None:
            return values
        return engine.map_rows(functools.partial(_placed, self.kept, self.size), values, self.size)

    def label_cells(self, values: Any, dims: Sequence[Hashable], coords: Coords) -> Any:
        """Values like y's, in its units, from an array whose last axis is its cells."""
        values = self.unmasked(values)
        if self.is_field:
            # A scalar that came with x, such as its one level, says nothing of y's grid.
            own = {dim for item in self.fields for dim in item.dims}
            coords = replace(
                coords, others={k: v for k, v in coords.others.items() if k not in own}
            )
        if self.several:
            return self.label(values, None, dims, coords, features_first=False, in_units=True)
        shaped = values.reshape(values.shape[:-1] + self.shape) if self.dims else values[..., 0]
        name, attrs = self.first.name, self.first.attrs
        return (coords | self.coords).label(shaped, (*dims, *self.dims), name, attrs)

    def flat_coords(self) -> Coords:
        """Labels for a single `feature` dimension, where features have short names."""
        (first, *others), coords = self.fields, self.coords
        if not others and len(first.dims) == 1 and first.levels is None and not self.several:
            index = coords.indexes.get(first.dims[0])
            return Coords(indexes={} if index is None else {FEATURE: index})
        if self.size > _NAMED_FEATURES:
            return Coords()
        return Coords(
            indexes={FEATURE: pd.Index([self.name_of(i) for i in range(self.size)], object)}
        )

    def name_of(self, feature: int, with_level: bool = True) -> str:
        """A feature's short name, such as `weight`, `origin=Japan` or `sst[lat=5.0, lon=10.0]`."""
        item, cell, level = self.locate(feature)
        *outer, last = parts = self.coords.place(item.dims, item.shape, cell) or [""]
        name = place = ", ".join(parts)
        # The columns of a table go by their own names, with any lag after them.
        if (index := self.coords.indexes.get(item.dims[-1]) if last else None) is not None:
            label = index[cell % item.shape[-1]]
            if isinstance(label, str) and item.dims[:-1] in ((), (LAG,)):
                name = label + "".join(f"[{lag}]" for lag in outer)
        if self.several or not place:
            name = f"{'x' if item.name is None else item.name}" + (f"[{place}]" if place else "")
        return name if item.levels is None or not with_level else f"{name}={item.levels[level]}"

    def mention(self, feature: int) -> str:
        """A feature as it reads in a message."""
        name = self.name_of(feature)
        numbered = name.startswith(f"{FEATURE}=")
        return name.replace("=", " ", 1) if numbered else f"the feature {name!r}"

    def difference(self, other: Layout, role: str = "x") -> str | None:
        """How another layout differs from this one, in words, or None if it does not."""
        if len(self.fields) != len(other.fields):
            return f"{len(self.fields)} variables against {len(other.fields)}"
        for a, b in zip(self.fields, other.fields, strict=True):
            named = self.several or (role == "y" and None not in (a.name, b.name))
            units = a.attrs.get("units"), b.attrs.get("units")
            if found := _first_difference(
                describe(a.name, role),
                ("name", a.name if named else None, b.name if named else None),
                ("dimensions", a.dims, b.dims),
                ("shape", a.shape, b.shape),
                ("classes" if role == "y" else "levels", _listed(a.levels), _listed(b.levels)),
                ("units", units[0], units[0] if same_units(*units) else units[1]),
            ):
                return found
        if _listed(self.kept) != _listed(other.kept):
            return "their masks differ"
        for dim in {*self.coords.indexes, *other.coords.indexes}:
            left, right = self.coords.indexes.get(dim), other.coords.indexes.get(dim)
            if left is None or right is None or not left.equals(right):
                return f"the labels along {show(dim)} differ"
        along = {d: np.arange(n) for f in self.fields for d, n in zip(f.dims, f.shape, strict=True)}
        name = self.coords.other_grid(other.coords, along)
        return None if name is None else f"the coordinate {name!r} differs"


def _placed(kept: Array, size: int, values: Array) -> Array:
    full = np.full((len(values), size), np.nan)
    full[:, kept] = values
    return full


def _first_difference(who: str, *pairs: tuple[str, Any, Any]) -> str | None:
    return next((f"{who} has the {what} {a} against {b}" for what, a, b in pairs if a != b), None)


def _listed(levels: Array | None) -> list[Any] | None:
    return None if levels is None else list(levels.tolist())
