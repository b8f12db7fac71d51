"""How much to regularise: the ridge, or the number of principal components to keep."""

from __future__ import annotations

import numpy as np

from sdrx.numerics import Array
from sdrx.numerics.linalg import EPS, inverse_root
from sdrx.pipeline.options import SAMPLES_PER_FEATURE, Options
from sdrx.pipeline.solve import check_response
from sdrx.plugin import Method, Problem, Slices
from sdrx.plugin.needs import RESPONSES


def regularization(
    problem: Problem, values: Array, vectors: Array | None, method: Method, options: Options
) -> tuple[int, float]:
    """How many of the descending eigenvalues of x to keep, and the ridge to add to them."""
    n, p = problem.n, problem.n_features
    if options.max_rank is not None or options.ridge is not None:
        return min(len(values), options.max_rank or len(values)), float(options.ridge or 0)
    if not options.regularizes(method, n, p):
        return len(values), 0.0
    # Regularisation fades out towards the sample size at which the default ends.
    fade, relative = 1 - n / (SAMPLES_PER_FEATURE * p), values * p / problem.total_variance
    if method.traits.shrinks or not method.traits.reducible:
        signal = _signal(problem) if vectors is None else vectors.T @ _signal(problem)
        ridges = p / n * fade * 2 ** np.linspace(-2, 3, 21)
        return len(values), _likeliest_ridge(ridges, relative, (signal**2).sum(axis=1) / values, n)
    keep = min(int(np.sum(relative > p / n * fade**2)), int(n / 4))
    return min(len(values), max(keep, options.at_least)), 0.0


def _likeliest_ridge(ridges: Array, values: Array, explained: Array, n: float) -> float:
    """Twice the ridge with which a linear model of y has the greatest marginal likelihood.

    Twice, because the scores are then rescaled to fit y, which undoes part of the shrinkage.
    """
    ratios = 2 * values / ridges[:, None]
    unexplained = np.maximum(1 - ratios / (1 + ratios) @ explained, EPS)
    return float(ridges[np.argmin((n - 1) * np.log(unexplained) + np.log1p(ratios).sum(axis=1))])


def _signal(problem: Problem) -> Array:
    """The covariance of x with y, whitened to a total variance of 1."""
    if not problem.response.size:
        return np.zeros((problem.p, 1))
    check_response(problem)
    if problem.response.n_classes:
        factor = problem.moments(Slices()).factor
        return np.asarray(factor / np.sqrt(factor.shape[1] - 1))
    y = problem.moments(RESPONSES)
    factor = y.cross @ inverse_root(y.covariance)
    return np.asarray(factor / np.sqrt(factor.shape[1]))
