"""How a linear fit's directions and patterns vary between bootstrap resamples."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from sdrx.data.table import required
from sdrx.errors import quiet
from sdrx.numerics import Array
from sdrx.numerics.linalg import solve_covariance
from sdrx.pipeline.solve import Fit, on_features
from sdrx.tuning.dimension import finds_direction
from sdrx.tuning.refits import MOST_ROWS, Sample
from sdrx.tuning.resampling import GroupMoments, resampled_fits, resampler

_DRAWS = 200
# Resamples that keep less of the fit than this are spread over all directions already.
_MOST_SHRUNK = 0.5


@dataclass(frozen=True, kw_only=True, eq=False)
class Variation:
    """A fit, and the means to resample it."""

    fit: Fit
    source: Sample | GroupMoments
    draws: int
    #: Whether y is shuffled in each resample, because it shows no direction.
    shuffles_y: bool

    @classmethod
    def of(cls, fit: Fit, draws: int | None) -> Variation:
        """Where y may be noise, resamples of its pairs with x would all repeat one accident."""
        problem, method = fit.problem, fit.method
        required(problem.table)
        rereads_x = problem.projection.principal is not None and problem.features_seen
        with quiet():
            noise = method.traits.needs_y and not finds_direction(problem, method, fit.options)
        if shuffles_y := noise and not rereads_x:
            # More rows do not steady a direction that is not there.
            source: Sample | GroupMoments = replace(Sample.of(problem, MOST_ROWS), share=1.0)
        else:
            source = resampler(problem, method)
        return cls(fit=fit, source=source, draws=draws or _DRAWS, shuffles_y=shuffles_y)

    @property
    def freedom(self) -> int:
        """The degrees of freedom of a variance over the resamples."""
        units = min(self.source.units, self.fit.problem.n)
        return max(1, round(1 / (1 / self.draws + 1 / max(1, units - 1))))

    @property
    def on_scores(self) -> bool:
        """Whether the resamples are of principal scores, and so not yet on the features."""
        problem = self.fit.problem
        return problem.projection.principal is not None and not problem.features_seen

    def deviations(self) -> tuple[Array, Array, Array]:
        """For the directions and the patterns, a value from each resample, along the first axis.

        Their squares sum to a mean squared error, which counts the bias that the resamples show as
        well as their spread. They are by feature, or if `on_scores`, in the form that
        `projection.on_features` takes. Last comes the share of resamples that give each a weight.
        """
        fit, source, count = self.fit, self.source, self.fit.scores.p
        if self.on_scores:
            target, unit = fit.problem.statistics.covariance @ fit.weights, np.ones(1)
        else:
            target, unit = on_features([fit])[0][2], fit.problem.projection.scale
            unit = np.divide(1, unit, out=np.zeros_like(unit), where=unit > 0)

        def faced(other: Fit, counts: Array | float) -> tuple[Array, Array]:
            weights, cross = self._parts(other, counts)
            turn = self._turn(weights.T @ target, other.scores.covariance.diagonal())
            return weights @ turn, cross @ solve_covariance(other.scores.covariance, turn)

        # A sample of the rows has a fit of its own.
        own = fit if source.share == 1 else source.fit(fit.method, fit.options, count)
        centres = faced(own if own.scores.p == count else fit, 1.0)
        fits = resampled_fits(
            source,
            fit.method,
            fit.options,
            count=count,
            draws=self.draws,
            fewest=count,
            shuffle_y=self.shuffles_y,
        )
        drawn = [np.array(each) for each in zip(*(faced(*pair) for pair in fits), strict=True)]
        # A direction has a fixed length, so the noise in a resample shrinks all of it, errors too.
        fitted, mean = centres[0] * unit[:, None], drawn[0].mean(axis=0) * unit[:, None]
        shrunk = np.clip((fitted * mean).sum(axis=0) / (fitted**2).sum(axis=0), _MOST_SHRUNK, 1)
        widened = 1 / (shrunk * np.sqrt(self._variance_seen()))
        scale, found = np.sqrt(source.share / self.draws), []
        for values, centre in zip(drawn, centres, strict=True):
            mean = values.mean(axis=0)
            found.append(((values - mean) * widened + (mean - centre)) * scale)
        return found[0], found[1], drawn[0].any(axis=2).mean(axis=0)

    def _variance_seen(self) -> float:
        """The share of a variance that resamples show, with few units that are cut from each other.

        The loss at the cuts is that for a dependence which fades exponentially.
        """
        blocks, units = self.fit.problem.blocks, self.source.units
        seen, axes = 1 - 1 / max(units, 2), len(blocks.length)
        if blocks.memory > 1 and self.fit.problem.labels.block_length is None:
            cells = math.prod(blocks.shape) * self.source.share / units
            time = blocks.memory ** (1 / axes)
            reach = (time - 1 / time) / 2 / cells ** (1 / axes)
            seen *= (1 + reach * math.expm1(-1 / reach)) ** axes
        return seen

    def facts(self) -> dict[str, Any]:
        facts = {"n_components": self.fit.scores.p, "resamples": self.draws, **self.source.facts()}
        return facts | {"y": "shuffled"} if self.shuffles_y else facts

    def _parts(self, other: Fit, counts: Array | float) -> tuple[Array, Array]:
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
        deviations = np.outer(np.sqrt(variance), np.sqrt(self.fit.scores.covariance.diagonal()))
        pairs = linear_sum_assignment((shared / deviations) ** 2, maximize=True)
        turn = np.zeros_like(shared)
        turn[pairs] = np.where(shared[pairs] < 0, -1, 1)
        return turn
