"""A smooth regression on a few scores: a linear trend plus Gaussian bumps at landmarks.

The bumps are a low-rank Gaussian process. Its bandwidths and ridge maximise the restricted
likelihood, which needs only one matrix of sums. Away from the data the bumps fade and the trend
remains.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from math import isqrt
from typing import Any

import numpy as np

from sdrx.numerics import Array
from sdrx.numerics.anchors import covering_rows
from sdrx.numerics.landmarks import TrendFit, trend_products
from sdrx.numerics.outliers import dominant_values, range_without, wild_values
from sdrx.numerics.stages import Affine, Chain, Gaussian, joined, run

#: The landmarks and bandwidths are chosen on at most this many rows.
PILOT_ROWS = 4096
MOST_LANDMARKS = 192
# Along a score with a bandwidth this many times another's, the bumps are all but flat.
_FLAT = 64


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
    scores: Array,
    targets: Array,
    weights: Array | None = None,
    n: float | None = None,
    *,
    pilot_rows: int = PILOT_ROWS,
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
    pilot_rows
        The most rows on which the landmarks and bandwidths are chosen.
    """
    w = np.ones(len(scores)) if weights is None else weights
    pilot = np.sort(np.random.default_rng(0).permutation(len(w))[:pilot_rows])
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
    """The same for rows that are given as a pilot and a way to reach them all.

    A few wild targets are drawn in to the largest residual of the others. A fit to them would
    hide them, so the first fit has any that could decide it drawn in too.
    """
    parts = [(rows.scores, rows.targets, rows.weights)] if rows.complete else rows.reduce(_listed)
    u, y, w = (np.concatenate(arrays) for arrays in zip(*parts, strict=True))
    suspect = dominant_values(y)
    fit, outward = _on_pilot(rows, np.clip(rows.targets, *range_without(y, suspect)))
    first = fit.chain(outward)
    fitted = run(first, u)
    wild = wild_values(u, y, fitted)
    if wild.any():
        limits = range_without(y - fitted, wild)
        y = _drawn_in(y, fitted, limits)
        fit, outward = _on_pilot(rows, _drawn_in(rows.targets, run(first, rows.scores), limits))
    elif suspect.any():
        fit, outward = _on_pilot(rows, rows.targets)
    if not rows.complete:
        # More rows show finer detail than the pilot could.
        standard = (y - outward.bias) / outward.matrix.diagonal()
        shapes = [fit.bumps.widened(factor) for factor in (1, 0.6)]
        fits = [_regress(bumps, u, standard, w, rows.n) for bumps in shapes]
        fit = min(fits, key=lambda found: found.cost)
    return fit.chain(outward)


def _listed(u: Array, y: Array, w: Array) -> list[tuple[Array, Array, Array]]:
    return [(u, y, w)]


def _drawn_in(y: Array, fitted: Array, limits: tuple[Array, Array]) -> Array:
    return np.asarray(np.clip(y, fitted + limits[0], fitted + limits[1]))


def _on_pilot(rows: Pilot, targets: Array) -> tuple[Curve, Affine]:
    """The best fit to these targets once standardised, and the way back to their units."""
    centre, scale = location(targets, rows.weights)
    fit = choose_bumps(replace(rows, targets=targets), lambda y: (y - centre) / scale)
    return fit, Affine(np.diag(scale), centre)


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


@dataclass(frozen=True, kw_only=True)
class Curve(TrendFit):
    """A regression on some bumps."""

    bumps: Bumps

    def chain(self, outward: Affine) -> Chain:
        """The prediction, in the units that `outward` leads to."""
        return joined((*self.bumps.features, Affine(self.slopes, self.intercept)), (outward,))


def choose_bumps(rows: Pilot, columns: Callable[[Array], Array]) -> Curve:
    """The best fit on the pilot to `columns(targets)`, which should be of about unit size."""
    u, y, w = rows.scores, columns(rows.targets), rows.weights
    n, d = rows.sizes[0], u.shape[1]
    centre, scale = location(u, w)

    def attempt(bumps: Bumps) -> Curve:
        return _regress(bumps, u, y, w, n)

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


def _regress(bumps: Bumps, u: Array, y: Array, w: Array, n: float) -> Curve:
    gram = trend_products(bumps.centres, (u - bumps.centre) / bumps.bandwidth, y, w)
    return Curve(bumps=bumps, **vars(TrendFit.of(bumps.centres, gram, n)))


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
