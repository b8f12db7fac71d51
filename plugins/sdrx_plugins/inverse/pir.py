"""Parametric inverse regression."""

from __future__ import annotations

from dataclasses import dataclass

from sdrx.plugin import Estimate, Problem, Traits
from sdrx_plugins.inverse.basis import BasisMethod


@dataclass(frozen=True, kw_only=True)
class PIR(BasisMethod):
    """Parametric inverse regression (Bura and Cook 2001): SIR with smooth functions of y.

    The eigenvalues are the squared canonical correlations of x with the basis.
    """

    name = "pir"
    traits = Traits(classes=True, several=True, moments=True, shrinks=True, nested=True)

    def fit(self, problem: Problem) -> Estimate:
        return Estimate.from_factor(self.fitted_factor(problem))
