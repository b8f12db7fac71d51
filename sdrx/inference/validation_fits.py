"""Fits every fold of a cross-validation, and tries it on the held-out rows."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from sdrx import engine
from sdrx.data.coords import show
from sdrx.data.folds import Splits
from sdrx.data.labels import Labels
from sdrx.data.rows import Block
from sdrx.data.table import CellError, Table
from sdrx.errors import InputError
from sdrx.inference.validation_folds import Scheme
from sdrx.inference.validation_metrics import Kept, Observed
from sdrx.inference.validation_moments import Pool, can_pool
from sdrx.inference.validation_reading import read_in_folds
from sdrx.inference.validation_scores import HeldOut, Tally, Totals, totals_on_rows
from sdrx.numerics import Array
from sdrx.pipeline.options import Options
from sdrx.pipeline.routes import prepare
from sdrx.plugin import Method
from sdrx.tuning.dimension import automatic
from sdrx.tuning.sweep import Count, Scorer, fit_fold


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
        reading, splits, facts = read_in_folds(labels, table, methods, options, scheme)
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
                        found = None if keep or centre is None else pool.totals(fold, fit, centre)
                        if found:
                            yield found, {}
                        else:
                            waiting.setdefault(fold, []).append(fit)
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


def _refuse_strays(labels: Labels, table: Table) -> None:
    stray = labels.groupings["folds"][0] < 0
    if stray.any() and (
        rows := table.without_x().weighted(functools.partial(np.take, stray)).gather()
    ):
        place = labels.place(int(rows.row[0]))
        raise InputError(f"folds has no label for {place}. It must cover every sample.")
