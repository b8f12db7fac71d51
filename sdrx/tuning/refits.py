"""A bounded set of a problem's rows in memory, and `fit_rows` on variations of them."""

from __future__ import annotations

import functools
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from sdrx.data.filled import FilledTable, with_gaps
from sdrx.data.labels import Labels
from sdrx.data.probe import among, lattice, windows
from sdrx.data.response import Response
from sdrx.data.rows import Block
from sdrx.data.sampling import sample
from sdrx.data.scan import Plan, scan
from sdrx.data.statistics import Statistics
from sdrx.data.table import Table, required
from sdrx.errors import quiet
from sdrx.numerics import Array
from sdrx.numerics.slicing import Atoms
from sdrx.pipeline.fit import fit_rows
from sdrx.pipeline.options import Options
from sdrx.pipeline.solve import Fit, identifiable
from sdrx.pipeline.tall import first_needs
from sdrx.plugin import Method, Problem
from sdrx.plugin.needs import plans_for

#: Data with more rows than this is resampled by groups, or else sampled.
MOST_ROWS = 10_000
# A sample holds at most this many values, unless that leaves too few rows for the features.
_SAMPLE_VALUES = 2**22
# It holds at most so many values of y, unless that leaves fewer than so many rows.
_Y_VALUES, _FEWEST_ROWS = 2**24, 1000
_COUNT_GIVEN = Options(n_components=1)


