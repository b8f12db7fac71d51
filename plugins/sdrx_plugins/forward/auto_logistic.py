"""Logistic regression with a ridge: fitted to rows in memory, then corrected by all the rows."""

from __future__ import annotations

import functools
from dataclasses import dataclass, replace

import numpy as np

from sdrx.plugin import Affine, Array, Block, Problem, Responses, Softmax, minimize, uniform
from sdrx_plugins.forward.auto_design import Design, tiles

# The rounds that settle the ridge.
_ROUNDS = 8
# A pass over all the rows keeps about so many, and this share of them evenly from each class.
_KEPT_ROWS, _EVEN = 2**14, 0.2
_MOST_PASSES = 3
# The likeliest ridge is multiplied by the share of the loss that is left, down to this.
_LOOSEST = 1 / 3


def at_true_rates(problem: Problem, rows: Block) -> Block:
    """A sample that was drawn by class, weighted to stand for all the rows."""
    if not problem.response.n_classes:
        return rows
    return replace(rows, weight=rows.w * _undrawn(problem, rows)[rows.y[:, 0].astype(np.intp)])


def _undrawn(problem: Problem, rows: Block) -> Array:
    """Each class's share of all the rows, over its share of these."""
    rates = problem.moments(Responses()).mean
    drawn = np.bincount(rows.y[:, 0].astype(np.intp), rows.share, len(rates))
    return np.divide(rates, drawn, out=np.ones(len(rates)), where=drawn > 0)


@dataclass(frozen=True, kw_only=True)
class Logistic:
    """The regression of the classes that are `present` on a design's columns, once turned."""

    design: Design
    #: To uncorrelated columns, along which the Hessian is near its diagonal, and a last one of 1.
    turn: Affine
    present: Array

    def slopes(self, problem: Problem, rows: Block) -> Array:
        """A column for each class, which ends in its intercept. `rows` were drawn by class."""
        sample = self._in_memory(rows, min(problem.usual_n, len(rows)) / rows.w.sum())
        slopes, ridge, settled = _with_likeliest_ridge(sample)
        # Drawing by class moves only the intercepts (Prentice and Pyke, 1979).
        undrawn = _undrawn(problem, rows)[self.present]
        slopes[-1] += np.log(undrawn)
        sample = replace(sample, w=sample.w * (sample.y @ undrawn))
        # The slopes are as near the best as a fit to so many rows. Each pass multiplies that number
        # by about the rows that it keeps for each slope, of which a quarter is counted on.
        worth = float(len(rows))
        for _ in range(_MOST_PASSES):
            if worth >= problem.n_rows:
                break
            slopes, sample = self._corrected(problem, sample, slopes, ridge)
            worth *= _KEPT_ROWS / max(settled, 1) / 4
        return slopes

    def _in_memory(self, rows: Block, unit: float) -> _Labelled:
        columns = np.vstack([self.turn(self.design(tile.x)) for tile in tiles(rows)], dtype="f4")
        return _Labelled(columns=columns, y=1.0 * (rows.y == self.present), w=unit * rows.w)

    def _corrected(
        self, problem: Problem, sample: _Labelled, slopes: Array, ridge: float
    ) -> tuple[Array, _Labelled]:
        """One pass: the slopes that suit every row, and the rows that it kept.

        It gives the exact gradient, and keeps rows by how badly they are predicted, as in Fithian
        and Hastie (2014). Their loss, tilted to have that gradient, stands for the loss of all.
        """
        matrix, unit = (
            np.vstack([self.turn.matrix, self.turn.bias]),
            problem.usual_n / problem.total_weight,
        )
        misses = 1 - (sample.probabilities(slopes) * sample.y).sum(axis=1)
        per_weight = _KEPT_ROWS / problem.total_weight
        rates = problem.moments(Responses()).mean[self.present]
        gradient, kept = problem.reduce(
            functools.partial(
                self._gradient_and_rows,
                slopes=matrix @ slopes,
                even=per_weight * _EVEN / (len(rates) * rates),
                by_miss=per_weight * (1 - _EVEN) / (np.average(misses, weights=sample.w) + 1e-4),
                seed=problem.seed + 1,
            )
        )
        sample = self._in_memory(Block.joined(kept), unit)
        tilt = unit * matrix.T @ gradient - sample.loss(slopes)[1]
        return sample.descend(slopes, ridge, steps=25, tilt=tilt), sample

    def _gradient_and_rows(
        self, block: Block, *, slopes: Array, even: Array, by_miss: float, seed: int
    ) -> tuple[Array, list[Block]]:
        """For slopes on the design's own columns. A kept row's weight makes up for its chance."""
        gradient, kept = np.zeros(slopes.shape), []
        for tile in tiles(block):
            columns = np.pad(self.design(tile.x), ((0, 0), (0, 1)), constant_values=1)
            y = tile.y == self.present
            errors = Softmax()(columns @ slopes) - y
            gradient += columns.T @ (tile.w[:, None] * errors)
            chance = np.minimum(tile.w * (y @ even - by_miss * errors.min(axis=1)), 1)
            kept.append(replace(tile, weight=tile.w / chance)[uniform(tile.row, seed) < chance])
        return gradient, [Block.joined(kept)]


