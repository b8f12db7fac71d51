"""Curves of single features, from their ranks among some weighted rows."""

from __future__ import annotations

import numpy as np

from sdrx.numerics import Array
from sdrx.numerics.stages import Curves

# The knots of a feature's rank, and of each of its ramps.
_RANK_KNOTS, _RAMP_KNOTS = 257, 9
# A feature with so few values is left as it is: a line through them is nearly any curve.
_FEW_VALUES = 5


def ranks(x: Array, weight: Array) -> Curves:
    """Each column's mid-rank, from 0 to 1."""
    pieces = [_piece(*_mid_ranks(column, weight), 0, 1, _RANK_KNOTS) for column in x.T]
    knots, values = np.array(pieces).transpose(1, 0, 2)
    return Curves(source=np.arange(x.shape[1]), knots=knots, values=values)


def ramps(x: Array, weight: Array, count: int = 3) -> Curves:
    """For each column, ramps that each rise over one of `count` parts of its rank; and then x."""
    source, pieces = [], []
    for at, column in enumerate(x.T):
        values, middles = _mid_ranks(column, weight)
        for part in range(count if len(values) > _FEW_VALUES else 0):
            knots, heights = _piece(values, middles, part / count, (part + 1) / count, _RAMP_KNOTS)
            source.append(at)
            pieces.append([knots, np.clip(heights * count - part, 0, 1)])
    knots, values = np.reshape(pieces, (-1, 2, _RAMP_KNOTS)).transpose(1, 0, 2)
    return Curves(source=np.array(source, np.intp), knots=knots, values=values, keep_input=True)


def _mid_ranks(column: Array, weight: Array) -> tuple[Array, Array]:
    values, inverse = np.unique(column, return_inverse=True)
    shares = np.bincount(inverse, weight) / weight.sum()
    return values, np.cumsum(shares) - shares / 2


def _piece(values: Array, middles: Array, low: float, high: float, count: int) -> Array:
    """Knots among the values that span these ranks about evenly, and the ranks there."""
    wanted = np.linspace(low, high, count)
    at = np.round(np.interp(wanted, middles, np.arange(len(values)))).astype(np.intp)
    return np.array([values[at], middles[at]])
