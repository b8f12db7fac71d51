"""Random samples and shuffled batches of rows, drawn by row number so that chunks do not matter."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from sdrx.data.probe import among as among_rows
from sdrx.data.rows import Block
from sdrx.data.table import Table
from sdrx.numerics import Array
from sdrx.numerics.hashing import uniform

#: About how many values are in memory at once while batches are drawn.
BUFFER_VALUES = 2**22
#: The rows that a first pass keeps to measure errors on, unless it can keep so many values.
DRAWN_ROWS, _WHOLE_VALUES = 2**12, 2**19
# Each load takes rows from this many evenly spread parts of the data, in case it is sorted.
_STRATA = 32
# A load takes about one row in this many from each part, which makes the parts as much wider.
_THINNING = 8


@dataclass(frozen=True, kw_only=True)
class Draw:
    """The `size` rows with the smallest random keys, in the order of the keys.

    Draws from blocks add with `+`, so any pass can take one. The keys are a hash of the row
    numbers: chunks do not matter, and a smaller draw is the start of a larger one.

    Attributes
    ----------
    block
        The rows that were drawn.
    size
        The most rows that it holds.
    seed
        The seed of the keys.
    count, weight
        The number of rows that it was drawn from, and their weight.
    """

    block: Block
    size: int
    seed: int
    count: int
    weight: float

    @classmethod
    def of(cls, block: Block, *, size: int, seed: int, among: int = 1) -> Draw:
        """The draw from one block. Knowing how many rows it is `among` saves copying most."""
        keys = uniform(block.row, seed)
        lucky = np.flatnonzero(keys < _with_spares(size) / among)
        drawn = block[lucky[np.argsort(keys[lucky])[:size]]]
        return cls(block=drawn, size=size, seed=seed, count=len(block), weight=float(block.w.sum()))

    def __add__(self, other: Draw) -> Draw:
        both = Draw.of(Block.joined([self.block, other.block]), size=self.size, seed=self.seed)
        return replace(both, count=self.count + other.count, weight=self.weight + other.weight)


def _with_spares(size: int) -> float:
    """If so many rows are expected, little is moved, and `size` are found but once in 1e20."""
    return size + 10 * math.sqrt(size) + 100


def sample(table: Table, *, size: int, seed: int, among: int | Array) -> Block:
    """One pass: the rows of a `Draw` from a table that has `among` rows.

    If that is a count for each class, about equally many are drawn from each, while they last.
    """
    counts = np.atleast_1d(among)
    if table.numbers is not None:
        # Rows in memory are drawn by position, as they would be if they were all the data.
        block = table.in_memory()
        places = _places(counts, seed, replace(block, row=np.arange(len(block))))
        return block[np.argsort(places)[:size]]
    ends = np.sort(np.append(0, counts))
    drawn_by_then = np.cumsum(ends) + ends * np.arange(len(ends))[::-1]
    last = np.interp(_with_spares(size), drawn_by_then, ends, right=np.inf)
    first = functools.partial(_first_placed, counts, seed, size, last)
    return first(table.in_memory(first))


def _places(counts: Array, seed: int, block: Block) -> Array:
    """About how many rows of its class are drawn before each row. Those of no class come last."""
    keys = uniform(block.row, seed)
    if len(counts) == 1:
        return np.asarray(keys * counts[0])
    classes = np.nan_to_num(block.y[:, 0], nan=len(counts)).astype(np.intp)
    return np.asarray(keys * np.append(counts, np.inf)[classes])


def _first_placed(counts: Array, seed: int, size: int, last: float, block: Block) -> Block:
    places = _places(counts, seed, block)
    lucky = np.flatnonzero(places <= last)
    return block[lucky[np.argsort(places[lucky])[:size]]]


def finishing_rows(rows: int, width: int) -> int:
    """The size of a sample from whose fit one Newton step reaches the fit to so many rows.

    The step is sqrt(rows / size) standard errors long, and the sample's curvature errs by a few
    times sqrt(width / size).
    """
    wanted = max(2**16, 10 * math.sqrt(rows * width))
    return int(min(wanted, max(2**23 // width, 2**13)))


def sample_seed(seed: int, draw: int = 0) -> int:
    """The seed of the keys for one of a fit's samples."""
    return seed * 1009 + draw


