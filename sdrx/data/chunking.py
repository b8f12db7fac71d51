"""The inputs of a fit, with small chunks joined to their neighbours."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import Any

import xarray as xr

from sdrx import engine
from sdrx.data.units import is_quantity


def with_joined_chunks(inputs: Sequence[Any]) -> list[Any]:
    """The same values. They are joined together, so that x, y and the weights stay in step."""
    chunked = [_chunked_arrays(value) for value in inputs]
    arrays = [array for own in chunked for array in own.values()]
    if not arrays:
        return list(inputs)
    from sdrx.engine.joining import joined

    new = iter(joined(arrays))
    return [
        _replaced(value, {name: found for name in own if (found := next(new)) is not own[name]})
        for value, own in zip(inputs, chunked, strict=True)
    ]


def _chunked_arrays(value: Any) -> dict[Hashable, Any]:
    if isinstance(value, xr.Dataset):
        variables = {name: value.variables[name] for name in value.data_vars}
    elif isinstance(value, xr.DataArray):
        variables = {None: value.variable}
    else:
        return {None: value} if _is_chunked(value) else {}
    return {k: v.data for k, v in variables.items() if v.chunks and _is_chunked(v.data)}


def _is_chunked(value: Any) -> bool:
    return engine.is_lazy(value) and hasattr(value, "rechunk") and not is_quantity(value)


def _replaced(value: Any, arrays: dict[Hashable, Any]) -> Any:
    if not arrays:
        return value
    if isinstance(value, xr.Dataset):
        return value.assign({k: value.variables[k].copy(False, v) for k, v in arrays.items()})
    return value.copy(False, arrays[None]) if isinstance(value, xr.DataArray) else arrays[None]
