"""How far a sample lies from the training data: within the scores (T^2), and off them (Q).

The cube root of such a sum of squares is close to normal (Wilson and Hilferty 1931). So what is
usual is a column for each: the mean and the deviation of that root, and the rows behind them.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from scipy.special import stdtrit

from sdrx.numerics import Array


def usual_of_rows(values: Array, share: Array, n: float) -> Array:
    """What is usual, from both distances of some rows that are worth n independent ones."""
    roots = np.cbrt(values)
    mean = share @ roots
    return np.array([mean, np.sqrt(share @ (roots - mean) ** 2), [n, n]])


def usual_if_normal(components: int, trace: float, square_trace: float, n: float) -> Array:
    """The same for normal data, from the traces of the residual covariance and of its square."""
    trace = max(trace, 1e-150)
    spread = 2 / 9 * np.array([1 / components, min(max(square_trace, 0) / trace**2, 1)])
    size = np.cbrt([components, trace])
    return np.array([size * (1 - spread), size * spread**0.5, [n, n]])


def limits(usual: Array, level: float) -> Array:
    """The values that T^2 and Q each stay under with this probability."""
    mean, deviation, n = usual[0], usual[1], np.maximum(usual[2], 3)
    deviations = stdtrit(n - 1, level) * np.sqrt((n + 1) / (n - 1))
    return np.asarray(np.maximum(mean + deviations * deviation, 0) ** 3)


def left_out(x: Array, scores: Array, new_scores: Array, share: Array) -> Array:
    """(rows, 2): about the T^2 and Q that each centred row would have had if it were new.

    `new_scores` are its scores without its own part in the directions. Its part in the patterns
    and the mean is taken out as in any least squares.
    """
    weighted = scores.T * share
    precision = _inverse(weighted @ scores)
    patterns, along = precision @ (weighted @ x), scores @ precision
    spare = np.maximum(1 - share * (1 + _dots(along, scores)), 1e-3)
    growth = 1 + share * (1 + _dots(along, new_scores)) / spare
    residuals = (x - scores @ patterns) * growth[:, None]
    if new_scores is not scores:
        residuals += (scores - new_scores) @ patterns
    t2 = _dots(new_scores @ precision, new_scores)
    return np.column_stack([t2 * (1 + share * (2 + t2 / spare)), _dots(residuals, residuals)])


def left_out_by_folds(
    x: Array, scores: Array, wide: bool, share: Array, folds: Sequence[tuple[Array, Array]]
) -> Array:
    """As `left_out`, for rows that depend on each other, from masks of training and held-out rows.

    If `wide`, x holds principal scores, and a fold keeps the directions that it spans.
    """
    found = np.zeros((len(x), 2))
    for training, held_out in folds:
        own = share[training] / share[training].sum()
        z, s = x - own @ x[training], scores - own @ scores[training]
        precision = _inverse((s[training].T * own) @ s[training])
        patterns, new = precision @ ((s[training].T * own) @ z[training]), s[held_out]
        if wide:
            gram = z[training] @ z[training].T
            gram[np.diag_indices_from(gram)] += 1e-10 * gram.trace()
            new = z[held_out] @ (z[training].T @ np.linalg.solve(gram, s[training]))
        residuals = z[held_out] - new @ patterns
        found[held_out] = np.transpose(
            [(new @ precision * new).sum(axis=1), (residuals**2).sum(axis=1)]
        )
    return found


def without_own_part(principal: Array, scores: Array, share: Array) -> Array:
    """Each row's scores, less what comes from the direction that only that row spans."""
    values, root = share @ principal**2, np.sqrt(share)[:, None]
    dual = principal * root / values
    alone = share * (1 + principal**2 @ (1 / values)) > 1 - 1e-6
    weights = dual.T @ (root * scores)
    own = dual @ weights / np.einsum("ij,ij->i", dual, dual)[:, None] / root
    return np.asarray(scores - own * alone[:, None])


def _inverse(covariance: Array) -> Array:
    """Scores may be dependent on a few rows, or all 0."""
    return np.linalg.inv(covariance + np.diag(1e-12 * covariance.diagonal() + 1e-100))


def _dots(a: Array, b: Array) -> Array:
    return np.asarray(np.einsum("ij,ij->i", a, b))
