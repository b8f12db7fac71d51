"""Strings and other categories, as numbered levels."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd

from sdrx import engine
from sdrx.data.labelled import Variable, describe
from sdrx.errors import InputError
from sdrx.numerics import Array

#: Text with more levels than this is checked for being an identifier or badly read numbers.
MANY_LEVELS = 20
# NetCDF writes a missing string as an empty one, and `astype(str)` writes the rest.
_MISSING = ("", "nan", "NaN", "<NA>", "NaT")


def find_levels(variable: Variable, array: Any, role: str, declared: bool) -> tuple[Array, int]:
    """The sorted distinct values in the variable's array, and how many values are not missing.

    With `declared`, a pandas categorical's unused levels count too.
    """
    who = describe(variable.name, role)
    if variable.alone is not None and array.size == variable.data.size:
        array = variable.alone()
    task = engine.Task(function=_count_levels, sample_axes=array.ndim)
    counts: dict[Any, int] = engine.reduce([(task, [array])]) or {}
    if declared and variable.declared is not None:
        counts = dict.fromkeys(variable.declared.tolist(), 0) | counts
    counts = {value: count for value, count in counts.items() if value not in _MISSING}
    try:
        levels = pd.Index(sorted(counts), tupleize_cols=False).to_numpy()
    except TypeError:
        raise InputError(f"{who} mixes strings with other values. Convert it to one.") from None
    if variable.declared is None and array.dtype != bool and _are_measurements(levels):
        raise InputError(
            f"{who} is not stored as numbers, but its values look like them, from {levels[0]!r} "
            f"to {levels[-1]!r}. If it holds numbers, convert it, as with pd.to_numeric; if it "
            "holds categories, make it a pandas categorical."
        )
    return levels, sum(counts.values())


def class_levels(variable: Variable, array: Any, declared: bool) -> Array:
    """The classes of y. Codes that are floats only because some are missing become integers."""
    levels, count = find_levels(variable, array, "y", declared)
    if len(levels) == count > 1:
        raise InputError(
            f"y has a different class on each of its {count} rows, such as {levels.tolist()[0]!r}. "
            "If these are numbers, pass them as numbers, without classes=True."
        )
    if variable.ordered and variable.declared is not None:
        levels = levels[np.argsort(pd.Index(variable.declared).get_indexer(levels))]
    whole = array.dtype.kind == levels.dtype.kind == "f" and (np.modf(levels)[0] == 0).all()
    return levels.astype(np.int64) if whole and np.isfinite(levels).all() else levels


def predictor_levels(variable: Variable, array: Any, role: str, declared: bool) -> Array:
    """The levels of a variable that is to become indicators. An identifier is refused."""
    who = describe(variable.name, role)
    levels, count = find_levels(variable, array, role, declared)
    if not count:
        raise InputError(f"{who} has no values. Leave it out.")
    if variable.declared is None and len(levels) > max(MANY_LEVELS, count / 2):
        raise InputError(
            f"{who} holds text with {len(levels)} different values in {count} cells, such as "
            f"{levels[-1]!r}. If it holds numbers, convert it; if it names the samples, make it "
            "the index or leave it out."
        )
    return levels


def _are_measurements(levels: Array) -> bool:
    """Whether these are numbers that were read as text. Codes, all whole numbers, are not."""
    if levels.dtype.kind in "iuf":
        return bool(len(levels))
    numbers = pd.to_numeric(pd.Series(levels, dtype=object), errors="coerce").astype(float)
    return bool(numbers.notna().sum() > MANY_LEVELS and not (numbers % 1 == 0).all())


def encode(levels: Array, who: str, values: Array, *, open_ended: bool = False) -> Array:
    """Each value's position among the levels, as a float that is NaN where it is missing.

    Any other value is refused, or if the levels are `open_ended`, is -1.
    """
    codes, found = _factorize(values)
    known = dict.fromkeys(_MISSING, np.nan) | {level: float(i) for i, level in enumerate(levels)}
    for value in found:
        if value not in known and not open_ended:
            raise InputError(
                f"{who} has the level {value!r}, which is not among those seen before: "
                f"{levels[:20].tolist()}. Recode it, or fit again on data that has it."
            )
    return np.array([*(known.get(value, -1) for value in found), np.nan])[codes].reshape(
        values.shape
    )


def _factorize(values: Array) -> tuple[Array, list[Any]]:
    codes, found = pd.factorize(values.ravel())
    return codes, [v.decode() if isinstance(v, bytes) else v for v in found.tolist()]


def _count_levels(blocks: list[Array], _: engine.Window) -> dict[Any, int]:
    codes, found = _factorize(blocks[0])
    counts = np.bincount(codes + 1, minlength=len(found) + 1)[1:]
    return dict(zip(found, counts.tolist(), strict=True))
