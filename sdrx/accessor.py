"""The `.sdr` accessor: `x.sdr.f(...)` is `sdrx.f(x, ...)`."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import xarray as xr

from sdrx import fitting
from sdrx.inference import bootstrap, dimension, predictors, validation


def _forward(function: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(function)
    def method(self: Accessor, *args: Any, **kwargs: Any) -> Any:
        return function(self._x, *args, **kwargs)

    return method


@xr.register_dataarray_accessor("sdr")
@xr.register_dataset_accessor("sdr")
class Accessor:
    """Sufficient dimension reduction, with this object as the predictors."""

    def __init__(self, x: xr.DataArray | xr.Dataset) -> None:
        self._x = x

    fit = _forward(fitting.fit)
    fit_many = _forward(fitting.fit_many)
    moments = _forward(fitting.moments)
    select_dimension = _forward(dimension.select_dimension)
    predictor_tests = _forward(predictors.predictor_tests)
    bootstrap = _forward(bootstrap.bootstrap)
    cross_validate = _forward(validation.cross_validate)
