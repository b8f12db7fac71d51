"""Missing values in x: found in the pass that reads it, and dealt with as `missing=` says."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, TypeVar

import numpy as np

from sdrx import engine
from sdrx.data.table import CellError, Pieces, Table
from sdrx.errors import InputError
from sdrx.numerics import Array

T = TypeVar("T")

MISSING = ("raise", "drop_samples", "drop_features")


@dataclass(frozen=True)
class Gaps:
    """What blocks have seen of NaN."""

    #: The number of NaN in each feature of the blocks that have any.
    holes: Pieces | None = None
    #: Rows that are NaN across a block, each with the block's width.
    blank: list[tuple[Array, int]] = field(default_factory=list)
    #: Rows with a NaN in a feature that is not always NaN.
    holed: list[Array] = field(default_factory=list)
    #: One such row and feature.
    place: tuple[int, int] | None = None

    def __add__(self, other: Gaps) -> Gaps:
        holes = engine.add(self.holes, other.holes)
        return Gaps(
            holes, self.blank + other.blank, self.holed + other.holed, self.place or other.place
        )


@dataclass(frozen=True)
class Inspector:
    """Looks for NaN in a block. `suspects` marks features known to be missing only sometimes."""

    suspects: Array | None = None
    list_rows: bool = False

    def __call__(self, x: Array, row: Array, features: Array) -> tuple[Array, Gaps]:
        """Which columns are complete, and the block's gaps."""
        nan: Any = np.isnan(x)
        some: Array = nan.any(axis=0)
        if not some.any():
            return ~some, Gaps()
        suspect = some & (False if self.suspects is None else self.suspects[features])
        if np.array_equal(some, nan.all(axis=0)) and not suspect.any():
            blanks = [(row, x.shape[1])] if some.all() else []
            return ~some, Gaps(Pieces.of(features, len(x) * some), blanks)
        blank = nan.all(axis=1)
        holes = Pieces.of(features, nan.sum(axis=0))
        stray = nan & ~blank[:, None] & ~nan[~blank].all(axis=0) | nan & suspect
        holed = np.flatnonzero(stray.any(axis=1))
        place = None
        if len(holed):
            place = int(row[holed[0]]), int(features[stray[holed[0]].argmax()])
        rows = [row[holed]] if self.list_rows else []
        return ~some, Gaps(holes, [(row[blank], x.shape[1])], rows, place)


def refuse_infinite(x: Array, row: Array, features: Array) -> None:
    """Explain why the sums of a block without NaN are not finite."""
    i, j = np.unravel_index(np.abs(x).argmax(), x.shape)
    way_out = "Replace it with NaN, and choose missing=, or correct it."
    raise CellError(f"x is {x[i, j]}", int(row[i]), int(features[j]), way_out)


def read_complete(
    table: Table, missing: str, read: Callable[[Table, Inspector], tuple[T, Gaps, int]]
) -> tuple[T, Table, list[str]]:
    """Read until the rows are settled. Gives the result, the table less bad rows, and notes.

    `read` uses only the features that are complete, and also gives the gaps and its row count.
    Complete data, or data with a fixed mask, is read once.
    """
    inspector = Inspector(list_rows=missing == "drop_samples")
    empty_rows = holed_rows = 0
    while True:
        result, gaps, rows = read(table, inspector)
        if gaps.holes is None:
            masked = partial = np.zeros(0, bool)
            break
        holes = gaps.holes.assemble(table.width)
        empty = _empty_rows(gaps.blank, table.width)
        masked, partial = holes == rows, (holes > len(empty)) & (holes < rows)
        drop = empty
        if partial.any() and missing == "raise" and gaps.place is not None:
            raise CellError(
                "x is missing",
                *gaps.place,
                f"{partial.sum()} features are missing in only some samples. Pass "
                'missing="drop_samples" or missing="drop_features", or fill the gaps first.',
            )
        if partial.any() and missing != "drop_features":
            inspector = Inspector(partial, inspector.list_rows)
            drop = np.unique(np.concatenate([empty, *gaps.holed]))
        elif not len(empty):
            break
        empty_rows, holed_rows = empty_rows + len(empty), holed_rows + len(drop) - len(empty)
        if rows - len(drop) < 2:
            raise InputError(
                "Fewer than 2 samples are left when those with missing values of x are dropped."
                + (' Try missing="drop_features".' if holed_rows else "")
            )
        table = table.without_rows(drop) if len(drop) else table
    if len(masked) and (masked | partial).all():
        raise InputError('Every feature of x has missing values. Try missing="drop_samples".')
    counts: list[tuple[Any, str]] = [
        (masked.sum(), "Features left out as always missing: {}."),
        (partial.sum(), "Features dropped for missing values: {}."),
        (empty_rows, "Samples dropped as wholly missing in x: {}."),
        (holed_rows, "Samples dropped for missing values in x: {}."),
    ]
    return result, table, [text.format(count) for count, text in counts if count]


def _empty_rows(blank: list[tuple[Array, int]], width: int) -> Array:
    """The rows that are blank in every block that they cross."""
    if not blank:
        return np.empty(0, np.intp)
    rows, index = np.unique(np.concatenate([rows for rows, _ in blank]), return_inverse=True)
    widths = np.concatenate([np.full(len(rows), size) for rows, size in blank])
    return np.asarray(rows[np.bincount(index, widths, len(rows)) == width])
