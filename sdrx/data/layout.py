"""Where each feature came from, so that results get labels and new data is matched by label."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from sdrx.data.coords import Coords, distinct_names, show
from sdrx.data.labelled import FEATURE, describe
from sdrx.data.table import Part
from sdrx.numerics import Array

# Features are named one by one, in `basis`, up to this many.
_NAMED_FEATURES = 10_000


def kept_attrs(attrs: Mapping[Any, Any]) -> dict[str, str]:
    """The attributes that still describe a variable after it has been through a model."""
    return {key: str(attrs[key]) for key in ("units", "long_name") if key in attrs}


@dataclass(frozen=True)
class Field:
    """One variable of x: its feature dimensions, and its levels if it is categorical."""

    name: Hashable
    dims: tuple[Hashable, ...]
    shape: tuple[int, ...]
    levels: Array | None = None
    attrs: Mapping[str, str] = field(default_factory=dict)

    @property
    def part(self) -> Part:
        return Part(self.shape, self.levels, describe(self.name, "x"))

    def axes(self, coords: Coords) -> tuple[tuple[Hashable, ...], tuple[int, ...], Coords]:
        """The dimensions, shape and coordinates of this variable's results."""
        if self.levels is None:
            return self.dims, self.shape, coords.along(self.dims)
        dim = "level" if self.name is None else f"{self.name}_level"
        labels = coords.along(self.dims) | Coords({dim: pd.Index(self.levels)})
        return (*self.dims, dim), (*self.shape, len(self.levels)), labels


@dataclass(frozen=True)
class Layout:
    """The features: the fields in order, each in C order, with a column for each level."""

    fields: tuple[Field, ...]
    coords: Coords
    #: Whether results are Datasets.
    several: bool

    @property
    def size(self) -> int:
        return sum(field.part.width for field in self.fields)

    def spans(self) -> Iterator[tuple[Field, slice]]:
        """Each field, with its features."""
        start = 0
        for item in self.fields:
            yield item, slice(start, start := start + item.part.width)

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

    def flat_coords(self) -> Coords:
        """Labels for a single `feature` dimension, where features have short names."""
        (first, *others), coords = self.fields, self.coords
        if not others and len(first.dims) == 1 and first.levels is None and not self.several:
            index = coords.indexes.get(first.dims[0])
            return Coords({} if index is None else {FEATURE: index})
        if self.size > _NAMED_FEATURES:
            return Coords()
        return Coords({FEATURE: pd.Index([self.name_of(i) for i in range(self.size)], object)})

    def name_of(self, feature: int) -> str:
        """A feature's short name, such as `weight`, `origin=Japan` or `sst[lat=5.0, lon=10.0]`."""
        item, span = next(pair for pair in self.spans() if feature < pair[1].stop)
        cell, level = divmod(feature - span.start, item.part.depth)
        place = ", ".join(self.coords.place(item.dims, item.shape, cell))
        name = place
        if len(item.dims) == 1 and (index := self.coords.indexes.get(item.dims[0])) is not None:
            name = index[cell] if isinstance(index[cell], str) else place
        if self.several or not place:
            name = f"{'x' if item.name is None else item.name}" + (f"[{place}]" if place else "")
        return name if item.levels is None else f"{name}={item.levels[level]}"

    def mention(self, feature: int) -> str:
        """A feature as it reads in a message."""
        name = self.name_of(feature)
        numbered = name.startswith(f"{FEATURE}=")
        return name.replace("=", " ", 1) if numbered else f"the feature {name!r}"

    def difference(self, other: Layout) -> str | None:
        """How another layout differs from this one, in words, or None if it does not."""
        if len(self.fields) != len(other.fields):
            return f"{len(self.fields)} variables against {len(other.fields)}"
        for a, b in zip(self.fields, other.fields, strict=True):
            if found := _first_difference(
                describe(a.name, "x"),
                ("name", a.name if self.several else None, b.name if self.several else None),
                ("dimensions", a.dims, b.dims),
                ("shape", a.shape, b.shape),
                ("levels", _listed(a.levels), _listed(b.levels)),
                ("units", a.attrs.get("units"), b.attrs.get("units")),
            ):
                return found
        for dim in {*self.coords.indexes, *other.coords.indexes}:
            left, right = self.coords.indexes.get(dim), other.coords.indexes.get(dim)
            if left is None or right is None or not left.equals(right):
                return f"the labels along {show(dim)} differ"
        along = {d: np.arange(n) for f in self.fields for d, n in zip(f.dims, f.shape, strict=True)}
        name = self.coords.other_grid(other.coords, along)
        return None if name is None else f"the coordinate {name!r} differs"


def _first_difference(who: str, *pairs: tuple[str, Any, Any]) -> str | None:
    return next((f"{who} has the {what} {a} against {b}" for what, a, b in pairs if a != b), None)


def _listed(levels: Array | None) -> list[Any] | None:
    return None if levels is None else list(levels.tolist())


@dataclass(frozen=True)
class Target:
    """The response's labels: its name and units, and its classes or its several responses."""

    name: Hashable
    attrs: Mapping[str, str]
    levels: Array | None = None
    #: The dimension that holds several responses, or None for one.
    dim: Hashable = None
    size: int = 1
    coords: Coords = field(default_factory=Coords)

    def difference(self, other: Target) -> str | None:
        """How another response differs from this one, in words, or None if it does not."""
        named = self.name is not None and other.name is not None
        labels = [[index.tolist() for index in t.coords.indexes.values()] for t in (self, other)]
        return _first_difference(
            "y",
            ("name", self.name if named else None, other.name if named else None),
            ("size", self.size, other.size),
            ("labels", labels[0], labels[1]),
            ("classes", _listed(self.levels), _listed(other.levels)),
            ("units", self.attrs.get("units"), other.attrs.get("units")),
        )

    def label(
        self, values: Any, dims: Sequence[Hashable], coords: Coords, name: Hashable = None
    ) -> xr.DataArray:
        """An array whose last axis is the responses. One response gives no dimension."""
        attrs = self.attrs if name is None else None
        name = self.name if name is None else name
        if self.dim is None:
            return coords.label(values[..., 0], dims, name, attrs)
        return (coords | self.coords).label(values, (*dims, self.dim), name, attrs)
