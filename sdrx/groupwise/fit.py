"""Fits methods once for each group of `by=`."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from sdrx import engine
from sdrx.data.dispatch import dispatch
from sdrx.data.groups import only_rows, predictors_in
from sdrx.data.parts import Parts
from sdrx.data.sheets import Finished, GroupSheet
from sdrx.engine import many
from sdrx.errors import quiet
from sdrx.groupwise.arrays import Cells, cells_of
from sdrx.groupwise.together import fit_together
from sdrx.groupwise.wide import SharedScores
from sdrx.model import Model, parameters_of
from sdrx.model.bundles import Bundle
from sdrx.model.grouped import GroupedModel
from sdrx.model.grouped_store import StoreBuilder
from sdrx.numerics import Array
from sdrx.numerics.stacks import picked
from sdrx.parameters import Parameters
from sdrx.pipeline.arguments import Methods, parse
from sdrx.pipeline.grouped import attempt, portable_methods, split_up
from sdrx.pipeline.options import Options
from sdrx.plugin import Method

# The options that a stack follows, each with a test of its value. With any other, each group is
# fitted alone.
_STACKED: dict[str, Callable[[Any], bool]] = {
    **dict.fromkeys(("dim", "align", "standardize", "seed", "progress"), lambda value: True),
    "n_components": lambda value: True,
    "blocks": lambda value: isinstance(value, bool),
    "link": lambda value: bool(value == "linear"),
    "missing": lambda value: value in ("raise", "drop_samples", "drop_features"),
}
# A stack holds about so many numbers. More would save little, and leave a core idle at the end.
_STACK_VALUES = 5 * 2**20
# The principal scores of a smaller x take less time than the rest of a fit.
_SHARED_BYTES = 2**20


def fit_groups(
    fit_many: Callable[..., Any],
    x: Any,
    y: Any,
    *,
    methods: Methods,
    by: Any,
    options: dict[str, Any],
) -> dict[str, Any]:
    """For each method, the model that holds what `fit_many` gives for each group alone."""
    chosen, shared = portable_methods(methods, options)
    groups, parts = split_up(x, y, by=by, options=shared)
    builders = {label: StoreBuilder(groups.grid.size) for label in chosen}

    def take(numbers: Array, outcomes: Mapping[str, Bundle | str]) -> None:
        for label, outcome in outcomes.items():
            builders[label].add(numbers, outcome)

    wanted, absent = parts.lacking()
    for why, numbers in absent.items():
        take(numbers, dict.fromkeys(chosen, why))
    fitter = _Fitter(
        fit_many=fit_many,
        methods=chosen,
        options=parse(chosen, shared)[1],
        every_row=parts.every_row,
        scores=SharedScores() if _shares_large_x(parts) else None,
    )
    together = fitter.together if fitter.can_stack(shared) else None
    with engine.reporting("by", options.get("progress")):
        dispatch(
            parts, wanted=wanted, alone=fitter.alone, take=take, together=together, portable=True
        )
    return {label: GroupedModel(groups, own.finished()) for label, own in builders.items()}


@dataclass(frozen=True, kw_only=True)
class _Fitter:
    """Gives the outcomes of groups by the label of their method: a bundle, or why there is none."""

    fit_many: Callable[..., dict[str, Model]]
    methods: Mapping[str, Method]
    options: Options
    #: Whether a group along the samples has every row, and must learn only from its own.
    every_row: bool
    scores: SharedScores | None

    def can_stack(self, keywords: Mapping[str, Any]) -> bool:
        given = {k: v for k, v in keywords.items() if v is not None and v is not False}
        chooses = self.options.n_components == "auto"
        return all(name in _STACKED and _STACKED[name](v) for name, v in given.items()) and all(
            getattr(method.fit, "stackable", False)
            and method.traits.moments
            and not method.traits.unlabelled
            and (method.traits.chooses_components or not chooses)
            for method in self.methods.values()
        )

    def alone(self, sheet: GroupSheet) -> dict[str, Bundle | str]:
        """One group's. If its models cannot be fitted together, one method spoils no other."""
        arguments = only_rows(sheet.inputs, sheet.rows) if self.every_row else sheet.inputs
        return self._each(self.methods, arguments)

    def together(self, sheet: GroupSheet) -> tuple[list[Finished], Array]:
        """Those of a sheet's groups that can be fitted as stacks, and the positions of the rest."""
        if (cells := cells_of(sheet)) is None or not self._accepts(cells):
            return [], sheet.wanted
        _, features, rows = cells.x.shape
        values = len(sheet.wanted) * (rows * (features + 1) + 12 * features**2)
        count = -(-values // _STACK_VALUES)
        stacks = np.array_split(
            sheet.wanted, min(count + count % 2 * (count > 1), len(sheet.wanted))
        )
        numbers, found, left = sheet.numbers.ravel(), list[Finished](), []
        outcomes = many.in_threads(functools.partial(self._stack, cells), stacks)
        for positions, (bundles, alone, blank) in zip(stacks, outcomes, strict=True):
            found += [(numbers[positions[own.numbers]], {label: own}) for label, own in bundles]
            left.append(np.stack([positions, blank])[:, alone])
        positions, blank = np.hstack(left)
        # Groups that are blank in the same way, as those of a mask are, fail for the same reason.
        for kind in np.unique(blank[blank > 0]):
            alike = positions[blank == kind]
            with quiet():
                outcome = self._each(self.methods, sheet.part(alike[0]))
            if all(isinstance(own, str) for own in outcome.values()):
                found.append((numbers[alike], outcome))
                positions, blank = positions[blank != kind], blank[blank != kind]
        return found, positions

    def _accepts(self, cells: Cells) -> bool:
        checks = (
            attempt(self.options.check, method=m, labels=cells.labels)
            for m in self.methods.values()
        )
        return not any(checks)

    def _stack(
        self, cells: Cells, positions: Array
    ) -> tuple[list[tuple[str, Bundle]], Array, Array]:
        """The bundles, a mask of the groups that are left, and a code for how each is blank."""
        x, y = picked(cells.x, positions), picked(cells.y, positions)
        blank = np.zeros(len(y), np.intp)
        for own in x, y:
            blank *= 4
            blank += _blankness(own)
        if not len(some := np.flatnonzero(blank == 0)):
            return [], blank > 0, blank
        found, left = fit_together(
            picked(x, some), picked(y, some), cells.labels, self.methods, self.options
        )
        alone = blank > 0
        alone[some] = left
        return [(k, replace(own, numbers=some[own.numbers])) for k, own in found], alone, blank

    def _each(self, methods: Mapping[str, Method], arguments: Any) -> dict[str, Bundle | str]:
        found = attempt(self._fitted, methods=methods, arguments=arguments)
        if not isinstance(found, str):
            return {label: Bundle.of(model) for label, model in found.items()}
        if len(methods) == 1:
            return dict.fromkeys(methods, found)
        return {k: self._each({k: method}, arguments)[k] for k, method in methods.items()}

    def _fitted(self, methods: Mapping[str, Method], arguments: Any) -> dict[str, Parameters]:
        if self.scores and (shared := self.scores.fit(methods, self.options, arguments)):
            return shared
        found = self.fit_many(methods=methods, **arguments)
        return {label: parameters_of(model) for label, model in found.items()}


def _shares_large_x(parts: Parts) -> bool:
    """Whether only y differs between the groups, and x is fitted as it is and worth sharing."""
    inputs = {role: value for role, value in parts.inputs.items() if value is not False}
    size = sum(getattr(value, "nbytes", 0) for value in predictors_in(inputs).values())
    plain = not {"steps", "y_steps", "given", "select"} & inputs.keys()
    plain = plain and inputs.get("missing") != "fill"
    return list(parts.split) == ["y"] and not parts.members and plain and size >= _SHARED_BYTES


def _blankness(values: Array) -> Array:
    """For each group: 1 if all its values are missing, 2 if all are 0, and otherwise 0."""
    found = np.zeros(len(values), np.intp)
    for code, test in enumerate((np.isnan, np.logical_not), 1) if values.size else ():
        some = np.flatnonzero(test(values[:, 0, 0]))
        found[some] += code * test(values[some]).all(axis=(1, 2))
    return found
