"""Coordinates in a light form, and the matching of one set of labels to another."""

from __future__ import annotations

import copy
from collections.abc import Collection, Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from xarray.indexes import PandasIndex

from sdrx.data.units import is_quantity, without_units
from sdrx.errors import InputError
from sdrx.numerics import Array


@contextmanager
def distinct_names() -> Iterator[None]:
    """Ask for a rename where the user's names meet each other, or those of the results."""
    try:
        yield
    except InputError:
        raise
    except ValueError as error:
        raise InputError(
            f"Two things in this result have one name: {error}. Rename that dimension, coordinate "
            "or variable in x or y."
        ) from error


@dataclass(frozen=True, kw_only=True)
class Coords:
    """The labels along dimensions, their attributes, and any other coordinates."""

    indexes: Mapping[Hashable, pd.Index] = field(default_factory=dict)
    attrs: Mapping[Hashable, Mapping[Any, Any]] = field(default_factory=dict)
    others: Mapping[Hashable, xr.Variable] = field(default_factory=dict)
    #: Those of the others that xarray looks labels up in, as after `set_xindex`.
    keys: frozenset[Hashable] = frozenset()

    @classmethod
    def of(cls, obj: xr.DataArray | xr.Dataset) -> Coords:
        variables, indexed = dict(obj.coords.variables), obj.xindexes
        for name, variable in variables.items():
            if not isinstance(variable, xr.IndexVariable) and is_quantity(variable.data):
                variables[name] = xr.Variable(
                    variable.dims, *without_units(variable.data, variable.attrs)
                )
        indexes = {
            dim: _index_of(indexed[dim], variables[dim]) for dim in obj.dims if dim in indexed
        }
        levels = {name for index in indexes.values() if index.nlevels > 1 for name in index.names}
        others = {k: v for k, v in variables.items() if k not in indexes and k not in levels}
        return cls(
            indexes=indexes,
            attrs={dim: variables[dim].attrs for dim in indexes},
            others=others,
            keys=frozenset(name for name in others if name in indexed),
        )

    def detached(self) -> Coords:
        """A copy in memory, for a model to keep: later edits of the data do not reach it."""
        return replace(
            self,
            indexes={dim: index.copy() for dim, index in self.indexes.items()},
            attrs=copy.deepcopy(self.attrs),
            others={name: variable.compute().copy() for name, variable in self.others.items()},
        )

    def renamed(self, old: Hashable, new: Hashable) -> Coords:
        """The same labels, with another name for one dimension."""
        names = {old: new}
        others = {
            name: xr.Variable([names.get(dim, dim) for dim in v.dims], v.data, v.attrs)
            for name, v in self.others.items()
            if name != new
        }
        return replace(
            self,
            indexes={names.get(dim, dim): index for dim, index in self.indexes.items()},
            attrs={names.get(dim, dim): attrs for dim, attrs in self.attrs.items()},
            others=others,
        )

    def along(self, dims: Collection[Hashable], scalars: bool = False) -> Coords:
        """Those that need no other dimensions than `dims`."""
        return Coords(
            indexes={dim: index for dim, index in self.indexes.items() if dim in dims},
            attrs={dim: attrs for dim, attrs in self.attrs.items() if dim in dims},
            others={
                name: variable
                for name, variable in self.others.items()
                if (variable.dims or scalars) and all(dim in dims for dim in variable.dims)
            },
            keys=self.keys,
        )

    def __or__(self, other: Coords) -> Coords:
        indexes = {**self.indexes, **other.indexes}
        others = {k: v for k, v in {**self.others, **other.others}.items() if k not in indexes}
        return Coords(indexes=indexes, attrs={**self.attrs, **other.attrs}, others=others)

    def other_grid(self, other: Coords, along: Mapping[Hashable, Array]) -> Hashable:
        """The name of a coordinate on which two grids disagree, or None.

        `along` has, for each of the other's cells, its position here or -1. Cells that have no
        labels but their numbers, as on a curvilinear grid, must agree on such coordinates.
        """
        for name, own in self.along(along).others.items():
            theirs = other.others.get(name)
            if theirs is None or set(theirs.dims) != set(own.dims):
                continue
            labels = [side.indexes.get(dim) for dim in own.dims for side in (self, other)]
            if all(index is not None and index.dtype.kind not in "iu" for index in labels):
                continue
            a = own.isel({dim: along[dim][along[dim] >= 0] for dim in own.dims}).values
            b = theirs.isel({dim: along[dim] >= 0 for dim in own.dims}).transpose(*own.dims).values
            floats = a.dtype.kind == b.dtype.kind == "f"
            if not (np.allclose(a, b, 1e-6, 1e-6, True) if floats else np.array_equal(a, b)):
                return name
        return None

    @distinct_names()
    def label(
        self,
        values: Any,
        dims: Sequence[Hashable],
        name: Hashable = None,
        attrs: Mapping[Any, Any] | None = None,
    ) -> xr.DataArray:
        """A new DataArray with these coordinates. It inherits no encoding."""
        if len(set(dims)) < len(dims):
            raise ValueError(f"the dimensions would be {tuple(dims)}")
        variables: dict[Hashable, Any] = {}
        indexes: dict[Hashable, Any] = {}
        for dim, index in self.indexes.items():
            if index.nlevels > 1:
                stacked = xr.Coordinates.from_pandas_multiindex(index, dim)
                variables |= stacked.variables
                indexes |= stacked.xindexes
            else:
                indexes[dim] = PandasIndex(index.rename(dim), dim)
                variables |= indexes[dim].create_variables()
                variables[dim].attrs = _own(self.attrs.get(dim, {}))
        for key, variable in self.others.items():
            variables[key] = xr.Variable(variable.dims, variable.data, _own(variable.attrs))
        coords = xr.Coordinates(variables, indexes)
        return xr.DataArray(values, coords, tuple(dims), name, dict(attrs or {}))

    def place(self, dims: Sequence[Hashable], shape: Sequence[int], number: int) -> list[str]:
        """A cell's labels as `dim=label`, from its C-order number."""
        cell = np.unravel_index(number, shape) if dims else ()
        return [
            f"{dim}={show(self.indexes[dim][i]) if dim in self.indexes else i}"
            for dim, i in zip(dims, cell, strict=True)
        ]


