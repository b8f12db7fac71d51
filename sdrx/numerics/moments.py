"""Weighted first and second moments by group, in a form that adds across blocks."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from sdrx.numerics import Array

# A tile of this many float64 values stays in a core's cache while it is multiplied.
_TILE_VALUES = 2**16
# Past this many groups, a sparse indicator matrix is cheaper than a dense one.
_DENSE_GROUPS = 32


@dataclass(frozen=True)
class Moments:
    """Sums of w, w (x - shift) and w (x - shift)(x - shift)' for each of several groups.

    The shift is a value of each column, so an offset costs no precision and a constant column has
    a variance of exactly zero.
    """

    shift: Array
    weight: Array
    sums: Array
    products: Array | None

    def rebased(self, shift: Array) -> Moments:
        """The same moments about another shift."""
        step = self.shift - shift
        sums = self.sums + self.weight[:, None] * step
        if self.products is None:
            return Moments(shift, self.weight, sums, None)
        half = ((self.sums + sums) / 2)[:, :, None] * step
        return Moments(shift, self.weight, sums, self.products + half + half.transpose(0, 2, 1))

    def __add__(self, other: Moments) -> Moments:
        other = other.rebased(self.shift)
        products = None
        if self.products is not None and other.products is not None:
            products = self.products + other.products
        return Moments(self.shift, self.weight + other.weight, self.sums + other.sums, products)

    def columns(self, index: Array) -> Moments:
        """The moments of some of the columns."""
        products = None if self.products is None else self.products[:, index[:, None], index]
        return Moments(self.shift[index], self.weight, self.sums[:, index], products)

    def pooled(self, groups: Array) -> Moments:
        """One group holding the rows of `groups`."""
        products = None if self.products is None else self.products[groups].sum(0)[None]
        weight, sums = self.weight[groups].sum()[None], self.sums[groups].sum(0)[None]
        return Moments(self.shift, weight, sums, products)

    def mean(self, group: int | np.integer = 0, origin: Moments | None = None) -> Array:
        """A group's mean, or with `origin` its distance from the mean of that."""
        offset = self.sums[group] / self.weight[group]
        if origin is None:
            return np.asarray(self.shift + offset)
        return np.asarray((self.shift - origin.shift) + offset - origin.sums[0] / origin.weight[0])

    def covariance(self, group: int | np.integer = 0) -> Array:
        """A group's covariance, divided by its weight."""
        assert self.products is not None
        offset = self.sums[group] / self.weight[group]
        raw = self.products[group] / self.weight[group]
        covariance: Array = raw - offset[:, None] * offset
        # A column that is constant at another value than the shift leaves only rounding.
        flat = covariance.diagonal() <= 1e-13 * raw.diagonal()
        if flat.any():
            covariance[flat] = covariance[:, flat] = 0
        return covariance

    @property
    def nbytes(self) -> int:
        return self.sums.nbytes + (0 if self.products is None else self.products.nbytes)


@dataclass(frozen=True)
class Partition:
    """Each row's group among `size`, and whether the groups' covariances are wanted."""

    labels: Array
    size: int
    covariances: bool


@dataclass(frozen=True)
class Accumulated:
    """The moments of one block, and bounds that include any value which dominates its column."""

    total: Moments
    groups: dict[str, Moments]
    low: Array
    high: Array


