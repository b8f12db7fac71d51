"""Chooses the dimension by how well each one's scores do on rows that the fit did not see."""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from sdrx import engine
from sdrx.data import folds
from sdrx.data.table import Block, Table
from sdrx.errors import InputError, MethodError, quiet
from sdrx.numerics import Array
from sdrx.numerics.linalg import orthonormal
from sdrx.numerics.smoothing import smooth
from sdrx.numerics.stages import run
from sdrx.pipeline.fit import fit_problem
from sdrx.pipeline.options import Options
from sdrx.pipeline.routes import prepare
from sdrx.pipeline.solve import on_features, solve
from sdrx.plugin import Method, Problem
from sdrx.tuning.choice import Choice, room
from sdrx.tuning.refits import Sample, at_most, settled_labels
from sdrx.tuning.relation import trend_p_value
from sdrx.tuning.sweep import Scorer, scorer
from sdrx.tuning.targets import targets_of

_MOST_ROWS = 100_000
# A further component must gain so much that chance would give it no more often than this.
_LEVEL = 0.02
# The search ends after this many components in a row that gain nothing.
_PATIENCE = 2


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


def by_cross_validation(problem: Problem, method: Method, options: Options, most: int) -> Choice:
    """Refit in each fold, and keep adding components while they clearly help."""
    from scipy.special import stdtrit

    rows = Sample.of(problem, _MOST_ROWS)
    count = 5 if len(rows) <= 2000 else 3 if len(rows) <= 20_000 else 2
    blocks, row = problem.blocks.spaced(), rows.block.row
    count = min(count, len(np.unique(blocks.cell(row))))
    splits = folds.of_count(count, rows.table, blocks, seed=options.seed)
    # Principal scores come from every row, so folds of wide data start again from the features.
    table = rows.table if problem.projection.principal is None else problem.original_rows()
    scored = np.asarray(~np.isnan(rows.block.y).any(axis=1))
    loss = _prediction_loss(rows, method) if method.traits.needs_y else _density_loss(rows)
    pick = [
        (splits.rows_in(splits.training(f)), splits.rows_in(splits.held_out(f)))
        for f in range(count)
    ]
    scores = [_fold_scores(rows, table, train, method, options, most) for train, _ in pick]

    share, selected = rows.block.w * scored / (rows.block.w @ scored), 0
    losses: list[Array] = []
    evidence = stdtrit(max(1, min(rows.units, problem.n) - 1), 1 - _LEVEL)
    for k in engine.iterations(range(most + 1), "dimension"):
        losses.append(np.zeros(len(rows)))
        for own, (train, held_out) in zip(scores, pick, strict=True):
            if (test := held_out(row) & scored).any():
                losses[k][test] = loss(own(k), train(row) & scored, test)
        gain = losses[selected] - losses[k]
        # A spare component can mend the error in the others, which is about p / n of their gain.
        mending = share @ (losses[0] - losses[selected]) * min(problem.p / len(rows), 0.02)
        if share @ gain > max(evidence * _standard_error(rows, share, gain), mending, 1e-9):
            selected = k
        if k - selected >= _PATIENCE:
            break
    columns = {
        "score": np.array([share @ each for each in losses]),
        "standard_error": np.array(
            [_standard_error(rows, share, each - losses[selected]) for each in losses]
        ),
    }
    return Choice(selected=selected, columns=columns, facts={"folds": count, **rows.facts()})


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

    @functools.cache
    def prepared() -> Problem:
        return prepare(settled_labels(rows.problem), table.weighted(train), [method], options)[0]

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
        found = table.gather(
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


def _standard_error(rows: Sample, share: Array, values: Array) -> float:
    """Of the weighted mean. Its independent units are the blocks."""
    parts = share * (values - share @ values)
    if rows.problem.blocks.kind != "rows":
        parts = np.bincount(rows.problem.blocks.numbers(rows.block.row), parts)
    return float(np.linalg.norm(parts))


def _prediction_loss(rows: Sample, method: Method) -> Callable[[Array, Array, Array], Array]:
    """The squared error of a smooth regression, for functions of y with a total variance of 1."""
    targets, weight = targets_of(rows, mean_only=method.traits.mean_only), rows.block.weight

    def loss(scores: Array, train: Array, test: Array) -> Array:
        seen = targets[train]
        chain = smooth(scores[train], seen, None if weight is None else weight[train])
        predicted = np.clip(run(chain, scores[test]), seen.min(axis=0), seen.max(axis=0))
        return np.asarray(((targets[test] - predicted) ** 2).sum(axis=1))

    return loss


def _density_loss(rows: Sample) -> Callable[[Array, Array, Array], Array]:
    """Minus the log density of x, if it is the span that the scores predict plus isotropic noise.

    Wide data is held as principal scores, but its noise has as many dimensions as it has features.
    Standardising leaves each feature another share of noise, so that is evened out first.
    """
    problem, w = rows.problem, rows.block.w
    wide = problem.projection.principal is not None and problem.projection.max_rank is None
    size = problem.n_features if wide else min(room(problem), problem.p)

    features = problem.projection.principal is None and problem.projection.rotation is None
    uneven = features and problem.standardized and problem.rank == problem.p

    def loss(scores: Array, train: Array, test: Array) -> Array:
        share = w[train] / w[train].sum()
        x = rows.working - share @ rows.working[train]
        span = orthonormal(x[train].T * share @ scores[train])
        deviation = np.ones(problem.p)
        if uneven:
            deviation, span = _factor_noise(x[train].T * share @ x[train], span)
        x /= deviation
        inside, k = x @ span, span.shape[1]
        outside = ((x - inside @ span.T) ** 2).sum(axis=1)
        floor = 1e-9 * problem.total_variance / size
        values, turn = np.linalg.eigh(inside[train].T * share @ inside[train])
        noise, values = max(share @ outside[train] / max(size - k, 1), floor), values + floor
        squares = (inside[test] @ turn) ** 2 @ (1 / values) + outside[test] / noise
        log_det = np.log(values).sum() + (size - k) * np.log(noise) + 2 * np.log(deviation).sum()
        return np.asarray((squares + log_det) / 2)

    return loss


def _factor_noise(covariance: Array, span: Array) -> tuple[Array, Array]:
    """Factor analysis from a starting span: the noise's deviations, and the span over them."""
    deviation = np.ones(len(covariance))
    for _ in range(100):
        scaled = covariance / deviation / deviation[:, None]
        span = orthonormal(scaled @ span)
        values, turn = np.linalg.eigh(span.T @ scaled @ span)
        common = (span @ turn) ** 2 @ np.maximum(values - 1, 0) * deviation**2
        old, deviation = deviation, np.sqrt(np.maximum(covariance.diagonal() - common, 1e-6))
        span = orthonormal(span * (old / deviation)[:, None])
    return deviation, span
