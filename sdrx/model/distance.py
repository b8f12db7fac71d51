"""The distance between the subspaces of models or bases."""

from __future__ import annotations

from typing import Any

import numpy as np
import xarray as xr

from sdrx.data.labelled import COMPONENT
from sdrx.errors import InputError
from sdrx.model.model import Model
from sdrx.numerics import Array, linalg


def subspace_distance(a: Any, b: Any) -> float:
    """The distance between two subspaces of equal dimension: 0 if equal, 1 if orthogonal.

    This is the root mean square sine of the principal angles. Features along the same dimensions
    are matched by label, and masked ones count as 0.

    Parameters
    ----------
    a, b
        Each is a model, or a basis with a row for each feature.
    """
    pairs = [(left, right) for left in _forms(a) for right in _forms(b)]
    a, b = next((pair for pair in pairs if _comparable(*pair)), pairs[-1])
    if _comparable(a, b):
        a, b = xr.align(a, b.transpose(*a.dims), join="outer", exclude=[COMPONENT])
    first, second = _matrix(a), _matrix(b)
    if first.shape != second.shape:
        raise InputError(
            "The subspaces must have the same features and dimension, not the shapes "
            f"{first.shape} and {second.shape}."
        )
    return linalg.distance(first, second)


def _forms(value: Any) -> list[Any]:
    return [value.directions, value.basis] if isinstance(value, Model) else [value]


def _comparable(a: Any, b: Any) -> bool:
    if not (isinstance(a, xr.DataArray) and isinstance(b, xr.DataArray)):
        return False
    return {*a.dims} == {*b.dims} and a.size == b.size


def _matrix(value: Any) -> Array:
    if isinstance(value, xr.DataArray) and COMPONENT in value.dims:
        value = value.transpose(..., COMPONENT).values.reshape(-1, value.sizes[COMPONENT])
    try:
        basis = np.nan_to_num(np.asarray(value, np.float64))
    except TypeError:
        raise InputError(
            f"A subspace is one model or a basis, not a {type(value).__name__}. For models by "
            "group, pick one with sel."
        ) from None
    return basis.reshape(len(basis), -1)
