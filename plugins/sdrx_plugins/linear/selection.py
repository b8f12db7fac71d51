"""Chooses how many components a linear predictor keeps, from the moments of each fold."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from sdrx.plugin import Array, Folds, Joint, Problem

# Errors within this share of the best count as equal, and the fewest components win.
_TIE = 1e-4


def cross_validated(
    problem: Problem, most: int, components: Callable[[Joint, int], Array]
) -> tuple[int, dict[str, Any]]:
    """The count with the least held-out error, and the errors for `details`.

    `components` gives up to so many directions, whose scores are uncorrelated on the training rows.
    """
    errors = np.zeros(most)
    splits = problem.moments(Folds())
    variance = sum(test.fraction * test.yy.diagonal() for _, test in splits)
    # Each response counts alike, whatever its units, or as the user weighs it.
    weight = np.divide(
        1, variance, out=np.zeros(np.shape(variance)), where=np.asarray(variance) > 0
    )
    counted = problem.response.weight if not problem.response.n_classes else 1.0
    weight, total = weight * counted, np.sum((weight > 0) * counted)
    for train, test in splits:
        basis = components(train, most)
        spread = np.einsum("ij,ij->j", basis, train.xx @ basis)
        slopes = basis.T @ train.xy / spread[:, None]
        gains = 2 * (slopes * (basis.T @ test.xy)) @ weight
        overlap = (basis.T @ test.xx @ basis) * ((slopes * weight) @ slopes.T)
        changes = 2 * np.tril(overlap).sum(axis=1) - overlap.diagonal() - gains
        path = test.yy.diagonal() @ weight + np.cumsum(np.pad(changes, (0, most - len(changes))))
        errors += test.fraction * path / total
    count = int(np.argmax(errors <= errors.min() + _TIE * abs(errors.min()) + 1e-12)) + 1
    return count, {"cv_error": ("n_components", errors)}
