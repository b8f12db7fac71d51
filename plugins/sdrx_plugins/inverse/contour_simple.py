"""Simple contour regression in one pass, with no loop over pairs and no sort of x.

Round y to a bounded number of levels. Let k be the weight of the levels within the cutoff of a
row's own, and t the sum of w z over those levels. The pairs' scatter is sum w (k z z' - z t').
The k come from y alone, and the second term needs only each level's sum of w z.
"""

from __future__ import annotations

import functools
from dataclasses import dataclass
from typing import Any

import numpy as np

from sdrx.plugin import Array, Block, Problem, Slices

#: A response with more distinct values than this is rounded up to so many of its quantiles.
LEVELS = 1024


@dataclass(frozen=True, kw_only=True)
class Levels:
    """The ascending values that one column of y is rounded up to, and their shares of the rows."""

    column: int
    value: Array
    share: Array

    def near(self, cutoff: float, values: Array) -> Array:
        """For each level, the sum of `values` over the levels within the cutoff of it."""
        # Gaps that are equal but for rounding, as between decimals, are kept or left together.
        reach = cutoff * (1 + 1e-6) + 4 * np.spacing(np.abs(self.value))
        above = np.searchsorted(self.value, self.value + reach, "right")
        below = np.searchsorted(above, np.arange(len(above)), "right")
        sums = np.concatenate([np.zeros_like(values[:1]), np.cumsum(values, axis=0)])
        return np.asarray(sums[above] - sums[below])

    def paired(self, cutoff: float) -> float:
        """The chance that two independent draws are within the cutoff."""
        return float(self.share @ self.near(cutoff, self.share))

    def cutoff(self, fraction: float, n: float) -> float:
        """The widest gap that keeps at most this fraction of the untied pairs, or else n pairs."""
        tied = self.paired(0)
        wanted = tied + max(fraction * (1 - tied), 2 / n) + 1e-12
        gaps = np.diff(self.value)
        low, high = float(gaps.min()), float(gaps.sum())
        if self.paired(low) > wanted:
            return 0.0
        while high > low * (1 + 1e-8):
            middle = float(np.sqrt(low) * np.sqrt(high))
            low, high = (low, middle) if self.paired(middle) > wanted else (middle, high)
        # The search ends just short of the first gap that is left out, so go back to the last kept.
        index = np.arange(len(self.value))
        ahead = np.searchsorted(self.value, self.value + low, "right") - 1
        return float((self.value[np.maximum(ahead, index)] - self.value).max())


def response_levels(problem: Problem) -> list[Levels]:
    """The levels of each response that varies, or the classes."""
    response = problem.response
    if response.n_classes:
        classes = problem.moments(Slices())
        return [Levels(column=0, value=classes.number.astype(np.float64), share=classes.fraction)]
    histograms = enumerate(response.histogram(LEVELS, j) for j in range(response.size))
    found = [Levels(column=j, value=value, share=share) for j, (value, share) in histograms]
    return [levels for levels in found if len(levels.share) > 1]


def simple_contours(problem: Problem, fraction: float) -> tuple[Array, dict[str, Any], str]:
    """2I - K, with K averaged over the responses; the details; and a note for the summary."""
    classes, total = problem.response.n_classes, problem.total_weight
    responses = response_levels(problem)
    cutoffs = np.zeros(problem.response.size)
    kept = np.full(problem.response.size, np.nan)
    factors = []
    for levels in responses:
        j = levels.column
        cutoffs[j] = 0 if classes else levels.cutoff(fraction, problem.n)
        # Each row is within the cutoff of itself, but that makes no pair.
        kept[j] = max(levels.paired(cutoffs[j]) - 1 / problem.n, problem.n**-2)
        factors.append(levels.near(cutoffs[j], levels.share) / kept[j])
    scatter, *sums = problem.reduce(functools.partial(_sums, responses, factors))
    for levels, own in zip(responses, sums, strict=True):
        scatter -= own.T @ levels.near(cutoffs[levels.column], own) / (total * kept[levels.column])
    kept /= 1 - 1 / problem.n
    details: dict[str, Any] = {"rows_used": problem.n_rows, "pair_fraction": ("response", kept)}
    if not classes:
        details["cutoff"] = "response", cutoffs
    which = "in the same class" if classes else "nearest in y"
    note = (
        f"Contours: the {np.nanmean(kept):.1%} of pairs {which}, among all {problem.n_rows} rows."
    )
    return 2 * (problem.covariance - scatter / (total * len(responses))), details, note


def _sums(responses: list[Levels], factors: list[Array], block: Block) -> tuple[Array, ...]:
    """The sum of w k z z' over all the responses, and for each its levels' sums of w z."""
    weight, sums = np.zeros(len(block)), []
    weighted = block.x.T if block.weight is None else block.x.T * block.weight
    for levels, factor in zip(responses, factors, strict=True):
        at = np.searchsorted(levels.value[:-1], block.y[:, levels.column])
        weight += factor[at]
        sums.append(np.stack([np.bincount(at, row, len(factor)) for row in weighted], axis=1))
    scaled = block.x * np.sqrt(weight * block.w)[:, None]
    return np.dot(scaled.T, scaled), *sums
