"""Takes fits back to the features, and signs them."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from sdrx.data.deferred import then
from sdrx.data.layout import Layout
from sdrx.errors import warn
from sdrx.numerics import Array
from sdrx.numerics.intervals import Errors
from sdrx.numerics.linalg import leading_signs, solve_covariance
from sdrx.numerics.stages import Affine, joined
from sdrx.parameters import Parameters
from sdrx.pipeline.links import labelled_statistics, linear_slopes
from sdrx.pipeline.ordinary import usual_distances
from sdrx.pipeline.solve import Fit, on_features


def assemble(fits: Sequence[Fit]) -> list[Parameters]:
    """What each fit's model holds."""
    pairs = zip(fits, on_features(fits), strict=True)
    return [_parameters(fit, *parts) for fit, parts in pairs]


def _parameters(fit: Fit, weights: Array, slopes: Array, cross: Array) -> Parameters:
    problem, estimate, projection = fit.problem, fit.estimate, fit.problem.projection
    varies = projection.scale > 0
    precision = solve_covariance(fit.scores.covariance, np.eye(cross.shape[1]))
    patterns = cross @ precision
    deviation = np.sqrt(np.where(varies, projection.variance, np.inf))
    signs = _signs(fit, patterns / deviation[:, None])
    patterns *= signs
    embedding = joined(fit.embedding, (Affine(np.diag(signs)),)) if fit.embedding else ()
    side = problem.labels.given
    inputs = np.append(signs, np.ones(0 if side is None else side.size))
    predictor = fit.predictor and fit.predictor.after(Affine(np.diag(inputs)))
    linear = fit.link == "linear" and predictor is not None and len(predictor.chain) == 1
    details = _details(fit, weights)
    if predictor is not None and linear and isinstance(stage := predictor.chain[0], Affine):
        details |= _link_details(stage.matrix, len(signs), side)
    details |= _route_details(fit)
    selected = None
    if estimate.selected is not None:
        selected = np.zeros(len(varies), bool)
        selected[varies] = estimate.selected
        # Going through principal scores leaves rounding where there should be nothing.
        weights, patterns = weights * selected[:, None], patterns * selected.any()
    route = (*problem.labels.notes, *projection.notes, *fit.notes)
    return Parameters(
        method=fit.method.name,
        options=fit.method.options(),
        link=fit.link,
        n_samples=problem.n_rows,
        notes=(*route, *_coordinate_notes(fit), *estimate.notes),
        x=problem.labels.x,
        y=problem.labels.y,
        timeline=problem.labels.timeline,
        align=problem.labels.align,
        given=side,
        kept=projection.kept,
        mean=projection.mean,
        deviation=np.where(varies, deviation, 0),
        scale=projection.scale,
        weights=np.array(weights) if embedding else weights * signs,
        embedding=embedding,
        patterns=patterns,
        response_patterns=_response_patterns(fit, signs),
        eigenvalues=None if estimate.eigenvalues is None else np.array(estimate.eigenvalues),
        predictor=predictor,
        errors=fit.errors and then(fit.errors, functools.partial(Errors.signed, signs=signs)),
        slopes=np.array(slopes) if linear and slopes.size else None,
        selected=selected,
        score_precision=precision * np.outer(signs, signs),
        usual_distances=usual_distances(fit, precision),
        details=details,
    )


def _details(fit: Fit, weights: Array) -> dict[str, Any]:
    """The method's own, with each measure of importance taken back to the features."""
    details, scale = dict[str, Any](fit.estimate.details), fit.problem.projection.scale
    for name, matrix in fit.estimate.importance.items():
        mixed = weights @ matrix
        norm = np.sqrt(np.einsum("ij,ij->i", mixed, mixed) * fit.problem.n_features)
        details[name] = ("feature",), norm / np.where(scale > 0, scale, np.inf)
    return details


def _link_details(slopes: Array, count: int, side: Layout | None) -> dict[str, Any]:
    """A linear link's slopes: on so many scores, and then on any side variables."""
    details: dict[str, Any] = {"score_coefficients": (("component", "response"), slopes[:count])}
    if side is not None:
        names = np.array([side.name_of(i) for i in range(side.size)], object)
        details["given_coefficients"] = ("given", "response"), slopes[count:], names
    return details


