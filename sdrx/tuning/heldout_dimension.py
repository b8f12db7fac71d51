"""Chooses the dimension by how well each one's scores do on rows that the fit did not see."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from sdrx import engine
from sdrx.data.blocks import Blocks
from sdrx.data.filled import with_gaps
from sdrx.data.rows import Block
from sdrx.data.table import Table, required
from sdrx.engine.many import in_threads
from sdrx.errors import InputError, MethodError, quiet
from sdrx.numerics import Array
from sdrx.numerics.hashing import uniform
from sdrx.numerics.smoothing import sample_size
from sdrx.pipeline.fit import fit_problem
from sdrx.pipeline.options import Options
from sdrx.pipeline.routes import prepare
from sdrx.pipeline.solve import on_features, solve
from sdrx.plugin import Method, Problem
from sdrx.tuning.choice import Choice
from sdrx.tuning.heldout_folds import Sides, far_apart, interleaved, short_stretches
from sdrx.tuning.heldout_gains import Fold, FoldRound, Leading, helps, score_columns
from sdrx.tuning.heldout_losses import density_loss, prediction_loss
from sdrx.tuning.refits import Sample, at_most, settled_labels
from sdrx.tuning.relation import trend_p_value
from sdrx.tuning.sweep import Scorer, scorer

_MOST_ROWS = 100_000
# The search ends after this many components in a row that gain nothing.
_PATIENCE = 2
# A first round trains on so many rows, or so many for each feature, if that is under half of them.
_FIRST_ROWS, _FIRST_ROWS_A_FEATURE = 1000, 30
# Rows that depend on each other repeat much, so the last round takes only so many for each
# independent row that they are worth, if that is at least twice the first round's.
_ROWS_AN_INDEPENDENT_ROW = 2.2


def by_own_folds(problem: Problem, method: Method, options: Options, level: float) -> Choice:
    """The choice of a method that cross-validates itself, or 0 if y shows no trend in x.

    The least of many held-out errors is often below that of the mean by chance, so it cannot say.
    """
    found = solve(problem, method, replace(options, n_components="auto"))
    count, errors = found.scores.p, found.estimate.details.get("cv_error")
    score = np.full(count + 1, np.nan) if errors is None else np.append(1.0, errors[1])
    if not (method.traits.needs_y and method.theory().sees_trend):
        return Choice(selected=0 if score[count] >= 1 else count, columns={"score": score})
    p_value = trend_p_value(problem)
    facts = {"level": level, "trend_p_value": p_value}
    return Choice(selected=count * (p_value <= level), columns={"score": score}, facts=facts)


def by_cross_validation(
    problem: Problem,
    method: Method,
    options: Options,
    most: int,
    *,
    least: int = 0,
    stop_early: bool = False,
) -> Choice:
    """Refit in each fold, and keep adding components to the `least` while they clearly help.

    With `stop_early`, each number of components gets only the folds, and the training rows, that it
    takes to tell.
    """
    rows = Sample.of(problem, _MOST_ROWS)
    row = rows.block.row
    count = 5 if len(rows) <= 2000 else 3 if len(rows) <= 20_000 else 2
    count = min(count, len(np.unique(problem.blocks.cell(row))))
    table = _unlearned(rows)
    scored = np.asarray(~np.isnan(rows.block.y).any(axis=1))
    needs_y = method.traits.needs_y
    loss = prediction_loss(rows, method, quick=stop_early) if needs_y else density_loss(rows)
    searched = needs_y and not method.traits.nested
    # Only fits to the bounded sample may be in memory together.
    together = stop_early and table is rows.table and searched

    def fold(sides: Sides, share: float) -> Fold:
        picks = functools.partial(_thinned, sides.training, share, options)
        scores = _fold_scores(rows, table, picks, method, options, most)
        train, test = picks(row) & scored, sides.held_out(row) & scored

        def loss_of(leading: Leading) -> Array:
            return loss(scores(leading.fitted)[:, : leading.kept], train, test)

        def losses(wanted: Sequence[Leading]) -> list[Array]:
            if not (together and all(leading.kept for leading in wanted)):
                return [loss_of(leading) for leading in wanted]
            # The fits come first, or two threads might make the same one.
            in_threads(scores, list({leading.fitted for leading in wanted}))
            return in_threads(loss_of, wanted)

        return Fold(train=train, test=test, losses=losses)

    def rounds_of(splits: list[Sides], blocks: Blocks) -> list[FoldRound]:
        def round_on(share: float) -> FoldRound:
            each = [fold(sides, share) for sides in splits]
            tested = [own for own in each if own.test.any()]
            return FoldRound(rows, blocks, tested, share, stop_early=stop_early)

        whole = round_on(1.0)
        share = _first_share(rows, whole) if stop_early else 1.0
        if share >= 0.5:
            return [whole]
        last_share = max(2 * share, _ROWS_AN_INDEPENDENT_ROW / problem.blocks.inflation)
        return [round_on(share), round_on(min(last_share, 1.0))]

    first = further = rounds_of(far_apart(rows, count, options.seed), problem.blocks)
    if needs_y and (short := short_stretches(problem)):
        further = rounds_of(interleaved(short, count, options.seed), short)
    selected = last = least
    rounds = further if selected else first
    for last in engine.iterations(range(least + 1, most + 1), "dimension"):
        rounds = further if selected else first
        if together and selected and last == selected + 1 < most:
            # Whatever the verdict, the next number will be wanted too.
            rounds[0].judge([Leading.whole(last + 1), Leading.whole(last)], 1)
        if helps(rounds, last, over=selected, searched=searched):
            selected = last
        if last - selected >= _PATIENCE:
            break
    columns = score_columns(rounds, selected, last=last)
    return Choice(selected=selected, columns=columns, facts={"folds": count, **rows.facts()})


def _unlearned(rows: Sample) -> Table:
    """The rows before anything was learned from all of them: time steps, or principal scores."""
    projection = rows.problem.projection
    if (whole := required(projection.table)).history is not None:
        return with_gaps(whole).weighted(functools.partial(np.isin, test_elements=rows.block.row))
    return rows.table if projection.principal is None else rows.original


def _first_share(rows: Sample, whole: FoldRound) -> float:
    """The share of the training rows that is enough to find a plain direction."""
    wanted = max(_FIRST_ROWS, _FIRST_ROWS_A_FEATURE * rows.problem.n_features)
    if min(fold.train.sum() for fold in whole.folds) <= wanted:
        return 1.0
    share = wanted / min(sample_size(rows.block.w[fold.train]) for fold in whole.folds)
    # Where y is nearly always the same, a fit learns from the few rows in which it is not.
    counts = np.unique(rows.block.y[whole.scored], axis=0, return_counts=True)[1]
    return max(share, wanted / 10 / max(counts.sum() - counts.max(), 1))


def _thinned(picks: Callable[[Array], Array], share: float, options: Options, row: Array) -> Array:
    """A random share of the rows that are picked. Neither a fit nor the folds use this stream."""
    return picks(row) & (uniform(row, options.seed + 2**31) < share)


def _fold_scores(
    rows: Sample,
    table: Table,
    train: Callable[[Array], Array],
    method: Method,
    options: Options,
    most: int,
) -> Callable[[int], Array]:
    """From a number of components, to all the rows' scores by the fit to the training rows."""
    options = replace(options, link=None)
    stepped = functools.cache(functools.partial(table.learned_on, train))

    @functools.cache
    def prepared() -> Problem:
        training = stepped().weighted(train)
        return prepare(settled_labels(rows.problem), training, [method], options)[0]

    @functools.cache
    def scores(count: int) -> Array:
        try:
            with quiet():
                fit = fit_problem(prepared(), method, replace(options, n_components=count), at_most)
        except MethodError:
            raise
        except InputError as error:
            raise InputError(f"A training fold cannot be fitted: {error}") from error
        ((weights, _, _),) = on_features([fit], patterns=False)
        found = stepped().gather(
            functools.partial(_scored, scorer(fit, weights, {(0, 0): fit.embedding}))
        )
        assert found is not None
        return np.asarray(found.x[np.searchsorted(found.row, rows.block.row)])

    def leading(count: int) -> Array:
        if not count:
            return np.empty((len(rows), 0))
        return scores(most if method.traits.nested else count)[:, :count]

    return leading


def _scored(scores: Scorer, block: Block) -> Block:
    return replace(block, x=scores(block.x)[0, 0])
