"""Cumulative slicing, as a plugin for sdrx."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from sdrx.plugin import (
    Estimate,
    Method,
    Need,
    Problem,
    Response,
    Slices,
    Traits,
    check_count,
    hookimpl,
)


@dataclass(frozen=True, kw_only=True)
class CUME(Method):
    """Cumulative slicing (Zhu, Zhu and Feng 2010): SIR without a choice of slices.

    The matrix is the mean over t of m(t) m(t)', where m(t) is the mean of z 1[y <= t] and t is
    distributed as y.

    Parameters
    ----------
    thresholds
        At how many quantiles of y to take t. If y has no more values than this, the sum is exact.
    """

    name = "cume"
    traits = Traits(moments=True, shrinks=True, nested=True)

    thresholds: int = 100

    def __post_init__(self) -> None:
        check_count("thresholds", self.thresholds, 2)

    def needs(self, response: Response) -> Sequence[Need[Any]]:
        return [Slices(self.thresholds)]

    def max_components(self, problem: Problem) -> int:
        return len(problem.moments(Slices(self.thresholds)).fraction) - 1

    def fit(self, problem: Problem) -> Estimate:
        slices = problem.moments(Slices(self.thresholds))
        cumulative = np.cumsum(slices.mean * slices.fraction[:, None], axis=0)
        return Estimate.from_factor(cumulative.T * np.sqrt(slices.fraction))


@hookimpl
def sdrx_methods() -> list[type[Method]]:
    return [CUME]
