"""The permutation test of dimension (Cook and Yin 2001), made to hold for elliptical predictors."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from sdrx import engine
from sdrx.numerics import Array
from sdrx.pipeline.options import Options
from sdrx.pipeline.solve import Fit
from sdrx.plugin import Method, Problem
from sdrx.tuning.choice import Choice
from sdrx.tuning.refits import MOST_ROWS, Sample

_DRAWS = 199


def by_permutation(
    problem: Problem, method: Method, options: Options, most: int, level: float, draws: int | None
) -> Choice:
    """Hold y and the first k scores, shuffle the rest of x, and refit."""
    rows, rng = Sample.of(problem, MOST_ROWS), np.random.default_rng(options.seed)
    draws = draws or _DRAWS
    fit = rows.fit(method, options, most)
    scores, statistics, p_values = rows.block.x @ fit.weights, [], []
    # So many exceedances settle that a test does not reject (Besag and Clifford 1991).
    enough = max(20, int(2 * level * (draws + 1)))
    slopes = None if method.theory().sees_trend else _slopes(rows)
    shuffles = problem.blocks.shuffles(rows.block.row, rng)
    for k in range(fit.scores.p):
        observed, exceeded, drawn = _trailing(fit, k), 0, 0
        shuffle = _shuffler(rows, scores[:, :k])
        for _ in engine.iterations(range(draws), "permutation"):
            block = replace(rows.block, x=shuffle(next(shuffles)))
            if slopes is not None:
                # The trend moves with x. Left behind, it would be noise that the data lacks.
                block = replace(block, y=block.y + (block.x - rows.block.x) @ slopes)
            other = replace(rows, block=block).fit(method, options, k + 1)
            exceeded, drawn = exceeded + (_trailing(other, k) >= observed * (1 - 1e-9)), drawn + 1
            if exceeded == enough:
                break
        statistics.append(observed * fit.scores.n)
        p_values.append(exceeded / drawn if exceeded == enough else (1 + exceeded) / (1 + draws))
    return Choice.by_tests(
        {"statistic": np.array(statistics), "p_value": np.array(p_values)},
        level,
        assumes="elliptical predictors, or other directions that are independent of the scores",
        resamples=draws,
        **rows.facts(),
    )


def _slopes(rows: Sample) -> Array | None:
    """Of the least-squares line of a numeric y on x."""
    if rows.problem.response.n_classes:
        return None
    block, root = rows.block, np.sqrt(rows.block.w)[:, None]
    x, y = (values - np.average(values, 0, block.w) for values in (block.x, block.y))
    scale = np.maximum(x.std(axis=0), 1e-300)
    return np.asarray(np.linalg.lstsq(x / scale * root, y * root)[0] / scale[:, None])


def _trailing(fit: Fit, k: int) -> float:
    assert fit.estimate.eigenvalues is not None
    return float(np.abs(fit.estimate.eigenvalues[k:]).sum())


def _shuffler(rows: Sample, scores: Array) -> Callable[[Array], Array]:
    """Gives x with its residuals on the scores in another order, each at its new row's spread.

    With heavy tails the residuals grow with the scores. Their variance is taken as linear in the
    scores' squared length, which is exact for Student's t.
    """
    x, root = rows.block.x, np.sqrt(rows.block.w)[:, None]

    def fitted(columns: Array, values: Array) -> Array:
        design = np.hstack([np.ones_like(root), columns])
        return np.asarray(design @ np.linalg.lstsq(design * root, values * root)[0])

    held = fitted(scores, x)
    squares = (rows.problem.projection.working(x - held) ** 2).sum(axis=1, keepdims=True)
    variance = fitted((scores**2).sum(axis=1, keepdims=True), squares)
    spread = np.sqrt(np.maximum(variance, 0.1 * squares.mean()))
    standard = (x - held) / spread
    return lambda order: np.asarray(held + spread * standard[order])
