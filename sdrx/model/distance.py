"""The distance between the subspaces of models or bases."""

from __future__ import annotations

from typing import Any

import numpy as np
import xarray as xr

from sdrx.data.labelled import COMPONENT
from sdrx.data.matching import match
from sdrx.errors import InputError
from sdrx.model.model import Model
from sdrx.numerics import Array, linalg


def subspace_distance(a: Any, b: Any) -> float:
    """The distance between two subspaces of equal dimension: 0 if equal, 1 if orthogonal.

    Each is a model, or a basis with a row for each feature. This is the root mean square sine of
    the principal angles. Two models are matched by label, and masked features count as 0.
    """
    if isinstance(a, Model) and isinstance(b, Model) and a.layout.difference(b.layout):
        first, second = _as_basis(a), _in_order_of(a, b)
    else:
        if (
            isinstance(a, xr.DataArray)
            and isinstance(b, xr.DataArray)
            and set(a.dims) == set(b.dims)
        ):
            a, b = xr.align(a, b.transpose(*a.dims), join="outer", exclude=[COMPONENT])
        first, second = _as_basis(a), _as_basis(b)
    if first.shape != second.shape:
        raise InputError(
            "The subspaces must have the same features and dimension, not the shapes "
            f"{first.shape} and {second.shape}."
        )
    return linalg.distance(first, second)


def _as_basis(value: Any) -> Array:
    if isinstance(value, Model):
        value = value.basis
    if isinstance(value, xr.DataArray) and COMPONENT in value.dims:
        value = value.transpose(..., COMPONENT).values.reshape(-1, value.sizes[COMPONENT])
    basis = np.nan_to_num(np.asarray(value, np.float64))
    return basis.reshape(len(basis), -1)


def _in_order_of(a: Model, b: Model) -> Array:
    """The basis of b, on the features of a if the two name the same dimensions or variables."""
    names = [
        {field.name for field in m.layout.fields}
        if m.layout.several
        else set(m.layout.fields[0].dims)
        for m in (a, b)
    ]
    if names[0] != names[1] or a.layout.size != b.layout.size:
        return _as_basis(b)
    directions = b.directions.rename({COMPONENT: "__component"})
    if any(field.levels is not None for field in b.layout.fields):
        order = a.basis.indexes["feature"]
        return _as_basis(b.basis.reindex(feature=order))
    found, basis = match(a.layout, directions, np.arange(a.layout.size)), _as_basis(b) * 0
    for array, features in zip(found.arrays, found.features, strict=True):
        basis[features] = np.nan_to_num(array.reshape(b.n_components, -1).T)
    return basis
