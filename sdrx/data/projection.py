"""How the features become a method's working coordinates, and how its answers go back."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from sdrx.data.pieces import Pieces
from sdrx.data.rows import Block
from sdrx.data.statistics import Statistics
from sdrx.data.table import Table, required
from sdrx.numerics import Array


@dataclass(frozen=True, kw_only=True)
class Shrinkage:
    """How x is regularised. Ridges are multiples of the features' mean variance."""

    ridge: float = 0.0
    #: How many principal components are kept, if not all.
    keep: int | None = None
    #: If it is given, the other components join as the directions that this ridge fits to y.
    ridge_of_rest: float | None = None


@dataclass(frozen=True, kw_only=True, eq=False)
class Projection:
    """features -> columns -> working coordinates.

    The columns are what the statistics were gathered on: the features themselves, or for wide data
    their principal scores. Working coordinates are `(centred columns[used] * unit) @ rotation`.
    """

    #: The rows with their original features, or None for bare statistics.
    table: Table | None
    #: The numbers of the features that are not masked, and each one's mean and variance.
    kept: Array
    mean: Array
    variance: Array
    #: What each is multiplied by to standardise and weigh it: 0 if it is constant or unweighted.
    scale: Array
    standardized: bool = False

    #: For wide data, the rows with their principal scores as x. The principal axes are never
    #: formed: they are `scale * cross(dual)`.
    principal: Block | None = None
    dual: Array | None = None

    #: Whether the columns hold all of x, as those of the randomised route do not.
    exact: bool = True
    used: Array
    unit: Array
    rotation: Array | None = None
    #: The numerical rank of x.
    rank: int
    #: The ridge applied, as a multiple of the features' mean variance.
    ridge: float = 0.0
    #: The number of dimensions kept, if that is fewer than the rank.
    max_rank: int | None = None
    ridge_of_rest: float | None = None
    #: log |covariance of x| - log |covariance of the working coordinates|, at full rank.
    log_det: float = 0.0
    #: What the summary and the details say of the route.
    notes: tuple[str, ...] = ()
    details: Mapping[str, Any] = field(default_factory=dict)

    @classmethod
    def of_features(
        cls,
        *,
        table: Table | None,
        kept: Array,
        mean: Array,
        variance: Array,
        scale: Array,
        standardized: bool = False,
    ) -> Projection:
        """Working coordinates that are the scaled features which vary."""
        used = np.flatnonzero(scale)
        return cls(
            table=table,
            kept=kept,
            mean=mean,
            variance=variance,
            scale=scale,
            standardized=standardized,
            used=used,
            unit=scale[used],
            rank=len(used),
            log_det=float(-2 * np.log(scale[used]).sum()),
        )

    @classmethod
    def centring(cls, table: Table | None, statistics: Statistics) -> Projection:
        """Working coordinates that are a table's own columns, less their means."""
        return cls.of_features(
            table=table,
            kept=statistics.features,
            mean=statistics.mean,
            variance=statistics.covariance.diagonal(),
            scale=np.ones(len(statistics.features)),
        )

    @property
    def size(self) -> int:
        """The number of working coordinates."""
        return len(self.used) if self.rotation is None else self.rotation.shape[1]

    @functools.cached_property
    def varying(self) -> Array:
        """The positions, among those kept, of the features that take part."""
        return np.flatnonzero(self.scale)

    @functools.cached_property
    def trace(self) -> float:
        """The total variance of the scaled features."""
        return float(self.variance @ self.scale**2)

    @property
    def shrinkage(self) -> Shrinkage:
        return Shrinkage(ridge=self.ridge, keep=self.max_rank, ridge_of_rest=self.ridge_of_rest)

    @property
    def regularized(self) -> bool:
        return self.ridge > 0 or self.max_rank is not None

    def working(self, centred: Array) -> Array:
        """Rows of the centred columns, in working coordinates. Further columns are ignored."""
        scaled = centred.take(self.used, axis=-1) * self.unit
        return np.asarray(scaled if self.rotation is None else scaled @ self.rotation)

    def covariance(self, covariance: Array) -> Array:
        """A covariance of the columns, in working coordinates."""
        return self.working(self.working(covariance).T)

    def on_columns(self, basis: Array, width: int) -> Array:
        """Directions in working coordinates, as weights on so many columns."""
        weights = np.zeros((width, basis.shape[1]))
        turned = basis if self.rotation is None else self.rotation @ basis
        weights[self.used] = self.unit[:, None] * turned
        return weights

    def in_working(self, weights: Array) -> Array:
        """Weights on the columns, as the nearest directions in working coordinates."""
        scaled = weights[self.used] / self.unit[:, None]
        return scaled if self.rotation is None else np.linalg.lstsq(self.rotation, scaled)[0]

    def turned(self, basis: Array) -> Projection:
        """The projection to `working coordinates @ basis`."""
        return replace(self, rotation=basis if self.rotation is None else self.rotation @ basis)

    def unturned(self) -> Projection:
        """The projection to the scaled features themselves."""
        return Projection.of_features(
            table=self.table,
            kept=self.kept,
            mean=self.mean,
            variance=self.variance,
            scale=self.scale,
        )

    def standardized_on(self, covariance: Array) -> Projection:
        """The projection that standardises the features by another covariance of theirs."""
        if not self.standardized or self.rotation is not None or self.dual is not None:
            return self
        ratio = covariance.diagonal()[self.used] / self.variance[self.used]
        return replace(self, unit=self.unit / np.sqrt(np.where(ratio > 0, ratio, np.inf)))

    def times(self, weights: Array, row: Array) -> Array:
        """One pass: `(x - mean) @ weights` for these rows, with a weight for each kept feature."""
        function = functools.partial(_times_tile, self.mean, self.kept, weights)
        found: Pieces = required(self.table).reduce_tiles(function, row, "tiles")
        return found.assemble(len(row))

    def columns(self, at: Array, row: Array) -> Array:
        """One pass: `x - mean` on these rows, for some ascending positions among those kept."""
        function = functools.partial(_columns_tile, self.mean[at], self.kept[at], len(row))
        found: Pieces = required(self.table).reduce_tiles(function, row, "tiles")
        return found.assemble(len(at)).T

    def cross(self, columns: Array, row: Array, squares: bool = False) -> Array:
        """One pass: `(x - mean)' @ columns`, which have a value for each of these rows.

        With `squares`, the same for the squares of `x - mean` follows as further columns.
        """
        function = functools.partial(_cross_tile, self.mean, self.kept, columns, squares)
        found: Pieces = required(self.table).reduce_tiles(function, row, "tiles", 2**18)
        return found.assemble(len(self.kept))


