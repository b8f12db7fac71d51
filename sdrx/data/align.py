"""Pairs x, y and all else by label, and lays the features out. Nothing large is read."""

from __future__ import annotations

import functools
import math
from collections.abc import Collection, Hashable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import xarray as xr

from sdrx import engine
from sdrx.data import pairing, sides
from sdrx.data.categories import class_levels, encode, predictor_levels
from sdrx.data.chunking import with_joined_chunks
from sdrx.data.fields import Fields, for_fitting, separate_fields
from sdrx.data.frames import converted, measured_together
from sdrx.data.labelled import (
    COMPONENT,
    RESPONSE,
    SAMPLE,
    Labelled,
    Variable,
    describe,
    labelled,
    precision_of,
    split_off,
)
from sdrx.data.labels import Labels
from sdrx.data.layout import Field, Layout, kept_attrs
from sdrx.data.leaks import without_response
from sdrx.data.response_grid import flattened
from sdrx.data.stamps import is_undecoded
from sdrx.data.table import Table
from sdrx.data.unchecked import CHECKED_AT_ONCE, Unchecked
from sdrx.data.weights import feature_weights
from sdrx.errors import InputError, unknown
from sdrx.numerics import Array


def align(
    x: Any,
    y: Any = None,
    *,
    dim: Hashable | Sequence[Hashable] = None,
    sample_weight: Any = None,
    repeats: Any = None,
    feature_weight: Any = None,
    given: Any = None,
    align: str | None = None,
    classes: bool = False,
    groupings: Mapping[str, Any] | None = None,
    like: Labels | None = None,
    declared: bool = False,
) -> tuple[Labels, Table]:
    """The inputs of a fit as their labels and one unread table.

    `groupings` has, by role, a name or labels that put the rows in groups. With `like`, categories
    keep the levels they had there. With `declared`, they have all those that pandas declares, so
    that later data may use them. `align` and `classes` are as in `sdrx.fit`.
    """
    x, y, given = converted(x), converted(y), converted(given)
    notes: list[str] = []
    if (fields := separate_fields(x)) is not None:
        x, notes = for_fitting(fields, _dims_among(fields, y, dim))
    x, leaks = without_response(x, y, align)
    notes += leaks
    x, y = split_off(x, y, "y")
    x, sample_weight = split_off(x, sample_weight, "sample_weight")
    x, repeats = split_off(x, repeats, "repeats")
    x, feature_weight = split_off(x, feature_weight, "feature_weight")
    x, given = split_off(x, given, "given")
    x, groupings = sides.named_groupings(x, groupings or {})
    x, y, sample_weight, repeats, given = with_joined_chunks([x, y, sample_weight, repeats, given])
    of_x, of_y = measured_together(x, y)
    source = _predictors(x, of_x)
    if classes and y is None:
        raise InputError("classes=True says what y holds, but there is no y.")
    response = None if y is None else _responses(y, classes, of_y)
    dims, grid = _sample_dims(source, response, dim), None
    if response is not None:
        response, grid = flattened(response, dims) or (_stacked(response), None)
    plain = [a for a in (y, sample_weight, repeats) if a is not None and not hasattr(a, "dims")]
    if plain and isinstance(dim, list | tuple) and tuple(dim) != dims:
        raise InputError(
            f"dim={dim!r} is not the order {dims} of x, so the order of an array without "
            "dimensions is unclear. Give y and any weights as DataArrays."
        )
    sizes = source.sizes
    samples = whole = Layout.of(dims, [sizes[d] for d in dims], source.coords.along(dims))
    if samples.size < 2:
        raise InputError(f"x has {samples.size} samples. A fit needs at least 2.")
    pairing.check_period(align, samples)

    window, target, y_array, cases, found = None, None, None, dims, {}
    if response is not None:
        response = pairing.with_dims(response, source, samples, "y")
        found = pairing.pair(samples, response, "y", align)
        window, counts = pairing.overlap(samples, response, found)
        notes += counts + [f"Dates were paired by {align}."] * bool(align and found)
        if window is not None:
            samples = pairing.cropped(samples, window)
            found = {d: at[window[dims.index(d)]] for d, at in found.items()}
        cases = tuple(d for d in dims if d in response.sizes)
        target, y_array = _encoded(response, samples, found, like.y if like else None, declared)
    unmatched = {d: at < 0 for d, at in found.items()}
    paired = [n - np.sum(unmatched.get(d, 0)) for d, n in zip(dims, samples.shape, strict=True)]

    def beside(values: Any, role: str, complete: bool = True) -> sides.Paired:
        optional = unmatched if complete else None
        return pairing.beside(values, role, source, whole, window, optional, align)

    layout, arrays, precision, step = _laid_out(
        source, dims, window, like.x if like else None, declared
    )
    side, side_arrays = sides.given(beside, given, samples)
    # Statistics may be added to others, so their weights must keep their scale.
    weight, lowered = sides.weights(beside, sample_weight, "sample_weight", samples, not declared)
    labels = Labels(
        x=layout,
        y=grid or target,
        given=side,
        samples=samples,
        cases=cases,
        groupings={role: sides.groups(beside, v, role, samples) for role, v in groupings.items()},
        precision=precision,
        step=step if step.any() else None,
        feature_weight=None if feature_weight is None else feature_weights(layout, feature_weight),
        notes=(*notes, *lowered),
        unpaired=samples.size - int(math.prod(paired)),
    )
    table = Table(
        shape=samples.shape,
        fields=layout.fields,
        x=arrays,
        y=y_array,
        weight=weight,
        repeats=sides.weights(beside, repeats, "repeats", samples)[0],
        given_fields=() if side is None else side.fields,
        given=side_arrays,
    )
    return labels, table


