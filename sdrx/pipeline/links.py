"""Links: regressions of y on the scores, so that any reduction can predict.

The scores are centred on all the rows of the fit, but a link learns only from those that have a y.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from sdrx import engine
from sdrx.data.scan import Sums
from sdrx.data.table import Block, Table
from sdrx.numerics import Array
from sdrx.numerics.hashing import uniform
from sdrx.numerics.linalg import inverse_root
from sdrx.numerics.logistic import classify
from sdrx.numerics.smoothing import MOST_LANDMARKS, PILOT_ROWS, Rows, smooth_rows
from sdrx.pipeline.space import response_need
from sdrx.plugin import Affine, Predictor, Problem, Responses, Slices, Softmax

#: The smooth link's few hundred coefficients are settled by about this many rows.
FITTED_ROWS = 2**17
# However many classes there are, the pilot holds about this many rows of each that has them.
_CLASS_ROWS = 32


def linear_link(scores: Problem) -> Predictor:
    """Least squares for numbers, and linear discriminant analysis for classes."""
    sums = _labelled_sums(scores)
    covariance = scores.frame.covariance(sums.covariance)
    if not scores.response.n_classes:
        y, root, p = scores.moments(Responses()), inverse_root(covariance), len(sums.features)
        slopes, everyone = root @ (root.T @ y.cross), scores.survey.passes[0].total
        centre = scores.frame.rows(sums.total.mean()[:p] - everyone.mean()[:p])
        return Predictor((Affine(slopes, y.mean - centre @ slopes),))
    classes = scores.moments(Slices())
    centre = classes.fraction @ classes.mean
    means = (classes.mean - centre).T
    # The small excess keeps the covariance within classes positive when they separate fully.
    root = inverse_root((1 + 1e-6) * covariance - means * classes.fraction @ means.T)
    slopes = root @ (root.T @ means)
    matrix = np.zeros((scores.p, scores.response.n_classes))
    bias = np.full(scores.response.n_classes, -np.inf)
    matrix[:, classes.number] = slopes
    midpoints = centre[:, None] + means / 2
    bias[classes.number] = np.log(classes.fraction) - (midpoints * slopes).sum(axis=0)
    return Predictor((Affine(matrix, bias), Softmax()))


def smooth_link(scores: Problem) -> Predictor:
    """A linear trend plus Gaussian bumps: for the mean of numbers, or the logits of classes."""
    sums, classes = _labelled_sums(scores), scores.response.n_classes
    counts = np.array([sums.rows])
    if classes:
        table = scores.survey.rows.without_x().with_unlabelled(False)
        counts = table.reduce(functools.partial(_class_counts, classes))
    drawn, overall = _shares(counts, PILOT_ROWS), min(1.0, FITTED_ROWS / sums.rows)
    fitted = np.maximum(_shares(counts, FITTED_ROWS), overall)
    width, outputs = MOST_LANDMARKS + scores.p, scores.response.size
    engine.check_memory(
        4 * classes * width**2 + 6 * (drawn @ counts) * (width + classes + outputs),
        f"A smooth link from {scores.p} components to {classes or outputs} outputs",
        'Pass link="linear", or use fewer classes or components.',
    )
    block = Block.joined(scores.reduce(functools.partial(_draw, fitted, scores.seed)))
    block = block[np.argsort(block.row)]
    (pilot,) = _draw(drawn, scores.seed, block)
    # Rare classes are drawn more fully, so their rows count for less.
    table = Table.of_block(replace(block, weight=block.w * (overall / _share_of(fitted, block))))

    def reduce(function: Callable[[Array, Array, Array], Any]) -> Any:
        return table.reduce(functools.partial(_on_arrays, function), 2**16)

    rows = Rows(pilot.x, pilot.y, pilot.w, reduce, sums.n * overall, len(pilot) == sums.rows)
    if classes:
        return Predictor(classify(rows, drawn, float(sums.total.weight[0]) * overall))
    return Predictor(smooth_rows(rows))


LINKS = {"linear": linear_link, "smooth": smooth_link}


def _labelled_sums(scores: Problem) -> Sums:
    return scores.survey.find(response_need(scores.response))


def _on_arrays(function: Callable[[Array, Array, Array], Any], block: Block) -> Any:
    return function(block.x, block.y, block.w)


def _class_counts(classes: int, block: Block) -> Array:
    return np.bincount(block.y[:, 0].astype(np.intp), minlength=classes)


def _shares(counts: Array, rows: int) -> Array:
    """The share of each class to draw, for about so many rows spread evenly among the classes."""
    quota = rows if counts.sum() <= rows else max(rows / len(counts), _CLASS_ROWS)
    return np.asarray(np.minimum(quota / np.maximum(counts, 1), counts > 0))


def _share_of(shares: Array, block: Block) -> Array:
    return shares[block.y[:, 0].astype(np.intp)] if len(shares) > 1 else shares


def _draw(shares: Array, seed: int, block: Block) -> list[Block]:
    """A share of the labelled rows of each class, or one share of all, drawn by row number."""
    block = block[~np.isnan(block.y).any(axis=1)]
    return [block[uniform(block.row, seed) < _share_of(shares, block)]]
