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
from sdrx.numerics.kernels import farthest_points
from sdrx.numerics.linalg import inverse_root
from sdrx.numerics.stages import Affine, Chain, Gaussian, run

#: The landmarks and bandwidths are chosen on at most this many rows.
PILOT_ROWS = 4096
MOST_LANDMARKS = 192
TILE_ROWS = 1024
# Along a score with a bandwidth this many times another's, the bumps are all but flat.
_FLAT = 64
# Ridges to try, as the ratio of the noise's variance to the bumps'.
_RIDGES = np.append(np.logspace(-7, 5, 61), np.inf)
# Bumps with more variance than this, where y's is 1, are discouraged: they swing outside the data.
_PLAUSIBLE_VARIANCE = 10.0


@dataclass(frozen=True)
class Rows:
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

    @functools.cached_property
    def sizes(self) -> tuple[float, float]:
        """How many independent samples the pilot is worth, and all the rows.

        Rows that repeat both their scores and their targets, as a weight of 100 does, say nothing
        new about the noise. Counting them all would make the fit follow it.
        """
        nominal = self.n if self.complete else sample_size(self.weights)
        centre, scale = location(self.scores, self.weights)
        points = np.round((self.scores - centre) / scale * 2**30)
        places = len(_distinct(points))
        pairs = len(_distinct(np.hstack([points, self.targets])))
        # Very many copies of very few rows are a table of exact values, which is to be fitted.
        counted = max(pairs, 4 * np.log2(nominal / pairs))
        worth = min(1, counted / nominal) if pairs <= 1.05 * places else 1
        return nominal * worth, self.n * worth

    @classmethod
    def in_memory(cls, scores: Array, targets: Array, weights: Array | None = None) -> Rows:
        w = np.ones(len(scores)) if weights is None else weights
        pilot = np.sort(np.random.default_rng(0).permutation(len(w))[:PILOT_ROWS])
        return cls(
            scores[pilot],
            targets[pilot],
            w[pilot],
            lambda function: function(scores, targets, w),
            sample_size(w),
            len(pilot) == len(w),
        )


def sample_size(weights: Array) -> float:
    """The sum of whole weights, or else their effective sample size."""
    whole = (weights == np.round(weights)).all()
    return float(weights.sum() if whole else weights.sum() ** 2 / (weights @ weights))


def smooth(scores: Array, targets: Array, weights: Array | None = None) -> Chain:
    """Regress numbers on scores, in memory. `run(chain, new_scores)` predicts.

    Parameters
    ----------
    scores
        (rows, d), in any units. With d = 0 the prediction is the mean.
    targets
        (rows, q), finite and in any units. The columns share bandwidths, and each has its ridge.
    weights
        Positive. A weight of 2 is a repeated row.
    """
    return smooth_rows(Rows.in_memory(scores, targets, weights))


def smooth_rows(rows: Rows) -> Chain:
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


@dataclass(frozen=True)
class Bumps:
    """Gaussian features of the scores, with a bandwidth for each score."""

    centre: Array
    bandwidth: Array
    #: About the centre, in the scores' units.
    landmarks: Array

    def widened(self, factor: Array | float) -> Bumps:
        return Bumps(self.centre, self.bandwidth * factor, self.landmarks)

    @property
    def features(self) -> Chain:
        """Gives a column for each landmark, and then the scores over their bandwidths."""
        inward = Affine(np.diag(1 / self.bandwidth), -self.centre / self.bandwidth)
        return inward, Gaussian(self.landmarks / self.bandwidth, keep_input=True)

    def prior_root(self) -> Array:
        """R such that the bumps times R have independent coefficients of equal variance."""
        points = self.landmarks / self.bandwidth
        kernel = Gaussian(points)(points) + 1e-6 * np.eye(len(points))
        return np.asarray(np.linalg.inv(np.linalg.cholesky(kernel)).T)

    def chain(self, slopes: Array, intercept: Array) -> Chain:
        """The prediction with these coefficients of the features."""
        return (*self.features, Affine(slopes, intercept))


@dataclass(frozen=True)
class Fit:
    """Coefficients of the features, and minus twice the log of their restricted likelihood."""

    bumps: Bumps
    slopes: Array
    intercept: Array
    cost: float


