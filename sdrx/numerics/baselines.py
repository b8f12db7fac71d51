"""A mean for each period of a cycle and a straight trend, for each column of a series with gaps."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from sdrx.numerics import Array

# What adding up many doubles may lose.
_SUM_ROUNDING = 1e-12


def series_sums(x: Array, *, weight: Array, period: Array, time: Array, periods: int) -> Array:
    """For each column, all that `fitted_baseline` needs. Values that are not finite do not count.

    These are the weighted sums of x, 1 and t in each period, and then of x t and t^2 in all.
    """
    from scipy.sparse import csr_array

    seen = np.isfinite(x)
    if seen.all():
        values, known = x.astype(np.float64, copy=False), np.ones((len(x), 1))
    else:
        values, known = np.where(seen, x, np.float64(0)), seen.astype(np.float64)
    in_period = csr_array((weight, (period, np.arange(len(x)))), shape=(periods, len(x)))
    sums = [
        in_period @ values,
        in_period @ known,
        (in_period * time) @ known,
        (weight * time)[None] @ values,
        (weight * time**2)[None] @ known,
    ]
    return np.vstack([np.broadcast_to(part, (len(part), x.shape[1])) for part in sums]).T


@np.errstate(invalid="ignore", divide="ignore")
def fitted_baseline(sums: Array, trends: Sequence[bool]) -> tuple[Array, Array]:
    """Each period's level, and the slope: (periods, columns) and (columns,).

    Each of `trends` is a step that fits what those before it leave: a line, or else period means.
    A level is NaN where a column has no value to learn it from.
    """
    x, count, t = np.split(sums.T[:-2], 3)
    xt, tt = sums.T[-2:]
    total, mean_time = count.sum(axis=0), t.sum(axis=0) / count.sum(axis=0)
    spread = tt - total * mean_time**2
    spread = np.where(spread > _SUM_ROUNDING * tt, spread, np.inf)
    levels, slope = np.zeros(x.shape), np.zeros(len(xt))
    for trend in trends:
        known = np.nan_to_num(levels)
        left = x - known * count - slope * t
        if not trend:
            levels = levels + left / count
            continue
        left_with_time = xt - (known * t).sum(axis=0) - slope * tt
        rise = (left_with_time - left.sum(axis=0) * mean_time) / spread
        levels, slope = levels + left.sum(axis=0) / total - rise * mean_time, slope + rise
    return levels, slope


def baseline_at(period: Array, time: Array, rows: Array) -> Array:
    """The baseline of some samples. `rows` has each period's level, and last the slope."""
    found: Array = rows[period]
    if np.any(rows[-1]):
        found += np.multiply.outer(time, rows[-1])
    return found


def departures(x: Array, period: Array, time: Array, rows: Array) -> Array:
    """x less its baseline. What only rounding leaves is 0, so that no one scales it up."""
    baseline = baseline_at(period, time, rows)
    with np.errstate(invalid="ignore"):
        left: Array = x - baseline
    rounding = np.finfo(x.dtype).eps / 2 if x.dtype.kind == "f" else 0
    np.abs(baseline, out=baseline)
    baseline *= max(float(rounding), _SUM_ROUNDING)
    left[np.abs(left) <= baseline] = 0
    return left


def restored(x: Array, period: Array, time: Array, rows: Array) -> Array:
    """Departures with their baseline added."""
    return np.asarray(x + baseline_at(period, time, rows))
