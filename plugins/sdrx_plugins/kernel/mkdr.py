"""Manifold kernel dimension reduction."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from sdrx.plugin import (
    Affine,
    Array,
    Block,
    Chain,
    Estimate,
    InputError,
    Method,
    Need,
    Problem,
    Response,
    Softmax,
    Traits,
    check_count,
    eigen,
    inverse_root,
)
from sdrx_plugins.kernel.spca import SPCA

# Distances are taken on at most this many principal components, which bounds the model's size.
_AXES = 64
# The most rows of the graph, whose matrix is decomposed whole.
_MOST_LANDMARKS = 5000
# A point is isolated if its last neighbour is more than this many bandwidths away.
_ISOLATED = 1.5


@dataclass(frozen=True, kw_only=True)
class MKDR(Method):
    """Manifold KDR (Nilsson, Sha and Jordan 2007): nonlinear scores from a graph's eigenvectors.

    The smoothest eigenvectors of a neighbourhood graph are extended to every row by Nystrom's
    formula. Once they are orthonormal, the solution of KDR among them is their supervised PCA.

    Copies of a row become one heavier point. Isolated points, at most a tenth, are left out of the
    graph but still scored. If the graph falls into pieces, their indicators are kept too. Distances
    are taken on at most 64 principal components. `details` has `rows_used`, `bandwidth` and
    `pieces`. Time is linear in the rows times the landmarks, and cubic in the landmarks.

    Parameters
    ----------
    eigenvectors
        How many of the graph's eigenvectors the scores are made from, but no more than one for
        every five samples.
    neighbors
        The bandwidth is the median distance to this neighbour.
    landmarks
        The most rows in the graph, up to 5,000. They are drawn at random.
    """

    name = "mkdr"
    traits = Traits(classes=True, several=True, whitens=False, linear=False)

    eigenvectors: int = 30
    neighbors: int = 10
    landmarks: int = 1000

    def __post_init__(self) -> None:
        check_count("eigenvectors", self.eigenvectors)
        check_count("neighbors", self.neighbors)
        check_count("landmarks", self.landmarks, self.eigenvectors + 1)
        if self.landmarks > _MOST_LANDMARKS:
            raise InputError(f"landmarks must be at most {_MOST_LANDMARKS}, not {self.landmarks}.")

    def needs(self, response: Response) -> Sequence[Need[Any]]:
        return SPCA().needs(response)

    def max_components(self, problem: Problem) -> int:
        return min(SPCA().max_components(problem), self.eigenvectors)

    def fit(self, problem: Problem) -> Estimate:
        rows, count = problem.sample(self.landmarks), problem.n_components
        axes = np.eye(problem.p) if problem.p <= _AXES else eigen(problem.covariance)[1][:, :_AXES]
        graph = _Graph.of(replace(rows, x=rows.x @ axes), self.neighbors)
        # With fewer than five samples for each, the eigenvectors would fit the noise in y.
        extension, pieces = graph.extension(max(count, min(self.eigenvectors, int(problem.n / 5))))
        chain = (Affine(axes / graph.bandwidth), *extension)
        modes = problem.embedded(chain, self.needs(problem.response))
        whitener = inverse_root(modes.covariance)
        found = SPCA().fit(modes.projected(whitener))
        assert found.basis is not None
        if found.basis.shape[1] < count:
            raise InputError(
                f"The graph of {len(graph.points)} distinct rows gives only "
                f"{found.basis.shape[1]} components, not {count}. Lower n_components."
            )
        notes = [
            f"The graph has {graph.rows} of the {problem.n_rows} rows. The scores are fitted to y "
            f"on every row, from {modes.p} of its eigenvectors."
        ]
        if graph.rows < len(rows):
            notes.append(f"Rows left out of the graph as isolated: {len(rows) - graph.rows}.")
        if pieces > 1:
            notes.append(f"The graph falls into {pieces} pieces, whose indicators are included.")
        if problem.p > _AXES:
            notes.append(f"Distances are taken on the leading {_AXES} principal components.")
        return Estimate(
            embedding=(*chain, Affine(whitener @ found.basis[:, :count])),
            eigenvalues=found.eigenvalues,
            details={"rows_used": graph.rows, "bandwidth": graph.bandwidth, "pieces": pieces},
            notes=notes,
        )


@dataclass(frozen=True, kw_only=True)
class _Graph:
    """Distinct points in units of the bandwidth, the weight at each, and their affinities."""

    points: Array
    mass: Array
    affinity: Array
    bandwidth: float
    #: How many rows the points stand for.
    rows: int

    @classmethod
    def of(cls, rows: Block, neighbors: int) -> _Graph:
        norms = np.einsum("ij,ij->i", rows.x, rows.x)
        sizes = norms[:, None] + norms
        squares = sizes - 2 * (rows.x @ rows.x.T)
        # Copies become one heavier point, so that they cannot shrink the bandwidth to nothing.
        squares[squares <= 1e-12 * (sizes + np.median(norms))] = 0
        first, owner, copies = np.unique(
            squares.argmin(axis=1), return_inverse=True, return_counts=True
        )
        if len(first) < 2:
            raise InputError(
                f"The {len(rows)} rows drawn for the graph all have the same x. Raise landmarks."
            )
        squares, mass = squares[np.ix_(first, first)], np.bincount(owner, rows.w)
        k = min(neighbors, len(first) - 1)
        reach = np.sqrt(np.partition(squares, k, axis=1)[:, k])
        # Each isolated point would take an eigenvector for itself. At most a tenth are left out.
        bandwidth = float(max(np.median(reach), np.quantile(reach, 0.9) / _ISOLATED))
        keep = reach <= _ISOLATED * bandwidth * (1 + 1e-9)
        affinity = np.exp(np.maximum(squares[np.ix_(keep, keep)] / (-2 * bandwidth**2), -300))
        points = rows.x[first[keep]] / bandwidth
        return cls(
            points=points,
            mass=mass[keep] / mass.mean(),
            affinity=affinity,
            bandwidth=bandwidth,
            rows=int(copies[keep].sum()),
        )

    def extension(self, count: int) -> tuple[Chain, int]:
        """The map to the leading eigenvectors, and the number of disconnected pieces.

        There are `count` of them besides the constant and those that only tell the pieces apart.
        """
        degree = self.affinity @ self.mass
        root, constant = np.sqrt(self.mass / degree), np.sqrt(self.mass * degree)
        constant /= np.linalg.norm(constant)
        matrix = self.affinity * root * root[:, None] - constant * constant[:, None]
        values, vectors = eigen(matrix)
        pieces = 1 + int(np.count_nonzero(values > 1 - 1e-6))
        last = values[min(count + pieces - 1, len(values)) - 1]
        # Equal eigenvalues, as on a lattice, are kept together: their vectors are arbitrary.
        keep = values >= max(last * (1 - 1e-7), 1e-8)
        modes = vectors[:, keep] / (constant[:, None] * values[keep])
        # A(x, a) w / sum A(x, a) w is a softmax of x . a - |a|^2 / 2 + log w, as |x|^2 cancels.
        bias = np.log(self.mass) - np.einsum("ij,ij->i", self.points, self.points) / 2
        return (Affine(self.points.T, bias), Softmax(), Affine(modes)), pieces
