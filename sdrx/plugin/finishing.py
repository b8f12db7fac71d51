"""Finishes a fit to large data: from a rough basis, to the best for a sample, to that for all."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from sdrx.data.projection import Projection
from sdrx.data.response import Response
from sdrx.data.rows import Block
from sdrx.data.sampling import finishing_rows, sample_seed
from sdrx.data.scan import Plan
from sdrx.data.statistics import Statistics
from sdrx.data.table import Table, required
from sdrx.engine import iterations
from sdrx.numerics import Array
from sdrx.numerics.anchors import Rows
from sdrx.numerics.hashing import uniform
from sdrx.numerics.landmarks import Surface
from sdrx.numerics.linalg import distance, eigen, orthonormal
from sdrx.numerics.optimize import secant_gain
from sdrx.numerics.scoring import (
    IndexModel,
    Linearized,
    Working,
    least_squares,
    radius_of,
    regressions,
    unseen_covariance,
)
from sdrx.numerics.smoothing import sample_size
from sdrx.plugin.needs import Need
from sdrx.plugin.passes import reduce_blocks
from sdrx.plugin.problem import CACHE_VALUES, Problem

#: The most passes over all the rows, and steps on each size of sample.
PASSES, STEPS = 2, 10
# The links' shapes are chosen on so many rows, and the first steps take at least as many.
_SHAPE_ROWS = 2**14
# They are chosen again if steps turn the basis so far, or leave under this share of the residual.
_FAR, _LEFT = 0.2, 0.8
# Another step or pass is made if the last may have missed by so many standard errors.
_MISS = 0.5
# Rows in which y differs from its usual value are rare if they are under this share of all.
_RARE = 0.02


@dataclass(frozen=True)
class Sampled(Need[None]):
    """Asks the first pass to keep the sample that `finish` works on, which saves a read."""

    @staticmethod
    def saves_a_read(table: Table) -> bool:
        """Whether the table is too large for its problem to gather it."""
        return table.numbers is None and table.size * table.width > CACHE_VALUES

    def key(self, response: Response) -> str:
        return "sample"

    def plans(self, response: Response) -> dict[str, Plan]:
        return {}

    def read(
        self, found: Statistics, first: Statistics, projection: Projection, response: Response
    ) -> None:
        """The rows come from `problem.sample`."""

    def met_by(self, found: Statistics, response: Response) -> bool:
        return True


@dataclass(frozen=True, kw_only=True)
class Guess:
    """A basis that is near the answer, and what its scores are to explain.

    Attributes
    ----------
    basis
        The rough directions, as columns in working coordinates.
    responses
        A function of `block.y` that pickles, and gives columns of about unit size.
    working
        For a likelihood in place of least squares: from the links' values and the responses, to
        each link's working residuals and weights.
    values
        With `working`: from rows of `x @ basis`, to a first value of each link, as (columns, rows).
    extra
        Anything else that the method wants back with the answer.
    """

    basis: Array
    responses: Callable[[Array], Array]
    working: Working = least_squares
    values: Callable[[Array], Sequence[Array]] | None = None
    extra: Any = None


@dataclass(frozen=True, kw_only=True)
class Finished:
    """The answer for all the rows.

    Attributes
    ----------
    guess
        Where the steps began.
    basis
        Orthonormal, with the direction of the steepest links first.
    slopes
        The weighted mean of the squared slopes along each direction.
    surfaces
        The links, as functions of x.
    loss
        The first link's mean squared residual on the sample.
    steps
        How many steps were taken on the sample.
    passes
        How many passes were made: none if the sample is all the rows.
    remaining
        About how far the basis may still be from the solution, in standard errors.
    converged
        Whether that is under 3 standard errors, or under 0.01 radians.
    """

    guess: Guess
    basis: Array
    slopes: Array
    surfaces: tuple[Surface, ...]
    loss: float
    steps: int
    passes: int
    remaining: float
    converged: bool

    @property
    def share(self) -> Array:
        """Each direction's share of the squared slopes."""
        return np.asarray(self.slopes / max(self.slopes.sum(), 1e-300))


def finish(problem: Problem, guess: Guess) -> Finished:
    """The basis whose scores best explain the responses on every row, from one or two passes.

    The guess may come from a few thousand rows. The method should whiten, and have `Sampled()`
    among its needs.
    """
    return Refined.of(problem, guess).finished()


