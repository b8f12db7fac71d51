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
    diagonal,
    eigen,
    stackable,
)
from sdrx_plugins.linear.selection import cross_validated, first_few

# Cross-validation looks no further: by then the fit has reached that of least squares.
_MOST_CHOSEN = 40


@dataclass(frozen=True, kw_only=True)
class PLS(Method):
    """Partial least squares (Wold 1975): the directions that covary most with y, in turn.

    This is the covariance form of Dayal and MacGregor (1997), which equals NIPALS. SIMPLS differs
    for several responses. When x is standardised, so are several numeric responses. Once y is
    fitted exactly, further components follow the variance that is left in x.

    By default it keeps the fewest components, of at most 40, whose five-fold error is within 0.01%
    of the least. `details.cv_error` has that error over that of the mean, averaged over the
    responses. For wide data all folds share the principal scores, so measure skill with
    `cross_validate`.

    `details` also has each feature's `vip`, and each component's `explained_variance_ratio` of x
    and `explained_y_ratio`.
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

    @stackable
    def fit(self, problem: Problem) -> Estimate:
        y, covariance = problem.moments(Responses()), problem.covariance
        variance = diagonal(y.covariance)
        scale = np.ones(variance.shape)
        if not problem.response.n_classes:
            scale = problem.response.scale(variance, problem.standardized)
        cross = y.cross * scale[..., None, :]

        def components(train: Joint, most: int) -> Array:
            return _rotations(train.xx, train.xy * scale[..., None, :], most)[0].mT

        count = np.asarray(problem.n_components)
        details: dict[str, Any] = {}
        if problem.auto:
            count, details = cross_validated(problem, min(int(count), _MOST_CHOSEN), components)
        kept = first_few(count)
        rotations, weights = _rotations(covariance, cross, kept.shape[-1], fill=True)
        loadings = rotations @ covariance
        spread = np.vecdot(rotations, loadings)
        explained = ((rotations @ cross) ** 2).sum(axis=-1) / spread * kept
        of_x = (
            np.vecdot(loadings, loadings) / spread / np.asarray(problem.total_variance)[..., None]
        )
        details["explained_variance_ratio"] = "component", of_x
        of_y = explained / np.vecdot(variance, scale**2)[..., None]
        details["explained_y_ratio"] = "component", of_y
        share = explained / np.maximum(explained.sum(axis=-1, keepdims=True), 1e-300)
        vip = loadings / spread[..., None] @ weights.mT * np.sqrt(share)[..., None, :]
        basis = (rotations * kept[..., None]).mT
        return Estimate(basis=basis, details=details, importance={"vip": vip})


def _rotations(
    covariance: Array, cross: Array, count: int, fill: bool = False
) -> tuple[Array, Array]:
    """As rows: the directions of the scores, and the unit weights that they come from.

    When y is fitted before `count` is reached the rest are 0, or with `fill` go on by variance.
    """
    *leading, size, responses = cross.shape
    if responses > size:
        # Only `cross @ cross.T` matters, so a square factor stands for any number of responses.
        cross = np.asarray(np.linalg.qr(cross.mT, mode="r")).mT
    rotations, loadings, weights = np.zeros((3, *leading, count, size))
    cross, variance = cross.mT.copy(), diagonal(covariance)
    negligible = 1e-26 * np.einsum("...ij,...ij->...", cross, cross)
    done, rest = np.zeros(leading, bool), None
    for a in range(count):
        fitted = (np.einsum("...ij,...ij->...", cross, cross) <= negligible) & ~done
        done |= fitted
        weight = _leading_direction(cross)
        if fill and fitted.any():
            axes = eigen(covariance - covariance @ rotations.mT @ loadings)[1].mT
            axes = np.roll(axes, a, axis=-2)
            rest = axes if rest is None else np.where(fitted[..., None, None], axes, rest)
        if rest is not None:
            weight = np.where(done[..., None], rest[..., a, :], weight)
        rotation = weight / np.sqrt(np.vecdot(weight, weight) + 1e-300)[..., None]
        weights[..., a, :] = rotation
        # A second sweep removes what rounding left of the earlier components.
        for _ in range(2 if a else 0):
            along = _times(loadings[..., :a, :], rotation)
            rotation = rotation - _times(rotations[..., :a, :].mT, along)
        product = _times(covariance, rotation)
        spread = np.vecdot(rotation, product)
        if not fill:
            done |= spread <= 1e-14 * np.vecdot(rotation**2, variance)
            if done.all():
                break
            if done.any():
                rotation, spread = rotation * ~done[..., None], np.where(done, np.inf, spread)
        rotations[..., a, :], loadings[..., a, :] = rotation, product / spread[..., None]
        cross -= _times(cross, rotation)[..., None] * loadings[..., a : a + 1, :]
    return rotations, weights


def _leading_direction(rows: Array) -> Array:
    """Along the first right singular vector."""
    if rows.shape[-2] == 1:
        return rows[..., 0, :]
    return _times(rows.mT, eigen(rows @ rows.mT)[1][..., 0])


def _times(matrix: Array, vector: Array) -> Array:
    if matrix.ndim > 2:
        # On many small matrices, this is quicker than a call to BLAS for each.
        return np.asarray(np.einsum("...ij,...j->...i", matrix, vector))
    return np.asarray(matrix @ vector)
