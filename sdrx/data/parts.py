"""Cuts the inputs into one part for each group, and calls a function on every part."""

from __future__ import annotations

import functools
import itertools
import math
import warnings
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from sdrx import engine
from sdrx.data.groups import XARRAY, Membership, arguments_of, axes_of, in_order_of, predictors_in
from sdrx.data.layout import Layout
from sdrx.data.lookup import keys
from sdrx.engine import many
from sdrx.engine.progress import current
from sdrx.errors import warn
from sdrx.numerics import Array

#: A group's number, and the keyword arguments that hold its part of the data.
Part: TypeAlias = tuple[int, dict[str, Any]]

# Chunks are read together up to this many numbers.
_SLAB_VALUES = 2**24
# A part with more numbers than this keeps the cores busy itself, and is not worth sending away.
_PORTABLE_VALUES = 2**21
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
    #: For the numbers of groups that have no part, why not.
    absent: Mapping[int, str]

    @classmethod
    def of(
        cls, inputs: Mapping[Any, Any], grid: Layout, members: Mapping[Hashable, Membership]
    ) -> Parts:
        whole = [dim for dim in grid.dims if dim not in members]
        ordered, absent = {}, dict[int, str]()
        for role, value in inputs.items():
            ordered[role], lacking = in_order_of(grid, whole, value, role)
            why = f"{role} lacks this group's label."
            absent |= dict.fromkeys(np.flatnonzero(lacking).tolist(), why)
        return cls(inputs=ordered, grid=grid, members=members, absent=absent)

    @functools.cached_property
    def _rows(self) -> dict[Hashable, dict[tuple[int, ...], Array]]:
        """For each sample dimension that is cut, the cells of each combination of labels."""
        found = {}
        for dim in dict.fromkeys(member.dim for member in self.members.values()):
            codes = [member.codes for member in self.members.values() if member.dim == dim]
            cells = pd.Series(codes[0]).groupby(codes).indices
            found[dim] = {tuple(np.ravel(key).tolist()): at for key, at in cells.items()}
        return found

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

    def each(
        self,
        function: Callable[..., Any],
        *,
        wanted: Iterable[int],
        beside: Callable[[int], Mapping[str, Any]] | None = None,
        portable: bool = False,
    ) -> dict[int, Any]:
        """`function(**arguments)` for the part of each wanted group, by the group's number.

        `beside` gives further arguments for a group. Other processes may run a `portable` function.
        """
        jobs = {number: (self.rows(number), beside(number) if beside else {}) for number in wanted}
        whole = [dim for dim in self.grid.dims if dim not in self.members]
        split = {role: v for role, v in self.inputs.items() if set(whole) & set(_dims(v))}
        shared = {role: v for role, v in self.inputs.items() if role not in split}
        cells = math.prod(n for dim, n in self._sizes.items() if dim in whole)
        per_cell, common = _values(split) // cells, _values(shared)
        fits = engine.fits_in_memory(_COPIES * (per_cell + common))
        threads = many.cluster_threads(self.inputs) if fits else 0
        numbers = np.arange(self.grid.size).reshape(self.grid.shape)
        by_position, slabs = self._cut_by_position(), list[many.Slab]()
        for window in self._windows(split, per_cell, merge=not threads):
            box = {
                dim: cut for dim, cut in zip(self.grid.dims, window, strict=True) if dim in whole
            }
            places = [
                (number, {d: i for d, i in zip(self.grid.dims, cell, strict=True) if d in whole})
                for cell, value in np.ndenumerate(numbers[window])
                if (number := int(value)) in jobs
            ]
            if own := [(number, cell, *jobs[number]) for number, cell in places]:
                inputs = {role: v.isel(box, missing_dims="ignore") for role, v in split.items()}
                slabs.append((inputs, functools.partial(_parts, by_position, own)))
        work = functools.partial(_numbered, function)
        if threads and slabs:
            outcomes = many.on_cluster(work, shared, slabs, threads)
        else:
            # Where one group is too large to hold, each is fitted as any lazy data is.
            read: Callable[[Any], dict[Any, Any]] = many.in_memory if fits else dict
            shared = read(shared) if slabs else shared
            batches = (cut(shared | read(inputs)) for inputs, cut in slabs)
            small = (per_cell + common) * cells <= _PORTABLE_VALUES * self.grid.size
            outcomes = many.locally(work, batches, len(jobs), portable=portable and small and fits)
        return self._gathered(outcomes, len(jobs))

    @property
    def _sizes(self) -> dict[Hashable, int]:
        return dict(zip(self.grid.dims, self.grid.shape, strict=True))

    def _windows(self, split: Mapping[Any, Any], per_cell: int, merge: bool) -> list[engine.Window]:
        """Boxes of the grid that are read at once: whole chunks, if memory allows."""
        variables = [v for value in split.values() for v in _variables(value) if v.chunks]
        chunks = max(variables, key=lambda v: v.size).chunksizes if variables else {}
        lengths = [
            (size,) if dim in self.members else chunks.get(dim, (size,) if chunks else (1,) * size)
            for dim, size in self._sizes.items()
        ]
        whole = [dim not in self.members for dim in self.grid.dims]
        column = per_cell * math.prod(map(max, itertools.compress(lengths, whole)))
        if not engine.fits_in_memory(_COPIES * column):
            # Chunks span more groups than can be held, so each is read for several boxes.
            while column > per_cell and not engine.fits_in_memory(_COPIES * column):
                column //= 2
            lengths = [
                (1,) * n if cut else (n,) for n, cut in zip(self.grid.shape, whole, strict=True)
            ]
            together = column // per_cell
        else:
            together = _SLAB_VALUES // max(1, column) if merge else 1
        starts = [np.cumsum((0, *own)).tolist() for own in lengths]
        return [
            tuple(slice(at[cut.start], at[cut.stop]) for at, cut in zip(starts, box, strict=True))
            for box in engine.split([len(own) for own in lengths], max(1, together))
        ]

    def _cut_by_position(self) -> dict[Any, dict[Hashable, Hashable]]:
        """By role, the sample dimensions along which an input is in the order of x, by its names.

        One with other labels stays whole, and the fit pairs it with the group's samples.
        """
        found: dict[Any, dict[Hashable, Hashable]] = {role: {} for role in self.inputs}
        if not self.members:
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

    def _gathered(self, outcomes: Iterable[many.Outcome], count: int) -> dict[int, Any]:
        """The results in order. Their warnings are given once, and not once for each group."""
        results, said = {}, dict[type[Warning], dict[int, Warning]]()
        counter = engine.iterations(range(count), "group")
        for ((number, result), caught), _ in zip(outcomes, counter, strict=True):
            results[number] = result
            current().update(len(results) / count)
            for warning in caught:
                said.setdefault(type(warning), {}).setdefault(number, warning)
        for kind, by_group in said.items():
            number, others = min(by_group), len(by_group) - 1
            more = f" Warnings came from {others:,} more of the groups." * bool(others)
            text = f"At {self.grid.place(number)}: {by_group[number]}{more}"
            warn(text) if issubclass(kind, UserWarning) else warnings.warn(
                by_group[number], None, 2
            )
        return dict(sorted(results.items()))


