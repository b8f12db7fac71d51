"""Estimates the covariance of standardised features, or its leading components, despite gaps.

`z` holds 0 at the `gaps`, and the rows' weights `w` sum to the number of rows that they are worth.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from sdrx.numerics import Array
from sdrx.numerics.filling import FullCovariance, solve_without_gaps
from sdrx.numerics.linalg import orthonormal

# No feature is taken to follow from the others more closely than this share of its variance.
_LEAST_NOISE = 1e-7
_MOST_STEPS, _SETTLED = 30, 1e-3
_FACTOR_STEPS = 8


def full_covariance(z: Array, gaps: Array, w: Array) -> tuple[Array, FullCovariance]:
    """The mean and the covariance that are likeliest, by EM (Dempster, Laird and Rubin 1977)."""
    share, p = w / w.sum(), z.shape[1]
    mean, covariance = np.zeros(p), np.eye(p)
    for _ in range(_MOST_STEPS):
        found = FullCovariance(precision=np.linalg.inv(covariance))
        filled = np.where(gaps, 0, z - mean)
        pull, doubt = -filled @ found.precision, np.zeros(p * p)
        for rows, at, precision in found.at_gaps(gaps):
            own, cells = np.linalg.inv(precision), (rows[:, None], at)
            filled[cells] = np.einsum("ijk,ik->ij", own, pull[cells])
            places = at[:, :, None] * p + at[:, None, :]
            doubt += np.bincount(places.ravel(), (own * share[rows, None, None]).ravel(), p * p)
        filled -= (shift := share @ filled)
        mean += shift
        covariance = filled.T @ (filled * share[:, None]) + doubt.reshape(p, p)
        covariance = (covariance + covariance.T) / 2 + _LEAST_NOISE * np.eye(p)
        # Relative to the last covariance, so that its smallest components settle too.
        change = covariance @ found.precision - np.eye(p)
        if not gaps.any() or np.vdot(change, change.T) <= p * _SETTLED**2:
            break
    return mean, FullCovariance(precision=np.linalg.inv(covariance))


@dataclass(frozen=True, kw_only=True, eq=False)
class RowFactors:
    """Some rows' leading components, on which any feature of theirs can be regressed."""

    w: Array
    factors: Array
    #: The covariance of a row's factors about these values.
    doubt: Array
    #: The variance of each factor's loadings, and that of what the factors leave.
    strength: Array
    noise: float

    @classmethod
    def of(cls, z: Array, gaps: Array, w: Array, count: int) -> RowFactors:
        """Variational Bayesian components (Ilin and Raiko 2010). Those that are noise fade."""
        found = cls._start(z, gaps, w, count)
        for _ in range(_FACTOR_STEPS if count else 0):
            found = found._step(z, gaps)
        return found

    @classmethod
    def _start(cls, z: Array, gaps: Array, w: Array, count: int) -> RowFactors:
        """The principal components, with the mean in each gap."""
        scaled = z * np.sqrt(w / w.sum())[:, None]
        if len(z) < z.shape[1]:
            axes = orthonormal(scaled.T @ np.linalg.eigh(scaled @ scaled.T)[1][:, ::-1][:, :count])
        else:
            axes = np.linalg.eigh(scaled.T @ scaled)[1][:, ::-1][:, :count]
        variance = ((scaled @ axes) ** 2).sum(axis=0) + _LEAST_NOISE
        left = (np.vdot(scaled, scaled) - variance.sum()) / z.shape[1]
        return cls(
            w=w,
            factors=z @ axes / np.sqrt(variance),
            doubt=np.zeros((count, count)),
            strength=variance / z.shape[1],
            noise=max(left, _LEAST_NOISE),
        )

    def regress(self, z: Array, gaps: Array) -> tuple[Array, Array, Array]:
        """Each feature's mean, its loadings, and the variance that they leave."""
        root, n = np.sqrt(self.w)[:, None], self.w.sum()
        design = np.hstack([root, root * self.factors])
        total = design.T @ design
        total[0, 0] += _LEAST_NOISE
        total[1:, 1:] += n * self.doubt + np.diag(self.noise / self.strength)
        found = solve_without_gaps(total, design, gaps.T, (z * root).T @ design)
        mean, loadings, seen = found[:, 0], found[:, 1:], self.w @ ~gaps
        squares = self.w @ np.where(gaps, 0, z - mean - self.factors @ loadings.T) ** 2
        # Each number that was fitted has taken up about one row's noise.
        fitted = 1 + np.sum(n * self.strength / (n * self.strength + self.noise))
        noise = (squares + fitted * self.noise) / np.maximum(seen, 1)
        noise += (loadings @ self.doubt * loadings).sum(axis=1)
        return mean, loadings, np.maximum(noise, _LEAST_NOISE)

    def _step(self, z: Array, gaps: Array) -> RowFactors:
        share, p = self.w / self.w.sum(), z.shape[1]
        mean, loadings, left = self.regress(z, gaps)
        seen, noise = share @ ~gaps, float(np.average(left, weights=share @ ~gaps + _LEAST_NOISE))
        identity, density = np.eye(len(self.doubt)), seen.mean()
        unsure = np.diag(1 / (density * self.w.sum() / noise + 1 / self.strength))
        gram = loadings.T @ loadings + p * unsure
        right = np.where(gaps, 0, z - mean) @ loadings
        factors = solve_without_gaps(gram + noise * identity, loadings, gaps, right)
        factors -= share @ factors
        doubt = np.linalg.inv(identity + gram * (density / noise))
        # Turn to factors of unit variance, whose loadings are orthogonal.
        root = np.linalg.cholesky(factors.T @ (factors * share[:, None]) + doubt)
        strength, axes = np.linalg.eigh(root.T @ gram @ root / p)
        turn = np.linalg.solve(root.T, axes)
        return RowFactors(
            w=self.w,
            factors=factors @ turn,
            doubt=turn.T @ doubt @ turn,
            strength=np.maximum(strength, _LEAST_NOISE**2),
            noise=noise,
        )
