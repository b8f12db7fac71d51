"""Tests that y is related to x at all. They fit no method, and hold for any shape of data."""

from __future__ import annotations

import functools
import itertools
import math
from dataclasses import replace

import numpy as np

from sdrx import engine
from sdrx.data.blocks import INDEPENDENT, Blocks
from sdrx.data.table import required
from sdrx.errors import quiet
from sdrx.numerics import Array
from sdrx.numerics.linalg import eigen, inverse_root
from sdrx.pipeline.options import Options
from sdrx.pipeline.wide import exact
from sdrx.plugin import Problem, Slices
from sdrx.plugin.needs import RESPONSES
from sdrx.tuning.choice import HARMLESS_INFLATION, crowded
from sdrx.tuning.refits import Sample, settled_labels
from sdrx.tuning.targets import targets_of

#: About the most rows that are shuffled, and how often.
SHUFFLED_ROWS, DRAWS = 4000, 999
#: Fewer blocks, or steps of a series, than these have too few orders for a p-value below 0.01.
FEWEST_BLOCKS, _FEWEST_STEPS = 5, 50
# Curvature is sought among at most so many principal components.
_CURVED = 40
# Shuffled copies of the targets are taken together until they hold about so many values.
_BATCH_VALUES = 2**20


def trend_p_value(problem: Problem) -> float:
    """The p-value of a linear trend of y in x. No seed moves it."""
    tall = problem.projection.principal is None and not crowded(problem)
    blocks = _binding(problem)
    few_orders = blocks.kind == "groups" and blocks.count < FEWEST_BLOCKS
    if problem.table is None or (tall and (problem.n_rows > SHUFFLED_ROWS or few_orders)):
        return _by_moments(problem)
    return shuffled_p_value(
        rows_to_shuffle(problem), spread=False, curvature=False, draws=DRAWS, seed=0
    )


def rows_to_shuffle(problem: Problem) -> Sample:
    """One pass: rows that have a y, in columns that were chosen without looking at it."""
    projection = problem.projection
    if projection.principal is None or projection.exact:
        return Sample.of(problem, SHUFFLED_ROWS, spaced=True).labelled()
    # The randomised route keeps few components, and some of them were fitted to y.
    row = projection.principal.row
    table = required(projection.table).only(row[:: math.ceil(len(row) / SHUFFLED_ROWS)])
    options = Options(missing="drop_features")
    with quiet():
        _, (own,) = exact(settled_labels(problem), table, options, [projection.standardized])
    assert own.principal is not None
    share = len(own.principal) / len(row)
    return Sample(problem=problem, block=own.principal, share=share).labelled()


