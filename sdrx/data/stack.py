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

    @classmethod
    def of(cls, products: Array, *, mean: Array, glance: Array) -> Side:
        total = products.sum(axis=1)
        covariance = total[:, :-1, :-1] / total[:, -1:, -1:]
        return cls(mean=mean, covariance=covariance, products=products, glance=glance)

    def __getitem__(self, sets: Array) -> Side:
        return Side(**{own.name: picked(getattr(self, own.name), sets) for own in fields(self)})


@dataclass(frozen=True, kw_only=True, eq=False)
class Stack:
    """Every array has a first axis of sets. Those of x alone have a length of 1 if it is shared."""

    x: Side
    y: Side
    #: (sets, runs, features, responses): for each run of rows, the products of centred x and y.
    crossed: Array
    #: (sets, responses, rows): y as it was given, but infinite on rows that are not used.
    observed: Array
    #: (sets,): how many rows are used.
    rows: Array
    #: Where each run of rows starts, and where the last ends.
    bounds: tuple[int, ...]
    #: (columns + 1, rows) for each set: x or y about the mean of all the rows, and then ones.
    _x_rows: Array
    _y_rows: Array
    #: Which of the sets in those two these are, so that taking some of them copies no rows.
    _sets: Array
    #: (sets, 1, rows): a mask of the rows that are used, unless all are.
    _used: Array | None = None

    @classmethod
    def of(cls, x: Array, y: Array, *, bounds: tuple[int, ...]) -> Stack:
        """From (sets, columns, rows) of any numbers."""
        observed = np.ascontiguousarray(y, np.float64)
        y_rows, of_y, _ = _centred(observed, bounds)
        x_rows, of_x, crossed = _centred(x, bounds, y_rows[:, :-1])
        return cls(
            x=of_x,
            y=of_y,
            crossed=crossed,
            observed=observed,
            rows=np.full(len(y), y.shape[-1]),
            bounds=bounds,
            _x_rows=x_rows,
            _y_rows=y_rows,
            _sets=np.arange(len(y)),
        )

    def within(self, used: Array, sums: Array) -> Stack:
        """The rows of a (sets, rows) mask, from their `sums`. x stays about this stack's mean."""
        p, rows = self.features, sums[:, -1, -1]
        mean = sums[:, -1, :-1] / rows[:, None]
        products = sums[:, None].copy()
        products[:, 0, :-1, :-1] -= sums[:, :-1, -1:] * mean[:, None]
        products[..., -1, :-1] = products[..., :-1, -1] = 0

        def side(columns: Array, origin: Array | float) -> Side:
            with_ones = np.append(columns, -1)
            own = products[..., with_ones[:, None], with_ones]
            return Side.of(own, mean=origin + mean[:, columns], glance=np.empty((1, 3, 0)))

        return replace(
            self,
            x=side(np.arange(p), 0.0),
            y=side(np.arange(p, mean.shape[1]), self.y.mean),
            crossed=products[..., :p, p:-1],
            observed=np.where(used[:, None], self.observed, np.inf),
            rows=rows.astype(np.intp),
            bounds=(0, self.length),
            _used=used[:, None],
        )

    def __len__(self) -> int:
        return len(self._sets)

    def __getitem__(self, sets: Array) -> Stack:
        """Some ascending sets."""
        if len(sets) == len(self):
            return self
        names = "crossed", "observed", "rows", "_sets", "_used"
        own: Any = {k: picked(v, sets) for k in names if (v := getattr(self, k)) is not None}
        return replace(self, x=self.x[sets], y=self.y[sets], **own)

    @property
    def length(self) -> int:
        """The number of rows, used or not."""
        return self.bounds[-1]

    @property
    def features(self) -> int:
        return int(self.crossed.shape[2])

    @functools.cached_property
    def cross(self) -> Array:
        """The covariance of x with y."""
        return np.asarray(self.crossed.sum(axis=1) / self.rows[:, None, None])

    def sums(self) -> Array:
        """(sets, runs, columns, columns): each run's products of centred x and y, and then ones."""
        p, x = self.features, self.x.products
        size = p + self.y.products.shape[-1]
        found = np.empty((*self.crossed.shape[:2], size, size))
        found[..., :p, :p], found[..., p:, p:] = x[..., :p, :p], self.y.products
        found[..., :p, p:-1], found[..., :p, -1] = self.crossed, x[..., :p, -1]
        found[..., p:, :p] = found[..., :p, p:].mT
        return found

    @functools.cached_property
    def ascending(self) -> Array:
        """(sets, rows): the values of the one response, in order."""
        return np.sort(self.observed[:, 0])

    def x_of(self, sets: Array, ones: bool = False) -> Array:
        """(sets, features, rows): some ascending sets' centred x, and perhaps ones; 0 if unused."""
        rows = picked(self._x_rows, self._sets[sets])
        if self._used is not None:
            rows = rows * picked(self._used, sets)
            rows[:, :-1] -= picked(self.x.mean, sets)[..., None] * rows[:, -1:]
        return rows if ones else rows[:, :-1]

    def y_of(self, sets: Array) -> Array:
        if self._used is None:
            return picked(self._y_rows, self._sets[sets])[:, :-1]
        centred = picked(self.observed, sets) - picked(self.y.mean, sets)[..., None]
        return np.where(picked(self._used, sets), centred, 0)

    def sums_over(self, places: Array, counted: Array) -> Array:
        """As `sums`, for the (runs, rows) places that a (sets, runs, rows) mask counts."""
        p, size = self.features, self.features + self._y_rows.shape[1]

        def products(sets: Array) -> tuple[Array]:
            rows = np.empty((len(sets), size, *places.shape))
            rows[:, :p] = self.x_of(sets, ones=True).take(places, axis=-1)[:, :p]
            rows[:, p:-1], rows[:, -1] = self.y_of(sets).take(places, axis=-1), counted[sets]
            rows[:, :-1] *= rows[:, -1:]
            return (rows.swapaxes(1, 2) @ np.moveaxis(rows, 1, -1),)

        return tiled(products, len(self), max(size * places.size, self._x_rows[0].size))[0]

    def tiled(self, function: Callable[[Array], tuple[Any, ...]]) -> list[Array]:
        """The arrays that a function gives for ascending sets, taken few enough for the cache."""
        return tiled(function, len(self), self._x_rows[0].size)


