"""Many complete data sets of one shape, such as the cells of a grid, and their moments."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable
from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np

from sdrx.numerics import Array
from sdrx.numerics.stacks import picked, tiled


@dataclass(frozen=True, kw_only=True, eq=False)
class Side:
    """The x or the y of a stack. Each array has a first axis of sets, of length 1 if shared."""

    mean: Array
    covariance: Array
    #: (sets, runs, columns + 1, columns + 1): for each run of rows, the sums of the products of
    #: the centred columns and a last one of ones.
    products: Array
    #: (sets, 3, columns): the extremes of the centred values, and their products at a lag of 1.
    glance: Array

    def __getitem__(self, sets: Array) -> Side:
        return Side(**{own.name: picked(getattr(self, own.name), sets) for own in fields(self)})


@dataclass(frozen=True, kw_only=True, eq=False)
class Stack:
    """Every array has a first axis of sets. Those of x alone have a length of 1 if it is shared."""

    x: Side
    y: Side
    #: The covariance of x with y.
    cross: Array
    #: (sets, responses, rows): y as it was given, but infinite on rows that are not used.
    observed: Array
    #: (sets,): how many rows are used.
    rows: Array
    #: Where each run of rows starts, and where the last ends.
    bounds: tuple[int, ...]
    #: (columns + 1, rows) for each set: centred x or y, and then ones; but 0 on rows not used.
    _x_rows: Array
    _y_rows: Array
    #: Which of the sets in those two these are, so that taking some of them copies no rows.
    _sets: Array

    @classmethod
    def of(
        cls, x: Array, y: Array, *, used: Array | None = None, bounds: tuple[int, ...] = ()
    ) -> Stack:
        """From (sets, columns, rows) of any numbers, and perhaps a (sets, rows) mask to use."""
        observed, bounds = np.ascontiguousarray(y, np.float64), bounds or (0, y.shape[-1])
        rows = np.full(len(y), y.shape[-1]) if used is None else used.sum(axis=-1)
        y_rows, of_y, _ = _centred(observed, used, bounds)
        x_rows, of_x, cross = _centred(x, used, bounds, y_rows[:, :-1])
        return cls(
            x=of_x,
            y=of_y,
            cross=cross / rows[:, None, None],
            observed=observed if used is None else np.where(used[:, None], observed, np.inf),
            rows=rows,
            bounds=bounds,
            _x_rows=x_rows,
            _y_rows=y_rows,
            _sets=np.arange(len(y)),
        )

    def __len__(self) -> int:
        return len(self._sets)

    def __getitem__(self, sets: Array) -> Stack:
        """Some ascending sets."""
        if len(sets) == len(self):
            return self
        own: Any = {
            k: picked(getattr(self, k), sets) for k in ("cross", "observed", "rows", "_sets")
        }
        return replace(self, x=self.x[sets], y=self.y[sets], **own)

    @property
    def length(self) -> int:
        """The number of rows, used or not."""
        return self.bounds[-1]

    @property
    def features(self) -> int:
        return int(self.cross.shape[1])

    @functools.cached_property
    def ascending(self) -> Array:
        """(sets, rows): the values of the one response, in order."""
        return np.sort(self.observed[:, 0])

    def x_of(self, sets: Array, ones: bool = False) -> Array:
        """(sets, features, rows): the centred x of some ascending sets, and perhaps the ones."""
        return picked(self._x_rows, self._sets[sets])[:, : None if ones else -1]

    def y_of(self, sets: Array) -> Array:
        return picked(self._y_rows, self._sets[sets])[:, :-1]

    def tiled(self, function: Callable[[Array], tuple[Any, ...]]) -> list[Array]:
        """The arrays that a function gives for ascending sets, taken few enough for the cache."""
        return tiled(function, len(self), self._x_rows[0].size)


def runs_of(values: Array, bounds: tuple[int, ...]) -> list[Array]:
    """Views of the runs along the last axis."""
    return [values[..., start:stop] for start, stop in itertools.pairwise(bounds)]


def _centred(
    values: Array, used: Array | None, bounds: tuple[int, ...], other: Array | None = None
) -> tuple[Array, Side, Array]:
    """The centred rows, all that is measured on them, and their products with `other` rows."""
    count, columns, length = (len(values if used is None else used), *values.shape[1:])
    found, ones = np.empty((count, columns + 1, length)), np.ones(length)
    products = np.empty((count, len(bounds) - 1, columns + 1, columns + 1))
    glance = np.zeros((count, 3, columns))
    other = np.empty((1, 0, length)) if other is None else other

    # Each tile is measured while it is in the cache.
    def centre(sets: Array) -> tuple[Array, Array]:
        whole, mask = picked(found, sets), ones if used is None else 1.0 * picked(used, sets)
        tile = whole[:, :-1]
        tile[...], whole[:, -1] = picked(values, sets), mask
        mean = tile @ mask[..., None] / mask.sum(axis=-1)[..., None, None]
        tile -= mean
        if used is None:
            seen = picked(glance, sets)
            seen[:, 0], seen[:, 1] = tile.min(axis=-1), tile.max(axis=-1)
            seen[:, 2] = np.vecdot(tile[..., 1:], tile[..., :-1])
        else:
            tile *= mask[:, None]
        for run, rows in enumerate(runs_of(whole, bounds)):
            np.matmul(rows[:, :-1], rows.mT, out=picked(products, sets)[:, run, :-1])
        return mean[..., 0], tile @ (other if count == 1 else picked(other, sets)).mT

    mean, cross = tiled(centre, count, (columns + 1) * length)
    products[..., -1, :-1] = products[..., :-1, -1]
    products[..., -1, -1] = np.add.reduceat(ones if used is None else 1.0 * used, bounds[:-1], -1)
    total = products.sum(axis=1)
    covariance = total[:, :-1, :-1] / total[:, -1:, -1:]
    return found, Side(mean=mean, covariance=covariance, products=products, glance=glance), cross
