"""How far a sample lies from the training data: within the scores (T^2), and off them (Q).

The cube root of such a sum of squares is close to normal (Wilson and Hilferty 1931). So what is
usual is a column for each: the mean and the deviation of that root, and the rows behind them.
`usual_of_rows` and `left_out` take leading axes, which hold separate fits.
"""

from __future__ import annotations

import numpy as np
from scipy.special import stdtrit

from sdrx.numerics import Array
from sdrx.numerics.linalg import diagonal


def usual_of_rows(values: Array, share: Array, n: Array | float) -> Array:
    """What is usual, from the (2, rows) distances of rows that are worth n independent ones."""
    roots = np.cbrt(values)
    usual = np.empty((*values.shape[:-2], 3, 2))
    usual[..., 0, :] = roots @ share
    roots -= usual[..., 0, :, None]
    usual[..., 1, :] = np.sqrt(np.square(roots, out=roots) @ share)
    usual[..., 2, :] = np.asarray(n)[..., None]
    return usual


def allow_for_scaling(values: Array, share: Array, trace: Array | float, n: Array | float) -> None:
    """Raise Q in place, since a row also has a part in the deviations that it is divided by."""
    values[..., 1, :] *= np.asarray(1 + 2 * (values[..., 1, :] @ share) / trace / n)[..., None]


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
    """(2, rows): about the T^2 and Q that each centred row would have had if it were new.

    `new_scores` are its scores without its own part in the directions. Its part in the patterns
    and the mean is taken out as in any least squares.
    """
    x, own, new = x.mT, scores.mT, new_scores.mT
    weighted = own * share
    second = weighted @ scores
    precision = np.linalg.inv(with_ridge(second, second))
    patterns, along = (x @ weighted.mT) @ precision, precision @ own
    leverage = _dots(along, own)
    residuals = x - _times(patterns, own)
    if new_scores is scores:
        return as_if_new(np.stack([leverage, _dots(residuals, residuals)], axis=-2), share)
    spare = _spare(leverage, share)
    residuals *= (1 + share * (1 + _dots(along, new)) / spare)[..., None, :]
    residuals += patterns @ (own - new)
    t2, q = _dots(precision @ new, new), _dots(residuals, residuals)
    return np.stack([t2 * (1 + share * (2 + t2 / spare)), q], axis=-2)


def as_if_new(values: Array, share: Array) -> Array:
    """The (2, rows) distances of training rows, raised in place to those of `left_out`."""
    t2, q = values[..., 0, :], values[..., 1, :]
    spare = _spare(t2, share)
    t2 *= (1 + 2 * share) + share * t2 / spare
    q /= np.square(spare, out=spare)
    return values


def _spare(t2: Array, share: Array) -> Array:
    """One less each row's leverage."""
    spare = (1 - share) - share * t2
    return np.asarray(np.maximum(spare, 1e-3, out=spare))


def left_out_by_folds(
    x: Array, scores: Array, wide: bool, share: Array, training: Array, held_out: Array
) -> Array:
    """As `left_out`, for rows that depend on each other, from (folds, rows) masks of those.

    If `wide`, x holds principal scores, and a fold keeps the directions that it spans.
    """
    shares = training * share
    shares /= shares.sum(axis=1, keepdims=True)
    # One product gives every fold's moments of the scores, and another those with x.
    weighted = (shares[:, None] * scores.T).reshape(-1, len(x))
    x_mean, mean, shape = (
        (shares @ x)[:, None],
        (shares @ scores)[:, None],
        (len(shares), len(scores.T), -1),
    )
    second = (weighted @ scores).reshape(shape)
    precision = np.linalg.inv(with_ridge(second - mean.mT * mean, second))
    patterns = precision @ ((weighted @ x).reshape(shape) - mean.mT * x_mean)
    found = np.zeros((2, len(x)))
    for fold, (train, test) in enumerate(zip(training, held_out, strict=True)):
        centred, new = x[test] - x_mean[fold], scores[test] - mean[fold]
        if wide:
            z = x[train] - x_mean[fold]
            gram = z @ z.T
            gram[np.diag_indices_from(gram)] += 1e-10 * gram.trace()
            new = centred @ (z.T @ np.linalg.solve(gram, scores[train] - mean[fold]))
        residuals = centred - new @ patterns[fold]
        found[:, test] = _dots((new @ precision[fold]).T, new.T), _dots(residuals.T, residuals.T)
    return found


def without_own_part(principal: Array, scores: Array, share: Array) -> Array:
    """Each row's scores, less what comes from the direction that only that row spans."""
    values, root = share @ principal**2, np.sqrt(share)[:, None]
    dual = principal * root / values
    alone = share * (1 + principal**2 @ (1 / values)) > 1 - 1e-6
    weights = dual.T @ (root * scores)
    own = dual @ weights / np.einsum("ij,ij->i", dual, dual)[:, None] / root
    return np.asarray(scores - own * alone[:, None])


def with_ridge(covariance: Array, second: Array) -> Array:
    """Scores may be dependent on a few rows, or all 0. `second` has their moments about 0."""
    ridge = (1e-12 * diagonal(second) + 1e-100)[..., None] * np.eye(second.shape[-1])
    return np.asarray(covariance + ridge)


def _times(a: Array, b: Array) -> Array:
    """a @ b, which NumPy is slow at over a single term."""
    return np.asarray(a * b if a.shape[-1] == 1 else a @ b)


def _dots(a: Array, b: Array) -> Array:
    return np.asarray(np.einsum("...ij,...ij->...j", a, b))