def runs_of(values: Array, bounds: tuple[int, ...]) -> list[Array]:
    """Views of the runs along the last axis."""
    return [values[..., start:stop] for start, stop in itertools.pairwise(bounds)]


def _centred(
    values: Array, bounds: tuple[int, ...], other: Array | None = None
) -> tuple[Array, Side, Array]:
    """The centred rows, all that is measured on them, and each run's products with `other` rows."""
    count, columns, length = values.shape
    found, share = np.empty((count, columns + 1, length)), np.full(length, 1 / length)
    products = np.empty((count, len(bounds) - 1, columns + 1, columns + 1))
    glance = np.empty((count, 3, columns))
    other = np.empty((1, 0, length)) if other is None else other

    # Each tile is measured while it is in the cache.
    def centre(sets: Array) -> tuple[Array, Array]:
        whole, seen = picked(found, sets), picked(glance, sets)
        tile, partner = whole[:, :-1], other if count == 1 else picked(other, sets)
        tile[...], whole[:, -1] = picked(values, sets), 1
        mean = tile @ share
        tile -= mean[..., None]
        seen[:, 0], seen[:, 1] = tile.min(axis=-1), tile.max(axis=-1)
        seen[:, 2] = np.vecdot(tile[..., 1:], tile[..., :-1])
        for run, rows in enumerate(runs_of(whole, bounds)):
            np.matmul(rows[:, :-1], rows.mT, out=picked(products, sets)[:, run, :-1])
        runs = zip(runs_of(tile, bounds), runs_of(partner, bounds), strict=True)
        return mean, np.stack([a @ b.mT for a, b in runs], axis=1)

    mean, crossed = tiled(centre, count, (columns + 1) * length)
    products[..., -1, :-1], products[..., -1, -1] = products[..., :-1, -1], np.diff(bounds)
    return found, Side.of(products, mean=mean, glance=glance), crossed
