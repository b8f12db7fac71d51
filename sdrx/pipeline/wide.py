"""The routes that never form a p x p matrix: the method runs on principal scores.

With few samples the scores are exact, from the n x n Gram matrix. With many samples and many
features, they come from randomised subspace iteration.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from sdrx.data.align import Data
from sdrx.data.gaps import Gaps, Inspector, read_complete, refuse_infinite
from sdrx.data.scan import refuse_few_rows
from sdrx.data.table import Block, Pieces, Table
from sdrx.errors import warn
from sdrx.numerics import Array
from sdrx.numerics.linalg import eigen, leading_signs, orthonormal
from sdrx.numerics.whitening import EPS, feature_scale, rounding_variance
from sdrx.pipeline.space import check_scale, warn_of_outliers, weights_of_kept
from sdrx.pipeline.tall import dropped_rows_note

OVERSAMPLING = 16
_ITERATIONS = 7
# The relative residual of the leading components that ends the iteration, and one that warns.
_ACCURATE, _DOUBTFUL = 1e-4, 1e-2


@dataclass(frozen=True)
class Columns:
    """The settled rows, and each feature's mean and variance on them. Masked features have NaN."""

    table: Table
    #: The rows' y, weights and numbers.
    rows: Block
    mean: Array
    variance: Array
    kept: Array
    notes: tuple[str, ...]

    @property
    def share(self) -> Array:
        """The sample weights, summing to one."""
        return np.asarray(self.rows.w / self.rows.w.sum())

    def cross(self, columns: Array) -> Array:
        """One pass: (x - mean)' @ columns, for the kept features."""
        function = functools.partial(_cross_tile, self.mean, columns)
        found: Pieces = self.table.reduce_tiles(function, self.rows.row, "tiles", 2**18)
        out = found.assemble(len(self.mean))
        return out if len(self.kept) == len(out) else out[self.kept]

    def times(self, weights: Array) -> Array:
        """One pass: (x - mean) @ weights, which are given for the kept features."""
        function = functools.partial(_times_tile, self.mean, self.kept, weights)
        found: Pieces = self.table.reduce_tiles(function, self.rows.row, "tiles")
        return found.assemble(len(self.rows))


@dataclass(frozen=True)
class Reduction:
    """Principal scores of the scaled features. The axes are `scale * columns.cross(dual)`."""

    columns: Columns
    scale: Array
    scores: Array
    dual: Array
    values: Array
    notes: tuple[str, ...] = ()
    details: dict[str, Any] = field(default_factory=dict)

    @property
    def trace(self) -> float:
        return float(self.columns.variance[self.columns.kept] @ self.scale**2)

    def unreduced(self, centred: Array) -> tuple[Array, Array]:
        """The varying scaled features' variances, and their covariances with centred columns."""
        scale, columns = self.scale[self.scale > 0], self.columns
        cross = columns.cross(centred * columns.share[:, None])[self.scale > 0]
        return columns.variance[columns.kept][self.scale > 0] * scale**2, cross * scale[:, None]


def exact(
    data: Data, table: Table, missing: str, standardize: Sequence[bool]
) -> dict[bool, Reduction]:
    """One pass: the reduction for each way of scaling that is asked for."""
    columns, grams = _describe(data, table, missing, tuple(standardize))
    root = np.sqrt(columns.share)
    note = "There are more features than samples: the fit ran on the exact principal scores."
    reductions, notes = {}, (note,) * (len(columns.kept) > len(root))
    for choice, gram in zip(standardize, grams, strict=True):
        scale, floor = _scale(data, columns, choice)
        values, vectors = eigen(gram * root * root[:, None])
        real = values > max(floor, len(root) * EPS * values[0])
        values, vectors = values[real], vectors[:, real]
        dual = vectors * (leading_signs(vectors) / np.sqrt(values)) * root[:, None]
        reductions[choice] = Reduction(columns, scale, gram @ dual, dual, values, notes)
    return reductions


def describe(data: Data, table: Table, missing: str) -> Columns:
    """Two passes, in whatever chunks the data has."""
    return _describe(data, table, missing, ())[0]


def randomized(
    data: Data, columns: Columns, standardize: bool, rank: int, leading: int, seed: int
) -> Reduction:
    """About `rank` principal components, with the residual of the `leading` ones checked."""
    scale, floor = _scale(data, columns, standardize)
    root = np.sqrt(columns.share)[:, None]
    size = min(rank + OVERSAMPLING, len(root))
    image = np.random.default_rng(seed).standard_normal((len(root), size))
    for _ in range(_ITERATIONS):
        basis = orthonormal(image)
        scores = columns.times(scale[:, None] ** 2 * columns.cross(root * basis))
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
    found = Reduction(columns, scale, scores @ turn, root * basis @ turn, values[:rank])
    share = found.values.sum() / found.trace
    note = (
        f"Randomised route: {len(found.values)} principal components hold {share:.1%} of the "
        f"variance, and the first {top.shape[1]} have a relative residual of {residual:.1e}."
    )
    if residual > _DOUBTFUL:
        warn(f"{note} The spectrum is too flat to tell them from the next. Raise max_rank.")
    return replace(found, notes=(note,), details={"range_residual": residual, "range_share": share})


