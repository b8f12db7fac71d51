"""Learns `Anomalies`, `Detrend` and `Lags` from some rows, and gives the table that they make."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from sdrx import engine
from sdrx.data.clock import Clock
from sdrx.data.codes import refuse_codes, suspects
from sdrx.data.coords import Coords
from sdrx.data.labelled import RESPONSE
from sdrx.data.labels import Labels
from sdrx.data.layout import Field, Layout
from sdrx.data.matching import Matched, along_dim, match
from sdrx.data.pieces import Pieces
from sdrx.data.table import RowWeights, Table, refuse_few_rows
from sdrx.data.timeline import LAG, Baseline, Shift, Timeline, samples_of
from sdrx.errors import InputError
from sdrx.numerics import Array
from sdrx.numerics.baselines import fitted_baseline, series_sums
from sdrx.steps import Anomalies, Detrend, Lags, TimeStep


def with_time_steps(
    labels: Labels, table: Table, x: Any, steps: Sequence[TimeStep], y_steps: Sequence[TimeStep]
) -> tuple[Labels, Table]:
    """The data after steps that were learned from all its rows. A fold can learn them again."""
    if y_steps and (labels.y is None or labels.y.levels is not None):
        raise InputError("y_steps needs a response of numbers. Pass such a y, or leave it out.")
    lagged = any(isinstance(step, Lags) for step in steps)
    if lagged and any(LAG in (*f.dims, f.name, *labels.x.coords.others) for f in labels.x.fields):
        raise InputError(f"x has something called {LAG!r}, which Lags would add. Rename it.")
    record = _Record.of(labels, table, x if lagged else None, steps, y_steps)
    arrays, stages, seen = record.stepped_x((), survey=True)
    y, y_stages, y_seen = record.stepped_y(())
    # A baseline would hide these.
    refuse_codes(labels, table, seen.suspects, y_seen.suspects)
    clock = record.clock
    timeline = Timeline(raw=labels.x, time=clock.name, dated=clock.dated, x=stages, y=y_stages)
    roles = {"x": steps, "y": y_steps}
    words = [f"Steps of {k}: {', '.join(map(repr, own))}." for k, own in roles.items() if own]
    labels = replace(labels, timeline=timeline, notes=(*labels.notes, *words))
    table = replace(table, x=arrays, y=y)
    if not all(isinstance(step, Lags) for step in (*steps, *y_steps)):
        table = replace(table, history=replace(record, known=timeline))
    if (shift := timeline.shift) is None:
        return labels, table
    sources, layout = shift.sources(labels.x), shift.layout(labels.x)
    by_feature: Any = {
        name: own[sources]
        for name in ("precision", "step", "feature_weight")
        if (own := getattr(labels, name)) is not None
    }
    labels, table = replace(labels, x=layout, **by_feature), replace(table, fields=layout.fields)
    if len(lacking := record.lacking(shift, seen.blank)):
        note = f"Samples dropped as the record lacks one of their lags: {len(lacking)}."
        labels, table = replace(labels, notes=(*labels.notes, note)), table.without_rows(lacking)
    return labels, table


@dataclass(frozen=True, kw_only=True, eq=False)
class _Record:
    """The data before any step. Lags may reach to times of x that lie outside the fit's rows."""

    labels: Labels
    table: Table
    whole: Matched
    clock: Clock
    #: Where the table's rows lie in the whole.
    window: engine.Window
    steps: Sequence[TimeStep]
    y_steps: Sequence[TimeStep]
    #: What was learned from all the rows.
    known: Timeline | None = None

    @classmethod
    def of(
        cls,
        labels: Labels,
        table: Table,
        x: Any,
        steps: Sequence[TimeStep],
        y_steps: Sequence[TimeStep],
    ) -> _Record:
        """With `x`, the whole has all its samples. Otherwise it has the table's."""
        samples = labels.samples
        assert samples is not None
        whole, window = _as_matched(samples, labels.x, table.x), _all_of(samples.shape)
        if x is not None and samples_of(full := _all_samples(labels, x)).shape != samples.shape:
            whole, window = full, _window_in(samples_of(full), samples)
        clock = Clock.of(samples_of(whole))
        if clock.name is None and any(isinstance(step, Detrend) for step in (*steps, *y_steps)):
            raise InputError(
                "Detrend needs the time of each sample, to carry the trend on to new data. Label "
                "the samples with dates, or with numbers called 'time' or 'year'."
            )
        return cls(
            labels=labels,
            table=table,
            whole=whole,
            clock=clock,
            window=window,
            steps=steps,
            y_steps=y_steps,
        )

    @property
    def original_y(self) -> Any:
        return self.table.y

    def x_under(self, factors: RowWeights) -> tuple[Any, ...]:
        assert self.known is not None
        arrays, stages, _ = self.stepped_x(factors, survey=False)
        _check_periods(stages, self.known.x)
        return arrays

    def y_under(self, factors: RowWeights) -> Any:
        assert self.known is not None
        y, stages, _ = self.stepped_y(factors)
        _check_periods(stages, self.known.y)
        return y

    def stepped_x(
        self, factors: RowWeights, *, survey: bool
    ) -> tuple[tuple[Any, ...], tuple[Baseline | Shift, ...], _Seen]:
        """x after its steps, their stages, and what the first pass saw. `survey` makes one."""
        data, layout, weight = self.whole, self.labels.x, self._weights(factors)
        stages, seen = list[Baseline | Shift](), list[_Seen]()
        for run in _runs(self.steps):
            if isinstance(run, Lags):
                shift = Shift(lags=np.array(run.lags), step=self.clock.step)
                data, layout = shift.applied(data, self.clock, layout), shift.layout(layout)
                stages.append(shift)
            elif run or survey:
                baseline, found = _baseline(run, data, self.clock, weight)
                seen.append(found)
                if run:
                    data = baseline.removed(data, self.clock)
                    stages.append(baseline)
        arrays = tuple(array[self.window] for array in data.arrays)
        return arrays, tuple(stages), seen[0] if seen else _Seen.nothing()

    def stepped_y(self, factors: RowWeights) -> tuple[Any, tuple[Baseline, ...], _Seen]:
        """The same for y."""
        y, samples, clock = self.table.y, self.labels.samples, self.clock.within(self.window)
        stages, seen = list[Baseline](), list[_Seen]()
        for run in _runs(self.y_steps):
            assert samples is not None and not isinstance(run, Lags)
            data = _as_matched(samples, Layout.of([RESPONSE], y.shape[-1:], Coords()), [y])
            baseline, found = _baseline(run, data, clock, self._weights(factors)[self.window])
            y = baseline.taken_from(y, clock, data.features[0])
            stages.append(baseline)
            seen.append(found)
        return y, tuple(stages), seen[0] if seen else _Seen.nothing()

    def lacking(self, shift: Shift, blank: Array) -> Array:
        """The rows with a lag that the record lacks, or that has no value at all."""
        at, axis = shift.positions(self.clock), self.clock.axis
        assert axis is not None
        lacks = blank.take(at, axis=axis).any(axis=axis + 1) | self.clock.spread(at[:, 0] < 0)
        return np.flatnonzero(lacks[self.window])

    def _weights(self, factors: RowWeights) -> Array:
        """The weight of each sample of the whole. A row counts whether or not it has a y."""
        rows = replace(self.table.without_x(), y=None, given=(), given_fields=(), factors=factors)
        if (block := rows.gather()) is None:
            refuse_few_rows()
        weight = np.zeros(self.clock.shape)
        weight[self.window] = np.bincount(block.row, block.w, rows.size).reshape(rows.shape)
        return weight


