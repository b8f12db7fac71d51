"""A model's intervals for a numeric y, and its probabilities for bins of that y."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from sdrx import engine
from sdrx.data.coords import Coords
from sdrx.errors import InputError
from sdrx.model.sides import beside_given
from sdrx.numerics import Array
from sdrx.numerics.intervals import Errors
from sdrx.numerics.stages import Chain, Predictor, run, with_given
from sdrx.parameters import Parameters


def interval(model: Parameters, x: Any, level: float, given: Any) -> Any:
    """The lower and upper limits of y."""
    limits = functools.partial(_errors(model).limits, np.array([1 - level, 1 + level]) / 2)
    return _labelled(model, x, given, limits, "bound", ["lower", "upper"])


def bin_probabilities(model: Parameters, x: Any, edges: Sequence[float] | None, given: Any) -> Any:
    """The probability that y falls in each bin."""
    if edges is None:
        raise InputError(
            "predict_proba needs classes, but y held numbers. Pass edges= for the probabilities of "
            "bins, or use predict."
        )
    cuts = np.asarray(pd.to_numeric(np.ravel(edges), errors="coerce"), float)
    if np.ndim(edges) > 1 or not (np.diff(cuts) > 0).all() or not np.isfinite(cuts).any():
        raise InputError(f"edges must be one list of numbers in ascending order, not {edges!r}.")
    cuts = cuts[np.isfinite(cuts)]
    names = [str(bin) for bin in pd.IntervalIndex.from_breaks([-np.inf, *cuts, np.inf])]
    found = _labelled(
        model, x, given, functools.partial(_errors(model).shares, cuts), "class", names
    )
    if isinstance(found, xr.Dataset):
        return found.map(xr.DataArray.drop_attrs, deep=False, keep_attrs=False)
    return found.rename("probability").drop_attrs(deep=False)


def _errors(model: Parameters) -> Errors:
    if model.errors is None:
        raise InputError(
            f"This {model.method} model has no measure of its errors: it was saved in format 1, or "
            "its own predictor was fitted from statistics. Fit it again, on x and y."
        )
    return model.errors


def _labelled(
    model: Parameters,
    x: Any,
    given: Any,
    summarise: Callable[[Array, Array], Array],
    dim: str,
    labels: list[str],
) -> Any:
    """One read of x. `summarise` takes the centre and scale of y to (rows, labels, responses)."""
    model = model.needed
    assert model.y is not None
    assert model.predictor is not None
    data = model.match(x)
    weights = model.weights if model.slopes is None else np.hstack([model.weights, model.slopes])
    unit = model.scale / np.linalg.norm(model.scale * model.deviation)
    width = model.weights.shape[1]
    projected = data.project(model.kept, model.mean, weights, unit, doubted=width)
    # Where each part of a row ends, in the order in which `_summarised` takes them apart.
    ends = [width, weights.shape[1], weights.shape[1] + 1, projected.shape[-1]]
    projected = beside_given(model.given, data, projected, x, given)
    ends.append(projected.shape[-1])
    function = functools.partial(
        _summarised, ends, model.embedding, model.predictor, _errors(model), summarise
    )
    if model.timeline is not None and model.timeline.y:
        zeros = np.zeros_like(projected[..., :1]) * np.zeros(model.y.cells)
        baseline = model.in_own_units(zeros, data)
        projected = np.concatenate([projected, baseline], axis=-1)
    values = engine.map_rows(function, projected, len(labels) * model.y.cells)
    values = values.reshape(*values.shape[:-1], len(labels), model.y.cells)
    coords = data.coords | Coords(indexes={dim: pd.Index(labels, object)})
    return model.y.label_cells(values, (*data.dims, dim), coords)


def _summarised(
    ends: list[int],
    embedding: Chain,
    predictor: Predictor,
    errors: Errors,
    summarise: Callable[[Array, Array], Array],
    projected: Array,
) -> Array:
    linear, direct, distance, doubt, given, baseline = np.split(projected, ends, axis=1)
    scores = run(embedding, linear)
    inputs = with_given(scores, given)
    spread = 1.0 if predictor.spread is None else run(predictor.spread, inputs)
    centre, scale = errors.located(predictor.of(inputs, direct), spread, scores, distance[:, 0])
    if doubt.any():
        variance = _variance_from_gaps(embedding, predictor, linear, doubt, given)
        # That of normal errors whose middle nine tenths are as wide as these.
        low, high = errors.limits(np.array([0.05, 0.95]), np.zeros((1, 1)), np.ones((1, 1)))[0]
        usual = np.maximum(((high - low) / 3.29) ** 2, 1e-200)
        scale = np.sqrt(scale**2 + errors.trust**2 * variance / usual)
    found = summarise(centre + baseline if baseline.shape[1] else centre, scale)
    return found.reshape(len(found), found.shape[1] * found.shape[2])


def _variance_from_gaps(
    embedding: Chain, predictor: Predictor, linear: Array, doubt: Array, given: Array
) -> Array:
    """How much the prediction changes over what the filled cells might have been."""

    def predicted(shift: Array | float) -> Array:
        return run(predictor.chain, with_given(run(embedding, linear + shift), given))

    middle = predicted(0)
    variance = np.zeros_like(middle)
    for axis in np.split(doubt, doubt.shape[1] // linear.shape[1], axis=1):
        # Three-point Gauss-Hermite quadrature along each axis.
        for side in (-1, 1):
            variance += (predicted(side * np.sqrt(3) * axis) - middle) ** 2 / 6
    return variance
