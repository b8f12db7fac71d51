"""Tells a few wild values from a tail that is merely long.

In a power tail, the i-th gap between the logs of the largest values, times i, is exponential with
the same mean for every i, and lighter tails have smaller gaps at the top. So the gaps further down
say how large one at the top may be. "A few" is up to the cube root of the number of rows.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from sdrx.numerics import Array

# A gap sets values apart if it is this many times the mean gap, a chance of about 1 in 1,000.
_SURPRISE = 7.0
# The mean gap of the longest tail that has a variance. No wider one is believed.
_WIDEST_GAP = 0.5
# They must also be this many times the rest, since values on a lattice have no gaps to go by.
_LEAST_RATIO = 3.0
# At the steep end of a curve, a genuine value may be this many times what the others foretell.
_OVERSHOOT = 10.0


def dominant_values(y: Array) -> Array:
    """Which of y, (rows, columns), could decide a least-squares fit alone. They may be genuine."""
    return _in_each_column(y, y - np.median(y, axis=0), _outweighing)


def wild_values(x: Array, y: Array, fitted: Array | None = None) -> Array:
    """Which of y, (rows, columns), lie far beyond the rest, or far from a fit that was not misled.

    Values that x explains are not wild: those whose neighbours are like them, and those which only
    overshoot where the fit itself is most extreme.
    """
    median = np.median(y, axis=0)
    wild = _in_each_column(y, y - median, _set_apart)
    if fitted is not None:
        astray = _in_each_column(y, y - fitted, _set_apart)
        if astray.any():
            few = _few(len(y))
            low, high = np.partition(fitted, [few - 1, -few], axis=0)[[few - 1, -few]]
            extreme = np.where(y > fitted, fitted > high, fitted < low)
            foreseen = np.abs(y - fitted) < _OVERSHOOT * np.abs(fitted - median)
            wild |= astray & ~(extreme & foreseen)
    for j in np.flatnonzero(wild.any(axis=0)):
        wild[:, j] &= not _together(x, np.flatnonzero(wild[:, j]))
    return wild


def range_without(values: Array, wild: Array) -> tuple[Array, Array]:
    """The least and the greatest of each column's other values."""
    tame = np.where(wild, np.nan, values)
    return np.nanmin(tame, axis=0), np.nanmax(tame, axis=0)


def _few(rows: int) -> int:
    return int(np.ceil(np.cbrt(rows)))


def _in_each_column(y: Array, deviations: Array, count: Callable[[Array, int], int]) -> Array:
    """Marks the largest deviations: so many as `count` says, given their sizes in falling order.

    A column of rare events has none: one with two values, or constant but for a few.
    """
    few, marked = _few(len(y)), np.zeros(y.shape, bool)
    for j, sizes in enumerate(np.abs(deviations).T):
        falling = np.sort(sizes[sizes > 0])[::-1]
        if len(falling) >= 8 and (found := count(falling, few)):
            events = y[y[:, j] != np.median(y[:, j]), j]
            if len(events) > few and np.ptp(events) > 0:
                marked[:, j] = sizes >= falling[found - 1]
    return marked


def _outweighing(falling: Array, few: int) -> int:
    """How many sizes have a square of over half the sum of all the smaller ones' squares."""
    below = np.cumsum(falling[::-1] ** 2)[-2::-1][:few]
    return int(np.flatnonzero(falling[: len(below)] ** 2 > below / 2).max(initial=-1)) + 1


def _set_apart(falling: Array, few: int) -> int:
    """How many sizes lie above a surprising gap."""
    gaps = -np.diff(np.log(falling[: min(6 * few, len(falling) // 2) + 1]))
    scaled = gaps * np.arange(1, len(gaps) + 1)
    for k in range(min(few, len(gaps) // 2), 0, -1):
        usual = min(scaled[k:].mean(), _WIDEST_GAP)
        if gaps[k - 1] > np.log(_LEAST_RATIO) and scaled[k - 1] > _SURPRISE * usual:
            return k
    return 0


def _together(x: Array, rows: Array) -> bool:
    """Whether most of these rows have another of them as their nearest neighbour, copies aside."""
    scale, paired = np.maximum(x.std(axis=0), 1e-300), 0
    for row in rows:
        distance = np.square((x - x[row]) / scale).sum(axis=1)
        paired += np.where(distance > 0, distance, np.inf).argmin() in rows
    return paired > len(rows) / 2
