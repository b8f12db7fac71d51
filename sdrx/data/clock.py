"""The time of each sample, on any calendar: its place in a cycle, and which samples precede it."""

from __future__ import annotations

import functools
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from sdrx.data.coords import show
from sdrx.data.layout import Layout
from sdrx.data.stamps import decoded, holds_dates, is_lead, is_time, labels_along, named_time
from sdrx.errors import InputError
from sdrx.numerics import Array

#: The periods that a cycle may be cut into.
CYCLES = ("month", "season", "quarter", "dayofyear", "dayofweek", "hour")
_DAYS_IN_YEAR = {"360_day": 360, "noleap": 365, "all_leap": 366, "julian": 365.25}
_USUAL_YEAR = 365.2425
# A time may miss its step by less than this share of one.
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
    #: For forecasts, text such as ", lead=3" that broadcasts to the samples.
    leads: Array | None = None

    @classmethod
    def of(cls, samples: Layout, time: Hashable = None, lead: Hashable = None) -> Clock:
        """From the labels called `time` if there are any, or else from those most like dates."""
        found = [own for own in _labels(samples, time) if own.is_time]
        own = max(found, key=lambda f: (f.name == time, f.dated)) if found else _row_order(samples)
        if own.values.hasnans or not (own.dated or own.values.dtype.kind in "iufm"):
            raise InputError(
                f"The steps need a date or a number for each sample, but {own.name!r} has "
                f"{'missing labels' if own.values.hasnans else show(own.values[0])}. Convert or "
                "drop those."
            )
        return cls(
            shape=samples.shape,
            axis=own.axis,
            name="time" if own.name is None and own.dated else own.name,
            times=_as_dates(own.values, own.attrs) if own.dated else own.values,
            dated=own.dated,
            series=_series(samples, own),
            leads=None if lead is None else _leads(samples, lead),
        )

    def within(self, window: Sequence[slice]) -> Clock:
        """The clock of a box of the samples."""
        assert self.axis is not None
        shape, along = tuple(cut.stop - cut.start for cut in window), window[self.axis]
        leads = None if self.leads is None else np.broadcast_to(self.leads, self.shape)[*window]
        times, series = self.times[along], self.series[along]
        return replace(self, shape=shape, times=times, series=series, leads=leads)

    def spread(self, values: Array) -> Array:
        """A value for each time, as one for each sample."""
        return np.broadcast_to(_along(self.axis, self.shape, values), self.shape)

    @functools.cached_property
    def elapsed(self) -> Array:
        """Each time as a number. Dates are in years since 2000, which every calendar shares."""
        times: Any = self.times
        if isinstance(times, xr.CFTimeIndex):
            import cftime

            days = cftime.date2num(times.to_numpy(), "days since 2000-01-01", times.calendar)
            return np.asarray(days / _DAYS_IN_YEAR.get(times.calendar, _USUAL_YEAR), np.float64)
        if self.dated:
            # Nanoseconds would overflow in three centuries.
            times = times.as_unit("us") - pd.Timestamp("2000-01-01", tz=times.tz)
        if times.dtype.kind == "m":
            times = times / pd.Timedelta(days=1) / _USUAL_YEAR
        return np.asarray(times, np.float64)

    def periods(self, cycle: str | None, *, last_day: int = 366) -> Array:
        """The month, or whichever period `cycle` names, in a shape that broadcasts to the samples.

        Each lead of a forecast has periods of its own. Without a cycle there is one period.
        """
        if cycle is None:
            return np.zeros((1,) * len(self.shape), np.intp)
        if not self.dated:
            raise InputError(
                f"Anomalies({cycle!r}) needs dates, and the samples have none. Give x a coordinate "
                "of dates, or for a table an index of them."
            )
        times = self.times
        local = times.tz_localize(None) if isinstance(times, pd.DatetimeIndex) else times
        dates = xr.DataArray(local).dt
        found = (dates.month + 2) // 3 if cycle == "quarter" else getattr(dates, cycle)
        found = np.minimum(found, last_day) if cycle == "dayofyear" else found
        found = _along(self.axis, self.shape, np.asarray(found))
        return found if self.leads is None else np.strings.add(found.astype(str), self.leads)

    @functools.cached_property
    def step(self) -> float:
        """The shortest time from one sample to the next that is common. Longer ones are gaps."""
        times = np.unique(self.elapsed)
        if len(times) < 2:
            return np.inf
        steps = np.sort(np.diff(times))
        alike = np.searchsorted(steps, steps * (1 + _UNEVEN / 2)) - np.arange(len(steps))
        common = steps[np.argmax(2 * alike >= alike.max())]
        step = float(steps[np.abs(steps - common) <= _UNEVEN * common].mean())
        # Months differ in length, so the mean of some would drift over a long lag.
        months = 12 * (times - times[0])
        monthly = self.dated and np.abs(months - months.round()).max() < _UNEVEN
        return (round(12 * step) / 12 or step) if monthly else step

    def earlier(self, lags: Array, step: float) -> Array:
        """For each time and lag, the position of the time so many steps before it, or -1."""
        if self.step < (1 - _UNEVEN) * step:
            raise InputError(
                f"The samples are {step / self.step:.3g} times as frequent as those that the lags "
                "were fitted on. Resample them to the same time step."
            )
        # Calendars differ a little in the share of a year that a day is.
        step = self.step if abs(self.step - step) < _UNEVEN * step else step
        steps = (self.elapsed - self.elapsed.min()) / step
        # Each series starts beyond the reach of the one before.
        steps = steps + self.series * (steps.max() + lags.max() + 1)
        order = np.argsort(steps)
        if len(close := np.flatnonzero(np.diff(steps[order]) < _UNEVEN)):
            raise InputError(
                f"Lags need one sample for each time, but {show(self.times[order[close[0]]])} has "
                "several. Give each series its own level of the index, or fit each with by=."
            )
        wanted = (steps[:, None] - lags).ravel()
        at = pd.Index(steps[order]).get_indexer(wanted, method="nearest", tolerance=_UNEVEN)
        return np.where(at < 0, -1, order[at]).reshape(-1, len(lags))


