"""The coordinates that a method works in: scaling, numerical rank, regularisation, whitening."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy.linalg import block_diag

from sdrx.data.labels import Labels
from sdrx.data.projection import Projection
from sdrx.data.table import Table
from sdrx.errors import InputError
from sdrx.numerics import Array
from sdrx.numerics.linalg import EPS, inverse_root, leading_signs
from sdrx.pipeline.options import Options
from sdrx.pipeline.regularization import distinct_rows, shrinkage, signal_along
from sdrx.plugin import Method, Problem

# Adding up a mean may lose so many steps, but no more than this share of a feature's variance.
_STEPS_IN_A_MEAN, _MOST_SHARED = 4, 1e-8


def rounding_variance(mean: Array, variance: Array, precision: Array) -> Array:
    """The variance that storing each feature at its precision could produce on its own."""
    return np.asarray((precision * mean) ** 2 + precision**2 * variance)


def feature_scale(variance: Array, noise: Array, weight: Array | None, standardize: bool) -> Array:
    """What each centred feature is multiplied by: zero for a constant."""
    scale = (variance > noise).astype(np.float64)
    if standardize:
        np.divide(scale, np.sqrt(variance), out=scale, where=scale > 0)
    return scale if weight is None else scale * np.sqrt(weight)


def scaled(
    labels: Labels,
    table: Table | None,
    kept: Array,
    mean: Array,
    variance: Array,
    standardize: bool,
) -> tuple[Projection, Array]:
    """The projection to the scaled features, and the variance that rounding could give each."""
    noise = rounding_variance(mean, variance, labels.precision[kept])
    scale = feature_scale(variance, noise, labels.weights_of(kept), standardize)
    if not scale.any():
        raise InputError("Every feature of x is constant or has weight 0 on the samples used.")
    found = Projection.of_features(
        table=table, kept=kept, mean=mean, variance=variance, scale=scale, standardized=standardize
    )
    return found, noise


def on_scaled_features(
    problem: Problem, methods: Sequence[Method], options: Options
) -> list[Problem]:
    """Each method's problem, from one whose columns are the features themselves."""
    base, problems = problem.projection, []
    for method in methods:
        plain, noise = scaled(
            problem.labels,
            problem.table,
            base.kept,
            base.mean,
            base.variance,
            options.standardizes(method),
        )
        working = _working(problem.with_projection(plain), noise, method, options)
        problems.append(problem.with_projection(working))
    return problems


def on_principal_scores(
    problem: Problem, methods: Sequence[Method], options: Options, diagonal: bool
) -> list[Problem]:
    """Each method's problem, from one whose columns are principal scores.

    They are `diagonal`, or uncorrelated, only on the very rows and weights that they came from.
    """
    covariance, base = problem.statistics.covariance, problem.projection
    values, vectors, rank = covariance.diagonal(), None, base.rank
    n, p = problem.n_rows, problem.n_features
    as_they_are = not diagonal and not any(
        method.traits.whitens or options.regularizes(method, n, p) for method in methods
    )
    if as_they_are:
        rank = min(rank, n - 1)
    elif not diagonal:
        values, vectors = (part[..., ::-1] for part in np.linalg.eigh(covariance))
        rank = min(int(np.sum(values > len(values) * EPS * values[0])), problem.n_rows - 1)
        values, vectors = values[:rank], vectors[:, :rank]
    columns = len(covariance)
    plain = replace(
        base.unturned(),
        standardized=base.standardized,
        principal=base.principal,
        dual=base.dual,
        exact=base.exact,
        used=np.arange(columns),
        unit=np.ones(columns),
        rank=rank,
        notes=base.notes,
        details=base.details,
    )
    problem = problem.with_projection(plain)
    found = [
        plain if as_they_are else _leading(problem, values, vectors, m, options) for m in methods
    ]
    if not base.exact:
        # The randomised route has left components out already.
        found = [replace(projection, max_rank=projection.size) for projection in found]
    return [problem.with_projection(projection) for projection in found]


def _working(problem: Problem, noise: Array, method: Method, options: Options) -> Projection:
    """The method's coordinates, for a problem on the scaled features."""
    plain, covariance = problem.projection, problem.statistics.covariance
    used, p = plain.used, plain.size
    if p < len(covariance):
        covariance, noise = covariance[used][:, used], noise[used]
    unit = 1 / np.sqrt(covariance.diagonal())
    values, vectors = np.linalg.eigh(covariance * unit * unit[:, None])
    real = values > np.maximum(p * EPS * values[-1], _rounding_along(vectors, noise * unit**2))
    plain = replace(plain, rank=int(real.sum()))
    if options.regularizes(method, distinct_rows(problem), p):
        if not np.allclose(plain.unit, unit, rtol=1e-12, atol=0):
            values, vectors = np.linalg.eigh(problem.covariance)
            real = (np.arange(p) >= p - plain.rank) & (values > EPS * values[-1])
        values, vectors = values[real][::-1], vectors[:, real][:, ::-1]
        return _leading(problem.with_projection(plain), values, vectors, method, options)
    if not method.traits.whitens:
        return plain
    values, vectors = values[real], vectors[:, real]
    rotation = vectors / np.sqrt(values)
    # The symmetric root does not depend on how the eigenvectors happened to be signed or turned.
    rotation = rotation @ vectors.T if plain.rank == p else rotation * leading_signs(vectors)
    log_det = np.log(values).sum() - 2 * np.log(unit).sum()
    return replace(plain, unit=unit, rotation=rotation, log_det=log_det)


def _rounding_along(vectors: Array, noise: Array) -> Array:
    """The variance that rounding could give each direction in the standardised features.

    Each has rounding of its own. If a mean across them was taken off, they share that of the mean.
    """
    shared = _STEPS_IN_A_MEAN * np.sqrt(np.minimum(noise, _MOST_SHARED))
    return np.asarray(noise @ vectors**2 + (shared @ vectors) ** 2)


def _leading(
    problem: Problem, values: Array, vectors: Array | None, method: Method, options: Options
) -> Projection:
    """Regularised coordinates, from the descending spectrum. Without vectors, x is diagonal."""
    plain = problem.projection
    vectors = None if vectors is None else vectors * leading_signs(vectors)
    chosen = shrinkage(problem, values, vectors, method, options)
    keep = min(len(values), chosen.keep or len(values))
    mean_variance = plain.trace / problem.n_features
    spread = (
        values[:keep] + chosen.ridge * mean_variance if method.traits.whitens else np.ones(keep)
    )
    found = replace(
        plain,
        ridge=chosen.ridge,
        max_rank=keep if keep < plain.rank else None,
        log_det=plain.log_det + float(np.log(spread).sum()),
    )
    if chosen.ridge_of_rest is not None and keep < len(values):
        rest = values[keep:, None]
        slopes = signal_along(problem, vectors)[keep : len(values)]
        slopes = slopes / (rest + chosen.ridge_of_rest * mean_variance)
        turn = block_diag(np.diag(spread**-0.5), slopes @ inverse_root(slopes.T @ (slopes * rest)))
        found = replace(found, ridge_of_rest=chosen.ridge_of_rest)
        if vectors is None:
            return replace(
                found, used=np.arange(len(values)), unit=np.ones(len(values)), rotation=turn
            )
        return replace(found, rotation=vectors @ turn)
    if vectors is None:
        return replace(found, used=np.arange(keep), unit=spread**-0.5)
    rotation = vectors[:, :keep] / np.sqrt(spread)
    # With the symmetric root, each working coordinate still stands for one feature.
    return replace(found, rotation=rotation if method.traits.reducible else rotation @ vectors.T)
