"""Scores and predictions for many groups at once, where their models are linear."""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
import xarray as xr

from sdrx.data.groups import arguments_of
from sdrx.data.matching import match
from sdrx.data.mosaic import Piece
from sdrx.data.sheets import Finished, GroupSheet
from sdrx.engine import many
from sdrx.errors import quiet
from sdrx.model.bundles import Bundle
from sdrx.model.grouped_members import link_of
from sdrx.model.grouped_store import GroupStore
from sdrx.model.model import Model
from sdrx.numerics import Array
from sdrx.numerics.stacks import picked
from sdrx.parameters import Parameters

#: From a stacked model and (groups, rows, features) of centred x, the numbers of a member.
Formula: TypeAlias = Callable[[Parameters, Array], Array]

_TILE_VALUES = 2**20


def scores(model: Parameters, centred: Array) -> Array:
    return np.asarray(centred @ model.weights)


def prediction(model: Parameters, centred: Array) -> Array:
    slopes, at_mean = link_of(model)
    return np.asarray(centred @ slopes + at_mean)


def interval(level: float, model: Parameters, centred: Array) -> Array:
    assert model.errors is not None
    return model.errors.limits(np.array([1 - level, 1 + level]) / 2, *_located(model, centred))


def bin_probabilities(edges: Any, model: Parameters, centred: Array) -> Array:
    assert model.errors is not None
    cuts = np.asarray(np.ravel(edges), float)
    return model.errors.shares(cuts[np.isfinite(cuts)], *_located(model, centred))


def _located(model: Parameters, centred: Array) -> tuple[Array, Array]:
    assert model.errors is not None
    unit = model.scale / np.linalg.norm(model.scale * model.deviation, axis=1, keepdims=True)
    distance = (centred**2 @ unit[..., None] ** 2)[..., 0]
    return model.errors.located(prediction(model, centred), 1.0, scores(model, centred), distance)


def applied_together(
    store: GroupStore, member: Callable[..., Any], formula: Formula, sheet: GroupSheet
) -> tuple[list[Finished], Array]:
    """The pieces of a sheet's linear groups, and the positions of its other groups."""
    found, left, matrices = list[Finished](), [np.empty(0, np.intp)], dict[Hashable, _Matrix]()
    numbers = sheet.numbers.ravel()
    for bundle, at, among in store.among(numbers[sheet.wanted]):
        positions, like = sheet.wanted[among], None
        numeric = all(field.levels is None for field in bundle.first.x.fields)
        if len(at) > 1 and bundle.is_linear and numeric:
            # One group's own model checks the data, and labels the result.
            like = member(Model(bundle.first), **sheet.part(positions[0]))
        if not isinstance(like, xr.DataArray):
            left.append(positions)
            continue
        if (key := bundle.signature("layout")) not in matrices:
            matrices[key] = _Matrix.of(sheet, bundle.first)
        x, values = matrices[key], np.empty((len(at), *like.shape))
        count = min(len(at), -(-len(at) * max(x.size, like.size) // _TILE_VALUES))
        fill = functools.partial(_fill, values, formula, bundle, at, x, positions)
        many.in_threads(fill, np.array_split(np.arange(len(at)), max(1, count)))
        piece = Piece(numbers=numbers[positions], like=like, values={None: values}, rows=sheet.rows)
        found.append((piece.numbers, piece))
    return found, np.sort(np.concatenate(left))


@np.errstate(invalid="ignore")
def _fill(
    values: Array,
    formula: Formula,
    bundle: Bundle,
    at: Array,
    x: _Matrix,
    where: Array,
    tile: Array,
) -> None:
    model = bundle.part(at[tile], tile).stacked()
    found = formula(model, x[where[tile]] - model.mean[:, None])
    values[tile] = found.reshape(len(tile), *values.shape[1:])


@dataclass(frozen=True, kw_only=True)
class _Matrix:
    """A sheet's x, whose variables are joined for a few groups at a time."""

    #: Each as (groups, columns, samples).
    variables: list[Array]
    #: The columns that are the model's features, in their order.
    features: Array | slice

    @classmethod
    def of(cls, sheet: GroupSheet, model: Parameters) -> _Matrix:
        with quiet():
            data = match(model.x, arguments_of(sheet.inputs)["x"], model.kept)
        samples = [dim for dim in data.dims if dim not in sheet.dims]
        dims, arrays = [*sheet.dims, *samples], []
        for array in data.arrays:
            array = np.expand_dims(array, tuple(range(len(dims) - len(data.dims))))
            own = [*(dim for dim in dims if dim not in data.dims), *data.dims]
            arrays.append(np.moveaxis(array, [own.index(dim) for dim in dims], range(len(dims))))
        given, kept = np.concatenate(data.features), model.kept
        features = slice(None) if np.array_equal(given, kept) else np.argsort(given)[-len(kept) :]
        return cls(variables=sheet.as_columns(arrays, len(samples)), features=features)

    @property
    def size(self) -> int:
        """How many values a group has."""
        return sum(own[0].size for own in self.variables)

    def __getitem__(self, groups: Array) -> Array:
        """(groups, samples, features)"""
        parts = [picked(own, groups) for own in self.variables]
        return (parts[0] if len(parts) == 1 else np.hstack(parts))[:, self.features].mT
