"""Weights of features or responses in any form, checked and put in their order."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from sdrx.data.labelled import describe, labelled, masked_as_nan
from sdrx.data.layout import Field, Layout
from sdrx.data.matching import along_dim
from sdrx.errors import InputError
from sdrx.numerics import Array

# A negative weight this small beside the largest is rounding, as cos(90 degrees) is in float32.
WEIGHT_ROUNDING = 1e-6


class _Role(NamedTuple):
    """The words that messages use."""

    option: str
    item: str
    data: str


def feature_weights(layout: Layout, weight: Any) -> Array:
    """One weight for each feature. NaN is left for the fit to judge: masked cells may have it."""
    return _checked(layout, weight, _Role("feature_weight", "feature", "x"))


def response_weights(layout: Layout | None, weight: Any) -> Array:
    """One weight for each response that is not masked."""
    if layout is None or layout.levels is not None or layout.cells < 2:
        raise InputError("response_weight weighs several numeric responses. Leave it out.")
    if isinstance(weight, Mapping) and not layout.several:
        # A Dataset of plain series has its variables along one dimension.
        weight = pd.Series({name: float(weight[name]) for name in weight})
    values = _checked(replace(layout, kept=None), weight, _Role("response_weight", "response", "y"))
    values = values if layout.kept is None else values[layout.kept]
    if np.isnan(values).any():
        place = layout.place(int(np.isnan(values).argmax()))
        raise InputError(f"response_weight is NaN at {place}. Give it a weight; 0 leaves it out.")
    if not values.any():
        raise InputError("response_weight is 0 for every response. Give some a positive weight.")
    return values


def _checked(layout: Layout, weight: Any, role: _Role) -> Array:
    values = _per_feature(layout, weight, role)
    known = values[~np.isnan(values)]
    bad = np.isinf(values) | (values < -WEIGHT_ROUNDING * known[np.isfinite(known)].max(initial=0))
    if bad.any():
        raise InputError(
            f"{role.option} is {values[bad][0]} for {layout.mention(int(bad.argmax()))}. Weights "
            f"must be finite and not negative; 0 leaves a {role.item} out."
        )
    return np.asarray(np.maximum(values, 0))


def _per_feature(layout: Layout, weight: Any, role: _Role) -> Array:
    """Feature weights in any form, as one number for each feature."""
    if isinstance(weight, pd.Series):
        dims = layout.fields[0].dims
        weight = weight.rename_axis(dims[0]) if len(dims) == 1 == weight.index.nlevels else weight
        weight = weight.to_dict() if layout.several else weight.to_xarray()
    if isinstance(weight, pd.DataFrame):
        raise InputError(f"{role.option} is a DataFrame. Pass a DataArray, to name its dimensions.")
    if isinstance(weight, Mapping):
        for field in layout.fields:
            if field.name not in weight:
                raise InputError(
                    f"{role.option} has nothing for {describe(field.name, role.data)}."
                )
        spread = [_spread(layout, field, weight[field.name], role) for field in layout.fields]
        shared = False
    elif hasattr(weight, "dims"):
        spread, shared = [_spread(layout, field, weight, role) for field in layout.fields], True
    else:
        values = masked_as_nan(weight).astype(np.float64)
        if values.shape != (layout.size,) and (
            layout.several or values.shape != layout.fields[0].shape
        ):
            raise InputError(
                f"{role.option} has the shape {values.shape}, but there are {layout.size} "
                f"{role.item}s. Give one weight for each, or a DataArray."
            )
        return values.ravel()
    if (all if shared else any)(values is None for values in spread):
        raise InputError(
            f"{role.option} has a dimension that is not a {role.item} dimension of {role.data}."
        )
    return np.concatenate(
        [
            np.ones(field.width) if values is None else values
            for field, values in zip(layout.fields, spread, strict=True)
        ]
    )


def _spread(layout: Layout, field: Field, weight: Any, role: _Role) -> Array | None:
    """A weight for each of a field's features, or None if it lacks the weight's dimensions."""
    dims: Sequence[Hashable] = getattr(weight, "dims", ())
    if not set(dims) <= set(field.dims):
        return None
    if not dims:
        if np.shape(weight) not in ((), field.shape):
            raise InputError(f"{role.option} for {field.name!r} must have the shape {field.shape}.")
        return np.repeat(np.broadcast_to(masked_as_nan(weight), field.shape).ravel(), field.depth)
    source = labelled(weight, role.option)
    values = np.asarray(source.variables[0].array((), field.dims), np.float64)
    along = {}
    for axis, (dim, size) in enumerate(zip(field.dims, field.shape, strict=True)):
        if dim in dims:
            at = along[dim] = along_dim(
                layout.coords, size, source.coords, values.shape[axis], dim, role.option
            )
            if (at < 0).any():
                (label,) = layout.coords.place([dim], [size], int(np.argmax(at < 0)))
                raise InputError(
                    f"{role.option} lacks {label}. It must cover the grid of {role.data}."
                )
            values = values.take(at, axis)
    if (name := source.coords.other_grid(layout.coords, along)) is not None:
        raise InputError(f"{role.option} is on another grid: its coordinate {name!r} differs.")
    return np.repeat(np.broadcast_to(values, field.shape).ravel(), field.depth)
