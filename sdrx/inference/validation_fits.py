"""Reads the data for a cross-validation, fits every fold, and tries it on the held-out rows."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from sdrx import engine
from sdrx.data.blocks import Blocks, labelled_blocks
from sdrx.data.coords import show
from sdrx.data.dependence import find_blocks
from sdrx.data.filled import with_gaps
from sdrx.data.folds import Splits
from sdrx.data.gaps import Gaps, Inspect, read_complete, refuse_infinite
from sdrx.data.labels import Labels
from sdrx.data.probe import ROWS, lattice, probe_of, windows
from sdrx.data.table import Block, CellError, Table, refuse_few_rows
from sdrx.errors import InputError
from sdrx.inference.validation_folds import Scheme
from sdrx.inference.validation_metrics import Kept, Observed
from sdrx.inference.validation_moments import Pool, can_pool, parts_fit_in_memory
from sdrx.inference.validation_scores import HeldOut, Tally, Totals, totals_on_rows
from sdrx.numerics import Array
from sdrx.numerics.series import persists, standard_columns
from sdrx.pipeline.filling import filled
from sdrx.pipeline.options import Options
from sdrx.pipeline.routes import prepare
from sdrx.plugin import Method
from sdrx.tuning.dimension import automatic
from sdrx.tuning.sweep import Count, Scorer, fit_fold

# Up to so many rows are all in the probe.
_WHOLE_ROWS = 4 * ROWS
# The share of the rows that may lie a little too near to a fold's edge.
_SLACK = 0.01


@dataclass(frozen=True, kw_only=True, eq=False)
class _Reading:
    """What the first pass over x gives."""

    #: Less the rows that a fit would drop.
    table: Table
    #: A mask of the features that a fit would keep.
    complete: Array
    probe: Block | None
    pool: Pool | None = None


@dataclass(frozen=True, kw_only=True, eq=False)
class FoldedData:
    """The data with its missing values settled, and the folds that hold any of it."""

    labels: Labels
    table: Table
    methods: list[Method]
    options: Options
    splits: Splits
    folds: list[int]
    tally: Tally
    pool: Pool | None
    #: What the result says about the folds.
    facts: dict[str, Any]

    @classmethod
    def of(
        cls, labels: Labels, table: Table, methods: list[Method], options: Options, scheme: Scheme
    ) -> FoldedData:
        """One pass over x, which also finds the blocks.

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
        # A feature that only held-out samples lack must not enter their fit.
        if options.missing == "drop_features":
            weight = 1.0 if labels.feature_weight is None else labels.feature_weight
            labels = replace(labels, feature_weight=np.where(reading.complete, weight, 0.0))
        if "folds" in labels.groupings:
            _refuse_strays(labels, reading.table)
        tally = Tally.of(reading.table, splits)
        folds = [k for k in range(len(splits.labels)) if tally.rows[splits.held_out(k)].any()]
        if not folds:
            raise InputError("No fold holds out a sample that has a y. Check folds.")
        return cls(
            labels=labels,
            table=reading.table,
            methods=methods,
            options=options,
            splits=splits,
            folds=folds,
            tally=tally,
            pool=reading.pool,
            facts=facts,
        )

    def observed(self) -> Observed:
        """The sums of y over what each fold holds out."""
        tally, by_fold = self.tally, []
        for fold in self.folds:
            if self._has_y_steps:
                tally = Tally.of(self._stepped(fold, with_x=False), self.splits, about=tally.mean)
            by_part = tally.rows, tally.weight[:, None], tally.sums, tally.squares
            by_fold.append([values[self.splits.held_out(fold)].sum(axis=0) for values in by_part])
        rows, weight, sums, squares = map(np.array, zip(*by_fold, strict=True))
        return Observed(rows=rows, weight=weight, sums=sums, squares=squares)

    def baseline(self) -> Any:
        """What the steps of y took from each row while it was held out, or None without them."""
        if self.table.history is None or not self._has_y_steps:
            return None
        row, times = np.arange(self.table.size), np.zeros((*self.table.shape, 1))
        taken: Any = 0
        for fold in self.folds:
            held_out = self.splits.rows_in(self.splits.held_out(fold))(row).reshape(times.shape)
            own = self.table.history.original_y - self._stepped(fold, with_x=False).y
            taken, times = taken + np.where(held_out, own, 0), times + held_out
        return taken / np.where(times > 0, times, np.nan)

    @property
    def _has_y_steps(self) -> bool:
        return self.labels.timeline is not None and bool(self.labels.timeline.y)

    def _stepped(self, fold: int, *, with_x: bool) -> Table:
        """Every row, after time steps that have seen only the fold's training rows."""
        table = self.table if with_x else self.table.without_x()
        return table.learned_on(self.splits.rows_in(self.splits.training(fold)))

    def results(self, counts: list[Count], *, keep: bool) -> tuple[Array, Kept]:
        """Totals as (methods, counts, folds, terms, responses), and with `keep` the predictions.

        A fit that any fold lacks is NaN in all.
        """
        totals: Totals = {}
        rows: HeldOut = {}
        for own_totals, own_rows in self._tried(counts, keep):
            totals |= own_totals
            rows |= own_rows
        terms = next(iter(totals.values())).shape if totals else (1, 1)
        found = np.full((len(self.methods), len(counts), len(self.folds), *terms), np.nan)
        kept: Kept = {}
        for i, j in np.ndindex(found.shape[:2]):
            keys = [(fold, (i, counts[j])) for fold in self.folds]
            if all(key in totals for key in keys):
                found[i, j] = [totals[key] for key in keys]
                kept[i, j] = [Block.joined(rows.pop(key)) for key in keys if keep]
        return found, kept

    def _tried(self, counts: list[Count], keep: bool) -> Iterator[tuple[Totals, HeldOut]]:
        labels, table, options, pool = self.labels, self.table, self.options, self.pool
        numbered = dict(enumerate(self.methods))
        pooled = {i: m for i, m in numbered.items() if pool and can_pool(labels, table, m)}
        refitted = {i: m for i, m in numbered.items() if i not in pooled}
        assert labels.y is not None
        centre = self.tally.mean if labels.y.levels is None else None
        on_rows = functools.partial(totals_on_rows, splits=self.splits, centre=centre, keep=keep)
        # Pooled fits that moments cannot score wait, to share one more pass.
        waiting: dict[int, list[Scorer]] = {}
        for fold in engine.iterations(self.folds, "fold"):
            with self._naming(fold):
                parts = self.splits.training(fold)
                if self.tally.rows[parts].sum() < 2:
                    way_out = "a smaller gap=" if self.facts.get("gap") else "other folds"
                    raise InputError(f"Fewer than 2 samples are left to train on. Pass {way_out}.")
                own = self._stepped(fold, with_x=True)
                start = functools.partial(prepare, labels, own.weighted(self.splits.rows_in(parts)))
                if pool is not None:
                    shortcut = pool.training(labels, fold, self.tally)
                    for fit in fit_fold(shortcut, pooled, counts, options, automatic):
                        if keep or centre is None or not (found := pool.totals(fold, fit, centre)):
                            waiting.setdefault(fold, []).append(fit)
                        else:
                            yield found, {}
                if refitted and (fits := fit_fold(start, refitted, counts, options, automatic)):
                    yield on_rows(own, fits={fold: fits})
        if waiting:
            yield on_rows(table, fits=waiting)

    @contextmanager
    def _naming(self, fold: int) -> Iterator[None]:
        try:
            yield
        except CellError:
            raise
        except InputError as error:
            label = show(self.splits.labels[fold])
            raise InputError(f"With the fold {label} held out: {error}") from None


