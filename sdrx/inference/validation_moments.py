"""One pass gathers moments by part, and every fold's statistics are sums of those."""

from __future__ import annotations

import functools
import math
from dataclasses import dataclass, replace

import numpy as np

from sdrx import engine
from sdrx.data.folds import Splits, of_rows
from sdrx.data.labels import Labels
from sdrx.data.projection import Projection
from sdrx.data.response import Response
from sdrx.data.scan import Plan, working_values
from sdrx.data.statistics import BY_CLASS, Statistics
from sdrx.data.table import Table, required
from sdrx.inference.validation_scores import Tally, Totals
from sdrx.numerics import Array
from sdrx.numerics.moments import Moments
from sdrx.numerics.stages import Affine
from sdrx.pipeline.coordinates import on_scaled_features
from sdrx.pipeline.options import Options
from sdrx.pipeline.routes import EXACT_LIMIT
from sdrx.pipeline.tall import first_pass, unscaled
from sdrx.plugin import Method, Need, Responses, Slices
from sdrx.tuning.sweep import Prepare, Scorer

_PARTS = "parts"


@dataclass(frozen=True, kw_only=True, eq=False)
class _ByPart(Need[Moments]):
    """The moments of x and y in each part, and for classes their means there."""

    splits: Splits

    def key(self, response: Response) -> str:
        return _PARTS

    def plans(self, response: Response) -> dict[str, Plan]:
        plan = Plan(
            labels=functools.partial(of_rows, self.splits.finest),
            size=self.splits.parts,
            covariances=True,
            classes=response.n_classes,
        )
        return {_PARTS: plan, **Responses().plans(response)}

    def read(
        self, found: Statistics, first: Statistics, projection: Projection, response: Response
    ) -> Moments:
        return found.groups[_PARTS]


def can_pool(labels: Labels, table: Table, method: Method) -> bool:
    """Whether the method's first pass can be put together from the parts.

    It must need nothing that is learned from y beforehand, as slice edges are, and nothing that is
    learned from x, as the principal scores of wide data and anomalies are.
    """
    return (
        method.traits.moments
        and table.history is None
        and not method.traits.unlabelled
        and not Response(labels, table).many
        and table.width <= min(table.size, EXACT_LIMIT)
        and all(need == Responses() for need in method.needs(Response(labels, table)))
    )


def parts_fit_in_memory(labels: Labels, table: Table, splits: Splits) -> bool:
    plans = _ByPart(splits=splits).plans(Response(labels, table))
    return engine.fits_in_memory(working_values(table.width, plans))


class Pool:
    """The moments of each part, from one pass."""

    def __init__(self, labels: Labels, table: Table, splits: Splits, options: Options) -> None:
        # Probabilities are calibrated on a sample of the rows.
        draw = labels.y is not None and labels.y.levels is not None
        found = first_pass(labels, table, lambda _: [_ByPart(splits=splits)], options, draw=draw)
        self.table, self.statistics = required(found.table), found.statistics
        self._response, self.probe, self._drawn = found.response, found.probe, found.drawn
        self._splits, self._seed = splits, options.seed
        parts = self.statistics.groups[_PARTS]
        # With runs of parts summed ahead, leaving one row out at a time is not quadratic.
        self._step = math.isqrt(splits.parts)
        self._starts = np.arange(0, splits.parts, self._step)
        assert parts.products is not None
        added = functools.partial(np.add.reduceat, indices=self._starts)
        self._runs = Moments(
            shift=parts.shift,
            weight=added(parts.weight),
            sums=added(parts.sums),
            products=added(parts.products),
        )

    def totals(self, fold: int, scorer: Scorer, centre: Array) -> Totals | None:
        """What `totals_on_rows` would give, or None unless the fits are linear."""
        stages = {
            key: chain[0]
            for key, chain in scorer.chains.items()
            if len(chain) == 1 and isinstance(chain[0], Affine)
        }
        if len(stages) < len(scorer.chains):
            return None
        test, y = self._pooled(self._splits.held_out(fold)), self.statistics.span("y")
        covariance, mean, x = test.covariance(), test.mean(), slice(len(self.statistics.features))
        at = np.searchsorted(self.statistics.features, scorer.features)
        weights = np.zeros((x.stop, scorer.weights.shape[1]))
        weights[at] = scorer.weights
        own, cross = weights.T @ covariance[x, x] @ weights, weights.T @ covariance[x, y]
        mean_score, totals = (mean[at] - scorer.mean) @ scorer.weights, {}
        for key, stage in stages.items():
            variance = (stage.matrix * (own @ stage.matrix)).sum(axis=0)
            with_y = (stage.matrix * cross).sum(axis=0)
            offset, y_offset = (stage.bias - centre) + mean_score @ stage.matrix, mean[y] - centre
            spread = np.maximum(covariance.diagonal()[y] - 2 * with_y + variance, 0)
            error = spread + (y_offset - offset) ** 2
            means = [error, offset, variance + offset**2, with_y + offset * y_offset]
            totals[fold, key] = test.weight[0] * np.array(means)
        return totals

    def training(self, labels: Labels, fold: int, tally: Tally) -> Prepare:
        """`prepare` for a fold's training rows, from what a first pass over them would give."""
        parts, groups = self._splits.training(fold), {}
        if (by_class := self.statistics.groups.get(_PARTS + BY_CLASS)) is not None:
            groups[Slices().key(self._response)] = by_class.pooled_across(parts, len(parts))
        statistics = replace(
            self.statistics,
            total=self._pooled(parts),
            groups=groups,
            n_samples=int(tally.rows[parts].sum()),
            square_weight=float(tally.square_weight[parts].sum()),
        )
        pick = self._splits.rows_in(parts)
        probe, drawn = (
            rows and (rows[np.flatnonzero(pick(rows.row))] or None)
            for rows in (self.probe, self._drawn)
        )
        table = self.table.weighted(pick)
        response = Response(labels, table, statistics.learned)
        first = unscaled(
            table, response, statistics, labels=labels, seed=self._seed, probe=probe, drawn=drawn
        )
        return functools.partial(on_scaled_features, first)

    def _pooled(self, parts: Array) -> Moments:
        """Sums alone: subtracting the held-out parts would let their outliers cost precision."""
        whole = np.logical_and.reduceat(parts, self._starts)
        rest = parts & ~np.repeat(whole, self._step)[: len(parts)]
        return self._runs.pooled(whole) + self.statistics.groups[_PARTS].pooled(rest)
