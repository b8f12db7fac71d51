"""Residual views: is there a direction of x, beyond the scores, on which y still depends?

y is smoothed on the scores. Half of the rows are searched for the direction in which the residuals
change most. The other half are plotted against it, so that the search makes no pattern of noise.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from sdrx.errors import InputError, check_choice
from sdrx.numerics import Array
from sdrx.numerics.linalg import eigen, leading_signs
from sdrx.numerics.smoothing import smooth
from sdrx.numerics.stages import run
from sdrx.parameters import Parameters
from sdrx.plot import canvas
from sdrx.plot.points import SKETCH, Points
from sdrx.plot.scatter import Scatter

VIEWS = ("fitted", "mean", "spread")
_FEWEST_ROWS = 12


@dataclass(frozen=True, kw_only=True)
class _OffTheScores:
    """What is left of the features once the scores are regressed out."""

    features: Array
    #: The same, whitened on the rows that are searched: the first half.
    white: Array

    @classmethod
    def of(cls, features: Array, scores: Array) -> _OffTheScores:
        spread = scores.std(axis=0)
        known = np.column_stack([np.ones(len(scores)), scores / np.where(spread > 0, spread, 1)])
        rest = features - known @ np.linalg.lstsq(known, features)[0]
        half = len(rest) // 2
        centred = rest - rest[:half].mean(axis=0)
        values, vectors = eigen(centred[:half].T @ centred[:half] / half)
        count = min(int((values > 1e-10 * features.var(axis=0).sum()).sum()), max(1, half // 4))
        return cls(features=rest, white=centred @ (vectors[:, :count] / np.sqrt(values[:count])))

    def search(self, target: Array) -> tuple[float, Array]:
        """The strength and the scores of the direction with the most slope and curvature."""
        half = len(target) // 2
        z, ranks = self.white[:half], pd.Series(target[:half]).rank().to_numpy()
        # Ranks, so that a few wild residuals do not choose the direction.
        t = (ranks - ranks.mean()) / (half * (ranks.std() or 1))
        slope, curvature = t @ z, (z.T * t) @ z
        values, vectors = eigen(np.outer(slope, slope) + curvature @ curvature / 2)
        found = self.white @ vectors[:, 0]
        return float(values[0]), found * leading_signs((found @ self.features)[:, None])


def draw(
    model: Parameters,
    points: Points,
    components: Sequence[int],
    view: str | None,
    ax: Any,
    style: Mapping[str, Any],
) -> Any:
    """A row of views for each response, or one row for classes."""
    if view is not None:
        check_choice("view", view, VIEWS)
    if len(points) < _FEWEST_ROWS:
        raise InputError(f"Residual views need {_FEWEST_ROWS} samples, not {len(points)}.")
    scatter = Scatter(points=points, style=style)
    scores, names = points.scores[:, np.array(components) - 1], scatter.names
    y = points.y[:, : len(names)]
    views = list(VIEWS if scatter.levels is None else VIEWS[:2])
    if view is not None or canvas.is_single(ax):
        views = [view or "mean"]
    if scatter.levels is not None:
        if view == "spread":
            raise InputError('Classes have no spread apart from their mean. Use view="mean".')
        present, counts = np.unique(y, return_counts=True)
        common = np.sort(present[np.argsort(-counts, kind="stable")[:30]]).astype(int)
        y = (y == common[-1:] if len(present) == 2 else y == common).astype(np.float64)
        names = [f"({names[0]} = {level})" for level in scatter.levels[common[-y.shape[1] :]]]
    axes = canvas.panels(ax, len(scatter.names), len(views), (4.2, 3.5), "choose a view=")
    fitted = run(smooth(scores, y), scores)
    residuals, rest = y - fitted, _OffTheScores.of(points.features, scores)
    # An exact fit leaves only rounding, which has patterns of its own.
    residuals[:, residuals.std(axis=0) < 1e-10 * y.std(axis=0)] = 0
    shown, floor = list(range(len(names))), np.zeros_like(y)
    if scatter.levels is not None:
        # A group with no member of a rare class is less certain than its own variance says.
        floor = np.maximum(fitted * (1 - fitted), 0)
        searchable = rest.white.shape[1] > 0
        shown = [max(shown, key=lambda j: rest.search(residuals[:, j])[0] if searchable else 0)]
    for row, j in zip(axes, shown, strict=True):
        for panel, which in zip(row, views, strict=True):
            if which == "fitted":
                _panel(scatter, panel, fitted[:, j], residuals[:, j], 0, floor[:, j])
                canvas.label(panel, f"fitted {names[j]}", "residual", "Residuals")
            elif which == "mean":
                _missing(model, scatter, panel, rest, residuals[:, j], 0, floor[:, j])
                canvas.label(panel, y=f"residual of {names[j]}", title="Missing from the mean?")
            else:
                size = _relative_size(scores, residuals[:, j])
                _missing(model, scatter, panel, rest, size, size.mean(), floor[:, j])
                what = f"relative root |residual| of {names[j]}"
                canvas.label(panel, y=what, title="Missing from the spread?")
    scatter.annotate(axes.flat[0])
    return canvas.handed_back(axes)


def _relative_size(scores: Array, residuals: Array) -> Array:
    """The root of each residual's size, over what the scores lead one to expect of it."""
    root = np.sqrt(np.abs(residuals))[:, None]
    expected = np.maximum(run(smooth(scores, root), scores), 0.2 * root.mean() or 1)
    return np.asarray((root / expected)[:, 0])


def _missing(
    model: Parameters,
    scatter: Scatter,
    ax: Any,
    rest: _OffTheScores,
    values: Array,
    level: float,
    floor: Array,
) -> None:
    """Values against the likeliest missing direction, on the rows that did not choose it."""
    if not rest.white.shape[1]:
        note = "The scores span all of x,\nso no direction is missing."
        ax.text(0.5, 0.5, note, ha="center", va="center", transform=ax.transAxes)
        ax.set(xticks=[], yticks=[])
        return
    half, (_, direction) = len(values) // 2, rest.search(values)
    _panel(scatter, ax, direction[half:], values[half:], level, floor[half:])
    name = "candidate direction"
    if len(model.kept) <= SKETCH:
        closest = int((direction @ rest.features).argmax())
        name += f", nearest to {canvas.shorten(model.x.name_of(model.kept[closest]))}"
    canvas.label(ax, name)


def _panel(
    scatter: Scatter, ax: Any, across: Array, values: Array, level: float, floor: Array
) -> None:
    """Points, the level that they should keep, and means of groups with two standard errors.

    `floor` is the least variance to assume for each value.
    """
    scatter.dots(ax, across, values)
    ax.axhline(level, color="0.25", linewidth=0.9)
    count = int(np.clip(len(values) // 25, 2, 10))
    groups = np.array_split(np.argsort(across, kind="stable"), count)
    ax.errorbar(
        [across[rows].mean() for rows in groups],
        [values[rows].mean() for rows in groups],
        [
            2 * np.sqrt(max(values[rows].var(ddof=1), floor[rows].mean()) / len(rows))
            for rows in groups
        ],
        color=canvas.ACCENT,
        marker="o",
        markersize=3.5,
        linewidth=1.4,
    )
