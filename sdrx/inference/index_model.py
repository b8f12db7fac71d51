"""Least squares for functions of y that are a smooth link of a few directions in x.

Unlike those of inverse regression, its directions are right however the predictors are distributed.
"""

from __future__ import annotations

import functools
from dataclasses import dataclass, replace

import numpy as np

from sdrx.numerics import Array
from sdrx.numerics.linalg import complement, inverse_root, orthonormal

_STEPS, _HALVINGS = 25, 6
# The search ends when a step gains less than this share of one row's squared error.
_SETTLED = 0.02
# No bump of the link is narrower than this, in standard deviations of the scores.
_NARROWEST = 0.05


@dataclass(frozen=True, kw_only=True, eq=False)
class NullModel:
    """The best link for some directions: a line, plus a multiquadric about each of some centres.

    Every array with a row for each sample is multiplied by `root`, except for x.
    """

    #: Whitened.
    x: Array
    targets: Array
    #: A column of the roots of the weights, whose squares have a mean of 1.
    root: Array
    #: Orthonormal columns.
    directions: Array
    centres: Array
    widths: Array

    @classmethod
    def fitted(cls, x: Array, targets: Array, root: Array, start: Array, bumps: int) -> NullModel:
        """Gauss-Newton steps from some directions, with a link of so many bumps."""
        directions = orthonormal(start)
        scores = x @ directions
        # Centres crowd towards the ends of the ranks, where the scores spread out.
        ranks = np.sin(np.pi / 2 * (np.arange(bumps) + 0.5) / bumps) ** 2
        centres = scores[np.argsort(scores[:, 0])[(ranks * len(x)).astype(np.intp)]]
        apart = np.sort(np.linalg.norm(centres[:, None] - centres, axis=2), axis=1)
        widths = np.maximum(apart[:, 1:3].mean(axis=1), _NARROWEST)
        model = cls(
            x=x, targets=targets, root=root, directions=directions, centres=centres, widths=widths
        )
        for _ in range(_STEPS if directions.shape[1] < x.shape[1] else 0):
            tried = (model._moved(model.step / 2**k) for k in range(_HALVINGS))
            better = next((other for other in tried if other.error < model.error), model)
            gain, model = model.error - better.error, better
            if gain <= _SETTLED * model.error / len(x):
                break
        return model

    def without(self, span: Array) -> NullModel:
        """The best model whose directions are orthogonal to a span."""
        rest = complement(span)
        start, bumps = rest.T @ self.directions, len(self.centres)
        found = self.fitted(self.x @ rest, self.targets, self.root, start, bumps)
        return replace(found, x=self.x, directions=rest @ found.directions)

    @functools.cached_property
    def _link(self) -> tuple[Array, Array, Array]:
        """The bumps, an orthonormal basis of the link, and what takes its terms to that basis."""
        scores = self.x @ self.directions
        squares = (scores**2).sum(axis=1)[:, None] - 2 * scores @ self.centres.T
        bumps = np.sqrt(squares + (self.centres**2).sum(axis=1) + self.widths**2)
        terms = np.hstack([np.ones_like(self.root), scores, bumps]) * self.root
        whitener = inverse_root(terms.T @ terms, 1e-10)
        return bumps, terms @ whitener, whitener

    @property
    def basis(self) -> Array:
        """Orthonormal columns that span the links."""
        return self._link[1]

    @property
    def size(self) -> int:
        """How many numbers the fit has for one target."""
        return int(self.basis.shape[1] + self.directions.shape[1] * self.others.shape[1])

    @functools.cached_property
    def residuals(self) -> Array:
        return np.asarray(self.targets - self.basis @ (self.basis.T @ self.targets))

    @functools.cached_property
    def error(self) -> float:
        return float((self.residuals**2).sum())

    @functools.cached_property
    def others(self) -> Array:
        """The directions towards which the model's own can turn."""
        return complement(self.directions)

    @functools.cached_property
    def jacobian(self) -> Array:
        """(targets, rows, turns): how a turn moves the fit, beyond what a new link would absorb.

        Turns are numbered by the model's direction, and then by the other that it turns towards.
        """
        (bumps, basis, whitener), count = self._link, self.directions.shape[1]
        scores, across = self.x @ self.directions, self.x @ self.others * self.root
        parts = []
        for weights in (whitener @ (basis.T @ self.targets)).T:
            pull = weights[1 + count :] / bumps
            slopes = (
                weights[1 : 1 + count] + scores * pull.sum(axis=1)[:, None] - pull @ self.centres
            )
            moves = (slopes[:, :, None] * across[:, None]).reshape(len(scores), -1)
            parts.append(moves - basis @ (basis.T @ moves))
        return np.array(parts)

    @functools.cached_property
    def inverse_information(self) -> Array:
        flat = self.jacobian.reshape(-1, self.jacobian.shape[2])
        root = inverse_root(flat.T @ flat)
        return np.asarray(root @ root.T)

    @functools.cached_property
    def leverage(self) -> Array:
        """Each row's, in the link and in the directions."""
        in_turns = np.einsum("qij,qij->i", self.jacobian @ self.inverse_information, self.jacobian)
        return np.asarray((self.basis**2).sum(axis=1) + in_turns)

    @functools.cached_property
    def step(self) -> Array:
        """The change in the directions that Gauss-Newton would make next."""
        turns = self.inverse_information @ np.tensordot(self.residuals.T, self.jacobian, 2)
        return np.asarray(self.others @ turns.reshape(self.directions.shape[1], -1).T)

    def _moved(self, step: Array) -> NullModel:
        # The nearest orthonormal directions keep the scores facing the centres.
        left, _, right = np.linalg.svd(self.directions + step, full_matrices=False)
        return replace(self, directions=left @ right)
