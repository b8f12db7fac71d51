"""The rows that the first pass keeps, to show how the rows depend on each other."""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from sdrx.data.blocks import labelled_blocks
from sdrx.data.labels import Labels
from sdrx.data.rows import Block
from sdrx.data.table import Table
from sdrx.numerics import Array
from sdrx.numerics.hashing import uniform

#: The most features in a probe, and about the most rows.
FEATURES, ROWS = 32, 2**12
# A long series is seen in this many unbroken stretches, and a large map in as many patches. A
# lattice of as many rows shows the dependence that reaches beyond them.
_WINDOWS = 9


def probe_of(labels: Labels, table: Table, leading: bool = False) -> Callable[[Block], Block]:
    """A function that gives a block's part in the probe: `leading` columns, or evenly spread."""
    whole = table.size <= max(4 * ROWS, 20 * table.width) or table.numbers is not None
    rows = None if whole else _distinct(np.append(windows(labels, ROWS), lattice(labels, ROWS)))
    columns = probed_columns(table.width)
    return functools.partial(_probe, rows, np.arange(len(columns)) if leading else columns)


def probed_columns(width: int) -> Array:
    """The features of a probe, which are evenly spread."""
    count = min(FEATURES, width)
    return np.arange(count) * width // count


def near_and_far(labels: Labels, probe: Block) -> tuple[Block, Block | None]:
    """A probe's runs of neighbours, and its lattice. One that holds all the rows has no lattice."""
    assert labels.samples is not None
    if labels.samples.size <= 4 * ROWS:
        return probe, None
    near, far = (among(rows(labels, ROWS), probe.row) for rows in (windows, lattice))
    if len(near) + len(far) < len(probe) or len(near) < 3:
        return probe, None
    return probe[near], probe[far] if len(far) > 2 else None


def windows(labels: Labels, size: int) -> Array:
    """The ascending numbers of about `size` rows, in a few evenly spread runs of neighbours."""
    return _picked(labels, size, _runs)


def lattice(labels: Labels, size: int) -> Array:
    """The ascending numbers of about `size` rows, spread evenly through a series or a map."""
    return _picked(labels, size, _steps)


def _picked(labels: Labels, size: int, pick: Callable[[int, float, int], Array]) -> Array:
    """The rows at the places that `pick` gives from an axis's length, its share, and the axes."""
    samples, blocks = labels.samples, labelled_blocks(labels)
    assert samples is not None
    if blocks.kind != "rows" and samples.size <= 2**22 and blocks.shape != samples.shape[:1]:
        chosen = np.zeros(blocks.shape[0], bool)
        chosen[pick(blocks.shape[0], size / samples.size, 1)] = True
        return np.flatnonzero(chosen[blocks.cell(np.arange(samples.size))])
    long = max(1, sum(length > _WINDOWS for length in samples.shape))
    share = (size / samples.size) ** (1 / long)
    places = [pick(n, share, long) if n > _WINDOWS else np.arange(n) for n in samples.shape]
    return np.asarray(np.ravel_multi_index(np.ix_(*places), samples.shape).ravel())


def among(rows: Array, row: Array) -> Array:
    """The positions in a block, whose rows are `row`, of those that are among some others."""
    wanted = rows[slice(*np.searchsorted(rows, [row[0], row[-1] + 1]))]
    if row[-1] - row[0] == len(row) - 1:  # none has been left out
        return np.asarray(wanted - row[0])
    at = np.searchsorted(row, wanted)
    return np.asarray(at[row[at] == wanted])


def _steps(length: int, share: float, axes: int) -> Array:
    """One place in each step, anywhere within it, so that a fast cycle is not taken for a slow."""
    step = int(np.clip(round(1 / share), 1, length))
    count = np.arange(length // step)
    return np.asarray(count * step + (uniform(count, 0) * step).astype(np.intp))


def _runs(length: int, share: float, axes: int) -> Array:
    count = round(_WINDOWS ** (1 / axes))
    run = int(np.ceil(length * share / count))
    starts = (np.arange(count) + 0.5) * length / count - run / 2
    return _distinct(np.clip(starts.astype(int)[:, None] + np.arange(run), 0, length - 1))


def _distinct(places: Array) -> Array:
    """As `np.unique`, whose hashing of integers takes many times as long."""
    places = np.sort(places, axis=None)
    return np.asarray(places[np.diff(places, prepend=-1) > 0])


def _probe(rows: Array | None, columns: Array, block: Block) -> Block:
    block = block if rows is None else block[among(rows, block.row)]
    if rows is not None and len(columns) == block.x.shape[1]:
        return block
    # This is a copy, so a chunk is not kept alive by a view of it.
    return replace(block, x=block.x.take(columns, axis=1))
