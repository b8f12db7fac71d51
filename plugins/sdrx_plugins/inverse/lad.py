"""Likelihood acquired directions."""

from __future__ import annotations

import functools
import itertools
from dataclasses import dataclass

import numpy as np

from sdrx.plugin import (
    Array,
    Estimate,
    Likelihood,
    Optimum,
    Problem,
    SliceMoments,
    Theory,
    Traits,
    eigen,
    minimize_subspace,
)
from sdrx_plugins.inverse.dr import dr_matrix
from sdrx_plugins.inverse.save import save_matrix
from sdrx_plugins.inverse.slicing import SecondMomentMethod, slice_details


@dataclass(frozen=True, kw_only=True)
class LAD(SecondMomentMethod):
    """Likelihood acquired directions (Cook and Forzani 2009): maximum likelihood for normal x|y.

    A slice with a singular covariance would make the likelihood unbounded, so it is shrunk
    towards the overall covariance.

    There are no eigenvalues, and a fit with fewer components is not part of one with more.
    `details` has the `log_likelihood`, and whether the search `converged`.

    Parameters
    ----------
    slices
        How many slices of y, or their edges. Each needs well over as many rows as there are
        features.
    """

    name = "lad"
    traits = Traits(classes=True, several=True, moments=True)

    def fit(self, problem: Problem) -> Estimate:
        slices, singular = self.slice_moments(problem)
        covariance, p = problem.covariance, problem.p
        shrink = (singular * np.maximum(p / (slices.count + p), 0.05))[:, None, None]
        stack = np.concatenate(
            [(1 - shrink) * slices.covariance + shrink * covariance, [covariance]]
        )
        objective = functools.partial(_deviance, stack, np.append(slices.fraction, -1))
        matrix = dr_matrix(slices, covariance)
        best = _search(objective, _starts(slices, covariance, matrix, problem.n_components))
        # Within the span, order the directions by their share of directional regression's matrix.
        basis = best.point @ eigen(best.point.T @ matrix @ best.point)[1]
        details = {"log_likelihood": _log_likelihood(problem, best.value), **slice_details(slices)}
        return Estimate(basis=basis, details=details, converged=best.converged)

    def theory(self) -> Theory:
        return Theory(likelihood=self._likelihood)

    def _likelihood(self, problem: Problem, d: int) -> Likelihood:
        p, contrasts = problem.p, len(self.slice_moments(problem)[0].fraction) - 1
        parameters = p * (p + 3) // 2 + d * (p - d) + contrasts * d * (d + 3) // 2
        if not d:
            return Likelihood(_log_likelihood(problem, 0), parameters)
        details = self.fit(problem.with_components(d)).details
        return Likelihood(details["log_likelihood"], parameters)


def _log_likelihood(problem: Problem, deviance: float) -> float:
    log_det = problem.projection.log_det + np.linalg.slogdet(problem.covariance)[1]
    return float(-problem.n / 2 * (problem.p * (1 + np.log(2 * np.pi)) + log_det + deviance))


def _deviance(covariances: Array, weights: Array, basis: Array) -> tuple[float, Array]:
    """sum f_h log|B' V_h B| - log|B' S B|, and its gradient."""
    products = covariances @ basis
    inner = basis.T @ products
    gradient = 2 * np.tensordot(weights, products @ np.linalg.inv(inner), 1)
    return float(weights @ np.linalg.slogdet(inner)[1]), gradient


def _starts(slices: SliceMoments, covariance: Array, matrix: Array, d: int) -> list[Array]:
    """The leading directions of DR, SAVE and SIR, and of the slices' log covariances."""
    values, vectors = np.linalg.eigh(slices.covariance)
    gain = -np.log(np.maximum(values, 1e-3) / covariance.diagonal().mean())
    logs = np.tensordot(slices.fraction, vectors * gain[:, None] @ vectors.transpose(0, 2, 1), 1)
    between = slices.factor @ slices.factor.T + 1e-3 * matrix
    starts = [eigen(m)[1][:, :d] for m in (matrix, save_matrix(slices), between)]
    # The likelihood has many local maxima, mostly from swapping in a slightly weaker direction.
    ranked = np.linalg.eigh(logs)[1][:, ::-1][:, : d + 2]
    swaps = itertools.islice(itertools.combinations(range(ranked.shape[1]), d), 3)
    return starts + [ranked[:, list(chosen)] for chosen in swaps]


def _search(objective: functools.partial[tuple[float, Array]], starts: list[Array]) -> Optimum:
    """Descend roughly from every start, and finish the best."""
    rough = [minimize_subspace(objective, start, steps=25, tolerance=3e-3) for start in starts]
    best = min(rough, key=lambda found: round(found.value, 9))
    return minimize_subspace(objective, best.point, steps=2000, tolerance=1e-9, first_step=0.01)
