"""Arrays whose first axis holds many small data sets. A length of 1 there is shared by them all."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from sdrx.numerics import Array

# The rows of so many numbers stay in the cache while several steps go over them. With fewer, NumPy
# would keep the interpreter's lock through products that have under 500 results.
_TILE_VALUES = 2**19


def picked(values: Array, sets: Array) -> Array:
    """Some ascending sets' part of an array. It is a view if they are neighbours."""
    if len(values) == 1:
        return values
    if len(sets) and sets[-1] - sets[0] < len(sets):
        return values[sets[0] : sets[-1] + 1]
    return np.asarray(values[sets])


def has_ties(ascending: Array) -> Array:
    """A mask of the sets whose sorted values repeat, or have a NaN."""
    return np.asarray(~(ascending[..., 1:] > ascending[..., :-1]).all(axis=-1))


def tiled(function: Callable[[Array], tuple[Any, ...]], count: int, size: int) -> list[Array]:
    """The arrays that a function gives for `count` sets of `size` numbers, a few sets at a time."""
    tiles = np.array_split(np.arange(count), min(count, -(-count * size // _TILE_VALUES)))
    parts = [function(sets) for sets in tiles]
    return [own[0] if len(own) == 1 else np.concatenate(own) for own in zip(*parts, strict=True)]
