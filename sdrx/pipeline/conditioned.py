"""A method behind `given=`: it sees what the side variables leave of x and of y.

If x is a linear function of the side variables plus independent variation, any function of y and
them depends on that variation only through the partial subspace (Chiaromonte, Cook and Li 2002).
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from sdrx.data.labels import Labels
from sdrx.data.response import Response
from sdrx.data.rows import Block
from sdrx.data.scan import GIVEN, Plan
from sdrx.data.statistics import Statistics
from sdrx.data.table import Table, required
from sdrx.errors import InputError
from sdrx.numerics import Array
from sdrx.numerics.accumulation import accumulate
from sdrx.numerics.linalg import independent_columns
from sdrx.pipeline.assemble import regularization_notes
from sdrx.pipeline.options import Options
from sdrx.pipeline.routes import prepare
from sdrx.pipeline.solve import max_components, on_features, solve
from sdrx.pipeline.tall import first_needs
from sdrx.pipeline.wrapper import Wrapper, with_directions
from sdrx.plugin import Estimate, Method, Need, Problem, Slices, Traits
from sdrx.plugin.needs import plans_for

# The names of the statistics that are gathered for the inner method start with this.
_INNER = "given: "
# With more levels than this, few would have the rows to be sliced on their own.
_MOST_STRATA = 50


@dataclass(frozen=True, kw_only=True)
class Conditioned(Wrapper):
    """Fits another method given the side variables."""

    #: The fit's options, of which the scaling and the regularisation are the inner method's.
    inner_options: Options

    def __post_init__(self) -> None:
        object.__setattr__(self, "inner", with_directions(self.inner) or self.inner)

    @property
    def traits(self) -> Traits:
        own = self.inner.traits
        return replace(own, given=True, linear=True, moments=False, whitens=False, nested=False)

    def check(self) -> None:
        self.inner.check()
        if with_directions(self.inner) is None:
            raise InputError(
                f"given= needs a method whose scores are linear in x, and those of {self.name} may "
                'not be. Pass one such as method="sir" or method="mave".'
            )

    def needs(self, response: Response) -> Sequence[Need[Any]]:
        return [_Inner(method=self)]

    def max_components(self, problem: Problem) -> int:
        return max_components(self.stand_in(problem)[0], self.inner)

    def fit(self, problem: Problem) -> Estimate:
        own, _ = self.stand_in(problem)
        count = None if problem.auto else problem.n_components
        fit = solve(own, self.inner, replace(self.inner_options, n_components=count))
        ((weights, _, _),) = on_features([fit], patterns=False)
        varying, found = problem.projection.varying, fit.estimate
        selected = found.selected
        if selected is not None:
            selected = np.isin(varying, own.projection.varying[selected])
        return replace(
            found,
            selected=selected,
            settled_on=None,
            settled=found.settled and replace(self, inner=found.settled),
            basis=weights[varying] / problem.projection.scale[varying, None],
            original=True,
            coefficients=None,
            converged=None,
            notes=[
                f"Given {_names(problem.labels)}.",
                *regularization_notes(fit),
                *found.notes,
            ],
        )

    def stand_in(self, problem: Problem) -> tuple[Problem, Method]:
        if repr(self) not in problem.derived:
            problem.derived[repr(self)] = self._residual_problem(problem)
        return problem.derived[repr(self)], self.inner

    def _residual_problem(self, problem: Problem) -> Problem:
        table, statistics = required(problem.table), problem.statistics
        labels, view = self.response_given(problem.labels, table)
        joint, span = statistics.joint_covariance, statistics.span(GIVEN)
        p = len(statistics.features)
        slopes = _slopes(joint[span, span], joint[span, :p])
        placed = np.zeros((len(slopes), table.width))
        placed[:, statistics.features] = slopes
        table = table.viewed(view).beside_given().mapped(functools.partial(_less, placed))
        options = replace(self.inner_options, seed=problem.seed)
        if problem.projection.principal is not None:
            rows = table.in_memory()
            within = problem.projection
            return prepare(labels, Table.of_block(rows), [self.inner], options, within=within)[0]
        left = statistics.combined(np.vstack([np.eye(p), -slopes]))
        left = replace(
            left,
            features=statistics.features,
            groups=_inner(left.groups),
            spans=_inner(left.spans),
        )
        # A feature that the side variables fix is left with only rounding.
        weight = (
            np.ones(labels.x.size)
            if labels.feature_weight is None
            else labels.feature_weight.copy()
        )
        fixed = left.covariance.diagonal() < 1e-10 * statistics.covariance.diagonal()
        if fixed.any():
            weight[statistics.features[fixed]] = 0
            labels = replace(labels, feature_weight=weight)
        probe = problem.probe and replace(problem.probe, y=view(problem.probe))
        return prepare(labels, table, [self.inner], options, statistics=left, probe=probe)[0]

    def response_given(
        self, labels: Labels, table: Table
    ) -> tuple[Labels, Callable[[Block], Array]]:
        """The labels for the inner method, and the function that gives its y. x is not read."""
        side, rows = labels.given, table.without_x().with_unlabelled(False)
        assert side is not None
        plain = replace(labels, given=None)
        if labels.y is None:
            return plain, _own_y
        one_category = len(side.fields) == 1 and side.levels is not None and side.cells == 1
        if self.inner.traits.stratifies and one_category and side.size <= _MOST_STRATA:
            return self._by_stratum(plain, rows, side.size)
        if labels.y.levels is not None:
            return plain, _own_y
        covariance = rows.reduce(_moments_of_given_and_y).covariance()
        g = side.size
        slopes = _slopes(covariance[:g, :g], covariance[:g, g:])
        return plain, functools.partial(_residual_y, slopes)

    def _by_stratum(
        self, labels: Labels, rows: Table, strata: int
    ) -> tuple[Labels, Callable[[Block], Array]]:
        """y as classes: its slices within each level of the side variable."""
        assert labels.y is not None
        present = rows.reduce(_count_levels) > 0
        slicers, counts = [], []
        for stratum in range(strata):
            within = rows.viewed(functools.partial(_only_in, stratum)) if present[stratum] else rows
            response = Response(labels, within)
            (slices, *_) = (n.slices for n in self.inner.needs(response) if isinstance(n, Slices))
            slicers.append(response.slicer(slices))
            counts.append(response.slice_count(slices))
        classes = replace(labels.y.first, dims=(), shape=(), levels=np.arange(sum(counts)))
        return (
            replace(
                labels,
                y=replace(labels.y, fields=(classes,)),
                strata=np.repeat(np.arange(strata), counts),
            ),
            functools.partial(_stratified_y, slicers, np.cumsum([0, *counts])),
        )


@dataclass(frozen=True, kw_only=True, eq=False)
class _Inner(Need[None]):
    """What the inner method needs, of the y that it is to see. The same pass gathers it."""

    method: Conditioned

    def key(self, response: Response) -> str:
        return GIVEN

    def plans(self, response: Response) -> dict[str, Plan]:
        rows = response.rows()
        labels, view = self.method.response_given(response.labels, rows)
        own = Response(labels, rows.viewed(view))
        plans = plans_for(first_needs(own, [self.method.inner], self.method.inner_options), own)
        return {_INNER + key: replace(plan, view=view) for key, plan in plans.items()}

    def read(
        self, found: Statistics, first: Statistics, projection: Any, response: Response
    ) -> None:
        return None


def _slopes(covariance: Array, cross: Array) -> Array:
    """Least squares on side variables, which may be dependent, as a category's indicators are."""
    pick = independent_columns(covariance)
    return np.asarray(pick @ np.linalg.solve(pick.T @ covariance @ pick, pick.T @ cross))


