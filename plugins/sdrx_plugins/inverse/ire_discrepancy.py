"""The quadratic discrepancy between a matrix and one of low rank, and its minimum.

Matrices are (functions of y, coordinates of x), so the fitted one is C B' for a basis B.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from sdrx.plugin import Array, Optimum, complement

# This is added to the variances, which are near 1. It keeps the weight finite for a combination
# that is known exactly, as when a predictor gives the slice away.
_LEAST_VARIANCE = 1e-11
_STEPS, _HALVINGS = 200, 30


@dataclass(frozen=True, kw_only=True)
class Discrepancy:
    """r' weight r, where r is `target - C B'` flattened."""

    target: Array
    weight: Array

    @classmethod
    def of(cls, target: Array, covariance: Array) -> Discrepancy:
        """Weighted by the inverse of the flattened target's covariance."""
        floor = _LEAST_VARIANCE * np.eye(len(covariance))
        return cls(target=target, weight=np.linalg.inv(covariance + floor))

    @property
    def at_zero(self) -> float:
        """The value for a basis of no columns."""
        return float(self.target.ravel() @ self.weight @ self.target.ravel())

    def at(self, basis: Array) -> tuple[float, Array, Array]:
        """The least value for this basis, the C that gives it, and `weight @ r` as a matrix."""
        (h, p), target = self.target.shape, self.target.ravel()
        design = _kron(np.eye(h), basis)
        weighted = self.weight @ design
        loadings = np.linalg.solve(design.T @ weighted, target @ weighted)
        residual = target - design @ loadings
        pull = self.weight @ residual
        return float(residual @ pull), loadings.reshape(h, -1), pull.reshape(h, p)

    def within(self, space: Array) -> tuple[float, Discrepancy]:
        """For bases `space @ B`: a constant, and a discrepancy in B, whose sum is this one."""
        constant, target, _ = self.at(space)
        design = _kron(np.eye(len(target)), space)
        return constant, Discrepancy(target=target, weight=design.T @ self.weight @ design)

    def leading(self, d: int) -> Array:
        """The basis that is best without weights."""
        return np.asarray(np.linalg.svd(self.target, full_matrices=False)[2][:d].T)

    def minimum(self, basis: Array) -> Optimum:
        """Newton's method on the span, from an orthonormal basis."""
        d = basis.shape[1]
        if d >= min(self.target.shape):
            return Optimum(self.leading(d), 0.0, 0, True)
        across = complement(basis)
        value, loadings, pull = self.at(basis)
        for count in range(_STEPS):
            step, gain = self._newton_step(basis, across, loadings, pull)
            if gain <= 1e-9 * value:
                return Optimum(basis, value, count, True)
            for _ in range(_HALVINGS):
                frame = np.linalg.qr(basis + across @ step, mode="complete")[0]
                if (trial := self.at(frame[:, :d]))[0] < value:
                    break
                step /= 2
            else:
                # What is left to gain is lost in rounding.
                return Optimum(basis, value, count, True)
            basis, across, (value, loadings, pull) = frame[:, :d], frame[:, d:], trial
        return Optimum(basis, value, _STEPS, False)

    def _newton_step(
        self, basis: Array, across: Array, loadings: Array, pull: Array
    ) -> tuple[Array, float]:
        """The move A of the basis to `basis + across @ A`, and the fall that it promises."""
        (h, d), slope = loadings.shape, pull @ across
        jacobian = np.hstack([_kron(np.eye(h), basis), _kron(loadings, across)])
        gauss_newton = jacobian.T @ self.weight @ jacobian
        # The fitted matrix has a term in the product of the moves of C and of B.
        mixed = (slope[:, None, None, :] * np.eye(d)[:, :, None]).reshape(h * d, -1)
        hessian = gauss_newton.copy()
        hessian[: h * d, h * d :] -= mixed
        hessian[h * d :, : h * d] -= mixed.T
        try:
            np.linalg.cholesky(hessian)
        except np.linalg.LinAlgError:
            hessian = gauss_newton + 1e-12 * gauss_newton.trace() * np.eye(len(hessian))
        descent = pull.ravel() @ jacobian
        step = np.linalg.solve(hessian, descent)
        return step[h * d :].reshape(d, -1).T, float(step @ descent)


def _kron(a: Array, b: Array) -> Array:
    """`np.kron` for two matrices, without its overhead."""
    return np.asarray((a[:, None, :, None] * b[:, None]).reshape(len(a) * len(b), -1))
