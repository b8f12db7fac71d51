"""The model y = mu(x) + exp(eta(x)) e, and the information in its span and its coefficients."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from sdrx.plugin import Array, Surface, complement, landmark_kernel, orthonormal
from sdrx_plugins.kernel.lsr_noise import Noise
from sdrx_plugins.kernel.search import PRECISION

# Leverages visit the rows twice, and keep the derivatives of so many tiles in between.
_TILE_ROWS, _KEPT_TILES = 1024, 10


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

    def _jacobians(self, x: Array, weights: Sequence[Array]) -> list[Array]:
        """(parameters, rows): the derivatives of mu and of eta, times the roots of the weights."""
        jacobians, off = [], self._others.T @ x.T
        for surface, weight, at in zip(self.surfaces, weights, self._places, strict=True):
            features, root = surface.features(x), np.sqrt(weight)
            slopes = (self.basis.T @ surface.matrix) @ surface.slopes(x, features)[:, 0].T
            jacobian, free = np.empty((len(at), len(x))), len(slopes) * len(off)
            turn = jacobian[:free].reshape(len(slopes), *off.shape)
            np.multiply((slopes * root)[:, None], off, out=turn)
            np.multiply(features.T, root, out=jacobian[free:-1])
            jacobian[-1] = root
            jacobians.append(jacobian)
        return jacobians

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

    def leverages(self, x: Array, weights: Sequence[Array]) -> Array:
        """How far each row pulls mu and eta towards itself, through the span as well."""
        weights = [w / variance for w, variance in zip(weights, self.variances, strict=True)]

        @functools.lru_cache(_KEPT_TILES)
        def jacobians(start: int) -> list[Array]:
            part = slice(start, start + _TILE_ROWS)
            return self._jacobians(x[part], [w[part] for w in weights])

        starts, blocks = range(0, len(x), _TILE_ROWS), [np.ix_(at, at) for at in self._places]
        information = self.prior()
        for start in starts:
            for jacobian, block in zip(jacobians(start), blocks, strict=True):
                information[block] += jacobian @ jacobian.T
        inverse = np.linalg.inv(_steadied(information))
        inverses, found = [inverse[block] for block in blocks], np.empty((len(weights), len(x)))
        # The last tiles are still at hand.
        for start in reversed(starts):
            for k, jacobian in enumerate(jacobians(start)):
                own = np.einsum("ij,ij->j", inverses[k] @ jacobian, jacobian)
                found[k, start : start + _TILE_ROWS] = own
        return found


def _steadied(information: Array) -> Array:
    """Wide kernels make the features dependent to within rounding."""
    return information + np.diag(1e-11 * information.diagonal())
