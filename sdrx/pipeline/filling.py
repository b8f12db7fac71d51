"""Learns how to fill the gaps in x, from a table's own rows and never from y.

One pass counts each feature's values and draws some rows, from which the covariance is estimated.
Very many features take two more: a sample of them gives the rows' leading components, and then
each is regressed on those.
"""

from __future__ import annotations

import functools
from dataclasses import replace

import numpy as np

from sdrx.data.census import Census, some_of, survey_rows, survey_tiles
from sdrx.data.codes import refuse_codes
from sdrx.data.filled import FilledTable, with_gaps
from sdrx.data.labels import Labels
from sdrx.data.layout import Layout
from sdrx.data.pieces import Pieces
from sdrx.data.rows import Block
from sdrx.data.table import Table
from sdrx.errors import InputError
from sdrx.numerics import Array
from sdrx.numerics.filling import Factors, Filler, FullCovariance
from sdrx.numerics.incomplete import RowFactors, full_covariance
from sdrx.pipeline.coordinates import rounding_variance
from sdrx.pipeline.options import SAMPLES_PER_FEATURE

#: Every covariance of up to so many features is estimated, and otherwise so many components.
FULL_FEATURES, FACTORS = 256, 32
#: The most rows that the covariance is estimated from, and the most for the components.
FULL_ROWS, FACTOR_ROWS = 2**13, 2**10
#: The most features that are in memory at once.
HELD_FEATURES = 2**11


def filled(labels: Labels, table: Table) -> tuple[Labels, Table]:
    """The labels with the filler and a note, and the table without gaps."""
    table = with_gaps(table)
    by_tiles = table.width > HELD_FEATURES and not table.maps
    size = FULL_ROWS if table.width <= FULL_FEATURES else FACTOR_ROWS
    census, rows, count = (survey_tiles if by_tiles else survey_rows)(table, size)
    if count < 2:
        raise InputError("Fewer than 2 samples are left when those without x are dropped.")
    refuse_codes(labels, table, np.flatnonzero(census.suspect & census.varies), census.suspect_y)
    labels = _without_scarce(labels, census.count, count)
    filler = _learned(_by_means(labels, census), rows, table if by_tiles else None)
    labels = replace(labels, x=replace(labels.x, filler=filler))
    holes = count - census.count[filler.columns]
    if not holes.any():
        return labels, table
    # The indicators of a categorical value are one cell.
    first = (filler.category < 0) | (np.diff(filler.category, prepend=-1) != 0)
    cells, total = int(holes[first].sum()), count * int(first.sum())
    note = f"Cells of x filled from the rest of their sample: {cells} ({cells / total:.1%})."
    wide = not table.maps and table.width > min(table.size, HELD_FEATURES)
    labels = replace(labels, notes=(*labels.notes, note))
    return labels, FilledTable.of(table, filler, by_tiles=wide)


def _without_scarce(labels: Labels, values: Array, rows: int) -> Labels:
    """Weight 0 for features that are mostly gaps, and have too few values to give a slope."""
    scarce = (values > 0) & (values < min(SAMPLES_PER_FEATURE, rows / 2))
    if not scarce.any():
        return labels
    weight = np.where(scarce, 0.0, 1.0 if labels.feature_weight is None else labels.feature_weight)
    note = f"Features left out for having under {SAMPLES_PER_FEATURE} values: {scarce.sum()}."
    return replace(labels, feature_weight=weight, notes=(*labels.notes, note))


def _by_means(labels: Labels, census: Census) -> Filler:
    """The filler that takes the features to be unrelated."""
    columns, earlier = np.flatnonzero(census.count), labels.x.filler
    if earlier is not None:
        # A resample keeps the features of the whole fit, as constants if it lacks them.
        columns = np.union1d(columns, earlier.columns)
    mean, weight = census.mean[columns], census.weight[columns]
    variance = census.squares[columns] / np.where(weight > 0, weight, 1)
    tells = variance > rounding_variance(mean, variance, labels.precision[columns])
    if labels.feature_weight is not None:
        tells &= labels.feature_weight[columns] > 0
    return Filler(
        columns=columns,
        mean=mean,
        unit=1 / np.sqrt(np.where(tells, variance, np.inf)),
        category=_categories(labels.x)[columns],
        distribution=Factors(loadings=np.empty((len(columns), 0)), noise=np.ones(len(columns))),
    )


