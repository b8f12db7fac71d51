"""The tests of the inverse regression estimator.

Each statistic is Cook and Ni's. Theirs reject too often unless there are very many samples, since
the weights are estimated from the same rows, under the alternative. Each test's `scale` takes its
statistic to one whose weights are estimated under the null hypothesis, which keeps the level.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from sdrx.plugin import Array, ChiSquare, InputError, complement
from sdrx_plugins.inverse.ire_discrepancy import Discrepancy
from sdrx_plugins.inverse.ire_means import Means

_ASSUMES = "predictors whose means are linear in the true scores"


def dimension_tests(means: Means, count: int, reweight: bool) -> list[ChiSquare]:
    """That the dimension is 0, 1, ..., count - 1."""
    _check(means)
    h, p = means.shape
    values = [means.discrepancies([np.empty((p, 0))])[0].at_zero]
    values += [fit.value for fit in means.minima(range(1, count), reweight)]
    return [_test(means, value, value, (p - d) * (h - d)) for d, value in enumerate(values)]


def marginal_tests(means: Means, spans: Sequence[Array]) -> list[ChiSquare]:
    """For each span, that the slice means have no part in it."""
    _check(means)
    others: list[Array | None] = [complement(span) for span in spans]
    found = means.discrepancies([None] * len(spans) + others, [*spans, *spans])
    return [
        _test(means, free.at_zero, null.at_zero, free.target.size)
        for free, null in zip(found[: len(spans)], found[len(spans) :], strict=True)
    ]


def conditional_tests(
    means: Means, spans: Sequence[Array], d: int, reweight: bool
) -> list[ChiSquare]:
    """For each span, that the d directions are orthogonal to it. Each takes a pass."""
    _check(means)
    most = min(means.shape[0], means.problem.p - max(span.shape[1] for span in spans))
    if d > most:
        raise InputError(
            f"n_components must be at most {most} here, not {d}: the slices, and the predictors "
            "outside each group, allow no more. Lower it, or leave it out."
        )
    (fit,) = means.minima([d], reweight)
    (free,), tests = means.discrepancies([fit.point]), []
    for span in spans:
        others = complement(span)
        rise, basis = _rise(free, fit.point, others)
        (null,) = means.discrepancies([basis])
        tests.append(_test(means, rise, _rise(null, fit.point, others)[0], d * span.shape[1]))
    return tests


def _rise(discrepancy: Discrepancy, start: Array, space: Array) -> tuple[float, Array]:
    """How much the minimum rises when the basis must lie in a space, and that basis."""
    constant, rest = discrepancy.within(space)
    found = rest.minimum(rest.leading(start.shape[1]))
    return max(constant + found.value - discrepancy.minimum(start).value, 0.0), space @ found.point


def _check(means: Means) -> None:
    if means.shortage:
        raise InputError(
            f"The tests of ire do not hold: {means.shortage}. Use fewer slices, or sir."
        )


def _test(means: Means, value: float, under_null: float, df: int) -> ChiSquare:
    """From a discrepancy, and the same with the residuals that the null hypothesis leaves."""
    # Under the null their mean is zero too. Not subtracting it changes a discrepancy just so.
    calibrated = under_null / (1 + under_null)
    scale = value / calibrated if min(value, calibrated) > 0 else 1.0
    return ChiSquare(means.problem.n * value, df, _ASSUMES, scale)
