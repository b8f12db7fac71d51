"""Numbers that by convention stand for a missing value, such as -999 or 1e20, but are undeclared.

The pass that reads the data has each column's extremes. One that is such a code, and seems far
from the rest of its block, makes the column a suspect. Only suspects are read again and judged.
"""

from __future__ import annotations

import functools
from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from sdrx.data.labels import Labels
from sdrx.data.rows import Block
from sdrx.data.table import CellError, Table
from sdrx.numerics import Array
from sdrx.numerics.extremes import extremes

_NINES = [(10**digits - 1) * 10.0**power for digits in range(2, 10) for power in range(-4, 36)]
#: The magnitudes of the codes, ascending.
_CODES = np.unique(
    [
        *(v for v in _NINES if v > 9.98 and (v > 1e8 or round(v, 5) % 10)),
        *10.0 ** np.arange(10, 39),
        *(2.0**bits - less for bits in (15, 16, 31, 32, 63) for less in (0, 1)),
        *(7777, 8888, 9998, 9.969209968386869e36, np.finfo(np.float32).max),
    ]
)
# A code is far if it is so many times as far from the mean of the rest as any of the rest is.
_FAR = 3
# It must also be this unlikely that the longest of natural tails ends on it, in any feature.
_CHANCE = 0.01
# The steps to which measurements are rounded. The last stands for none.
_ROUNDINGS = np.array([1, 0.1, 0.01, 1e-6])
# Most rows of counts or of percentages are near the least, and 99 is then a natural extreme.
_PILED = 0.15
_SAMPLED_ROWS = (32, 1024)


def is_code(values: Array) -> Array:
    """Which values are conventional codes, to single precision."""
    size = np.abs(values, dtype=np.float64)
    if not (size > _CODES[0] - 1).any():
        return np.zeros(size.shape, bool)
    below, above = (np.searchsorted(_CODES, size * factor) for factor in (1 - 1e-7, 1 + 1e-7))
    # A thousand is within that precision of 999.9999, but is a natural number to find.
    is_round = (size <= 1e7) & (size == np.round(size, -1))
    return np.asarray((below < above) & ~is_round)


