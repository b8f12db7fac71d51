"""Which predictors matter, given the others."""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import xarray as xr

from sdrx.errors import InputError, check_choice, warn
from sdrx.inference.grouping import Grouping
from sdrx.inference.score_test import score_tests
from sdrx.inference.setup import check_blocks, check_linear, prepared
from sdrx.inference.variation import Variation
from sdrx.numerics import Array
from sdrx.numerics.linalg import inverse_root, orthonormal
from sdrx.pipeline.arguments import MethodLike
from sdrx.pipeline.options import Options
from sdrx.pipeline.solve import Fit, solve
from sdrx.plugin import Method, Problem
from sdrx.tuning.asymptotic import check_asymptotic, dependent, tabulate
from sdrx.tuning.choice import crowded
from sdrx.tuning.dimension import choose
from sdrx.tuning.refits import Sample
from sdrx.tuning.targets import MOST_TARGETS

#: What a group that adds nothing to the other features gets.
_REDUNDANT = {"statistic": 0.0, "df": 0.0, "p_value": 1.0, "scale": 1.0}
# The tests need so many more independent samples than there are predictors.
_SPARE = 4
# The score test takes at most so many rows, and about so many values for each direction.
_MOST_ROWS, _VALUES = 100_000, 2**22
# Predictors count as normal unless a test refutes it at this level.
_NORMAL_LEVEL = 1e-3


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
        "weighted_chi2" is the method's own coordinate test (Cook 2004). It is the default where
        there is one, the predictors look normal, and the rows are many and independent. "score",
        the default otherwise, refines the method's directions by least squares with a smooth link,
        and tests the predictors' parts in them. "bootstrap" compares their weights in the method's
        own directions with their bootstrap errors.
    resamples, block_length
        As in `bootstrap`.
    **options
        Any of `fit`'s. With `n_components`, the tests take that dimension as given.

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
    check_choice("criterion", criterion, (None, "weighted_chi2", "score", "bootstrap"))
    with prepared(x, y, method, options, resamples, block_length) as (problem, chosen, parsed):
        problem, chosen = chosen.stand_in(problem)
        _check(problem, chosen, parsed)
        grouping = Grouping.of(problem.labels.x, groups)
        whitener, spans = _spans(problem, grouping.members)
        tested = [i for i, span in enumerate(spans) if span.size]
        spans = [spans[i] for i in tested]
        # A sample is drawn once, and only if it is needed.
        rows = functools.cache(functools.partial(_rows, problem))
        criterion = criterion or _default(problem, chosen, rows)
        if criterion == "weighted_chi2":
            columns, facts = _by_theory(problem, chosen, parsed, spans)
        else:
            count = parsed.components or max(1, choose(problem, chosen, parsed)[1].selected)
            fit = solve(problem, chosen, replace(parsed, n_components=count))
            if criterion == "score":
                columns, facts = _by_score(fit, rows(), whitener, spans)
            else:
                columns, facts = _by_bootstrap(fit, resamples, whitener, spans)
    masked = [not np.isin(members, problem.projection.kept).any() for members in grouping.members]
    variables = {}
    for name, found in columns.items():
        values = np.where(masked, np.nan, _REDUNDANT[name])
        values[tested] = found
        variables[name] = grouping.label(values)
    return xr.Dataset(variables, attrs={"method": chosen.name, "criterion": criterion, **facts})


def _check(problem: Problem, method: Method, options: Options) -> None:
    check_linear(method, "predictor tests")
    if not (method.traits.needs_y and method.traits.unit_scores):
        raise InputError(
            f"{method.name} gives weight to predictors that say nothing more about y, so it cannot "
            "test them. Use a method that seeks a sufficient reduction, or sdrx.significance."
        )
    if method.options().get("select"):
        raise InputError(
            "Features that select= chose by y would pass any test. Leave it out, or see how often "
            "each is chosen with sdrx.bootstrap."
        )
    instead = "sdrx.significance tests each predictor on its own, for any shape of data."
    if options.ridge or options.max_rank is not None or problem.projection.principal is not None:
        raise InputError(
            f"Predictor tests do not hold for a regularised fit ({problem.n:.0f} independent "
            f"samples of {problem.n_features} features). {instead}"
        )
    what = f"Tests of {problem.n_features} predictors, each given the others, need"
    check_blocks(problem, problem.n_features + _SPARE, what, instead)


