"""A fit on its own copy of small data, which later changes to the user's arrays do not reach."""

from __future__ import annotations

import copy
import numbers
from dataclasses import replace

from sdrx.data.deferred import MOST_HELD
from sdrx.data.response import Response
from sdrx.data.table import Table, required
from sdrx.pipeline.solve import Fit
from sdrx.plugin import Method, Problem


def on_copy(fit: Fit) -> Fit | None:
    """None unless the rows are few and in hand, and folds would be the same at any later time."""
    problem, table, samples = fit.problem, required(fit.problem.table), fit.problem.labels.samples
    small = table.size * (table.width + problem.response.size) <= MOST_HELD
    plain = table.history is None and not fit.embedding and fit.estimate.settled is None
    if not (small and plain and problem.rows_in_hand and _is_fixed(fit.method)):
        return None
    assert samples is not None
    rows, coords = copy.deepcopy((problem.drawn, samples.coords.detached()))
    assert rows is not None
    labels = replace(problem.labels, samples=replace(samples, coords=coords))
    table = Table.of_block(rows)
    own = Problem(
        labels=labels,
        table=table,
        response=Response(labels, table),
        statistics=problem.statistics,
        projection=replace(problem.projection, table=table),
        drawn=rows,
        seed=problem.seed,
    )
    own.take_blocks_from(problem)
    scores = own.with_projection(replace(fit.scores.projection, table=table))
    return replace(fit, problem=own, scores=scores)


def _is_fixed(method: Method) -> bool:
    """Whether it is a moment method with no option that can change, as a list or function can."""
    values = vars(method).values()
    return method.traits.moments and all(isinstance(v, numbers.Number | str | None) for v in values)
