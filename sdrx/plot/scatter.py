"""Sufficient summary plots, and plots of the scores alone."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from sdrx.errors import InputError
from sdrx.numerics import Array
from sdrx.numerics.hashing import uniform
from sdrx.numerics.smoothing import smooth
from sdrx.numerics.stages import run
from sdrx.parameters import caption, response_names
from sdrx.plot import canvas
from sdrx.plot.points import FEW_HUES, Hue, Points

#: The most responses that get panels, and the most classes that a legend names.
MOST_RESPONSES, _NAMED_CLASSES = 6, 30
_FEWER = "choose fewer components= or responses"


@dataclass(frozen=True, kw_only=True)
class Scatter:
    """Draws panels of the sampled points. Components are numbered from 1."""

    points: Points
    style: Mapping[str, Any]
    #: Whether plots of y have a smooth curve.
    curve: bool = False

    @property
    def levels(self) -> Array | None:
        return None if self.points.target is None else self.points.target.levels

    @property
    def names(self) -> list[str]:
        target = self.points.target
        return [] if target is None else response_names(target, MOST_RESPONSES)

    def hue(self, response: int = 0) -> Hue | None:
        """What colours the points: the user's choice, or else y."""
        if self.points.hue is not None or self.points.target is None:
            return self.points.hue
        return Hue(name=self.names[response], values=self.points.y[:, response], levels=self.levels)

    def score(self, component: int) -> Array:
        return self.points.scores[:, component - 1]

    def draw(self, components: Sequence[int], ax: Any) -> Any:
        """The layout that suits the number of components and the kind of y."""
        count, responses = len(components), max(1, len(self.names))
        if canvas.is_single(ax) and getattr(np.ravel(ax)[0], "name", "") == "3d":
            axes = canvas.panels(ax, 1, responses, way=_FEWER)
            self.solid(axes.item(), components)
        elif count <= 2:
            rows = 2 if responses in (4, 6) else 1
            size = (5.6, 4.2) if responses == 1 else (4.2, 3.4)
            axes = canvas.panels(ax, rows, responses // rows, size, _FEWER)
            for response, panel in enumerate(axes.flat):
                if count == 1:
                    self.marginal(panel, components[0], response)
                else:
                    first, second = components
                    self.key(self.pair(panel, first, second, response=response), panel, response)
        elif responses > 1:
            axes = canvas.panels(ax, responses, count, (2.9, 2.4), _FEWER)
            for (response, column), panel in np.ndenumerate(axes):
                self.marginal(panel, components[column], response)
        else:
            axes = canvas.panels(ax, count, count, (2.7, 2.35), _FEWER)
            self.matrix(axes, components)
        only_marginals = count == 1 or (count > 2 and responses > 1)
        if self.points.hue is not None and only_marginals:
            self.key(axes[0, -1].collections[-1], axes[0, -1])
        self.annotate(axes.flat[0])
        return canvas.handed_back(axes)

    def annotate(self, ax: Any) -> None:
        """Say that the points are a sample, if they are."""
        if self.points.note:
            ax.set_title(self.points.note, loc="right", fontsize="small", color="0.4")

    def dots(self, ax: Any, *position: Array, **colour: Any) -> Any:
        count = len(position[0])
        inches = ax.bbox.width / ax.figure.dpi
        defaults = {
            "s": float(np.clip(110 * inches / np.sqrt(count), 3, 24)),
            "alpha": 0.85 if "c" in colour or count < 200 else 0.55 if count < 2000 else 0.35,
            "linewidths": 0,
            "rasterized": count > 2000,
        }
        if {"c", "color"} & set(self.style):
            colour = {}
        elif "norm" in self.style:
            colour = {key: value for key, value in colour.items() if key not in ("vmin", "vmax")}
        options = canvas.styled("collections.PathCollection", defaults | colour, self.style)
        return ax.scatter(*position, **options)

    def colours(self, response: int = 0) -> dict[str, Any]:
        """The arguments that colour the points. A few extreme values do not set the scale."""
        if (hue := self.hue(response)) is None:
            return {}
        y = hue.values
        if hue.levels is not None:
            count = len(hue.levels)
            cmap = canvas.matplotlib("colors").ListedColormap(canvas.palette(count))
            return {"c": y, "cmap": cmap, "vmin": -0.5, "vmax": count - 0.5}
        low, high = np.quantile(y, [0.02, 0.98])
        return {"c": y} | ({"vmin": low, "vmax": high} if low < high else {})

    def key(self, dots: Any, ax: Any, response: int = 0, within: bool = False) -> None:
        """A legend of the classes or a colour bar: beside `ax`, or within it if it is empty."""
        if dots.get_array() is None or (hue := self.hue(response)) is None:
            return
        name, levels = hue.name, hue.levels
        if levels is not None and len(levels) <= _NAMED_CLASSES:
            line = canvas.matplotlib("lines").Line2D
            colours = dots.to_rgba(np.arange(len(levels)))
            handles = [line([], [], marker="o", linestyle="", color=colour) for colour in colours]
            place: dict[str, Any] = {"loc": "upper left", "bbox_to_anchor": (1, 1)}
            place = {"loc": "center"} if within else place
            columns = -(-len(handles) // (8 if within else 15))
            canvas.legend(ax, handles, list(levels), name, ncols=columns, **place)
            return
        y = dots.get_array()
        beyond = int(y.min() < dots.norm.vmin) + 2 * int(y.max() > dots.norm.vmax)
        options: dict[str, Any] = {"extend": ("neither", "min", "max", "both")[beyond]}
        if within:
            options["cax"] = ax.inset_axes((0.3, 0.05, 0.07, 0.9))
        elif ax.name == "3d":
            options |= {"pad": 0.12, "shrink": 0.7}
        canvas.colorbar(dots, ax, name + ": class number" * (levels is not None), **options)

    def marginal(self, ax: Any, component: int, response: int = 0) -> None:
        """y against one score; a strip for each class; or, without y, a histogram."""
        score = self.score(component)
        if self.points.target is None:
            bins = int(np.clip(np.sqrt(len(score)), 5, 50))
            ax.hist(score, bins, color=self.style.get("color"), alpha=self.style.get("alpha"))
            canvas.label(ax, f"score {component}", "samples")
            return
        y = self.points.y[:, response]
        if self.levels is None:
            dots = self.dots(ax, score, y, **({} if self.points.hue is None else self.colours()))
            if self.curve:
                self.curves(ax, dots, score, y)
        else:
            jitter = 0.6 * (uniform(np.arange(len(y)), 0) - 0.5)
            self.dots(ax, score, y + jitter, **self.colours())
            canvas.name_ticks(ax.yaxis, list(self.levels), 20)
        canvas.label(ax, f"score {component}", self.names[response])

    def curves(self, ax: Any, dots: Any, score: Array, y: Array) -> None:
        """A smooth curve through all the points, or through those of each of a few hues."""
        hue = self.points.hue
        groups: list[tuple[Any, Any]] = [(slice(None), canvas.ACCENT)]
        if hue is not None and hue.levels is not None and len(hue.levels) <= FEW_HUES:
            groups = [(hue.values == i, dots.to_rgba(i)) for i in range(len(hue.levels))]
        for rows, colour in groups:
            if len(score[rows]) >= 10:
                low, high = np.quantile(score[rows], [0.005, 0.995])
                grid = np.linspace(low, high, 200)
                fitted = run(smooth(score[rows, None], y[rows, None]), grid[:, None])
                ax.plot(grid, fitted[:, 0], color=colour, linewidth=1.8)

    def pair(self, ax: Any, across: int, up: int, response: int = 0) -> Any:
        dots = self.dots(ax, self.score(across), self.score(up), **self.colours(response))
        canvas.label(ax, f"score {across}", f"score {up}")
        return dots

    def matrix(self, axes: Array, components: Sequence[int]) -> None:
        """Each score's own panel on the diagonal, the pairs below it, and the key above it."""
        for (row, column), ax in np.ndenumerate(axes):
            if row == column:
                self.marginal(ax, components[row])
            elif row > column:
                dots = self.pair(ax, components[column], components[row])
            else:
                ax.set_axis_off()
        self.key(dots, axes[0, -1], within=True)

    def solid(self, ax: Any, components: Sequence[int]) -> None:
        """On 3-D axes: y over two scores, or three scores coloured by y."""
        numbers = self.points.target is not None and self.levels is None
        if len(components) != 3 and not (len(components) == 2 and numbers):
            raise InputError("3-D axes take three components, or two and a numeric y.")
        position = [*map(self.score, components), *self.points.y.T][:3]
        names = [*(f"score {component}" for component in components), *self.names]
        dots = self.dots(ax, *position, **self.colours())
        canvas.label(ax, *names[:2])
        ax.set_zlabel(canvas.wrapped(names[2]), **canvas.PLAIN)
        if len(components) == 3 or self.points.hue is not None:
            self.key(dots, ax)


def series(points: Points, components: Sequence[int], ax: Any, style: Mapping[str, Any]) -> Any:
    """The scores along the one sample dimension: a panel each, or together on one Axes."""
    samples = points.samples
    if len(samples.dims) != 1:
        raise InputError(
            f"Lines need one sample dimension, but x has {samples.dims}. Select from the others, "
            'or pass kind="points".'
        )
    (dim,), name = samples.dims, str(samples.dims[0])
    index = samples.coords.indexes.get(dim)
    at = None if index is None else canvas.on_axis(index[points.row])
    if index is not None and at is not None:
        name = caption(dim, canvas.axis_attrs(index, samples.coords.attrs.get(dim, {})))
    at = points.row if at is None else at
    order, together = np.argsort(at, kind="stable"), canvas.is_single(ax)
    rows = 1 if together else len(components)
    axes = canvas.panels(ax, rows, 1, (7.0, 3.0 if rows == 1 else 1.8), "choose fewer components=")
    lines = []
    for i, component in enumerate(components):
        panel = axes.flat[i % rows]
        options = canvas.styled("lines.Line2D", {"linewidth": 1.1}, style)
        lines += panel.plot(at[order], points.scores[order, component - 1], **options)
        canvas.label(panel, y="score" if rows < len(components) else f"score {component}")
    for panel in axes.flat:
        panel.axhline(0, color=canvas.GUIDE, linewidth=0.8, zorder=1)
        canvas.tidy_dates(panel.xaxis, at)
    canvas.label(axes.flat[-1], x=name)
    if rows < len(components):
        canvas.legend(axes.item(), lines, components, "component")
    Scatter(points=points, style=style).annotate(axes.flat[0])
    return canvas.handed_back(axes)
