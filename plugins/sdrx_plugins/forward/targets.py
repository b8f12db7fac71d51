"""What a forward method regresses on x: y itself, or functions that describe its distribution."""

from __future__ import annotations

import functools
from collections.abc import Callable

import numpy as np

from sdrx.plugin import Array, Block, Problem, Rows

SUBSPACES = ("mean", "central")


def working_responses(
    problem: Problem, subspace: str, cosines: int = 4, tails: bool = False
) -> Callable[[Array], Array]:
    """A function of `block.y` that pickles and gives centred columns, one row for each row.

    Classes give their indicators, whose means are the whole distribution. For the "mean"
    subspace, numbers give the standardised responses. For the "central" one they give
    cos(pi k r) / sqrt(k), k = 1, ..., `cosines`, for each response's mid-rank r, and the products
    of neighbouring responses' first cosines, which see their dependence. Indicators and cosines
    have a total variance of about one. Cosines are flat at the extreme ranks, so `tails` adds the
    logit of r and its size, which tell those apart.
    """
    if subspace == "mean" or problem.response.n_classes:
        return problem.standard_y()
    ranks, grid = problem.response.ranks(), problem.response.grid()
    varying = np.flatnonzero(grid[0] < grid[-1])
    # The ends of the grid stand for half as many rows as its other points.
    weight = np.r_[0.5, np.ones(len(grid) - 2), 0.5]
    waves = _waves(ranks(grid)[:, varying], cosines, tails)
    mean = np.average(waves, axis=0, weights=weight)
    variance = np.average((waves - mean) ** 2, axis=0, weights=weight).sum(axis=0)
    scale = 1 / np.sqrt(variance * len(varying))
    return functools.partial(_cosines, ranks, varying, cosines, tails, mean, scale)


def tamed(responses: Callable[[Array], Array], sample: Block) -> Callable[[Array], Array]:
    """Standardised responses in which the mean replaces a few wild values, that would decide."""
    y = responses(sample.y)
    low, high = Rows(x=sample.x, y=y, w=sample.w).tame_range()
    weights = sample.w[:, None] * ((low <= y) & (y <= high))
    mean = np.average(y, axis=0, weights=weights)
    spread = np.sqrt(np.average((y - mean) ** 2, axis=0, weights=weights))
    # Rows outside the sample may rightly go further than those in it, but wild ones go further yet.
    varies = high > low
    reach = np.where(varies, 2 * np.maximum(high - mean, mean - low), np.inf)
    return functools.partial(_within, responses, mean, reach, np.where(varies, spread, 1))


def _within(
    responses: Callable[[Array], Array], mean: Array, reach: Array, scale: Array, y: Array
) -> Array:
    centred = responses(y) - mean
    return np.asarray(np.where(np.abs(centred) > reach, 0, centred) / scale)


def _waves(ranks: Array, count: int, tails: bool) -> Array:
    """(rows, functions, responses). The cosines follow Chebyshev's recurrence."""
    cosines = [np.ones_like(ranks), np.cos(np.pi * ranks)]
    while len(cosines) <= count:
        cosines.append(2 * cosines[1] * cosines[-1] - cosines[-2])
    waves = [cosines[k] / np.sqrt(k) for k in range(1, count + 1)]
    if tails:
        inner = ranks.clip(0.002, 0.998)
        logit = np.log(inner / (1 - inner))
        waves += [logit / 6, 0.45 * np.abs(logit)]
    return np.stack(waves, axis=1)


def _cosines(
    ranks: Callable[[Array], Array],
    varying: Array,
    count: int,
    tails: bool,
    mean: Array,
    scale: Array,
    y: Array,
) -> Array:
    waves = (_waves(ranks(y)[:, varying], count, tails) - mean) * scale
    products = waves[:, 0, 1:] * waves[:, 0, :-1] * np.sqrt(len(varying))
    return np.hstack([waves.reshape(len(y), mean.size), products])
