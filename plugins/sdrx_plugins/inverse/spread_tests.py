"""Tests that the second moments of x, past its first k directions, do not move with y."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from sdrx.plugin import (
    Array,
    Block,
    ChiSquare,
    Problem,
    Product,
    Slices,
    Theory,
    weighted_tests,
)
from sdrx_plugins.inverse.slicing import SecondMomentMethod, slice_contrasts, spread_gaps


@dataclass(frozen=True, kw_only=True)
class Spreads:
    """Standardised functions of y, and the matrices of their covariances with x x'."""

    functions: Callable[[Block], Array]
    #: How many of the functions are independent.
    rank: int
    matrices: Array
    #: All p of the method's directions, in order.
    basis: Array


def spread_theory(spreads: Callable[[Problem], Spreads]) -> Theory:
    """The test for normal predictors, and the general one."""
    return Theory(
        chi2=functools.partial(_normal, spreads),
        weighted_chi2=functools.partial(_general, spreads),
    )


def slice_theory(method: SecondMomentMethod) -> Theory:
    """The tests of Shao, Cook and Weisberg (2007), which hold for any consistent directions."""

    def spreads(problem: Problem) -> Spreads:
        slices = problem.moments(Slices(method.slices, covariances=True))
        gaps = spread_gaps(slices) * np.sqrt(slices.fraction)[:, None, None]
        basis = method.fit(problem).basis
        assert basis is not None
        return Spreads(
            functions=slice_contrasts(problem, method.slices),
            rank=slices.contrasts,
            matrices=gaps,
            basis=basis,
        )

    return spread_theory(spreads)


def _normal(spreads: Callable[[Problem], Spreads], problem: Problem, count: int) -> list[ChiSquare]:
    found, p = spreads(problem), problem.p
    basis = found.basis
    squares = ((basis.T @ found.matrices @ basis) ** 2).sum(axis=0) * problem.n / 2
    return [
        ChiSquare(squares[k:, k:].sum(), found.rank * (p - k) * (p - k + 1) / 2)
        for k in range(count)
    ]


def _general(
    spreads: Callable[[Problem], Spreads], problem: Problem, count: int
) -> list[ChiSquare]:
    found, p = spreads(problem), problem.p
    basis = found.basis
    turned, statistics = basis.T @ found.matrices @ basis, []
    for k in range(count):
        trailing = turned[:, k:, k:]
        common = (np.einsum("hii->h", trailing) ** 2).sum() / (p - k) * _drops_trace(k, p)
        statistics.append(((trailing**2).sum() - common) * problem.n / 2)
    products = functools.partial(_trailing, found.functions, basis, count)
    assumes = "elliptical predictors, or ones whose covariance given the true scores is constant"
    return weighted_tests(problem, statistics, products, assumes)


def _drops_trace(k: int, p: int) -> bool:
    """Heavy tails make all the trailing variances grow with the first k scores, and alike."""
    return 0 < k < p - 1


def _trailing(
    functions: Callable[[Block], Array], basis: Array, count: int, block: Block
) -> Iterator[Product]:
    a, g = functions(block), block.x @ basis
    for k in range(count):
        yield Product(a, g[:, k:], "traceless" if _drops_trace(k, len(basis)) else "square")
