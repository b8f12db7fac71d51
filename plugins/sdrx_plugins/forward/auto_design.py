"""The columns that a penalised regression is linear in: x, curves, bumps and rules."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

import numpy as np
from scipy.linalg import block_diag

from sdrx.plugin import (
    Affine,
    Array,
    Block,
    Chain,
    Curves,
    Gaussian,
    Trees,
    covering_rows,
    joined,
    landmark_kernel,
    orthonormal,
    prior_root,
    ramps,
    run,
)
from sdrx_plugins.forward.auto_kernel import SCALE_ROWS, learn_scales

_RAMPS = 5
# A ramp's coefficient is expected to be so many times that of a standardised feature.
_RAMP_SCALE = 2.0
_MOST_LANDMARKS, _LANDMARKS_PER_ROOT = 768, 14
# The kernel's first scales have squares that add up to this, and some of it is shared out evenly.
_FIRST_REACH, _EVEN = 2.0, 0.3
# Detail of the surface is left out when its variance is under this share of the noise's.
_NEGLIGIBLE = 0.01
_ROUGH_RIDGE = 0.05
# A value this small passes through a Gaussian stage without moving its bumps.
_UNSEEN = 1e-5
# Sums of trees this small are rounding.
_NO_EFFECT = 1e-9
_TILE = 2048


@dataclass(frozen=True, kw_only=True)
class Design:
    """Columns of x. With `root`, their coefficients are independent and of equal variance."""

    #: Gives the ramps and then x within its range, or the trees' sums. It is empty for x alone.
    bend: Chain = ()
    #: From the bent columns to the kernel's inputs, and the landmarks among those.
    inputs: Array | None = None
    landmarks: Array | None = None
    root: Array
    #: If the columns are logits or predictions that need no fit, what is added to each.
    intercepts: Array | None = None

    def __call__(self, x: Array) -> Array:
        """Any bumps, and then the bent columns."""
        bent = run(self.bend, x)
        if self.landmarks is None:
            return bent
        return np.hstack([Gaussian(self.landmarks)(bent @ self.inputs), bent])

    def spanned_by(self, rows: Block) -> Design:
        """With no more coefficients than rows, which loses nothing in a ridge fit to these rows."""
        if len(rows) >= self.root.shape[1]:
            return self
        return replace(self, root=self.root @ orthonormal((self(rows.x) @ self.root).T))

    def times(self, matrix: Array) -> Chain:
        """The chain that gives the columns times a matrix."""
        if self.inputs is None or self.landmarks is None:
            return joined(self.bend, (Affine(matrix),))
        (m, k), d = self.landmarks.shape, matrix.shape[1]
        small = _UNSEEN / max(np.abs(matrix[m:]).max(), 1.0)
        return (
            *self.bend,
            Affine(np.hstack([self.inputs, small * matrix[m:]])),
            Gaussian(np.pad(self.landmarks, ((0, 0), (0, d))), keep_input=True),
            Affine(np.vstack([matrix[:m], np.zeros((k, d)), np.eye(d) / small])),
        )


def tiles(block: Block) -> list[Block]:
    """The rows in parts whose columns are small."""
    return [block[start : start + _TILE] for start in range(0, len(block), _TILE)]


def curves_of(rows: Block) -> Design:
    """Each feature and its ramps."""
    curves, unit = _bend(rows)
    return Design(bend=(curves,), root=np.diag(unit))


def surface_of(rows: Block, y: Array, worth: float) -> Design:
    """Those, and bumps on the features and their ranks. `y` has the standard responses.

    The rows are in random order, and each is `worth` so many independent ones.
    """
    (curves, unit), p = _bend(rows), rows.x.shape[1]
    bent, ramp_of = curves(rows.x), curves.source[:-p]
    ramped = np.unique(ramp_of)
    # The ramps of a feature add up to its rank, whose deviation is 1 / sqrt(12).
    ranks = (np.append(ramp_of, np.full(p, -1))[:, None] == ramped) * (12**0.5 / _RAMPS)
    inputs = np.hstack([ranks, np.diag(unit)[:, -p:]])
    owner = np.append(np.searchsorted(ramped, ramp_of), len(ramped) + np.arange(p))
    y, weight = y[:SCALE_ROWS], rows.w[:SCALE_ROWS]
    centred = bent[:SCALE_ROWS] - np.average(bent[:SCALE_ROWS], axis=0, weights=weight)
    # From equal scales, a sharp effect of one feature among many passes for noise.
    share = _shares(centred * unit, curves.source, y, weight)
    share = np.append(share[ramped], share) + _EVEN / p
    scales = learn_scales(
        inputs=centred @ inputs,
        start=np.sqrt(_FIRST_REACH * share / share.sum()),
        curves=centred * unit,
        owner=owner,
        y=y,
        weight=weight,
        worth=worth,
    )
    inputs = inputs * scales.inputs
    points = bent[: 2 * SCALE_ROWS] @ inputs
    count = min(_MOST_LANDMARKS, int(_LANDMARKS_PER_ROOT * math.sqrt(len(rows))), len(points))
    landmarks = points[covering_rows(points, np.eye(points.shape[1]), count)]
    landmarks = _enough_of(landmarks, _NEGLIGIBLE * scales.noise)
    root = block_diag(prior_root(landmarks), np.diag(unit * scales.curves))
    return Design(bend=(curves,), inputs=inputs, landmarks=landmarks, root=root)


def rules_of(rows: Block, trees: Trees, intercepts: Array) -> Design:
    """The sums of some trees, within the range of the rows."""
    ends = np.quantile(rows.x, [0, 1], axis=0).T
    within = Curves(source=np.arange(len(ends)), knots=ends, values=ends)
    if np.abs(trees.values).max() < _NO_EFFECT:
        return Design(bend=(within,), root=np.eye(len(ends)))
    return Design(bend=(within, trees), root=np.eye(trees.values.shape[-1]), intercepts=intercepts)


def blend_of(surface: Design, rules: Design, of_surface: Affine, of_rules: Affine) -> Design:
    """The average of two models' outputs, which those maps give from their columns."""
    (curves,), trees = surface.bend, rules.bend[-1]
    assert isinstance(curves, Curves) and surface.inputs is not None
    if not isinstance(trees, Trees):
        return surface
    # The columns become the trees' sums, the surface's curves, and x.
    source, values = trees.source + len(curves.source), trees.values @ of_rules.matrix
    bend = (
        replace(curves, keep_input=True),
        replace(trees, source=source, values=values, keep_input=True),
    )
    outputs, p = values.shape[-1], int(curves.source.max()) + 1
    both = replace(surface, bend=bend, inputs=np.pad(surface.inputs, ((outputs, p), (0, 0))))
    of_bumps, of_curves = np.split(of_surface.matrix, [-len(curves.source)])
    matrix = np.vstack([of_bumps, np.eye(outputs), of_curves, np.zeros((p, outputs))])
    return Design(
        bend=both.times(matrix / 2),
        root=np.eye(outputs),
        intercepts=np.add(of_surface.bias, of_rules.bias) / 2,
    )


