"""The rows that the first pass keeps, to show how the rows depend on each other."""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from sdrx.data.blocks import labelled_blocks
from sdrx.data.labels import Labels
from sdrx.data.table import Block, Table
from sdrx.numerics import Array

#: The most features in a probe, and about the most rows.
FEATURES, ROWS = 32, 2**12
# A long series is seen in this many unbroken stretches, and a large map in as many patches.
_WINDOWS = 9


def probe_of(labels: Labels, table: Table, leading: bool = False) -> Callable[[Block], Block]:
    """A function that gives a block's part in the probe: `leading` columns, or evenly spread."""
    rows = (
        None
        if table.size <= max(4 * ROWS, 20 * table.width) or table.numbers is not None
        else windows(labels, ROWS)
    )
    count = min(FEATURES, table.width)
    columns = np.arange(count) * (count if leading else table.width) // count
    return functools.partial(_probe, rows, columns)


def windows(labels: Labels, size: int) -> Array:
    """The ascending numbers of about `size` rows, in a few evenly spread runs of neighbours."""
    samples, blocks = labels.samples, labelled_blocks(labels)
    assert samples is not None
    if blocks.kind != "rows" and samples.size <= 2**22 and blocks.shape != samples.shape[:1]:
        cells = _runs(blocks.shape[0], size / samples.size, _WINDOWS)
        return np.flatnonzero(np.isin(blocks.cell(np.arange(samples.size)), cells))
    long = max(1, sum(length > _WINDOWS for length in samples.shape))
    share, count = (size / samples.size) ** (1 / long), round(_WINDOWS ** (1 / long))
    places = [_runs(n, share, count) if n > _WINDOWS else np.arange(n) for n in samples.shape]
    return np.asarray(np.ravel_multi_index(np.ix_(*places), samples.shape).ravel())


def among(rows: Array, row: Array) -> Array:
    """The positions in a block, whose rows are `row`, of those that are among some others."""
    wanted = rows[slice(*np.searchsorted(rows, [row[0], row[-1] + 1]))]
    at = np.searchsorted(row, wanted)
    return np.asarray(at[row[at] == wanted])


def _runs(length: int, share: float, count: int) -> Array:
    """A share of the places along an axis, in `count` runs."""
    run = int(np.ceil(length * share / count))
    starts = (np.arange(count) + 0.5) * length / count - run / 2
    return np.unique(np.clip(starts.astype(int)[:, None] + np.arange(run), 0, length - 1))


def _probe(rows: Array | None, columns: Array, block: Block) -> Block:
    block = block if rows is None else block[among(rows, block.row)]
    # This is a copy, so a chunk is not kept alive by a view of it.
    return replace(block, x=block.x.take(columns, axis=1))
