"""The one pass that gives every moment that any number of methods has asked for."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import NoReturn

import numpy as np

from sdrx.data.gaps import Gaps, Inspector, refuse_infinite
from sdrx.data.table import Block, Table
from sdrx.errors import InputError
from sdrx.numerics import Array
from sdrx.numerics.moments import Moments, Partition, accumulate


@dataclass(frozen=True)
class Plan:
    """One statistic to gather: `columns` to put beside x, or `labels` that group the rows."""

    #: A function of y, giving `size` columns.
    columns: Callable[[Array], Array] | None = None
    #: A function of a block, giving each row's group among `size`.
    labels: Callable[[Block], Array] | None = None
    size: int = 1
    covariances: bool = False
    #: A function of y that multiplies the weights, for this statistic alone.
    tilt: Callable[[Array], Array] | None = None
    #: What the functions were built from. Statistics add only if this is equal.
    signature: Array = field(default_factory=lambda: np.empty(0))


@dataclass(frozen=True)
class Sums:
    """The moments of the complete features of x, followed by the planned columns."""

    features: Array
    total: Moments
    groups: Mapping[str, Moments]
    #: Where each plan's columns are, counting from the end of x.
    spans: Mapping[str, tuple[int, int]]
    #: Bounds on x that hold any value which dominates its feature.
    low: Array
    high: Array
    rows: int
    square_weight: float
    whole_weights: bool

    @property
    def n(self) -> float:
        """The sample size: the sum of whole weights, or else the effective size."""
        return float(self.total.weight[0]) if self.whole_weights else self._effective

    @property
    def _effective(self) -> float:
        return float(self.total.weight[0]) ** 2 / self.square_weight

    def independent(self, p: int) -> float:
        """The sample size by which to regularise p features.

        Repeating a row adds no dimension, so large whole weights on few rows count as any others.
        """
        return self._effective if self.rows < 2 * p and self.n > 4 * self.rows else self.n

    @functools.cached_property
    def covariance(self) -> Array:
        """The covariance of the features and the planned columns."""
        return self.total.covariance()

    @property
    def nbytes(self) -> int:
        return self.total.nbytes + sum(group.nbytes for group in self.groups.values())

    def span(self, key: str) -> slice:
        """A plan's columns among the moments'."""
        start, stop = self.spans[key]
        return slice(len(self.features) + start, len(self.features) + stop)

    def __add__(self, other: Sums) -> Sums:
        a, b = self, other
        if not np.array_equal(a.features, b.features):
            shared = np.intersect1d(a.features, b.features)
            a, b = a.only(shared), b.only(shared)
        return Sums(
            a.features,
            a.total + b.total,
            {key: group + b.groups[key] for key, group in a.groups.items()},
            a.spans,
            np.minimum(a.low, b.low),
            np.maximum(a.high, b.high),
            a.rows + b.rows,
            a.square_weight + b.square_weight,
            a.whole_weights and b.whole_weights,
        )

    def only(self, features: Array) -> Sums:
        """The sums with just these of the features."""
        own = np.searchsorted(self.features, features)
        index = np.concatenate([own, np.arange(len(self.features), len(self.total.shift))])
        return replace(
            self,
            features=features,
            total=self.total.columns(index),
            groups={key: group.columns(index) for key, group in self.groups.items()},
            low=self.low[own],
            high=self.high[own],
        )


def working_values(width: int, plans: Mapping[str, Plan]) -> int:
    """About how many numbers a scan and the solve after it hold at once."""
    k = width + sum(plan.size for plan in plans.values() if plan.columns)
    matrices = 1 + sum(plan.size for plan in plans.values() if plan.covariances)
    rows = sum(plan.size for plan in plans.values() if plan.labels)
    return (6 * matrices + 4) * k * k + 6 * rows * k


def scan(plans: Mapping[str, Plan], table: Table, inspector: Inspector) -> tuple[Sums, Gaps, int]:
    """One pass over the table: the sums, what it lacks, and its number of rows."""
    function = functools.partial(_scan_block, dict(sorted(plans.items())), inspector)
    found = table.reduce(
        function, max(min(2**23, 2**17 * table.width), min(2 * table.width**2, 2**26))
    )
    if found is None or found[0].rows < 2:
        refuse_few_rows()
    return found[0], found[1], found[0].rows


def refuse_few_rows() -> NoReturn:
    raise InputError("Fewer than 2 samples have a response and a positive weight. A fit needs 2.")


def _scan_block(plans: Mapping[str, Plan], inspector: Inspector, block: Block) -> tuple[Sums, Gaps]:
    features = np.arange(block.x.shape[1])
    if block.x.dtype.kind != "f" or not np.isnan(block.x[0]).any():
        sums = _sums(plans, block, features)
        if _finite(sums):
            return sums, Gaps()
    complete, gaps = inspector(block.x, block.row, features)
    features = features[complete]
    block = replace(block, x=block.x.take(features, axis=1))
    sums = _sums(plans, block, features)
    if not _finite(sums):
        if _finite(sums, len(features)):
            raise InputError("A function of y is not finite. Check y, and y_basis if it is given.")
        refuse_infinite(block.x, block.row, features)
    return sums, gaps


def _finite(sums: Sums, columns: int | None = None) -> bool:
    assert sums.total.products is not None
    return bool(np.isfinite(sums.total.products[0].diagonal()[:columns]).all())


@np.errstate(all="ignore")
def _sums(plans: Mapping[str, Plan], block: Block, features: Array) -> Sums:
    columns, spans, partitions, tilts = [np.empty((len(block), 0))], {}, {}, {}
    end = 0
    for key, plan in plans.items():
        if plan.columns:
            columns.append(plan.columns(block.y))
            spans[key] = (end, end := end + plan.size)
        if plan.labels:
            partition = Partition(plan.labels(block), plan.size, plan.covariances)
            if plan.tilt:
                tilts[key] = partition, block.w * plan.tilt(block.y)
            else:
                partitions[key] = partition
    extra = np.concatenate(columns, axis=1)
    found = accumulate(block.x, extra, block.weight, partitions)
    for key, (partition, weight) in tilts.items():
        found.groups.update(accumulate(block.x, extra, weight, {key: partition}).groups)
    w = block.weight
    return Sums(
        features,
        found.total,
        found.groups,
        spans,
        found.low,
        found.high,
        len(block),
        float(len(block) if w is None else w @ w),
        w is None or bool((w == np.rint(w)).all()),
    )
