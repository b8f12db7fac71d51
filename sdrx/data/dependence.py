"""Finds the blocks: from the labels, and from how a probe of the rows depend on each other.

What spoils a fit or a test is that x and the noise in y are both alike in neighbouring rows. So the
measure throughout is the product of their autocorrelations (Bartlett 1935).
"""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from sdrx.data.blocks import Blocks, labelled_blocks
from sdrx.data.labels import Labels
from sdrx.data.likeness import unlabelled_blocks
from sdrx.data.probe import near_and_far
from sdrx.data.rows import Block
from sdrx.errors import InputError
from sdrx.numerics import Array
from sdrx.numerics.series import (
    Autocorrelation,
    correlation_time,
    correlation_times,
    persists,
    some_columns,
    standard_columns,
    unbiased,
)

# A series is cut into at least this many blocks, and a map into as many.
_FEWEST_BLOCKS = 9
#: The most responses, or classes, whose dependence is measured.
WATCHED_RESPONSES = 4
# Among rows that count once together, no group weighs more than so many usual ones.
_HEAVIEST_GROUP = 5
# The scatter of a few blocks may fall short of its true size by this factor.
_FEW_BLOCKS_ERROR = 5
# Features count for more rows than the slowest only as far as they are over so many times faster.
_FAR_FASTER = 5
# The least correlation time, in steps, that a lattice measures.
_RESOLVED = 1.1


def find_blocks(labels: Labels, rows: Block | None, *, principal: bool = False) -> Blocks:
    """Which rows belong together. With `principal`, the probe's x holds principal scores."""
    blocks = labelled_blocks(labels)
    rows = rows and rows.labelled()
    if labels.samples is not None and not labels.independent and rows and len(rows) > 2:
        near, far = near_and_far(labels, rows)
        y = _response(labels, near)
        if not (blocks.ordered or "blocks" in labels.groupings):
            blocks = unlabelled_blocks(labels, blocks, near, y, exact=not principal)
        if blocks.kind != "rows":
            blocks = _measured(blocks, near, standard_columns(near.x, together=principal), y)
        if far and max(blocks.length) > 1:
            blocks = _with_far_reach(blocks, labels, far)
        if principal:
            # The many minor components are quick, but they are not where the signal is.
            blocks = replace(blocks, usual_memory=math.inf)
    if (length := labels.block_length) is None:
        return blocks
    if blocks.kind != "stretches":
        raise InputError(
            "block_length needs a time series. Label the samples with dates, or call their "
            "dimension 'time'."
        )
    if 2 * length > blocks.shape[0]:
        raise InputError(f"block_length must be at most half of the {blocks.shape[0]} time steps.")
    return replace(blocks, length=(length,))


def inflation_of(blocks: Blocks, row: Array, x: Array, noise: Array) -> Array:
    """For each centred column of x, how many rows are worth one in its covariance with noise."""
    if blocks.kind == "rows":
        return np.ones(x.shape[1])
    places, shape = blocks.grid(row)
    cell = np.ravel_multi_index(places, shape)
    inflation = _within_cells(cell, x, noise)
    if blocks.ordered and max(blocks.length) > 1:
        (in_x, filled), (in_noise, _) = (_on_grid(cell, shape, values) for values in (x, noise))
        inflation *= inflation_on_grid(in_x[None], in_noise[None], filled)[0]
    return inflation


def worth_by_blocks(blocks: Blocks, rows: Block, y: Array) -> Array:
    """For each column of x, at least how many independent rows its products with y are worth.

    It needs no model of the dependence, only the scatter of the sums over the blocks.
    """
    inflation = _within_cells(blocks.numbers(rows.row), rows.x, y) * _FEW_BLOCKS_ERROR
    return np.asarray(rows.w.sum() ** 2 / rows.square_weight / inflation)


def inflation_on_grid(x: Array, noise: Array, filled: Array) -> Array:
    """The part of `inflation_of` that comes from neighbouring cells, for a first axis of sets."""
    memory, cells = np.ones((len(x), x.shape[-1])), filled.sum()
    for axis, size in enumerate(filled.shape):
        of_noise = Autocorrelation(noise, filled, axis)
        if len(sets := np.flatnonzero(persists(of_noise.first.mean(axis=1, keepdims=True), cells))):
            of_x = of_noise if x is noise else Autocorrelation(x, filled, axis)
            products = functools.partial(_with_noise, of_x, of_noise)
            memory[sets] *= correlation_time(products, sets, x.shape[-1], size)
    return unbiased(memory, cells)


def _with_noise(
    of_x: Autocorrelation, of_noise: Autocorrelation, sets: Array, lags: range
) -> Array:
    return np.asarray(of_x.each(sets, lags) * of_noise.mean(sets, lags))


def of_series(x: Array, y: Array) -> tuple[Array, Array, Array]:
    """The inflation, length and gap that `find_blocks` gives each of many complete series.

    x and y are `standard_columns` as (series, steps, columns), and all may share one x.
    """
    steps = y.shape[1]
    memory, slowest = correlation_times(x, y, np.ones(steps, bool))
    length, gap = _length_and_gap(memory, slowest, (steps,))
    return unbiased(memory[:, 0], steps), length[:, 0], gap[:, 0]


