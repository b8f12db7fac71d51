"""What `by=` means: a grid of groups, and where each group is in the inputs."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from sdrx import engine
from sdrx.data.blocks import time_axis
from sdrx.data.coords import Coords, positions, show
from sdrx.data.fields import separate_fields
from sdrx.data.frames import Columns, converted, is_table
from sdrx.data.labelled import SAMPLE, labelled, split_off
from sdrx.data.layout import Layout
from sdrx.data.matching import along_dim
from sdrx.data.sides import named_groupings
from sdrx.errors import InputError
from sdrx.numerics import Array

XARRAY = (xr.DataArray, xr.Dataset)


@dataclass(frozen=True, kw_only=True, eq=False)
class Membership:
    """Groups along the samples: for each cell of `dim`, the number of its label, or -1."""

    dim: Hashable
    codes: Array


@dataclass(frozen=True, kw_only=True, eq=False)
class Groups:
    """The groups of a model, and how to find them in new data."""

    grid: Layout
    #: The grid's dimensions that lie along the samples, and what names their labels in x.
    names: Mapping[Hashable, str | None]
    #: The grid's dimensions that the predictors have. Along others, groups share them.
    of_x: tuple[Hashable, ...]


def inputs_of(x: Any, others: Mapping[str, Any]) -> dict[Any, Any]:
    """The inputs by role. Fields on their own grids have the roles `("x", name)`."""
    fields = separate_fields(x)
    found: dict[Any, Any] = {"x": x} if fields is None else {("x", k): v for k, v in fields.items()}
    found = {role: converted(value) for role, value in (found | dict(others)).items()}
    for role, value in found.items():
        if is_table(value) and engine.is_lazy(value):
            raise InputError(
                f"by= cannot split a Dask table, as {role} is. Call .compute() on it, or pass a "
                "chunked xarray Dataset."
            )
    if "x" in found and not isinstance(found["x"], (*XARRAY, pd.DataFrame, pd.Series)):
        found["x"] = found["x"] if hasattr(found["x"], "shape") else np.asarray(found["x"])
        if not found["x"].ndim:
            raise InputError("by= needs the rows of the data. Pass x as an array or a table.")
    return found


def predictors_in(inputs: Mapping[Any, Any]) -> dict[Any, Any]:
    """Those of the inputs that make up x."""
    return {role: v for role, v in inputs.items() if role == "x" or isinstance(role, tuple)}


def arguments_of(inputs: Mapping[Any, Any]) -> dict[str, Any]:
    """The keyword arguments that `inputs_of` took apart."""
    fields = {role[1]: value for role, value in inputs.items() if isinstance(role, tuple)}
    others = {role: value for role, value in inputs.items() if not isinstance(role, tuple)}
    return others | ({"x": fields} if fields else {})


def axes_of(value: Any, rows: Hashable = None) -> tuple[dict[Hashable, int], Coords]:
    """An input's sizes and labels. Of a table or an array, only those of the `rows`."""
    if isinstance(value, XARRAY):
        return dict(value.sizes), Coords.of(value)
    if not is_table(value):
        return {rows or SAMPLE: len(value)}, Coords()
    if rows is None:
        rows = next(iter(labelled(value.iloc[:1], "x").sizes), SAMPLE)
    index = Columns(value).index
    return {rows: len(value)}, Coords(indexes={} if index is None else {rows: index})


def keys_of(by: Any) -> list[Any]:
    """The entries of `by`: names, or arrays of labels."""
    keys = [converted(key) for key in (by if isinstance(by, list | tuple) else [by])]
    if not keys or not all(isinstance(key, str) or np.ndim(key) for key in keys):
        raise InputError(
            'by takes a name such as "site" or "time.month", an array with a label for each '
            f"sample, or a list of those, not {by!r:.60}."
        )
    return keys


