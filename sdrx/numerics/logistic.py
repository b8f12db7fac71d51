"""Smooth class probabilities: multinomial logistic regression on the smoother's features.

The bandwidths start from those of least squares on the classes' indicators. They and the ridge then
maximise Laplace's approximation to the evidence, with the Hessian taken class by class.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from sdrx.numerics import Array
from sdrx.numerics.landmarks import prior_root
from sdrx.numerics.optimize import Objective, minimize
from sdrx.numerics.smoothing import Bumps, Pilot, choose_bumps, location
from sdrx.numerics.stages import Affine, Chain, Softmax, joined, run

#: The most passes over rows that the pilot does not hold.
MOST_PASSES = 8
_TILE_ROWS = 1024
# Least squares sees the classes as at most so many columns.
_CODE_COLUMNS = 64
# The ridges of the bumps to try in turn, until the evidence falls.
_RIDGES = np.append(1e6, 16 / 4.0 ** np.arange(7))
# Bumps with more variance than this, in logits, are discouraged.
_PLAUSIBLE_VARIANCE = 10.0
# The ridges of the slopes on standard scores, and of the intercepts. They only keep the logits
# finite when the classes separate.
_TREND_RIDGE, _INTERCEPT_RIDGE = 0.4, 1e-4


@dataclass(frozen=True, kw_only=True)
class _Logits:
    #: From the scores to the columns whose coefficients these are.
    design: Chain
    coefficients: Array
    ridge: Array
    #: Minus the log of the evidence.
    cost: float


def classify(rows: Pilot, drawn: Array, total_weight: float) -> Chain:
    """A chain that gives each class's probability. The targets are one column of class numbers.

    `drawn` is the share of each class's rows that the pilot holds, which lets it hold all of a rare
    class. A class with no rows has the probability 0.
    """
    present = np.unique(rows.targets).astype(np.intp)
    indicators = functools.partial(_indicators, present)
    y, w = indicators(rows.targets), rows.weights * (rows.sizes[0] / rows.weights.sum())
    bumps = choose_bumps(rows, _codes(present, len(drawn))).bumps
    # Logits are smoother than probabilities, which level off at 0 and 1.
    fits = [_best_ridge(bumps.widened(factor), rows.scores, y, w) for factor in (1, 2)]
    fit = min(fits, key=lambda found: found.cost)
    coefficients = fit.coefficients
    if not rows.complete:
        coefficients = _on_all_rows(
            fit, rows, indicators, drawn[present], rows.sizes[1] / total_weight
        )
    matrix = np.zeros((len(coefficients), len(drawn)))
    matrix[:, present] = coefficients
    return (*joined(fit.design, (Affine(matrix, np.where(drawn > 0, 0, -np.inf)),)), Softmax())


def _codes(present: Array, classes: int) -> Callable[[Array], Array]:
    """A function of class numbers: their indicators, or for many, a few random sums of those."""
    if len(present) <= _CODE_COLUMNS:
        return functools.partial(_indicators, present)
    codes = np.random.default_rng(0).standard_normal((classes, _CODE_COLUMNS)) / _CODE_COLUMNS**0.5
    return lambda numbers: codes[numbers[:, 0].astype(np.intp)]


def _indicators(present: Array, numbers: Array) -> Array:
    return np.asarray(numbers == present, np.float64)


def _design(bumps: Bumps, u: Array, w: Array) -> Chain:
    """Gives the combinations of bumps that vary, the standard scores, and 1."""
    (m, d), root = bumps.landmarks.shape, prior_root(bumps.centres)
    features, share = run(bumps.features, u), w / w.sum()
    mean = share @ features
    centred = (features - mean)[:, :m] @ root * np.sqrt(share)[:, None]
    values, vectors = np.linalg.eigh(centred.T @ centred)
    # Even the least ridge would leave nothing of the others.
    kept = root @ vectors[:, values > 1e-6]
    matrix = np.zeros((m + d, kept.shape[1] + d + 1))
    matrix[:m, : kept.shape[1]] = kept
    matrix[m:, kept.shape[1] : -1] = np.diag(1 / location(features[:, m:], w)[1])
    return (*bumps.features, Affine(matrix, np.eye(len(matrix.T))[-1] - mean @ matrix))


def _best_ridge(bumps: Bumps, u: Array, y: Array, w: Array) -> _Logits:
    design, classes = _design(bumps, u, w), y.shape[1]
    columns = run(design, u)
    loss = functools.partial(_loss, columns, y, w)
    coefficients = np.zeros((columns.shape[1], classes))
    coefficients[-1] = np.log(w @ y) - np.log(w @ y).mean()
    curvature = _curvature(columns, w, coefficients)
    fits: list[_Logits] = []
    for strength in _RIDGES:
        ridge = np.full(len(coefficients), strength)
        ridge[-1 - u.shape[1] :], ridge[-1] = _TREND_RIDGE, _INTERCEPT_RIDGE
        # The first descent starts far away, where the curvature is another.
        for _ in range(1 if fits else 2):
            coefficients, value = _descend(loss, coefficients, curvature, ridge, 100, 1e-4)
            curvature = _curvature(columns, w, coefficients)
        volume = np.linalg.slogdet(curvature + np.diag(ridge))[1] - np.log(ridge).sum()
        cost = value + volume.mean() * (classes - 1) / 2 + 1 / strength / _PLAUSIBLE_VARIANCE
        # Bumps must earn their two parameters.
        fits.append(
            _Logits(design=design, coefficients=coefficients, ridge=ridge, cost=cost + bool(fits))
        )
        # A weak ridge may pay where a middling one does not, so a small fall is not the end.
        if fits[-1].cost > min(fit.cost for fit in fits) + 3:
            break
    return min(fits, key=lambda fit: fit.cost)


def _on_all_rows(
    fit: _Logits, rows: Pilot, indicators: Callable[[Array], Array], drawn: Array, unit: float
) -> Array:
    """The coefficients after a few steps on every row. `unit` turns a weight into a count."""
    # Drawing by class changes only the intercepts (Prentice and Pyke 1979).
    start = fit.coefficients.copy()
    start[-1] -= np.log(drawn) - np.log(drawn).mean()
    w = unit * rows.weights / (indicators(rows.targets) @ drawn)
    curvature = _curvature(run(fit.design, rows.scores), w, start)
    passes = iter(range(MOST_PASSES))

    def loss(coefficients: Array) -> tuple[float, Array]:
        if next(passes, None) is None:
            return np.inf, np.zeros_like(coefficients)
        value, gradient = rows.reduce(
            functools.partial(_block_loss, fit.design, indicators, coefficients)
        )
        return unit * value, unit * gradient

    return _descend(loss, start, curvature, fit.ridge, MOST_PASSES, 0.1)[0]


def _block_loss(
    design: Chain,
    indicators: Callable[[Array], Array],
    coefficients: Array,
    u: Array,
    y: Array,
    w: Array,
) -> tuple[float, Array]:
    # The design's last map is applied to the coefficients, which are far fewer than the rows.
    *features, last = design
    assert isinstance(last, Affine)
    matrix = np.vstack([last.matrix, last.bias])
    value, gradient, own = (
        0.0,
        np.zeros((len(matrix), coefficients.shape[1])),
        matrix @ coefficients,
    )
    for start in range(0, len(u), _TILE_ROWS):
        part = slice(start, start + _TILE_ROWS)
        columns = np.pad(run(tuple(features), u[part]), ((0, 0), (0, 1)), constant_values=1)
        found = _loss(columns, indicators(y[part]), w[part], own)
        value, gradient = value + found[0], gradient + found[1]
    return value, matrix.T @ gradient


def _loss(columns: Array, y: Array, w: Array, coefficients: Array) -> tuple[float, Array]:
    """Minus the log likelihood, and its gradient."""
    logits = coefficients.T @ columns.T
    logits -= logits.max(axis=0)
    odds = np.exp(np.maximum(logits, -100))
    total = odds.sum(axis=0)
    value = w @ (np.log(total) - np.einsum("ij,ji->j", logits, y))
    return float(value), (((odds / total - y.T) * w) @ columns).T


def _curvature(columns: Array, w: Array, coefficients: Array) -> Array:
    """Each class's block of the Hessian, scaled so that it is exact for two classes."""
    probability, classes = Softmax()(columns @ coefficients), coefficients.shape[1]
    variance = w[:, None] * probability * (1 - probability) * classes / (classes - 1)
    blocks = []
    for own in variance.T[: 1 if classes == 2 else None]:
        # Rows that are far from a class add nothing to its block.
        near = own > 1e-5 * own.max()
        scaled = columns[near] * np.sqrt(own[near])[:, None]
        blocks.append(scaled.T @ scaled)
    return np.array(blocks)


def _descend(
    loss: Objective, start: Array, curvature: Array, ridge: Array, steps: int, tolerance: float
) -> tuple[Array, float]:
    """Minimise the penalised loss, in coordinates whose unit is about a standard error."""
    inverse = np.linalg.inv(np.linalg.cholesky(curvature + np.diag(ridge)))

    def moved(point: Array) -> Array:
        step = (point[:, None] @ inverse)[:, 0].T
        # Adding the same to every class's logit changes nothing.
        return np.asarray(start + step - step.mean(axis=1, keepdims=True))

    def objective(point: Array) -> tuple[float, Array]:
        coefficients = moved(point)
        value, gradient = loss(coefficients)
        pull = ridge[:, None] * coefficients
        slope = (inverse @ (gradient + pull).T[..., None])[..., 0]
        return value + float(np.vdot(pull, coefficients)) / 2, slope

    found = minimize(
        objective,
        np.zeros(start.shape[::-1]),
        steps=steps,
        tolerance=tolerance,
        first_step=1.0,
        max_step=np.inf,
    )
    return moved(found.point), found.value
