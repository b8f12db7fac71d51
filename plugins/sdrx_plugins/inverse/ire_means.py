"""The slice means that the inverse regression estimator fits, and how precise they are."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from sdrx.plugin import Array, Block, InputError, Optimum, Problem, Slices, variance_weights
from sdrx_plugins.inverse.ire_discrepancy import Discrepancy
from sdrx_plugins.inverse.slicing import independent_contrasts

# The weights are the inverse covariance of p (slices - 1) means. That takes at least so many
# samples for each mean, and time that grows with the cube of their number.
_SAMPLES_PER_MEAN, _MOST_MEANS = 2, 2000


@dataclass(frozen=True, kw_only=True)
class Means:
    """The means of f x', for centred and uncorrelated functions f of the slice."""

    problem: Problem
    slices: int | Sequence[float]

    @property
    def shape(self) -> tuple[int, int]:
        """The numbers of functions and of coordinates."""
        return self.problem.moments(Slices(self.slices)).contrasts, self.problem.p

    @property
    def shortage(self) -> str:
        """Why their covariance cannot be estimated, if it cannot."""
        count = math.prod(self.shape)
        needed = _SAMPLES_PER_MEAN * count
        if self.problem.n >= needed:
            return ""
        return (
            f"weighting {count} means takes {needed} independent samples, and there are "
            f"{self.problem.n:.0f}"
        )

    def discrepancies(
        self, bases: Sequence[Array | None], parts: Sequence[Array | None] | None = None
    ) -> list[Discrepancy]:
        """One pass: for each basis, the discrepancy whose weights suit a truth in its span.

        With `parts`, each is for the means of f (x @ part)' alone. None is all of x, in either.
        """
        if (count := math.prod(self.shape)) > _MOST_MEANS:
            raise InputError(
                f"ire takes at most {_MOST_MEANS} for p x (slices - 1), not {count}. Use "
                "fewer slices, max_rank, or sir."
            )
        # This is quadratic in the slices, so it waits until they are known to be few.
        functions, by_coordinate = independent_contrasts(self.problem, self.slices)
        cross, terms = by_coordinate.T, []
        for basis, part in zip(bases, parts or [None] * len(bases), strict=True):
            fitted = cross if basis is None else cross @ basis @ basis.T
            mean = cross - fitted @ self.problem.covariance
            terms.append(_Terms(fitted=fitted, part=part, mean=_along(mean, part)))
        total, *sums = self.problem.reduce(functools.partial(_scatters, functions, terms))
        return [
            Discrepancy.of(_along(cross, own.part), scatter / total)
            for own, scatter in zip(terms, sums, strict=True)
        ]

    def minima(self, dimensions: Sequence[int], reweight: bool) -> list[Optimum]:
        """The fit in each dimension. They share one pass, and another if they are reweighted."""
        if not dimensions:
            return []
        (first,) = self.discrepancies([None])
        found = [first.minimum(first.leading(d)) for d in dimensions]
        if not reweight:
            return found
        again = self.discrepancies([fit.point for fit in found])
        return [own.minimum(fit.point) for own, fit in zip(again, found, strict=True)]


@dataclass(frozen=True, kw_only=True)
class _Terms:
    """The rows' products of `f - fitted @ x` with a part of x, which have this mean."""

    fitted: Array
    part: Array | None
    mean: Array

    def scatter(self, f: Array, x: Array, root_weight: Array) -> Array:
        terms = np.einsum("ih,ip->ihp", f - x @ self.fitted.T, _along(x, self.part))
        terms -= self.mean
        terms = terms.reshape(len(x), -1)
        terms *= root_weight[:, None]
        return np.asarray(terms.T @ terms)


def _along(rows: Array, part: Array | None) -> Array:
    return rows if part is None else np.asarray(rows @ part)


def _scatters(
    functions: Callable[[Block], Array], terms: Sequence[_Terms], block: Block
) -> tuple[Any, ...]:
    """The rows' weight in the variance of a weighted mean, and each scatter with that weight."""
    f, root = functions(block), np.sqrt(variance_weights(block))
    return block.square_weight, *(own.scatter(f, block.x, root) for own in terms)
