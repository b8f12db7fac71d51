"""What the CF conventions say of a variable: which values are missing, and how it was packed."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr

from sdrx import engine
from sdrx.errors import InputError
from sdrx.numerics import Array

# A piece of so many values stays in a core's cache between its two comparisons.
_CACHED_VALUES = 2**18
# A range that rules out this share of the values, and so many different ones, is out of date.
_STALE_SHARE, _STALE_VALUES = 0.25, 20


@dataclass(frozen=True, kw_only=True)
class Validity:
    """The values that a variable declares missing, which xarray has left as numbers."""

    who: str
    low: float
    high: float
    codes: tuple[float, ...]
    #: How far unpacking may have moved a value.
    slack: float

    @classmethod
    def of(cls, variable: xr.Variable, who: str) -> Validity | None:
        """From a variable's attributes and encoding, or None if they declare nothing."""
        attrs, encoding = variable.attrs, variable.encoding
        if variable.dtype.kind not in "iuf" or not (attrs or encoding):
            return None
        stored = np.dtype(encoding.get("dtype", variable.dtype))
        codes = [_numbers(attrs, name) for name in ("_FillValue", "missing_value")]
        from_netcdf = "source" in encoding and "compressors" not in encoding
        if from_netcdf and "_FillValue" not in {*attrs, *encoding}:
            from netCDF4 import default_fillvals

            # netCDF leaves this in cells that were never written. Single bytes may use every value.
            default = np.array(default_fillvals.get(stored.str[1:], []), stored, ndmin=1)
            codes += [_unpacked(default, encoding)] * (stored.itemsize > 1)
        found = np.concatenate(codes)
        found, (low, high) = found[np.isfinite(found)], _limits(attrs, encoding, stored)
        if not len(found) and (low, high) == (-np.inf, np.inf):
            return None
        slack = packing_step(variable) / 2
        return cls(who=who, low=low, high=high, codes=tuple(found.tolist()), slack=slack)

    def __call__(self, values: Array) -> Array:
        """The values with NaN for those that are missing. If none is, they are not copied."""
        if not self.may_have_any(values):
            return values
        outside = (values < self.low - self.slack) | (values > self.high + self.slack)
        coded = np.zeros(values.shape, bool)
        for code in self.codes:
            coded |= np.abs(values - code) <= self._tolerance(code, values)
        self._refuse_stale(values[outside & ~coded], values.size)
        values = values.astype(np.result_type(values.dtype, np.float32))
        values[outside | coded] = np.nan
        return values

    def _tolerance(self, code: float, values: Array) -> float:
        """An attribute and the values may differ in their precision."""
        return self.slack or 1e-7 * abs(code) * (values.dtype.kind == "f")

    def may_have_any(self, values: Array) -> bool:
        """Whether the extremes of any piece of the values leave room for a missing one."""
        if values.size <= _CACHED_VALUES:
            return bool(values.size) and self._in_doubt(values)
        # Pieces follow the order in memory, which the order of the axes may not.
        values = values.transpose(np.argsort(np.abs(values.strides))[::-1])
        pieces = engine.split(values.shape, _CACHED_VALUES)
        return any(self._in_doubt(values[piece]) for piece in pieces)

    def _in_doubt(self, values: Array) -> bool:
        if math.isnan(low := float(values.min())):  # passing over NaN is slower
            low, high = float(np.fmin.reduce(values, None)), float(np.fmax.reduce(values, None))
        else:
            high = float(values.max())
        near = (
            max(low - code, code - high) <= self._tolerance(code, values) for code in self.codes
        )
        return low < self.low - self.slack or high > self.high + self.slack or any(near)

    def _refuse_stale(self, outside: Array, size: int) -> None:
        """xarray keeps attributes through arithmetic, so anomalies may have the range of totals."""
        if len(outside) > _STALE_SHARE * size and len(np.unique(outside)) > _STALE_VALUES:
            raise InputError(
                f"{self.who} declares values outside {self.low:g} to {self.high:g} missing, but "
                f"many are, from {outside.min():g} to {outside.max():g}. If that range no longer "
                "applies, delete the valid_range, valid_min and valid_max attributes. If it does, "
                "replace those values with NaN."
            )


def packing_step(variable: xr.Variable) -> float:
    """The gap between the values that a variable packed as integers can take, or else 0."""
    packed = np.dtype(variable.encoding.get("dtype", float)).kind in "iu"
    return abs(float(variable.encoding.get("scale_factor", 0))) * packed


def metadata_variables(dataset: xr.Dataset) -> set[Hashable]:
    """The cell bounds and grid mappings, which describe the data and are not part of it."""
    found: set[Hashable] = set()
    for name, variable in dataset.variables.items():
        for source in (variable.attrs, variable.encoding):
            found.update(
                str(source[k]) for k in ("bounds", "climatology", "grid_mapping") if k in source
            )
        stem, _, suffix = str(name).rpartition("_")
        if suffix in ("bnds", "bounds") and stem in dataset.coords:
            found.add(name)
        if "grid_mapping_name" in variable.attrs or (
            name in ("crs", "spatial_ref") and not variable.dims
        ):
            found.add(name)
    return found


def _limits(attrs: Mapping[Any, Any], encoding: Mapping[Any, Any], stored: Any) -> list[float]:
    """The least and greatest valid values, in the units that the variable now has."""
    both, limits, as_stored = _numbers(attrs, "valid_range"), [-np.inf, np.inf], False
    for side, name in enumerate(("valid_min", "valid_max")):
        given = both[side : side + 1] if len(both) == 2 else _numbers(attrs, name)[:1]
        if len(given):
            # CF gives limits as the values are stored. Older files give them unpacked, as floats.
            as_stored = given.dtype.kind in "iu" or stored.kind == "f"
            limits[side] = float((_unpacked(given, encoding) if as_stored else given)[0])
    if as_stored and encoding.get("scale_factor", 1) < 0:
        return [-limit if np.isinf(limit) else limit for limit in reversed(limits)]
    return limits


def _numbers(attrs: Mapping[Any, Any], name: str) -> Array:
    """An attribute's numbers, which some files write as text. Other text counts as none."""
    values = np.ravel(attrs.get(name, ()))
    if values.dtype.kind in "iuf":
        return values
    with contextlib.suppress(ValueError, TypeError):
        return values.astype(np.float64)
    return np.empty(0)


def _unpacked(values: Array, encoding: Mapping[Any, Any]) -> Array:
    """Stored numbers, decoded as xarray decoded the variable's own."""
    if str(encoding.get("_Unsigned")).lower() == "true" and values.dtype.kind == "i":
        values = values.astype(f"u{np.dtype(encoding['dtype']).itemsize}")
    scale, offset = encoding.get("scale_factor", 1), encoding.get("add_offset", 0)
    return np.asarray(values.astype(np.float64) * scale + offset)
