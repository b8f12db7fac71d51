"""The functions of y on which `pir` and `pfc` regress x."""

from __future__ import annotations

import functools
import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from sdrx.plugin import (
    Array,
    Block,
    FeatureMoments,
    Features,
    InputError,
    Method,
    Need,
    Problem,
    Response,
    Responses,
    check_choice,
    check_count,
    inverse_root,
)
from sdrx_plugins.inverse.mean_tests import Regression


@dataclass(frozen=True, kw_only=True)
class BasisMethod(Method):
    """A method that regresses x on functions of y. For classes these are the indicators."""

    y_basis: str | Callable[[Array], Array] = "polynomial"
    degree: int = 3

    def __post_init__(self) -> None:
        check_count("degree", self.degree)
        if not callable(self.y_basis):
            check_choice("y_basis", self.y_basis, ("polynomial", "slices", "fourier"))

    def needs(self, response: Response) -> Sequence[Need[Any]]:
        return [self.basis(response)]

    def max_components(self, problem: Problem) -> int:
        return int(self.whitener(problem).shape[1])

    def whitener(self, problem: Problem) -> Array:
        """Makes the basis functions uncorrelated, and drops those that are dependent."""
        response = problem.response
        covariance = problem.moments(self.basis(response)).covariance
        if response.n_classes:
            return response.exact_whitening(covariance)
        return inverse_root(covariance)

    def fitted_factor(self, problem: Problem) -> Array:
        """F such that F F' is the covariance of the fitted values of x."""
        cross = problem.moments(self.basis(problem.response)).cross
        return np.asarray(cross @ self.whitener(problem))

    def regression(self, problem: Problem) -> Regression:
        need = self.basis(problem.response)
        if isinstance(need, Features):
            function = need.function
        else:
            function = functools.partial(_indicators, np.ravel, problem.response.n_classes)
        mean, whitener = problem.moments(need).mean, self.whitener(problem)
        functions = functools.partial(_whitened, function, mean, whitener)
        return Regression(functions=functions, cross=self.fitted_factor(problem))

    def basis(self, response: Response) -> Need[FeatureMoments]:
        if response.n_classes:
            return Responses()
        if callable(self.y_basis):
            return _custom(self.y_basis, response)
        name = f"{self.y_basis}-{self.degree}"
        if self.y_basis == "slices":
            slicer, count = response.slicer(self.degree + 1), response.slice_count(self.degree + 1)
            return Features(name, functools.partial(_indicators, slicer, count))
        grid = response.grid()
        if self.y_basis == "fourier":
            # The period is twice the range, so that the two ends of the range differ.
            width = np.where(grid[-1] > grid[0], grid[-1] - grid[0], 1)
            return Features(name, functools.partial(_waves, self.degree, grid[0], width))
        spread = np.abs(grid - grid[len(grid) // 2]).mean(axis=0)
        scale = np.where(spread > 0, spread, 1)
        return Features(name, functools.partial(_powers, self.degree, grid[len(grid) // 2], scale))


def _whitened(
    function: Callable[[Array], Array], mean: Array, whitener: Array, block: Block
) -> Array:
    return np.asarray((function(block.y) - mean) @ whitener)


def _powers(degree: int, centre: Array, scale: Array, y: Array) -> Array:
    powers = [(y - centre) / scale]
    while len(powers) < degree:
        powers.append(powers[-1] * powers[0])
    return np.hstack(powers)


def _waves(degree: int, low: Array, width: Array, y: Array) -> Array:
    angles = (np.pi * (y - low) / width)[:, :, None] * np.arange(1, degree + 1)
    return np.concatenate([np.cos(angles), np.sin(angles)], axis=2).reshape(len(y), -1)


def _indicators(slicer: Callable[[Array], Array], size: int, y: Array) -> Array:
    return np.asarray(slicer(y)[:, None] == np.arange(size), np.float64)


def _call(function: Callable[[Array], Array], y: Array) -> Array:
    values = np.asarray(function(y[:, 0] if y.shape[1] == 1 else y), np.float64)
    if values.ndim not in (1, 2) or len(values) != len(y):
        raise InputError(
            f"y_basis must give a row for each of {len(y)} values, not {values.shape}."
        )
    return values.reshape(len(y), -1)


def _custom(function: Callable[[Array], Array], response: Response) -> Features:
    """The user's function, named by its values so that two functions are never confused."""
    call, grid = functools.partial(_call, function), response.grid()
    values = call(grid)
    if not np.allclose(call(grid[:100]), values[:100], equal_nan=True):
        raise InputError(
            "y_basis must treat each value of y on its own, because it sees y a block at a time. "
            "Do not centre, scale or rank y inside it: the fit needs none of these."
        )
    return Features(f"custom-{zlib.crc32(values.astype(np.float32).tobytes()):x}", call)
