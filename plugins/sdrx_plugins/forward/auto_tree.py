"""Grows one tree for all the outputs, from the slopes and curvatures of the rows' losses."""

from __future__ import annotations

import functools
from dataclasses import dataclass
from typing import Any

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

    #: (features, rows): the bin that each value is in.
    of_values: Array
    #: For each bin: its feature, and the training values on either side of its cut.
    feature: Array
    gap: Array
    #: Each row's tallies: 0, which counts every row, and 1 more than each of its bins. A feature's
    #: commonest bin may be left out, which spares most of the work for categories and counts.
    tallies: Array
    #: For each bin, whether it is that commonest one or above it. Such a cut is tallied from its
    #: feature's top, and any other from the bottom: `end` is the tally there.
    from_top: Array
    end: Array

    @classmethod
    def of(cls, x: Array) -> Bins:
        of_values, feature, gaps = np.empty(x.shape[::-1], np.int32), list[int](), []
        count, commonest = np.clip(len(x) // _BIN_ROWS, _FEWEST_BINS, _MOST_BINS), list[int]()
        for at, column in enumerate(x.T):
            values = np.unique(column)
            tops = values
            if len(values) > count:
                shares = np.arange(1, count + 1) / count
                tops = np.unique(np.quantile(column, shares, method="lower"))
            following = np.append(values, np.inf)[np.searchsorted(values, tops) + 1]
            of_values[at] = len(feature) + np.searchsorted(tops, column)
            commonest.append(int(np.bincount(of_values[at]).argmax()))
            feature += [at] * len(tops)
            gaps.append(np.column_stack([tops, following]))
        common = np.equal(of_values.T, commonest)
        needed = np.argsort(common, axis=1, kind="stable")[:, : (~common).sum(axis=1).max()]
        from_top = np.arange(len(feature)) >= np.take(commonest, feature)
        return cls(
            of_values=of_values,
            feature=np.array(feature),
            gap=np.vstack(gaps),
            tallies=np.pad(1 + np.take_along_axis(of_values.T, needed, axis=1), ((0, 0), (1, 0))),
            from_top=from_top,
            end=np.searchsorted(feature, feature + from_top),
        )

    def places(self, cuts: Array, random: np.random.Generator) -> Array:
        """A random place in the gap of each cut, so that many trees together rise across it."""
        low, high = np.moveaxis(self.gap[cuts], -1, 0)
        return np.asarray(low + (high - low) * random.uniform(0.1, 0.9, cuts.shape))

    def all_below(self, pulls: Array) -> Array:
        """As `sums_below`, for all the rows in one node."""
        return self._below(_sums(self._of_all, pulls), 1)

    def sums_below(self, rows: Array, node: Array, pulls: Array, nodes: int) -> Array:
        """The pulls of these rows, added up by their node and for each cut that they are below."""
        count, groups = len(self.feature) + 1, self.tallies.take(rows, axis=0)
        if nodes > 1:
            groups += (count * node[:, None]).astype(np.int32)
        return self._below(sums_by(groups, pulls.take(rows, axis=0), count * nodes), nodes)

    @functools.cached_property
    def _of_all(self) -> Any:
        return members(self.tallies, len(self.feature) + 1).T

    def _below(self, tallied: Array, nodes: int) -> Array:
        running = tallied.reshape(*tallied.shape[:2], nodes, -1).cumsum(axis=-1)
        below = running[..., 1:] - running.take(self.end, axis=-1)
        return np.asarray(below + running[..., :1] * self.from_top)


def grow(
    bins: Bins, pulls: Array, random: np.random.Generator, *, least: float, mirrored: bool = False
) -> tuple[Array, Array]:
    """One tree for all the outputs: each node's cut, and each row's leaf, as in `Trees`.

    A node that cannot gain the `least` has the cut -1, which is the last and has no row above it.
    If the outputs are `mirrored`, as those of two classes are, the first alone is searched.
    """
    pulls, least = (pulls[..., :1].copy(), least / 2) if mirrored else (pulls, least)
    everyone, features = np.arange(len(pulls)), len(bins.of_values)
    # The rows fall into parts, each of which has reached one node.
    part, node, tree = (
        np.zeros(len(pulls), np.intp),
        np.zeros(1, np.intp),
        np.full(2**_DEPTH - 1, -1),
    )
    below = bins.all_below(pulls)
    # Cuts with none of a node's rows between them tie, and the lowest must not always win.
    favour = 1 + 1e-6 * random.random(len(bins.feature))
    last = np.flatnonzero(np.isinf(bins.gap[:, 1]))
    for depth in range(1, _DEPTH + 1):
        total = below[..., -1:]
        gains = _gain(below) + _gain(total - below) - _gain(total)
        gains *= favour * random.lognormal(0, _JITTER, (len(node), features)).take(bins.feature, 1)
        gains[:, last] = -np.inf
        # The first split is made whatever it gains, since a pair of features may act only together.
        cuts, splits = gains.argmax(axis=1), gains.max(axis=1) > (least if depth > 1 else -np.inf)
        if not splits.any():
            return tree, (((node + 1) << (_DEPTH - depth + 1)) - 1)[part] - len(tree)
        # The smaller side of a split becomes a new part, so that fewer rows are added up again.
        values = bins.of_values.take((bins.feature[cuts] * len(part)).take(part) + everyone)
        side = 2 * part + (values > cuts.take(part))
        sizes = np.bincount(side, minlength=2 * len(node))
        above_leaves = sizes[1::2] < sizes[::2]
        above_stays = splits & ~above_leaves
        leaving = np.column_stack([above_stays, splits & above_leaves])
        moved = np.flatnonzero(leaving.take(side))
        parents, new = np.flatnonzero(splits), (np.cumsum(splits) - 1)[part[moved]]
        part[moved], tree[node[parents]] = len(node) + new, cuts[parents]
        stays, leaves = 2 * node + 1 + above_stays, 2 * node + 1 + above_leaves
        node = np.append(stays, leaves[parents])
        if depth < _DEPTH:
            own = bins.sums_below(moved, new, pulls, len(parents))
            below[:, :, parents] -= own
            below = np.concatenate([below, own], axis=2)
    return tree, node[part] - len(tree)


def sums_by(groups: Array, pulls: Array, count: int) -> Array:
    """(2, outputs, count): the sums of the rows' pulls in each group. `groups` lists each row's."""
    return _sums(members(groups, count).T, pulls)


def _sums(rows_of_groups: Any, pulls: Array) -> Array:
    sums = rows_of_groups @ pulls.reshape(len(pulls), 2 * pulls.shape[-1])
    return np.ascontiguousarray(sums.T).reshape(*pulls.shape[1:], len(sums))


def _gain(sums: Array) -> Array:
    """About the deviance that one step would gain."""
    slope, curvature = sums
    return np.asarray((slope * step(slope, curvature)).sum(axis=0))


def step(slope: Array, curvature: Array) -> Array:
    """Newton's step. A long one would overshoot a rare class's rate, and is cut to its log."""
    return np.asarray(np.arcsinh(slope / (curvature + RIDGE)))
