"""Many complete data sets of one shape, such as the cells of a grid, and their moments."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable
from dataclasses import dataclass, fields, replace
from typing import Any, TypeAlias

import numpy as np

from sdrx.numerics import Array
from sdrx.numerics.stacks import picked, tiled

#: Where each run of rows starts, and where the last ends.
Bounds: TypeAlias = tuple[int, ...]


@dataclass(frozen=True, kw_only=True, eq=False)
class Side:
    """The x or the y of a stack. Each array has a first axis of sets, of length 1 if shared."""

    mean: Array
    covariance: Array
    #: (sets, 3, columns): the extremes of the centred values, and their products at a lag of 1.
    glance: Array

    def __getitem__(self, sets: Array) -> Side:
        return Side(**{own.name: picked(getattr(self, own.name), sets) for own in fields(self)})


@dataclass(frozen=True, kw_only=True, eq=False)
class Stack:
    """Every array has a first axis of sets. Those of x alone have a length of 1 if it is shared."""

    x: Side
    y: Side
    #: (sets, features, responses): the covariance of x with y.
    cross: Array
    #: (sets, responses, rows): y as it was given, but infinite on rows that are not used.
    observed: Array
    #: (sets,): how many rows are used.
    rows: Array
    #: (columns + 1, rows) for each set: x or y about the mean of all the rows, and then ones.
    _x_rows: Array
    _y_rows: Array
    #: Which of the sets in those two these are, so that taking some of them copies no rows.
    _sets: Array
    #: (sets, 1, rows): a mask of the rows that are used, unless all are.
    _used: Array | None = None

    @classmethod
    def of(cls, x: list[Array], y: Array) -> Stack:
        """From y and the variables of x, each as (sets, columns, rows) of any numbers."""
        observed = np.ascontiguousarray(y, np.float64)
        y_rows, of_y, _ = _centred([observed])
        x_rows, of_x, cross = _centred(x, y_rows[:, :-1])
        return cls(
            x=of_x,
            y=of_y,
            cross=cross,
            observed=observed,
            rows=np.full(len(y), y.shape[-1]),
            _x_rows=x_rows,
            _y_rows=y_rows,
            _sets=np.arange(len(y)),
        )

    def within(self, used: Array, sums: Array) -> Stack:
        """The rows of a (sets, rows) mask, from their `sums`. x stays about this stack's mean."""
        p, rows = self.features, sums[:, -1, -1]
        mean = sums[:, -1, :-1] / rows[:, None]
        covariance = sums[:, :-1, :-1] / rows[:, None, None] - mean[..., None] * mean[:, None]
        unseen = np.empty((1, 3, 0))
        return replace(
            self,
            x=Side(mean=mean[:, :p], covariance=covariance[:, :p, :p], glance=unseen),
            y=Side(mean=self.y.mean + mean[:, p:], covariance=covariance[:, p:, p:], glance=unseen),
            cross=covariance[:, :p, p:],
            observed=np.where(used[:, None], self.observed, np.inf),
            rows=rows.astype(np.intp),
            _used=used[:, None],
        )

    def __len__(self) -> int:
        return len(self._sets)

    def __getitem__(self, sets: Array) -> Stack:
        """Some ascending sets."""
        if len(sets) == len(self):
            return self
        names = "cross", "observed", "rows", "_sets", "_used"
        own: Any = {k: picked(v, sets) for k in names if (v := getattr(self, k)) is not None}
        return replace(self, x=self.x[sets], y=self.y[sets], **own)

    @property
    def length(self) -> int:
        """The number of rows, used or not."""
        return int(self._x_rows.shape[-1])

    @property
    def features(self) -> int:
        return int(self.cross.shape[1])

    def total(self) -> Array:
        """(sets, features + 1, features + 1): the sums of products of centred x and then ones."""
        # Sets that share x also have the same rows.
        covariance = self.x.covariance
        found = np.pad(covariance, ((0, 0), (0, 1), (0, 1)))
        found[:, -1, -1] = 1
        return np.asarray(found * self.rows[: len(covariance), None, None])

    def sums_of_x(self, bounds: Bounds) -> Array:
        """(sets, runs, features + 1, features + 1): as `total`, for each run of rows."""
        assert self._used is None
        return _products_by_runs(self._x_rows, self._sets[: len(self.x.mean)], bounds)

    def sums(self, bounds: Bounds) -> Array:
        """(sets, runs, columns, columns): each run's products of centred x and y, and then ones."""

        def with_y(sets: Array) -> tuple[Array]:
            return (_by_runs(self.x_of(sets), self.y_of(sets), bounds),)

        p, x, (crossed,) = self.features, self.sums_of_x(bounds), self.tiled(with_y)
        y = _products_by_runs(self._y_rows, self._sets, bounds)
        found = np.empty((*y.shape[:2], p + y.shape[-1], p + y.shape[-1]))
        found[..., :p, :p], found[..., p:, p:] = x[..., :p, :p], y
        found[..., :p, p:-1], found[..., :p, -1] = crossed, x[..., :p, -1]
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


def runs_of(values: Array, bounds: Bounds) -> list[Array]:
    """Views of the runs along the last axis."""
    return [values[..., start:stop] for start, stop in itertools.pairwise(bounds)]


def _by_runs(a: Array, b: Array, bounds: Bounds) -> Array:
    """(sets, runs, columns of a, columns of b): their products on each run of rows."""
    runs = zip(runs_of(a, bounds), runs_of(b, bounds), strict=True)
    return np.stack([left @ right.mT for left, right in runs], axis=1)


def _products_by_runs(rows: Array, among: Array, bounds: Bounds) -> Array:
    """`_by_runs` of some sets' columns with themselves. The last column is of ones."""
    found = np.empty((len(among), len(bounds) - 1, rows.shape[1], rows.shape[1]))

    def fill(sets: Array) -> tuple[()]:
        tile = picked(rows, among[sets])
        picked(found, sets)[:, :, :-1] = _by_runs(tile[:, :-1], tile, bounds)
        return ()

    tiled(fill, len(among), rows[0].size)
    found[..., -1, :-1], found[..., -1, -1] = found[..., :-1, -1], np.diff(bounds)
    return found


def _centred(variables: list[Array], other: Array | None = None) -> tuple[Array, Side, Array]:
    """The centred rows, all that is measured on them, and their covariance with `other` rows."""
    (count, _, length), columns = variables[0].shape, sum(own.shape[1] for own in variables)
    found, share = np.empty((count, columns + 1, length)), np.full(length, 1 / length)
    other = np.empty((1, 0, length)) if other is None else other

    # Each tile is measured while it is in the cache.
    def centre(sets: Array) -> tuple[Array, ...]:
        whole = picked(found, sets)
        tile, partner = whole[:, :-1], other if count == 1 else picked(other, sets)
        np.concatenate([picked(own, sets) for own in variables], axis=1, out=tile)
        whole[:, -1] = 1
        mean = tile @ share
        tile -= mean[..., None]
        # Both of these forms take two thirds of the time of the plain ones.
        starts, products = np.arange(0, whole.size, length), (whole @ tile.mT)[:, :-1]
        ends = (end.reduceat(whole.ravel(), starts) for end in (np.minimum, np.maximum))
        low, high = (own.reshape(len(whole), -1)[:, :-1] for own in ends)
        glance = np.stack([low, high, np.vecdot(tile[..., 1:], tile[..., :-1])], axis=1)
        return mean, products / length, glance, tile @ partner.mT / length

    mean, covariance, glance, cross = tiled(centre, count, (columns + 1) * length)
    return found, Side(mean=mean, covariance=covariance, glance=glance), cross
