"""What a pass over the data is made of, whichever way it runs."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, Literal, TypeAlias

import numpy as np

from sdrx.numerics import Array

#: A box of an array's cells.
Window: TypeAlias = tuple[slice, ...]


@dataclass(frozen=True, kw_only=True)
class Task:
    """A block function, and the shape of the blocks that it wants.

    Arrays have their `sample_axes` first. `function(blocks, window)` gets one block of each and
    its place in the whole. Blocks are whole "rows" of all the arrays, or whole "columns" or any
    "tiles" of one array, and hold about `values` numbers. Several arrays that have only the sample
    axes may be cut together in any of these ways.
    """

    function: Callable[[list[Array], Window], Any]
    sample_axes: int
    cut: Literal["rows", "columns", "tiles"] = "rows"
    values: int = 2**20
    #: For whole rows: how many numbers a row stands for.
    width: int = 1
    #: Limits the pass to blocks that meet these ranges of axis 0.
    spans: Sequence[tuple[int, int]] | None = None

    def windows(self, shape: Sequence[int]) -> list[Window]:
        """The blocks of an in-memory array of this shape."""
        samples, features = shape[: self.sample_axes], shape[self.sample_axes :]
        if self.cut == "rows":
            return split(samples, self.values // self.width)
        n, p = math.prod(samples), max(1, math.prod(features))
        rows = n if self.cut == "columns" else max(self.values // p, min(n, 512))
        columns = split(features, self.values // max(1, rows))
        return [(*down, *across) for down in split(samples, rows) for across in columns]

    def call(self, arrays: Sequence[Array], window: Window, origin: Sequence[int] = ()) -> Any:
        """The function's result on one window of arrays that start at `origin` in the whole."""
        blocks = [array[window] for array in arrays]
        if origin:
            window = tuple(
                slice(part.start + start, part.stop + start)
                for part, start in zip(window, origin, strict=False)
            )
        return self.function(blocks, window)

    def run(
        self, arrays: Sequence[Array], windows: Iterable[Window], origin: Sequence[int] = ()
    ) -> Any:
        """The sum of the function's results."""
        return total(self.call(arrays, window, origin) for window in windows)


#: A task, and the arrays that it reads.
Job: TypeAlias = tuple[Task, Sequence[Any]]


def split(shape: Sequence[int], limit: int) -> list[Window]:
    """Boxes of at most `limit` cells that cover `shape`, in C order and near-equal in size."""
    if not shape:
        return [()]
    inner = math.prod(shape[1:])
    if inner * shape[0] == 0:
        return []
    count = -(-shape[0] // max(1, limit // inner))
    if 4 < count < shape[0] // 2:
        count += -count % 8  # so that they share out evenly among threads
    bounds = [shape[0] * i // count for i in range(count + 1)]
    rest = split(shape[1:], limit)
    return [(slice(a, b), *others) for a, b in pairwise(bounds) for others in rest]


def flat_index(window: Window, shape: Sequence[int]) -> Array:
    """The C-order numbers of a window's cells."""
    if not window:
        return np.zeros(1, np.intp)
    index = np.arange(window[0].start, window[0].stop)
    for part, size in zip(window[1:], shape[1:], strict=True):
        index = (index[:, None] * size + np.arange(part.start, part.stop)).ravel()
    return index


def add(a: Any, b: Any) -> Any:
    """Two partial results as one: tuples add by position, dicts by key, and None is nothing."""
    if a is None or b is None:
        return b if a is None else a
    if isinstance(a, tuple):
        return tuple(add(left, right) for left, right in zip(a, b, strict=True))
    if isinstance(a, dict):
        return a | {key: add(a.get(key), value) for key, value in b.items()}
    return a + b


def total(results: Iterable[Any]) -> Any:
    """All of some partial results as one, added in order."""
    result = None
    for item in results:
        result = add(result, item)
    return result
