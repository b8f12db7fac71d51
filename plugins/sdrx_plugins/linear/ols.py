"""Ordinary least squares."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from sdrx.plugin import (
    Array,
    Estimate,
    InputError,
    Method,
    Need,
    Problem,
    Response,
    Responses,
    Traits,
    eigen_of_factor,
    stackable,
)

_MOST_COEFFICIENTS = 2**27


@dataclass(frozen=True, kw_only=True)
class OLS(Method):
    """Ordinary least squares: one direction for each response; blind to symmetric links.

    The components are the canonical variates of x with y, and the eigenvalues their squared
    correlations. Predictions use every coefficient, however few components are kept.

    For a field, the components come from the 10 leading ones of y. With under five samples for each
    feature it is ridge regression, and `details.ridge` has the amount.
    """

    name = "ols"
    traits = Traits(
        classes=True,
        several=True,
        fields=True,
        moments=True,
        shrinks=True,
        predicts=True,
        nested=True,
    )

    def needs(self, response: Response) -> Sequence[Need[Any]]:
        return [Responses()]

    def max_components(self, problem: Problem) -> int:
        return int(_whitening(problem).shape[-1])

    @stackable
    def fit(self, problem: Problem) -> Estimate:
        y = problem.moments(Responses())
        # x is whitened, so the coefficients are the covariances.
        coefficients = None if problem.response.n_classes else y.cross
        whitening, response, notes = _whitening(problem), problem.response, []
        if problem.n_features * response.size > _MOST_COEFFICIENTS:
            raise InputError(
                f"ols would keep coefficients of {problem.n_features} features for each of "
                f'{response.size} responses, which is too many. Use method="pls" or method="cca".'
            )
        if problem.labels.y_is_field and whitening.shape[1] < response.size:
            notes = [f"The components of ols come from {whitening.shape[1]} leading ones of y."]
        values, vectors = eigen_of_factor(y.cross @ whitening)
        return Estimate(basis=vectors, eigenvalues=values, coefficients=coefficients, notes=notes)


def _whitening(problem: Problem) -> Array:
    return problem.response.whitening(problem.moments(Responses()).covariance, problem.standardized)