@dataclass(frozen=True, kw_only=True, eq=False)
class Sample:
    """Rows of the problem's columns, centred, in order. Each repeat is a row of its own."""

    problem: Problem
    block: Block
    #: The share of the data that they are.
    share: float
    #: Which of the block's cells were filled, if any.
    gaps: Array | None = None

    @classmethod
    def of(cls, problem: Problem, most: int, *, spaced: bool = False) -> Sample:
        """One pass: all the rows or about `most`.

        Those of a series or a map come in unbroken runs, or evenly `spaced`, which tells more.
        """
        statistics, whole = problem.statistics, required(problem.table)
        table = with_gaps(whole)
        width = len(statistics.features)
        room_for_y = max(_Y_VALUES // max(problem.response.size, 1), _FEWEST_ROWS)
        most = max(min(most, _SAMPLE_VALUES // width, room_for_y), 10 * width)
        if problem.n_rows <= most:
            block = table.in_memory()
        elif problem.blocks.ordered:
            rows = (lattice if spaced else windows)(problem.labels, most)
            block = table.in_memory(functools.partial(_among, rows))
        else:
            block = sample(table, size=most, seed=problem.seed, among=problem.n_rows)
            block = block[np.argsort(block.row)]
        share = len(block) / problem.n_rows
        if block.repeats is not None:
            repeats, weight = block.repeats.astype(np.int64), block.w / block.repeats
            if (total := repeats.sum()) > most:
                repeats = np.random.default_rng(problem.seed).binomial(repeats, most / total)
            rows = np.repeat(np.arange(len(block)), repeats)
            block = replace(block, weight=weight if np.ptp(weight) else None, repeats=None)[rows]
            share *= len(block) / total
        x, gaps = block.x, None
        if isinstance(whole, FilledTable) and table is not whole:
            x, gaps = whole.filler(x), np.isnan(x).take(statistics.features, axis=1)
        block = replace(block, x=x.take(statistics.features, axis=1) - statistics.mean)
        return cls(problem=problem, block=block, share=share, gaps=gaps)

    def __len__(self) -> int:
        return len(self.block)

    @functools.cached_property
    def working(self) -> Array:
        """x in the working coordinates of the fit to all the data."""
        return self.problem.projection.working(self.block.x)

    @property
    def units(self) -> int:
        """How many independent pieces a resample is made of."""
        blocks = self.problem.blocks
        return len(self) if blocks.kind == "rows" else int(blocks.numbers(self.block.row).max()) + 1

    @functools.cached_property
    def table(self) -> Table:
        """The rows as a fit reads them: every feature, with NaN for those left out or filled."""
        problem, x = self.problem, self.block.x + self.problem.statistics.mean
        if self.gaps is not None:
            x[self.gaps] = np.nan
        if problem.projection.principal is None and x.shape[1] < problem.labels.x.size:
            kept, x = x, np.full((len(x), problem.labels.x.size), np.nan)
            x[:, problem.statistics.features] = kept
        return Table.of_block(replace(self.block, x=x))

    @property
    def original(self) -> Table:
        """The rows of wide data with their features, and with any gaps that were filled."""
        table = self.problem.projection.table
        return with_gaps(table) if isinstance(table, FilledTable) else self.problem.original_rows()

    def labelled(self) -> Sample:
        """Those of the rows that have a y."""
        if (has_y := self.block.has_y).all():
            return self
        gaps = None if self.gaps is None else self.gaps[has_y]
        return replace(self, block=self.block[has_y], gaps=gaps)

    def with_x(self, x: Array) -> Sample:
        return replace(self, block=replace(self.block, x=x), gaps=None)

    def counts(self, rng: np.random.Generator) -> Array:
        """How often a bootstrap draws each row."""
        return self.problem.blocks.resampled(self.block.row, rng)

    def fit(self, method: Method, options: Options, count: int, counts: Array | None = None) -> Fit:
        """The fit to these rows, each taken so many times. A resample fills its own gaps."""
        if counts is None and self.gaps is not None:
            return self.with_x(self.block.x).fit(method, options, count)
        problem, table = self.problem, self.table
        if options.missing == "fill" and self.gaps is None:
            options = replace(options, missing="raise")
        if problem.projection.principal is None or not problem.features_seen:
            table = table if counts is None else replace(table, repeats=counts)
            statistics = self._first_pass(method, table)
            return refit(problem, method, options, count, table=table, statistics=statistics)
        # The method looks at the features, for which principal scores cannot stand in.
        row, table = self.block.row, problem.original_rows()
        if counts is not None and isinstance(problem.projection.table, FilledTable):
            table, options = problem.projection.table, replace(options, missing="fill")
        if counts is not None:
            drawn = np.append(np.bincount(row, counts) / np.maximum(np.bincount(row), 1), 0)
            table = table.weighted(functools.partial(np.take, drawn, mode="clip"))
        return refit(problem, method, options, count, table=table, on_features=True)

    def _first_pass(self, method: Method, table: Table) -> Statistics | None:
        """For a moment method on complete rows, which need no second check and no second sort."""
        problem = self.problem
        complete = self.gaps is None and not method.traits.unlabelled
        if not (method.traits.moments and complete and problem.projection.principal is None):
            return None
        first = None
        if table.repeats is not None and problem.response.size == 1:
            values, place = self._sorted_y
            mass = np.bincount(place, self.block.w * table.repeats)
            first = Atoms(values=values[mass > 0], mass=mass[mass > 0])
        response = Response(problem.labels, table, first=first)
        found = scan(moment_plans(response, method), table, width=self.block.x.shape[1])[0]
        return replace(found, learned=response.learned)

    @functools.cached_property
    def _sorted_y(self) -> tuple[Array, Array]:
        return np.unique(self.block.y[:, 0], return_inverse=True)

    def facts(self) -> dict[str, Any]:
        """What a result says about the rows behind it."""
        return {"samples_used": len(self), **self.problem.blocks.facts()}


def refit(
    problem: Problem,
    method: Method,
    options: Options,
    count: int,
    *,
    table: Table | None = None,
    statistics: Statistics | None = None,
    on_features: bool = False,
) -> Fit:
    """The fit with up to `count` components to a resample or a permutation of the problem's rows.

    It keeps the problem's regularisation, since rows that are drawn twice would pass for evidence.
    """
    projection = problem.projection
    held = replace(options, n_components=count, held=projection.shrinkage, link=None)
    within = None if projection.principal is None or on_features else projection
    labels = replace(settled_labels(problem), independent=True, block_length=None)
    with quiet():
        (fit,) = fit_rows(
            labels, table, [method], held, choose=at_most, statistics=statistics, within=within
        )
    return fit


def moment_plans(response: Response, method: Method) -> dict[str, Plan]:
    """What a refit gathers in its first pass, since it is told how many components to give."""
    return plans_for(first_needs(response, [method], _COUNT_GIVEN), response)


def at_most(problem: Problem, method: Method, options: Options) -> tuple[Options, tuple[str, ...]]:
    """Lowers the number of components to what these rows can give."""
    limit = max(1, identifiable(problem, method))
    fewer = (options.components or 0) > limit
    return (replace(options, n_components=limit) if fewer else options), ()


def settled_labels(problem: Problem) -> Labels:
    """The labels for fits to some of the rows, which must not use a feature that others lack."""
    labels, kept = problem.labels, problem.projection.kept
    if len(kept) == labels.x.size:
        return labels
    weight = np.zeros(labels.x.size)
    weight[kept] = 1 if labels.feature_weight is None else labels.feature_weight[kept]
    return replace(labels, feature_weight=weight)


def _among(rows: Array, block: Block) -> Block:
    return block[among(rows, block.row)]