@dataclass(frozen=True, kw_only=True)
class _Labelled:
    """Rows with an indicator for each class. Their weights count independent rows."""

    #: In single precision, since the time goes into reading them.
    columns: Array
    y: Array
    w: Array

    def probabilities(self, slopes: Array) -> Array:
        return Softmax()((self.columns @ slopes.astype(np.float32)).astype(float))

    def loss(self, slopes: Array) -> tuple[float, Array]:
        """Minus the log likelihood, and its gradient."""
        probability = self.probabilities(slopes)
        value = -self.w @ np.log((probability * self.y).sum(axis=1) + 1e-300)
        errors = (self.w[:, None] * (probability - self.y)).astype(np.float32)
        return float(value), (errors.T @ self.columns).T.astype(float)

    def descend(self, start: Array, ridge: float, steps: int, tilt: Array | None = None) -> Array:
        """The slopes with the least penalised loss, to whose gradient any `tilt` is added."""
        penalty = ridge * np.append(np.ones(len(start) - 1), 1e-6)[:, None]
        tilt = np.zeros(start.shape) if tilt is None else tilt
        curvature = self._squares.T @ self._variances(start).astype(np.float32)

        def objective(slopes: Array) -> tuple[float, Array]:
            value, gradient = self.loss(slopes)
            value += float(np.vdot(penalty * slopes / 2 + tilt, slopes))
            return value, gradient + penalty * slopes + tilt

        return minimize(
            objective,
            start,
            steps=steps,
            max_step=np.inf,
            negligible=0.05,
            precondition=lambda gradient: gradient / (2 * curvature + penalty),
        ).point

    def degrees_of_freedom(self, slopes: Array, ridge: float) -> float:
        """How many of a class's slopes the rows settle, on average."""
        classes = slopes.shape[1]
        # The same may be added to every class's logit, so one class's slopes are not free.
        variances = self._variances(slopes).T[: 1 if classes == 2 else None] / (1 - 1 / classes)
        return float(np.mean([_settled(self.columns, own, ridge) for own in variances]))

    def _variances(self, slopes: Array) -> Array:
        probability = self.probabilities(slopes)
        return np.asarray(self.w[:, None] * probability * (1 - probability))

    @functools.cached_property
    def _squares(self) -> Array:
        return np.asarray(self.columns**2)


def _with_likeliest_ridge(rows: _Labelled) -> tuple[Array, float, float]:
    """The slopes, their ridge by MacKay's (1992) rule, and their degrees of freedom a class."""
    share, classes = rows.w / rows.w.sum(), rows.y.shape[1]
    slopes = np.zeros((rows.columns.shape[1], classes))
    # Of very many classes, one may be in none of these rows.
    slopes[-1] = np.log(np.maximum(share @ rows.y, share.min() / 2))
    ignorant = rows.loss(slopes)[0]
    ridge = float(share @ np.einsum("ij,ij->i", rows.columns, rows.columns) - 1) / 4
    for _ in range(_ROUNDS):
        slopes = rows.descend(slopes, ridge, steps=25)
        settled = rows.degrees_of_freedom(slopes, ridge)
        # One more slope is counted, so that evidence as faint as chance gives is not believed.
        wanted = ((classes - 1) * settled + 1) / ((slopes[:-1] ** 2).sum() + 1e-300)
        if abs(np.log(wanted / ridge + 1e-300)) < 0.2:
            break
        ridge = float(np.clip(wanted, ridge / 10, ridge * 10))
    # The rule takes the likeliest slopes for typical ones. The more cleanly the classes separate,
    # the less the rows bound the slopes from above, and the further short the likeliest fall.
    ridge *= max(rows.loss(slopes)[0] / (ignorant + 1e-300), _LOOSEST)
    return rows.descend(slopes, ridge, steps=40), ridge, settled


def _settled(columns: Array, variance: Array, ridge: float) -> float:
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
