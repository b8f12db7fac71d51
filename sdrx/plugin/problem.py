"""The prepared data that a method receives, and the ways to read it."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any, ClassVar, Literal, TypeVar, cast

import numpy as np
import xarray as xr

from sdrx.data.blocks import Blocks, labelled_blocks
from sdrx.data.dataset import labelled_dataset
from sdrx.data.dependence import find_blocks, worth_by_blocks
from sdrx.data.folds import masks_of
from sdrx.data.labels import Labels
from sdrx.data.probe import probe_of
from sdrx.data.projection import Projection
from sdrx.data.response import Response, as_columns
from sdrx.data.rows import Block, read_only
from sdrx.data.sampling import Draw, batches, sample, sample_seed
from sdrx.data.scan import scan
from sdrx.data.statistics import Statistics
from sdrx.data.table import Table, required
from sdrx.data.ties import Ties
from sdrx.numerics import Array
from sdrx.numerics.stages import Chain, run
from sdrx.plugin.features import OriginalFeatures
from sdrx.plugin.fold_moments import FEW_ROWS_A_FEATURE, Folds, Joint
from sdrx.plugin.needs import (
    RESPONSES,
    FeatureMoments,
    Need,
    plans_for,
)
from sdrx.plugin.passes import in_working_coordinates, reduce_blocks, reduce_pairs, to_working
from sdrx.plugin.trial import Trial

T = TypeVar("T")

#: Data with at most this many values is read once, and kept in memory.
CACHE_VALUES = 2**21


class Problem:
    """Aligned, masked and weighted data in working coordinates.

    x is centred and has `p` columns: whitened if the method whitens, and otherwise scaled. Wide
    data has been reduced to its principal scores. y is in its own units. All of it is read-only.

    Attributes
    ----------
    response
        The kind and the distribution of y.
    seed
        For the method's random numbers.
    n_components
        How many components to give.
    auto
        Whether the method is to choose the number of components, up to `n_components`.
    """

    # What `fit_other` calls. The pipeline sets it.
    fitter: ClassVar[Callable[..., Trial]]

    def __init__(
        self,
        *,
        labels: Labels,
        table: Table | None,
        response: Response,
        statistics: Statistics,
        projection: Projection,
        probe: Block | None = None,
        drawn: Block | None = None,
        seed: int = 0,
    ) -> None:
        self.labels = labels
        # The rows of the projection's columns, or None for bare statistics.
        self.table = table
        self.response = response
        # From the first pass, which covers every row and defines the columns' mean.
        self.statistics = statistics
        self.projection = projection
        self.seed = seed
        self.n_components = 1
        self.auto = False
        # Rows that show how they depend on each other, if the first pass kept some.
        self.probe = probe
        # A random sample of the table's rows, if the first pass kept one.
        self.drawn = drawn
        # What has been worked out: about the rows, which all views of them share; and in these
        # working coordinates.
        self._of_rows: dict[Any, Any] = {"passes": [statistics]}
        self._cache: dict[str, Any] = {}

    @property
    def n(self) -> float:
        """The effective sample size: how many independent, unweighted rows would tell as much."""
        return self._effective(self.blocks.inflation)

    @property
    def usual_n(self) -> float:
        """As `n`, but for most features and not the slowest. It is the one to set a penalty by.

        They differ if y drifts and a few features, such as time itself, change as slowly.
        """
        blocks = self.blocks
        return self._effective(blocks.inflation * min(1.0, blocks.usual_memory / blocks.memory))

    def _effective(self, inflation: float) -> float:
        n = self.statistics.n
        free = 1 if self.ties is None else 1 - self.ties.count / self.n_rows
        return max(n * min(free, 1 / inflation), min(n, 3.0))

    def worth(self, rows: Block, y: Array, least: float) -> Array:
        """For each column of `rows.x`, how many independent rows its products with y are worth.

        `n` is set by the features that change most slowly. A slow drift in y spoils only those, so
        one that changes from row to row may be worth far more than that `least`.
        """
        if self.blocks.memory == 1 or self.projection.principal is not None:
            return np.full(rows.x.shape[1], least)
        return np.maximum(worth_by_blocks(self.blocks, rows, y), least)

    @property
    def rows_in_hand(self) -> bool:
        # Whether the first pass kept every row.
        return self.drawn is not None and len(self.drawn) == self.n_rows

    @property
    def n_rows(self) -> int:
        """The number of rows."""
        return self.statistics.n_samples

    @property
    def total_weight(self) -> float:
        """The sum of `block.w` over all blocks."""
        return self.statistics.weight

    @property
    def p(self) -> int:
        """The number of working coordinates."""
        return self.projection.size

    @property
    def rank(self) -> int:
        """The rank of x in working coordinates."""
        return min(self.p, self.projection.rank)

    @property
    def n_features(self) -> int:
        """The number of features that vary, before any reduction."""
        return len(self.projection.varying)

    @property
    def mixes_features(self) -> bool:
        """Whether the working coordinates are whitened or reduced, and so not `features`."""
        return self.projection.principal is not None or self.projection.rotation is not None

    @property
    def total_variance(self) -> float:
        """The summed variance of those features once scaled, before any reduction or whitening."""
        return self.projection.trace

    @property
    def standardized(self) -> bool:
        """Whether each feature was given unit variance."""
        return self.projection.standardized

    @property
    def covariance(self) -> Array:
        """The covariance of x. For a method that whitens it is the identity, unless ridged."""
        if "covariance" not in self._cache:
            found = self.projection.covariance(self.statistics.covariance)
            self._cache["covariance"] = read_only(found)
        return np.asarray(self._cache["covariance"])

    @property
    def blocks(self) -> Blocks:
        """Which rows belong together."""
        if "blocks" not in self._of_rows:
            probe, principal = self.probe, self.projection.principal is not None
            if probe is None and self.table is not None and not self.labels.independent:
                probe = self.table.gather(probe_of(self.labels, self.table, leading=principal))
            self._of_rows["blocks"] = find_blocks(self.labels, probe, principal=principal)
        blocks: Blocks = self._of_rows["blocks"]
        return blocks

    def take_blocks_from(self, whole: Problem) -> None:
        # For some of another problem's rows, whose derived columns may hide what belongs together.
        # The fewer they are, the fewer of its neighbours each row has among them.
        blocks, share = whole.blocks, self.n_rows / whole.n_rows
        names = "inflation", "memory", "usual_memory"
        thinned: Any = {name: 1 + (getattr(blocks, name) - 1) * share for name in names}
        self._of_rows["blocks"] = replace(blocks, **thinned)

    @property
    def dataset(self) -> xr.Dataset:
        """The original x, y and weights of these rows, with their coordinates. Lazy if they are.

        Its attributes name the `predictors`, the `response`, the `weight`, any `given` variables,
        the sample `dim`, and the coordinate that holds each `row` number.
        """
        self._of_rows["features_seen"] = True
        return labelled_dataset(self.labels, required(self.projection.table))

    @property
    def features(self) -> OriginalFeatures:
        """The original features with their coordinates, even if x was whitened or reduced."""
        self._of_rows["features_seen"] = True
        projection = self.projection
        if projection.principal is not None:
            projection = replace(projection, table=self.original_rows())
        return OriginalFeatures(
            labels=self.labels,
            projection=projection,
            response=self.response,
            statistics=self.statistics,
            gather=self.statistics_with,
        )

    @property
    def features_seen(self) -> bool:
        # Whether a method has looked past the working coordinates.
        return "features_seen" in self._of_rows

    def feature_names(self) -> list[str]:
        """The name of each of `features`, such as `weight` or `sst[lat=5.0, lon=10.0]`."""
        self._of_rows["features_seen"] = True
        projection = self.projection
        return [self.labels.x.name_of(int(i)) for i in projection.kept[projection.varying]]

    def original(self, need: Need[FeatureMoments]) -> tuple[Array, Array]:
        """The scaled features' variances, and their covariances with the need's columns."""
        return self.features.variance, self.features.moments(need).cross

    def moments(self, need: Need[T]) -> T:
        """A statistic. It costs a pass unless it is among the method's `needs`, or was read."""
        if isinstance(need, Folds) and (folds := self._folds_by_blocks(need)):
            return cast(T, folds)
        return need.read(
            self.statistics_with(need), self.statistics, self.projection, self.response
        )

    def _folds_by_blocks(self, need: Folds) -> list[tuple[Joint, Joint]]:
        # The first pass deals out folds before it knows how the rows depend on each other. With
        # many features that matters, so the rows are dealt again, if they are in memory.
        if self.projection.principal is not None:
            again = self.blocks.kind != "rows" or self.ties is not None
            rows = required(self.table).gather() if again else None
        elif self.n_rows < FEW_ROWS_A_FEATURE * self.n_features and self.rows_in_hand:
            assert self.drawn is not None
            unlabelled = self.blocks.kind != labelled_blocks(self.labels).kind
            x = self.drawn.x.take(self.statistics.features, axis=1)
            rows = replace(self.drawn, x=x) if unlabelled else None
        else:
            rows = None
        if rows is None:
            return []
        rows = rows.labelled()
        return [
            need.of_rows(self.untied(rows, train), train, test, self.projection, self.response)
            for train, test in masks_of(rows, self.blocks, 0, need.count)
        ]

    def reduce(self, function: Callable[[Block], T]) -> T:
        """One pass: the sum of `function` over blocks of all the rows.

        Results add with `+`, tuples by position and dicts by key. The function may run on other
        machines, so it should be a module's function, or a `functools.partial` of one.
        """
        return reduce_blocks(self.working_rows(), function)

    def reduce_pairs(self, function: Callable[[Block, Block], T]) -> T:
        """The sum of `function(a, b)` over pairs of blocks.

        They hold each ordered pair of rows once, each row with itself too. The time grows with the
        square of the rows.
        """
        return reduce_pairs(self.working_rows(), function, self.p)

    def sample(self, size: int, draw: int = 0, *, by_class: bool = False) -> Block:
        """Up to `size` rows in memory, in random order, with their weights.

        Rows are drawn evenly by their number, so chunks do not matter. A smaller sample is the
        start of a larger one, and costs no pass after it. Each `draw` is another sample.
        With `by_class`, any classes give about equally many rows each, so a rare one is all there.
        """
        seed = sample_seed(self.seed, draw)
        kind = "by class" if by_class and self.response.n_classes else "sample"
        had_seed, had_size, block = self._cache.get(kind, (None, 0, None))
        if had_seed != seed or had_size < size:
            block = self._sample(size, seed, kind)
            self._cache[kind] = seed, size, block
        drawn: Block = block[:size].read_only()
        return drawn

    def keep_sample(self, rows: Block) -> None:
        # The rows that `sampled_from` picked in the first pass, from which samples cost no other.
        seed = sample_seed(self.seed)
        block = Draw.of(rows, size=len(rows), seed=seed).block
        self._of_rows["sample"] = self.table, seed, len(block), block

    def _sample(self, size: int, seed: int, kind: str) -> Block:
        among = self.n_rows if kind == "sample" else self.response.class_counts
        if self._is_small:
            return sample(self.working_rows(), size=size, seed=seed, among=among)
        # The rows are drawn as they are stored, and serve all working coordinates.
        table, statistics = required(self.table), self.statistics
        had_table, had_seed, had_size, block = self._of_rows.get(kind, (None, None, 0, None))
        if had_table is not table or had_seed != seed or had_size < min(size, self.n_rows):
            block = sample(table, size=size, seed=seed, among=among)
            self._of_rows[kind] = table, seed, size, block
        working = to_working(self.projection, statistics.features, statistics.mean)
        rows: Block = replace(block[:size], x=working(block.x[:size]))
        return rows

    @property
    def _is_small(self) -> bool:
        return self.n_rows * (self.p + self.response.size) <= CACHE_VALUES

    def batches(self, size: int, epoch: int = 0) -> Iterator[Block]:
        """Every row once, shuffled, in blocks of `size` but for the last. Memory is bounded."""
        return batches(self.working_rows(), size, np.random.default_rng([self.seed, epoch]))

    def splits(self, rows: Block, count: int) -> list[tuple[Array, Array]]:
        """For up to `count` folds, masks of these rows to train on and to hold out.

        Rows that belong together stay on one side, with any gap that they need between the sides.
        """
        return masks_of(rows, self.blocks, self.seed, count, bool(self.response.n_classes))

    def untied(self, rows: Block, train: Array) -> Block:
        """The rows for one of the `splits`, with any anomalies taken about its training means.

        Anomalies sum to zero, so with many features those of the training rows would give the
        others away. `rows.x` must be linear in the features.
        """
        return rows if self.ties is None else self.ties.untied(rows, train)

    @property
    def ties(self) -> Ties | None:
        # What ties the rows of wide data to each other, if they are anomalies or the like.
        if "ties" not in self._of_rows:
            scores, ties = self.projection.principal, None
            numeric = self.response.size and not self.response.n_classes
            if numeric and scores and self.projection.exact:
                rows = self.response.rows().gather()
                if rows and len(rows) == len(scores):
                    ties = Ties.of(replace(scores, y=rows.y), features=self.n_features)
            self._of_rows["ties"] = ties
        found: Ties | None = self._of_rows["ties"]
        return found

    def fit_other(
        self,
        method: Any,
        rows: Block | None = None,
        *,
        features: Array | None = None,
        n_components: int | None = None,
        select: bool | int = False,
        steps: Sequence[Any] = (),
        link: Literal["linear", "smooth"] | None = None,
    ) -> Trial:
        """Fit another `Method` to some `rows` in memory, or to all, with these options of `fit`.

        The columns are `rows.x`, or for all the rows the working coordinates. With `features`,
        which are ascending positions in `problem.features`, they are those, read from the data.
        """
        return Problem.fitter(
            self,
            method,
            rows=rows,
            features=features,
            n_components=n_components,
            select=select,
            steps=steps,
            link=link,
        )

    def standard_y(self) -> Callable[[Array], Array]:
        """A function of `block.y`: standardised responses less any constant, or centred classes."""
        moments = self.moments(RESPONSES)
        scale = np.sqrt(moments.covariance.diagonal())
        columns, classes = np.flatnonzero(scale), self.response.n_classes
        scale = np.sqrt((scale**2).sum()) if classes else scale[columns]
        return functools.partial(_standard_y, classes, columns, moments.mean[columns], scale)

    def with_components(self, n_components: int, *, auto: bool = False) -> Problem:
        """The same problem, with its cached work, for another number of components."""
        other = object.__new__(Problem)
        vars(other).update(vars(self))
        other.n_components, other.auto = n_components, auto
        return other

    def with_projection(self, projection: Projection) -> Problem:
        # The same rows and statistics, in other working coordinates.
        other = self.with_components(min(self.n_components, projection.size))
        other.projection, other._cache = projection, {}
        return other

    def projected(self, basis: Array) -> Problem:
        """The problem whose x is `x @ basis`. Moments that were read need no new pass."""
        return self.with_projection(self.projection.turned(basis)).with_components(basis.shape[1])

    def embedded(self, chain: Chain, needs: Sequence[Need[Any]] = ()) -> Problem:
        """The problem whose x is the chain's output, centred. One pass also meets the `needs`."""
        return self.on_table(self.working_rows().mapped(functools.partial(run, chain)), needs)

    def on_table(self, table: Table, needs: Sequence[Need[Any]]) -> Problem:
        # The problem of the same rows, whose working coordinates are a table's own, centred.
        statistics = scan(plans_for(needs, self.response), table)[0]
        return self._on_columns(table, [statistics], Projection.centring(table, statistics))

    def _on_columns(self, table: Table, passes: list[Statistics], view: Projection) -> Problem:
        """The same rows with other columns, of which these passes have the statistics."""
        other = self.with_projection(view)
        other.table, other.statistics, other.drawn = table, passes[0], None
        other._of_rows = self._of_rows | {"passes": passes, "blocks": self.blocks}
        return other

    @property
    def derived(self) -> dict[Any, Problem]:
        # Problems that methods have made from these rows, by the method's repr, since
        # its options may be lists.
        found: dict[Any, Problem] = self._of_rows.setdefault("derived", {})
        return found

    def beside_given(self, matrix: Array) -> Problem:
        # The problem whose x is the working coordinates and the side variables, times a matrix.
        statistics, width = self.statistics, len(self.statistics.features)
        weights = np.vstack([self.projection.on_columns(matrix[: self.p], width), matrix[self.p :]])
        found = [own.combined(weights) for own in self._of_rows["passes"]]
        columns = np.append(statistics.features, np.arange(self.p - len(matrix), 0))
        table = required(self.table).beside_given()
        table = table.mapped(functools.partial(_times, columns, weights), matrix.shape[1])
        return self._on_columns(table, found, Projection.centring(table, found[0]))

    def statistics_with(self, need: Need[Any]) -> Statistics:
        # The statistics that meet a need: from another pass, over the rows that have a y, if no
        # earlier one does.
        passes: list[Statistics] = self._of_rows["passes"]
        for statistics in passes:
            if need.met_by(statistics, self.response):
                return statistics
        plans, table = need.plans(self.response), required(self.table).with_unlabelled(False)
        features = self.statistics.features
        passes.append(scan(plans, table, width=len(features))[0].only(features))
        return passes[-1]

    def original_rows(self) -> Table:
        # The table with the original features, in memory if it is small.
        if "originals" not in self._of_rows:
            table = required(self.projection.table)
            self._of_rows["originals"] = _held(table, self.n_rows * table.width)
        rows: Table = self._of_rows["originals"]
        return rows

    def working_rows(self) -> Table:
        # The table in working coordinates.
        if "rows" not in self._cache:
            statistics = self.statistics
            table = in_working_coordinates(
                required(self.table), self.projection, statistics.features, statistics.mean
            )
            self._cache["rows"] = _held(table, self.n_rows * (self.p + self.response.size))
        rows: Table = self._cache["rows"]
        return rows


def _held(table: Table, values: int) -> Table:
    """The table, or if it has few enough values, a copy in memory."""
    block = table.gather() if values <= CACHE_VALUES else None
    return table if block is None else Table.of_block(block)


def _times(columns: Array, matrix: Array, x: Array) -> Array:
    return np.asarray(x.take(columns, axis=1) @ matrix)


def _standard_y(classes: int, columns: Array, mean: Array, scale: Array, y: Array) -> Array:
    return np.asarray((as_columns(classes, y)[:, columns] - mean) / scale)
