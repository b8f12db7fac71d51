"""Bootstrap intervals for directions and patterns."""

from __future__ import annotations

from typing import Any

import numpy as np
import xarray as xr

from sdrx.data.labelled import COMPONENT
from sdrx.inference.dimension import choose
from sdrx.inference.rows import Rows
from sdrx.inference.study import check_level, studying
from sdrx.inference.variation import Variation, check_linear
from sdrx.numerics import Array
from sdrx.numerics.linalg import solve_covariance
from sdrx.pipeline.assemble import assemble
from sdrx.pipeline.request import MethodLike
from sdrx.pipeline.solve import solve
from sdrx.pipeline.wide import Reduction

# A pass over wide data gives at most this many values.
_PASS_VALUES = 2**24


def bootstrap(
    x: Any,
    y: Any = None,
    *,
    method: MethodLike,
    confidence: float = 0.95,
    resamples: int | None = None,
    block_length: int | None = None,
    **options: Any,
) -> xr.Dataset:
    """Intervals for each entry of the directions and the patterns.

    Each resample is refitted and aligned to the fit. An interval is the fit's value, plus and
    minus a quantile of Student's t times the standard deviation over the resamples.

    Parameters
    ----------
    x, y, method
        As in `fit`.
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
    with studying(x, y, method, options, resamples, block_length) as study:
        check_linear(study, "intervals")
        settings = study.settings
        if settings.n_components == "auto" and not settings.method_chooses(study.method):
            fit = study.fit(max(1, choose(study)[1].selected))
        else:
            fit = solve(study.space, study.method, settings)
        (model,) = assemble([fit], settings)
        variation = Variation.of(study, fit)
        errors = _errors(variation)
    quantile, layout, variables = stdtrit(variation.freedom, (1 + confidence) / 2), model.layout, {}
    flat = model.basis
    for name, value, error in zip(
        ("directions", "patterns"), (model.weights, model.loadings), errors, strict=True
    ):
        reach = quantile * error
        parts = {"": value, "_error": error, "_lower": value - reach, "_upper": value + reach}
        for suffix, part in parts.items():
            grid = np.full(flat.shape, np.nan)
            grid[model.kept] = part
            variables[name + suffix] = (
                flat.copy(data=grid) if layout.several else layout.label(grid, name, [COMPONENT])
            )
    attrs = {"method": study.method.name, "confidence": confidence, **variation.facts()}
    return xr.Dataset(variables, {COMPONENT: flat[COMPONENT]}, attrs)


def _errors(variation: Variation) -> list[Array]:
    """The standard errors of the directions and of the patterns, for the kept features."""
    source, space = variation.source, variation.fit.space
    reduction, directions, patterns = space.reduction, [], []
    for other, turn, counts in variation.aligned():
        weights = other.weights @ turn
        if reduction is None:
            cross = other.covariance_with_scores()
        else:
            # For wide data, both are held as combinations of the rows.
            assert isinstance(source, Rows)
            share, scores = source.block.w * counts, source.block.x @ other.weights
            share /= share.sum()
            cross = np.zeros((len(reduction.scores), len(turn)))
            np.add.at(cross, source.block.row, (scores - share @ scores) * share[:, None])
            weights = reduction.dual[:, : len(weights)] @ weights
        directions.append(weights)
        patterns.append(cross @ solve_covariance(other.scores.covariance, turn))
    found = [variation.deviations(values) for values in (directions, patterns)]
    if reduction is None:
        return [np.linalg.norm(deviations, axis=0) for deviations in found]
    errors = np.split(_on_features(reduction, np.concatenate(found, axis=2)), 2, axis=1)
    return [errors[0] * space.scale[:, None] ** 2, errors[1]]


def _on_features(reduction: Reduction, deviations: Array) -> Array:
    """The root of the summed squares over the resamples, in as few passes as memory allows."""
    shape = len(reduction.columns.kept), deviations.shape[2]
    squares, step = np.zeros(shape), max(1, _PASS_VALUES // (shape[0] * shape[1]))
    for start in range(0, len(deviations), step):
        mapped = reduction.columns.cross(np.hstack(list(deviations[start : start + step])))
        mapped = mapped.reshape(shape[0], -1, shape[1])
        squares += np.einsum("ijk,ijk->ik", mapped, mapped)
    return np.sqrt(squares)
