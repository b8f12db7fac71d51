"""Gradient-based kernel dimension reduction."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from sdrx.plugin import (
    Array,
    Block,
    Estimate,
    Method,
    Need,
    Problem,
    Refined,
    Response,
    RidgePath,
    Rows,
    Sampled,
    Surface,
    Traits,
    without_wild_rows,
)
from sdrx_plugins.forward.large import search_rows
from sdrx_plugins.forward.sharpening import sharpened
from sdrx_plugins.forward.targets import working_responses
from sdrx_plugins.kernel.landmarks import Stream, median_distance, of_y, scatter_of
from sdrx_plugins.kernel.ridges import likeliest_ridge

_RIDGES = np.geomspace(1e-3, 1e2, 101)


@dataclass(frozen=True, kw_only=True)
class GKDR(Method):
    """Gradient-based KDR (Fukumizu and Leng 2014): the gradients of a kernel regression.

    It needs no search, and its components are nested. The Gaussian kernel has the median distance
    as its bandwidth, on 200 to 1,000 random landmarks, and the ridge is chosen by marginal
    likelihood. It smooths in all the features at once, so it misses wavy links. On large data, a
    regression finishes up to four leading directions.
    """

    name = "gkdr"
    traits = Traits(classes=True, several=True, nested=True)

    def needs(self, response: Response) -> Sequence[Need[Any]]:
        return [Sampled()]

    @without_wild_rows
    def fit(self, problem: Problem) -> Estimate:
        stream = Stream.of(problem, of_y(working_responses(problem, "central", tails=True)))
        # Where it is affordable, several landmarks for each term of a quadratic in x.
        count = int(np.clip(2 * problem.p * (problem.p + 3), 200, 1000))
        landmarks = Refined.rows_of(problem).x[:count]
        bandwidth = median_distance(landmarks)
        surface = regression(stream, landmarks, np.eye(problem.p) / bandwidth)
        energy = problem.reduce(functools.partial(_energy, stream.prepare, surface))
        details = {"bandwidth": bandwidth, "kernel_ridge": surface.ridge}
        found = Estimate.from_matrix(energy / (problem.n * bandwidth**2), details=details)
        # The landmarks are too few to follow the link in all of x as closely as large data could.
        return sharpened(problem, found) if problem.n_rows > search_rows(problem) else found


def regression(stream: Stream, landmarks: Array, matrix: Array) -> Surface:
    """The ridge regression on all the rows, with the likeliest ridge. This is one pass."""
    centres, m = landmarks @ matrix, len(landmarks)
    mean, scatter = scatter_of(stream, centres, matrix)
    path, total = RidgePath.of(centres, scatter[:m, :m], scatter[:m, m:]), scatter[m:, m:].trace()
    ridge = likeliest_ridge(path, _RIDGES, total, stream.problem.n)
    coefficients = path.coefficients(ridge)
    return Surface(
        matrix=matrix,
        centres=centres,
        coefficients=coefficients,
        intercept=mean[m:] - mean[:m] @ coefficients,
        ridge=ridge,
    )


def _energy(prepare: Callable[[Block], Rows], surface: Surface, block: Block) -> Array:
    return surface.energy(prepare(block))