def _route_details(fit: Fit) -> dict[str, Any]:
    projection, converged = fit.problem.projection, fit.estimate.converged
    return {
        **({} if converged is None else {"converged": converged}),
        **projection.details,
        "rank": projection.rank,
        "ridge": projection.ridge,
        "max_rank": projection.max_rank or projection.rank,
        "effective_samples": fit.problem.n,
    }


def _response_patterns(fit: Fit, signs: Array) -> Array | None:
    """The regression of each numeric response on the scores."""
    if fit.problem.response.n_classes or not fit.problem.response.size:
        return None
    # With no feature selected, the scores are 0.
    any_feature = fit.estimate.selected is None or fit.estimate.selected.any()
    return np.asarray(linear_slopes(fit.scores).T * signs * any_feature)


def _signs(fit: Fit, patterns: Array) -> Array:
    """A score rises with a single numeric y, or else with the feature that it follows most."""
    signs, response = leading_signs(patterns), fit.problem.response
    if response.n_classes or response.size != 1 or not (fit.method.traits.needs_y or fit.link):
        return signs
    statistics = labelled_statistics(fit.scores)
    with_y = statistics.joint_covariance[statistics.span("y")]
    spread = np.sqrt(fit.scores.covariance.diagonal() * with_y[0, statistics.span("y")])
    correlation = fit.scores.projection.working(with_y)[0] / spread
    return rising_with_y(signs, correlation, fit.problem.n)


def rising_with_y(signs: Array, correlation: Array, n: Array | float) -> Array:
    """The signs, but that of a score's correlation with y wherever n samples make it clear."""
    clear = np.abs(correlation) > np.maximum(0.1, 2 / np.sqrt(n))
    return np.where(clear, np.sign(correlation), signs)


def size_note(n: float, within: str | None) -> str:
    """Why the samples are worth n: they depend on each other `within` blocks, or have weights."""
    note = f"the effective sample size is {round(n, 1):.10g}."
    if within is None:
        return f"With the sample weights, {note}"
    return f"The samples depend on each other within {within}, so {note}"


def _coordinate_notes(fit: Fit) -> list[str]:
    """What the summary says of the rank, the regularisation and the feature weights."""
    problem, projection, traits = fit.problem, fit.problem.projection, fit.method.traits
    n, p, notes = problem.n, problem.n_features, []
    asked = fit.options.ridge is not None or fit.options.max_rank is not None
    if problem.blocks.inflation != 1:
        notes.append(size_note(n, problem.blocks.kind))
    elif problem.statistics.n != problem.n_rows:
        notes.append(size_note(n, None))
    if problem.ties is not None:
        notes.append(f"Degrees of freedom lost, as anomalies lose them: {problem.ties.count}.")
    if idle := len(projection.kept) - p:
        notes.append(f"Features given weight 0, as constant or unweighted: {idle}.")
    notes += regularization_notes(fit)
    if not projection.regularized and traits.whitens and problem.labels.feature_weight is not None:
        notes.append("feature_weight has no effect, except where 0: the method whitens x.")
    n = min(n, problem.n_rows)
    if asked and traits.whitens and not projection.ridge and 2 * problem.p > n and traits.needs_y:
        warn(
            f"{fit.method.name} was fitted on {problem.p} dimensions with {n:.6g} samples "
            "and no ridge, so even noise will look like signal. Pass ridge= or max_rank=."
        )
    return notes


def regularization_notes(fit: Fit) -> list[str]:
    """What the summary says of any regularisation."""
    problem, projection, options = fit.problem, fit.problem.projection, fit.options
    if not projection.regularized:
        return []
    ridge, rank = projection.ridge, projection.max_rank
    steps = [f"a ridge of {ridge:.3g} times the mean variance"] * (ridge > 0)
    steps += [f"the leading {rank} principal components"] * bool(rank)
    steps += ["what a ridge fits to y among the rest"] * bool(projection.ridge_of_rest)
    reason = f", the default for {problem.n:.6g} samples of {problem.n_features} features"
    by_default = options.ridge is None and options.max_rank is None
    return [f"Regularised with {' and '.join(steps)}{reason * by_default}."]
