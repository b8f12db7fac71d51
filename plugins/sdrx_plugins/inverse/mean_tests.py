"""Tests for the methods that regress whitened x on functions of y."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from sdrx.plugin import Array, Block, ChiSquare, Problem, Product, Theory, weighted_tests

_LINEAR = "predictors whose means are linear in the true scores, as elliptical ones are"


@dataclass(frozen=True, kw_only=True)
class Regression:
    """Centred, uncorrelated functions of y with unit variance, and their covariance with x."""

    functions: Callable[[Block], Array]
    #: (p, functions)
    cross: Array


def mean_theory(regression: Callable[[Problem], Regression]) -> Theory:
    """The general tests of dimension (Bura and Cook 2001) and of coordinates (Cook 2004)."""
    return Theory(
        weighted_chi2=lambda problem, count: _dimensions(problem, regression(problem), count),
        coordinates=lambda problem, spans: _coordinates(problem, regression(problem), spans),
    )


def rank_tests(problem: Problem, values: Array, functions: int, count: int) -> list[ChiSquare]:
    """n times the sum of the trailing values, on (p - k)(functions - k) degrees of freedom."""
    return [
        ChiSquare(problem.n * values[k:].sum(), (problem.p - k) * (functions - k))
        for k in range(count)
    ]


def _dimensions(problem: Problem, regression: Regression, count: int) -> list[ChiSquare]:
    left, singular, right = np.linalg.svd(regression.cross)
    statistics = [problem.n * (singular[k:] ** 2).sum() for k in range(count)]
    products = functools.partial(_trailing, regression.functions, left, right.T, count)
    return weighted_tests(problem, statistics, products, _LINEAR)


def _trailing(
    functions: Callable[[Block], Array], left: Array, right: Array, count: int, block: Block
) -> Iterator[Product]:
    a, g = functions(block) @ right, block.x @ left
    return (Product(a[:, k:], g[:, k:]) for k in range(count))


def _coordinates(
    problem: Problem, regression: Regression, spans: Sequence[Array]
) -> list[ChiSquare]:
    statistics = [problem.n * ((span.T @ regression.cross) ** 2).sum() for span in spans]
    products = functools.partial(_residuals, regression, spans)
    return weighted_tests(problem, statistics, products, _LINEAR)


def _residuals(regression: Regression, spans: Sequence[Array], block: Block) -> Iterator[Product]:
    """Residuals of the fit without each span, which keep the level even for a rare category."""
    residual = regression.functions(block) - block.x @ regression.cross
    for span in spans:
        g = block.x @ span
        yield Product(residual + g @ (span.T @ regression.cross), g)
