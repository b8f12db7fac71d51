"""General contour regression, on a bounded sample of rows and of their pairs."""

from __future__ import annotations

from typing import Any

import numpy as np

from sdrx.plugin import Array, Block, InputError, Problem, Refined

#: The most rows that are used.
ROWS = 2000
#: The most distances from a row to a pair's line. Up to 812 rows, this allows every pair.
DISTANCES = 2**28


def general_contours(problem: Problem, fraction: float) -> tuple[Array, dict[str, Any], str]:
    """2S - K, with S the covariance of the rows used; the details; and a note for the summary."""
    rows = Refined.rows_of(problem)[:ROWS]
    y = problem.standard_y()(rows.y)
    first, second, variance = _tubes(rows, y - np.median(y, axis=0))
    weight = rows.w[first] * rows.w[second]
    order = np.argsort(variance)
    cumulative = np.cumsum(weight[order])
    # A few rows have too few pairs for a fixed share of them to span the space.
    share = min(max(fraction, 2 / max(problem.n - 1, 1)), 0.5)
    limit = variance[order[np.searchsorted(cumulative, share * cumulative[-1] * (1 - 1e-12))]]
    kept = variance <= limit * (1 + 1e-7)
    steps = (rows.x[first[kept]] - rows.x[second[kept]]) * np.sqrt(weight[kept])[:, None]
    covariance = np.atleast_2d(np.cov(rows.x.T, aweights=rows.w, bias=True))
    kept_share = float(weight[kept].sum() / cumulative[-1])
    details = {"rows_used": len(rows), "pairs_examined": len(first), "pair_fraction": kept_share}
    note = (
        f"Contours: the {kept_share:.1%} of {len(first)} pairs along which y varies least, among "
        f"{len(rows)} of the {problem.n_rows} rows."
    )
    return 2 * covariance - steps.T @ steps / weight[kept].sum(), details, note


def _tubes(rows: Block, y: Array) -> tuple[Array, Array, Array]:
    """Pairs of distinct points, and the variance of y within distance 1 of each one's line.

    The rows are in random order, and each is paired with the next few, going round.
    """
    m = len(rows)
    reach = min(m // 2, DISTANCES // m**2)
    powers = np.vstack([np.ones(m), np.einsum("ij,ij->i", y, y), y.T]) * rows.w
    norms = np.einsum("ij,ij->i", rows.x, rows.x)
    points, buffer = np.vstack([rows.x.T, np.ones(m)]), np.empty((reach, m))
    partners, variances = [], []
    for i, origin in enumerate(rows.x):
        # Rows that are half way round from each other would otherwise be paired twice.
        others = (i + 1 + np.arange(reach - (2 * reach == m and i >= reach))) % m
        squares = norms + norms[i] - 2 * (rows.x @ origin)
        others = others[squares[others] > 1e-12 * (1 + norms[i])]
        axes = (rows.x[others] - origin) / np.sqrt(squares[others])[:, None]
        along = np.matmul(np.c_[axes, -axes @ origin], points, out=buffer[: len(others)])
        inside = np.greater_equal(np.square(along, out=along), squares - 1 - 1e-9, out=along)
        partners.append(others)
        variances.append(_variance(inside @ powers.T))
    if not any(map(len, partners)):
        raise InputError(
            f"The {m} rows that general contour regression drew all have the same x. Use "
            'variant="simple", which reads every row.'
        )
    first = np.repeat(np.arange(m), [len(others) for others in partners])
    return first, np.concatenate(partners), np.concatenate(variances)


def _variance(sums: Array) -> Array:
    """From each tube's sums of 1, |y|^2 and y. What rounding leaves of a constant becomes 0."""
    means = sums[:, 1:] / sums[:, :1]
    variance = means[:, 0] - np.einsum("ij,ij->i", means[:, 1:], means[:, 1:])
    return np.where(variance > 1e-13 * means[:, 0], variance, 0)
