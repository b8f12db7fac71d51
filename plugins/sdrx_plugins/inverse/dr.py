"""Directional regression."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from sdrx.plugin import (
    Array,
    ChiSquare,
    Estimate,
    Problem,
    SliceMoments,
    Slices,
    Theory,
    diagonal,
    stackable,
)
from sdrx_plugins.inverse.mean_tests import Regression, coordinate_tests
from sdrx_plugins.inverse.slicing import (
    SecondMomentMethod,
    mean_square,
    second_moments,
    slice_contrasts,
    slice_details,
)
from sdrx_plugins.inverse.spread_tests import slice_theory


@dataclass(frozen=True, kw_only=True)
class DR(SecondMomentMethod):
    """Directional regression (Li and Wang 2007): sees both the means and the spreads of slices.

    Parameters
    ----------
    slices
        How many slices of y, or their edges. Each needs well over as many rows as there are
        features.
    """

    name = "dr"

    @stackable
    def fit(self, problem: Problem) -> Estimate:
        slices, _ = self.slice_moments(problem)
        matrix = dr_matrix(slices, problem.covariance)
        return Estimate.from_matrix(matrix, details=slice_details(slices))

    def theory(self) -> Theory:
        return replace(slice_theory(self), weighted_chi2=self._weighted_chi2)

    def _weighted_chi2(self, problem: Problem, count: int) -> list[ChiSquare]:
        """That neither the spreads nor the means of the trailing directions move with y."""
        of_spreads, basis = slice_theory(self).weighted_chi2, self.fit(problem).basis
        assert of_spreads is not None
        factor = problem.moments(Slices(self.slices, covariances=True)).factor
        regression = Regression(functions=slice_contrasts(problem, self.slices), cross=factor)
        means = coordinate_tests(problem, regression, [basis[:, k:] for k in range(count)])
        return [
            ChiSquare(_standard(a) + _standard(b), a.df + b.df, a.assumes)
            for a, b in zip(of_spreads(problem, count), means, strict=True)
        ]


def _standard(test: ChiSquare) -> float:
    return test.statistic / test.scale if test.scale > 0 else 0.0


def dr_matrix(slices: SliceMoments, covariance: Array) -> Array:
    """2 sum f_h E_h^2 + 2 M^2 + 2 tr(M) M, with SIR's M and E_h = V_h + m_h m_h' - covariance."""
    between = slices.factor @ slices.factor.mT
    second = mean_square(slices, second_moments(slices) - covariance[..., None, :, :])
    trace = diagonal(between).sum(axis=-1)[..., None, None]
    return np.asarray(2 * (second + between @ between + trace * between))
