"""The moments of one block of rows, overall and by group, with each row multiplied once."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, TypeAlias

import numpy as np

from sdrx.numerics import Array
from sdrx.numerics.extremes import TileSpread, far_bounds
from sdrx.numerics.moments import Moments
from sdrx.numerics.tiles import Check, Reader, by_column, reader, runs, sorted_stripes, steps

# A tile of this many float64 values stays in a core's cache while it is multiplied.
_TILE_VALUES = 3 * 2**16
# Past this many cells, a sparse indicator matrix is cheaper than a dense one.
_DENSE_CELLS = 2**16

#: Each row's group, and the number of groups.
Partition: TypeAlias = tuple[Array, int]
# Some rows of one cell: the number of any of them, their products, and the spreads of their tiles.
_Part: TypeAlias = tuple[int, Array, list[TileSpread]]
# Adds a tile's sums by group, from its rows and root weights. Gives those of the last partition.
_AddSums: TypeAlias = Callable[[Array, slice | Array, Array], Array | None]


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
    summers = {key: _summer(size, n) for key, (_, size) in means_by.items()}
    total, spreads = np.zeros((k + 1, k + 1)), list[TileSpread]()

    def add_sums(tile: Array, rows: slice | Array, own_root: Array) -> Array | None:
        by_group = None
        for key, (labels, _) in means_by.items():
            sums[key][:, :p] += (by_group := summers[key](tile, labels[rows], own_root))
        return by_group

    # Rows that are picked out are slow to search for far values, so their tiles are smaller.
    step = max(_TILE_VALUES // (2 if covariances_by else 1) // (p + 1), min(4 * p, 2048))
    cell, cells = _cells(covariances_by) if covariances_by else (None, 1)
    if cell is not None and by_column(x):
        # A stripe has about half a tile for each cell. More would spill from the cache.
        most = cells * (step // 2)
        stripes = sorted_stripes(x, shift[:p], root, check=check, most=most, key=cell, side=side)
        parts = _parts_of_stripes(stripes, cell, add_sums, p=p, step=step)
    else:
        read = reader(x, shift[:p], root, check=check, most=step)
        parts = _parts_of_rows(
            read, cell, add_sums, side, p=p, step=step, weighted=root is not None
        )
    for row, gram, own_spreads in parts:
        total += gram
        spreads += own_spreads
        for key, (labels, _) in covariances_by.items():
            grams[key][labels[row]] += gram
    for key, (labels, size) in means_by.items():
        index = labels.astype(np.intp, copy=False)
        for j, values in enumerate(side[:-1] if root is None else side[:-1] * root):
            sums[key][:, p + j] = np.bincount(index, values, size)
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


def _parts_of_rows(
    read: Reader,
    cell: Array | None,
    add_sums: _AddSums,
    side: Array,
    *,
    p: int,
    step: int,
    weighted: bool,
) -> Iterator[_Part]:
    """All the rows in their order, or else those of each cell gathered in turn."""
    members: list[Array | None] = [None]
    if cell is not None:
        order = np.argsort(cell, kind="stable")
        members = [order[start:stop] for start, stop in runs(cell[order])]
    for rows in members:
        beside = side if rows is None else side.take(rows, axis=1)
        products, spreads = np.zeros((p + len(side),) * 2), []
        for piece in steps(0, beside.shape[1], step):
            where, own = piece if rows is None else rows[piece], beside[:, piece]
            tile = read(where)
            gram, by_group = tile.T @ tile, add_sums(tile, where, own[-1])
            if by_group is not None and len(own) == 2:  # those sums spare a product with the ones
                cross = np.array([np.dot(own[0], tile), by_group.sum(axis=0)])
            else:
                cross = _thin_product(own, tile)
            products[:p, :p] += gram
            products[p:, :p] += cross
            weight = own[-1] @ own[-1] if weighted else len(tile)
            spreads.append(_spread(where, gram.diagonal(), cross[-1], weight))
        products[:p, p:], products[p:, p:] = products[p:, :p].T, beside @ beside.T
        yield 0 if rows is None else rows[0], products, spreads


def _parts_of_stripes(
    stripes: Iterable[tuple[Array, Array]], cell: Array, add_sums: _AddSums, *, p: int, step: int
) -> Iterator[_Part]:
    """The tiles of stripes that are sorted by cell, each multiplied with its side at once."""
    for rows, values in stripes:
        add_sums(values[:p].T, rows, values[-1])
        for start, stop in runs(cell[rows]):
            for piece in steps(start, stop, step):
                tile = values[:, piece]
                gram = tile @ tile.T
                spread = _spread(rows[piece], gram.diagonal()[:p], gram[-1, :p], gram[-1, -1])
                yield rows[start], gram, [spread]


def _spread(rows: slice | Array, squares: Array, sums: Array, weight: float) -> TileSpread:
    """With copies, so that the tile's products are not held."""
    return rows, squares.copy(), sums.copy(), weight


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
