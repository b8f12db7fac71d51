"""A fit's predictions for its own rows, and those of fits that did not see the rows."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from sdrx.data import folds
from sdrx.data.dependence import WATCHED_RESPONSES, inflation_of
from sdrx.data.labels import Labels
from sdrx.data.projection import Projection
from sdrx.data.rows import Block
from sdrx.data.sampling import DRAWN_ROWS
from sdrx.data.table import Table, required
from sdrx.errors import InputError, quiet
from sdrx.numerics import Array
from sdrx.numerics.calibration import logits_of
from sdrx.numerics.hashing import uniform
from sdrx.numerics.series import some_columns, standard_columns
from sdrx.numerics.stages import run, with_given
from sdrx.pipeline.fit import fit_rows
from sdrx.pipeline.links import labelled_statistics
from sdrx.pipeline.options import Options
from sdrx.pipeline.prepared import fittable, plain_labels
from sdrx.pipeline.solve import Fit, on_features
from sdrx.plugin import Method
from sdrx.tuning.refits import at_most, settled_labels

FOLDS = 5
#: So many independent held-out rows settle a 90% interval to within a twentieth of its width.
ENOUGH = 400


@dataclass(frozen=True, kw_only=True, eq=False)
class Predicted:
    """Some rows that have a y, with their scores as x."""

    rows: Block
    #: The responses, or the logits of the classes.
    values: Array
    #: The method's own scale of the noise, or ones.
    spread: Array

    @property
    def share(self) -> Array:
        return self.rows.share


def on_own_rows(fit: Fit) -> Predicted:
    """For the rows that the fit learned from, or a sample. The first pass may have drawn them."""
    problem, statistics = fit.problem, fit.problem.statistics
    weights = fit.weights_with_slopes()
    project = functools.partial(_projected, statistics.features, statistics.mean, weights)
    labelled = labelled_statistics(fit.scores).n_samples
    if problem.drawn is not None:
        found = _predicted(fit, project(problem.drawn))
        if len(found.rows) >= min(labelled, DRAWN_ROWS / 4):
            return found
    table = required(problem.table).with_unlabelled(False)
    if labelled > DRAWN_ROWS:
        table = table.weighted(functools.partial(_thinned, DRAWN_ROWS / labelled))
    rows = table.in_memory(project)
    return _predicted(fit, rows)


def held_out(fit: Fit) -> Iterator[tuple[Fit, Predicted]]:
    """Each fold's fit, and its predictions for the rows that it left out, until they are enough."""
    source, seen = _Source.of(fit), 0.0
    if (splits := _splits(fit, source.table)) is None:
        return
    for fold in range(len(splits.labels)):
        picks = splits.rows_in(splits.training(fold))
        try:
            table = source.learned_on(picks)
            own = source.fitted(fit.estimate.settled or fit.method, table.weighted(picks))
        except InputError:
            # Few rows may leave a fold with a constant y, or with too few for the method.
            continue
        test = table.weighted(splits.rows_in(splits.held_out(fold))).with_unlabelled(False)
        if rows := test.gather(source.projector(own)):
            yield own, _predicted(own, rows)
            seen += worth(fit, rows)
        if seen >= ENOUGH:
            return


@dataclass(frozen=True, kw_only=True, eq=False)
class _Source:
    """The cheapest form of a fit's data from which its folds can be fitted."""

    labels: Labels
    table: Table
    options: Options
    #: The projection whose principal scores the table holds, if it does.
    within: Projection | None = None
    #: If the table holds anomalies in memory, takes them about the rows that a mask picks.
    relearned: Callable[[Block, Array], Block] | None = None

    @classmethod
    def of(cls, fit: Fit) -> _Source:
        problem, projection = fit.problem, fit.problem.projection
        labels, whole = settled_labels(problem), required(projection.table)
        options = replace(fit.options, n_components=fit.scores.p, missing="drop_features")
        needed = fit.estimate.settled_on if projection.principal is not None else None
        sees_features = problem.features_seen if needed is None else len(needed) > 0
        within, history = None, whole.history
        has_scores = projection.principal is not None and projection.exact and not sees_features
        in_memory = has_scores or (needed is None and problem.rows_in_hand)
        if history is not None and not (in_memory and history.steps_every_column):
            table, history = whole, None
        elif has_scores:
            table, within = required(problem.table), projection
        elif needed is not None and len(needed):
            table = fittable(problem, problem.features.table_of(needed))
            labels = plain_labels(problem, len(needed))
            options = replace(options, standardize=False)
        elif problem.rows_in_hand and problem.drawn is not None:
            table = Table.of_block(problem.drawn)
        else:
            table = problem.original_rows()
        labels = replace(labels, block_length=None, independent=problem.blocks.kind == "rows")
        source = cls(labels=labels, table=table, options=options, within=within)
        if history is not None:
            return replace(source, relearned=history.relearned)
        return replace(source, relearned=problem.untied) if within and problem.ties else source

    def learned_on(self, picks: Callable[[Array], Array]) -> Table:
        """All the rows, with any anomalies and trends learned from those that are picked."""
        if self.relearned is None:
            return self.table.learned_on(picks)
        rows = self.table.in_memory()
        return Table.of_block(self.relearned(rows, picks(rows.row)))

    def fitted(self, method: Method, rows: Table) -> Fit:
        with quiet():
            (fit,) = fit_rows(
                self.labels, rows, [method], self.options, choose=at_most, within=self.within
            )
        return fit

    def projector(self, fit: Fit) -> Callable[[Block], Block]:
        """From a block of the table to what `_predicted` takes."""
        if self.within is not None:
            columns = fit.problem.statistics.features, fit.problem.statistics.mean
            return functools.partial(_projected, *columns, fit.weights_with_slopes())
        ((weights, slopes, _),) = on_features([fit], patterns=False)
        columns = fit.problem.projection.kept, fit.problem.projection.mean
        return functools.partial(_projected, *columns, np.hstack([weights, slopes]))


