"""Weighted first and second moments by group, in a form that adds across blocks."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from sdrx.numerics import Array
from sdrx.numerics.extremes import TileSpread, far_bounds

# A tile of this many float64 values stays in a core's cache while it is multiplied.
_TILE_VALUES = 3 * 2**16
# Past this many cells, a sparse indicator matrix is cheaper than a dense one.
_DENSE_CELLS = 2**16

#: Each row's group, and the number of groups.
Partition: TypeAlias = tuple[Array, int]
#: Looks at some rows of x, and may raise.
Check: TypeAlias = Callable[[Array], None]


@dataclass(frozen=True, kw_only=True)
class Moments:
    """Sums of w, w (x - shift) and w (x - shift)(x - shift)' for each of several groups.

    The shift lies among each column's values, so an offset costs no precision and a constant column
    has a variance of exactly zero.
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
            return Moments(shift=shift, weight=self.weight, sums=sums, products=None)
        half = ((self.sums + sums) / 2)[:, :, None] * step
        return Moments(
            shift=shift,
            weight=self.weight,
            sums=sums,
            products=self.products + half + half.transpose(0, 2, 1),
        )

    def __add__(self, other: Moments) -> Moments:
        other = other.rebased(self.shift)
        products = None
        if self.products is not None and other.products is not None:
            products = self.products + other.products
        return Moments(
            shift=self.shift,
            weight=self.weight + other.weight,
            sums=self.sums + other.sums,
            products=products,
        )

    def columns(self, index: Array) -> Moments:
        """The moments of some of the columns."""
        products = None if self.products is None else self.products[:, index[:, None], index]
        return Moments(
            shift=self.shift[index], weight=self.weight, sums=self.sums[:, index], products=products
        )

    def times(self, matrix: Array) -> Moments:
        """The moments of the columns times a matrix."""
        products = None if self.products is None else matrix.T @ self.products @ matrix
        shift, sums = self.shift @ matrix, self.sums @ matrix
        return Moments(shift=shift, weight=self.weight, sums=sums, products=products)

    def pooled(self, groups: Array) -> Moments:
        """One group holding the rows of `groups`."""
        products = None if self.products is None else self.products[groups].sum(0)[None]
        weight, sums = self.weight[groups].sum()[None], self.sums[groups].sum(0)[None]
        return Moments(shift=self.shift, weight=weight, sums=sums, products=products)

    def pooled_across(self, runs: Array, count: int) -> Moments:
        """For groups that come in `count` like runs: each one's sums over some of the runs."""
        weight, sums = (
            part.reshape(count, -1, *part.shape[1:])[runs].sum(0)
            for part in (self.weight, self.sums)
        )
        return Moments(shift=self.shift, weight=weight, sums=sums, products=None)

    def followed_by(self, other: Moments, weight: Array) -> Moments:
        """These folds and then the other's, with neighbours pooled until there are as many.

        `weight` has that of each fold of the two. A fold may be a run of several groups.
        """
        other, starts = other.rebased(self.shift), list(range(len(weight)))
        while 2 * len(starts) > len(weight):
            sizes = np.add.reduceat(weight, starts)
            del starts[int(np.argmin(sizes[:-1] + sizes[1:])) + 1]

        def joined(first: Array, second: Array | None) -> Array:
            by_fold = np.array([first, second]).reshape(len(weight), -1)
            return np.add.reduceat(by_fold, starts).reshape(first.shape)

        return Moments(
            shift=self.shift,
            weight=joined(self.weight, other.weight),
            sums=joined(self.sums, other.sums),
            products=None if self.products is None else joined(self.products, other.products),
        )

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


