"""Labels for results that have the responses beside the features."""

from __future__ import annotations

from collections.abc import Hashable

import numpy as np

from sdrx.data.coords import Coords
from sdrx.data.labelled import COMPONENT, RESPONSE
from sdrx.data.layout import Layout
from sdrx.numerics import Array


def on_response_axes(
    target: Layout, features: Layout, values: Array, axis: int
) -> tuple[Array, list[Hashable], Coords]:
    """The array with its axis of responses unfolded like y, and the new dimensions and labels.

    Those with names like the features' are renamed. A Dataset's cells stay along one dimension.
    """
    axis %= values.ndim
    values = np.moveaxis(target.unmasked(np.moveaxis(values, axis, -1)), -1, axis)
    if target.several:
        return values, [RESPONSE], Coords()
    values = values.reshape(values.shape[:axis] + target.shape + values.shape[axis + 1 :])
    indexes = target.coords.indexes
    levels = [name for index in indexes.values() if index.nlevels > 1 for name in index.names]
    taken = {COMPONENT, *features.coords.others, *(d for f in features.fields for d in f.dims)}
    if taken.isdisjoint([*target.dims, *levels, *target.coords.others]):
        return values, list(target.dims), target.coords
    names = {dim: f"{RESPONSE}_{dim}" if dim in taken else dim for dim in target.dims}
    renamed = {
        names[dim]: index.set_names([f"{RESPONSE}_{name}" for name in index.names])
        if index.nlevels > 1
        else index
        for dim, index in indexes.items()
    }
    return values, list(names.values()), Coords(indexes=renamed)
