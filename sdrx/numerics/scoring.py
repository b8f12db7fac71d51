"""Gauss-Newton steps on a span, whose score adds over any rows and whose curvature is a sample's.

With u = B'x, a link m(u) with slopes G(u), and a residual r, the score is the sum of v (G'r)'. v is
x less its mean given u. So an error in the link biases the score only through its product with an
error in that mean, and a sample is enough for both, however skewed x is.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, TypeAlias

import numpy as np

from sdrx.numerics import Array
from sdrx.numerics.anchors import Rows
from sdrx.numerics.landmarks import landmark_kernel
from sdrx.numerics.links import Link, ScoredRows
from sdrx.numerics.smoothing import sample_size

#: From each link's values and the responses, all as (columns, rows), to each link's working
#: residuals and their weights: the score for its values is the product, and the information the
#: weight.
Working: TypeAlias = Callable[[Sequence[Array], Array], Sequence[tuple[Array, Array | float]]]

# About how many numbers a part of the rows may become, so that they stay in the cache.
_PART_VALUES = 2**19
# A row counts half if so many of the sample lie within a link's bandwidth of it.
_NEIGHBORS = 20.0
# The curvature that normal x would have counts as so many rows for each parameter.
_PRIOR_ROWS = 20
# A direction that explains nothing is held by a prior with this angle as its standard deviation.
_PRIOR_ANGLE = 0.5


def least_squares(values: Sequence[Array], y: Array) -> list[tuple[Array, float]]:
    """One link, for the mean of the responses."""
    return [(y - values[0], 1.0)]


def trust(scores: Array, radius: float) -> Array:
    """Weights for (d, rows) scores, which fade where a sample has too few rows to fix a link."""
    ratio = np.minimum(np.einsum("ij,ij->j", scores, scores) / radius**2, 100)
    return np.asarray(1 / (1 + np.square(np.square(np.square(ratio)))))


class Terms(NamedTuple):
    """One link at some rows, which are along the last axis."""

    features: Array
    values: Array
    slopes: Array
    residual: Array
    weight: Array

    @property
    def pulls(self) -> Array:
        """The rows' scores for u."""
        return np.asarray(np.einsum("aqi,qi->ai", self.slopes, self.residual) * self.weight)

    def supported(self, crowd: Array) -> Terms:
        """With less weight where the link was fitted to few rows: `crowd` near each landmark."""
        near = np.square(np.dot(crowd / _NEIGHBORS, self.features[: len(crowd)]) + 1e-6)
        return self._replace(weight=self.weight * (near / (1 + near)))


