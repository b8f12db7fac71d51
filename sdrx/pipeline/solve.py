"""Runs a method on its problem, and puts its scores on the standard scale."""

from __future__ import annotations

import contextlib
import functools
from dataclasses import dataclass, replace

import numpy as np

from sdrx import engine
from sdrx.data.table import Block
from sdrx.errors import InputError, warn
from sdrx.numerics import Array
from sdrx.numerics.stages import Affine, Chain, Predictor, joined, run
from sdrx.pipeline.settings import DEFAULT_COMPONENTS, Settings
from sdrx.pipeline.space import Space, check_response, response_needs
from sdrx.plugin import Estimate, Method, Problem


@dataclass(frozen=True)
class Solution:
    """An estimate on the survey's columns, which for wide data are the principal scores."""

    space: Space
    method: Method
    estimate: Estimate
    #: The problem whose x is the scores.
    scores: Problem
    #: The scores are `embedding((columns - mean) @ weights)`.
    weights: Array
    embedding: Chain
    #: From the scores to the method's own.
    undo: Affine
    #: Weights on the features, where the method gave those in spite of a reduction.
    feature_weights: Array | None = None

    @property
    def predictor(self) -> Predictor | None:
        own = self.estimate.predictor
        return None if own is None else own.after(self.undo)

    def covariance_with_scores(self) -> Array:
        """Of each of the survey's columns."""
        survey, p = self.space.problem.survey, len(self.weights)
        sums = survey.passes[0]
        if not self.embedding:
            return np.asarray(sums.covariance[:p, :p] @ self.weights)
        chain = (Affine(self.weights), *self.embedding)
        cross = functools.partial(_cross, sums.features, sums.total.mean()[:p], chain)
        return np.asarray(survey.rows.reduce(cross) / sums.total.weight[0])


def _cross(features: Array, mean: Array, chain: Chain, block: Block) -> Array:
    centred = block.x.take(features, axis=1) - mean
    return np.asarray(centred.T @ (run(chain, centred) * block.w[:, None]))


def max_components(space: Space, method: Method) -> int:
    """The most components that the method can identify. A constant response is refused."""
    if method.traits.needs_y:
        check_response(space.problem.survey)
    return min(method.max_components(space.problem), space.problem.rank)


def solve(space: Space, method: Method, settings: Settings) -> Solution:
    """Fit the method with the settings' number of components, or its default."""
    problem, limit = space.problem, max_components(space, method)
    auto = settings.method_chooses(method)
    count = settings.components or (limit if auto else min(DEFAULT_COMPONENTS, limit))
    if count > limit or not limit:
        raise InputError(
            f"{method.name} can give at most {limit} components here, not {count}. The limit "
            f"comes from the rank of x, {problem.rank}, and from the response and its slices or "
            "basis. Lower n_components."
        )
    problem = replace(problem, n_components=count, auto=auto)
    # Iterative methods make many small products, which BLAS's own threads only slow down.
    with contextlib.nullcontext() if method.traits.moments else engine.single_threaded_blas():
        estimate = method.fit(problem)
    if estimate.converged is False:
        warn(f"{method.name} did not converge, so its directions may be poor. See model.details.")
    if estimate.basis is None:
        solution = _nonlinear(space, method, estimate)
    else:
        solution = _linear(space, method, estimate, estimate.basis[:, :count])
    if solution.scores.p != count and not auto:
        raise InputError(
            f"{method.name} gave {solution.scores.p} components where {count} were asked for. Ask "
            "for that number, or have the method follow problem.n_components."
        )
    return solution


def _linear(space: Space, method: Method, estimate: Estimate, basis: Array) -> Solution:
    problem, reduction, on_features = space.problem, space.reduction, None
    width = len(problem.survey.passes[0].features)
    if estimate.original:
        frame = replace(problem.frame, rotation=None)
        if reduction is not None:
            on_features = np.zeros((len(space.kept), basis.shape[1]))
            on_features[space.scale > 0] = basis * space.scale[space.scale > 0, None]
            scores = reduction.columns.times(on_features) * reduction.columns.share[:, None]
            basis = (reduction.scores.T @ scores / reduction.values[:, None])[:width]
            frame = replace(frame, columns=np.arange(width), scale=np.ones(width))
        problem = Problem(problem.survey, frame, seed=problem.seed)
    root = _root(method, basis.T @ problem.covariance @ basis)
    turn = np.linalg.inv(root)
    basis, on_features = basis @ turn, None if on_features is None else on_features @ turn
    weights = problem.frame.weights(basis, width)
    scores_problem = problem.projected(basis)
    return Solution(space, method, estimate, scores_problem, weights, (), Affine(root), on_features)


def _nonlinear(space: Space, method: Method, estimate: Estimate) -> Solution:
    problem = space.problem
    own = problem.embedded(estimate.embedding, response_needs(problem.response, method))
    mean, root = own.survey.passes[0].total.mean()[: own.p], _root(method, own.covariance)
    turn = np.linalg.inv(root)
    first, *rest = joined((Affine(np.eye(problem.p)),), estimate.embedding)
    assert isinstance(first, Affine)
    offset = Affine(np.eye(first.matrix.shape[1]), first.bias)
    chain = joined((offset, *rest), (Affine(turn, -mean @ turn),))
    weights = problem.frame.weights(first.matrix, len(problem.survey.passes[0].features))
    return Solution(
        space, method, estimate, own.projected(turn), weights, chain, Affine(root, mean)
    )


def _root(method: Method, covariance: Array) -> Array:
    """R such that the method's scores are the standard ones times R. Their order is kept."""
    try:
        if not np.isfinite(covariance).all():
            raise np.linalg.LinAlgError
        root = np.linalg.cholesky(covariance).T if method.traits.unit_scores else None
    except np.linalg.LinAlgError:
        raise InputError(
            f"{method.name} did not find {len(covariance)} independent components in this data. "
            "Lower n_components."
        ) from None
    return np.eye(len(covariance)) if root is None else root
