"""Gradient-based kernel dimension reduction."""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from sdrx.plugin import (
    Array,
    Block,
    Estimate,
    Method,
    Problem,
    RidgePath,
    Rows,
    Surface,
    Traits,
)
from sdrx_plugins.forward.targets import working_responses
from sdrx_plugins.kernel.landmarks import Stream, median_distance, of_y, scatter_of
from sdrx_plugins.kernel.ridges import likeliest_ridge

_RIDGES = np.geomspace(1e-3, 1e2, 101)


@dataclass(frozen=True, kw_only=True)
class GKDR(Method):
    """Gradient-based KDR (Fukumizu and Leng 2014): the gradients of a kernel regression.

    It needs no search. The Gaussian kernel has the median distance as its bandwidth, and the ridge
    is chosen by marginal likelihood.
    """

    name = "gkdr"
    traits = Traits(classes=True, several=True, nested=True)

    def fit(self, problem: Problem) -> Estimate:
        stream = Stream.of(problem, of_y(working_responses(problem, "central", tails=True)))
        # Where it is affordable, several landmarks for each term of a quadratic in x.
        landmarks = problem.sample(int(np.clip(2 * problem.p * (problem.p + 3), 200, 1000))).x
        bandwidth = median_distance(landmarks)
        surface = regression(stream, landmarks, np.eye(problem.p) / bandwidth)
        energy = problem.reduce(functools.partial(_energy, stream.prepare, surface))
        details = {"bandwidth": bandwidth, "kernel_ridge": surface.ridge}
        return Estimate.from_matrix(energy / (problem.n * bandwidth**2), details=details)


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
