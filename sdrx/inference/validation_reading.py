"""The first pass of a cross-validation: missing values, blocks, folds and their moments."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from sdrx.data.blocks import Blocks, labelled_blocks
from sdrx.data.dependence import find_blocks
from sdrx.data.filled import with_gaps
from sdrx.data.folds import Splits
from sdrx.data.gaps import Gaps, Inspect, read_complete, refuse_infinite
from sdrx.data.labels import Labels
from sdrx.data.probe import ROWS, lattice, probe_of, windows
from sdrx.data.rows import Block
from sdrx.data.table import Table, refuse_few_rows
from sdrx.inference.validation_folds import Scheme
from sdrx.inference.validation_moments import Pool, can_pool, parts_fit_in_memory
from sdrx.numerics import Array
from sdrx.numerics.series import persists, standard_columns
from sdrx.pipeline.filling import filled
from sdrx.pipeline.options import Options
from sdrx.plugin import Method

# Up to so many rows are all in the probe.
_WHOLE_ROWS = 4 * ROWS
# The share of the rows that may lie a little too near to a fold's edge.
_SLACK = 0.01


@dataclass(frozen=True, kw_only=True, eq=False)
class Reading:
    """What the first pass over x gives."""

    #: Less the rows that a fit would drop.
    table: Table
    #: A mask of the features that a fit would keep.
    complete: Array
    probe: Block | None
    pool: Pool | None = None


def read_in_folds(
    labels: Labels, table: Table, methods: list[Method], options: Options, scheme: Scheme
) -> tuple[Reading, Splits, dict[str, Any]]:
    """One pass over x, which also finds the blocks; the folds; and what a result says of them.

    Moments are pooled by fold, so they need the folds first. Where y hints at dependence, the
    few chunks of a probe are read ahead. The pass is made again if it finds other blocks.
    """
    fills = options.missing == "fill"
    pools = not fills and any(can_pool(labels, table, method) for method in methods)
    measures = scheme.needs_blocks and not labels.independent
    ahead = _probe_ahead(labels, table) if measures and pools else None
    blocks = labelled_blocks(labels) if ahead is None else find_blocks(labels, ahead)
    splits, facts = scheme.split(labels, table, blocks)
    # The blocks are found from filled rows, but each fold then fills the gaps for itself.
    seen = filled(labels, table)[1] if fills else table
    reading = _read(labels, seen, options, splits if pools else None)
    reading = replace(reading, table=with_gaps(reading.table))
    if measures and (ahead is None or table.size > _WHOLE_ROWS):
        found = find_blocks(labels, reading.probe)
        # Folds are seldom worth a second pass for a slightly wider gap.
        slack = 0 if ahead is None else _SLACK / len(splits.labels)
        if not _serves(blocks, found, slack):
            splits, facts = scheme.split(labels, table, found)
            if reading.pool is not None:
                reading = _read(labels, reading.table, options, splits)
    return reading, splits, facts


def _probe_ahead(labels: Labels, table: Table) -> Block | None:
    """The probe, or of large data its windows. None where y gives no cause to read x for it."""
    probe, whole = probe_of(labels, table), table.size <= _WHOLE_ROWS
    if whole and not table.is_lazy:
        return table.gather(probe)
    inside = table
    if not whole:
        # The few rows of the lattice that lie in the windows would be taken for all of it.
        wanted = np.setdiff1d(windows(labels, ROWS), lattice(labels, ROWS))
        inside = table.only(wanted)
    rows = inside.without_x().gather()
    if not rows or not _neighbours_alike(rows, table.shape):
        return None
    along = np.unique(rows.row // (table.size // table.shape[0]))
    runs = np.split(along, np.flatnonzero(np.diff(along) > 1) + 1)
    spans = [(int(run[0]), int(run[-1]) + 1) for run in runs]
    return inside.gather(probe, spans=spans)


def _neighbours_alike(rows: Block, shape: tuple[int, ...]) -> bool:
    """Whether y persists from one row to the next along some sample dimension."""
    y = standard_columns(rows.y)
    for axis in range(len(shape)):
        wanted = rows.row + math.prod(shape[axis + 1 :])
        following = np.minimum(np.searchsorted(rows.row, wanted), len(rows) - 1)
        paired = rows.row[following] == wanted
        if paired.any() and persists((y * y[following])[paired].mean(axis=0), paired.sum()):
            return True
    return False


def _serves(used: Blocks, found: Blocks, slack: float) -> bool:
    """Whether blocks will do for those found. Their gap may lack a `slack` share of each axis."""
    if (used.kind, used.shape) != (found.kind, found.shape):
        return False
    if not slack or not found.ordered:
        return (used.length, used.gap) == (found.length, found.gap)
    return bool(np.all(np.subtract(found.gap, used.gap) <= slack * np.array(found.shape)))


def _read(labels: Labels, table: Table, options: Options, splits: Splits | None) -> Reading:
    """One pass. With splits, it pools the moments of their parts if there is room."""
    if splits is not None and parts_fit_in_memory(labels, table, splits):
        pool = Pool(labels, table, splits, options)
        complete = np.isin(np.arange(table.width), pool.statistics.features)
        return Reading(table=pool.table, complete=complete, probe=pool.probe, pool=pool)

    def read(table: Table, inspect: Inspect) -> tuple[Reading, Gaps | None, int]:
        found = table.reduce(functools.partial(_inspect, inspect, probe_of(labels, table)))
        if found is None:
            refuse_few_rows()
        gaps, rows, holed, probe = found
        return Reading(table=table, complete=holed == 0, probe=table.in_order(probe)), gaps, rows

    return read_complete(table, options.missing, read)[0]


def _inspect(
    inspect: Inspect, probe: Callable[[Block], Block], block: Block
) -> tuple[Gaps | None, int, Array, list[Block]]:
    complete, gaps = inspect(block.x, block.row, np.arange(block.x.shape[1]))
    if (np.isinf(block.x).any(axis=0) & complete).any():
        refuse_infinite(block.x[:, complete], block.row, np.flatnonzero(complete))
    return gaps, len(block), (~complete).astype(np.intp), [probe(block)]
