"""Descent on a criterion of a span with fixed kernels: on a sample, and then on every row."""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from sdrx.plugin import (
    Array,
    Optimum,
    Rows,
    choose_landmarks,
    iterations,
    minimize_subspace,
    orthonormal,
)
from sdrx_plugins.kernel.landmarks import Criterion, Stream, evaluate, landmark_count

#: The most times that the criterion is evaluated on every row. Each takes two passes.
EVALUATIONS = 5
# The most choices of landmarks in a descent on the sample.
_ROUNDS = 8


@dataclass(frozen=True, kw_only=True)
class SpanCriterion:
    """A criterion as a function of an orthonormal basis B."""

    criterion: Criterion
    #: A matrix A, for the kernel on x B B'A; or one over a bandwidth, for the kernel on x B.
    metric: Array | float
    ridge: float
    landmarks: Array | None = None

    def matrix(self, basis: Array) -> Array:
        if isinstance(self.metric, float):
            return basis * self.metric
        return np.asarray(basis @ (basis.T @ self.metric))

    def around(self, basis: Array, rows: Rows) -> SpanCriterion:
        """With landmarks that cover the rows as this basis projects them."""
        count = landmark_count(basis.shape[1], len(rows.x))
        return replace(self, landmarks=choose_landmarks(rows.x, self.matrix(basis), count))

    def __call__(self, data: Rows | Stream, basis: Array) -> tuple[float, Array]:
        assert self.landmarks is not None
        value, gradient, _ = evaluate(
            self.criterion, data, self.landmarks, self.matrix(basis), self.ridge
        )
        if isinstance(self.metric, float):
            return value, gradient * self.metric
        return value, _through_projector(gradient, self.metric, basis)


def descend(objective: SpanCriterion, rows: Rows, basis: Array) -> Optimum:
    """Minimise on rows in memory, with new landmarks whenever the span has turned far."""
    for _ in range(_ROUNDS):
        function = functools.partial(objective.around(basis, rows), rows)
        found = minimize_subspace(
            function,
            basis,
            steps=50,
            tolerance=1e-5,
            first_step=0.02,
            negligible=0.05 / len(rows.x),
        )
        turn = np.linalg.norm(found.point - basis @ (basis.T @ found.point))
        basis = found.point
        if found.converged and turn < 0.3:
            break
    return found


def on_every_row(objective: SpanCriterion, stream: Stream, rows: Rows, found: Optimum) -> Optimum:
    """Go from the minimum on a sample of the rows to the minimum on all of them.

    Each step minimises the sample's objective, tilted to have the gradient of the whole (Jordan,
    Lee and Yang 2019). That is a Newton step with the sample's curvature.
    """
    n, size, basis = stream.problem.n_rows, len(rows.x), found.point
    if size == n or basis.shape[0] == basis.shape[1]:
        return found
    objective = objective.around(basis, rows)
    on_sample = functools.partial(objective, rows)
    best, trial, noise, gain = np.inf, basis, 0.0, 0.0
    for _ in iterations(range(EVALUATIONS), "round"):
        value, gradient = objective(stream, trial)
        if value > best:
            trial, gain = orthonormal(basis + trial @ (trial.T @ basis)), gain / 4
        else:
            best, basis = value, trial
            base, own = on_sample(basis)
            tilt = gradient - own
            tilted = functools.partial(_tilted, on_sample, tilt - basis @ (basis.T @ tilt), basis)
            step = minimize_subspace(
                tilted, basis, steps=30, tolerance=1e-7, first_step=0.005, negligible=0.05 / n
            )
            trial, gain = step.point, base - step.value
            # The first step undoes the sample's error, which tells how large that of the whole is.
            noise = noise or gain * size / (n - size)
        if gain <= 2 * noise:
            return replace(found, point=trial, value=best, converged=True)
    return replace(found, point=basis, value=best, converged=gain <= 20 * noise)


def _tilted(
    function: Callable[[Array], tuple[float, Array]], tilt: Array, origin: Array, basis: Array
) -> tuple[float, Array]:
    value, gradient = function(basis)
    value += float(np.vdot(tilt, basis @ (basis.T @ origin)))
    return value, gradient + _through_projector(tilt, origin, basis)


def _through_projector(gradient: Array, matrix: Array, basis: Array) -> Array:
    """The gradient in B, from that in B B' matrix."""
    return np.asarray(gradient @ (matrix.T @ basis) + matrix @ (gradient.T @ basis))
