"""What is learned from y before x is read: slice edges, quantiles and ranks."""

from __future__ import annotations

import functools
import math
import numbers
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, cast

import numpy as np

from sdrx.data.distribution import GATHER_LIMIT, Pick, distribution, resolve
from sdrx.data.folds import folds_while_reading
from sdrx.data.labels import Labels
from sdrx.data.layout import MANY_RESPONSES
from sdrx.data.response_components import ResponseComponents, response_scale
from sdrx.data.response_span import Turned
from sdrx.data.rows import Block, read_only
from sdrx.data.table import Table, required
from sdrx.errors import InputError, check_count
from sdrx.numerics import Array
from sdrx.numerics.indicators import Contrasts, IndicatorProducts
from sdrx.numerics.linalg import inverse_root
from sdrx.numerics.slicing import Atoms, slice_count, slice_numbers, slice_targets

#: The quantile table has this many steps.
STEPS = 256
#: How many leading components stand for a y that is a field.
LEADING = 10
#: Up to so many classes have their indicators beside x. For more, sums by class cost less.
#: Saved statistics depend on it.
FEW_CLASSES = 16
# Folds are dealt out by one of the first few responses.
_DEALING = 8


def can_slice_jointly(count: int, responses: int, rows: int) -> bool:
    """Whether so many slices of each response, within those of the last, can be filled."""
    return bool(int(count) ** int(responses) <= min(max(count**2, rows / 2), 4096))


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


def as_columns(n_classes: int, y: Array) -> Array:
    """Numeric responses as they are, or class numbers as indicators."""
    return (y == np.arange(n_classes)).astype(np.float64) if n_classes else y


