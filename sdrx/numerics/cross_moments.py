"""The covariances of x with many responses, and their variances, in a form that adds."""

from __future__ import annotations

import functools
import operator
from dataclasses import dataclass, replace

import numpy as np

from sdrx.numerics import Array


@dataclass(frozen=True, kw_only=True, eq=False)
class CrossMoments:
    """Weighted means, and sums of products about them. Those of one response with another lack."""

    weight: float
    x_mean: Array
    y_mean: Array
    #: (responses, columns of x)
    products: Array
    squares: Array

    @classmethod
    def of(cls, x: Array, y: Array, weight: Array) -> CrossMoments:
        total = float(weight.sum())
        (x, x_mean), (y, y_mean) = centred(x, weight / total), centred(y, weight / total)
        return cls(
            weight=total,
            x_mean=x_mean,
            y_mean=y_mean,
            products=y.T @ (x * weight[:, None]),
            squares=np.einsum("i,ij,ij->j", weight, y, y),
        )

    def __add__(self, other: CrossMoments) -> CrossMoments:
        share = other.weight / (self.weight + other.weight)
        x_step, y_step = other.x_mean - self.x_mean, other.y_mean - self.y_mean
        products = np.outer(y_step, x_step * (self.weight * share))
        products += self.products
        products += other.products
        return CrossMoments(
            weight=self.weight + other.weight,
            x_mean=self.x_mean + share * x_step,
            y_mean=self.y_mean + share * y_step,
            products=products,
            squares=self.squares + other.squares + self.weight * share * y_step**2,
        )

    @classmethod
    def pooled(cls, parts: list[CrossMoments]) -> CrossMoments:
        return functools.reduce(operator.add, parts)

    def about(self, origin: CrossMoments, matrix: Array | None = None) -> tuple[Array, Array]:
        """The mean products and squares about the means of `origin`, for x times any matrix."""
        x_step, y_step = self.x_mean - origin.x_mean, self.y_mean - origin.y_mean
        if matrix is None:
            products = self.products / self.weight
        else:
            x_step, products = x_step @ matrix, self.products @ (matrix / self.weight)
        if origin is not self:
            products += np.outer(y_step, x_step)
        return products, self.squares / self.weight + y_step**2

    def columns(self, index: Array) -> CrossMoments:
        """The moments of some of the columns of x."""
        return replace(self, x_mean=self.x_mean[index], products=self.products[:, index])

    def times(self, matrix: Array) -> CrossMoments:
        """The moments of the columns of x times a matrix."""
        return replace(self, x_mean=self.x_mean @ matrix, products=self.products @ matrix)


def centred(values: Array, share: Array) -> tuple[Array, Array]:
    """A copy less its weighted mean, and that mean. A constant column becomes exactly 0."""
    first = values[0].astype(np.float64)
    # Converting on its own is quicker than converting within a subtraction.
    values = values.astype(np.float64)
    values -= first
    values -= (offset := share @ values)
    return values, first + offset
