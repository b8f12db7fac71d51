"""What every kind of inference starts from, and the refit of a method on other rows."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from sdrx.errors import InputError, check_count, check_number, quiet
from sdrx.numerics import Array
from sdrx.numerics.whitening import SAMPLES_PER_FEATURE, Frame
from sdrx.pipeline.request import MethodLike, Request
from sdrx.pipeline.settings import Settings
from sdrx.pipeline.solve import Solution, max_components, solve
from sdrx.pipeline.space import Space
from sdrx.plugin import Estimate, Method, Problem
from sdrx.plugin.survey import Survey


@dataclass(frozen=True)
class Study:
    """A method on its prepared data, and the user's choices about resampling it."""

    space: Space
    method: Method
    settings: Settings
    resamples: int | None = None
    block_length: int | None = None

    @property
    def problem(self) -> Problem:
        return self.space.problem

    @property
    def limit(self) -> int:
        """The most components that the method can identify."""
        return max_components(self.space, self.method)

    @property
    def room(self) -> int:
        """The dimension of x. Where its rank is far below its shape, the zeros count as noise."""
        problem = self.problem
        low = 2 * problem.rank <= min(problem.p, problem.n_rows - 1)
        return problem.p if low else problem.rank

    @property
    def crowded(self) -> bool:
        """Whether the fit is regularised, or has few samples for its features."""
        problem = self.problem
        return problem.frame.regularized or problem.n < SAMPLES_PER_FEATURE * problem.n_features

    @functools.cached_property
    def trial(self) -> Estimate:
        """A fit of one component, which shows the form of the method's estimates."""
        return self.fit(1).estimate

    def rng(self) -> np.random.Generator:
        return np.random.default_rng(self.settings.seed)

    def fit(self, count: int) -> Solution:
        """The fit to all the rows."""
        return solve(self.space, self.method, replace(self.settings, n_components=count))

    def refit(self, survey: Survey, count: int) -> Solution:
        """The fit to another survey of the same columns, with up to `count` components."""
        problem = Problem(survey, self._frame(survey), seed=self.problem.seed)
        other = replace(self, space=replace(self.space, problem=problem, reduction=None))
        with quiet():
            found = other.fit(max(1, min(count, other.limit)))
        if found.estimate.original and self.space.reduction is not None:
            raise NotRepeatableError(
                f"{self.method.name} with these options works on the features themselves, and wide "
                "data is resampled as principal scores. Use sdrx.cross_validate, or other options."
            )
        return found

    def working(self, solution: Solution) -> Array:
        """A linear fit's directions, in the working coordinates of the fit to all the rows."""
        frame = self.problem.frame
        scaled = solution.weights[frame.columns] / frame.scale[:, None]
        if frame.rotation is None:
            return np.asarray(scaled)
        return np.asarray(np.linalg.lstsq(frame.rotation, scaled)[0])

    def check_asymptotic(self, what: str, instead: str, crowded: bool) -> None:
        """Refuse large-sample theory where it does not hold."""
        problem = self.problem
        if not problem.survey.passes[0].whole_weights:
            reason = "sample weights that are not whole numbers"
        elif problem.frame.regularized:
            reason = f"a regularised fit ({problem.n:.6g} samples of {problem.n_features} features)"
        elif crowded:
            reason = f"as few as {problem.n:.6g} samples of {problem.n_features} features"
        else:
            return
        raise InputError(f"{what} does not hold for {reason}. {instead}")

    def _frame(self, survey: Survey) -> Frame:
        """The fit's coordinates, whitened or standardised again. The ridge stays as it was."""
        frame, covariance = self.problem.frame, survey.passes[0].covariance
        if self.method.traits.whitens:
            ridge = np.eye(frame.size) - self.problem.covariance if frame.ridge else 0
            values, vectors = np.linalg.eigh(frame.covariance(covariance) + ridge)
            real = values > 1e-9 * values[-1]
            if not real.any():
                raise InputError("x is constant on these samples.")
            turn = vectors[:, real] / np.sqrt(values[real])
            turn = turn @ vectors.T if real.all() else turn
            rotation = turn if frame.rotation is None else frame.rotation @ turn
            return replace(
                frame, rotation=rotation, rank=min(frame.rank, survey.passes[0].rows - 1)
            )
        if frame.rotation is not None:
            return frame
        variance = covariance.diagonal()[frame.columns]
        ratio = variance / self.problem.survey.passes[0].covariance.diagonal()[frame.columns]
        varies = ratio > 1e-12
        scale = frame.scale[varies]
        if frame.standardized and self.space.reduction is None:
            scale = scale / np.sqrt(ratio[varies])
        rank = min(frame.rank, survey.passes[0].rows - 1)
        return replace(frame, columns=frame.columns[varies], scale=scale, rank=rank)


class NotRepeatableError(InputError):
    """No resample can be fitted, so there is no use in drawing another."""


def check_level(value: float, option: str = "level") -> None:
    check_number(option, value, 0, 1)
    if not value:
        raise InputError(f"{option} must be above 0.")


@contextmanager
def studying(
    x: Any,
    y: Any,
    method: MethodLike,
    options: Mapping[str, Any],
    resamples: int | None,
    block_length: int | None,
) -> Iterator[Study]:
    """Check the options, and then read the data as a fit would."""
    if resamples is not None:
        check_count("resamples", resamples, 10)
    if block_length is not None:
        check_count("block_length", block_length)
    request = Request.of(x, y, [method], options)
    (chosen,) = request.methods.values()
    with request.running(chosen.name):
        yield Study(request.spaces()[0], chosen, request.settings, resamples, block_length)
