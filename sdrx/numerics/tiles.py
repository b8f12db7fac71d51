"""The rows of a block as `(x - shift) * root` in float64, in pieces that stay in a core's cache.

Each piece is overwritten by the next. A `check` is shown the raw values as they are read.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from itertools import pairwise
from typing import TypeAlias

import numpy as np

from sdrx.numerics import Array

# Rows are sorted in about so many values at a time, which are then in a core's cache.
_SORTED_VALUES = 2**17

#: Looks at some rows of x, and may raise.
Check: TypeAlias = Callable[[Array], None]
#: Gives the tile of some rows.
Reader: TypeAlias = Callable[[slice | Array], Array]


def by_column(x: Array) -> bool:
    """Whether the values of each column lie together, as in a DataFrame."""
    return bool(abs(x.strides[0]) < abs(x.strides[1]))


def reader(x: Array, shift: Array, root: Array | None, *, check: Check | None, most: int) -> Reader:
    """For up to `most` rows, with few copies. Listed rows are slow if x is `by_column`."""
    shifted = shift.any()
    ready = x.dtype == np.float64 and not shifted and root is None
    buffer = np.empty((min(most, len(x)), x.shape[1]), order="F" if by_column(x) else "C")
    taken = buffer if x.dtype == np.float64 else np.empty(buffer.shape, x.dtype)

    def tile_of(rows: slice | Array) -> Array:
        # `take` would first copy the whole of an array that has gaps.
        if isinstance(rows, slice) or not x.flags.c_contiguous:
            values = x[rows]
        else:
            values = x.take(rows, 0, taken[: len(rows)], "clip")
        if check is not None:
            check(values)
        if ready and values.flags.forc:
            return values
        tile = buffer[: len(values)]
        if values.dtype != np.float64 or not shifted:
            # Converting on its own is quicker than converting within a subtraction.
            tile[...] = values
            values = tile
        if shifted:
            np.subtract(values, shift, out=tile)
        if root is not None:
            tile *= root[rows, None]
        return tile

    return tile_of


def sorted_stripes(
    x: Array,
    shift: Array,
    root: Array | None,
    *,
    check: Check | None,
    most: int,
    key: Array,
    side: Array,
) -> Iterator[tuple[Array, Array]]:
    """For each run of `most` rows, their numbers in the order of `key`, and their values.

    The values have a row for each column of x, and then the rows of `side`.
    """
    (n, p), width = x.shape, x.shape[1] + len(side)
    buffer = np.empty(width * min(most, n))
    for stripe in steps(0, n, most):
        order, columns = np.argsort(key[stripe], kind="stable"), x[stripe].T
        if check is not None:
            check(columns)
        values = buffer[: width * len(order)].reshape(width, -1)
        for some in steps(0, p, max(1, _SORTED_VALUES // len(order))):
            shifted = columns[some].astype(np.float64, copy=False) - shift[some, None]
            shifted.take(order, 1, values[some], "wrap")
        side[:, stripe].take(order, 1, values[p:], "wrap")
        order += stripe.start
        if root is not None:
            values[:p] *= root[order]
        yield order, values


def steps(start: int, stop: int, step: int) -> list[slice]:
    return [slice(first, min(first + step, stop)) for first in range(start, stop, step)]


def runs(ascending: Array) -> Iterator[tuple[int, int]]:
    """Where each run of equal values starts and stops."""
    changes = np.flatnonzero(ascending[1:] != ascending[:-1]) + 1
    return pairwise([0, *changes.tolist(), len(ascending)])