def _length_and_gap(memory: Array, slowest: Array, shape: tuple[int, ...]) -> tuple[Array, Array]:
    """Along each axis, from its correlation times. The length is after Carlstein (1986)."""
    size = np.array(shape)
    length = 1.5 * ((slowest - 1 / slowest) / 2) ** (2 / 3) * size ** (1 / 3)
    longest = np.maximum(1, (size / _FEWEST_BLOCKS ** (1 / len(shape))).astype(int))
    gap = np.minimum(np.rint(1.5 * (memory - 1)), size // _FEWEST_BLOCKS)
    return np.minimum(np.maximum(np.rint(length), 1), longest).astype(int), gap.astype(int)


def _response(labels: Labels, rows: Block) -> Array:
    """A few standardised responses or indicators of classes. Without y, x takes its place."""
    y = rows.x if labels.y is None else some_columns(rows.y, WATCHED_RESPONSES)
    if labels.y is not None and labels.y.levels is not None:
        y = y == np.argsort(-np.bincount(y[:, 0].astype(np.intp)))[:WATCHED_RESPONSES]
    return standard_columns(y)


def _measured(
    blocks: Blocks, rows: Block, x: Array, y: Array, steps: Sequence[float] = (1, 1)
) -> Blocks:
    """The blocks with their length, their gap, and how many rows are worth one.

    Along each axis, the rows lie so many `steps` apart.
    """
    places, shape = blocks.grid(rows.row)
    cell = np.ravel_multi_index(places, shape)
    x = x if x.size else y
    if not y.size:
        return blocks
    if _one_y_each(cell, y):
        inflation = _as_one_each(cell, rows)
    else:
        inflation = float(_within_cells(cell, x, y).mean())
    if not blocks.ordered:
        return replace(blocks, inflation=inflation)
    (in_x, filled), (in_y, _) = _on_grid(cell, shape, x), _on_grid(cell, shape, y)
    (memory,), (slowest,) = correlation_times(in_x[None], in_y[None], filled)
    # A time much shorter than a step cannot be told from none.
    step = np.where(memory > _RESOLVED, steps[: len(shape)], 1)
    length, gap = _length_and_gap(memory * step, slowest * step, blocks.shape)
    remembered = float(step.prod() * unbiased(memory.prod(), filled.sum()))
    blocks = replace(blocks, length=tuple(length.tolist()), gap=tuple(gap.tolist()))
    blocks = replace(blocks, inflation=inflation * remembered, memory=remembered)
    if remembered < _FAR_FASTER:
        return blocks
    of_each = inflation_on_grid(sets := in_x[None], sets, filled)
    return replace(blocks, usual_memory=float(_FAR_FASTER * step.prod() * np.median(of_each)))


def _with_far_reach(blocks: Blocks, labels: Labels, lattice: Block) -> Blocks:
    """The blocks, widened if rows still depend on each other a whole step of a lattice apart."""
    steps = np.divide(blocks.shape, blocks.grid(lattice.row)[1]).tolist()
    far = _measured(blocks, lattice, standard_columns(lattice.x), _response(labels, lattice), steps)
    return far if far.inflation > blocks.inflation else blocks


def _one_y_each(cell: Array, y: Array) -> bool:
    """Whether the rows of each cell share their y."""
    first = np.zeros(cell.max() + 1, np.intp)
    first[cell] = np.arange(len(cell))
    return bool(np.array_equal(y, y[first[cell]]))


def _as_one_each(cell: Array, rows: Block) -> float:
    """How many rows are worth one, if each cell is one row with all their weight."""
    weight = np.bincount(cell, rows.w)
    weight = weight[weight > 0]
    if len(weight) == len(rows):
        return 1.0
    weight = np.minimum(weight, _HEAVIEST_GROUP * np.median(weight)) / weight.max()
    n = rows.w.sum() / rows.square_weight * rows.w.sum()
    return max(1.0, float(n * (weight @ weight) / weight.sum() ** 2))


def _within_cells(cell: Array, x: Array, y: Array) -> Array:
    """For each column of x, how much sharing cells inflates the variance of its products with y."""
    counts = np.bincount(cell)
    cells, between, within = np.count_nonzero(counts), np.zeros(x.shape[1]), 1e-300
    if counts.max() == 1 or cells == 1:
        return np.full(x.shape[1], float(counts.max()))
    for column in y.T:
        products = x * column[:, None]
        products -= products.mean(axis=0)
        between += (_sums(cell, len(counts), products) ** 2).sum(axis=0)
        within += (products**2).sum(axis=0)
    return np.asarray(np.maximum(between / within * cells / (cells - 1), 1))


def _on_grid(cell: Array, shape: tuple[int, ...], values: Array) -> tuple[Array, Array]:
    """The centred mean of each column in each cell, with 0 in those that are empty; and a mask."""
    if len(cell) == math.prod(shape) and (cell[1:] > cell[:-1]).all():
        return (values - values.mean(axis=0)).reshape(*shape, -1), np.ones(shape, bool)
    counts = np.bincount(cell, minlength=math.prod(shape))
    means, filled = _sums(cell, len(counts), values) / np.maximum(counts, 1)[:, None], counts > 0
    means[filled] -= means[filled].mean(axis=0)
    return means.reshape(*shape, -1), filled.reshape(shape)


def _sums(cell: Array, size: int, values: Array) -> Array:
    width = values.shape[1]
    index = (cell[:, None] * width + np.arange(width)).ravel()
    return np.bincount(index, values.ravel(), size * width).reshape(size, width)
