"""The plots of a model. Matplotlib is imported when the first is drawn."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

import numpy as np

from sdrx.data.blocks import time_axis
from sdrx.errors import InputError, check_choice, check_count
from sdrx.parameters import Parameters
from sdrx.plot import canvas, curves, features, influence, quantities, residuals, scatter
from sdrx.plot.points import response_for, sample_points

Components: TypeAlias = int | Sequence[int] | None
#: How many components are shown, and how many samples, unless others are asked for.
_LEADING, _POINTS = 4, 5000


@dataclass(frozen=True, kw_only=True, repr=False)
class Plots:
    """The plots of a model, as in `model.plot.summary(x, y)`.

    Each returns its matplotlib Axes, or an array of them if it has several panels. Pass your own
    as `ax`: an array with one for each panel, or a single Axes, and then the default is what fits
    on it. `components` is a number from 1 or a list of them; the default is the first four. Other
    keywords, the `style`, go to matplotlib's `scatter`, `plot`, `barh` or `pcolormesh`.

    Plots of data pair `x` and `y` by label, skip incomplete samples, and show at most `max_points`,
    drawn at random under `seed` in one pass. Lazy data is never loaded whole.
    """

    model: Parameters

    def __repr__(self) -> str:
        return f"<plots: {', '.join(name for name in vars(Plots) if name[0] != '_')}>"

    def summary(
        self,
        x: Any,
        y: Any = None,
        *,
        components: Components = None,
        hue: Any = None,
        smooth: bool = True,
        max_points: int = _POINTS,
        seed: int = 0,
        ax: Any = None,
        **style: Any,
    ) -> Any:
        """The sufficient summary plot (Cook 1998): y against the scores.

        One score gives y against it, with a curve if `smooth`; two give their plane, coloured by
        y; and more give a matrix of both. Each of the first six responses gets its own panels. On
        3-D axes, y stands over two scores or colours three.

        y may be any variable, or its name in x. The default is the one named like the model's.
        `hue` is another, with a value for each sample, that colours the points in place of y.
        """
        chosen, y = self._components(components, ax, 2), response_for(self.model, x, y)
        points = sample_points(self.model, x, y, max_points, seed, hue=hue)
        return scatter.Scatter(points=points, style=style, curve=smooth).draw(chosen, ax)

    def scores(
        self,
        x: Any,
        *,
        components: Components = None,
        kind: Literal["lines", "points"] | None = None,
        max_points: int = _POINTS,
        seed: int = 0,
        ax: Any = None,
        **style: Any,
    ) -> Any:
        """The scores alone.

        `kind` is "lines", the default for a time series, or "points" against each other. As points,
        a single score gives a histogram.
        """
        check_choice("kind", kind, (None, "lines", "points"))
        chosen = self._components(components, None)
        points = sample_points(self.model, x, None, max_points, seed)
        in_time = len(points.samples.dims) == 1 and bool(
            time_axis(points.samples, points.samples.dims)
        )
        if kind == "lines" or (kind is None and in_time):
            return scatter.series(points, chosen, ax, style)
        return scatter.Scatter(points=points, style=style).draw(
            self._components(components, ax, 2), ax
        )

    def residuals(
        self,
        x: Any,
        y: Any = None,
        *,
        components: Components = None,
        view: Literal["fitted", "mean", "spread"] | None = None,
        max_points: int = _POINTS,
        seed: int = 0,
        ax: Any = None,
        **style: Any,
    ) -> Any:
        """Views of what a smooth fit of y on the scores leaves: is a direction missing?

        The views show the residuals against the "fitted" values, and against the directions of
        the rest of x in which their "mean" and their "spread" change most. Half of the samples
        find those directions, and the other half are shown. If the `components` (by default, all)
        suffice, the group means stay within about their error bars of the line. For classes, the
        residual is that of the class with the clearest missing direction. `view` names one to
        show alone.
        """
        chosen = self._components(components, None, leading=self.model.n_components)
        y = response_for(self.model, x, y)
        points = sample_points(self.model, x, y, max_points, seed, with_features=True)
        return residuals.draw(self.model, points, chosen, view, ax, style)

    def influence(
        self,
        x: Any,
        *,
        level: float = 0.95,
        max_points: int = _POINTS,
        ax: Any = None,
        **style: Any,
    ) -> Any:
        """Each sample's `q` against its `t2`, with the limits of `model.diagnostics` at `level`.

        The farthest samples are named. Those outside a limit are the last to be left out.
        """
        check_count("max_points", max_points)
        return influence.draw(self.model.diagnostics(x, level), max_points, ax, style)

    def spectrum(self, *, count: int = 20, ax: Any = None, **style: Any) -> Any:
        """The first `count` eigenvalues. Those of the model's components are filled."""
        check_count("count", count)
        spectrum, kept = self.model.eigenvalues, self.model.n_components
        if spectrum is None:
            raise InputError(
                f"This {self.model.method} model has no eigenvalues. To judge the dimension, use "
                "sdrx.plot.dimension(sdrx.select_dimension(...))."
            )
        ax, values = canvas.panels(ax, size=(5.6, 3.6)).item(), spectrum[:count]
        order = np.arange(1, len(values) + 1)
        defaults = {"marker": "o", "markerfacecolor": "white", "linewidth": 1}
        (line,) = ax.plot(order, values, **canvas.styled("lines.Line2D", defaults, style))
        (filled,) = ax.plot(order[:kept], values[:kept], "o", color=line.get_color())
        ax.axhline(0, color=canvas.GUIDE, linewidth=0.8, zorder=1)
        canvas.whole_ticks(ax.xaxis)
        part = f" (first {len(values)} of {len(spectrum)})" * (len(values) < len(spectrum))
        canvas.label(ax, f"component{part}", "eigenvalue")
        canvas.legend(ax, [filled], [f"kept by {self.model.method}"])
        return ax

    def directions(
        self,
        *,
        components: Components = None,
        variables: Hashable | list[Hashable] = None,
        select: Mapping[Hashable, Any] | None = None,
        standardize: bool | None = None,
        ax: Any = None,
        **style: Any,
    ) -> Any:
        """The weights that give the scores.

        `variables`, `select` and `standardize` are as in `patterns`.
        """
        shown = self._shown(quantities.directions, components, variables, select, standardize, ax)
        return features.draw(shown, ax, style)

    def patterns(
        self,
        *,
        components: Components = None,
        variables: Hashable | list[Hashable] = None,
        select: Mapping[Hashable, Any] | None = None,
        standardize: bool | None = None,
        ax: Any = None,
        **style: Any,
    ) -> Any:
        """The regression of each feature on the scores, as bars, lines or maps.

        Parameters
        ----------
        variables
            Which variables of a Dataset to show. Each field has a row of panels, and the short
            variables share a row of bars.
        select
            Labels along feature dimensions, as for `sel`. Of a field with more dimensions than a
            map has, every lag of the three strongest slices is shown, on one colour scale.
        standardize
            Whether to show the values for features of unit variance. The default does so only for
            bars, and only if they are not known to share units.
        """
        shown = self._shown(quantities.patterns, components, variables, select, standardize, ax)
        return features.draw(shown, ax, style)

    def response_patterns(
        self,
        *,
        components: Components = None,
        variables: Hashable | list[Hashable] = None,
        select: Mapping[Hashable, Any] | None = None,
        ax: Any = None,
        **style: Any,
    ) -> Any:
        """The regression of each response on the scores, in its units: for a field, as maps.

        `variables` and `select` are as in `patterns`, but choose among the cells of y.
        """
        of_y = Plots(model=quantities.on_responses(self.model))
        shown = of_y._shown(quantities.response_patterns, components, variables, select, False, ax)
        return features.draw(shown, ax, style)

    def curves(
        self,
        *,
        components: Components = None,
        features: str | Sequence[str] | None = None,
        ax: Any = None,
        **style: Any,
    ) -> Any:
        """For a model that bends features: the scores along each, with the others at their means.

        `features` are named as in the summary. The default is the twelve that move the scores most.
        """
        return curves.draw(self.model, self._components(components, None), features, ax, style)

    def coefficients(
        self,
        *,
        variables: Hashable | list[Hashable] = None,
        select: Mapping[Hashable, Any] | None = None,
        standardize: bool | None = None,
        ax: Any = None,
        **style: Any,
    ) -> Any:
        """A linear model's coefficients, for up to six responses.

        `variables`, `select` and `standardize` are as in `patterns`.
        """
        rows = self._rows(quantities.coefficients(self.model), variables, select, standardize)
        return features.draw(rows, ax, style)

    def vip(
        self,
        *,
        variables: Hashable | list[Hashable] = None,
        select: Mapping[Hashable, Any] | None = None,
        ax: Any = None,
        **style: Any,
    ) -> Any:
        """Each feature's importance in the projection, against its root mean square of 1.

        `variables` and `select` are as in `patterns`.
        """
        rows = self._rows(quantities.vip(self.model), variables, select, None)
        return features.draw(rows, ax, style)

    def _rows(
        self,
        quantity: quantities.Quantity,
        variables: Any,
        select: Mapping[Hashable, Any] | None,
        standardize: bool | None,
    ) -> list[features.PanelRow]:
        view = features.FeatureView(model=self.model, quantity=quantity, standardize=standardize)
        return view.rows(variables, select or {})

    def _shown(
        self,
        quantity: Callable[[Parameters, Sequence[int]], quantities.Quantity],
        components: Components,
        variables: Any,
        select: Mapping[Hashable, Any] | None,
        standardize: bool | None,
        ax: Any,
    ) -> list[features.PanelRow]:
        """The rows of panels for some components. By default a single Axes gets one map."""
        chosen = self._components(components, None)
        rows = self._rows(quantity(self.model, chosen), variables, select, standardize)
        if components is None and canvas.is_single(ax) and rows[0].kind == "map":
            return self._rows(quantity(self.model, [1]), variables, select, standardize)
        return rows

    def _components(
        self, components: Components, ax: Any, single: int = 1, leading: int = _LEADING
    ) -> list[int]:
        """The components asked for; or the `leading` ones, or as many as a `single` Axes takes."""
        total = self.model.n_components
        if components is None:
            return list(range(1, min(total, single if canvas.is_single(ax) else leading) + 1))
        chosen = np.ravel(components)
        if chosen.dtype.kind not in "iu" or not ((chosen >= 1) & (chosen <= total)).all():
            raise InputError(f"components must be numbers from 1 to {total}, not {components!r}.")
        return [int(component) for component in chosen]
