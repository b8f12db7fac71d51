"""Links: regressions of y on the scores, so that any reduction can predict.

The scores are centred on all the rows of the fit, but a link learns only from those that have a y.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from scipy.linalg import block_diag

from sdrx import engine
from sdrx.data.response_components import ResponseComponents
from sdrx.data.rows import Block
from sdrx.data.scan import GIVEN
from sdrx.data.statistics import Statistics
from sdrx.data.table import Table, required
from sdrx.numerics import Array
from sdrx.numerics.hashing import uniform
from sdrx.numerics.linalg import independent_columns, inverse_root
from sdrx.numerics.logistic import classify
from sdrx.numerics.smoothing import MOST_LANDMARKS, PILOT_ROWS, Pilot, smooth_rows
from sdrx.numerics.stages import joined
from sdrx.pipeline.solve import Fit, check_response
from sdrx.plugin import Affine, Chain, Predictor, Problem, Responses, Slices, Softmax
from sdrx.plugin.needs import response_cross, response_need

#: The smooth link's few hundred coefficients are settled by about this many rows.
FITTED_ROWS = 2**17
# However many classes there are, the pilot holds about this many rows of each that has them.
_CLASS_ROWS = 32
# Of many responses, the smooth link fits so many leading components.
_SMOOTHED_COMPONENTS = 32


def with_link(fit: Fit) -> Fit:
    """The fit with the link that was asked for, or else the method's own way to predict."""
    if fit.estimate.selected is not None and not fit.estimate.selected.any():
        return _without_features(fit)
    link, side = fit.options.link, fit.problem.labels.given
    if link is None and fit.predictor is not None:
        if side is None:
            return replace(fit, link="own")
        # A method's own predictor takes only the scores.
        link = "smooth"
    link = link or ("linear" if fit.method.traits.predicts else None)
    if link is None or not fit.problem.response.size:
        return fit
    check_response(fit.problem)
    regress = linear_link if link == "linear" else smooth_link
    if link == "smooth" and fit.problem.response.many:
        leading = fit.scores.response.components(_SMOOTHED_COMPONENTS, fit.scores.standardized)
        fit = replace(fit, notes=(*fit.notes, f"The smooth link predicts {leading}."))
    if side is None:
        return replace(fit, predictor=regress(fit.scores), link=link)
    # The link's inputs are the scores, and independent combinations of the side variables.
    statistics, d = fit.scores.statistics, fit.scores.p
    span = statistics.span(GIVEN)
    matrix = block_diag(np.eye(d), independent_columns(statistics.joint_covariance[span, span]))
    centre = np.append(np.zeros(d), statistics.total.mean()[span])
    predictor = regress(fit.scores.beside_given(matrix)).after(Affine(matrix, -centre @ matrix))
    return replace(fit, predictor=predictor, link=link)


def _without_features(fit: Fit) -> Fit:
    """Scores of 0, and if it is to predict, the mean or the base rates."""
    scores, classes, d = fit.scores, fit.problem.response.n_classes, fit.scores.p
    flat = replace(fit, weights=np.zeros((len(fit.weights), d)), embedding=(), feature_weights=None)
    if not fit.options.predicts(fit.method):
        return flat
    d += 0 if fit.problem.labels.given is None else fit.problem.labels.given.size
    if classes:
        with np.errstate(divide="ignore"):
            chain: Chain = (Affine(np.zeros((d, classes)), np.log(base_rates(scores))), Softmax())
    else:
        mean = scores.moments(Responses()).mean
        chain = (Affine(np.zeros((d, len(mean))), mean),)
    return replace(flat, predictor=Predictor(chain), link="linear")


def base_rates(problem: Problem) -> Array:
    """Each class's share of the weight."""
    classes, rates = problem.moments(Slices()), np.zeros(problem.response.n_classes)
    rates[classes.number] = classes.fraction
    return rates


def linear_link(scores: Problem) -> Predictor:
    """Least squares for numbers, and linear discriminant analysis for classes."""
    labelled = labelled_statistics(scores)
    covariance = scores.projection.covariance(labelled.covariance)
    if not scores.response.n_classes:
        y, slopes = scores.moments(Responses()), linear_slopes(scores)
        centre = scores.projection.working(labelled.mean - scores.statistics.mean)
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


def linear_slopes(scores: Problem) -> Array:
    """(scores, responses): the least squares coefficients of a numeric y."""
    labelled = labelled_statistics(scores)
    root = inverse_root(scores.projection.covariance(labelled.covariance))
    return np.asarray(root @ (root.T @ response_cross(labelled, scores.projection)))


def smooth_link(scores: Problem) -> Predictor:
    """A linear trend plus Gaussian bumps: for the mean of numbers, or the logits of classes."""
    labelled, classes = labelled_statistics(scores), scores.response.n_classes
    counts = np.array([labelled.n_samples])
    if classes:
        table = required(scores.table).without_x().with_unlabelled(False)
        counts = table.reduce(functools.partial(_class_counts, classes))
    drawn, overall = _shares(counts, PILOT_ROWS), min(1.0, FITTED_ROWS / labelled.n_samples)
    fitted = np.maximum(_shares(counts, FITTED_ROWS), overall)
    width, outputs, leading = MOST_LANDMARKS + scores.p, scores.response.size, None
    if scores.response.many:
        leading = scores.response.components(_SMOOTHED_COMPONENTS, scores.standardized)
        outputs = len(leading.share)
    engine.check_memory(
        4 * classes * width**2 + 6 * (drawn @ counts) * (width + classes + outputs),
        f"A smooth link from {scores.p} components to {classes or outputs} outputs",
        'Pass link="linear", or use fewer classes or components.',
    )
    block = Block.joined(
        scores.reduce(functools.partial(_draw, fitted, scores.seed, leading=leading))
    )
    block = block[np.argsort(block.row)]
    (pilot,) = _draw(drawn, scores.seed, block)
    # Rare classes are drawn more fully, so their rows count for less.
    table = Table.of_block(replace(block, weight=block.w * (overall / _share_of(fitted, block))))

    def reduce(function: Callable[[Array, Array, Array], Any]) -> Any:
        return table.reduce(functools.partial(_on_arrays, function), 2**16)

    rows = Pilot(
        scores=pilot.x,
        targets=pilot.y,
        weights=pilot.w,
        reduce=reduce,
        n=labelled.n * overall * scores.usual_n / scores.statistics.n,
        complete=len(pilot) == labelled.n_samples,
    )
    if classes:
        return Predictor(classify(rows, drawn, labelled.weight * overall))
    return Predictor(joined(smooth_rows(rows), () if leading is None else (leading.back,)))


def labelled_statistics(scores: Problem) -> Statistics:
    """Those of the rows that have a y."""
    return scores.statistics_with(response_need(scores.response))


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


def _draw(
    shares: Array, seed: int, block: Block, leading: ResponseComponents | None = None
) -> list[Block]:
    """A share of the labelled rows of each class, or one share of all, drawn by row number."""
    block = block.labelled()
    block = block if leading is None else replace(block, y=leading.scores(block))
    return [block[uniform(block.row, seed) < _share_of(shares, block)]]
