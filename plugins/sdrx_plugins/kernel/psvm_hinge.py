"""Support vector machines on the same rows, one for each way to divide them by y.

A column of `planes` is a normal and then an offset. Each minimises
|normal|^2 + cost * mean(max(0, 1 - side * (x . normal + offset))), with the corner rounded.
"""

from __future__ import annotations

import functools
from collections.abc import Callable

import numpy as np

from sdrx.plugin import Array, Block, Optimum, Problem, minimize
from sdrx_plugins.forward.large import search_rows

#: The hinge's corner is a parabola over these widths of the margin in turn. The last is the loss.
WIDTHS = 2.0, 0.5, 0.1
# The most steps, of a pass each, from the planes of a sample to those of all the rows.
_FULL_STEPS = 3
# A ridge is chosen for squared errors, and the mean hinge has about this share of their curvature.
_RIDGE_SHARE = 0.25

Sides = Callable[[Array], Array]


def hinge_planes(problem: Problem, sides: Sides, cost: float) -> Optimum:
    """The planes, from a sample and then from every row. `sides` takes y to columns of 0 and 1."""
    sample = problem.sample(search_rows(problem))
    x, sign, weight = _with_ones(sample.x), 2 * sides(sample.y) - 1, sample.w / sample.w.sum()
    planes = np.zeros((problem.p + 1, sign.shape[1]))
    on_sample, penalty = functools.partial(_loss, x, sign, weight), _penalty(problem, cost)
    for width in WIDTHS:
        found = minimize(
            functools.partial(_objective, functools.partial(on_sample, width), penalty),
            planes,
            steps=500,
            tolerance=1e-5 if width == WIDTHS[-1] else 1e-2,
            precondition=_inverse_curvature(x, sign, weight, penalty, width, planes),
        )
        planes = found.point
    if len(sample) == problem.n_rows:
        return found
    whole = minimize(
        functools.partial(_objective, functools.partial(_mean_loss, problem, sides), penalty),
        planes,
        steps=_FULL_STEPS,
        # Steps far shorter than the planes' sampling error are not worth a pass.
        tolerance=0.2 * np.sqrt(planes.size / problem.n),
        precondition=_inverse_curvature(x, sign, weight, penalty, WIDTHS[-1], planes),
    )
    return Optimum(whole.point, whole.value, whole.evaluations, found.converged)


def _penalty(problem: Problem, cost: float) -> Array:
    """P, for which a machine minimises its mean loss plus `normal' P normal`."""
    # A ridge leaves the covariance short of the identity. That part must not fade with the cost.
    ridge = np.eye(problem.p) - problem.covariance
    return np.asarray(np.eye(problem.p) / cost + _RIDGE_SHARE * ridge)


def _with_ones(x: Array) -> Array:
    return np.column_stack([x, np.ones(len(x))])


def _shortfall(x: Array, sign: Array, width: float, planes: Array) -> Array:
    """How far each row is inside the margin, measured from where the rounding starts."""
    return np.asarray(1 + width / 2 - sign * (x @ planes))


def _loss(x: Array, sign: Array, weight: Array, width: float, planes: Array) -> tuple[float, Array]:
    """The weighted sum of the rounded hinge, and its gradient."""
    shortfall = _shortfall(x, sign, width, planes)
    slope = (shortfall / width).clip(0, 1)
    pull = slope * weight[:, None]
    return float(np.vdot(pull, shortfall - slope * (width / 2))), -x.T @ (pull * sign)


def _block_loss(sides: Sides, unit: float, planes: Array, block: Block) -> tuple[float, Array]:
    return _loss(_with_ones(block.x), 2 * sides(block.y) - 1, block.w * unit, WIDTHS[-1], planes)


def _mean_loss(problem: Problem, sides: Sides, planes: Array) -> tuple[float, Array]:
    return problem.reduce(functools.partial(_block_loss, sides, 1 / problem.total_weight, planes))


def _objective(
    loss: Callable[[Array], tuple[float, Array]], penalty: Array, planes: Array
) -> tuple[float, Array]:
    value, gradient = loss(planes)
    pull = penalty @ planes[:-1]
    gradient[:-1] += 2 * pull
    return value + float(np.vdot(planes[:-1], pull)), gradient


def _inverse_curvature(
    x: Array, sign: Array, weight: Array, penalty: Array, width: float, planes: Array
) -> Callable[[Array], Array]:
    """Multiplies by each machine's inverse Hessian, which the rows in the corner make."""
    shortfall = _shortfall(x, sign, width, planes)
    # The offset gets a penalty too, since the corner may hold no row.
    least = 2 * np.pad(penalty, (0, 1))
    least[-1, -1] = 2 * penalty.diagonal().min()
    hessians = [
        least + (x[corner].T * weight[corner]) @ x[corner] / width
        for corner in ((shortfall > 0) & (shortfall <= width)).T
    ]
    inverses = np.linalg.inv(np.array(hessians))
    return lambda gradient: (inverses @ gradient.T[:, :, None])[:, :, 0].T
