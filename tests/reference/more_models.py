"""More models with a known subspace, with the predictors and noise that real data has.

`draw(name, seed)` gives `(X, y, B)`, as in `models.py`. The directions are dense and random.
"""

import zlib

import numpy as np


def _index(rng, X, d):
    """A random basis, and the standardised scores on it."""
    B = np.linalg.qr(rng.standard_normal((X.shape[1], d)))[0]
    z = X @ B
    return ((z - z.mean(0)) / z.std(0)).T, B


def skewed(rng, n=400, p=10):
    """Gamma predictors and a saturating link."""
    X = rng.gamma(2.0, size=(n, p))
    z, B = _index(rng, X, 2)
    return X, 2 * np.tanh(z[0]) + z[1] ** 2 / 2 + 0.5 * rng.standard_normal(n), B


def mixed(rng, n=400, p=12):
    """Indicators, counts and correlated numbers as predictors."""
    X = rng.standard_normal((n, p)) + 0.7 * rng.standard_normal((n, 1))
    X[:, :3] = X[:, :3] > 0.5
    X[:, 3:5] = rng.poisson(1.5, (n, 2))
    z, B = _index(rng, X, 2)
    return X, z[0] + np.sin(1.5 * z[1]) + 0.4 * rng.standard_normal(n), B


def heavy_predictors(rng, n=400, p=10):
    """Multivariate t(4) predictors."""
    X = rng.standard_normal((n, p)) / np.sqrt(rng.chisquare(4, (n, 1)) / 4)
    z, B = _index(rng, X, 2)
    return X, 2 * np.log1p(z[0] ** 2) + z[1] + 0.4 * rng.standard_normal(n), B


def cauchy_noise(rng, n=400, p=10):
    """Noise without a mean."""
    X = rng.standard_normal((n, p))
    z, B = _index(rng, X, 2)
    return X, z[0] * z[1] + z[0] + 0.3 * rng.standard_cauchy(n), B


def lognormal(rng, n=400, p=10):
    """A positive response with multiplicative noise."""
    X = rng.standard_normal((n, p))
    z, B = _index(rng, X, 2)
    return X, np.exp(z[0] + np.abs(z[1]) + 0.4 * rng.standard_normal(n)), B


def zero_inflated(rng, n=400, p=10):
    """One direction decides whether y is zero, as about 60% are, and another its size."""
    X = rng.standard_normal((n, p))
    z, B = _index(rng, X, 2)
    size = np.exp(0.7 * z[1] + 0.3 * rng.standard_normal(n))
    return X, size * (z[0] + 0.5 * rng.standard_normal(n) > 0.3), B


def counts(rng, n=400, p=10):
    """Poisson counts, mostly under five."""
    X = rng.standard_normal((n, p))
    z, B = _index(rng, X, 2)
    return X, rng.poisson(np.exp(0.6 * z[0] + np.cos(1.5 * z[1]))).astype(float), B


def ripple(rng, n=300, p=8):
    """A link that turns several times."""
    X = rng.uniform(-1, 1, (n, p))
    z, B = _index(rng, X, 1)
    return X, np.sin(3 * z[0]) + 0.3 * rng.standard_normal(n), B


def two_spreads(rng, n=500, p=8):
    """Two directions in the spread, and none in the mean."""
    X = rng.standard_normal((n, p))
    z, B = _index(rng, X, 2)
    return X, np.exp(0.6 * z[0]) * np.sqrt(0.1 + z[1] ** 2) * rng.standard_normal(n), B


def skewed_noise(rng, n=300, p=15):
    """A weak, nearly linear trend under exponential noise."""
    X = rng.standard_normal((n, p))
    z, B = _index(rng, X, 1)
    return X, 0.7 * z[0] + 0.1 * z[0] ** 2 + rng.exponential(size=n), B


MODELS = {
    model.__name__: model
    for model in (
        skewed,
        mixed,
        heavy_predictors,
        cauchy_noise,
        lognormal,
        zero_inflated,
        counts,
        ripple,
        two_spreads,
        skewed_noise,
    )
}


def draw(name, seed, **size):
    """One data set; `n=` and `p=` override the model's usual size."""
    return MODELS[name](np.random.default_rng([zlib.crc32(name.encode()), seed]), **size)
