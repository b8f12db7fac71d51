"""Sliced average variance estimation."""

from __future__ import annotations

from dataclasses import dataclass, replace

from sdrx.plugin import Array, Estimate, Problem, SliceMoments, Theory, stackable
from sdrx_plugins.inverse.slicing import SecondMomentMethod, mean_square, slice_details, spread_gaps
from sdrx_plugins.inverse.spread_tests import slice_theory


@dataclass(frozen=True, kw_only=True)
class SAVE(SecondMomentMethod):
    """Sliced average variance estimation (Cook and Weisberg 1991): where the spread of x moves.

    It is weak on monotone trends, which `dr` sees too.

    Parameters
    ----------
    slices
        How many slices of y, or their edges. Each needs well over as many rows as there are
        features. The result is sensitive to their number.
    """

    name = "save"
    traits = replace(SecondMomentMethod.traits, stratifies=True)

    @stackable
    def fit(self, problem: Problem) -> Estimate:
        slices, _ = self.slice_moments(problem)
        matrix = save_matrix(slices)
        return Estimate.from_matrix(matrix, details=slice_details(slices))

    def theory(self) -> Theory:
        return slice_theory(self)


def save_matrix(slices: SliceMoments) -> Array:
    """The mean over slices of (covariance - V_h)^2."""
    return mean_square(slices, spread_gaps(slices))