def sampled_from(table: Table, seed: int) -> Callable[[Block], Block]:
    """A function that gives a block's part in the sample for finishing a fit with this seed.

    It allows for a tenth of the rows to be left out.
    """
    share = 1.15 * finishing_rows(table.size, table.width) / table.size
    return functools.partial(_rows_below, share, sample_seed(seed))


def _rows_below(share: float, seed: int, block: Block) -> Block:
    return block[np.flatnonzero(uniform(block.row, seed) < share)]


def drawn_from(table: Table) -> Callable[[Block], Block]:
    """A function that gives a block's part in a sample, or in all the rows if they are few.

    Unlike a `Draw`, it costs nothing for the rows that it passes over.
    """
    width = max(table.width, 0 if table.y is None else table.y.shape[-1])
    if table.numbers is not None or table.size <= max(DRAWN_ROWS, _WHOLE_VALUES // width):
        return functools.partial(_rows_among, None)
    rows = np.random.default_rng(0).choice(table.size, DRAWN_ROWS, replace=False)
    return functools.partial(_rows_among, np.sort(rows))


def _rows_among(rows: Array | None, block: Block) -> Block:
    # Either is a copy, so a chunk is not kept alive by a view of it.
    return replace(block, x=block.x.copy()) if rows is None else block[among_rows(rows, block.row)]


def batches(table: Table, size: int, rng: np.random.Generator) -> Iterator[Block]:
    """Every row once, shuffled within loads that each span the whole range of rows."""
    left: list[Block] = []
    for load in _loads(table, rng):
        if load is None:
            continue
        block = Block.joined([*left, load])
        del load
        order = rng.permutation(len(block))
        whole = len(block) // size * size
        for start in range(0, whole, size):
            yield block[order[start : start + size]]
        left = [block[order[whole:]]] if whole < len(block) else []
        del block
    yield from left


def _loads(table: Table, rng: np.random.Generator) -> Iterator[Block | None]:
    """The rows in parts of bounded size, each read from a bounded number of ranges.

    Up to `_THINNING` loads are plain random samples, at a pass each. More are in groups of about
    that many, and each group shares out the rows of its own ranges.
    """
    length = table.shape[0]
    loads = math.ceil(table.size * (table.width + 2) / BUFFER_VALUES)
    if loads == 1 or table.numbers is not None:
        yield table.gather()
        return
    groups = max(1, min(math.ceil(loads / _THINNING), length // _STRATA))
    thinning, seed = math.ceil(loads / groups), int(rng.integers(2**31))
    # Neighbouring segments form a stratum, and are dealt to the groups at random.
    edges = np.arange(_STRATA * groups + 1) * length // (_STRATA * groups)
    dealt = rng.permuted(np.arange(_STRATA * groups).reshape(_STRATA, groups), axis=1)
    for load in rng.permutation(groups * thinning):
        segments = dealt[:, load // thinning]
        spans = [(int(edges[s]), int(edges[s + 1])) for s in segments] if groups > 1 else None
        bounds: Array = np.ravel(spans or (0, length)) * (table.size // length)
        chosen = functools.partial(_chosen, bounds, thinning, load % thinning, seed)
        yield table.weighted(chosen).gather(spans=spans)


def _chosen(bounds: Array, thinning: int, turn: int, seed: int, row: Array) -> Array:
    within = np.searchsorted(bounds, row, "right") % 2 == 1
    return np.asarray(within & ((uniform(row, seed) * thinning).astype(int) == turn))