def _probe_ahead(labels: Labels, table: Table) -> Block | None:
    """The probe, or of large data its windows. None where y gives no cause to read x for it."""
    probe, whole = probe_of(labels, table), table.size <= _WHOLE_ROWS
    if whole and not table.is_lazy:
        return table.gather(probe)
    inside = table
    if not whole:
        # The few rows of the lattice that lie in the windows would be taken for all of it.
        wanted = np.setdiff1d(windows(labels, ROWS), lattice(labels, ROWS))
        inside = table.weighted(functools.partial(np.isin, test_elements=wanted))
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


def _read(labels: Labels, table: Table, options: Options, splits: Splits | None) -> _Reading:
    """One pass. With splits, it pools the moments of their parts if there is room."""
    if splits is not None and parts_fit_in_memory(labels, table, splits):
        pool = Pool(labels, table, splits, options)
        complete = np.isin(np.arange(table.width), pool.statistics.features)
        return _Reading(table=pool.table, complete=complete, probe=pool.probe, pool=pool)

    def read(table: Table, inspect: Inspect) -> tuple[_Reading, Gaps | None, int]:
        found = table.reduce(functools.partial(_inspect, inspect, probe_of(labels, table)))
        if found is None:
            refuse_few_rows()
        gaps, rows, holed, probe = found
        return _Reading(table=table, complete=holed == 0, probe=table.in_order(probe)), gaps, rows

    return read_complete(table, options.missing, read)[0]


def _inspect(
    inspect: Inspect, probe: Callable[[Block], Block], block: Block
) -> tuple[Gaps | None, int, Array, list[Block]]:
    complete, gaps = inspect(block.x, block.row, np.arange(block.x.shape[1]))
    if (np.isinf(block.x).any(axis=0) & complete).any():
        refuse_infinite(block.x[:, complete], block.row, np.flatnonzero(complete))
    return gaps, len(block), (~complete).astype(np.intp), [probe(block)]


def _refuse_strays(labels: Labels, table: Table) -> None:
    stray = labels.groupings["folds"][0] < 0
    if stray.any() and (
        rows := table.without_x().weighted(functools.partial(np.take, stray)).gather()
    ):
        place = labels.place(int(rows.row[0]))
        raise InputError(f"folds has no label for {place}. It must cover every sample.")