def _inner(by_name: Any) -> dict[str, Any]:
    return {key.removeprefix(_INNER): own for key, own in by_name.items() if key.startswith(_INNER)}


def _names(labels: Labels) -> str:
    assert labels.given is not None
    return ", ".join(
        "a side variable" if f.name is None else str(f.name) for f in labels.given.fields
    )


def _given(block: Block) -> Array:
    assert block.given is not None
    return block.given


def _moments_of_given_and_y(block: Block) -> Any:
    return accumulate(_given(block), block.y, block.weight, covariances_by={}, means_by={})[0]


def _count_levels(block: Block) -> Array:
    return np.asarray(_given(block).sum(axis=0))


def _less(slopes: Array, x_and_given: Array) -> Array:
    x, given = np.split(x_and_given, [slopes.shape[1]], axis=1)
    return np.asarray(x - given @ slopes)


def _own_y(block: Block) -> Array:
    return block.y


def _residual_y(slopes: Array, block: Block) -> Array:
    return np.asarray(block.y - _given(block) @ slopes)


def _only_in(stratum: int, block: Block) -> Array:
    return np.where(_given(block)[:, stratum, None] == 1, block.y, np.nan)


def _stratified_y(
    slicers: Sequence[Callable[[Array], Array]], starts: Array, block: Block
) -> Array:
    found, known = np.full((len(block), 1), np.nan), block.has_y
    for slicer, start, level in zip(slicers, starts, _given(block).T, strict=False):
        rows = known & (level == 1)
        found[rows, 0] = start + slicer(block.y[rows])
    return found
