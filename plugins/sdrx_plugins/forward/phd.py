"""Principal Hessian directions."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from sdrx.plugin import (
    Array,
    Block,
    Curvature,
    Estimate,
    Method,
    Need,
    Problem,
    Response,
    Responses,
    Theory,
    Traits,
    check_choice,
    eigen,
)
from sdrx_plugins.inverse.spread_tests import Spreads, spread_theory


@dataclass(frozen=True, kw_only=True)
class PHD(Method):
    """Principal Hessian directions (Li 1992): where the mean of y curves; misses linear trends.

    The matrix is the mean of e z z', and its eigenvalues are ranked by their size. It assumes
    near-normal predictors.

    Parameters
    ----------
    form
        What e is: the least-squares "residual" (Cook 1998), which takes a second pass, or the
        centred "response", which shares a pass and fits from saved statistics.
    """

    name = "phd"

    form: str = "residual"

    def __post_init__(self) -> None:
        check_choice("form", self.form, ("residual", "response"))

    @property
    def traits(self) -> Traits:
        return Traits(
            moments=self.form == "response",
            nested=True,
            mean_only=True,
            instead="save and dr also see curvature.",
        )

    def needs(self, response: Response) -> Sequence[Need[Any]]:
        return [Curvature() if self.form == "response" else Responses()]

    def fit(self, problem: Problem) -> Estimate:
        return Estimate.from_matrix(self._matrix(problem))

    def theory(self) -> Theory:
        return replace(spread_theory(self._spreads), sees_trend=False)

    def _spreads(self, problem: Problem) -> Spreads:
        y, matrix = problem.moments(Responses()), self._matrix(problem)
        slopes, variance = y.cross[:, 0] * (self.form == "residual"), y.covariance[0, 0]
        # An exact linear fit leaves only rounding, which is no evidence of curvature.
        scale = np.sqrt(max(variance - slopes @ slopes, 1e-12 * variance))
        errors = functools.partial(_errors, y.mean[0], slopes, scale)
        return Spreads(
            functions=errors, rank=1, matrices=matrix[None] / scale, basis=eigen(matrix)[1]
        )

    def _matrix(self, problem: Problem) -> Array:
        if self.form == "response":
            return problem.moments(Curvature())
        y = problem.moments(Responses())
        scatter = problem.reduce(functools.partial(_residual_scatter, y.mean[0], y.cross[:, 0]))
        return scatter / problem.total_weight


def _errors(mean: float, slopes: Array, scale: float, block: Block) -> Array:
    return np.asarray((block.y - mean - block.x @ slopes[:, None]) / scale)


def _residual_scatter(mean: float, slopes: Array, block: Block) -> Array:
    """The sum of w e z z'. Each sign of e is one symmetric product, which halves the work."""
    residual = block.w * _errors(mean, slopes, 1, block)[:, 0]
    above, below = (
        block.x[rows] * np.sqrt(np.abs(residual[rows]))[:, None]
        for rows in (residual > 0, residual < 0)
    )
    return np.asarray(above.T @ above - below.T @ below)
