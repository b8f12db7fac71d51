"""The noise of the location-scale model: Student's t, with a scale for each side of its mode."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from sdrx.plugin import Array

_FREEDOMS, _SKEWS = (1.5, 3.0, 6.0, 12.0, 60.0), (0.0, 0.3, -0.3, 0.6, -0.6)
# Skew must raise the log-likelihood by this much.
_SKEW_COST = 3.0
# The shape is fitted on at most so many rows.
_ROWS = 4000


@dataclass(frozen=True, kw_only=True)
class Noise:
    """Residuals e over exp(eta + skew sign(e)) follow Student's t.

    They are known only to within a `resolution`, whose square is added to theirs. That bounds the
    likelihood, which ties or an exact fit would otherwise send to infinity.
    """

    resolution: float
    freedom: float = 6.0
    skew: float = 0.0
    #: Whether y has heavy ties. A skewed density would put its steep side against them.
    tied: bool = False

    @classmethod
    def of(cls, y: Array, w: Array) -> Noise:
        """For a response on a unit scale. The resolution grows with its ties and their spacing."""
        values, which = np.unique(y, return_inverse=True)
        share, steps = np.bincount(which, w) / w.sum(), np.diff(values)
        nearest = np.minimum(np.append(steps, np.inf), np.append(np.inf, steps))
        spacing = weighted_quantiles(nearest, share, np.array([0.5]))[0] if len(steps) else 0
        ties = float(share @ share)
        return cls(resolution=max(1e-3, 0.4 * math.hypot(ties, spacing)), tied=ties > 0.05)

    def loss(self, residual: Array, eta: Array) -> Array:
        """Minus each row's log density."""
        tail = np.log1p(self._squares(residual, eta)[0] / self.freedom)
        return np.asarray(_constant(self.freedom, self.skew) + eta + (self.freedom + 1) / 2 * tail)

    def pulls(self, residual: Array, eta: Array) -> tuple[Array, Array, Array]:
        """A row's precision, its score for eta, and its weight for the curvature in the mean.

        The score for the mean is the precision times the residual. Precision falls for outliers.
        """
        squares, side = self._squares(residual, eta)
        trust = (self.freedom + 1) / (self.freedom + squares)
        precision = trust * side
        bend = 1 - 2 * side * residual**2 / (self.freedom + squares)
        return precision, trust * squares - 1, bend

    @property
    def spread_information(self) -> float:
        """The variance of the score for eta."""
        return 2 * self.freedom / (self.freedom + 3)

    def mean_information(self, residual: Array, eta: Array, w: Array) -> float:
        """The loss's curvature in the mean where eta is 0, as these residuals show it."""
        precision, _, bends = self.pulls(residual, eta)
        precision = precision * np.exp(2 * eta)
        return float(np.average(precision, weights=w)) * max(
            0.2, float(np.average(bends, weights=w * precision))
        )

    def working(
        self, information: float, values: Sequence[Array], y: Array
    ) -> list[tuple[Array, Array | float]]:
        """Fisher scoring's working residuals and weights for mu and eta, given their `values`."""
        # These limits hardly change the scores, and keep single precision from overflowing.
        residual = (y - values[0]).clip(-1e9, 1e9)
        eta = values[1].clip(math.log(self.resolution / 2), 20)
        precision, by_eta, _ = self.pulls(residual, eta)
        weight = information * np.exp(-2 * eta)
        return [
            (precision * residual / weight, weight[0]),
            (by_eta / self.spread_information, self.spread_information),
        ]

    def refitted(self, residual: Array, eta: Array, w: Array) -> tuple[Noise, float, float]:
        """The likeliest shape, the mode of the standardised residuals, and a shift of eta."""
        skews = (0.0,) if self.tied else _SKEWS
        grid = [(freedom, skew) for skew in skews for freedom in _FREEDOMS]
        nu, skew = np.array(grid).T[:, :, None]
        shrink, w = np.exp(-eta[:_ROWS]), w[:_ROWS]
        u, blur = residual[:_ROWS] * shrink, (self.resolution * shrink) ** 2
        mode = np.full_like(nu, np.median(u))
        variance = np.full_like(nu, 2 * np.median((u - mode[0]) ** 2 + blur))
        # Reweighted means, for every shape at once.
        for step in range(9):
            side = np.where(u > mode, np.exp(-2 * skew), np.exp(2 * skew))
            squares = (u - mode) ** 2 * side + blur
            if step < 8:
                trust = w / (nu + squares / variance)
                variance = ((trust * squares).sum(axis=1) / trust.sum(axis=1))[:, None]
                trust *= side
                mode = (trust @ u / trust.sum(axis=1))[:, None]
        shift = np.log(variance[:, 0]) / 2
        loss = w.sum() * (np.array([_constant(*shape) for shape in grid]) + shift)
        loss += (nu + 1) / 2 * np.log1p(squares / (variance * nu)) @ w
        best = (loss + _SKEW_COST * (skew[:, 0] != 0)).argmin()
        return replace(self, freedom=grid[best][0], skew=grid[best][1]), mode[best, 0], shift[best]

    def _squares(self, residual: Array, eta: Array) -> tuple[Array, Array]:
        """The standardised squares, and one over the squared scale on each residual's side."""
        precision = np.exp(-2 * eta)
        side = precision * np.where(residual > 0, math.exp(-2 * self.skew), math.exp(2 * self.skew))
        return residual**2 * side + self.resolution**2 * precision, side


def _constant(freedom: float, skew: float) -> float:
    ratio = math.lgamma(freedom / 2) - math.lgamma((freedom + 1) / 2)
    return ratio + math.log(math.sqrt(freedom * math.pi) * math.cosh(skew))


def weighted_quantiles(values: Array, w: Array, levels: Array) -> Array:
    """Interpolated quantiles. With equal weights the i-th of n values is at i / (n + 1)."""
    order = np.argsort(values)
    positions = (np.cumsum(w[order]) - (w[order] - w.mean()) / 2) / (w.sum() + w.mean())
    return np.asarray(np.interp(levels, positions, values[order]))


def quantile_table(residual: Array, w: Array, freedom: float) -> Array:
    """Probabilities and the residuals' quantiles, with power tails beyond the most extreme."""
    tail = np.geomspace(1e-6, 0.005, 30, endpoint=False)
    levels = np.concatenate([tail, np.arange(1, 200) / 200, 1 - tail[::-1]])
    quantiles = weighted_quantiles(residual, w, levels)
    median = quantiles[len(levels) // 2]
    beyond = np.maximum(1, 1 / ((len(w) + 1) * np.minimum(levels, 1 - levels)))
    return np.stack([levels, median + (quantiles - median) * beyond ** (1 / min(freedom, 10))])
