"""Bootstrap refits: of rows in memory, or for large data, of the moments of groups of rows."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from sdrx import engine
from sdrx.data.gaps import Inspector
from sdrx.data.samples import Clock
from sdrx.data.scan import Plan, Sums, scan, working_values
from sdrx.data.table import Block
from sdrx.errors import InputError
from sdrx.inference.rows import Rows, series_clock
from sdrx.inference.study import NotRepeatableError, Study
from sdrx.numerics import Array
from sdrx.numerics.hashing import uniform
from sdrx.numerics.moments import Moments
from sdrx.pipeline.solve import Solution
from sdrx.pipeline.space import first_needs
from sdrx.plugin.survey import Survey

#: Data with more rows than this is resampled by groups, or else sampled.
MOST_ROWS = 10_000
_MOST_GROUPS, _FEWEST_GROUPS = 64, 16
# About how many values the groups' moments may hold together.
_GROUP_VALUES = 2**23
_TOTAL = "groups"


@dataclass(frozen=True)
class Groups:
    """The moments of random groups of all the rows, or of consecutive spans of time."""

    study: Study
    sums: Sums
    units: int
    #: The groups are drawn as units. With whole weights, the true units are the repeats.
    share: float

    @classmethod
    def of(cls, study: Study) -> Groups | None:
        """One pass, or None if the method needs rows or the moments would be too large."""
        survey, clock = study.problem.survey, series_clock(study)
        if not study.method.traits.moments:
            return None
        base, width = survey.passes[0], survey.rows.width
        needs = first_needs(survey, [study.method], replace(study.settings, n_components=1))
        plans = survey.plans(needs)
        matrices = 1 + sum(plan.size for plan in plans.values() if plan.covariances)
        size = int(np.clip(_GROUP_VALUES // (matrices * width**2), _FEWEST_GROUPS, _MOST_GROUPS))
        if clock is not None:
            size = min(size, clock.steps // (study.block_length or 1))
            if size < 2:
                raise InputError(f"block_length must be at most half of the {clock.steps} steps.")
        group = functools.partial(_group, clock, size, study.settings.seed)
        for key, plan in plans.items():
            if plan.labels:
                labels = functools.partial(_crossed, group, plan.labels, plan.size)
                plans[key] = replace(plan, labels=labels, size=size * plan.size)
        plans[_TOTAL] = Plan(labels=group, size=size, covariances=True)
        if not engine.fits_in_memory(working_values(width, plans)):
            return None
        sums = scan(plans, survey.rows, Inspector())[0].only(base.features)
        repeats = base.whole_weights and clock is None
        return cls(study, sums, size, base.n / base.square_weight if repeats else 1.0)

    def counts(self, rng: np.random.Generator) -> Array:
        drawn = np.bincount(rng.integers(self.units, size=self.units), minlength=self.units)
        return np.asarray(1 + (drawn - 1) * np.sqrt(self.share))

    def survey(self, counts: Array | None = None) -> Survey:
        """Bare statistics, with each group taken so many times."""
        counts = np.ones(self.units) if counts is None else counts
        groups = {key: _combined(moments, counts) for key, moments in self.sums.groups.items()}
        sums = replace(self.sums, total=groups.pop(_TOTAL), groups=groups)
        return Survey(None, self.study.problem.response, None, [sums])

    def facts(self) -> dict[str, Any]:
        facts: dict[str, Any] = {"samples_used": self.sums.rows, "groups": self.units}
        clock = series_clock(self.study)
        return facts if clock is None else facts | {"block_length": clock.steps // self.units}


def resampler(study: Study) -> Rows | Groups:
    """The rows if they are few. Otherwise groups of them all, and failing that, a sample."""
    problem = study.problem
    if study.space.reduction is not None:
        return Rows.of(study, max(problem.n_rows, MOST_ROWS))
    groups = Groups.of(study) if problem.n_rows > MOST_ROWS else None
    if groups is not None:
        return groups
    # Moments cost so little that a table of counts is worth spelling out in full.
    return Rows.of(study, MOST_ROWS * (10 if study.method.traits.moments else 1))


def refits(
    source: Rows | Groups, count: int, draws: int, fewest: int
) -> Iterator[tuple[Solution, Array]]:
    """Fits to resamples with `fewest` to `count` components, and the counts that drew each.

    A resample that cannot be fitted, say for lack of a rare class, is drawn again.
    """
    study, failures = source.study, 0
    rng = study.rng()
    for _ in engine.iterations(range(draws), "resample"):
        while True:
            counts = source.counts(rng)
            try:
                found = study.refit(source.survey(counts), count)
                if found.scores.p >= fewest:
                    break
                cause = f"It found {found.scores.p} components."
            except NotRepeatableError:
                raise
            except InputError as error:
                cause = str(error)
            if (failures := failures + 1) > 10 * draws:
                raise InputError(
                    f"Too few resamples can be fitted with {fewest} components. Lower "
                    f"n_components, or merge rare classes. The last one failed: {cause}"
                )
        yield found, counts


def _group(clock: Clock | None, size: int, seed: int, block: Block) -> Array:
    if clock is None:
        return (uniform(block.row, seed) * size).astype(np.intp)
    return np.asarray(clock(block.row) * size // clock.steps)


def _crossed(
    group: Callable[[Block], Array], labels: Callable[[Block], Array], size: int, block: Block
) -> Array:
    return np.asarray(group(block) * size + labels(block))


def _combined(moments: Moments, counts: Array) -> Moments:
    def add(values: Array) -> Array:
        return np.tensordot(counts, values.reshape(len(counts), -1, *values.shape[1:]), 1)

    products = None if moments.products is None else add(moments.products)
    return Moments(moments.shift, add(moments.weight), add(moments.sums), products)
