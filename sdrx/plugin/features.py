"""The original features, for methods that are sparse or spatial. It works on every route."""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import numpy as np
import xarray as xr

from sdrx.data.dataset import feature_coordinates
from sdrx.data.labelled import COMPONENT
from sdrx.data.labels import Labels
from sdrx.data.projection import Projection
from sdrx.data.response import Response, as_columns
from sdrx.data.rows import Block
from sdrx.data.sampling import sample
from sdrx.data.statistics import Statistics
from sdrx.data.table import Table, required
from sdrx.errors import InputError
from sdrx.numerics import Array
from sdrx.plugin.needs import FeatureMoments, Need, Responses, SliceMoments, Slices
from sdrx.plugin.passes import in_working_coordinates, reduce_blocks

T = TypeVar("T")

# Some features of wide data are held in memory if they have at most so many values.
_HELD_VALUES = 2**25


@dataclass(frozen=True, kw_only=True, eq=False)
class OriginalFeatures:
    """The features that vary, centred and scaled, but neither whitened nor reduced.

    Masked and constant features are not among them. Give directions in these coordinates as
    `Estimate(basis=..., original=True)`, and their zeros stay exact.
    """

    labels: Labels
    projection: Projection
    response: Response
    statistics: Statistics
    gather: Callable[[Need[Any]], Statistics]

    def __len__(self) -> int:
        return len(self.projection.varying)

    @property
    def coords(self) -> dict[Hashable, Array]:
        """Each feature's place along every dimension, its other coordinates, and its `variable`.

        A dimension without labels gives positions. A feature that lacks one has NaN.
        """
        return feature_coordinates(self.labels.x, self._numbers)

    @property
    def scale(self) -> Array:
        """What each centred feature was multiplied by."""
        return np.asarray(self.projection.scale[self.projection.varying])

    @property
    def variance(self) -> Array:
        """Each feature's variance, once scaled."""
        return np.asarray(self.projection.variance[self.projection.varying] * self.scale**2)

    def moments(self, need: Need[T]) -> T:
        """As `problem.moments`. Wide data costs a pass, and has no matrices of all the features."""
        found, rows = self.gather(need), self.projection.principal
        if rows is None:
            return need.read(found, self.statistics, self.projection.unturned(), self.response)
        reduced: Any = need.read(found, self.statistics, self.projection, self.response)
        rows = rows.labelled()
        if isinstance(need, Slices) and isinstance(reduced, SliceMoments) and not need.covariances:
            members = self.response.slicer(need.slices)(rows.y)[:, None] == reduced.number
            return replace(reduced, mean=self._cross(members / reduced.fraction, rows).T)  # type: ignore[return-value]
        if isinstance(need, Responses):
            function: Any = functools.partial(as_columns, self.response.n_classes)
        else:
            function = need.plans(self.response)[need.key(self.response)].columns
        if isinstance(reduced, FeatureMoments) and function is not None:
            return replace(reduced, cross=self._cross(function(rows.y) - reduced.mean, rows))  # type: ignore[return-value]
        raise InputError(
            f"{need} of {len(self)} features would hold matrices of them all, which wide data "
            "never forms. Use covariance_times, or reduce."
        )

    def covariance_times(self, matrix: Array) -> Array:
        """The features' covariance times a matrix. Wide data costs two passes."""
        projection = self.projection
        weights = projection.unturned().on_columns(matrix, len(projection.kept))
        if (rows := projection.principal) is None:
            return projection.unturned().working(weights.T @ self.statistics.covariance).T
        return self._cross(projection.times(weights, rows.row), rows)

    def reduce(self, function: Callable[[Block], T]) -> T:
        """As `problem.reduce`, with a column of `block.x` for each of these features."""
        return reduce_blocks(self._table, function)

    def sample(self, size: int, seed: int = 0) -> Block:
        """One pass: up to `size` random rows in memory, with a column for each feature."""
        return sample(self._table, size=size, seed=seed, among=self.statistics.n_samples)

    @property
    def variables(self) -> Array:
        """A number for each feature, which the indicators of one categorical value share."""
        numbers = np.arange(self.labels.x.size)
        for item, span in self.labels.x.spans():
            numbers[span] -= np.arange(item.width) % item.depth
        return np.asarray(numbers[self._numbers])

    def table_of(self, positions: Array) -> Table:
        # The rows with only these features.
        plain, rows = self.projection.unturned(), self.projection.principal
        if rows is not None and len(rows) * len(positions) <= _HELD_VALUES:
            # Wide data is read by tiles, since whole rows would cross all of its chunks.
            columns = plain.columns(plain.used[positions], rows.row) * plain.unit[positions]
            return Table.of_block(replace(rows, x=columns))
        own = replace(plain, used=plain.used[positions], unit=plain.unit[positions])
        table = in_working_coordinates(required(plain.table), own, plain.kept, plain.mean)
        return replace(table, mapped_width=len(positions))

    def powers(self, columns: Array, row: Array) -> tuple[Array, Array]:
        # The features' products with some columns on these rows, and their squares' products.
        projection, scale = self.projection, self.scale[:, None]
        first, second = np.split(
            projection.cross(columns, row, squares=True)[projection.varying], 2, axis=1
        )
        return first * scale, second * scale**2

    def label(self, values: Array, dim: Hashable = COMPONENT) -> xr.DataArray | xr.Dataset:
        """Values with a row for each feature, and perhaps columns along `dim`, labelled like x."""
        full = np.full((self.labels.x.size, *values.shape[1:]), np.nan)
        full[self._numbers] = values
        return self.labels.x.label(full, None, [dim] * (values.ndim - 1))

    @property
    def _numbers(self) -> Array:
        return np.asarray(self.projection.kept[self.projection.varying])

    @functools.cached_property
    def _table(self) -> Table:
        projection = self.projection.unturned()
        table = required(projection.table)
        return in_working_coordinates(table, projection, projection.kept, projection.mean)

    def _cross(self, columns: Array, rows: Block) -> Array:
        """The weighted mean of the scaled features times columns with a value for each row."""
        sums = self.projection.cross(columns * rows.share[:, None], rows.row)
        return np.asarray(sums[self.projection.varying] * self.scale[:, None])