def _index_of(own: xr.Index, variable: xr.Variable) -> pd.Index:
    """A dimension's labels. pandas cannot look up big-endian ones, which some files hold."""
    index = own.to_pandas_index() if isinstance(own, PandasIndex) else variable.to_index()
    swapped = isinstance(index.dtype, np.dtype) and not index.dtype.isnative
    return index.astype(index.dtype.newbyteorder("=")) if swapped else index


def _own(attrs: Mapping[Any, Any]) -> dict[Any, Any]:
    """Attributes less the pointer to a bounds variable, which outputs do not carry."""
    return {key: copy.copy(value) for key, value in attrs.items() if key != "bounds"}


def show(label: object) -> str:
    """A label as it reads in a message."""
    if isinstance(label, float | np.floating) and abs(float(label)) < 1e4:
        return str(float(f"{label:.7g}"))
    if calendar := getattr(label, "calendar", None):
        return f"{label} ({calendar} calendar)"
    return repr(str(label)) if isinstance(label, str) else str(label)


def positions(wanted: pd.Index, have: pd.Index, dim: Hashable, who: str) -> Array | None:
    """Where each wanted label is in `have`, or -1. None stands for the identical index.

    Floating labels match when they agree to single precision, as a copy from another file does.
    """
    if wanted is have or (len(wanted) == len(have) and wanted.equals(have)):
        return None
    for index in (wanted, have):
        if not index.is_unique:
            raise InputError(
                f"The label {show(index[index.duplicated()][0])} is repeated along {dim!r}, so "
                f"{who} cannot be paired by label. Give both the identical index, or make the "
                "labels unique."
            )
    if wanted.nlevels > 1 and set(wanted.names) == set(have.names) and None not in have.names:
        have = have.reorder_levels(wanted.names)
    if wanted.nlevels != have.nlevels:
        return np.full(len(wanted), -1)
    if wanted.nlevels > 1:
        pairs = zip(wanted.levels, have.levels, wanted.codes, strict=True)
        codes = [c if (at := positions(a, b, dim, who)) is None else at[c] for a, b, c in pairs]
        wanted, have = pd.MultiIndex.from_arrays(codes), pd.MultiIndex.from_arrays(have.codes)
    found: Array = have.get_indexer(wanted)
    if (found < 0).any() and wanted.dtype.kind == have.dtype.kind == "f" and len(have):
        order = np.argsort(have.to_numpy())
        ascending, target = have.to_numpy(np.float64)[order], wanted.to_numpy(np.float64)
        nearest = pd.Index(ascending).get_indexer(target, method="nearest")
        tolerance = 2.0**-22 * np.abs(ascending).max()
        for labels in (ascending, np.sort(target)):
            tolerance = min(tolerance, np.diff(labels).min(initial=np.inf) / 3)
        found = np.where(np.abs(ascending[nearest] - target) <= tolerance, order[nearest], -1)
    return found