def _parts(
    by_position: Mapping[Any, Mapping[Hashable, Hashable]],
    places: Iterable[
        tuple[int, Mapping[Hashable, int], Mapping[Hashable, Array], Mapping[str, Any]]
    ],
    inputs: Mapping[Any, Any],
) -> Iterator[Part]:
    for number, cell, rows, beside in places:
        own = {
            role: _taken(value, cell, {name: rows[dim] for name, dim in by_position[role].items()})
            for role, value in inputs.items()
        }
        yield number, arguments_of(own) | dict(beside)


def _taken(value: Any, cell: Mapping[Hashable, int], rows: Mapping[Hashable, Array]) -> Any:
    if isinstance(value, XARRAY):
        return value.isel({**cell, **rows}, drop=True, missing_dims="ignore")
    for at in rows.values():
        if isinstance(value, list | tuple):
            value = [value[i] for i in at]
        else:
            value = getattr(value, "iloc", value)[at]
    return value


def _numbered(function: Callable[..., Any], part: Part) -> tuple[int, Any]:
    return part[0], function(**part[1])


def _dims(value: Any) -> Iterable[Hashable]:
    return value.dims if isinstance(value, XARRAY) else ()


def _variables(value: Any) -> list[Any]:
    return list(value.data_vars.values()) if hasattr(value, "data_vars") else [value]


def _values(inputs: Mapping[Any, Any]) -> int:
    """How many numbers the inputs hold."""
    arrays = [
        v for value in inputs.values() if hasattr(value, "__len__") for v in _variables(value)
    ]
    return sum(int(array.size) if hasattr(array, "shape") else 0 for array in arrays)