def find_groups(
    by: Any, inputs: Mapping[Any, Any]
) -> tuple[Groups, dict[Hashable, Membership], dict[Any, Any]]:
    """The groups, who is in those along the samples, and the inputs less the labels' variables."""
    inputs, sizes, coords = dict(inputs), dict[Hashable, int](), Coords()
    names: dict[Hashable, str | None] = {}
    members, own = {}, predictors_in(inputs)
    sources = [v for v in (*own.values(), inputs.get("y")) if isinstance(v, XARRAY)]
    keys = keys_of(by)
    for key in keys:
        dim: Hashable = key
        if having := [v for v in sources if isinstance(key, str) and key in v.dims]:
            size = having[0].sizes[key]
        else:
            dim, index, members[dim] = membership(key, inputs)
            names[dim], size = key if isinstance(key, str) else None, len(index)
            coords |= Coords(indexes={dim: index})
        if dim in sizes:
            raise InputError(f"by has {dim!r} twice. Name each grouping once.")
        sizes[dim] = size
    if isinstance(inputs.get("y"), str) and inputs["y"] in names.values():
        raise InputError(
            f"{inputs['y']!r} is both y and by, so y is constant in each group. Change one."
        )
    if "x" in inputs:
        named = {str(dim): name for dim, name in names.items() if name is not None}
        inputs["x"] = named_groupings(inputs["x"], named)[0]
    whole = [dim for dim in sizes if dim not in names]
    taken: set[Hashable] = set()
    for source in sources:
        # Each dimension is labelled by the first input that has it.
        first = [dim for dim in whole if dim in source.dims and dim not in taken]
        coords, taken = Coords.of(source).along(first).detached() | coords, taken | set(first)
    if not math.prod(sizes.values()):
        raise InputError(f"by gives no groups: it has the sizes {sizes}. Check its labels.")
    grid = Layout.of(list(sizes), list(sizes.values()), coords)
    of_x = tuple(dim for dim in whole if dim in _predictor_dims(inputs))
    return Groups(grid=grid, names=names, of_x=of_x), members, inputs


def spans_time(inputs: Mapping[Any, Any], members: Mapping[Hashable, Membership]) -> bool:
    """Whether the groups along the samples are parts of one series, as months are."""
    x = next(iter(predictors_in(inputs).values()))
    if len(dims := {member.dim for member in members.values()}) != 1 or not isinstance(x, XARRAY):
        return False
    (dim,) = dims
    dated = time_axis(Layout.of([dim], [x.sizes[dim]], Coords.of(x).along([dim])), [dim])
    return dated is not None and (dated[1] is None or dated[1].is_unique)


def only_rows(arguments: Mapping[str, Any], rows: Mapping[Hashable, Array]) -> dict[str, Any]:
    """The arguments of a fit, with a weight of 0 for all but some samples along one dimension."""
    ((dim, at),) = rows.items()
    x = arguments["x"]
    source = next(iter(x.values())) if isinstance(x, dict) else x
    labels = Coords.of(source).along([dim])
    weight = labels.label(1.0 * np.isin(np.arange(source.sizes[dim]), at), [dim])
    x, own = split_off(x, arguments.get("sample_weight"), "sample_weight")
    if isinstance(own, pd.Series):
        own = xr.DataArray(own.rename_axis(dim))
    return {**arguments, "x": x, "sample_weight": weight if own is None else weight * own}


def _predictor_dims(inputs: Mapping[Any, Any]) -> set[Hashable]:
    """The dimensions of x, less those of its variables that other arguments name."""
    named = [v if isinstance(v, list) else [v] for v in inputs.values()]
    aside = {name for names in named for name in names if isinstance(name, str)}
    dims: set[Hashable] = set()
    for value in predictors_in(inputs).values():
        if isinstance(value, xr.Dataset):
            dims.update(*(v.dims for name, v in value.data_vars.items() if name not in aside))
        elif isinstance(value, xr.DataArray):
            dims.update(value.dims)
    return dims


def membership(key: Any, inputs: Mapping[Any, Any]) -> tuple[Hashable, pd.Index, Membership]:
    """For labels along the samples, or their name: what to call them, those found, and whose."""
    x = next(iter(predictors_in(inputs).values()))
    sizes, coords = axes_of(x)
    labels, name = key, getattr(key, "name", None) or "group"
    if isinstance(key, str) and isinstance(x, pd.Series) and key in x.index:
        raise InputError("To find its group, one row must be a table. Use .iloc[[i]] for it.")
    if isinstance(key, str):
        labels = named_groupings(x, {"by": key})[1]["by"]
        known = key in getattr(x, "columns", ()) or key in getattr(x, "coords", ())
        name = key if known or key in getattr(x, "data_vars", ()) else key.rpartition(".")[2]
    if isinstance(labels, xr.DataArray) and not labels.ndim:
        raise InputError(
            f"{name!r} is a single label, but by needs one for each sample. Leave it out of by."
        )
    if np.ndim(labels) != 1:
        raise InputError(
            f"The labels of by={name!r} have {np.ndim(labels)} dimensions, but must lie along one. "
            "Stack those dimensions into one first."
        )
    if isinstance(labels, xr.DataArray) and labels.dims[0] in sizes:
        dim = labels.dims[0]
    elif isinstance(x, XARRAY):
        raise InputError(
            f"Labels for by must be a DataArray along one of the dimensions {tuple(sizes)} of x, "
            "or the name of a coordinate."
        )
    else:
        (dim,) = sizes
    own = labels if isinstance(labels, pd.Series) else np.asarray(labels)
    codes, found = pd.factorize(own, sort=True)
    at = along_dim(coords, sizes[dim], axes_of(labels, dim)[1], len(codes), dim, "by")
    index = xr.Variable("label", np.asarray(found)).to_index().infer_objects().rename(name)
    return name, index, Membership(dim=dim, codes=np.where(at < 0, -1, codes[at]))


