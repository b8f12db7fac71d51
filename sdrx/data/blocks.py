"""Which rows belong together. Folds, resamples, permutations and the sample size all ask this."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
import pandas as pd

from sdrx.data.labels import Labels
from sdrx.data.layout import Layout
from sdrx.data.stamps import holds_dates, is_time, labels_along, named_time
from sdrx.numerics import Array


@dataclass(frozen=True, kw_only=True, eq=False)
class Blocks:
    """Rows lie in cells, and a block is a cell or a box of neighbouring ones.

    With independent "rows" each is its own cell. "groups" are cells in no order, "stretches" lie
    along a line of cells such as time steps, and "tiles" on a plane of them.
    """

    kind: Literal["rows", "groups", "stretches", "tiles"] = "rows"
    #: Gives each row's cell from its number. Cells are numbered through `shape` in C order.
    cell: Callable[[Array], Array] = np.asarray
    shape: tuple[int, ...] = ()
    #: Along each axis: the cells in a block, and between training and held-out rows.
    length: tuple[int, ...] = (1,)
    gap: tuple[int, ...] = (0,)
    #: How many rows are worth one independent row.
    inflation: float = 1.0
    #: The factor of that which comes from neighbouring cells, and not from rows that share one.
    memory: float = 1.0
    #: That is set by the slowest features. If most change far faster, this is the factor for those.
    usual_memory: float = math.inf

    @property
    def count(self) -> int:
        """About how many blocks there are, unless they are rows."""
        return math.prod(self.shape) // math.prod(self.length)

    @property
    def ordered(self) -> bool:
        return self.kind in ("stretches", "tiles")

    def spaced(self) -> Blocks:
        """With a gap of a whole block. A fit of many features can hide how long noise lasts."""
        gap = tuple(max(own, size - 1) for own, size in zip(self.gap, self.length, strict=True))
        return self if gap == self.gap else replace(self, gap=gap)

    def grid(self, row: Array) -> tuple[list[Array], tuple[int, ...]]:
        """Some rows' places along each axis, counting only places that they fill; and the shape."""
        cell = self.cell(row)
        along = np.unravel_index(cell, self.shape) if self.ordered else (cell,)
        places = [np.unique(place, return_inverse=True)[1] for place in along]
        return places, tuple(int(place.max()) + 1 for place in places)

    def numbers(self, row: Array, rng: np.random.Generator | None = None) -> Array:
        """Each row's block, from 0. With `rng` the blocks start anywhere, and go round."""
        number: Any = np.zeros(len(row), np.intp)
        for place, size, length in zip(*self.grid(row), self.length, strict=True):
            count = max(1, size // length)
            start = 0 if rng is None or length == 1 else rng.integers(size)
            number = number * count + (place + start) % size * count // size
        return np.asarray(np.unique(number, return_inverse=True)[1])

    def resampled(self, row: Array, rng: np.random.Generator) -> Array:
        """How often a bootstrap of the blocks draws each row."""
        number = np.arange(len(row)) if self.kind == "rows" else self.numbers(row, rng)
        count = int(number.max()) + 1
        return np.bincount(rng.integers(count, size=count), minlength=count)[number]

    def shuffles(self, row: Array, rng: np.random.Generator) -> Iterator[Array]:
        """Without end: for each row, the position of another, such that dependence is kept.

        Cells change places whole. A series or a map slides, and is mirrored at its ends, so it may
        use a row twice. Joining the ends instead would leave a jump that the data does not have.
        """
        while self.kind == "rows":
            yield rng.permutation(len(row))
        places, shape = self.grid(row)
        cell = np.ravel_multi_index(places, shape)
        counts, by_cell = np.bincount(cell, minlength=math.prod(shape)), cell.argsort(kind="stable")
        starts, within = np.cumsum(counts) - counts, np.empty(len(row), np.intp)
        within[by_cell] = np.arange(len(row)) - starts[cell[by_cell]]
        nearest = _nearest_filled(counts.reshape(shape) > 0)
        while True:
            moves = [
                rng.permutation(size) if max(self.length) == 1 else _slid(size, rng)
                for size in shape
            ]
            to = nearest[tuple(move[at] for move, at in zip(moves, places, strict=True))]
            yield by_cell[starts[to] + within % counts[to]]

    def facts(self) -> dict[str, Any]:
        """What a result says about them."""
        length = self.length[0] if len(self.length) == 1 else list(self.length)
        return {"blocks": self.kind} | ({"block_length": length} if self.ordered else {})


INDEPENDENT = Blocks()


def in_groups(row: Array, group: Array, size: int) -> Blocks:
    """Groups, from the number of each of some ascending rows'. Any other row is its own."""
    count = int(group.max()) + 1
    cell = functools.partial(_group, row, group, count)
    return Blocks(kind="groups", cell=cell, shape=(count + size * (len(row) < size),))


def along_dims(
    samples: Layout, dims: Sequence[Hashable], *, ordered: bool, ranks: Array | None = None
) -> Blocks:
    """A cell for each place along some sample dimensions. Those along one may have `ranks`."""
    axes = [samples.dims.index(dim) for dim in dims]
    strides = [(math.prod(samples.shape[axis + 1 :]), samples.shape[axis]) for axis in axes]
    shape = tuple(size for _, size in strides) if ranks is None else (int(ranks.max()) + 1,)
    cell = functools.partial(_cell, strides, ranks)
    if not ordered:
        return Blocks(kind="groups", cell=cell, shape=(math.prod(shape),))
    return Blocks(
        kind="stretches" if len(shape) == 1 else "tiles",
        cell=cell,
        shape=shape,
        length=(1,) * len(shape),
        gap=(0,) * len(shape),
    )


def labelled_blocks(labels: Labels) -> Blocks:
    """The cells that the labels alone show: the user's own, time steps, or an ensemble's cases."""
    samples = labels.samples
    if samples is None or labels.independent:
        return INDEPENDENT
    if "blocks" in labels.groupings:
        codes = labels.groupings["blocks"][0]
        row = np.flatnonzero(codes >= 0)
        return in_groups(row, codes[row], len(codes))
    if (dated := time_axis(samples, labels.cases)) is not None:
        dim, times = dated
        in_order = times is None or (times.is_monotonic_increasing and times.is_unique)
        ranks = None if in_order else np.maximum(pd.factorize(times, sort=True)[0], 0)
        return along_dims(samples, [dim], ordered=True, ranks=ranks)
    if len(labels.cases) < len(samples.dims):
        return along_dims(samples, labels.cases, ordered=False)
    return INDEPENDENT


def time_axis(samples: Layout, dims: Sequence[Hashable]) -> tuple[Hashable, Any] | None:
    """The first of these dimensions that time runs along, and its times if it has any.

    Dates go before durations, such as a forecast's lead.
    """

    def undated(dim: Hashable) -> bool:
        return not any(holds_dates(*own[1:]) for own in labels_along(samples.coords, dim))

    for dim in sorted(dims, key=undated):
        for name, times, attrs in labels_along(samples.coords, dim):
            if is_time(name, times, attrs):
                return dim, times
        if named_time(dim):
            return dim, samples.coords.indexes.get(dim)
    return None


def period(labels: Labels) -> str | None:
    """For rows in blocks, a name for the time that they cover: empty if they have no labels."""
    if labels.samples is None or labelled_blocks(labels).kind == "rows":
        return None
    return "; ".join(f"{at[0]} to {at[-1]}" for at in labels.samples.coords.indexes.values())


def _slid(size: int, rng: np.random.Generator) -> Array:
    """The places along an axis, from a random start on a path that goes there and back."""
    path = (np.arange(size) + rng.integers(2 * size)) % (2 * size)
    return np.asarray(np.minimum(path, 2 * size - 1 - path))


def _nearest_filled(filled: Array) -> Array:
    """For each cell of a grid, the number of the nearest that has rows."""
    from scipy.ndimage import distance_transform_edt

    places = distance_transform_edt(~filled, return_distances=False, return_indices=True)
    return np.asarray(np.ravel_multi_index(tuple(places), filled.shape))


def _group(known: Array, group: Array, count: int, row: Array) -> Array:
    at = np.minimum(np.searchsorted(known, row), len(known) - 1)
    return np.where(known[at] == row, group[at], count + row)


def _cell(strides: Sequence[tuple[int, int]], ranks: Array | None, row: Array) -> Array:
    cell: Any = 0
    for stride, size in strides:
        cell = cell * size + row // stride % size
    return np.asarray(cell if ranks is None else ranks[cell])
