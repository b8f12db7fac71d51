"""Finds rules for classes, such as "x1 is high and x4 is low", as the leaves of boosted trees."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from sdrx.plugin import Activation, Affine, Array, Block, Chain, Curves, Softmax

#: Rules are learned on every row of data with up to so many values, and else on so many rows.
RULE_VALUES, RULE_ROWS = 2**22, 2**15
_TREES, _DEPTH = 30, 5
# A feature is cut into bins of about so many rows, and into a number of bins between these.
_BIN_ROWS, _FEWEST_BINS, _MOST_BINS = 4, 32, 256
# Each tree takes this share of a Newton step, under this ridge.
_STEP, _RIDGE = 0.3, 1.0
# A split must gain so much deviance.
_LEAST_GAIN = 2.0
# The deviation of the log of a random factor on each feature's gains. Features that would do about
# as well then take turns, and no boundary rests on one alone.
_JITTER = 0.3

#: Conditions that all hold. Each is the number of a cut, and whether the feature is above it.
Rule = frozenset[tuple[int, bool]]


def learn_rules(rows: Block, n: float, seed: int) -> tuple[Chain, Array]:
    """A chain that gives 1 for each rule that a row meets, and what each adds to the logits.

    The rows' y is a class, and they are worth n independent rows.
    """
    y, weight = 1.0 * (rows.y == np.unique(rows.y)), rows.w[:, None] * (n / rows.w.sum())
    bins, random, classes = _Bins.of(rows.x), np.random.default_rng(seed), y.shape[1]
    logits = np.tile(np.log((weight * y).sum(axis=0)), (len(y), 1))
    added: dict[Rule, Array] = {}
    for _ in range(_TREES):
        probability = Softmax()(logits)
        # Every class's logit moves at once, so each needs to go only part of the way.
        curvature = probability * (1 - probability) * classes / max(classes - 1, 1)
        pulls = np.stack([(weight * (y - probability)).T, (weight * curvature).T])
        rules, leaf = _tree(bins, pulls, random)
        slope, curvature = _sums_by(leaf, pulls, len(rules))
        steps = _STEP * _step(slope, curvature).T
        logits += steps[leaf]
        for rule, step in zip(rules, steps, strict=True):
            added[rule] = added.get(rule, 0) + step
    return bins.chain(list(added)), np.array(list(added.values()))


@dataclass(frozen=True, kw_only=True)
class _Bins:
    """The bins of all the features, numbered in turn. Each has a cut at its upper end."""

    #: (features, rows): the bin that each value is in.
    of_values: Array
    #: For each bin: its feature, and the training values on either side of its cut.
    feature: Array
    gap: Array

    @classmethod
    def of(cls, x: Array) -> _Bins:
        of_values, feature, gaps = np.empty(x.T.shape, np.intp), list[int](), []
        count = np.clip(len(x) // _BIN_ROWS, _FEWEST_BINS, _MOST_BINS)
        for at, column in enumerate(x.T):
            values = np.unique(column)
            tops = values
            if len(values) > count:
                shares = np.arange(1, count + 1) / count
                tops = np.unique(np.quantile(column, shares, method="lower"))
            following = np.append(values, np.inf)[np.searchsorted(values, tops) + 1]
            of_values[at] = len(feature) + np.searchsorted(tops, column)
            feature += [at] * len(tops)
            gaps.append(np.column_stack([tops, following]))
        return cls(of_values=of_values, feature=np.array(feature), gap=np.vstack(gaps))

    def sums_below(self, rows: Array, node: Array, pulls: Array, nodes: int) -> Array:
        """The pulls of these rows, added up by their node and for each cut that they are below."""
        count = len(self.feature)
        sums = _sums_by(self.of_values[:, rows] + count * node, pulls[..., rows], count * nodes)
        running = sums.reshape(*pulls.shape[:2], nodes, count).cumsum(axis=-1)
        # Each earlier feature has counted all the rows once.
        return np.asarray(running - running[..., -1:] * (self.feature / len(self.of_values)))

    def chain(self, rules: list[Rule]) -> Chain:
        """A rule's column is 1 less the number of its conditions that fail, but at least 0."""
        signs = np.zeros((len(self.feature), len(rules)))
        for at, rule in enumerate(rules):
            for cut, above in rule:
                signs[cut, at] = 1 if above else -1
        used = signs.any(axis=1)
        heights = np.tile([0.0, 1.0], (used.sum(), 1))
        steps = Curves(source=self.feature[used], knots=self.gap[used], values=heights)
        return steps, Affine(signs[used], 1.0 - (signs > 0).sum(axis=0)), Activation("relu")


def _tree(bins: _Bins, pulls: Array, random: np.random.Generator) -> tuple[list[Rule], Array]:
    """The leaves of one tree for all the classes, and the leaf of each row.

    `pulls` is (2, classes, rows): the slopes of the log likelihood, and its curvatures.
    """
    # Of two classes, the second only mirrors the first.
    pulls, least = (pulls[:, :1], _LEAST_GAIN / 2) if pulls.shape[1] == 2 else (pulls, _LEAST_GAIN)
    everyone = np.arange(pulls.shape[-1])
    rules, leaf = [Rule()], np.zeros(len(everyone), np.intp)
    below = bins.sums_below(everyone, leaf, pulls, 1)
    for depth in range(1, _DEPTH + 1):
        total = below[..., -1:]
        gains = _gain(below) + _gain(total - below) - _gain(total)
        gains *= random.lognormal(0, _JITTER, (len(rules), len(bins.of_values)))[:, bins.feature]
        gains[:, np.isinf(bins.gap[:, 1])] = -np.inf
        # The first split is made whatever it gains, since a pair of features may act only together.
        cuts, splits = gains.argmax(axis=1), gains.max(axis=1) > (least if depth > 1 else -np.inf)
        if not splits.any():
            break
        # The smaller side of a split becomes a new leaf, so that fewer rows are added up again.
        above = bins.of_values[bins.feature[cuts][leaf], everyone] > cuts[leaf]
        above_leaves = np.bincount(leaf, above - 0.5, len(rules)) < 0
        moved = np.flatnonzero(splits[leaf] & (above == above_leaves[leaf]))
        parents, new = np.flatnonzero(splits), (np.cumsum(splits) - 1)[leaf[moved]]
        leaf[moved] = len(rules) + new
        for parent in parents:
            cut, side = int(cuts[parent]), bool(above_leaves[parent])
            rules.append(rules[parent] | {(cut, side)})
            rules[parent] |= {(cut, not side)}
        if depth < _DEPTH:
            own = bins.sums_below(moved, new, pulls, len(parents))
            below[:, :, parents] -= own
            below = np.concatenate([below, own], axis=2)
    return rules, leaf


def _sums_by(groups: Array, pulls: Array, count: int) -> Array:
    """The sums of the rows' pulls in each of so many groups. A row may be in several."""
    flat = groups.ravel()
    copies = 1 if groups.ndim == 1 else len(groups)
    return np.array([[np.bincount(flat, np.tile(w, copies), count) for w in own] for own in pulls])


def _gain(sums: Array) -> Array:
    """About the deviance that one step would gain."""
    slope, curvature = sums
    return np.asarray((slope * _step(slope, curvature)).sum(axis=0))


def _step(slope: Array, curvature: Array) -> Array:
    """Newton's step. A long one would overshoot a rare class's rate, and is cut to its log."""
    return np.asarray(np.arcsinh(slope / (curvature + _RIDGE)))
