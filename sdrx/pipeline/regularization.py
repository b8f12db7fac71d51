"""How much to regularise: the ridge, or the number of principal components to keep."""

from __future__ import annotations

import numpy as np

from sdrx.data.projection import Shrinkage
from sdrx.data.table import required
from sdrx.data.ties import copies_among, tie_count
from sdrx.numerics import Array
from sdrx.numerics.linalg import EPS
from sdrx.pipeline.options import SAMPLES_PER_FEATURE, Options
from sdrx.pipeline.solve import check_response
from sdrx.plugin import Method, Problem, Slices
from sdrx.plugin.needs import RESPONSES

# Ridges are tried at these multiples of the one that suits a signal as strong as the noise.
_MULTIPLES = 2.0 ** np.arange(-40, 12.1, 0.25)
# The share of the variance of y that ten slices lose, which is noise to a method that slices.
_SLICING = 0.04
# Rows that seem worth fewer than this have often had a smooth signal taken for their noise.
_FEWEST_COMPONENTS = 20


def distinct_rows(problem: Problem) -> float:
    """How many rows there are to span dimensions: members that share a case count as one."""
    return min(problem.n * problem.blocks.memory, problem.statistics.n)


def shrinkage(
    problem: Problem, values: Array, vectors: Array | None, method: Method, options: Options
) -> Shrinkage:
    """What to do with the descending eigenvalues of x. Without vectors, x is diagonal."""
    n, p, rank = distinct_rows(problem), problem.n_features, len(values)
    if options.held is not None:
        return options.held
    if options.max_rank is not None or options.ridge is not None:
        return Shrinkage(keep=options.max_rank, ridge=float(options.ridge or 0))
    if not options.regularizes(method, n, p):
        return Shrinkage()
    # Regularisation fades out towards the sample size at which the default ends.
    fade, relative = 1 - n / (SAMPLES_PER_FEATURE * p), values * p / problem.total_variance
    explained = (signal_along(problem, vectors)[:rank] ** 2).sum(axis=1) / values
    sliced = any(isinstance(need, Slices) for need in method.needs(problem.response))
    rows = _free_rows(problem, values, explained)
    if sliced and method.traits.shrinks and not problem.response.n_classes:
        explained = (1 - _SLICING) * explained + _SLICING / max(n - 1, rank)
    usual = p / n * fade
    free, spanned = min(n, rows), slice(rows - 1)
    ridge = _likeliest_ridge(usual, relative[spanned], explained[spanned], free)
    if problem.n < n:
        # Smooth features explain smooth noise too. So the ridge falls no lower than it would for
        # as many components as the rows are worth, with what the rest explain taken as noise.
        few = int(min(max(problem.n, _FEWEST_COMPONENTS), free))
        ridge = max(ridge, _likeliest_ridge(usual, relative[:few], explained[:few], few))
    if method.traits.shrinks or not method.traits.reducible:
        return Shrinkage(ridge=ridge)
    above_noise = int(np.sum(relative > p / problem.n * fade**2))
    keep = max(min(above_noise, int(n / 2)), options.at_least)
    # The rest can join as the one direction that the ridge finds among them. A method rescales it
    # to fit y, which is better than leaving it out if that less than doubles it.
    share, rest = (relative / (relative + ridge))[keep:], explained[keep:]
    joins = rest @ share < 2 * (rest @ share**2)
    return Shrinkage(keep=keep, ridge_of_rest=ridge if joins else None)


def _free_rows(problem: Problem, values: Array, explained: Array) -> int:
    """How many rows could show noise. Copies and tied rows are fitted exactly whatever it is."""
    rows, p = max(problem.n_rows, round(problem.statistics.n)), problem.n_features
    if len(values) < rows - 1 and explained.sum() > 1 - np.sqrt(EPS):
        held = problem.drawn if problem.rows_in_hand else None
        if problem.projection.principal is not None:
            held = required(problem.table).gather()
        rows = problem.n_rows - (copies_among(held) if held else 0)
    return rows - tie_count(values, explained, rows=rows, features=p)


def _likeliest_ridge(usual: float, values: Array, explained: Array, n: float) -> float:
    """Twice the most probable ridge for a linear model of y, with a prior centred on the usual one.

    Twice, because the scores are then rescaled to fit y, which undoes part of the shrinkage.
    """
    ratios = 2 * values / (usual * _MULTIPLES[:, None])
    unexplained = max(1 - explained.sum(), EPS) + 1 / (1 + ratios) @ explained
    deviance = (n - 1) * np.log(unexplained) + np.log1p(ratios).sum(axis=1)
    best = np.argmin(deviance + np.abs(np.log(_MULTIPLES)))
    return float(usual * _MULTIPLES[best])


def signal_along(problem: Problem, vectors: Array | None) -> Array:
    """The covariance of x, along any vectors, with y whitened to a total variance of 1."""
    if not problem.response.size:
        return np.zeros((problem.p, 1))
    check_response(problem)
    if problem.response.n_classes:
        factor = problem.moments(Slices()).factor
        factor = factor / np.sqrt(factor.shape[1] - 1)
    else:
        y = problem.moments(RESPONSES)
        factor = y.cross @ problem.response.whitening(y.covariance, problem.standardized)
        factor = factor / np.sqrt(factor.shape[1])
    return np.asarray(factor if vectors is None else vectors.T @ factor)
