"""Fits methods once for each group of `by=`."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping
from dataclasses import dataclass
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
_ANY_VALUE = "dim", "align", "standardize", "seed", "progress", "n_components"
_STACKED: dict[str, Callable[[Any], bool]] = {
    **dict.fromkeys(_ANY_VALUE, lambda value: True),
    "blocks": lambda value: isinstance(value, bool),
    "link": lambda value: bool(value == "linear"),
    "missing": lambda value: value in ("raise", "drop_samples", "drop_features"),
}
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
        followed = all(name in _STACKED and _STACKED[name](v) for name, v in given.items())
        return followed and all(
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
        numbers, found = sheet.numbers.ravel(), list[Finished]()
        blankness = cells.blankness(sheet.wanted)
        left = [sheet.wanted[:0]]
        # Groups that are blank in the same way, as those of a mask are, fail for the same reason.
        for kind in np.unique(blankness[blankness > 0]):
            alike = sheet.wanted[blankness == kind]
            with quiet():
                outcome = self._each(self.methods, sheet.part(alike[0]))
            if all(isinstance(own, str) for own in outcome.values()):
                found.append((numbers[alike], outcome))
            else:
                left.append(alike)
        stacks = cells.stacks(sheet.wanted[blankness == 0])
        outcomes = many.in_threads(functools.partial(self._stack, cells), stacks)
        for positions, (bundles, alone) in zip(stacks, outcomes, strict=True):
            found += [(numbers[positions[own.numbers]], {label: own}) for label, own in bundles]
            left.append(positions[alone])
        return found, np.sort(np.concatenate(left))

    def _accepts(self, cells: Cells) -> bool:
        checks = (
            attempt(self.options.check, method=m, labels=cells.labels)
            for m in self.methods.values()
        )
        return not any(checks)

    def _stack(self, cells: Cells, positions: Array) -> tuple[list[tuple[str, Bundle]], Array]:
        x, y = [picked(own, positions) for own in cells.x], picked(cells.y, positions)
        return fit_together(x, y, cells.labels, self.methods, self.options)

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
    prepared = {"steps", "y_steps", "given", "select"} & inputs.keys()
    as_it_is = not prepared and inputs.get("missing") != "fill"
    return list(parts.split) == ["y"] and not parts.members and as_it_is and size >= _SHARED_BYTES
