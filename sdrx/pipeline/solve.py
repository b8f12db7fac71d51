"""Runs a method on its problem, and puts its scores on the standard scale."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from sdrx import engine
from sdrx.data import projection
from sdrx.data.deferred import Deferred
from sdrx.data.rows import Block
from sdrx.data.table import Table, required
from sdrx.errors import InputError, warn
from sdrx.numerics import Array
from sdrx.numerics.intervals import Errors
from sdrx.numerics.stages import Affine, Chain, Predictor, joined, run
from sdrx.pipeline.options import DEFAULT_COMPONENTS, Options
from sdrx.pipeline.tall import response_needs
from sdrx.plugin import Estimate, Method, Problem
from sdrx.plugin.checks import checked_fit
from sdrx.plugin.needs import response_need

_MOST_BY_DEFAULT = 10


@dataclass(frozen=True, kw_only=True, eq=False)
class Fit:
    """A method's answer to a problem, before it is taken back to the features and labelled."""

    problem: Problem
    method: Method
    options: Options
    estimate: Estimate
    #: The problem whose x is the scores.
    scores: Problem
    #: The scores are `embedding((columns - mean) @ weights)`.
    weights: Array
    embedding: Chain = ()
    #: Weights on the features, where the method gave those although x was reduced.
    feature_weights: Array | None = None
    #: From the scores to y, and the link's name.
    predictor: Predictor | None = None
    link: str | None = None
    #: How a numeric y lies about the prediction, once that has been measured.
    errors: Deferred[Errors] | None = None
    notes: tuple[str, ...] = ()

    def weights_with_slopes(self) -> Array:
        """The weights on the columns, followed by any coefficients of the method's own."""
        if (own := self.estimate.coefficients) is None:
            return self.weights
        return np.hstack([self.weights, self.problem.projection.on_columns(own, len(self.weights))])

    def covariances(self) -> Array:
        """How the columns go with the scores, in the form that `projection.on_features` takes."""
        statistics, rows = self.problem.statistics, self.problem.projection.principal
        if rows is not None:
            rows = self.scores.working_rows().in_memory()
            return np.asarray(rows.x * rows.share[:, None])
        if not self.embedding:
            return np.asarray(statistics.covariance @ self.weights)
        chain = (Affine(self.weights), *self.embedding)
        cross = functools.partial(_cross, statistics.features, statistics.mean, chain)
        return np.asarray(required(self.problem.table).reduce(cross) / statistics.weight)


def on_features(fits: Sequence[Fit], patterns: bool = True) -> list[tuple[Array, Array, Array]]:
    """Each fit's weights, own coefficients, and covariances with its scores, by kept feature."""
    requests = []
    for fit in fits:
        weights, view = fit.weights_with_slopes(), fit.problem.projection
        height = len(weights if view.principal is None else view.principal)
        requests.append((view, weights, fit.covariances() if patterns else np.empty((height, 0))))
    found = []
    for fit, (weights, covariances) in zip(fits, projection.on_features(requests), strict=True):
        count, exact = fit.weights.shape[1], fit.feature_weights
        found.append(
            (weights[:, :count] if exact is None else exact, weights[:, count:], covariances)
        )
    return found


def check_response(problem: Problem) -> None:
    """Refuse a response that never changes."""
    found = problem.statistics_with(response_need(problem.response))
    if problem.response.n_classes:
        varies = np.count_nonzero(found.groups["classes"].weight) > 1
    else:
        varies = (
            found.crosses["y"].squares.any()
            if "y" in found.crosses
            else found.joint_covariance.diagonal()[found.span("y")].any()
        )
    if not varies:
        raise InputError("y is constant on the samples used, so there is nothing to explain.")


def max_components(problem: Problem, method: Method) -> int:
    """The most components that the method can identify. A constant response is refused."""
    if method.traits.needs_y:
        check_response(problem)
    return identifiable(problem, method)


def identifiable(problem: Problem, method: Method) -> int:
    """The method's own limit, and the rank of x unless its scores are predictions that may bend.

    Those may need more: nine classes in a plane have eight independent logits.
    """
    most, traits = method.max_components(problem), method.traits
    return most if traits.predicts and not traits.linear else min(most, problem.rank)


def components_to_fit(problem: Problem, method: Method, options: Options, limit: int) -> int:
    """As many as were asked for; or else up to the `limit`, all if the method is to choose."""
    if options.components is not None:
        return options.components
    if options.method_chooses(method):
        return limit
    return min(_default_components(problem, method, options), limit)