@dataclass(frozen=True, kw_only=True)
class IndexModel:
    """Links on the scores of an orthonormal basis."""

    basis: Array
    links: tuple[Link, ...]
    working: Working
    #: The length of the scores at which rows count half.
    radius: float

    def terms(self, scores: Array, y: Array, w: Array) -> Iterator[tuple[slice, list[Terms]]]:
        """Parts of some rows, with their terms for each link."""
        scores, y = (np.ascontiguousarray(part.T, np.float32) for part in (scores, y))
        w = w.astype(np.float32) * trust(scores, self.radius)
        width = sum(len(link.gram) for link in self.links) + len(scores) * len(y)
        step = max(256, _PART_VALUES // width)
        for part in (slice(start, start + step) for start in range(0, len(w), step)):
            features = [link.features(scores[:, part]) for link in self.links]
            found = list(map(Link.values_and_slopes, self.links, features))
            working = self.working([values for values, _ in found], y[:, part])
            each = zip(features, found, working, strict=True)
            yield part, [Terms(f, *own, r, w[part] * weight) for f, own, (r, weight) in each]

    def regressions(self, rows: Rows) -> list[ScoredRows]:
        """For each link, the weighted regression on the scores that improves it."""
        scores, n = rows.x @ self.basis.astype(rows.x.dtype), sample_size(rows.w)
        if self.working is least_squares:
            return [ScoredRows(x=scores, y=rows.y, w=rows.w * trust(scores.T, self.radius), n=n)]
        parts = [
            [np.vstack([own.values + own.residual, own.weight]) for own in terms]
            for _, terms in self.terms(scores, rows.y, rows.w)
        ]
        joined = (np.hstack(own, dtype=float) for own in zip(*parts, strict=True))
        return [ScoredRows(x=scores, y=own[:-1].T, w=own[-1], n=n) for own in joined]

    def refitted(self, rows: Rows) -> IndexModel:
        """With links of the same shapes, fitted to these rows."""
        each = zip(self.links, self.regressions(rows), strict=True)
        return replace(self, links=tuple(link.refitted(own) for link, own in each))

    def sums(
        self, crowds: Sequence[Array], scores: Array, y: Array, w: Array
    ) -> tuple[Array, tuple[Array, ...]]:
        """Each row's score for u, as (d, rows); and each link's sums of that times its features."""
        d = scores.shape[1]
        pulls = np.zeros((d, len(w)), np.float32)
        sums = tuple(np.zeros((len(link.surface.coefficients) + 1, d)) for link in self.links)
        for part, terms in self.terms(scores, y, w):
            for total, own, crowd in zip(sums, terms, crowds, strict=True):
                pulls[:, part] += (found := own.supported(crowd).pulls)
                total += np.dot(own.features, found.T)
        return pulls, sums


@dataclass(frozen=True, kw_only=True)
class Linearized:
    """A model's score and curvature on a sample. Both are means, for a unit of weight."""

    model: IndexModel
    #: For each link: how many rows each landmark stands for, the regression of x on the features,
    #: what that leaves of each row, and each row's weighted G'G as (d, d, rows).
    crowds: tuple[Array, ...]
    bends: tuple[Array, ...]
    across: tuple[Array, ...]
    products: tuple[Array, ...]
    score: Array
    #: The mean of G'G, and the variance that the sample gives each row of the score.
    outer: Array
    variance: Array
    #: The covariance of x, and the sample's effective size.
    covariance: Array
    n: float

    @classmethod
    def of(cls, model: IndexModel, rows: Rows, covariance: Array) -> Linearized:
        """For rows with x in single precision, to which the links have been fitted."""
        share, (p, d) = (rows.w / rows.w.mean()).astype(np.float32), model.basis.shape
        scores, size = rows.x @ model.basis.astype(np.float32), len(share)
        parts, found = zip(*model.terms(scores, rows.y, share), strict=True)
        n, crowds, bends, across, products = sample_size(rows.w), [], [], [], []
        score, pulls = np.zeros((p, d)), np.zeros((d, size))
        for link, terms in zip(model.links, zip(*found, strict=True), strict=True):
            each = list(zip(parts, terms, strict=True))
            cross = np.sum([(t.features * t.weight) @ rows.x[at] for at, t in each], 0, float)
            bends.append(link.regression(cross / sum(float(t.weight.sum()) for t in terms)))
            bend = bends[-1].astype(np.float32)
            across.append(np.vstack([rows.x[at] - t.features.T @ bend for at, t in each]))
            kernel = landmark_kernel(link.surface.centres)
            mass = np.sum([t.features[: len(kernel)] @ share[at] for at, t in each], axis=0)
            crowds.append((mass * n / size / kernel.sum(axis=0)).astype(np.float32))
            kept = [t.supported(crowds[-1]) for t in terms]
            squares = [np.einsum("aqi,bqi->abi", t.slopes, t.slopes * t.weight) for t in kept]
            products.append(np.concatenate(squares, axis=2) / size)
            own = np.hstack([t.pulls for t in kept]) / size
            score, pulls = score + (own @ across[-1]).T, pulls + own
        return cls(
            model=model,
            crowds=tuple(crowds),
            bends=tuple(bends),
            across=tuple(across),
            products=tuple(products),
            score=score,
            outer=np.sum([own.sum(axis=2, dtype=float) for own in products], axis=0),
            variance=pulls @ pulls.T,
            covariance=covariance,
            n=n,
        )

    @property
    def dispersion(self) -> float:
        """The mean of |step|^2, as `size` measures it, for each parameter's sampling error."""
        # With no noise at all, rounding takes its place.
        return float(self.variance.trace() / (self.outer.trace() + 1e-300) + 1e-10 / self.n)

    def size(self, step: Array) -> float:
        """A step's squared length. Each direction counts by its squared slope."""
        return max(float(np.vdot(step @ self.outer, self.covariance @ step)), 0.0)

    def errors(self, size: float, share: float = 1.0) -> float:
        """A size in standard errors, those of rows of which the sample is this share."""
        p, d = self.model.basis.shape
        return float(np.sqrt(size / (self.dispersion * share * max(d * (p - d), 1))))

    @property
    def widest_error(self) -> float:
        """The standard error, as an angle, of the direction that the sample fixes least."""
        p, d = self.model.basis.shape
        least = max(np.linalg.eigvalsh(self.outer)[0], 1e-100)
        return float(np.sqrt(self.dispersion * (p - d) / least))

    def step(self, score: Array, share: float = 1.0) -> Array:
        """Solve for a turn across the basis, given the score of rows that the sample is a share of.

        Conjugate gradients need few rounds, since the equations are near `step @ outer = score`.
        """
        basis = self.model.basis
        (p, d), prior = basis.shape, _PRIOR_ROWS * basis.size
        damping = self.dispersion * share * p / _PRIOR_ANGLE**2 + 1e-7 * self.outer.trace()
        inverse = np.linalg.inv(self.outer + damping * np.eye(d))

        def curvature(step: Array) -> Array:
            own = sum((pulls @ v).T for v, pulls in self._changes(step))
            image = (self.n * own + prior * self.covariance @ step @ self.outer) / (self.n + prior)
            return np.asarray(image - basis @ (basis.T @ image) + damping * step)

        step, residual = np.zeros_like(score), score - basis @ (basis.T @ score)
        direction = residual @ inverse
        first = size = np.vdot(residual, direction)
        for _ in range(30):
            if size <= 1e-4 * share * first:
                break
            image = curvature(direction)
            length = size / np.vdot(direction, image)
            step, residual = step + length * direction, residual - length * image
            scaled = residual @ inverse
            size, before = np.vdot(residual, scaled), size
            direction = scaled + size / before * direction
        return step

    def doubt(self, step: Array) -> float:
        """The size of the error that the sample's curvature leaves in a step for other rows."""
        inverse = np.linalg.pinv(self.outer, 1e-3, hermitian=True)
        return sum(
            float(np.einsum("ij,ij->i", v, v) @ np.einsum("ai,ai->i", inverse @ pulls, pulls))
            for v, pulls in self._changes(step)
        )

    def _changes(self, step: Array) -> Iterator[tuple[Array, Array]]:
        """For each link, v, and how much a step takes from each row's score for u."""
        for v, products in zip(self.across, self.products, strict=True):
            yield v, np.einsum("abi,bi->ai", products, step.T.astype(np.float32) @ v.T)
