"""A model without its labelled face: the arrays that summaries, plots and files are made from."""

from __future__ import annotations

import functools
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from sdrx import engine
from sdrx.data.coords import Coords
from sdrx.data.deferred import OnFirstUse
from sdrx.data.labelled import COMPONENT
from sdrx.data.layout import Layout
from sdrx.data.matching import Matched, match
from sdrx.data.timeline import Timeline
from sdrx.errors import InputError, check_number
from sdrx.numerics import Array
from sdrx.numerics.distances import limits
from sdrx.numerics.intervals import Errors
from sdrx.numerics.stages import Affine, Chain, Predictor, run


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Parameters:
    """All that a fit has learned. Arrays have a row for each of the `kept` features."""

    method: str
    options: Mapping[str, Any]
    link: str | None
    n_samples: int
    notes: tuple[str, ...]

    x: Layout
    y: Layout | None
    #: The time steps, which make the features of `x` from the data.
    timeline: Timeline | None = None
    #: The period by which the fit paired dates, as plots then do.
    align: str | None = None
    #: The side variables, which the predictor takes after the scores.
    given: Layout | None
    #: The numbers of the features that are not masked.
    kept: Array
    mean: Array
    #: Standard deviations, but 0 for a feature that has no weight.
    deviation: Array
    #: What each centred feature was multiplied by, to standardise and weigh it.
    scale: Array
    #: The scores are `embedding((x - mean) @ weights)`.
    weights: Array
    embedding: Chain
    patterns: Array
    #: The same for a numeric y, with a row for each response.
    response_patterns: Array | None = None
    eigenvalues: Array | None
    predictor: Predictor | None
    errors: OnFirstUse[Errors | None] = OnFirstUse()  # noqa: RUF009
    #: Linear coefficients, where the prediction does not go through the scores.
    slopes: Array | None
    #: The inverse of the scores' covariance, and the T^2 and Q of ordinary new samples.
    score_precision: Array | None
    usual_distances: OnFirstUse[Array | None] = OnFirstUse()  # noqa: RUF009
    #: For a fit that selects, a mask of the features that the scores depend on.
    selected: Array | None
    #: Numbers, strings, and `(dims, array)` or `(dims, array, labels)`.
    details: Mapping[str, Any]

    def __post_init__(self) -> None:
        for value in vars(self).values():
            if isinstance(value, np.ndarray):
                value.flags.writeable = False

    def __getstate__(self) -> dict[str, Any]:
        """With whatever was deferred worked out, so that a pickle holds no rows."""
        return {field.name: getattr(self, field.name) for field in fields(self)}

    @property
    def n_components(self) -> int:
        return int(self.patterns.shape[1])

    @property
    def directions(self) -> Array:
        if self.embedding:
            raise InputError(
                f"{self.method} embeds x nonlinearly, so it has no directions. Use transform for "
                "the scores, and patterns for their relation to the features."
            )
        return self.weights

    @functools.cached_property
    def needed(self) -> Parameters:
        """The model of only the features that new data must have."""
        if self.selected is None or self.selected.all():
            return self
        # With none selected, one feature still shows which samples there are.
        rows = np.flatnonzero(self.selected) if self.selected.any() else np.arange(1)
        names = ("kept", "mean", "deviation", "scale", "weights", "patterns", "slopes")
        arrays: Any = {
            name: own[rows] for name in names if (own := getattr(self, name)) is not None
        }
        return replace(self, selected=None, **arrays)

    @property
    def inputs(self) -> Layout:
        """x as the user has it, before any lags."""
        return self.x if self.timeline is None else self.timeline.raw

    def match(self, x: Any) -> Matched:
        """The kept features in new data, after any time steps."""
        if self.timeline is None:
            return match(self.x, x, self.kept)
        return self.timeline.match(x, self.kept, self.x.filler)

    def in_own_units(self, predictions: Any, data: Matched) -> Any:
        """The predictor's output for some data, with any baseline of y put back."""
        if self.timeline is None or self.y is None:
            return predictions
        cells = np.arange(self.y.cells) if self.y.kept is None else self.y.kept
        return self.timeline.in_own_units(predictions, data, cells)

    @property
    def inverse_deviation(self) -> Array:
        """What standardises each kept feature: 0 for those that had no part in the fit."""
        return np.asarray(1 / np.where(self.deviation > 0, self.deviation, np.inf))

    def linear(self, row: Array | None = None) -> tuple[Array, Array]:
        """The kept features' coefficients, or `row` times them; and the prediction at the mean."""
        stage, *rest = (None,) if self.predictor is None else self.predictor.chain
        if rest or not isinstance(stage, Affine):
            raise InputError(
                'Only a linear prediction of numbers has coefficients. Fit with link="linear".'
            )
        slopes = self.directions if self.slopes is None else self.slopes
        slopes = slopes if row is None else row @ slopes
        if self.slopes is None:
            engine.check_memory(
                3 * slopes.size // self.n_components * stage.matrix.shape[1],
                f"The coefficients of {len(self.kept)} features for each response",
                "Use directions and response_patterns, which have them a component at a time.",
            )
            slopes = slopes @ stage.matrix[: self.n_components]
        return slopes, np.asarray(stage.bias)

    def components(self, count: int | None = None) -> Coords:
        return Coords(indexes={COMPONENT: pd.RangeIndex(1, (count or self.n_components) + 1)})

    def on_grid(self, values: Array) -> Array:
        """A row for every feature, with NaN for those that are masked."""
        full = np.full((self.x.size, *values.shape[1:]), np.nan)
        full[self.kept] = values
        return full

    def labelled(self, name: str) -> xr.DataArray | xr.Dataset:
        """The "directions" or the "patterns", like x plus `component`."""
        return self.x.label(self.on_grid(getattr(self, name)), name, [COMPONENT], self.components())

    def diagnostics(self, x: Any, level: float) -> xr.Dataset:
        """See `Model.diagnostics`."""
        check_number("level", level, 0, 1)
        if self.usual_distances is None or self.score_precision is None:
            raise InputError("This model was saved in format 1, which has no limits. Fit it again.")
        data, back = self.match(x), self.patterns * self.scale[:, None] ** 2
        projected = data.project(self.kept, self.mean, np.hstack([self.weights, back]), self.scale)
        parts = self.embedding, self.score_precision, self.patterns.T @ back
        values = engine.map_rows(functools.partial(_t2_and_q, *parts), projected, 2)
        t2, q = (data.coords.label(values[..., i], data.dims) for i in range(2))
        t2_limit, q_limit = limits(self.usual_distances, level)
        # Where the scores span all of x, Q is only rounding.
        q_limit = max(q_limit, 1e-9 * np.sum((self.scale * self.deviation) ** 2))
        found = {"t2": t2, "q": q, "t2_limit": t2_limit, "q_limit": q_limit}
        outside = (t2 > t2_limit) | (q > q_limit)
        return xr.Dataset(found | {"outside": outside}, attrs={"level": level})


