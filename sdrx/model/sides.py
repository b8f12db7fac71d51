"""Finds a model's side variables for new data."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from sdrx import engine
from sdrx.data.align import align
from sdrx.data.frames import converted
from sdrx.data.layout import Field, Layout
from sdrx.data.matching import Matched
from sdrx.errors import InputError
from sdrx.numerics import Array

_COLUMN = "sdrx_column"


def beside_given(side: Layout | None, data: Matched, scores: Any, x: Any, given: Any) -> Any:
    """The scores followed by the side variables' columns. They are `given`, or named in x."""
    if side is None:
        if given is not None:
            raise InputError("This model was fitted without side variables. Leave out given=.")
        return scores
    samples = data.coords.label(scores, (*data.dims, _COLUMN))
    source, arrays = converted(x if given is None else given), [scores]
    for item in side.fields:
        values = source if given is not None and len(side.fields) == 1 else None
        if item.name in getattr(source, "columns", ()) or _has_variable(source, item.name):
            values = source[item.name]
        if values is None:
            name = "its side variable" if item.name is None else f"the side variable {item.name!r}"
            raise InputError(f"This model needs {name} to predict. Put it in x, or pass given=.")
        (array,) = align(samples, None, dim=data.dims, given=values)[1].given
        cells = array.reshape(*scores.shape[:-1], -1)
        if cells.shape[-1] * item.depth != item.width:
            raise InputError(f"given has {cells.shape[-1]} columns, unlike that of the fit.")
        arrays.append(engine.map_rows(functools.partial(_columns, item), cells, item.width))
    return np.concatenate(arrays, axis=-1)


def _has_variable(source: Any, name: Any) -> bool:
    return name in getattr(source, "data_vars", ()) or name in getattr(source, "coords", ())


def _columns(item: Field, cells: Array) -> Array:
    return item.matrix(cells, 1).astype(np.float64)
