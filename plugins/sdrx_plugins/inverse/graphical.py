"""Graphical regression, automated."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from sdrx.plugin import (
    Array,
    Estimate,
    InputError,
    Problem,
    SliceMoments,
    Traits,
    check_number,
    complement,
    eigen,
)
from sdrx_plugins.inverse.dr import dr_matrix
from sdrx_plugins.inverse.graphical_permutation import ROWS, PermutationTest
from sdrx_plugins.inverse.slicing import SecondMomentMethod, slice_details

#: The most predictors. The work grows as the fifth power of their number.
MAX_PREDICTORS = 100

_STEP = {
    **dict.fromkeys(["first", "second"], str),
    **dict.fromkeys(["first_weight", "second_weight", "score", "p_value"], float),
    "merged": bool,
}


@dataclass(frozen=True, kw_only=True)
class Graphical(SecondMomentMethod):
    """Graphical regression (after Cook 1998): merges predictors pair by pair while y allows it.

    Each step finds the pair with the combination that matters least to directional regression, and
    discards that combination unless a permutation test objects. The components span the predictors
    that are left, and then the discarded combinations, last first.

    Parameters
    ----------
    slices
        How many slices of y, or their edges. Each needs well over as many rows as there are
        features.
    level
        Merging stops at the first p-value that is no larger than this.

    Notes
    -----
    `details` has each step's pair as `first` and `second`, their `first_weight` and
    `second_weight`, the `score`, the `p_value`, and whether it `merged`. `n_predictors` are left,
    with the features in `members`. That is only an upper bound on the dimension, since merging
    stalls where directions share predictors.

    It needs the original features, so it refuses wide data, a ridge and `max_rank`. With under five
    samples for each, pass `ridge=0`. A feature that is a combination of earlier ones is left out of
    the merging, and named in the summary.
    """

    name = "graphical"
    traits = Traits(classes=True, several=True, nested=True, reducible=False)

    level: float = 0.05

    def __post_init__(self) -> None:
        super().__post_init__()
        check_number("level", self.level, 0, 1)

    def fit(self, problem: Problem) -> Estimate:
        predictors, names, notes = _predictors(problem)
        slices, _ = self.slice_moments(problem)
        test = PermutationTest(problem, problem.response.slicer(self.slices))
        space = np.eye(problem.p)
        discarded: list[Array] = []
        whole = _matrix(slices, space)
        members = [[name] for name in names]
        steps: list[tuple[Any, ...]] = []
        while len(names) > 1:
            (j, k), score, direction = _weakest_pair(_matrix(slices, space), space.T @ predictors)
            weak, rest = space @ direction, space @ complement(direction[:, None])
            p_value = test(whole, np.column_stack([rest, weak, *discarded]), len(names) - 1)
            # This combination of the pair is uncorrelated with the weak direction.
            pair = predictors[:, [j, k]]
            weights = (weak @ pair)[::-1] * [1, -1]
            weights /= np.linalg.norm(pair @ weights) * np.sign(weights[np.abs(weights).argmax()])
            steps.append((names[j], names[k], *weights, score, p_value, p_value > self.level))
            if p_value <= self.level:
                break
            predictors[:, j], names[j] = pair @ weights, f"step {len(steps)}"
            predictors = np.delete(predictors, k, axis=1)
            members[j] += members.pop(k)
            del names[k]
            space = rest
            discarded.insert(0, weak)
        basis = np.column_stack([space @ eigen(_matrix(slices, space))[1], *discarded])
        details: dict[str, Any] = {
            name: ("step", np.array([step[i] for step in steps], kind))
            for i, (name, kind) in enumerate(_STEP.items())
        }
        details["n_predictors"] = len(names)
        details["members"] = "predictor", np.array([", ".join(group) for group in members])
        notes += _account(steps, len(names), problem)
        if problem.n_rows > ROWS:
            notes.append(f"The merges use every row, and the permutations {ROWS} rows.")
        return Estimate(basis=basis, details=details | slice_details(slices), notes=notes)


def _predictors(problem: Problem) -> tuple[Array, list[str], list[str]]:
    """The independent standardised features as directions in z, their names, and any note."""
    projection = problem.projection
    if projection.regularized or projection.rotation is None:
        raise InputError(
            f"graphical merges the original predictors, but these {problem.n_features} were "
            f"reduced or regularised, with {problem.n:.6g} samples. Use fewer predictors, or dr. "
            "With more samples than predictors, ridge=0 and no max_rank leaves them as they are."
        )
    if problem.n_features > MAX_PREDICTORS:
        raise InputError(
            f"graphical takes at most {MAX_PREDICTORS} predictors, not {problem.n_features}. "
            "Use fewer, or dr."
        )
    names, used = problem.feature_names(), np.ones(problem.n_features, bool)
    dependencies = complement(projection.rotation)
    while dependencies.size:
        size = np.linalg.norm(dependencies, axis=1)
        last = np.flatnonzero(size > 1e-3 * size.max())[-1]
        used[last] = False
        dependencies = dependencies @ complement(dependencies[last, :, None])
    left_out = ", ".join(names[j] for j in np.flatnonzero(~used))
    notes = [f"Left out of the merging, as combinations of other features: {left_out}."]
    predictors = np.linalg.pinv(projection.rotation)[:, used]
    return predictors, [names[j] for j in np.flatnonzero(used)], notes if left_out else []


def _matrix(slices: SliceMoments, space: Array) -> Array:
    """Directional regression's matrix for `z @ space`."""
    within = replace(
        slices, mean=slices.mean @ space, covariance=space.T @ slices.covariance @ space
    )
    return dr_matrix(within, np.eye(space.shape[1]))


def _weakest_pair(matrix: Array, predictors: Array) -> tuple[tuple[int, int], float, Array]:
    """The pair with the lowest score, the score, and the direction that has it.

    A pair's plane is what it adds to the other predictors, which are the columns of `predictors`.
    """
    duals = np.linalg.inv(predictors)
    pairs = np.transpose(np.triu_indices(len(duals), 1))
    planes = np.linalg.qr(duals[pairs].transpose(0, 2, 1))[0]
    values, vectors = np.linalg.eigh(planes.transpose(0, 2, 1) @ (matrix @ planes))
    best = int(values[:, 0].argmin())
    j, k = pairs[best].tolist()
    return (j, k), max(float(values[best, 0]), 0), planes[best] @ vectors[best, :, 0]


def _account(steps: list[tuple[Any, ...]], left: int, problem: Problem) -> list[str]:
    """Where merging stopped, and what that means for the number of components asked for."""
    count = problem.n_components
    if left == 1:
        notes = [f"Merging went from {problem.p} predictors to 1."]
    else:
        first, second, *_, p_value, _ = steps[-1]
        notes = [
            f"Merging stopped at {left} of {problem.p} predictors, an upper bound on the "
            f"dimension: the best pair, {first} and {second}, has the p-value {p_value:.3g}."
        ]
    if count < left:
        notes.append(f"The components are the leading {count} of directional regression on those.")
    elif count > left:
        notes.append(f"Components past the first {left} restore what the last merges discarded.")
    return notes
