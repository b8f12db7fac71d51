"""The moments of one block of rows, overall and by group, with each row multiplied once."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

import numpy as np

from sdrx.numerics import Array
from sdrx.numerics.extremes import TileSpread, far_bounds
from sdrx.numerics.moments import Moments
from sdrx.numerics.tiles import Check, Tiles, runs, steps

# A tile of this many float64 values stays in a core's cache while it is multiplied.
_TILE_VALUES = 3 * 2**16
# Past this many cells, a sparse indicator matrix is cheaper than a dense one.
_DENSE_CELLS = 2**16

#: Each row's group, and the number of groups.
Partition: TypeAlias = tuple[Array, int]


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
    tiles = Tiles(x=x, shift=shift[:p], root=root, check=check)
    tally = _Tally(x.shape, k, covariances_by, means_by)
    # Rows that are picked out are slow to search for far values, so their tiles are smaller.
    step = max(_TILE_VALUES // (2 if covariances_by else 1) // (p + 1), min(4 * p, 2048))
    cells = _cells(covariances_by) if covariances_by else None
    if cells is not None and tiles.by_column:
        _add_sorted_stripes(tally, tiles, side, cells, step)
    else:
        _add_rows(tally, tiles, side, cells, step)
    sums = tally.sums
    for key, (labels, size) in means_by.items():
        index = labels.astype(np.intp, copy=False)
        for j, row in enumerate(side[:-1] if root is None else side[:-1] * root):
            sums[key][:, p + j] = np.bincount(index, row, size)
        sums[key][:, k] = np.bincount(index, weight, size)

    groups = {
        key: Moments(shift=shift, weight=s[:, k], sums=s[:, :k], products=None)
        for key, s in sums.items()
    }
    groups |= {key: _unpack(shift, gram) for key, gram in tally.grams.items()}
    return _unpack(shift, tally.total[None]), groups, far_bounds(x, tally.spreads)


def _shift(x: Array) -> Array:
    """A central value of each column; or zeros, if every column has values on both sides of 0."""
    probe = np.sort(x[:: max(1, len(x) // 31)].astype(np.float64), axis=0)
    if (probe[1 % len(probe)] <= 0).all() and (probe[-2 % len(probe)] >= 0).all():
        return np.zeros(x.shape[1])
    return np.array(probe[len(probe) // 2])


class _Tally:
    """The sums so far. Their columns are the p of x, the extra ones up to k, and then ones."""

    def __init__(
        self,
        shape: tuple[int, ...],
        k: int,
        covariances_by: Mapping[str, Partition],
        means_by: Mapping[str, Partition],
    ) -> None:
        n, self.p = shape
        self._covariances_by, self._means_by = covariances_by, means_by
        self._summers = {key: _summer(size, n) for key, (_, size) in means_by.items()}
        self.total = np.zeros((k + 1, k + 1))
        self.grams = {
            key: np.zeros((size, k + 1, k + 1)) for key, (_, size) in covariances_by.items()
        }
        self.sums = {key: np.zeros((size, k + 1)) for key, (_, size) in means_by.items()}
        self.spreads: list[TileSpread] = []

    def add_products(self, gram: Array, row: int) -> None:
        """The products of some rows that are in the same groups as this one."""
        self.total += gram
        for key, (labels, _) in self._covariances_by.items():
            self.grams[key][labels[row]] += gram

    def add_sums(self, tile: Array, rows: slice | Array, root: Array) -> Array | None:
        """The sums of x by group. Gives those of the last partition, if there is one."""
        by_group = None
        for key, (labels, _) in self._means_by.items():
            by_group = self._summers[key](tile, labels[rows], root)
            self.sums[key][:, : self.p] += by_group
        return by_group

    def add_spread(self, rows: slice | Array, gram: Array, sums: Array, weight: float) -> None:
        """How widely each column of x varies in a tile. The copies let its products go."""
        self.spreads.append((rows, gram.diagonal()[: self.p].copy(), sums[: self.p].copy(), weight))


def _add_rows(tally: _Tally, tiles: Tiles, side: Array, cells: Partition | None, step: int) -> None:
    """Add the rows in their order, or else gather those of each cell in turn."""
    p, read = tally.p, tiles.reader(min(step, len(tiles.x)))
    members: list[Array | None] = [None]
    if cells is not None:
        order = np.argsort(cells[0], kind="stable")
        members = [order[start:stop] for start, stop in runs(cells[0][order])]
    for rows in members:
        cell, beside = np.zeros_like(tally.total), side if rows is None else side.take(rows, axis=1)
        for piece in steps(0, beside.shape[1], step):
            where, own = piece if rows is None else rows[piece], beside[:, piece]
            tile = read(where)
            gram = tile.T @ tile
            by_group = tally.add_sums(tile, where, own[-1])
            if by_group is not None and len(own) == 2:  # those sums spare a product with the ones
                cross = np.array([np.dot(own[0], tile), by_group.sum(axis=0)])
            else:
                cross = _thin_product(own, tile)
            cell[:p, :p] += gram
            cell[p:, :p] += cross
            weight = len(tile) if tiles.root is None else own[-1] @ own[-1]
            tally.add_spread(where, gram, cross[-1], weight)
        cell[:p, p:], cell[p:, p:] = cell[p:, :p].T, beside @ beside.T
        tally.add_products(cell, 0 if rows is None else rows[0])


def _add_sorted_stripes(
    tally: _Tally, tiles: Tiles, side: Array, cells: Partition, step: int
) -> None:
    """Add rows that cannot be gathered quickly, by sorting a stripe of them at a time."""
    cell, count = cells
    # A stripe has about half a tile for each cell: more would spill from the cache.
    stripe = min(len(cell), count * (step // 2))
    for rows, values in tiles.sorted_stripes(cell, side, stripe):
        tally.add_sums(values[: tally.p].T, rows, values[-1])
        for start, stop in runs(cell[rows]):
            for piece in steps(start, stop, step):
                tile = values[:, piece]
                gram = tile @ tile.T
                tally.add_products(gram, rows[start])
                tally.add_spread(rows[piece], gram, gram[-1], gram[-1, -1])


def _unpack(shift: Array, grams: Array) -> Moments:
    return Moments(
        shift=shift, weight=grams[:, -1, -1], sums=grams[:, -1, :-1], products=grams[:, :-1, :-1]
    )


def _cells(partitions: Mapping[str, Partition]) -> Partition:
    """The common refinement of some partitions."""
    (code, size), *others = partitions.values()
    for labels, count in others:
        code, size = code.astype(np.int64) * count + labels, size * count
        if size > len(code):
            code, size = np.unique(code, return_inverse=True)[1], len(code)
    return code.astype(np.min_scalar_type(size), copy=False), size


def _thin_product(rows: Array, tile: Array) -> Array:
    """rows @ tile. Unlike `@`, `np.dot` lets other threads run however small its result is."""
    if len(rows) > 3:
        return np.asarray(np.dot(tile.T, rows.T).T)
    return np.array([np.dot(row, tile) for row in rows])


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