def _enough_of(landmarks: Array, tolerance: float) -> Array:
    """The first landmarks, up to the last that adds so much variance to those before it."""
    added = np.linalg.cholesky(landmark_kernel(landmarks)).diagonal() ** 2
    return landmarks[: np.flatnonzero(added > tolerance).max(initial=0) + 1]


def _shares(columns: Array, feature: Array, y: Array, weight: Array) -> Array:
    """Each feature's share in the variance of a rough sum of curves."""
    weighted = columns.T * (weight / weight.sum())
    scatter = weighted @ columns
    slopes = np.linalg.solve(scatter + _ROUGH_RIDGE * np.eye(len(scatter)), weighted @ y)
    own = scatter * (feature[:, None] == feature)
    variance = np.bincount(feature, (slopes * (own @ slopes)).sum(axis=1))
    return np.asarray(variance / (variance.sum() + 1e-300))


def _bend(rows: Block) -> tuple[Curves, Array]:
    """The ramps and then the features, and what brings each of those columns to its usual size.

    A feature is held within its range on these rows, so that a wild value cannot outvote the rest.
    """
    rising, share = ramps(rows.x, rows.w, _RAMPS), rows.w / rows.w.sum()
    lines = np.quantile(rows.x, np.linspace(0, 1, rising.knots.shape[1]), axis=0).T
    curves = Curves(
        source=np.append(rising.source, np.arange(len(lines))),
        knots=np.vstack([rising.knots, lines]),
        values=np.vstack([rising.values, lines]),
    )
    deviation = np.sqrt(share @ (rows.x - share @ rows.x) ** 2)
    unit = 1 / np.where(deviation > 1e-8 * deviation.max(), deviation, np.inf)
    return curves, np.append(np.full(len(rising.source), _RAMP_SCALE), unit)