def accumulate(
    x: Array, extra: Array, weight: Array | None, partitions: Mapping[str, Partition]
) -> Accumulated:
    """Moments of the columns of `x` followed by those of `extra`, overall and by partition.

    Each row is multiplied once, however many partitions there are: rows are visited cell by cell
    of the partitions' common refinement. NaN and inf show as sums that are not finite.
    """
    n, p = x.shape
    k = p + extra.shape[1]
    probe = slice(0, n, max(1, n // 15))
    shift = np.concatenate([x[probe], extra[probe]], axis=1, dtype=np.float64)
    shift.sort(axis=0)
    shift = shift[len(shift) // 2]
    root = None if weight is None else np.sqrt(weight)[:, None]

    # A last column of ones makes one product give the weight and the sums as well.
    tail = np.ones((n, k - p + 1))
    np.subtract(extra, shift[p:], out=tail[:, :-1])
    full = {key: part for key, part in partitions.items() if part.covariances}
    thin = {key: part for key, part in partitions.items() if not part.covariances}
    grams = {key: np.zeros((part.size, k + 1, k + 1)) for key, part in full.items()}
    sums = {key: np.zeros((part.size, k + 1)) for key, part in thin.items()}
    total = np.zeros((k + 1, k + 1))
    low, high = np.zeros(k + 1), np.zeros(k + 1)
    step = max(_TILE_VALUES // (k + 1), min(4 * k, 2048))
    if full:
        x = np.ascontiguousarray(x)
    buffer = np.empty((min(step, n), k + 1), order="F" if x.strides[0] < x.strides[1] else "C")

    for first, tiles in _cells(n, full, step):
        cell = np.zeros_like(total) if full else total
        for rows in tiles:
            values = x[rows] if isinstance(rows, slice) else x.take(rows, axis=0)
            tile = buffer[: len(values)]
            np.subtract(values, shift[:p], out=tile[:, :p])
            tile[:, p:] = tail[rows]
            if root is not None:
                tile *= root[rows]
            gram = tile.T @ tile
            seen = cell.diagonal() + total.diagonal() if full else total.diagonal()
            # A value that dominates its column makes its tile stand out from those before it.
            if (4 * gram.diagonal() > seen).any():
                plain = tile if root is None else tile / root[rows]
                np.minimum(low, plain.min(axis=0), out=low)
                np.maximum(high, plain.max(axis=0), out=high)
            cell += gram
            for key, part in thin.items():
                sums[key] += _group_sums(tile, part.labels[rows], part.size, root is not None)
        if full:
            total += cell
            for key, part in full.items():
                grams[key][part.labels[first]] += cell

    groups = {key: Moments(shift, s[:, k], s[:, :k], None) for key, s in sums.items()}
    groups |= {key: _unpack(shift, gram) for key, gram in grams.items()}
    return Accumulated(_unpack(shift, total[None]), groups, (shift + low[:k]), (shift + high[:k]))


def _unpack(shift: Array, grams: Array) -> Moments:
    return Moments(shift, grams[:, -1, -1], grams[:, -1, :-1], grams[:, :-1, :-1])


def _cells(
    n: int, partitions: Mapping[str, Partition], step: int
) -> Iterator[tuple[int, list[slice] | list[Array]]]:
    """For each cell of the common refinement, one of its rows and its tiles of rows."""
    if not partitions:
        yield 0, [slice(start, start + step) for start in range(0, n, step)]
        return
    code, size = np.zeros(n, np.int64), 1
    for part in partitions.values():
        code, size = code * part.size + part.labels, size * part.size
        if size > n:
            code, size = np.unique(code, return_inverse=True)[1], n
    order = np.argsort(code.astype(np.min_scalar_type(size)), kind="stable")
    counts = np.bincount(code)
    for rows in np.split(order, np.cumsum(counts[counts > 0])[:-1]):
        yield rows[0], [rows[start : start + step] for start in range(0, len(rows), step)]


def _group_sums(tile: Array, labels: Array, size: int, weighted: bool) -> Array:
    """Sums by group of a tile whose last column holds the root weights it was scaled by."""
    if size <= _DENSE_GROUPS:
        indicator = np.eye(size).take(labels, axis=0)
        if weighted:
            indicator *= tile[:, -1:]
        return np.asarray(indicator.T @ tile)
    from scipy.sparse import csc_array

    sparse = csc_array((tile[:, -1], labels, np.arange(len(tile) + 1)), shape=(size, len(tile)))
    return np.asarray(sparse @ tile)
