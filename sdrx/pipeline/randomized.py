"""The route for many samples and many features: scores from randomised subspace iteration."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from sdrx.data.labels import Labels
from sdrx.data.projection import Projection
from sdrx.data.table import Block, Table
from sdrx.errors import warn
from sdrx.numerics.linalg import EPS, eigen, orthonormal
from sdrx.pipeline.options import DEFAULT_COMPONENTS, Options
from sdrx.pipeline.wide import describe

OVERSAMPLING = 16
_ITERATIONS = 7
# The relative residual of the leading components that ends the iteration, and one that warns.
_ACCURATE, _DOUBTFUL = 1e-4, 1e-2


def randomized(
    labels: Labels, table: Table, options: Options, ranks: Mapping[bool, int]
) -> tuple[Labels, list[Projection]]:
    """About so many principal scores for each choice of whether to standardise."""
    labels, rows, scaled_by, _ = describe(labels, table, options, list(ranks), with_grams=False)
    pairs = zip(scaled_by, ranks.values(), strict=True)
    return labels, [_iterated(own, floor, rows, rank, options) for (own, floor), rank in pairs]


def _iterated(
    projection: Projection, floor: float, rows: Block, rank: int, options: Options
) -> Projection:
    """Subspace iteration, with the residual of the components that were asked for checked."""
    root, leading = (
        np.sqrt(rows.w / rows.w.sum())[:, None],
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
        notes=(note,),
        details={"range_residual": residual, "range_share": share},
    )
