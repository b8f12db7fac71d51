"""Autocorrelation along the axes of a grid of cells, some of which may be empty.

Values have a first axis of separate data sets, then the axes of the grid, and then columns.
They are centred, with 0 in the cells that are not `filled`.
"""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided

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
# Lags are taken in rounds that start at these. The last has all the rest, from a transform.
_ROUNDS = 1, 9, 25, 49
# A sum whose terms are still above this after a round would outlast the others, and skips them.
_SLOW = 0.25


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


class Autocorrelation:
    """That of each column along one axis, worked out only for the lags that are asked for.

    A lag's value is tapered by the root of its share of the pairs, so a product of two has that
    share once, as the variance of a mean does.
    """

    def __init__(self, values: Array, filled: Array, axis: int) -> None:
        self._lines, self._size = _padded_lines(values, axis), filled.shape[axis]
        self._taper = _taper(filled, axis)
        squares, lagged = _lag_products(self._lines, range(2), self._size).transpose(2, 0, 1)
        #: (sets, columns): the sums of squares, and the values at a lag of 1.
        self.squares = np.maximum(squares, 1e-300)
        self.first = lagged / self.squares * self._taper[1]

    def each(self, sets: Array, lags: range) -> Array:
        """(sets, columns, lags)"""
        products = _lag_products(picked(self._lines, sets), lags, self._size)
        return self._tapered(products / picked(self.squares, sets)[..., None], lags)

    def mean(self, sets: Array, lags: range, weight: Array | None = None) -> Array:
        """(sets, 1, lags): over the columns, which may have a `weight` in each of the sets."""
        squares = picked(self.squares, sets)
        weight = np.ones(squares.shape) if weight is None else weight
        mixing = (weight / weight.sum(axis=-1, keepdims=True) / squares)[:, None]
        products = _lag_products(picked(self._lines, sets), lags, self._size, mixing)
        return self._tapered(products, lags)

    def _tapered(self, values: Array, lags: range) -> Array:
        return np.asarray(values * self._taper[lags.start : lags.stop])


def _padded_lines(values: Array, axis: int) -> Array:
    """(sets, lines, columns, cells) along one axis of a grid that has one or two, and then 0s."""
    lines = values.mT[:, None] if values.ndim == 3 else np.moveaxis(values, axis + 1, -1)
    size = lines.shape[-1]
    padded = np.empty((*lines.shape[:-1], size + min(size, _ROUNDS[-1] - 1)))
    padded[..., :size], padded[..., size:] = lines, 0
    return padded


def _taper(filled: Array, axis: int) -> Array:
    """For each lag from 0 to the length of the axis."""
    size = filled.shape[axis]
    pairs: Array = np.arange(size, -1, -1) * (filled.size / size)
    if not filled.all():
        lines = _padded_lines(filled[None, ..., None], axis)
        pairs = _lag_products(lines, range(size + 1), size)[0, 0]
    return np.asarray(np.sqrt(pairs[0] / np.maximum(pairs, 1)))


def _lag_products(lines: Array, lags: range, size: int, mixing: Array | None = None) -> Array:
    """(sets, columns, lags): the sums of products of cells so far apart, or `mixing` times them."""

    def pooled(values: Array) -> Array:
        values = values.sum(axis=1)
        return values if mixing is None else np.asarray(mixing @ values)

    if lags.stop > _ROUNDS[-1]:
        waves = np.fft.rfft(lines[..., :size], 2 * size)
        return np.fft.irfft(pooled(waves.real**2 + waves.imag**2))[..., lags.start : lags.stop]
    shape, strides = (*lines.shape[:-1], len(lags), size), (*lines.strides, lines.strides[-1])
    later = as_strided(lines[..., lags.start :], shape, strides, writeable=False)
    return pooled(np.vecdot(later, lines[..., None, :size]))


def correlation_time(
    products: Callable[[Array, range], Array], sets: Array, columns: int, size: int
) -> Array:
    """(sets, columns): the sum of correlations over lags on both sides, while they stay positive.

    `products` gives them as (sets, columns, lags), for the sets whose sums have not yet ended.
    """
    time = np.ones((len(sets), columns))
    # Each sum's latest term, or 0 once it has ended.
    latest = np.full((len(sets), columns), _SLOW)

    def add(among: Array, lags: range) -> None:
        if len(at := np.flatnonzero(among)):
            values = products(sets[at], lags)
            values *= np.logical_and.accumulate(
                (values > 1e-3) & (latest[at, :, None] > 0), axis=-1
            )
            time[at] += 2 * values.sum(axis=-1)
            latest[at] = values[..., -1] if lags.stop < size else 0

    for start, stop in itertools.pairwise([*(lag for lag in _ROUNDS if lag < size), size]):
        add(latest.max(axis=1, initial=0) > _SLOW, range(start, size))
        add(latest.max(axis=1, initial=0) > 0, range(start, stop))
        if not latest.any():
            break
    return time


