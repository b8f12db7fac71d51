"""Every kind of input as one kind: named variables with dimensions, and their coordinates."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from sdrx import engine
from sdrx.data.conventions import Validity, metadata_variables, packing_step
from sdrx.data.coords import Coords
from sdrx.data.frames import Column, Columns, converted, is_frame, is_table
from sdrx.data.units import without_units
from sdrx.errors import InputError, unknown
from sdrx.numerics import Array

SAMPLE, FEATURE, COMPONENT, RESPONSE = "sample", "feature", "component", "response"
#: The dimension that `Lags` adds.
LAG = "lag"

# A variable that is still in its file is read in pieces of about this size.
_PIECE_BYTES = 2**26
_NUMBERS = {"integer", "floating", "mixed-integer-float", "decimal", "empty"}


@dataclass(frozen=True, kw_only=True)
class Variable:
    """One array of the input: NumPy, Dask, or an xarray variable still in its file."""

    name: Hashable
    data: Any
    dims: tuple[Hashable, ...]
    attrs: Mapping[Any, Any] = field(default_factory=dict)
    categorical: bool = False
    #: The relative rounding of each column, where that is not the dtype's.
    precision: Array | None = None
    #: The gap between its possible values, if it was packed as integers.
    step: float = 0
    #: The values that it declares missing, if `data` may still hold them.
    validity: Validity | None = None
    #: The levels that a pandas categorical declares, used or not.
    declared: Array | None = None
    #: Whether those have an order of their own.
    ordered: bool = False
    #: For a column of a Dask frame, gives the data without reading the other columns.
    alone: Callable[[], Any] | None = None

    @property
    def sizes(self) -> dict[Hashable, int]:
        return dict(zip(self.dims, self.data.shape, strict=True))

    def array(self, samples: Sequence[Hashable], others: Sequence[Hashable]) -> Any:
        """The data with these dimensions in order, and of length one along those it lacks."""
        data, dims = self.data, (*samples, *others)
        if isinstance(data, xr.Variable):
            data = _in_pieces(data, samples)
        if self.validity is not None and engine.is_lazy(data):
            dtype = np.result_type(data.dtype, np.float32)
            data = _as_read(self.validity, data.astype(dtype), dtype)
        elif self.validity is not None:
            data = self.validity(data)
        if dims != self.dims:
            order = [self.dims.index(dim) for dim in dims if dim in self.dims]
            data = data.transpose(order)
            if len(order) < len(dims):
                absent = [i for i, dim in enumerate(dims) if dim not in self.dims]
                data = engine.with_axes(data, absent)
        return data


@dataclass(frozen=True, kw_only=True)
class Labelled:
    """An input. `kind` is "array" (no labels), "table" (pandas), "dataarray" or "dataset"."""

    variables: list[Variable]
    coords: Coords
    kind: str
    #: Whether results come back as a Dataset.
    several: bool = False
    #: The shape that a plain array had before its later axes were made one.
    shape: tuple[int, ...] = ()

    @property
    def sizes(self) -> dict[Hashable, int]:
        return {dim: size for variable in self.variables for dim, size in variable.sizes.items()}


def labelled(obj: Any, role: str, across: Hashable = FEATURE, measured: Any = None) -> Labelled:
    """Any input, in the common form. `across` names the second axis of one without dimensions.

    `measured` is what `measured_together` gave for it.
    """
    obj = xr.DataArray(obj) if isinstance(obj, xr.Variable) else converted(obj)
    if isinstance(obj, xr.DataArray):
        if across == COMPONENT and COMPONENT in obj.coords and not obj[COMPONENT].ndim:
            obj = obj.expand_dims(COMPONENT, -1)
        return Labelled(
            variables=[_of_xarray(obj.name, obj.variable, role)],
            coords=Coords.of(obj),
            kind="dataarray",
        )
    if isinstance(obj, xr.Dataset):
        skipped = metadata_variables(obj)
        variables = [
            _of_xarray(name, obj.variables[name], role)
            for name in obj.data_vars
            if name not in skipped
        ]
        return Labelled(variables=variables, coords=Coords.of(obj), kind="dataset", several=True)
    if is_table(obj):
        return labelled_table(obj, role, across, measured=measured)
    if hasattr(obj, "toarray"):
        raise InputError(f"{role} is sparse, and sparse input is not supported. Use .toarray().")
    variable = _variable(None, obj, (), role)
    if variable.data.ndim == 0:
        raise InputError(f"{role} must be an array or a table, not {obj!r}.")
    shape = variable.data.shape
    if variable.data.ndim > 2:
        variable = replace(variable, data=variable.data.reshape(len(variable.data), -1))
    return Labelled(
        variables=[replace(variable, dims=(SAMPLE, across)[: variable.data.ndim])],
        coords=_NONE,
        kind="array",
        shape=shape,
    )


_NONE = Coords()


def split_off(x: Any, names: Any, role: str) -> tuple[Any, Any]:
    """If `names` names variables, columns or a coordinate of x: x without them, and them."""
    known: Collection[Any]
    x = converted(x)
    if is_frame(x):
        known = x.columns
    elif isinstance(x, xr.Dataset | xr.DataArray):
        known = x.variables if isinstance(x, xr.Dataset) else x.coords
    elif isinstance(names, str):
        raise InputError(f"{role} is the name {names!r}, but x has no named variables.")
    else:
        return x, names
    listed = isinstance(names, list) and bool(names) and not isinstance(x, xr.DataArray)
    if isinstance(names, str) and names not in known:
        raise unknown("variable", names, known)
    if not isinstance(names, str) and not (
        listed and all(isinstance(name, str) and name in known for name in names)
    ):
        return x, names
    if is_frame(x):
        return x.drop(columns=names), x[names]
    if isinstance(x, xr.Dataset):
        taken = [name for name in (names if listed else [names]) if name in x.data_vars]
        return x.drop_vars(taken), x[names]
    return x, x[names]


def describe(name: Hashable, role: str) -> str:
    """A variable as it reads in a message."""
    return role if name is None else f"variable {name!r} of {role}"


def precision_of(dtype: Any) -> float:
    """The relative rounding of numbers stored as `dtype`."""
    return float(np.finfo(dtype.type).eps) if dtype.kind == "f" else 0.0


def _as_read(function: Callable[[Array], Array], data: Any, dtype: Any) -> Any:
    """A function of the values, applied to each chunk as it is read."""
    from sdrx.engine.frames import each_chunk

    return each_chunk(function, data, dtype)


def _unmasked_chunk(who: str, chunk: Any) -> Array:
    """Any chunk may be a masked array, even where Dask does not expect one."""
    values = masked_as_nan(chunk)
    if values.dtype.kind != chunk.dtype.kind:
        raise InputError(f"{who} has masked chunks of {chunk.dtype}. Call .astype(float) on it.")
    return values


def _variable(
    name: Hashable, data: Any, dims: tuple[Hashable, ...], role: str, attrs: Any = None
) -> Variable:
    """A variable holding plain numbers with NaN for missing, or else categories."""
    data, attrs = without_units(data, attrs or {})
    categorical = isinstance(getattr(data, "dtype", None), pd.CategoricalDtype)
    declared = data.dtype.categories.to_numpy() if categorical else None
    ordered = categorical and bool(data.dtype.ordered)
    if isinstance(data, pd.api.extensions.ExtensionArray) and data.dtype.kind in "iuf":
        data = data.to_numpy("f4" if precision_of(data.dtype) > 1e-10 else "f8", na_value=np.nan)
    elif isinstance(data, xr.Variable):
        pass  # it is still in its file
    elif engine.is_lazy(data):
        if math.isnan(data.size):
            raise InputError(
                f"{describe(name, role)} has chunks of unknown size. Call "
                ".compute_chunk_sizes() on its Dask array first."
            )
        data = engine.unmasked(data)
        data = _as_read(functools.partial(_unmasked_chunk, describe(name, role)), data, data.dtype)
    else:
        data = masked_as_nan(data)
    if isinstance(data, np.ndarray) and data.dtype.kind == "O" and not categorical:
        flat = data.ravel()
        content = pd.api.types.infer_dtype(flat[~pd.isna(flat)])
        if content in _NUMBERS or (content == "boolean" and role == "x"):
            data = np.where(pd.isna(data), np.nan, data).astype(np.float64)
        elif content not in ("string", "bytes", "boolean"):
            raise InputError(
                f"{describe(name, role)} holds {content} objects. Convert it to numbers alone or "
                "to strings alone, or leave it out."
            )
    if data.dtype.kind not in "biufOSUT":
        raise InputError(
            f"{describe(name, role)} has dtype {data.dtype}, which is neither real numbers nor "
            "categories. Convert it, or leave it out."
        )
    categorical |= data.dtype.kind in ("OSUTb" if role == "y" else "OSUT")
    return Variable(
        name=name,
        data=data,
        dims=dims,
        attrs=attrs,
        categorical=categorical,
        declared=declared,
        ordered=ordered,
    )


def masked_as_nan(data: Any) -> Array:
    """A plain array, with NaN where a masked one, or a `netCDF4.Variable`, is masked."""
    data = np.asanyarray(data)
    if not isinstance(data, np.ma.MaskedArray) or not np.ma.is_masked(data):
        return np.asarray(data)
    dtype = np.result_type(data.dtype, np.float32) if data.dtype.kind in "biuf" else object
    return np.asarray(np.ma.filled(data.astype(dtype), np.nan))


def _of_xarray(name: Hashable, variable: xr.Variable, role: str) -> Variable:
    large = variable.nbytes > _PIECE_BYTES / 4 and variable.dtype.kind != "O"
    data = variable if large and variable.chunks is None and in_file(variable) else variable.data
    found = _variable(name, data, variable.dims, role, variable.attrs)
    if not (variable.attrs or variable.encoding):
        return found
    validity = Validity.of(variable, describe(name, role))
    return replace(found, validity=validity, step=packing_step(variable))


def in_file(variable: xr.Variable) -> bool:
    """Whether each look at a value reads it anew, as opposed to seeing one array in memory."""
    corner = (slice(1),) * variable.ndim
    first, second = (without_units(variable[corner].data, {})[0] for _ in range(2))
    return isinstance(first, np.ndarray) and not np.may_share_memory(first, second)


def _in_pieces(variable: xr.Variable, samples: Sequence[Hashable]) -> Any:
    """A variable that is still in its file, as Dask chunks cut along its long side."""
    chunks = dict(variable.sizes)
    tall = math.prod(chunks.get(dim, 1) for dim in samples) ** 2 >= variable.size
    for dim in sorted(variable.dims, key=lambda dim: (dim in samples) != tall):
        stored = variable.encoding.get("preferred_chunks", {}).get(dim, 1)
        stored = stored if isinstance(stored, int) else 1
        fitting = (
            chunks[dim] * _PIECE_BYTES // (math.prod(chunks.values()) * variable.dtype.itemsize)
        )
        chunks[dim] = min(chunks[dim], max(stored, fitting // stored * stored))
    return engine.in_pieces(variable, chunks)


def labelled_table(
    table: Any, role: str, across: Hashable = FEATURE, several: bool = False, measured: Any = None
) -> Labelled:
    """A table as one matrix if it is all numbers, and otherwise or if `several`, by column."""
    names: Any = table.columns if table.ndim == 2 else [table.name]
    if not len(names):
        return Labelled(variables=[], coords=_NONE, kind="table", several=True)
    dtypes = list(table.dtypes) if table.ndim == 2 else [table.dtype]
    numeric = all(dtype.kind in ("iufb" if role == "x" else "iuf") for dtype in dtypes)
    by_column = table.ndim == 1 or several or not numeric
    if by_column and table.ndim == 2 and not names.is_unique:
        repeated = names[names.duplicated()][0]
        raise InputError(f"{role} has two columns called {repeated!r}. Rename one.")
    columns = Columns(table, keep=role != "x", measured=measured)
    dim = None if columns.index is None else columns.index.name
    if not isinstance(dim, str) or dim == across or (table.ndim == 2 and dim in names):
        dim = SAMPLE
    coords = Coords(indexes={} if columns.index is None else {dim: columns.index})
    if by_column:
        pairs = zip(names, columns.each(), strict=True)
        variables = [_of_column(name, column, dim, role) for name, column in pairs]
        return Labelled(variables=variables, coords=coords, kind="table", several=table.ndim == 2)
    alike = len(set(dtypes)) == 1 and isinstance(dtypes[0], np.dtype)
    # A Dask frame's integers may turn out to have missing ones.
    alike = alike and (dtypes[0].kind == "f" or not engine.is_lazy(table))
    variable = Variable(
        name=None,
        data=columns.matrix(dtypes[0] if alike else np.float64, alike),
        dims=(dim, across),
        precision=None if alike else np.array([precision_of(dtype) for dtype in dtypes]),
    )
    return Labelled(
        variables=[variable], coords=coords | Coords(indexes={across: names}), kind="table"
    )


def _of_column(name: Hashable, column: Column, dim: Hashable, role: str) -> Variable:
    variable = _variable(name, column.values, (dim,), role)
    if column.alone is None:
        return variable
    if column.dtype.kind == "b" and role == "x":
        return replace(variable, data=variable.data.astype(float), categorical=False)
    declared, ordered = None, bool(getattr(column.dtype, "ordered", False))
    if isinstance(column.dtype, pd.CategoricalDtype):
        # Dask has a placeholder for levels that it has not read.
        declared = column.dtype.categories.drop(
            "__UNKNOWN_CATEGORIES__", errors="ignore"
        ).to_numpy()
    return replace(variable, alone=column.alone, declared=declared, ordered=ordered)
