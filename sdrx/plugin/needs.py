"""The statistics that a method can ask for, and the form in which it gets them."""

from __future__ import annotations

import abc
import functools
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar

import numpy as np

from sdrx.data.projection import Projection
from sdrx.data.response import Response, as_columns
from sdrx.data.rows import Block
from sdrx.data.scan import Plan
from sdrx.data.statistics import Statistics
from sdrx.errors import InputError
from sdrx.numerics import Array
from sdrx.numerics.moments import Moments
from sdrx.numerics.slicing import slice_count
from sdrx.plugin.response_products import with_classes, with_responses

T_co = TypeVar("T_co", covariant=True)


class Need(abc.ABC, Generic[T_co]):
    """A statistic that adds over blocks. `problem.moments` gives it in working coordinates."""

    @abc.abstractmethod
    def key(self, response: Response) -> str:
        """Its name, equal for needs that the same sums meet."""

    @abc.abstractmethod
    def plans(self, response: Response) -> dict[str, Plan]:
        """What to gather."""

    @abc.abstractmethod
    def read(
        self, found: Statistics, first: Statistics, projection: Projection, response: Response
    ) -> T_co:
        """The statistic, from the pass that `found` it. x is centred as in the `first` pass."""

    def met_by(self, found: Statistics, response: Response) -> bool:
        """Whether a pass has already gathered it."""
        key = self.key(response)
        return key in found.spans or key in found.groups or key in found.crosses


@dataclass(frozen=True)
class SliceMoments:
    """The moments of x within each slice that has any rows.

    Attributes
    ----------
    number
        The slices' numbers, as the slicer gives them.
    fraction
        Each slice's share of the weight.
    count
        Each slice's share of the sample size.
    mean
        The means, (slices, p).
    covariance
        The covariances, (slices, p, p), if they were asked for.
    stratum
        Each slice's level of the side variable, for a method that `stratifies`; or else zeros.
    """

    number: Array
    fraction: Array
    count: Array
    mean: Array
    covariance: Array
    stratum: Array = field(default_factory=lambda: np.zeros(1, np.intp))

    @property
    def pooling(self) -> Array:
        """The matrix that gives each slice the mean over the slices of its stratum."""
        return self.pooled(np.eye(len(self.fraction)))

    def pooled(self, values: Array) -> Array:
        """`pooling` times an array along the slices, with no matrix of slices by slices."""
        strata, stratum = np.unique(self.stratum, return_inverse=True)
        shares = (strata[:, None] == self.stratum) * self.fraction
        return np.tensordot(shares / shares.sum(axis=1, keepdims=True), values, 1)[stratum]

    @property
    def contrasts(self) -> int:
        """How many ways the slices can differ within the strata."""
        return len(self.fraction) - len(np.unique(self.stratum))

    @property
    def factor(self) -> Array:
        """The (p, slices) matrix F for which F F' is the covariance of the slice means."""
        return np.asarray(self.mean.T * np.sqrt(self.fraction))


@dataclass(frozen=True, eq=False)
class Slices(Need[SliceMoments]):
    """The moments of x within slices of y, as `SliceMoments`. Classes are their own slices.

    Parameters
    ----------
    slices
        How many slices of y, or their edges.
    covariances
        Whether to gather the covariance of x in each slice too.
    """

    slices: int | Sequence[float] = 10
    covariances: bool = False

    def key(self, response: Response) -> str:
        return response.slice_key(self.slices)

    def plans(self, response: Response) -> dict[str, Plan]:
        edges = response.slice_edges(self.slices)
        plan = Plan(
            labels=functools.partial(_of_y, response.slicer(self.slices)),
            size=slice_count(edges),
            covariances=self.covariances,
            signature=np.concatenate([level.ravel() for level in edges]),
        )
        return {self.key(response): plan}

    def met_by(self, found: Statistics, response: Response) -> bool:
        groups = found.groups.get(self.key(response))
        return groups is not None and (groups.products is not None or not self.covariances)

    def read(
        self, found: Statistics, first: Statistics, projection: Projection, response: Response
    ) -> SliceMoments:
        groups = found.groups[self.key(response)]
        number = np.flatnonzero(groups.weight)
        if len(number) < 2:
            raise InputError("All of y falls in one slice. Give slice edges inside its range.")
        fraction, strata = groups.weight[number] / found.weight, response.labels.strata
        mean = projection.working(_centres(groups, number, first))
        covariances = [
            projection.covariance(groups.covariance(h)) for h in number if self.covariances
        ]
        return SliceMoments(
            number=number,
            fraction=fraction,
            count=fraction * found.n,
            mean=mean,
            covariance=np.array(covariances),
            stratum=0 * number if strata is None else strata[number],
        )


@dataclass(frozen=True)
class FeatureMoments:
    """The moments of r functions f of y.

    Attributes
    ----------
    mean
        Their means, (r,).
    covariance
        Their covariance, (r, r).
    cross
        The covariance of x with f, (p, r).
    """

    mean: Array
    covariance: Array
    cross: Array


