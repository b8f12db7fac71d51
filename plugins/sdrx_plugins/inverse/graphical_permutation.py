"""The permutation test that decides whether graphical regression may discard a direction."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from sdrx.plugin import Array, Problem, SliceMoments
from sdrx_plugins.inverse.dr import dr_matrix

#: The most rows that are permuted.
ROWS = 4000
# The permutations end early once enough have reached the statistic (Besag and Clifford 1991).
_DRAWS, _ENOUGH = 199, 10


class PermutationTest:
    """Tests that y does not depend on some coordinates, given those that are kept.

    The statistic is the largest eigenvalue of their block of directional regression's matrix.
    Merging leaves the strongest noise for last, so a direction that was tested on its own would
    look real. It is therefore tested with all that were discarded before it.

    The law of n times the statistic hardly depends on n, so it may come from a sample.
    """

    def __init__(self, problem: Problem, slicer: Callable[[Array], Array]) -> None:
        rows, size = problem.sample(ROWS), min(round(problem.n), ROWS)
        # Weights cannot follow both parts of a permuted row, so they are turned into repeats.
        ends = np.cumsum(rows.w)
        rows = rows[np.searchsorted(ends, (np.arange(size) + 0.5) * (ends[-1] / size))]
        labels = slicer(rows.y)
        self.rows = rows[np.argsort(labels, kind="stable")]
        self._number, self._count = np.unique(labels, return_counts=True)
        self._ratio = size / problem.n
        self._rng = np.random.default_rng(problem.seed)

    def __call__(self, matrix: Array, axes: Array, kept: int) -> float:
        """The p-value for all but the first `kept` of the orthonormal axes of z."""
        observed = _statistic(axes.T @ matrix @ axes, kept)
        u = self.rows.x @ axes
        u -= u.mean(axis=0)
        loose, reached = u[:, kept:].copy(), 0
        for draws in range(1, _DRAWS + 1):
            u[:, kept:] = loose[self._rng.permutation(len(u))]
            reached += _statistic(self._matrix(u), kept) * self._ratio >= observed - 1e-12
            if reached == _ENOUGH:
                return reached / draws
        return (1 + reached) / (1 + _DRAWS)

    def _matrix(self, u: Array) -> Array:
        """The matrix of centred rows, once each column is whitened against those before it."""
        count, identity = self._count, np.eye(u.shape[1])
        starts, fraction = np.cumsum(count) - count, count / len(u)
        second = np.array([part.T @ part / len(part) for part in np.split(u, starts[1:])])
        # A rare indicator may be constant in a sample.
        root = np.linalg.cholesky(np.tensordot(fraction, second, 1) + 1e-10 * identity)
        turn = np.linalg.inv(root)
        mean = np.add.reduceat(u, starts) @ turn.T / count[:, None]
        covariance = turn @ second @ turn.T - mean[:, :, None] * mean[:, None, :]
        return dr_matrix(SliceMoments(self._number, fraction, count, mean, covariance), identity)


def _statistic(matrix: Array, kept: int) -> float:
    return float(np.linalg.eigvalsh(matrix[kept:, kept:])[-1])
