"""Boxes of groups that are read at once, so that they can also be worked on at once."""

from __future__ import annotations

import contextlib
import functools
import itertools
import math
import warnings
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import numpy as np

from sdrx import engine
from sdrx.data.groups import arguments_of
from sdrx.data.parts import _COPIES, _PORTABLE_VALUES, Parts, _dims, _taken, _values
from sdrx.engine import many
from sdrx.engine.progress import current
from sdrx.errors import warn
from sdrx.numerics import Array

#: The numbers of some groups, and their one result.
Finished: TypeAlias = tuple[Array, Any]
#: Does what it can of a sheet at once, and gives the positions of the groups that are left.
Together: TypeAlias = Callable[["GroupSheet"], tuple[list[Finished], Array]]

# A cluster's task takes so many groups at a time: if it can do them together, and if not.
_PORTION = {True: 2**12, False: 4}
_FIRST = np.zeros(1, np.intp)


@dataclass(frozen=True, kw_only=True, eq=False)
class GroupSheet:
    """A box of groups along the dimensions of the inputs, which have the same samples."""

    dims: tuple[Hashable, ...]
    #: The groups' numbers, in the shape of the box.
    numbers: Array
    #: The flat positions in it of the groups to work on.
    wanted: Array
    #: By role, with only these groups and their samples. For one group, keyword arguments.
    inputs: Mapping[Any, Any]
    #: Where those samples are, along each sample dimension that is cut.
    rows: Mapping[Hashable, Array]

    def part(self, position: int) -> dict[str, Any]:
        """The keyword arguments that hold one group's data."""
        cell: Any = dict(
            zip(self.dims, np.unravel_index(position, self.numbers.shape), strict=True)
        )
        return arguments_of({role: _taken(v, cell, {}) for role, v in self.inputs.items()})

    def side_by_side(self, arrays: Sequence[Array], sample_axes: int) -> Array:
        """(groups, rows, columns), from arrays with the box's axes, the samples' and then others.

        An axis of length 1 is shared, and so is the result's first if all of the box's are.
        """
        outer = len(self.dims) + sample_axes
        shape = np.broadcast_shapes(*(array.shape[:outer] for array in arrays))
        box, samples = shape[: len(self.dims)], shape[len(self.dims) :]
        box = self.numbers.shape if math.prod(box) > 1 else box
        columns = [
            np.broadcast_to(array, (*box, *samples, *array.shape[outer:])).reshape(
                math.prod(box), math.prod(samples), math.prod(array.shape[outer:])
            )
            for array in arrays
        ]
        if len(columns) == 1:
            return columns[0]
        return np.concatenate([own.mT for own in columns], axis=1).mT


