"""Bootstrap intervals for directions and patterns."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np
import xarray as xr

from sdrx.data.labelled import COMPONENT
from sdrx.data.projection import on_features
from sdrx.inference.setup import check_level, check_linear, label_flat, prepared
from sdrx.inference.variation import Variation
from sdrx.numerics import Array
from sdrx.pipeline.arguments import MethodLike
from sdrx.pipeline.assemble import assemble
from sdrx.pipeline.fit import fit_problem, fit_rows
from sdrx.pipeline.options import Options
from sdrx.pipeline.solve import Fit
from sdrx.pipeline.wrapper import with_directions
from sdrx.plugin import Method, Problem
from sdrx.plugin.method import DEFAULT_METHOD
from sdrx.tuning.dimension import automatic

# A pass over wide data gives at most this many values.
_PASS_VALUES = 2**24


def bootstrap(
    x: Any,
    y: Any = None,
    *,
    method: MethodLike = DEFAULT_METHOD,
    confidence: float = 0.95,
    resamples: int | None = None,
    block_length: int | None = None,
    **options: Any,
) -> xr.Dataset:
    """Intervals for each entry of the directions and the patterns.

    Each resample is refitted and aligned to the fit. An interval is the fit's value, plus and
    minus a quantile of Student's t times the resamples' root mean square distance from it, which
    counts their bias as well as their spread. To ask which features are related to y, use
    `significance`.

    Parameters
    ----------
    x, y, method
        As in `fit`. The resamples hold the model that `auto` chose, which the attribute `chosen`
        names. If that has no directions, they hold its choice among the models that do.
    confidence
        The coverage of each interval.
    resamples
        How many. The default is 200.
    block_length
        As in `select_dimension`.
    **options
        Any of `fit`'s.

    Returns
    -------
    xarray.Dataset
        `directions` and `patterns` as `fit` gives them, and for each its `_error`, `_lower` and
        `_upper`. They have x's feature dimensions, or for several variables, one called `feature`.
        With `select`, `selected` is the share of the resamples that chose each feature.

    Examples
    --------
    >>> import numpy as np, sdrx
    >>> x = np.random.default_rng(0).standard_normal((500, 3))
    >>> found = sdrx.bootstrap(x, np.exp(x[:, 0]), method="sir", n_components=1)
    >>> bool(found.directions_lower[0, 0] > 0.9)
    True
    """
    from scipy.special import stdtrit

    check_level(confidence, "confidence")
    with prepared(x, y, method, options, resamples, block_length) as (problem, chosen, parsed):
        fit, facts = _fit_to_hold(problem, chosen, replace(parsed, link=None))
        (fitted,), variation = assemble([fit]), Variation.of(fit, resamples)
        *deviations, used = variation.deviations()
        errors = _errors(variation, deviations)
    quantile, layout, variables = stdtrit(variation.freedom, (1 + confidence) / 2), fitted.x, {}
    for name, error in zip(("directions", "patterns"), errors, strict=True):
        value, reach = getattr(fitted, name), quantile * error
        parts = {"": value, "_error": error, "_lower": value - reach, "_upper": value + reach}
        for suffix, part in parts.items():
            grid = fitted.on_grid(part)
            variables[name + suffix] = label_flat(layout, grid, [COMPONENT], fitted.components())
    if fitted.selected is not None:
        variables["selected"] = label_flat(layout, fitted.on_grid(used))
    attrs = {"method": chosen.name, "confidence": confidence, **facts, **variation.facts()}
    return xr.Dataset(variables, attrs=attrs)


def _fit_to_hold(problem: Problem, method: Method, options: Options) -> tuple[Fit, dict[str, Any]]:
    """The fit whose method the resamples repeat, and what it chose if it compared models."""
    if (linear := with_directions(method)) is None:
        check_linear(method, "intervals")
    fit = fit_problem(problem, method, options, automatic)
    if fit.embedding and linear is not None:
        fit = fit_problem(problem, linear, options, automatic)
    if (held := fit.estimate.settled) is None:
        return fit, {}
    facts = {name: value for name, value in fit.estimate.details.items() if isinstance(value, str)}
    options = replace(options, n_components=fit.scores.p)
    if problem.projection.principal is None or fit.estimate.selected is not None:
        return replace(fit, method=held, options=options), facts
    # The search looked at the features. What it found may need only their principal scores.
    (fit,) = fit_rows(problem.labels, problem.original_rows(), [held], options)
    return fit, facts


def _errors(variation: Variation, found: list[Array]) -> list[Array]:
    """The standard errors of the directions and of the patterns, for the kept features."""
    if not variation.on_scores:
        return [np.linalg.norm(deviations, axis=0) for deviations in found]
    projection, count = variation.fit.problem.projection, variation.fit.scores.p
    squares = np.zeros((2, len(projection.kept), count))
    step = max(1, _PASS_VALUES // squares.size)
    for start in range(0, variation.draws, step):
        weights, cross = (np.hstack(list(values[start : start + step])) for values in found)
        for total, mapped in zip(
            squares, on_features([(projection, weights, cross)])[0], strict=True
        ):
            mapped = mapped.reshape(len(total), -1, count)
            total += np.einsum("ijk,ijk->ik", mapped, mapped)
    return list(np.sqrt(squares))