def _predictors(x: Any, measured: Any) -> Labelled:
    source = labelled(x, "x", measured=measured)
    if source.kind == "array" and source.variables[0].data.ndim == 1:
        source = labelled(source.variables[0].data[:, None], "x")
    if not source.variables:
        raise InputError("x has no variables to use as predictors.")
    names = [variable.name for variable in source.variables if source.several]
    if COMPONENT in (*source.sizes, *source.coords.along(source.sizes).others, *names):
        raise InputError(f"x has something called {COMPONENT!r}, as the results do. Rename it.")
    return source


def _dims_among(fields: Fields, y: Any, dim: Any) -> Collection[Hashable]:
    """The dimensions that may hold the samples of several fields. `_sample_dims` settles it."""
    if dim is not None:
        return dim if isinstance(dim, list | tuple | set | frozenset) else [dim]
    shared = set.intersection(*(set(array.dims) for array in fields.values())) if fields else set()
    y = fields.get(y) if isinstance(y, str) else y
    return shared & set(getattr(y, "dims", [getattr(getattr(y, "index", None), "name", SAMPLE)]))


def _responses(y: Any, classes: bool, measured: Any) -> Labelled:
    response = labelled(y, "y", RESPONSE, measured)
    if classes:
        # Having declared levels, however few, is what makes numbers count as categories.
        as_classes = [
            v if v.categorical else replace(v, categorical=True, declared=np.empty(0))
            for v in response.variables
        ]
        response = replace(response, variables=as_classes)
    if not response.variables:
        raise InputError("y has no variables.")
    return response


def _stacked(response: Labelled) -> Labelled:
    """y as one variable. A Dataset's variables go along a new dimension."""
    if len(response.variables) == 1:
        return response
    for variable in response.variables:
        if variable.categorical:
            raise InputError(
                f"{describe(variable.name, 'y')} holds classes, but several responses must all be "
                "numbers. Fit it alone."
            )
    # Each is taken from its variable, so that what it declares missing is.
    arrays = {v.name: (v.dims, v.array(v.dims, ())) for v in response.variables}
    stacked = labelled(xr.Dataset(arrays).to_dataarray(RESPONSE), "y", RESPONSE)
    return replace(stacked, coords=response.coords | stacked.coords)


def _sample_dims(x: Labelled, y: Labelled | None, dim: Any) -> tuple[Hashable, ...]:
    sizes = x.sizes
    if dim is not None:
        dims = tuple(dim) if isinstance(dim, list | tuple | set | frozenset) else (dim,)
        for name in dims:
            if name not in sizes:
                raise unknown("dimension of x", name, sizes)
        if not dims or len(set(dims)) < len(dims):
            raise InputError(f"dim must name each sample dimension once, not {dim!r}.")
        return tuple(name for name in sizes if name in dims)
    if x.kind in ("array", "table"):
        return x.variables[0].dims[:1]
    shared = [] if y is None or y.kind == "array" else [name for name in sizes if name in y.sizes]
    if len(shared) == 1:
        return tuple(shared)
    if len(sizes) == 1 or (not shared and SAMPLE in sizes):
        return (SAMPLE,) if SAMPLE in sizes else tuple(sizes)
    raise InputError(
        f"Say which of the dimensions {tuple(sizes)} of x hold the samples, with dim=. "
        f"x and y share {tuple(shared) or 'none'}."
    )


