"""Chooses the route by the data's shape, and prepares each method's problem from shared reads."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from sdrx import engine
from sdrx.data.labels import Labels
from sdrx.data.projection import Projection
from sdrx.data.response import Response
from sdrx.data.rows import Block
from sdrx.data.scan import scan, working_values
from sdrx.data.statistics import Statistics
from sdrx.data.table import Table, required
from sdrx.errors import InputError
from sdrx.numerics import Array
from sdrx.pipeline import wide
from sdrx.pipeline.coordinates import on_principal_scores, on_scaled_features
from sdrx.pipeline.filling import filled
from sdrx.pipeline.options import Options
from sdrx.pipeline.randomized import OVERSAMPLING, randomized
from sdrx.pipeline.tall import first_needs, first_pass, refuse_to_fill_statistics, unscaled
from sdrx.plugin import Method, Problem
from sdrx.plugin.needs import plans_for

#: The largest square matrix that is decomposed exactly when a randomised route would serve.
EXACT_LIMIT = 4096
#: How many principal components the randomised route keeps for a method that uses y.
RANDOMIZED_RANK = 128


def prepare(
    labels: Labels,
    table: Table | None,
    methods: Sequence[Method],
    options: Options,
    *,
    statistics: Statistics | None = None,
    probe: Block | None = None,
    within: Projection | None = None,
) -> list[Problem]:
    """Each method's problem, in order. See `fit_rows`. A `probe` goes with `statistics`."""
    for method in methods:
        options.check(method, labels, has_rows=table is not None)
    if statistics is not None:
        if options.missing == "fill" and labels.x.filler is None:
            refuse_to_fill_statistics()
        response = Response(labels, table, statistics.learned)
        first = unscaled(table, response, statistics, labels=labels, seed=options.seed, probe=probe)
        return on_scaled_features(first, methods, options)
    if within is not None:
        return _on_scores(labels, required(table), within, methods, options, diagonal=False)
    table = required(table)
    width = _unmasked_width(labels, table.with_unlabelled(True), methods, options)
    kinds = sorted({method.traits.unlabelled for method in methods})
    rows = {keep: (labels, table.with_unlabelled(keep)) for keep in kinds}
    # Methods that take the same rows by the same route share their reads.
    sharing: dict[tuple[bool, str, bool], list[int]] = {}
    for i, method in enumerate(methods):
        route = _route(*rows[method.traits.unlabelled], width, method, options)
        follows_y = route == "randomized" and method.traits.needs_y
        sharing.setdefault((method.traits.unlabelled, route, follows_y), []).append(i)
    if options.missing == "fill":
        rows = {keep: filled(*own) for keep, own in rows.items()}
        options = replace(options, missing="raise")
    problems: dict[int, Problem] = {}
    for (unlabelled, route, _), members in sharing.items():
        group, (labels, own) = [methods[i] for i in members], rows[unlabelled]
        if route == "tall":
            needs = functools.partial(first_needs, methods=group, options=options)
            first = first_pass(labels, own, needs, options, width=width, draw=True)
            found = on_scaled_features(first, group, options)
        else:
            found = _reduced(labels, own, route, group, options)
        problems.update(zip(members, found, strict=True))
    return [problems[i] for i in range(len(methods))]


def _unmasked_width(
    labels: Labels, table: Table, methods: Sequence[Method], options: Options
) -> int:
    """The number of features, less a mask if so many would mean an approximation or a refusal."""
    n, p = table.size, table.width

    def matters(method: Method) -> bool:
        if not method.traits.reducible:
            return p > n
        return min(n, p) > EXACT_LIMIT and (
            p <= n or _route(labels, table, p, method, options) != "gram"
        )

    if not any(map(matters, methods)):
        return p
    # This reads only the chunks of the first few rows.
    head = tuple(array[:8] for array in table.x)
    few = Table(shape=head[0].shape[: len(table.shape)], fields=table.fields, x=head)
    return int(np.count_nonzero(few.reduce(_observed))) or p


def _observed(block: Block) -> Array:
    return np.asarray(~np.isnan(block.x).all(axis=0))


def _route(labels: Labels, table: Table, p: int, method: Method, options: Options) -> str:
    n = table.size

    def moments_fit() -> bool:
        response = Response(labels, table)
        plans = plans_for(first_needs(response, [method], options), response)
        return engine.fits_in_memory(working_values(p, plans))

    if not method.traits.reducible:
        if p > n and not moments_fit():
            raise InputError(
                f"{method.name} works on the features themselves, and the covariance of {p} is too "
                "large for memory. Select fewer features, or use another method."
            )
        return "tall"
    rank = _rank(method, options)
    random_values = 6 * (n + p) * (rank + OVERSAMPLING)
    if p > n:
        if n <= EXACT_LIMIT and engine.fits_in_memory(12 * n * n + 8 * p):
            return "gram"
        what = f"{rank} principal components of {n} samples and {p} features"
        engine.check_memory(random_values, what, "Pass a smaller max_rank=, or coarsen the data.")
        return "randomized"
    if p > EXACT_LIMIT:
        # Unregularised whitening needs every component, however minor.
        wanted = not method.traits.whitens or options.regularizes(method, n, p)
    else:
        wanted = options.max_rank is not None and not moments_fit()
    return "randomized" if wanted and engine.fits_in_memory(random_values) else "tall"


def _rank(method: Method, options: Options) -> int:
    """How many components the randomised route keeps."""
    least = RANDOMIZED_RANK if method.traits.needs_y else 16
    return options.max_rank or max(2 * options.at_least, least)


def _reduced(
    labels: Labels, table: Table, route: str, methods: list[Method], options: Options
) -> list[Problem]:
    """Problems on the principal scores, which methods that scale x alike share."""
    groups: dict[bool, list[Method]] = {}
    for method in methods:
        groups.setdefault(options.standardizes(method), []).append(method)
    if route == "gram":
        labels, projections = wide.exact(labels, table, options, list(groups))
    else:
        ranks = {choice: max(_rank(m, options) for m in group) for choice, group in groups.items()}
        follow_y = options.max_rank is None and any(method.traits.needs_y for method in methods)
        labels, projections = randomized(labels, table, options, ranks, follow_y)
    found = {}
    for (choice, group), projection in zip(groups.items(), projections, strict=True):
        rows = projection.principal
        assert rows is not None
        scores = Table.of_block(replace(rows, x=rows.x[:, : options.max_rank]))
        found[choice] = iter(_on_scores(labels, scores, projection, group, options, diagonal=True))
    return [next(found[options.standardizes(method)]) for method in methods]


def _on_scores(
    labels: Labels,
    table: Table,
    projection: Projection,
    methods: Sequence[Method],
    options: Options,
    diagonal: bool,
) -> list[Problem]:
    """The first pass, over principal scores in memory."""
    response = Response(labels, table)
    statistics = scan(plans_for(first_needs(response, methods, options), response), table)[0]
    problem = Problem(
        labels=labels,
        table=table,
        response=response,
        statistics=statistics,
        projection=projection,
        seed=options.seed,
    )
    return on_principal_scores(problem, methods, options, diagonal)
