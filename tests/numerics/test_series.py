"""Correlation times, against sums over every pair of cells."""

import numpy as np
import pytest
from scipy.signal import lfilter

from sdrx.numerics.series import Autocorrelation, correlation_time


def by_every_pair(values, filled):
    """(lags, columns), along the first axis of a grid."""
    size, found = len(values), []
    for lag in range(1, size):
        pairs = max(1, (filled[lag:] & filled[:-lag]).sum())
        products = (values[lag:] * values[:-lag]).sum(axis=(0, 1))
        found.append(products / (values**2).sum(axis=(0, 1)) * np.sqrt(filled.sum() / pairs))
    return np.array(found)


@pytest.mark.parametrize("size", [2, 30, 49, 400])
@pytest.mark.parametrize(("lines", "empty"), [(1, 0), (1, 0.2), (3, 0.2)])
def test_sums_end_where_they_would_with_every_lag(size, lines, empty):
    rng = np.random.default_rng(size)
    noise = rng.standard_normal((5, size, lines, 2))
    slow = [
        lfilter([1], [1, -a], own, axis=0)
        for a, own in zip((0, 0.6, 0.9, 0.97, 1), noise, strict=True)
    ]
    filled = rng.random((size, lines)) >= empty
    filled[:2] = True
    values = np.array(slow) * filled[..., None]
    every = np.array([by_every_pair(own, filled) for own in values])
    grid = (values, filled) if lines > 1 else (values[:, :, 0], filled[:, 0])
    found = Autocorrelation(*grid, axis=0)
    for products, lags in (found.each, every), (found.mean, every.mean(axis=2, keepdims=True)):
        wanted = 1 + 2 * (lags * np.cumprod(lags > 1e-3, axis=1)).sum(axis=1)
        time = correlation_time(products, np.arange(5), lags.shape[2], size)
        np.testing.assert_allclose(time, wanted)
