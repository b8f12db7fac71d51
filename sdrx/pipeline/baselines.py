"""Learns the baseline of `Anomalies` and `Detrend`, in one pass over tiles of the data."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from sdrx.data.clock import Clock
from sdrx.data.codes import suspects
from sdrx.data.pieces import Pieces
from sdrx.data.table import Table
from sdrx.data.timeline import Baseline
from sdrx.errors import InputError
from sdrx.numerics import Array
from sdrx.numerics.baselines import baseline_at, fitted_baseline, series_sums
from sdrx.steps import Anomalies, Detrend

# A share of the usual weight that gives a period its mean, and leaves the trend as it is.
_SLIGHT = 1e-12


@dataclass(frozen=True, kw_only=True, eq=False)
class Sighted:
    """What a baseline would hide: columns that may hold a code for missing, and blank samples."""

    suspects: list[int]
    blank: Array


def learn_baseline(
    steps: Sequence[Anomalies | Detrend],
    table: Table,
    clock: Clock,
    weight: Array,
    reserve: Array | None = None,
) -> tuple[Baseline, Sighted]:
    """At most one of the steps is `Anomalies`. `weight` has the shape of the samples.

    A period in which no sample has weight takes its mean from those that `reserve` marks.
    """
    cycle = _cycle(steps)
    periods, period = np.unique(names := clock.periods(cycle), return_inverse=True)
    period, weight = (
        np.broadcast_to(period.reshape(names.shape), clock.shape).ravel(),
        weight.ravel(),
    )
    if reserve is not None:
        weightless = np.bincount(period, weight)[period] == 0
        weight = np.where(weightless & reserve.ravel(), _SLIGHT * weight.mean(), weight)
    counts = np.bincount(period[weight > 0], minlength=len(periods))
    learned = np.flatnonzero(counts)
    if cycle is not None and np.median(counts[learned]) < 2:
        raise InputError(
            f"Anomalies({cycle!r}) has only one training sample for most of its periods, so their "
            "anomalies would be 0. Use a longer record, or a longer period."
        )
    time = clock.spread(clock.elapsed).ravel()
    origin = float(np.average(time, weights=weight))
    tile = functools.partial(_tile, weight, period, time - origin)
    by_period, overall, filled, suspected = table.reduce_tiles(
        tile, np.arange(table.size), "tiles", 2**19
    )
    levels, slope = fitted_baseline(
        np.stack([by_period.pop(own).assemble(table.width).T for own in learned], axis=1),
        overall.assemble(table.width).T,
        trends=[isinstance(step, Detrend) for step in steps],
    )
    blank = filled.assemble(table.size).reshape(clock.shape) == 0
    return (
        Baseline(cycle=cycle, periods=periods[learned], levels=levels, slope=slope, origin=origin),
        Sighted(suspects=sorted(set(suspected)), blank=blank),
    )


def less_baseline(
    steps: Sequence[Anomalies | Detrend], values: Array, clock: Clock, row: Array, weight: Array
) -> Array:
    """Some rows in memory, less the baseline that they give under these weights."""
    names = np.broadcast_to(clock.periods(_cycle(steps)), clock.shape).flat[row]
    period = np.unique(names, return_inverse=True)[1]
    if not np.bincount(period, weight).all():
        raise InputError("Anomalies has no mean for a period in which no training sample fell.")
    time = clock.spread(clock.elapsed).flat[row]
    time -= np.average(time, weights=weight)
    levels, slope = fitted_baseline(
        *series_sums(values, weight=weight, period=period, time=time),
        trends=[isinstance(step, Detrend) for step in steps],
    )
    return values - baseline_at(period, time, levels, slope)


def _cycle(steps: Sequence[Anomalies | Detrend]) -> str | None:
    return next((step.period for step in steps if isinstance(step, Anomalies)), None)


def _tile(
    weight: Array, period: Array, time: Array, x: Array, row: Array, features: Array
) -> tuple[dict[int, Pieces], Pieces, Pieces, list[int]]:
    """Only the tile's own periods have sums, so that those stay about as small as it is."""
    periods, own = np.unique(period[row], return_inverse=True)
    by_period, overall = series_sums(x, weight=weight[row], period=own, time=time[row])
    return (
        {int(key): Pieces.of(features, by_period[:, i].T) for i, key in enumerate(periods)},
        Pieces.of(features, overall.T),
        Pieces.of(row, np.asarray(~np.isnan(x).all(axis=1), float)),
        features[suspects(x)].tolist(),
    )
