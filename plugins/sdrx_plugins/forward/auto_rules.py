"""Finds rules, such as "x1 is high and x4 is low", as the leaves of boosted trees."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.sparse.linalg import LinearOperator, cg

from sdrx.plugin import Array, Block, Problem, Softmax, Trees, members, run, tempered_losses
from sdrx_plugins.forward.auto_design import tiles
from sdrx_plugins.forward.auto_logistic import at_true_rates
from sdrx_plugins.forward.auto_tree import RIDGE, Bins, grow, step, sums_by

# Rules are learned on about so many values, or on so many rows if those are more.
_VALUES, _ROWS = 2**22, 2**15
# One of so many folds is held out to choose among these numbers of trees.
_FOLDS, _COUNTS = 5, (20, 40, 80, 160, 320)
# This share of that trial's trees keep their cuts, and get their values from all the rows.
_KEPT = 0.75
# So few rows cannot choose, and get so many trees.
_FEW_ROWS, _USUAL_COUNT = 500, 40
# Each tree takes this share of a full step.
_STEP = 0.25
# The variance that is expected of a leaf's value, where that of a numeric y is 1.
_LEAF_VARIANCE = 0.02
# A split must gain so much deviance.
_LEAST_GAIN = 2.0
# A correction sees how leaves overlap on so many rows, and counts each leaf's own curvature so
# many more times.
_OVERLAP_ROWS, _DAMPING = 2**13, 4.0


@dataclass(frozen=True, kw_only=True)
class _Classes:
    """The log loss of what trees add to the logarithms of the classes' rates."""

    present: Array
    rates: Array

    least_gain = _LEAST_GAIN

    @classmethod
    def of(cls, rows: Block) -> _Classes:
        present, number = np.unique_inverse(rows.y[:, 0])
        return cls(present=present, rates=np.bincount(number, rows.share))

    def pulls(self, sums: Array, rows: Block) -> Array:
        """(rows, 2, outputs): the slopes of the log likelihood, and its curvatures."""
        chance, classes = Softmax()(np.log(self.rates) + sums), len(self.rates)
        # Every class's logit moves at once, so each needs to go only part of the way.
        curvature = chance * (1 - chance) * (classes / max(classes - 1, 1))
        slope = (rows.y == self.present) - chance
        return np.asarray(rows.w[:, None, None] * np.stack([slope, curvature], axis=1))

    def doubt(self, pulls: Array, rows: Block) -> float:
        """The pulls are divided by its fall, or the ridge would stop the trees too soon."""
        return float(pulls[:, 1].sum() ** 0.5)

    def loss(self, sums: Array, rows: Block, n: float) -> float:
        """On held-out rows, for trees that were learned on n."""
        known = np.isin(rows.y[:, 0], self.present)
        truth, share = np.searchsorted(self.present, rows.y[known, 0]), rows[known].share
        return float(share @ tempered_losses(sums[known], truth, share, self.rates, n))


@dataclass(frozen=True)
class _Numbers:
    """The same, for the squared error of the standard responses."""

    standard: Callable[[Array], Array]

    # Pulls and gains are in units that make the ridge 1.
    least_gain = _LEAST_GAIN * _LEAF_VARIANCE

    def pulls(self, sums: Array, rows: Block) -> Array:
        both = np.stack([self.standard(rows.y) - sums, np.ones(sums.shape)], axis=1)
        return np.asarray(_LEAF_VARIANCE * rows.w[:, None, None] * both)

    def doubt(self, pulls: Array, rows: Block) -> float:
        """Divided by its fall, the pulls are those of normal errors of the present size."""
        return float((pulls[:, 0] ** 2).sum(axis=1) @ (1 / rows.w))

    def loss(self, sums: Array, rows: Block, n: float) -> float:
        return float(rows.share @ ((self.standard(rows.y) - sums) ** 2).sum(axis=1))