@dataclass(frozen=True, kw_only=True, eq=False)
class Sheets(Parts):
    """The parts of the inputs, taken a sheet at a time."""

    #: Whether groups along the samples are handed every row. `GroupSheet.rows` then has their own.
    every_row: bool = False

    @property
    def whole(self) -> tuple[Hashable, ...]:
        """The grid's dimensions that are dimensions of the inputs."""
        return tuple(dim for dim in self.grid.dims if dim not in self.members)

    def has_samples(self) -> Array:
        """A mask of the groups that have any."""
        found = np.ones([n if dim in self.members else 1 for dim, n in self._sizes.items()], bool)
        for cell in np.ndindex(found.shape) if self.members else ():
            rows = self.rows(int(np.ravel_multi_index(cell, self.grid.shape)))
            found[cell] = all(map(len, rows.values()))
        return np.broadcast_to(found, self.grid.shape).ravel()

    def lacking(self) -> tuple[Array, dict[str, Array]]:
        """A mask of the groups that have a part; and by the reason, the numbers of the others."""
        wanted, absent = self.has_samples().copy(), dict[str, list[int]]()
        if not wanted.all():
            absent["This group has no samples."] = np.flatnonzero(~wanted).tolist()
        for number, why in self.absent.items():
            if wanted[number]:
                absent.setdefault(why, []).append(number)
            wanted[number] = False
        return wanted, {why: np.array(numbers) for why, numbers in absent.items()}

    def single(self, number: int) -> GroupSheet:
        """The sheet of one group. Its inputs are not read."""
        cell = np.unravel_index(number, self.grid.shape)
        places: Any = {
            dim: at for dim, at in zip(self.grid.dims, cell, strict=True) if dim in self.whole
        }
        inputs = {role: _taken(value, places, {}) for role, value in self.inputs.items()}
        rows = self.rows(number)
        sheet = GroupSheet(dims=(), numbers=np.array(number), wanted=_FIRST, inputs={}, rows=rows)
        (sheet,) = _filled([sheet], self._by_position, inputs)
        return replace(sheet, inputs=arguments_of(sheet.inputs))

    @functools.cached_property
    def _by_position(self) -> dict[Any, dict[Hashable, Hashable]]:
        return {} if self.every_row else self._cut_by_position()

    def run(
        self,
        function: Callable[[GroupSheet], Any],
        take: Callable[[Array, Any], None],
        *,
        wanted: Array,
        together: Together | None = None,
        portable: bool = False,
    ) -> None:
        """Hand `take` the numbers and the results of the groups in the mask `wanted`.

        `function` gives the result of a sheet of one group, unless `together` has.
        Other processes may run a `portable` function. Warnings are given once for all the groups.
        """
        split = {k: v for k, v in self.inputs.items() if set(self.whole) & set(_dims(v))}
        shared = {role: value for role, value in self.inputs.items() if role not in split}
        cells = math.prod(self._sizes[dim] for dim in self.whole)
        per_cell, common = _values(split) // cells, _values(shared)
        fits = engine.fits_in_memory(_COPIES * (per_cell + common))
        threads = many.cluster_threads(self.inputs) if fits else 0
        together = together if fits and self.whole else None
        slabs = self._slabs(split, self._windows(split, per_cell, merge=not threads), wanted)
        tally = _Tally(self, take, int(wanted.sum()))
        if threads and wanted.any():
            size = _PORTION[together is not None]
            portions = [(own, functools.partial(_portions, cut, size)) for own, cut in slabs]
            work = functools.partial(_all_of, function, together)
            for found, caught in many.on_cluster(work, shared, portions, threads):
                tally.add(found, caught)
        else:
            # Where one group is too large to hold, each is worked on as any lazy data is.
            read: Callable[[Any], dict[Any, Any]] = many.in_memory if fits else dict
            shared = read(shared)
            batches = (tally.jobs(cut(shared | read(own)), together) for own, cut in slabs)
            small = (per_cell + common) * cells <= _PORTABLE_VALUES * self.grid.size
            one = functools.partial(_one, function)
            # Small fits each hold BLAS to one thread, which costs less if it is done once.
            with engine.single_threaded_blas() if small else contextlib.nullcontext():
                for found, caught in many.locally(
                    one, batches, tally.expected_jobs, portable=portable and small and fits
                ):
                    tally.add([found], caught)
        tally.warn()

    def _slabs(
        self, split: Mapping[Any, Any], windows: Iterable[engine.Window], wanted: Array
    ) -> Iterator[many.Slab]:
        """For each window with a wanted group, its inputs and what cuts them into sheets."""
        numbers = np.arange(self.grid.size).reshape(self.grid.shape)
        along = [axis for axis, dim in enumerate(self.grid.dims) if dim in self.members]
        for window in windows:
            box = np.moveaxis(numbers[window], along, range(len(along)))
            sheets = []
            for labels in np.ndindex(box.shape[: len(along)]):
                own = np.asarray(box[labels])
                if len(at := np.flatnonzero(wanted[own])):
                    rows = self.rows(own.item(0))
                    sheets.append(
                        GroupSheet(dims=self.whole, numbers=own, wanted=at, inputs={}, rows=rows)
                    )
            cuts = {
                d: cut for d, cut in zip(self.grid.dims, window, strict=True) if d in self.whole
            }
            if sheets:
                inputs = {role: v.isel(cuts, missing_dims="ignore") for role, v in split.items()}
                yield inputs, functools.partial(_filled, sheets, self._by_position)