class Response:
    """The response's kind and distribution. y is read when something is first asked for.

    Attributes
    ----------
    size
        The number of columns of y: 1 for classes, and 0 without a response.
    n_classes
        The number of classes, or 0 for numbers.
    learned
        All that has been worked out. It is saved with statistics, and `like=` reuses it.
    stands_for
        How many responses the columns stand for. See `Responses.turned`.
    many
        Whether the responses are too many for their covariances with each other to be gathered.
    by_class
        Whether the classes' moments come from sums by class, and not from their indicators.
    weight
        The weight on each response's variance.
    """

    def __init__(
        self,
        labels: Labels,
        table: Table | None,
        learned: Mapping[str, list[Array]] | None = None,
        first: Atoms | None = None,
    ) -> None:
        self.labels = labels
        self._table = None if table is None else table.without_x().with_unlabelled(False)
        self.size = 0 if labels.y is None else labels.y.cells
        self.n_classes = 0 if labels.y is None or labels.y.levels is None else len(labels.y.levels)
        self.learned = dict(learned or {})
        self._turned = isinstance(labels.y, Turned)
        self.stands_for = labels.y.responses if isinstance(labels.y, Turned) else self.size
        # The distribution of the first response, as far as it is known.
        self._first = first
        self._components: dict[tuple[int, bool], ResponseComponents] = {}
        self.many = self.size > MANY_RESPONSES
        self.by_class = self.n_classes > FEW_CLASSES
        self.weight = read_only(
            np.ones(self.size) if labels.response_weight is None else labels.response_weight
        )

    def scale(self, variance: Array, standardize: bool) -> Array:
        """What weighs, and if asked standardises, responses of these variances. 0 if constant."""
        return response_scale(variance, self.weight, standardize and not self._turned)

    def components(self, count: int, standardize: bool) -> ResponseComponents:
        """Up to `count` leading principal components of the scaled responses."""
        key = count, standardize
        if key not in self._components:
            found = ResponseComponents.of(
                self.rows(), count, self.weight, standardize and not self._turned
            )
            self._components[key] = replace(found, responses=self.stands_for)
        return self._components[key]

    def whitening(self, covariance: Array, standardize: bool) -> Array:
        """Weights that give uncorrelated scores of unit variance: for a field, the leading ones."""
        if self.labels.y_is_field and self.size > LEADING:
            return self.components(LEADING, standardize).weights
        return self.exact_whitening(covariance)

    def exact_whitening(self, covariance: Any) -> Array:
        """The same for all the responses that have any weight, which must not be `many`.

        For very many classes it is never formed, and has only its `shape` and `values @ it`.
        """
        if isinstance(covariance, IndicatorProducts):
            return cast(Array, Contrasts(covariance.share))
        used = self.weight > 0
        return inverse_root(covariance if used.all() else covariance * np.outer(used, used))

    def quantiles(self, column: int = 0) -> Array:
        """The exact weighted quantiles of one response at 0, 1/256, ..., 1."""
        return read_only(self._tables()[column][0])

    def grid(self) -> Array:
        """Every response's quantiles, shaped like a block of y."""
        return np.stack([table[0] for table in self._tables()], axis=1)

    def ranks(self) -> Callable[[Array], Array]:
        """A function of y: each response's mid-rank in (0, 1), exact at quantiles and big ties."""
        tables = [table[:, np.unique(table[0], return_index=True)[1]] for table in self._tables()]
        return functools.partial(_ranks, tables)

    def histogram(self, count: int, column: int = 0) -> list[Array]:
        """One response rounded up to about `count` of its quantiles: those, and their shares."""

        def compute() -> list[Array]:
            atoms, ends = self._resolve(column, functools.partial(slice_targets, count=count))
            ends = np.unique(ends)
            shares = np.diff(atoms.cumulative(ends), prepend=0) / atoms.total
            return [read_only(atoms.values[ends]), read_only(shares)]

        return self._learn(f"histogram={count},{column}", compute)

    @functools.cached_property
    def class_counts(self) -> Array:
        # How many rows each class has, whatever their weights.
        return np.asarray(self.rows().reduce(functools.partial(_class_counts, self.n_classes)))

    def folds(self, count: int) -> Callable[[Block], Array]:
        """A function that gives a block's folds as x is read, whatever the order of the rows."""
        columns = range(0 if self.n_classes else min(self.size, _DEALING))
        quantiles = map(self.quantiles if self.size == 1 else self._quantiles_alone, columns)
        return folds_while_reading(self.labels, self.rows(), quantiles, count)

    def slice_key(self, slices: int | Sequence[float]) -> str:
        """A name for a slicing, equal for requests that give the same one."""
        if isinstance(slices, numbers.Integral) or self.labels.strata is not None:
            return "classes" if self.n_classes else f"slices={slices}"
        if self.n_classes or self.size > 1:
            raise InputError("Slice edges need one numeric response. Give slices as a count.")
        return f"edges={np.asarray(slices, float).tolist()}"

    def slice_edges(self, slices: int | Sequence[float]) -> list[Array]:
        """For each response, a row of upper edges within each slice of those before it."""
        key = self.slice_key(slices)
        if self.n_classes:
            return [np.arange(self.n_classes - 1.0)[None]]
        if not isinstance(slices, numbers.Integral):
            return [np.asarray(slices, float)[None]]
        return self._learn(key, lambda: self._edges(int(slices)))

    def slicer(self, slices: int | Sequence[float]) -> Callable[[Array], Array]:
        """A function of y that gives each row's slice. Classes are their own slices."""
        if self.n_classes and self.slice_key(slices) == "classes":
            return _class_numbers
        return functools.partial(slice_numbers, self.slice_edges(slices))

    def slice_count(self, slices: int | Sequence[float]) -> int:
        """How many numbers the slicer may give. Some of the slices may be empty."""
        return slice_count(self.slice_edges(slices))

    def release(self) -> None:
        """Let go of a large sorted copy of y, so that it is not held while x is read."""
        if self._first is not None and len(self._first.values) > GATHER_LIMIT:
            self._first = None

    def _learn(self, key: str, compute: Callable[[], list[Array]]) -> list[Array]:
        if key not in self.learned:
            if self._table is None:
                raise InputError(
                    f"These statistics were gathered without {key}. Name this method, with the "
                    "same options, in sdrx.moments(methods=...)."
                )
            self.learned[key] = compute()
        return self.learned[key]

    def rows(self) -> Table:
        """The rows that have a y, without x."""
        return required(self._table)

    def _resolve(
        self, column: int, targets: Callable[[Atoms], Array], within: Pick | None = None
    ) -> tuple[Atoms, Array]:
        """One response's distribution, and its atoms at some cumulative weights."""
        pick = within or functools.partial(_column, column)
        known = None if column else self._first
        atoms, at = resolve(self.rows(), pick, known or distribution(self.rows(), pick), targets)
        if not column:
            # Only the first is used twice, and each may be as large as y.
            self._first = atoms
        return atoms, at

    def _quantiles_alone(self, column: int) -> Array:
        """As `quantiles`, without a pass for every other response."""
        if "quantiles" in self.learned:
            return self.quantiles(column)
        return np.asarray(
            self._learn(f"quantiles={column}", lambda: [self._tabulate(column)])[0][0]
        )

    def _tables(self) -> list[Array]:
        return self._learn("quantiles", lambda: [self._tabulate(j) for j in range(self.size)])

    def _tabulate(self, column: int) -> Array:
        """Two rows: the quantiles, and their mid-ranks."""
        steps = np.maximum(np.arange(STEPS + 1) / STEPS, 1e-300)
        atoms, at = self._resolve(column, lambda atoms: steps * atoms.total)
        ranks = (atoms.cumulative(at) - atoms.mass[at] / 2) / atoms.total
        return np.stack([atoms.values[at], ranks])

    def _edges(self, count: int) -> list[Array]:
        """Slice the first response, then the next within each slice, and so on."""
        varying = [True]
        if self.size > 1:
            varying = [bool(table[0, 0] < table[0, -1]) for table in self._tables()]
            count = max(2, math.ceil(count ** (1 / max(1, sum(varying))) - 1e-9))
            if not can_slice_jointly(count, sum(varying), self.rows().size):
                raise InputError(
                    f"Slicing {sum(varying)} responses jointly gives {count}^{sum(varying)} "
                    "slices, which is too many. Use fewer responses, or a method without slices."
                )
        levels: list[Array] = []
        parents, targets = [0], functools.partial(slice_targets, count=count)
        for column, varies in enumerate(varying):
            before, rows = tuple(levels), {}
            for parent in parents if varies else []:
                pick = functools.partial(_in_slice, before, parent, column)
                atoms, ends = self._resolve(column, targets, pick if column else None)
                rows[parent] = atoms.values[np.unique(ends)[:-1]]
            level = np.full((slice_count(before), max(map(len, rows.values()), default=0)), np.inf)
            for parent, edges in rows.items():
                level[parent, : len(edges)] = edges
            stride = level.shape[1] + 1
            parents = [p * stride + i for p in parents for i in range(len(rows.get(p, ())) + 1)]
            levels.append(level)
        return levels


def _class_counts(classes: int, block: Block) -> Array:
    return np.bincount(_class_numbers(block.y), minlength=classes)


def _class_numbers(y: Array) -> Array:
    return np.asarray(np.fmax(y[:, 0], 0), np.intp)


def _ranks(tables: Sequence[Array], y: Array) -> Array:
    pairs = zip(y.T, tables, strict=True)
    return np.stack([np.interp(column, table[0], table[1]) for column, table in pairs], axis=1)


def _column(column: int, block: Block) -> Block:
    return replace(block, y=block.y[:, column : column + 1])


def _in_slice(edges: Sequence[Array], number: int, column: int, block: Block) -> Block:
    return _column(column, block[slice_numbers(edges, block.y) == number])