@dataclass(frozen=True, kw_only=True)
class Refined:
    """The first half of `finish`, which makes no pass: a guess that is fitted to the sample.

    Attributes
    ----------
    problem, guess
        What `of` was given.
    sample
        The rows in memory, with the guess's responses as their y.
    last
        The model where the steps ended, with its score and curvature.
    step
        The step that would come next.
    rate
        The ratio of each step's length to that of the one before.
    steps
        How many steps were taken.
    """

    problem: Problem
    guess: Guess
    sample: Rows
    last: Linearized
    step: Array
    rate: float
    steps: int

    @staticmethod
    def rows_of(problem: Problem) -> Block:
        """The sample. Ask for it before any smaller one, which then costs no pass."""
        return problem.sample(finishing_rows(problem.n_rows, problem.p))

    @classmethod
    def of(cls, problem: Problem, guess: Guess, searched: int = 0) -> Refined:
        """Take steps from the guess on the sample.

        If it `searched` many rows to find a weak signal, no step is taken on fewer.
        """
        sample = _as_sample(cls.rows_of(problem), guess)
        # Uneven weights make a row worth less.
        few = max(int(_SHAPE_ROWS * len(sample.w) / sample_size(sample.w)), 2 * searched)
        return cls._from_model(problem, guess, _first_model(guess, sample, few), sample, few)

    @classmethod
    def _from_model(
        cls, problem: Problem, guess: Guess, model: IndexModel, sample: Rows, few: int
    ) -> Refined:
        """The links' shapes are chosen on a `few` rows of the sample."""
        steps, count = 0, len(sample.w)
        # Steps go on part of the sample, then on all, and on all again if that changed the links.
        for size in (max(few, 50 * guess.basis.size), count, count):
            last, step, rate, taken = _descend(model, sample[:size], problem.covariance)
            before, model, steps = model, last.model.turned(step), steps + taken
            # The error in a poor guess hides detail in the links.
            gained = model.links[0].residual < _LEFT * before.links[0].residual
            if gained or distance(model.basis, before.basis) > _FAR:
                model = model.reshaped(sample[:few], sample.x)
            elif size >= count:
                break
        return cls(
            problem=problem,
            guess=guess,
            sample=sample,
            last=last,
            step=step,
            rate=rate,
            steps=steps,
        )

    @property
    def turn(self) -> float:
        """How far the steps have taken the basis from the guess."""
        return distance(self.guess.basis, self.last.model.basis)

    def error_with(self, rows: int) -> float:
        """The standard error, as an angle, that so many rows leave in the weakest direction."""
        return float(self.last.widest_error * np.sqrt(len(self.sample.w) / rows))

    def finished(self) -> Finished:
        """The second half of `finish`: one or two passes, unless the sample is all the rows."""
        problem, (p, d) = self.problem, self.last.model.basis.shape
        if len(self.sample.w) == problem.n_rows or d == p:
            return self._after_passes(made=0, most=0)
        if (block := _with_rare_rows(problem)) is None:
            return self._after_passes(made=0, most=PASSES)
        sample = _as_sample(block, self.guess)
        model = self.last.model.reshaped(sample, sample.x)
        again = self._from_model(problem, self.guess, model, sample, few=len(block))
        return replace(again, steps=self.steps + again.steps)._after_passes(made=1, most=PASSES)

    def _after_passes(self, *, made: int, most: int) -> Finished:
        """A step on every row in each pass that is left, until one comes near enough."""
        problem, last, step, passes = self.problem, self.last, self.step, made
        share, miss = len(self.sample.w) / problem.n_rows, self.rate**2 * last.size(step)
        for passes in iterations(range(made + 1, most + 1), "round"):
            if passes > made + 1:
                model = last.model.turned(step).refitted(self.sample)
                last = Linearized.of(model, self.sample, problem.covariance)
            unseen = unseen_covariance(self.sample, problem.covariance)
            step = last.step(self._score(last), share, unseen)
            miss = last.doubt(step) + self.rate**2 * last.size(step)
            if last.errors(miss, share) <= _MISS:
                break
        model = last.model.turned(step)
        slopes, turn = eigen(last.outer)
        remaining = last.errors(miss, share * problem.blocks.inflation)
        surfaces = [link.surface for link in model.links]
        return Finished(
            guess=self.guess,
            basis=model.basis @ turn,
            slopes=np.abs(slopes),
            surfaces=tuple(replace(own, matrix=model.basis @ own.matrix) for own in surfaces),
            loss=model.links[0].residual,
            steps=self.steps,
            passes=passes,
            remaining=remaining,
            converged=bool(remaining < 3 or miss < 1e-4 * last.outer.trace()),
        )

    def _score(self, last: Linearized) -> Array:
        """One pass. x is read as it is stored, since whitening it would cost more than the rest."""
        problem, model = self.problem, last.model
        statistics, unit = problem.statistics, problem.n_rows / problem.total_weight
        weights = problem.projection.on_columns(model.basis, len(statistics.features))
        function = functools.partial(
            _sums,
            model,
            last.crowd,
            self.guess.responses,
            statistics.features,
            statistics.mean,
            weights,
            unit,
        )
        by_columns, by_features = reduce_blocks(required(problem.table), function)
        bent = last.bend.T @ by_features
        return np.asarray((problem.projection.working(by_columns).T - bent) / problem.n_rows)