def _check_periods(fold: Sequence[Baseline | Shift], whole: Sequence[Baseline | Shift]) -> None:
    """Refuse a fold whose training rows lack a period that others fall in."""
    for own, known in zip(fold, whole, strict=True):
        if isinstance(own, Baseline) and isinstance(known, Baseline):
            own.check(known.periods)


def _runs(steps: Sequence[TimeStep]) -> Iterator[Lags | list[Anomalies | Detrend]]:
    """The lags, and the runs of other steps that one pass can learn. The first is such a run."""
    run: list[Anomalies | Detrend] = []
    for number, step in enumerate(steps):
        second_cycle = isinstance(step, Anomalies) and any(isinstance(s, Anomalies) for s in run)
        if isinstance(step, Lags) or second_cycle:
            yield from [run] if run or not number else []
            run = []
        if isinstance(step, Lags):
            yield step
        else:
            run.append(step)
    yield from [run] if run else []


@dataclass(frozen=True, kw_only=True, eq=False)
class _Seen:
    """The columns that may hold a code for missing, and a mask of the samples with no value."""

    suspects: list[int]
    blank: Array

    @classmethod
    def nothing(cls) -> _Seen:
        return cls(suspects=[], blank=np.zeros(0, bool))


def _baseline(
    steps: Sequence[Anomalies | Detrend], data: Matched, clock: Clock, weight: Array
) -> tuple[Baseline, _Seen]:
    """One pass. At most one of the steps is `Anomalies`."""
    cycle = next((step.period for step in steps if isinstance(step, Anomalies)), None)
    labels = np.zeros(len(clock.times), np.intp) if cycle is None else clock.periods(cycle)
    periods, period = np.unique(labels, return_inverse=True)
    period, weight = clock.spread(period).ravel(), weight.ravel()
    rows = np.bincount(period[weight > 0], minlength=len(periods))
    if cycle is not None and np.median(rows[rows > 0]) < 2:
        raise InputError(
            f"Anomalies({cycle!r}) has only one training sample for most of its periods, so their "
            "anomalies would be 0. Use a longer record, or a longer period."
        )
    origin = float(np.average(time := clock.spread(clock.elapsed).ravel(), weights=weight))
    table = Table(shape=clock.shape, fields=tuple(data.fields), x=tuple(data.arrays))
    tile = functools.partial(_tile, weight, period, time - origin, len(periods))
    sums, observed, suspected = table.reduce_tiles(tile, np.arange(table.size), "tiles", 2**19)
    trends = [isinstance(step, Detrend) for step in steps]
    levels, slope = fitted_baseline(sums.assemble(table.width), trends)
    baseline = Baseline(
        cycle=cycle, periods=periods[rows > 0], levels=levels[rows > 0], slope=slope, origin=origin
    )
    blank = observed.assemble(table.size).reshape(clock.shape) == 0
    return baseline, _Seen(suspects=sorted(set(suspected)), blank=blank)