def _default_components(problem: Problem, method: Method, options: Options) -> int:
    """Two; or for a model that predicts, one for each response or each contrast of the classes."""
    classes = problem.response.n_classes
    if not options.predicts(method) or not method.traits.needs_y:
        return DEFAULT_COMPONENTS
    needed = classes - 1 if classes else problem.response.size
    # Only a moment method's discriminants cost next to nothing, however many they are.
    needed = needed if classes and method.traits.moments else min(needed, _MOST_BY_DEFAULT)
    return max(DEFAULT_COMPONENTS, needed)


def solve(problem: Problem, method: Method, options: Options) -> Fit:
    """Fit the method with the options' number of components, or its default."""
    limit, auto = max_components(problem, method), options.method_chooses(method)
    count = components_to_fit(problem, method, options, limit)
    if count > limit or not limit:
        raise InputError(
            f"{method.name} can give at most {limit} components here, not {count}. The limit "
            f"comes from the rank of x, {problem.rank}, and from the response and its slices or "
            "basis. Lower n_components."
        )
    problem = problem.with_components(count, auto=auto)
    # Iterative methods make many small products, which BLAS's own threads only slow down.
    with contextlib.nullcontext() if method.traits.moments else engine.single_threaded_blas():
        estimate = checked_fit(method, problem)
    if estimate.converged is False:
        warn(f"{method.name} did not converge, so its directions may be poor. See model.details.")
    fit = (_nonlinear if estimate.basis is None else _linear)(problem, method, options, estimate)
    # A fold may select fewer features than the whole fit has components.
    if fit.scores.p != count and not auto and estimate.selected is None:
        raise InputError(
            f"{method.name} gave {fit.scores.p} components where {count} were asked for. Ask "
            "for that number, or have the method follow problem.n_components."
        )
    return fit


def _linear(problem: Problem, method: Method, options: Options, estimate: Estimate) -> Fit:
    view, width = problem.projection, len(problem.statistics.features)
    basis, exact = np.asarray(estimate.basis)[:, : problem.n_components], None
    if estimate.original and view.principal is not None:
        # The scores come from the features, and the nearest weights on the columns follow.
        exact = view.unturned().on_columns(basis, len(view.kept))
        rows = replace(view.principal, x=view.times(exact, view.principal.row))
        own = problem.on_table(Table.of_block(rows), response_needs(problem.response, method))
        covariances = view.principal.x[:, :width].T @ (rows.x * rows.w[:, None]) / rows.w.sum()
        weights = covariances / problem.statistics.covariance.diagonal()[:, None]
    else:
        own = problem.with_projection(view.unturned()) if estimate.original else problem
        own, weights = own.projected(basis), own.projection.on_columns(basis, width)
    root = _root(method, own.covariance)
    turn, predictor = np.linalg.inv(root), estimate.predictor
    if estimate.importance:
        importance = {name: root @ matrix for name, matrix in estimate.importance.items()}
        estimate = replace(estimate, importance=importance)
    return Fit(
        problem=problem,
        method=method,
        options=options,
        estimate=estimate,
        scores=own.projected(turn),
        weights=weights @ turn,
        feature_weights=None if exact is None else exact @ turn,
        predictor=None if predictor is None else predictor.after(Affine(root)),
    )


def _nonlinear(problem: Problem, method: Method, options: Options, estimate: Estimate) -> Fit:
    own = problem.embedded(estimate.embedding, response_needs(problem.response, method))
    mean, root = own.statistics.mean, _root(method, own.covariance)
    turn, predictor = np.linalg.inv(root), estimate.predictor
    first, *rest = joined((Affine(np.eye(problem.p)),), estimate.embedding)
    assert isinstance(first, Affine)
    offset = Affine(np.eye(first.matrix.shape[1]), first.bias)
    return Fit(
        problem=problem,
        method=method,
        options=options,
        estimate=estimate,
        scores=own.projected(turn),
        weights=problem.projection.on_columns(first.matrix, len(problem.statistics.features)),
        embedding=joined((offset, *rest), (Affine(turn, -mean @ turn),)),
        predictor=None if predictor is None else predictor.after(Affine(root, mean)),
    )


def _root(method: Method, covariance: Array) -> Array:
    """R such that the method's scores are the standard ones times R. Their order is kept."""
    if np.isfinite(covariance).all():
        if not method.traits.unit_scores:
            return np.eye(len(covariance))
        with contextlib.suppress(np.linalg.LinAlgError):
            return np.linalg.cholesky(covariance).T
    raise InputError(
        f"{method.name} did not find {len(covariance)} independent components in this data. "
        "Lower n_components."
    )


def _cross(features: Array, mean: Array, chain: Chain, block: Block) -> Array:
    centred = block.x.take(features, axis=1) - mean
    return np.asarray(centred.T @ (run(chain, centred) * block.w[:, None]))
