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
)
from sdrx_plugins.forward.auto_design import (
    Design,
    blend_of,
    curves_of,
    rules_of,
    surface_of,
    tiles,
)
from sdrx_plugins.forward.auto_kernel import SCALE_ROWS
from sdrx_plugins.forward.auto_logistic import Logistic, at_true_rates
from sdrx_plugins.forward.auto_rules import learn_rules

#: The rows in memory, which a design is learned on and a logistic fit starts from.
FITTED_ROWS = 2**13
#: The shapes whose predictions, or logits, a blend averages.
BLENDED = "surface", "rules"
# The share of a sum of squares that rounding could account for, with a wide margin.
_ROUNDING = 1e-11
# Ridges to try, as multiples of the columns' total scatter.
_RIDGES = np.logspace(-11, 3, 57)


@dataclass(frozen=True, kw_only=True)
class Ridge(Method):
    """A penalised regression. Its components span its predictions, or the logits of classes."""

    name = "ridge"

    #: "linear", "curves", "surface", "rules" or the "blend" of the last two.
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
        axes = self._axes(problem)
        if problem.response.n_classes:
            slopes, outward = _logistic(problem, axes)
        else:
            slopes, outward = _least_squares(problem, axes)
        # The components are the principal axes of what is predicted.
        spread = np.sqrt(axes.path.values)[:, None]
        left, size, right = np.linalg.svd(spread * slopes, full_matrices=False)
        count = min(problem.n_components, max(1, np.count_nonzero(size > 1e-6 * size[0])))
        if not size[0] > 0:
            left, size = np.eye(len(slopes), 1), np.zeros(1)
        matrix = axes.path.vectors @ (left[:, :count] / spread) * np.sqrt(problem.usual_n)
        back = size[:count, None] * right[:count] / np.sqrt(problem.usual_n)
        predictor = Predictor(outward).after(Affine(back, -axes.mean @ matrix @ back))
        if self.shape == "linear":
            return Estimate(basis=matrix, predictor=predictor)
        return Estimate(embedding=axes.design.times(matrix), predictor=predictor)

    def _outputs(self, problem: Problem) -> tuple[Design, Affine]:
        """The design, and the map from its columns to the standard responses, or the logits."""
        axes = self._axes(problem)
        if (intercepts := axes.design.intercepts) is not None:
            return axes.design, Affine(axes.design.root, intercepts)
        if problem.response.n_classes:
            slopes = _logit_slopes(problem, axes)
        else:
            slopes = np.pad(_least_squares(problem, axes)[0], ((0, 1), (0, 0)))
        matrix = axes.path.vectors @ slopes[:-1]
        return axes.design, Affine(matrix, slopes[-1] - axes.mean @ matrix)

    def _axes(self, problem: Problem) -> _Axes:
        if self.shape == "linear":
            y, design = problem.moments(Responses()), Design(root=np.eye(problem.p))
            deviation = np.sqrt(y.covariance.diagonal())
            cross = y.cross[:, deviation > 0] / deviation[deviation > 0]
            return _Axes.of(design, problem.usual_n, np.zeros(problem.p), problem.covariance, cross)
        rows, standard = problem.sample(FITTED_ROWS, by_class=True), problem.standard_y()
        design = self._design(problem, rows, standard(rows.y))
        if len(rows) >= problem.n_rows:
            design = design.spanned_by(rows)
        products = functools.partial(_products, design, standard)
        # Only least squares finds its slopes from the axes. For the rest, a sample's will do.
        if design.intercepts is not None:
            weight, *sums = products(at_true_rates(problem, rows[:SCALE_ROWS]))
        elif problem.response.n_classes:
            weight, *sums = products(at_true_rates(problem, rows))
        else:
            weight, *sums = problem.reduce(products)
        return _Axes.of(design, problem.usual_n, *(part / weight for part in sums))

    def _design(self, problem: Problem, rows: Block, y: Array) -> Design:
        if self.shape == "curves":
            return curves_of(rows)
        if self.shape == "blend":
            designs, maps = zip(
                *(Ridge(shape=own)._outputs(problem) for own in BLENDED), strict=True
            )
            return blend_of(*designs, *maps)
        if self.shape == "rules":
            return rules_of(rows, *learn_rules(problem))
        # The indicators of classes add up to one, so together they tell less than their number.
        if classes := problem.response.n_classes:
            y = y[:SCALE_ROWS] - y[:SCALE_ROWS].mean(axis=0)
            y = np.linalg.svd(y, full_matrices=False)[0][:, : classes - 1]
        return surface_of(
            rows, y / y.std(axis=0).clip(1e-12), min(1.0, problem.usual_n / len(rows))
        )


