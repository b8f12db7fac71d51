"""The one maker of folds: from a count, from labels, or from lists of training and test rows."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from sdrx import engine
from sdrx.data.blocks import Blocks, labelled_blocks
from sdrx.data.labels import Labels
from sdrx.data.margins import Nearness
from sdrx.data.rows import Block
from sdrx.data.table import Table, refuse_few_rows
from sdrx.errors import InputError
from sdrx.numerics import Array
from sdrx.numerics.hashing import content_keys, uniform

#: Up to this many rows are dealt into folds of equal size. More are as even by a hash alone.
DEALT_ROWS = 2**16
# A longer series or a larger map is cut between no more than this many bins of cells.
_BINS = 2**16
_TRAIN, _TEST = 1, 2


@dataclass(frozen=True, kw_only=True, eq=False)
class Splits:
    """Rows fall into parts, and each fold trains on some parts and holds out others."""

    labels: pd.Index
    #: Gives each row's part from its number, as if there were no gaps.
    part: Callable[[Array], Array]
    #: What each fold does with each part. With None, fold k holds out part k and trains on the
    #: others, of which the last has the rows that belong to no fold.
    roles: Array | None = None
    #: Like `part`, but the rows in some fold's gap have further parts of their own.
    with_gaps: Callable[[Array], Array] | None = None

    @property
    def finest(self) -> Callable[[Array], Array]:
        """Gives each row's place in a mask of the parts."""
        return self.with_gaps or self.part

    @property
    def parts(self) -> int:
        return len(self.labels) + 1 if self.roles is None else int(self.roles.shape[1])

    def held_out(self, fold: int) -> Array:
        """A mask of the parts."""
        found = np.arange(self.parts) == fold if self.roles is None else self.roles[fold] == _TEST
        return np.asarray(found)

    def training(self, fold: int) -> Array:
        """A mask of the parts."""
        return ~self.held_out(fold) if self.roles is None else self.roles[fold] == _TRAIN

    def rows_in(self, parts: Array) -> Callable[[Array], Array]:
        """A function of the row numbers that picks these parts, for `Table.weighted`."""
        return functools.partial(_looked_up, parts, self.finest)


def of_count(
    count: int, table: Table, blocks: Blocks, *, seed: int, by_class: bool = False
) -> Splits:
    """Stretches or tiles of equal weight; or else rows or groups, dealt out under the seed.

    No fold trains on the `blocks.gap` cells around a stretch or tile that it holds out.
    """
    labels = pd.RangeIndex(1, count + 1)
    if blocks.ordered:
        return _contiguous(labels, table, blocks)
    # Another stream than any that a fit draws its samples of rows with.
    stream = -2 - seed
    if table.size > DEALT_ROWS and (blocks.kind == "rows" or blocks.count > DEALT_ROWS):
        return Splits(labels=labels, part=functools.partial(_hashed, count, stream, blocks.cell))
    if table.size > DEALT_ROWS:
        cells, classes = np.arange(blocks.shape[0]), None
    else:
        rows = labelled_rows(table)
        cells, first = np.unique(blocks.cell(rows.row), return_index=True)
        classes = rows.y[first, 0] if by_class else None
    order = np.argsort(uniform(np.arange(len(cells)), stream))
    order = order if classes is None else order[np.argsort(classes[order], kind="stable")]
    return dealt(count, cells[order], blocks)


def masks_of(
    rows: Block, blocks: Blocks, seed: int, count: int = 5, by_class: bool = False
) -> list[tuple[Array, Array]]:
    """For up to `count` folds of rows in memory, masks of those to train on and to hold out."""
    count = min(count, len(np.unique(blocks.cell(rows.row))))
    splits = of_count(count, Table.of_block(rows), blocks, seed=seed, by_class=by_class)
    part = splits.finest(rows.row)
    masks = [(splits.training(fold)[part], splits.held_out(fold)[part]) for fold in range(count)]
    return [(train, test) for train, test in masks if train.sum() > 1 and test.any()]


def dealt(count: int, cells: Array, blocks: Blocks) -> Splits:
    """These cells given to the folds in turn."""
    _check_enough(count, len(cells), "samples" if blocks.kind == "rows" else "blocks")
    order = np.argsort(cells)
    part = functools.partial(_dealt_part, cells[order], order % count, count, blocks.cell)
    return Splits(labels=pd.RangeIndex(1, count + 1), part=part)


