"""How a linear fit's directions and patterns vary between bootstrap resamples."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from sdrx.numerics import Array
from sdrx.numerics.linalg import solve_covariance
from sdrx.pipeline.solve import Fit, on_features
from sdrx.tuning.refits import Sample
from sdrx.tuning.resampling import GroupMoments, resampled_fits, resampler

_DRAWS = 200


@dataclass(frozen=True, kw_only=True, eq=False)
class Variation:
    """A fit, and the means to resample it."""

    fit: Fit
    source: Sample | GroupMoments
    draws: int

    @classmethod
    def of(cls, fit: Fit, draws: int | None) -> Variation:
        return cls(fit=fit, source=resampler(fit.problem, fit.method), draws=draws or _DRAWS)

    @property
    def freedom(self) -> int:
        """The degrees of freedom of a variance over the resamples."""
        return max(1, round(1 / (1 / (self.draws - 1) + 1 / max(1, self.source.units - 1))))

    @property
    def on_scores(self) -> bool:
        """Whether the resamples are of principal scores, and so not yet on the features."""
        problem = self.fit.problem
        return problem.projection.principal is not None and not problem.features_seen

    def resamples(self) -> Iterator[tuple[Array, Array]]:
        """Each resample's directions and patterns, turned to face the fit's.

        They are by feature, or if `on_scores`, in the form that `projection.on_features` takes.
        """
        fit, count = self.fit, self.fit.scores.p
        if self.on_scores:
            target = fit.problem.statistics.covariance @ fit.weights
        else:
            target = on_features([fit])[0][2]
        for other, counts in resampled_fits(
            self.source, fit.method, fit.options, count=count, draws=self.draws, fewest=count
        ):
            weights, cross = self._parts(other, counts)
            turn = self._turn(weights.T @ target, other.scores.covariance.diagonal())
            yield weights @ turn, cross @ solve_covariance(other.scores.covariance, turn)

    def deviations(self, values: list[Array]) -> Array:
        """The resamples' values about their mean, so scaled that squares sum to a variance."""
        stacked = np.array(values)
        # A sample of the rows varies more than they all would.
        scale = np.sqrt(self.source.share / (len(values) - 1))
        return np.asarray((stacked - stacked.mean(axis=0)) * scale)

    def facts(self) -> dict[str, Any]:
        return {"n_components": self.fit.scores.p, "resamples": self.draws, **self.source.facts()}

    def _parts(self, other: Fit, counts: Array) -> tuple[Array, Array]:
        """A resample's weights, and the covariances with its scores."""
        whole, source = self.fit.problem.projection, self.source
        if not self.on_scores:
            ((weights, _, cross),) = on_features([other])
            at = np.searchsorted(other.problem.projection.kept, whole.kept)
            return weights[at], cross[at]
        assert isinstance(source, Sample) and whole.principal is not None
        share, scores = source.block.w * counts, source.block.x @ other.weights
        share /= share.sum()
        cross = np.zeros((len(whole.principal), scores.shape[1]))
        at = np.searchsorted(whole.principal.row, source.block.row)
        np.add.at(cross, at, (scores - share @ scores) * share[:, None])
        return other.weights, cross

    def _turn(self, shared: Array, variance: Array) -> Array:
        """The orthogonal matrix that aligns scores which have these covariances with the fit's.

        Where only their span is identified, the components are rotated (Procrustes). Those that
        keep their own scale are read one by one, so they are only reordered and signed.
        """
        from scipy.optimize import linear_sum_assignment

        if self.fit.method.traits.unit_scores:
            left, _, right = np.linalg.svd(shared)
            return np.asarray(left @ right)
        variances = np.outer(variance, self.fit.scores.covariance.diagonal())
        pairs, turn = linear_sum_assignment(-(shared**2) / variances), np.zeros_like(shared)
        turn[pairs] = np.where(shared[pairs] < 0, -1, 1)
        return turn