def _t2_and_q(embedding: Chain, precision: Array, gram: Array, projected: Array) -> Array:
    """From the columns of x times the weights, x times the patterns, and its sum of squares."""
    linear, along, squares = np.split(projected, [-1 - len(gram), -1], axis=1)
    scores = run(embedding, linear)
    q = squares[:, 0] - (scores * (2 * along - scores @ gram)).sum(axis=1)
    return np.column_stack([(scores @ precision * scores).sum(axis=1), np.maximum(q, 0)])


def caption(name: Hashable, attrs: Mapping[Any, Any], default: str = "") -> str:
    """A variable's long name, or else its name, with its units."""
    text = str(attrs.get("long_name") or (default if name is None else name))
    return f"{text} [{attrs['units']}]" if attrs.get("units") else text


def response_names(target: Layout, most: int) -> list[str]:
    """The captions of the first few responses."""
    if target.is_field or target.kept is not None:
        return [target.place(cell) for cell in range(min(most, target.cells))]
    if not target.dims:
        return [caption(target.first.name, target.first.attrs, "y")]
    (dim,), shown = target.dims, range(min(most, target.cells))
    index = target.coords.indexes.get(dim)
    labels = list(shown if index is None else index[: len(shown)])
    units = {"units": target.first.attrs.get("units")}
    return [caption(x if isinstance(x, str) else f"{dim}={x}", units) for x in labels]


def largest(values: Array, count: int) -> Array:
    """Up to `count` rows: the largest of each column in turn, then the next largest, and so on."""
    count, leaders = min(count, len(values)), []
    for column in values.T:
        size = -np.abs(column)
        top = np.sort(np.argpartition(size, count - 1)[:count])
        leaders.append(top[np.argsort(size[top], kind="stable")])
    return np.array(list(dict.fromkeys(np.transpose(leaders).ravel()))[:count])
