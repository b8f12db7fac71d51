"""Weighted first and second moments by group, in a form that adds across blocks."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from sdrx.numerics import Array


@dataclass(frozen=True, kw_only=True)
class Moments:
    """Sums of w, w (x - shift) and w (x - shift)(x - shift)' for each of several groups.

    The shift lies among each column's values, so an offset costs no precision and a constant column
    has a variance of exactly zero.
    """

    shift: Array
    weight: Array
    sums: Array
    products: Array | None

    def rebased(self, shift: Array) -> Moments:
        """The same moments about another shift."""
        step = self.shift - shift
        sums = self.sums + self.weight[:, None] * step
        if self.products is None:
            return Moments(shift=shift, weight=self.weight, sums=sums, products=None)
        half = ((self.sums + sums) / 2)[:, :, None] * step
        return Moments(
            shift=shift,
            weight=self.weight,
            sums=sums,
            products=self.products + half + half.transpose(0, 2, 1),
        )

    def __add__(self, other: Moments) -> Moments:
        other = other.rebased(self.shift)
        products = None
        if self.products is not None and other.products is not None:
            products = self.products + other.products
        return Moments(
            shift=self.shift,
            weight=self.weight + other.weight,
            sums=self.sums + other.sums,
            products=products,
        )

    def columns(self, index: Array) -> Moments:
        """The moments of some of the columns."""
        products = None if self.products is None else self.products[:, index[:, None], index]
        return Moments(
            shift=self.shift[index], weight=self.weight, sums=self.sums[:, index], products=products
        )

    def times(self, matrix: Array) -> Moments:
        """The moments of the columns times a matrix."""
        products = None if self.products is None else matrix.T @ self.products @ matrix
        shift, sums = self.shift @ matrix, self.sums @ matrix
        return Moments(shift=shift, weight=self.weight, sums=sums, products=products)

    def pooled(self, groups: Array) -> Moments:
        """One group holding the rows of `groups`."""
        products = None if self.products is None else self.products[groups].sum(0)[None]
        weight, sums = self.weight[groups].sum()[None], self.sums[groups].sum(0)[None]
        return Moments(shift=self.shift, weight=weight, sums=sums, products=products)

    def pooled_across(self, runs: Array, count: int) -> Moments:
        """For groups that come in `count` like runs: each one's sums over some of the runs."""
        weight, sums = (
            part.reshape(count, -1, *part.shape[1:])[runs].sum(0)
            for part in (self.weight, self.sums)
        )
        return Moments(shift=self.shift, weight=weight, sums=sums, products=None)

    def followed_by(self, other: Moments, weight: Array) -> Moments:
        """These folds and then the other's, with neighbours pooled until there are as many.

        `weight` has that of each fold of the two. A fold may be a run of several groups.
        """
        other, starts = other.rebased(self.shift), list(range(len(weight)))
        while 2 * len(starts) > len(weight):
            sizes = np.add.reduceat(weight, starts)
            del starts[int(np.argmin(sizes[:-1] + sizes[1:])) + 1]

        def joined(first: Array, second: Array | None) -> Array:
            by_fold = np.array([first, second]).reshape(len(weight), -1)
            return np.add.reduceat(by_fold, starts).reshape(first.shape)

        return Moments(
            shift=self.shift,
            weight=joined(self.weight, other.weight),
            sums=joined(self.sums, other.sums),
            products=None if self.products is None else joined(self.products, other.products),
        )

    def mean(self, group: int | np.integer = 0, origin: Moments | None = None) -> Array:
        """A group's mean, or with `origin` its distance from the mean of that."""
        offset = self.sums[group] / self.weight[group]
        if origin is None:
            return np.asarray(self.shift + offset)
        return np.asarray((self.shift - origin.shift) + offset - origin.sums[0] / origin.weight[0])

    def covariance(self, group: int | np.integer = 0) -> Array:
        """A group's covariance, divided by its weight."""
        assert self.products is not None
        offset = self.sums[group] / self.weight[group]
        raw = self.products[group] / self.weight[group]
        covariance: Array = raw - offset[:, None] * offset
        # A column that is constant at another value than the shift leaves only rounding.
        flat = covariance.diagonal() <= 1e-13 * raw.diagonal()
        if flat.any():
            covariance[flat] = covariance[:, flat] = 0
        return covariance

    @property
    def nbytes(self) -> int:
        return self.sums.nbytes + (0 if self.products is None else self.products.nbytes)