def shuffled_p_value(
    rows: Sample, *, spread: bool, curvature: bool, draws: int, seed: int
) -> float:
    """How often y, shuffled by blocks, goes with x as well as it does in its own order.

    Each view pairs some columns made from x with some functions of y, and measures the sum of their
    squared covariances. The statistic is the view that stands out most from its own shuffles, so
    that looking in several ways costs no false alarms.
    """
    root, blocks = np.sqrt(rows.block.share)[:, None], _binding(rows.problem)
    in_x = _views_of_x(rows, root, curvature)
    shuffles = blocks.shuffles(rows.block.row, np.random.default_rng(seed))
    if rows.problem.response.by_class:
        number = np.unique(rows.block.y[:, 0], return_inverse=True)[1]
        measure = functools.partial(_sums_of_class_squares, in_x, number, root[:, 0])
        step = max(1, _BATCH_VALUES // len(rows))
    else:
        in_y = [targets_of(rows, mean_only=True) * root]
        if spread and not rows.problem.response.n_classes:
            in_y.append(targets_of(rows, mean_only=False) * root)
        measure = functools.partial(_sums_of_squares, in_x, in_y)
        step = max(1, _BATCH_VALUES // sum(targets.size for targets in in_y))
    found = [measure(np.arange(len(rows))[None])]
    for start in engine.iterations(range(0, draws, step), "shuffle"):
        found.append(measure(np.array(list(itertools.islice(shuffles, min(step, draws - start))))))
    # Cube roots are about normal, and so compare fairly between views of few and many columns.
    sizes = np.cbrt(np.hstack(found))
    deviation = np.maximum(sizes.std(axis=1, keepdims=True), 1e-6 * sizes.max() + 1e-300)
    standing = ((sizes - sizes.mean(axis=1, keepdims=True)) / deviation).max(axis=0)
    return float(np.mean(standing >= standing[0] - 1e-6))


def _binding(problem: Problem) -> Blocks:
    """The blocks to shuffle. Where they give few orders, only those that the noise in y needs.

    Elsewhere they all stay, because a sum over many features shows even a dependence too slight to
    measure.
    """
    blocks = problem.blocks
    few = math.prod(blocks.shape) < (_FEWEST_STEPS if blocks.ordered else FEWEST_BLOCKS)
    if not few or blocks.memory > 1 or problem.labels.block_length is not None:
        return blocks
    if blocks.inflation < HARMLESS_INFLATION:
        return INDEPENDENT
    return replace(blocks, length=(1,) * len(blocks.length))


def _sums_of_squares(in_x: list[Array], in_y: list[Array], orders: Array) -> Array:
    """(views, orders): the summed squared covariances, with y in each order."""
    sums = []
    for targets in in_y:
        shuffled = targets[orders.T]
        # An order that uses some rows twice has a variance of its own.
        variance = np.maximum(shuffled.var(axis=0).sum(axis=1) * len(targets), 1e-12)
        for columns in in_x:
            squares = ((columns.T @ shuffled.reshape(len(targets), -1)) ** 2).sum(axis=0)
            sums.append(squares.reshape(len(orders), -1).sum(axis=1) / variance)
    return np.array(sums)


def _sums_of_class_squares(in_x: list[Array], number: Array, root: Array, orders: Array) -> Array:
    """The same for the centred indicators of many classes, which are never formed."""
    from scipy.sparse import csc_array

    n, share, sums = len(number), np.bincount(number, root**2), []
    lengths = root**2 * (1 - 2 * share[number] + share @ share)
    views = [np.ones((n, 1)), *map(np.ascontiguousarray, in_x)]
    for order in orders:
        members = csc_array((root[order], number[order], np.arange(n + 1)), (len(share), n))
        by_class = (members @ columns for columns in views)
        of_ones, *squares = (((own - np.outer(share, own.sum(0))) ** 2).sum() for own in by_class)
        sums.append(np.divide(squares, max(lengths[order].sum() - of_ones / n, 1e-12)))
    return np.transpose(sums)


def _views_of_x(rows: Sample, root: Array, curvature: bool) -> list[Array]:
    """Principal scores; the same whitened with a ridge; the leading ones whitened; and products.

    The first see best what lies in the largest components, the second what is spread over the
    rest, and the third a faint component that stands clear of the noise, as in a spectrum.
    """
    problem, x = rows.problem, rows.block.x
    scores = (x - root.T**2 @ x) * root
    if problem.projection.principal is None:
        scores *= problem.projection.scale
        scores = scores @ eigen(scores.T @ scores)[1]
    variance = np.einsum("ij,ij->j", scores, scores)
    ridge = variance.sum() / problem.n
    views = [scores / np.sqrt(variance.sum()), scores / np.sqrt(variance + ridge)]
    clear = min(np.count_nonzero(variance > 1e-12 * variance.max()), int(problem.n / 4) + 1)
    views.append(scores[:, :clear] / np.sqrt(variance[:clear]))
    if curvature:
        leading = views[1][:, : min(_CURVED, math.isqrt(4 * len(x)))] / root
        # Far rows are drawn in, or else their squares would be all that is seen.
        radius = np.linalg.norm(leading, axis=1, keepdims=True)
        bound = np.quantile(radius, 0.9)
        leading = leading * (bound / np.maximum(radius, max(bound, 1e-300)))
        first, second = np.triu_indices(leading.shape[1])
        products = leading[:, first] * leading[:, second] * np.where(first < second, 2**0.5, 1)
        views.append((products - root.T**2 @ products) * root)
    return views


def _by_moments(problem: Problem) -> float:
    """Pillai's trace test, which for one response is the F test of least squares."""
    from scipy.special import betaincc

    if problem.response.n_classes:
        cross = problem.moments(Slices()).factor
        responses = cross.shape[1] - 1
    else:
        y = problem.moments(RESPONSES)
        cross = y.cross @ problem.response.whitening(y.covariance, problem.standardized)
        responses = cross.shape[1]
    canonical = inverse_root(problem.covariance).T @ cross
    fewer, more = sorted((len(canonical), responses))
    left = problem.n - 1 - more
    if left <= 0:
        return 1.0
    share = min((canonical**2).sum() / fewer, 1.0)
    return float(betaincc(fewer * more / 2, fewer * left / 2, share))
