"""Links: regressions of y on the scores, so that any reduction can predict."""

from __future__ import annotations

import numpy as np

from sdrx.numerics.linalg import solve_covariance
from sdrx.plugin import Affine, Predictor, Problem, Responses, Slices, Softmax


def linear_link(scores: Problem) -> Predictor:
    """Least squares for numbers, and linear discriminant analysis for classes."""
    if not scores.response.n_classes:
        y = scores.moments(Responses())
        return Predictor((Affine(solve_covariance(scores.covariance, y.cross), y.mean),))
    classes = scores.moments(Slices())
    # The small excess keeps the covariance within classes positive when they separate fully.
    within = (1 + 1e-6) * scores.covariance - classes.factor @ classes.factor.T
    slopes = solve_covariance(within, classes.mean.T)
    matrix = np.zeros((scores.p, scores.response.n_classes))
    bias = np.full(scores.response.n_classes, -np.inf)
    matrix[:, classes.number] = slopes
    bias[classes.number] = np.log(classes.fraction) - (classes.mean.T * slopes).sum(axis=0) / 2
    return Predictor((Affine(matrix, bias), Softmax()))


LINKS = {"linear": linear_link}
