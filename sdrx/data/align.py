"""Pairs x, y and the weights by label, and lays the features out. Nothing large is read."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import xarray as xr

from sdrx import engine
from sdrx.data import pairing
from sdrx.data.categories import MANY_LEVELS, encode, find_levels
from sdrx.data.coords import show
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
from sdrx.data.layout import Field, Layout, Target, kept_attrs
from sdrx.data.samples import Samples
from sdrx.data.table import CellError, Reader, Table
from sdrx.data.weights import WEIGHT_ROUNDING, feature_weights
from sdrx.errors import InputError, unknown
from sdrx.numerics import Array


@dataclass(frozen=True)
class Data:
    """Everything that a fit reads, aligned and still unread."""

    table: Table
    layout: Layout
    samples: Samples
    target: Target | None
    #: The relative rounding of each feature.
    precision: Array
    feature_weight: Array | None
    notes: tuple[str, ...]
    #: How many of the table's rows have a label that y lacks.
    unpaired: int

    def weighted(self, factor: Callable[[Array], Array]) -> Data:
        """Multiply the weights by a function of the row numbers. A boolean one picks a subset."""
        return replace(self, table=self.table.weighted(factor))

    @contextmanager
    def naming_cells(self) -> Iterator[None]:
        """Reword errors about a numbered cell with its labels."""
        try:
            yield
        except CellError as error:
            problem, row, feature, way_out = error.args
            place = self.samples.name_of(row)
            if feature is not None:
                place += f" for {self.layout.mention(feature)}"
            raise InputError(f"{problem} at {place}. {way_out}") from None


def align(
    x: Any,
    y: Any = None,
    *,
    dim: Hashable | Sequence[Hashable] = None,
    sample_weight: Any = None,
    feature_weight: Any = None,
    like: tuple[Layout, Target | None] | None = None,
    declared: bool = False,
) -> Data:
    """The inputs of a fit as one `Data`.

    With `like`, categories keep the levels they had there. With `declared`, they have all those
    that pandas declares, so that later data may use them.
    """
    x, notes = pairing.without_response(x, y)
    x, y = split_off(x, y, "y")
    x, sample_weight = split_off(x, sample_weight, "sample_weight")
    x, feature_weight = split_off(x, feature_weight, "feature_weight")
    source = _predictors(x)
    response = None if y is None else _responses(y)
    dims = _sample_dims(source, response, dim)
    plain = [a for a in (y, sample_weight) if a is not None and not hasattr(a, "dims")]
    if plain and isinstance(dim, list | tuple) and tuple(dim) != dims:
        raise InputError(
            f"dim={dim!r} is not the order {dims} of x, so the order of an array without "
            "dimensions is unclear. Give y and any weights as DataArrays."
        )
    samples = Samples(dims, tuple(source.sizes[d] for d in dims), source.coords.along(dims))
    if math.prod(samples.shape) < 2:
        raise InputError(f"x has {math.prod(samples.shape)} samples. A fit needs at least 2.")

    window, target, y_array, unpaired = None, None, None, 0
    if response is not None:
        response = pairing.with_dims(response, source, samples, "y")
        found = pairing.pair(samples, response, "y")
        window, counts = pairing.overlap(samples, response, found)
        notes += counts
        if window is not None:
            samples = pairing.cropped(samples, window)
            found = {d: at[window[dims.index(d)]] for d, at in found.items()}
        cases = tuple(d for d in dims if d in response.sizes)
        samples = replace(samples, cases=cases if len(cases) < len(dims) else ())
        paired = [
            (found[d] >= 0).sum() if d in found else n
            for d, n in zip(dims, samples.shape, strict=True)
        ]
        unpaired = math.prod(samples.shape) - int(math.prod(paired))
        target, y_array = _encoded(response, samples, found, like[1] if like else None, declared)
    weight = None
    if sample_weight is not None:
        unmatched = {} if response is None else {d: at < 0 for d, at in found.items()}
        weight = _sample_weights(sample_weight, source, samples, window, unmatched)

    layout, arrays, precision = _laid_out(source, dims, window, like[0] if like else None, declared)
    if feature_weight is not None:
        feature_weight = feature_weights(layout, feature_weight)
    reader = Reader(samples.shape, tuple(field.part for field in layout.fields))
    table = Table(reader, arrays, y_array, weight)
    return Data(table, layout, samples, target, precision, feature_weight, tuple(notes), unpaired)


def _predictors(x: Any) -> Labelled:
    source = labelled(x, "x")
    if source.kind == "array" and source.variables[0].data.ndim == 1:
        source = labelled(source.variables[0].data[:, None], "x")
    if not source.variables:
        raise InputError("x has no variables to use as predictors.")
    names = [variable.name for variable in source.variables if source.several]
    if COMPONENT in (*source.sizes, *source.coords.along(source.sizes).others, *names):
        raise InputError(f"x has something called {COMPONENT!r}, as the results do. Rename it.")
    return source


def _responses(y: Any) -> Labelled:
    """y as one variable. A Dataset's variables go along a new dimension."""
    response = labelled(y, "y", RESPONSE)
    if len(response.variables) == 1:
        return response
    if not response.variables:
        raise InputError("y has no variables.")
    for variable in response.variables:
        if variable.categorical:
            raise InputError(
                f"{describe(variable.name, 'y')} holds classes, but several responses must all be "
                "numbers. Fit it alone."
            )
    names = [variable.name for variable in response.variables]
    stacked = y[names].to_dataarray(RESPONSE) if isinstance(y, xr.Dataset) else y.astype(float)
    return labelled(stacked, "y", RESPONSE)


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
    y: Labelled, samples: Samples, found: dict[Hashable, Array], like: Target | None, declared: bool
) -> tuple[Target, Any]:
    """The response's labels, and its numbers with one last axis of responses."""
    (variable,) = y.variables
    extra = [dim for dim in variable.dims if dim not in samples.dims]
    wide = [dim for dim in extra if variable.sizes[dim] != 1]
    if len(wide) > 1 or (wide and (variable.categorical or not variable.sizes[wide[0]])):
        raise InputError(
            f"Besides the samples, y has the dimensions {tuple(wide)}. Numbers may have one, for "
            "several responses, and classes none. Stack them, or add them to dim=."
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
            levels, count = find_levels(variable, array, "y", declared)
            if len(levels) == count > 1:
                raise InputError(
                    f"y has a different class on each of its {count} rows, such as "
                    f"{levels[0]!r}. If these are numbers saved as text, convert them."
                )
        array = engine.map_rows(functools.partial(encode, levels, "y"), array, 1)
    dim = wide[0] if wide else None
    coords = y.coords.along(wide)
    target = Target(name, kept_attrs(variable.attrs), levels, dim, array.shape[-1], coords)
    return target, pairing.taken(array, samples, found)


def _sample_weights(
    weight: Any,
    x: Labelled,
    samples: Samples,
    window: engine.Window | None,
    unmatched: dict[Hashable, Array],
) -> Any:
    """The weights with the sample axes. They may be absent only where y is."""
    whole = Samples(samples.dims, tuple(x.sizes[d] for d in samples.dims), x.coords)
    source = labelled(weight, "sample_weight", RESPONSE)
    if len(source.variables) != 1 or source.variables[0].categorical:
        raise InputError("sample_weight must be one array of numbers.")
    source = pairing.with_dims(source, x, whole, "sample_weight")
    (variable,) = source.variables
    extra = [dim for dim in variable.dims if dim not in samples.dims]
    if any(variable.sizes[dim] != 1 for dim in extra):
        raise InputError(f"sample_weight has the dimensions {tuple(extra)}, which hold no samples.")
    array = variable.array(samples.dims, extra)[(..., *(0,) * len(extra))]
    found = pairing.pair(whole, source, "sample_weight")
    for axis, dim in enumerate(samples.dims):
        cut = slice(None) if window is None else window[axis]
        if dim in found:
            at = found[dim][cut]
            if (absent := (at < 0) & ~unmatched.get(dim, np.False_)).any():
                label = show(samples.coords.indexes[dim][int(absent.argmax())])
                raise InputError(f"sample_weight lacks {dim}={label}. It must cover every sample.")
            found[dim] = np.where(at < 0, at.max(), at)
        elif dim in variable.dims:
            array = array[(slice(None),) * axis + (cut,)]
    array = pairing.taken(array, samples, found)
    task = engine.Task(functools.partial(_extremes, samples.shape), array.ndim)
    extremes = engine.reduce([engine.Job(task, [array])])
    largest = max(high for *_, high in extremes)
    for low, row, _ in extremes:
        if not (low >= -WEIGHT_ROUNDING * largest and np.isfinite(largest)):
            raise InputError(
                f"sample_weight is {low} at {samples.name_of(row)}, and its largest is {largest}. "
                "Weights must be finite and not negative; 0 leaves a sample out."
            )
    return array


def _extremes(
    shape: tuple[int, ...], blocks: list[Array], window: engine.Window
) -> list[tuple[float, int, float]]:
    values = blocks[0].ravel()
    worst = int(values.argmin())
    return [(float(values[worst]), engine.flat_index(window, shape)[worst], float(values.max()))]


def _laid_out(
    x: Labelled,
    dims: tuple[Hashable, ...],
    window: engine.Window | None,
    like: Layout | None,
    declared: bool,
) -> tuple[Layout, tuple[Any, ...], Array]:
    """The layout, each variable with the sample axes first, and the features' precision."""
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
        array = variable.array(dims, own)
        array = array if window is None else array[window]
        if array.size == 0:
            raise InputError(f"{who} has no features: its shape is {variable.data.shape}.")
        levels = known.get(variable.name) if variable.categorical else None
        if variable.categorical and levels is None:
            levels = _predictor_levels(variable, array, declared)
        field = Field(
            variable.name, own, array.shape[len(dims) :], levels, kept_attrs(variable.attrs)
        )
        fields.append(field)
        arrays.append(array)
        precision = variable.precision
        if precision is None:
            precision = np.full(field.part.width, precision_of(array.dtype) * (levels is None))
        precisions.append(precision)
    coords = x.coords.along({dim for field in fields for dim in field.dims})
    others = {name: v.compute().copy() for name, v in coords.others.items()}
    layout = Layout(tuple(fields), replace(coords, others=others), x.several)
    return layout, tuple(arrays), np.concatenate(precisions)


def _predictor_levels(variable: Variable, array: Any, declared: bool) -> Array:
    who = describe(variable.name, "x")
    levels, count = find_levels(variable, array, "x", declared)
    if not count:
        raise InputError(f"{who} has no values. Leave it out.")
    if variable.declared is None and len(levels) > max(MANY_LEVELS, count / 2):
        raise InputError(
            f"{who} holds text with {len(levels)} different values in {count} cells, such as "
            f"{levels[-1]!r}. If it holds numbers, convert it; if it names the samples, make it "
            "the index or leave it out."
        )
    return levels
