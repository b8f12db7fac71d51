"""New data of any kind, in the form of the data that a model was fitted on."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from sdrx import engine
from sdrx.data.fields import separate_fields, with_own_names
from sdrx.data.frames import converted, is_table
from sdrx.data.labelled import (
    SAMPLE,
    Labelled,
    labelled,
    labelled_table,
)
from sdrx.data.layout import Layout
from sdrx.errors import InputError


def in_layout_form(layout: Layout, x: Any) -> Labelled:
    """Tables and plain arrays have no dimension names, so they take the layout's."""
    first, x = layout.first, converted(x)
    if (fields := separate_fields(x)) is not None:
        known = {*layout.coords.others, *(dim for field in layout.fields for dim in field.dims)}
        used = {field.name for field in layout.fields}
        x = with_own_names({name: v for name, v in fields.items() if name in used}, known)
    if isinstance(x, pd.Series) and layout.size == 1 and len(x) > 1 and not _one_row(layout, x):
        x = x.to_frame(first.name if layout.several or not first.dims else x.name)
    elif isinstance(x, pd.Series):
        x = x.to_frame().T.infer_objects()
    index: Any = layout.coords.indexes.get(first.dims[0]) if len(first.dims) == 1 else None
    as_columns = isinstance(x, xr.Dataset) and not layout.several and index is not None
    if as_columns and first.name not in x and (names := [n for n in x.data_vars if n in index]):
        x = x[names].to_dataarray(first.dims[0])
    if isinstance(x, xr.Dataset):
        x = x.drop_vars(set(x.data_vars) - {field.name for field in layout.fields})
    if isinstance(x, xr.DataArray | xr.Dataset):
        x = _unsqueezed(layout, x)
    if is_table(x):
        return _table_in_layout_form(layout, x if x.ndim == 2 else x.to_frame(), index)
    source = labelled(x, "x")
    if source.kind != "array":
        return source
    (variable,) = source.variables
    if variable.categorical or any(field.levels is not None for field in layout.fields):
        if len(layout.fields) == 1 and len(first.dims) == 1 and variable.data.ndim == 2:
            return replace(source, kind="table")
        raise InputError("Categorical predictors are matched by name. Pass a table or a Dataset.")
    data, given = variable.data, x.shape if hasattr(x, "shape") else np.shape(x)
    if data.ndim == 1 and layout.size == 1:
        data = data[:, None]
    if data.shape[-1] != layout.size or (
        len(given) > 2 and len(first.shape) > 1 and given[1:] != first.shape
    ):
        raise InputError(f"x has the shape {given}, but the model has {layout.size} features.")
    return replace(
        source, variables=[replace(variable, data=data, dims=(SAMPLE, None)[-data.ndim :])]
    )


def _table_in_layout_form(layout: Layout, x: Any, index: pd.Index | None) -> Labelled:
    """The columns that the layout has. `index` holds their names, if it is one matrix."""
    first = layout.first
    if layout.several:
        names = [field.name for field in layout.fields if field.name in x.columns]
        return labelled_table(x[names], "x", several=True)
    if not first.dims:
        alone = first.name not in x.columns and len(x.columns) == 1
        name = x.columns[0] if alone else first.name
        return labelled_table(x[name] if name in x.columns else x[[]], "x")
    if len(first.dims) != 1:
        raise InputError(f"x must have the dimensions {first.dims}, which a table has not.")
    if index is not None and not x.columns.equals(index):
        known = x.columns.isin(index)
        x = x[list(x.columns[known])] if engine.is_lazy(x) else x.loc[:, known]
    if not len(x.columns):
        raise InputError(f"The new data lacks {layout.mention(0)}, and every other. Add them.")
    source = labelled_table(x, "x", first.dims[0])
    for variable in source.variables:
        if variable.categorical:
            raise InputError(f"Column {variable.name!r} of x held numbers when fitted. Convert it.")
    # Columns of objects may turn out to hold numbers.
    return labelled_table(x.astype(float), "x", first.dims[0]) if source.several else source


def _one_row(layout: Layout, x: pd.Series) -> bool:
    """Whether a Series is a row of a table, for a model whose one feature it names."""
    name = layout.name_of(0)
    return x.index.dtype.kind not in "iuM" and name in x.index


def _unsqueezed(layout: Layout, x: xr.DataArray | xr.Dataset) -> xr.DataArray | xr.Dataset:
    """x with any feature dimension of length one that `squeeze` or `sel` has taken away."""
    single = (d for f in layout.fields for d, n in zip(f.dims, f.shape, strict=True) if n == 1)
    for dim in dict.fromkeys(dim for dim in single if dim not in x.dims):
        if isinstance(x, xr.DataArray):
            x = x.expand_dims(dim)
        else:
            having = [f.name for f in layout.fields if dim in f.dims or not layout.several]
            x = x.expand_dims(dim)
            x = x.assign(
                {k: x[k].isel({dim: 0}, drop=True) for k in x.data_vars if k not in having}
            )
    return x