def worth(fit: Fit, rows: Block | None = None) -> float:
    """How many independent rows these are worth, or else all those that have a y."""
    labelled, problem = labelled_statistics(fit.scores), fit.problem
    share = 1.0 if rows is None else float(rows.w.sum()) / labelled.weight
    return max(2.0, share * labelled.n * problem.n / problem.statistics.n)


def worth_by_errors(fit: Fit, rows: Block, errors: Array) -> float:
    """As `worth`, but no more than the persistence of these held-out errors allows."""
    blocks = fit.problem.blocks.spaced()
    errors = standard_columns(some_columns(errors, WATCHED_RESPONSES))
    if not (blocks.ordered and errors.size):
        return worth(fit, rows)
    inflation = inflation_of(blocks, rows.row, errors, errors).mean()
    return max(2.0, min(worth(fit, rows), len(rows) / float(inflation)))


def _splits(fit: Fit, table: Table) -> folds.Splits | None:
    """Folds that do not depend on the order of rows that are independent. None if too few."""
    problem, blocks = fit.problem, fit.problem.blocks.spaced()
    try:
        if blocks.ordered or labelled_statistics(fit.scores).n_samples > DRAWN_ROWS:
            count = min(FOLDS, int(np.prod(blocks.shape))) if blocks.ordered else FOLDS
            by_class = bool(problem.response.n_classes)
            return folds.of_count(count, table, blocks, seed=problem.seed, by_class=by_class)
        statistics, plain = labelled_statistics(problem), problem.projection
        variance = statistics.covariance.diagonal()
        unit = np.ones(len(variance))
        if plain.principal is None:
            unit = (plain.scale > 0) / np.sqrt(np.where(variance > 0, variance, np.inf))
        measure = functools.partial(_radius, statistics.features, statistics.mean, unit)
        source = table if plain.principal is None else required(problem.table)
        rows = source.with_unlabelled(False).in_memory(measure)
        cells = blocks.cell(rows.row)[np.lexsort([rows.x[:, 0], *rows.y.T[::-1]])]
        cells = cells[np.sort(np.unique(cells, return_index=True)[1])]
        return folds.dealt(min(FOLDS, len(cells)), cells, blocks)
    except InputError:
        return None


def _thinned(share: float, row: Array) -> Array:
    return np.asarray(uniform(row, -1) < share)


def _radius(features: Array, mean: Array, unit: Array, block: Block) -> Block:
    scaled = (block.x.take(features, axis=1) - mean) * unit
    return replace(block, x=np.einsum("ij,ij->i", scaled, scaled)[:, None])


def _projected(features: Array, mean: Array, weights: Array, block: Block) -> Block:
    return replace(block, x=(block.x.take(features, axis=1) - mean) @ weights)


def _predicted(fit: Fit, rows: Block) -> Predicted:
    """From rows whose x is the columns times the fit's weights, and then any slopes of its own."""
    predictor, classes = fit.predictor, fit.problem.response.n_classes
    assert predictor is not None
    rows, count = rows.labelled(), fit.weights.shape[1]
    linear, direct = rows.x[:, :count], rows.x[:, count:]
    scores = run(fit.embedding, linear)
    inputs = with_given(scores, rows.given)
    if classes:
        values = run(logits_of(predictor.chain, classes), inputs)
    else:
        values = predictor.of(inputs, direct if fit.link == "linear" else direct[:, :0])
    spread = np.ones((len(rows), 1)) if predictor.spread is None else run(predictor.spread, inputs)
    return Predicted(rows=replace(rows, x=scores), values=values, spread=spread)
