"""How the scores change along each feature that a model bends."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from sdrx.errors import InputError, unknown
from sdrx.numerics import Array
from sdrx.numerics.stages import Affine, Curves, run
from sdrx.parameters import Parameters, caption
from sdrx.plot import canvas

_SHOWN, _ACROSS, _POINTS = 12, 4, 100


@dataclass(frozen=True, kw_only=True)
class _Bend:
    """One feature's curves, with the other features at their means."""

    name: str
    units: str | None
    #: In the feature's units: values spread like those of the training rows, and where to draw.
    knots: Array
    grid: Array
    #: (grid, components)
    scores: Array

    def strength(self, columns: Array) -> float:
        return float(self.scores[np.searchsorted(self.grid, self.knots)][:, columns].var(0).sum())


def draw(
    model: Parameters,
    components: list[int],
    features: str | Sequence[str] | None,
    ax: Any,
    style: Mapping[str, Any],
) -> Any:
    """A panel for each feature, with a line for each component."""
    bends, columns = _bends(model), np.array(components) - 1
    if features is None:
        count = _SHOWN if ax is None else np.size(np.asarray(ax, object))
        shown = sorted(bends, key=lambda bend: -bend.strength(columns))[:count]
    else:
        by_name = {bend.name: bend for bend in bends}
        names = [str(name) for name in np.ravel(np.asarray(features, object))]
        for name in set(names) - set(by_name):
            raise unknown("bent feature", name, by_name)
        shown = [by_name[name] for name in names]
    if not shown:
        raise InputError("features must name at least one feature.")
    rows = 1 if ax is not None else math.ceil(len(shown) / _ACROSS)
    across = math.ceil(len(shown) / rows)
    axes = canvas.wrapped_panels(ax, len(shown), across, (3.0, 2.5), "name fewer features")
    colours = canvas.palette(len(components))
    for at, (panel, bend) in enumerate(zip(axes, shown, strict=True)):
        lines = [
            panel.plot(bend.grid, scores, **canvas.styled("lines.Line2D", {"color": own}, style))[0]
            for scores, own in zip(bend.scores.T[columns], colours, strict=True)
        ]
        foot = panel.get_xaxis_transform()
        panel.plot(bend.knots, np.full(len(bend.knots), 0.02), "|", c=canvas.GUIDE, transform=foot)
        score = f"score {components[0]}" if len(components) == 1 else "score"
        canvas.label(panel, caption(bend.name, {"units": bend.units}), score * (at % across == 0))
        if at and ax is None:
            panel.sharey(axes[0])
        if not at and len(components) > 1:
            canvas.legend(panel, lines, components, "component")
    axes[0].autoscale(axis="y")
    return canvas.handed_back(axes)


def _bends(model: Parameters) -> list[_Bend]:
    """The curves of each feature that the model's first stage of curves takes."""
    stages = [stage for stage in model.embedding if not isinstance(stage, Affine)]
    if not (stages and isinstance(curves := stages[0], Curves) and len(curves.source)):
        raise InputError(
            f"This {model.method} model bends no feature. Use plot.patterns(), or fit it with "
            "steps=[sdrx.steps.Splines()]."
        )
    # Each column that the stage takes is a multiple of one centred feature, plus an offset.
    before = model.embedding[: [stage is curves for stage in model.embedding].index(True)]
    offsets = run(before, np.zeros((1, model.weights.shape[1])))[0]
    slopes, bends = run(before, model.weights) - offsets, []
    for column in np.unique(curves.source):
        at = int(np.abs(slopes[:, column]).argmax())
        as_taken = curves.knots[curves.source == column].ravel()
        knots = (as_taken - offsets[column]) / slopes[at, column]
        grid = np.union1d(knots, np.linspace(knots.min(), knots.max(), _POINTS))
        feature, mean = int(model.kept[at]), model.mean[at]
        bends.append(
            _Bend(
                name=model.x.name_of(feature),
                units=model.x.locate(feature)[0].attrs.get("units"),
                knots=knots + mean,
                grid=grid + mean,
                scores=run(model.embedding, np.outer(grid, model.weights[at])),
            )
        )
    return bends
