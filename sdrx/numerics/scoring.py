"""Gauss-Newton steps on a span, whose score adds over any rows and whose curvature is a sample's.

With u = B'x, a link m(u) with slopes G(u), and a residual r, the score is the sum of v (G'r)'. v is
x less its mean given u. So an error in the link biases the score only through its product with an
error in that mean, and a sample is enough for both, however skewed x is.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, TypeAlias

import numpy as np

from sdrx.numerics import Array
from sdrx.numerics.anchors import Rows
from sdrx.numerics.landmarks import landmark_kernel
from sdrx.numerics.linalg import orthonormal
from sdrx.numerics.links import Cover, Link, ScoredRows, support
from sdrx.numerics.optimize import conjugate_gradients
from sdrx.numerics.smoothing import sample_size
from sdrx.numerics.tiles import steps

#: From each link's values and the responses, all as (columns, rows), to each link's working
#: residuals and their weights: the score for its values is the product, and the information the
#: weight.
Working: TypeAlias = Callable[[Sequence[Array], Array], Sequence[tuple[Array, Array | float]]]

# About how many numbers a part of the rows may become, so that they stay in the cache.
_PART_VALUES = 2**19
# About so many rows of the sample lie beyond the radius at which rows count half.
_OUTER_ROWS = 30
# The regression of x on its scores has this bandwidth, in spacings of its landmarks, and ridge.
_BEND_WIDTH, _BEND_RIDGE = 1.1, 0.1
# It has so many more landmarks than the links.
_MORE_LANDMARKS = 16
# The curvature that normal x would have counts as so many rows for each parameter.
_PRIOR_ROWS = 20
# A sample that shows this share of the variance along a direction has seen enough of it.
_SEEN = 0.8
# A direction that explains nothing is held by a prior with this angle as its standard deviation.
_PRIOR_ANGLE = 0.5


def least_squares(values: Sequence[Array], y: Array) -> list[tuple[Array, float]]:
    """One link, for the mean of the responses."""
    return [(y - values[0], 1.0)]


def radius_of(x: Array, basis: Array) -> float:
    """A length that the scores of only a few rows exceed."""
    lengths = np.linalg.norm(x @ basis.astype(x.dtype), axis=1)
    return 1.1 * float(np.quantile(lengths, max(1 - _OUTER_ROWS / len(lengths), 0.99))) + 1e-6


def trust(scores: Array, radius: float) -> Array:
    """Weights for (d, rows) scores, which fade where a sample has too few rows to fix a link."""
    ratio = np.minimum(np.einsum("ij,ij->j", scores, scores) / radius**2, 100)
    return np.asarray(1 / (1 + np.square(np.square(np.square(ratio)))))


class Terms(NamedTuple):
    """One link at some rows, which are along the last axis."""

    values: Array
    slopes: Array
    residual: Array
    weight: Array


@dataclass(frozen=True, kw_only=True)
class IndexModel:
    """Links on the scores of an orthonormal basis."""

    basis: Array
    working: Working
    #: The length of the scores at which rows count half.
    radius: float
    links: tuple[Link, ...]
    #: For the mean of x. It is narrow, to follow detail that the links' sample could not show.
    cover: Cover

    @classmethod
    def fitted(
        cls, basis: Array, working: Working, radius: float, tasks: Sequence[ScoredRows], x: Array
    ) -> IndexModel:
        """With a link for each of these regressions, on landmarks that cover the rows of x."""
        scores = (x @ basis.astype(x.dtype)).astype(float)
        places = scores[trust(scores.T, radius) >= 0.5]
        links = tuple(Link.chosen(task, places) for task in tasks)
        count = max(len(link.surface.centres) for link in links) + _MORE_LANDMARKS
        cover = Cover.of(places, np.eye(basis.shape[1]), count).widened(_BEND_WIDTH)
        return cls(basis=basis, working=working, radius=radius, links=links, cover=cover)

    def reshaped(self, rows: Rows, x: Array) -> IndexModel:
        """With links whose shapes are chosen anew, on these rows."""
        moved = replace(self, radius=radius_of(x, self.basis))
        return IndexModel.fitted(self.basis, self.working, moved.radius, moved._tasks(rows), x)

    def refitted(self, rows: Rows) -> IndexModel:
        """With links of the same shapes, fitted to these rows."""
        each = zip(self.links, self._tasks(rows), strict=True)
        return replace(self, links=tuple(Link.fitted(task, link.cover) for link, task in each))

    def turned(self, step: Array) -> IndexModel:
        return replace(self, basis=orthonormal(self.basis + step))

    def parts(
        self, scores: Array, y: Array, w: Array
    ) -> Iterator[tuple[slice, Array, list[Terms]]]:
        """Some rows a part at a time, with their (d, rows) scores and their terms for each link."""
        scores, y = (np.ascontiguousarray(part.T, np.float32) for part in (scores, y))
        w = w.astype(np.float32) * trust(scores, self.radius)
        step = max(256, _PART_VALUES // (len(self.cover.centres) + len(scores) * len(y)))
        for part in steps(0, len(w), step):
            found = [link.values_and_slopes(scores[:, part]) for link in self.links]
            working = self.working([values for values, _ in found], y[:, part])
            each = zip(found, working, strict=True)
            yield part, scores[:, part], [Terms(*own, r, w[part] * k) for own, (r, k) in each]

    def sums(self, crowd: Array, scores: Array, y: Array, w: Array) -> tuple[Array, Array]:
        """Each row's score for u, as (d, rows), and the sums of that times the cover's features."""
        m, d = self.cover.centres.shape
        pulls, sums = np.empty((d, len(w)), np.float32), np.zeros((m + d + 1, d))
        for part, u, terms in self.parts(scores, y, w):
            features = self.cover.features(u)
            pulls[:, part] = _pulls(terms) * support(crowd, features)
            sums += np.dot(features, pulls[:, part].T)
        return pulls, sums

    def _tasks(self, rows: Rows) -> list[ScoredRows]:
        """For each link, the weighted regression on the scores that improves it."""
        scores = rows.x @ self.basis.astype(rows.x.dtype)
        if self.working is least_squares:
            values = [np.zeros(rows.y.T.shape)]
        else:
            found = [[t.values for t in terms] for *_, terms in self.parts(scores, rows.y, rows.w)]
            values = [np.hstack(own) for own in zip(*found, strict=True)]
        return regressions(replace(rows, x=scores), values, self.working, self.radius)


def regressions(
    rows: Rows, values: Sequence[Array], working: Working, radius: float
) -> list[ScoredRows]:
    """A step of Fisher scoring for links with these values, at rows whose x is the scores."""
    w, n = rows.w * trust(rows.x.T, radius), sample_size(rows.w)
    each = zip(values, working(values, rows.y.T), strict=True)
    return [ScoredRows(x=rows.x, y=(own + r).T, w=w * weight, n=n) for own, (r, weight) in each]


def _pulls(terms: Sequence[Terms]) -> Array:
    """The rows' scores for u."""
    return np.asarray(sum(np.einsum("aqi,qi->ai", t.slopes, t.residual) * t.weight for t in terms))


