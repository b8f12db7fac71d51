"""Sliced inverse regression."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from sdrx.plugin import (
    ChiSquare,
    Estimate,
    Method,
    Need,
    Problem,
    Response,
    Slices,
    Theory,
    Traits,
    check_slices,
    eigen_of_factor,
    stackable,
)
from sdrx_plugins.inverse.mean_tests import Regression, mean_theory, rank_tests
from sdrx_plugins.inverse.slicing import independent_contrasts, slice_details


@dataclass(frozen=True, kw_only=True)
class SIR(Method):
    """Sliced inverse regression (Li 1991): where the mean of x moves with y; misses even links.

    The eigenvalues lie between 0 and 1. `details.slice_size` has the sizes of the slices.

    Parameters
    ----------
    slices
        How many slices of y, or their edges. It finds at most one direction fewer. Classes are
        their own slices.
    """

    name = "sir"
    traits = Traits(
        classes=True, several=True, moments=True, shrinks=True, nested=True, stratifies=True
    )

    slices: int | Sequence[float] = 10

    def __post_init__(self) -> None:
        check_slices(self.slices)

    def needs(self, response: Response) -> Sequence[Need[Any]]:
        return [Slices(self.slices)]

    def max_components(self, problem: Problem) -> int:
        return problem.moments(Slices(self.slices)).contrasts

    @stackable
    def fit(self, problem: Problem) -> Estimate:
        slices = problem.moments(Slices(self.slices))
        values, vectors = eigen_of_factor(slices.factor)
        return Estimate(basis=vectors, eigenvalues=values, details=slice_details(slices))

    def theory(self) -> Theory:
        return replace(mean_theory(self._regression), chi2=self._chi2)

    def _regression(self, problem: Problem) -> Regression:
        functions, cross = independent_contrasts(problem, self.slices)
        return Regression(functions=functions, cross=cross)

    def _chi2(self, problem: Problem, count: int) -> list[ChiSquare]:
        values = np.linalg.svdvals(problem.moments(Slices(self.slices)).factor) ** 2
        return rank_tests(problem, values, self.max_components(problem), count)
