"""Aligned arrays, seen as one matrix with a response and weights, read a block at a time."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np

from sdrx import engine
from sdrx.data.categories import encode
from sdrx.errors import InputError
from sdrx.numerics import Array


class CellError(InputError):
    """A bad value at a row and feature number. Whoever holds the labels words it for the user."""

    def __init__(self, problem: str, row: int, feature: int | None, way_out: str) -> None:
        super().__init__(problem, row, feature, way_out)


@dataclass(frozen=True)
class Block:
    """Some rows of the data."""

    #: The predictors, (rows, features).
    x: Array
    #: The responses, (rows, responses). Classes are one column of their numbers from 0.
    y: Array
    #: Positive sample weights, or None if the data has none.
    weight: Array | None
    #: Each row's number in the whole, which does not depend on the chunks.
    row: Array

    def __len__(self) -> int:
        return len(self.row)

    def __getitem__(self, rows: Any) -> Block:
        weight = None if self.weight is None else self.weight[rows]
        return Block(self.x[rows], self.y[rows], weight, self.row[rows])

    @property
    def w(self) -> Array:
        """The sample weights, or ones."""
        return np.ones(len(self.row)) if self.weight is None else self.weight

    @property
    def nbytes(self) -> int:
        return self.x.nbytes + self.y.nbytes + 2 * self.row.nbytes

    @classmethod
    def joined(cls, blocks: Sequence[Block]) -> Block:
        """The rows of all the blocks."""
        if len(blocks) == 1:
            return blocks[0]
        weighted = any(block.weight is not None for block in blocks)
        return cls(
            np.concatenate([block.x for block in blocks]),
            np.concatenate([block.y for block in blocks]),
            np.concatenate([block.w for block in blocks]) if weighted else None,
            np.concatenate([block.row for block in blocks]),
        )


@dataclass(frozen=True)
class Pieces:
    """Partial sums for some of the rows or features. Pieces for the same ones add as they meet."""

    pieces: dict[tuple[int, int, int], tuple[Array, Array]]

    @classmethod
    def of(cls, index: Array, values: Array) -> Pieces:
        return cls({(int(index[0]), int(index[-1]), len(index)): (index, values)})

    def __add__(self, other: Pieces) -> Pieces:
        pieces = dict(self.pieces)
        for key, (index, values) in other.pieces.items():
            pieces[key] = index, (pieces[key][1] + values if key in pieces else values)
        return Pieces(pieces)

    @property
    def nbytes(self) -> int:
        return sum(index.nbytes + values.nbytes for index, values in self.pieces.values())

    def assemble(self, size: int) -> Array:
        """The whole array. The pieces are let go of as it fills."""
        out = np.zeros((size, *next(iter(self.pieces.values()))[1].shape[1:]))
        while self.pieces:
            index, values = self.pieces.popitem()[1]
            out[index] += values
        return out


@dataclass(frozen=True)
class Part:
    """How one variable's cells become columns: as they are, or as an indicator for each level."""

    shape: tuple[int, ...]
    levels: Array | None = None
    who: str = "x"

    @property
    def depth(self) -> int:
        return 1 if self.levels is None else len(self.levels)

    @property
    def width(self) -> int:
        return math.prod(self.shape) * self.depth

    def matrix(self, block: Array, sample_axes: int) -> Array:
        """A block of the variable as (rows, columns)."""
        rows = math.prod(block.shape[:sample_axes])
        if self.levels is None:
            return block.reshape(rows, -1)
        codes = encode(self.levels, self.who, block).reshape(rows, -1, 1)
        indicators: Array = (codes == np.arange(self.depth)).astype(np.float64)
        indicators[np.isnan(codes[..., 0])] = np.nan
        return indicators.reshape(rows, -1)

    def columns(self, window: engine.Window) -> Array:
        """The numbers of the columns that a window of the feature axes gives."""
        return engine.flat_index((*window, slice(0, self.depth)), (*self.shape, self.depth))


def side_by_side(parts: Sequence[Part], blocks: Sequence[Array], sample_axes: int) -> Array:
    """The first blocks, one for each part, as one (rows, columns) matrix."""
    pieces = [part.matrix(block, sample_axes) for part, block in zip(parts, blocks, strict=False)]
    if len(pieces) == 1:
        return pieces[0]
    width = sum(piece.shape[1] for piece in pieces)
    # A table's columns are copied far faster into columns.
    order: Literal["F", "C"] = "F" if width < 4 * len(pieces) else "C"
    out = np.empty((math.prod(blocks[0].shape[:sample_axes]), width), order=order)
    return np.concatenate(pieces, axis=1, out=out) if pieces else out


