"""Takes solutions back to the features, signs them, adds the link, and makes them models."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from sdrx.errors import warn
from sdrx.model import Model
from sdrx.numerics import Array
from sdrx.numerics.linalg import leading_signs, solve_covariance
from sdrx.numerics.stages import Affine, Predictor, joined, run
from sdrx.pipeline.links import LINKS
from sdrx.pipeline.settings import Settings
from sdrx.pipeline.solve import Solution
from sdrx.pipeline.space import check_response


def assemble(solutions: Sequence[Solution], settings: Settings) -> list[Model]:
    """A model for each solution."""
    pairs = zip(solutions, on_features(solutions), strict=True)
    return [_model(solution, settings, *parts) for solution, parts in pairs]


def on_features(solutions: Sequence[Solution]) -> list[list[Array]]:
    """Each solution's weights, own coefficients, and covariances with its scores, by feature.

    Solutions from the same wide data share the one pass that this takes.
    """
    parts: dict[int, list[Array]] = {}
    shared: dict[int, list[int]] = {}
    for i, solution in enumerate(solutions):
        weights, own = solution.weights, solution.estimate.coefficients
        own = np.empty((solution.space.problem.p, 0)) if own is None else own
        slopes = solution.space.problem.frame.weights(own, len(weights))
        if (reduction := solution.space.reduction) is None:
            parts[i] = [weights, slopes, solution.covariance_with_scores()]
        else:
            dual = reduction.dual[:, : len(weights)]
            scores = run(solution.embedding, reduction.scores[:, : len(weights)] @ weights)
            parts[i] = [dual @ weights, dual @ slopes, scores * reduction.columns.share[:, None]]
            shared.setdefault(id(reduction.columns), []).append(i)
    for members in shared.values():
        reduction = solutions[members[0]].space.reduction
        assert reduction is not None
        wanted = [part for i in members for part in parts[i]]
        ends = np.cumsum([part.shape[1] for part in wanted])
        found = iter(np.split(reduction.columns.cross(np.hstack(wanted)), ends, axis=1))
        for i in members:
            weights, slopes, _ = parts[i] = [next(found) for _ in parts[i]]
            weights *= solutions[i].space.scale[:, None] ** 2
            slopes *= solutions[i].space.scale[:, None] ** 2
    for i, solution in enumerate(solutions):
        if solution.feature_weights is not None:
            parts[i][0] = solution.feature_weights
    return list(parts.values())


def _model(
    solution: Solution, settings: Settings, weights: Array, slopes: Array, cross: Array
) -> Model:
    space, method, estimate = solution.space, solution.method, solution.estimate
    details: dict[str, Any] = dict(estimate.details)
    for name, matrix in estimate.importance.items():
        mixed = weights @ (solution.undo.matrix @ matrix)
        norm = np.sqrt(np.einsum("ij,ij->i", mixed, mixed) * space.problem.n_features)
        details[name] = ("feature",), norm / np.where(space.scale > 0, space.scale, np.inf)

    patterns = cross @ solve_covariance(solution.scores.covariance, np.eye(cross.shape[1]))
    deviation = np.sqrt(np.where(space.scale > 0, space.variance, np.inf))
    signs = leading_signs(patterns / deviation[:, None])
    patterns *= signs
    flip = Affine(np.diag(signs))
    embedding = joined(solution.embedding, (flip,)) if solution.embedding else ()
    weights = np.array(weights) if embedding else weights * signs

    predictor, link = predictor_of(solution, settings)
    predictor = None if predictor is None else predictor.after(flip)
    own_slopes = None
    if link == "linear" and predictor is not None and len(predictor.chain) == 1:
        (stage,) = predictor.chain
        assert isinstance(stage, Affine)
        details["score_coefficients"] = ("component", "response"), stage.matrix
        own_slopes = np.array(slopes) if slopes.size else None
    if estimate.converged is not None:
        details["converged"] = estimate.converged
    if space.reduction is not None:
        details |= space.reduction.details
    frame = space.problem.frame
    details |= {"rank": frame.rank, "ridge": frame.ridge, "max_rank": frame.max_rank or frame.rank}
    details["effective_samples"] = space.problem.n
    return Model(
        method=method.name,
        options=method.options(),
        link=link,
        n_samples=space.problem.n_rows,
        notes=(*space.notes, *_coordinate_notes(solution, settings), *estimate.notes),
        layout=space.layout,
        target=space.target,
        kept=space.kept,
        centre=space.mean,
        deviation=np.where(space.scale > 0, deviation, 0),
        weights=weights,
        embedding=embedding,
        loadings=patterns,
        spectrum=estimate.eigenvalues,
        predictor=predictor,
        slopes=own_slopes,
        facts=details,
    )


def predictor_of(solution: Solution, settings: Settings) -> tuple[Predictor | None, str | None]:
    """The link that was asked for, or else the method's own way to predict; and its name."""
    if settings.link is None and solution.predictor is not None:
        return solution.predictor, "own"
    link = settings.link or ("linear" if solution.method.traits.predicts else None)
    if link is None or solution.space.target is None:
        return None, None
    check_response(solution.space.problem.survey)
    return LINKS[link](solution.scores), link


def _coordinate_notes(solution: Solution, settings: Settings) -> list[str]:
    """What the summary says of the rank, the regularisation and the feature weights."""
    space, traits = solution.space, solution.method.traits
    problem, frame = space.problem, space.problem.frame
    n, p, notes = problem.n, problem.n_features, []
    if n != problem.n_rows:
        notes.append(f"With the sample weights, the effective sample size is {n:.6g}.")
    if p < len(space.kept):
        notes.append(f"Features given weight 0, as constant or unweighted: {len(space.kept) - p}.")
    n = problem.survey.passes[0].independent(p)
    if frame.regularized:
        steps = [f"a ridge of {frame.ridge:.3g} times the mean variance"] * (frame.ridge > 0)
        steps += [f"the leading {frame.max_rank} principal components"] * bool(frame.max_rank)
        chosen = settings.ridge is None and settings.max_rank is None
        reason = f", the default for {n:.6g} samples of {p} features" if chosen else ""
        notes.append(f"Regularised with {' and '.join(steps)}{reason}.")
    elif traits.whitens and space.feature_weighted:
        notes.append("feature_weight has no effect, except where 0: the method whitens x.")
    n = min(n, problem.n_rows)
    if traits.whitens and not frame.ridge and 2 * frame.size > n and traits.needs_y:
        warn(
            f"{solution.method.name} was fitted on {frame.size} dimensions with {n:.6g} samples "
            "and no ridge, so even noise will look like signal. Pass ridge= or max_rank=."
        )
    return notes
