"""The one function that fits. `sdrx.fit`, folds, resamples and permutations all call it."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TypeAlias

from sdrx.data.labels import Labels
from sdrx.data.projection import Projection
from sdrx.data.statistics import Statistics
from sdrx.data.table import Table
from sdrx.pipeline.links import with_link
from sdrx.pipeline.options import Options
from sdrx.pipeline.routes import prepare
from sdrx.pipeline.solve import Fit, solve
from sdrx.pipeline.trials import fit_trial
from sdrx.plugin import Method, Problem

#: Settles the number of components for a problem, and gives any notes for the summary.
Choose: TypeAlias = Callable[[Problem, Method, Options], tuple[Options, tuple[str, ...]]]


def fit_rows(
    labels: Labels,
    table: Table | None,
    methods: Sequence[Method],
    options: Options,
    *,
    choose: Choose | None = None,
    statistics: Statistics | None = None,
    within: Projection | None = None,
) -> list[Fit]:
    """Learn everything from the table's rows and weights alone, for each method.

    Two shortcuts spare a read of x. `statistics` are the table's first pass, added up from parts.
    `within` says that the table holds the principal scores of that projection.
    """
    problems = prepare(labels, table, methods, options, statistics=statistics, within=within)
    pairs = zip(problems, methods, strict=True)
    return [fit_problem(problem, method, options, choose) for problem, method in pairs]


def fit_problem(
    problem: Problem, method: Method, options: Options, choose: Choose | None = None
) -> Fit:
    """The part of `fit_rows` that follows the first pass, which other counts may share."""
    options, notes = (options, ()) if choose is None else choose(problem, method, options)
    fit = solve(problem, method, options)
    return with_link(replace(fit, notes=notes) if notes else fit)


# A method may fit another, and the layer that methods see cannot import this one.
Problem.fitter = functools.partial(fit_trial, fit_rows)
