"""The moments of x and y. They add across blocks, sites or days, and stand in for the data."""

from __future__ import annotations

import functools
import os
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace
from typing import Any

import numpy as np
import xarray as xr

from sdrx.data import schema, storage
from sdrx.data.coords import Coords
from sdrx.data.labelled import FEATURE
from sdrx.data.labels import Labels
from sdrx.data.rows import read_only
from sdrx.errors import InputError
from sdrx.numerics import Array
from sdrx.numerics.cross_moments import CrossMoments
from sdrx.numerics.moments import Moments

#: The names of the groups that are folds start with this.
FOLDS = "folds="
#: The name of the sums by class within some groups ends with this.
BY_CLASS = " by class"


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Statistics:
    """What some moment methods need from the data. See `sdrx.moments`.

    They add with `+`, and take the place of x and y in `fit`.

    Attributes
    ----------
    n_samples
        The number of rows.
    """

    n_samples: int
    # The sum of their squared weights.
    square_weight: float
    # The numbers of the complete features. The moments have these, and then functions of y.
    features: Array
    total: Moments
    groups: Mapping[str, Moments]
    # For many responses, which are not among those functions: their moments with every column.
    crosses: Mapping[str, CrossMoments] = field(default_factory=dict)
    # Where each function of y has its columns, counting from the end of x.
    spans: Mapping[str, tuple[int, int]]
    # Two rows: bounds on x that hold any value far from the rest of its feature.
    bounds: Array
    # The features, and the responses, that may hold an undeclared code for missing.
    suspect_x: frozenset[int] = frozenset()
    suspect_y: frozenset[int] = frozenset()

    # The rest lets statistics stand in for the data. Those of a block have none of it.
    labels: Labels | None = None
    # The slice edges and quantiles of y.
    learned: Mapping[str, list[Array]] = field(default_factory=dict)
    # What each statistic was built from, to tell whether two can be added.
    signatures: Mapping[str, Array] = field(default_factory=dict)
    # For a time series, the time that it covers.
    period: str | None = None

    @property
    def weight(self) -> float:
        """The sum of the weights."""
        return float(self.total.weight[0])

    @property
    def n(self) -> float:
        """How many rows of equal weight would tell as much."""
        return self.weight / self.square_weight * self.weight

    @property
    def mean(self) -> Array:
        """Of the features that are not masked."""
        return self.total.mean()[: len(self.features)]

    @property
    def covariance(self) -> Array:
        """Of the features that are not masked."""
        return self.joint_covariance[: len(self.features), : len(self.features)]

    @functools.cached_property
    def joint_covariance(self) -> Array:
        """Of those features, and then the functions of y."""
        return read_only(self.total.covariance())

    @property
    def nbytes(self) -> int:
        crossed = sum(cross.products.nbytes for cross in self.crosses.values())
        return crossed + self.total.nbytes + sum(group.nbytes for group in self.groups.values())

    def span(self, key: str) -> slice:
        """Where a function of y is among the columns of the moments."""
        start, stop = self.spans[key]
        return slice(len(self.features) + start, len(self.features) + stop)

    def only(self, features: Array) -> Statistics:
        """The statistics of just these of the features."""
        if len(features) == len(self.features):
            return self
        own = np.searchsorted(self.features, features)
        index = np.concatenate([own, np.arange(len(self.features), len(self.total.shift))])
        return replace(
            self,
            features=features,
            total=self.total.columns(index),
            groups={key: group.columns(index) for key, group in self.groups.items()},
            crosses={key: cross.columns(index) for key, cross in self.crosses.items()},
            bounds=self.bounds[:, own],
        )

    def combined(self, matrix: Array) -> Statistics:
        """The statistics whose features are the first few columns times a matrix."""
        p, (used, count), size = len(self.features), matrix.shape, len(self.total.shift)
        whole = np.zeros((size, count + size - p))
        whole[:used, :count], whole[p:, count:] = matrix, np.eye(size - p)
        groups = {key: group.times(whole) for key, group in self.groups.items()}
        return replace(
            self,
            features=np.arange(count),
            total=self.total.times(whole),
            groups=groups,
            crosses={key: cross.times(whole) for key, cross in self.crosses.items()},
        )

    def __add__(self, other: Statistics) -> Statistics:
        if not isinstance(other, Statistics):
            return NotImplemented
        a, b, labels = self, other, self._joint_labels(other)
        if not np.array_equal(a.features, b.features):
            shared = np.intersect1d(a.features, b.features)
            a, b = a.only(shared), b.only(shared)
        # Adding the folds of successive periods would interleave them in time.
        successive = a.period is not None and (not a.period or a.period != b.period)

        def fold_weights(key: str) -> Array:
            return np.append(a.groups[key].weight, b.groups[key].weight)

        groups = {
            key: group.followed_by(b.groups[key], fold_weights(key.removesuffix(BY_CLASS)))
            if successive and key.startswith(FOLDS)
            else group + b.groups[key]
            for key, group in a.groups.items()
        }
        if successive and any(key.startswith(FOLDS) for key in a.crosses):
            raise InputError(
                "With so many responses, the folds of successive periods cannot be joined. Gather "
                "the periods together, or for a method that does not choose its own components."
            )
        both = {key: cross + b.crosses[key] for key, cross in a.crosses.items() if key in b.crosses}
        return replace(
            a,
            crosses={**a.crosses, **b.crosses, **both},
            n_samples=a.n_samples + b.n_samples,
            square_weight=a.square_weight + b.square_weight,
            total=a.total + b.total,
            groups=groups,
            bounds=np.sort(np.vstack([a.bounds, b.bounds]), axis=0)[[0, -1]],
            suspect_x=a.suspect_x | b.suspect_x,
            suspect_y=a.suspect_y | b.suspect_y,
            labels=labels,
            period="" if successive else a.period,
        )

    def __radd__(self, other: object) -> Statistics:
        """So that `sum` works."""
        return self if isinstance(other, int) and other == 0 else NotImplemented

    def _joint_labels(self, other: Statistics) -> Labels | None:
        a, b = self.labels, other.labels
        if a is None or b is None:
            return None
        if difference := a.mismatch(b) or self._difference(other, a, b):
            raise InputError(
                f"These statistics cannot be added: {difference}. Gather both for the same "
                "methods and features, and pass the first as like= when gathering the second."
            )
        return replace(a, precision=np.maximum(a.precision, b.precision), notes=a.notes + b.notes)

    def _difference(self, other: Statistics, a: Labels, b: Labels) -> str | None:
        if len(odd := np.setxor1d(self.features, other.features)):
            return f"{a.x.mention(int(odd[0]))} is missing from one"
        for kind in ("feature", "response"):
            own = [getattr(side, f"{kind}_weight") for side in (a, b)]
            weights = [np.zeros(1) if weight is None else weight for weight in own]
            if not np.array_equal(weights[0], weights[1], equal_nan=True):
                return f"their {kind} weights differ"
        for key in sorted({*self.signatures, *other.signatures}):
            if key not in self.signatures or key not in other.signatures:
                return f"only one has {key}"
            left, right = self.signatures[key], other.signatures[key]
            same = left.shape == right.shape and np.allclose(left, right, rtol=1e-13, atol=0)
            sizes = {(s.groups.get(key) or s.total).nbytes for s in (self, other)}
            if not same or len(sizes) > 1:
                return f"their slice edges or basis differ for {key}"
        return None

    def to_dataset(self) -> xr.Dataset:
        """The mean and covariance of x, and its weight and mean in each slice, with labels."""
        assert self.labels is not None
        index, p = self.labels.x.flat_coords().indexes.get(FEATURE), len(self.features)
        coords = Coords(indexes={} if index is None else {FEATURE: index[self.features]})
        found: dict[str, Any] = {
            "n_samples": self.n_samples,
            "mean": coords.label(self.mean, [FEATURE]),
            "covariance": ((FEATURE, "other_feature"), self.covariance.copy()),
        }
        for key, groups in self.groups.items():
            used = np.flatnonzero(groups.weight)
            found[f"weight by {key}"] = (key, groups.weight[used])
            found[f"mean by {key}"] = ((key, FEATURE), [groups.mean(h)[:p] for h in used])
        return xr.Dataset(found)

    def __repr__(self) -> str:
        return repr(self.to_dataset()).replace("xarray.Dataset", "sdrx.Statistics", 1)

    def _repr_html_(self) -> str:
        return self.to_dataset()._repr_html_()

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write to NetCDF, or to Zarr if the name ends in `.zarr`. `sdrx.load` reads it."""
        labels = self.labels
        assert labels is not None
        tree = {
            "kind": "statistics",
            "layout": schema.layout_tree(labels.x),
            "target": schema.target_tree(labels.y),
            "rows": self.n_samples,
            "low": self.bounds[0],
            "high": self.bounds[1],
            "total": _moments_tree(self.total),
            "groups": {key: _moments_tree(groups) for key, groups in self.groups.items()},
            "crosses": {key: asdict(cross) for key, cross in self.crosses.items()},
            "response_weight": labels.response_weight,
        }
        tree |= {name: getattr(labels, name) for name in _SAVED_LABELS}
        storage.write(tree | {name: getattr(self, name) for name in _SAVED}, path)

    @classmethod
    def from_tree(cls, tree: dict[str, Any]) -> Statistics:
        labels = Labels(
            x=schema.layout_from(tree["layout"]),
            y=schema.target_from(tree["target"]),
            response_weight=tree.get("response_weight"),
            **{name: tree[name] for name in _SAVED_LABELS},
        )
        return cls(
            labels=labels,
            n_samples=tree["rows"],
            bounds=np.stack([tree["low"], tree["high"]]),
            total=Moments(**tree["total"]),
            groups={key: Moments(**groups) for key, groups in tree["groups"].items()},
            crosses={key: CrossMoments(**own) for key, own in tree.get("crosses", {}).items()},
            **{name: tree[name] for name in _SAVED},
        )


# These are saved under their own names, which are part of the file format.
_SAVED = ("features", "spans", "square_weight", "learned", "signatures", "period")
_SAVED_LABELS = ("precision", "feature_weight", "notes")


def _moments_tree(moments: Moments) -> dict[str, Any]:
    return {name: getattr(moments, name) for name in ("shift", "weight", "sums", "products")}