def _encoded(
    y: Labelled, samples: Layout, found: dict[Hashable, Array], like: Layout | None, declared: bool
) -> tuple[Layout, Any]:
    """The response's labels, and its numbers with one last axis of responses."""
    (variable,) = y.variables
    extra = [dim for dim in variable.dims if dim not in samples.dims]
    wide = [dim for dim in extra if variable.sizes[dim] != 1]
    if wide and (variable.categorical or not variable.sizes[wide[0]]):
        raise InputError(
            f"Besides the samples, y has the dimensions {tuple(wide)}. Classes may have none, and "
            "none may be empty. Select along it, or add it to dim=."
        )
    array = variable.array(samples.dims, [*(d for d in extra if d not in wide), *(wide or [None])])
    array = array[(slice(None),) * len(samples.dims) + (0,) * (len(extra) - len(wide))]
    name, levels = variable.name, None
    if name is None and len(extra) == 1 and not wide and extra[0] in y.coords.indexes:
        name = y.coords.indexes[extra[0]][0]
    if variable.categorical:
        for dim, at in found.items():
            array = array[(slice(None),) * samples.dims.index(dim) + (at[at >= 0],)]
        found = {dim: np.where(at >= 0, np.cumsum(at >= 0) - 1, -1) for dim, at in found.items()}
        if like is not None and like.levels is not None:
            levels = like.levels
        else:
            levels = class_levels(variable, array, declared)
        array = engine.map_rows(functools.partial(encode, levels, "y"), array, 1)
    shape = array.shape[-1:] if wide else ()
    field = Field(
        name=name, dims=tuple(wide), shape=shape, levels=levels, attrs=kept_attrs(variable.attrs)
    )
    layout = Layout(fields=(field,), coords=y.coords.along(wide).detached())
    return layout, pairing.taken(array, samples, found)


def _laid_out(
    x: Labelled,
    dims: tuple[Hashable, ...],
    window: engine.Window | None,
    like: Layout | None,
    declared: bool,
) -> tuple[Layout, tuple[Any, ...], Array, Array]:
    """The layout, each variable with the sample axes first, and the features' rounding."""
    fields, arrays, precisions = [], [], []
    known = {field.name: field.levels for field in like.fields} if like else {}
    for variable in x.variables:
        who = describe(variable.name, "x")
        for dim in dims:
            if dim not in variable.dims:
                raise InputError(
                    f"{who} lacks the sample dimension {dim!r}. Drop it, or make it a coordinate "
                    "with set_coords."
                )
        own = tuple(dim for dim in variable.dims if dim not in dims)
        deferred = len(x.variables) == 1 and _can_wait(variable)
        array = (replace(variable, validity=None) if deferred else variable).array(dims, own)
        array = array if window is None else array[window]
        if deferred and variable.validity is not None:
            array = Unchecked(array, variable.validity)
        if array.size == 0:
            raise InputError(f"{who} has no features: its shape is {variable.data.shape}.")
        levels = known.get(variable.name) if variable.categorical else None
        if variable.categorical and levels is None:
            levels = predictor_levels(variable, array, "x", declared)
        field = Field(
            name=variable.name,
            dims=own,
            shape=array.shape[len(dims) :],
            levels=levels,
            attrs=kept_attrs(variable.attrs),
        )
        fields.append(field)
        arrays.append(array)
        precision = variable.precision
        if precision is None:
            precision = np.full(field.width, precision_of(array.dtype) * (levels is None))
        precisions.append(precision)
    coords = x.coords.along({dim for field in fields for dim in field.dims}, scalars=True)
    # A scalar such as a level says what the features are. A date says only when they were.
    others = {k: v for k, v in coords.others.items() if v.dims or _is_setting(v)}
    coords = replace(coords, others=others).detached()
    step = np.repeat([variable.step for variable in x.variables], [f.width for f in fields])
    layout = Layout(fields=tuple(fields), coords=coords, several=x.several)
    return layout, tuple(arrays), np.concatenate(precisions), step


def _can_wait(variable: Variable) -> bool:
    """Whether it has many floats in memory, whose type the search for missing ones will keep."""
    data = variable.data
    large = isinstance(data, np.ndarray) and data.size > CHECKED_AT_ONCE
    return large and data.dtype in (np.float32, np.float64) and not variable.categorical


def _is_setting(scalar: xr.Variable) -> bool:
    text = scalar.dtype.kind == "O" and isinstance(scalar.values.item(), str)
    return text or (scalar.dtype.kind in "iufU" and not is_undecoded(scalar.attrs))
