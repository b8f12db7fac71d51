"""What the methods that slice y have in common."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from sdrx.plugin import (
    Array,
    Block,
    Method,
    Need,
    Problem,
    Response,
    SliceMoments,
    Slices,
    Traits,
    check_slices,
    complement,
    diagonal,
    set_aside,
    warn,
)


def slice_details(slices: SliceMoments) -> dict[str, Any]:
    return {"slice_size": ("slice", slices.count)}


def second_moments(slices: SliceMoments) -> Array:
    """Each slice's moments about the mean of all the rows."""
    return np.asarray(slices.covariance + slices.mean[..., None] * slices.mean[..., None, :])


def spread_gaps(slices: SliceMoments) -> Array:
    """Each slice's covariance less that of its stratum, or of all the rows."""
    return np.asarray(slices.covariance - slices.pooled(second_moments(slices)))


def mean_square(slices: SliceMoments, matrices: Array) -> Array:
    """The mean over the slices of the square of each one's matrix."""
    return np.asarray(np.einsum("...h,...hij->...ij", slices.fraction, matrices @ matrices))


def slice_contrasts(problem: Problem, slices: int | Sequence[float]) -> Callable[[Block], Array]:
    """Gives each row's slice indicators, less their stratum's fractions and over their roots."""
    return _by_slice(problem, slices, _contrasts(problem.moments(Slices(slices))))


def independent_contrasts(
    problem: Problem, slices: int | Sequence[float]
) -> tuple[Callable[[Block], Array], Array]:
    """Uncorrelated combinations of `slice_contrasts` that hold them all, and x's covariances.

    The contrasts are dependent, so there is one fewer for each stratum.
    """
    found = problem.moments(Slices(slices))
    in_stratum = found.stratum[:, None] == np.unique(found.stratum)
    axes = complement(np.sqrt(found.fraction)[:, None] * in_stratum)
    return _by_slice(problem, slices, _contrasts(found) @ axes), found.factor @ axes


def _contrasts(slices: SliceMoments) -> Array:
    return np.asarray((np.eye(len(slices.number)) - slices.pooling) / np.sqrt(slices.fraction))


def _by_slice(
    problem: Problem, slices: int | Sequence[float], values: Array
) -> Callable[[Block], Array]:
    """Gives each sample the row of `values` for its slice."""
    number = problem.moments(Slices(slices)).number
    return functools.partial(_looked_up, problem.response.slicer(slices), number, values)


def _looked_up(
    slicer: Callable[[Array], Array], number: Array, values: Array, block: Block
) -> Array:
    return np.asarray(values[np.searchsorted(number, slicer(block.y)).clip(max=len(number) - 1)])


@dataclass(frozen=True, kw_only=True)
class SecondMomentMethod(Method):
    """A method that compares the covariances of x within slices of y."""

    traits = Traits(classes=True, several=True, moments=True, nested=True)

    slices: int | Sequence[float] = 5

    def __post_init__(self) -> None:
        check_slices(self.slices)

    def needs(self, response: Response) -> Sequence[Need[Any]]:
        return [Slices(self.slices, covariances=True)]

    def slice_moments(self, problem: Problem) -> tuple[SliceMoments, Array]:
        """The slices' moments, and which have a singular covariance. Those bring a warning."""
        slices = problem.moments(Slices(self.slices, covariances=True))
        scale = diagonal(problem.covariance).min(axis=-1, keepdims=True)
        singular = np.linalg.eigvalsh(slices.covariance)[..., 0] < 1e-9 * scale
        if set_aside(problem, singular.any(axis=-1)):
            return slices, singular
        if singular.any() and not problem.projection.regularized:
            cause = "a predictor, such as an indicator, is constant within a slice"
            if (slices.count[singular] <= problem.p).any():
                cause = f"a slice has {slices.count.min():.0f} samples for {problem.p} dimensions"
            warn(
                f"The assumptions of {self.name} fail: {singular.sum()} of {len(singular)} slices "
                f"have a singular covariance, because {cause}. Its directions may show only that. "
                "Use fewer slices, or sir."
            )
        return slices, singular
