"""SIR with a penalty on roughness: a plugin for sdrx that needs the features' coordinates."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from sdrx.plugin import (
    Array,
    Estimate,
    Method,
    Need,
    OriginalFeatures,
    Problem,
    Response,
    Slices,
    Traits,
    check_number,
    check_slices,
    eigen,
    hookimpl,
)

# A little of the penalty falls on the size of the weights, so that a lone cell has one too.
_SIZE_PENALTY = 1e-3
_TOLERANCE, _MOST_STEPS = 1e-8, 300


@dataclass(frozen=True, kw_only=True)
class SmoothSIR(Method):
    """SIR whose directions are smooth along the coordinates of the features.

    It maximises b'Mb / b'(S + roughness L)b. M is the covariance of the slice means, S that of the
    features, and b'Lb the sum of the squared differences between neighbouring cells.

    Parameters
    ----------
    roughness
        The weight of the penalty, in units of the total variance over the sample size.
    along
        The dimensions to smooth along. By default they are all those with numeric labels.
    slices
        How many slices of y, or their edges.
    """

    name = "smooth_sir"
    traits = Traits(classes=True, several=True, whitens=False, nested=True)

    roughness: float = 1.0
    along: tuple[str, ...] = ()
    slices: int | Sequence[float] = 10

    def __post_init__(self) -> None:
        check_number("roughness", self.roughness, 1e-9)
        check_slices(self.slices)

    def needs(self, response: Response) -> Sequence[Need[Any]]:
        return [Slices(self.slices)]

    def max_components(self, problem: Problem) -> int:
        return len(problem.moments(Slices(self.slices)).fraction) - 1

    def fit(self, problem: Problem) -> Estimate:
        features, dataset = problem.features, problem.dataset
        cells = dataset[dataset.attrs["predictors"]]
        dims = [dim for dim in cells.dims if dim != dataset.attrs["dim"]]
        coords = features.coords
        smooth = self.along or [dim for dim in dims if coords[dim].dtype.kind in "iuf"]
        places = {name: coords[name] for name in (*dims, "variable") if name in coords}
        penalty = _laplacian(places, smooth, len(features))
        penalty *= self.roughness * features.variance.mean() * len(features) / problem.n

        factor = features.moments(Slices(self.slices)).factor
        solved, converged = _solve(features, penalty, factor)
        values, turn = eigen((factor.T @ solved + solved.T @ factor) / 2)
        return Estimate(basis=solved @ turn, eigenvalues=values, original=True, converged=converged)


def _laplacian(places: Mapping[Hashable, Array], along: Sequence[Hashable], size: int) -> Any:
    """The sparse L. Neighbours are one step apart along one dimension, and alike on the others."""
    import pandas as pd
    from scipy import sparse

    steps = {name: pd.factorize(values, sort=True)[0] for name, values in places.items()}
    matrix = _SIZE_PENALTY * sparse.eye_array(size)
    for dim in along:
        others = np.array([step for name, step in steps.items() if name != dim]).reshape(-1, size)
        order = np.lexsort([steps[dim], *others])
        in_line = (np.diff(others[:, order], axis=1) == 0).all(axis=0)
        pairs = np.flatnonzero(in_line & (np.diff(steps[dim][order]) == 1))
        cells = sparse.eye_array(size, format="csr")
        differences = cells[order[pairs + 1]] - cells[order[pairs]]
        matrix = matrix + differences.T @ differences
    return matrix.tocsc()


def _solve(features: OriginalFeatures, penalty: Any, right: Array) -> tuple[Array, bool]:
    """(S + penalty)^-1 @ right by block conjugate gradients, so that S is never formed."""
    from scipy.linalg import orth
    from scipy.sparse.linalg import splu

    precondition = splu(penalty).solve
    solution, residual = np.zeros_like(right), right
    direction = orth(precondition(residual))
    for _ in range(_MOST_STEPS):
        image = features.covariance_times(direction) + penalty @ direction
        curvature = direction.T @ image
        step = np.linalg.solve(curvature, direction.T @ residual)
        solution, residual = solution + direction @ step, residual - image @ step
        if np.linalg.norm(residual) < _TOLERANCE * np.linalg.norm(right):
            return solution, True
        guess = precondition(residual)
        direction = orth(guess - direction @ np.linalg.solve(curvature, image.T @ guess))
    return solution, False


@hookimpl
def sdrx_methods() -> list[type[Method]]:
    return [SmoothSIR]