def suspects(values: Array, bounds: Array | None = None) -> Array:
    """The columns of a block that may hold a code, given their least and greatest values."""
    bounds = extremes(values) if bounds is None else bounds
    if np.isnan(bounds).any():
        bounds = np.stack([np.fmin.reduce(values, axis=0), np.fmax.reduce(values, axis=0)])
    coded = is_code(bounds)
    columns = np.flatnonzero(coded[0] | coded[1])
    # A few rows clear most columns, such as ages that reach 99.
    for count in (*_SAMPLED_ROWS, len(values)):
        if len(columns):
            rest = _Rest.of(values[:: max(1, len(values) // count), columns])
            columns = columns[(rest.count == 0) | rest.far(bounds[:, columns]).any(axis=0)]
    return columns


def refuse_codes(labels: Labels, table: Table, x: Collection[int], y: Collection[int]) -> None:
    """Judge these suspect features and responses on all the rows, whichever a refit is using."""
    x = [i for i in x if labels.feature_weight is None or labels.feature_weight[i] > 0]
    if not len(x) + len(y) or table.maps or table.numbers is not None:
        return
    features, responses = np.array(sorted(x), np.intp), np.array(sorted(y), np.intp)
    table = replace(table if len(x) else table.without_x(), factors=())
    rest, blocks = table.reduce(functools.partial(_tally, features, responses))
    ends, rows, counts, roundings = map(np.stack, zip(*blocks, strict=True))
    bounds = np.stack([ends[:, 0].min(axis=0), ends[:, 1].max(axis=0)])
    times = counts.sum(axis=0, where=ends == bounds)
    chance = rest.chance(bounds, roundings.min(axis=0)) ** times
    far = rest.far(bounds) & (labels.x.size * chance < _CHANCE)
    if not far.any():
        return
    column, side = np.argwhere(far.T)[0]
    code = bounds[side, column]
    row = rows[ends[:, side, column] == code, side, column].min()
    feature = int(features[column]) if column < len(features) else None
    who = "x" if feature is not None else "y"
    if feature is None and labels.y is not None and labels.y.cells > 1:
        who = f"y ({labels.y.place(int(responses[column - len(features)]))})"
    way_out = (
        f"The other values lie between {rest.low[column]:.6g} and {rest.high[column]:.6g}, so this "
        "looks like a code for missing. Replace it with NaN, or declare it as the variable's "
        "missing_value. If it is a real value, change that variable's units or origin."
    )
    raise CellError(f"{who} is {code:.7g}", int(row), feature, way_out)


@dataclass(frozen=True, kw_only=True)
class _Rest:
    """Each column's values that are not codes."""

    count: Array
    total: Array
    low: Array
    high: Array

    @classmethod
    def of(cls, values: Array) -> _Rest:
        values = values.astype(np.float64)
        ordinary = ~is_code(values) & np.isfinite(values)
        return cls(
            count=ordinary.sum(axis=0),
            total=values.sum(axis=0, where=ordinary),
            low=values.min(axis=0, where=ordinary, initial=np.inf),
            high=values.max(axis=0, where=ordinary, initial=-np.inf),
        )

    def __add__(self, other: _Rest) -> _Rest:
        return _Rest(
            count=self.count + other.count,
            total=self.total + other.total,
            low=np.minimum(self.low, other.low),
            high=np.maximum(self.high, other.high),
        )

    def far(self, bounds: Array) -> Array:
        """Which of each column's two extremes are codes far from these, or alone in their sign."""
        distance, reach = self._from_mean(bounds)
        piled = (bounds > 0) & (bounds < 100) & (reach[0] <= _PILED * (self.high - self.low))
        return np.asarray(
            is_code(bounds) & ((distance > _FAR * reach) & ~piled | self._alone(bounds))
        )

    @np.errstate(divide="ignore", invalid="ignore", over="ignore")
    def chance(self, bounds: Array, rounding: Array) -> Array:
        """How likely a tail that falls off as 1 / x is to go from these to just that extreme."""
        distance, reach = self._from_mean(bounds)
        chance = np.maximum(reach, rounding) * rounding / distance**2
        # Both signs would have shown among so many values.
        return np.asarray(np.where(self._alone(bounds), 0.5**self.count, 1) * np.minimum(chance, 1))

    def _alone(self, bounds: Array) -> Array:
        return np.asarray((bounds < 0) & (self.low >= 0) & (self.count > 0))

    @np.errstate(invalid="ignore")
    def _from_mean(self, bounds: Array) -> tuple[Array, Array]:
        """How far the extremes are from the mean of these, and how far these reach each way."""
        mean = self.total / self.count
        return np.abs(bounds - mean), np.abs(np.stack([self.low, self.high]) - mean)


def _tally(features: Array, responses: Array, block: Block) -> tuple[_Rest, list[Any]]:
    """The rest of the suspects; their extremes, each one's first row and count; their rounding."""
    values = np.hstack([block.x[:, features], block.y[:, responses]], dtype=np.float64)
    known = ~np.isnan(values)
    low, high = np.where(known, values, np.inf), np.where(known, values, -np.inf)
    ends = np.stack([low.min(axis=0), high.max(axis=0)])
    at, plain = values == ends[:, None], np.where(known & ~is_code(values), values, 0)
    finer = sum(
        ~np.isclose(plain / step, np.rint(plain / step), 1e-7, 0).all(axis=0)
        for step in _ROUNDINGS[:-1]
    )
    found = ends, block.row[at.argmax(axis=1)], at.sum(axis=1), _ROUNDINGS[finer]
    return _Rest.of(values), [found]
