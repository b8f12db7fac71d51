"""Supervised principal component analysis."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from sdrx.plugin import (
    Array,
    Estimate,
    FeatureMoments,
    Features,
    Gaussian,
    Method,
    Need,
    Problem,
    Response,
    Responses,
    Traits,
    check_choice,
    inverse_root,
    pivots,
    uniform,
)

# The most landmarks of the Gaussian kernel. One response with light tails needs about a dozen.
_LANDMARKS = 64


@dataclass(frozen=True, kw_only=True)
class SPCA(Method):
    """Supervised PCA (Barshan et al. 2011): the directions that covary most with a kernel on y.

    The matrix is X' J Ky J X / n^2. For classes, Ky is 1 within a class. The Gaussian kernel has
    the median distance as its bandwidth, and is approximated on landmarks at quantiles of y.
    Several responses are standardised.

    Parameters
    ----------
    kernel
        The kernel on numeric y: "gaussian", or "linear", which gives one direction a response.
    """

    name = "spca"
    traits = Traits(
        classes=True, several=True, moments=True, whitens=False, unit_scores=False, nested=True
    )

    kernel: str = "gaussian"

    def __post_init__(self) -> None:
        check_choice("kernel", self.kernel, ("gaussian", "linear"))

    def needs(self, response: Response) -> Sequence[Need[Any]]:
        return [self._features(response)[0]]

    def max_components(self, problem: Problem) -> int:
        need, _ = self._features(problem.response)
        y = problem.moments(need)
        if problem.response.n_classes:
            return int(np.count_nonzero(y.mean)) - 1
        return len(inverse_root(y.covariance).T)

    def fit(self, problem: Problem) -> Estimate:
        need, kernel = self._features(problem.response)
        y = problem.moments(need)
        if kernel is None and problem.response.size > 1:
            # This puts several numeric responses in the same units.
            kernel = np.diag(y.covariance.diagonal())
        return Estimate.from_factor(y.cross if kernel is None else y.cross @ inverse_root(kernel))

    def _features(self, response: Response) -> tuple[Need[FeatureMoments], Array | None]:
        """Features of y, and the kernel among their landmarks if they are Gaussian."""
        if response.n_classes or self.kernel == "linear":
            return Responses(), None
        grid = response.grid()
        grid = grid[:, varying := np.flatnonzero(grid[-1] > grid[0])]
        if not len(varying):
            return Responses(), None
        # The least and greatest values stand for less than a step each, and may be wild.
        centre, spread = grid[len(grid) // 2], grid[1:-1].std(axis=0)
        spread = np.where(grid[-2] > grid[1], spread, grid.std(axis=0))
        points = _mixed((grid - centre) / spread)
        squares = np.sum([(column[:, None] - column) ** 2 for column in points.T], axis=0)
        bandwidth = np.sqrt(np.median(squares[np.triu(squares) > 0]))
        kernel = np.exp(np.maximum(squares / (-2 * bandwidth**2), -300))
        chosen = pivots(kernel, _LANDMARKS)
        stage = Gaussian(points[chosen] / bandwidth)
        function = functools.partial(_gaussian, stage, varying, centre, spread * bandwidth)
        return Features("gaussian", function), kernel[np.ix_(chosen, chosen)]


def _mixed(quantiles: Array) -> Array:
    """Each response's quantiles in an order of its own, so that the rows fill the space."""
    orders = [np.argsort(uniform(np.arange(len(quantiles)), j)) for j in range(quantiles.shape[1])]
    return np.take_along_axis(quantiles, np.stack(orders, axis=1), axis=0)


def _gaussian(stage: Gaussian, columns: Array, centre: Array, scale: Array, y: Array) -> Array:
    return stage((y[:, columns] - centre) / scale)
