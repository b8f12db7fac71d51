"""The inverse regression estimator."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from sdrx.plugin import (
    Array,
    ChiSquare,
    Estimate,
    Method,
    Need,
    Problem,
    Response,
    Slices,
    Theory,
    Traits,
    check_choice,
    check_slices,
)
from sdrx_plugins.inverse.ire_means import Means
from sdrx_plugins.inverse.ire_tests import conditional_tests, dimension_tests, marginal_tests
from sdrx_plugins.inverse.slicing import slice_details


@dataclass(frozen=True, kw_only=True)
class IRE(Method):
    """Inverse regression estimator (Cook and Ni 2005): sir's slice means, weighted by precision.

    It minimises a discrepancy whose minimum is chi-square, which gives its tests. With too few
    samples to estimate the weights they are equal, and then the directions are those of sir.

    `details.discrepancy` is that minimum. There are no eigenvalues: the directions are ordered by
    the variance of the slice means.

    Parameters
    ----------
    slices
        How many slices of y, or their edges. The weights have a row for each feature in each slice
        but one, so few slices serve best.
    reweight
        Whether to estimate the weights again from the first fit, and fit once more. That takes one
        more read of x.
    """

    name = "ire"
    traits = Traits(classes=True, several=True, shrinks=True)

    slices: int | Sequence[float] = 5
    reweight: bool = True

    def __post_init__(self) -> None:
        check_slices(self.slices)
        check_choice("reweight", self.reweight, (True, False))

    def needs(self, response: Response) -> Sequence[Need[Any]]:
        return [Slices(self.slices)]

    def max_components(self, problem: Problem) -> int:
        return len(problem.moments(Slices(self.slices)).fraction) - 1

    def fit(self, problem: Problem) -> Estimate:
        slices, means = (
            problem.moments(Slices(self.slices)),
            Means(problem=problem, slices=self.slices),
        )
        details, d = slice_details(slices), problem.n_components
        unweighted = np.linalg.svd(slices.factor, full_matrices=False)[0]
        if d >= min(means.shape):
            # These components reproduce the means, whatever their weights.
            return Estimate(basis=unweighted, details={"discrepancy": 0.0, **details})
        if means.shortage:
            note = f"The weights are equal, so the directions are those of sir: {means.shortage}."
            return Estimate(basis=unweighted, details=details, notes=[note])
        (found,) = means.minima([d], self.reweight)
        # Within the span, order the directions by how much the slice means vary along them.
        basis = found.point @ np.linalg.svd(found.point.T @ slices.factor)[0]
        details = {"discrepancy": problem.n * found.value, **details}
        return Estimate(basis=basis, details=details, converged=found.converged)

    def theory(self) -> Theory:
        return Theory(
            chi2=self._dimensions, coordinates=self._coordinates, coordinates_given=self._given
        )

    def _dimensions(self, problem: Problem, count: int) -> list[ChiSquare]:
        return dimension_tests(Means(problem=problem, slices=self.slices), count, self.reweight)

    def _coordinates(self, problem: Problem, spans: Sequence[Array]) -> list[ChiSquare]:
        return marginal_tests(Means(problem=problem, slices=self.slices), spans)

    def _given(self, problem: Problem, spans: Sequence[Array], d: int) -> list[ChiSquare]:
        return conditional_tests(
            Means(problem=problem, slices=self.slices), spans, d, self.reweight
        )
