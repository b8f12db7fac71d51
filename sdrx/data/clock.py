"""The time of each sample, on any calendar: its place in a cycle, and which samples precede it."""

from __future__ import annotations

import functools
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from sdrx.data.coords import show
from sdrx.data.layout import Layout
from sdrx.data.stamps import decoded, holds_dates, is_time, labels_along, named_time
from sdrx.errors import InputError
from sdrx.numerics import Array

#: The periods that a cycle may be cut into.
CYCLES = ("month", "season", "quarter", "dayofyear", "dayofweek", "hour")
_DAYS_IN_YEAR = {"360_day": 360, "noleap": 365, "all_leap": 366, "julian": 365.25}
_USUAL_YEAR = 365.2425
# Steps of a record differ by less than this share, as months do.
_UNEVEN = 0.25


@dataclass(frozen=True, kw_only=True, eq=False)
class Clock:
    """The times of some samples, which run along one of their axes."""

    #: The shape of the samples, and that axis. It is None if one time holds for all.
    shape: tuple[int, ...]
    axis: int | None
    #: The name of the labels, or None if they only number the rows.
    name: Hashable
    times: pd.Index
    dated: bool
    #: The number of each time's series, where several are stacked along the axis.
    series: Array

    @classmethod
    def of(cls, samples: Layout, name: Hashable = None) -> Clock:
        """From the labels with this name if there are any, or else from those most like dates."""
        found = [
            (axis, *own)
            for axis, dim in enumerate(samples.dims)
            for own in labels_along(samples.coords, dim)
            if own[0] is not None or holds_dates(*own[1:])
        ]
        if (scalar := samples.coords.others.get(name)) is not None and not scalar.dims:
            found.append((None, name, scalar.set_dims("time").to_index(), scalar.attrs))  # type: ignore[arg-type]
        found = [own for own in found if is_time(*own[1:])]
        if not found:
            return cls._of_rows(samples)
        axis, name, times, attrs = max(found, key=lambda f: (f[1] == name, holds_dates(*f[2:])))
        dated = holds_dates(times, attrs)
        if times.hasnans or not (dated or times.dtype.kind in "iufm"):
            raise InputError(
                f"The steps need a date or a number for each sample, but {name!r} has "
                f"{'missing labels' if times.hasnans else show(times[0])}. Convert or drop those."
            )
        stacked = None if axis is None else samples.coords.indexes.get(samples.dims[axis])
        series = np.zeros(len(times), np.intp)
        if stacked is not None and stacked.nlevels > 1:
            others = stacked.droplevel(name) if name in stacked.names else stacked[:0]
            series = pd.factorize(others)[0] if len(others) else series
        times = _as_dates(times, attrs) if dated else times
        name = "time" if name is None else name
        return cls(
            shape=samples.shape, axis=axis, name=name, times=times, dated=dated, series=series
        )

    @classmethod
    def _of_rows(cls, samples: Layout) -> Clock:
        """Without times, the rows follow their whole-number labels, or else their order."""
        axes = [axis for axis, dim in enumerate(samples.dims) if named_time(dim)]
        if not axes and len(samples.dims) != 1:
            raise InputError(
                f"The steps need times, and the samples along {samples.dims} have none. Give them "
                "a coordinate of dates."
            )
        axis = axes[0] if axes else 0
        times = samples.coords.indexes.get(samples.dims[axis])
        if times is None or times.dtype.kind not in "iu":
            times = pd.RangeIndex(samples.shape[axis])
        series = np.zeros(len(times), np.intp)
        return cls(
            shape=samples.shape, axis=axis, name=None, times=times, dated=False, series=series
        )

    def within(self, window: Sequence[slice]) -> Clock:
        """The clock of a box of the samples."""
        assert self.axis is not None
        shape, along = tuple(cut.stop - cut.start for cut in window), window[self.axis]
        return replace(self, shape=shape, times=self.times[along], series=self.series[along])

    def spread(self, values: Array) -> Array:
        """A value for each time, as one for each sample."""
        own = [-1 if axis == self.axis else 1 for axis in range(len(self.shape))]
        return np.broadcast_to(values.reshape(own), self.shape)

    @functools.cached_property
    def elapsed(self) -> Array:
        """Each time as a number. Dates are in years since 2000, which every calendar shares."""
        times: Any = self.times
        if isinstance(times, xr.CFTimeIndex):
            import cftime

            days = cftime.date2num(times.to_numpy(), "days since 2000-01-01", times.calendar)
            return np.asarray(days / _DAYS_IN_YEAR.get(times.calendar, _USUAL_YEAR), np.float64)
        if self.dated:
            times = times - pd.Timestamp("2000-01-01", tz=times.tz)
        if times.dtype.kind == "m":
            times = times / pd.Timedelta(days=1) / _USUAL_YEAR
        return np.asarray(times, np.float64)

    def periods(self, cycle: str) -> Array:
        """Each time's month, or whichever period `cycle` names."""
        if not self.dated:
            raise InputError(
                f"Anomalies({cycle!r}) needs dates, and the samples have none. Give x a coordinate "
                "of dates, or for a table an index of them."
            )
        times = self.times
        local = times.tz_localize(None) if isinstance(times, pd.DatetimeIndex) else times
        dates = xr.DataArray(local).dt
        found = (dates.month + 2) // 3 if cycle == "quarter" else getattr(dates, cycle)
        return np.asarray(found)

    @functools.cached_property
    def step(self) -> float:
        """The usual time from one sample to the next, whatever gaps the record has."""
        steps = np.sort(np.diff(np.unique(self.elapsed)))
        if not len(steps):
            return np.inf
        middle = steps[(len(steps) - 1) // 2]
        return float(steps[np.abs(steps - middle) <= _UNEVEN * middle].mean())

    def earlier(self, lags: Array, step: float) -> Array:
        """For each time and lag, the position of the time so many steps before it, or -1."""
        if self.step < (1 - _UNEVEN) * step:
            raise InputError(
                f"The samples are {step / self.step:.3g} times as frequent as those that the lags "
                "were fitted on. Resample them to the same time step."
            )
        # Calendars differ a little in the length of a month or of a day.
        step = self.step if abs(self.step - step) < _UNEVEN * step else step
        steps = (self.elapsed - self.elapsed.min()) / step
        steps = steps + self.series * (steps.max() + np.abs(lags).max() + 1)
        order = np.argsort(steps)
        if len(close := np.flatnonzero(np.diff(steps[order]) < _UNEVEN)):
            raise InputError(
                f"Lags need one sample for each time, but {show(self.times[order[close[0]]])} has "
                "several. Give each series its own level of the index, or fit each with by=."
            )
        wanted = (steps[:, None] - lags).ravel()
        at = pd.Index(steps[order]).get_indexer(wanted, method="nearest", tolerance=_UNEVEN)
        return np.where(at < 0, -1, order[at]).reshape(-1, len(lags))


def _as_dates(times: pd.Index, attrs: Any) -> pd.Index:
    """Dates of any kind as one of the two indexes that xarray knows."""
    if isinstance(times, pd.PeriodIndex):
        return times.to_timestamp()
    values = decoded(times, attrs) if times.dtype.kind in "iuf" else times
    if hasattr(values[0], "calendar"):
        return xr.CFTimeIndex(np.asarray(values))
    return pd.DatetimeIndex(values)
