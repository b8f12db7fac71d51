"""Maximum covariance analysis."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from sdrx.plugin import Estimate, Method, Need, Problem, Response, Responses, Traits
from sdrx_plugins.linear.pca import principal_axes


@dataclass(frozen=True, kw_only=True)
class MCA(Method):
    """Maximum covariance analysis: the pairs of directions in x and y that covary most.

    The directions are the left singular vectors of the covariance of x with y, and the eigenvalues
    the squared singular values. When x is standardised, so is y.

    `details` has the `singular_values` and each `squared_covariance_fraction`.
    """

    name = "mca"
    traits = Traits(
        several=True,
        fields=True,
        moments=True,
        whitens=False,
        standardize=False,
        unit_scores=False,
        predicts=True,
        nested=True,
        mean_only=True,
        instead='Try method="pls".',
    )

    def needs(self, response: Response) -> Sequence[Need[Any]]:
        return [Responses(turned=True)]

    def max_components(self, problem: Problem) -> int:
        variance = problem.moments(Responses()).covariance.diagonal()
        return int(np.count_nonzero(problem.response.weight * variance))

    def fit(self, problem: Problem) -> Estimate:
        y, count = problem.moments(Responses()), problem.n_components
        cross = y.cross * problem.response.scale(y.covariance.diagonal(), problem.standardized)
        values, basis = principal_axes(cross @ cross.T, count)
        values = values[: problem.response.stands_for]
        details = {
            "singular_values": ("component", np.sqrt(values[:count])),
            "squared_covariance_fraction": ("component", values[:count] / (values.sum() or 1)),
        }
        return Estimate(basis=basis, eigenvalues=values, details=details)
