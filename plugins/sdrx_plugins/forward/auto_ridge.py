"""Ridge and logistic regression on a design, with the penalty that the data makes likeliest."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from sdrx.plugin import (
    Affine,
    Array,
    Block,
    Chain,
    Estimate,
    Method,
    Need,
    Predictor,
    Problem,
    Response,
    Responses,
    RidgePath,
    Softmax,
    Traits,
    minimize,
)
from sdrx_plugins.forward.auto_design import Design, curves_of, surface_of

# The rows in memory, which a design is learned on and a logistic fit starts from.
_ROWS = 2**13
_TILE = 2048
# The share of a sum of squares that rounding could account for, with a wide margin.
_ROUNDING = 1e-11
# Ridges to try, as multiples of the columns' total scatter.
_RIDGES = np.logspace(-11, 3, 57)
# The rounds that settle a logistic fit's ridge, and its steps over rows that are not in memory.
_ROUNDS, _PASSES = 8, 5
# MacKay's ridge is too strong for classes that all but separate, and calibration can only make
# probabilities less sure. So this share of it is used.
_LOOSENED = 1 / 3


@dataclass(frozen=True, kw_only=True)
class Ridge(Method):
    """A penalised regression. Its components span its predictions, or the logits of classes."""

    name = "ridge"

    #: "linear", "curves" or "surface".
    shape: str = "linear"

    @property
    def traits(self) -> Traits:
        return Traits(
            classes=True,
            several=True,
            whitens=False,
            linear=self.shape == "linear",
            predicts=True,
            chooses_components=True,
            mean_only=True,
        )

    def needs(self, response: Response) -> Sequence[Need[Any]]:
        return [Responses()]

    def max_components(self, problem: Problem) -> int:
        classes = problem.response.n_classes
        return classes - 1 if classes else problem.response.size

    def fit(self, problem: Problem) -> Estimate:
        rows, standard = problem.sample(_ROWS), problem.standard_y()
        design = self._design(problem, rows, standard(rows.y))
        axes = _Axes.of(problem, design, standard)
        if problem.response.n_classes:
            slopes, outward = _logistic(problem, rows, axes)
        else:
            slopes, outward = _least_squares(problem, axes)
        # The components are the principal axes of what is predicted.
        spread = np.sqrt(axes.path.values)[:, None]
        left, size, right = np.linalg.svd(spread * slopes, full_matrices=False)
        count = min(problem.n_components, max(1, np.count_nonzero(size > 1e-6 * size[0])))
        if not size[0] > 0:
            left, size = np.eye(len(slopes), 1), np.zeros(1)
        matrix = axes.path.vectors @ (left[:, :count] / spread) * np.sqrt(problem.n)
        back = size[:count, None] * right[:count] / np.sqrt(problem.n)
        predictor = Predictor(outward).after(Affine(back, -axes.mean @ matrix @ back))
        if self.shape == "linear":
            return Estimate(basis=matrix, predictor=predictor)
        return Estimate(embedding=design.times(matrix), predictor=predictor)

    def _design(self, problem: Problem, rows: Block, y: Array) -> Design:
        if self.shape == "linear":
            return Design(root=np.eye(problem.p))
        if self.shape == "curves":
            return curves_of(rows)
        # The indicators of classes add up to one, so together they tell less than their number.
        classes = problem.response.n_classes
        y = np.linalg.svd(y, full_matrices=False)[0][:, : classes - 1] if classes else y
        return surface_of(rows, y / y.std(axis=0).clip(1e-12), min(1.0, problem.n / len(rows)))


@dataclass(frozen=True, kw_only=True)
class _Axes:
    """The principal axes of a design. Scatter is that of as many rows as the data is worth."""

    design: Design
    mean: Array
    path: RidgePath

    @classmethod
    def of(cls, problem: Problem, design: Design, standard: Callable[[Array], Array]) -> _Axes:
        sums = problem.reduce(functools.partial(_products, design, standard))
        mean, square, cross = (part / problem.total_weight for part in sums)
        scatter = problem.n * (square - mean[:, None] * mean)
        values, vectors = np.linalg.eigh(design.root.T @ scatter @ design.root)
        vectors = design.root @ vectors
        # Wide bumps are all but dependent, and what rounding leaves of them must not explain y.
        rounding = _ROUNDING * np.maximum(problem.n * square.diagonal() @ vectors**2, values[-1])
        real = np.flatnonzero(values > rounding)[::-1]
        vectors = vectors[:, real]
        path = RidgePath(values=values[real], vectors=vectors, cross=problem.n * vectors.T @ cross)
        return cls(design=design, mean=mean, path=path)


def _tiles(block: Block) -> list[Block]:
    return [block[start : start + _TILE] for start in range(0, len(block), _TILE)]


def _products(
    design: Design, standard: Callable[[Array], Array], block: Block
) -> tuple[Array, ...]:
    """The weighted sums of the columns, of their products, and of their products with y."""
    sums: tuple[Any, ...] = (0, 0, 0)
    for tile in _tiles(block):
        root = np.sqrt(tile.w)[:, None]
        columns = design(tile.x) * root
        own = root[:, 0] @ columns, columns.T @ columns, columns.T @ (standard(tile.y) * root)
        sums = tuple(total + part for total, part in zip(sums, own, strict=True))
    return sums


def _least_squares(problem: Problem, axes: _Axes) -> tuple[Array, Chain]:
    """The standard responses' slopes on the axes, and the way back to the units of y."""
    path, n = axes.path, problem.n
    ridges = _RIDGES * path.values.sum()
    left = np.maximum(1 - path.explained(ridges) / n, 0) + _ROUNDING
    volume = np.log1p(path.values / ridges[:, None]).sum(axis=1, keepdims=True)
    ridge = ridges[((n - 1) * np.log(left) + volume).argmin(axis=0)]
    y = problem.moments(Responses())
    deviation = np.sqrt(y.covariance.diagonal())
    outward = Affine(np.diag(deviation)[deviation > 0], y.mean)
    return path.cross / (path.values[:, None] + ridge), (outward,)


