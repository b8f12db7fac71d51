"""Chooses a span, bandwidths and ridges together, by the marginal likelihood of rows in memory."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from sdrx.plugin import Array, Rows, Surface, eigen, minimize, orthonormal
from sdrx_plugins.kernel.criteria import evidence
from sdrx_plugins.kernel.landmarks import evaluate, landmark_count

#: The prior on each regression's matrix A is exp(-PRECISION |A|^2 / 2) |A'A|^(BARRIER / 2). It
#: favours wide kernels, yet keeps a direction that explains nothing from vanishing.
PRECISION, BARRIER = 5.0, 0.5
# The log of a ridge has a normal prior with this mean and standard deviation.
_LOG_RIDGE, _RIDGE_SPREAD = -1.0, 4.0
_START_SCALE, _START_RIDGE = 0.4, 0.1
# Typical posterior variances: of the metric within the span, of a log scale and of a log ridge.
_METRIC_VARIANCE, _SCALE_VARIANCE, _RIDGE_VARIANCE = 0.02, 0.05, 0.4


@dataclass(frozen=True, kw_only=True)
class Evidence:
    """A regression on d scores, and how much evidence its rows hold."""

    rows: Rows
    #: The sample size, discounted for the freedom to choose the span.
    size: float
    #: How many independent responses the columns are worth.
    responses: float
    #: Its landmarks, as a share of the usual number.
    detail: float

    @classmethod
    def of(cls, rows: Rows, d: int, detail: float = 1.0) -> Evidence:
        n, free = rows.w.sum(), (rows.x.shape[1] - d) * d
        centred = (rows.y - rows.w @ rows.y / n) * np.sqrt(rows.w)[:, None]
        scatter = np.dot(centred.T, centred)
        responses = scatter.trace() ** 2 / (np.vdot(scatter, scatter) + 1e-300)
        size = n * (n / (n + free)) ** 3
        return cls(rows=rows, size=size, responses=max(1.0, responses), detail=detail)

    def surface(self, matrix: Array, ridge: float) -> Surface:
        count = int(self.detail * landmark_count(matrix.shape[1], len(self.rows.x)))
        return Surface.fitted(self.rows, count, matrix, ridge)

    def variance(self, surface: Surface) -> float:
        """The variance that a fit leaves in a row of unit weight, over all the responses."""
        x, v, w = self.rows.x, self.rows.y, self.rows.w
        left = (v - surface.values(surface.features(x))) ** 2 + 1e-8 * v**2
        return float(w @ left.sum(axis=1) / w.sum() + 1e-100)

    def information(self, surface: Surface) -> Array:
        """The d x d matrix M for which M kron I is about the Hessian in the surface's matrix."""
        weight = self.size / self.rows.w.sum() * self.responses / self.variance(surface)
        return np.asarray(surface.energy(self.rows) * weight)


@dataclass(frozen=True, kw_only=True)
class Kernels:
    """The kernels of several regressions on one span. The k-th projects by `matrix * scales[k]`.

    That is no restriction for two, as any two metrics are diagonal in some common basis.
    """

    matrix: Array
    scales: Array
    ridges: Array
    #: Minus the log posterior.
    value: float = np.inf
    #: How much the last search changed: 1 is about the sampling error, or else too little to see.
    change: float = np.inf

    @classmethod
    def along(cls, basis: Array, x: Array, count: int = 1) -> Kernels:
        """Wide kernels on a span, for `count` regressions."""
        basis = orthonormal(basis)
        matrix = _START_SCALE * basis / np.sqrt(np.mean((x @ basis) ** 2) + 1e-6)
        return cls(
            matrix=matrix,
            scales=np.ones((count, basis.shape[1])),
            ridges=np.full(count, _START_RIDGE),
        )

    def with_another(self) -> Kernels:
        """One regression's kernel, and a wide one for a second."""
        vectors, lengths, _ = np.linalg.svd(self.matrix * self.scales[0], full_matrices=False)
        scales = np.stack([np.ones_like(lengths), _START_SCALE / lengths])
        return Kernels(matrix=vectors * lengths, scales=scales, ridges=np.append(self.ridges, 1.0))

    def surfaces(self, tasks: Sequence[Evidence]) -> list[Surface]:
        """The regressions, on landmarks chosen afresh."""
        each = zip(tasks, self.scales, self.ridges, strict=True)
        return [task.surface(self.matrix * scale, ridge) for task, scale, ridge in each]


def settle(kernels: Kernels, task: Evidence, rounds: int) -> Kernels:
    """Improve one regression's kernel until new landmarks change little."""
    for _ in range(rounds):
        kernels = improve(kernels, [task], 20)
        if kernels.change < 0.2:
            break
    return kernels


