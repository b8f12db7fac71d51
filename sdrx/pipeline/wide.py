"""The route for few samples: the method runs on exact principal scores, from the Gram matrix."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from sdrx.data.codes import refuse_codes, suspects
from sdrx.data.gaps import Gaps, Inspect, read_complete, refuse_infinite
from sdrx.data.labels import Labels, whole_precision
from sdrx.data.pieces import Pieces
from sdrx.data.projection import Projection
from sdrx.data.rows import Block
from sdrx.data.table import Table, refuse_few_rows
from sdrx.numerics import Array
from sdrx.numerics.cross_moments import centred
from sdrx.numerics.linalg import EPS, column_products, eigen, leading_signs
from sdrx.pipeline.coordinates import feature_scale, rounding_variance, scaled
from sdrx.pipeline.options import Options
from sdrx.pipeline.tall import noted


def exact(
    labels: Labels, table: Table, options: Options, scalings: Sequence[bool]
) -> tuple[Labels, list[Projection]]:
    """One pass: the principal scores for each choice of whether to standardise."""
    labels, rows, scaled_by, grams = describe(labels, table, options, scalings, with_grams=True)
    root, found = np.sqrt(rows.share), []
    note = "There are more features than samples: the fit ran on the exact principal scores."
    for (projection, floor), gram in zip(scaled_by, grams, strict=True):
        values, vectors = eigen(gram * root * root[:, None])
        real = values > max(floor, len(root) * EPS * values[0])
        values, vectors = values[real], vectors[:, real]
        dual = vectors * (leading_signs(vectors) / np.sqrt(values)) * root[:, None]
        notes = (note,) * (len(projection.kept) > len(root))
        scores = replace(rows, x=gram @ dual)
        found.append(
            replace(projection, principal=scores, dual=dual, rank=len(values), notes=notes)
        )
    return labels, found


def describe(
    labels: Labels, table: Table, options: Options, scalings: Sequence[bool], with_grams: bool
) -> tuple[Labels, Block, list[tuple[Projection, float]], tuple[Array, ...]]:
    """The labels with notes, and the rows that are left, without x.

    Each scaling then has its projection with the eigenvalue that rounding alone could give, and
    perhaps its Gram matrix. Those take one pass. Without them it is two, in any chunks.
    """

    def read(table: Table, inspect: Inspect) -> tuple[tuple[Block, Array, Any], Gaps | None, int]:
        rows = table.without_x().gather()
        if rows is None or len(rows) < 2:
            refuse_few_rows()
        share, n = rows.share, len(rows)
        if with_grams:
            weight = None if labels.feature_weight is None else np.nan_to_num(labels.feature_weight)
            tile = functools.partial(
                _gram_tile,
                inspect,
                rows.row,
                share,
                labels.precision,
                labels.step,
                weight,
                scalings,
            )
            found, gaps, grams = table.reduce_tiles(
                tile, rows.row, "columns", n * max(n // 2, 2**19 // n)
            )
            return (rows, found.assemble(table.width), grams), gaps, n
        means = functools.partial(_mean_tile, inspect, rows.row, share)
        found, gaps = table.reduce_tiles(means, rows.row, "tiles")
        return (rows, found.assemble(table.width), ()), gaps, n

    (rows, found, grams), table, notes = read_complete(table, options.missing, read)
    if not with_grams:
        tile = functools.partial(_spread_tile, rows.share, found)
        offset, square, suspect = table.reduce_tiles(tile, rows.row, "tiles").assemble(len(found)).T
        variance = square - offset**2
        found = np.stack([found + offset, variance * (variance > 1e-13 * square), suspect], axis=1)
    kept = np.flatnonzero(~np.isnan(found[:, 0]))
    mean, variance, suspect = (column[kept] for column in found.T)
    refuse_codes(labels, table, kept[(suspect > 0) & (variance > 0)], suspects(rows.y))
    packed = np.zeros(len(kept), bool) if labels.step is None else labels.step[kept] > 0
    labels = labels.with_rounding(kept, mean, variance)
    scaled_by = []
    for standardize in scalings:
        own, noise = scaled(labels, table, kept, mean, variance, standardize)
        noise = noise * own.scale**2
        # A packed feature of little variance may have a component of rounding to itself.
        floor = max(noise.sum() / min(len(rows), own.size), noise.max(where=packed, initial=0))
        scaled_by.append((own, float(floor)))
    return noted(labels, table, len(rows), notes), rows, scaled_by, grams


@np.errstate(invalid="ignore", over="ignore")
def _gram_tile(
    inspect: Inspect,
    rows: Array,
    share: Array,
    precision: Array,
    step: Array | None,
    weight: Array | None,
    scalings: Sequence[bool],
    x: Array,
    _: Array,
    features: Array,
) -> tuple[Pieces, Gaps | None, tuple[Array, ...]]:
    complete, gaps = np.ones(len(features), bool), None
    # A mask shows in the first row, and any other gap in the moments.
    moments = None if np.isnan(x[0]).any() else _centred_with_moments(x, share)
    if moments is None:
        complete, gaps = inspect(x, rows, features)
        x = x.compress(complete, axis=1)
        if (moments := _centred_with_moments(x, share)) is None:
            refuse_infinite(x, rows, features[complete])
    (tile, mean, variance), used = moments, features[complete]
    found = np.full((len(features), 3), np.nan)
    found[complete] = np.stack([mean, variance, _suspect(x)], axis=1)
    precision = whole_precision(precision[used], 0 if step is None else step[used], mean, variance)
    noise, grams = rounding_variance(mean, variance, precision), []
    for choice in scalings:
        scale = feature_scale(variance, noise, None if weight is None else weight[used], choice)
        spare = tile if len(scalings) == 1 else None
        own = tile if (scale == 1).all() else np.multiply(tile, scale, out=spare)
        grams.append(own @ own.T)
    return Pieces.of(features, found), gaps, tuple(grams)


def _centred_with_moments(x: Array, share: Array) -> tuple[Array, Array, Array] | None:
    """A centred copy, and its columns' means and variances. None if those are not finite."""
    tile, mean = centred(x, share)
    variance = column_products(share, tile, tile)
    return (tile, mean, variance) if np.isfinite(variance).all() else None


@np.errstate(invalid="ignore", over="ignore")
def _mean_tile(
    inspect: Inspect, rows: Array, share: Array, x: Array, position: Array, features: Array
) -> tuple[Pieces, Gaps | None]:
    complete, gaps = inspect(x, rows[position], features)
    sums = share[position] @ x
    if not np.isfinite(sums[complete]).all():
        refuse_infinite(x[:, complete], rows[position], features[complete])
    return Pieces.of(features, np.where(complete, sums, np.nan)), gaps


def _spread_tile(share: Array, mean: Array, x: Array, position: Array, features: Array) -> Pieces:
    tile = x - mean[features]
    squares, share = tile * tile, share[position]
    sums = [share @ tile, share @ squares, _suspect(x)]
    return Pieces.of(features, np.stack(sums, axis=1))


def _suspect(x: Array) -> Array:
    """1 for each column that may hold an undeclared code for missing, and 0 for the rest."""
    return np.bincount(suspects(x), minlength=x.shape[1])
