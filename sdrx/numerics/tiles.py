"""The rows of a block as shifted, weighted float64, in pieces that stay in a core's cache."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import TypeAlias

import numpy as np

from sdrx.numerics import Array

# Rows are sorted in about so many values at a time, which are then in a core's cache.
_SORTED_VALUES = 2**17

#: Looks at some rows of x, and may raise.
Check: TypeAlias = Callable[[Array], None]


@dataclass(frozen=True, kw_only=True)
class Tiles:
    """Gives `(x - shift) * root` with as few copies as its form allows.

    Each piece is overwritten by the next. `check` is shown the raw values as they are read.
    """

    x: Array
    shift: Array
    root: Array | None
    check: Check | None

    @property
    def by_column(self) -> bool:
        """Whether the values of each column lie together, as in a DataFrame."""
        return bool(abs(self.x.strides[0]) < abs(self.x.strides[1]))

    def reader(self, most: int) -> Callable[[slice | Array], Array]:
        """A function of up to `most` rows. Listed rows are slow to gather if x is `by_column`."""
        x, shift, root, check = self.x, self.shift, self.root, self.check
        shifted = shift.any()
        ready = x.dtype == np.float64 and not shifted and root is None
        buffer = np.empty((most, x.shape[1]), order="F" if self.by_column else "C")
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

    def sorted_stripes(self, key: Array, side: Array, most: int) -> Iterator[tuple[Array, Array]]:
        """For each run of `most` rows, their numbers in the order of `key`, and their values.

        The values have a row for each column of x, and then the rows of `side`.
        """
        (n, p), width = self.x.shape, self.x.shape[1] + len(side)
        buffer = np.empty(width * most)
        for stripe in steps(0, n, most):
            order, columns = np.argsort(key[stripe], kind="stable"), self.x[stripe].T
            if self.check is not None:
                self.check(columns)
            values = buffer[: width * len(order)].reshape(width, -1)
            for some in steps(0, p, max(1, _SORTED_VALUES // len(order))):
                shifted = columns[some].astype(np.float64, copy=False) - self.shift[some, None]
                shifted.take(order, 1, values[some], "wrap")
            side[:, stripe].take(order, 1, values[p:], "wrap")
            order += stripe.start
            if self.root is not None:
                values[:p] *= self.root[order]
            yield order, values


def steps(start: int, stop: int, step: int) -> list[slice]:
    return [slice(first, min(first + step, stop)) for first in range(start, stop, step)]


def runs(ascending: Array) -> Iterator[tuple[int, int]]:
    """Where each run of equal values starts and stops."""
    changes = np.flatnonzero(ascending[1:] != ascending[:-1]) + 1
    return pairwise([0, *changes.tolist(), len(ascending)])
