"""What is learned from y before x is read: slice edges, quantiles and ranks."""

from __future__ import annotations

import functools
import math
import numbers
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from sdrx.data.distribution import Distribution
from sdrx.data.table import Block, Table
from sdrx.errors import InputError, check_count
from sdrx.numerics import Array
from sdrx.numerics.slicing import Slicer

#: The quantile table has this many steps.
STEPS = 256


def check_slices(slices: Any) -> None:
    """Refuse anything but a count of at least 2, or increasing edges."""
    if isinstance(slices, numbers.Number | str | None):
        check_count("slices", slices, 2)
        return
    edges = np.asarray(slices)
    if (
        edges.ndim != 1
        or edges.dtype.kind not in "iuf"
        or not len(edges)
        or not (np.all(edges[1:] > edges[:-1]) and not np.isnan(edges).any())
    ):
        raise InputError(f"slices must be a count or increasing edges, not {slices!r}.")


@dataclass(frozen=True)
class Ranks:
    """Gives each response its mid-rank in (0, 1), from a table of quantiles."""

    tables: Sequence[Array]

    def __call__(self, y: Array) -> Array:
        pairs = zip(y.T, self.tables, strict=True)
        return np.stack([np.interp(column, table[0], table[1]) for column, table in pairs], axis=1)


class Response:
    """The response's kind and distribution. y is read when something is first asked for."""

    def __init__(
        self,
        table: Table | None,
        size: int,
        n_classes: int,
        learned: dict[str, list[Array]] | None = None,
    ) -> None:
        self._table = None if table is None else table.without_x().with_unlabelled(False)
        #: The number of columns of y: 1 for classes, and 0 without a response.
        self.size = size
        #: The number of classes, or 0 for numbers.
        self.n_classes = n_classes
        #: All that has been worked out. It is saved with statistics, and `like=` reuses it.
        self.learned = dict(learned or {})
        self._distributions: dict[int, Distribution] = {}

    def quantiles(self, column: int = 0) -> Array:
        """The exact weighted quantiles of one response at 0, 1/256, ..., 1."""
        return np.asarray(self._tables()[column][0])

    def grid(self) -> Array:
        """Every response's quantiles, shaped like a block of y."""
        return np.stack([table[0] for table in self._tables()], axis=1)

    def ranks(self) -> Ranks:
        """A function of y that gives mid-ranks. It is exact at the quantiles and big ties."""
        tables = self._tables()
        return Ranks([table[:, np.unique(table[0], return_index=True)[1]] for table in tables])

    def histogram(self, count: int, column: int = 0) -> list[Array]:
        """One response rounded up to about `count` of its quantiles: those, and their shares."""

        def compute() -> list[Array]:
            distribution = self._distribution(column)
            at = distribution.slice_ends(count)
            values, cumulative = distribution.atoms.values, distribution.atoms.cumulative
            return [values[at], np.diff(cumulative[at], prepend=0) / cumulative[-1]]

        return self._learn(f"histogram={count},{column}", compute)

    def slice_key(self, slices: int | Sequence[float]) -> str:
        """A name for a slicing, equal for requests that give the same one."""
        if isinstance(slices, numbers.Integral):
            return "classes" if self.n_classes else f"slices={slices}"
        if self.n_classes or self.size > 1:
            raise InputError("Slice edges need one numeric response. Give slices as a count.")
        return f"edges={np.asarray(slices, float).tolist()}"

    def slicer(self, slices: int | Sequence[float]) -> Slicer:
        """A function of y that gives each row's slice. Classes are their own slices."""
        key = self.slice_key(slices)
        if self.n_classes:
            return Slicer([np.arange(self.n_classes - 1.0)[None]])
        if not isinstance(slices, numbers.Integral):
            return Slicer([np.asarray(slices, float)[None]])
        return Slicer(self._learn(key, lambda: self._edges(int(slices))))

    def _learn(self, key: str, compute: Callable[[], list[Array]]) -> list[Array]:
        if key not in self.learned:
            if self._table is None:
                raise InputError(
                    f"These statistics were gathered without {key}. Name this method, with the "
                    "same options, in sdrx.moments(methods=...)."
                )
            self.learned[key] = compute()
        return self.learned[key]

    def _distribution(self, column: int) -> Distribution:
        assert self._table is not None
        if column not in self._distributions:
            # Only the first is used twice, and each may be as large as y.
            found = Distribution(self._table, functools.partial(_column, column))
            if column:
                return found
            self._distributions[column] = found
        return self._distributions[column]

    def _tables(self) -> list[Array]:
        return self._learn("quantiles", lambda: [self._tabulate(j) for j in range(self.size)])

    def _tabulate(self, column: int) -> Array:
        """Two rows: the quantiles, and their mid-ranks."""
        steps = np.maximum(np.arange(STEPS + 1) / STEPS, 1e-300)
        distribution = self._distribution(column)
        at = distribution.quantiles(lambda atoms: steps * atoms.cumulative[-1])
        atoms = distribution.atoms
        ranks = (atoms.cumulative[at] - atoms.mass[at] / 2) / atoms.cumulative[-1]
        return np.stack([atoms.values[at], ranks])

    def _edges(self, count: int) -> list[Array]:
        """Slice the first response, then the next within each slice, and so on."""
        assert self._table is not None
        varying = [True]
        if self.size > 1:
            varying = [table[0, 0] < table[0, -1] for table in self._tables()]
            count = max(2, math.ceil(count ** (1 / max(1, sum(varying))) - 1e-9))
            if count ** sum(varying) > min(max(count**2, self._table.size / 2), 4096):
                raise InputError(
                    f"Slicing {sum(varying)} responses jointly gives {count}^{sum(varying)} "
                    "slices, which is too many. Use fewer responses, or a method without slices."
                )
        levels: list[Array] = []
        parents = [0]
        for column, varies in enumerate(varying):
            before, rows = Slicer(tuple(levels)), {}
            for parent in parents if varies else []:
                pick = functools.partial(_in_slice, before, parent, column)
                found = Distribution(self._table, pick) if column else self._distribution(0)
                rows[parent] = found.edges(count)
            level = np.full((before.size, max(map(len, rows.values()), default=0)), np.inf)
            for parent, edges in rows.items():
                level[parent, : len(edges)] = edges
            stride = level.shape[1] + 1
            parents = [p * stride + i for p in parents for i in range(len(rows.get(p, ())) + 1)]
            levels.append(level)
        return levels


def _column(column: int, block: Block) -> Block:
    return replace(block, y=block.y[:, column : column + 1])


def _in_slice(slicer: Slicer, number: int, column: int, block: Block) -> Block:
    return _column(column, block[slicer(block.y) == number])
