"""Chooses the route by the data's shape, and prepares each method's problem from shared reads."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from sdrx import engine
from sdrx.data.align import Data
from sdrx.data.scan import working_values
from sdrx.data.table import Block, Reader, Table
from sdrx.errors import InputError
from sdrx.numerics import Array
from sdrx.numerics.whitening import frame_of_spectrum
from sdrx.pipeline import wide
from sdrx.pipeline.settings import DEFAULT_COMPONENTS, Settings
from sdrx.pipeline.space import Space, first_needs, linear_signal, response_of
from sdrx.pipeline.tall import new_survey, survey_data
from sdrx.plugin import Method, Problem
from sdrx.plugin.survey import Survey

#: The largest square matrix that is decomposed exactly when a randomised route would serve.
EXACT_LIMIT = 4096
#: How many principal components the randomised route keeps for a method that uses y.
RANDOMIZED_RANK = 128


def prepare(data: Data, methods: Sequence[Method], settings: Settings) -> list[Space]:
    """Each method's space, in order."""
    for method in methods:
        settings.check(method, data.target)
    spaces: dict[int, Space] = {}
    for unlabelled in {method.traits.unlabelled for method in methods}:
        start = new_survey(data, data.table.with_unlabelled(unlabelled))
        routes: dict[str, dict[int, Method]] = {}
        if any(_mask_matters(start, method, settings) for method in methods):
            start = replace(start, unmasked=_count_unmasked(start.rows))
        for i, method in enumerate(methods):
            if method.traits.unlabelled == unlabelled:
                routes.setdefault(_route(start, method, settings), {})[i] = method
        for route, chosen in routes.items():
            group = list(chosen.values())
            if route == "tall":
                needs = functools.partial(first_needs, methods=group, settings=settings)
                surveyed = survey_data(data, start, needs, settings.missing)
                found = [surveyed.space(settings.policy(m), settings.seed) for m in group]
            else:
                found = _reduced(data, start, route, group, settings)
            spaces.update(zip(chosen, found, strict=True))
    return [spaces[i] for i in range(len(methods))]


def _mask_matters(start: Survey, method: Method, settings: Settings) -> bool:
    """Whether so many features would mean an approximation or a refusal, which a mask may spare."""
    n, p = start.rows.size, start.width
    if not method.traits.reducible:
        return p > n
    return min(n, p) > EXACT_LIMIT and (p <= n or _route(start, method, settings) == "randomized")


def _count_unmasked(table: Table) -> int:
    """How many features have a value in the first few rows. This reads only their chunks."""
    head = tuple(array[:8] for array in table.x)
    reader = Reader(head[0].shape[: len(table.reader.shape)], table.reader.parts)
    return int(np.count_nonzero(Table(reader, head).reduce(_observed)))


def _observed(block: Block) -> Array:
    return np.asarray(~np.isnan(block.x).all(axis=0))


def _route(start: Survey, method: Method, settings: Settings) -> str:
    n, p = start.rows.size, start.width
    if not method.traits.reducible:
        if p > n:
            raise InputError(
                f"{method.name} works on the features themselves, so it needs more samples than "
                f"features, not {n} and {p}. Select fewer features, or use another method."
            )
        return "tall"
    rank = _rank(method, settings)
    random_values = 6 * (n + p) * (rank + wide.OVERSAMPLING)
    if p > n:
        if n <= EXACT_LIMIT and engine.fits_in_memory(12 * n * n + 8 * p):
            return "gram"
        what = f"{rank} principal components of {n} samples and {p} features"
        engine.check_memory(random_values, what, "Pass a smaller max_rank=, or coarsen the data.")
        return "randomized"
    if p > EXACT_LIMIT:
        # Unregularised whitening needs every component, however minor.
        wanted = not method.traits.whitens or settings.policy(method).regularizes(n, p)
    else:
        wanted = settings.max_rank is not None and not engine.fits_in_memory(
            working_values(p, start.plans(first_needs(start, [method], settings)))
        )
    return "randomized" if wanted and engine.fits_in_memory(random_values) else "tall"


def _rank(method: Method, settings: Settings) -> int:
    """How many components the randomised route keeps."""
    components = settings.components or DEFAULT_COMPONENTS
    return settings.max_rank or max(
        2 * components, RANDOMIZED_RANK if method.traits.needs_y else 16
    )


def _reduced(
    data: Data, start: Survey, route: str, methods: list[Method], settings: Settings
) -> list[Space]:
    scalings = [settings.policy(method).standardize for method in methods]
    groups = {
        choice: [m for m, own in zip(methods, scalings, strict=True) if own == choice]
        for choice in set(scalings)
    }
    if route == "gram":
        reductions = wide.exact(data, start.rows, settings.missing, list(groups))
    else:
        columns = wide.describe(data, start.rows, settings.missing)
        leading = settings.components or DEFAULT_COMPONENTS
        reductions = {
            choice: wide.randomized(
                data,
                columns,
                choice,
                max(_rank(m, settings) for m in group),
                leading,
                settings.seed,
            )
            for choice, group in groups.items()
        }
    surveys = {
        choice: _survey_scores(data, start, reductions[choice], group, settings)
        for choice, group in groups.items()
    }
    spaces = []
    for method, choice in zip(methods, scalings, strict=True):
        reduction, survey = reductions[choice], surveys[choice]
        columns = reduction.columns
        policy, n = (
            settings.policy(method),
            survey.passes[0].independent(int(np.count_nonzero(reduction.scale))),
        )
        signal = functools.partial(linear_signal, survey)
        frame = frame_of_spectrum(
            reduction.values, reduction.trace, reduction.scale, n, policy, signal
        )
        if route == "randomized":
            frame = replace(frame, max_rank=frame.size)
        kept = columns.kept
        spaces.append(
            Space(
                Problem(survey, frame, seed=settings.seed, unreduced=reduction.unreduced),
                data.layout,
                data.target,
                kept,
                columns.mean[kept],
                columns.variance[kept],
                reduction.scale,
                columns.notes + reduction.notes,
                data.feature_weight is not None,
                reduction,
            )
        )
    return spaces


def _survey_scores(
    data: Data, start: Survey, reduction: wide.Reduction, methods: list[Method], settings: Settings
) -> Survey:
    """The first pass, over the principal scores in memory."""
    rows = reduction.columns.rows
    table = Table.of_block(replace(rows, x=reduction.scores[:, : settings.max_rank]))
    clock = None if start.clock is None else start.clock.on(rows.row)
    survey = Survey(table, response_of(table, data.target), clock, [])
    survey.gather(first_needs(survey, methods, settings))
    return survey
