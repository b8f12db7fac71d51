"""A smooth regression on a few scores: a linear trend plus Gaussian bumps at landmarks.

The bumps are a low-rank Gaussian process. Its bandwidths and ridge maximise the restricted
likelihood, which needs only one matrix of sums, so the rows may be anywhere. Away from the data the
bumps fade and the trend remains.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import dataclass
from math import isqrt
from typing import Any

import numpy as np

from sdrx.numerics import Array
from sdrx.numerics.anchors import Rows, covering_rows
from sdrx.numerics.landmarks import RidgePath, landmark_products, landmark_tiles
from sdrx.numerics.linalg import inverse_root
from sdrx.numerics.stages import Affine, Chain, Gaussian

#: The landmarks and bandwidths are chosen on at most this many rows.
PILOT_ROWS = 4096
MOST_LANDMARKS = 192
# Along a score with a bandwidth this many times another's, the bumps are all but flat.
_FLAT = 64
# Ridges to try, as the ratio of the noise's variance to the bumps'.
_RIDGES = np.append(np.logspace(-7, 5, 61), np.inf)
# Bumps with more variance than this, where y's is 1, are discouraged: they swing outside the data.
_PLAUSIBLE_VARIANCE = 10.0


@dataclass(frozen=True, kw_only=True)
class Pilot:
    """Rows to learn from: a pilot sample in memory, and a way to sum over all of them."""

    scores: Array
    targets: Array
    weights: Array
    #: The sum of `function(scores, targets, weights)` over blocks of all the rows.
    reduce: Callable[[Callable[[Array, Array, Array], Any]], Any]
    #: The sample size of all the rows.
    n: float
    #: Whether the pilot is all the rows.
    complete: bool

    @property
    def sizes(self) -> tuple[float, float]:
        """How many independent samples the pilot is worth, and all the rows."""
        return self.n if self.complete else min(self.n, sample_size(self.weights)), self.n


def sample_size(weights: Array) -> float:
    """How many rows of equal weight would tell as much (Kish's effective sample size)."""
    relative = weights / weights.max()
    return float(relative.sum() ** 2 / (relative @ relative))


def smooth(
    scores: Array, targets: Array, weights: Array | None = None, n: float | None = None
) -> Chain:
    """Regress numbers on scores, in memory. `run(chain, new_scores)` predicts.

    Parameters
    ----------
    scores
        (rows, d), in any units. With d = 0 the prediction is the mean.
    targets
        (rows, q), finite and in any units. The columns share bandwidths, and each has its ridge.
    weights
        Positive, on any scale.
    n
        How many independent rows these are worth, if they depend on each other.
    """
    w = np.ones(len(scores)) if weights is None else weights
    pilot = np.sort(np.random.default_rng(0).permutation(len(w))[:PILOT_ROWS])
    rows = Pilot(
        scores=scores[pilot],
        targets=targets[pilot],
        weights=w[pilot],
        reduce=lambda function: function(scores, targets, w),
        n=n or sample_size(w),
        complete=len(pilot) == len(w),
    )
    return smooth_rows(rows)


def smooth_rows(rows: Pilot) -> Chain:
    """The same for rows that may be anywhere. It makes at most one pass."""
    centre, scale = location(rows.targets, rows.weights)
    standard = Affine(np.diag(1 / scale), -centre / scale)
    fit = choose_bumps(rows, standard)
    if not rows.complete:
        # More rows show finer detail than the pilot could.
        shapes = [fit.bumps.widened(factor) for factor in (1, 0.6)]
        grams = rows.reduce(functools.partial(_grams, shapes, standard))
        fits = [
            _solve(bumps, gram, rows.sizes[1]) for bumps, gram in zip(shapes, grams, strict=True)
        ]
        fit = min(fits, key=lambda found: found.cost)
    return fit.bumps.chain(fit.slopes * scale, fit.intercept * scale + centre)


@dataclass(frozen=True, kw_only=True)
class Bumps:
    """Gaussian features of the scores, with a bandwidth for each score."""

    centre: Array
    bandwidth: Array
    #: About the centre, in the scores' units.
    landmarks: Array

    @property
    def centres(self) -> Array:
        return np.asarray(self.landmarks / self.bandwidth)

    def widened(self, factor: Array | float) -> Bumps:
        return Bumps(
            centre=self.centre, bandwidth=self.bandwidth * factor, landmarks=self.landmarks
        )

    @property
    def features(self) -> Chain:
        """Gives a column for each landmark, and then the scores over their bandwidths."""
        inward = Affine(np.diag(1 / self.bandwidth), -self.centre / self.bandwidth)
        return inward, Gaussian(self.centres, keep_input=True)

    def chain(self, slopes: Array, intercept: Array) -> Chain:
        """The prediction with these coefficients of the features."""
        return (*self.features, Affine(slopes, intercept))


@dataclass(frozen=True, kw_only=True)
class Curve:
    """Coefficients of the features, and minus twice the log of their restricted likelihood."""

    bumps: Bumps
    slopes: Array
    intercept: Array
    cost: float


def choose_bumps(rows: Pilot, columns: Callable[[Array], Array]) -> Curve:
    """The best fit on the pilot to `columns(targets)`, which should be of about unit size."""
    u, w = rows.scores, rows.weights
    n, d = rows.sizes[0], u.shape[1]
    centre, scale = location(u, w)

    def attempt(bumps: Bumps) -> Curve:
        return _solve(bumps, _grams([bumps], columns, u, rows.targets, w)[0], n)

    def best(fit: Curve, *factors: float) -> Curve:
        others = [attempt(fit.bumps.widened(factor)) for factor in factors]
        # A gain that rounding could give must not decide.
        for other in others:
            fit = other if other.cost < fit.cost - 1e-3 else fit
        return fit

    def shaped(bandwidth: Array) -> Curve:
        """The landmarks lie closest along the scores with the narrowest bandwidths."""
        relative = bandwidth / scale / (bandwidth / scale).min(initial=np.inf)
        chosen = _spread_rows((u - centre) / scale, relative)
        return attempt(Bumps(centre=centre, bandwidth=bandwidth, landmarks=u[chosen] - centre))

    def leading(count: int) -> Curve:
        """Bumps that vary along the first few scores, which hold most of the signal."""
        start = shaped(1.5 * np.sqrt(count) * scale * np.where(np.arange(d) < count, 1, _FLAT))
        return best(start, 2, 1 / 2, 1 / 4, 1 / 8)

    if not d:
        return shaped(scale)
    fit = leading(d)
    for count in range(min(d - 1, 2), 0, -1):
        other = leading(count)
        fit = other if other.cost < fit.cost - 2 else fit
    fit = best(fit, 2**0.5, 2**-0.5)
    for _ in range(2 if d > 1 else 0):
        other = best(shaped(fit.bumps.bandwidth * _stretch(fit, u, w)), 1.5, 1 / 1.5)
        # Each further bandwidth must pay for itself.
        if other.cost > fit.cost - (d - 1):
            break
        fit = other
    return fit


def location(values: Array, weights: Array) -> tuple[Array, Array]:
    """Each column's mean and mean absolute deviation, which heavy tails move less; 1 if none."""
    share, shifted = weights / weights.sum(), values - values[0]
    mean = share @ shifted
    spread = share @ np.abs(shifted - mean)
    return values[0] + mean, np.where(spread > 0, spread, 1.0)


def _distinct(rows: Array) -> Array:
    """Where each different row first occurs, ascending."""
    order = np.lexsort([np.zeros(len(rows)), *rows.T])
    changes = (np.diff(rows[order], axis=0) != 0).any(axis=1)
    return np.sort(order[np.append(True, changes)])


def _spread_rows(standard: Array, relative: Array) -> Array:
    """The rows to be landmarks."""
    if not standard.shape[1]:
        return np.zeros(0, np.intp)
    # Rounding makes repeats equal, and settles ties alike whatever the chunks were.
    points = np.round(standard * 2**16) / 2**16
    distinct = _distinct(points)
    spanned = int(np.sum(relative < _FLAT / 2))
    count = min(MOST_LANDMARKS, 48 * spanned**2, len(distinct) // 2, isqrt(25 * len(distinct)))
    metric = np.diag(np.round(2**8 / relative))
    return np.asarray(distinct[covering_rows(points[distinct], metric, max(8, count))])


def _grams(
    shapes: list[Bumps], columns: Callable[[Array], Array], u: Array, y: Array, w: Array
) -> tuple[Array, ...]:
    """For each shape, the weighted sums of products of its features, the columns of y, and 1."""
    targets, grams = columns(y), []
    for bumps in shapes:
        inward = (u - bumps.centre) / bumps.bandwidth
        rows = Rows(x=inward, y=np.hstack([inward, targets]), w=w)
        grams.append(landmark_products(landmark_tiles(bumps.centres, np.eye(u.shape[1]), rows)))
    return tuple(grams)


def _solve(bumps: Bumps, gram: Array, n: float) -> Curve:
    """The fit with each column's best ridge. The trend is not penalised."""
    m, d = bumps.landmarks.shape
    mean = gram[-1, :-1] / gram[-1, -1]
    sums = n * (gram[:-1, :-1] / gram[-1, -1] - mean[:, None] * mean)
    flat = sums.diagonal() <= 1e-13 * n * mean**2 + 1e-150
    sums[flat] = sums[:, flat] = 0
    trend, y = slice(m, m + d), slice(m + d, None)
    whiten = inverse_root(sums[trend, trend]) if d else np.zeros((0, 0))
    explained = whiten.T @ sums[trend]
    left = sums - explained.T @ explained

    # Wide bumps are all but dependent, and what rounding leaves of them must not explain y.
    floor = 2e-13 * n
    path = RidgePath.of(bumps.centres, left[:m, :m] + floor * np.eye(m), left[:m, y])
    spanned = np.maximum(path.values - floor * (path.vectors**2).sum(axis=0), 0)
    total = np.where(flat[y], 1.0, sums.diagonal()[y])
    free = n - 1 - len(explained)
    # A few rows cannot show that there is no noise, and a curve forced through them swings.
    least = 0.1 / n**2 if free >= 3 else np.inf
    ridges = _RIDGES[least <= _RIDGES, None]
    # The share of each column that is left, for each ridge. Below the floor lies rounding.
    share = (left.diagonal()[y] - path.explained(ridges[:, 0])) / total
    share = np.maximum(share, 0) + 1e-9
    costs = free * np.log(share) + np.log1p(spanned / ridges).sum(axis=1, keepdims=True)
    costs += share / ridges / _PLAUSIBLE_VARIANCE
    # Bumps must earn their two parameters.
    costs[:-1] += 2
    heights = path.coefficients(ridges[costs.argmin(axis=0), 0])
    slopes = np.vstack([heights, whiten @ (explained[:, y] - explained[:, :m] @ heights)])
    return Curve(
        bumps=bumps,
        slopes=slopes,
        intercept=mean[y] - mean[: m + d] @ slopes,
        cost=float(costs.min(axis=0).sum()),
    )


def _stretch(fit: Curve, u: Array, w: Array) -> Array:
    """Factors for the bandwidths that widen those along which the bumps hardly change."""
    inward, gaussian = fit.bumps.features
    assert isinstance(gaussian, Gaussian)
    landmarks, points = gaussian.landmarks, inward(u)
    kernel, heights = Gaussian(landmarks)(points), fit.slopes[: len(landmarks)]
    level, share = kernel @ heights, w / w.sum()
    change = np.zeros(u.shape[1])
    for j in range(u.shape[1]):
        slope = kernel @ (heights * landmarks[:, j, None]) - level * points[:, j, None]
        change[j] = (share @ (slope - share @ slope) ** 2).sum()
    if not change.any():
        return np.ones(len(change))
    change = np.maximum(change / change.max(), 1e-3) ** 0.5
    return np.asarray(np.sqrt(change.mean() / change))
