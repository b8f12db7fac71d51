"""Sliced average variance estimation."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from sdrx.plugin import Array, Estimate, Problem, SliceMoments, Theory
from sdrx_plugins.inverse.slicing import SecondMomentMethod, slice_details, spread_gaps
from sdrx_plugins.inverse.spread_tests import slice_theory


@dataclass(frozen=True, kw_only=True)
class SAVE(SecondMomentMethod):
    """Sliced average variance estimation (Cook and Weisberg 1991): where the spread of x moves."""

    name = "save"
    traits = replace(SecondMomentMethod.traits, stratifies=True)

    def fit(self, problem: Problem) -> Estimate:
        slices, _ = self.slice_moments(problem)
        matrix = save_matrix(slices)
        return Estimate.from_matrix(matrix, details=slice_details(slices))

    def theory(self) -> Theory:
        return slice_theory(self)


def save_matrix(slices: SliceMoments) -> Array:
    """The mean over slices of (covariance - V_h)^2."""
    gaps = spread_gaps(slices)
    return np.tensordot(slices.fraction, gaps @ gaps, 1)
