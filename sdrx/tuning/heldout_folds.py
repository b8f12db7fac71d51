"""The folds that judge a first component, and those that judge further ones.

In a series, only long stretches far from the training rows show that y depends on x at all. But a
fit must extrapolate to them, and its errors there hide what a further component gains. So those are
judged on short stretches from all over the series.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from sdrx.data import folds
from sdrx.data.blocks import Blocks
from sdrx.numerics import Array
from sdrx.numerics.hashing import uniform
from sdrx.plugin import Problem
from sdrx.tuning.choice import crowded
from sdrx.tuning.refits import Sample

# A short stretch is so many times as long as the gap on each side of it.
_GAPS = 6


class Sides(NamedTuple):
    """A fold, as two functions of the row numbers that pick rows."""

    training: Callable[[Array], Array]
    held_out: Callable[[Array], Array]


def far_apart(rows: Sample, count: int, seed: int) -> list[Sides]:
    """Folds with a whole block between their sides."""
    splits = folds.of_count(count, rows.table, rows.problem.blocks.spaced(), seed=seed)
    return [
        Sides(splits.rows_in(splits.training(fold)), splits.rows_in(splits.held_out(fold)))
        for fold in range(count)
    ]


def short_stretches(problem: Problem) -> Blocks | None:
    """Blocks that last only as long as the gap needs, if those of a series are longer.

    A length that was given stands. So does that of many features, which make the gap unreliable.
    """
    blocks = problem.blocks
    if blocks.kind != "stretches" or problem.labels.block_length or crowded(problem):
        return None
    length = _GAPS * max(blocks.gap[0], 1)
    return replace(blocks, length=(length,)) if length < blocks.length[0] else None


def interleaved(blocks: Blocks, count: int, seed: int) -> list[Sides]:
    """Stretches dealt to the folds at random, since a fixed turn could keep time with a cycle."""
    stretches = np.arange(blocks.shape[0] // blocks.length[0] + 1)
    owner = np.argsort(uniform(stretches, -2 - seed)) % count
    return [
        Sides(
            training=functools.partial(_clear_of, blocks, owner == fold),
            held_out=functools.partial(_within, blocks, owner == fold),
        )
        for fold in range(count)
    ]


def _within(blocks: Blocks, stretches: Array, row: Array, shift: int = 0) -> Array:
    """Whether the time so many steps after each row's lies in one of these stretches."""
    return np.asarray(stretches.take((blocks.cell(row) + shift) // blocks.length[0], mode="clip"))


def _clear_of(blocks: Blocks, stretches: Array, row: Array) -> Array:
    before, after = (_within(blocks, stretches, row, side * blocks.gap[0]) for side in (-1, 1))
    return np.asarray(~(before | after))
