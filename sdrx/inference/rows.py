"""A bounded set of rows in memory, and the ways to deal them again that respect time."""

from __future__ import annotations

import functools
import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from sdrx.data.samples import Clock
from sdrx.data.sampling import sample
from sdrx.data.table import Block, Table
from sdrx.errors import InputError
from sdrx.inference.study import Study
from sdrx.numerics import Array
from sdrx.pipeline.space import first_needs, response_of
from sdrx.plugin.survey import Survey

#: With fewer time steps than this there is no series to speak of, and rows count as independent.
FEWEST_STEPS = 10
# A sample holds at most this many values, unless that leaves too few rows for the features.
_SAMPLE_VALUES = 2**22
# A long time series is sampled in this many unbroken stretches.
_STRETCHES = 8


@dataclass(frozen=True)
class Rows:
    """Centred rows of the survey's columns, in time order. Whole weights have become repeats."""

    study: Study
    block: Block
    #: The share of the data that they are.
    share: float
    #: For a time series, each row's place among the time steps that are here.
    step: Array | None

    @classmethod
    def of(cls, study: Study, most: int) -> Rows:
        """All the rows, or a sample of about `most`. This is one pass."""
        survey, rng = study.problem.survey, study.rng()
        sums, table, clock = survey.passes[0], survey.rows, series_clock(study)
        width = len(sums.features)
        most, available = max(min(most, _SAMPLE_VALUES // width), 10 * width), sums.rows
        if clock is not None and available > most:
            part = min(1, max(most / available, 25 * _STRETCHES / clock.steps))
            table = table.weighted(functools.partial(_in_stretch, clock, part))
            available = math.ceil(available * part)
        block = sample(table, most, available, study.settings.seed)
        block = block[np.argsort(block.row)]
        centred = block.x.take(sums.features, axis=1) - sums.total.mean()[:width]
        block, share = replace(block, x=centred), len(block) / sums.rows
        if block.weight is not None and sums.whole_weights:
            repeats = block.weight.astype(np.int64)
            if repeats.sum() > most:
                repeats = rng.binomial(repeats, most / repeats.sum())
            block = replace(block, weight=None)[np.repeat(np.arange(len(block)), repeats)]
            share = len(block) / sums.n
        if clock is None:
            return cls(study, block, share, None)
        block = block[np.argsort(clock(block.row), kind="stable")]
        return cls(study, block, share, np.unique(clock(block.row), return_inverse=True)[1])

    def __len__(self) -> int:
        return len(self.block)

    @functools.cached_property
    def working(self) -> Array:
        """x in the working coordinates of the fit to all the data."""
        return self.study.problem.frame.rows(self.block.x)

    @functools.cached_property
    def memory(self) -> tuple[float, float]:
        """The lag-one autocorrelations of the most persistent features and response."""
        if self.step is None:
            return 0.0, 0.0
        frame, y = self.study.problem.frame, self.block.y
        in_x = _autocorrelation(self.block.x[:, frame.columns], self.step)
        if not self.study.method.traits.needs_y:
            return in_x, in_x
        return in_x, _autocorrelation(np.nan_to_num(y - np.nanmean(y, axis=0)), self.step)

    @property
    def design_effect(self) -> float:
        """How much the likeness of rows within a step inflates the variance of a mean of x y."""
        if self.step is None or self.step[-1] + 1 == len(self):
            return 1.0
        x, y = self.block.x[:, self.study.problem.frame.columns], np.nan_to_num(self.block.y)
        in_x, size = _likeness(x, self.step), len(self) / (self.step[-1] + 1)
        return float(1 + (size - 1) * in_x * (_likeness(y, self.step) if y.size else in_x))

    @functools.cached_property
    def block_length(self) -> int:
        """In time steps: Carlstein's (1986) rule for products of x and y, on the long side."""
        if self.step is None:
            return 1
        steps, rho = int(self.step[-1]) + 1, min(self.memory[0] * max(self.memory), 0.99)
        if (given := self.study.block_length) is not None:
            if 2 * given > steps:
                raise InputError(f"block_length must be at most half of the {steps} time steps.")
            return given
        length = 1.5 * (2 * rho / (1 - rho**2)) ** (2 / 3) * steps ** (1 / 3)
        return max(1, min(round(length), steps // FEWEST_STEPS))

    @property
    def units(self) -> int:
        """How many independent pieces a resample is made of."""
        return len(self) if self.step is None else (int(self.step[-1]) + 1) // self.block_length

    def counts(self, rng: np.random.Generator) -> Array:
        """How often a bootstrap draws each row. A time series is drawn in circular blocks."""
        size, length = len(self) if self.step is None else int(self.step[-1]) + 1, self.block_length
        starts = rng.integers(size, size=math.ceil(size / length))
        drawn = (starts[:, None] + np.arange(length)).ravel()[:size] % size
        counts = np.bincount(drawn, minlength=size)
        return counts if self.step is None else counts[self.step]

    def shuffled(self, rng: np.random.Generator) -> Array:
        """A random order of the rows. A time series is turned, and then shuffled in blocks."""
        if self.step is None:
            return rng.permutation(len(self))
        steps = int(self.step[-1]) + 1
        turned = (self.step + rng.integers(steps)) % steps
        return np.lexsort((turned, rng.permutation(steps)[turned // self.block_length]))

    def folds(self, count: int) -> Array:
        """Each row's fold: contiguous for a time series, and with repeats kept together."""
        if self.step is not None:
            return np.asarray(self.step * count // (self.step[-1] + 1))
        distinct, place = np.unique(self.block.row, return_inverse=True)
        return np.asarray(self.study.rng().permutation(len(distinct))[place] % count)

    def survey(self, counts: Array | None = None) -> Survey:
        """The first pass over these rows, each taken so many times."""
        study, block = self.study, self.block
        if counts is not None:
            weight = block.weight if counts.dtype == bool else block.w * counts
            block = replace(block, weight=weight)[counts > 0]
        table = Table.of_block(block)
        survey = Survey(table, response_of(table, study.space.target), None, [])
        survey.gather(first_needs(survey, [study.method], replace(study.settings, n_components=1)))
        return survey

    def with_x(self, x: Array) -> Rows:
        return replace(self, block=replace(self.block, x=x))

    def facts(self) -> dict[str, Any]:
        """What a result says about the rows behind it."""
        facts: dict[str, Any] = {"samples_used": len(self)}
        return facts if self.step is None else facts | {"block_length": self.block_length}


def series_clock(study: Study) -> Clock | None:
    """The clock, if the samples are a time series."""
    clock = study.problem.survey.clock
    if clock is not None and clock.steps >= FEWEST_STEPS:
        return clock
    if study.block_length is not None:
        raise InputError(
            f"block_length needs a time series of at least {FEWEST_STEPS} steps. Label the samples "
            "with dates, or call their dimension 'time'."
        )
    return None


def _in_stretch(clock: Clock, part: float, row: Array) -> Array:
    return np.asarray(clock(row) * (_STRETCHES / clock.steps) % 1 < part)


def _likeness(values: Array, step: Array) -> float:
    """The largest correlation, over the columns, between neighbouring rows of the same step."""
    values = values - values.mean(axis=0)
    same, variance = step[1:] == step[:-1], values.var(axis=0)
    products = (values[1:] * values[:-1])[same].mean(axis=0)
    largest = (products[variance > 0] / variance[variance > 0]).max(initial=0)
    return _beyond_chance(largest, values.shape[1], same.sum())


def _beyond_chance(largest: float, columns: int, pairs: int) -> float:
    return float(largest) if largest > np.sqrt(2 * np.log(2 * columns) / pairs) else 0.0


def _autocorrelation(values: Array, step: Array) -> float:
    """The largest over the columns, of their means at each step; 0 if chance would give it."""
    starts = np.flatnonzero(np.diff(step, prepend=-1))
    series = np.add.reduceat(values, starts) / np.diff(starts, append=len(step))[:, None]
    series = series - series.mean(axis=0)
    lagged, squares = (series[1:] * series[:-1]).sum(axis=0), (series**2).sum(axis=0)
    largest = np.abs(lagged[squares > 0] / squares[squares > 0]).max(initial=0)
    return _beyond_chance(largest, values.shape[1], len(series))
