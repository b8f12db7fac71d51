"""Random samples and shuffled batches of rows, drawn by row number so that chunks do not matter."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator

import numpy as np

from sdrx import engine
from sdrx.data.table import Block, Table
from sdrx.numerics import Array
from sdrx.numerics.hashing import uniform

#: About how many values are in memory at once while batches are drawn.
BUFFER_VALUES = 2**22
# Each load takes rows from this many evenly spread parts of the data, in case it is sorted.
_STRATA = 16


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
    length = table.reader.shape[0]
    loads = min(length, math.ceil(table.size * (table.width + 2) / BUFFER_VALUES))
    segments = [window[0] for window in engine.split([length], length // (loads * _STRATA))]
    # Neighbouring segments form a stratum, and are dealt to the loads at random.
    owner = np.concatenate([rng.permutation(loads) for _ in range(0, len(segments), loads)])
    left: list[Block] = []
    for load in range(loads):
        spans = [(s.start, s.stop) for s, own in zip(segments, owner, strict=False) if own == load]
        bounds: Array = np.ravel(spans) * (table.size // length)
        part = table if loads == 1 else table.weighted(functools.partial(_within, bounds))
        block = part.gather(spans=None if loads == 1 else spans)
        if block is None:
            continue
        block = Block.joined([*left, block])
        order = rng.permutation(len(block))
        whole = len(block) // size * size
        for start in range(0, whole, size):
            yield block[order[start : start + size]]
        left = [block[order[whole:]]] if whole < len(block) else []
    yield from left


def _within(bounds: Array, row: Array) -> Array:
    return np.asarray(np.searchsorted(bounds, row, "right") % 2 == 1)