@dataclass(frozen=True, kw_only=True)
class Linearized:
    """A model's score and curvature on a sample. Both are means, for a unit of weight."""

    model: IndexModel
    #: How many rows each of the cover's landmarks stands for.
    crowd: Array
    #: The regression of x on the cover's features, and v, which is what that leaves of each row.
    bend: Array
    across: Array
    #: Each row's part in the mean of G'G, as (d, d, rows).
    products: Array
    score: Array
    #: The mean of G'G, and the score's variance along each coordinate of x.
    outer: Array
    variance: float
    #: The covariance of x, and the sample's effective size.
    covariance: Array
    n: float

    @classmethod
    def of(cls, model: IndexModel, rows: Rows, covariance: Array) -> Linearized:
        """For rows with x in single precision, to which the links have been fitted."""
        n, size = sample_size(rows.w), len(rows.w)
        scores = rows.x @ model.basis.astype(np.float32)
        parts, features, pulls, products = [], [], [], []
        for part, u, terms in model.parts(scores, rows.y, rows.w * (n / rows.w.sum())):
            parts.append(part)
            features.append(model.cover.features(u))
            pulls.append(_pulls(terms))
            products.append(
                sum(np.einsum("aqi,bqi->abi", t.slopes, t.slopes * t.weight) for t in terms)
            )
        crowd, bend = _bend(model.cover, rows, zip(parts, features, strict=True))
        across, kept = np.empty_like(rows.x), np.empty(size, np.float32)
        for part, own in zip(parts, features, strict=True):
            np.subtract(rows.x[part], own.T @ bend.astype(np.float32), out=across[part])
            kept[part] = support(crowd, own) / n
        pull, product = np.hstack(pulls) * kept, np.concatenate(products, axis=2) * kept
        return cls(
            model=model,
            crowd=crowd,
            bend=bend,
            across=across,
            products=product,
            score=(pull @ across).T.astype(float),
            outer=product.sum(axis=2, dtype=float),
            variance=float(np.square(pull, dtype=float).sum()),
            covariance=covariance,
            n=n,
        )

    @property
    def dispersion(self) -> float:
        """The `size` that the sampling error of one parameter has, on average."""
        # With no noise at all, rounding takes its place.
        return float(self.variance / (self.outer.trace() + 1e-300) + 1e-10 / self.n)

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

    def step(self, score: Array, share: float = 1.0, unseen: Array | None = None) -> Array:
        """Solve for a turn across the basis, given the score of rows that the sample is a share of.

        Those rows have the `unseen` covariance besides the sample's. Conjugate gradients need few
        rounds, since the equations are near `step @ outer = score`.
        """
        basis = self.model.basis
        (p, d), prior = basis.shape, _PRIOR_ROWS * basis.size
        damping = self.dispersion * share * p / _PRIOR_ANGLE**2 + 1e-7 * self.outer.trace()
        inverse = np.linalg.inv(self.outer + damping * np.eye(d))
        normal = prior * self.covariance + (0 if unseen is None else self.n * unseen)

        def curvature(step: Array) -> Array:
            own = (self._changes(step) @ self.across).T
            image = (self.n * own + normal @ step @ self.outer) / (self.n + prior)
            return np.asarray(image - basis @ (basis.T @ image) + damping * step)

        target = score - basis @ (basis.T @ score)
        return conjugate_gradients(curvature, target, inverse, steps=30, tolerance=1e-4 * share)

    def doubt(self, step: Array) -> float:
        """The size of the error that the sample's curvature leaves in a step for other rows."""
        inverse = np.linalg.pinv(self.outer, 1e-3, hermitian=True)
        changes, lengths = self._changes(step), np.einsum("ij,ij->i", self.across, self.across)
        return float(lengths @ np.einsum("ai,ai->i", inverse @ changes, changes))

    def _changes(self, step: Array) -> Array:
        """How much a step takes from each row's score for u."""
        moves = step.T.astype(np.float32) @ self.across.T
        return np.asarray(np.einsum("abi,bi->ai", self.products, moves))


