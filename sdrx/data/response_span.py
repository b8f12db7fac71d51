"""More responses than rows, turned into about as many columns as there are rows.

The columns have the same inner products between rows as the scaled responses. Whatever depends on
those alone comes out exactly the same, and y is read by tiles and never copied.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from sdrx.data.codes import refuse_codes, suspects
from sdrx.data.coords import Coords
from sdrx.data.dependence import WATCHED_RESPONSES
from sdrx.data.labelled import RESPONSE
from sdrx.data.labels import Labels
from sdrx.data.layout import Field, Layout
from sdrx.data.response_components import response_scale
from sdrx.data.rows import Block
from sdrx.data.table import Table, refuse_few_rows
from sdrx.numerics import Array
from sdrx.numerics.extremes import extremes
from sdrx.numerics.linalg import column_products
from sdrx.numerics.series import some_columns

# Each tile adds a matrix of rows by rows, so tiles have many values.
_TILE_VALUES = 2**19


@dataclass(frozen=True, kw_only=True)
class Turned(Layout):
    """The layout of columns that stand for a field. They are weighted and scaled already."""

    #: How many responses they stand for.
    responses: int

    @property
    def is_field(self) -> bool:
        return True


def rows_with_y(table: Table) -> Block:
    """One pass: the numbers and weights of the rows that have a y."""
    blocks = table.without_x().with_unlabelled(False).reduce(_without_y)
    if not blocks or len(rows := table.in_order(blocks)) < 2:
        refuse_few_rows()
    return rows


def reduce_cells(
    labels: Labels, table: Table, row: Array, function: Callable[[Array, Array], Any], values: int
) -> Any:
    """One pass over some rows of y: the sum of `function(tile, its responses' numbers)`."""
    flat = Field(name=None, dims=(RESPONSE,), shape=table.y.shape[-1:])
    grid = Table(shape=table.shape, fields=(flat,), x=(table.y,))
    on_tile = functools.partial(_on_tile, function, _unmasked(labels))
    return grid.reduce_tiles(on_tile, row, "columns", values)


def turned(labels: Labels, table: Table, rows: Block, standardize: bool) -> tuple[Labels, Table]:
    """The same data with the narrower y. It is NaN outside these rows, whose weights scale it."""
    from scipy.linalg.lapack import dpstrf

    size = len(unmasked := _unmasked(labels))
    weight = np.ones(size) if labels.response_weight is None else labels.response_weight
    tile = functools.partial(_gram_tile, rows.share, weight, standardize)
    gram, varying, coded = reduce_cells(
        labels, table, rows.row, tile, max(_TILE_VALUES, table.size**2 // 2)
    )
    refuse_codes(labels, table, (), np.concatenate(coded).tolist())
    upper, order, rank, _ = dpstrf(gram)
    factor = np.triu(upper[:rank]).T[np.argsort(order)]
    # After a reflection, no column is 0 throughout a fold, which would shift the places below.
    factor -= 2 / max(rank, 1) * factor.sum(axis=1, keepdims=True)

    # The responses that would deal the folds and show the blocks stay, with no weight, in the
    # places where those look for them. A constant y keeps its first, to be refused as usual.
    cells = np.sort(np.concatenate(varying)) if rank else np.zeros(1, np.intp)
    cells = np.union1d(cells[:1], _spread(cells))
    places = np.union1d([0], _spread(np.arange(rank + len(cells))))[: len(cells)]
    own = np.isin(np.arange(rank + len(cells)), places, invert=True)
    y = np.full((table.size, len(own)), np.nan)
    y[np.ix_(rows.row, own)] = factor
    watched = np.asarray(table.y[..., unmasked[cells]]).reshape(len(y), -1)
    y[np.ix_(rows.row, places)] = watched[rows.row]
    flat = Field(name=None, dims=(RESPONSE,), shape=own.shape)
    layout = Turned(fields=(flat,), coords=Coords(), responses=size)
    return (
        replace(labels, y=layout, response_weight=1.0 * own),
        replace(table, y=y.reshape(*table.shape, -1), views=()),
    )


def _spread(numbers: Array) -> Array:
    return np.asarray(some_columns(np.stack([numbers, numbers + 1]), WATCHED_RESPONSES)[0])


def _without_y(block: Block) -> list[Block]:
    return [replace(block, y=np.empty((len(block), 0)))]


def _unmasked(labels: Labels) -> Array:
    """Each response's place on the grid of y."""
    assert labels.y is not None
    return np.arange(labels.y.size) if labels.y.kept is None else labels.y.kept


def _on_tile(
    function: Callable[[Array, Array], Any], unmasked: Array, y: Array, _: Array, places: Array
) -> Any:
    cells = np.arange(*np.searchsorted(unmasked, [places[0], places[-1] + 1]))
    if not len(cells):
        return None
    return function(
        y if len(cells) == len(places) else y.take(unmasked[cells] - places[0], 1), cells
    )


def _gram_tile(
    share: Array, weight: Array, standardize: bool, y: Array, cells: Array
) -> tuple[Array, list[Array], list[Array]]:
    """The rows' inner products, the responses that vary, and those that may hold a code."""
    bounds = extremes(y)
    # Any row will do for an origin, since the fit centres the columns.
    tile = np.subtract(y, y[share.argmax()], dtype=np.float64)
    variance = 1.0 * (bounds[0] < bounds[1])
    if standardize:
        tile -= share @ tile
        variance = column_products(share, tile, tile)
    if ((scale := response_scale(variance, weight[cells], standardize)) != 1).any():
        tile *= scale
    return tile @ tile.T, [cells[variance > 0]], [cells[suspects(y, bounds)]]
