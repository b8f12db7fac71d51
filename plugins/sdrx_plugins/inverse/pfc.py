"""Principal fitted components."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from sdrx.plugin import Array, Estimate, Likelihood, Problem, Theory, Traits, check_choice
from sdrx_plugins.inverse.basis import BasisMethod
from sdrx_plugins.inverse.mean_tests import mean_theory

# A residual variance is kept above this share of the whole, so that an exact fit stays finite.
_FLOOR = 1e-10


@dataclass(frozen=True, kw_only=True)
class PFC(BasisMethod):
    """Principal fitted components (Cook and Forzani 2008): a normal model of x given y.

    x | y ~ N(mu + Gamma beta f(y), Delta), and the directions are Delta^-1 Gamma.

    `details` has the `log_likelihood`.

    Parameters
    ----------
    y_basis
        The functions of y: "polynomial", "slices", "fourier", or your own function, which gives a
        column for each and treats every value of y on its own. Use "slices" for a heavy-tailed y,
        whose powers a few rows would rule. Classes always get their indicators.
    degree
        The polynomial's degree, the number of slices less one, or the number of frequencies.
    structure
        The form of Delta: "unstructured", which gives the directions of `pir`; "diagonal"; or
        "isotropic", a multiple of I once x is standardised. The last two need no regularisation,
        but are biased if they are false.
    """

    name = "pfc"

    structure: str = "unstructured"

    def __post_init__(self) -> None:
        super().__post_init__()
        check_choice("structure", self.structure, ("unstructured", "diagonal", "isotropic"))

    @property
    def traits(self) -> Traits:
        whitens = self.structure == "unstructured"
        return Traits(
            classes=True,
            several=True,
            moments=True,
            whitens=whitens,
            shrinks=whitens,
            nested=self.structure != "diagonal",
        )

    def fit(self, problem: Problem) -> Estimate:
        estimate, log_det = self.maximize(problem, problem.n_components)
        return replace(estimate, details={"log_likelihood": self._value(problem, log_det)})

    def theory(self) -> Theory:
        tests = mean_theory(self.regression) if self.traits.whitens else Theory()
        return replace(tests, likelihood=self._likelihood)

    def _likelihood(self, problem: Problem, d: int) -> Likelihood:
        p, functions = self._size(problem), self.max_components(problem)
        noise = {"unstructured": p * (p + 1) // 2, "diagonal": p, "isotropic": 1}[self.structure]
        return Likelihood(
            self._value(problem, self.maximize(problem, d)[1]),
            p + d * (p - d + functions) + noise,
            f"normal predictors given y, with one {self.structure} covariance",
        )

    def _size(self, problem: Problem) -> int:
        return problem.p if self.structure == "unstructured" else problem.n_features

    def _value(self, problem: Problem, log_det: float) -> float:
        constant = self._size(problem) * (1 + np.log(2 * np.pi))
        return float(-problem.n / 2 * (constant + log_det + problem.projection.log_det))

    def maximize(self, problem: Problem, d: int) -> tuple[Estimate, float]:
        """The estimate with d components, and log|Delta| in working coordinates."""
        if self.structure == "diagonal":
            variance, cross = problem.original(self.basis(problem.response))
            return _diagonal(variance, cross @ self.whitener(problem), d)
        estimate = Estimate.from_factor(self.fitted_factor(problem))
        assert estimate.eigenvalues is not None
        leading = estimate.eigenvalues[:d]
        if self.structure == "unstructured":
            return estimate, float(np.log(np.maximum(1 - leading, _FLOOR)).sum())
        total, p = problem.total_variance, problem.n_features
        return estimate, float(p * np.log(max(total - leading.sum(), _FLOOR * total) / p))


def _diagonal(variance: Array, fitted: Array, d: int) -> tuple[Estimate, float]:
    """Alternate between the components and the noise variances."""
    noise = np.maximum(variance - (fitted**2).sum(axis=1), _FLOOR * variance)
    for _ in range(1000):
        scaled = fitted / np.sqrt(noise)[:, None]
        turn = np.linalg.eigh(scaled.T @ scaled)[1][:, ::-1][:, :d]
        old = noise
        noise = np.maximum(variance - ((fitted @ turn) ** 2).sum(axis=1), _FLOOR * variance)
        if converged := bool(np.abs(noise / old - 1).max() < 1e-10):
            break
    root = np.sqrt(noise)[:, None]
    estimate = Estimate.from_factor(fitted / root, converged=converged, original=True)
    assert estimate.basis is not None
    return replace(estimate, basis=estimate.basis / root), float(np.log(noise).sum())
