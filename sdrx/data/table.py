"""Aligned arrays, seen as one matrix with a response and weights, read a block at a time."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, NoReturn, Protocol, TypeAlias

import numpy as np

from sdrx import engine
from sdrx.data.labelled import FEATURE
from sdrx.data.layout import Field
from sdrx.data.rows import Block
from sdrx.errors import InputError
from sdrx.numerics import Array


class CellError(InputError):
    """A bad value at a row and feature number. Whoever holds the labels words it for the user."""

    def __init__(self, problem: str, row: int, feature: int | None, way_out: str) -> None:
        super().__init__(problem, row, feature, way_out)


def refuse_few_rows() -> NoReturn:
    raise InputError("Fewer than 2 samples have a response and a positive weight. A fit needs 2.")


def side_by_side(fields: Sequence[Field], blocks: Sequence[Array], sample_axes: int) -> Array:
    """The first blocks, one for each field, as one (rows, columns) matrix."""
    pieces = [item.matrix(block, sample_axes) for item, block in zip(fields, blocks, strict=False)]
    if len(pieces) == 1:
        return pieces[0]
    width = sum(piece.shape[1] for piece in pieces)
    # A table's columns are copied far faster into columns.
    order: Literal["F", "C"] = "F" if width < 4 * len(pieces) else "C"
    out = np.empty((math.prod(blocks[0].shape[:sample_axes]), width), order=order)
    return np.concatenate(pieces, axis=1, out=out) if pieces else out


#: Functions of the row numbers that multiply the weights.
RowWeights: TypeAlias = tuple[Callable[[Array], Array], ...]


class History(Protocol):
    """Gives x and y of every row, after steps learned from the rows that some factors pick."""

    @property
    def original_y(self) -> Any: ...

    def x_under(self, factors: RowWeights) -> tuple[Any, ...]: ...

    def y_under(self, factors: RowWeights) -> Any: ...

    @property
    def steps_every_column(self) -> bool: ...

    def relearned(self, rows: Block, train: Array) -> Block: ...


@dataclass(frozen=True, kw_only=True, eq=False)
class Table:
    """Some rows and their weights: arrays with the sample axes first, and which rows count."""

    shape: tuple[int, ...]
    #: The variables of x, and an array for each.
    fields: tuple[Field, ...]
    x: tuple[Any, ...]
    #: With the responses along one last axis, or None.
    y: Any = None
    weight: Any = None
    repeats: Any = None
    #: The side variables, and an array for each.
    given_fields: tuple[Field, ...] = ()
    given: tuple[Any, ...] = ()
    #: For a copy in memory of some rows, the numbers that they have among all the samples.
    numbers: Array | None = None
    #: Row numbers to leave out, ascending.
    dropped: Array | None = None
    factors: RowWeights = ()
    keep_unlabelled: bool = False
    #: Functions applied in turn to the rows of x that are kept.
    #: None stands for putting the side variables after the columns.
    maps: tuple[Callable[[Array], Array] | None, ...] = ()
    #: Functions of a block that each give another y in turn.
    views: tuple[Callable[[Block], Array], ...] = ()
    mapped_width: int | None = None
    #: The data before any time steps that learn from the rows.
    history: History | None = None

    @classmethod
    def of_block(cls, block: Block) -> Table:
        """A table of rows in memory, which keep their numbers. NaN in y is kept."""
        weight, repeats = block.weight, block.repeats
        given = () if block.given is None else (block.given,)
        return cls(
            shape=(len(block),),
            fields=(_plain_field(block.x),),
            x=(block.x,),
            y=block.y,
            weight=weight if weight is None or repeats is None else weight / repeats,
            repeats=repeats,
            given_fields=tuple(map(_plain_field, given)),
            given=given,
            numbers=block.row,
            keep_unlabelled=True,
        )

    @property
    def size(self) -> int:
        """The number of rows, before any is left out."""
        return math.prod(self.shape)

    @property
    def width(self) -> int:
        return self.mapped_width or sum(item.width for item in self.fields)

    @property
    def is_lazy(self) -> bool:
        return any(map(engine.is_lazy, (*self.x, *self.given, self.y, self.weight, self.repeats)))

    def without_x(self) -> Table:
        """The same rows, for passes that need only y and the weights."""
        return replace(self, fields=(), x=(), maps=(), mapped_width=None)

    def without_rows(self, rows: Array) -> Table:
        return replace(
            self, dropped=np.union1d(rows, rows if self.dropped is None else self.dropped)
        )

    def weighted(self, factor: Callable[[Array], Array]) -> Table:
        """Multiply the weights by a function of the row numbers. A boolean one picks a subset."""
        return replace(self, factors=(*self.factors, factor))

    def only(self, row: Array) -> Table:
        """The rows that have these numbers."""
        return self.weighted(functools.partial(np.isin, test_elements=row))

    def learned_on(self, factor: Callable[[Array], Array]) -> Table:
        """All the rows, after time steps that have seen only those which `factor` picks."""
        if self.history is None:
            return self
        factors = (*self.factors, factor)
        x = self.history.x_under(factors) if self.x else ()
        return replace(self, x=x, y=self.history.y_under(factors))

    def mapped(self, function: Callable[[Array], Array], width: int | None = None) -> Table:
        """The table whose rows of x are a function of the present ones.

        Given their `width`, it can be fitted as data in its own right.
        """
        return replace(self, maps=(*self.maps, function), mapped_width=width or self.mapped_width)

    def beside_given(self) -> Table:
        """The table whose next map takes the rows of x followed by the side variables."""
        return replace(self, maps=(*self.maps, None))

    def viewed(self, function: Callable[[Block], Array]) -> Table:
        """The table whose y is a function of the present one and the side variables."""
        return replace(self, views=(*self.views, function))

    def with_unlabelled(self, keep: bool) -> Table:
        """Keep, or leave out, the rows whose y is NaN."""
        return self if keep == self.keep_unlabelled else replace(self, keep_unlabelled=keep)

    def reduce(
        self,
        function: Callable[[Block], Any],
        values: int = 2**20,
        spans: Sequence[tuple[int, int]] | None = None,
    ) -> Any:
        """One pass: the sum of `function` over blocks of whole rows, or None if there are none.

        With `spans`, only blocks that meet those ranges of the first sample axis are read.
        """
        y = np.empty((*self.shape, 0)) if self.y is None else self.y
        counts = {"weight": self.weight, "repeats": self.repeats}
        counts = {name: array for name, array in counts.items() if array is not None}
        task = engine.Task(
            function=functools.partial(self._reader()._read, function, tuple(counts)),
            sample_axes=len(self.shape),
            values=values,
            width=self.width + y.shape[-1] + 1,
            spans=spans,
        )
        return engine.reduce([(task, [*self.x, *self.given, y, *counts.values()])])

    def gather(
        self,
        function: Callable[[Block], Block] | None = None,
        spans: Sequence[tuple[int, int]] | None = None,
    ) -> Block | None:
        """All the rows in memory and in order, each block through `function` first."""
        blocks = self.reduce(functools.partial(_listed, function), 2**22, spans)
        return self.in_order(blocks) if blocks else None

    def in_memory(self, function: Callable[[Block], Block] | None = None) -> Block:
        """As `gather`, for a table that must have rows."""
        rows = self.gather(function)
        return refuse_few_rows() if rows is None else rows

    def in_order(self, blocks: Sequence[Block]) -> Block:
        """The blocks of a pass as one, in the order of the table."""
        block = Block.joined(blocks)
        return block if len(self.shape) == 1 else block[np.argsort(block.row)]

    def reduce_tiles(
        self,
        function: Callable[[Array, Array, Array], Any],
        rows: Array,
        cut: Literal["columns", "tiles"],
        values: int = 2**20,
    ) -> Any:
        """One pass over x: the sum of `function(tile, positions in rows, feature numbers)`."""
        jobs, first, reader = [], 0, replace(self._reader(), fields=())
        for run in _runs(self.fields, values // self.size):
            items = self.fields[run]
            task = engine.Task(
                function=functools.partial(reader._read_tile, function, items, first, rows),
                sample_axes=len(self.shape),
                cut=cut,
                values=max(1, values // sum(item.depth for item in items)),
            )
            jobs.append((task, self.x[run]))
            first += sum(item.width for item in items)
        return engine.reduce(jobs)

    def _reader(self) -> Table:
        """The table to put in a task. One that may go to a worker leaves its arrays behind."""
        if not self.is_lazy:
            return self
        return replace(self, x=(), y=None, weight=None, repeats=None, given=(), history=None)

    def _row_numbers(self, window: engine.Window) -> Array:
        if self.numbers is not None:
            return self.numbers[window[0]]
        return engine.flat_index(window[: len(self.shape)], self.shape)

    def _read(
        self,
        function: Callable[[Block], Any],
        count_names: Sequence[str],
        blocks: list[Array],
        window: engine.Window,
    ) -> Any:
        """The function of the engine's raw blocks, less the rows that do not count."""
        axes, row = len(self.shape), self._row_numbers(window)
        x, rest = side_by_side(self.fields, blocks, axes), blocks[len(self.fields) :]
        given = side_by_side(self.given_fields, rest, axes) if self.given_fields else None
        y, *counts = (
            np.asarray(block, np.float64).reshape(len(row), block.size // len(row))
            for block in rest[len(self.given_fields) :]
        )
        repeats = counts[-1][:, 0] if "repeats" in count_names else None
        multipliers = [count[:, 0] for count in counts] + [f(row) for f in self.factors]
        tests: list[Any] = [multiplier > 0 for multiplier in multipliers]
        weights = [multiplier for multiplier in multipliers if multiplier.dtype != bool]
        weight = np.asarray(functools.reduce(np.multiply, weights), float) if weights else None
        if self.dropped is not None:
            start, stop = np.searchsorted(self.dropped, [row.min(), row.max() + 1])
            tests.append(~np.isin(row, self.dropped[start:stop]))
        if given is not None:
            tests.append(np.isfinite(given).all(axis=1))
        for view in self.views:
            y = view(Block(x, y, weight, row, repeats, given))
        if not np.isfinite(y).all():
            if (infinite := np.all([*tests, np.isinf(y).any(axis=1)], axis=0)).any():
                way_out = "Replace it with NaN to leave the sample out."
                raise CellError("y is infinite", int(row[infinite][0]), None, way_out)
            if not self.keep_unlabelled:
                tests.append(~np.isnan(y).any(axis=1))
        block = Block(x, y, weight, row, repeats, given)
        if tests and not (keep := functools.reduce(np.logical_and, tests)).all():
            block = block[keep]
        if not len(block):
            return None
        for step in self.maps:
            beside: Any = (block.x, block.given)
            block = replace(block, x=np.hstack(beside) if step is None else step(block.x))
        return function(block)

    def _read_tile(
        self,
        function: Callable[[Array, Array, Array], Any],
        items: Sequence[Field],
        first: int,
        rows: Array,
        blocks: list[Array],
        window: engine.Window,
    ) -> Any:
        row = self._row_numbers(window)
        position = np.minimum(np.searchsorted(rows, row), len(rows) - 1)
        used = rows[position] == row
        if not used.any():
            return None
        x = side_by_side(items, blocks, len(self.shape))
        own = np.arange(x.shape[1]) if items[1:] else items[0].columns(window[len(self.shape) :])
        columns = first + own
        return function(x if used.all() else x[used], position[used], columns)


def required(table: Table | None) -> Table:
    """The table, for work that statistics cannot do."""
    if table is None:
        raise InputError(
            "This needs the rows of the data, or a statistic that was not gathered. Name the "
            "method, with the same options, in sdrx.moments(methods=...), or fit on x and y."
        )
    return table


def _runs(fields: Sequence[Field], most: int) -> list[slice]:
    """Each field alone; but neighbours with one cell each go together, up to `most` columns."""
    starts, room = [], 0
    for i, item in enumerate(fields):
        if item.dims or item.width > room:
            starts.append(i)
            room = 0 if item.dims else most
        room -= item.width
    return [slice(*ends) for ends in itertools.pairwise([*starts, len(fields)])]


def _plain_field(matrix: Array) -> Field:
    return Field(name=None, dims=(FEATURE,), shape=matrix.shape[1:])


def _listed(function: Callable[[Block], Block] | None, block: Block) -> list[Block]:
    return [block if function is None else function(block)]
