"""Gradient-based kernel dimension reduction."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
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
    landmark_kernel,
    landmark_products,
    landmark_scatter,
    landmark_tiles,
    without_wild_rows,
)
from sdrx_plugins.forward.large import search_rows
from sdrx_plugins.forward.sharpening import sharpened
from sdrx_plugins.forward.targets import working_responses
from sdrx_plugins.kernel.landmarks import Stream, median_distance, of_y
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
        sample = stream.prepare(Refined.rows_of(problem)[: search_rows(problem)])
        bandwidth = median_distance(sample.x[:count])
        surface = _regression(stream, sample, sample.x[:count], np.eye(problem.p) / bandwidth)
        matrix = surface.energy(sample) / (sample.w.sum() * bandwidth**2)
        details = {"bandwidth": bandwidth, "kernel_ridge": surface.ridge}
        found = Estimate.from_matrix(matrix, details=details)
        # The landmarks are too few to follow the link in all of x as closely as large data could.
        return sharpened(problem, found) if problem.n_rows > search_rows(problem) else found


def _regression(stream: Stream, sample: Rows, landmarks: Array, matrix: Array) -> Surface:
    """The ridge regression on the sample, and from there one Newton step to that on all the rows.

    The step takes a pass, which is linear in the landmarks. Their scatter would be quadratic.
    """
    problem, centres, m = stream.problem, landmarks @ matrix, len(landmarks)
    mean, scatter = landmark_scatter(landmark_products(landmark_tiles(centres, matrix, sample)), m)
    path, total = RidgePath.of(centres, scatter[:m, :m], scatter[:m, m:]), scatter[m:, m:].trace()
    ridge = likeliest_ridge(path, _RIDGES, total, sample.w.sum())

    def surface_with(coefficients: Array) -> Surface:
        intercept = mean[m:] - mean[:m] @ coefficients
        return Surface(
            matrix=matrix,
            centres=centres,
            coefficients=coefficients,
            intercept=intercept,
            ridge=ridge,
        )

    first = surface_with(path.coefficients(ridge))
    if len(sample.w) == problem.n_rows:
        return first
    sums = problem.reduce(functools.partial(_residual_products, stream.prepare, first))
    score = sums[:m] - np.outer(mean[:m], sums[-1])
    score -= ridge * landmark_kernel(centres) @ first.coefficients
    curvature = path.values * (problem.usual_n / sample.w.sum())
    step = replace(path, values=curvature, cross=path.vectors.T @ score).coefficients(ridge)
    return surface_with(first.coefficients + step)


def _residual_products(prepare: Callable[[Block], Rows], surface: Surface, block: Block) -> Array:
    """The weighted sums of the features, the responses and 1, times the residuals."""
    identity = np.eye(len(surface.intercept))
    to_residuals = np.vstack([-surface.coefficients, identity, -surface.intercept])
    tiles = landmark_tiles(surface.centres, surface.matrix, prepare(block))
    return np.asarray(sum(design @ (design.T @ to_residuals) for _, _, design in tiles))
