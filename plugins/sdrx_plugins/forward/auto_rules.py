"""Finds rules for classes, such as "x1 is high and x4 is low", as the leaves of boosted trees."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np
from scipy.sparse.linalg import LinearOperator, cg

from sdrx.plugin import (
    Array,
    Block,
    Problem,
    Responses,
    Softmax,
    Trees,
    members,
    run,
    tempered_losses,
)
from sdrx_plugins.forward.auto_design import tiles
from sdrx_plugins.forward.auto_tree import RIDGE, Bins, grow, step, sums_by

#: Rules are learned on about so many values, or on so many rows if those are more.
RULE_VALUES, RULE_ROWS = 2**22, 2**15
# The numbers of trees to try, up to so many for the root of the number of rows.
_COUNTS, _TREES_PER_ROOT = (20, 40, 80, 160, 320), 2
# One of so many folds is held out to choose among them, unless the rows are few.
_FOLDS, _FEW_ROWS = 5, 1000
# Each tree takes this share of a full step.
_STEP = 0.25
# A correction counts each leaf's own curvature so many more times.
_DAMPING = 4.0


def learn_rules(problem: Problem, rows: Block) -> Trees:
    """Trees that give what to add to the logarithms of the classes' rates among these rows."""
    n = min(problem.usual_n, len(rows))
    rows = replace(rows, weight=n * rows.share)
    counts = [count for count in _COUNTS if count <= max(_TREES_PER_ROOT * n**0.5, _COUNTS[1])]
    splits = problem.splits(rows, _FOLDS) if n > _FEW_ROWS else []
    for train, test in splits[:1]:
        counts = [_enough_trees(rows[train], rows[test], counts, problem.seed)]
    return next(_boosted(rows, np.unique(rows.y), counts[-1:], problem.seed))


def _enough_trees(train: Block, test: Block, counts: list[int], seed: int) -> int:
    """The first of the counts that does as well as the next, on the rows that are held out."""
    classes = np.unique(train.y)
    test = test[np.isin(test.y[:, 0], classes)]
    rates, truth = train.share @ (train.y == classes), np.searchsorted(classes, test.y[:, 0])
    best = np.inf
    for at, trees in enumerate(_boosted(train, classes, counts, seed)):
        evidence = run((trees,), test.x)
        loss = test.share @ tempered_losses(evidence, truth, test.share, rates, train.w.sum())
        if loss >= best:
            return counts[at - 1]
        best = float(loss)
    return counts[-1]


def _boosted(rows: Block, classes: Array, counts: list[int], seed: int) -> Iterator[Trees]:
    """The trees, each time that there are one of `counts`. Weights count independent rows."""
    y, bins, random = 1.0 * (rows.y == classes), Bins.of(rows.x), np.random.default_rng(seed)
    logits, cuts, values = np.tile(np.log(rows.w @ y), (len(y), 1)), list[Array](), list[Array]()
    first_doubt = _pulls(logits, y, rows.w)[:, 1].sum()
    while len(cuts) < counts[-1]:
        pulls = _pulls(logits, y, rows.w)
        # As the classes come apart the pulls fade, and the ridge would stop the trees too soon.
        pulls *= np.sqrt(first_doubt / (pulls[:, 1].sum() + 1e-300))
        tree, leaf = grow(bins, pulls, random)
        steps = _STEP * step(*sums_by(leaf[:, None], pulls, len(tree) + 1)).T
        logits += steps[leaf]
        cuts.append(tree)
        values.append(steps - steps.mean(axis=1, keepdims=True))
        if len(cuts) in counts:
            places = bins.places(np.array(cuts), random)
            yield Trees(source=bins.feature[cuts], cuts=places, values=np.array(values))


def corrected(trees: Trees, problem: Problem, rows: Block) -> Trees:
    """One pass: trees from a sample, with their leaves moved by a damped Newton step on every row.

    The pass gives each leaf's own slope and curvature. `rows` stand for all in how leaves overlap.
    """
    rates, n = problem.moments(Responses()).mean, problem.usual_n
    pulls = functools.partial(_pulls_with, trees, rates)
    sums = problem.reduce(functools.partial(_by_leaf, trees, pulls)) * (n / problem.total_weight)
    own, scale = step(*sums).T, np.sqrt(sums[1].T + RIDGE)
    within, bend = members(trees.leaves(rows.x), len(own)), pulls(rows)[:, 1] * (n / rows.w.sum())

    def curvature_times(flat: Array) -> Array:
        overlap = within.T @ (bend * (within @ (flat.reshape(own.shape) / scale))) / scale
        return np.asarray(overlap.ravel() + _DAMPING * flat)

    curvature = LinearOperator((own.size, own.size), curvature_times, dtype=float)
    change = cg(curvature, (own * scale).ravel(), maxiter=15)[0].reshape(own.shape) / scale
    return replace(trees, values=trees.values + change.reshape(trees.values.shape))


def _pulls_with(trees: Trees, rates: Array, rows: Block) -> Array:
    present = np.flatnonzero(rates)
    return _pulls(np.log(rates[present]) + trees(rows.x), rows.y == present, rows.w)


def _by_leaf(trees: Trees, pulls: Callable[[Block], Array], block: Block) -> Array:
    count = math.prod(trees.values.shape[:2])
    return np.asarray(sum(sums_by(trees.leaves(own.x), pulls(own), count) for own in tiles(block)))


def _pulls(logits: Array, y: Array, weight: Array) -> Array:
    """(rows, 2, classes): the slopes of the log likelihood, and its curvatures."""
    probability, classes = Softmax()(logits), y.shape[1]
    # Every class's logit moves at once, so each needs to go only part of the way.
    curvature = probability * (1 - probability) * (classes / max(classes - 1, 1))
    return np.asarray(weight[:, None, None] * np.stack([y - probability, curvature], axis=1))
