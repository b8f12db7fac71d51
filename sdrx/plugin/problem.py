"""The prepared data that a method receives, and the four ways to read it."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

import numpy as np

from sdrx.data.response import Response
from sdrx.data.samples import Clock
from sdrx.data.sampling import batches, sample
from sdrx.data.table import Block, Table
from sdrx.numerics import Array
from sdrx.numerics.stages import Chain, run
from sdrx.numerics.whitening import Frame
from sdrx.plugin.needs import FeatureMoments, Need, Responses, as_columns
from sdrx.plugin.survey import Survey

T = TypeVar("T")

#: Data with at most this many values is put in working coordinates once, and kept in memory.
CACHE_VALUES = 2**21
# The most rows and values in a block that a method sees.
_BLOCK_ROWS, _BLOCK_VALUES = 2**15, 2**19


@dataclass(frozen=True, eq=False)
class Problem:
    """Aligned, masked and weighted data in working coordinates.

    x is centred and has `p` columns: whitened if the method whitens, and otherwise scaled. Wide
    data has been reduced to its principal scores. y is in its own units.
    """

    survey: Survey
    frame: Frame
    n_components: int = 1
    #: Whether the method is to choose the number of components, up to `n_components`.
    auto: bool = False
    seed: int = 0
    #: For reduced data: gives the scaled features' variances and covariances with some columns.
    unreduced: Callable[[Array], tuple[Array, Array]] | None = None
    #: Gives a feature's name from its number.
    name_of: Callable[[int], str] = "x{}".format
    _cache: dict[str, Any] = field(default_factory=dict, repr=False)

    @classmethod
    def of_table(
        cls,
        table: Table,
        like: Problem,
        clock: Clock | None = None,
        needs: Sequence[Need[Any]] = (),
    ) -> Problem:
        """A problem whose working coordinates are a complete table's own, centred."""
        survey = Survey(
            table, Response(table, like.response.size, like.response.n_classes), clock, []
        )
        sums = survey.gather(needs)
        p = len(sums.features)
        frame = Frame(
            np.arange(p),
            np.ones(p),
            None,
            p,
            n_features=p,
            trace=float(sums.covariance[:p, :p].trace()),
        )
        return cls(survey, frame, like.n_components, seed=like.seed)

    @property
    def n(self) -> float:
        """The sample size: the sum of whole weights, or else the effective size."""
        return self.survey.passes[0].n

    @property
    def n_rows(self) -> int:
        return self.survey.passes[0].rows

    @property
    def total_weight(self) -> float:
        """The sum of `block.w` over all blocks."""
        return float(self.survey.passes[0].total.weight[0])

    @property
    def p(self) -> int:
        """The number of working coordinates."""
        return self.frame.size

    @property
    def rank(self) -> int:
        return min(self.frame.size, self.frame.rank)

    @property
    def n_features(self) -> int:
        """The number of features that vary, before any reduction."""
        return self.frame.n_features

    @property
    def total_variance(self) -> float:
        """The summed variance of those features once scaled, before any reduction or whitening."""
        return self.frame.trace

    @property
    def standardized(self) -> bool:
        return self.frame.standardized

    @property
    def response(self) -> Response:
        return self.survey.response

    @property
    def covariance(self) -> Array:
        """The covariance of x. For a method that whitens it is the identity, unless ridged."""
        if "covariance" not in self._cache:
            self._cache["covariance"] = self.frame.covariance(self.survey.passes[0].covariance)
        return np.asarray(self._cache["covariance"])

    def feature_names(self) -> list[str]:
        """The names of the features that the rows of `frame.rotation` stand for, if not reduced."""
        return [self.name_of(int(i)) for i in self.survey.passes[0].features[self.frame.columns]]

    def with_components(self, n_components: int) -> Problem:
        """The same problem, with its cached work, for another number of components."""
        return replace(self, n_components=n_components, auto=False)

    def moments(self, need: Need[T]) -> T:
        """A statistic. It costs a pass unless it is among the method's `needs`, or was read."""
        return need.read(self.survey.find(need), self.survey, self.frame)

    def reduce(self, function: Callable[[Block], T]) -> T:
        """One pass: the sum of `function` over blocks of all the rows.

        Results add with `+`, tuples by position and dicts by key. The function may run on other
        machines, so it should be a module's function, or a `functools.partial` of one.
        """
        table = self._rows()[0]
        result: T = table.reduce(function, min(_BLOCK_VALUES, _BLOCK_ROWS * (table.width + 2)))
        return result

    def sample(self, size: int, draw: int = 0) -> Block:
        """Up to `size` rows in memory, in random order, with their weights.

        Rows are drawn evenly by their number, so chunks do not matter. A smaller sample is the
        start of a larger one, and costs no pass after it. Each `draw` is another sample.
        """
        seed = self.seed * 1009 + draw
        had_seed, had_size, block = self._cache.get("sample", (None, 0, None))
        if had_seed != seed or had_size < size:
            block = sample(self._rows()[0], size, self.n_rows, seed)
            self._cache["sample"] = seed, size, block
        drawn: Block = block[np.arange(min(size, len(block)))]
        return drawn

    def batches(self, size: int, epoch: int = 0) -> Iterator[Block]:
        """Every row once, shuffled, in blocks of `size` but for the last. Memory is bounded."""
        return batches(self._rows()[0], size, np.random.default_rng([self.seed, epoch]))

    def standard_y(self) -> Callable[[Array], Array]:
        """A function of `block.y`: standardised responses less any constant, or centred classes."""
        moments = self.moments(Responses())
        scale = np.sqrt(moments.covariance.diagonal())
        columns, classes = np.flatnonzero(scale), self.response.n_classes
        scale = np.sqrt((scale**2).sum()) if classes else scale[columns]
        return functools.partial(_standard_y, classes, columns, moments.mean[columns], scale)

    def original(self, need: Need[FeatureMoments]) -> tuple[Array, Array]:
        """The scaled features' variances, and their covariances with the need's columns.

        This is for methods that depend on the original coordinates. Wide data costs a pass.
        """
        sums, key = self.survey.find(need), need.key(self.response)
        if self.unreduced is None:
            frame = replace(self.frame, rotation=None)
            variance = sums.covariance.diagonal()[frame.columns] * frame.scale**2
            return variance, need.read(sums, self.survey, frame).cross
        columns = need.plans(self.survey)[key].columns
        assert columns is not None
        return self.unreduced(columns(self.survey.rows.y) - sums.total.mean()[sums.span(key)])

    def projected(self, basis: Array) -> Problem:
        """The problem whose x is `x @ basis`. Moments that were read need no new pass."""
        rotation = basis if self.frame.rotation is None else self.frame.rotation @ basis
        frame = replace(self.frame, rotation=rotation)
        return Problem(self.survey, frame, basis.shape[1], seed=self.seed)

    def embedded(self, chain: Chain, needs: Sequence[Need[Any]] = ()) -> Problem:
        """The problem whose x is the chain's output, centred. One pass also meets the `needs`."""
        table, clock = self._rows()
        own = Problem.of_table(table.mapped(functools.partial(run, chain)), self, clock, needs)
        own.response.learned |= self.response.learned
        return own

    def _rows(self) -> tuple[Table, Clock | None]:
        """The table in working coordinates, and the clock for its row numbers."""
        if "rows" not in self._cache:
            base, clock = self.survey.passes[0], self.survey.clock
            columns = base.features[self.frame.columns]
            frame = self.frame
            mean = base.total.mean()[self.frame.columns]
            matrix = None if frame.rotation is None else frame.scale[:, None] * frame.rotation
            table = self.survey.rows.mapped(
                functools.partial(_working, columns, mean, frame.scale, matrix)
            )
            if self.n_rows * (self.p + self.response.size) <= CACHE_VALUES:
                block = table.gather()
                assert block is not None
                table = Table.of_block(block)
                clock = None if clock is None else clock.on(block.row)
            self._cache["rows"] = table, clock
        rows: tuple[Table, Clock | None] = self._cache["rows"]
        return rows


def _working(columns: Array, mean: Array, scale: Array, matrix: Array | None, x: Array) -> Array:
    centred = (x if len(columns) == x.shape[1] else x.take(columns, axis=1)) - mean
    return np.asarray(centred * scale if matrix is None else centred @ matrix)


def _standard_y(classes: int, columns: Array, mean: Array, scale: Array, y: Array) -> Array:
    return np.asarray((as_columns(classes, y)[:, columns] - mean) / scale)
