"""Which features are tested together, and the labels of the results."""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from sdrx.data.coords import Coords
from sdrx.data.labelled import FEATURE
from sdrx.data.layout import Layout
from sdrx.errors import InputError, unknown
from sdrx.numerics import Array

_FORMS = (
    "groups must map each group's name to its features, or give a label for each feature (as a "
    "list, or a DataArray over the feature dimensions)"
)


@dataclass(frozen=True, kw_only=True)
class Grouping:
    """Each group's feature numbers, and a function that labels a value for each group."""

    members: list[Array]
    label: Callable[[Array], xr.DataArray]

    @classmethod
    def of(cls, layout: Layout, groups: Any) -> Grouping:
        if groups is None:
            return cls._singly(layout)
        if isinstance(groups, Mapping):
            names = _names(layout)
            found = {key: _members(layout, names, chosen) for key, chosen in groups.items()}
        else:
            codes, labels = pd.factorize(_labels(layout, groups))
            found = {label: np.flatnonzero(codes == i) for i, label in enumerate(labels)}
        if not found or not all(map(len, found.values())):
            raise InputError("groups is empty, or has a group with no features. Give each some.")
        return cls._along("group", list(found), list(found.values()))

    @classmethod
    def _singly(cls, layout: Layout) -> Grouping:
        """Each feature on its own, but a category's levels together."""
        members = [
            cell
            for field, span in layout.spans()
            for cell in np.arange(span.start, span.stop).reshape(-1, field.depth)
        ]
        if layout.several:
            return cls._along(FEATURE, [_cell_name(layout, cell[0]) for cell in members], members)
        (field,) = layout.fields
        coords = layout.coords.along(field.dims)
        return cls(
            members=members,
            label=lambda values: coords.label(values.reshape(field.shape), field.dims),
        )

    @classmethod
    def _along(cls, dim: str, labels: list[Any], members: list[Array]) -> Grouping:
        coords = Coords(indexes={dim: pd.Index(labels, tupleize_cols=False)})
        return cls(members=members, label=functools.partial(coords.label, dims=[dim]))


def _cell_name(layout: Layout, feature: int) -> str:
    """A feature's name, less its level."""
    field, name = layout.locate(feature)[0], layout.name_of(feature)
    return name if field.levels is None else name.removesuffix(f"={field.levels[0]}")


def _names(layout: Layout) -> dict[Hashable, Array]:
    """The features that each name stands for: a label, a variable, or else a position."""
    numbers = np.arange(layout.size)
    labels = layout.flat_coords().indexes.get(FEATURE, range(layout.size))
    names: dict[Hashable, Array] = dict(zip(labels, numbers[:, None], strict=True))
    return names | {field.name: numbers[span] for field, span in layout.spans() if layout.several}


def _members(layout: Layout, names: dict[Hashable, Array], chosen: Any) -> Array:
    if isinstance(chosen, Mapping):
        numbers = layout.label(np.arange(layout.size), "number")
        try:
            picked = numbers.sel(chosen)
        except (KeyError, ValueError) as error:
            raise InputError(f"groups: {dict(chosen)} selects no features: {error}") from error
        arrays = [picked]
        if isinstance(numbers, xr.Dataset):
            arrays = [picked[name] for name in numbers if set(chosen) <= set(numbers[name].coords)]
        parts = [array.to_numpy().ravel() for array in arrays]
    else:
        items = chosen if isinstance(chosen, Iterable) and not isinstance(chosen, str) else [chosen]
        parts = []
        for item in items:
            if not isinstance(item, Hashable) or item not in names:
                raise unknown("feature", item, names)
            parts.append(names[item])
    return np.unique(np.concatenate([np.zeros(0, int), *parts]))


def _labels(layout: Layout, groups: Any) -> Array:
    """A label for each feature, from a labelled array or a plain list."""
    numbers = layout.label(np.arange(layout.size), "number")
    if isinstance(groups, pd.Series) and isinstance(numbers, xr.DataArray) and numbers.ndim == 1:
        groups = xr.DataArray(groups.to_numpy(), [(numbers.dims[0], groups.index)])
    if isinstance(groups, xr.DataArray | pd.Series):
        if layout.several or not set(groups.dims) <= set(numbers.dims):
            raise InputError(f"{_FORMS}. For several variables, use the mapping.")
        try:
            groups = groups.reindex_like(numbers).broadcast_like(numbers).transpose(*numbers.dims)
        except ValueError as error:
            raise InputError(f"groups does not match the features of x: {error}") from error
    labels = np.asarray(groups, object).ravel()
    if len(labels) != layout.size or not all(isinstance(item, Hashable) for item in labels):
        raise InputError(f"{_FORMS}. x has {layout.size} features.")
    return labels
