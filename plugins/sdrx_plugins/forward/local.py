"""Local linear fits at a few anchors, from kernel-weighted sums over rows in memory."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from sdrx.plugin import Array, Rows, kernel_tiles

#: The penalty on slopes along the basis, in units of one row.
RIDGE = 0.03
# The most products that are formed at once.
_PRODUCTS = 2**22


@dataclass(frozen=True, kw_only=True)
class Neighborhood:
    """Where the fits are made. Rows are weighed by their distance in `x @ basis`."""

    anchors: Rows
    basis: Array
    bandwidth: float
    #: The spread of the bulk of the projected rows: 1 if they are normal, less for heavy tails.
    bulk: float = 1.0
    #: How many rows each anchor stands for, if they are a subset.
    stands_for: float = 0.0
    #: The kernel is exp(-t^2 / 2) and not exp(-t), where t is half the squared distance.
    quartic: bool = False

    @classmethod
    def around(cls, anchors: Rows, basis: Array, bandwidth: float, n: float = 0) -> Neighborhood:
        """The Gaussian window over n rows. The bandwidth is in units of the bulk's spread."""
        u, k = anchors.x @ basis, basis.shape[1]
        length = np.sqrt(np.einsum("ij,ij->i", u, u)) @ anchors.w / anchors.w.sum()
        bulk = min(max(float(length) / (k - 0.5 + 1 / (8 * k)) ** 0.5, 0.02), 1.0)
        return cls(
            anchors=anchors,
            basis=basis,
            bandwidth=bandwidth * bulk,
            bulk=bulk,
            stands_for=n / len(u),
        )

    def place(self, x: Array) -> Array:
        """Where some rows lie along the basis, in bandwidths."""
        return np.asarray(x @ (self.basis / self.bandwidth))

    def exponents(self, x: Array) -> Iterator[tuple[slice, Array]]:
        """Tiles of -t, for the anchors against some rows, cut off where the kernel vanishes."""
        for part, tile in kernel_tiles(self.place(self.anchors.x), self.place(x), log=True):
            yield part, tile.clip(-9, 0, out=tile) if self.quartic else tile

    def kernel(self, exponent: Array, out: Array | None = None) -> Array:
        """The kernel's values for a tile of exponents."""
        if self.quartic:
            exponent = out = np.square(exponent, out=out)
            exponent *= -0.5
        return np.asarray(np.exp(exponent, out=out))

    def tiles(self, x: Array) -> Iterator[tuple[slice, Array]]:
        """Tiles of the kernel."""
        return ((part, self.kernel(tile, tile)) for part, tile in self.exponents(x))


def bandwidth_for(mass: float, n: float, k: int) -> float:
    """The bandwidth at which a kernel sums to `mass` over n normal rows in k dimensions."""
    ratio = min(mass / n, 0.5) ** (2 / k)
    return float((2 * ratio / (1 - ratio)) ** 0.5)


class LocalSums(NamedTuple):
    """Each anchor's weighted sums, for regressors u and working responses f."""

    #: Of (1, u, f) (1, u)'.
    products: Array
    #: Of |f|^2.
    squares: Array
    x: Array


