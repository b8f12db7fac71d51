"""Matches new data, or feature weights, to a layout by label. The data is never reordered."""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from sdrx import engine
from sdrx.data.coords import Coords, positions, show
from sdrx.data.forms import in_layout_form
from sdrx.data.labelled import (
    COMPONENT,
    FEATURE,
    Variable,
    describe,
)
from sdrx.data.layout import Field, Layout
from sdrx.data.lookup import keys, look_up
from sdrx.data.table import side_by_side
from sdrx.data.units import other_units
from sdrx.errors import InputError, warn
from sdrx.numerics import Array
from sdrx.numerics.filling import Filler

#: The most axes along which the doubt about a filled sample's scores is followed.
DOUBT_AXES = 8


@dataclass(frozen=True, kw_only=True)
class Matched:
    """New data: its arrays with the sample axes first, and the feature that each column is."""

    dims: tuple[Hashable, ...]
    coords: Coords
    arrays: list[Any]
    fields: list[Field]
    #: For each array, the feature number of each of its columns, or -1.
    features: list[Array]
    #: What fills the gaps in a matrix of all those columns.
    filler: Filler | None = None

    def filled_by(self, filler: Filler | None) -> Matched:
        """The same data, whose gaps and unknown levels are filled as it is read."""
        if filler is None:
            return self
        fields = [replace(field, open_ended=True) for field in self.fields]
        own, _ = filler.on_columns(np.concatenate(self.features))
        return replace(self, fields=fields, filler=own)

    def project(
        self,
        kept: Array,
        centre: Array,
        weights: Array,
        scale: Array | None = None,
        *,
        doubted: int = 0,
    ) -> Any:
        """`(x[kept] - centre) @ weights`, with the sample axes; lazy if the data is.

        With `scale`, a further column has the sum of the squares of `(x[kept] - centre) * scale`.
        Where gaps are filled, the last columns have the doubt that this leaves in the first
        `doubted` results: up to `DOUBT_AXES` axes of its covariance, one after another.
        """
        slot = np.full(max(kept[-1], *(features.max() for features in self.features)) + 2, -1)
        slot[kept] = np.arange(len(kept))
        slots, axes, size = [slot[own] for own in self.features], len(self.dims), weights.shape[1]
        product = functools.partial(_product, centre, weights)
        if scale is not None:
            product, size = functools.partial(_with_squares, product, centre, scale), size + 1
        if self.filler is not None:
            product = functools.partial(_on_filled, product, self.filler, weights[:, :doubted])
            size += doubted * min(doubted, DOUBT_AXES)
            return self._by_rows(product, slots, size, range(len(slots)))
        # Narrow variables, as in a table, are multiplied together.
        pieces = [
            self._by_rows(product, slots, size, batch)
            if len(batch) > 1
            else self._by_tiles(product, slots, size, batch[0])
            for batch in engine.batches(self.arrays, axes, list(map(len, slots)))
        ]
        return engine.summed(pieces)

    def _by_tiles(self, product: _Product, slots: list[Array], size: int, number: int) -> Any:
        """The product of one variable, in whatever chunks it has."""
        field, axes = self.fields[number], len(self.dims)
        tile = functools.partial(_on_tile, product, field, axes, slots[number])
        values = 2**21 // field.depth
        task = engine.Task(function=tile, sample_axes=axes, cut="tiles", values=values)
        return engine.project(task, [self.arrays[number]], size)

    def _by_rows(
        self, product: _Product, slots: list[Array], size: int, numbers: Sequence[int]
    ) -> Any:
        """The product of whole rows, which cross these variables."""
        axes, arrays = len(self.dims), [self.arrays[i] for i in numbers]
        shape = np.broadcast_shapes(*{array.shape[:axes] for array in arrays})
        arrays = [np.broadcast_to(array, shape + array.shape[axes:]) for array in arrays]
        own = np.concatenate([slots[i] for i in numbers])
        rows = functools.partial(_on_rows, product, [self.fields[i] for i in numbers], axes, own)
        task = engine.Task(function=rows, sample_axes=axes, values=2**20, width=len(own))
        return engine.project(task, arrays, size)


