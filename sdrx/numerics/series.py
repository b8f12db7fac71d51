"""Autocorrelation along the axes of a grid of cells, some of which may be empty.

Values have the axes of the grid, and then columns. Any leading axes hold separate data sets.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from sdrx.numerics import Array
from sdrx.numerics.linalg import diagonal
from sdrx.numerics.stacks import picked

#: Standardised values are held within this, so that a few wild ones hide nothing.
WILDEST = 5.0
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
    centred = values - values.mean(axis=-2, dtype=np.float64, keepdims=True)
    spread = np.sqrt(np.einsum("...ij,...ij->...j", centred, centred) / values.shape[-2])
    varies = spread > 1e-14 * np.abs(values[..., 0, :].astype(float))
    if values.ndim == 2 and not varies.all():
        centred, spread = centred[:, varies], spread[varies]
    standard: Array = np.divide(centred, spread[..., None, :], out=centred)
    if (wild := np.abs(standard).max(axis=(-2, -1), initial=0) > WILDEST).any():
        tame = np.arcsinh(standard[wild] * 2)
        tame -= tame.mean(axis=-2, keepdims=True)
        standard[wild] = tame / tame.std(axis=-2, keepdims=True)
    return standard * (spread / spread.max(initial=1e-300)) if together else standard


def persists(correlations: Array, pairs: float) -> Any:
    """Whether the largest of some correlations, each from so many pairs, is more than chance."""
    chance = math.sqrt(2 * math.log(20 * max(1, correlations.shape[-1])) / max(pairs, 1))
    return correlations.max(axis=-1, initial=0) > chance


def autocorrelation(values: Array, filled: Array, axis: int, weight: Array | None = None) -> Array:
    """(lags, columns) for centred values with 0 where not `filled`; or (lags, 1), their mean.

    A lag's value is tapered by the root of its share of the pairs, so a product of two has that
    share once, as the variance of a mean does. The mean takes a `weight` for each column.
    """
    size = filled.shape[axis]

    def power(series: Array) -> Array:
        waves = np.fft.rfft(_lines(series, filled, axis), 2 * size)
        return np.asarray((waves.real**2 + waves.imag**2).sum(axis=-3))

    spectra = power(values)
    # The spectrum adds up to the sum of squares, and each inner frequency stands for two.
    squares = (spectra.sum(axis=-1) - (spectra[..., 0] + spectra[..., -1]) / 2) / size
    unit = 1 / np.maximum(squares, 1e-300)
    if weight is None:
        spectra *= unit[..., None]
    else:
        spectra = (unit * weight / weight.sum(axis=-1, keepdims=True))[..., None, :] @ spectra
    pairs: Array = np.arange(size, 0, -1)
    if not filled.all():
        pairs = np.maximum(np.fft.irfft(power(filled[..., None]))[0, :size], 1)
    return np.asarray(np.fft.irfft(spectra)[..., :size] / np.sqrt(pairs / pairs[0])).mT


def first_lag(values: Array, filled: Array, axis: int) -> tuple[Array, Array]:
    """Each column's `autocorrelation` at a lag of 1, and its sum of squares."""
    lines, present = _lines(values, filled, axis), _lines(filled[..., None], filled, axis)
    pairs = max(1, np.count_nonzero(present[..., 1:] & present[..., :-1]))
    squares = np.vecdot(lines, lines).sum(axis=-2)
    products = np.vecdot(lines[..., 1:], lines[..., :-1]).sum(axis=-2)
    return products / np.maximum(squares, 1e-300) * math.sqrt(filled.sum() / pairs), squares


def _lines(values: Array, filled: Array, axis: int) -> Array:
    """(lines, columns, cells): the values along one axis of a grid that has one or two."""
    if filled.ndim == 1:
        return values.mT[..., None, :, :]
    return np.moveaxis(values, axis - 3, -1)


def correlation_time(products: Array) -> Array:
    """The sum of autocorrelations over lags on both sides, as far as they stay positive."""
    later = products[..., 1:, :]
    return np.asarray(
        1 + 2 * (later * np.logical_and.accumulate(later > 1e-3, axis=-2)).sum(axis=-2)
    )


