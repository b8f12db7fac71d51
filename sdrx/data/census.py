"""One pass over a table with gaps: each feature's count, mean and spread, and some of the rows."""

from __future__ import annotations

import functools
from dataclasses import dataclass, replace

import numpy as np

from sdrx.data.codes import suspects
from sdrx.data.gaps import refuse_infinite
from sdrx.data.pieces import Pieces
from sdrx.data.rows import Block
from sdrx.data.sampling import Draw
from sdrx.data.table import Table, refuse_few_rows
from sdrx.numerics import Array
from sdrx.numerics.hashing import uniform


@dataclass(frozen=True, kw_only=True, eq=False)
class Census:
    """For each feature: the number of its values, their weight, mean and sum of squares."""

    count: Array
    weight: Array
    mean: Array
    squares: Array
    #: The features, and the responses, that may hold an undeclared code for missing.
    suspect: Array
    suspect_y: frozenset[int] = frozenset()

    @classmethod
    @np.errstate(invalid="ignore", over="ignore")
    def of(cls, x: Array, w: Array, row: Array, features: Array) -> Census:
        gaps = np.isnan(x)
        # About a value of its own, a constant has exactly that mean and no variance.
        first = np.nan_to_num(x[gaps.argmin(axis=0), np.arange(x.shape[1])].astype(np.float64))
        centred, weight = np.where(gaps, 0, x - first), w @ ~gaps
        offset = w @ centred / np.where(weight > 0, weight, 1)
        squares = np.maximum(w @ centred**2 - weight * offset**2, 0)
        if not np.isfinite(squares).all():
            refuse_infinite(np.where(gaps, 0, x), row, features)
        return cls(
            count=len(x) - np.count_nonzero(gaps, axis=0),
            weight=weight,
            mean=first + offset,
            squares=squares,
            suspect=np.bincount(suspects(x), minlength=x.shape[1]) > 0,
        )

    def __add__(self, other: Census) -> Census:
        weight, step = self.weight + other.weight, other.mean - self.mean
        share = other.weight / np.where(weight > 0, weight, 1)
        return Census(
            count=self.count + other.count,
            weight=weight,
            mean=self.mean + share * step,
            squares=self.squares + other.squares + self.weight * share * step**2,
            suspect=self.suspect | other.suspect,
            suspect_y=self.suspect_y | other.suspect_y,
        )

    @property
    def varies(self) -> Array:
        return np.asarray(self.squares > 0)


def survey_rows(table: Table, size: int) -> tuple[Census, Block, int]:
    """One pass: the census, up to `size` of the rows that have a value, and how many do."""
    census, draw = table.reduce(functools.partial(_survey_block, size)) or refuse_few_rows()
    return census, draw.block, draw.count


def _survey_block(size: int, block: Block) -> tuple[Census, Draw]:
    census = Census.of(block.x, block.w, block.row, np.arange(block.x.shape[1]))
    census = replace(census, suspect_y=frozenset(suspects(block.y).tolist()))
    block = replace(block, y=block.y[:, :0], given=None)
    blank = np.isnan(block.x).all(axis=1)
    return census, Draw.of(block[~blank] if blank.any() else block, size=size, seed=0)


def survey_tiles(table: Table, size: int) -> tuple[Census, Block, int]:
    """The same for data whose rows cross many chunks. The rows come without x."""
    rows = table.without_x().in_memory()
    tile = functools.partial(_survey_tile, rows.w, rows.row)
    parts, values = table.reduce_tiles(tile, rows.row, "tiles")
    census = Census.of(np.full((1, table.width), np.nan), np.ones(1), rows.row, np.empty(0))
    for key, part in parts.items():
        # Each set of features is in one part, since tiles lie on a grid.
        for name in ("count", "weight", "mean", "squares", "suspect"):
            getattr(census, name)[np.frombuffer(key, np.intp)] = getattr(part, name)
    census = replace(census, suspect_y=frozenset(suspects(rows.y).tolist()))
    rows = rows[values.assemble(len(rows)) > 0]
    return census, rows[some_of(rows.row, size)], len(rows)


def _survey_tile(
    w: Array, row: Array, x: Array, position: Array, features: Array
) -> tuple[dict[bytes, Census], Pieces]:
    census = Census.of(x, w[position], row[position], features)
    values = Pieces.of(position, np.count_nonzero(~np.isnan(x), axis=1))
    return {features.astype(np.intp).tobytes(): census}, values


def some_of(numbers: Array, most: int) -> Array:
    """The ascending positions of up to so many of these rows or features, drawn by number."""
    return np.sort(np.argsort(uniform(numbers, 0))[:most])