def lead_of(samples: Layout) -> Hashable:
    """The name of the labels that tell apart several forecasts for each date, if there are any."""
    found = _labels(samples, None)
    dated = {own.axis for own in found if own.dated}
    for own in found:
        stacked = own.name in _levels(samples, own.axis)
        crosses_dates = dated and (stacked or own.axis not in dated)
        if crosses_dates and is_lead(own.name, own.values, own.attrs) and own.values.nunique() > 1:
            return own.name
    return None


class _Label(NamedTuple):
    """A coordinate of the samples. A scalar has no axis."""

    axis: int | None
    name: Hashable
    values: pd.Index
    attrs: Mapping[Any, Any]

    @property
    def dated(self) -> bool:
        return holds_dates(self.values, self.attrs)

    @property
    def is_time(self) -> bool:
        return self.dated or (self.name is not None and is_time(self.name, self.values, self.attrs))


def _labels(samples: Layout, scalar: Hashable) -> list[_Label]:
    """All the labels along one axis of the samples, and any scalar of this name."""
    found = [
        _Label(axis, *own)
        for axis, dim in enumerate(samples.dims)
        for own in labels_along(samples.coords, dim)
    ]
    if (single := samples.coords.others.get(scalar)) is not None and not single.dims:
        found.append(_Label(None, scalar, single.set_dims("one").to_index(), single.attrs))
    return found


def _row_order(samples: Layout) -> _Label:
    """Without times, the rows follow their whole-number labels, or else their order."""
    axes = [axis for axis, dim in enumerate(samples.dims) if named_time(dim)]
    if not axes and len(samples.dims) != 1:
        raise InputError(
            f"The steps need times, and the samples along {samples.dims} have none. Give them "
            "a coordinate of dates."
        )
    axis = axes[0] if axes else 0
    numbers = samples.coords.indexes.get(samples.dims[axis])
    if numbers is None or numbers.dtype.kind not in "iu":
        numbers = pd.RangeIndex(samples.shape[axis])
    return _Label(axis, None, numbers, {})


def _levels(samples: Layout, axis: int | None) -> list[Hashable]:
    """The names of what is stacked along an axis."""
    index = None if axis is None else samples.coords.indexes.get(samples.dims[axis])
    return list(index.names) if isinstance(index, pd.MultiIndex) else []


def _series(samples: Layout, times: _Label) -> Array:
    """A number for each combination of the other levels that the times are stacked with."""
    levels = _levels(samples, times.axis)
    if times.axis is None or not times.is_time or times.name not in levels:
        return np.zeros(len(times.values), np.intp)
    index = samples.coords.indexes[samples.dims[times.axis]]
    own = next(i for i in range(len(levels)) if index.get_level_values(i).equals(times.values))
    return np.asarray(pd.factorize(index.droplevel(own))[0])


def _leads(samples: Layout, name: Hashable) -> Array:
    own = next((own for own in _labels(samples, name) if own.name == name), None)
    if own is None:
        raise InputError(f"This model has anomalies for each {name!r}. Give x that coordinate.")
    at, leads = pd.factorize(own.values, use_na_sentinel=False)
    words = np.array([f", {name}={show(lead)}" for lead in leads])
    return _along(own.axis, samples.shape, words[at])


def _along(axis: int | None, shape: Sequence[int], values: Array) -> Array:
    """Values along one axis, in a shape that broadcasts to the whole."""
    return values.reshape([-1 if own == axis else 1 for own in range(len(shape))])


def _as_dates(times: pd.Index, attrs: Mapping[Any, Any]) -> pd.Index:
    """Dates of any kind as one of the two indexes that xarray knows."""
    if isinstance(times, pd.PeriodIndex):
        return times.to_timestamp()
    values = decoded(times, attrs) if times.dtype.kind in "iuf" else times
    if hasattr(values[0], "calendar"):
        return xr.CFTimeIndex(np.asarray(values))
    return pd.DatetimeIndex(values)
