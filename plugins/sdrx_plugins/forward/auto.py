"""The default method, which chooses a model by its error on held-out blocks."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from sdrx.plugin import (
    Array,
    Block,
    Estimate,
    FeaturePool,
    InputError,
    Method,
    Need,
    Problem,
    Response,
    Responses,
    Trial,
    check_choice,
    iterations,
)
from sdrx_plugins.forward.auto_candidates import (
    MOST_COMPONENTS,
    NAMES,
    WITH_DIRECTIONS,
    Candidate,
    candidates,
    is_sparse,
    kind_of,
    one_number,
)
from sdrx_plugins.forward.auto_chosen import (
    TRAITS,
    Chosen,
    estimate_of,
    in_order,
    on_features,
    selection,
)
from sdrx_plugins.forward.auto_logistic import at_true_rates
from sdrx_plugins.forward.auto_losses import LogLosses, SquaredErrors
from sdrx_plugins.forward.auto_race import FEW_ROWS, Race
from sdrx_plugins.forward.auto_report import report
from sdrx_plugins.forward.auto_ridge import FITTED_ROWS, Ridge

# With so many independent rows, two thirds of them rank the candidates as four fifths would.
_FOLDS, _FEWER_FOLDS, _MANY_ROWS = 5, 3, 1500
# The rows that the candidates are compared on. So many held-out rows then settle it.
_ROWS, _ENOUGH = 6000, 1900
# The winner then meets the rules on so many times the rows.
_FINAL = 5
# One lucky row can save this much log loss in all.
_LUCK = 3.0
# Mean squares this small are rounding.
_ROUNDING = 1e-6


@dataclass(frozen=True, kw_only=True)
class Auto(Method):
    """The simplest of several models that predicts held-out samples about as well as any.

    They run from a linear model of a few features, through `pls` and `mave`, to a smooth surface
    over curves of the features, a sum of rules, and the blend of the last two.

    Parameters
    ----------
    among
        The candidates to consider, by default all: "linear", "pls", "mave", "curves", "surface",
        "rules" and "blend". All but "pls" and the last two have a twin on the selected features, as
        "sparse linear".
    """

    name = "auto"
    traits = replace(TRAITS, chooses_components=True)

    among: Sequence[str] | None = None

    def __post_init__(self) -> None:
        if self.among is not None:
            listed = isinstance(self.among, list | tuple) and len(self.among) > 0
            object.__setattr__(self, "among", tuple(self.among) if listed else (self.among,))
            for name in self.among:
                check_choice("among", name, NAMES)

    def needs(self, response: Response) -> Sequence[Need[Any]]:
        return [Responses()]

    def max_components(self, problem: Problem) -> int:
        if one_number(problem):
            return min(problem.rank, MOST_COMPONENTS)
        return max(problem.rank, Ridge().max_components(problem))

    def with_directions(self) -> Auto | None:
        """The choice among only those candidates whose scores are linear in x."""
        names = [name for name in self.among or NAMES if name in WITH_DIRECTIONS]
        return replace(self, among=names) if names else None

    def fit(self, problem: Problem) -> Estimate:
        names, features, pool = self.among or NAMES, np.arange(0), None
        size = max(FeaturePool.size(problem), _ROWS)
        has_final = bool(candidates(problem, {"rules"} & set(names), 0))
        has_final = has_final and problem.n_rows > 1.5 * _ROWS
        # One read draws the rows for the selection, the race and the start of the last fit.
        sample = problem.sample(max(size, FITTED_ROWS, has_final * _FINAL * _ROWS), by_class=True)
        sparse = [name for name in names if is_sparse(name)]
        if sparse:
            pool = FeaturePool.of(problem, sample[:size])
            features = selection(pool)
            # Leaving out a few features gains too little to try every model twice.
            if len(sparse) < len(names) and 2 * len(features) > problem.n_features:
                features = features[:0]
        rivals = candidates(problem, names, len(features))
        if not rivals and not len(features):
            # With nothing selected, the twins on all the features stand in.
            rivals = candidates(problem, [kind_of(name) for name in names], 0)
        if not rivals:
            raise InputError(
                f"None of {list(names)} suits {problem.n_features} features, {problem.n_rows} "
                "samples and this y. Leave out among=."
            )

        def fit(candidate: Candidate) -> Trial:
            if pool is not None and candidate.sparse:
                return on_features(candidate, pool, features)
            return candidate.fit(problem)

        race = _race(problem, rivals, in_order(sample[:_ROWS]), pool) if len(rivals) > 1 else None
        final = None
        if race and has_final and len(finalists := _finalists(rivals, race.choice)) > 1:
            final = _race(problem, finalists, in_order(sample[: _FINAL * _ROWS]), pool)
        last = final or race
        choice, trial = _first_that_fits(problem, [last.choice] if last else rivals, fit)
        used = features if choice.sparse else None
        notes, details = report(problem, choice, used, race, final)
        held = replace(choice, count=trial.n_components)
        return replace(
            estimate_of(problem, trial, used),
            notes=notes,
            details=details,
            settled=Chosen(candidate=held, screened_from=problem.n_features),
            settled_on=pool.features if pool is not None and choice.sparse else features[:0],
        )


def _finalists(rivals: list[Candidate], winner: Candidate) -> list[Candidate]:
    """The winner, and the rules, which gain most from more rows. A blend needs no further fit."""
    names = {"rules", "blend"} if winner.name in ("surface", "blend") else {"rules"}
    return [rival for rival in rivals if rival == winner or rival.name in names]


def _race(
    problem: Problem, rivals: list[Candidate], rows: Block, pool: FeaturePool | None
) -> Race[Candidate] | None:
    """The rivals' held-out losses, or None if the rows are too few to hold any out."""
    inflation = max(1.0, len(rows) / problem.n)
    splits = problem.splits(rows, _FOLDS if problem.n < _MANY_ROWS else _FEWER_FOLDS)
    held_out = np.cumsum([test.sum() for _, test in splits])
    splits = splits[: np.searchsorted(held_out, _ENOUGH * inflation) + 1]
    planned = sum(test.sum() for _, test in splits)
    race = Race(running=rivals, inflation=inflation, planned=planned, negligible=_ROUNDING)
    luck = _LUCK / problem.usual_n
    if classes := problem.response.n_classes:
        # With more classes, a needless liberty is taken in more logits, and so it pays less often.
        race.handicaps = {rival: luck * rival.liberties / (classes - 1) for rival in rivals}
    else:
        # A log likelihood is n / 2 times the log of a mean square.
        race.chance = 2 * luck
    judge = LogLosses(problem) if classes else SquaredErrors(problem)
    selected, counted, seen = None, at_true_rates(problem, rows), np.zeros(len(rows), bool)
    for train, test in iterations(splits, "fold"):
        sparse = [rival.sparse for rival in race.running]
        # Once only sparse rivals are left, a selection that saw these rows favours none of them.
        if pool is not None and any(sparse) and (selected is None or not all(sparse)):
            selected = pool.with_features(rows, selection(pool.only(rows[train])))
        of_all, of_selected = (problem.untied(own, train) for own in (rows, selected or rows))
        if losses := _fold(judge, race, of_all, of_selected, train, test, counted.w[test]):
            race.add_fold(losses, counted.w[test])
            seen |= test
            race.no_skill = judge.no_skill(counted[seen])
        if losses and len(race.weight) >= FEW_ROWS:
            race.running = [own for own in race.running if not _outdone(own, losses, race.weight)]
        if len(race.running) == 1:
            break
    return race if race.losses else None


