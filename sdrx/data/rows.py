"""Rows of the data in memory, as a pass hands them to a method."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from sdrx.numerics import Array


@dataclass(frozen=True)
class Block:
    """Some rows of the data.

    Attributes
    ----------
    x
        The predictors, (rows, features).
    y
        The responses, (rows, responses). Classes are one column of their numbers from 0.
    weight
        Positive sample weights times the repeats, or None if the data has neither.
    row
        Each row's number among the samples. It is the same in any chunking, fold or resample.
    repeats
        How many independent rows each stands for, or None for one.
    given
        The side variables, (rows, columns), with an indicator for each level; or None.
    """

    x: Array
    y: Array
    weight: Array | None
    row: Array
    repeats: Array | None = None
    given: Array | None = None

    def __len__(self) -> int:
        return len(self.row)

    def __getitem__(self, rows: Any) -> Block:
        if isinstance(rows, np.ndarray) and rows.dtype == bool:
            rows = np.flatnonzero(rows)
        return Block(*(None if part is None else _rows_of(part, rows) for part in self._parts))  # type: ignore[arg-type]

    def __add__(self, other: Block) -> Block:
        return Block.joined([self, other])

    @property
    def _parts(self) -> tuple[Array | None, ...]:
        return self.x, self.y, self.weight, self.row, self.repeats, self.given

    @property
    def w(self) -> Array:
        """The weights, or ones."""
        return np.ones(len(self.row)) if self.weight is None else self.weight

    @property
    def share(self) -> Array:
        """Each row's share of the block's weight."""
        return np.asarray((w := self.w) / w.sum())

    @property
    def has_y(self) -> Array:
        """A mask of the rows whose y has no NaN."""
        return np.asarray(~np.isnan(self.y).any(axis=1))

    def labelled(self) -> Block:
        """The rows that have a y."""
        return self[self.has_y] if np.isnan(self.y).any() else self

    @property
    def square_weight(self) -> float:
        """The sum of the squared weights, with each repeat as a row of its own."""
        if self.weight is None:
            return float(len(self))
        each = self.weight if self.repeats is None else self.weight / self.repeats
        return float(each @ self.weight)

    @property
    def nbytes(self) -> int:
        return sum(part.nbytes for part in self._parts if part is not None)

    def read_only(self) -> Block:
        """The same rows, as views that cannot be written to."""
        return Block(*(None if part is None else read_only(part) for part in self._parts))  # type: ignore[arg-type]

    @classmethod
    def joined(cls, blocks: Sequence[Block]) -> Block:
        """The rows of all the blocks."""
        if len(blocks) == 1:
            return blocks[0]
        columns: Any = zip(*(block._parts for block in blocks), strict=True)
        return cls(*(None if parts[0] is None else np.concatenate(parts) for parts in columns))  # type: ignore[arg-type]


def _rows_of(array: Array, rows: Any) -> Array:
    # `take` is quicker, but would first copy the whole of an array in another order.
    quick = isinstance(rows, np.ndarray) and array.flags.c_contiguous
    return np.asarray(array.take(rows, axis=0) if quick else array[rows])


def read_only(array: Array) -> Array:
    """A view that cannot be written to."""
    view = array.view()
    view.flags.writeable = False
    return view
