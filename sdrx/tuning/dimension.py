"""Chooses how many components the data supports, by a criterion or by the method's default."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from sdrx.errors import InputError, warn
from sdrx.pipeline.options import Options
from sdrx.pipeline.solve import max_components, solve
from sdrx.plugin import Method, Problem
from sdrx.tuning import asymptotic
from sdrx.tuning.choice import Choice, crowded
from sdrx.tuning.heldout_dimension import by_cross_validation, by_own_folds
from sdrx.tuning.heldout_folds import short_stretches
from sdrx.tuning.ladle import by_ladle
from sdrx.tuning.permutation import by_permutation
from sdrx.tuning.relation import trend_p_value

CRITERIA = (*asymptotic.NEEDS, "permutation", "ladle", "cv")
LEVEL = 0.05
# The default's levels: for each of its two tests of a first direction, and for a further one.
_FIRST_LEVEL, _FURTHER_LEVEL = 0.02, 0.005


def automatic(
    problem: Problem, method: Method, options: Options
) -> tuple[Options, tuple[str, ...]]:
    """The options with `n_components="auto"` settled by the default criterion, and a note."""
    if options.n_components != "auto" or options.method_chooses(method):
        return options, ()
    criterion, choice = choose(problem, method, options)
    note = f"The {criterion} criterion chose {choice.selected} components."
    if choice.selected == 0:
        note += " The one fitted may be noise."
        warn(f"{method.name}: {note}")
    return replace(options, n_components=max(choice.selected, 1)), (note,)


def choose(
    problem: Problem,
    method: Method,
    options: Options,
    criterion: str | None = None,
    *,
    level: float | None = None,
    resamples: int | None = None,
) -> tuple[str, Choice]:
    """Apply a criterion, or the default."""
    problem, method = method.stand_in(problem)
    limit, p = max_components(problem, method), problem.p
    if not limit:
        raise InputError(f"{method.name} can identify no component in this data.")
    given = options.components
    most = min(limit, given or max(10, min(50, int(p / math.log(p + 1)))))
    spectral = functools.cache(functools.partial(_spectral, problem, method, options))
    by_default, criterion = criterion is None, criterion or _default(problem, method)
    _check(problem, method, criterion, spectral)
    first_level = level or (_FIRST_LEVEL if by_default else LEVEL)
    trend = functools.cache(functools.partial(trend_p_value, problem))
    trusts_trend = by_default and sees_trend(method)
    if criterion in asymptotic.NEEDS:
        levels = np.full(most, level or (_FURTHER_LEVEL if by_default else LEVEL))
        levels[0] = first_level
        choice = asymptotic.by_theory(problem, method, criterion, most, levels)
    elif criterion == "permutation":
        choice = by_permutation(problem, method, options, most, first_level, resamples)
    elif criterion == "ladle":
        choice = by_ladle(problem, method, options, most, resamples)
    elif method.traits.chooses_components:
        return criterion, by_own_folds(problem, method, options, level or _FIRST_LEVEL)
    else:
        bound = _bound(problem, method, most) if by_default else most
        # The folds of a moment method cost too little to be worth sparing.
        stop_early = by_default and method.traits.needs_y and not method.traits.moments
        # Long stretches may miss a first component that a trend shows, and so end the search.
        plain = trusts_trend and short_stretches(problem) is not None and trend() <= first_level
        choice = by_cross_validation(
            problem, method, options, bound, least=int(plain), stop_early=stop_early
        )
    if choice.selected == most < limit and given is None:
        warn(f"{criterion} chose {most} components, the most it considered. Raise n_components.")
    if trusts_trend and not choice.selected:
        # A test of many slices, or a few held-out folds, can miss what a straight line shows.
        facts = {**choice.facts, "trend_p_value": trend()}
        choice = replace(choice, selected=int(trend() <= first_level), facts=facts)
    return criterion, choice


def finds_direction(problem: Problem, method: Method, options: Options) -> bool:
    """Whether the default would choose any component. The cheaper of its tests comes first."""
    if sees_trend(method) and trend_p_value(problem) <= _FIRST_LEVEL:
        return True
    return choose(problem, method, replace(options, n_components=2))[1].selected > 0


def sees_trend(method: Method) -> bool:
    return method.traits.needs_y and method.theory().sees_trend


def _default(problem: Problem, method: Method) -> str:
    theory = method.theory()
    if theory.default is not None:
        return theory.default
    if theory.weighted_chi2 is None or crowded(problem) or problem.table is None:
        return "cv"
    return "cv" if asymptotic.dependent(problem) else "weighted_chi2"


def _bound(problem: Problem, method: Method, most: int) -> int:
    """The most components to score on held-out blocks.

    Spare components can mend the error in a rough fit, and so pass for real. The method's own tests
    are not misled by that. They are only approximate for dependent rows, so both must agree.
    """
    if method.theory().weighted_chi2 is None or crowded(problem):
        return most
    return max(1, asymptotic.by_theory(problem, method, "weighted_chi2", most, LEVEL).selected)


def _spectral(problem: Problem, method: Method, options: Options) -> bool:
    """Whether one fit ranks all the directions of the working coordinates by their eigenvalues."""
    if not (method.traits.linear and method.traits.nested):
        return False
    trial = solve(problem, method, replace(options, n_components=1)).estimate
    on_wide_features = problem.features_seen and problem.projection.principal is not None
    return trial.eigenvalues is not None and not on_wide_features


def _check(problem: Problem, method: Method, criterion: str, spectral: Callable[[], bool]) -> None:
    """Refuse a criterion that does not apply, and name those that do."""
    own = asymptotic.offered(method.theory())
    if criterion != "cv" and criterion not in own:
        others = (["permutation"] * method.traits.needs_y + ["ladle"]) * spectral() + ["cv"]
        if criterion not in others:
            raise InputError(
                f"The criterion {criterion!r} does not apply to {method.name}. Leave it out for "
                f"the default, or use one of: {', '.join(own + others)}."
            )
    if criterion in own:
        few = criterion not in ("aic", "bic") and crowded(problem)
        instead = "Use criterion='cv', or leave it out for the default."
        asymptotic.check_asymptotic(problem, f"The criterion {criterion!r}", instead, few)
    elif problem.table is None and not (criterion == "cv" and method.traits.chooses_components):
        hint = f", or use sdrx.select_dimension with one of: {', '.join(own)}" if own else ""
        raise InputError(
            f"Choosing the dimension by {criterion} resamples the rows, which statistics do not "
            f"hold. Pass x and y, or give n_components as a number{hint}."
        )