def local_sums(window: Neighborhood, basis: Array | None, rows: Rows) -> LocalSums:
    """The regressors are `x @ basis`, or x."""
    (n, p), q = rows.x.shape, rows.y.shape[1]
    u = rows.x if basis is None else rows.x @ basis
    r, w = u.shape[1], rows.w.astype(np.float32)
    plain = np.ones((1 + r + q, n), np.float32)
    plain[1:-q], plain[-q:] = u.T, rows.y.T
    weighted = plain * w
    singles = np.empty((1 + p, n), np.float32)
    singles[0], singles[1:] = np.einsum("ij,ij->i", rows.y, rows.y), rows.x.T
    singles *= w
    # The products are symmetric, so only those on and below the diagonal are formed.
    columns, lines = np.triu_indices(1 + r, m=1 + r + q)
    starts, size = np.flatnonzero(columns == lines), len(lines) + len(singles)
    sums, step = np.zeros((len(window.anchors.w), size)), max(_PRODUCTS // size, 1)
    for part, tile in window.tiles(rows.x):
        for first in range(0, tile.shape[1], step):
            kernel = tile[:, first : first + step]
            piece = slice(part.start + first, part.start + first + kernel.shape[1])
            terms = np.empty((size, kernel.shape[1]), np.float32)
            for k, start in enumerate(starts):
                below = plain[k:, piece]
                np.multiply(below, weighted[k, piece], out=terms[start : start + len(below)])
            terms[len(lines) :] = singles[:, piece]
            sums += kernel @ terms.T
    place = np.empty((1 + r + q, 1 + r + q), np.intp)
    place[lines, columns] = place[columns, lines] = np.arange(len(lines))
    return LocalSums(sums[:, place[:, : 1 + r]], sums[:, len(lines)], sums[:, -p:])


@dataclass(frozen=True, kw_only=True)
class Fits:
    """At each anchor, the weighted linear regression of q working responses on r regressors."""

    #: The anchors' weights in averages, which sum to one. Lonely anchors count for less.
    share: Array
    #: The sums of the kernel.
    mass: Array
    #: The local means of x, of the regressors and of the responses.
    mean: Array
    centre: Array
    level: Array
    #: The local variance of the responses, and what the fit leaves of it, summed over them.
    variance: Array
    residual: Array
    #: (anchors, r, q)
    slopes: Array

    @classmethod
    def solve(cls, window: Neighborhood, sums: LocalSums, ridge: Array) -> Fits:
        """`ridge` is an (r, r) penalty on the slopes, in units of one row."""
        mass, r = sums.products[:, 0, 0], len(ridge)
        moments = sums.products / mass[:, None, None]
        centre, others = moments[:, 0, 1:], moments[:, 1:, 0]
        inner = moments[:, 1:, 1:] - others[:, :, None] * centre[:, None]
        matrix = inner[:, :r] + (window.bulk**2 / mass)[:, None, None] * ridge
        # The sums are in single precision, and their rounding must not make this indefinite.
        diagonal = np.einsum("jrr->jr", matrix)
        diagonal += 2e-6 * np.einsum("jr,jr->j", centre, centre)[:, None]
        diagonal *= 1 + 2e-6
        slopes = np.linalg.solve(matrix, inner[:, r:].transpose(0, 2, 1))
        level = others[:, r:]
        variance = sums.squares / mass - np.einsum("jq,jq->j", level, level)
        # An anchor cannot speak for more rows than it sees, or those few would decide the fit.
        share = window.anchors.w * mass / (mass + max(window.stands_for, 2))
        share /= share.sum()
        residual = np.maximum(variance - np.einsum("jrq,jqr->j", slopes, inner[:, r:]), 0)
        return cls(
            share=share,
            mass=mass,
            mean=sums.x / mass[:, None],
            centre=centre,
            level=level,
            variance=variance,
            residual=residual,
            slopes=slopes,
        )

    @property
    def loss(self) -> float:
        """The mean squared residual."""
        return float(self.share @ self.residual)

    @property
    def noise(self) -> float:
        """One response's mean squared residual where the slopes are steep: the source of errors."""
        steep = self.share * np.einsum("jrq,jrq->j", self.slopes, self.slopes)
        return float(steep @ self.residual / (steep.sum() * self.level.shape[1] + 1e-300)) + 1e-6

    def outer_product(self) -> Array:
        """The mean over anchors of b b', summed over the responses."""
        scaled = self.slopes * np.sqrt(self.share)[:, None, None]
        flat = scaled.transpose(1, 0, 2).reshape(scaled.shape[1], -1)
        return np.asarray(flat @ flat.T)