def _tile(
    weight: Array, period: Array, time: Array, periods: int, x: Array, row: Array, features: Array
) -> tuple[Pieces, Pieces, list[int]]:
    sums = series_sums(x, weight=weight[row], period=period[row], time=time[row], periods=periods)
    observed = np.asarray(~np.isnan(x).all(axis=1), float)
    return Pieces.of(features, sums), Pieces.of(row, observed), features[suspects(x)].tolist()


def _as_matched(samples: Layout, layout: Layout, arrays: Sequence[Any]) -> Matched:
    fields: list[Field] = list(layout.fields)
    features = [np.arange(span.start, span.stop) for _, span in layout.spans()]
    return Matched(
        dims=samples.dims,
        coords=samples.coords,
        arrays=list(arrays),
        fields=fields,
        features=features,
    )


def _all_samples(labels: Labels, x: Any) -> Matched:
    """x with the samples that y lacks too, and the sample axes in the order of the fit's."""
    data, samples = match(labels.x, x, np.arange(labels.x.size)), labels.samples
    assert samples is not None
    if len(samples.dims) == 1:
        return data
    order = [data.dims.index(dim) for dim in samples.dims]
    arrays = [array.transpose(*order, *range(len(order), array.ndim)) for array in data.arrays]
    return replace(data, dims=samples.dims, arrays=arrays)


def _all_of(shape: Sequence[int]) -> engine.Window:
    return tuple(slice(0, size) for size in shape)


def _window_in(whole: Layout, part: Layout) -> engine.Window:
    starts = [
        0 if size == most else int(along_dim(part.coords, size, whole.coords, most, dim, "x")[0])
        for dim, size, most in zip(part.dims, part.shape, whole.shape, strict=True)
    ]
    return tuple(slice(start, start + size) for start, size in zip(starts, part.shape, strict=True))
