"""The coordinates that a method works in: scaling, numerical rank, regularisation, whitening."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from sdrx.numerics import Array
from sdrx.numerics.linalg import leading_signs

EPS = float(np.finfo(np.float64).eps)
#: With this many samples for each feature, nothing is regularised by default.
SAMPLES_PER_FEATURE = 5


@dataclass(frozen=True)
class Frame:
    """The map `((x - mean)[columns] * scale) @ rotation` to working coordinates."""

    columns: Array
    scale: Array
    rotation: Array | None
    #: The numerical rank of x.
    rank: int
    #: The ridge applied, as a multiple of the features' mean variance.
    ridge: float = 0.0
    #: The number of principal components kept, if that is fewer than the rank.
    max_rank: int | None = None
    #: log |covariance of x| - log |covariance of the working coordinates|, at full rank.
    log_det: float = 0.0
    #: The number of features that vary, and their total variance once scaled.
    n_features: int = 0
    trace: float = 0.0
    standardized: bool = False

    @property
    def size(self) -> int:
        return len(self.columns) if self.rotation is None else self.rotation.shape[1]

    @property
    def regularized(self) -> bool:
        return self.ridge > 0 or self.max_rank is not None

    def rows(self, centred: Array) -> Array:
        """Rows of centred x, in working coordinates. Columns past those of x are ignored."""
        scaled = centred[..., self.columns] * self.scale
        return np.asarray(scaled if self.rotation is None else scaled @ self.rotation)

    def covariance(self, covariance: Array) -> Array:
        """A covariance of x, in working coordinates."""
        return self.rows(self.rows(covariance).T)

    def weights(self, basis: Array, n_features: int) -> Array:
        """Directions in working coordinates, as weights on x."""
        weights = np.zeros((n_features, basis.shape[1]))
        turned = basis if self.rotation is None else self.rotation @ basis
        weights[self.columns] = self.scale[:, None] * turned
        return weights


@dataclass(frozen=True)
class Policy:
    """What the method and the user ask of the working coordinates."""

    whiten: bool
    standardize: bool
    #: Whether the default regularisation is a ridge, as opposed to dropping components.
    shrink: bool
    max_rank: int | None
    ridge: float | None
    #: The fewest components that the default may keep.
    at_least: int

    def regularization(
        self, values: Array, trace: float, n: float, p: int, signal: Callable[[], Array]
    ) -> tuple[int, float]:
        """How many of the descending eigenvalues to keep, and the ridge to add to them.

        `signal` gives the principal scores' covariances with y, scaled to a total variance of 1.
        """
        if self.max_rank is not None or self.ridge is not None:
            return min(len(values), self.max_rank or len(values)), float(self.ridge or 0)
        if not self.regularizes(n, p):
            return len(values), 0.0
        # Regularisation fades out towards the sample size at which the default ends.
        fade, relative = 1 - n / (SAMPLES_PER_FEATURE * p), values * p / trace
        if self.shrink:
            explained = (signal()[: len(values)] ** 2).sum(axis=1) / values
            ridges = p / n * fade * 2 ** np.linspace(-2, 3, 21)
            return len(values), _likeliest_ridge(ridges, relative, explained, n)
        keep = min(int(np.sum(relative > p / n * fade**2)), int(n / 4))
        return min(len(values), max(keep, self.at_least)), 0.0

    def regularizes(self, n: float, p: int) -> bool:
        if self.max_rank is not None or self.ridge is not None:
            return self.max_rank is not None or bool(self.ridge)
        return self.whiten and n < SAMPLES_PER_FEATURE * p


def _likeliest_ridge(ridges: Array, values: Array, explained: Array, n: float) -> float:
    """Twice the ridge with which a linear model of y has the greatest marginal likelihood.

    Twice, because the scores are then rescaled to fit y, which undoes part of the shrinkage.
    """
    ratios = 2 * values / ridges[:, None]
    unexplained = np.maximum(1 - ratios / (1 + ratios) @ explained, EPS)
    return float(ridges[np.argmin((n - 1) * np.log(unexplained) + np.log1p(ratios).sum(axis=1))])


def rounding_variance(mean: Array, variance: Array, precision: Array) -> Array:
    """The variance that storing each feature at its precision could produce on its own."""
    return np.asarray((precision * mean) ** 2 + precision**2 * variance)


def feature_scale(variance: Array, noise: Array, weight: Array | None, standardize: bool) -> Array:
    """What each centred feature is multiplied by: zero for a constant."""
    scale = (variance > noise).astype(np.float64)
    if standardize:
        np.divide(scale, np.sqrt(variance), out=scale, where=scale > 0)
    return scale if weight is None else scale * np.sqrt(weight)


def frame_of_covariance(
    covariance: Array,
    noise: Array,
    scale: Array,
    n: float,
    policy: Policy,
    signal: Callable[[], Array],
) -> Frame:
    """The working coordinates for features with this covariance and `feature_scale`.

    `signal` gives their covariances with y, scaled to a total variance of 1.
    """
    columns = np.flatnonzero(scale)
    p = len(columns)
    if p < len(scale):
        covariance, noise, scale = covariance[columns][:, columns], noise[columns], scale[columns]
    unit = 1 / np.sqrt(covariance.diagonal())
    values, vectors = np.linalg.eigh(covariance * unit * unit[:, None])
    real = values > np.maximum(p * EPS * values[-1], (noise * unit**2) @ vectors**2)
    rank, trace = int(real.sum()), float(covariance.diagonal() @ scale**2)
    frame = Frame(
        columns,
        scale,
        None,
        rank,
        0.0,
        None,
        -2 * np.log(scale).sum(),
        p,
        trace,
        policy.standardize,
    )

    if policy.regularizes(n, p):
        if not np.allclose(scale, unit, rtol=1e-12, atol=0):
            values, vectors = np.linalg.eigh(covariance * scale * scale[:, None])
            real = (np.arange(p) >= p - rank) & (values > EPS * values[-1])
        values, vectors = values[real][::-1], vectors[:, real][:, ::-1]
        keep, ridge = policy.regularization(
            values, trace, n, p, lambda: (vectors.T * scale) @ signal()[columns]
        )
        rotation = (vectors * leading_signs(vectors))[:, :keep]
        log_det = frame.log_det
        if policy.whiten:
            spread = values[:keep] + ridge * trace / p
            rotation, log_det = rotation / np.sqrt(spread), log_det + np.log(spread).sum()
        max_rank = keep if keep < rank else None
        return replace(frame, rotation=rotation, ridge=ridge, max_rank=max_rank, log_det=log_det)
    if not policy.whiten:
        return frame
    values, vectors = values[real], vectors[:, real]
    rotation = vectors / np.sqrt(values)
    # The symmetric root does not depend on how the eigenvectors happened to be signed or turned.
    rotation = rotation @ vectors.T if rank == p else rotation * leading_signs(vectors)
    log_det = np.log(values).sum() - 2 * np.log(unit).sum()
    return replace(frame, scale=unit, rotation=rotation, log_det=log_det)


def frame_of_spectrum(
    values: Array, trace: float, scale: Array, n: float, policy: Policy, signal: Callable[[], Array]
) -> Frame:
    """The working coordinates for the principal scores, of these variances, of scaled features."""
    p = int(np.count_nonzero(scale))
    keep, ridge = policy.regularization(values, trace, n, p, signal)
    spread = values[:keep] + ridge * trace / p if policy.whiten else np.ones(keep)
    max_rank = keep if keep < len(values) else None
    log_det = float(np.log(spread).sum() - 2 * np.log(scale[scale > 0]).sum())
    return Frame(
        np.arange(keep),
        spread**-0.5,
        None,
        len(values),
        ridge,
        max_rank,
        log_det,
        p,
        trace,
        policy.standardize,
    )
