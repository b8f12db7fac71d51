"""A method that slices or smooths y, given a field: it sees the leading components of y."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from sdrx.data.coords import Coords
from sdrx.data.labelled import RESPONSE
from sdrx.data.labels import Labels
from sdrx.data.layout import Layout
from sdrx.data.response import LEADING, Response, can_slice_jointly
from sdrx.data.response_components import ResponseComponents
from sdrx.data.rows import Block
from sdrx.data.scan import scan
from sdrx.data.table import Table, required
from sdrx.numerics.stages import joined
from sdrx.pipeline.wrapper import Wrapper, innermost
from sdrx.plugin import Estimate, Method, Predictor, Problem, Slices, Traits
from sdrx.plugin.needs import RESPONSES, plans_for

# Joint slices multiply, so two components are sliced; or three, given so many rows.
_ROWS_FOR_THREE = 500


def for_response(
    methods: Mapping[str, Method], labels: Labels, table: Table | None
) -> dict[str, Method]:
    """The methods, each on the leading components of y if it cannot take y as it is."""

    def reduced(method: Method) -> bool:
        traits = method.traits
        if table is None or labels.y is None or traits.takes_fields or not traits.several:
            return False
        if labels.y_is_field:
            return True
        too_many = not can_slice_jointly(2, labels.y.cells, table.size)
        return too_many and _slices(method, Response(labels, table))

    return {k: OnLeading(inner=own) if reduced(own) else own for k, own in methods.items()}


@dataclass(frozen=True, kw_only=True)
class OnLeading(Wrapper):
    """Fits another method to the leading components of y."""

    @property
    def traits(self) -> Traits:
        return replace(self.inner.traits, moments=False, reduces_y=True)

    def max_components(self, problem: Problem) -> int:
        return self.inner.max_components(self._reduced(problem))

    def stand_in(self, problem: Problem) -> tuple[Problem, Method]:
        return self.inner.stand_in(self._reduced(problem))

    def fit(self, problem: Problem) -> Estimate:
        own = self._reduced(problem).with_components(problem.n_components, auto=problem.auto)
        found, leading = self.inner.fit(own), leading_components(problem).first(own.response.size)
        if own.features_seen:
            problem.features  # noqa: B018  (so that folds are given the features too)
        predictor = found.predictor and Predictor(joined(found.predictor.chain, (leading.back,)))
        slopes = found.coefficients
        return replace(
            found,
            predictor=predictor,
            settled=found.settled and OnLeading(inner=found.settled),
            coefficients=None if slopes is None else slopes @ leading.patterns,
            details={name: _by_component(value) for name, value in found.details.items()},
            notes=[f"{self.name} worked on {leading}.", *found.notes],
        )

    def _reduced(self, problem: Problem) -> Problem:
        if repr(self) not in problem.derived:
            leading = leading_components(problem)
            few = leading.first(2 + (problem.n_rows >= _ROWS_FOR_THREE))
            rows = problem.response.rows().viewed(few.scores)
            sliced = _slices(self.inner, Response(labels_on(problem, few), rows))
            problem.derived[repr(self)] = _with_y(problem, few if sliced else leading, self.inner)
        derived = problem.derived[repr(self)]
        # Views of these rows in other working coordinates share what was derived.
        own = derived.projection
        return derived.with_projection(
            replace(problem.projection, table=own.table, principal=own.principal)
        )


def leading_components(problem: Problem) -> ResponseComponents:
    """The components that stand for a y that is a field."""
    return problem.response.components(LEADING, problem.standardized)


def _slices(method: Method, response: Response) -> bool:
    return any(isinstance(need, Slices) for need in innermost(method).needs(response))


def labels_on(problem: Problem, leading: ResponseComponents) -> Labels:
    """The labels of the same rows, whose y is these components."""
    y = Layout.of([RESPONSE], [len(leading.share)], Coords())
    return replace(problem.labels, y=y, response_weight=None)


def _with_y(problem: Problem, leading: ResponseComponents, method: Method) -> Problem:
    """One pass: the problem in the same working coordinates, whose y is these components."""

    def seen(block: Block | None) -> Block | None:
        return block and replace(block, y=leading.scores(block))

    labels, projection = labels_on(problem, leading), problem.projection
    table, features = required(problem.table).viewed(leading.scores), problem.statistics.features
    response = Response(labels, table)
    needs = [] if method.traits.unlabelled else [RESPONSES, *method.needs(response)]
    return Problem(
        labels=labels,
        table=table,
        response=response,
        statistics=scan(plans_for(needs, response), table, width=len(features))[0].only(features),
        projection=replace(
            projection,
            table=required(projection.table).viewed(leading.scores),
            principal=seen(projection.principal),
        ),
        probe=seen(problem.probe),
        drawn=seen(problem.drawn),
        seed=problem.seed,
    )


def _by_component(detail: Any) -> Any:
    """A detail with a value for each response has one for each component of y."""
    if not isinstance(detail, tuple):
        return detail
    dims = ["y_component" if dim == RESPONSE else str(dim) for dim in np.atleast_1d(detail[0])]
    return tuple(dims), *detail[1:]