def of_labels(codes: Array, labels: pd.Index) -> Splits:
    """Each label held out in turn. `codes` has the number of each row's, or -1."""
    if len(labels) < 2:
        raise InputError(f"folds needs at least 2 different labels, and has {labels.tolist()}.")
    codes = np.where(codes < 0, len(labels), codes).astype(np.min_scalar_type(len(labels)))
    return Splits(labels=labels, part=functools.partial(np.take, codes))


def with_gap(splits: Splits, table: Table, blocks: Blocks) -> Splits:
    """Splits that have no roles, less training rows within the gap of ordered blocks."""
    row, folds = np.arange(table.size), len(splits.labels) + 1
    keys, unit = np.unique(blocks.cell(row) * folds + splits.part(row), return_inverse=True)
    cell, fold = np.divmod(keys, folds)
    return _keeping_apart(
        splits,
        Nearness(shape=blocks.shape, gap=blocks.gap),
        unit=functools.partial(np.take, unit),
        cell=cell,
        fold=fold,
        filled=np.bincount(unit[labelled_rows(table).row], minlength=len(keys)) > 0,
    )


def of_pairs(pairs: Iterable[tuple[Array, Array]], table: Table, blocks: Blocks) -> Splits:
    """From each fold's training and test rows, less training rows within the blocks' gap."""
    roles, cell = list[Array](), blocks.cell(np.arange(table.size))
    for train, test in pairs:
        engine.check_memory(len(roles) * table.size / 2, "So many splits", "Use fewer.")
        if np.bincount(np.concatenate([train, test]), minlength=1).max() > 1:
            raise InputError("A sample is used twice in one split. Keep the two sides apart.")
        own = np.zeros(table.size, np.int8)
        own[train] = _TRAIN
        if any(blocks.gap) and len(test):
            own[np.isin(cell, Nearness(shape=blocks.shape, gap=blocks.gap).around(cell[test]))] = 0
        own[test] = _TEST
        roles.append(own)
    if not roles:
        raise InputError("folds has no splits.")
    # Rows that all the folds use alike become one part.
    codes = np.zeros(table.size, np.intp)
    for own in roles:
        codes = pd.factorize(3 * codes + own)[0]
    first = np.unique(codes, return_index=True)[1]
    return Splits(
        labels=pd.RangeIndex(1, len(roles) + 1),
        part=functools.partial(np.take, codes.astype(np.min_scalar_type(len(first)))),
        roles=np.stack([own[first] for own in roles]),
    )


def folds_while_reading(
    labels: Labels, table: Table, quantiles: Iterable[Array], count: int
) -> Callable[[Block], Array]:
    """Each row's fold from its block alone, whatever the order of the rows.

    Rows that are independent are dealt out by the quantiles of the first response without large
    ties, or else by a hash of x. Either way, copies of a row stay together.
    """
    blocks = labelled_blocks(labels)
    if blocks.kind != "rows" and math.prod(blocks.shape) >= count:
        return functools.partial(of_rows, of_count(count, table, blocks, seed=0).part)
    for column, steps in enumerate(quantiles):
        edges, repeats = np.unique(steps, return_counts=True)
        if repeats.max() * 4 * count <= repeats.sum():
            return functools.partial(_by_rank, column, edges, count)
    return functools.partial(_by_content, count)


def labelled_rows(table: Table) -> Block:
    """The rows that have a y, without their x."""
    return table.without_x().with_unlabelled(False).in_memory()