@dataclass(frozen=True)
class Reader:
    """Turns the engine's raw blocks into a `Block`, leaving out the rows that do not count."""

    shape: tuple[int, ...]
    parts: tuple[Part, ...]
    #: Row numbers to leave out, ascending.
    dropped: Array | None = None
    #: Functions of the row numbers that multiply the weights.
    factors: tuple[Callable[[Array], Array], ...] = ()
    keep_unlabelled: bool = False
    #: Functions applied in turn to the rows of x that are kept.
    maps: tuple[Callable[[Array], Array], ...] = ()

    def __call__(
        self, function: Callable[[Block], Any], blocks: list[Array], window: engine.Window
    ) -> Any:
        axes = len(self.shape)
        row = engine.flat_index(window, self.shape)
        x = side_by_side(self.parts, blocks, axes)
        y, *weights = blocks[len(self.parts) :]
        y = np.asarray(y.reshape(len(row), y.shape[-1]), np.float64)
        weight = np.asarray(weights[0].reshape(len(row)), np.float64) if weights else None
        keep = None
        if weight is not None:
            keep = weight > 0
        for factor in self.factors:
            multiplier = factor(row)
            keep = (multiplier > 0) if keep is None else keep & (multiplier > 0)
            if multiplier.dtype != bool:
                weight = np.asarray(multiplier if weight is None else weight * multiplier, float)
        if self.dropped is not None:
            start, stop = np.searchsorted(self.dropped, [row[0], row[-1] + 1])
            present = ~np.isin(row, self.dropped[start:stop])
            keep = present if keep is None else keep & present
        if not np.isfinite(y).all():
            keep = np.ones(len(row), bool) if keep is None else keep
            if (infinite := keep & np.isinf(y).any(axis=1)).any():
                way_out = "Replace it with NaN to leave the sample out."
                raise CellError("y is infinite", int(row[infinite][0]), None, way_out)
            if not self.keep_unlabelled:
                keep &= ~np.isnan(y).any(axis=1)
        block = Block(x, y, weight, row)
        if keep is not None and not keep.all():
            block = block[keep]
        if not len(block):
            return None
        for step in self.maps:
            block = replace(block, x=step(block.x))
        return function(block)


@dataclass(frozen=True)
class Table:
    """The variables of x, the responses and the weights, all with the sample axes first."""

    reader: Reader
    x: tuple[Any, ...]
    #: With the responses along one last axis, or None.
    y: Any = None
    weight: Any = None

    @classmethod
    def of_block(cls, block: Block) -> Table:
        """A table of in-memory rows, numbered afresh. NaN in y is kept."""
        reader = Reader((len(block),), (Part(block.x.shape[1:]),), keep_unlabelled=True)
        return cls(reader, (block.x,), block.y, block.weight)

    @property
    def size(self) -> int:
        """The number of rows, before any is left out."""
        return math.prod(self.reader.shape)

    @property
    def width(self) -> int:
        return sum(part.width for part in self.reader.parts)

    @property
    def is_lazy(self) -> bool:
        return any(map(engine.is_lazy, (*self.x, self.y, self.weight)))

    def without_x(self) -> Table:
        """The same rows, for passes that need only y and the weights."""
        return replace(self, reader=replace(self.reader, parts=(), maps=()), x=())

    def without_rows(self, rows: Array) -> Table:
        dropped = np.union1d(rows, rows if self.reader.dropped is None else self.reader.dropped)
        return replace(self, reader=replace(self.reader, dropped=dropped))

    def weighted(self, factor: Callable[[Array], Array]) -> Table:
        """Multiply the weights by a function of the row numbers. A boolean one picks a subset."""
        return replace(self, reader=replace(self.reader, factors=(*self.reader.factors, factor)))

    def mapped(self, function: Callable[[Array], Array]) -> Table:
        """The table whose rows of x are a function of the present ones."""
        return replace(self, reader=replace(self.reader, maps=(*self.reader.maps, function)))

    def with_unlabelled(self, keep: bool) -> Table:
        """Keep, or leave out, the rows whose y is NaN."""
        return replace(self, reader=replace(self.reader, keep_unlabelled=keep))

    def reduce(
        self,
        function: Callable[[Block], Any],
        values: int = 2**20,
        spans: Sequence[tuple[int, int]] | None = None,
    ) -> Any:
        """One pass: the sum of `function` over blocks of whole rows, or None if there are none.

        With `spans`, only blocks that meet those ranges of the first sample axis are read.
        """
        y = np.empty((*self.reader.shape, 0)) if self.y is None else self.y
        arrays = [*self.x, y] + ([] if self.weight is None else [self.weight])
        width = self.width + y.shape[-1] + 1
        read = functools.partial(self.reader, function)
        task = engine.Task(read, len(self.reader.shape), "rows", values, width)
        return engine.reduce([engine.Job(task, arrays, spans)])

    def gather(
        self,
        function: Callable[[Block], Block] | None = None,
        spans: Sequence[tuple[int, int]] | None = None,
    ) -> Block | None:
        """All the rows in memory and in order, each block through `function` first."""
        blocks = self.reduce(functools.partial(_listed, function), 2**22, spans)
        if not blocks:
            return None
        block = Block.joined(blocks)
        return block if len(self.reader.shape) == 1 else block[np.argsort(block.row)]

    def reduce_tiles(
        self,
        function: Callable[[Array, Array, Array], Any],
        rows: Array,
        cut: Literal["columns", "tiles"],
        values: int = 2**20,
    ) -> Any:
        """One pass over x: the sum of `function(tile, positions in rows, feature numbers)`."""
        shape, jobs, first = self.reader.shape, [], 0
        for part, array in zip(self.reader.parts, self.x, strict=True):
            read = functools.partial(_read_tile, function, part, first, shape, rows)
            task = engine.Task(read, len(shape), cut, max(1, values // part.depth))
            jobs.append(engine.Job(task, [array]))
            first += part.width
        return engine.reduce(jobs)


def _listed(function: Callable[[Block], Block] | None, block: Block) -> list[Block]:
    return [block if function is None else function(block)]


def _read_tile(
    function: Callable[[Array, Array, Array], Any],
    part: Part,
    first: int,
    shape: tuple[int, ...],
    rows: Array,
    blocks: list[Array],
    window: engine.Window,
) -> Any:
    row = engine.flat_index(window[: len(shape)], shape)
    position = np.minimum(np.searchsorted(rows, row), len(rows) - 1)
    used = rows[position] == row
    if not used.any():
        return None
    x = part.matrix(blocks[0], len(shape))
    columns = first + part.columns(window[len(shape) :])
    return function(x if used.all() else x[used], position[used], columns)
