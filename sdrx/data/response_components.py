"""The leading principal components of many responses, from a fixed number of passes over y."""

from __future__ import annotations

import functools
from dataclasses import dataclass, replace

import numpy as np

from sdrx.data.rows import Block
from sdrx.data.table import Table, refuse_few_rows
from sdrx.errors import InputError
from sdrx.numerics import Array
from sdrx.numerics.cross_moments import CrossMoments
from sdrx.numerics.linalg import eigen, leading_signs, orthonormal
from sdrx.numerics.stages import Affine

# Up to this many rows, the components are exact, from the rows' Gram matrix.
_GRAM_ROWS = 2048
# Otherwise so many more directions than are wanted are refined, in so many passes.
_SPARE, _PASSES = 64, 4


@dataclass(frozen=True, kw_only=True, eq=False)
class ResponseComponents:
    """The components are `(y - mean) @ weights`: uncorrelated, and each of unit variance."""

    mean: Array
    weights: Array
    #: (components, responses): the regression of y on them.
    patterns: Array
    #: Each one's share of the variance of the scaled responses.
    share: Array
    #: How many responses they come from.
    responses: int

    @classmethod
    def of(cls, rows: Table, count: int, weight: Array, standardize: bool) -> ResponseComponents:
        """Up to `count` components. `weight` multiplies each response's variance."""
        moments = rows.reduce(functools.partial(_cross_moments, None))
        if moments is None:
            refuse_few_rows()
        mean, variance = moments.y_mean, moments.squares / moments.weight
        scale = response_scale(variance, weight, standardize)
        if not scale.any():
            raise InputError("y is constant or has weight 0 on the samples used.")

        def with_y(axes: Array) -> Array:
            """The covariance of y with its scores on some axes of the scaled responses."""
            found = rows.reduce(functools.partial(_cross_moments, axes * scale[:, None]))
            return np.asarray(found.products / found.weight)

        if len(mean) <= count + _SPARE:
            axes = np.eye(len(mean))
        elif rows.size <= _GRAM_ROWS:
            axes = _axes_from_gram(rows, mean, scale, count)
        else:
            axes = np.random.default_rng(0).standard_normal((len(mean), count + _SPARE))
            for _ in range(_PASSES):
                axes = orthonormal(with_y(axes) * scale[:, None])
        covariances = with_y(axes)
        values, turn = eigen(axes.T @ (covariances * scale[:, None]))
        count = min(count, int(np.sum(values > 1e-11 * values[0])))
        values, turn = values[:count], turn[:, :count]
        turn = turn * leading_signs(axes @ turn) / np.sqrt(values)
        return cls(
            mean=mean,
            weights=axes @ turn * scale[:, None],
            patterns=(covariances @ turn).T,
            share=values / (variance @ scale**2),
            responses=len(mean),
        )

    def first(self, count: int) -> ResponseComponents:
        return replace(
            self,
            weights=self.weights[:, :count],
            patterns=self.patterns[:count],
            share=self.share[:count],
        )

    def scores(self, block: Block) -> Array:
        return np.asarray((block.y - self.mean) @ self.weights)

    @property
    def back(self) -> Affine:
        """From the components to y."""
        return Affine(self.patterns, self.mean)

    def __str__(self) -> str:
        return (
            f"the {len(self.share)} leading components of the {self.responses} responses, which "
            f"hold {self.share.sum():.0%} of their variance"
        )


def response_scale(variance: Array, weight: Array, standardize: bool) -> Array:
    """What each centred response is multiplied by: 0 if it is constant or has no weight."""
    return np.asarray(np.sqrt(weight / np.where(variance > 0, variance**standardize, np.inf)))


def _cross_moments(weights: Array | None, block: Block) -> CrossMoments:
    scores = block.y[:, :0] if weights is None else block.y @ weights
    return CrossMoments.of(scores, block.y, block.w)


def _axes_from_gram(rows: Table, mean: Array, scale: Array, count: int) -> Array:
    block = rows.in_memory()
    y = block.y - mean
    y *= scale
    y *= np.sqrt(block.share)[:, None]
    return orthonormal(y.T @ eigen(y @ y.T)[1][:, :count])
