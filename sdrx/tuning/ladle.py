"""The ladle (Luo and Li 2016): past the true dimension, eigenvalues fall and directions wander.

Two changes make it a safe default. Eigenvalues are measured against their own bootstrap error, so
that units do not matter and weak signals show as n grows. Far rows are drawn in, so that heavy
tails do not pass for signal.
"""

from __future__ import annotations

import numpy as np

from sdrx.numerics import Array
from sdrx.numerics.linalg import inverse_root, orthonormal
from sdrx.pipeline.options import Options
from sdrx.plugin import Method, Problem
from sdrx.tuning.choice import Choice, room
from sdrx.tuning.refits import Sample
from sdrx.tuning.resampling import resampled_fits, resampler

_DRAWS = 40
# An eigenvalue counts half once it is so many bootstrap errors clear of the smallest. The error is
# the spectrum's mean one, or where that is larger, this share of its own.
_ERRORS, _OWN_ERROR = 25, 0.7
# At most half the rows are drawn in, and no more than this, so the change fades as n grows.
_FAR_ROWS = 400
# The last direction cannot wander. It counts if its eigenvalue is so many errors above zero, and a
# larger share of the first than heavy tails alone would give it.
_LAST_ERRORS, _LAST_SHARE = 2.5, 0.07


def by_ladle(
    problem: Problem, method: Method, options: Options, most: int, draws: int | None
) -> Choice:
    """Minimise the wandering of the first k directions plus the size of the next eigenvalue."""
    source, traits, in_working = (
        resampler(problem, method),
        method.traits,
        problem.projection.in_working,
    )
    fit = plain = source.fit(method, options, most)
    if isinstance(source, Sample) and traits.whitens and traits.needs_y and problem.p > 2:
        source = _drawn_in(source)
        fit = source.fit(method, options, most)
    count, draws = fit.scores.p, draws or _DRAWS
    basis, spectra, wander = orthonormal(in_working(fit.weights)), [], np.zeros(count + 1)
    for other, _ in resampled_fits(source, method, options, count=count, draws=draws, fewest=1):
        # A direction that a resample lacks, say with a rare class, has wandered all the way.
        cosines = np.zeros((count, count))
        cosines[:, : other.scores.p] = basis.T @ orthonormal(in_working(other.weights))
        wander += [(1 - abs(np.linalg.det(cosines[:k, :k]))) / draws for k in range(count + 1)]
        spectra.append(_leading(other.estimate.eigenvalues, count + 1))
    signed = np.array([_leading(fit.estimate.eigenvalues, count + 1), *spectra])
    if not traits.needs_y and count > 1:
        # Without y, noise scatters the eigenvalues about a level of its own, and not above zero.
        signed -= signed[:, [min(count, room(problem) - 1)]]
    # Eigenvalues that may be negative, as those now are, count by their squares.
    power = 2 if signed.min() < -1e-6 * signed.max() or not traits.needs_y else 1
    values, others = np.abs(signed[0]) ** power, np.abs(signed[1:]) ** power
    error = np.sqrt(((others - values) ** 2).mean(axis=0))

    if count == room(problem):
        first, last = np.abs(_leading(plain.estimate.eigenvalues, count)[[0, -1]]) ** power
        share = _LAST_SHARE + 3 / np.sqrt(problem.n)
        stands = last >= min(share, 1) * first and values[-2] > _LAST_ERRORS * error[-2]
        if count > 1 and not (stands and traits.needs_y):
            values, wander = values[:-1], wander[:-1]
        elif not stands:
            values = np.zeros(2)
    typical, error = error[:count].mean(), error[: len(values)]
    excess = np.maximum(values - values[-1] - error, 0)
    size = excess / (
        _ERRORS * np.maximum(typical, _OWN_ERROR * error) + np.cumsum(excess[::-1])[::-1] + 1e-300
    )
    wander = np.where(wander > 1e-12, wander, 0) / (1 + wander.sum())
    columns = {"score": size + wander, "eigenvalue_part": size, "variability_part": wander}
    return Choice(
        selected=int(columns["score"].argmin()),
        columns=columns,
        facts={"resamples": draws, **source.facts()},
    )


def _leading(values: Array | None, count: int) -> Array:
    assert values is not None
    return np.pad(values[:count], (0, max(0, count - len(values))))


def _drawn_in(rows: Sample) -> Sample:
    """The farthest rows moved towards the centre, onto an ellipsoid of the others' shape."""
    z, w = rows.working, rows.block.w
    factor, near = np.ones(len(z)), max(len(z) // 2, len(z) - _FAR_ROWS)
    for _ in range(3):
        radius = np.linalg.norm(z @ inverse_root(z.T * (w * factor**2) @ z), axis=1)
        # Where most rows coincide, there is no shape to draw the others in to.
        if (bound := np.partition(radius, near)[near]) > 1e-3 * radius.mean():
            factor = bound / np.maximum(radius, bound)
    return rows.with_x(rows.block.x * factor[:, None])