def correlation_times(x: Array, y: Array, filled: Array) -> tuple[Array, Array]:
    """(sets, axes): the correlation time of x with the noise in y, and the slowest of any kind.

    y has one leading axis of data sets. So has x, where a length of 1 is shared by them all.
    """
    memory, slowest = np.ones((2, len(y), filled.ndim))
    cells, alike = int(filled.sum()), np.ones(y.shape[-1])
    noise, known = np.empty_like(y), np.zeros(len(y), bool)

    def lasting(values: Array, among: Array, axis: int) -> Array:
        return np.asarray(persists(first_lag(picked(values, among), filled, axis)[0], cells))

    for axis in range(filled.ndim):
        first, squares = first_lag(x, filled, axis)
        sets = np.flatnonzero(np.broadcast_to(persists(first, cells), len(y)))
        if not len(sets):
            continue
        # Where only some features persist, those decide.
        of_x = autocorrelation(picked(x, sets), filled, axis, picked(squares * first**2, sets))
        of_y = autocorrelation(picked(y, sets), filled, axis, alike)
        some = sets[lasting(y, sets, axis)]
        if len(new := some[~known[some]]):
            noise[new], known[new] = noise_of(y[new], picked(x, new), filled, axis), True
        if len(some) and len(some := some[lasting(noise, some, axis)]):
            of_noise = autocorrelation(noise[some], filled, axis, alike)
            both = picked(of_x, np.searchsorted(sets, some)) * of_noise
            memory[some, axis] = correlation_time(both)[:, 0]
        # A resample must also keep the dependence of x alone.
        slowest[sets, axis] = correlation_time(of_x * np.maximum(of_x, of_y))[:, 0]
    return memory, np.maximum(memory, slowest)


def unbiased(time: Array, cells: float) -> Array:
    """A correlation time, with what its estimate loses when there are few such times in the data.

    The slowest variation goes into the mean, and so is missing from the autocorrelations.
    """
    return np.asarray(1 + (time - 1) * (1 + _LOST_TIMES * time / cells))


def noise_of(y: Array, x: Array, filled: Array, axis: int) -> Array:
    """What a line on the leading principal components of x leaves of y, on a grid of cells.

    Plain least squares would take slow noise for signal, since slow predictors can mimic it. So
    the line is fitted to differences between neighbours, with the best share of each taken from the
    next (Hildreth and Lu 1960), and slopes that chance could give are left out. The leading axis is
    as for `correlation_times`.
    """
    flat = x.reshape(len(x), -1, x.shape[-1]).mT
    count = min(_COMPONENTS, x.shape[-1], int(filled.sum()) // _CELLS_EACH)
    place, order = np.arange(filled.size).reshape(filled.shape), (axis, 0)
    present, place = np.moveaxis(filled, *order), np.moveaxis(place, *order)
    paired = present[1:] & present[:-1]
    pairs = int(paired.sum())
    if not count or pairs <= count + 1:
        return y
    both = np.empty((len(y), count + y.shape[-1], filled.size))
    both[:, :count] = np.linalg.eigh(flat @ flat.mT)[1][..., -count:].mT @ flat
    both[:, count:] = y.reshape(len(y), filled.size, -1).mT
    now, before = (both.take(at[paired], axis=-1) for at in (place[1:], place[:-1]))
    now -= now.mean(axis=-1, keepdims=True)
    before -= before.mean(axis=-1, keepdims=True)
    rho, cross = _PERSISTENCES[:, None, None, None], now @ before.mT
    sums = now @ now.mT - rho * (cross + cross.mT) + rho**2 * (before @ before.mT)
    slopes = _clear_slopes(sums, count, pairs)
    noise = both[:, count:] - slopes.mT @ both[:, :count]
    # An exact fit leaves only rounding, which may well be smooth.
    noise *= noise.std(axis=(1, 2), keepdims=True) > 1e-6
    return np.asarray(noise.mT.reshape(y.shape))


def _clear_slopes(sums: Array, count: int, pairs: int) -> Array:
    """Those of the later columns on the first `count`, from (persistences, sets) sums of products.

    Each round judges the slopes at the persistence of what the clear ones leave so far.
    """
    xx, xy = sums[..., :count, :count], sums[..., :count, count:]
    # Components past the rank of x hold only rounding.
    xx = xx + (1e-14 * diagonal(xx).sum(axis=-1) + 1e-100)[..., None, None] * np.eye(count)
    yy = diagonal(sums)[..., count:].sum(axis=-1)
    found, kept = np.zeros(xy.shape[1:]), np.zeros((sums.shape[1], count), bool)
    sets, best = np.arange(len(kept)), yy.argmin(axis=0)
    while True:
        inverse = np.linalg.inv(xx[best, sets])
        each = inverse @ xy[best, sets]
        rest = yy[best, sets] - (each * xy[best, sets]).sum(axis=(1, 2))
        chance = diagonal(inverse) * rest[:, None] / (pairs - count - 1)
        clear = ((each**2).sum(axis=-1) > _CLEAR**2 * chance) & ~kept[sets]
        kept[sets] |= clear
        if not len(sets := sets[clear.any(axis=1)]):
            return found
        # Each set's clear components come first, and the rest are made to have no slope.
        on = np.argsort(~kept[sets], kind="stable")[:, : kept[sets].sum(axis=1).max()]
        rows, mask = sets[:, None], kept[sets[:, None], on]
        cross = xy[:, rows, on] * mask[..., None]
        square = xx[:, rows[..., None], on[..., None], on[:, None]]
        square = np.where(mask[..., None] & mask[:, None], square, np.eye(on.shape[1]))
        slopes = np.linalg.solve(square, cross)
        best = (yy[:, sets] - (slopes * cross).sum(axis=(2, 3))).argmin(axis=0)
        found[rows, on] = slopes[best, np.arange(len(sets))]
