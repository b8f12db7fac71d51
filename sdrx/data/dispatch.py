"""Works on the part of every group: here, in other processes or on a cluster."""

from __future__ import annotations

import contextlib
import functools
import itertools
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any, TypeAlias

import numpy as np

from sdrx import engine
from sdrx.data.layout import Layout
from sdrx.data.parts import Parts
from sdrx.data.sheets import Finished, GroupSheet
from sdrx.engine import many
from sdrx.engine.progress import current
from sdrx.errors import warn
from sdrx.numerics import Array

#: Gives the result of a sheet of one group.
Alone: TypeAlias = Callable[[GroupSheet], Any]
#: Does what it can of a sheet at once, and gives the positions of the groups that are left.
Together: TypeAlias = Callable[[GroupSheet], tuple[list[Finished], Array]]

# A job on a cluster takes so many groups: if it can do them together, and if not.
_PORTION_TOGETHER, _PORTION_ALONE = 2**12, 4


def dispatch(
    parts: Parts,
    *,
    wanted: Array,
    alone: Alone,
    take: Callable[[Array, Any], None],
    together: Together | None = None,
    portable: bool = False,
) -> None:
    """Hand `take` the numbers and the results of the groups in the mask `wanted`.

    Other processes may run `alone` if it is `portable`. Warnings are given once for all the groups.
    """
    held, small = parts.can_be_held, parts.are_small
    threads = many.cluster_threads(parts.inputs) if held else 0
    together = together if held and parts.whole else None
    slabs = parts.slabs(wanted, merge=not threads)
    tally = _Tally(parts.grid, take, int(wanted.sum()))
    if threads and wanted.any():
        size = _PORTION_ALONE if together is None else _PORTION_TOGETHER
        portions = [(own, functools.partial(_portions, cut, size)) for own, cut in slabs]
        work = functools.partial(_all_of, alone, together)
        for found, caught in many.on_cluster(work, parts.shared, portions, threads):
            tally.add(found, caught)
    else:
        # Where one group is too large to hold, each is worked on as any lazy data is.
        read: Callable[[Any], dict[Any, Any]] = many.in_memory if held else dict
        shared = read(parts.shared)
        batches = (tally.jobs(cut(shared | read(own)), together) for own, cut in slabs)
        jobs = itertools.chain.from_iterable(batches)
        one, portable = functools.partial(_one, alone), portable and small and held
        # Small fits each hold BLAS to one thread, which costs less if it is done once.
        with engine.single_threaded_blas() if small else contextlib.nullcontext():
            for found, caught in many.locally(one, jobs, tally.expected_jobs, portable=portable):
                tally.add([found], caught)
    tally.warn()


class _Tally:
    """Passes results on, reports progress, and keeps the first warning of each kind."""

    def __init__(self, grid: Layout, take: Callable[[Array, Any], None], count: int) -> None:
        self._grid, self._take, self._count = grid, take, count
        # A group may come more than once: with the result of each method.
        self._done = np.zeros(grid.size, bool)
        self._finished = self._seen = self._jobs = 0
        # By the kind of warning: the first group's number and warning, and a mask of all with one.
        self._first: dict[type[Warning], tuple[int, Warning]] = {}
        self._warned: dict[type[Warning], Array] = {}

    def add(self, found: Iterable[Finished], caught: Sequence[Warning]) -> None:
        for numbers, result in found:
            self._take(numbers, result)
            self._finished += int(np.count_nonzero(~self._done[numbers]))
            self._done[numbers], number = True, int(numbers.min())
            for warning in caught:
                if (kind := type(warning)) not in self._warned:
                    self._warned[kind] = np.zeros(self._grid.size, bool)
                self._warned[kind][numbers] = True
                if kind not in self._first or number < self._first[kind][0]:
                    self._first[kind] = number, warning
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
        return itertools.chain.from_iterable(map(GroupSheet.singles, left))

    def expected_jobs(self) -> float:
        """How many groups will be worked on alone in all, to judge by those seen so far."""
        return self._jobs / self._seen * self._count

    def warn(self) -> None:
        for kind, (number, warning) in self._first.items():
            others = int(self._warned[kind].sum()) - 1
            more = f" Warnings came from {others:,} more of the groups." * bool(others)
            if issubclass(kind, UserWarning):
                warn(f"At {self._grid.place(number)}: {warning}{more}")
            else:
                warnings.warn(warning, None, 2)


def _portions(
    cut: Callable[[many.Inputs], Iterable[GroupSheet]], size: int, inputs: many.Inputs
) -> Iterator[GroupSheet]:
    for sheet in cut(inputs):
        for start in range(0, len(sheet.wanted), size):
            yield replace(sheet, wanted=sheet.wanted[start : start + size])


def _one(alone: Alone, sheet: GroupSheet) -> Finished:
    return sheet.numbers.ravel(), alone(sheet)


def _all_of(alone: Alone, together: Together | None, sheet: GroupSheet) -> list[Finished]:
    found, left = ([], sheet.wanted) if together is None else together(sheet)
    return found + [_one(alone, own) for own in replace(sheet, wanted=left).singles()]
