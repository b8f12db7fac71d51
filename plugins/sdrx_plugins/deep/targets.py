"""The response as a network's outputs, and those outputs as predictions."""

from __future__ import annotations

import numpy as np

from sdrx.plugin import (
    Affine,
    Array,
    Chain,
    Predictor,
    Problem,
    Responses,
    Softmax,
    joined,
    orthonormal,
)
from sdrx_plugins.deep.network import Network, random_network, stages

# The logit of padding, and of a class that has no rows. Its probability is exactly 0.
_NEVER = -1e4


class Targets:
    """Standardised responses, or class indicators."""

    def __init__(self, problem: Problem) -> None:
        moments = problem.moments(Responses())
        self.classes = bool(problem.response.n_classes)
        self._mean, self._scale = moments.mean, np.sqrt(moments.covariance.diagonal())
        # A constant response is no target: it is predicted by its mean.
        self._varying = np.flatnonzero(self.classes | (self._scale > 0))
        self.size = len(self._varying)

    def __call__(self, y: Array) -> Array:
        """The targets of some rows, with zeros for NaN."""
        if self.classes:
            return np.asarray(y == np.arange(self.size))
        centred = (y - self._mean)[:, self._varying]
        return np.asarray(np.nan_to_num(centred / self._scale[self._varying]))

    def head(self, rng: np.random.Generator, *sizes: int) -> Network:
        """A random network from these layers to the targets, which starts out at their mean."""
        *body, last = random_network(rng, *sizes, self.size)
        last[:] = 0
        if self.classes:
            present = np.flatnonzero(self._mean > 0)
            last[-1] = _NEVER
            last[-1, present] = np.log(self._mean[present])
        return [*body, last]

    def linear_head(self, rng: np.random.Generator, inputs: int, width: int) -> Network:
        """A head with one hidden layer that starts as a rotation: silu(v) - silu(-v) is v."""
        first, last = self.head(rng, inputs, width)
        half, size = width // 2, max(inputs, self.size)
        tall = orthonormal(rng.standard_normal((size, min(inputs, self.size))))
        weights = np.linalg.pinv(first[:inputs, :half]) @ (tall if size == inputs else tall.T)
        first[:, half : 2 * half] = -first[:, :half]
        last[: 2 * half, : self.size] = np.vstack([weights, -weights])
        return [first, last]

    def chain(self, head: Network, inputs: int) -> Chain:
        """The stages from a head's inputs to the expected targets."""
        return (*stages(head, inputs, self.size), *[Softmax()] * self.classes)

    def predictor(self, head: Network, turn: Array) -> Predictor:
        """The predictor from scores that give the head's inputs as `scores @ turn`."""
        *body, last = self.chain(head, turn.shape[1])
        if isinstance(last, Affine):
            (last,) = joined((last,), (Affine(np.diag(self._scale)[self._varying], self._mean),))
        return Predictor((*body, last)).after(Affine(turn))
