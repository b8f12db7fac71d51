"""Simulated data with a known dimension, for the tests and the benchmark."""

import numpy as np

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
