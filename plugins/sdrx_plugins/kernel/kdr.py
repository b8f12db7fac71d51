"""Kernel dimension reduction."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from sdrx.plugin import (
    Estimate,
    Method,
    Need,
    Problem,
    Response,
    Rows,
    Traits,
    check_choice,
    orthonormal,
)
from sdrx_plugins.forward.targets import working_responses
from sdrx_plugins.kernel import criteria
from sdrx_plugins.kernel.descent import SpanCriterion, descend, finish
from sdrx_plugins.kernel.landmarks import Stream, of_y, sample_of
from sdrx_plugins.kernel.search import Evidence, Kernels, by_share, settle
from sdrx_plugins.kernel.starts import local_start, moment_needs, moment_starts, trial_size

# The ridge on that kernel in the determinant, as a share of its trace.
_RESPONSE_RIDGE = 1e-3
# HSIC involves no regression to choose a bandwidth by. This one is in standard deviations.
_HSIC_BANDWIDTH = 1.0


@dataclass(frozen=True, kw_only=True)
class KDR(Method):
    """Kernel dimension reduction (Fukumizu, Bach and Jordan 2004, 2009): for the central subspace.

    It assumes nothing about the distribution of x. The kernel on the scores is Gaussian, on
    landmarks, and its bandwidths and ridge are chosen by marginal likelihood.
    """

    name = "kdr"
    traits = Traits(classes=True, several=True)

    #: What to minimise: the "trace" or the "determinant" of the conditional covariance operator
    #: of y; or minus "hsic", the dependence between y and the scores (Wang, Sha and Jordan 2010).
    objective: str = "trace"

    def __post_init__(self) -> None:
        check_choice("objective", self.objective, ("trace", "determinant", "hsic"))

    def needs(self, response: Response) -> Sequence[Need[Any]]:
        return moment_needs(response)

    def fit(self, problem: Problem) -> Estimate:
        stream = Stream.of(problem, of_y(working_responses(problem, "central", tails=True)))
        rows = stream.prepare(sample_of(problem))
        kernels = _search(problem, rows)
        matrix, ridge = kernels.matrix * kernels.scales[0], float(kernels.ridges[0])
        regression = objective = SpanCriterion(criterion=criteria.trace, metric=matrix, ridge=ridge)
        if self.objective == "determinant":
            criterion = functools.partial(criteria.determinant, _RESPONSE_RIDGE)
            objective = SpanCriterion(criterion=criterion, metric=matrix, ridge=ridge)
        elif self.objective == "hsic":
            objective = SpanCriterion(
                criterion=criteria.hsic, metric=1 / _HSIC_BANDWIDTH, ridge=1.0
            )
        found = finish(objective, stream, rows, descend(objective, rows, orthonormal(matrix)))
        task = Evidence.of(rows, problem.n_components)
        basis, share = by_share([task], [task.surface(regression.matrix(found.point), ridge)])
        details = {"share": ("component", share), "kernel_ridge": ridge}
        return Estimate(basis=basis, details=details, converged=found.converged)


def _search(problem: Problem, rows: Rows) -> Kernels:
    """The likeliest kernel from several starts. They compete on some of the rows first."""
    d, few = problem.n_components, rows[: trial_size(problem)]
    subspaces = ["central"] if problem.response.n_classes else ["central", "mean"]
    starts = [local_start(problem, subspace) for subspace in subspaces]
    moments = [Kernels.along(basis, rows.x) for basis in moment_starts(problem)]
    found = _likeliest(
        [Kernels.along(basis, rows.x) for basis in starts] + moments, Evidence.of(few, d)
    )
    # A signal too weak for those rows may still show in the moments of all of them.
    return (
        found if len(few.x) == len(rows.x) else _likeliest([found, *moments], Evidence.of(rows, d))
    )


def _likeliest(starts: Sequence[Kernels], task: Evidence) -> Kernels:
    best = min((settle(start, task, 1) for start in starts), key=lambda found: found.value)
    return settle(best, task, 3)