def _fold(
    judge: LogLosses | SquaredErrors,
    race: Race[Candidate],
    rows: Block,
    selected: Block,
    train: Array,
    test: Array,
    weight: Array,
) -> dict[Candidate, Array]:
    """The losses of each rival that can be fitted.

    `selected` is the rows with those features, and `weight` what each held-out row counts for.
    """
    problem, losses = judge.problem, dict[Candidate, Array]()
    trials: dict[Candidate, Trial] = {}
    for rival in race.running:
        # The first fold adds components until one does not help.
        fewer = [other for other in losses if other.name == rival.name]
        if not race.losses and fewer and _outdone(fewer[-1], losses, weight):
            continue
        # If this fold selected nothing, a sparse rival is its twin, and one fit serves both.
        model = rival if selected.x.size else rival.on_all_features()
        own = selected if model.sparse else rows
        with contextlib.suppress(InputError):
            for part in model.parts:
                if part not in trials:
                    trials[part] = part.or_linear(problem, own.x.shape[1]).fit(problem, own[train])
            fits = [trials[part] for part in model.parts]
            held_out = replace(own[test], weight=weight)
            losses[rival] = judge.with_fold(rival, fits, own[train], held_out)
    return losses


def _outdone(rival: Candidate, losses: dict[Candidate, Array], weight: Array) -> bool:
    """Whether the same model with fewer components has done as well. Those come first."""
    before = itertools.takewhile(lambda other: other != rival, losses)
    gains = (weight @ (losses[own] - losses[rival]) for own in before if own.name == rival.name)
    return any(gain <= 0 for gain in gains)


def _first_that_fits(
    problem: Problem, rivals: list[Candidate], fit: Callable[[Candidate], Trial]
) -> tuple[Candidate, Trial]:
    """The simplest rival that gives the components asked for, and its fit."""
    for rival in rivals[:-1]:
        with contextlib.suppress(InputError):
            if (trial := fit(rival)).n_components == problem.n_components or problem.auto:
                return rival, trial
    return rivals[-1], fit(rivals[-1])
