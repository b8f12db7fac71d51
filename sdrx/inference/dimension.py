"""How many components the data supports."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Any

import numpy as np
import xarray as xr

from sdrx.errors import InputError, check_choice, warn
from sdrx.inference import asymptotic
from sdrx.inference.choice import Choice
from sdrx.inference.heldout import by_cross_validation, by_own_folds
from sdrx.inference.ladle import by_ladle
from sdrx.inference.permutation import by_permutation
from sdrx.inference.resampling import MOST_ROWS
from sdrx.inference.rows import series_clock
from sdrx.inference.study import Study, check_level, studying
from sdrx.pipeline.request import MethodLike
from sdrx.pipeline.settings import Settings
from sdrx.pipeline.solve import Solution, solve
from sdrx.pipeline.space import Space
from sdrx.plugin import Method

CRITERIA = (*asymptotic.NEEDS, "permutation", "ladle", "cv")
LEVEL = 0.05
_FEWEST_SAMPLES = 40


def select_dimension(
    x: Any,
    y: Any = None,
    *,
    method: MethodLike,
    criterion: str | None = None,
    level: float = LEVEL,
    resamples: int | None = None,
    block_length: int | None = None,
    **options: Any,
) -> xr.Dataset:
    """Find how many components the data supports. The answer may be 0.

    Parameters
    ----------
    x, y, method
        As in `fit`.
    criterion
        "chi2", "weighted_chi2", "lrt", "aic" or "bic", where the method offers them;
        "permutation" or "ladle", for a method with eigenvalues; or "cv". The default does not
        assume normal predictors, and is what `n_components="auto"` uses.
    level
        For tests: the selected dimension is the first whose p-value is above this.
    resamples
        How many permutations (199) or bootstrap resamples for the ladle (40).
    block_length
        How many steps of a time series are resampled together. By default it follows from the
        autocorrelation of x and y.
    **options
        Any of `fit`'s. `n_components` is the most to consider.

    Returns
    -------
    xarray.Dataset
        Along `n_components`, from 0: a test's `statistic`, `df` and `p_value`, or else a `score`
        for which lower is better. The scalar `selected` is the answer. The attributes name the
        `criterion` and the `method`, and say what it `assumes`.

    Examples
    --------
    >>> import numpy as np, sdrx
    >>> x = np.random.default_rng(0).standard_normal((800, 5))
    >>> int(sdrx.select_dimension(x, x[:, 0] * x[:, 1], method="dr").selected)
    2
    """
    check_choice("criterion", criterion, (None, *CRITERIA))
    check_level(level)
    with studying(x, y, method, options, resamples, block_length) as study:
        criterion, choice = choose(study, criterion, level)
    variables: dict[str, Any] = {k: ("n_components", v) for k, v in choice.columns.items()}
    size = len(next(iter(choice.columns.values())))
    return xr.Dataset(
        variables | {"selected": choice.selected},
        {"n_components": np.arange(size)},
        {"criterion": criterion, "method": study.method.name, **choice.facts},
    )


def solve_choosing(space: Space, method: Method, settings: Settings) -> Solution:
    """Solve, first settling `n_components="auto"` by the method's default criterion."""
    if settings.n_components != "auto" or settings.method_chooses(method):
        return solve(space, method, settings)
    criterion, choice = choose(Study(space, method, settings))
    note = f"The {criterion} criterion chose {choice.selected} components."
    if choice.selected == 0:
        note += " The one fitted may be noise."
        warn(f"{method.name}: {note}")
    space = replace(space, notes=(*space.notes, note))
    return solve(space, method, replace(settings, n_components=max(choice.selected, 1)))


def choose(study: Study, criterion: str | None = None, level: float = LEVEL) -> tuple[str, Choice]:
    """Apply a criterion, or the default."""
    method, limit, p = study.method, study.limit, study.problem.p
    if not limit:
        raise InputError(f"{method.name} can identify no component in this data.")
    given = study.settings.components
    most = min(limit, given or max(10, min(50, int(p / math.log(p + 1)))))
    criterion = criterion or _default(study)
    _check(study, criterion)
    if criterion in asymptotic.NEEDS:
        choice = asymptotic.by_theory(study, criterion, most, level)
    elif criterion == "permutation":
        choice = by_permutation(study, most, level)
    elif criterion == "ladle":
        choice = by_ladle(study, most)
    elif method.traits.chooses_components:
        return criterion, by_own_folds(study)
    else:
        choice = by_cross_validation(study, most)
    if choice.selected == most < limit and given is None:
        warn(f"{criterion} chose {most} components, the most it considered. Raise n_components.")
    return criterion, choice


def _default(study: Study) -> str:
    theory, traits, problem = study.method.theory(), study.method.traits, study.problem
    if theory.default is not None:
        return theory.default
    # Wide data is resampled as principal scores, which will not do for such a fit.
    if study.space.reduction is not None and theory.likelihood and study.trial.original:
        return "bic"
    # The ladle misleads where noise alone can be fitted well, or without y, where it is uneven.
    misleads = study.crowded or problem.n < _FEWEST_SAMPLES or not traits.needs_y
    if traits.chooses_components or misleads or not _spectral(study):
        return "cv"
    # The ladle would see only a sample of these rows, and so miss a weak direction.
    sampled = problem.n_rows > MOST_ROWS and not traits.moments
    plain = problem.survey.passes[0].whole_weights and series_clock(study) is None
    return "weighted_chi2" if sampled and plain and theory.weighted_chi2 else "ladle"


def _spectral(study: Study) -> bool:
    """Whether one fit ranks all the directions by their eigenvalues."""
    traits = study.method.traits
    return traits.linear and traits.nested and study.trial.eigenvalues is not None


def _resampling(study: Study) -> list[str]:
    if not _spectral(study):
        return ["cv"]
    return ["permutation"] * study.method.traits.needs_y + ["ladle", "cv"]


def _check(study: Study, criterion: str) -> None:
    """Refuse a criterion that does not apply, and name those that do."""
    method, problem = study.method, study.problem
    own = asymptotic.offered(method.theory())
    if criterion != "cv" and criterion not in own and criterion not in _resampling(study):
        raise InputError(
            f"The criterion {criterion!r} does not apply to {method.name}. Leave it out for the "
            f"default, or use one of: {', '.join(own + _resampling(study))}."
        )
    if criterion in own:
        is_test = criterion not in ("aic", "bic")
        instead = "Use criterion='cv', or leave it out for the default."
        study.check_asymptotic(f"The criterion {criterion!r}", instead, is_test and study.crowded)
    elif problem.survey.table is None and not (
        criterion == "cv" and method.traits.chooses_components
    ):
        hint = f", or use sdrx.select_dimension with one of: {', '.join(own)}" if own else ""
        raise InputError(
            f"Choosing the dimension by {criterion} resamples the rows, which statistics do not "
            f"hold. Pass x and y, or give n_components as a number{hint}."
        )
