"""Which predictors matter, given the others."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np
import xarray as xr

from sdrx.errors import InputError, check_choice, warn
from sdrx.inference.grouping import Grouping
from sdrx.inference.setup import check_linear, prepared
from sdrx.inference.variation import Variation
from sdrx.numerics import Array
from sdrx.numerics.linalg import inverse_root, orthonormal
from sdrx.pipeline.arguments import MethodLike
from sdrx.pipeline.options import Options
from sdrx.pipeline.solve import solve
from sdrx.plugin import Method, Problem
from sdrx.tuning.asymptotic import check_asymptotic, dependent, tabulate
from sdrx.tuning.choice import crowded
from sdrx.tuning.dimension import choose

#: What a group that adds nothing to the other features gets.
_REDUNDANT = {"statistic": 0.0, "df": 0.0, "p_value": 1.0, "scale": 1.0}


def predictor_tests(
    x: Any,
    y: Any = None,
    *,
    method: MethodLike,
    groups: Any = None,
    criterion: str | None = None,
    resamples: int | None = None,
    block_length: int | None = None,
    **options: Any,
) -> xr.Dataset:
    """Test, for each predictor or group, that it adds nothing to the others.

    Parameters
    ----------
    x, y, method
        As in `fit`.
    groups
        A mapping from each group's name to its features: their labels, variables' names, or a
        dictionary for `.sel`. Or a label for each feature, as a list or a DataArray. By default
        each feature is tested alone, and a categorical variable is one group.
    criterion
        "weighted_chi2" is the method's own marginal coordinate test (Cook 2004), and the default
        where there is one and the samples are independent. "bootstrap" compares the predictors'
        weights in the directions with their bootstrap errors.
    resamples, block_length
        As in `bootstrap`.
    **options
        Any of `fit`'s. The bootstrap test needs `n_components`, which is "auto" by default.

    Returns
    -------
    xarray.Dataset
        `statistic`, `df` and `p_value`, labelled like the features or along `group`. The p-values
        are not adjusted for their number.

    Examples
    --------
    >>> import numpy as np, sdrx
    >>> x = np.random.default_rng(0).standard_normal((500, 4))
    >>> tests = sdrx.predictor_tests(x[:, :3], x[:, 0] + x[:, 3], method="sir")
    >>> (tests.p_value < 0.01).values.tolist()
    [True, False, False]
    """
    check_choice("criterion", criterion, (None, "weighted_chi2", "bootstrap"))
    with prepared(x, y, method, options, resamples, block_length) as (problem, chosen, parsed):
        _check(problem, chosen)
        grouping = Grouping.of(problem.labels.x, groups)
        whitener, spans = _spans(problem, grouping.members)
        tested = [i for i, span in enumerate(spans) if span.size]
        spans = [spans[i] for i in tested]
        columns, facts = _by_theory(problem, chosen, criterion, spans) or _by_bootstrap(
            problem, chosen, parsed, resamples, whitener, spans
        )
    masked = [not np.isin(members, problem.projection.kept).any() for members in grouping.members]
    variables = {}
    for name, found in columns.items():
        values = np.where(masked, np.nan, _REDUNDANT[name])
        values[tested] = found
        variables[name] = grouping.label(values)
    return xr.Dataset(variables, attrs={"method": chosen.name, **facts})


def _check(problem: Problem, method: Method) -> None:
    check_linear(method, "predictor tests")
    if not (method.traits.needs_y and method.traits.unit_scores):
        raise InputError(
            f"{method.name} gives weight to predictors that say nothing more about y, so it cannot "
            "test them. Use a method that seeks a sufficient reduction, or sdrx.bootstrap."
        )
    if crowded(problem):
        raise InputError(
            f"Predictor tests do not hold for a regularised fit or few samples ({problem.n:.6g} "
            f"samples of {problem.n_features} features). Compare sets of predictors with "
            "sdrx.cross_validate, or see the patterns' intervals from sdrx.bootstrap."
        )


def _spans(problem: Problem, members: list[Array]) -> tuple[Array, list[Array]]:
    """A whitener of the standardised features, and the directions that each group alone adds."""
    projection = problem.projection
    whitener = projection.rotation
    if whitener is None:
        deviation = np.sqrt(problem.covariance.diagonal())
        whitener = inverse_root(problem.covariance / deviation / deviation[:, None])
    axes, features, spans = orthonormal(whitener), projection.kept[projection.used], []
    for group in members:
        own = np.isin(features, group)
        # Combinations of the group that take part in a dependence on other features add nothing.
        left, singular, _ = np.linalg.svd(axes[own], full_matrices=False)
        spans.append(orthonormal(whitener[own].T @ left[:, singular > 1 - 1e-9]))
    return whitener, spans


def _by_theory(
    problem: Problem, method: Method, criterion: str | None, spans: list[Array]
) -> tuple[dict[str, Array], dict[str, Any]] | None:
    own = method.theory().coordinates
    if own is None and criterion == "weighted_chi2":
        raise InputError(f"{method.name} has no test of its own. Use criterion='bootstrap'.")
    if own is None or criterion == "bootstrap":
        return None
    check_asymptotic(problem, "The asymptotic test", "Use criterion='bootstrap'.", False)
    if problem.labels.block_length is not None or dependent(problem):
        if criterion is None:
            return None
        warn(
            "This test needs samples independent in time, each with its own y. "
            "Use criterion='bootstrap'."
        )
    tests = own(problem, spans) if spans else []
    assumes = {"assumes": tests[0].assumes} if tests else {}
    return tabulate(tests), {"criterion": "weighted_chi2", **assumes}


def _by_bootstrap(
    problem: Problem,
    method: Method,
    options: Options,
    draws: int | None,
    whitener: Array,
    spans: list[Array],
) -> tuple[dict[str, Array], dict[str, Any]]:
    """The summed squares of the directions' parts in each span, over their bootstrap variances."""
    from scipy.special import fdtrc

    columns = {
        name: np.full(len(spans), _REDUNDANT[name]) for name in ("statistic", "df", "p_value")
    }
    count = options.components or choose(problem, method, options)[1].selected
    facts = {"criterion": "bootstrap", "n_components": count}
    if not count:
        return columns, facts
    features = problem.projection.used
    inverse = np.linalg.pinv(whitener) * np.sqrt(problem.projection.variance[features])
    variation = Variation.of(solve(problem, method, replace(options, n_components=count)), draws)
    basis, freedom = inverse @ variation.fit.weights[features], variation.freedom
    deviations = variation.deviations([inverse @ own[features] for own, _ in variation.resamples()])
    for i, span in enumerate(spans):
        spread = (span.T @ deviations).reshape(len(deviations), -1)
        error = np.maximum(np.linalg.norm(spread, axis=0), 1e-9)
        statistic, size = (((span.T @ basis).ravel() / error) ** 2).sum(), len(error)
        # Correlated parts are worth fewer degrees of freedom (Satterthwaite 1946).
        overlap = (((spread / error).T @ (spread / error)) ** 2).sum() - size * (size - 1) / freedom
        df = size**2 / max(overlap, size)
        columns["statistic"][i], columns["df"][i] = statistic, df
        columns["p_value"][i] = fdtrc(df, df * freedom, statistic / size)
    assumes = "that n_components is right, and predictors with which the method is consistent"
    return columns, facts | variation.facts() | {"assumes": assumes}