def in_order_of(grid: Layout, dims: Sequence[Hashable], value: Any, role: Any) -> tuple[Any, Array]:
    """An input with the grid's labels along `dims`, and a mask of the groups that it lacks."""
    lacking = np.zeros(grid.shape, bool)
    for axis, (dim, size) in enumerate(zip(grid.dims, grid.shape, strict=True)):
        if dim in dims and isinstance(value, XARRAY) and dim in value.dims:
            at = along_dim(grid.coords, size, Coords.of(value), value.sizes[dim], dim, str(role))
            if (at < 0).all():
                raise InputError(
                    f"x and {role} share no labels along {dim!r}. Give them the same labels, as "
                    "with assign_coords."
                )
            if not np.array_equal(at, np.arange(value.sizes[dim])):
                value = value.isel({dim: np.maximum(at, 0)})
            np.moveaxis(lacking, axis, 0)[at < 0] = True
    return value, lacking


def single_labels(groups: Groups, x: Any) -> dict[Hashable, Any]:
    """The labels that hold for all of x, as scalar coordinates do after `x.sel(time=...)`."""
    found = {}
    for dim, name in {**dict(zip(groups.of_x, groups.of_x, strict=True)), **groups.names}.items():
        if isinstance(x, XARRAY) and name is not None:
            with contextlib.suppress(KeyError, AttributeError, TypeError):
                if not (label := x[name]).ndim:
                    found[dim] = label.values[()]
    return found


def match_groups(
    groups: Groups, inputs: Mapping[Any, Any], by: Any
) -> tuple[Layout, dict[Hashable, Membership], Array]:
    """The groups of new data in its own order, who is in them, and their numbers in the model."""
    grid, given = groups.grid, None if by is None else keys_of(by)
    if given is not None and len(given) != len(groups.names):
        raise InputError(
            f"by= is for the labels of this model's groups along the samples, which are "
            f"{list(groups.names)}. Pass one array for each, or leave it out."
        )
    keys = dict(zip(groups.names, given or groups.names.values(), strict=True))
    fields = [value for value in predictors_in(inputs).values() if isinstance(value, XARRAY)]
    members, coords, places = {}, Coords(), list[Array]()
    for dim, size in zip(grid.dims, grid.shape, strict=True):
        source = next((value for value in fields if dim in value.dims), None)
        if dim in keys:
            if keys[dim] is None:
                raise InputError(f"This model needs each new sample's {dim!r}. Pass them as by=.")
            _, index, members[dim] = membership(keys[dim], inputs)
            own = Coords(indexes={dim: index})
            at = positions(index, grid.coords.indexes[dim], dim, "x and the model")
            at = np.arange(size) if at is None else at
        elif source is not None:
            own = Coords.of(source).along([d for d in grid.dims if d not in keys])
            at = along_dim(own, source.sizes[dim], grid.coords, size, dim, "The new data")
            if (name := grid.coords.other_grid(own, {dim: at})) is not None:
                raise InputError(f"The new data is on another grid: its {name!r} differs.")
        elif dim in groups.of_x:
            raise InputError(
                f"The new data lacks the dimension {dim!r} of the groups. Keep it, as "
                f"x.sel({dim}=[...]) does, or use one group's model: model.sel({dim}=...)."
            )
        else:
            own, at = grid.coords.along([dim]), np.arange(size)
        if (at < 0).any():
            label = show(own.indexes[dim][(at < 0).argmax()]) if dim in own.indexes else "this"
            raise InputError(
                f"The model has no group {dim}={label}. Leave that data out, or fit it too."
            )
        coords, places = coords | own, [*places, at]
    numbers = np.arange(grid.size).reshape(grid.shape)[np.ix_(*places)]
    return Layout.of(grid.dims, numbers.shape, coords), members, numbers
