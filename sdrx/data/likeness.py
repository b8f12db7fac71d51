"""Finds which rows belong together where no label says so: copies, members, series and maps."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Hashable

import numpy as np

from sdrx.data.blocks import Blocks, along_dims, in_groups
from sdrx.data.labels import Labels
from sdrx.data.layout import Layout
from sdrx.data.rows import Block
from sdrx.numerics import Array
from sdrx.numerics.hashing import uniform
from sdrx.numerics.series import persists, standard_columns
from sdrx.numerics.stacks import has_ties

# Identical rows are copies if they are this many times as common as chance would make them.
_BEYOND_CHANCE = 10


def unlabelled_blocks(
    labels: Labels, blocks: Blocks, rows: Block, y: Array, *, exact: bool
) -> Blocks:
    """The cells of rows that have no dates. `blocks` are those that the labels show.

    With `exact`, copies of a row are equal to the last digit, as principal scores are not.
    """
    samples, groups = labels.samples, None
    assert samples is not None
    x = functools.cache(functools.partial(standard_columns, rows.x))
    if blocks.kind == "rows" and rows.repeats is None and y.size and has_ties(np.sort(y[:, 0])):
        ends_of_rows = rows.x[:, 0] + np.pi * rows.x[:, -1]
        if not exact or has_ties(np.sort(ends_of_rows)):
            groups = _copies(np.hstack([x(), y]))
        groups = _members(labels, rows) if groups is None else groups
    smooth: list[tuple[int, Hashable]] = []
    shared: list[Hashable] = []
    for dim in labels.cases:
        pairs = functools.partial(_pairs, samples, dim, rows.row, groups)
        near, size = pairs(1), samples.shape[samples.dims.index(dim)]
        in_y = _correlation(y, *near)
        if not (persists(in_y, len(near[0])) and persists(_correlation(x(), *near), len(near[0]))):
            continue
        if len(samples.dims) == 1 and _merely_sorted(x(), y, pairs):
            continue
        # Members that share a forced signal are as alike far apart as side by side.
        if len(labels.cases) > 1 and _as_alike(
            in_y.mean(), _correlation(y, *pairs(size // 2)).mean()
        ):
            shared.append(dim)
        else:
            smooth.append((size, dim))
    if smooth:
        longest = [dim for _, dim in sorted(smooth, key=lambda item: item[0])[-2:]]
        return along_dims(samples, [dim for dim in samples.dims if dim in longest], ordered=True)
    if shared and len(shared) < len(labels.cases):
        return along_dims(
            samples, [dim for dim in labels.cases if dim not in shared], ordered=False
        )
    return blocks if groups is None else in_groups(rows.row, groups, samples.size)


def _as_alike(near: float, far: float) -> bool:
    """Whether a correlation, and what it falls short of 1, both change by less than twofold."""
    return far > near / 2 and 1 - far < 2 * (1 - near) + 1e-9


def _copies(table: Array) -> Array | None:
    """A number for each set of identical rows, unless columns of few values would explain them."""
    terms = _terms(table)
    _, first, groups, sizes = np.unique_all(terms.sum(axis=1))
    if len(sizes) == len(table):
        return None

    def chance_of_a_tie(counts: Array) -> float:
        return float(counts @ (counts - 1) / (len(table) * (len(table) - 1)))

    by_column = (chance_of_a_tie(np.unique_counts(column).counts) for column in terms.T)
    if chance_of_a_tie(sizes) <= _BEYOND_CHANCE * math.prod(by_column):
        return None
    if sizes.min() > 1:
        # Chance would have left some rare row on its own.
        return np.asarray(groups)
    copied = sizes - 1 > _BEYOND_CHANCE * _ties_by_neighbours(terms[first], sizes)
    if not copied.any():
        return None
    leader = np.where(copied[groups], first[groups], np.arange(len(table)))
    return np.asarray(np.unique_inverse(leader).inverse_indices)


def _terms(table: Array) -> Array:
    """An integer for each row and variable. Only identical rows have the same sum of them.

    Adjacent columns that never rise together are the indicators of one variable's levels.
    """
    # Rounding makes equal what only principal scores' own rounding has set apart.
    whole = np.rint(table * 2**20).astype(np.int64)
    starts, risen = [], np.ones(len(table), bool)
    for at, rises in enumerate((whole > whole.min(axis=0)).T):
        if (rises & risen).any():
            starts.append(at)
            risen[:] = False
        risen |= rises
    factors = np.random.default_rng(0).integers(2**63, size=table.shape[1])
    return np.asarray(np.add.reduceat(whole * factors, starts or [0], axis=1))


def _ties_by_neighbours(terms: Array, sizes: Array) -> Array:
    """How many ties each distinct row may expect, from the rows that differ in one variable.

    Variables that go together make some rows common, and then their neighbours are common too.
    Copies stand alone.
    """

    def others_with_equal(values: Array) -> Array:
        number = np.unique_inverse(values).inverse_indices
        return np.asarray(np.bincount(number, sizes)[number] - sizes)

    keys, expected = terms.sum(axis=1), np.zeros(len(sizes))
    for column in terms.T:
        if (same := others_with_equal(column)).any():
            odds = same / np.maximum(sizes.sum() - sizes - same, 1)
            expected = np.maximum(expected, odds * others_with_equal(keys - column))
    return expected


def _members(labels: Labels, rows: Block) -> Array | None:
    """A number for each value of a measured y, if the rows that share one are members of a case.

    Those are far more alike in x than rows whose y is the next value up. Whole numbers are left
    out, since they may be codes for classes.
    """
    # Members share every response, where any one cell of a field may have ties of its own.
    y = rows.y.sum(axis=1)
    if labels.y is None or not (y % 1).any():
        return None
    # Tied rows come in no order, or else those of a sorted table would be alike.
    order = np.lexsort((uniform(rows.row, 0), y))
    tied = np.diff(y[order]) == 0
    if not 1 / 3 < tied.mean() < 1 - 5 / len(tied):
        return None
    distances = (np.diff(standard_columns(rows.x)[order], axis=0) ** 2).sum(axis=1)
    if np.median(distances[tied]) >= np.median(distances[~tied]) / 3:
        return None
    return np.asarray(np.unique(y, return_inverse=True)[1])


def _pairs(
    samples: Layout, dim: Hashable, row: Array, groups: Array | None, lag: int
) -> tuple[Array, Array]:
    """The positions of rows that are so far apart along a dimension, and not in one group."""
    axis = samples.dims.index(dim)
    stride, size = math.prod(samples.shape[axis + 1 :]), samples.shape[axis]
    if len(samples.dims) == 1:
        # Rows that were left out, or that lie between the stretches of a probe, are passed over.
        first = np.arange(max(0, len(row) - lag))
        second = first + lag
    else:
        second = np.minimum(np.searchsorted(row, row + lag * stride), len(row) - 1)
        paired = (row[second] == row + lag * stride) & (row // stride % size < size - lag)
        first, second = np.flatnonzero(paired), second[paired]
    if groups is None:
        return first, second
    apart = groups[first] != groups[second]
    return first[apart], second[apart]


def _correlation(values: Array, first: Array, second: Array) -> Array:
    """Each standardised column's correlation between the rows of the pairs."""
    return np.asarray(
        np.einsum("ij,ij->j", values.take(first, 0), values.take(second, 0)) / max(1, len(first))
    )


def _merely_sorted(x: Array, y: Array, pairs: Callable[[int], tuple[Array, Array]]) -> bool:
    """Whether the order of the rows comes from sorting by y, by class or by a predictor.

    A table sorted by a predictor may still be a series, with time among its columns. Then, unlike
    a trend plus noise, neighbours differ less than rows that are a few steps apart.
    """

    def is_key(values: Array) -> Array:
        steps = np.diff(values, axis=0)
        monotone = (steps >= 0).all(axis=0) | (steps <= 0).all(axis=0)
        # Sorted by class or by category, each value is one run.
        distinct = np.count_nonzero(np.diff(np.sort(values, axis=0), axis=0), axis=0)
        runs = np.count_nonzero(steps, axis=0)
        one_run_each = (runs <= distinct + 1) & (distinct < np.sqrt(len(values)))
        return np.asarray(monotone | one_run_each)

    if is_key(y).any():
        return True
    if not is_key(x).any():
        return False
    near, far = (np.abs(y[first] - y[second]).sum(axis=1) for first, second in map(pairs, (1, 4)))
    return bool(far.mean() - near.mean() < 3 * near.std() / np.sqrt(len(near)))