def on_features(
    requests: Sequence[tuple[Projection, Array, Array]],
) -> list[tuple[Array, Array]]:
    """Takes answers back to the kept features. Those from one wide table share a pass.

    A request has a projection, weights on its columns, and covariances: those of the columns with
    some scores, or for wide data each row's centred scores times its share of the weight.
    """
    found = [(weights, covariances) for _, weights, covariances in requests]
    shared: dict[int, list[int]] = {}
    for i, (projection, weights, covariances) in enumerate(requests):
        if projection.dual is not None:
            found[i] = projection.dual[:, : len(weights)] @ weights, covariances
            shared.setdefault(id(projection.table), []).append(i)
    for members in shared.values():
        first, wanted = requests[members[0]][0], [part for i in members for part in found[i]]
        assert first.principal is not None
        mapped = first.cross(np.hstack(wanted), first.principal.row)
        parts = iter(np.split(mapped, np.cumsum([part.shape[1] for part in wanted]), axis=1))
        for i in members:
            found[i] = weights, _ = next(parts), next(parts)
            weights *= requests[i][0].scale[:, None] ** 2
    return found


def _kept_columns(mean: Array, kept: Array, x: Array, features: Array) -> tuple[Array, Array]:
    """A tile's kept features, centred, and their positions among all that are kept."""
    at = np.minimum(np.searchsorted(kept, features), len(kept) - 1)
    used = kept[at] == features
    tile = (x if used.all() else x.compress(used, axis=1)).astype(np.float64)
    tile -= mean[at[used]]
    return tile, at[used]


def _cross_tile(
    mean: Array,
    kept: Array,
    columns: Array,
    squares: bool,
    x: Array,
    position: Array,
    features: Array,
) -> Pieces | None:
    tile, at = _kept_columns(mean, kept, x, features)
    parts = [part.T @ columns[position] for part in ([tile, tile**2] if squares else [tile])]
    return Pieces.of(at, np.hstack(parts)) if len(at) else None


def _columns_tile(
    mean: Array, kept: Array, rows: int, x: Array, position: Array, features: Array
) -> Pieces | None:
    tile, at = _kept_columns(mean, kept, x, features)
    placed = np.zeros((len(at), rows))
    placed[:, position] = tile.T
    return Pieces.of(at, placed) if len(at) else None


def _times_tile(
    mean: Array, kept: Array, weights: Array, x: Array, position: Array, features: Array
) -> Pieces:
    tile, at = _kept_columns(mean, kept, x, features)
    return Pieces.of(position, tile @ weights[at])
