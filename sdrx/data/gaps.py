"""Missing values in x: found in the pass that reads it, and dealt with as `missing=` says."""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NoReturn, TypeAlias, TypeVar

import numpy as np

from sdrx.data.pieces import Pieces
from sdrx.data.table import CellError, Table
from sdrx.errors import InputError
from sdrx.numerics import Array

T = TypeVar("T")

MISSING = ("raise", "drop_samples", "drop_features", "fill")
#: A choice that would keep less than this share of the samples, or of the columns, is refused.
LEAST_SHARE = 1 / 3


@dataclass(frozen=True, kw_only=True)
class Gaps:
    """What blocks have seen of NaN."""

    #: The number of NaN in each feature of the blocks that have any.
    holes: Pieces
    #: Rows that are NaN across a block, each with the block's width.
    blank: list[tuple[Array, int]] = field(default_factory=list)
    #: Rows with a NaN in a feature that is not always NaN.
    holed: list[Array] = field(default_factory=list)
    #: One such row and feature.
    place: tuple[int, int] | None = None

    def __add__(self, other: Gaps) -> Gaps:
        return Gaps(
            holes=self.holes + other.holes,
            blank=self.blank + other.blank,
            holed=self.holed + other.holed,
            place=self.place or other.place,
        )


#: From a block of x, and its row and feature numbers, to its complete columns and its gaps.
Inspect: TypeAlias = Callable[[Array, Array, Array], tuple[Array, Gaps | None]]


def find_gaps(
    x: Array, row: Array, features: Array, *, patchy: Array | None = None, list_rows: bool = False
) -> tuple[Array, Gaps | None]:
    """Which columns of a block are complete, and its gaps.

    `patchy` marks the features that are known to be missing only sometimes.
    """
    nan: Any = np.isnan(x)
    some: Array = nan.any(axis=0)
    if not some.any():
        return ~some, None
    known_patchy = some & (False if patchy is None else patchy[features])
    if np.array_equal(some, nan.all(axis=0)) and not known_patchy.any():
        blanks = [(row, x.shape[1])] if some.all() else []
        return ~some, Gaps(holes=Pieces.of(features, len(x) * some), blank=blanks)
    blank, holes = nan.all(axis=1), Pieces.of(features, nan.sum(axis=0))
    masked = nan[~blank].all(axis=0)
    unexplained = ~blank[:, None] & ~masked
    stray = nan & (unexplained | known_patchy)
    holed = np.flatnonzero(stray.any(axis=1))
    place = None
    if len(holed):
        place = int(row[holed[0]]), int(features[stray[holed[0]].argmax()])
    return ~some, Gaps(
        holes=holes, blank=[(row[blank], x.shape[1])], holed=[row[holed]] * list_rows, place=place
    )


def refuse_infinite(x: Array, row: Array, features: Array) -> NoReturn:
    """Explain why the sums of a block without NaN are not finite."""
    i, j = np.unravel_index(np.abs(x).argmax(), x.shape)
    way_out = "Replace it with NaN, and choose missing=, or correct it."
    raise CellError(f"x is {x[i, j]}", int(row[i]), int(features[j]), way_out)


def read_complete(
    table: Table, missing: str, read: Callable[[Table, Inspect], tuple[T, Gaps | None, int]]
) -> tuple[T, Table, list[str]]:
    """Read until the rows are settled. Gives the result, the table less bad rows, and notes.

    `read` uses only the features that are complete, and also gives the gaps and its row count.
    Complete data, or data with a fixed mask, is read once.
    """
    inspect = functools.partial(find_gaps, list_rows=missing == "drop_samples")
    empty_rows = holed_rows = holed_features = 0
    while True:
        result, gaps, rows = read(table, inspect)
        if gaps is None:
            masked = partial = np.zeros(0, bool)
            break
        holes = gaps.holes.assemble(table.width)
        empty = _empty_rows(gaps.blank, table.width)
        masked, partial = holes == rows, (holes > len(empty)) & (holes < rows)
        if rows - len(empty) < 2:
            raise InputError("Fewer than 2 samples are left when those without x are dropped.")
        if partial.any() and missing == "raise" and gaps.place is not None:
            raise CellError(
                "x is missing",
                *gaps.place,
                f"Values of {partial.sum()} of the features are missing in only some samples. Pass "
                'missing="fill" to estimate them from the rest of their sample, or '
                'missing="drop_samples" or missing="drop_features".',
            )
        drop, holed_features = empty, holed_features or int(partial.sum())
        samples, features = rows - len(empty) + holed_rows, int((~masked).sum())
        if partial.any() and missing != "drop_features":
            inspect = functools.partial(inspect, patchy=partial)
            drop = np.unique(np.concatenate([empty, *gaps.holed]))
            if _too_few(rows - len(drop), samples, 2):
                _refuse_dropping(missing, rows - len(drop), samples, holed_features, features)
        elif _too_few(features - holed_features, features, 1) and partial.any():
            _, listed, _ = read(table, functools.partial(inspect, patchy=partial, list_rows=True))
            assert listed is not None
            left = rows - len(np.unique(np.concatenate([empty, *listed.holed])))
            _refuse_dropping(missing, left, samples, holed_features, features)
        elif not len(empty):
            break
        empty_rows, holed_rows = empty_rows + len(empty), holed_rows + len(drop) - len(empty)
        table = table.without_rows(drop) if len(drop) else table
    counts: list[tuple[Any, str]] = [
        (masked.sum(), "Features left out as always missing: {}."),
        (partial.sum(), "Features dropped for missing values: {}."),
        (empty_rows, "Samples dropped as wholly missing in x: {}."),
        (holed_rows, "Samples dropped for missing values in x: {}."),
    ]
    return result, table, [text.format(count) for count, text in counts if count]


def _too_few(left: int, whole: int, least: int) -> bool:
    return left < max(least, LEAST_SHARE * whole)


def _refuse_dropping(missing: str, left: int, samples: int, holed: int, features: int) -> NoReturn:
    """Say what each choice would keep, and advise the other only if it would work."""
    keeps = {
        "drop_samples": (f"{left} of {samples} samples", _too_few(left, samples, 2)),
        "drop_features": (
            f"{features - holed} of {features} features",
            _too_few(features - holed, features, 1),
        ),
    }
    own, _ = keeps.pop(missing)
    ((other, (kept, fails)),) = keeps.items()
    advice = f"Dropping {other.removeprefix('drop_')} would keep {kept}. Pass"
    if not fails:
        advice = f'Try missing="{other}", which keeps {kept}. Or pass'
    raise InputError(
        f'missing="{missing}" would keep only {own}. {advice} missing="fill", or leave out the '
        "features or samples that have most of them. To fit on so little, drop the rest yourself."
    )


def _empty_rows(blank: list[tuple[Array, int]], width: int) -> Array:
    """The rows that are blank in every block that they cross."""
    if not blank:
        return np.empty(0, np.intp)
    rows, index = np.unique(np.concatenate([rows for rows, _ in blank]), return_inverse=True)
    widths = np.concatenate([np.full(len(rows), size) for rows, size in blank])
    return np.asarray(rows[np.bincount(index, widths, len(rows)) == width])