@dataclass(frozen=True, kw_only=True)
class _Axes:
    """The principal axes of a design. Scatter is that of as many rows as the data is worth."""

    design: Design
    mean: Array
    path: RidgePath

    @classmethod
    def of(cls, design: Design, n: float, mean: Array, square: Array, cross: Array) -> _Axes:
        """From the means of the columns, of their products, and of their products with y."""
        scatter = n * (square - mean[:, None] * mean)
        values, vectors = np.linalg.eigh(design.root.T @ scatter @ design.root)
        vectors = design.root @ vectors
        # Wide bumps are all but dependent, and what rounding leaves of them must not explain y.
        rounding = _ROUNDING * np.maximum(n * square.diagonal() @ vectors**2, values[-1])
        real = np.flatnonzero(values > rounding)[::-1]
        vectors = vectors[:, real]
        path = RidgePath(values=values[real], vectors=vectors, cross=n * vectors.T @ cross)
        return cls(design=design, mean=mean, path=path)


def _products(
    design: Design, standard: Callable[[Array], Array], block: Block
) -> tuple[Array, ...]:
    """The weight, and the sums of the columns, of their products, and of their products with y."""
    sums: tuple[Any, ...] = (0, 0, 0)
    for tile in tiles(block):
        root = np.sqrt(tile.w)[:, None]
        columns = design(tile.x) * root
        own = root[:, 0] @ columns, columns.T @ columns, columns.T @ (standard(tile.y) * root)
        sums = tuple(total + part for total, part in zip(sums, own, strict=True))
    return block.w.sum(), *sums


def _least_squares(problem: Problem, axes: _Axes) -> tuple[Array, Chain]:
    """The standard responses' slopes on the axes, and the way back to the units of y."""
    path, n, y = axes.path, problem.usual_n, problem.moments(Responses())
    deviation = np.sqrt(y.covariance.diagonal())
    outward = Affine(np.diag(deviation)[deviation > 0], y.mean)
    if axes.design.intercepts is not None:
        centre = outward(axes.mean + axes.design.intercepts)
        return path.vectors.T, (Affine(outward.matrix, centre),)
    ridges = _RIDGES * path.values.sum()
    left = np.maximum(1 - path.explained(ridges) / n, 0) + _ROUNDING
    volume = np.log1p(path.values / ridges[:, None]).sum(axis=1, keepdims=True)
    ridge = ridges[((n - 1) * np.log(left) + volume).argmin(axis=0)]
    return path.cross / (path.values[:, None] + ridge), (outward,)


def _logit_slopes(problem: Problem, axes: _Axes) -> Array:
    """A column for each class that is present: its slopes on the axes, and then its intercept."""
    design, vectors = axes.design, axes.path.vectors
    if design.intercepts is not None:
        return np.vstack([vectors.T, axes.mean + design.intercepts])
    turn = Affine(np.pad(vectors, ((0, 0), (0, 1))), np.append(-axes.mean @ vectors, 1))
    present = np.flatnonzero(problem.moments(Responses()).mean)
    fitter = Logistic(design=design, turn=turn, present=present)
    return fitter.slopes(problem, problem.sample(FITTED_ROWS, by_class=True))


def _logistic(problem: Problem, axes: _Axes) -> tuple[Array, Chain]:
    """The logits' slopes on the axes, and the way from their sums to the probabilities."""
    rates, slopes = problem.moments(Responses()).mean, _logit_slopes(problem, axes)
    present = np.flatnonzero(rates)
    intercepts = np.full(len(rates), -np.inf)
    intercepts[present] = slopes[-1]
    centred = slopes[:-1] - slopes[:-1].mean(axis=1, keepdims=True)
    return centred, (Affine(np.eye(len(rates))[present], intercepts), Softmax())