class _Columns(Need[FeatureMoments]):
    def read(
        self, found: Statistics, first: Statistics, projection: Projection, response: Response
    ) -> FeatureMoments:
        span = found.span(self.key(response))
        rows = found.joint_covariance[span]
        return FeatureMoments(found.total.mean()[span], rows[:, span], projection.working(rows).T)


@dataclass(frozen=True)
class Responses(_Columns):
    """The responses themselves, or an indicator for each class.

    If they are `response.many`, their covariance has only its `diagonal()`. That of very many
    classes is formed only if more than its `diagonal()` is used.

    Parameters
    ----------
    turned
        Whether the method's answer would be the same for any rotation of the responses once they
        are scaled by `response.scale`. A wide field may then be given as fewer columns.
    """

    turned: bool = field(default=False, compare=False)

    def key(self, response: Response) -> str:
        return "y"

    def met_by(self, found: Statistics, response: Response) -> bool:
        if response.by_class:
            return Slices().met_by(found, response)
        return super().met_by(found, response)

    def plans(self, response: Response) -> dict[str, Plan]:
        if response.by_class:
            return Slices().plans(response)
        if response.many:
            return {"y": Plan(crossed=response.size)}
        classes = response.n_classes
        columns = functools.partial(as_columns, classes)
        return {"y": Plan(columns=columns, size=classes or response.size)}

    def read(
        self, found: Statistics, first: Statistics, projection: Projection, response: Response
    ) -> FeatureMoments:
        if response.by_class:
            classes = found.groups[Slices().key(response)]
            share = classes.weight / classes.weight.sum()
            cross, covariance = with_classes(classes, share, found.total, projection)
            return FeatureMoments(share, covariance, cross)
        if (own := found.crosses.get("y")) is None:
            return super().read(found, first, projection, response)
        cross, covariance = with_responses(own, own, projection)
        return FeatureMoments(own.y_mean, covariance, cross)


RESPONSES = Responses()


@dataclass(frozen=True)
class Features(_Columns):
    """The moments of any functions of numeric y, as `FeatureMoments`.

    Parameters
    ----------
    name
        Tells these functions from any others, which must have another.
    function
        Maps (rows, responses) to (rows, r), row by row. It must pickle.
    """

    name: str
    function: Callable[[Array], Array]

    def key(self, response: Response) -> str:
        return f"features={self.name}"

    def plans(self, response: Response) -> dict[str, Plan]:
        values = self.function(response.grid())
        plan = Plan(columns=self.function, size=values.shape[1], signature=values[::16].ravel())
        return {self.key(response): plan}


@dataclass(frozen=True)
class Curvature(Need[Array]):
    """The mean of (y - its mean) x x', for one numeric response."""

    def key(self, response: Response) -> str:
        return "curvature"

    def plans(self, response: Response) -> dict[str, Plan]:
        # Moments need positive weights, so the rows above and below the median are kept apart.
        centre = self._centre(response)
        plan = Plan(
            labels=functools.partial(_above, centre),
            size=2,
            covariances=True,
            tilt=functools.partial(_distance, centre),
            signature=np.array([centre]),
        )
        return {"curvature": plan, **RESPONSES.plans(response)}

    def read(
        self, found: Statistics, first: Statistics, projection: Projection, response: Response
    ) -> Array:
        sides = found.groups["curvature"]
        shares = sides.weight * [-1, 1] / found.weight
        matrix = -shares.sum() * projection.covariance(found.covariance)
        for side in np.flatnonzero(shares):
            mean = projection.working(_centres(sides, np.array([side]), first))
            matrix += shares[side] * (projection.covariance(sides.covariance(side)) + mean.T @ mean)
        return np.asarray(matrix)

    def _centre(self, response: Response) -> float:
        return float(np.median(response.quantiles()))


def response_cross(found: Statistics, projection: Projection) -> Array:
    """(p, responses): the covariance of x with a numeric y, as `Responses` gives it."""
    if (own := found.crosses.get("y")) is not None:
        return with_responses(own, own, projection)[0]
    return projection.working(found.joint_covariance[found.span("y")]).T


def response_need(response: Response) -> Need[Any]:
    """The statistic that relates x to y: the classes' means, or the responses' moments."""
    return Slices() if response.n_classes else RESPONSES


def plans_for(needs: Iterable[Need[Any]], response: Response) -> dict[str, Plan]:
    """The plans that meet all the needs, each statistic once."""
    plans: dict[str, Plan] = {}
    for need in dict.fromkeys(needs):
        for key, plan in need.plans(response).items():
            if key not in plans or plan.covariances:
                plans[key] = plan
    return plans


def _centres(groups: Moments, number: Array, first: Statistics) -> Array:
    """How far some groups' means of x are from the mean of all rows."""
    p, total = len(first.features), first.total
    origin = (total.shift[:p] - groups.shift[:p]) + total.sums[0, :p] / total.weight[0]
    return np.asarray(groups.sums[number, :p] / groups.weight[number, None] - origin)


def _of_y(function: Callable[[Array], Array], block: Block) -> Array:
    return function(block.y)


def _above(centre: float, block: Block) -> Array:
    return (block.y[:, 0] > centre).astype(np.uint8)


def _distance(centre: float, y: Array) -> Array:
    return np.asarray(np.abs(y[:, 0] - centre))
