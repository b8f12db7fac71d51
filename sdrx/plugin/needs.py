"""The statistics that a method can ask for, and the form in which it gets them."""

from __future__ import annotations

import abc
import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import ClassVar, Generic, TypeVar

import numpy as np

from sdrx.data.folds import order_free_folds
from sdrx.data.response import Response
from sdrx.data.scan import Plan, Sums
from sdrx.data.table import Block
from sdrx.errors import InputError
from sdrx.numerics import Array
from sdrx.numerics.moments import Moments
from sdrx.numerics.whitening import Frame
from sdrx.plugin.survey import Survey

T_co = TypeVar("T_co", covariant=True)


class Need(abc.ABC, Generic[T_co]):
    """A statistic that adds over blocks. `problem.moments` gives it in working coordinates."""

    @abc.abstractmethod
    def key(self, response: Response) -> str:
        """Its name, equal for needs that the same sums meet."""

    @abc.abstractmethod
    def plans(self, survey: Survey) -> dict[str, Plan]:
        """What to gather."""

    @abc.abstractmethod
    def read(self, sums: Sums, survey: Survey, frame: Frame) -> T_co:
        """The statistic, from what was gathered."""

    def met_by(self, sums: Sums, response: Response) -> bool:
        key = self.key(response)
        return key in sums.spans or key in sums.groups


@dataclass(frozen=True)
class SliceMoments:
    """The moments of x within each slice that has any rows."""

    #: The slices' numbers, as the slicer gives them.
    number: Array
    fraction: Array
    #: Each slice's share of the sample size.
    count: Array
    #: (slices, p)
    mean: Array
    #: (slices, p, p), if they were asked for.
    covariance: Array

    @property
    def factor(self) -> Array:
        """The (p, slices) matrix F for which F F' is the covariance of the slice means."""
        return np.asarray(self.mean.T * np.sqrt(self.fraction))


@dataclass(frozen=True, eq=False)
class Slices(Need[SliceMoments]):
    """Means, and if asked covariances, within slices of y: a count or edges. Classes are slices."""

    slices: int | Sequence[float] = 10
    covariances: bool = False

    def key(self, response: Response) -> str:
        return response.slice_key(self.slices)

    def plans(self, survey: Survey) -> dict[str, Plan]:
        slicer = survey.response.slicer(self.slices)
        plan = Plan(
            labels=functools.partial(_of_y, slicer),
            size=slicer.size,
            covariances=self.covariances,
            signature=np.concatenate([level.ravel() for level in slicer.edges]),
        )
        return {self.key(survey.response): plan}

    def met_by(self, sums: Sums, response: Response) -> bool:
        found = sums.groups.get(self.key(response))
        return found is not None and (found.products is not None or not self.covariances)

    def read(self, sums: Sums, survey: Survey, frame: Frame) -> SliceMoments:
        groups = sums.groups[self.key(survey.response)]
        number = np.flatnonzero(groups.weight)
        if len(number) < 2:
            raise InputError("All of y falls in one slice. Give slice edges inside its range.")
        fraction = groups.weight[number] / sums.total.weight[0]
        mean = frame.rows(_centres(groups, number, survey))
        covariances = [frame.covariance(groups.covariance(h)) for h in number if self.covariances]
        return SliceMoments(number, fraction, fraction * sums.n, mean, np.array(covariances))


@dataclass(frozen=True)
class FeatureMoments:
    """The moments of r functions f of y."""

    mean: Array
    #: (r, r)
    covariance: Array
    #: The covariance of x with f, (p, r).
    cross: Array


class _Columns(Need[FeatureMoments]):
    def read(self, sums: Sums, survey: Survey, frame: Frame) -> FeatureMoments:
        span = sums.span(self.key(survey.response))
        rows = sums.covariance[span]
        return FeatureMoments(sums.total.mean()[span], rows[:, span], frame.rows(rows).T)


@dataclass(frozen=True)
class Responses(_Columns):
    """The responses themselves, or an indicator for each class."""

    def key(self, response: Response) -> str:
        return "y"

    def plans(self, survey: Survey) -> dict[str, Plan]:
        classes = survey.response.n_classes
        columns = functools.partial(as_columns, classes)
        return {"y": Plan(columns=columns, size=classes or survey.response.size)}


