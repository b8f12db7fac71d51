"""Bootstrap refits, each turned to face the fit to all the data."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from sdrx.errors import InputError
from sdrx.inference.resampling import Groups, refits, resampler
from sdrx.inference.rows import Rows
from sdrx.inference.study import Study
from sdrx.numerics import Array
from sdrx.pipeline.solve import Solution

_DRAWS = 200


@dataclass(frozen=True)
class Variation:
    """How a linear fit varies between resamples."""

    fit: Solution
    source: Rows | Groups
    draws: int

    @classmethod
    def of(cls, study: Study, fit: Solution) -> Variation:
        return cls(fit, resampler(study), study.resamples or _DRAWS)

    @property
    def freedom(self) -> int:
        """The degrees of freedom of a variance over the resamples."""
        return max(1, round(1 / (1 / (self.draws - 1) + 1 / max(1, self.source.units - 1))))

    def aligned(self) -> Iterator[tuple[Solution, Array, Array]]:
        """Each refit, the orthogonal matrix that aligns its components, and its counts.

        Where only their span is identified, the components are rotated (Procrustes). Those that
        keep their own scale are read one by one, so they are only reordered and signed.
        """
        from scipy.optimize import linear_sum_assignment

        study = self.source.study
        target = study.working(self.fit)
        covariance, deviation = study.problem.covariance, self.fit.scores.covariance.diagonal()
        for other, counts in refits(self.source, len(deviation), self.draws, len(deviation)):
            basis = study.working(other)
            shared = basis.T @ covariance @ target
            if study.method.traits.unit_scores:
                left, _, right = np.linalg.svd(shared)
                yield other, left @ right, counts
                continue
            own = np.einsum("ij,ij->j", basis, covariance @ basis)
            pairs = linear_sum_assignment(-(shared**2) / np.outer(own, deviation))
            turn = np.zeros_like(shared)
            turn[pairs] = np.where(shared[pairs] < 0, -1, 1)
            yield other, turn, counts

    def deviations(self, values: list[Array]) -> Array:
        """The resamples' values about their mean, so scaled that squares sum to a variance."""
        stacked = np.array(values)
        # A sample of the rows varies more than they all would.
        share = self.source.share if isinstance(self.source, Rows) else 1.0
        return np.asarray((stacked - stacked.mean(axis=0)) * np.sqrt(share / (len(values) - 1)))

    def facts(self) -> dict[str, Any]:
        return {"n_components": self.fit.scores.p, "resamples": self.draws, **self.source.facts()}


def check_linear(study: Study, what: str) -> None:
    if not study.method.traits.linear:
        raise InputError(
            f"{study.method.name} embeds x nonlinearly, so it has no directions for {what}. Use a "
            "linear method, or compare fits with sdrx.cross_validate."
        )
