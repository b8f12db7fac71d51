"""Contour regression."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from sdrx.plugin import (
    Estimate,
    Method,
    Need,
    Problem,
    Response,
    Sampled,
    Traits,
    check_choice,
    check_number,
)
from sdrx_plugins.forward.sharpening import sharpened
from sdrx_plugins.inverse.contour_general import general_contours
from sdrx_plugins.inverse.contour_simple import response_levels, simple_contours


@dataclass(frozen=True, kw_only=True)
class Contour(Method):
    """Contour regression (Li, Zha and Chiaromonte 2005): across the lines on which y is flat.

    K is the mean of (z_i - z_j)(z_i - z_j)' over the pairs of rows along which y varies least, and
    the directions are its smallest eigenvectors. The eigenvalues are those of 2I - K, or else 0.

    Parameters
    ----------
    variant
        "simple" compares y at a pair's two ends, and uses every row. It sees trends and bowls, but
        not waves. "general" takes the variance of y within distance 1 of the line through the pair,
        so it sees saddles too. It pairs at most 2,000 rows, and with more a regression on them all
        finishes it.
    fraction
        The share of the pairs to keep, from 0.001 to 0.5. On a few dozen rows it is raised, to give
        about as many pairs as rows.

    Notes
    -----
    The simple variant keeps all tied pairs, and averages the matrices of several responses. The
    general one adds their variances. In many dimensions its tubes hold little but their own two
    rows, and it nears the simple one.

    `details` has `rows_used` and `pair_fraction`, and the simple variant's `cutoff` in y or the
    general one's `pairs_examined`.
    """

    name = "contour"
    traits = Traits(classes=True, several=True, nested=True)

    variant: str = "simple"
    fraction: float = 0.05

    def __post_init__(self) -> None:
        check_choice("variant", self.variant, ("simple", "general"))
        check_number("fraction", self.fraction, 1e-3, 0.5)

    def needs(self, response: Response) -> Sequence[Need[Any]]:
        return [Sampled()] if self.variant == "general" else []

    def max_components(self, problem: Problem) -> int:
        if self.variant == "general":
            return problem.rank
        return sum(len(levels.share) - 1 for levels in response_levels(problem))

    def fit(self, problem: Problem) -> Estimate:
        contours = simple_contours if self.variant == "simple" else general_contours
        matrix, details, note = contours(problem, self.fraction)
        values, vectors = np.linalg.eigh(-matrix)
        found = Estimate(
            basis=vectors, eigenvalues=np.maximum(-values, 0), details=details, notes=[note]
        )
        if details["rows_used"] == problem.n_rows:
            return found
        # Contours show the subspace only if x is near elliptical.
        return sharpened(problem, found, may_stray=True)
