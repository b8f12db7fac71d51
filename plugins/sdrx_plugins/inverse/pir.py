"""Parametric inverse regression."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from sdrx.plugin import ChiSquare, Estimate, Problem, Theory, Traits
from sdrx_plugins.inverse.basis import BasisMethod
from sdrx_plugins.inverse.mean_tests import mean_theory, rank_tests


@dataclass(frozen=True, kw_only=True)
class PIR(BasisMethod):
    """Parametric inverse regression (Bura and Cook 2001): SIR with smooth functions of y.

    The eigenvalues are the squared canonical correlations of x with the basis.

    With `y_basis="slices"` it equals `sir`. The longest period of "fourier" is twice the range of
    y.

    Parameters
    ----------
    y_basis
        The functions of y: "polynomial", "slices", "fourier", or your own function, which gives a
        column for each and treats every value of y on its own. Use "slices" for a heavy-tailed y,
        whose powers a few rows would rule. Classes always get their indicators.
    degree
        The polynomial's degree, the number of slices less one, or the number of frequencies.
    """

    name = "pir"
    traits = Traits(classes=True, several=True, moments=True, shrinks=True, nested=True)

    def fit(self, problem: Problem) -> Estimate:
        return Estimate.from_factor(self.fitted_factor(problem))

    def theory(self) -> Theory:
        return replace(mean_theory(self.regression), chi2=self._chi2)

    def _chi2(self, problem: Problem, count: int) -> list[ChiSquare]:
        factor = self.fitted_factor(problem)
        squares = np.linalg.svdvals(factor) ** 2
        return rank_tests(problem, squares / np.maximum(1 - squares, 1e-12), len(factor.T), count)
