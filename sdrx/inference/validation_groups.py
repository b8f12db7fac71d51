"""Cross-validation within each group of `by=`."""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import xarray as xr

from sdrx.data.coords import distinct_names
from sdrx.data.groups import find_groups, inputs_of
from sdrx.data.layout import Layout
from sdrx.data.mosaic import Interleaving, Mosaic, Piece, absent_classes_as_zero, common_attrs
from sdrx.errors import InputError
from sdrx.inference.validation_folds import Scheme
from sdrx.numerics import Array
from sdrx.pipeline.arguments import MethodLike, Methods
from sdrx.pipeline.grouped import OK, for_each_group, interleaving, portable_methods


def by_group(
    validate: Callable[..., xr.Dataset],
    x: Any,
    y: Any,
    *,
    by: Any,
    method: MethodLike | Methods,
    scheme: Scheme,
    options: Mapping[str, Any],
) -> xr.Dataset:
    """What `validate` gives for each group alone, along the groups' dimensions, with `status`."""
    if scheme.kind == "pairs" and find_groups(by, inputs_of(x, {"y": y}))[1]:
        raise InputError(
            "Pairs of positions in x mean nothing within groups along the samples. Give folds as a "
            "count, or as a label for each sample."
        )
    methods, shared = portable_methods(method, options)
    shared |= {"folds": scheme.folds, "groups": scheme.groups}
    one = functools.partial(validate, method=methods)
    outcomes = for_each_group(one, x, y, by=by, options=shared)
    grid, results = outcomes.groups.grid, outcomes.results
    found = {k: result for k, result in enumerate(results) if not isinstance(result, str)}
    result = _on_grid(found, grid, interleaving(outcomes.parts))
    result["n_samples"] = result["n_samples"].fillna(0).astype(int)
    if "probability" in result:
        result["probability"] = absent_classes_as_zero(result["probability"])
    status = np.array([own if isinstance(own, str) else OK for own in results], object)
    return result.assign(status=(grid.dims, status.reshape(grid.shape)))


@distinct_names()
def _on_grid(results: Mapping[int, xr.Dataset], grid: Layout, samples: Interleaving) -> xr.Dataset:
    """The results of groups, by their number, as one."""
    arrays = {}
    for name in dict.fromkeys(name for result in results.values() for name in result.data_vars):
        having = {number: result[name] for number, result in results.items() if name in result}
        arrays[name] = _variable(having, grid, samples)
    # A coordinate of the samples gives way to the groups' dimension of the same name.
    dims = {dim for array in arrays.values() for dim in array.dims}
    arrays = {k: v.drop_vars((dims - set(v.dims)) & set(v.coords)) for k, v in arrays.items()}
    aligned = xr.align(*arrays.values(), join="outer", copy=False)
    attrs = common_attrs(list(results.values()))
    return xr.Dataset(dict(zip(arrays, aligned, strict=True)), attrs=attrs)


def _variable(arrays: Mapping[int, xr.DataArray], grid: Layout, samples: Interleaving) -> Any:
    """Values by sample go back among all the samples. Others keep every dimension of the groups."""
    dims = {dim for array in arrays.values() for dim in array.dims}
    samples = replace(samples, along={k: dim for k, dim in samples.along.items() if dim in dims})
    pieces = [
        replace(Piece.of(number, array), rows=_rows(number, array, samples))
        for number, array in arrays.items()
    ]
    mosaic = Mosaic.of(list(arrays.values()), grid, samples)
    return mosaic.label(mosaic.filled(pieces))


def _rows(number: int, array: xr.DataArray, samples: Interleaving) -> dict[Hashable, Array]:
    """Where a group's samples go. It has fewer than its share if y lacked some labels."""
    rows = {dim: at for dim, at in samples.rows(number).items() if dim in array.dims}
    for dim, at in rows.items():
        if len(at) != array.sizes[dim]:
            rows[dim] = at[samples.coords.indexes[dim][at].get_indexer(array.get_index(dim))]
    return rows
