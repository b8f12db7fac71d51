"""Turns the labelled arrays in an estimate into plain ones, in the order of the features."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np
import xarray as xr

from sdrx.data.labelled import COMPONENT, FEATURE
from sdrx.data.matching import match
from sdrx.numerics import Array
from sdrx.plugin.estimate import Estimate
from sdrx.plugin.problem import Problem

# What the further dimension of a labelled array is called while its features are matched.
_ACROSS = "sdrx_column"


def unlabelled(problem: Problem, estimate: Estimate) -> Estimate:
    """The estimate with a plain basis and plain details."""
    if isinstance(estimate.basis, xr.DataArray | xr.Dataset):
        weights = _by_feature(problem, estimate.basis, COMPONENT)[problem.projection.varying]
        basis = np.nan_to_num(weights) / problem.features.scale[:, None]
        estimate = replace(estimate, basis=basis, original=True)
    if any(isinstance(value, xr.DataArray | xr.Dataset) for value in estimate.details.values()):
        details = {name: _plain_detail(problem, value) for name, value in estimate.details.items()}
        estimate = replace(estimate, details=details)
    return estimate


def _plain_detail(problem: Problem, value: Any) -> Any:
    """A labelled detail as `(dims, array)`. One that is like x has a row for each kept feature."""
    if not isinstance(value, xr.DataArray | xr.Dataset):
        return value
    own = {dim for item in problem.labels.x.fields for dim in item.dims}
    if isinstance(value, xr.DataArray) and own.isdisjoint(value.dims):
        labels = [value.indexes.get(dim) for dim in value.dims]
        if value.ndim == 1 and labels[0] is not None and value.dims != (COMPONENT,):
            return value.dims, value.to_numpy(), labels[0].to_numpy()
        return (value.dims, value.to_numpy()) if value.ndim else value.item()
    extra = [dim for dim in value.dims if dim not in own and not str(dim).endswith("level")]
    found = _by_feature(problem, value, *extra[:1])
    return (FEATURE, *extra[:1]), found if extra else found[:, 0]


def _by_feature(problem: Problem, value: xr.DataArray | xr.Dataset, dim: Any = None) -> Array:
    """Something labelled like x, and perhaps along `dim`, with a row for each kept feature."""
    layout, kept = problem.labels.x, problem.projection.kept
    value = value.rename({dim: _ACROSS}) if dim in value.dims else value.expand_dims(_ACROSS)
    # Levels lie along a dimension here, so they are matched as any other cells are.
    axes = [item.axes(layout.coords) for item in layout.fields]
    fields = [
        replace(item, dims=dims, shape=shape, levels=None, attrs={})
        for item, (dims, shape, _) in zip(layout.fields, axes, strict=True)
    ]
    coords = layout.coords
    for _, _, own in axes:
        coords |= own
    found = match(
        replace(layout, fields=tuple(fields), coords=coords),
        value,
        kept[problem.projection.varying],
    )
    full = np.full((layout.size + 1, value.sizes[_ACROSS]), np.nan)
    for array, features in zip(found.arrays, found.features, strict=True):
        full[features] = np.asarray(array).reshape(len(array), -1).T
    return full[kept]
