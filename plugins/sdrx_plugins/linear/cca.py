"""Canonical correlation analysis."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from sdrx.plugin import (
    Array,
    Estimate,
    Method,
    Need,
    Problem,
    Response,
    Responses,
    Traits,
    check_count,
)

# By default y is cut to its leading components unless there are so many samples for each response.
_SAMPLES_PER_RESPONSE = 5
_DEFAULT_RANK = 10


@dataclass(frozen=True, kw_only=True)
class CCA(Method):
    """Canonical correlation analysis (Hotelling 1936): the pairs of scores that correlate most.

    The eigenvalues are the squares of `details.canonical_correlations`. Those are of the training
    samples, and with many columns they are high even for noise.

    Parameters
    ----------
    response_rank
        How many principal components of y to work on, as `max_rank` is for x. By default it works
        on all of y, but on at most 10 if there are over 128 responses or under five samples for
        each.
    """

    name = "cca"
    traits = Traits(
        several=True,
        fields=True,
        moments=True,
        predicts=True,
        nested=True,
        mean_only=True,
        instead='Try method="ols".',
    )

    response_rank: int | None = None

    def __post_init__(self) -> None:
        if self.response_rank is not None:
            check_count("response_rank", self.response_rank)

    def needs(self, response: Response) -> Sequence[Need[Any]]:
        return [Responses(turned=True)]

    def max_components(self, problem: Problem) -> int:
        return int(self._whitening(problem)[0].shape[1])

    def fit(self, problem: Problem) -> Estimate:
        whitening, notes = self._whitening(problem)
        cross = problem.moments(Responses()).cross @ whitening
        vectors, singular, _ = np.linalg.svd(cross, full_matrices=False)
        basis = vectors[:, : problem.n_components]
        # Under a ridge, the scores of x have less than unit variance.
        deviation = np.sqrt(np.einsum("ij,ij->j", basis, problem.covariance @ basis))
        correlations = "component", singular[: problem.n_components] / deviation
        details = {"canonical_correlations": correlations}
        return Estimate(basis=basis, eigenvalues=singular**2, details=details, notes=notes)

    def _whitening(self, problem: Problem) -> tuple[Array, list[str]]:
        """The weights that give uncorrelated scores of y with unit variance, and any note."""
        response, rank = problem.response, self.response_rank
        room = max(2, int(problem.n / _SAMPLES_PER_RESPONSE))
        if rank is None and response.size <= room and not response.many:
            return response.exact_whitening(problem.moments(Responses()).covariance), []
        leading = response.components(rank or min(room, _DEFAULT_RANK), problem.standardized)
        return leading.weights, [f"cca worked on {leading}."]
