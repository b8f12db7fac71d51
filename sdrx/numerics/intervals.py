"""The distribution of a numeric y about a prediction, which gives intervals and probabilities."""

from __future__ import annotations

from dataclasses import dataclass, replace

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
    usual_distance: float
    distance_cost: float

    def widening(self, scores: Array, distance: Array) -> Array:
        """(rows, responses): what the errors of these rows are multiplied by."""
        past = np.maximum(np.abs(scores - self.middle) - self.radius, 0) / self.deviation
        far = np.maximum(distance - self.usual_distance, 0)
        shared = 1 + scores**2 @ self.slope_cost + far * self.distance_cost
        return np.asarray(
            np.sqrt(shared[:, None] + np.outer((past**2).sum(axis=1), self.bend_cost))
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
        centre = self.mean + self.trust * (prediction - self.mean)
        return centre, np.broadcast_to(spread**self.power * widening, centre.shape)

    def limits(self, probabilities: Array, centre: Array, scale: Array) -> Array:
        """(rows, probabilities, responses): the quantiles of y."""
        noise = [np.interp(probabilities, self.probabilities, own) for own in self.quantiles.T]
        return np.asarray(centre[:, None] + scale[:, None] * np.transpose(noise))

    def shares(self, edges: Array, centre: Array, scale: Array) -> Array:
        """(rows, bins, responses): the probability of each bin that the edges make."""
        noise = (edges[:, None] - centre[:, None]) / scale[:, None]
        below = [
            np.interp(noise[..., i], own, self.probabilities)
            for i, own in enumerate(self.quantiles.T)
        ]
        return np.diff(np.stack(below, axis=-1), axis=1, prepend=0, append=1)
