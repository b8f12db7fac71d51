"""The sample dimensions, and which rows belong together or follow one another."""

from __future__ import annotations

import math
from collections.abc import Hashable
from dataclasses import dataclass

import numpy as np
import pandas as pd
import xarray as xr

from sdrx.data.coords import Coords
from sdrx.numerics import Array
from sdrx.numerics.hashing import uniform


@dataclass(frozen=True)
class Samples:
    """The sample dimensions. Rows are numbered through them in C order."""

    dims: tuple[Hashable, ...]
    shape: tuple[int, ...]
    coords: Coords
    #: Those along which y varies, if it is shared along the others, as by an ensemble's members.
    cases: tuple[Hashable, ...] = ()

    def name_of(self, row: int) -> str:
        return ", ".join(self.coords.place(self.dims, self.shape, row))

    def clock(self) -> Clock | None:
        """The rows' order in time, if they are a time series.

        Otherwise, cases whose rows share a y become steps in a random order, so that folds and
        resamples keep each case whole.
        """
        for axis, dim in enumerate(self.dims):
            if self.cases and dim not in self.cases:
                continue
            index = self.coords.indexes.get(dim)
            levels = (
                [] if index is None else [index.get_level_values(i) for i in range(index.nlevels)]
            )
            times = next((level for level in levels if _is_time(level)), None)
            if times is None and not _named_time(dim):
                continue
            stride, size = math.prod(self.shape[axis + 1 :]), self.shape[axis]
            times = index if times is None else times
            if times is None or (times.is_monotonic_increasing and times.is_unique):
                return Clock(stride, size, size, None)
            ranks, distinct = pd.factorize(times, sort=True)
            return Clock(stride, size, len(distinct), np.maximum(ranks, 0))
        return self._shuffled_cases() if self.cases else None

    def period(self) -> str | None:
        """For a time series, a name for the time that it covers: empty if it has no labels."""
        if self.clock() is None:
            return None
        return "; ".join(f"{index[0]} to {index[-1]}" for index in self.coords.indexes.values())

    def _shuffled_cases(self) -> Clock:
        axes = [self.dims.index(dim) for dim in self.cases]
        box = self.shape[axes[0] : axes[-1] + 1]
        sizes = [size if axis in axes else 1 for axis, size in enumerate(box, axes[0])]
        steps = np.argsort(uniform(np.arange(math.prod(sizes)), 0)).reshape(sizes)
        ranks = np.broadcast_to(steps, box).ravel()
        return Clock(math.prod(self.shape[axes[-1] + 1 :]), len(ranks), steps.size, ranks)


def _named_time(name: Hashable) -> bool:
    return str(name).lower() in ("time", "date", "year")


def _is_time(index: pd.Index) -> bool:
    return bool(
        index.dtype.kind in "mM"
        or isinstance(index, xr.CFTimeIndex | pd.PeriodIndex)
        or _named_time(index.name)
    )


@dataclass(frozen=True)
class Clock:
    """Gives each row its time step, from 0 to `steps` - 1."""

    stride: int
    size: int
    steps: int
    ranks: Array | None

    def __call__(self, row: Array) -> Array:
        position: Array = row // self.stride % self.size
        return position if self.ranks is None else self.ranks[position]

    def on(self, row: Array) -> Clock:
        """The clock for these rows, numbered afresh."""
        return Clock(1, len(row), self.steps, self(row))
