"""Contour regression."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from sdrx.plugin import Estimate, Method, Problem, Traits, check_choice, check_number
from sdrx_plugins.inverse.contour_general import general_contours
from sdrx_plugins.inverse.contour_simple import response_levels, simple_contours


@dataclass(frozen=True, kw_only=True)
class Contour(Method):
    """Contour regression (Li, Zha and Chiaromonte 2005): across the lines on which y is flat.

    K is the mean of (z_i - z_j)(z_i - z_j)' over the pairs of rows along which y varies least, and
    the directions are its smallest eigenvectors. The eigenvalues are those of 2I - K, or else 0.
    """

    name = "contour"
    traits = Traits(classes=True, several=True, nested=True)

    #: "simple" looks at y at a pair's two ends, and "general" in a tube around its line.
    variant: str = "simple"
    #: The share of the pairs to keep.
    fraction: float = 0.05

    def __post_init__(self) -> None:
        check_choice("variant", self.variant, ("simple", "general"))
        check_number("fraction", self.fraction, 1e-3, 0.5)

    def max_components(self, problem: Problem) -> int:
        if self.variant == "general":
            return problem.rank
        return sum(len(levels.share) - 1 for levels in response_levels(problem))

    def fit(self, problem: Problem) -> Estimate:
        contours = simple_contours if self.variant == "simple" else general_contours
        matrix, details, note = contours(problem, self.fraction)
        values, vectors = np.linalg.eigh(-matrix)
        return Estimate(
            basis=vectors, eigenvalues=np.maximum(-values, 0), details=details, notes=[note]
        )
