"""The measures of held-out skill: for each fold, for all together, and how sure that is."""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from sdrx.data.rows import Block
from sdrx.errors import InputError, check_choice
from sdrx.numerics import Array

#: By the positions of a method and a count: each fold's rows, with the predictions as their x.
Kept: TypeAlias = dict[tuple[int, int], list[Block]]

# With fewer rows than this, R^2 about a fold's own mean has no finite variance.
_FEWEST_ROWS = 6
# The standard error leaves out each of at most so many runs of folds in turn.
_RUNS = 20


@dataclass(frozen=True, kw_only=True, eq=False)
class Observed:
    """For each of some sets of rows: their number and weight, and the sums of y and its square."""

    rows: Array
    #: These are (sets, 1), (sets, responses) and (sets, responses).
    weight: Array
    sums: Array
    squares: Array

    @property
    def spread(self) -> Array:
        return _about_mean(self.weight, self.sums, self.squares)

    def combined(self, sets: Array) -> Observed:
        """For the unions of the present sets that the rows of a mask pick."""
        return Observed(
            rows=sets @ self.rows,
            weight=sets @ self.weight,
            sums=sets @ self.sums,
            squares=sets @ self.squares,
        )


@dataclass(frozen=True, kw_only=True)
class Metric:
    """One measure. It comes from the totals of sets of rows, or else from the rows themselves."""

    name: str
    definition: str
    classes: bool = False
    better: str = "higher"
    #: Whether it leaves out responses that never change.
    relative: bool = False
    #: From the terms of `Totals`, each (..., sets, responses), to the same shape.
    from_totals: Callable[[Array, Observed], Array] | None = None
    from_rows: Callable[[Block], float] | None = None


@dataclass(frozen=True, kw_only=True, eq=False)
class Skill:
    """Arrays along the methods and the counts. The first also has the folds."""

    by_fold: Array
    pooled: Array
    #: For numbers: that of each response, along a last axis.
    by_response: Array | None
    standard_error: Array
    definition: str


def _ratio(above: Array, below: Array) -> Array:
    return np.asarray(above / np.where(below > 0, below, np.nan))


def _about_mean(weight: Array, sums: Array, squares: Array) -> Array:
    """Sums of squares about the mean. Those of a constant are 0, whatever rounding left."""
    left = squares - _ratio(sums**2, weight)
    return np.where(left > 1e-12 * squares, left, 0)


def _correlation(terms: Array, y: Observed) -> Array:
    _, sums, squares, products = terms
    spread = _about_mean(y.weight, sums, squares)
    # A prediction that never changes has no skill.
    covariance = products - _ratio(sums * y.sums, y.weight)
    return _ratio(covariance / np.sqrt(np.where(spread > 0, spread, np.inf)), np.sqrt(y.spread))


def _auc(rows: Block) -> float:
    """The chance that a row of a class gets a higher probability of it than another row does."""
    present, areas = np.unique(rows.y).astype(np.intp), []
    for number in present if len(present) > 1 else ():
        rank, member = np.unique(rows.x[:, number], return_inverse=True)[1], rows.y[:, 0] == number
        own, others = np.bincount(rank, rows.w * member), np.bincount(rank, rows.w * ~member)
        areas.append(own @ (np.cumsum(others) - others / 2) / (own.sum() * others.sum()))
    return float(np.mean(areas)) if areas else np.nan


_METRICS = {
    "r2": Metric(
        name="R2",
        definition="1 - mean squared error / the fold's variance",
        relative=True,
        from_totals=lambda terms, y: 1 - _ratio(terms[0], y.spread),
    ),
    "rmse": Metric(
        name="rmse",
        definition="the root of the mean squared error",
        better="lower",
        from_totals=lambda terms, y: np.sqrt(_ratio(terms[0], y.weight)),
    ),
    "correlation": Metric(
        name="correlation",
        definition="Pearson's correlation of the prediction with y",
        relative=True,
        from_totals=_correlation,
    ),
    "accuracy": Metric(
        name="accuracy",
        definition="the share predicted correctly",
        classes=True,
        from_totals=lambda terms, y: 1 - _ratio(terms[0], y.weight),
    ),
    "log_loss": Metric(
        name="log_loss",
        definition="minus the mean log of the probability given to the right class",
        classes=True,
        better="lower",
        from_totals=lambda terms, y: _ratio(terms[1], y.weight),
    ),
    "auc": Metric(
        name="auc",
        definition="the area under the ROC curve, averaged over each class against the rest",
        classes=True,
        from_rows=_auc,
    ),
}


def metric_for(name: str | None, *, classes: bool) -> Metric:
    """The metric of that name, or the default for the kind of y."""
    suited = [key for key, metric in _METRICS.items() if metric.classes == classes]
    name = suited[0] if name is None else name.lower() if isinstance(name, str) else name
    check_choice("metric", name, list(_METRICS))
    if name not in suited:
        raise InputError(
            f"metric={name!r} does not apply, since y holds {'classes' if classes else 'numbers'}. "
            f"Use one of {suited}"
            + ("." if classes else ", or give classes as strings or booleans.")
        )
    return _METRICS[name]


def scores_of(
    metric: Metric, observed: Observed, totals: Array, kept: Kept, weight: Array | None = None
) -> Skill:
    """From the totals of each method, count and fold. The standard error is the jackknife's.

    The mean over the responses has any `weight`.
    """
    folds = len(observed.rows)
    runs = min(folds, _RUNS)
    # All the folds, and then all but each run of them.
    sets = np.arange(folds) * runs // folds != np.arange(-1, runs)[:, None]
    together, terms = observed.combined(sets), np.moveaxis(totals, -2, 0)
    used = together.spread[0] > 0 if metric.relative else np.full(totals.shape[-1], True)
    used = used if weight is None else used & (weight > 0)
    mean = functools.partial(np.average, axis=-1, weights=None if weight is None else weight[used])
    if not used.any():
        raise InputError("y is constant on the held-out samples, so there is nothing to score.")
    definition, by_response = metric.definition, None
    if metric.from_totals is not None:
        by_fold = metric.from_totals(terms, observed)
        each_varies = observed.rows.min() >= _FEWEST_ROWS and observed.spread[:, used].all()
        if metric.name == "R2" and not each_varies:
            definition = "1 - mean squared error / the variance of all held-out samples"
            variance = together.spread[0] / together.weight[0]
            by_fold = 1 - _ratio(terms[0], observed.weight * variance)
        by_fold = mean(by_fold[..., used])
        by_set = metric.from_totals(sets @ terms, together)
        by_response = None if metric.classes else by_set[..., 0, :].copy()
        by_set = mean(by_set[..., used])
    else:
        assert metric.from_rows is not None
        by_fold, by_set = (np.full((*totals.shape[:2], n), np.nan) for n in (folds, runs + 1))
        for place, parts in kept.items():
            rows, sizes = Block.joined(parts), [len(part) for part in parts]
            by_fold[place] = [metric.from_rows(part) for part in parts]
            by_set[place] = [metric.from_rows(rows[np.repeat(mask, sizes)]) for mask in sets]
    return Skill(
        by_fold=by_fold,
        pooled=by_set[..., 0],
        by_response=by_response,
        standard_error=by_set[..., 1:].std(axis=-1) * np.sqrt(runs - 1),
        definition=definition,
    )
