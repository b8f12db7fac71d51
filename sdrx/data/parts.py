"""Cuts the inputs into a part for each group, and into slabs of those that are read at once."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Hashable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from sdrx import engine
from sdrx.data.groups import XARRAY, Membership, axes_of, in_order_of, predictors_in
from sdrx.data.labelled import in_file
from sdrx.data.layout import Layout
from sdrx.data.lookup import keys
from sdrx.data.sheets import GroupSheet, taken
from sdrx.engine import many
from sdrx.numerics import Array

# Chunks are read together up to this many numbers. Data in memory is only viewed, so it is taken in
# slabs so many times as large: the threads wait for each other at the end of each.
_SLAB_VALUES, _VIEWED = 2**24, 8
# A part with more numbers than this keeps the cores busy itself.
_SMALL_VALUES = 2**21
# A slab is held about so many times over while it is read and fitted.
_COPIES = 4
# The arguments that may hold a value for each sample without naming its dimension.
_BY_SAMPLE = ("x", "y", "sample_weight", "repeats", "given", "blocks", "folds", "groups")


@dataclass(frozen=True, kw_only=True, eq=False)
class Parts:
    """The inputs by role, in the order of the grid along its dimensions."""

    inputs: Mapping[Any, Any]
    grid: Layout
    members: Mapping[Hashable, Membership]
    #: By the reason, a flat mask of the groups whose labels an input lacks.
    absent: Mapping[str, Array]
    #: Whether groups along the samples are handed every row. `GroupSheet.rows` then has their own.
    every_row: bool = False

    @classmethod
    def of(
        cls, inputs: Mapping[Any, Any], grid: Layout, members: Mapping[Hashable, Membership]
    ) -> Parts:
        whole = [dim for dim in grid.dims if dim not in members]
        ordered, absent = {}, {}
        for role, value in inputs.items():
            ordered[role], lacking = in_order_of(grid, whole, value, role)
            if lacking.any():
                absent[f"{role} lacks this group's label."] = lacking.ravel()
        return cls(inputs=ordered, grid=grid, members=members, absent=absent)

    @property
    def whole(self) -> tuple[Hashable, ...]:
        """The grid's dimensions that are dimensions of the inputs."""
        return tuple(dim for dim in self.grid.dims if dim not in self.members)

    @functools.cached_property
    def split(self) -> dict[Any, Any]:
        """The inputs that have any of the `whole` dimensions."""
        return {
            role: value
            for role, value in self.inputs.items()
            if isinstance(value, XARRAY) and set(self.whole) & set(value.dims)
        }

    @property
    def shared(self) -> dict[Any, Any]:
        """The other inputs."""
        return {role: value for role, value in self.inputs.items() if role not in self.split}

    @property
    def can_be_held(self) -> bool:
        """Whether the data of one cell of the `whole` dimensions fits in memory."""
        return engine.fits_in_memory(_COPIES * (self._per_cell + _values(self.shared)))

    @property
    def are_small(self) -> bool:
        """Whether a group's work leaves the other cores idle."""
        per_group = (self._per_cell + _values(self.shared)) * self._cells / self.grid.size
        return per_group <= _SMALL_VALUES

    def rows(self, number: int) -> dict[Hashable, Array]:
        """A group's positions along each sample dimension that is cut."""
        cell = dict(zip(self.grid.dims, np.unravel_index(number, self.grid.shape), strict=True))
        return {
            dim: cells.get(
                tuple(int(cell[name]) for name, own in self.members.items() if own.dim == dim),
                np.empty(0, np.intp),
            )
            for dim, cells in self._rows.items()
        }

    def has_samples(self) -> Array:
        """A mask of the groups that have any."""
        found = np.ones([n if dim in self.members else 1 for dim, n in self._sizes.items()], bool)
        for cell in np.ndindex(found.shape) if self.members else ():
            rows = self.rows(int(np.ravel_multi_index(cell, self.grid.shape)))
            found[cell] = all(map(len, rows.values()))
        return np.broadcast_to(found, self.grid.shape).ravel()

    def lacking(self) -> tuple[Array, dict[str, Array]]:
        """A mask of the groups that have a part; and by the reason, the numbers of the others."""
        wanted, numbers = np.ones(self.grid.size, bool), {}
        for why, mask in {"This group has no samples.": ~self.has_samples(), **self.absent}.items():
            if len(own := np.flatnonzero(mask & wanted)):
                numbers[why], wanted[own] = own, False
        return wanted, numbers

    def single(self, number: int) -> GroupSheet:
        """The sheet of one group. Its inputs are not read."""
        window = tuple(slice(at, at + 1) for at in np.unravel_index(number, self.grid.shape))
        inputs, cut = self._slab(
            window, self._sheets(window, np.broadcast_to(True, self.grid.size))
        )
        (sheet,) = cut({**self.shared, **inputs})
        return next(GroupSheet.singles(sheet))

    def slabs(self, wanted: Array, *, merge: bool) -> Iterator[many.Slab]:
        """Those with a group in the mask `wanted`. With `merge`, one may span several chunks."""
        for window in self._windows(merge):
            if sheets := self._sheets(window, wanted):
                yield self._slab(window, sheets)

    def _slab(self, window: engine.Window, sheets: list[GroupSheet]) -> many.Slab:
        cuts = dict(zip(self.grid.dims, window, strict=True))
        box = {dim: cuts[dim] for dim in self.whole}
        inputs = {role: v.isel(box, missing_dims="ignore") for role, v in self.split.items()}
        return inputs, functools.partial(_with_inputs, sheets, self._by_position)

    def _sheets(self, window: engine.Window, wanted: Array) -> list[GroupSheet]:
        """A sheet without inputs for each label along the samples that has a wanted group."""
        along = [axis for axis, dim in enumerate(self.grid.dims) if dim in self.members]
        box, sheets = np.moveaxis(self._numbers[window], along, range(len(along))), []
        for labels in np.ndindex(box.shape[: len(along)]):
            numbers = np.asarray(box[labels])
            if len(at := np.flatnonzero(wanted[numbers])):
                rows = self.rows(numbers.item(0))
                sheets.append(
                    GroupSheet(dims=self.whole, numbers=numbers, wanted=at, inputs={}, rows=rows)
                )
        return sheets

    def _windows(self, merge: bool) -> list[engine.Window]:
        """Boxes of the grid that are read at once: whole chunks, if memory allows."""
        arrays = [own for value in self.split.values() for own in _variables(value)]
        chunked = [own for own in arrays if own.chunks]
        chunks = max(chunked, key=lambda own: own.size).chunksizes if chunked else {}
        by_cell = {dim: (1,) * self._sizes[dim] for dim in self.whole}
        by_chunk = {dim: chunks.get(dim, (self._sizes[dim],)) for dim in self.whole}
        units, per_cell = by_chunk if chunks else by_cell, max(1, self._per_cell)
        values = per_cell * math.prod(map(max, units.values()))
        if engine.fits_in_memory(_COPIES * values):
            is_read = bool(chunks) or any(in_file(own.variable) for own in arrays)
            together = _SLAB_VALUES * (1 if is_read else _VIEWED) // values if merge else 1
        else:
            # Chunks span more groups than can be held, so each is read for several boxes.
            while values > per_cell and not engine.fits_in_memory(_COPIES * values):
                values //= 2
            units, together = by_cell, values // per_cell
        lengths = [units.get(dim, (size,)) for dim, size in self._sizes.items()]
        starts = [np.cumsum((0, *own)).tolist() for own in lengths]
        return [
            tuple(slice(at[cut.start], at[cut.stop]) for at, cut in zip(starts, box, strict=True))
            for box in engine.split([len(own) for own in lengths], max(1, together))
        ]

    @property
    def _sizes(self) -> dict[Hashable, int]:
        return dict(zip(self.grid.dims, self.grid.shape, strict=True))

    @functools.cached_property
    def _numbers(self) -> Array:
        return np.arange(self.grid.size).reshape(self.grid.shape)

    @property
    def _cells(self) -> int:
        return math.prod(self._sizes[dim] for dim in self.whole)

    @property
    def _per_cell(self) -> int:
        return _values(self.split) // self._cells

    @functools.cached_property
    def _rows(self) -> dict[Hashable, dict[tuple[int, ...], Array]]:
        """For each sample dimension that is cut, the cells of each combination of labels."""
        found = {}
        for dim in dict.fromkeys(member.dim for member in self.members.values()):
            codes = [member.codes for member in self.members.values() if member.dim == dim]
            cells = pd.Series(codes[0]).groupby(codes).indices
            found[dim] = {tuple(np.ravel(key).tolist()): at for key, at in cells.items()}
        return found

    @functools.cached_property
    def _by_position(self) -> dict[Any, dict[Hashable, Hashable]]:
        """By role, the sample dimensions along which an input is in the order of x, by its names.

        One with other labels stays whole, and the fit pairs it with the group's samples.
        """
        found: dict[Any, dict[Hashable, Hashable]] = {role: {} for role in self.inputs}
        if self.every_row or not self.members:
            return found
        x = next(iter(predictors_in(self.inputs).values()))
        sizes, coords = axes_of(x)
        for (role, value), dim in itertools.product(self.inputs.items(), self._rows):
            listed = isinstance(value, list | tuple) or bool(getattr(value, "shape", ()))
            if isinstance(value, XARRAY) or (role in _BY_SAMPLE and listed):
                own_sizes, own = axes_of(value, dim)
                name = dim
                if role in _BY_SAMPLE and not isinstance(x, XARRAY) and dim not in own_sizes:
                    # The rows of a table or an array go with the other's first dimension.
                    name = next((d for d in own_sizes if d not in self.grid.dims), dim)
                both = keys(coords, own.renamed(name, dim), dim)
                alike = both is None or both[0].index.equals(both[1].index)
                if alike and own_sizes.get(name) == sizes[dim]:
                    found[role][name] = dim
        return found


def _with_inputs(
    sheets: Iterable[GroupSheet],
    by_position: Mapping[Any, Mapping[Hashable, Hashable]],
    inputs: Mapping[Any, Any],
) -> Iterator[GroupSheet]:
    for sheet in sheets:
        own = dict(inputs)
        for role, dims in by_position.items():
            if dims:
                own[role] = taken(own[role], rows={k: sheet.rows[dim] for k, dim in dims.items()})
        yield replace(sheet, inputs=own)


def _variables(value: Any) -> list[Any]:
    return list(value.data_vars.values()) if hasattr(value, "data_vars") else [value]


def _values(inputs: Mapping[Any, Any]) -> int:
    """How many numbers the inputs hold."""
    arrays = [
        v for value in inputs.values() if hasattr(value, "__len__") for v in _variables(value)
    ]
    return sum(int(array.size) if hasattr(array, "shape") else 0 for array in arrays)
