"""The route for data with more samples than features: one pass gives every moment."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from sdrx.data.align import Data
from sdrx.data.gaps import Gaps, Inspector, read_complete
from sdrx.data.layout import Layout, Target
from sdrx.data.scan import scan
from sdrx.data.table import Table
from sdrx.numerics import Array
from sdrx.numerics.whitening import Policy, feature_scale, frame_of_covariance, rounding_variance
from sdrx.pipeline.space import (
    Space,
    check_scale,
    linear_signal,
    response_of,
    warn_of_outliers,
    weights_of_kept,
)
from sdrx.plugin import Need, Problem
from sdrx.plugin.survey import Survey, check_scan


@dataclass(frozen=True)
class Surveyed:
    """The first pass's statistics, with their labels."""

    survey: Survey
    layout: Layout
    target: Target | None
    precision: Array
    feature_weight: Array | None
    notes: tuple[str, ...]
    #: What each statistic was built from, to tell whether two can be added.
    signatures: dict[str, Array]

    def space(self, policy: Policy, seed: int) -> Space:
        """The problem in the coordinates that a method asks for."""
        sums = self.survey.passes[0]
        kept, p = sums.features, len(sums.features)
        mean, covariance = sums.total.mean()[:p], sums.covariance[:p, :p]
        variance = covariance.diagonal()
        noise = rounding_variance(mean, variance, self.precision[kept])
        weight = weights_of_kept(self.layout, self.feature_weight, kept)
        scale = feature_scale(variance, noise, weight, policy.standardize)
        check_scale(scale)
        signal = functools.partial(linear_signal, self.survey)
        n = sums.independent(int(np.count_nonzero(scale)))
        frame = frame_of_covariance(covariance, noise, scale, n, policy, signal)
        problem = Problem(self.survey, frame, seed=seed, name_of=self.layout.name_of)
        weighted = weight is not None
        return Space(
            problem, self.layout, self.target, kept, mean, variance, scale, self.notes, weighted
        )


def new_survey(data: Data, table: Table, learned: dict[str, list[Array]] | None = None) -> Survey:
    """A survey with no passes yet. What was `learned` from another y is used for this one."""
    return Survey(table, response_of(table, data.target, learned), data.samples.clock(), [])


def survey_data(
    data: Data,
    start: Survey,
    needs: Callable[[Survey], Sequence[Need[Any]]],
    missing: str,
    learned: dict[str, list[Array]] | None = None,
) -> Surveyed:
    """Read x once. If rows turn out to be missing, slice again and read again."""

    def read(
        table: Table, inspector: Inspector
    ) -> tuple[tuple[Survey, dict[str, Array]], Gaps, int]:
        survey = start if table is start.table else new_survey(data, table, learned)
        plans = survey.plans(needs(survey))
        check_scan(start.width, plans)
        sums, gaps, rows = scan(plans, table, inspector)
        signatures = {key: plan.signature for key, plan in plans.items()}
        return (replace(survey, passes=[sums]), signatures), gaps, rows

    (survey, signatures), _, notes = read_complete(start.rows, missing, read)
    sums = survey.passes[0]
    p = len(sums.features)
    mean, variance = sums.total.mean()[:p], sums.covariance.diagonal()[:p]
    peak = np.maximum(sums.high - mean, mean - sums.low) ** 2
    warn_of_outliers(data, sums.features, variance, peak, sums.rows)
    notes = [*data.notes, *dropped_rows_note(data, survey.rows, sums.rows), *notes]
    return Surveyed(
        survey,
        data.layout,
        data.target,
        data.precision,
        data.feature_weight,
        tuple(notes),
        signatures,
    )


def dropped_rows_note(data: Data, table: Table, used: int) -> list[str]:
    """How many rows had no response or no weight."""
    dropped = table.reader.dropped
    count = table.size - data.unpaired - used - (0 if dropped is None else len(dropped))
    reason = "a missing y" + ("" if data.table.weight is None else " or a weight of 0")
    return (
        [f"Samples dropped for {reason}: {count}."]
        if count > 0 and not table.reader.factors
        else []
    )
