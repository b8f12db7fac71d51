"""The folds that a plain fit cuts a complete series into, which the groups of a stack share."""

from __future__ import annotations

import functools

import numpy as np

from sdrx.data.blocks import Blocks
from sdrx.data.folds import masks_of
from sdrx.data.table import Block
from sdrx.numerics import Array
from sdrx.tuning.held_out import FOLDS


def fold_bounds(length: int, step: int = 1) -> tuple[int, ...]:
    """Among the rows that are `step` apart, where each fold starts and where the last ends."""
    return (0, *np.cumsum(_masks(length, step, 0)[1].sum(axis=1)).tolist())


def fold_masks(length: int, step: int, gaps: Array) -> tuple[Array, Array]:
    """(groups, folds, rows): masks of the training rows; and (folds, rows), of those held out."""
    distinct, which = np.unique(gaps, return_inverse=True)
    masks = np.array([_masks(length, step, int(gap)) for gap in distinct])
    return masks[which, 0], masks[0, 1]


@functools.lru_cache(256)
def _masks(length: int, step: int, gap: int) -> Array:
    row = np.arange(0, length, step)
    rows = Block(np.zeros((len(row), 1)), np.zeros((len(row), 1)), None, row)
    blocks = Blocks(kind="stretches", shape=(length,), gap=(gap,))
    return np.stack(masks_of(rows, blocks, 0, FOLDS), axis=1)
