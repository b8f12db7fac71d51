"""Ordinary least squares."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from sdrx.plugin import Estimate, Method, Need, Problem, Response, Responses, Traits, inverse_root


@dataclass(frozen=True, kw_only=True)
class OLS(Method):
    """Ordinary least squares: one direction for each response; blind to symmetric links.

    The components are the canonical variates of x with y, and the eigenvalues their squared
    correlations. Predictions use every coefficient, however few components are kept.
    """

    name = "ols"
    traits = Traits(
        classes=True, several=True, moments=True, shrinks=True, predicts=True, nested=True
    )

    def needs(self, response: Response) -> Sequence[Need[Any]]:
        return [Responses()]

    def max_components(self, problem: Problem) -> int:
        return len(inverse_root(problem.moments(Responses()).covariance).T)

    def fit(self, problem: Problem) -> Estimate:
        y = problem.moments(Responses())
        # x is whitened, so the coefficients are the covariances.
        coefficients = None if problem.response.n_classes else y.cross
        return Estimate.from_factor(y.cross @ inverse_root(y.covariance), coefficients=coefficients)
