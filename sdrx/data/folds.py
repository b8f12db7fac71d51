"""Assigns rows to cross-validation folds."""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from sdrx.data.distribution import Distribution
from sdrx.data.response import Response
from sdrx.data.samples import Clock
from sdrx.data.table import Block, Table
from sdrx.numerics import Array
from sdrx.numerics.hashing import content_keys, uniform


def time_folds(table: Table, clock: Clock, count: int) -> Callable[[Array], Array]:
    """A function of the row numbers: contiguous spans of time with equal weight."""
    edges = Distribution(table.without_x(), functools.partial(_as_time, clock)).edges(count)
    return functools.partial(_by_time, clock, edges)


def order_free_folds(
    table: Table, response: Response, clock: Clock | None, count: int
) -> Callable[[Block], Array]:
    """Folds that do not depend on the order of the rows, and keep repeats of a row together.

    A time series is cut into contiguous spans. Otherwise rows are dealt out in the order of y,
    or, where y has large ties, by a hash of x.
    """
    if clock is not None:
        return functools.partial(_on_rows, time_folds(table, clock, count))
    for column in range(0 if response.n_classes else response.size):
        edges, repeats = np.unique(response.quantiles(column), return_counts=True)
        if repeats.max() * 4 * count <= repeats.sum():
            return functools.partial(_by_rank, column, edges, count)
    return functools.partial(_by_content, count)


def _as_time(clock: Clock, block: Block) -> Block:
    return replace(block, y=clock(block.row)[:, None].astype(float))


def _by_time(clock: Clock, edges: Array, row: Array) -> Array:
    return np.searchsorted(edges, clock(row))


def _on_rows(function: Callable[[Array], Array], block: Block) -> Array:
    return function(block.row)


def _by_rank(column: int, edges: Array, count: int, block: Block) -> Array:
    y = block.y[:, column]
    order, folds = np.argsort(y), np.empty(len(y), np.min_scalar_type(count))
    ends = np.searchsorted(y[order], edges, "right")
    folds[order] = np.repeat(
        np.arange(len(edges) + 1) % count, np.diff(ends, prepend=0, append=len(y))
    )
    return folds


def _by_content(count: int, block: Block) -> Array:
    return (uniform(content_keys(block.x), 0) * count).astype(np.intp)
