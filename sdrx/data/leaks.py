"""Finds the variables of x that y was made from, so that y cannot predict itself."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from sdrx import engine
from sdrx.data import pairing
from sdrx.data.frames import is_frame
from sdrx.data.labelled import labelled
from sdrx.data.layout import Layout
from sdrx.errors import InputError
from sdrx.numerics import Array

# About so many values are compared, spread over all the samples.
_COMPARED = 2**16
# A variable with at most this many values may have been recoded in any order.
_FEW_VALUES = 50
# With fewer rows than this away from y's commonest value, a rule could hold by chance.
_EVIDENCE = 8


def without_response(x: Any, y: Any, period: str | None) -> tuple[Any, list[str]]:
    """x less any variable that y is a copy of; and notes. `period` is as in `pairing.pair`.

    A variable with y's name may also have been recoded. A lagged copy or a forecast of y stays.
    """
    if y is None or isinstance(y, str) or not (is_frame(x) or isinstance(x, xr.Dataset)):
        return x, []
    known = x.columns if is_frame(x) else x.data_vars
    responses = {getattr(y, "name", None): y}
    if is_frame(y) or isinstance(y, xr.Dataset):
        responses = {name: y[name] for name in (y.columns if is_frame(y) else y.data_vars)}
    names: list[Hashable] = []
    for own, response in responses.items():
        namesake = [own] if own is not None and own in known else []
        for name in namesake or _lookalikes(x, response):
            recoded = name == own and isinstance(own, str)  # numbers are shared names by chance
            if _is_source(x[name], response, period, recoded):
                names.append(name)
    if names:
        x = x.drop(columns=names) if is_frame(x) else x.drop_vars(names)
    return x, [f"{name!r} is the response, so it was not used as a predictor." for name in names]


def _lookalikes(x: Any, y: Any) -> list[Hashable]:
    """The named columns, if in memory, that have y's value at one position."""
    if np.ndim(y) != 1 or engine.is_lazy(getattr(y, "data", y)):
        return []
    values = np.asarray(y)
    if not (known := pd.notna(values)).any():
        return []
    row = int(known.argmax())
    if isinstance(x, pd.DataFrame) and len(x) == len(y):
        cells = zip(x.columns.tolist(), x.iloc[row].to_numpy(), strict=True)
    elif isinstance(x, xr.Dataset):
        columns = {name: x.variables[name] for name in x.data_vars}
        columns = {k: v for k, v in columns.items() if v.shape == values.shape and not v.chunks}
        cells = zip(columns, (v[row].values[()] for v in columns.values()), strict=True)
    else:
        return []
    same = values[row : row + 1].tolist()
    return [
        name for name, cell in cells if isinstance(name, str) and np.isscalar(cell) and cell in same
    ]


def _is_source(column: Any, y: Any, period: str | None, recoded: bool) -> bool:
    """Whether y is this variable, or a recoding of it. A curve, such as its log, is refused."""
    both = _side_by_side(column, y, period)
    if both is None or not len(both):
        return False
    if (both.x == both.y).all():
        return recoded or both.y.nunique() > 1
    if not recoded or not _is_function(both.x, both.y):
        return False
    if both.x.nunique() <= _FEW_VALUES or labelled(y, "y").variables[0].categorical:
        return True
    raise InputError(
        f"y is a function of the variable {y.name!r} of x, so it would predict itself. Drop that "
        "variable from x, or rename y if this is meant."
    )


def _side_by_side(column: Any, y: Any, period: str | None) -> pd.DataFrame | None:
    """Some of the pairs of values that a fit would see, or None if they do not pair one to one."""
    if np.ndim(column) != np.ndim(y) or not np.ndim(y):
        return None
    try:
        source = labelled(column, "y")
        (own,) = source.variables
        grid = Layout.of(own.dims, own.data.shape, source.coords)
        source = replace(source, kind="table") if len(own.dims) == 1 else source
        ((_, paired),) = pairing.beside(y, "y", source, grid, None, None, period)
    except InputError:
        return None
    if paired.size != grid.size:
        return None
    pair = {"x": _spread(own.array(own.dims, ())), "y": _spread(paired)}
    return pd.DataFrame(pair).dropna().infer_objects()


def _spread(array: Any) -> Array:
    """Evenly spread values, since a table may be sorted or a series start late."""
    step = int(np.ceil((array.size / _COMPARED) ** (1 / max(1, sum(n > 1 for n in array.shape)))))
    return np.asarray(array[(slice(None, None, step),) * array.ndim]).ravel()


def _is_function(x: pd.Series, y: pd.Series) -> bool:
    """Whether y is a recoding of a few values, bins of many, or a curve that turns at most once."""
    if len(y) - y.value_counts().iloc[0] < _EVIDENCE:
        return False
    pairs = pd.DataFrame({"x": x, "y": y}).drop_duplicates()
    if not pairs.x.is_unique:
        return False
    if len(pairs) <= min(_FEW_VALUES, len(y) / 2):
        return True
    if x.dtype.kind not in "iuf":
        return False
    curve = pairs.sort_values("x").y
    steps = np.diff(curve.to_numpy(float) if curve.dtype.kind in "iuf" else pd.factorize(curve)[0])
    return bool(np.count_nonzero(np.diff(np.sign(steps[steps != 0]))) <= 1)