def improve(kernels: Kernels, tasks: Sequence[Evidence], steps: int) -> Kernels:
    """Descend on `posterior` from these kernels, with one choice of landmarks."""
    surfaces, basis = kernels.surfaces(tasks), orthonormal(kernels.matrix)
    p, d = basis.shape
    hessian = sum(
        (task.information(surface) + PRECISION * np.eye(d)) * scale * scale[:, None]
        for surface, task, scale in zip(surfaces, tasks, kernels.scales, strict=True)
    )
    logs = np.log(np.append(kernels.scales, kernels.ridges))
    variances = np.repeat([_SCALE_VARIANCE, _RIDGE_VARIANCE], [kernels.scales.size, len(tasks)])
    found = minimize(
        functools.partial(posterior, tasks, [surface.landmarks for surface in surfaces]),
        np.append(kernels.matrix, logs),
        steps=steps,
        tolerance=1e-7,
        max_step=1.5,
        negligible=0.05,
        precondition=functools.partial(
            _precondition, basis, kernels.matrix, np.linalg.inv(hessian), variances
        ),
    )
    moved = _unpacked(found.point, p, len(tasks))
    away = moved.matrix - basis @ (basis.T @ moved.matrix)
    # Noise-free data has almost no sampling error, and there a turn of 1e-3 counts as that.
    error = max(1, (p - d) * d) + 1e-6 * np.vdot(moved.matrix @ hessian, moved.matrix)
    return replace(moved, value=found.value, change=np.sqrt(np.vdot(away @ hessian, away) / error))


def posterior(
    tasks: Sequence[Evidence], landmarks: Sequence[Array], point: Array
) -> tuple[float, Array]:
    """Minus the log posterior and its gradient, at (matrix, log scales, log ridges), flattened."""
    kernels = _unpacked(point, tasks[0].rows.x.shape[1], len(tasks))
    shared, count = kernels.matrix, len(tasks)
    gram, logs = shared.T @ shared, point[-count:] - _LOG_RIDGE
    value = logs @ logs / (2 * _RIDGE_SPREAD**2)
    value -= BARRIER * (count * np.linalg.slogdet(gram)[1] / 2 + point[shared.size : -count].sum())
    by_matrix = -BARRIER * count * np.linalg.solve(gram, shared.T).T
    by_scales, by_ridges = [], logs / _RIDGE_SPREAD**2
    for k, task in enumerate(tasks):
        matrix = shared * kernels.scales[k]
        criterion = functools.partial(evidence, task.size, task.responses)
        found = evaluate(criterion, task.rows, landmarks[k], matrix, kernels.ridges[k])
        value += found.value + PRECISION / 2 * np.vdot(matrix, matrix)
        gradient = found.gradient + PRECISION * matrix
        by_matrix += gradient * kernels.scales[k]
        by_scales.append((gradient * matrix).sum(axis=0) - BARRIER)
        by_ridges[k] += found.ridge_gradient
    return float(value), np.concatenate([by_matrix.ravel(), *by_scales, by_ridges])


def by_share(tasks: Sequence[Evidence], surfaces: Sequence[Surface]) -> tuple[Array, Array]:
    """The span's orthonormal basis, ordered by how much the fits vary along it; and the shares."""
    basis = orthonormal(surfaces[0].matrix)
    matrix = np.zeros((basis.shape[1],) * 2)
    for task, surface in zip(tasks, surfaces, strict=True):
        metric = basis.T @ surface.matrix
        matrix += metric @ task.information(surface) @ metric.T
    values, vectors = eigen(matrix)
    return basis @ vectors, np.abs(values) / (np.abs(values).sum() + 1e-300)


def _unpacked(point: Array, p: int, count: int) -> Kernels:
    d = (len(point) - count) // (p + count)
    rest = np.exp(point[p * d :])
    return Kernels(
        matrix=point[: p * d].reshape(p, d),
        scales=rest[:-count].reshape(count, d),
        ridges=rest[-count:],
    )


def _precondition(
    basis: Array, matrix: Array, outward: Array, variances: Array, gradient: Array
) -> Array:
    """The data fix the span far more tightly than the metric within it."""
    by_matrix = gradient[: basis.size].reshape(basis.shape)
    step = (by_matrix - basis @ (basis.T @ by_matrix)) @ outward
    step += _METRIC_VARIANCE * matrix @ (matrix.T @ by_matrix)
    return np.concatenate([step.ravel(), gradient[basis.size :] * variances])
