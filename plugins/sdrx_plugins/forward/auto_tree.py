"""Grows one tree for all the outputs, from the slopes and curvatures of the rows' losses."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from sdrx.plugin import Array, members

_DEPTH = 5
# A feature is cut into bins of about so many rows, and into a number of bins between these.
_BIN_ROWS, _FEWEST_BINS, _MOST_BINS = 4, 32, 256
#: What is added to the curvature of a leaf.
RIDGE = 1.0
# The deviation of the log of a random factor on each feature's gains. Features that would do about
# as well then take turns, and no boundary rests on one alone.
_JITTER = 0.3


@dataclass(frozen=True, kw_only=True)
class Bins:
    """The bins of all the features, numbered in turn. Each has a cut at its upper end."""

    #: (rows, features): the bin that each value is in.
    of_values: Array
    #: For each bin: its feature, and the training values on either side of its cut.
    feature: Array
    gap: Array

    @classmethod
    def of(cls, x: Array) -> Bins:
        of_values, feature, gaps = np.empty(x.shape, np.int32), list[int](), []
        count = np.clip(len(x) // _BIN_ROWS, _FEWEST_BINS, _MOST_BINS)
        for at, column in enumerate(x.T):
            values = np.unique(column)
            tops = values
            if len(values) > count:
                shares = np.arange(1, count + 1) / count
                tops = np.unique(np.quantile(column, shares, method="lower"))
            following = np.append(values, np.inf)[np.searchsorted(values, tops) + 1]
            of_values[:, at] = len(feature) + np.searchsorted(tops, column)
            feature += [at] * len(tops)
            gaps.append(np.column_stack([tops, following]))
        return cls(of_values=of_values, feature=np.array(feature), gap=np.vstack(gaps))

    def places(self, cuts: Array, random: np.random.Generator) -> Array:
        """A random place in the gap of each cut, so that many trees together rise across it."""
        low, high = np.moveaxis(self.gap[cuts], -1, 0)
        return np.asarray(low + (high - low) * random.uniform(0.1, 0.9, cuts.shape))

    def sums_below(self, rows: Array, node: Array, pulls: Array, nodes: int) -> Array:
        """The pulls of these rows, added up by their node and for each cut that they are below."""
        count, groups = len(self.feature), self.of_values.take(rows, axis=0)
        groups += (count * node[:, None]).astype(np.int32)
        sums = sums_by(groups, pulls.take(rows, axis=0), count * nodes)
        running = sums.reshape(*pulls.shape[1:], nodes, count).cumsum(axis=-1)
        # Each earlier feature has counted all the rows once.
        return np.asarray(running - running[..., -1:] * (self.feature / groups.shape[1]))


def grow(
    bins: Bins, pulls: Array, random: np.random.Generator, *, least: float, mirrored: bool = False
) -> tuple[Array, Array]:
    """One tree for all the outputs: each node's cut, and each row's leaf, as in `Trees`.

    A node that cannot gain the `least` has the cut -1, which is the last and has no row above it.
    If the outputs are `mirrored`, as those of two classes are, the first alone is searched.
    """
    pulls, least = (pulls[..., :1].copy(), least / 2) if mirrored else (pulls, least)
    everyone, features = np.arange(len(pulls)), bins.of_values.shape[1]
    # The rows fall into parts, each of which has reached one node.
    part, node, tree = (
        np.zeros(len(pulls), np.intp),
        np.zeros(1, np.intp),
        np.full(2**_DEPTH - 1, -1),
    )
    below = bins.sums_below(everyone, part, pulls, 1)
    for depth in range(1, _DEPTH + 1):
        total = below[..., -1:]
        gains = _gain(below) + _gain(total - below) - _gain(total)
        gains *= random.lognormal(0, _JITTER, (len(node), features))[:, bins.feature]
        gains[:, np.isinf(bins.gap[:, 1])] = -np.inf
        # The first split is made whatever it gains, since a pair of features may act only together.
        cuts, splits = gains.argmax(axis=1), gains.max(axis=1) > (least if depth > 1 else -np.inf)
        if not splits.any():
            return tree, (((node + 1) << (_DEPTH - depth + 1)) - 1)[part] - len(tree)
        # The smaller side of a split becomes a new part, so that fewer rows are added up again.
        above = bins.of_values[everyone, bins.feature[cuts][part]] > cuts[part]
        above_leaves = np.bincount(part, above - 0.5, len(node)) < 0
        moved = np.flatnonzero(splits[part] & (above == above_leaves[part]))
        parents, new = np.flatnonzero(splits), (np.cumsum(splits) - 1)[part[moved]]
        part[moved], tree[node[parents]] = len(node) + new, cuts[parents]
        stays, leaves = 2 * node + 1 + (splits & ~above_leaves), 2 * node + 1 + above_leaves
        node = np.append(stays, leaves[parents])
        if depth < _DEPTH:
            own = bins.sums_below(moved, new, pulls, len(parents))
            below[:, :, parents] -= own
            below = np.concatenate([below, own], axis=2)
    return tree, node[part] - len(tree)


def sums_by(groups: Array, pulls: Array, count: int) -> Array:
    """(2, outputs, count): the sums of the rows' pulls in each group. `groups` lists each row's."""
    sums = members(groups, count).T @ pulls.reshape(len(pulls), 2 * pulls.shape[-1])
    return np.ascontiguousarray(sums.T).reshape(*pulls.shape[1:], count)


def _gain(sums: Array) -> Array:
    """About the deviance that one step would gain."""
    slope, curvature = sums
    return np.asarray((slope * step(slope, curvature)).sum(axis=0))


def step(slope: Array, curvature: Array) -> Array:
    """Newton's step. A long one would overshoot a rare class's rate, and is cut to its log."""
    return np.asarray(np.arcsinh(slope / (curvature + RIDGE)))