def _as_sample(block: Block, guess: Guess) -> Rows:
    x, weight = block.x.astype(np.float32), block.w / block.w.mean()
    return Rows(x=x, y=guess.responses(block.y), w=weight)


def _with_rare_rows(problem: Problem) -> Block | None:
    """If y is nearly always the same, one pass: the sample with the rows in which it is not.

    Those rows say nearly all, and an even sample has too few of them to fix a link. At most about
    as many are taken as the sample has rows, and they are weighted to keep their share.
    """
    block = Refined.rows_of(problem)
    usual = np.median(block.y, axis=0)
    common = block[(block.y == usual).all(axis=1)]
    if (count := len(block) - len(common)) >= _RARE * len(block):
        return None
    sampled = len(block) / problem.n_rows
    taken = min(sampled * len(block) / max(count, 1), 1.0)
    rare = problem.reduce(functools.partial(_rare_rows, usual, taken, problem.seed))
    both = replace(common, weight=common.w) + replace(rare, weight=rare.w * sampled / taken)
    # This is another stream than that which drew the rows, so it mixes the two kinds.
    return both[np.argsort(uniform(both.row, sample_seed(problem.seed, 2)))]


def _rare_rows(usual: Array, share: float, seed: int, block: Block) -> Block:
    rare = block[(block.y != usual).any(axis=1)]
    return rare[uniform(rare.row, sample_seed(seed, 1)) < share]


def _first_model(guess: Guess, sample: Rows, count: int) -> IndexModel:
    """With links that are fitted to so many rows of the sample."""
    basis, few = orthonormal(guess.basis), sample[:count]
    radius = radius_of(sample.x, basis)
    values = (
        [np.zeros(few.y.T.shape)] if guess.values is None else guess.values(few.x @ guess.basis)
    )
    tasks = regressions(replace(few, x=few.x @ basis), values, guess.working, radius)
    return IndexModel.fitted(basis, guess.working, radius, tasks, sample.x)


def _descend(
    model: IndexModel, rows: Rows, covariance: Array
) -> tuple[Linearized, Array, float, int]:
    """Steps on rows in memory, until the next is well within their sampling error.

    Gives a `Refined`'s `last`, `step`, `rate` and `steps`.
    """
    gain, rate, before = 1.0, 0.0, None
    for number in iterations(range(1, STEPS + 1), "round"):  # noqa: B007
        last = Linearized.of(model.refitted(rows), rows, covariance)
        step = last.step(last.score)
        if before is not None:
            ratio = np.vdot(step @ last.outer, before) / np.vdot(before @ last.outer, before)
            # This is the ratio that steps without the gain would have had.
            rate = min(abs(1 - (1 - ratio) / gain), 1.0)
            gain = secant_gain(gain, float(ratio))
        if last.errors(last.size(step)) <= _MISS:
            break
        model, before = last.model.turned(gain * step), step
    return last, step, rate, number


def _sums(
    model: IndexModel,
    crowd: Array,
    responses: Callable[[Array], Array],
    columns: Array,
    mean: Array,
    weights: Array,
    unit: float,
    block: Block,
) -> tuple[Array, Array]:
    """The rows' scores for u, times their centred columns and times the cover's features."""
    x = block.x if len(columns) == block.x.shape[1] else block.x.take(columns, axis=1)
    # Data in single precision has been rounded as much as these products will be.
    x = x if x.dtype == np.float32 else np.asarray(x, float)
    weights = weights.astype(x.dtype)
    scores = weights.T @ x.T - (mean @ weights).astype(x.dtype)[:, None]
    pulls, by_features = model.sums(crowd, scores.T, responses(block.y), block.w * unit)
    return pulls @ x - np.outer(pulls.sum(axis=1, dtype=float), mean), by_features
