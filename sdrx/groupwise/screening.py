"""Finds the groups of a stack whose plain fit would be regular, and how their rows depend."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from sdrx.data.blocks import labelled_blocks
from sdrx.data.codes import is_code
from sdrx.data.dependence import of_series
from sdrx.data.labels import Labels, whole_precision
from sdrx.data.likeness import unlabelled_blocks
from sdrx.data.probe import probed_columns
from sdrx.data.rows import Block
from sdrx.data.stack import Side, Stack
from sdrx.numerics import Array
from sdrx.numerics.linalg import diagonal
from sdrx.numerics.series import WILDEST, persists, standard_columns
from sdrx.numerics.stacks import has_ties
from sdrx.pipeline.coordinates import rounding_variance

# A correlation matrix, or a share of y that is left unexplained, is clear of 0 from here up.
_CLEAR = 1e-7


@dataclass(frozen=True, kw_only=True, eq=False)
class Dependence:
    """For each group, what its `Blocks` would say."""

    #: Whether they are stretches, and not independent rows.
    ordered: Array
    inflation: Array
    length: Array
    #: That of `Blocks.spaced`.
    gap: Array
    #: The effective sample size.
    n: Array

    def __getitem__(self, sets: Array) -> Dependence:
        return replace(self, **{name: values[sets] for name, values in vars(self).items()})


def well_posed(stack: Stack, labels: Labels) -> Array:
    """A mask of the sets that are finite, clearly of full rank, and do not hold y within x."""
    variance, y_variance = diagonal(stack.x.covariance), diagonal(stack.y.covariance)
    step = 0 if labels.step is None else labels.step
    precision = whole_precision(labels.precision, step, stack.x.mean, variance)
    rounding = rounding_variance(stack.x.mean, variance, np.maximum(precision, 1e-9))
    noise = (rounding / variance).max(axis=1)
    varies = np.isfinite(noise) & _in_range(variance).all(axis=1)
    unit, identity = variance[..., None] ** -0.5, np.eye(variance.shape[1])
    correlation = np.where(varies[:, None, None], stack.x.covariance * unit * unit.mT, identity)
    inverse = np.linalg.inv(correlation + 1e-12 * identity)
    # The least eigenvalue is no smaller than this.
    least = 1 / np.abs(diagonal(inverse)).sum(axis=1)
    cross = stack.cross * unit
    unexplained = 1 - (cross * (inverse @ cross)).sum(axis=1) / y_variance
    y_varies = _in_range(y_variance) & (y_variance > (1e-9 * stack.y.mean) ** 2)
    of_y = (y_varies & (unexplained > _CLEAR)).all(axis=1)
    return np.asarray(varies & (least > np.maximum(_CLEAR, 2 * noise)) & of_y)


def _in_range(variance: Array) -> Array:
    """Whether products of such variances neither overflow nor lose digits."""
    return np.asarray((variance > 1e-100) & (variance < 1e100))


def screened(stack: Stack, labels: Labels) -> tuple[Array, Dependence]:
    """The sets that can be fitted together, and the dependence among the rows of each."""
    length, has_y, probed = stack.length, labels.y is not None, probed_columns(stack.features)
    columns = slice(None) if len(probed) == stack.features else probed
    x_coded, x_lasts = _at_a_glance(stack.x, length, columns)
    y_coded, y_lasts = _at_a_glance(stack.y, length) if has_y else (x_coded, x_lasts)
    regular = well_posed(stack, labels) & ~x_coded & ~y_coded

    def standard(sets: Array) -> tuple[Array, Array]:
        x = _standard(stack.x_of(sets), stack.x[sets], columns)
        return x, _standard(stack.y_of(sets), stack.y[sets]) if has_y else x

    blocks = labelled_blocks(labels)
    ordered = np.full(len(stack), blocks.ordered)
    if not (blocks.ordered or labels.independent):
        first = stack.ascending if has_y else np.sort(stack.x_of(np.arange(len(stack)))[:, 0])
        ties = has_ties(first)
        # Few groups pass this, unless they are series that have no dates.
        for i in np.flatnonzero(regular & (ties | (x_lasts & y_lasts))):
            one = np.array([i])
            x, (y,) = stack.x_of(one)[0, columns].T, standard(one)[1]
            rows = Block(x, stack.observed[i].T, None, np.arange(length))
            found = unlabelled_blocks(labels, blocks, rows, y, exact=True)
            ordered[i], regular[i] = found.ordered, found.kind != "groups"

    inflation, (size, gap) = np.ones(len(stack)), np.zeros((2, len(stack)), int)
    if len(sets := np.flatnonzero(regular & ordered & x_lasts)):
        measured = stack[sets].tiled(lambda some: _measured(*standard(sets[some]), len(some)))
        inflation[sets], size[sets], gap[sets] = measured
    dependence = Dependence(
        ordered=ordered,
        inflation=inflation,
        length=np.maximum(size, 1),
        gap=np.maximum(gap, size - 1),
        n=np.maximum(length / inflation, 3.0),
    )
    sets = np.flatnonzero(regular)
    return sets, dependence[sets]


def _measured(x: Array, y: Array, count: int) -> tuple[Array, ...]:
    return tuple(np.broadcast_to(found, count) for found in of_series(x, y))


def _at_a_glance(
    side: Side, length: int, columns: Array | slice = slice(None)
) -> tuple[Array, Array]:
    """Which sets may hold a code for missing, and in which some of the columns may persist."""
    low, high, lagged = side.glance.swapaxes(0, 1)
    coded = is_code(np.hstack([low + side.mean, high + side.mean])).any(axis=1)
    correlation = lagged / (length - 1) / diagonal(side.covariance)
    # Wild values are tamed first, which may bring out a persistence that they hide here.
    lasts = _may_be_wild(side, columns) | persists(1.001 * correlation[:, columns], length)
    return np.asarray(coded), lasts


def _may_be_wild(side: Side, columns: Array | slice) -> Array:
    farthest = np.maximum(-side.glance[:, 0], side.glance[:, 1])
    wild = farthest**2 > 0.999 * WILDEST**2 * diagonal(side.covariance)
    return np.asarray(wild[:, columns].any(axis=1))


def _standard(rows: Array, side: Side, columns: Array | slice = slice(None)) -> Array:
    """The `standard_columns` of centred (sets, columns, rows), by moments that are known."""
    standard = (rows[:, columns] * diagonal(side.covariance)[:, columns, None] ** -0.5).mT
    if (wild := _may_be_wild(side, columns)).any():
        standard[wild] = standard_columns(standard[wild])
    return np.asarray(standard)
