"""Learns `Anomalies`, `Detrend` and `Lags` from some rows, and gives the table that they make."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import numpy as np

from sdrx import engine
from sdrx.data.clock import Clock, lead_of
from sdrx.data.codes import refuse_codes
from sdrx.data.labelled import LAG, RESPONSE
from sdrx.data.labels import Labels
from sdrx.data.layout import Field, Layout
from sdrx.data.matching import Matched, along_dim, match
from sdrx.data.rows import Block
from sdrx.data.table import RowWeights, Table, refuse_few_rows
from sdrx.data.timeline import Baseline, Shift, Timeline, samples_of
from sdrx.errors import InputError
from sdrx.numerics import Array
from sdrx.pipeline.baselines import Sighted, learn_baseline, less_baseline
from sdrx.steps import Anomalies, Detrend, Lags, TimeStep

_Stages: TypeAlias = tuple[Baseline | Shift, ...]


def with_time_steps(
    labels: Labels, table: Table, x: Any, steps: Sequence[TimeStep], y_steps: Sequence[TimeStep]
) -> tuple[Labels, Table]:
    """The data after steps that were learned from all its rows. A fold can learn them again."""
    if y_steps and (labels.y is None or labels.y.levels is not None):
        raise InputError("y_steps needs a response of numbers. Pass such a y, or leave it out.")
    record = _Record.of(labels, table, x, steps, y_steps)
    arrays, stages, in_x = record.stepped_x(())
    y, y_stages, in_y = record.stepped_y(())
    # Lags need to know which samples are blank, and have made no pass to find out.
    if steps and isinstance(steps[0], Lags):
        in_x = record.sighted()
    refuse_codes(labels, table, in_x.suspects if in_x else [], in_y.suspects if in_y else [])
    clock = record.clock
    timeline = Timeline(
        raw=labels.x, time=clock.name, dated=clock.dated, lead=record.lead, x=stages, y=y_stages
    )
    labels = replace(labels, timeline=timeline, notes=(*labels.notes, *record.notes()))
    table = replace(table, x=arrays, y=y)
    if not all(isinstance(step, Lags) for step in (*steps, *y_steps)):
        table = replace(table, history=replace(record, known=timeline))
    if (shift := timeline.shift) is None:
        return labels, table
    assert in_x is not None
    return _lagged(labels, table, shift, record.lacking(shift, in_x.blank))


def _lagged(labels: Labels, table: Table, shift: Shift, lacking: Array) -> tuple[Labels, Table]:
    """With the layout of the lagged features, and without the rows that are `lacking` a lag."""
    sources, layout = shift.sources(labels.x), shift.layout(labels.x)
    by_feature: Any = {
        name: own[sources]
        for name in ("precision", "step", "feature_weight")
        if (own := getattr(labels, name)) is not None
    }
    labels, table = replace(labels, x=layout, **by_feature), replace(table, fields=layout.fields)
    if not len(lacking):
        return labels, table
    note = f"Samples dropped as the record lacks one of their lags: {len(lacking)}."
    return replace(labels, notes=(*labels.notes, note)), table.without_rows(lacking)


@dataclass(frozen=True, kw_only=True, eq=False)
class _Record:
    """The data before any step. Lags may reach to times of x that lie outside the fit's rows."""

    layout: Layout
    table: Table
    #: x at every time that a lag may reach, and where the table's rows lie in it.
    whole: Matched
    window: engine.Window
    clock: Clock
    lead: Hashable
    #: For each time, whether it lies between the first and the last that y has.
    spanned: Array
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
        samples, kinds = labels.samples, {type(step) for step in (*steps, *y_steps)}
        assert samples is not None
        whole = Matched(
            dims=samples.dims,
            coords=samples.coords,
            arrays=list(table.x),
            fields=list(labels.x.fields),
            features=[np.arange(span.start, span.stop) for _, span in labels.x.spans()],
        )
        if Lags in kinds:
            if any(LAG in (*f.dims, f.name, *labels.x.coords.others) for f in labels.x.fields):
                raise InputError(f"x has something called {LAG!r}, which Lags adds. Rename it.")
            if samples_of(full := _all_samples(labels.x, x, samples.dims)).shape != samples.shape:
                whole = full
        window = _window_in(samples_of(whole), samples)
        lead = lead_of(samples) if Anomalies in kinds else None
        clock = Clock.of(samples_of(whole), lead=lead)
        if clock.name is None and Detrend in kinds:
            raise InputError(
                "Detrend needs the time of each sample, to carry the trend on to new data. Label "
                "the samples with dates, or with numbers called 'time' or 'year'."
            )
        # Unless x is sorted, times before and after those of y lie among the table's rows.
        first, last = _span(table, clock.within(window)) if labels.unpaired else (-np.inf, np.inf)
        return cls(
            layout=labels.x,
            table=table,
            whole=whole,
            window=window,
            clock=clock,
            lead=lead,
            spanned=(first <= clock.elapsed) & (clock.elapsed <= last),
            steps=steps,
            y_steps=y_steps,
        )

    @property
    def original_y(self) -> Any:
        return self.table.y

    def x_under(self, factors: RowWeights) -> tuple[Any, ...]:
        assert self.known is not None
        arrays, stages, _ = self.stepped_x(factors)
        _check_periods(stages, self.known.x)
        return arrays

    def y_under(self, factors: RowWeights) -> Any:
        assert self.known is not None
        y, stages, _ = self.stepped_y(factors)
        _check_periods(stages, self.known.y)
        return y

    @property
    def steps_every_column(self) -> bool:
        """Categories are left as they are."""
        return all(field.levels is None for field in self.layout.fields)

    def relearned(self, rows: Block, train: Array) -> Block:
        """Stepped rows in memory, less what the steps learned from any but those to `train` on.

        That is itself a baseline, so one fitted to the training rows takes it out, with no read.
        `rows.x` may be any linear function of columns that were stepped.
        """
        clock, weight = self.clock.within(self.window), rows.w * train

        def again(values: Array, steps: Sequence[TimeStep]) -> Array:
            for run in _runs(steps):
                if not isinstance(run, Lags):
                    values = less_baseline(run, values, clock, rows.row, weight)
            return values

        return replace(rows, x=again(rows.x, self.steps), y=again(rows.y, self.y_steps))

    def stepped_x(self, factors: RowWeights) -> tuple[tuple[Any, ...], _Stages, Sighted | None]:
        """x after its steps, their stages, and what any first pass saw."""
        data, layout, clock, first = self.whole, self.layout, self.clock, None
        stages, weight, reserve = list[Baseline | Shift](), self._weights(self.table, factors), None
        if self._has_lags:
            # Lags reach into periods, such as other seasons, whose own rows may have no weight.
            reserve = self._weights(replace(self.table, weight=None, repeats=None), factors) > 0
        for run in _runs(self.steps):
            if isinstance(run, Lags):
                shift = Shift(lags=np.array(run.lags), step=clock.step)
                data, layout = shift.applied(data, clock, layout), shift.layout(layout)
                stages.append(shift)
            else:
                baseline, sighted = learn_baseline(
                    run, self._table_of(data), clock, weight, reserve
                )
                data, first = baseline.removed(data, clock), first or sighted
                stages.append(baseline)
        return tuple(array[self.window] for array in data.arrays), tuple(stages), first

    def stepped_y(self, factors: RowWeights) -> tuple[Any, tuple[Baseline, ...], Sighted | None]:
        """The same for y."""
        y, clock, stages, first = self.table.y, self.clock.within(self.window), [], None
        for run in _runs(self.y_steps):
            assert not isinstance(run, Lags)
            field = Field(name=None, dims=(RESPONSE,), shape=y.shape[-1:])
            table = Table(shape=clock.shape, fields=(field,), x=(y,))
            weight = self._weights(self.table, factors)[self.window]
            baseline, sighted = learn_baseline(run, table, clock, weight)
            y, first = baseline.taken_from(y, clock), first or sighted
            stages.append(baseline)
        return y, tuple(stages), first

    def sighted(self) -> Sighted:
        """A pass over x as it came."""
        weight = np.ones(self.clock.shape)
        return learn_baseline([], self._table_of(self.whole), self.clock, weight)[1]

    def lacking(self, shift: Shift, blank: Array) -> Array:
        """The rows with a lag that the record lacks, or that has no value at all."""
        at, axis = shift.positions(self.clock), self.clock.axis
        assert axis is not None
        lacks = blank.take(at, axis=axis).any(axis=axis + 1) | self.clock.spread(at[:, 0] < 0)
        return np.flatnonzero(lacks[self.window])

    def notes(self) -> Iterator[str]:
        """What the summary says of the steps."""
        for role, steps in (("x", self.steps), ("y", self.y_steps)):
            if steps:
                yield f"Steps of {role}: {', '.join(map(repr, steps))}."
        if self.lead is not None:
            yield f"Each {self.lead!r} has its own anomalies."
        if self._has_lags and self.clock.times.dtype.kind in "iuf" and self.clock.name is not None:
            yield f"One lag is {self.clock.step:.4g} along {self.clock.name!r}."

    @property
    def _has_lags(self) -> bool:
        return any(isinstance(step, Lags) for step in self.steps)

    def _table_of(self, data: Matched) -> Table:
        return Table(shape=self.clock.shape, fields=tuple(data.fields), x=tuple(data.arrays))

    def _weights(self, table: Table, factors: RowWeights) -> Array:
        """The weight of each sample of the whole. A row counts whether or not it has a y."""
        rows = replace(table.without_x(), y=None, given=(), given_fields=(), factors=factors)
        block, weight = rows.in_memory(), np.zeros(self.clock.shape)
        weight[self.window] = np.bincount(block.row, block.w, rows.size).reshape(rows.shape)
        weight *= self.clock.spread(self.spanned)
        return weight if weight.any() else refuse_few_rows()


