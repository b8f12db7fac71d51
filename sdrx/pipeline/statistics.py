"""Statistics that are gathered apart, add up, save, and stand in for the data in a fit."""

from __future__ import annotations

import os
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import xarray as xr

from sdrx.data import schema, storage
from sdrx.data.coords import Coords
from sdrx.data.labelled import FEATURE
from sdrx.data.layout import Layout, Target
from sdrx.data.scan import Sums
from sdrx.errors import InputError
from sdrx.numerics import Array
from sdrx.numerics.moments import Moments
from sdrx.pipeline.space import response_of
from sdrx.pipeline.tall import Surveyed
from sdrx.plugin import Folds
from sdrx.plugin.survey import Survey


@dataclass(frozen=True, eq=False, repr=False)
class Statistics:
    """What some moment methods need from the data. See `sdrx.moments`."""

    surveyed: Surveyed
    #: For a time series, the time that it covers.
    period: str | None = None

    @classmethod
    def of(
        cls, surveyed: Surveyed, sums: Sums, learned: dict[str, list[Array]], period: str | None
    ) -> Statistics:
        """Statistics that hold no reference to the data."""
        survey = Survey(None, response_of(None, surveyed.target, learned), None, [sums])
        return cls(replace(surveyed, survey=survey), period)

    @property
    def _sums(self) -> Sums:
        return self.surveyed.survey.passes[0]

    @property
    def n_samples(self) -> int:
        return self._sums.rows

    def __add__(self, other: Statistics) -> Statistics:
        if not isinstance(other, Statistics):
            return NotImplemented
        if difference := self._difference(other):
            raise InputError(
                f"These statistics cannot be added: {difference}. Gather both for the same "
                "methods and features, and pass the first as like= when gathering the second."
            )
        a, b = self.surveyed, other.surveyed
        both = replace(a, precision=np.maximum(a.precision, b.precision), notes=a.notes + b.notes)
        sums, period = self._sums + other._sums, self.period
        if period is not None and (not period or period != other.period):
            # Adding the folds of successive periods would interleave them in time.
            folds = {
                key: groups.followed_by(other._sums.groups[key])
                for key, groups in self._sums.groups.items()
                if key.startswith(Folds.PREFIX)
            }
            sums, period = replace(sums, groups={**sums.groups, **folds}), ""
        return Statistics.of(both, sums, a.survey.response.learned, period)

    def __radd__(self, other: object) -> Statistics:
        """So that `sum` works."""
        return self if isinstance(other, int) and other == 0 else NotImplemented

    def mismatch(self, layout: Layout, target: Target | None) -> str | None:
        """How other features or another response differ from these, in words, if they do."""
        if difference := self.surveyed.layout.difference(layout):
            return f"their features differ ({difference})"
        own = self.surveyed.target
        if own is None or target is None:
            return None if own is target else "their responses differ (only one has y)"
        difference = own.difference(target)
        return difference and f"their responses differ ({difference})"

    def _difference(self, other: Statistics) -> str | None:
        a, b = self.surveyed, other.surveyed
        if difference := self.mismatch(b.layout, b.target):
            return difference
        if len(odd := np.setxor1d(self._sums.features, other._sums.features)):
            return f"{a.layout.mention(int(odd[0]))} is missing from one"
        weights = [np.zeros(1) if s.feature_weight is None else s.feature_weight for s in (a, b)]
        if not np.array_equal(weights[0], weights[1], equal_nan=True):
            return "their feature weights differ"
        for key in sorted({*a.signatures, *b.signatures}):
            if key not in a.signatures or key not in b.signatures:
                return f"only one has {key}"
            left, right = a.signatures[key], b.signatures[key]
            same = left.shape == right.shape and np.allclose(left, right, rtol=1e-13, atol=0)
            if (
                not same
                or (self._sums.groups.get(key) or self._sums.total).nbytes
                != (other._sums.groups.get(key) or other._sums.total).nbytes
            ):
                return f"their slice edges or basis differ for {key}"
        return None

    def to_dataset(self) -> xr.Dataset:
        """The mean and covariance of x, and its weight and mean in each slice, with labels."""
        sums, layout = self._sums, self.surveyed.layout
        kept, p = sums.features, len(sums.features)
        index = layout.flat_coords().indexes.get(FEATURE)
        coords = Coords({} if index is None else {FEATURE: index[kept]})
        found: dict[str, Any] = {
            "n_samples": sums.rows,
            "mean": coords.label(sums.total.mean()[:p], [FEATURE]),
            "covariance": ((FEATURE, "other_feature"), sums.covariance[:p, :p].copy()),
        }
        for key, groups in sums.groups.items():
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
        surveyed, sums = self.surveyed, self._sums
        tree = {
            "kind": "statistics",
            "period": self.period,
            "layout": schema.layout_tree(surveyed.layout),
            "target": schema.target_tree(surveyed.target),
            "precision": surveyed.precision,
            "feature_weight": surveyed.feature_weight,
            "notes": surveyed.notes,
            "signatures": surveyed.signatures,
            "learned": surveyed.survey.response.learned,
            "total": _moments_tree(sums.total),
            "groups": {key: _moments_tree(groups) for key, groups in sums.groups.items()},
        }
        storage.write(tree | {name: getattr(sums, name) for name in _SUMS}, path)

    @classmethod
    def from_tree(cls, tree: dict[str, Any]) -> Statistics:
        sums = Sums(
            total=Moments(**tree["total"]),
            groups={key: Moments(**groups) for key, groups in tree["groups"].items()},
            **{name: tree[name] for name in _SUMS},
        )
        target = schema.target_from(tree["target"])
        return cls(
            Surveyed(
                Survey(None, response_of(None, target, tree["learned"]), None, [sums]),
                schema.layout_from(tree["layout"]),
                target,
                tree["precision"],
                tree["feature_weight"],
                tree["notes"],
                tree["signatures"],
            ),
            tree["period"],
        )


_SUMS = ("features", "spans", "low", "high", "rows", "square_weight", "whole_weights")


def _moments_tree(moments: Moments) -> dict[str, Any]:
    return {name: getattr(moments, name) for name in ("shift", "weight", "sums", "products")}
