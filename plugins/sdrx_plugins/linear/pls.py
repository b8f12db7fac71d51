"""Partial least squares."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from sdrx.plugin import (
    Array,
    Estimate,
    Joint,
    Method,
    Need,
    Problem,
    Response,
    Responses,
    Traits,
    eigen,
)
from sdrx_plugins.linear.selection import cross_validated

# Cross-validation looks no further: by then the fit has reached that of least squares.
_MOST_CHOSEN = 40


@dataclass(frozen=True, kw_only=True)
class PLS(Method):
    """Partial least squares (Wold 1975): the directions that covary most with y, in turn.

    This is the covariance form of Dayal and MacGregor (1997), which equals NIPALS. When x is
    standardised, so are several numeric responses. `details` has each feature's VIP.
    """

    name = "pls"
    traits = Traits(
        classes=True,
        several=True,
        fields=True,
        moments=True,
        whitens=False,
        unit_scores=False,
        predicts=True,
        chooses_components=True,
        nested=True,
    )

    def needs(self, response: Response) -> Sequence[Need[Any]]:
        return [Responses()]

    def fit(self, problem: Problem) -> Estimate:
        y, covariance = problem.moments(Responses()), problem.covariance
        variance = y.covariance.diagonal()
        scale = np.ones(len(variance))
        if not problem.response.n_classes:
            scale = problem.response.scale(variance, problem.standardized)

        def components(train: Joint, most: int) -> Array:
            return _rotations(train.xx, train.xy * scale, most)[0]

        count = problem.n_components
        details: dict[str, Any] = {}
        if problem.auto:
            count, details = cross_validated(problem, min(count, _MOST_CHOSEN), components)
        rotations, weights = _rotations(covariance, y.cross * scale, count, fill=True)
        loadings = covariance @ rotations
        spread = np.einsum("ij,ij->j", rotations, loadings)
        explained = ((rotations.T @ y.cross * scale) ** 2).sum(axis=1) / spread
        details["explained_variance_ratio"] = (
            "component",
            (loadings**2).sum(axis=0) / spread / problem.total_variance,
        )
        details["explained_y_ratio"] = "component", explained / (variance @ scale**2)
        share = explained / explained.sum() if explained.any() else explained
        vip = (loadings / spread).T @ weights * np.sqrt(share)
        return Estimate(basis=rotations, details=details, importance={"vip": vip})


def _rotations(
    covariance: Array, cross: Array, count: int, fill: bool = False
) -> tuple[Array, Array]:
    """The directions of the scores, and the unit weights that they come from.

    When y is fitted before `count` is reached this stops, or with `fill` goes on by variance.
    """
    if cross.shape[1] > len(cross):
        # Only `cross @ cross.T` matters, so a square factor stands for any number of responses.
        cross = np.asarray(np.linalg.qr(cross.T, mode="r")).T
    rotations, loadings, weights = np.zeros((3, count, len(covariance)))
    negligible = 1e-13 * np.linalg.norm(cross)
    rest: list[Array] = []
    for a in range(count):
        if not rest and np.linalg.norm(cross) > negligible:
            weight = _leading_direction(cross)
        elif fill:
            rest = rest or list(eigen(covariance - covariance @ rotations.T @ loadings)[1].T)
            weight = rest.pop(0)
        else:
            return rotations[:a].T, weights[:a].T
        rotation = weights[a] = weight / np.linalg.norm(weight)
        # A second sweep removes what rounding left of the earlier components.
        for _ in range(2):
            rotation = rotation - (loadings[:a] @ rotation) @ rotations[:a]
        product = covariance @ rotation
        spread = rotation @ product
        if not fill and spread <= 1e-14 * (rotation**2 @ covariance.diagonal()):
            return rotations[:a].T, weights[:a].T
        rotations[a], loadings[a] = rotation, product / spread
        cross = cross - loadings[a][:, None] * (rotation @ cross)
    return rotations.T, weights.T


def _leading_direction(cross: Array) -> Array:
    """Along the first left singular vector."""
    if cross.shape[1] == 1:
        return cross[:, 0]
    return np.asarray(cross @ eigen(cross.T @ cross)[1][:, 0])
