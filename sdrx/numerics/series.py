"""Autocorrelation along the axes of a grid of cells, some of which may be empty."""

from __future__ import annotations

import numpy as np

from sdrx.numerics import Array

# Standardised values are held within this, so that a few wild ones hide nothing.
_WILDEST = 5.0
# The noise is what is left after at most so many principal components, one for so many cells.
_COMPONENTS, _CELLS_EACH = 12, 10
# A component is taken out of y only if its slope is so many standard errors.
_CLEAR = 3.0
# A correlation time falls short by about this, over the number of them in the data.
_LOST_TIMES = 5
_PERSISTENCES = 1 - np.geomspace(1, 0.01, 12)


def some_columns(values: Array, count: int) -> Array:
    """Up to `count` columns, spread evenly among those that vary. A map's corner may be idle."""
    if values.shape[1] <= count:
        return values
    varying = np.flatnonzero(np.fmax.reduce(values, axis=0) > np.fmin.reduce(values, axis=0))
    if len(varying) > count:
        varying = varying[(2 * np.arange(count) + 1) * len(varying) // (2 * count)]
    return values[:, varying]


def standard_columns(values: Array, together: bool = False) -> Array:
    """The complete columns that vary, centred and with unit variance: each, or all `together`."""
    centred = values - values.mean(axis=0, dtype=np.float64)
    spread = np.sqrt(np.einsum("ij,ij->j", centred, centred) / len(values))
    varies = spread > 1e-14 * np.abs(values[0].astype(float))
    if not varies.all():
        centred, spread = centred[:, varies], spread[varies]
    standard: Array = centred / spread
    if np.abs(standard).max(initial=0) > _WILDEST:
        standard = np.arcsinh(standard * 2)
        standard = (standard - standard.mean(axis=0)) / standard.std(axis=0)
    return standard * (spread / spread.max(initial=1e-300)) if together else standard


def persists(correlations: Array, pairs: float) -> bool:
    """Whether the largest of some correlations, each from so many pairs, is more than chance."""
    chance = np.sqrt(2 * np.log(20 * max(1, correlations.size)) / max(pairs, 1))
    return bool(correlations.max(initial=0) > chance)


def autocorrelation(values: Array, filled: Array, axis: int) -> Array:
    """(lags, columns) for centred values with the columns last, and 0 where not `filled`.

    A lag's value is tapered by the root of its share of the pairs, so a product of two has that
    share once, as the variance of a mean does.
    """
    size = values.shape[axis]

    def lagged(series: Array) -> Array:
        power = np.abs(np.fft.rfft(np.moveaxis(series, axis, 0), 2 * size, axis=0)) ** 2
        return np.fft.irfft(power.reshape(size + 1, -1, series.shape[-1]).sum(axis=1), axis=0)[
            :size
        ]

    sums, pairs = lagged(values), np.maximum(lagged(filled[..., None]), 1)
    return np.asarray(sums / np.maximum(sums[0], 1e-300) / np.sqrt(pairs / pairs[0]))


def correlation_time(products: Array) -> Array:
    """The sum of autocorrelations over lags on both sides, as far as they stay positive."""
    positive = np.logical_and.accumulate(products[1:] > 1e-3, axis=0)
    return np.asarray(1 + 2 * (products[1:] * positive).sum(axis=0))


def unbiased(time: Array, cells: float) -> Array:
    """A correlation time, with what its estimate loses when there are few such times in the data.

    The slowest variation goes into the mean, and so is missing from the autocorrelations.
    """
    return np.asarray(1 + (time - 1) * (1 + _LOST_TIMES * time / cells))


def noise_of(y: Array, x: Array, filled: Array, axis: int) -> Array:
    """What a line on the leading principal components of x leaves of y, on a grid of cells.

    Plain least squares would take slow noise for signal, since slow predictors can mimic it. So
    the line is fitted to differences between neighbours, with the best share of each taken from the
    next (Hildreth and Lu 1960), and slopes that chance could give are left out.
    """
    flat = x.reshape(-1, x.shape[-1])
    count = min(_COMPONENTS, flat.shape[1], int(filled.sum()) // _CELLS_EACH)
    scores = x @ np.linalg.eigh(flat.T @ flat)[1][:, flat.shape[1] - count :]
    both, present = (
        np.moveaxis(np.concatenate([scores, y], axis=-1), axis, 0),
        np.moveaxis(filled, axis, 0),
    )
    paired = present[1:] & present[:-1]
    now, before = both[1:][paired], both[:-1][paired]
    if not count or len(now) <= count + 1:
        return y
    now, before = now - now.mean(axis=0), before - before.mean(axis=0)
    rho, cross = _PERSISTENCES[:, None, None], now.T @ before
    sums = now.T @ now - rho * (cross + cross.T) + rho**2 * (before.T @ before)
    # Each round judges the slopes at the persistence of what the clear ones leave so far.
    kept, every = np.zeros(0, np.intp), np.arange(count)
    for _ in range(count + 1):
        _, slopes, left = _regressions(sums, kept, count)
        best = left.argmin()
        (inverse,), (each,), (rest,) = _regressions(sums[[best]], every, count)
        chance = inverse.diagonal() * rest / (len(now) - count - 1)
        clear = np.union1d(kept, every[(each**2).sum(axis=1) > _CLEAR**2 * chance])
        if len(clear) == len(kept):
            break
        kept = clear
    noise: Array = y - scores[..., kept] @ slopes[best]
    # An exact fit leaves only rounding, which may well be smooth.
    return noise if noise.std() > 1e-6 else 0 * noise


def _regressions(sums: Array, on: Array, first: int) -> tuple[Array, Array, Array]:
    """From a stack of sums of products, the columns from `first` regressed `on` some others.

    This gives the inverse of those others' sums, the slopes, and the sum of squares that is left.
    """
    inverse, cross = np.linalg.pinv(sums[:, on][:, :, on], hermitian=True), sums[:, on, first:]
    slopes = inverse @ cross
    explained = np.einsum("rkq,rkq->r", slopes, cross)
    return inverse, slopes, np.einsum("rqq->r", sums[:, first:, first:]) - explained
