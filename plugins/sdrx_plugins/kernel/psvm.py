"""Principal support vector machines."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from sdrx.plugin import (
    Affine,
    Array,
    Estimate,
    Features,
    Gaussian,
    Method,
    Need,
    Problem,
    Response,
    Responses,
    RidgePath,
    Traits,
    check_choice,
    check_number,
    check_slices,
    eigen,
    prior_root,
)
from sdrx_plugins.kernel.landmarks import median_distance
from sdrx_plugins.kernel.psvm_hinge import hinge_planes
from sdrx_plugins.kernel.ridges import likeliest_ridge

# The most landmarks of the kernel, and the most principal components that distances are taken on.
_LANDMARKS = 300
# The ridges on the kernel's features that are tried, times the sample size.
_RIDGES = np.geomspace(1e-3, 1e2, 51)


@dataclass(frozen=True, kw_only=True)
class PSVM(Method):
    """Principal SVM (Li, Artemiou and Li 2011): the normals of planes that divide low y from high.

    Each edge between slices, or each class against the rest, has a support vector machine. The
    directions are the principal components of their normals. With the Gaussian kernel the planes
    lie among its features, and the scores are nonlinear.

    That kernel has up to 300 landmarks, and their median distance as its bandwidth. The paper keeps
    its leading principal components; here a ridge, chosen by marginal likelihood, damps the others.
    `details` then has `bandwidth` and `kernel_ridge`.

    Parameters
    ----------
    slices
        How many slices of each response, or their edges. There are at most as many components as
        edges, or as classes less one.
    loss
        "hinge", whose corner is rounded within 0.05; or "squares" (Artemiou, Dong and Shin 2021),
        which has a closed form and sees changes of spread and rare classes better.
    kernel
        "linear" gives directions, and "gaussian" nonlinear scores of standardised x.
    cost
        The weight of the mean loss, against the variance of the plane's linear function. With
        squares it only scales the eigenvalues.
    """

    name = "psvm"

    slices: int | Sequence[float] = 10
    loss: str = "hinge"
    kernel: str = "linear"
    cost: float = 100.0

    def __post_init__(self) -> None:
        check_slices(self.slices)
        check_choice("loss", self.loss, ("hinge", "squares"))
        check_choice("kernel", self.kernel, ("linear", "gaussian"))
        check_number("cost", self.cost, 1e-3, 1e4)

    @property
    def traits(self) -> Traits:
        linear = self.kernel == "linear"
        return Traits(
            classes=True,
            several=True,
            nested=True,
            moments=linear and self.loss == "squares",
            whitens=linear,
            shrinks=linear,
            linear=linear,
        )

    def needs(self, response: Response) -> Sequence[Need[Any]]:
        return [self._need(response)]

    def max_components(self, problem: Problem) -> int:
        variance = problem.moments(self._need(problem.response)).covariance.diagonal()
        # The last class is what the others leave.
        return int(np.count_nonzero(variance)) - bool(problem.response.n_classes)

    def fit(self, problem: Problem) -> Estimate:
        if self.kernel == "linear":
            return self._linear(problem)
        chain, bandwidth = _kernel_features(problem)
        features = problem.embedded(chain, self.needs(problem.response))
        whitener, ridge = _ridged_whitener(features, self._need(problem.response))
        count = problem.n_components
        found = self._linear(features.projected(whitener))
        return replace(
            found,
            basis=None,
            embedding=(*chain[:-1], Affine(chain[-1].matrix @ whitener @ found.basis[:, :count])),
            details={"bandwidth": bandwidth, "kernel_ridge": ridge},
        )

    def _linear(self, problem: Problem) -> Estimate:
        if self.loss == "squares":
            cross = problem.moments(self._need(problem.response)).cross
            return Estimate.from_factor(2 * cross * self.cost / (1 + self.cost))
        found = hinge_planes(problem, self._sides(problem.response), self.cost)
        return Estimate.from_factor(found.point[:-1], converged=found.converged)

    def _need(self, response: Response) -> Responses | Features:
        name = f"psvm,{response.slice_key(self.slices)}"
        return Responses() if response.n_classes else Features(name, self._sides(response))

    def _sides(self, response: Response) -> Callable[[Array], Array]:
        """A function of y with a column for each division: 1 on one side, and 0 on the other."""
        if response.n_classes:
            return functools.partial(np.equal, np.arange(response.n_classes))
        if np.ndim(self.slices):
            edges = [np.asarray(self.slices, float)]
        else:
            count = int(np.asarray(self.slices))
            edges = [response.histogram(count, column)[0][:-1] for column in range(response.size)]
        columns = np.repeat(np.arange(len(edges)), [len(own) for own in edges])
        return functools.partial(_above, columns, np.concatenate(edges))


def _above(columns: Array, edges: Array, y: Array) -> Array:
    return (y[:, columns] > edges).astype(np.float64)


def _kernel_features(problem: Problem) -> tuple[tuple[Affine, Gaussian, Affine], float]:
    """A map to features whose inner product is the Gaussian kernel (Nystrom), and its bandwidth."""
    axes = np.eye(problem.p)
    if problem.p > _LANDMARKS:
        axes = eigen(problem.covariance)[1][:, :_LANDMARKS]
    landmarks = problem.sample(_LANDMARKS).x @ axes
    bandwidth = median_distance(landmarks)
    centres = landmarks / bandwidth
    return (Affine(axes / bandwidth), Gaussian(centres), Affine(prior_root(centres))), bandwidth


def _ridged_whitener(features: Problem, need: Responses | Features) -> tuple[Array, float]:
    """Whitens the features, with the likeliest ridge for a regression of the sides on them."""
    (values, vectors), sides, n = eigen(features.covariance), features.moments(need), features.n
    path = RidgePath(values=n * values.clip(0), vectors=vectors, cross=n * vectors.T @ sides.cross)
    ridge = likeliest_ridge(path, _RIDGES, n * sides.covariance.trace(), n)
    return vectors / np.sqrt(values.clip(0) + ridge / n), ridge