_Product = Callable[[Array, Array], Array]


def _on_rows(
    product: _Product,
    fields: list[Field],
    axes: int,
    slots: Array,
    blocks: list[Array],
    _: engine.Window,
) -> Array:
    return product(side_by_side(fields, blocks, axes), slots)


def _on_filled(product: _Product, filler: Filler, doubted: Array, x: Array, slots: Array) -> Array:
    found = product(filler(x), slots)
    if not doubted.size:
        return found
    weights = np.where(slots[:, None] >= 0, doubted[slots], 0)
    parts = np.array_split(x, 1 + len(x) * weights.shape[1] ** 2 // 2**20)
    return np.hstack([found, np.vstack([_axes(filler.doubt(part, weights)) for part in parts])])


def _axes(covariances: Array) -> Array:
    """The leading axes of each covariance, as long as their deviations, in one row."""
    values, vectors = np.linalg.eigh(covariances)
    axes = (vectors.mT * np.sqrt(np.maximum(values, 0))[..., None])[:, -DOUBT_AXES:]
    return np.asarray(axes.reshape(len(axes), axes.shape[1] * axes.shape[2]))


def _on_tile(
    product: _Product,
    field: Field,
    axes: int,
    slots: Array,
    blocks: list[Array],
    window: engine.Window,
) -> Array:
    return product(field.matrix(blocks[0], axes), slots[field.columns(window[axes:])])


def _product(centre: Array, weights: Array, x: Array, slots: Array) -> Array:
    """(x - centre) @ weights, where each column has its row of those in `slots`, or -1."""
    used = np.flatnonzero(slots >= 0)
    centre, weights = centre[slots[used]], weights.take(slots[used], axis=0)
    out = np.empty((len(x), weights.shape[1]))
    # In double precision, centring after the product loses no more than storing x already has.
    step = max(32, 2**16 // x.shape[1])
    with np.errstate(invalid="ignore"):
        for start in range(0, len(x), step):
            tile = x[start : start + step]
            tile = tile.take(used, axis=1) if len(used) < len(slots) else tile
            tile, target = tile.astype(np.float64, copy=False), out[start : start + step]
            # `@` keeps other threads waiting when its result is small, and `dot` copies a view.
            multiply: Any = np.dot if target.size < 512 else np.matmul
            multiply(tile, weights, out=target)
    out -= centre @ weights
    return out


def _with_squares(product: _Product, centre: Array, scale: Array, x: Array, slots: Array) -> Array:
    used = np.flatnonzero(slots >= 0)
    scaled = (x.take(used, axis=1) - centre[slots[used]]) * scale[slots[used]]
    return np.column_stack([product(x, slots), np.einsum("ij,ij->i", scaled, scaled)])


def match(layout: Layout, x: Any, needed: Array) -> Matched:
    """Find the `needed` features, which ascend, in new data. Other dimensions hold samples.

    Where gaps are to be filled, any other features that it has help to fill them.
    """
    return found_in(layout, x, needed, others=layout.filler is not None).filled_by(layout.filler)


def found_in(layout: Layout, x: Any, needed: Array, *, others: bool) -> Matched:
    """The variables that hold the `needed` features, and with `others` any more that x has."""
    source = in_layout_form(layout, x)
    if source.kind == "array":
        (variable,) = source.variables
        _check_units(layout.first, variable)
        field = Field(name=None, dims=(FEATURE,), shape=(layout.size,))
        return Matched(
            dims=variable.dims[:-1],
            coords=Coords(),
            arrays=[variable.data],
            fields=[field],
            features=[np.arange(field.width)],
        )
    by_name = {variable.name: variable for variable in source.variables}
    if len(layout.fields) == 1 and not source.several:
        by_name = {layout.fields[0].name: source.variables[0]}
    found = []
    for field, span in layout.spans():
        own = by_name.get(field.name)
        wanted = needed[slice(*np.searchsorted(needed, [span.start, span.stop]))]
        if own is None and len(wanted):
            raise InputError(f"The new data lacks {describe(field.name, 'x')}. Add it.")
        if own is not None and (len(wanted) or others):
            features = _features_of(layout, field, span.start, own, source.coords)
            present = np.zeros(field.width, bool)
            present[features[features >= 0] - span.start] = True
            if len(lacking := wanted[~present[wanted - span.start]]):
                raise InputError(
                    f"The new data lacks {layout.mention(lacking[0])}"
                    + (f" and {len(lacking) - 1} more" if len(lacking) > 1 else "")
                    + ". Add them, or put the data on the model's grid."
                )
            found.append((field, own, features))
    dims = tuple(dict.fromkeys(d for f, v, _ in found for d in v.dims if d not in f.dims))
    if COMPONENT in dims:
        raise InputError(f"x has a dimension called {COMPONENT!r}, as the results do. Rename it.")
    _warn_of_other_scalars(layout.coords, source.coords)
    return Matched(
        dims=dims,
        coords=source.coords.along(dims, scalars=True),
        arrays=[variable.array(dims, field.dims) for field, variable, _ in found],
        fields=[replace(f, shape=tuple(v.sizes[dim] for dim in f.dims)) for f, v, _ in found],
        features=[features for *_, features in found],
    )


def _check_units(field: Field, variable: Variable) -> None:
    if other_units(field.attrs, variable.attrs):
        raise InputError(
            f"{describe(field.name, 'x')} has the units {variable.attrs['units']!r}, but had "
            f"{field.attrs['units']!r}. Convert it first."
        )


def _warn_of_other_scalars(fitted: Coords, given: Coords) -> None:
    """Warn of data from another level, say, which its scalar coordinate alone shows."""
    for name, own in fitted.others.items():
        other = given.indexes.get(name, given.others.get(name))
        if not own.dims and other is not None and other.size == 1:
            was, now = (pd.Index(np.ravel(value)) for value in (own, other))
            if (at := positions(was, now, name, "x")) is not None and at[0] < 0:
                warn(
                    f"The model was fitted at {name}={show(was[0])}, but this data has "
                    f"{name}={show(now[0])}. If that is meant, drop the coordinate."
                )


def _features_of(
    layout: Layout, field: Field, first: int, variable: Variable, coords: Coords
) -> Array:
    """The feature number of each of a variable's columns, or -1 for those that are extra."""
    who = describe(field.name, "x")
    for dim in field.dims:
        if dim not in variable.dims:
            raise InputError(f"The new data lacks the dimension {dim!r} of {who}.")
    _check_units(field, variable)
    if variable.categorical and field.levels is None:
        raise InputError(f"{who} holds categories, but held numbers. Convert it first.")
    along = {
        dim: along_dim(coords, variable.sizes[dim], layout.coords, size, dim, who)
        for dim, size in zip(field.dims, field.shape, strict=True)
    }
    if (name := layout.coords.other_grid(coords, along)) is not None:
        raise InputError(f"The new data is on another grid: its coordinate {name!r} differs.")
    number, extra = np.zeros((), np.intp), np.zeros((), bool)
    for index, size in zip(
        (*along.values(), np.arange(field.depth)),
        (*field.shape, field.depth),
        strict=True,
    ):
        number, extra = number[..., None] * size + index, extra[..., None] | (index < 0)
    return np.where(extra, -1, first + number).ravel()


def along_dim(
    wanted: Coords, n_wanted: int, have: Coords, n_have: int, dim: Hashable, who: str
) -> Array:
    """Where each wanted cell is along `dim`: by label if both have labels, else by position."""
    if (both := keys(wanted, have, dim)) is not None:
        found = look_up(*both, dim, f"{who} and the features")
        return np.arange(n_wanted) if found is None else found
    if n_wanted != n_have:
        raise InputError(
            f"{who} has no labels to match along {dim!r}, and the lengths differ: "
            f"{n_wanted} against {n_have}."
        )
    return np.arange(n_wanted)