def _scale(data: Data, columns: Columns, standardize: bool) -> tuple[Array, float]:
    """The kept features' scale, and the eigenvalue that their rounding alone could give."""
    kept = columns.kept
    variance = columns.variance[kept]
    noise = rounding_variance(columns.mean[kept], variance, data.precision[kept])
    weight = weights_of_kept(data.layout, data.feature_weight, kept)
    scale = feature_scale(variance, noise, weight, standardize)
    check_scale(scale)
    return scale, float(noise @ scale**2) / min(len(columns.rows), int(np.count_nonzero(scale)))


def _describe(
    data: Data, table: Table, missing: str, scalings: tuple[bool, ...]
) -> tuple[Columns, tuple[Array, ...]]:
    """The columns' statistics, and a Gram matrix for each of `scalings`."""

    def read(table: Table, inspector: Inspector) -> tuple[tuple[Block, Array, Any], Gaps, int]:
        rows = table.without_x().gather()
        if rows is None or len(rows) < 2:
            refuse_few_rows()
        share, n = rows.w / rows.w.sum(), len(rows)
        if scalings:
            weight = None if data.feature_weight is None else np.nan_to_num(data.feature_weight)
            tile = functools.partial(
                _gram_tile, inspector, rows.row, share, data.precision, weight, scalings
            )
            found, gaps, grams = table.reduce_tiles(
                tile, rows.row, "columns", n * max(n // 2, 2**19 // n)
            )
            return (rows, found.assemble(table.width), grams), gaps, n
        means = functools.partial(_mean_tile, inspector, rows.row, share)
        found, gaps = table.reduce_tiles(means, rows.row, "tiles")
        return (rows, found.assemble(table.width), ()), gaps, n

    (rows, found, grams), table, notes = read_complete(table, missing, read)
    if not scalings:
        tile = functools.partial(_spread_tile, rows.w / rows.w.sum(), found)
        offset, square, fourth = table.reduce_tiles(tile, rows.row, "tiles").assemble(len(found)).T
        variance = square - offset**2
        found = np.stack([found + offset, variance * (variance > 1e-13 * square), fourth], axis=1)
    mean, variance, fourth = found.T
    kept = np.flatnonzero(~np.isnan(mean))
    # The root of the summed fourth powers is close to the largest square where that dominates.
    warn_of_outliers(data, kept, variance[kept], np.sqrt(fourth[kept]), len(rows))
    notes = [*data.notes, *dropped_rows_note(data, table, len(rows)), *notes]
    return Columns(table, rows, mean.copy(), variance.copy(), kept, tuple(notes)), grams


@np.errstate(invalid="ignore", over="ignore")
def _gram_tile(
    inspector: Inspector,
    rows: Array,
    share: Array,
    precision: Array,
    weight: Array | None,
    scalings: tuple[bool, ...],
    x: Array,
    _: Array,
    features: Array,
) -> tuple[Pieces, Gaps, tuple[Array, ...]]:
    complete, gaps = inspector(x, rows, features)
    x, used = (x if complete.all() else x.compress(complete, axis=1)), features[complete]
    tile = x.astype(np.float64)
    tile -= (first := tile[0].copy())
    tile -= (offset := share @ tile)
    squares = tile * tile
    mean, variance = first + offset, share @ squares
    if not np.isfinite(variance).all():
        refuse_infinite(x, rows, used)
    found = np.full((len(features), 3), np.nan)
    found[complete] = np.stack([mean, variance, np.einsum("ij,ij->j", squares, squares)], axis=1)
    noise, grams = rounding_variance(mean, variance, precision[used]), []
    for choice in scalings:
        scale = feature_scale(variance, noise, None if weight is None else weight[used], choice)
        scaled = tile if (scale == 1).all() else np.multiply(tile, scale, out=squares)
        grams.append(scaled @ scaled.T)
    return Pieces.of(features, found), gaps, tuple(grams)


@np.errstate(invalid="ignore", over="ignore")
def _mean_tile(
    inspector: Inspector, rows: Array, share: Array, x: Array, position: Array, features: Array
) -> tuple[Pieces, Gaps]:
    complete, gaps = inspector(x, rows[position], features)
    sums = share[position] @ x
    if not np.isfinite(sums[complete]).all():
        refuse_infinite(x[:, complete], rows[position], features[complete])
    return Pieces.of(features, np.where(complete, sums, np.nan)), gaps


def _spread_tile(share: Array, mean: Array, x: Array, position: Array, features: Array) -> Pieces:
    tile = x - mean[features]
    squares, share = tile * tile, share[position]
    sums = [share @ tile, share @ squares, np.einsum("ij,ij->j", squares, squares)]
    return Pieces.of(features, np.stack(sums, axis=1))


def _cross_tile(mean: Array, columns: Array, x: Array, position: Array, features: Array) -> Pieces:
    tile = x.astype(np.float64)
    tile -= mean[features]
    return Pieces.of(features, tile.T @ columns[position])


def _times_tile(
    mean: Array, kept: Array, weights: Array, x: Array, position: Array, features: Array
) -> Pieces:
    used = ~np.isnan(mean[features])
    tile = (x if used.all() else x.compress(used, axis=1)) - mean[features[used]]
    return Pieces.of(position, tile @ weights[np.searchsorted(kept, features[used])])
