"""Bootstrap refits: of rows in memory, or for large data, of the moments of groups of rows."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np

from sdrx import engine
from sdrx.data import folds
from sdrx.data.rows import Block
from sdrx.data.scan import Plan, scan, working_values
from sdrx.data.statistics import Statistics
from sdrx.data.table import required
from sdrx.errors import InputError, MethodError
from sdrx.numerics import Array
from sdrx.numerics.moments import Moments
from sdrx.pipeline.options import Options
from sdrx.pipeline.solve import Fit
from sdrx.plugin import Method, Problem
from sdrx.tuning.refits import MOST_ROWS, Sample, moment_plans, refit

_MOST_GROUPS, _FEWEST_GROUPS = 64, 16
# About how many values the groups' moments may hold together.
_GROUP_VALUES = 2**23
_TOTAL = "groups"


@dataclass(frozen=True, kw_only=True, eq=False)
class GroupMoments:
    """The moments of groups of whole blocks. A resample's statistics are a sum of these."""

    problem: Problem
    statistics: Statistics
    units: int
    #: The groups are drawn as units, but a row's repeats are independent, and so vary less.
    spread: float
    #: The share of the data that they hold.
    share: ClassVar[float] = 1.0

    @classmethod
    def of(cls, problem: Problem, method: Method) -> GroupMoments | None:
        """One pass, or None if the moments would be too large."""
        table, response, blocks = required(problem.table), problem.response, problem.blocks
        plans = moment_plans(response, method)
        matrices = 1 + sum(plan.size for plan in plans.values() if plan.covariances)
        size = int(
            np.clip(_GROUP_VALUES // (matrices * table.width**2), _FEWEST_GROUPS, _MOST_GROUPS)
        )
        if blocks.kind != "rows":
            size = max(2, min(size, blocks.count))
        group = folds.of_count(size, table, blocks, seed=problem.seed).part
        for key, plan in plans.items():
            if plan.labels:
                labels = functools.partial(_within_group, group, plan.labels, plan.size)
                plans[key] = replace(plan, labels=labels, size=size * plan.size)
        by_group = functools.partial(_within_group, group, None, 1)
        plans[_TOTAL] = Plan(labels=by_group, size=size, covariances=True)
        if not engine.fits_in_memory(working_values(table.width, plans)):
            return None
        found = scan(plans, table)[0].only(problem.statistics.features)
        spread = 1.0
        if table.repeats is not None and blocks.kind == "rows":
            spread = math.sqrt(found.square_weight / table.without_x().reduce(_squared_row_weights))
        statistics = replace(found, learned=response.learned)
        return cls(problem=problem, statistics=statistics, units=size, spread=spread)

    def counts(self, rng: np.random.Generator) -> Array:
        """How often a bootstrap draws each group."""
        drawn = np.bincount(rng.integers(self.units, size=self.units), minlength=self.units)
        return np.asarray(1 + (drawn - 1) * self.spread)

    def fit(self, method: Method, options: Options, count: int, counts: Array | None = None) -> Fit:
        """The fit to the groups, each taken so many times."""
        counts = np.ones(self.units) if counts is None else counts
        groups = {
            key: _combined(moments, counts) for key, moments in self.statistics.groups.items()
        }
        statistics = replace(self.statistics, total=groups.pop(_TOTAL), groups=groups)
        return refit(self.problem, method, options, count, statistics=statistics)

    def facts(self) -> dict[str, Any]:
        blocks = self.problem.blocks
        facts = {"samples_used": self.statistics.n_samples, "groups": self.units, **blocks.facts()}
        in_time = blocks.kind == "stretches"
        return facts | {"block_length": blocks.shape[0] // self.units} if in_time else facts


def resampler(problem: Problem, method: Method) -> Sample | GroupMoments:
    """The rows if they are few. Otherwise groups of them all, and failing that, a sample."""
    if problem.projection.principal is not None:
        return Sample.of(problem, max(problem.n_rows, MOST_ROWS))
    # The leading components of a field, and its moments with x, are not among the groups' sums.
    moments = method.traits.moments and not problem.labels.y_is_field
    by_groups = moments and problem.n_rows > MOST_ROWS and not problem.features_seen
    groups = GroupMoments.of(problem, method) if by_groups else None
    # Moments cost so little that a table of counts is worth spelling out in full.
    return groups or Sample.of(problem, MOST_ROWS * (10 if moments else 1))


def resampled_fits(
    source: Sample | GroupMoments,
    method: Method,
    options: Options,
    *,
    count: int,
    draws: int,
    fewest: int,
    shuffle_y: bool = False,
) -> Iterator[tuple[Fit, Array]]:
    """Fits to resamples with `fewest` to `count` components, and the counts that drew each.

    A resample that cannot be fitted, say for lack of a rare class, is drawn again.
    """
    rng, failures = np.random.default_rng(options.seed), 0
    for _ in engine.iterations(range(draws), "resample"):
        while True:
            counts, drawn = source.counts(rng), source
            if shuffle_y and isinstance(source, Sample):
                order = next(source.problem.blocks.shuffles(source.block.row, rng))
                drawn = replace(source, block=replace(source.block, y=source.block.y[order]))
            try:
                found = drawn.fit(method, options, count, counts)
                if found.scores.p >= fewest:
                    break
                cause = f"It found {found.scores.p} components."
            except MethodError:
                raise
            except InputError as error:
                cause = str(error)
            if (failures := failures + 1) > 10 * draws:
                raise InputError(
                    f"Too few resamples can be fitted with {fewest} components. Lower "
                    f"n_components, or merge rare classes. The last one failed: {cause}"
                )
        yield found, counts


def _squared_row_weights(block: Block) -> float:
    """Unlike `block.square_weight`, it takes a row and its repeats as one."""
    return float(block.w @ block.w)


def _within_group(
    group: Callable[[Array], Array],
    labels: Callable[[Block], Array] | None,
    size: int,
    block: Block,
) -> Array:
    return np.asarray(group(block.row) * size + (0 if labels is None else labels(block)))


def _combined(moments: Moments, counts: Array) -> Moments:
    def add(values: Array) -> Array:
        return np.tensordot(counts, values.reshape(len(counts), -1, *values.shape[1:]), 1)

    products = None if moments.products is None else add(moments.products)
    return Moments(
        shift=moments.shift, weight=add(moments.weight), sums=add(moments.sums), products=products
    )
