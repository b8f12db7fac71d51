"""One pass gathers moments by cell, and every fold's statistics are sums of those."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from sdrx import engine
from sdrx.data.align import Data
from sdrx.data.response import Response
from sdrx.data.scan import Plan, Sums, refuse_few_rows, working_values
from sdrx.data.splits import Splits
from sdrx.data.table import Block
from sdrx.inference.validation_fits import Key, Predictors, Spaces
from sdrx.inference.validation_scores import Tally
from sdrx.numerics import Array
from sdrx.numerics.moments import Moments
from sdrx.numerics.stages import Affine
from sdrx.numerics.whitening import Frame
from sdrx.pipeline.prepare import EXACT_LIMIT
from sdrx.pipeline.settings import Settings
from sdrx.pipeline.space import Space, response_of
from sdrx.pipeline.tall import Surveyed, new_survey, survey_data
from sdrx.plugin import Method, Need, Responses, Slices
from sdrx.plugin.survey import Survey

_CELLS, _CLASSES = "cells", "cells by class"


@dataclass(frozen=True, eq=False)
class _ByCell(Need[Moments]):
    """The moments of x and y in each cell, and for classes their means there."""

    splits: Splits

    def key(self, response: Response) -> str:
        return _CELLS

    def plans(self, survey: Survey) -> dict[str, Plan]:
        plans, cells = Responses().plans(survey), self.splits.cells
        labels = functools.partial(_cell, self.splits.cell, 0)
        plans[_CELLS] = Plan(labels=labels, size=cells, covariances=True)
        if classes := survey.response.n_classes:
            labels = functools.partial(_cell, self.splits.cell, classes)
            plans[_CLASSES] = Plan(labels=labels, size=cells * classes)
        return plans

    def read(self, sums: Sums, survey: Survey, frame: Frame) -> Moments:
        return sums.groups[_CELLS]


def _cell(cell: Callable[[Array], Array], classes: int, block: Block) -> Array:
    found = cell(block.row).astype(np.intp, copy=False)
    return found * classes + block.y[:, 0].astype(np.intp) if classes else found


def can_pool(data: Data, splits: Splits, method: Method) -> bool:
    """Whether the method's first pass can be put together from the cells.

    It must need nothing that is learned from y beforehand, as slice edges are, and nothing that is
    learned from x, as the principal scores of wide data are.
    """
    table, start = data.table, new_survey(data, data.table)
    return (
        method.traits.moments
        and not method.traits.unlabelled
        and table.width <= min(table.size, EXACT_LIMIT)
        and all(need == Responses() for need in method.needs(start.response))
        and engine.fits_in_memory(working_values(table.width, _ByCell(splits).plans(start)))
    )


class Pool:
    """The moments of each cell, from one pass."""

    def __init__(self, data: Data, splits: Splits, missing: str) -> None:
        need = _ByCell(splits)
        self.surveyed = survey_data(data, new_survey(data, data.table), lambda _: [need], missing)
        self._splits = splits
        self._sums = self.surveyed.survey.passes[0]
        cells = self._sums.groups[_CELLS]
        # With runs of cells summed ahead, leaving one row out at a time is not quadratic.
        self._step = math.isqrt(splits.cells)
        self._starts = np.arange(0, splits.cells, self._step)
        assert cells.products is not None
        parts = (cells.weight, cells.sums, cells.products)
        self._runs = Moments(cells.shift, *(np.add.reduceat(part, self._starts) for part in parts))

    def spaces(self, fold: int, tally: Tally) -> Spaces:
        """Prepares a fold's training rows as a pass over them alone would."""
        surveyed = self._training(self._splits.training(fold), tally)

        def prepared(methods: Sequence[Method], settings: Settings) -> list[Space]:
            return [surveyed.space(settings.policy(method), settings.seed) for method in methods]

        return prepared

    def squared_errors(self, fold: int, predictors: Predictors) -> dict[Key, Array] | None:
        """Each response's held-out sum of squared errors, or None unless the fits are linear."""
        stages = {
            key: chain[0]
            for key, chain in predictors.chains.items()
            if len(chain) == 1 and isinstance(chain[0], Affine)
        }
        if len(stages) < len(predictors.chains):
            return None
        test, y = self._pooled(self._splits.held_out(fold)), self._sums.span("y")
        covariance, mean, x = test.covariance(), test.mean(), slice(len(predictors.features))
        weights = predictors.weights
        own, cross = weights.T @ covariance[x, x] @ weights, weights.T @ covariance[x, y]
        centre = (mean[x] - predictors.mean) @ weights
        errors = {}
        for key, stage in stages.items():
            explained = (stage.matrix * (2 * cross - own @ stage.matrix)).sum(axis=0)
            bias = (mean[y] - stage.bias) - centre @ stage.matrix
            spread = np.maximum(covariance.diagonal()[y] - explained, 0)
            errors[key] = test.weight[0] * (spread + bias**2)
        return errors

    def _training(self, cells: Array, tally: Tally) -> Surveyed:
        if tally.rows[cells].sum() < 2:
            refuse_few_rows()
        survey, groups = self.surveyed.survey, {}
        if classes := survey.response.n_classes:
            by_cell = self._sums.groups[_CLASSES]
            weight = by_cell.weight.reshape(len(cells), classes)[cells].sum(axis=0)
            sums = by_cell.sums.reshape(len(cells), classes, -1)[cells].sum(axis=0)
            groups[Slices().key(survey.response)] = Moments(by_cell.shift, weight, sums, None)
        first = replace(
            self._sums,
            total=self._pooled(cells),
            groups=groups,
            rows=int(tally.rows[cells].sum()),
            square_weight=float(tally.square_weight[cells].sum()),
            whole_weights=not tally.fractional[cells].any(),
        )
        table = survey.rows.weighted(self._splits.rows_in(cells))
        response = response_of(table, self.surveyed.target)
        return replace(self.surveyed, survey=Survey(table, response, survey.clock, [first]))

    def _pooled(self, cells: Array) -> Moments:
        """Sums alone: subtracting the held-out cells would let their outliers cost precision."""
        whole = np.logical_and.reduceat(cells, self._starts)
        rest = cells & ~np.repeat(whole, self._step)[: len(cells)]
        return self._runs.pooled(whole) + self._sums.groups[_CELLS].pooled(rest)
