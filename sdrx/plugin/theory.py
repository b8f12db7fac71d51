"""The tests and the likelihood that a method may offer, and the parts to build them from."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Literal, TypeAlias

import numpy as np

from sdrx.data.rows import Block
from sdrx.numerics import Array
from sdrx.plugin.problem import Problem

# The spread of a weighted test's weights comes from the pairs among this many rows.
_PAIRED_ROWS = 1500


@dataclass(frozen=True)
class ChiSquare:
    """A test whose `statistic / scale` is chi-square on `df` degrees of freedom under its null.

    Parameters
    ----------
    statistic
        The test statistic.
    df
        The degrees of freedom, which need not be whole.
    assumes
        What it takes for granted, to follow the word "assumes".
    scale
        What the statistic is divided by.
    """

    statistic: float
    df: float
    assumes: str = "normal predictors"
    scale: float = 1.0

    @property
    def p_value(self) -> float:
        """The chance of a larger statistic under the null."""
        from scipy.special import chdtrc

        if self.df <= 0 or self.scale <= 0:
            return 1.0
        return float(chdtrc(self.df, max(self.statistic, 0) / self.scale))


@dataclass(frozen=True)
class Likelihood:
    """A maximised likelihood.

    Parameters
    ----------
    value
        The log-likelihood.
    parameters
        How many parameters are free.
    assumes
        What it takes for granted, to follow the word "assumes".
    """

    value: float
    parameters: int
    assumes: str = "normal predictors given y"


@dataclass(frozen=True, kw_only=True)
class Theory:
    """What is known about a method's sampling distribution. Every part is optional.

    The framework refuses these for regularised fits, and for few samples.

    Parameters
    ----------
    chi2
        Given a count, the tests that the dimension is 0, 1, ..., count - 1.
    weighted_chi2
        The same, under weaker assumptions.
    likelihood
        Given a dimension, which may be 0. It gives the criteria "lrt", "aic" and "bic".
    coordinates
        Given some orthonormal bases, the test for each that the directions are orthogonal to it.
    coordinates_given
        The same test, for a dimension that is known.
    sees_trend
        Whether a linear trend of y in x is a direction that the method can find.
    default
        The default criterion, in place of the one that the traits lead to.
    """

    chi2: Callable[[Problem, int], Sequence[ChiSquare]] | None = None
    weighted_chi2: Callable[[Problem, int], Sequence[ChiSquare]] | None = None
    likelihood: Callable[[Problem, int], Likelihood] | None = None
    coordinates: Callable[[Problem, Sequence[Array]], Sequence[ChiSquare]] | None = None
    coordinates_given: Callable[[Problem, Sequence[Array], int], Sequence[ChiSquare]] | None = None
    sees_trend: bool = True
    default: str | None = None


@dataclass(frozen=True)
class Product:
    """The rows' terms `a kron b(g)` of a mean that is zero under some null hypothesis.

    Parameters
    ----------
    a, g
        The two factors, with a row for each row of the block.
    form
        b(g) is g if "linear", (g g' - I) / sqrt(2) if "square", and that less its trace if
        "traceless".
    """

    a: Array
    g: Array
    form: Literal["linear", "square", "traceless"] = "linear"

    def lengths(self) -> Array:
        """Each term's squared length."""
        squares = np.einsum("ij,ij->i", self.g, self.g)
        return np.asarray(np.einsum("ij,ij->i", self.a, self.a) * self._b(*[squares] * 3))

    def overlap(self, weight: Array) -> float:
        """The weighted sum, over all pairs of terms, of their squared inner product."""
        if self.form == "linear" and self.a.shape[1] * self.g.shape[1] < len(weight) / 4:
            terms = (self.a[:, :, None] * self.g[:, None]).reshape(len(weight), -1)
            return float(((terms.T * weight @ terms) ** 2).sum())
        squares = np.einsum("ij,ij->i", self.g, self.g)
        inner = self.a @ self.a.T * self._b(self.g @ self.g.T, squares[:, None], squares)
        return float(weight @ inner**2 @ weight)

    def _b(self, inner: Array, left: Array, right: Array) -> Array:
        """b(g) . b(h), from g . h, g . g and h . h."""
        size = self.g.shape[1]
        if self.form == "linear":
            return inner
        lower = left + right - size if self.form == "square" else left * right / size
        return np.asarray((inner**2 - lower) / 2)


Products: TypeAlias = Callable[[Block], Iterable[Product]]


def weighted_tests(
    problem: Problem, statistics: Iterable[float], products: Products, assumes: str
) -> list[ChiSquare]:
    """Tests whose statistics are each n times the squared length of the mean of some terms.

    Such a statistic is a weighted sum of chi-squares, which is matched in mean and variance to a
    scaled one (Bentler and Xie 2000). `products` gives each test's terms for a block, and must
    pickle. This takes a pass for the means, and a sample for the variances.
    """
    means, total = problem.reduce(functools.partial(_lengths, products))
    block, tests = problem.sample(_PAIRED_ROWS), []
    weight = variance_weights(block)
    weight /= weight.sum()
    # A row's repeats are independent, so only this much of its square is a pair with itself.
    own = weight**2 / (1 if block.repeats is None else block.repeats)
    for statistic, mean, product in zip(statistics, means / total, products(block), strict=True):
        lengths = product.lengths()
        # Pairs of a row with itself belong to the mean. Counting them would cost power.
        pairs = (product.overlap(weight) - own @ lengths**2) / (1 - own.sum())
        df = max(1.0, float((weight @ lengths) ** 2 / pairs)) if pairs > 0 else 1.0
        tests.append(ChiSquare(float(statistic), df, assumes, float(mean) / df))
    return tests


def variance_weights(block: Block) -> Array:
    """Each row's part in the variance of a weighted mean."""
    return np.asarray(block.w**2 / (1 if block.repeats is None else block.repeats))


def _lengths(products: Products, block: Block) -> tuple[Array, float]:
    weight = variance_weights(block)
    return np.array([weight @ product.lengths() for product in products(block)]), weight.sum()
