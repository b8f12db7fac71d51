"""A problem, together with what is needed to take its answer back to the features."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from sdrx.data.align import Data
from sdrx.data.layout import Layout, Target
from sdrx.data.response import Response
from sdrx.data.table import Table
from sdrx.errors import InputError, warn
from sdrx.numerics import Array
from sdrx.numerics.linalg import inverse_root
from sdrx.numerics.whitening import Frame
from sdrx.plugin import Folds, Method, Need, Problem, Responses, Slices
from sdrx.plugin.survey import Survey

if TYPE_CHECKING:
    from sdrx.pipeline.settings import Settings
    from sdrx.pipeline.wide import Reduction


@dataclass(frozen=True)
class Space:
    """One method's problem, and the features behind it."""

    problem: Problem
    layout: Layout
    target: Target | None
    #: The numbers of the features that are not masked, and their mean, variance and scale.
    kept: Array
    mean: Array
    variance: Array
    scale: Array
    notes: tuple[str, ...]
    feature_weighted: bool
    #: How wide data became the problem's principal scores.
    reduction: Reduction | None = None


def response_of(
    table: Table | None, target: Target | None, learned: dict[str, list[Array]] | None = None
) -> Response:
    if target is None:
        return Response(table, 0, 0)
    return Response(table, target.size, 0 if target.levels is None else len(target.levels), learned)


def response_need(response: Response) -> Need[Any]:
    """The statistic that relates x to y: the classes' means, or the responses' moments."""
    return Slices() if response.n_classes else Responses()


def response_needs(response: Response, method: Method) -> list[Need[Any]]:
    """What the linear link and the checks on y use, if a pass over every row can give it."""
    if not response.size or method.traits.unlabelled:
        return []
    return [response_need(response)]


def first_needs(survey: Survey, methods: Sequence[Method], settings: Settings) -> list[Need[Any]]:
    """What the first pass gathers for some methods."""
    response = survey.response
    needs = response_needs(response, methods[0])
    for method in methods if needs else ():
        needs += method.needs(response)
        if settings.method_chooses(method):
            needs.append(Folds())
    return needs


def check_response(survey: Survey) -> None:
    """Refuse a response that never changes."""
    sums = survey.find(response_need(survey.response))
    if survey.response.n_classes:
        varies = np.count_nonzero(sums.groups["classes"].weight) > 1
    else:
        varies = sums.covariance.diagonal()[sums.span("y")].any()
    if not varies:
        raise InputError("y is constant on the samples used, so there is nothing to explain.")


def linear_signal(survey: Survey) -> Array:
    """The covariance of the survey's columns with y, whitened to a total variance of 1."""
    p = len(survey.passes[0].features)
    if not survey.response.size:
        return np.zeros((p, 1))
    check_response(survey)
    problem = Problem(survey, Frame(np.arange(p), np.ones(p), None, p))
    if survey.response.n_classes:
        factor = problem.moments(Slices()).factor
        return np.asarray(factor / np.sqrt(factor.shape[1] - 1))
    y = problem.moments(Responses())
    factor = y.cross @ inverse_root(y.covariance)
    return np.asarray(factor / np.sqrt(factor.shape[1]))


def weights_of_kept(layout: Layout, weight: Array | None, kept: Array) -> Array | None:
    """The weights of the features in use. Only masked features may have NaN."""
    if weight is None:
        return None
    if np.isnan(weight[kept]).any():
        name = layout.mention(int(kept[np.isnan(weight[kept]).argmax()]))
        raise InputError(f"feature_weight is NaN for {name}. Give it a weight; 0 leaves it out.")
    return np.asarray(weight[kept])


def check_scale(scale: Array) -> None:
    if not scale.any():
        raise InputError("Every feature of x is constant or has weight 0 on the samples used.")


def warn_of_outliers(data: Data, kept: Array, variance: Array, peak: Array, n: float) -> None:
    """Warn where one squared deviation, `peak`, is most of a feature's sum of squares.

    The value must also be ten deviations from the others, which chance never gives in small
    samples. An indicator with a single 1 is a rare category, not a stray code.
    """
    rest = n * variance - peak * n / (n - 1)
    stray = (peak > rest) & (peak * (n - 2) > 100 * rest) & (variance > 0)
    if n >= 10 and stray.any():
        stray &= (rest > 1e-9 * peak) | (peak > 1)
        stray &= data.feature_weight is None or data.feature_weight[kept] > 0
        names = [data.layout.mention(int(i)) for i in kept[stray][:5]]
        if names:
            more = f" and {stray.sum() - 5} more" if stray.sum() > 5 else ""
            warn(
                f"One value holds most of the sum of squares of {'; '.join(names)}{more}. If it "
                "is a code for missing, such as 9999, replace it with NaN."
            )
