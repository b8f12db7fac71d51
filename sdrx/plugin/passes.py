"""Passes of a method's own functions over blocks of rows, and over pairs of blocks."""

from __future__ import annotations

import contextvars
import functools
import pickle
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

import numpy as np

from sdrx import engine
from sdrx.data.projection import Projection
from sdrx.data.rows import Block
from sdrx.data.table import Table
from sdrx.numerics import Array

T = TypeVar("T")

# The most rows and values in a block that a method sees.
_BLOCK_ROWS, _BLOCK_VALUES = 2**15, 2**19
_forced_rows = contextvars.ContextVar("forced_rows", default=0)
# The most rows in each of a pair of blocks, so that a matrix of their pairs stays small; and about
# how many values of the first blocks travel with one pass over the second.
_PAIR_ROWS, _CARRIED_VALUES = 2**10, 2**21


@contextmanager
def as_on_a_cluster(rows: int) -> Iterator[None]:
    """Hand methods blocks of at most so many rows, and pickle their functions, for the checks."""
    token = _forced_rows.set(rows)
    try:
        yield
    finally:
        _forced_rows.reset(token)


def in_working_coordinates(
    table: Table, projection: Projection, columns: Array, mean: Array
) -> Table:
    """The table in working coordinates. `columns` are the projection's, with this mean."""
    return table.mapped(to_working(projection, columns, mean))


def to_working(projection: Projection, columns: Array, mean: Array) -> Callable[[Array], Array]:
    """The same, as a function of rows of x."""
    used, unit, rotation = projection.used, projection.unit, projection.rotation
    matrix = None if rotation is None else unit[:, None] * rotation
    return functools.partial(_working, columns[used], mean[used], unit, matrix)


def reduce_blocks(table: Table, function: Callable[[Block], T]) -> T:
    """One pass: the sum of the function of read-only blocks."""
    row_values = table.width + (0 if table.y is None else table.y.shape[-1]) + 1
    values = min(_BLOCK_VALUES, _rows_for(function, _BLOCK_ROWS) * row_values)
    result: T = table.reduce(functools.partial(_on_read_only, function), values)
    return result


def reduce_pairs(table: Table, function: Callable[[Block, Block], T], width: int) -> T:
    """The sum over all pairs of blocks. The rows are carried, a load at a time, past all rows."""
    length, total = table.shape[0], None
    inner = table.size // length
    step = max(1, _CARRIED_VALUES // ((width + 2) * inner))
    size = _rows_for(function, _PAIR_ROWS)
    for start in engine.iterations(range(0, length, step), "load"):
        stop = min(start + step, length)
        # A chunk that meets the span is read whole, so its other rows are left out.
        own = functools.partial(_between, start * inner, stop * inner)
        load = (table.weighted(own) if table.is_lazy else table).gather(spans=[(start, stop)])
        if load is not None:
            pairs = functools.partial(_pairs, function, load, size)
            total = engine.add(total, table.reduce(pairs, size * (table.width + 2)))
    result: T = total  # type: ignore[assignment]
    return result


def _rows_for(function: Callable[..., Any], usual: int) -> int:
    """The most rows in a block."""
    if not _forced_rows.get():
        return usual
    try:
        pickle.dumps(function)
    except (pickle.PicklingError, AttributeError, TypeError) as error:
        raise AssertionError(
            f"{function!r} cannot be sent to a worker: {error}. Use a module's function, or a "
            "functools.partial of one."
        ) from error
    return _forced_rows.get()


def _working(columns: Array, mean: Array, unit: Array, matrix: Array | None, x: Array) -> Array:
    centred = (x if len(columns) == x.shape[1] else x.take(columns, axis=1)) - mean
    return np.asarray(centred * unit if matrix is None else centred @ matrix)


def _on_read_only(function: Callable[[Block], Any], block: Block) -> Any:
    return function(block.read_only())


def _between(start: int, stop: int, row: Array) -> Array:
    return (row >= start) & (row < stop)


def _pairs(function: Callable[[Block, Block], Any], load: Block, size: int, block: Block) -> Any:
    firsts = (load[start : start + size].read_only() for start in range(0, len(load), size))
    return functools.reduce(engine.add, (function(a, block.read_only()) for a in firsts))