class _Tally:
    """Passes results on, reports progress, and keeps the first warning of each kind."""

    def __init__(self, sheets: Sheets, take: Callable[[Array, Any], None], count: int) -> None:
        self._grid, self._take, self._count = sheets.grid, take, count
        self._done, self._seen, self._jobs = np.zeros(sheets.grid.size, bool), 0, 0
        self._finished = 0
        self._said: dict[type[Warning], tuple[int, Warning, Array]] = {}

    def add(self, found: Iterable[Finished], caught: Sequence[Warning]) -> None:
        for numbers, result in found:
            self._take(numbers, result)
            self._finished += int(np.count_nonzero(~self._done[numbers]))
            self._done[numbers], first = True, int(numbers.min())
            for warning in caught:
                if (known := self._said.get(type(warning))) is None:
                    known = first, warning, np.zeros(self._grid.size, bool)
                known[2][numbers] = True
                self._said[type(warning)] = (
                    (first, warning, known[2]) if first < known[0] else known
                )
        current().update(self._finished / self._count)

    def jobs(self, sheets: Iterable[GroupSheet], together: Together | None) -> Iterator[GroupSheet]:
        """Do what can be done together, and give a sheet of one group for each that is left."""
        left = []
        for sheet in sheets:
            self._seen += len(sheet.wanted)
            if together is not None:
                (found, rest), caught = many.recorded(together, sheet)
                self.add(found, caught)
                sheet = replace(sheet, wanted=rest)
            self._jobs += len(sheet.wanted)
            left.append(sheet)
        return itertools.chain.from_iterable(map(_singles, left))

    def expected_jobs(self) -> float:
        """How many groups will be worked on alone in all, to judge by those seen so far."""
        return self._jobs / self._seen * self._count

    def warn(self) -> None:
        for kind, (number, warning, groups) in self._said.items():
            others = int(groups.sum()) - 1
            more = f" Warnings came from {others:,} more of the groups." * bool(others)
            if issubclass(kind, UserWarning):
                warn(f"At {self._grid.place(number)}: {warning}{more}")
            else:
                warnings.warn(warning, None, 2)


def _filled(
    sheets: Iterable[GroupSheet],
    by_position: Mapping[Any, Mapping[Hashable, Hashable]],
    inputs: Mapping[Any, Any],
) -> Iterator[GroupSheet]:
    for sheet in sheets:
        own = dict(inputs)
        for role, dims in by_position.items():
            if dims:
                own[role] = _taken(own[role], {}, {k: sheet.rows[dim] for k, dim in dims.items()})
        yield replace(sheet, inputs=own)


def _singles(sheet: GroupSheet) -> Iterator[GroupSheet]:
    """Each wanted group with only its own data, which is all that another process needs."""
    for position in sheet.wanted:
        number, inputs = sheet.numbers.ravel()[position], sheet.part(position)
        yield replace(sheet, dims=(), numbers=np.array(number), wanted=_FIRST, inputs=inputs)


def _portions(
    cut: Callable[[many.Inputs], Iterable[GroupSheet]], size: int, inputs: many.Inputs
) -> Iterator[GroupSheet]:
    for sheet in cut(inputs):
        for start in range(0, len(sheet.wanted), size):
            yield replace(sheet, wanted=sheet.wanted[start : start + size])


def _one(function: Callable[[GroupSheet], Any], sheet: GroupSheet) -> Finished:
    return sheet.numbers.ravel(), function(sheet)


def _all_of(
    function: Callable[[GroupSheet], Any], together: Together | None, sheet: GroupSheet
) -> list[Finished]:
    found, left = ([], sheet.wanted) if together is None else together(sheet)
    return found + [_one(function, own) for own in _singles(replace(sheet, wanted=left))]
