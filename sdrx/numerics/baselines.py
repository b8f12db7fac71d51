"""A mean for each period of a cycle and a straight trend, for each column of a series with gaps."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from sdrx.numerics import Array

# What adding up many doubles may lose.
_SUM_ROUNDING = 1e-12


def series_sums(x: Array, *, weight: Array, period: Array, time: Array) -> tuple[Array, Array]:
    """All that `fitted_baseline` needs. Values that are not finite do not count.

    The weighted sums of x, 1 and t are (3, periods, columns); those of x t and t^2 (2, columns).
    """
    from scipy.sparse import csr_array

    seen = np.isfinite(x)
    if seen.all():
        values, known = x.astype(np.float64, copy=False), np.ones((len(x), 1))
    else:
        values, known = np.where(seen, x, np.float64(0)), seen.astype(np.float64)
    in_period = csr_array((weight, (period, np.arange(len(x)))))
    by_period = in_period @ values, in_period @ known, (in_period * time) @ known
    overall = weight * time @ values, weight * time**2 @ known
    return np.stack(np.broadcast_arrays(*by_period)), np.stack(np.broadcast_arrays(*overall))


@np.errstate(invalid="ignore", divide="ignore")
def fitted_baseline(
    by_period: Array, overall: Array, *, trends: Sequence[bool]
) -> tuple[Array, Array]:
    """Each period's level, and the slope: (periods, columns) and (columns,).

    Each of `trends` is a step that fits what those before it leave: a line, or else period means.
    A level is NaN where a column has no value to learn it from.
    """
    (x, count, t), (xt, tt) = by_period, overall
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


def baseline_at(period: Array, time: Array, levels: Array, slope: Array) -> Array:
    """The baseline of some samples. It is NaN for those whose period is -1."""
    found: Array = levels[period]
    found[period < 0] = np.nan
    if slope.any():
        found += np.multiply.outer(time, slope)
    return found


def departures(
    x: Array, period: Array, time: Array, levels: Array, slope: Array, size: Array
) -> Array:
    """x less a baseline of about this `size`. What rounding leaves is 0, so none scales it up."""
    baseline = baseline_at(period, time, levels, slope)
    with np.errstate(invalid="ignore"):
        left: Array = x - baseline
    stored = float(np.finfo(x.dtype).eps) / 2 if x.dtype.kind == "f" else 0
    rounding = np.abs(baseline, out=baseline)
    rounding *= max(stored, _SUM_ROUNDING)
    rounding += _SUM_ROUNDING * size
    left[np.abs(left) <= rounding] = 0
    return left


def restored(x: Array, period: Array, time: Array, levels: Array, slope: Array, _: Array) -> Array:
    """Departures with their baseline added."""
    return np.asarray(x + baseline_at(period, time, levels, slope))
