"""All that is known of the data without reading it."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd

from sdrx.data.layout import Layout
from sdrx.data.table import CellError
from sdrx.data.timeline import Timeline
from sdrx.errors import InputError
from sdrx.numerics import Array

# Half precision is coarser than this, and single precision finer.
_COARSE = 1e-4
# Coarse storage holds years and flags exactly, so it is blamed for at most this share of variance.
_MOST_ROUNDING = 0.01
# Rounding has a deviation of 0.29 steps, and its largest component up to twice that.
_MARGIN = 0.6
# A grid of binary fractions that is finer than this, in standard deviations, comes from rounding.
_FINE_GRID, _GRID_ROWS = 1e-3, 24


def whole_precision(precision: Array, step: Array | float, mean: Array, variance: Array) -> Array:
    """The features' rounding, packing included, relative to their root mean squares."""
    square = _mean_square(mean, variance)
    coarse = (precision > _COARSE) | (np.asarray(step) > 0)
    rounding = np.minimum(precision**2 * square + (_MARGIN * step) ** 2, _MOST_ROUNDING * variance)
    return np.where(coarse, np.sqrt(rounding / square), precision)


def _mean_square(mean: Array, variance: Array) -> Array:
    return np.asarray(np.maximum(mean**2 + variance, np.finfo(float).tiny))


def _earlier_step(rows: Array, variance: Array) -> Array:
    """The step to which each column was rounded when its values were larger, or 0.

    Kelvin in single precision, less a mean or made double, still lies on the grid that it had.
    """
    fraction, exponent = np.frexp(rows.astype(np.float64))
    digits = (fraction * 2.0**53).astype(np.int64)
    last_digit = np.ldexp(digits & -digits, exponent - 53)
    step = last_digit.min(axis=0, where=digits != 0, initial=1.0)
    return np.where((step < 1) & (step**2 < _FINE_GRID**2 * variance), step, 0)


@dataclass(frozen=True, kw_only=True, eq=False)
class Labels:
    """What the numbered rows and columns of a table stand for."""

    x: Layout
    y: Layout | None
    #: The side variables.
    given: Layout | None = None
    #: Where the classes of y are slices within the levels of a side variable: each one's level.
    strata: Array | None = None
    #: Rows are numbered through these dimensions in C order. Saved statistics have none.
    samples: Layout | None = None
    #: The sample dimensions along which y varies. It is shared along others, as by an ensemble.
    cases: tuple[Hashable, ...] = ()
    #: By role, such as "folds": each row's group or -1, and the groups' labels.
    groupings: Mapping[str, tuple[Array, pd.Index]] = field(default_factory=dict)
    #: The period by which dates were paired, if any.
    align: str | None = None
    #: Whether the user says that the rows are independent.
    independent: bool = False
    #: The user's number of time steps in a block.
    block_length: int | None = None
    #: The relative rounding of each feature.
    precision: Array
    #: The gap between each feature's possible values, if any was packed. See `with_rounding`.
    step: Array | None = None
    feature_weight: Array | None = None
    #: A weight on the variance of each response that is not masked.
    response_weight: Array | None = None
    #: What the time steps learned from all the rows. `x` is the layout that they give.
    timeline: Timeline | None = None
    #: What the summary says about how the data was treated.
    notes: tuple[str, ...] = ()
    #: How many of the rows have a label that y lacks.
    unpaired: int = 0

    @property
    def y_is_field(self) -> bool:
        """Whether only methods that take fields can be handed y as it is."""
        return self.y is not None and (self.y.is_field or self.response_weight is not None)

    def place(self, row: int) -> str:
        """A sample as it reads in a message."""
        assert self.samples is not None
        return self.samples.place(row)

    @contextmanager
    def naming_cells(self) -> Iterator[None]:
        """Reword errors about a numbered cell with its labels."""
        try:
            yield
        except CellError as error:
            problem, row, feature, way_out = error.args
            place = self.place(row) + ("" if feature is None else f" for {self.x.mention(feature)}")
            raise InputError(f"{problem} at {place}. {way_out}") from None

    def with_rounding(
        self, kept: Array, mean: Array, variance: Array, rows: Array | None = None
    ) -> Labels:
        """The labels with all the rounding of these features in `precision`.

        Some `rows` of all the features may show more rounding than their type does.
        """
        precision, step = self.precision.copy(), 0 if self.step is None else self.step[kept]
        if self.step is not None or precision.max() >= _COARSE:
            precision[kept] = whole_precision(precision[kept], step, mean, variance)
        if rows is not None:
            earlier = _earlier_step(rows[:_GRID_ROWS].take(kept, axis=1), variance)
            size = np.sqrt(_mean_square(mean, variance))
            precision[kept] = np.maximum(precision[kept], earlier / size)
        return replace(self, precision=precision, step=None)

    def weights_of(self, kept: Array) -> Array | None:
        """The weights of the features in use. Only masked features may have NaN."""
        if self.feature_weight is None:
            return None
        weight: Array = self.feature_weight[kept]
        if np.isnan(weight).any():
            name = self.x.mention(int(kept[np.isnan(weight).argmax()]))
            raise InputError(
                f"feature_weight is NaN for {name}. Give it a weight; 0 leaves it out."
            )
        return weight

    def mismatch(self, other: Labels) -> str | None:
        """How other features or another response differ from these, in words, if they do."""
        if difference := self.x.difference(other.x):
            return f"their features differ ({difference})"
        if self.y is None or other.y is None:
            return None if self.y is other.y else "their responses differ (only one has y)"
        difference = self.y.difference(other.y, "y")
        return difference and f"their responses differ ({difference})"
