"""The candidate that `auto` chose: its features, its fit to every row, and its refits."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from sdrx.plugin import (
    Affine,
    Array,
    Block,
    Estimate,
    FeaturePool,
    InputError,
    Method,
    Need,
    Problem,
    Response,
    Responses,
    Traits,
    Trial,
    run,
    select_features,
)
from sdrx_plugins.forward.auto_candidates import WITH_DIRECTIONS, Candidate
from sdrx_plugins.forward.auto_ridge import Ridge

TRAITS = Traits(
    classes=True, several=True, whitens=False, linear=None, predicts=True, mean_only=True
)


@dataclass(frozen=True, kw_only=True)
class Chosen(Method):
    """One candidate with its number of components. A sparse one selects its features again."""

    name = "auto"

    candidate: Candidate
    #: How many features there were, since a refit may be handed only those that passed screening.
    screened_from: int

    @property
    def traits(self) -> Traits:
        return replace(TRAITS, linear=self.candidate.name in WITH_DIRECTIONS or None)

    def needs(self, response: Response) -> Sequence[Need[Any]]:
        return [Responses()]

    def max_components(self, problem: Problem) -> int:
        return self.candidate.count or 1

    def fit(self, problem: Problem) -> Estimate:
        candidate = replace(self.candidate, count=problem.n_components)
        if not candidate.sparse:
            return estimate_of(problem, candidate.fit(problem), None)
        pool = replace(FeaturePool.of(problem), among=self.screened_from)
        if not len(features := selection(pool)):
            basis = np.eye(problem.p)[:, : problem.n_components]
            return Estimate(basis=basis, selected=np.zeros(problem.n_features, bool))
        trial = on_features(candidate.or_linear(problem, len(features)), pool, features)
        return estimate_of(problem, trial, features)


def selection(pool: FeaturePool) -> Array:
    """The features that `select=True` keeps, with all the levels of a category."""
    variables = pool.problem.features.variables
    try:
        found = select_features(pool, functools.partial(_scores, pool.problem), spread=False)
    except InputError:
        return np.arange(0)
    return np.flatnonzero(np.isin(variables, variables[found.chosen]) | found.dense)


def _scores(problem: Problem, rows: Block) -> Array:
    return run(problem.fit_other(Ridge(), rows, n_components=1).scores, rows.x)


def on_features(candidate: Candidate, pool: FeaturePool, features: Array) -> Trial:
    """The fit to these features on every row. The rows of wide data are all in memory."""
    problem = pool.problem
    if problem.n_rows > max(len(pool.rows), problem.n_features):
        return candidate.fit(problem, features=features)
    rows = in_order(problem.sample(problem.n_rows, by_class=True))
    return candidate.fit(problem, pool.with_features(rows, features))


def in_order(rows: Block) -> Block:
    return rows[np.argsort(rows.row, kind="stable")]


def estimate_of(problem: Problem, trial: Trial, features: Array | None) -> Estimate:
    """A fit to these features, or else to the working coordinates, as the problem's answer."""
    first, *rest = trial.scores
    assert isinstance(first, Affine)
    matrix, selected = first.matrix, None
    if features is not None:
        matrix = np.zeros((problem.n_features, matrix.shape[1]))
        matrix[features] = first.matrix
        selected = np.isin(np.arange(problem.n_features), features)
    found = Estimate(predictor=trial.predictor, selected=selected)
    if rest:
        return replace(found, embedding=(Affine(matrix, first.bias), *rest))
    return replace(found, basis=matrix, original=features is not None)