def _rows(problem: Problem) -> Sample:
    targets = problem.response.n_classes or min(4 * problem.response.size, 2 * MOST_TARGETS)
    width = problem.n_features * targets
    return Sample.of(problem, min(_MOST_ROWS, _VALUES // width), spaced=True).labelled()


def _default(problem: Problem, method: Method, rows: Callable[[], Sample]) -> str:
    if method.theory().coordinates is None or crowded(problem) or dependent(problem):
        return "score"
    return "weighted_chi2" if _look_normal(rows().working) else "score"


def _look_normal(whitened: Array) -> bool:
    """Whether the columns pass Jarque and Bera's test together, and their lengths Mardia's."""
    from scipy.special import chdtrc

    n, p = whitened.shape
    z = whitened - whitened.mean(axis=0)
    z /= np.maximum(z.std(axis=0), 1e-300)
    squares = z * z
    skew, kurtosis = (squares * z).mean(axis=0), (squares * squares).mean(axis=0)
    each = n / 6 * (skew**2 + (kurtosis - 3) ** 2 / 4).sum()
    lengths = np.mean(squares.sum(axis=1) ** 2) / (p * (p + 2)) - (n - 1) / (n + 1)
    return bool(chdtrc(2 * p + 1, each + lengths**2 * n * p * (p + 2) / 8) > _NORMAL_LEVEL)


def _spans(problem: Problem, members: list[Array]) -> tuple[Array, list[Array]]:
    """A whitener of the standardised features, and the directions that each group alone adds."""
    projection = problem.projection
    whitener = projection.rotation
    if whitener is None or projection.regularized:
        covariance = problem.statistics.covariance[np.ix_(projection.used, projection.used)]
        deviation = np.sqrt(covariance.diagonal())
        whitener = inverse_root(covariance / deviation / deviation[:, None])
    axes, features, spans = orthonormal(whitener), projection.kept[projection.used], []
    for group in members:
        own = np.isin(features, group)
        # Combinations of the group that take part in a dependence on other features add nothing.
        left, singular, _ = np.linalg.svd(axes[own], full_matrices=False)
        spans.append(orthonormal(whitener[own].T @ left[:, singular > 1 - 1e-9]))
    return whitener, spans


def _by_theory(
    problem: Problem, method: Method, options: Options, spans: list[Array]
) -> tuple[dict[str, Array], dict[str, Any]]:
    theory, count, instead = method.theory(), options.components, "Use criterion='score'."
    if theory.coordinates is None:
        raise InputError(f"{method.name} has no test of its own. {instead}")
    check_asymptotic(problem, "The method's own test", instead, crowded(problem))
    if dependent(problem):
        warn(f"This test needs samples independent in time, each with its own y. {instead}")
    if not spans:
        return tabulate([]), {}
    if count is None or theory.coordinates_given is None:
        tests, facts = theory.coordinates(problem, spans), {}
    else:
        # This refuses more components than the method can give.
        solve(problem, method, options)
        tests, facts = theory.coordinates_given(problem, spans, count), {"n_components": count}
    return tabulate(tests), {"assumes": tests[0].assumes, **facts}


def _by_score(
    fit: Fit, rows: Sample, whitener: Array, spans: list[Array]
) -> tuple[dict[str, Array], dict[str, Any]]:
    if not spans:
        return tabulate([]), {}
    used, w = fit.problem.projection.used, rows.block.w
    x = rows.block.x[:, used] / np.sqrt(fit.problem.projection.variance[used]) @ whitener
    x -= np.average(x, 0, w)
    # A sample of the rows is not quite white. The spans are of coefficients, so they turn with it.
    again = inverse_root(x.T * (w / w.sum()) @ x)
    x, spans = x @ again, [orthonormal(again.T @ span) for span in spans]
    start = x.T * w @ (rows.block.x @ fit.weights)
    tests, count = score_tests(rows, x, start, spans, mean_only=fit.method.traits.mean_only)
    facts = {"n_components": fit.scores.p, "link_directions": count, "assumes": tests[0].assumes}
    return tabulate(tests), facts | rows.facts()


def _by_bootstrap(
    fit: Fit, draws: int | None, whitener: Array, spans: list[Array]
) -> tuple[dict[str, Array], dict[str, Any]]:
    """The summed squares of the directions' parts in each span, over their bootstrap variances."""
    from scipy.special import fdtrc

    columns = {name: np.empty(len(spans)) for name in ("statistic", "df", "p_value")}
    features, variation = fit.problem.projection.used, Variation.of(fit, draws)
    inverse = np.linalg.pinv(whitener) * np.sqrt(fit.problem.projection.variance[features])
    basis, freedom = inverse @ fit.weights[features], variation.freedom
    deviations = inverse @ variation.deviations()[0][:, features]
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
    return columns, variation.facts() | {"assumes": assumes}
