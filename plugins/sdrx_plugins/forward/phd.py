"""Principal Hessian directions."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import dataclass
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
    Traits,
    check_choice,
)


@dataclass(frozen=True, kw_only=True)
class PHD(Method):
    """Principal Hessian directions (Li 1992): where the mean of y curves; misses linear trends.

    The matrix is the mean of e z z', and its eigenvalues are ranked by their size.
    """

    name = "phd"

    #: What e is: the least-squares "residual", which takes a second pass, or the "response".
    form: str = "residual"

    def __post_init__(self) -> None:
        check_choice("form", self.form, ("residual", "response"))

    @property
    def traits(self) -> Traits:
        return Traits(
            moments=self.form == "response", nested=True, instead="save and dr also see curvature."
        )

    def needs(self, response: Response) -> Sequence[Need[Any]]:
        return [Curvature() if self.form == "response" else Responses()]

    def fit(self, problem: Problem) -> Estimate:
        if self.form == "response":
            return Estimate.from_matrix(problem.moments(Curvature()))
        y = problem.moments(Responses())
        scatter = problem.reduce(functools.partial(_residual_scatter, y.mean[0], y.cross[:, 0]))
        return Estimate.from_matrix(scatter / problem.total_weight)


def _residual_scatter(mean: float, slopes: Array, block: Block) -> Array:
    """The sum of w e z z'. Each sign of e is one symmetric product, which halves the work."""
    residual = block.w * (block.y[:, 0] - mean - block.x @ slopes)
    above, below = (
        block.x[rows] * np.sqrt(np.abs(residual[rows]))[:, None]
        for rows in (residual > 0, residual < 0)
    )
    return np.asarray(above.T @ above - below.T @ below)
