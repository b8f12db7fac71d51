"""What `Anomalies`, `Detrend` and `Lags` have learned, and how it is applied to any data."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from sdrx.data.clock import Clock
from sdrx.data.coords import Coords
from sdrx.data.labelled import LAG
from sdrx.data.layout import Layout
from sdrx.data.matching import Matched, found_in
from sdrx.engine.cellwise import map_cells, take_each
from sdrx.errors import InputError
from sdrx.numerics import Array
from sdrx.numerics.baselines import departures, restored
from sdrx.numerics.filling import Filler


@dataclass(frozen=True, kw_only=True, eq=False)
class Baseline:
    """For each column, a level in each period of a cycle plus `slope * (time - origin)`."""

    #: Such as "month". With None there is one period.
    cycle: str | None
    periods: Array
    #: (periods, columns).
    levels: Array
    slope: Array
    origin: float

    def check(self, clock: Clock) -> None:
        """Refuse samples in a period that no training sample fell in."""
        self.check_periods(clock.periods(self.cycle)[self._positions(clock) < 0])

    def check_periods(self, periods: Array) -> None:
        """Refuse any of these periods that was not learned."""
        if len(unseen := periods[~np.isin(periods, self.periods)]):
            raise InputError(
                f"Anomalies has no mean for {self.cycle}={unseen[0]}, since no training sample "
                "fell in it. Leave those samples out, or train on a longer record."
            )

    def removed(self, data: Matched, clock: Clock) -> Matched:
        """The data less the baseline. Categories stay as they are."""
        less = self._at(departures, clock)
        arrays = [
            less(array, features) if field.levels is None else array
            for array, field, features in zip(data.arrays, data.fields, data.features, strict=True)
        ]
        return replace(data, arrays=arrays)

    def taken_from(self, y: Any, clock: Clock) -> Any:
        """Values less the baseline. Their last axis has every column."""
        return self._at(departures, clock)(y, np.arange(len(self.slope)))

    def added(self, values: Any, clock: Clock, columns: Array) -> Any:
        """Values plus the baseline. Their axes after the samples' have these columns."""
        return self._at(restored, clock)(values, columns)

    def _positions(self, clock: Clock) -> Array:
        """Where the clock's periods are among those that were learned, or -1."""

        def found(periods: Array) -> Array:
            return np.reshape(pd.Index(self.periods).get_indexer(periods.ravel()), periods.shape)

        at = found(clock.periods(self.cycle))
        if at.min() >= 0:
            return at
        # Without a leap year to learn from, the year's last day borrows from the one before.
        return np.where(at < 0, found(clock.periods(self.cycle, last_day=365)), at)

    def _at(self, function: Callable[..., Array], clock: Clock) -> Callable[[Any, Array], Any]:
        """Applies `departures` or `restored` to an array of these samples, given its columns."""
        period = np.broadcast_to(self._positions(clock), clock.shape)
        time = clock.spread(clock.elapsed - self.origin)

        def applied(array: Any, columns: Array) -> Any:
            columns = columns.reshape(array.shape[len(clock.shape) :])
            levels, slope = self.levels[:, columns], np.nan_to_num(self.slope[columns])
            size = np.fmax.reduce(np.abs(levels))
            dtype = np.result_type(array.dtype, np.float32) if array.dtype.kind == "f" else float
            by_cell = [np.asarray(own) for own in (levels, slope, size)]
            return map_cells(
                function, array, by_sample=[period, time], by_cell=by_cell, dtype=dtype
            )

        return applied