def unseen_covariance(sample: Rows, covariance: Array) -> Array:
    """The part of x's covariance that a sample clearly lacks, such as a rare indicator's."""
    own = (sample.x.T * (sample.w / sample.w.sum()).astype(sample.x.dtype)) @ sample.x
    values, vectors = np.linalg.eigh(covariance - own / _SEEN)
    return np.asarray(vectors * np.maximum(values, 0) @ vectors.T)


def _bend(cover: Cover, rows: Rows, parts: Iterable[tuple[slice, Array]]) -> tuple[Array, Array]:
    """How many rows each landmark stands for, and the regression of x on these features."""
    m, d = cover.centres.shape
    w = (rows.w * rows.count_scale).astype(np.float32)
    gram, cross = np.zeros((m + d + 1,) * 2), np.zeros((m + d + 1, rows.x.shape[1]))
    for part, features in parts:
        # The constant keeps products from being denormal, which is slow.
        weighted = (features + 1e-10) * w[part]
        gram += weighted @ features.T
        cross += weighted @ rows.x[part]
    crowd = cover.crowd(gram[-1])
    gram[:m, :m] += _BEND_RIDGE * landmark_kernel(cover.centres)
    # The sums are in single precision, and their rounding must not make this indefinite.
    gram += np.diag(1e-5 * gram.diagonal() + 1e-12)
    return crowd, np.linalg.solve(gram, cross)
