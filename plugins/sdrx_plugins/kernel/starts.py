"""Where the searches of the kernel methods begin."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from sdrx.plugin import Array, Need, Problem, Response, Slices, eigen
from sdrx_plugins.forward.mave import MAVE
from sdrx_plugins.inverse.dr import dr_matrix

_LOCAL_ROWS = 4096


def moment_needs(response: Response) -> Sequence[Need[Any]]:
    """The slices for directional regression, unless there would be too many."""
    few = response.size <= 2 and response.n_classes <= 20
    return [Slices(5, covariances=True)] if few else []


def moment_starts(problem: Problem) -> list[Array]:
    """Directional regression's basis, if it is at hand. It comes from every row."""
    slices = [problem.moments(need) for need in moment_needs(problem.response)]
    return [eigen(dr_matrix(s, problem.covariance))[1][:, : problem.n_components] for s in slices]


def local_start(problem: Problem, subspace: str, rows: int = _LOCAL_ROWS) -> Array:
    """MAVE's basis, for a search of so many rows."""
    return MAVE(subspace=subspace).on_sample(problem, min(rows, _LOCAL_ROWS))


def trial_size(problem: Problem) -> int:
    """How many rows the starts are compared on: all, if a second stage would spare little."""
    size = max(1000, 25 * problem.p * problem.n_components)
    return problem.n_rows if size < problem.n_rows < 1.5 * size else size
