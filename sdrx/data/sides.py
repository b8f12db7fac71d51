"""What goes beside x and y with a value for each sample: weights, groups and side variables."""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
import xarray as xr

from sdrx import engine
from sdrx.data.categories import predictor_levels
from sdrx.data.coords import Coords
from sdrx.data.frames import Columns, converted, is_frame, is_table
from sdrx.data.labelled import Variable, split_off
from sdrx.data.layout import Field, Layout, kept_attrs
from sdrx.data.weights import WEIGHT_ROUNDING
from sdrx.errors import InputError, unknown
from sdrx.numerics import Array

#: Each variable of an input, and its array with the sample axes first, in the order of x.
Paired: TypeAlias = list[tuple[Variable, Any]]
#: `pairing.beside` for one x: it takes the input, its role, and whether it must be complete.
Beside: TypeAlias = Callable[..., Paired]

# Sums lose the rest to rounding if one row outweighs it much more than this, and fits barely move.
_DOMINANT = 1e6
# Weights larger than this, or all smaller than its inverse, could not be squared and summed.
_EXTREME = 1e100


def weights(
    beside: Beside, values: Any, role: str, samples: Layout, rescale: bool = False
) -> tuple[Any, list[str]]:
    """`sample_weight` or `repeats`, checked, or None; and notes.

    Weights of an extreme size are refused, unless they may be rescaled.
    """
    if values is None:
        return None, []
    array = _one_number_each(beside(values, role), role, samples)
    summarize = functools.partial(_summary, samples.shape)
    found = engine.reduce([(engine.Task(function=summarize, sample_axes=array.ndim), [array])])
    top = max(found, key=lambda block: block.high)
    for block in found:
        if not (block.low >= -WEIGHT_ROUNDING * top.high and np.isfinite(top.high)):
            raise InputError(
                f"{role} is {block.low} at {samples.place(block.row)}, and its largest is "
                f"{top.high}. Weights must be finite and not negative; 0 leaves a sample out."
            )
        if role == "repeats" and not block.whole:
            raise InputError("repeats must be whole counts. Pass other weights as sample_weight.")
    rest = top.others + sum(block.others + block.high for block in found if block is not top)
    largest, notes = top.high, []
    if role != "repeats" and 0 < _DOMINANT * rest < largest:
        array = np.minimum(array, largest := _DOMINANT * rest)
        notes = [f"One sample's weight was lowered to {_DOMINANT:,.0f} times that of all the rest."]
    if largest and not 1 / _EXTREME < largest < _EXTREME:
        if not rescale:
            raise InputError(f"{role} reaches {largest:g}, which cannot be summed. Rescale it.")
        array = array / largest
    return array, notes


def given(beside: Beside, values: Any, samples: Layout) -> tuple[Layout | None, tuple[Any, ...]]:
    """The layout of the side variables, and their arrays."""
    if values is None:
        return None, ()
    if is_frame(values):
        paired = [pair for name in values.columns for pair in beside(values[name], "given")]
    else:
        paired = beside(values, "given")
    fields = [
        Field(
            name=variable.name,
            dims=tuple(dim for dim in variable.dims if dim not in samples.dims),
            shape=array.shape[len(samples.dims) :],
            levels=predictor_levels(variable, array, "given", False)
            if variable.categorical
            else None,
            attrs=kept_attrs(variable.attrs),
        )
        for variable, array in paired
    ]
    layout = Layout(fields=tuple(fields), coords=Coords(), several=True)
    return layout, tuple(array for _, array in paired)


def groups(beside: Beside, values: Any, role: str, samples: Layout) -> tuple[Array, pd.Index]:
    """The number of each row's label, or -1 where it has none; and the labels in order."""
    values = converted(values)
    if is_table(values) and engine.is_lazy(values):
        columns = Columns(values, keep=True)
        values = np.asarray(columns.each()[0].values)
        values = values if columns.index is None else pd.Series(values, columns.index)
    raw = np.asarray(values, object if isinstance(values, list | tuple) else None)
    codes, found = pd.factorize(raw.ravel(), sort=True)
    numbered: Any = codes.reshape(raw.shape)
    if isinstance(values, pd.Series):
        numbered = pd.Series(numbered, values.index)
        numbered = numbered if len(samples.dims) == 1 else numbered.to_xarray()
    elif isinstance(values, xr.DataArray):
        numbered = values.copy(data=numbered)
    try:
        array = _one_number_each(beside(numbered, role, complete=False), role, samples)
    except InputError as error:
        raise InputError(f"{role} needs a label for each sample. {error}") from None
    return np.nan_to_num(array, nan=-1).astype(np.intp).ravel(), pd.Index(found).infer_objects()


def named_groupings(x: Any, groupings: Mapping[str, Any]) -> tuple[Any, dict[str, Any]]:
    """x less the variables that groupings name, as "site" or "time.year" do; and the labels."""
    whole, found = x, dict(groupings)
    for role, name in groupings.items():
        if isinstance(name, str):
            stem, found[role] = _named(whole, name, role)
            if stem in getattr(x, "columns", getattr(x, "data_vars", ())):
                x = split_off(x, stem, role)[0]
    return x, found


def _named(x: Any, name: str, role: str) -> tuple[str, Any]:
    known: list[Hashable] = []
    if is_table(x):
        levels = getattr(x.index, "names", [x.index.name])
        known = [*getattr(x, "columns", ()), *filter(None, levels)]
    elif isinstance(x, xr.Dataset | xr.DataArray):
        known = list(x.variables if isinstance(x, xr.Dataset) else x.coords)
    stem, _, part = (name, "", "") if name in known else name.rpartition(".")
    if stem not in known:
        raise unknown(f"variable or coordinate for {role}", name, known)
    if is_table(x) and stem not in getattr(x, "columns", ()):
        lazy = engine.is_lazy(x)
        labels = x.index.to_series() if lazy else pd.Series(x.index.get_level_values(stem), x.index)
    else:
        labels = x[stem]
    try:
        return stem, getattr(labels.dt, part) if part else labels
    except (AttributeError, TypeError):
        raise InputError(
            f"{role}={name!r} needs {stem!r} to hold dates, and {part!r} to be a part of one, such "
            "as year or month."
        ) from None


def _one_number_each(paired: Paired, role: str, samples: Layout) -> Any:
    if len(paired) != 1 or paired[0][0].categorical:
        raise InputError(f"{role} must be one array of numbers.")
    ((variable, array),) = paired
    extra = tuple(dim for dim in variable.dims if dim not in samples.dims)
    if any(variable.sizes[dim] != 1 for dim in extra):
        raise InputError(f"{role} has the dimensions {extra}, which hold no samples.")
    return array[(..., *(0,) * len(extra))]


@dataclass(frozen=True, kw_only=True)
class _Weights:
    """A block's least weight and its row, its greatest, and the sum of all but that."""

    low: float
    row: int
    high: float
    others: float
    whole: bool


def _summary(shape: tuple[int, ...], blocks: list[Array], window: engine.Window) -> list[_Weights]:
    values = np.asarray(blocks[0].ravel(), np.float64)
    least, greatest = int(values.argmin()), int(values.argmax())
    found = _Weights(
        low=float(values[least]),
        row=engine.flat_index(window, shape)[least],
        high=float(values[greatest]),
        others=float(values[:greatest].sum() + values[greatest + 1 :].sum()),
        whole=bool((values == np.rint(values)).all()),
    )
    return [found]
