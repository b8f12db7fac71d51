"""Quasi-Newton descent, on free arrays and on subspaces; and the parts of a Gauss-Newton step."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from sdrx.numerics import Array
from sdrx.numerics.linalg import orthonormal

Objective = Callable[[Array], tuple[float, Array]]


@dataclass(frozen=True)
class Optimum:
    """Where a descent ended.

    Attributes
    ----------
    point, value
        The best point, and the objective there.
    evaluations
        How many times the objective was evaluated.
    converged
        Whether it met its tolerance.
    """

    point: Array
    value: float
    evaluations: int
    converged: bool


def minimize(
    objective: Objective,
    start: Array,
    *,
    steps: int = 100,
    tolerance: float = 1e-6,
    first_step: float = 0.1,
    max_step: float = 1.0,
    negligible: float = 0.0,
    precondition: Callable[[Array], Array] | None = None,
) -> Optimum:
    """L-BFGS with backtracking. `objective` gives the value and the gradient at a point.

    Steps are lengths in the point's own units, so the objective's scale does not matter. The
    descent has converged when the next step would be shorter than `tolerance`, or when three
    steps together have lowered the value by less than `negligible`. `precondition` multiplies a
    gradient by a guess at the inverse Hessian, and then sets the first step.
    """
    point, evaluations = start, 1
    value, gradient = objective(point)
    history: deque[tuple[Array, Array, float]] = deque(maxlen=10)
    recent = deque([np.inf, value], maxlen=4)
    for _ in range(steps):
        slope = float(np.linalg.norm(gradient))
        if slope == 0 or recent[0] - value < negligible:
            return Optimum(point, value, evaluations, True)
        if history:
            step = -_two_loops(gradient, history, precondition or np.asarray)
        else:
            step = -precondition(gradient) if precondition else gradient * (-first_step / slope)
        step *= min(1.0, max_step / float(np.linalg.norm(step)))
        while True:
            if not np.linalg.norm(step) >= tolerance:
                return Optimum(point, value, evaluations, bool(np.isfinite(slope)))
            new_value, new_gradient = objective(point + step)
            evaluations += 1
            expected = float(np.vdot(gradient, step))
            if new_value <= value + 1e-4 * expected:
                break
            shrink = -expected / (2 * (new_value - value - expected))
            step *= min(0.5, shrink) if shrink > 0.1 else 0.1
        change = new_gradient - gradient
        curvature = float(np.vdot(step, change))
        if curvature > 1e-10 * np.linalg.norm(step) * np.linalg.norm(change):
            history.append((step, change, curvature))
        else:
            history.clear()
            first_step = 2 * float(np.linalg.norm(step))
        point, value, gradient = point + step, new_value, new_gradient
        recent.append(value)
    return Optimum(point, value, evaluations, False)


def _two_loops(
    gradient: Array,
    history: deque[tuple[Array, Array, float]],
    precondition: Callable[[Array], Array],
) -> Array:
    """The gradient times the inverse Hessian that the recent steps imply."""
    direction, factors = gradient.copy(), []
    for step, change, curvature in reversed(history):
        factors.append(np.vdot(step, direction) / curvature)
        direction -= factors[-1] * change
    _, change, curvature = history[-1]
    direction = precondition(direction) * (curvature / np.vdot(change, precondition(change)))
    for step, change, curvature in history:
        direction += (factors.pop() - np.vdot(change, direction) / curvature) * step
    return direction


def minimize_subspace(
    objective: Objective,
    start: Array,
    *,
    steps: int = 100,
    tolerance: float = 1e-6,
    first_step: float = 0.1,
    negligible: float = 0.0,
) -> Optimum:
    """Minimise a function of span(B). It is called with an orthonormal B and gives dvalue/dB.

    The descent runs on a free matrix A = BR, where the gradient is (I - BB') G R'^-1.
    """

    def free(point: Array) -> tuple[float, Array]:
        basis = orthonormal(point)
        value, gradient = objective(basis)
        tangent = gradient - basis @ (basis.T @ gradient)
        return value, np.linalg.solve(basis.T @ point, tangent.T).T

    found = minimize(
        free,
        orthonormal(start),
        steps=steps,
        tolerance=tolerance,
        first_step=first_step,
        max_step=0.5,
        negligible=negligible,
    )
    return replace(found, point=orthonormal(found.point))


def conjugate_gradients(
    times: Callable[[Array], Array], target: Array, inverse: Array, *, steps: int, tolerance: float
) -> Array:
    """Solve `times(step) = target`, where `times` is linear, symmetric and positive definite.

    `target @ inverse` should be near the answer. It ends once the residual's squared length, in
    that metric, has fallen to the share `tolerance`.
    """
    step, residual, direction = np.zeros_like(target), target, target @ inverse
    first = size = np.vdot(residual, direction)
    for _ in range(steps):
        if size <= tolerance * first:
            break
        image = times(direction)
        length = size / np.vdot(direction, image)
        step, residual = step + length * direction, residual - length * image
        scaled = residual @ inverse
        size, before = np.vdot(residual, scaled), size
        direction = scaled + size / before * direction
    return step


def secant_gain(gain: float, ratio: float) -> float:
    """What to multiply a step by: more for steps that creep, and less for those that swing.

    `gain` multiplied the step before, and the new one is `ratio` times that one, along it.
    """
    return min(max(gain / max(1 - ratio, 0.1), 0.3), 2.0)
