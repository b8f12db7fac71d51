"""Sufficient dimension reduction by distance covariance."""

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
    Optimum,
    Problem,
    Refined,
    Response,
    Rows,
    Sampled,
    Traits,
    eigen,
    minimize,
    minimize_subspace,
    without_wild_rows,
)
from sdrx_plugins.forward.large import search_rows
from sdrx_plugins.forward.sharpening import reshaped
from sdrx_plugins.forward.targets import working_responses
from sdrx_plugins.kernel.dcov_pairs import AllPairs, Anchors, centred_distances
from sdrx_plugins.kernel.starts import local_start, moment_needs, moment_starts

#: Up to so many rows, every pair is used.
EXACT_ROWS = 2000
# Beyond that, each row is paired with so many anchors, in at most so many steps of a pass each.
_ANCHORS, _FULL_STEPS = 256, 6


@dataclass(frozen=True, kw_only=True)
class DCOV(Method):
    """Distance covariance (Sheng and Yin 2016): the uncorrelated scores that depend most on y.

    It has no bandwidth and no slices. Small data uses every pair of rows. More rows start from
    the answer for a sample, and are each paired with a few anchors. Large data is finished by a
    regression on the scores.

    The anchors estimate only a function of the scores and y, so the error still falls with all the
    rows. A fit with fewer components is not part of one with more. Directions are ordered by their
    parts of the criterion, and `details.distance_correlation` is measured on up to 2,000 rows.
    """

    name = "dcov"
    traits = Traits(classes=True, several=True)

    def needs(self, response: Response) -> Sequence[Need[Any]]:
        return [*moment_needs(response), Sampled()]

    @without_wild_rows
    def fit(self, problem: Problem) -> Estimate:
        responses, sample = problem.standard_y(), Refined.rows_of(problem)[:EXACT_ROWS]
        starts = [local_start(problem, "central"), *moment_starts(problem)]
        rows = Rows(x=sample.x, y=responses(sample.y), w=sample.w)
        criterion = AllPairs.of(rows)
        found = _search(criterion, starts)
        basis, converged, notes = found.point, found.converged, []
        can_turn = problem.n_components < problem.p
        if can_turn and problem.n_rows > search_rows(problem):
            # Unless the scores are independent of the rest of x, the maximum is off the subspace.
            central = working_responses(problem, "central", tails=True)
            refined = Refined.of(problem, Guess(basis=basis, responses=central))
            finished = reshaped(refined).finished()
            basis, converged = finished.basis, finished.converged
            notes = ["The answer for a sample was finished by a regression on every row."]
        elif can_turn and len(sample) < problem.n_rows:
            basis = _on_all_rows(problem, rows, responses, basis)
            notes = [f"Each row is paired with {_ANCHORS} anchors, and not with every other row."]
        value, gradient = criterion(basis)
        # Within the span, order the directions by their parts in the criterion, which add up to it.
        basis = basis @ eigen(basis.T @ gradient)[1]
        details = {"distance_correlation": _correlation(rows, basis, -value, criterion.variance)}
        return Estimate(basis=basis, details=details, notes=notes, converged=converged)


def _search(criterion: AllPairs, starts: Sequence[Array]) -> Optimum:
    """Climb roughly from every start, and finish the best."""
    rough = [minimize_subspace(criterion, start, steps=15, tolerance=1e-2) for start in starts]
    best = min(rough, key=lambda found: found.value)
    return minimize_subspace(criterion, best.point, steps=500, tolerance=1e-4, first_step=0.01)


def _on_all_rows(
    problem: Problem, rows: Rows, responses: Callable[[Array], Array], basis: Array
) -> Array:
    """Turn the sample's basis across itself, to the maximum of the criterion with anchors."""
    anchors = Anchors.of(rows.subset(_ANCHORS), basis, responses)
    values, vectors = eigen(anchors.curvature(rows, basis))
    # Along a direction that y hardly depends on, the curvature is noise of either sign.
    inverse = vectors / np.maximum(np.abs(values), 0.02 * abs(values[0]) + 1e-12) @ vectors.T
    found = minimize(
        functools.partial(_turned, problem, anchors, basis),
        np.zeros_like(basis),
        steps=_FULL_STEPS,
        # Steps far shorter than the sampling error of all the rows are not worth a pass.
        tolerance=0.2 * np.sqrt(basis.size / problem.n),
        max_step=0.5,
        precondition=lambda gradient: gradient @ inverse,
    )
    return _nearest_orthonormal(basis + found.point)[0]


def _nearest_orthonormal(matrix: Array) -> tuple[Array, Array]:
    """That basis, and the symmetric matrix that takes `matrix` to it."""
    values, vectors = np.linalg.eigh(matrix.T @ matrix)
    root = vectors / np.sqrt(values) @ vectors.T
    return matrix @ root, root


def _turned(problem: Problem, anchors: Anchors, origin: Array, turn: Array) -> tuple[float, Array]:
    """One pass: the criterion for the basis nearest `origin + turn`, and its gradient in `turn`."""
    basis, root = _nearest_orthonormal(origin + turn)
    value, gradient = problem.reduce(functools.partial(anchors.sums, basis))
    gradient = (gradient - basis @ (basis.T @ gradient)) @ root
    gradient -= origin @ (origin.T @ gradient)
    return value / problem.total_weight, gradient / problem.total_weight


def _correlation(rows: Rows, basis: Array, covariance: float, variance: float) -> float:
    """The distance correlation, from the squared distance covariance and that of y with itself."""
    weight = rows.w / rows.w.sum()
    product = variance * (weight @ centred_distances(rows.x @ basis, weight) ** 2 @ weight)
    return float(np.sqrt(max(covariance, 0) / np.sqrt(product))) if product > 0 else 0.0