def _logistic(problem: Problem, rows: Block, axes: _Axes) -> tuple[Array, Chain]:
    """The logits' slopes on the axes, and the way from their sums to the probabilities.

    The ridge follows MacKay's (1992) rule. Along these axes the Hessian is near its diagonal.
    """
    rates = problem.moments(Responses()).mean
    present, vectors = np.flatnonzero(rates), axes.path.vectors
    # A last column of ones gives the intercepts.
    turn = Affine(np.pad(vectors, ((0, 0), (0, 1))), np.append(-axes.mean @ vectors, 1))
    columns, y = turn(axes.design(rows.x)), 1.0 * (rows.y == present)
    n, squares = min(problem.n, len(rows)), columns**2
    w, penalised = rows.w * (n / rows.w.sum()), np.append(np.ones(vectors.shape[1]), 1e-6)[:, None]
    slopes = np.zeros((len(penalised), len(present)))
    slopes[-1] = np.log(rates[present])
    ridge = axes.path.values.sum() / problem.n / 4

    def curvature() -> Array:
        probability = Softmax()(columns @ slopes)
        return np.asarray(squares.T @ (w[:, None] * probability * (1 - probability)))

    loss = functools.partial(_log_loss, columns, y, w)
    for _ in range(_ROUNDS):
        slopes = _descend(loss, slopes, curvature(), ridge * penalised, steps=25)
        # The same may be added to every class's logit, so one class's slopes are not free.
        free = 1 - 1 / len(present)
        probability = Softmax()(columns @ slopes)[:, : 1 if len(present) == 2 else None]
        variances = w * (probability * (1 - probability)).T / free
        fitted = np.mean([_degrees_of_freedom(columns, own, ridge) for own in variances])
        wanted = (len(present) - 1) * fitted / ((slopes[:-1] ** 2).sum() + 1e-300)
        if abs(np.log(wanted / ridge + 1e-300)) < 0.2:
            break
        ridge = float(np.clip(wanted, ridge / 10, ridge * 10))
    ridge *= _LOOSENED
    slopes = _descend(loss, slopes, curvature(), ridge * penalised, steps=40)
    if len(rows) < problem.n_rows:
        unit = problem.n / problem.total_weight

        def on_all(slopes: Array) -> tuple[float, Array]:
            matrix = np.vstack([turn.matrix, turn.bias])
            own = functools.partial(_block_loss, axes.design, present, matrix @ slopes)
            value, gradient = problem.reduce(own)
            return unit * value, unit * matrix.T @ gradient

        slopes = _descend(on_all, slopes, curvature() * problem.n / n, ridge * penalised, _PASSES)
    intercepts = np.full(len(rates), -np.inf)
    intercepts[present] = slopes[-1]
    centred = slopes[:-1] - slopes[:-1].mean(axis=1, keepdims=True)
    return centred, (Affine(np.eye(len(rates))[present], intercepts), Softmax())


def _degrees_of_freedom(columns: Array, variance: Array, ridge: float) -> float:
    """How many of one class's slopes the rows settle. Those far from its boundary settle none."""
    near = variance > 1e-3 * variance.max()
    own, root = columns[near, :-1], np.sqrt(variance[near])[:, None]
    own = (own - np.average(own, axis=0, weights=variance[near])) * root
    diagonal = np.einsum("ij,ij->j", own, own)
    # Columns that the ridge all but silences hardly compete with each other.
    strong = diagonal > ridge / 4
    own = own[:, strong]
    values = np.linalg.eigvalsh(own.T @ own if len(own) > own.shape[1] else own @ own.T)
    values = np.append(values, diagonal[~strong])
    return float((values / (values + ridge)).sum())


def _log_loss(columns: Array, y: Array, w: Array, slopes: Array) -> tuple[float, Array]:
    probability = Softmax()(columns @ slopes)
    value = -w @ np.log((probability * y).sum(axis=1) + 1e-300)
    return float(value), ((w[:, None] * (probability - y)).T @ columns).T


def _block_loss(design: Design, present: Array, slopes: Array, block: Block) -> tuple[float, Array]:
    found = []
    for tile in _tiles(block):
        columns = np.pad(design(tile.x), ((0, 0), (0, 1)), constant_values=1)
        found.append(_log_loss(columns, 1.0 * (tile.y == present), tile.w, slopes))
    return sum(value for value, _ in found), np.sum([gradient for _, gradient in found], axis=0)


def _descend(
    loss: Callable[[Array], tuple[float, Array]],
    start: Array,
    curvature: Array,
    ridge: Array,
    steps: int,
) -> Array:
    def objective(slopes: Array) -> tuple[float, Array]:
        value, gradient = loss(slopes)
        return value + float(np.vdot(ridge * slopes, slopes)) / 2, gradient + ridge * slopes

    return minimize(
        objective,
        start,
        steps=steps,
        max_step=np.inf,
        negligible=0.05,
        precondition=lambda gradient: gradient / (2 * curvature + ridge),
    ).point
