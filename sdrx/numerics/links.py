"""The regression of working responses on a few scores, made cheap enough to visit every row.

It is a `Surface` with a trend. Its shape is chosen on a few thousand rows, and it is evaluated in
single precision, with the rows along the last axis.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from sdrx.numerics import Array
from sdrx.numerics.anchors import Rows, covering_rows
from sdrx.numerics.kernels import kernel_tiles
from sdrx.numerics.landmarks import Surface, TrendFit, landmark_kernel, trend_products
from sdrx.numerics.linalg import eigen

# The first number of landmarks for one, two, three and more scores; and the most.
_LANDMARKS, _MOST_LANDMARKS = (20, 48, 96, 128), 512
# The landmarks are doubled while that takes away this share of the residual variance, and this
# share of the whole variance.
_WORTHWHILE, _VISIBLE = 0.02, 2e-5
# They are chosen among so many rows, and a quarter as many that lie furthest out.
_CANDIDATES = 2000
# Bandwidths are tried in steps of this factor, from so many times the landmarks' spacing.
_FACTOR, _FIRST_WIDTH = 1.5, 2.25
_NARROWEST, _WIDEST = 0.6, 12.0
# A row counts half if so many of a sample lie within a bandwidth of it.
_NEIGHBORS = 20.0
# A finer link must gain so many standard errors.
_CLEAR = 1.5


@dataclass(frozen=True, kw_only=True)
class ScoredRows(Rows):
    """Rows whose x is the scores, and whose weights may be precisions as well."""

    #: How many independent rows they are worth.
    n: float


@dataclass(frozen=True, kw_only=True)
class Cover:
    """Gaussian bumps of `scores @ matrix`, at centres that cover them."""

    matrix: Array
    centres: Array

    @classmethod
    def of(cls, places: Array, metric: Array, count: int) -> Cover:
        """For the scores in `places`. In this metric, the bandwidth is the centres' spacing."""
        outermost = np.argsort(np.einsum("ij,ij->i", places, places))[-_CANDIDATES // 4 :]
        places = places[np.union1d(np.arange(min(len(places), _CANDIDATES)), outermost)]
        points = places[covering_rows(places, metric, count)] @ metric
        gaps = np.linalg.norm(points[:, None] - points, axis=2)
        spacing = float(np.median(np.sort(gaps)[:, 1])) if len(points) > 1 else 1.0
        return cls(matrix=metric, centres=points).widened(spacing)

    def widened(self, factor: float) -> Cover:
        return Cover(matrix=self.matrix / factor, centres=self.centres / factor)

    def features(self, scores: Array) -> Array:
        """From (d, rows) scores: the bumps, the scores over their bandwidths, and 1."""
        m, d = self.centres.shape
        features = np.empty((m + d + 1, scores.shape[1]), np.float32)
        features[m:-1], features[-1] = np.dot(self.matrix.T, scores), 1
        for part, tile in kernel_tiles(self.centres, features[m:-1].T, log=True):
            np.exp(tile, out=features[:m, part])
        return features

    def crowd(self, sums: Array) -> Array:
        """How many rows each landmark stands for, from the rows' sums of the features."""
        kernel = landmark_kernel(self.centres)
        return np.asarray(sums[: len(kernel)] / kernel.sum(axis=0), np.float32)


def support(crowd: Array, features: Array) -> Array:
    """Weights for some rows, which fall where the rows of a cover's `crowd` are sparse."""
    near = np.square(np.dot(crowd / _NEIGHBORS, features[: len(crowd)]) + 1e-6)
    return np.asarray(near / (1 + near))


@dataclass(frozen=True, kw_only=True)
class Link:
    """A surface whose inputs are the scores, and how well it fits."""

    surface: Surface
    #: The weighted products of the features, the responses and 1.
    gram: Array

    @classmethod
    def fitted(cls, rows: ScoredRows, cover: Cover) -> Link:
        """With the likeliest ridge for each response."""
        matrix, centres = cover.matrix, cover.centres
        gram = trend_products(centres, rows.x @ matrix, rows.y, rows.w * (rows.n / rows.w.sum()))
        fit = TrendFit.of(centres, gram, rows.n)
        surface = Surface(
            matrix=matrix,
            centres=centres,
            coefficients=fit.slopes,
            intercept=fit.intercept,
            ridge=float(fit.ridges.min()),
            trend=True,
        )
        return cls(surface=surface, gram=gram)

    @classmethod
    def chosen(cls, rows: ScoredRows, places: Array) -> Link:
        """With bandwidths and landmarks that predict half of the rows well from the other half.

        The landmarks cover the scores in `places`. A likelihood would not do: where the noise is
        uneven, as for a rare class, it takes the largest residuals for detail.
        """
        half, d = len(rows.w) // 2, places.shape[1]
        rows, held = ScoredRows(**vars(rows[:half]), n=rows.n / 2), rows[half:]
        most = min(_MOST_LANDMARKS, max(half // 10, 4))
        count, metric = min(_LANDMARKS[min(d, len(_LANDMARKS)) - 1], most), np.eye(d)
        cover = Cover.of(places, metric, count)
        # A few rows far from the others would decide, though they count for little in the end.
        crowd = cover.crowd(cover.features(rows.x.T).sum(axis=1) * rows.n / half)
        share = held.w * support(crowd, cover.features(held.x.T))
        share /= share.sum()
        visible = _VISIBLE * (share @ (held.y - share @ held.y) ** 2).sum()

        def attempt(cover: Cover, width: float) -> _Attempt:
            link = Link.fitted(rows, cover.widened(width))
            errors = np.square(held.y.T - link.values_and_slopes(held.x.T)[0]).sum(axis=0)
            return _Attempt(link, width, share * errors)

        best = _best_width(attempt, cover, _FIRST_WIDTH)
        if d > 1:
            stretched = best.link._stretch(rows)
            other = _best_width(attempt, Cover.of(places, stretched, count), best.width)
            if other.clearly_beats(best):
                best, metric = other, stretched
        while (count := 2 * count) <= most and (loss := best.losses.sum()) > visible:
            other = _best_width(attempt, Cover.of(places, metric, count), best.width)
            if not other.clearly_beats(best, by=_WORTHWHILE * loss + visible):
                break
            best = other
        return best.link

    @property
    def cover(self) -> Cover:
        return Cover(matrix=self.surface.matrix, centres=self.surface.centres)

    @property
    def residual(self) -> float:
        """The mean squared residual, summed over the responses."""
        surface = self.surface
        q = len(surface.intercept)
        weights = np.vstack([-surface.coefficients, np.eye(q), -surface.intercept])
        return max(float(np.vdot(weights, self.gram @ weights) / self.gram[-1, -1]), 0.0)

    def values_and_slopes(self, scores: Array) -> tuple[Array, Array]:
        """At (d, rows) scores: (responses, rows), and the gradients as (d, responses, rows)."""
        features = self.cover.features(scores)
        (m, d), matrix = self.surface.centres.shape, self.surface.matrix.astype(np.float32)
        found = (self._table @ features).reshape(d + 2, -1, features.shape[1])
        slopes = found[2:]
        slopes -= found[1] * np.dot(matrix, features[m:-1])[:, None]
        return found[0], slopes

    @functools.cached_property
    def _table(self) -> Array:
        """From the features to the values, the bumps' part of them, and the rest of the slopes."""
        surface = self.surface
        (m, d), coefficients = surface.centres.shape, surface.coefficients.T
        table = np.zeros((d + 2, len(coefficients), m + d + 1))
        table[0, :, :-1], table[0, :, -1] = coefficients, surface.intercept
        table[1, :, :m] = coefficients[:, :m]
        table[2:, :, :m] = (surface.matrix @ surface.centres.T)[:, None] * coefficients[:, :m]
        table[2:, :, -1] = surface.matrix @ coefficients[:, m:].T
        return table.reshape(-1, m + d + 1).astype(np.float32)

    def _stretch(self, rows: ScoredRows) -> Array:
        """A metric that draws in the directions along which the slopes hardly change."""
        slopes = self.values_and_slopes(rows.x.T)[1]
        share = rows.w / rows.w.sum()
        changes = ((slopes - (slopes @ share)[..., None]) * np.sqrt(share)).reshape(len(slopes), -1)
        values, vectors = eigen(changes @ changes.T)
        return np.asarray(vectors * np.maximum(values / (values[0] + 1e-300), 1e-3) ** 0.25)


class _Attempt(NamedTuple):
    """A link, its bandwidth in spacings of the landmarks, and each held-out row's loss."""

    link: Link
    width: float
    losses: Array

    def clearly_beats(self, other: _Attempt, by: float = 0.0) -> bool:
        gains = other.losses - self.losses
        return bool(gains.sum() > max(by, _CLEAR * gains.std() * np.sqrt(len(gains))))


def _best_width(
    attempt: Callable[[Cover, float], _Attempt], cover: Cover, width: float
) -> _Attempt:
    """Wider while that is any better, or else narrower while that is clearly better."""
    best = attempt(cover, width)
    while best.width * _FACTOR < _WIDEST:
        if (other := attempt(cover, best.width * _FACTOR)).losses.sum() >= best.losses.sum():
            break
        best = other
    while best.width <= width and best.width / _FACTOR > _NARROWEST:
        if not (other := attempt(cover, best.width / _FACTOR)).clearly_beats(best):
            break
        best = other
    return best
