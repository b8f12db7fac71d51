"""The need of a method that cross-validates itself: the moments of each fold and of the rest."""

from __future__ import annotations

import functools
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from sdrx.data.projection import Projection
from sdrx.data.response import Response
from sdrx.data.rows import Block
from sdrx.data.scan import Plan, scan
from sdrx.data.statistics import BY_CLASS, FOLDS, Statistics
from sdrx.data.table import Table
from sdrx.numerics import Array
from sdrx.numerics.cross_moments import CrossMoments
from sdrx.numerics.moments import Moments
from sdrx.plugin.needs import RESPONSES, Need
from sdrx.plugin.response_products import with_classes, with_responses

#: With fewer rows than this for each feature, folds must keep neighbours apart even if no label
#: shows that they are neighbours.
FEW_ROWS_A_FEATURE = 10


@dataclass(frozen=True)
class Joint:
    """The second moments of x and y on some rows.

    Attributes
    ----------
    fraction
        The rows' share of the weight.
    xx, xy, yy
        The weighted means of the products: (p, p), (p, responses) and (responses, responses).
    """

    fraction: float
    xx: Array
    xy: Array
    yy: Array


@dataclass(frozen=True)
class Folds(Need[list[tuple[Joint, Joint]]]):
    """For each fold, the moments of the other rows and its own, both about the others' mean.

    y is what `Responses` gives, and x is standardised on the other rows. The folds do not depend
    on the order of independent rows, and are contiguous for a time series.

    Parameters
    ----------
    count
        How many folds.
    """

    count: int = 5

    def key(self, response: Response) -> str:
        return f"{FOLDS}{self.count}"

    def plans(self, response: Response) -> dict[str, Plan]:
        plan = Plan(
            labels=response.folds(self.count),
            size=self.count,
            covariances=True,
            crossed=response.size * response.many,
            classes=response.n_classes * response.by_class,
        )
        return {self.key(response): plan, **RESPONSES.plans(response)}

    def read(
        self, found: Statistics, first: Statistics, projection: Projection, response: Response
    ) -> list[tuple[Joint, Joint]]:
        used = np.flatnonzero(found.groups[self.key(response)].weight)
        return [
            self._split(found, fold, used[used != fold], projection, response)
            for fold in (used.tolist() if len(used) > 1 else ())
        ]

    def of_rows(
        self, rows: Block, train: Array, test: Array, projection: Projection, response: Response
    ) -> tuple[Joint, Joint]:
        # One fold that was chosen after the first pass, from masks of some rows in memory.
        plans, key = self.plans(response), self.key(response)
        plans[key] = replace(plans[key], labels=functools.partial(_among, rows.row[test]), size=2)
        found = scan(plans, Table.of_block(rows[train | test]))[0]
        return self._split(found, 1, np.array([0]), projection, response)

    def _split(
        self, found: Statistics, fold: int, rest: Array, projection: Projection, response: Response
    ) -> tuple[Joint, Joint]:
        key = self.key(response)
        groups = found.groups[key]

        def pooled(folds: Array) -> tuple[Moments, Any]:
            """Those of x with any columns beside it; and those by class, or with many responses."""
            if (classes := found.groups.get(key + BY_CLASS)) is not None:
                return groups.pooled(folds), classes.pooled_across(folds, len(groups.weight))
            parts = [found.crosses[f"{key}:{fold}"] for fold in folds if found.crosses]
            return groups.pooled(folds), CrossMoments.pooled(parts) if parts else None

        def joint(rows: Any, others: Any, covariance: Array, own: Projection) -> Joint:
            (moments, with_y), (origin, origin_with_y) = rows, others
            offset = moments.mean(origin=origin)
            second = covariance if rows is others else covariance + offset[:, None] * offset
            fraction = float(moments.weight[0] / found.weight)
            if with_y is None:
                span = found.span("y")
                xy, yy = own.working(second[span]).T, second[span, span]
            elif isinstance(with_y, CrossMoments):
                xy, yy = with_responses(with_y, origin_with_y, own)
            else:
                share = origin_with_y.weight / origin_with_y.weight.sum()
                xy, yy = with_classes(with_y, share, origin, own)
            return Joint(fraction, own.covariance(second), xy, yy)

        train, test = pooled(rest), pooled(np.array([fold]))
        own = projection.standardized_on(covariance := train[0].covariance())
        return joint(train, train, covariance, own), joint(test, train, test[0].covariance(), own)


def _among(row: Array, block: Block) -> Array:
    return np.isin(block.row, row).astype(np.uint8)
