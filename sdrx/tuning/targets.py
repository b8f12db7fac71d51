"""The functions of y that tests and held-out scores try to explain."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from sdrx.data.response import Response, as_columns
from sdrx.data.table import Table
from sdrx.numerics import Array
from sdrx.pipeline.leading import labels_on, leading_components
from sdrx.tuning.refits import Sample

#: More functions than this, as from a field of responses, give way to their principal components.
MOST_TARGETS = 24


def targets_of(rows: Sample, *, mean_only: bool) -> Array:
    """Class indicators; y with its tails drawn in; or waves in its rank, which show its spread.

    They are centred, with a total variance of 1. Rows without a y get zeros.
    """
    block = rows.block
    labelled = block.has_y
    share = block.w * labelled / (block.w @ labelled)
    targets = np.where(labelled[:, None], _functions(rows, labelled, mean_only), 0)
    targets = (targets - share @ targets) * labelled[:, None]
    if targets.shape[1] > MOST_TARGETS and not rows.problem.response.n_classes:
        targets = targets @ leading_axes(targets * np.sqrt(share)[:, None], MOST_TARGETS)
    return np.asarray(targets / np.sqrt(max(share @ (targets**2).sum(axis=1), 1e-300)))


def leading_axes(centred: Array, most: int) -> Array:
    """Up to so many principal axes of some columns, without those of no variance."""
    _, singular, axes = np.linalg.svd(centred, full_matrices=False)
    return np.asarray(axes[singular > 1e-7 * singular[0]][:most].T)


def _functions(rows: Sample, labelled: Array, mean_only: bool) -> Array:
    labels, block = rows.problem.labels, rows.block
    if labels.y_is_field:
        leading = leading_components(rows.problem)
        labels, block = labels_on(rows.problem, leading), replace(block, y=leading.scores(block))
    y, response = block.y, Response(labels, Table.of_block(block))
    if response.n_classes:
        return as_columns(response.n_classes, y)
    if mean_only:
        grid = response.grid()
        low, high = np.where(grid[-4] > grid[3], grid[[3, -4]], grid[[0, -1]])
        inner = np.clip(y, low, high) - low
        spread = inner[labelled].std(axis=0)
        return np.asarray(inner / np.where(spread > 0, spread, 1))
    angles = np.pi * response.ranks()(y)
    return np.hstack([np.cos(k * angles) / np.sqrt(k) for k in (1, 2, 3)])