@dataclass(frozen=True, kw_only=True, eq=False)
class Shift:
    """Each feature at several earlier times, along a first dimension `lag`."""

    lags: Array
    #: The time of one lag, in the units of `Clock.elapsed`.
    step: float

    def layout(self, before: Layout) -> Layout:
        fields = tuple(
            replace(field, dims=(LAG, *field.dims), shape=(len(self.lags), *field.shape))
            for field in before.fields
        )
        lags = Coords(indexes={LAG: pd.Index(self.lags)})
        return replace(before, fields=fields, coords=lags | before.coords)

    def sources(self, before: Layout) -> Array:
        """For each lagged feature, the number of the feature that it comes from."""
        spans = (np.arange(span.start, span.stop) for _, span in before.spans())
        return np.concatenate([np.tile(features, len(self.lags)) for features in spans])

    def positions(self, clock: Clock) -> Array:
        """For each time and lag, the time to read. One that lacks any lag has -1 for all."""
        at = None if clock.axis is None else clock.earlier(self.lags, self.step)
        if at is None or not (complete := (at >= 0).all(axis=1)).any():
            raise InputError(
                f"No sample has all of the lags {self.lags.tolist()}. Pass x at those earlier "
                "times too, along its time dimension. To count rows and not times, as in trading "
                "days, fit without time labels."
            )
        return np.where(np.expand_dims(complete, 1), at, -1)

    def applied(self, data: Matched, clock: Clock, before: Layout) -> Matched:
        at, count = self.positions(clock), len(self.lags)
        assert clock.axis is not None
        numbers = np.argsort(self.sources(before), kind="stable").reshape(-1, count).T
        return replace(
            data,
            arrays=[
                take_each(a, at, axis=clock.axis, new_axis=len(data.dims)) for a in data.arrays
            ],
            fields=[replace(f, dims=(LAG, *f.dims), shape=(count, *f.shape)) for f in data.fields],
            features=[np.where(own < 0, -1, numbers[:, own]).ravel() for own in data.features],
        )


@dataclass(frozen=True, kw_only=True, eq=False)
class Timeline:
    """The stages from the data as the user has it to the features, and those of y."""

    #: x before any stage.
    raw: Layout
    #: The name of the time labels, or None if the rows had none; and whether they were dates.
    time: Hashable
    dated: bool
    #: The name of the labels for each of which forecasts have their own anomalies, or None.
    lead: Hashable
    x: tuple[Baseline | Shift, ...]
    y: tuple[Baseline, ...]

    @property
    def shift(self) -> Shift | None:
        return next((stage for stage in self.x if isinstance(stage, Shift)), None)

    @property
    def reach(self) -> int:
        """The longest lag."""
        return 0 if self.shift is None else int(self.shift.lags.max())

    def match(self, x: Any, needed: Array, filler: Filler | None) -> Matched:
        """New data through every stage. `needed` numbers the features that come out."""
        if self.shift is not None:
            needed = np.unique(self.shift.sources(self.raw)[needed])
        data, layout = found_in(self.raw, x, needed, others=filler is not None), self.raw
        clock, axes = self._clock(samples_of(data), self.x), len(data.dims)
        arrays = [np.broadcast_to(a, clock.shape + a.shape[axes:]) for a in data.arrays]
        data = replace(data, arrays=arrays)
        for stage in self.x:
            if isinstance(stage, Baseline):
                data = stage.removed(data, clock)
            else:
                data, layout = stage.applied(data, clock, layout), stage.layout(layout)
        return data.filled_by(filler)

    def in_own_units(self, predictions: Any, data: Matched, cells: Array) -> Any:
        """Predictions of some `cells` of y, with all that the steps took from them put back."""
        for stage in self.y:
            predictions = stage.added(predictions, self._clock(samples_of(data), [stage]), cells)
        return predictions

    def left_of(self, y: Any, samples: Layout) -> Any:
        """What the steps leave of a y whose last axis has every cell."""
        for stage in self.y:
            if y.shape[-1] != len(stage.slope):
                raise InputError("This model has steps for y, so it needs the y that it had.")
            y = stage.taken_from(y, self._clock(samples, [stage]))
        return y

    def _clock(self, samples: Layout, stages: Sequence[Baseline | Shift]) -> Clock:
        """The times of new data, if they are such as the stages have learned on."""
        if not samples.size:
            raise InputError("x has no samples for the steps to place in time. Pass at least one.")
        clock = Clock.of(samples, self.time, self.lead)
        if clock.dated != self.dated or (clock.name is None and self.time is not None):
            kind = "dates" if self.dated else "numbers"
            raise InputError(
                f"This model's steps need the time of each sample, in {kind} as when it was "
                f"fitted. Give x the coordinate {self.time or 'that it had then'!r}."
            )
        for stage in stages:
            if isinstance(stage, Baseline):
                stage.check(clock)
        return clock


def samples_of(data: Matched) -> Layout:
    """The labels of the samples, which every array broadcasts to."""
    shape = np.broadcast_shapes(*(array.shape[: len(data.dims)] for array in data.arrays))
    return Layout.of(data.dims, shape, data.coords)