def _span(table: Table, clock: Clock) -> tuple[float, float]:
    """The first and the last time at which y has a value."""
    block = table.without_x().with_unlabelled(True).in_memory(_with_some_y)
    times = clock.spread(clock.elapsed).flat[block.row]
    return times.min(), times.max()


def _with_some_y(block: Block) -> Block:
    return replace(block, y=block.y[:, :0])[~np.isnan(block.y).all(axis=1)]


def _check_periods(fold: _Stages, whole: _Stages) -> None:
    """Refuse a fold whose training rows lack a period that others fall in."""
    for own, known in zip(fold, whole, strict=True):
        if isinstance(own, Baseline) and isinstance(known, Baseline):
            own.check_periods(known.periods)


def _runs(steps: Sequence[TimeStep]) -> list[Lags | list[Anomalies | Detrend]]:
    """The lags, and the runs of other steps that one pass can learn: those with one cycle."""
    runs: list[Lags | list[Anomalies | Detrend]] = []
    for step in steps:
        if isinstance(step, Lags):
            runs.append(step)
        elif runs and isinstance(run := runs[-1], list) and _cycles([*run, step]) < 2:
            run.append(step)
        else:
            runs.append([step])
    return runs


def _cycles(steps: Sequence[TimeStep]) -> int:
    return sum(isinstance(step, Anomalies) for step in steps)


def _all_samples(layout: Layout, x: Any, dims: tuple[Hashable, ...]) -> Matched:
    """x with the samples that y lacks too, and the sample axes in the order of the fit's."""
    data = match(layout, x, np.arange(layout.size))
    if len(dims) == 1:
        return data
    order = [data.dims.index(dim) for dim in dims]
    arrays = [array.transpose(*order, *range(len(order), array.ndim)) for array in data.arrays]
    return replace(data, dims=dims, arrays=arrays)


def _window_in(whole: Layout, part: Layout) -> engine.Window:
    starts = [
        0 if size == most else int(along_dim(part.coords, size, whole.coords, most, dim, "x")[0])
        for dim, size, most in zip(part.dims, part.shape, whole.shape, strict=True)
    ]
    return tuple(slice(start, start + size) for start, size in zip(starts, part.shape, strict=True))
