"""Directional regression."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from sdrx.plugin import Array, Estimate, Problem, SliceMoments, Theory
from sdrx_plugins.inverse.slicing import SecondMomentMethod, slice_details
from sdrx_plugins.inverse.spread_tests import slice_theory


@dataclass(frozen=True, kw_only=True)
class DR(SecondMomentMethod):
    """Directional regression (Li and Wang 2007): sees both the means and the spreads of slices."""

    name = "dr"

    def fit(self, problem: Problem) -> Estimate:
        slices, _ = self.slice_moments(problem)
        matrix = dr_matrix(slices, problem.covariance)
        return Estimate.from_matrix(matrix, details=slice_details(slices))

    def theory(self) -> Theory:
        return slice_theory(self)


def dr_matrix(slices: SliceMoments, covariance: Array) -> Array:
    """2 sum f_h E_h^2 + 2 M^2 + 2 tr(M) M, with SIR's M and E_h = V_h + m_h m_h' - covariance."""
    between = slices.factor @ slices.factor.T
    gaps = slices.covariance + slices.mean[:, :, None] * slices.mean[:, None, :] - covariance
    second = np.tensordot(slices.fraction, gaps @ gaps, 1)
    return np.asarray(2 * (second + between @ between + np.trace(between) * between))
