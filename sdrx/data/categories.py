"""Strings and other categories, as numbered levels."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd

from sdrx import engine
from sdrx.errors import InputError
from sdrx.numerics import Array


def find_levels(array: Any, who: str) -> tuple[Array, int]:
    """The sorted distinct values, and how many values are not missing."""
    task = engine.Task(_count_levels, array.ndim)
    counts: dict[Any, int] = engine.reduce([engine.Job(task, [array])]) or {}
    try:
        levels = sorted(counts)
    except TypeError:
        raise InputError(
            f"{who} mixes strings with other values. Convert it to one kind."
        ) from None
    return pd.Index(levels, tupleize_cols=False).to_numpy(), sum(counts.values())


def encode(levels: Array, who: str, values: Array) -> Array:
    """Each value's position among the levels, as a float that is NaN where it is missing."""
    codes, found = _factorize(values)
    known = {level: float(i) for i, level in enumerate(levels)} | {"": np.nan}
    for value in found:
        if value not in known:
            raise InputError(
                f"{who} has the level {value!r}, which is not among those seen before: "
                f"{levels[:20].tolist()}. Recode it, or fit again on data that has it."
            )
    return np.array([*(known[value] for value in found), np.nan])[codes].reshape(values.shape)


def _factorize(values: Array) -> tuple[Array, list[Any]]:
    codes, found = pd.factorize(values.ravel())
    return codes, [v.decode() if isinstance(v, bytes) else v for v in found.tolist()]


def _count_levels(blocks: list[Array], _: engine.Window) -> dict[Any, int]:
    codes, found = _factorize(blocks[0])
    counts = np.bincount(codes + 1, minlength=len(found) + 1)[1:]
    # NetCDF has no missing string: it writes an empty one.
    return {value: int(count) for value, count in zip(found, counts, strict=True) if value != ""}
