"""Fits a method to the bulk of the rows, where a few wild ones have decided x's covariance.

Whitening all the rows squeezes the others along a wild one, so that a kernel cannot tell them apart
there. It also moves their centre, and the moments that searches start from.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TypeVar

import numpy as np

from sdrx.data.rows import Block
from sdrx.numerics import Array
from sdrx.numerics.linalg import inverse_root
from sdrx.numerics.smoothing import sample_size
from sdrx.numerics.stages import Affine
from sdrx.plugin.estimate import Estimate
from sdrx.plugin.finishing import Refined
from sdrx.plugin.method import Method
from sdrx.plugin.problem import Problem

M = TypeVar("M", bound=Method)

# A suspect row has this share of the variance in its own direction, and lies so many times as far
# out as the median row. One may hide another, so they are sought so many times.
_LEVERAGE, _FAR, _ROUNDS = 0.1, 2.5, 3
# Along a direction with a smaller deviation than this the bulk is constant, as for a rare category.
_CONSTANT = 1e-10


def without_wild_rows(fit: Callable[[M, Problem], Estimate]) -> Callable[[M, Problem], Estimate]:
    """Decorates the `fit` of a linear method that whitens, to leave out rows with a wild x.

    Such a row alone has more variance, in its own direction, than all the others. Looking for them
    takes the sample that `Sampled()` keeps, and further reads only if that shows signs of any.
    """

    @functools.wraps(fit)
    def fit_to_bulk(method: M, problem: Problem) -> Estimate:
        bulk = _Bulk.of(problem)
        wild = [] if bulk is None else problem.reduce(bulk.wild_rows)
        if bulk is None or not wild:
            return fit(method, problem)
        rows = problem.working_rows().mapped(Affine(bulk.whitener))
        rows = rows.weighted(functools.partial(np.isin, test_elements=wild, invert=True))
        rest = problem.on_table(rows, method.needs(problem.response))
        rest = rest.projected(inverse_root(rest.covariance))
        if rest.p < problem.n_components:
            return fit(method, problem)
        found = fit(method, rest.with_components(problem.n_components))
        note = f"Rows left out of the search, since their x is wild: {len(wild)}."
        return _taken_back(replace(found, notes=[*found.notes, note]), rest, bulk.whitener)

    return fit_to_bulk


def _taken_back(found: Estimate, rest: Problem, whitener: Array) -> Estimate:
    """From the coordinates of the bulk, which has a centre of its own, to those of all the rows."""
    columns, predictor = rest.statistics.features, found.predictor
    weights = rest.projection.on_columns(found.basis, len(columns))
    if predictor is not None:
        centre = rest.statistics.mean @ weights
        predictor = predictor.after(Affine(np.eye(len(centre)), -centre))
    return replace(found, basis=whitener[:, columns] @ weights, predictor=predictor)


@dataclass(frozen=True, kw_only=True)
class _Bulk:
    """The centre and the shape of the rows that are above suspicion."""

    mean: Array
    #: Takes x to their principal scores, which have unit variance wherever they vary.
    whitener: Array
    varies: Array
    #: The weight of all the rows.
    weight: float

    @classmethod
    def of(cls, problem: Problem) -> _Bulk | None:
        """From the sample. None if that shows no sign of a wild row, in it or elsewhere."""
        rows = Refined.rows_of(problem)
        suspect, complete = _suspects(rows.x, rows.w), len(rows) == problem.n_rows
        if complete and not suspect.any():
            return None
        if not _lacks_variance(problem, rows.x, rows.w * ~suspect, complete=complete):
            return None
        for _ in range(_ROUNDS):
            bulk = cls._fitted(rows[~suspect], problem.total_weight)
            more = _suspects(bulk.scores(rows.x), rows.w) & ~suspect
            if not more.any():
                break
            suspect |= more
        return bulk

    @classmethod
    def _fitted(cls, rows: Block, weight: float) -> _Bulk:
        share = rows.share
        mean = share @ rows.x
        # A covariance would lose the squeezed directions to rounding.
        root = np.linalg.qr((rows.x - mean) * np.sqrt(share)[:, None], mode="r")
        _, deviations, axes = np.linalg.svd(root, full_matrices=False)
        varies = deviations > _CONSTANT
        whitener = axes.T / np.where(varies, deviations, 1)
        return cls(mean=mean, whitener=whitener, varies=varies, weight=weight)

    def scores(self, x: Array) -> Array:
        return np.asarray((x - self.mean) @ self.whitener[:, self.varies])

    def wild_rows(self, block: Block) -> list[int]:
        """The numbers of the rows that outweigh the bulk in their own direction."""
        squares = np.square(self.scores(block.x)).sum(axis=1)
        far = squares > _FAR**2 * self.varies.sum()
        return list(block.row[far & (squares * block.w > self.weight)])


def _suspects(x: Array, w: Array) -> Array:
    """Which rows of a whitened x may be wild."""
    squares = np.einsum("ij,ij->i", x, x)
    far = squares > _FAR**2 * np.median(squares)
    return np.asarray(far & (squares * w > _LEVERAGE * w.sum()))


def _lacks_variance(problem: Problem, x: Array, w: Array, *, complete: bool) -> bool:
    """Whether these rows have under half of x's variance along some direction.

    Unless they are `complete` but for the suspects, that is half of what chance could leave them.
    """
    share = w / w.sum()
    scaled = (x - share @ x) * np.sqrt(share)[:, None]
    by_chance = 1 if complete else max(1 - np.sqrt(problem.p / sample_size(w)), 0) ** 2
    return bool(np.linalg.eigvalsh(scaled.T @ scaled - by_chance / 2 * problem.covariance)[0] < 0)
