"""Steps for `fit(steps=[...])`. Each is learned on the training rows and kept in the model."""

from __future__ import annotations

import abc
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from sdrx.data.clock import CYCLES
from sdrx.errors import InputError, check_choice, check_count
from sdrx.numerics import Array
from sdrx.numerics.curves import ramps, ranks
from sdrx.numerics.stages import Chain, Curves, run

__all__ = ["Anomalies", "Detrend", "Lags", "Ranks", "Splines", "Step"]


@dataclass(frozen=True)
class Anomalies:
    """Each value less the training rows' mean in the same `period` of the cycle.

    Where the samples are forecasts by date and lead, each lead has its own means.

    Parameters
    ----------
    period
        "month", "season", "quarter", "dayofyear", "dayofweek" or "hour".
    """

    period: str = "month"

    def __post_init__(self) -> None:
        check_choice("period", self.period, CYCLES)


@dataclass(frozen=True)
class Detrend:
    """Each value less the straight line in time that fits the training rows."""


@dataclass(frozen=True)
class Lags:
    """Each feature so many time steps earlier, along a new dimension `lag`.

    Lags follow the time labels. A sample is left out, or in new data is NaN, if the record lacks
    one of its lags.

    Parameters
    ----------
    lags
        How many time steps back, such as `[0, 3, 6]`. 0 is the present.
    """

    lags: Sequence[int]

    def __post_init__(self) -> None:
        lags = np.ravel(self.lags).tolist()
        for lag in lags:
            check_count("Each of lags", lag, 0)
        if not lags or len(set(lags)) < len(lags):
            raise InputError(f"lags must list each number once, as [0, 3, 6], not {self.lags!r}.")
        object.__setattr__(self, "lags", tuple(lags))


TimeStep: TypeAlias = Anomalies | Detrend | Lags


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

    Parameters
    ----------
    count
        How many ramps each feature gets.
    """

    count: int = 3

    def __post_init__(self) -> None:
        check_count("count", self.count)

    def learn(self, x: Array, weight: Array) -> Curves:
        return ramps(x, weight, self.count)


def sorted_out(steps: Any, y_steps: Any) -> tuple[list[TimeStep], list[Step], list[TimeStep]]:
    """The time steps of x, the steps that follow them, and those of y; all checked."""
    steps, y_steps = (
        list(own if isinstance(own, list | tuple) else [] if own is None else [own])
        for own in (steps, y_steps)
    )
    if not all(isinstance(step, Step | TimeStep) for step in steps):
        raise InputError(f"steps must be a list such as [sdrx.steps.Splines()], not {steps!r}.")
    if not all(isinstance(step, Anomalies | Detrend) for step in y_steps):
        raise InputError(f"y_steps takes Anomalies() and Detrend(), not {y_steps!r}.")
    in_time = [step for step in steps if isinstance(step, TimeStep)]
    if steps[: len(in_time)] != in_time:
        raise InputError("In steps, Anomalies, Detrend and Lags must come before the others.")
    if sum(isinstance(step, Lags) for step in steps) > 1:
        raise InputError("steps takes one Lags. List every lag in it.")
    return in_time, steps[len(in_time) :], y_steps


def learn(steps: Sequence[Step], x: Array, weight: Array) -> Chain:
    """The steps' stages, each learned on what those before it give."""
    chain: Chain = ()
    for step in steps:
        chain = (*chain, step.learn(run(chain, x), weight))
    return chain
