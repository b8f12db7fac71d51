"""Each feature's correlation with y, and its p-value for the samples that it is worth."""

from __future__ import annotations

import functools

import numpy as np

from sdrx.data.blocks import Blocks
from sdrx.data.dependence import inflation_of
from sdrx.data.pieces import Pieces
from sdrx.data.table import required
from sdrx.numerics import Array
from sdrx.numerics.indicators import Contrasts
from sdrx.numerics.linalg import eigen, orthonormal
from sdrx.plugin import Problem
from sdrx.plugin.needs import RESPONSES
from sdrx.tuning.refits import Sample

# Responses count by their leading principal components: one for so many samples, and so many.
_SAMPLES_EACH, _MOST_RESPONSES = 5, 50
# The most rows of a series or a map from which each feature's persistence is measured.
_NEIGHBOURS = 200_000


def correlations(rows: Sample) -> tuple[Array, Array]:
    """For the features that vary: the correlation with y over all the rows, and its p-value.

    With several responses or classes it is the multiple correlation. `rows` show only how long the
    tails are, and how each feature persists.
    """
    from scipy.special import betaincc

    problem, least = rows.problem, 1.0
    if rows.share < 1 and problem.blocks.kind != "rows":
        # Neighbours show how a feature persists, but not all the dependence of the whole.
        least = problem.blocks.inflation
        if max(problem.blocks.length) > 1:
            rows = Sample.of(problem, _NEIGHBOURS).labelled()
    y = problem.features.moments(RESPONSES)
    if problem.response.n_classes:
        cross = y.cross @ Contrasts(y.mean)
        standard = _some_contrasts(y.mean)[rows.block.y[:, 0].astype(np.intp)]
    else:
        whitener = _whitener(problem, y.covariance)
        cross, standard = y.cross @ whitener, (rows.block.y - y.mean) @ whitener
    parts, count = cross / np.sqrt(problem.features.variance)[:, None], cross.shape[1]
    correlation = np.clip(parts[:, 0] if count == 1 else np.linalg.norm(parts, axis=1), -1, 1)

    inflation = np.maximum(_inflations(rows, standard), least)
    left = np.maximum(problem.statistics.n / inflation - 1 - count, 1)
    # With more degrees of freedom, an F test would take an error in the inflation for a relation.
    freedom = count if problem.blocks.kind == "rows" else min(count, _MOST_RESPONSES)
    explained = correlation**2 * freedom / count
    return correlation, betaincc(
        freedom / 2, left / 2, explained / (explained + 1 - correlation**2)
    )


def _some_contrasts(share: Array) -> Array:
    """Each class's value of some uncorrelated contrasts with unit variance, or of all if few."""
    root, count = np.sqrt(share)[:, None], min(int(np.count_nonzero(share)) - 1, _MOST_RESPONSES)
    drawn = np.random.default_rng(0).standard_normal((len(share), count)) * (root > 0)
    return np.asarray(orthonormal(np.hstack([root, drawn]))[:, 1:] / np.where(root > 0, root, 1))


def _whitener(problem: Problem, covariance: Array) -> Array:
    """To uncorrelated combinations of numeric responses. One alone rises with y."""
    most = int(np.clip(problem.n / _SAMPLES_EACH, 1, _MOST_RESPONSES))
    if problem.labels.y_is_field:
        return problem.response.components(most, standardize=True).weights
    deviation = np.sqrt(covariance.diagonal())
    scale = np.divide(1, deviation, out=np.zeros_like(deviation), where=deviation > 0)
    variance, axes = eigen(covariance * scale * scale[:, None])
    count = min(most, np.count_nonzero(variance > 1e-10 * variance[0]))
    whitener = scale[:, None] * axes[:, :count] / np.sqrt(variance[:count])
    return np.asarray(whitener * np.sign(whitener[np.flatnonzero(whitener[:, 0])[-1], 0]))


def _inflations(rows: Sample, y: Array) -> Array:
    """For each feature that varies, how many rows are worth one in its correlation with y."""
    problem, row = rows.problem, rows.block.row
    projection = problem.projection
    if projection.principal is None:
        return _inflation(problem.blocks, row, y, rows.block.x[:, projection.varying])
    # A row that is repeated is read once.
    row, first = np.unique(row, return_index=True)
    table = required(projection.table)
    tile = functools.partial(_inflation_tile, problem.blocks, row, y[first])
    found: Pieces = table.reduce_tiles(tile, row, "columns", 2**18)
    return np.asarray(found.assemble(table.width)[projection.kept[projection.varying], 0])


def _inflation_tile(
    blocks: Blocks, row: Array, y: Array, x: Array, position: Array, features: Array
) -> Pieces:
    values = np.nan_to_num(x.astype(np.float64), posinf=0, neginf=0)
    return Pieces.of(features, _inflation(blocks, row[position], y[position], values)[:, None])


def _inflation(blocks: Blocks, row: Array, y: Array, x: Array) -> Array:
    """That of the blocks, times that of long tails.

    Pearson's test holds if either side is normal. Where both have long tails, two far values that
    meet by chance make a correlation, so the variance of their products is measured instead.
    """
    x, n, count = x - x.mean(axis=0), len(x), y.shape[1]
    x /= np.maximum(x.std(axis=0), 1e-300)
    in_x, in_y = x * x, (y * y).sum(axis=1)
    in_y /= max(in_y.mean(), 1e-300)
    # These are the fourth moments of normal data, plus what chance may add.
    long_x = np.mean(in_x**2, axis=0) > 3 + np.sqrt(24 / n)
    long_y = np.mean(in_y**2) > (1 + 2 / count) * (1 + np.sqrt(24 / n))
    if_normal = 1 + 2 * np.minimum(((x.T @ y / n) ** 2).sum(axis=1), 1) / count
    tails = np.where(long_x & long_y, np.maximum(in_y @ in_x / n / if_normal, 1), 1)
    return np.asarray(tails * inflation_of(blocks, row, x, y))
