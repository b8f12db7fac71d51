"""The `.sdr` accessor: `x.sdr.f(...)` is `sdrx.f(x, ...)`."""

from __future__ import annotations

import functools
import importlib
from collections.abc import Callable
from typing import Any

import xarray as xr


class _Forward:
    """The package's function of the same name, which is loaded when it is first used."""

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, accessor: Accessor | None, owner: type) -> Callable[..., Any]:
        function: Callable[..., Any] = getattr(importlib.import_module("sdrx"), self._name)
        if accessor is None:
            return function
        bound = functools.partial(function, accessor._x)
        bound.__doc__ = function.__doc__
        return bound


@xr.register_dataarray_accessor("sdr")
@xr.register_dataset_accessor("sdr")
@xr.register_datatree_accessor("sdr")
class Accessor:
    """Sufficient dimension reduction, with this object as the predictors."""

    def __init__(self, x: xr.DataArray | xr.Dataset | xr.DataTree) -> None:
        self._x = x

    fit = _Forward()
    fit_many = _Forward()
    moments = _Forward()
    select_dimension = _Forward()
    predictor_tests = _Forward()
    significance = _Forward()
    bootstrap = _Forward()
    cross_validate = _Forward()
