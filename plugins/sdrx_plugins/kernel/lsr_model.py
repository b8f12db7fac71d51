"""The model y = mu(x) + exp(eta(x)) e, and the information in its span and its coefficients."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from sdrx.plugin import Array, Surface, complement, landmark_kernel, orthonormal
from sdrx_plugins.kernel.lsr_noise import Noise
from sdrx_plugins.kernel.search import PRECISION

_TILE_ROWS = 2048


@dataclass(frozen=True, kw_only=True)
class LocationScale:
    """Surfaces for mu and eta on one span, the prior precision of each, and the noise.

    Its parameters are a turn of the span, and then each surface's coefficients and intercept.
    """

    surfaces: tuple[Surface, ...]
    #: The variance of each surface's working response, which sets the scale of its prior.
    variances: tuple[float, ...]
    noise: Noise

    @functools.cached_property
    def basis(self) -> Array:
        return orthonormal(self.surfaces[0].matrix)

    @functools.cached_property
    def _others(self) -> Array:
        return complement(self.basis)

    @functools.cached_property
    def _places(self) -> list[Array]:
        """Where the parameters that each surface depends on are among them all."""
        free = self._others.shape[1] * self.basis.shape[1]
        ends = np.cumsum([free] + [len(surface.coefficients) + 1 for surface in self.surfaces])
        return [np.r_[:free, ends[k] : ends[k + 1]] for k in range(len(self.surfaces))]

    def values(self, x: Array) -> list[Array]:
        """mu and eta."""
        return [surface.values(surface.features(x))[:, 0] for surface in self.surfaces]

    def linearised(self, x: Array) -> tuple[list[Array], list[Array]]:
        """mu and eta, and the derivatives of each in its parameters."""
        values, jacobians, off = [], [], x @ self._others
        for surface in self.surfaces:
            features = surface.features(x)
            slopes = surface.slopes(x, features)[:, 0] @ (surface.matrix.T @ self.basis)
            turn = (slopes[:, :, None] * off[:, None]).reshape(len(x), -1)
            values.append(surface.values(features)[:, 0])
            jacobians.append(np.column_stack([turn, features, np.ones(len(x))]))
        return values, jacobians

    def prior(self) -> Array:
        """The prior precision of the parameters."""
        size = self._places[-1][-1] + 1
        precision = np.zeros((size, size))
        for surface, variance, at in zip(self.surfaces, self.variances, self._places, strict=True):
            metric, free = self.basis.T @ surface.matrix, len(at) - len(surface.coefficients) - 1
            across = np.eye(self._others.shape[1])
            precision[:free, :free] += PRECISION * np.kron(metric @ metric.T, across)
            # A trend and the intercept have no prior.
            own = at[free : free + len(surface.centres)]
            precision[np.ix_(own, own)] = (
                surface.ridge * landmark_kernel(surface.centres) / variance
            )
        return precision

    def information(self, jacobians: Sequence[Array], weights: Sequence[Array]) -> Array:
        """The Fisher information of some rows, given their weight for each surface."""
        total = np.zeros((self._places[-1][-1] + 1,) * 2)
        for jacobian, weight, at in zip(jacobians, weights, self._places, strict=True):
            scaled = jacobian * np.sqrt(weight)[:, None]
            total[np.ix_(at, at)] += scaled.T @ scaled
        return total

    def leverages(self, x: Array, weights: Sequence[Array]) -> list[Array]:
        """How far each row pulls mu and eta towards itself, through the span as well."""
        weights = [w / variance for w, variance in zip(weights, self.variances, strict=True)]
        total = self.prior()
        for part in _parts(len(x)):
            total += self.information(self.linearised(x[part])[1], [w[part] for w in weights])
        inverse = np.linalg.inv(_steadied(total))
        found = np.empty((len(weights), len(x)))
        for part in _parts(len(x)):
            for k, jacobian in enumerate(self.linearised(x[part])[1]):
                own = inverse[np.ix_(self._places[k], self._places[k])]
                found[k, part] = np.einsum("ij,ij->i", jacobian @ own, jacobian)
        return list(found * weights)


def _parts(count: int) -> list[slice]:
    return [slice(start, start + _TILE_ROWS) for start in range(0, count, _TILE_ROWS)]


def _steadied(information: Array) -> Array:
    """Wide kernels make the features dependent to within rounding."""
    return information + np.diag(1e-11 * information.diagonal())
