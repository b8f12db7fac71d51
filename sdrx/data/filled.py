"""A table whose gaps are filled as it is read, by rows or by tiles."""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import dataclass, fields, replace
from typing import Any, Literal

import numpy as np

from sdrx.data.pieces import Pieces
from sdrx.data.rows import Block
from sdrx.data.table import Table
from sdrx.numerics import Array
from sdrx.numerics.filling import Factors, Filler


@dataclass(frozen=True, kw_only=True, eq=False)
class FilledTable(Table):
    """The filler is among the `maps`. A tile lacks the rest of its rows, so it needs `known`."""

    filler: Filler
    #: For reading by tiles: the rows, with their factors as x and their count of values as y.
    known: Block | None = None

    @classmethod
    def of(cls, table: Table, filler: Filler, *, by_tiles: bool) -> FilledTable:
        """With `by_tiles`, one pass finds the factors of every row."""
        known = None
        if by_tiles and isinstance(filler.distribution, Factors):
            known = table.without_x().in_memory()
            found = table.reduce_tiles(functools.partial(_evidence, filler), known.row, "tiles")
            evidence, values = (pieces.assemble(len(known)) for pieces in found)
            factors = Factors.factors_from(evidence)
            known = Block(factors, values[:, None], None, known.row)
        return cls(**_parts(table.mapped(filler)), filler=filler, known=known)

    def reduce_tiles(
        self,
        function: Callable[[Array, Array, Array], Any],
        rows: Array,
        cut: Literal["columns", "tiles"],
        values: int = 2**20,
    ) -> Any:
        if self.known is not None:
            own = self.known[np.searchsorted(self.known.row, rows)]
            tile = functools.partial(_filled_tile, function, self.filler, own)
            return super().reduce_tiles(tile, rows, cut, values)
        table = replace(self, maps=self.maps[: self.maps.index(self.filler) + 1]).only(rows)
        tile = functools.partial(_as_tile, function, rows)
        if cut == "tiles":
            return table.reduce(tile, values)
        block = table.gather()
        return block and tile(block)


def with_gaps(table: Table) -> Table:
    """The table as it was before it was filled. Columns that were derived since have no gaps."""
    if not isinstance(table, FilledTable) or table.maps[-1:] != (table.filler,):
        return table
    return Table(**_parts(replace(table, maps=table.maps[:-1])))


def _parts(table: Table) -> dict[str, Any]:
    return {field.name: getattr(table, field.name) for field in fields(Table)}


def _evidence(filler: Filler, x: Array, position: Array, features: Array) -> tuple[Pieces, Pieces]:
    """What a tile says of its rows' factors, and how many values each row has in it."""
    own, _ = filler.on_columns(features)
    assert isinstance(own.distribution, Factors)
    x = x.take(own.columns, axis=1)
    gaps = np.isnan(x)
    evidence = own.distribution.evidence(own.standard(x, gaps), gaps)
    return Pieces.of(position, evidence), Pieces.of(position, (~gaps).sum(axis=1))


def _filled_tile(
    function: Callable[[Array, Array, Array], Any],
    filler: Filler,
    known: Block,
    x: Array,
    position: Array,
    features: Array,
) -> Any:
    own, _ = filler.on_columns(features)
    assert isinstance(own.distribution, Factors)
    if (gaps := np.isnan(x)).any():
        expected = np.full(x.shape, np.nan)
        expected[:, own.columns] = own.in_units(known.x[position] @ own.distribution.loadings.T)
        expected[known.y[position, 0] == 0] = np.nan
        x = np.where(gaps, expected, x)
    return function(x, position, features)


def _as_tile(function: Callable[[Array, Array, Array], Any], rows: Array, block: Block) -> Any:
    return function(block.x, np.searchsorted(rows, block.row), np.arange(block.x.shape[1]))