def correlation_times(x: Array, y: Array, filled: Array) -> tuple[Array, Array]:
    """(sets, axes): the correlation time of x with the noise in y, and the slowest of any kind.

    If x has one data set, all those of y share it.
    """
    times, cells = np.ones((2, len(y), filled.ndim)), int(filled.sum())
    # The noise is 0 until y is seen to persist along some axis.
    noise, known = np.zeros(y.shape), np.zeros(len(y), bool)
    for axis, size in enumerate(filled.shape):
        of_x = Autocorrelation(x, filled, axis)
        if not (x_lasts := np.broadcast_to(persists(of_x.first, cells), len(y))).any():
            continue
        of_y = Autocorrelation(y, filled, axis)
        both_last = x_lasts & persists(of_y.first, cells)
        if len(new := np.flatnonzero(both_last & ~known)):
            noise[new], known[new] = noise_of(picked(y, new), picked(x, new), filled, axis), True
        of_noise = Autocorrelation(noise, filled, axis)
        all_last = both_last & persists(of_noise.first, cells)
        products = functools.partial(_with_x, of_x, of_y, of_noise, all_last)
        times[:, x_lasts, axis] = correlation_time(products, np.flatnonzero(x_lasts), 2, size).T
    return times[0], times.max(axis=0)


def _with_x(
    of_x: Autocorrelation,
    of_y: Autocorrelation,
    of_noise: Autocorrelation,
    noise_lasts: Array,
    sets: Array,
    lags: range,
) -> Array:
    """(sets, 2, lags): the autocorrelation of x times the noise's, and times the slowest one."""
    # Where only some features persist, those decide.
    x = of_x.mean(sets, lags, picked(of_x.squares * of_x.first**2, sets))
    noise = of_noise.mean(sets, lags) * noise_lasts[sets, None, None]
    # A resample must also keep the dependence of x alone.
    return np.asarray(x * np.hstack([noise, np.maximum(x, of_y.mean(sets, lags))]))


def unbiased(time: Array, cells: float) -> Array:
    """A correlation time, with what its estimate loses when there are few such times in the data.

    The slowest variation goes into the mean, and so is missing from the autocorrelations.
    """
    return np.asarray(1 + (time - 1) * (1 + _LOST_TIMES * time / cells))


def noise_of(y: Array, x: Array, filled: Array, axis: int) -> Array:
    """What a line on the leading principal components of x leaves of y, on a grid of cells.

    Plain least squares would take slow noise for signal, since slow predictors can mimic it. So
    the line is fitted to differences between neighbours, with the best share of each taken from the
    next (Hildreth and Lu 1960), and slopes that chance could give are left out. x may be shared.
    """
    features, width = x.shape[-1], x.shape[-1] + y.shape[-1]
    count = min(_COMPONENTS, features, int(filled.sum()) // _CELLS_EACH)
    place, order = np.arange(filled.size).reshape(filled.shape), (axis, 0)
    present, place = np.moveaxis(filled, *order), np.moveaxis(place, *order)
    paired = present[1:] & present[:-1]
    pairs = int(paired.sum())
    if not count or pairs <= count + 1:
        return y
    both = np.empty((len(y), width, filled.size))
    both[:, :features] = x.reshape(len(x), filled.size, -1).mT
    both[:, features:] = y.reshape(len(y), filled.size, -1).mT
    gram = both @ both.mT
    # This takes x to its components, and leaves y as it is.
    turn = np.zeros((len(y), width, count + y.shape[-1]))
    axes = np.linalg.eigh(gram[: len(x), :features, :features])[1][..., -count:]
    turn[:, :features, :count], turn[:, features:, count:] = axes, np.eye(y.shape[-1])
    terms = turn.mT @ _pair_products(both, gram, place[1:][paired], place[:-1][paired]) @ turn
    slopes = _clear_slopes(_of_differences(terms, count), count, pairs)
    noise = both[:, features:] - (axes @ slopes).mT @ both[:, :features]
    # An exact fit leaves only rounding, which may well be smooth.
    noise *= np.vecdot(noise, noise).mean(axis=1)[:, None, None] > 1e-12 * filled.size
    return np.asarray(noise.mT.reshape(y.shape))


def _pair_products(values: Array, gram: Array, now: Array, before: Array) -> Array:
    """Centred sums of products over pairs of cells: of the later, across both ways, of the earlier.

    The values are (sets, columns, cells), and `gram` has their products over all the cells.
    """

    def side(cells: Array) -> tuple[Array, Array, Array]:
        """Their values, their sums over the root of their number, and their centred products."""
        run = cells[0] + np.arange(len(cells))
        own = values[..., run[0] : run[-1] + 1] if (cells == run).all() else values.take(cells, -1)
        sums = own @ np.full((len(cells), 1), len(cells) ** -0.5)
        # Few cells lack a neighbour, so it is quicker to take those away.
        spare = np.concatenate([np.delete(values, cells, axis=-1), sums], axis=-1)
        return own, sums, gram - spare @ spare.mT

    (later, later_sums, of_later), (earlier, earlier_sums, of_earlier) = side(now), side(before)
    cross = later @ earlier.mT - later_sums * earlier_sums.mT
    return np.stack([of_later, cross + cross.mT, of_earlier])


def _of_differences(terms: Array, count: int) -> Array:
    """From `_pair_products`, those of each later cell less each persistence times the earlier."""
    # Components past the rank of x hold only rounding.
    own = np.arange(count)
    terms[..., own, own] += 1e-14 * terms[..., own, own].sum(axis=-1, keepdims=True)
    terms[0][..., own, own] += 1e-100
    return np.tensordot((-_PERSISTENCES[:, None]) ** np.arange(3), terms, 1)


def _clear_slopes(sums: Array, count: int, pairs: int) -> Array:
    """Those of the later columns on the first `count`, from (persistences, sets) sums of products.

    Each round judges the slopes at the persistence of what the clear ones leave so far.
    """
    xx, xy = sums[..., :count, :count], sums[..., :count, count:]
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