def _contiguous(labels: pd.Index, table: Table, blocks: Blocks) -> Splits:
    count, most = len(labels), round(_BINS ** (1 / len(blocks.shape)))
    _check_enough(count, math.prod(blocks.shape), "time steps")
    shape = tuple(min(size, most) for size in blocks.shape)
    bin_of = functools.partial(_bin, blocks, shape)
    weight = table.without_x().reduce(functools.partial(_weights, bin_of, math.prod(shape)))
    if weight is None:
        refuse_few_rows()
    order = np.arange(len(weight))
    if len(shape) == 2:
        # Going to and fro along a few strips gives tiles that are about square.
        down, across = np.unravel_index(order, shape)
        strip = down * round(math.sqrt(count)) // shape[0]
        order = np.lexsort((down, np.where(strip % 2, -across, across), strip))
    before = (np.cumsum(weight[order]) - weight[order]) / weight.sum()
    fold = np.empty(len(order), np.intp)
    fold[order] = np.minimum(before * (count * (1 + 1e-12)), count - 1)
    splits = Splits(labels=labels, part=functools.partial(_looked_up, fold, bin_of))
    if not any(blocks.gap):
        return splits
    sides = zip(blocks.gap, shape, blocks.shape, strict=True)
    near = Nearness(shape=shape, gap=[math.ceil(gap * bins / size) for gap, bins, size in sides])
    return _keeping_apart(
        splits, near, unit=bin_of, cell=np.arange(len(fold)), fold=fold, filled=weight > 0
    )


def _keeping_apart(
    splits: Splits,
    near: Nearness,
    *,
    unit: Callable[[Array], Array],
    cell: Array,
    fold: Array,
    filled: Array,
) -> Splits:
    """The splits with gaps. `unit` gives a row's place in the arrays, whose cells ascend."""
    count = len(splits.labels)
    margins = functools.partial(near.margins, cell, fold, filled & (fold < count))
    # Each margin cuts the parts that it crosses in two. What no margin takes keeps its number.
    part, parts = fold.astype(np.intp), count + 1
    for _, margin in margins():
        codes, crossed = pd.factorize(part[margin])
        part[margin], parts = parts + codes, parts + len(crossed)
    used, part = np.unique(np.append(np.arange(count + 1), part), return_inverse=True)
    part = part[count + 1 :]
    engine.check_memory(count * len(used) / 4, f"{count} folds with gaps", "Use fewer.")
    roles = np.full((count, len(used)), _TRAIN, np.int8)
    for own, margin in margins():
        roles[own, part[margin]] = 0
    roles[fold[fold < count], part[fold < count]] = _TEST
    np.fill_diagonal(roles, _TEST)
    return replace(splits, roles=roles, with_gaps=functools.partial(_looked_up, part, unit))


def _check_enough(count: int, available: int, what: str) -> None:
    if count > available:
        raise InputError(
            f"{count} folds need {count} {what}, and there are {available}. Use fewer."
        )


def of_rows(function: Callable[[Array], Array], block: Block) -> Array:
    """A function of the row numbers, as one of a block."""
    return function(block.row)


def _looked_up(values: Array, index: Callable[[Array], Array], row: Array) -> Array:
    return np.asarray(values[index(row)])


def _dealt_part(
    cells: Array, folds: Array, count: int, cell: Callable[[Array], Array], row: Array
) -> Array:
    own, last = cell(row), len(cells) - 1
    # Cells that are numbered without a break need no search.
    at = np.minimum(own if cells[-1] == last else np.searchsorted(cells, own), last)
    return np.where(cells[at] == own, folds[at], count)


def _hashed(count: int, seed: int, cell: Callable[[Array], Array], row: Array) -> Array:
    return (uniform(cell(row), seed) * count).astype(np.intp)


def _bin(blocks: Blocks, shape: tuple[int, ...], row: Array) -> Array:
    if shape == blocks.shape:
        return blocks.cell(row)
    places = zip(np.unravel_index(blocks.cell(row), blocks.shape), shape, blocks.shape, strict=True)
    return np.ravel_multi_index([place * bins // size for place, bins, size in places], shape)


def _weights(bin_of: Callable[[Array], Array], size: int, block: Block) -> Array:
    return np.bincount(bin_of(block.row), block.w, size)


def _by_rank(column: int, edges: Array, count: int, block: Block) -> Array:
    y = block.y[:, column]
    order, folds = np.argsort(y), np.empty(len(y), np.min_scalar_type(count))
    ends = np.searchsorted(y[order], edges, "right")
    folds[order] = np.repeat(
        np.arange(len(edges) + 1) % count, np.diff(ends, prepend=0, append=len(y))
    )
    return folds


def _by_content(count: int, block: Block) -> Array:
    return (uniform(content_keys(block.x), 0) * count).astype(np.intp)
