"""Whether y is related to x at all, and which features go with it."""

from __future__ import annotations

from typing import Any

import numpy as np
import xarray as xr

from sdrx.data.dataset import feature_coordinates
from sdrx.data.labelled import FEATURE
from sdrx.data.layout import Layout
from sdrx.errors import InputError
from sdrx.inference.correlations import correlations
from sdrx.inference.setup import check_blocks, label_flat, prepared
from sdrx.numerics import Array
from sdrx.pipeline.arguments import MethodLike
from sdrx.pipeline.solve import check_response
from sdrx.plugin import Method, Problem
from sdrx.plugin.needs import RESPONSES, plans_for
from sdrx.tuning.relation import DRAWS, FEWEST_BLOCKS, rows_to_shuffle, shuffled_p_value


def significance(
    x: Any,
    y: Any = None,
    *,
    method: MethodLike,
    resamples: int | None = None,
    block_length: int | None = None,
    **options: Any,
) -> xr.Dataset:
    """Test that y is related to x at all, and to each feature on its own.

    It holds for any shape of data, with more features than samples too, and for rows that depend
    on each other.

    Parameters
    ----------
    x, y
        As in `fit`.
    method
        It sets how x is scaled, and which relations are sought: those that it can see.
    resamples
        How many times y is shuffled. The default is 999.
    block_length
        As in `select_dimension`.
    **options
        Any of `fit`'s.

    Returns
    -------
    xarray.Dataset
        The scalar `p_value`, and for each feature its `correlation` with y, the `feature_p_value`
        of that, and the `q_value`: the least false discovery rate at which it passes. These have
        x's feature dimensions, or for several variables, one called `feature`.

    Examples
    --------
    >>> import numpy as np, sdrx
    >>> x = np.random.default_rng(0).standard_normal((100, 301))
    >>> found = sdrx.significance(x[:, :300], x[:, 0] + 0.5 * x[:, 300], method="pls")
    >>> bool(found.p_value < 0.01), np.flatnonzero(found.q_value < 0.01).tolist()
    (True, [0])
    """
    from scipy.stats import false_discovery_control

    with prepared(x, y, method, options, resamples, block_length) as (problem, chosen, parsed):
        if problem.labels.given is not None and problem.projection.principal is not None:
            raise InputError(
                "significance takes given= only with more samples than features. Regress the side "
                "variables out of x and y first."
            )
        problem, chosen = chosen.stand_in(problem)
        _check(problem)
        rows, draws = rows_to_shuffle(problem), resamples or DRAWS
        spread, curvature = _sees(problem, chosen)
        together = shuffled_p_value(
            rows, spread=spread, curvature=curvature, draws=draws, seed=parsed.seed
        )
        correlation, each = correlations(rows)
    q_values = false_discovery_control(each)
    # A sum over thousands of features can hide one that stands out. The least q-value is a test of
    # that (Simes 1986), and the smaller of the two p-values pays for the second look.
    least = min(together, q_values.min())
    columns = {"correlation": correlation, "feature_p_value": each, "q_value": q_values}
    variables = {name: _labelled(problem, values) for name, values in columns.items()}
    attrs = {"method": chosen.name, "resamples": draws, **rows.facts()}
    found = xr.Dataset({"p_value": least * (2 - least), **variables}, attrs=attrs)
    return found.assign_coords(_places(problem.labels.x))


def _check(problem: Problem) -> None:
    if not problem.response.size:
        raise InputError("significance tests how y is related to x. Pass y.")
    if problem.table is None:
        raise InputError("significance shuffles the rows, which statistics lack. Pass x and y.")
    check_response(problem)
    instead = "Add data, or if the rows are independent after all, pass blocks=False."
    check_blocks(problem, FEWEST_BLOCKS, "significance needs", instead)


def _sees(problem: Problem, method: Method) -> tuple[bool, bool]:
    """Whether a method sees more of y than its mean, and more of x than its means.

    That of a method which fits from moments shows in the moments that it asks for.
    """
    if not method.traits.moments:
        return not method.traits.mean_only, True
    needs = [need for need in method.needs(problem.response) if need != RESPONSES]
    curvature = any(plan.covariances for plan in plans_for(needs, problem.response).values())
    return bool(needs) and not method.traits.mean_only, curvature


def _labelled(problem: Problem, values: Array) -> xr.DataArray:
    """Values for the features that vary, with NaN for the rest."""
    layout, projection = problem.labels.x, problem.projection
    full = np.full(layout.size, np.nan)
    full[projection.kept[projection.varying]] = values
    return label_flat(layout, full)


def _places(layout: Layout) -> dict[Any, Any]:
    """For several fields along one dimension, each feature's variable and coordinates."""
    if not (layout.several and any(item.dims for item in layout.fields)):
        return {}
    found = feature_coordinates(layout, np.arange(layout.size))
    return {name: (FEATURE, values) for name, values in found.items() if name != FEATURE}
