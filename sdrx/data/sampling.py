"""Random samples and shuffled batches of rows, drawn by row number so that chunks do not matter."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator

import numpy as np

from sdrx.data.table import Block, Table
from sdrx.numerics import Array
from sdrx.numerics.hashing import uniform

#: About how many values are in memory at once while batches are drawn.
BUFFER_VALUES = 2**22
# Each load takes rows from this many evenly spread parts of the data, in case it is sorted.
_STRATA = 32
# A load takes about one row in this many from each part, which makes the parts as much wider.
_THINNING = 8


def sample(table: Table, size: int, n_rows: int, seed: int) -> Block:
    """The `size` rows with the smallest random keys, in the order of the keys."""
    # So few rows beyond `size` pass this that little is moved, and enough do but once in 1e20.
    share = (size + 10 * math.sqrt(size) + 100) / n_rows
    block = table.gather(functools.partial(_lucky, share, seed))
    assert block is not None
    return block[np.argsort(uniform(block.row, seed))[:size]]


def _lucky(share: float, seed: int, block: Block) -> Block:
    return block if share >= 1 else block[uniform(block.row, seed) < share]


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
    length = table.reader.shape[0]
    loads = math.ceil(table.size * (table.width + 2) / BUFFER_VALUES)
    if loads == 1:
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
