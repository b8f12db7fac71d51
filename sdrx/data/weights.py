"""Feature weights in any form, checked and put in the order of the features."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from sdrx.data.labelled import describe, filled, labelled
from sdrx.data.layout import Field, Layout
from sdrx.data.matching import along_dim
from sdrx.errors import InputError
from sdrx.numerics import Array

# A negative weight this small beside the largest is rounding, as cos(90 degrees) is in float32.
WEIGHT_ROUNDING = 1e-6


def feature_weights(layout: Layout, weight: Any) -> Array:
    """One weight for each feature. NaN is left for the fit to judge: masked cells may have it."""
    values = _per_feature(layout, weight)
    known = values[~np.isnan(values)]
    bad = np.isinf(values) | (values < -WEIGHT_ROUNDING * known[np.isfinite(known)].max(initial=0))
    if bad.any():
        raise InputError(
            f"feature_weight is {values[bad][0]} for {layout.mention(int(bad.argmax()))}. Weights "
            "must be finite and not negative; 0 leaves a feature out."
        )
    return np.asarray(np.maximum(values, 0))


def _per_feature(layout: Layout, weight: Any) -> Array:
    """Feature weights in any form, as one number for each feature."""
    if isinstance(weight, pd.Series):
        dims = layout.fields[0].dims
        weight = weight.rename_axis(dims[0]) if len(dims) == 1 == weight.index.nlevels else weight
        weight = weight.to_dict() if layout.several else weight.to_xarray()
    if isinstance(weight, pd.DataFrame):
        raise InputError("feature_weight is a DataFrame. Pass a DataArray, to name its dimensions.")
    if isinstance(weight, Mapping):
        for field in layout.fields:
            if field.name not in weight:
                raise InputError(f"feature_weight has nothing for {describe(field.name, 'x')}.")
        spread = [_spread(layout, field, weight[field.name]) for field in layout.fields]
        shared = False
    elif hasattr(weight, "dims"):
        spread, shared = [_spread(layout, field, weight) for field in layout.fields], True
    else:
        values = filled(weight).astype(np.float64)
        if values.shape != (layout.size,) and (
            layout.several or values.shape != layout.fields[0].shape
        ):
            raise InputError(
                f"feature_weight has the shape {values.shape}, but there are {layout.size} "
                "features. Give one weight for each, or a DataArray."
            )
        return values.ravel()
    if (all if shared else any)(values is None for values in spread):
        raise InputError("feature_weight has a dimension that is not a feature dimension of x.")
    return np.concatenate(
        [
            np.ones(field.width) if values is None else values
            for field, values in zip(layout.fields, spread, strict=True)
        ]
    )


def _spread(layout: Layout, field: Field, weight: Any) -> Array | None:
    """A weight for each of a field's features, or None if it lacks the weight's dimensions."""
    dims: Sequence[Hashable] = getattr(weight, "dims", ())
    if not set(dims) <= set(field.dims):
        return None
    if not dims:
        if np.shape(weight) not in ((), field.shape):
            raise InputError(
                f"feature_weight for {field.name!r} must have the shape {field.shape}."
            )
        return np.repeat(np.broadcast_to(filled(weight), field.shape).ravel(), field.depth)
    source = labelled(weight, "feature_weight")
    values = np.asarray(source.variables[0].array((), field.dims), np.float64)
    along = {}
    for axis, (dim, size) in enumerate(zip(field.dims, field.shape, strict=True)):
        if dim in dims:
            at = along[dim] = along_dim(
                layout.coords, size, source.coords, values.shape[axis], dim, "feature_weight"
            )
            if (at < 0).any():
                (label,) = layout.coords.place([dim], [size], int(np.argmax(at < 0)))
                raise InputError(f"feature_weight lacks {label}. It must cover the grid of x.")
            values = values.take(at, axis)
    if (name := source.coords.other_grid(layout.coords, along)) is not None:
        raise InputError(f"feature_weight is on another grid: its coordinate {name!r} differs.")
    return np.repeat(np.broadcast_to(values, field.shape).ravel(), field.depth)
