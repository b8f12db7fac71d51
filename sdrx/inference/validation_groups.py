"""Cross-validation within each group of `by=`."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import xarray as xr

from sdrx.data.groups import find_groups, inputs_of
from sdrx.data.stacking import absent_classes_as_zero, stacked
from sdrx.errors import InputError
from sdrx.inference.validation_folds import Scheme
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
    result: xr.Dataset = stacked(found, grid, interleaving(outcomes.parts))
    result["n_samples"] = result["n_samples"].fillna(0).astype(int)
    if "probability" in result:
        result["probability"] = absent_classes_as_zero(result["probability"])
    status = np.array([own if isinstance(own, str) else OK for own in results], object)
    return result.assign(status=(grid.dims, status.reshape(grid.shape)))
