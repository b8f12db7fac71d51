"""Student's t for many sample sizes at once."""

from __future__ import annotations

import functools

import numpy as np
from numpy.polynomial import chebyshev
from scipy.special import ndtri, stdtrit

from sdrx.numerics import Array
from sdrx.numerics.calibration import PROBABILITIES

_NORMAL = ndtri(PROBABILITIES)
# From so many degrees of freedom, a series of so many terms gives Student's t to ten digits.
_SERIES_FROM, _SERIES_TERMS = 4, 28


def stretched(quantiles: Array, rows: int, n: Array) -> Array:
    """(sets, probabilities): `quantiles_of` independent rows, as for rows that are worth n."""
    middle = quantiles[:, len(PROBABILITIES) // 2, None]
    ratios = _t_over_normal(n) / _t_over_normal(np.array([rows]))
    return np.maximum.accumulate(middle + (quantiles - middle) * ratios, axis=1)


def _t_over_normal(n: Array) -> Array:
    """How much wider than the normal's are the quantiles, in deviations measured on n values.

    Its logarithm is smooth in 1 / n, and a series in that is far cheaper than inverting t.
    """
    freedom = np.maximum(n - 1, 1)
    angle = np.arccos(2 * _SERIES_FROM / np.maximum(freedom, _SERIES_FROM) - 1)
    found = np.exp(np.cos(angle[:, None] * np.arange(_SERIES_TERMS)) @ _series())
    if (few := freedom < _SERIES_FROM).any():
        found[few] = _exact_ratios(freedom[few])
    return np.asarray(found)


@functools.cache
def _series() -> Array:
    nodes = chebyshev.chebpts1(_SERIES_TERMS)
    values = np.log(_exact_ratios(2 * _SERIES_FROM / (nodes + 1)))
    return np.asarray(chebyshev.chebfit(nodes, values, _SERIES_TERMS - 1))


def _exact_ratios(freedom: Array) -> Array:
    ones = np.ones((len(freedom), len(_NORMAL)))
    exact = stdtrit(freedom[:, None], PROBABILITIES)
    return np.asarray(np.divide(exact, _NORMAL, out=ones, where=np.abs(_NORMAL) > 1e-9))
