"""Sliced inverse regression."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from sdrx.plugin import Estimate, Method, Need, Problem, Response, Slices, Traits, check_slices
from sdrx_plugins.inverse.slicing import slice_details


@dataclass(frozen=True, kw_only=True)
class SIR(Method):
    """Sliced inverse regression (Li 1991): where the mean of x moves with y; misses even links."""

    name = "sir"
    traits = Traits(classes=True, several=True, moments=True, shrinks=True, nested=True)

    #: How many slices of y, or their edges.
    slices: int | Sequence[float] = 10

    def __post_init__(self) -> None:
        check_slices(self.slices)

    def needs(self, response: Response) -> Sequence[Need[Any]]:
        return [Slices(self.slices)]

    def max_components(self, problem: Problem) -> int:
        return len(problem.moments(Slices(self.slices)).fraction) - 1

    def fit(self, problem: Problem) -> Estimate:
        slices = problem.moments(Slices(self.slices))
        return Estimate.from_factor(slices.factor, details=slice_details(slices))
