"""The data that the checks use, and their ways to compare two fits."""

from __future__ import annotations

from typing import Any, TypeAlias

import numpy as np
import pandas as pd
import xarray as xr

from sdrx.errors import InputError
from sdrx.fitting import fit
from sdrx.model import Model
from sdrx.plugin import Method

#: x and y, whose samples lie along the dimension "case".
Pair: TypeAlias = tuple[Any, xr.DataArray]

#: How far the unit-variance scores of an iterative method may differ through rounding alone.
ITERATIVE_TOLERANCE = 0.02


def example(n: int = 300, seed: int = 0) -> tuple[xr.DataArray, xr.DataArray]:
    """A small labelled field, and a response with one direction that any method can see.

    Parameters
    ----------
    n
        The number of samples.
    seed
        The seed of their random values.
    """
    rng = np.random.default_rng(seed)
    values = rng.standard_normal((n, 2, 3))
    index = (values[:, 0, 0] + values[:, 1, 2]) / np.sqrt(2)
    coords = {"case": np.arange(n), "lat": [10.0, 20.0], "lon": [0.0, 5.0, 10.0]}
    x = xr.DataArray(values + 0.5 * index[:, None, None], coords, name="field")
    y = index + index**2 / 2 + 0.1 * rng.standard_normal(n)
    return x, xr.DataArray(y, {"case": coords["case"]}, name="index")


def labelled_pair(x: Any, y: Any) -> Pair:
    """An author's own data in the form of `example`."""
    y = y if isinstance(y, xr.DataArray) else xr.DataArray(np.asarray(y), dims=["case"])
    if y.ndim != 1 or y.dtype.kind not in "iuf":
        raise InputError("The checks need one numeric response. They make classes from it.")
    if isinstance(x, pd.DataFrame):
        x = xr.Dataset({name: (y.dims, column.to_numpy()) for name, column in x.items()})
    elif not isinstance(x, xr.DataArray | xr.Dataset):
        x = xr.DataArray(np.reshape(x, (len(y), -1)), dims=[*y.dims, "feature"])
    x = x if y.dims[0] in x.dims else x.rename({next(iter(x.dims)): y.dims[0]})
    x, y = (numbered(a.rename({y.dims[0]: "case"})) for a in xr.align(x, y))
    return x.transpose("case", ...).compute(), y.compute()


def numbered(data: Any) -> Any:
    """The data with its cases numbered in their present order."""
    return data.assign_coords(case=np.arange(data.sizes["case"]))


def on_numbers(x: Any, function: Any) -> Any:
    """A function of x, or of each numeric variable of it."""
    if isinstance(x, xr.DataArray):
        return function(x)
    return x.map(lambda array: function(array) if array.dtype.kind in "iuf" else array)


def fit_one(method: Method, x: Any, y: Any, **options: Any) -> Model:
    return fit(x, y, method=method, dim="case", n_components=1, **options)


def fit_two(method: Method, x: Any, y: Any) -> Model | None:
    """The fit with two components, or None if the method says that it can give only one."""
    try:
        return fit(x, y, method=method, n_components=2)
    except InputError as error:
        assert "at most 1 " in str(error), error
        return None


def fit_to_predict(method: Method, x: Any, y: Any) -> Model:
    return fit_one(method, x, y, link=None if method.traits.predicts else "linear")


def assert_same_scores(method: Method, a: xr.DataArray, b: xr.DataArray) -> None:
    tolerance = 1e-6 if method.traits.moments else ITERATIVE_TOLERANCE
    gap = float(np.sqrt(((a.values - b.values) ** 2).mean() / a.values.var()))
    assert gap < tolerance, f"the scores differ by {gap:.2g} of their spread"


def assert_alike(a: xr.DataArray, b: xr.DataArray, change: str) -> None:
    """Two fits that may differ by their sampling error found the same thing."""
    correlation = abs(np.corrcoef(a.values.ravel(), b.values.ravel())[0, 1])
    assert correlation > 0.85, f"{change}, the scores have a correlation of only {correlation:.2f}"