def learn_rules(problem: Problem) -> tuple[Trees, Array]:
    """Trees, and what to add to their sums: for the classes' logits, or the standard responses."""
    width = problem.p + (problem.response.n_classes or problem.response.size)
    sample = problem.sample(max(_ROWS, _VALUES // width), by_class=True)
    n = min(problem.usual_n, len(sample))
    rows = replace(sample, weight=n * sample.share)
    count, first = _USUAL_COUNT, list[Trees]()
    for train, test in problem.splits(rows, _FOLDS)[:1] if n > _FEW_ROWS else []:
        tried = _enough_trees(problem, rows[train], rows[test])
        count, first = len(tried), tried[: int(_KEPT * len(tried))]
    trees = _together(list(itertools.islice(_boosted(problem, rows, first), count)))
    goal = _goal(problem, at_true_rates(problem, sample))
    start, telling, share = np.zeros(trees.values.shape[-1]), sample.w, 1.0
    if isinstance(goal, _Classes):
        start, share = np.log(goal.rates), 1 - goal.rates.max()
        telling = sample.w[sample.y[:, 0] != goal.present[goal.rates.argmax()]]
    # If the sample held most of the rows, or of those outside the commonest class, a correction
    # would only undo the boosting's caution.
    if telling.sum() < share * problem.total_weight / 2:
        trees = _corrected(problem, goal, trees, at_true_rates(problem, sample[:_OVERLAP_ROWS]))
    return trees, start


def _goal(problem: Problem, rows: Block) -> _Classes | _Numbers:
    return _Classes.of(rows) if problem.response.n_classes else _Numbers(problem.standard_y())


def _enough_trees(problem: Problem, train: Block, test: Block) -> list[Trees]:
    """As many as the first of the counts that does as well as the next, on the held-out rows."""
    goal, best, growing = _goal(problem, train), math.inf, _boosted(problem, train)
    trees, sums = list[Trees](), np.zeros(())
    for count in _COUNTS:
        more = list(itertools.islice(growing, count - len(trees)))
        sums = sums + run((_together(more),), test.x)
        if (loss := goal.loss(sums, test, train.w.sum())) >= best:
            break
        trees, best = trees + more, loss
    return trees


def _boosted(problem: Problem, rows: Block, first: Sequence[Trees] = ()) -> Iterator[Trees]:
    """One tree after another, from the cuts of any `first`. Weights count independent rows."""
    goal, bins, random = _goal(problem, rows), Bins.of(rows.x), np.random.default_rng(problem.seed)
    classes = len(goal.rates) if isinstance(goal, _Classes) else 0
    sums = np.zeros((len(rows), classes or problem.standard_y()(rows.y[:1]).shape[1]))
    first_doubt = goal.doubt(goal.pulls(sums, rows), rows)
    for known in itertools.chain(first, itertools.repeat(None)):
        pulls = goal.pulls(sums, rows)
        pulls *= first_doubt / (goal.doubt(pulls, rows) + 1e-6 * first_doubt + 1e-300)
        if known is None:
            cuts, leaf = grow(bins, pulls, random, least=goal.least_gain, mirrored=classes == 2)
            source, places = bins.feature[cuts][None], bins.places(cuts[None], random)
        else:
            source, places, leaf = known.source, known.cuts, known.leaves(rows.x)[:, 0]
        steps = _STEP * step(*sums_by(leaf[:, None], pulls, source.size + 1)).T
        steps -= steps.mean(axis=1, keepdims=True) if classes else 0
        sums += steps[leaf]
        yield Trees(source=source, cuts=places, values=steps[None])


def _together(trees: Sequence[Trees]) -> Trees:
    source, cuts, values = zip(*((own.source, own.cuts, own.values) for own in trees), strict=True)
    return Trees(source=np.vstack(source), cuts=np.vstack(cuts), values=np.vstack(values))


def _corrected(problem: Problem, goal: _Classes | _Numbers, trees: Trees, rows: Block) -> Trees:
    """One pass: trees from a sample, with their leaves moved by a damped Newton step on every row.

    The pass gives each leaf's own slope and curvature. `rows` stand for all in how leaves overlap.
    """
    n = problem.usual_n
    sums = problem.reduce(functools.partial(_by_leaf, goal, trees)) * (n / problem.total_weight)
    own, scale = step(*sums).T, np.sqrt(sums[1].T + RIDGE)
    within = members(trees.leaves(rows.x), len(own))
    bend = goal.pulls(trees(rows.x), rows)[:, 1] * (n / rows.w.sum())

    def curvature_times(flat: Array) -> Array:
        overlap = within.T @ (bend * (within @ (flat.reshape(own.shape) / scale))) / scale
        return np.asarray(overlap.ravel() + _DAMPING * flat)

    curvature = LinearOperator((own.size, own.size), curvature_times, dtype=float)
    change = cg(curvature, (own * scale).ravel(), maxiter=15)[0].reshape(own.shape) / scale
    return replace(trees, values=trees.values + change.reshape(trees.values.shape))


def _by_leaf(goal: _Classes | _Numbers, trees: Trees, block: Block) -> Array:
    """The sums of the rows' pulls in every leaf."""
    values, sums = trees.values.reshape(-1, trees.values.shape[-1]), np.zeros(())
    for tile in tiles(block):
        leaves = trees.leaves(tile.x)
        pulls = goal.pulls(members(leaves, len(values)) @ values, tile)
        sums = sums + sums_by(leaves, pulls, len(values))
    return sums
