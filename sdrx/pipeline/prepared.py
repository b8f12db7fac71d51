"""A method behind `select=` and `steps=`."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from sdrx import steps as stepping
from sdrx.data.coords import Coords
from sdrx.data.labelled import FEATURE
from sdrx.data.labels import Labels
from sdrx.data.layout import Layout
from sdrx.data.response import Response
from sdrx.data.rows import Block
from sdrx.data.sampling import sample
from sdrx.data.table import Table
from sdrx.errors import InputError, check_count, quiet
from sdrx.numerics import Array
from sdrx.numerics.linalg import EPS
from sdrx.numerics.stages import Affine, Chain, joined, run
from sdrx.pipeline.assemble import regularization_notes
from sdrx.pipeline.options import Options
from sdrx.pipeline.routes import EXACT_LIMIT, prepare
from sdrx.pipeline.solve import Fit, max_components, on_features, solve
from sdrx.pipeline.wrapper import Wrapper
from sdrx.plugin import Estimate, Need, Problem, Traits
from sdrx.plugin.pool import FeaturePool
from sdrx.plugin.problem import CACHE_VALUES
from sdrx.plugin.selection import select_features

# The rows that a step learns its curves from.
_STEP_ROWS = 2**14
# While features are being chosen, the method is asked for no more components than this.
_TRIAL_COMPONENTS = 3
# The summary names so many of the chosen features.
_NAMED = 12


@dataclass(frozen=True, kw_only=True)
class Prepared(Wrapper):
    """Chooses the features, bends them, and then fits another method."""

    select: bool | int = False
    steps: tuple[stepping.Step, ...] = ()
    #: The fit's options, of which the scaling and the regularisation are the inner method's.
    inner_options: Options

    def __post_init__(self) -> None:
        if not isinstance(self.select, bool | np.bool_):
            check_count("select", self.select)
        if self.select and not self.inner.traits.needs_y:
            raise InputError(f"select= chooses features by y, which {self.name} does not use.")
        if not all(isinstance(step, stepping.Step) for step in self.steps):
            raise InputError(
                f"steps must be a list such as [sdrx.steps.Splines()], not {list(self.steps)!r}."
            )

    @property
    def traits(self) -> Traits:
        own = self.inner.traits
        linear = False if self.steps else own.linear
        return replace(
            own, moments=False, whitens=False, nested=False, linear=linear, reducible=bool(linear)
        )

    def options(self) -> dict[str, Any]:
        steps = {"steps": [type(step).__name__ for step in self.steps]} if self.steps else {}
        return self.inner.options() | steps | ({"select": self.select} if self.select else {})

    def needs(self, response: Response) -> Sequence[Need[Any]]:
        return self.inner.needs(response)

    def max_components(self, problem: Problem) -> int:
        most = self.inner.max_components(problem)
        return most if isinstance(self.select, bool | np.bool_) else min(most, self.select)

    def fit(self, problem: Problem) -> Estimate:
        estimate = self._estimate(problem)
        if estimate.settled is None:
            return estimate
        return replace(estimate, settled=replace(self, inner=estimate.settled))

    def _estimate(self, problem: Problem) -> Estimate:
        p = problem.n_features
        used, selected, notes = self._features(problem) if self.select else (np.arange(p), None, [])
        if len(used) == p and not self.steps:
            fit = self._on_all(problem)
            basis = problem.projection.in_working(fit.weights)
            if fit.embedding:
                embedding = joined((Affine(basis),), fit.embedding)
                return _as_estimate(fit, notes, selected, embedding=embedding)
            if fit.feature_weights is None:
                return _as_estimate(fit, notes, selected, basis=basis)
        table = problem.features.table_of(used)
        chain: Chain = ()
        if self.steps:
            rows = sample(table, size=_STEP_ROWS, seed=problem.seed, among=problem.n_rows)
            chain = stepping.learn(self.steps, rows.x, rows.w)
            width = run(chain, rows.x[:1]).shape[1]
            if width > EXACT_LIMIT:
                raise InputError(
                    f"The steps make {width} columns of {len(used)} features, and the limit is "
                    f"{EXACT_LIMIT}. Pass select=True, or use fewer features."
                )
            table = table.mapped(functools.partial(run, chain), width)
        fit = self._on_columns(problem, fittable(problem, table), None if self.steps else used)
        centred = linear_part(fit, table.width)
        if not (self.steps or fit.embedding):
            basis = np.zeros((p, fit.scores.p))
            basis[used] = centred.matrix
            return _as_estimate(fit, notes, selected, basis=basis, original=True)
        picked = np.zeros((p, len(used)))
        picked[used, np.arange(len(used))] = 1
        embedding = joined(joined((Affine(picked), *chain), (centred,)), fit.embedding)
        return _as_estimate(fit, notes, selected, embedding=embedding)

    def _features(self, problem: Problem) -> tuple[Array, Array, list[str]]:
        """The features to fit on, a mask of those that were chosen, and a note."""
        count = min(problem.n_components, 1 if problem.auto else _TRIAL_COMPONENTS)
        scores = functools.partial(self._trial_scores, problem, count)
        spread = not self.inner.traits.mean_only
        found = select_features(FeaturePool.of(problem), scores, spread=spread)
        variable = problem.features.variables
        total = len(np.unique(variable))
        most = total if isinstance(self.select, bool | np.bool_) else self.select
        chosen = list(dict.fromkeys(variable[found.ranked if found.dense else found.chosen]))[:most]
        if found.dense and most >= total:
            note = "select= kept every feature: together they predict better than any few."
            return np.arange(len(variable)), np.ones(len(variable), bool), [note]
        if not chosen:
            note = "select= chose no feature: none shows a relation to y. The scores are 0."
            spare = list(dict.fromkeys([*found.ranked, *range(len(variable))]))
            return (
                np.sort(spare[: max(2, problem.n_components)]),
                np.zeros(len(variable), bool),
                [note],
            )
        # As many components as were asked for need as many features.
        for spare in dict.fromkeys([*variable[found.ranked], *variable[: 2 * most]]):
            if len(chosen) < min(most, self.inner_options.components or 0) and spare not in chosen:
                chosen.append(spare)
        selected = np.isin(variable, chosen)
        names = [
            problem.labels.x.name_of(int(first), with_level=False) for first in chosen[:_NAMED]
        ]
        listed = ", ".join([*names, "..."][: len(chosen)])
        note = f"select= chose {len(chosen)} of {total} features: {listed}."
        return np.flatnonzero(selected), selected, [note]

    def _trial_scores(self, problem: Problem, count: int, rows: Block) -> Array:
        """The scores of the method on some rows in memory."""
        labels = replace(plain_labels(problem, rows.x.shape[1]), independent=True)
        options = Options(n_components=count, seed=problem.seed)
        with quiet():
            (own,) = prepare(labels, Table.of_block(rows), [self.inner], options)
            fit = self._solved(own, options, count)
        centred = rows.x[:, own.statistics.features] - own.statistics.mean
        return run(fit.embedding, centred @ fit.weights)

    def _on_columns(self, problem: Problem, table: Table, used: Array | None) -> Fit:
        """The fit to a table of some scaled features, or if `used` is None, of their curves."""
        labels, options = plain_labels(problem, table.width), self._options(problem)
        if used is not None:
            # Rounding is relative to a feature's size, of which these have lost the mean.
            view, at = problem.projection, problem.projection.varying[used]
            size = np.sqrt(1 + view.mean[at] ** 2 / view.variance[at])
            labels = replace(labels, precision=problem.labels.precision[view.kept[at]] * size)
            if view.standardized:
                labels = replace(labels, feature_weight=problem.features.variance[used])
        (own,) = prepare(labels, table, [self.inner], options)
        return self._solved(own, options, options.components)

    def _on_all(self, problem: Problem) -> Fit:
        """The fit to every feature, from what has been read already."""
        options, wide = self._options(problem), problem.projection.principal is not None
        (own,) = prepare(
            problem.labels,
            problem.table,
            [self.inner],
            options,
            statistics=None if wide else problem.statistics,
            within=problem.projection if wide else None,
        )
        return self._solved(own, options, options.components)

    def _options(self, problem: Problem) -> Options:
        count = None if problem.auto else problem.n_components
        return replace(self.inner_options, n_components=count, seed=problem.seed, missing="raise")

    def _solved(self, problem: Problem, options: Options, count: int | None) -> Fit:
        most = max(1, max_components(problem, self.inner))
        return solve(problem, self.inner, replace(options, n_components=count and min(count, most)))


def fittable(problem: Problem, table: Table) -> Table:
    """A table of derived columns, in memory if it is small, or wide and so read by tiles."""
    if problem.n_rows * table.width > CACHE_VALUES and table.width <= table.size:
        return table
    rows = table.in_memory()
    return Table.of_block(rows)


def linear_part(fit: Fit, width: int) -> Affine:
    """From all the columns of the fit's table to its scores, or to what its embedding takes."""
    ((weights, _, _),) = on_features([fit], patterns=False)
    placed = np.zeros((width, weights.shape[1]))
    placed[fit.problem.projection.kept] = weights
    return Affine(placed, -fit.problem.projection.mean @ weights)


def plain_labels(problem: Problem, width: int) -> Labels:
    """The labels of the same rows, with so many columns that have no names."""
    return replace(
        problem.labels,
        x=Layout.of([FEATURE], [width], Coords()),
        precision=np.full(width, EPS),
        feature_weight=None,
        notes=(),
    )


def _as_estimate(fit: Fit, notes: list[str], selected: Array | None, **where: Any) -> Estimate:
    """The inner fit, less what it says of each of its own columns."""
    own = fit.estimate
    details = {
        name: value
        for name, value in own.details.items()
        if not (isinstance(value, tuple) and FEATURE in np.atleast_1d(value[0]))
    }
    return Estimate(
        eigenvalues=own.eigenvalues,
        predictor=fit.predictor,
        details=details,
        importance=own.importance if "basis" in where else {},
        notes=[*notes, *regularization_notes(fit), *own.notes],
        selected=selected,
        settled=own.settled,
        **where,
    )
