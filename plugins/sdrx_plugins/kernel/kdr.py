"""Kernel dimension reduction."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from sdrx.plugin import (
    Array,
    Estimate,
    Guess,
    Method,
    Need,
    Problem,
    Response,
    Rows,
    Sampled,
    Traits,
    check_choice,
    eigen,
    inverse_root,
    orthonormal,
    without_wild_rows,
)
from sdrx_plugins.forward.large import fit_large, search_rows
from sdrx_plugins.forward.targets import working_responses
from sdrx_plugins.kernel import criteria
from sdrx_plugins.kernel.descent import SpanCriterion, descend
from sdrx_plugins.kernel.landmarks import Stream, of_y
from sdrx_plugins.kernel.search import Evidence, Kernels, by_share, settle
from sdrx_plugins.kernel.starts import local_start, moment_needs, moment_starts, trial_size

# The ridge on y's kernel in the determinant, as a share of its trace.
_RESPONSE_RIDGE = 1e-3
# HSIC involves no regression to choose a bandwidth by. This one is in standard deviations.
_HSIC_BANDWIDTH = 1.0
# The regressions that judge the responses have this ridge, and narrower kernels than a start's.
_PILOT_SCALE, _PILOT_RIDGE = 2.0, 0.3
# A combination whose fit has an R² of r gains the weight _EMPHASIS * r**_POWER, where the responses
# together had 1. The power keeps chance fits from counting. More weight would hide a direction that
# shows only in the other combinations.
_EMPHASIS, _POWER = 2.0, 5


@dataclass(frozen=True, kw_only=True)
class KDR(Method):
    """Kernel dimension reduction (Fukumizu, Bach and Jordan 2004, 2009): for the central subspace.

    It assumes nothing about the distribution of x. The kernel on the scores is Gaussian, on
    landmarks, and its bandwidths and ridge are chosen by marginal likelihood.

    Parameters
    ----------
    objective
        What to minimise: the "trace" or the "determinant" of the conditional covariance operator
        of y; or minus "hsic", the dependence between y and the scores (Wang, Sha and Jordan 2010).
        HSIC does not measure sufficiency, and is the least accurate. Its bandwidth is one standard
        deviation. On large data the objective only chooses where the finishing steps start.
    """

    name = "kdr"
    traits = Traits(classes=True, several=True)

    objective: str = "trace"

    def __post_init__(self) -> None:
        check_choice("objective", self.objective, ("trace", "determinant", "hsic"))

    def needs(self, response: Response) -> Sequence[Need[Any]]:
        return [*moment_needs(response), Sampled()]

    @without_wild_rows
    def fit(self, problem: Problem) -> Estimate:
        responses = working_responses(problem, "central", tails=True)
        if problem.n_rows <= search_rows(problem):
            return self._on_sample(problem, problem.n_rows, responses)[0]

        def search(within: Problem, rows: int) -> Guess:
            estimate, mixed = self._on_sample(within, rows, responses)
            return Guess(basis=estimate.basis, responses=mixed, extra=estimate.details)

        found = fit_large(problem, search, responses)
        details = found.guess.extra | {"share": ("component", found.share)}
        return Estimate(basis=found.basis, details=details, converged=found.converged)

    def _on_sample(
        self, problem: Problem, size: int, responses: Callable[[Array], Array]
    ) -> tuple[Estimate, Callable[[Array], Array]]:
        """The fit to up to so many rows, and the responses as it mixed them."""
        sample = problem.sample(size)
        local, moments = _starts(problem, sample.x)
        # HSIC has no residual noise to lessen, and would follow the strongest combination alone.
        if not problem.response.n_classes and self.objective != "hsic":
            few = Stream.of(problem, of_y(responses)).prepare(sample[: trial_size(problem)])
            responses = functools.partial(_mixed, responses, _emphasis(few, local + moments))
        rows = Stream.of(problem, of_y(responses)).prepare(sample)
        kernels = _search(problem, rows, local, moments)
        matrix, ridge = kernels.matrix * kernels.scales[0], float(kernels.ridges[0])
        regression = objective = SpanCriterion(criterion=criteria.trace, metric=matrix, ridge=ridge)
        if self.objective == "determinant":
            criterion = functools.partial(criteria.determinant, _RESPONSE_RIDGE)
            objective = SpanCriterion(criterion=criterion, metric=matrix, ridge=ridge)
        elif self.objective == "hsic":
            objective = SpanCriterion(
                criterion=criteria.hsic, metric=1 / _HSIC_BANDWIDTH, ridge=1.0
            )
        found = descend(objective, rows, orthonormal(matrix))
        task = Evidence.of(rows, problem.n_components)
        basis, share = by_share([task], [task.surface(regression.matrix(found.point), ridge)])
        details = {"share": ("component", share), "kernel_ridge": ridge}
        return Estimate(basis=basis, details=details, converged=found.converged), responses


def _starts(problem: Problem, x: Array) -> tuple[list[Kernels], list[Kernels]]:
    """From local fits on a sample, and from the moments of all the rows."""
    subspaces = ["central"] if problem.response.n_classes else ["central", "mean"]
    local = [Kernels.along(local_start(problem, subspace, len(x)), x) for subspace in subspaces]
    return local, [Kernels.along(basis, x) for basis in moment_starts(problem)]


def _emphasis(rows: Rows, starts: Sequence[Kernels]) -> Array:
    """A matrix that mixes the responses so that their best predicted combinations count for more.

    Otherwise the noise in the rest drowns a weak direction. No combination is dropped.
    """
    task = Evidence.of(rows, starts[0].matrix.shape[1])
    total = _covariance(rows.y, rows.w)
    whiten = inverse_root(total)

    def unexplained(start: Kernels) -> Array:
        surface = task.surface(_PILOT_SCALE * start.matrix, _PILOT_RIDGE)
        return _covariance((rows.y - surface.values(surface.features(rows.x))) @ whiten, rows.w)

    left, vectors = eigen(min(map(unexplained, starts), key=lambda e: np.linalg.slogdet(e)[1]))
    extra = whiten @ vectors * np.sqrt(_EMPHASIS * total.trace() * (1 - left).clip(0) ** _POWER)
    return np.asarray(np.linalg.cholesky(np.eye(len(total)) + extra @ extra.T))


def _covariance(values: Array, w: Array) -> Array:
    return np.atleast_2d(np.cov(values.T, aweights=w, ddof=0))


def _mixed(responses: Callable[[Array], Array], matrix: Array, y: Array) -> Array:
    return np.asarray(responses(y) @ matrix)


def _search(problem: Problem, rows: Rows, local: list[Kernels], moments: list[Kernels]) -> Kernels:
    """The likeliest kernel from several starts. They compete on some of the rows first."""
    d, few = problem.n_components, rows[: trial_size(problem)]
    found = _likeliest(local + moments, Evidence.of(few, d))
    # A signal too weak for those rows may still show in the moments of all of them.
    return (
        found if len(few.x) == len(rows.x) else _likeliest([found, *moments], Evidence.of(rows, d))
    )


def _likeliest(starts: Sequence[Kernels], task: Evidence) -> Kernels:
    best = min((settle(start, task, 1) for start in starts), key=lambda found: found.value)
    return settle(best, task, 3)
