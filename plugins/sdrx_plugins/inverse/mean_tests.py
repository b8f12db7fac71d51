"""Tests for the methods that regress whitened x on functions of y."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from sdrx.plugin import Array, Block, ChiSquare, Problem, Product, Theory, eigen, weighted_tests

_LINEAR = "predictors whose means are linear in the true scores, as elliptical ones are"
# How many draws show what a weak direction adds to a test's statistic.
_DRAWS = 400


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
        coordinates=lambda problem, spans: coordinate_tests(problem, regression(problem), spans),
        coordinates_given=lambda problem, spans, d: _given(problem, regression(problem), spans, d),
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


def coordinate_tests(
    problem: Problem, regression: Regression, spans: Sequence[Array]
) -> list[ChiSquare]:
    """For each span, the test that it adds nothing to the regression."""
    statistics = [problem.n * ((span.T @ regression.cross) ** 2).sum() for span in spans]
    every = [np.eye(regression.cross.shape[1])] * len(spans)
    return _on_residuals(problem, regression, spans, every, statistics)


def _given(
    problem: Problem, regression: Regression, spans: Sequence[Array], d: int
) -> list[ChiSquare]:
    """n times what the d leading eigenvalues lose without each span (Cook 2004)."""
    cross, statistics, leading, spectra = regression.cross, [], [], []
    whole = (np.linalg.svdvals(cross)[:d] ** 2).sum()
    for span in spans:
        rest = cross - span @ (span.T @ cross)
        values, axes = eigen(rest.T @ rest)
        statistics.append(problem.n * (whole - values[:d].sum()))
        leading.append(axes[:, :d])
        spectra.append(values)
    tests = _on_residuals(problem, regression, spans, leading, statistics)
    return [
        _allowing_for_weak(test, problem.n, values, span.shape[1], d)
        for test, values, span in zip(tests, spectra, spans, strict=True)
    ]


def _allowing_for_weak(test: ChiSquare, n: float, values: Array, size: int, d: int) -> ChiSquare:
    """The test with the mean and variance that it has given the eigenvalues without the span.

    Theory takes the d directions as clear. A weak one turns towards whatever noise the span holds,
    and so gains more from it. Draws of that noise show how much more (after Moreira 2003).
    """
    noise = np.random.default_rng(0).standard_normal((_DRAWS, size, len(values)))
    noise *= np.sqrt(np.maximum(1 - values, 1e-12))
    spectra = np.linalg.eigvalsh(np.diag(n * values) + noise.transpose(0, 2, 1) @ noise)
    gain = spectra[:, -d:].sum(axis=1) - n * values[:d].sum()
    if_clear = (noise[..., :d] ** 2).sum(axis=(1, 2))
    mean, variance = gain.mean() / if_clear.mean(), gain.var() / if_clear.var()
    return replace(test, df=test.df * mean**2 / variance, scale=test.scale * variance / mean)


def _on_residuals(
    problem: Problem,
    regression: Regression,
    spans: Sequence[Array],
    axes: Sequence[Array],
    statistics: Sequence[float],
) -> list[ChiSquare]:
    """The tests of each span against some axes among the functions of y."""
    products = functools.partial(_residuals, regression, spans, axes)
    # Residuals are smaller than the errors, by the share of the sample that the fit uses up.
    used_up = problem.n / (problem.n - problem.p)
    tests = weighted_tests(problem, statistics, products, _LINEAR)
    return [replace(test, scale=test.scale * used_up) for test in tests]


def _residuals(
    regression: Regression, spans: Sequence[Array], axes: Sequence[Array], block: Block
) -> Iterator[Product]:
    """Residuals of the fit without each span, which keep the level even for a rare category."""
    residual = regression.functions(block) - block.x @ regression.cross
    for span, own in zip(spans, axes, strict=True):
        g = block.x @ span
        yield Product((residual + g @ (span.T @ regression.cross)) @ own, g)
