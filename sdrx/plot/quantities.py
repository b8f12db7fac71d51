"""The results of a model that have a value for each feature, ready to be drawn."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from sdrx.errors import InputError
from sdrx.numerics import Array
from sdrx.parameters import Parameters, caption, response_names
from sdrx.plot.scatter import MOST_RESPONSES


@dataclass(frozen=True, kw_only=True)
class Quantity:
    """A row for each kept feature, and a column for each of some components or responses."""

    name: str
    values: Array
    #: The columns' labels, and what they label.
    labels: Sequence[Any]
    series: str = ""
    #: What takes each row to that of a standardised feature, or None if there is no such form.
    scale: Array | None = None
    #: The words before and after a feature's units, in its own.
    units: tuple[str, str] = ("", "")
    #: The value that features are compared with.
    reference: float = 0.0

    def caption(self, units: str | None, standardized: bool) -> str:
        """What the numbers are, for features with these units."""
        if self.scale is None and not any(self.units):
            return self.name
        if standardized and self.scale is not None:
            return f"standardised {self.name}"
        before, after = self.units
        return caption(self.name, {"units": units and f"{before} {units} {after}".strip()})

    def standardized(self) -> Array:
        return self.values if self.scale is None else self.values * self.scale[:, None]


def directions(model: Parameters, components: Sequence[int]) -> Quantity:
    return Quantity(
        name="direction",
        values=model.directions[:, np.array(components) - 1],
        labels=components,
        series="component",
        scale=model.deviation,
        units=("per", ""),
    )


def patterns(model: Parameters, components: Sequence[int]) -> Quantity:
    return Quantity(
        name="pattern",
        values=model.patterns[:, np.array(components) - 1],
        labels=components,
        series="component",
        scale=model.inverse_deviation,
        units=("", "per unit score"),
    )


def on_responses(model: Parameters) -> Parameters:
    """The model with y and its patterns in the place of x and its own, to be drawn alike."""
    target, values = model.y, model.response_patterns
    if target is None or values is None:
        raise InputError(
            f"This {model.method} model has no response patterns to plot. Fit it with a numeric y."
        )
    if target.first.name is None and not target.dims:
        target = replace(target, fields=(replace(target.first, name="y"),))
    kept = np.arange(target.size) if target.kept is None else target.kept
    return replace(model, x=target, kept=kept, patterns=values)


def response_patterns(model: Parameters, components: Sequence[int]) -> Quantity:
    """For a model that is `on_responses`."""
    return replace(patterns(model, components), name="response pattern", scale=None)


def coefficients(model: Parameters) -> Quantity:
    """Those of the first few responses."""
    slopes, _ = model.linear()
    assert model.y is not None
    return Quantity(
        name="coefficient",
        values=slopes[:, :MOST_RESPONSES],
        labels=response_names(model.y, MOST_RESPONSES),
        scale=model.deviation,
        units=(f"{model.y.first.attrs.get('units', '')} per", ""),
    )


def vip(model: Parameters) -> Quantity:
    if "vip" not in model.details:
        raise InputError(
            f'This {model.method} model has no VIP. Fit with method="pls", or use plot.directions.'
        )
    values = np.asarray(model.details["vip"][1])[:, None]
    return Quantity(name="VIP", values=values, labels=[""], reference=1.0)
