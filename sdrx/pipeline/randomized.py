"""The route for many samples and many features: scores from randomised subspace iteration."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from sdrx.data.dependence import find_blocks
from sdrx.data.folds import masks_of
from sdrx.data.labels import Labels
from sdrx.data.probe import FEATURES
from sdrx.data.projection import Projection
from sdrx.data.response import as_columns
from sdrx.data.rows import Block
from sdrx.data.table import Table
from sdrx.errors import warn
from sdrx.numerics import Array
from sdrx.numerics.linalg import EPS, eigen, inverse_root, orthonormal
from sdrx.pipeline.options import DEFAULT_COMPONENTS, Options
from sdrx.pipeline.wide import describe

OVERSAMPLING = 16
_ITERATIONS = 7
# The most steps of conjugate gradients towards y, and the most combinations of responses to follow.
_STEPS, _RESPONSES = 20, 16
# The relative residual of the leading components that ends the iteration, and one that warns.
_ACCURATE, _DOUBTFUL = 1e-4, 1e-2


def randomized(
    labels: Labels, table: Table, options: Options, ranks: Mapping[bool, int], follow_y: bool
) -> tuple[Labels, list[Projection]]:
    """About so many principal scores for each choice of whether to standardise.

    With `follow_y`, they are joined by what predicts y among the components that are left out.
    """
    labels, rows, scaled_by, _ = describe(labels, table, options, list(ranks), with_grams=False)
    pairs = zip(scaled_by, ranks.values(), strict=True)
    found = [_iterated(own, floor, rows, rank, options) for (own, floor), rank in pairs]
    # With fewer components than were asked for, none is left out.
    return labels, [
        _following_y(own, labels, options) if follow_y and own.rank == rank else own
        for own, rank in zip(found, ranks.values(), strict=True)
    ]


def _iterated(
    projection: Projection, floor: float, rows: Block, rank: int, options: Options
) -> Projection:
    """Subspace iteration, with the residual of the components that were asked for checked."""
    root, leading = (
        np.sqrt(rows.share)[:, None],
        options.components or DEFAULT_COMPONENTS,
    )
    size = min(rank + OVERSAMPLING, len(root))
    image = np.random.default_rng(options.seed).standard_normal((len(root), size))
    for _ in range(_ITERATIONS):
        basis = orthonormal(image)
        weights = projection.scale[:, None] ** 2 * projection.cross(root * basis, rows.row)
        scores = projection.times(weights, rows.row)
        image = root * scores
        values, turn = eigen(basis.T @ image)
        real = values > max(floor, len(root) * EPS * values[0])
        values, turn = values[real], turn[:, real]
        top = turn[:, :leading]
        misfit = image @ top - basis @ top * values[:leading]
        residual = float((np.linalg.norm(misfit, axis=0) / values[:leading]).max())
        if residual < _ACCURATE:
            break
    # These axes are orthonormal. One more turn makes their scores uncorrelated.
    turn = turn / np.sqrt(values)
    values, second = eigen(turn.T @ (image.T @ image) @ turn)
    turn = (turn @ second)[:, :rank]
    share = values[:rank].sum() / projection.trace
    note = (
        f"Randomised route: {turn.shape[1]} principal components hold {share:.1%} of the "
        f"variance, and the first {top.shape[1]} have a relative residual of {residual:.1e}."
    )
    if residual > _DOUBTFUL:
        warn(f"{note} The spectrum is too flat to tell them from the next. Raise max_rank.")
    return replace(
        projection,
        principal=replace(rows, x=scores @ turn),
        dual=root * basis @ turn,
        rank=turn.shape[1],
        exact=False,
        notes=(note,),
        details={"range_residual": residual, "range_share": share},
    )


def _following_y(projection: Projection, labels: Labels, options: Options) -> Projection:
    """The projection with further axes, which fit what the principal scores leave of y."""
    rows, own_dual = projection.principal, projection.dual
    assert rows is not None
    assert own_dual is not None
    blocks = find_blocks(labels, replace(rows, x=rows.x[:, :FEATURES]), principal=True)
    training, held_out = masks_of(rows, blocks, options.seed)[0]
    known = np.isfinite(rows.y.sum(axis=1))
    roles = [known, known & training, known & held_out]
    dual, scores = _least_squares(projection, _targets(labels, rows, known), *roles)
    if not dual.size:
        return projection
    # The new axes are orthogonal to the old. One turn makes all the scores uncorrelated again.
    unit = inverse_root(dual.T @ scores)
    dual, scores = np.hstack([own_dual, dual @ unit]), np.hstack([rows.x, scores @ unit])
    turn = eigen(scores.T @ (scores * rows.share[:, None]))[1]
    note = f"Directions that predict y among the other components join them: {unit.shape[1]}."
    return replace(
        projection,
        principal=replace(rows, x=scores @ turn),
        dual=dual @ turn,
        rank=len(turn),
        notes=(*projection.notes, note),
    )


def _targets(labels: Labels, rows: Block, known: Array) -> Array:
    """The leading combinations of the standardised responses or classes, and 0 without a y."""
    assert labels.y is not None
    y = as_columns(0 if labels.y.levels is None else len(labels.y.levels), rows.y[known])
    y = y - np.average(y, axis=0, weights=rows.w[known])
    left, values, _ = np.linalg.svd(y / np.maximum(y.std(axis=0), 1e-300), full_matrices=False)
    left = left[:, values > 1e-8 * values[0]][:, :_RESPONSES]
    targets = np.zeros((len(rows), left.shape[1]))
    targets[known] = left
    return targets


def _least_squares(
    projection: Projection, y: Array, known: Array, training: Array, held_out: Array
) -> tuple[Array, Array]:
    """Conjugate gradients on the rest of x, stopped where held-out rows say: two passes a step.

    The fit to the training rows runs beside the fit to all. This gives the latter's dual weights
    and scores, for the responses that it helps.
    """
    rows, count = projection.principal, y.shape[1]
    assert rows is not None
    root = np.sqrt(rows.share)[:, None]
    leading = orthonormal(np.hstack([root, root * rows.x]))

    def rest(columns: Array) -> Array:
        return np.asarray(columns - leading @ (leading.T @ columns))

    used = np.repeat(np.column_stack([known, training]), count, axis=1)
    residual = rest(root * np.hstack([y, y]))
    dual, scores, way = np.zeros((3, *residual.shape))
    best_dual, best_scores = np.zeros((2, len(rows), count))
    direction, slope, least = np.zeros(1), np.inf, (residual[held_out, count:] ** 2).sum(axis=0)
    for _ in range(_STEPS):
        pull = root * rest(used * residual)
        gradient = projection.scale[:, None] * projection.cross(pull, rows.row)
        carried = (steepness := (gradient**2).sum(axis=0) + 1e-300) / slope
        direction, way, slope = gradient + carried * direction, pull + carried * way, steepness
        moved = projection.times(projection.scale[:, None] * direction, rows.row)
        change = rest(root * moved)
        step = slope / ((used * change**2).sum(axis=0) + 1e-300)
        dual, scores, residual = dual + step * way, scores + step * moved, residual - step * change
        error = (residual[held_out, count:] ** 2).sum(axis=0)
        if not (better := np.flatnonzero(error < 0.995 * least)).size:
            break
        least[better] = error[better]
        best_dual[:, better], best_scores[:, better] = dual[:, better], scores[:, better]
    helped = best_scores.any(axis=0)
    return best_dual[:, helped], best_scores[:, helped]
