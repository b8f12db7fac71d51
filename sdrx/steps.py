"""Steps for `fit(steps=[...])`. Each is learned on the training rows and kept in the model."""

from __future__ import annotations

import abc
from collections.abc import Sequence
from dataclasses import dataclass

from sdrx.errors import check_count
from sdrx.numerics import Array
from sdrx.numerics.curves import ramps, ranks
from sdrx.numerics.stages import Chain, Curves, run

__all__ = ["Ranks", "Splines", "Step"]


class Step(abc.ABC):
    """A change to each feature on its own."""

    @abc.abstractmethod
    def learn(self, x: Array, weight: Array) -> Curves:
        """The stage that this step is, for these rows."""


@dataclass(frozen=True)
class Ranks(Step):
    """Each feature's rank among the training rows, from 0 to 1, in place of its value."""

    def learn(self, x: Array, weight: Array) -> Curves:
        return ranks(x, weight)


@dataclass(frozen=True)
class Splines(Step):
    """Each feature, and beside it `count` ramps of its rank, so that it may enter as a curve.

    Each ramp rises over one part of the data. A feature with five values or fewer gets none.
    """

    count: int = 3

    def __post_init__(self) -> None:
        check_count("count", self.count)

    def learn(self, x: Array, weight: Array) -> Curves:
        return ramps(x, weight, self.count)


def learn(steps: Sequence[Step], x: Array, weight: Array) -> Chain:
    """The steps' stages, each learned on what those before it give."""
    chain: Chain = ()
    for step in steps:
        chain = (*chain, step.learn(run(chain, x), weight))
    return chain
