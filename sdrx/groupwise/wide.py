"""Groups that share a wide x, such as the leads of a forecast, share its principal scores."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from sdrx.data.codes import refuse_codes, suspects
from sdrx.data.labels import Labels
from sdrx.data.rows import Block
from sdrx.data.table import Table, required
from sdrx.parameters import Parameters
from sdrx.pipeline.arguments import data_of, running
from sdrx.pipeline.assemble import assemble
from sdrx.pipeline.fit import fit_rows
from sdrx.pipeline.options import Options
from sdrx.pipeline.solve import Fit
from sdrx.plugin import Method, Problem
from sdrx.tuning.calibration import calibrated
from sdrx.tuning.dimension import automatic


class SharedScores:
    """Fits groups that differ only in y. One with the rows of the last takes over its scores."""

    def __init__(self) -> None:
        # The rows that had a y, and the problem of each method.
        self._last: tuple[Block, dict[str, Problem]] | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return SharedScores, ()

    def fit(
        self, methods: Mapping[str, Method], options: Options, arguments: Mapping[str, Any]
    ) -> dict[str, Parameters] | None:
        """One group's models, or None if x is not wide or y is not a single response."""
        labels, table, _ = data_of(arguments["x"], arguments.get("y"), arguments)
        if table is None or table.width <= table.size or labels.y is None or labels.y.size > 1:
            return None
        with running("by", labels, table, options):
            rows, last = table.without_x().gather(), self._last
            if rows is None or labels.y_is_field:
                return None
            if last and np.array_equal(last[0].row, rows.row) and methods.keys() <= last[1].keys():
                refuse_codes(labels, table, (), suspects(rows.y))
                fits = [_refit(last[1][k], labels, table, m, options) for k, m in methods.items()]
            else:
                fits = fit_rows(labels, table, list(methods.values()), options, choose=automatic)
                problems = {label: fit.problem for label, fit in zip(methods, fits, strict=True)}
                self._last = (rows, problems) if all(map(_is_exact, fits)) else None
            return dict(zip(methods, assemble([calibrated(fit) for fit in fits]), strict=True))


def _is_exact(fit: Fit) -> bool:
    """Whether it ran on exact principal scores, which owe nothing to y but its missing rows."""
    projection = fit.problem.projection
    return (
        projection.principal is not None and projection.exact and not fit.method.traits.unlabelled
    )


def _refit(known: Problem, labels: Labels, table: Table, method: Method, options: Options) -> Fit:
    """The fit to another y, from the problem of a group that has the same rows."""
    projection = known.projection
    originals = replace(required(projection.table), y=table.y)
    rows = originals.without_x().in_memory()
    assert projection.principal is not None
    within = replace(projection, table=originals, principal=replace(projection.principal, y=rows.y))
    scores, labels = replace(required(known.table), y=rows.y), replace(known.labels, y=labels.y)
    (fit,) = fit_rows(labels, scores, [method], options, choose=automatic, within=within)
    return fit
