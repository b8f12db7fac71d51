"""Simulated data with a known dimension, for the tests and the benchmark."""

import numpy as np
import xarray as xr
from scipy.ndimage import gaussian_filter

#: Each link's dimension, and y from the two true scores and standard normal noise.
LINKS = {
    "noise": (0, lambda u, v, e: e),
    "linear": (1, lambda u, v, e: u + 0.5 * e),
    "square": (1, lambda u, v, e: u**2 + 0.5 * e),
    "ratio": (2, lambda u, v, e: u / (0.5 + (v + 1.5) ** 2) + 0.2 * e),
    "product": (2, lambda u, v, e: u * v + 0.3 * e),
    "mixed": (2, lambda u, v, e: u**2 + v + 0.3 * e),
}


def draw(link, seed, *, n=800, p=6, tails=None):
    """x and y. The scores are in the first four features. `tails` gives multivariate t."""
    rng = np.random.default_rng([seed, list(LINKS).index(link)])
    z = rng.standard_normal((n, p))
    if tails:
        z /= np.sqrt(rng.chisquare(tails, (n, 1)) / (tails - 2))
    u, v = (z[:, 0] + z[:, 1]) / np.sqrt(2), (z[:, 2] - z[:, 3]) / np.sqrt(2)
    return z * np.arange(1, p + 1) + 10, LINKS[link][1](u, v, rng.standard_normal(n))


def persistent(rng, shape, rho=0.9):
    """Independent first-order autoregressions down the first axis, with unit variance."""
    values = rng.standard_normal(shape)
    for t in range(1, len(values)):
        values[t] = rho * values[t - 1] + np.sqrt(1 - rho**2) * values[t]
    return values


def unrelated(kind, seed, *, p=5, rho=0.9):
    """x, a y that is independent of it, and the sample dimensions. No label shows a dependence."""
    rng = np.random.default_rng([seed, len(kind)])
    if kind == "members":
        x = rng.standard_normal((30, 1, p)) + 0.2 * rng.standard_normal((30, 8, p))
        dims, y = ["case", "member"], xr.DataArray(rng.standard_normal(30), dims="case")
        return xr.DataArray(x, dims=[*dims, "band"]), y, dims
    if kind == "map":
        values = gaussian_filter(rng.standard_normal((36, 36, p + 1)), (2.5, 2.5, 0))
    elif kind == "series":
        values = persistent(rng, (400, p + 1), rho)
    else:
        values = rng.standard_normal((200, p + 1))
        values = np.exp(values) if kind == "skewed" else values
    dims = ["row", "column"][: values.ndim - 1]
    values = xr.DataArray(values / values.std(), dims=[*dims, "band"])
    return values[..., :p], values[..., p], dims
