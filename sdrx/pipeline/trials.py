"""Fits one method on behalf of another, for `Problem.fit_other`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from sdrx.data.rows import Block
from sdrx.data.table import Table, required
from sdrx.errors import quiet
from sdrx.numerics import Array
from sdrx.numerics.stages import Affine, joined
from sdrx.pipeline.options import Options
from sdrx.pipeline.prepared import Prepared, fittable, linear_part, plain_labels
from sdrx.pipeline.solve import Fit
from sdrx.plugin import Method, Problem, Trial
from sdrx.steps import Step


def fit_trial(
    fit_rows: Callable[..., list[Fit]],
    problem: Problem,
    method: Method,
    *,
    rows: Block | None,
    features: Array | None,
    n_components: int | None,
    select: bool | int,
    steps: Sequence[Step],
    link: str | None,
) -> Trial:
    """See `Problem.fit_other`. `fit_rows` is handed in, since it is also what led here."""
    # The columns are scaled already, as the user asked.
    options = Options(n_components=n_components, link=link, seed=problem.seed, standardize=False)
    outer, statistics = problem.projection, None
    wide = outer.principal is not None
    if whole := wide and features is not None and len(features) == problem.n_features:
        # The routes for wide data read tiles of the features as they are stored.
        labels, table = problem.labels, _among(problem.original_rows(), rows)
        options = replace(options, standardize=problem.standardized, missing="drop_features")
    elif whole := rows is None and features is None and not problem.mixes_features:
        # The problem's first pass serves a fit to all of its rows and features.
        weight = np.zeros(problem.labels.x.size)
        weight[outer.kept] = outer.scale**2
        labels, table = replace(problem.labels, feature_weight=weight), required(problem.table)
        statistics = problem.statistics
    else:
        table = fittable(problem, _columns(problem, rows, features))
        labels = plain_labels(problem, table.width)
    labels = replace(labels, independent=problem.blocks.kind == "rows")
    if select is not False or steps:
        method = Prepared(inner=method, select=select, steps=tuple(steps), inner_options=options)

    def share_blocks(own: Problem, _: Method, options: Options) -> tuple[Options, tuple[str, ...]]:
        own.take_blocks_from(problem)
        return options, ()

    with quiet():
        (fit,) = fit_rows(
            labels, table, [method], options, choose=share_blocks, statistics=statistics
        )
    first, view, selected = linear_part(fit, table.width), fit.problem.projection, None
    if fit.estimate.selected is not None:
        selected = np.isin(np.arange(table.width), view.kept[view.varying][fit.estimate.selected])
    if whole:
        used, mean = outer.kept[outer.varying], outer.mean[outer.varying]
        matrix = first.matrix[used]
        first = Affine(matrix / outer.scale[outer.varying, None], first.bias + mean @ matrix)
        selected = None if selected is None else selected[used]
    return Trial(
        scores=joined((first,), fit.embedding),
        n_components=fit.scores.p,
        predictor=fit.predictor,
        selected=selected,
    )


def _columns(problem: Problem, rows: Block | None, features: Array | None) -> Table:
    if features is not None:
        return _among(problem.features.table_of(features), rows)
    if rows is not None:
        return Table.of_block(rows)
    return replace(problem.working_rows(), mapped_width=problem.p)


def _among(table: Table, rows: Block | None) -> Table:
    return table if rows is None else table.only(rows.row)