def _categories(layout: Layout) -> Array:
    found = np.full(layout.size, -1)
    for item, span in layout.spans():
        if item.levels is not None:
            found[span] = span.start + np.arange(item.width) // item.depth
    return found


def _learned(plain: Filler, rows: Block, unread: Table | None) -> Filler:
    """The filler that uses the covariance. The rows hold x, unless it is in an `unread` table."""
    w, used = rows.w * (rows.w.sum() / rows.square_weight), np.flatnonzero(plain.unit)
    if len(used) < 2:
        return plain
    if unread is None:
        x = rows.x[:, plain.columns]
        gaps = np.isnan(x)
        z = plain.standard(x, gaps)
        # A covariance is learned from the rows that have both of its features.
        paired = w @ np.mean(~gaps[:, used], axis=1) ** 2
        if len(plain.columns) <= FULL_FEATURES and paired >= SAMPLES_PER_FEATURE * len(used):
            return _with_covariance(plain, z, gaps, w)
        mean, loadings, noise = _row_factors(z[:, used], gaps[:, used], w).regress(z, gaps)
    else:
        some = plain.columns[used[some_of(used, HELD_FEATURES)]]
        tile = functools.partial(_held_tile, plain, some, len(rows))
        z = unread.reduce_tiles(tile, rows.row, "tiles").assemble(len(some)).T
        found = _row_factors(np.nan_to_num(z), np.isnan(z), w)
        tile = functools.partial(_regress_tile, plain, found)
        pieces = unread.reduce_tiles(tile, rows.row, "columns", 2**19)
        parts = pieces.assemble(len(plain.columns))
        mean, noise, loadings = parts[:, 0], parts[:, 1].copy(), parts[:, 2:]
    factors = Factors(
        loadings=loadings * (plain.unit > 0)[:, None], noise=np.where(plain.unit > 0, noise, 1)
    )
    return replace(plain, mean=plain.in_units(mean), distribution=factors)


def _with_covariance(plain: Filler, z: Array, gaps: Array, w: Array) -> Filler:
    # A feature with too few values for its regression on the others is filled by its mean.
    enough = w @ ~gaps >= 2 * np.count_nonzero(plain.unit)
    used = np.flatnonzero((plain.unit > 0) & enough)
    mean, precision = np.zeros(z.shape[1]), np.eye(z.shape[1])
    mean[used], found = full_covariance(z[:, used], gaps[:, used], w)
    precision[np.ix_(used, used)] = found.precision
    covariance = FullCovariance(precision=precision)
    return replace(plain, mean=plain.in_units(mean), distribution=covariance)


def _row_factors(z: Array, gaps: Array, w: Array) -> RowFactors:
    count = min(FACTORS, min(int(w.sum()), len(z), z.shape[1]) * 2 // 3)
    return RowFactors.of(z, gaps, w, count)


def _held_tile(
    plain: Filler, some: Array, rows: int, x: Array, position: Array, features: Array
) -> Pieces | None:
    """Those of some features that are in a tile, standardised, with NaN in the gaps."""
    own, _ = plain.on_columns(np.where(np.isin(features, some), features, -1))
    if not len(own.columns):
        return None
    placed = np.zeros((len(own.columns), rows))
    placed[:, position] = ((x[:, own.columns] - own.mean) * own.unit).T
    return Pieces.of(np.searchsorted(some, features[own.columns]), placed)


def _regress_tile(
    plain: Filler, factors: RowFactors, x: Array, _: Array, features: Array
) -> Pieces | None:
    own, at = plain.on_columns(features)
    if not len(at):
        return None
    x = x.take(own.columns, axis=1)
    gaps = np.isnan(x)
    mean, loadings, noise = factors.regress(own.standard(x, gaps), gaps)
    return Pieces.of(at, np.column_stack([mean, noise, loadings]))
