"""The rows that a network trains on: some held out, and the rest as an endless stream."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace

import numpy as np

from sdrx.plugin import Array, Block, Draw, Problem

#: The most values in memory of labelled rows, of unlabelled rows, and of a streamed block.
KEPT_VALUES = 2**21
#: How many rows of each kind are drawn when they do not all fit.
DRAWN_ROWS = 2048
_HELD_SHARE = 0.15
# Reading costs more than training when rows are long, so those are used several times a read.
_ECHO_WIDTH, _MOST_ECHOES = 32, 8


def is_labelled(block: Block) -> Array:
    return np.asarray(~np.isnan(block.y).any(axis=1))


def _draws(size: int, seed: int, block: Block) -> tuple[Draw, ...]:
    """The labelled rows and the unlabelled."""
    labelled = is_labelled(block)
    return tuple(Draw.of(block[kind], size=size, seed=seed) for kind in (labelled, ~labelled))


def _whole(block: Block, seed: int) -> tuple[Draw, ...]:
    """The same for all the rows, which are in random order already."""
    kinds = block[is_labelled(block)], block[~is_labelled(block)]
    return tuple(
        Draw(block=k, size=len(k), seed=seed, count=len(k), weight=float(k.w.sum())) for k in kinds
    )


class TrainingRows:
    """A problem's rows, ready for training. Making it costs one pass.

    Streams give each row as often as its weight says, so that their own rows are unweighted.
    """

    def __init__(self, problem: Problem, most_held: int, unlabelled_too: bool) -> None:
        self._problem, width = problem, problem.p + problem.response.size
        self._limit = max(DRAWN_ROWS, KEPT_VALUES // (width + 2))
        self._echoes = min(math.ceil(width / _ECHO_WIDTH), _MOST_ECHOES)
        if problem.n_rows <= self._limit:
            self._draws = _whole(problem.sample(problem.n_rows), problem.seed)
        else:
            # Although not all the rows fit, those of a rare kind may.
            size = self._limit if unlabelled_too else DRAWN_ROWS
            self._draws = problem.reduce(functools.partial(_draws, size, problem.seed))
        labelled, unlabelled = self._draws
        most_held //= 2 if unlabelled.count else 1
        #: The rows that decide when to stop.
        self.held = Block.joined(
            [draw.block[: min(int(_HELD_SHARE * draw.count), most_held)] for draw in self._draws]
        )
        #: Random labelled rows.
        self.sample: Block = labelled.block[:DRAWN_ROWS]
        self.n_labelled: int = labelled.count
        self.labelled_share: float = labelled.weight / problem.total_weight
        #: Whether the labelled rows, which may be very rare, have a stream of their own.
        self.labels_apart = bool(unlabelled.count) and len(labelled.block) == labelled.count
        #: The most rows that were read in any one epoch.
        self.rows_read = 0
        self._epochs = itertools.count()

    def stream(
        self, rng: np.random.Generator, *, hold_out: bool, labelled: bool = False
    ) -> Callable[[int], Block]:
        """A function that gives any number of further rows, of all or of the labelled alone."""
        draws = self._draws[: 1 if labelled else 2]
        if all(len(draw.block) == draw.count for draw in draws):
            block = Block.joined([draw.block for draw in draws])
            self.rows_read = max(self.rows_read, len(block))
            block = self._usable(block, hold_out)
            # Small data is shuffled many epochs at a time.
            repeats = math.ceil(2**14 / len(block))
            return _Queue((block, _shuffled(block.w, repeats, rng)) for _ in itertools.count())
        return _Queue(self._read(rng, hold_out))

    def _usable(self, block: Block, hold_out: bool) -> Block:
        block = replace(block, x=block.x.astype(np.float32))
        return block[~np.isin(block.row, self.held.row)] if hold_out else block

    def _read(self, rng: np.random.Generator, hold_out: bool) -> Iterator[tuple[Block, Array]]:
        problem, held = self._problem, self.held.w if hold_out else np.empty(0)
        for epoch in self._epochs:
            count = 0
            for block in problem.batches(self._limit, epoch):
                count += len(block)
                self.rows_read = max(self.rows_read, count)
                if len(block := self._usable(block, hold_out)):
                    share = block.w.sum() / max(problem.total_weight - held.sum(), block.w.sum())
                    due = math.ceil(self._echoes * share * (problem.n_rows - len(held)))
                    for left in range(due, 0, -len(block)):
                        yield block, _shuffled(block.w, 1, rng)[:left]


def _shuffled(weight: Array, epochs: int, rng: np.random.Generator) -> Array:
    """Positions in random order, each as often as its weight says, by systematic resampling."""
    count, ends = len(weight), np.cumsum(weight / weight.mean())
    points = np.arange(count) + rng.uniform(1e-6, 1 - 1e-6, (epochs, 1))
    positions = np.minimum(np.searchsorted(ends, points), count - 1)
    return rng.permuted(positions, axis=1).ravel()


class _Queue:
    """Deals out the rows at some positions of some blocks, in any portions."""

    def __init__(self, parts: Iterable[tuple[Block, Array]]) -> None:
        self._parts = iter(parts)
        self._block, self._left = next(self._parts)

    def __call__(self, count: int) -> Block:
        pieces = []
        while count > len(self._left):
            pieces.append(self._block[self._left])
            count -= len(self._left)
            self._block, self._left = next(self._parts)
        pieces.append(self._block[self._left[:count]])
        self._left = self._left[count:]
        return Block.joined(pieces)