def choose_bumps(rows: Rows, columns: Callable[[Array], Array]) -> Fit:
    """The best fit on the pilot to `columns(targets)`, which should be of about unit size."""
    u, w = rows.scores, rows.weights
    n, d = rows.sizes[0], u.shape[1]
    centre, scale = location(u, w)

    def attempt(bumps: Bumps) -> Fit:
        return _solve(bumps, _grams([bumps], columns, u, rows.targets, w)[0], n)

    def best(fit: Fit, *factors: float) -> Fit:
        others = [attempt(fit.bumps.widened(factor)) for factor in factors]
        # A gain that rounding could give must not decide.
        for other in others:
            fit = other if other.cost < fit.cost - 1e-3 else fit
        return fit

    def shaped(bandwidth: Array) -> Fit:
        """The landmarks lie closest along the scores with the narrowest bandwidths."""
        relative = bandwidth / scale / (bandwidth / scale).min(initial=np.inf)
        chosen = _spread_rows((u - centre) / scale, relative)
        return attempt(Bumps(centre, bandwidth, u[chosen] - centre))

    def leading(count: int) -> Fit:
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
    """The rows to be landmarks. Tails are drawn in, so that outliers do not take them all."""
    if not standard.shape[1]:
        return np.zeros(0, np.intp)
    # Rounding makes repeats equal, and settles ties alike whatever the chunks were.
    points = np.round(np.arcsinh(standard) * 2**16)
    distinct = _distinct(points)
    spanned = int(np.sum(relative < _FLAT / 2))
    count = min(MOST_LANDMARKS, 48 * spanned**2, len(distinct) // 2, isqrt(25 * len(distinct)))
    metric = np.round(2**8 / relative)
    return np.asarray(distinct[farthest_points(points[distinct] * metric, max(8, count))])


def _grams(
    shapes: list[Bumps], columns: Callable[[Array], Array], u: Array, y: Array, w: Array
) -> tuple[Array, ...]:
    """For each shape, the weighted sums of products of its features, the columns of y, and 1."""
    sums: list[Any] = [0.0] * len(shapes)
    for start in range(0, len(u), TILE_ROWS):
        part = slice(start, start + TILE_ROWS)
        targets, root = columns(y[part]), np.sqrt(w[part])[:, None]
        for i, bumps in enumerate(shapes):
            tile = np.hstack([run(bumps.features, u[part]), targets, np.ones_like(root)])
            tile *= root
            # Products of anything smaller are denormal numbers, which are slow.
            tile += 1e-100
            sums[i] += tile.T @ tile
    return tuple(sums)


def _solve(bumps: Bumps, gram: Array, n: float) -> Fit:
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
    root, floor = bumps.prior_root(), 2e-13 * n
    values, vectors = np.linalg.eigh(root.T @ (left[:m, :m] + floor * np.eye(m)) @ root)
    values, vectors = np.maximum(values, 0), root @ vectors
    spanned = np.maximum(values - floor * (vectors**2).sum(axis=0), 0)
    cross = vectors.T @ left[:m, y]
    total = np.where(flat[y], 1.0, sums.diagonal()[y])
    free = n - 1 - len(explained)
    # A few rows cannot show that there is no noise, and a curve forced through them swings.
    least = 0.1 / n**2 if free >= 3 else np.inf
    ridges = _RIDGES[least <= _RIDGES, None]
    # The share of each column that is left, for each ridge. Below the floor lies rounding.
    share = (left.diagonal()[y] - (1 / (values + ridges)) @ cross**2) / total
    share = np.maximum(share, 0) + 1e-9
    costs = free * np.log(share) + np.log1p(spanned / ridges).sum(axis=1, keepdims=True)
    costs += share / ridges / _PLAUSIBLE_VARIANCE
    # Bumps must earn their two parameters.
    costs[:-1] += 2
    heights = vectors @ (cross / (values[:, None] + ridges[costs.argmin(axis=0), 0]))
    slopes = np.vstack([heights, whiten @ (explained[:, y] - explained[:, :m] @ heights)])
    return Fit(bumps, slopes, mean[y] - mean[: m + d] @ slopes, float(costs.min(axis=0).sum()))


def _stretch(fit: Fit, u: Array, w: Array) -> Array:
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
