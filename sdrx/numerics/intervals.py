"""The distribution of a numeric y about a prediction, which gives intervals and probabilities.

Leading axes, which every field then has too, hold separate fits.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from sdrx.numerics import Array


@dataclass(frozen=True, kw_only=True, eq=False)
class Reach:
    """Where the training data lay, and how fast the variance of errors grows away from it.

    Each cost is a multiple of the variance of the errors among the data.
    """

    #: For each squared score: the uncertainty of a slope.
    slope_cost: Array
    #: The middle and half the range of each score, and for each response the cost of a squared
    #: deviation past that range. A curve is not continued there, so it costs as much as it bends.
    middle: Array
    radius: Array
    deviation: Array
    bend_cost: Array
    #: The greatest ordinary mean square of the scaled features, and the cost of each unit more.
    usual_distance: Array | float
    distance_cost: Array | float

    def widening(self, scores: Array, distance: Array) -> Array:
        """(rows, responses): what the errors of these rows are multiplied by."""
        past = np.maximum(np.abs(scores - _row(self.middle)) - _row(self.radius), 0)
        bent = past**2 @ self.deviation[..., None] ** -2 * _row(self.bend_cost)
        far = np.maximum(distance - np.asarray(self.usual_distance)[..., None], 0)
        far *= np.asarray(self.distance_cost)[..., None]
        return np.asarray(
            np.sqrt(1 + scores**2 @ self.slope_cost[..., None] + far[..., None] + bent)
        )


@dataclass(frozen=True, kw_only=True, eq=False)
class Errors:
    """y is `mean + trust * (prediction - mean) + spread ** power * widening * e`.

    Each array has a last axis of responses. With no skill the trust is 0, and e is y less its mean.
    """

    mean: Array
    trust: Array
    power: Array
    #: Ascending probabilities, and the quantiles of e at them.
    probabilities: Array
    quantiles: Array
    reach: Reach | None = None

    @classmethod
    def of_noise(cls, noise: Array) -> Errors:
        """The errors that a `Predictor` states with its `noise`."""
        zero, one = np.zeros(1), np.ones(1)
        return cls(mean=zero, trust=one, power=one, probabilities=noise[0], quantiles=noise[1:].T)

    def signed(self, signs: Array) -> Errors:
        """The same errors for scores that are multiplied by these signs."""
        if self.reach is None:
            return self
        return replace(self, reach=replace(self.reach, middle=self.reach.middle * signs))

    def located(
        self, prediction: Array, spread: Array | float, scores: Array, distance: Array
    ) -> tuple[Array, Array]:
        """The centre and the scale of y for some rows."""
        widening = 1.0 if self.reach is None else self.reach.widening(scores, distance)
        centre = _row(self.mean) + _row(self.trust) * (prediction - _row(self.mean))
        return centre, np.broadcast_to(spread ** _row(self.power) * widening, centre.shape)

    def limits(self, probabilities: Array, centre: Array, scale: Array) -> Array:
        """(rows, probabilities, responses): the quantiles of y."""
        *leading, _, responses = self.quantiles.shape
        noise = np.empty((*leading, 1, len(probabilities), responses))
        for at, known, quantiles in self._each():
            noise[at] = np.interp(probabilities, known, quantiles)
        return np.asarray(centre[..., None, :] + scale[..., None, :] * noise)

    def shares(self, edges: Array, centre: Array, scale: Array) -> Array:
        """(rows, bins, responses): the probability of each bin that the edges make."""
        below = (edges[:, None] - centre[..., None, :]) / scale[..., None, :]
        for at, known, quantiles in self._each():
            below[at] = np.interp(below[at], quantiles, known)
        return np.asarray(np.diff(below, axis=-2, prepend=0, append=1))

    def _each(self) -> Iterator[tuple[Any, Array, Array]]:
        """For each response of each fit: its index, its probabilities and its quantiles."""
        *leading, _, responses = self.quantiles.shape
        for fit in np.ndindex(*leading):
            for i in range(responses):
                yield (*fit, ..., i), self.probabilities[fit], self.quantiles[fit][:, i]


def _row(values: Array) -> Array:
    return values[..., None, :]
