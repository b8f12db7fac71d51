"""Chooses how many components a linear predictor keeps, from the moments of each fold."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from sdrx.plugin import Array, Folds, Joint, Problem, diagonal

# Errors within this share of the best count as equal, and the fewest components win.
_TIE = 1e-4
# Folds whose moments have up to so many numbers are worked on together.
_SMALL = 2**13


def cross_validated(
    problem: Problem, most: int, components: Callable[[Joint, int], Array]
) -> tuple[Array, dict[str, Any]]:
    """The count with the least held-out error, and the errors for `details`.

    `components` gives up to so many directions, whose scores are uncorrelated on the training rows.
    It takes leading axes, and has zeros for directions that do not exist.
    """
    splits = problem.moments(Folds())
    if not splits:
        return np.array(1), {"cv_error": ("n_components", np.zeros(most))}
    variance: Any = sum(test.fraction * diagonal(test.yy) for _, test in splits)
    # Each response counts alike, whatever its units, or as the user weighs it.
    counted = problem.response.weight if not problem.response.n_classes else 1.0
    weight = counted / np.where(variance > 0, variance, np.inf)
    weight /= np.sum((variance > 0) * counted, axis=-1, keepdims=True)
    changes = np.zeros((*weight.shape[:-1], most))
    for train, test in _together(splits):
        basis = components(train, most)
        spread = np.vecdot(basis.mT, basis.mT @ train.xx)
        slopes = basis.mT @ train.xy / np.where(spread > 0, spread, np.inf)[..., None]
        weighted = slopes * weight[..., None, :]
        gains = 2 * np.vecdot(weighted, basis.mT @ test.xy)
        # Each pair of components counts twice, when the later one joins.
        size = basis.shape[-1]
        overlap = (basis.mT @ test.xx @ basis) * (2 * np.tri(size) - np.eye(size))
        own = np.vecdot(overlap @ slopes, weighted) - gains
        changes[..., : own.shape[-1]] += np.tensordot(test.fraction, own, np.ndim(test.fraction))
    errors = 1 + np.cumsum(changes, axis=-1)
    least = errors.min(axis=-1, keepdims=True)
    count = np.argmax(errors <= least + _TIE * np.abs(least) + 1e-12, axis=-1) + 1
    return np.asarray(count), {"cv_error": ("n_components", errors)}


def first_few(count: Array | int) -> Array:
    """A mask of the components that each fit keeps, as long as the greatest count."""
    return np.asarray(np.arange(np.max(count)) < np.asarray(count)[..., None])


def _together(splits: Sequence[tuple[Joint, Joint]]) -> Iterator[tuple[Joint, Joint]]:
    """The folds along a first axis if they are small, and otherwise each in turn."""
    features, responses = splits[0][0].xy.shape[-2:]
    if features * (features + responses) > _SMALL:
        yield from splits
        return
    train, test = (
        Joint(
            fraction=np.array([fold.fraction for fold in side]),  # type: ignore[arg-type]
            xx=np.array([fold.xx for fold in side]),
            xy=np.array([fold.xy for fold in side]),
            yy=np.empty(0),
        )
        for side in zip(*splits, strict=True)
    )
    yield train, test