@dataclass(frozen=True)
class Features(_Columns):
    """Any functions of numeric y. `function` maps (rows, responses) to (rows, r), row by row.

    It must pickle, and `name` must differ for functions that differ.
    """

    name: str
    function: Callable[[Array], Array]

    def key(self, response: Response) -> str:
        return f"features={self.name}"

    def plans(self, survey: Survey) -> dict[str, Plan]:
        values = self.function(survey.response.grid())
        plan = Plan(columns=self.function, size=values.shape[1], signature=values[::16].ravel())
        return {self.key(survey.response): plan}


@dataclass(frozen=True)
class Curvature(Need[Array]):
    """The mean of (y - its mean) x x', for one numeric response."""

    def key(self, response: Response) -> str:
        return "curvature"

    def plans(self, survey: Survey) -> dict[str, Plan]:
        # Moments need positive weights, so the rows above and below the median are kept apart.
        centre = self._centre(survey)
        plan = Plan(
            labels=functools.partial(_above, centre),
            size=2,
            covariances=True,
            tilt=functools.partial(_distance, centre),
            signature=np.array([centre]),
        )
        return {"curvature": plan, **Responses().plans(survey)}

    def read(self, sums: Sums, survey: Survey, frame: Frame) -> Array:
        sides = sums.groups["curvature"]
        shares = sides.weight * [-1, 1] / sums.total.weight[0]
        matrix = -shares.sum() * frame.covariance(sums.covariance)
        for side in np.flatnonzero(shares):
            mean = frame.rows(_centres(sides, np.array([side]), survey))
            matrix += shares[side] * (frame.covariance(sides.covariance(side)) + mean.T @ mean)
        return np.asarray(matrix)

    def _centre(self, survey: Survey) -> float:
        return float(np.median(survey.response.quantiles()))


@dataclass(frozen=True)
class Joint:
    """The second moments of x and y on some rows, and those rows' share of the weight."""

    fraction: float
    xx: Array
    xy: Array
    yy: Array


@dataclass(frozen=True)
class Folds(Need[list[tuple[Joint, Joint]]]):
    """For each fold, the moments of the other rows and its own, both about the others' mean.

    y is what `Responses` gives. The folds do not depend on the order of the rows, and are
    contiguous for a time series.
    """

    PREFIX: ClassVar[str] = "folds="

    count: int = 5

    def key(self, response: Response) -> str:
        return f"{self.PREFIX}{self.count}"

    def plans(self, survey: Survey) -> dict[str, Plan]:
        labels = order_free_folds(survey.rows, survey.response, survey.clock, self.count)
        plan = Plan(labels=labels, size=self.count, covariances=True)
        return {self.key(survey.response): plan, **Responses().plans(survey)}

    def read(self, sums: Sums, survey: Survey, frame: Frame) -> list[tuple[Joint, Joint]]:
        groups, span = sums.groups[self.key(survey.response)], sums.span("y")
        used = np.flatnonzero(groups.weight)

        def joint(moments: Moments, origin: Moments) -> Joint:
            offset = moments.mean(origin=origin)
            second = moments.covariance() + offset[:, None] * offset
            fraction = float(moments.weight[0] / sums.total.weight[0])
            xy = frame.rows(second[span]).T
            return Joint(fraction, frame.covariance(second), xy, second[span, span])

        splits = []
        for fold in used if len(used) > 1 else ():
            train = groups.pooled(used[used != fold])
            splits.append((joint(train, train), joint(groups.pooled(np.array([fold])), train)))
        return splits


def as_columns(n_classes: int, y: Array) -> Array:
    """Numeric responses as they are, or class numbers as indicators."""
    return (y == np.arange(n_classes)).astype(np.float64) if n_classes else y


def _centres(groups: Moments, number: Array, survey: Survey) -> Array:
    """How far some groups' means of x are from the mean of all rows."""
    base = survey.passes[0]
    p, total = len(base.features), base.total
    origin = (total.shift[:p] - groups.shift[:p]) + total.sums[0, :p] / total.weight[0]
    return np.asarray(groups.sums[number, :p] / groups.weight[number, None] - origin)


def _of_y(function: Callable[[Array], Array], block: Block) -> Array:
    return function(block.y)


def _above(centre: float, block: Block) -> Array:
    return (block.y[:, 0] > centre).astype(np.uint8)


def _distance(centre: float, y: Array) -> Array:
    return np.asarray(np.abs(y[:, 0] - centre))
