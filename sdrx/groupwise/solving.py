"""Runs a `stackable` method on a stack, and gives each group's standard scores and linear link."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, cast

import numpy as np

from sdrx.data.labels import Labels
from sdrx.data.stack import Stack
from sdrx.errors import MethodError
from sdrx.numerics import Array
from sdrx.numerics.linalg import diagonal, solve_covariance
from sdrx.numerics.stacks import picked
from sdrx.pipeline.options import SAMPLES_PER_FEATURE, Options
from sdrx.pipeline.solve import components_to_fit
from sdrx.plugin import Estimate, Method, Problem
from sdrx.plugin.stacked import StackedProblem


@dataclass(frozen=True, kw_only=True, eq=False)
class StackedFit:
    """Groups that keep the same number of components. Each array has a first axis of them."""

    problem: StackedProblem
    estimate: Estimate
    #: Which of the problem's groups these are, and their data.
    sets: Array
    stack: Stack
    #: The scores are centred x times the weights, and times `root` they are the method's own.
    weights: Array
    root: Array
    #: The variances of the scores, their inverse covariance, and the slopes of y on them.
    variance: Array
    precision: Array
    slopes: Array
    #: The method's own coefficients of the features, if it has any.
    direct: Array | None

    @property
    def count(self) -> int:
        return int(self.weights.shape[-1])

    @property
    def coefficients(self) -> Array:
        """What predicts centred y from centred x."""
        return np.asarray(self.weights @ self.slopes if self.direct is None else self.direct)


def solve_stack(
    stack: Stack, labels: Labels, method: Method, options: Options
) -> tuple[list[StackedFit], Array]:
    """The fits of a well-posed stack, and a mask of the groups that must be fitted alone."""
    problem = _problem(stack, labels, method, options)
    plain, auto = cast(Problem, problem), options.method_chooses(method)
    limit = min(method.max_components(plain), problem.p)
    count = components_to_fit(plain, method, options, limit)
    if not 0 < count <= limit or problem.aside.all():
        return [], np.ones(len(stack), bool)
    estimate = method.fit(plain.with_components(count, auto=auto))
    _check(method, estimate, problem, 1 if auto else count)
    basis = estimate.basis[..., :count]
    counts = np.count_nonzero(basis.any(axis=1), axis=1) if auto else np.array(count)
    problem.aside[...] |= ~np.isfinite(basis).all(axis=(1, 2)) | (counts == 0)
    counts = np.where(problem.aside, 0, counts)
    weights = problem.on_features(basis)
    direct = None if estimate.coefficients is None else problem.on_features(estimate.coefficients)
    fits = []
    for count in np.unique(counts[counts > 0]):
        sets = np.flatnonzero(counts == count)
        own = picked(weights, sets)[..., :count], None if direct is None else picked(direct, sets)
        fits.append(_standard(problem, method, estimate, sets, *own))
    return fits, problem.aside


def _problem(stack: Stack, labels: Labels, method: Method, options: Options) -> StackedProblem:
    unit, whitening = diagonal(stack.x.covariance) ** -0.5, None
    aside = np.zeros(len(stack), bool)
    if method.traits.whitens:
        correlation = stack.x.covariance * unit[..., None] * unit[:, None]
        whitening = unit[..., None] * _whitening(correlation, symmetric=not method.traits.reducible)
        # A plain fit would regularise fewer rows than these.
        aside |= stack.rows <= SAMPLES_PER_FEATURE * unit.shape[1]
    standardized = options.standardizes(method)
    return StackedProblem(
        labels=labels,
        stack=stack,
        scale=unit if standardized else np.ones(unit.shape),
        whitening=whitening,
        standardized=standardized,
        seed=options.seed,
        aside=aside,
    )


def _whitening(correlation: Array, *, symmetric: bool) -> Array:
    """Only with the `symmetric` root, which is slower, does each coordinate stand for a feature."""
    if not symmetric:
        return np.asarray(np.linalg.inv(np.linalg.cholesky(correlation)).mT)
    values, vectors = np.linalg.eigh(correlation)
    return np.asarray(vectors / np.sqrt(values)[:, None] @ vectors.mT)


def _check(method: Method, estimate: Any, problem: StackedProblem, least: int) -> None:
    shape = np.shape(getattr(estimate, "basis", 0))
    groups = len(problem.stack)
    if len(shape) != 3 or shape[0] not in (1, groups) or shape[1] != problem.p or shape[2] < least:
        raise MethodError(
            f"The method {method.name} is stackable, but gave a basis of the shape {shape}, and "
            f"not {(groups, problem.p, least)}."
        )
    further = "predictor", "selected", "converged", "settled"
    if (
        estimate.notes
        or estimate.original
        or any(getattr(estimate, n) is not None for n in further)
    ):
        raise MethodError(
            f"The method {method.name} is stackable, so its estimate may have only a basis, "
            "eigenvalues, coefficients, details and importance."
        )


def _standard(
    problem: StackedProblem,
    method: Method,
    estimate: Estimate,
    sets: Array,
    weights: Array,
    direct: Array | None,
) -> StackedFit:
    stack, identity = problem.stack[sets], np.eye(weights.shape[-1])[None]
    covariance, root = weights.mT @ stack.x.covariance @ weights, identity
    if method.traits.unit_scores:
        root = np.linalg.cholesky(covariance).mT
        weights, covariance = weights @ np.linalg.inv(root), identity
    precision = solve_covariance(covariance, identity)
    return StackedFit(
        problem=problem,
        estimate=estimate,
        sets=sets,
        stack=stack,
        weights=weights,
        root=root,
        variance=diagonal(covariance),
        precision=precision,
        slopes=precision @ (weights.mT @ stack.cross),
        direct=direct,
    )