def accumulate(
    x: Array,
    extra: Array,
    weight: Array | None,
    *,
    covariances_by: Mapping[str, Partition],
    means_by: Mapping[str, Partition],
    check: Check | None = None,
) -> tuple[Moments, dict[str, Moments], Array]:
    """Moments of the columns of `x` followed by those of `extra`, overall and by partition.

    The third result has two rows: bounds on x that include any value far from the rest.
    Each row is multiplied once, however many partitions there are: rows are visited cell by cell
    of the partitions' common refinement. NaN and inf show as sums that are not finite.
    `check` is shown each tile of x as it is read, so that it costs no read of its own.
    """
    n, p = x.shape
    k = p + extra.shape[1]
    shift = np.concatenate([_shift(x), _shift(extra)])
    root = None if weight is None else np.sqrt(weight)
    # The rows of `side` are the extra columns and then ones, which give the sums and the weight.
    side = np.empty((k - p + 1, n))
    side[-1] = 1
    np.subtract(extra.T, shift[p:, None], out=side[:-1])
    if root is not None:
        side *= root
    grams = {key: np.zeros((size, k + 1, k + 1)) for key, (_, size) in covariances_by.items()}
    sums = {key: np.zeros((size, k + 1)) for key, (_, size) in means_by.items()}
    total = np.zeros((k + 1, k + 1))
    spreads: list[TileSpread] = []
    step = max(_TILE_VALUES // (p + 1), min(4 * p, 2048))
    # Rows are gathered quickly only if each lies together. Others are laid out a stripe at a time.
    cells = math.prod(size for _, size in covariances_by.values())
    stripe = n if x.flags.c_contiguous or not covariances_by else min(n, (cells + 1) * step // 2)
    tiles = _tiler(x, shift[:p], root, min(step, n), stripe * bool(covariances_by), check)
    summers = {key: _summer(size, n) for key, (_, size) in means_by.items()}

    for rows, pieces in _cells(n, covariances_by, step, stripe):
        cell, beside = np.zeros_like(total), side if rows is None else side.take(rows, axis=1)
        for piece in pieces:
            where, own = piece if rows is None else rows[piece], beside[:, piece]
            tile = tiles(where)
            gram = tile.T @ tile
            cell[:p, :p] += gram
            for key, (labels, _) in means_by.items():
                sums[key][:, :p] += (by_group := summers[key](tile, labels[where], own[-1]))
            if means_by and k == p + 1:  # the groups' sums spare a product with the ones
                cross = np.array([np.dot(own[0], tile), by_group.sum(axis=0)])
            else:
                cross = _thin_product(own, tile)
            cell[p:, :p] += cross
            mass = len(tile) if root is None else own[-1] @ own[-1]
            spreads.append((where, gram.diagonal() - cross[-1] ** 2 / mass, mass))
        cell[:p, p:], cell[p:, p:] = cell[p:, :p].T, beside @ beside.T
        total += cell
        for key, (labels, _) in covariances_by.items():
            grams[key][labels[0 if rows is None else rows[0]]] += cell
    for key, (labels, size) in means_by.items():
        index = labels.astype(np.intp, copy=False)
        for j, row in enumerate(side[:-1] if root is None else side[:-1] * root):
            sums[key][:, p + j] = np.bincount(index, row, size)
        sums[key][:, k] = np.bincount(index, weight, size)

    groups = {
        key: Moments(shift=shift, weight=s[:, k], sums=s[:, :k], products=None)
        for key, s in sums.items()
    }
    groups |= {key: _unpack(shift, gram) for key, gram in grams.items()}
    return _unpack(shift, total[None]), groups, far_bounds(x, spreads)


def _shift(x: Array) -> Array:
    """A central value of each column; or zeros, if every column has values on both sides of 0."""
    probe = np.sort(x[:: max(1, len(x) // 31)].astype(np.float64), axis=0)
    if (probe[1 % len(probe)] <= 0).all() and (probe[-2 % len(probe)] >= 0).all():
        return np.zeros(x.shape[1])
    return np.array(probe[len(probe) // 2])


def _tiler(
    x: Array, shift: Array, root: Array | None, most: int, stripe: int, check: Check | None
) -> Callable[[slice | Array], Array]:
    """Gives rows of x as shifted, weighted float64, with as few copies as its form allows.

    Rows are a slice; or with a `stripe`, are listed and lie within one stripe of that length.
    """
    shifted = shift.any()
    ready = x.dtype == np.float64 and not shifted and root is None
    by_column = not stripe and x.strides[0] < x.strides[1]
    buffer = np.empty((most, x.shape[1]), order="F" if by_column else "C")
    taken = buffer if x.dtype == np.float64 else np.empty(buffer.shape, x.dtype)
    laid = x if x.flags.c_contiguous else np.empty((stripe, x.shape[1]), x.dtype)
    laid_from = 0 if laid is x else -1

    def gathered(rows: Array) -> Array:
        nonlocal laid_from
        if (start := rows[0] - rows[0] % stripe) != laid_from:
            laid[: len(x) - start], laid_from = x[start : start + stripe], start
        return laid.take(rows - start if start else rows, 0, taken[: len(rows)], "clip")

    def tile_of(rows: slice | Array) -> Array:
        values = x[rows] if isinstance(rows, slice) else gathered(rows)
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


def _unpack(shift: Array, grams: Array) -> Moments:
    return Moments(
        shift=shift, weight=grams[:, -1, -1], sums=grams[:, -1, :-1], products=grams[:, :-1, :-1]
    )


def _cells(
    n: int, partitions: Mapping[str, Partition], step: int, stripe: int
) -> Iterator[tuple[Array | None, list[slice]]]:
    """For each stripe and cell of the common refinement, its rows (None for all) and tiles."""
    if not partitions:
        yield None, _steps(n, step)
        return
    (code, size), *others = partitions.values()
    for labels, count in others:
        code, size = code.astype(np.int64) * count + labels, size * count
        if size > n:
            code, size = np.unique(code, return_inverse=True)[1], n
    code = code.astype(np.min_scalar_type(size), copy=False)
    for start in range(0, n, stripe):
        order = np.argsort(code[start : start + stripe], kind="stable")
        order += start
        ascending = code[order]
        for rows in np.split(order, np.flatnonzero(ascending[1:] != ascending[:-1]) + 1):
            yield rows, _steps(len(rows), step)


def _thin_product(rows: Array, tile: Array) -> Array:
    """rows @ tile. Unlike `@`, `np.dot` lets other threads run however small its result is."""
    if len(rows) > 3:
        return np.asarray(np.dot(tile.T, rows.T).T)
    return np.array([np.dot(row, tile) for row in rows])


def _steps(n: int, step: int) -> list[slice]:
    return [slice(start, start + step) for start in range(0, n, step)]


def _summer(size: int, block_rows: int) -> Callable[[Array, Array, Array], Array]:
    """Gives the sums by group of a tile, from its labels and the root weights that scaled it."""
    if block_rows * size <= _DENSE_CELLS:
        return lambda tile, labels, root: (root * (labels == np.arange(size)[:, None])) @ tile
    from scipy.sparse import csc_array

    indicators: dict[int, Any] = {}

    def sparse_sums(tile: Array, labels: Array, root: Array) -> Array:
        # Making a sparse matrix takes longer than using it, so one of each length is refilled.
        if (rows := len(tile)) not in indicators:
            parts = np.zeros(rows), np.zeros(rows, np.int32), np.arange(rows + 1, dtype=np.int32)
            indicators[rows] = csc_array(parts, (size, rows))
        indicator = indicators[rows]
        indicator.data[:], indicator.indices[:] = root, labels
        return np.asarray(indicator @ tile)

    return sparse_sums
