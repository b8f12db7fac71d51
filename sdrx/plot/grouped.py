"""The plots of a model of groups: panels that share a scale."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from sdrx.data.labelled import COMPONENT
from sdrx.data.layout import Layout
from sdrx.data.mosaic import where_possible
from sdrx.errors import InputError, check_count, unknown
from sdrx.numerics import Array
from sdrx.parameters import Parameters
from sdrx.plot import canvas, features, maps, quantities
from sdrx.plot.accessor import Plots

#: With more groups than this, the panels are of features and not of groups.
_MOST_GROUPS = 24
_MOST_IN_A_ROW = 6
_FEWER = "take fewer groups with sel, or fewer features with variables="


@dataclass(frozen=True, kw_only=True, repr=False)
class GroupedPlots:
    """The plots of a model fitted with `by=`. Each returns its Axes, and takes yours as `ax`.

    Up to 24 groups get a panel each. More get a panel for each feature, which is a map or a line
    over the groups. `model.sel(...).plot` has all the plots of one group.

    `component` is a number from 1. Other `options` are those of a plain model's plot.
    """

    grid: Layout
    #: Gives the numbers of groups and their model. If it is passed True, one model may have the
    #: rows of the features of several groups.
    models: Callable[[bool], Iterable[tuple[Array, Parameters]]]

    def __repr__(self) -> str:
        return "<plots: patterns, directions, response_patterns, coefficients, spectrum>"

    def patterns(self, *, component: int = 1, **options: Any) -> Any:
        """One component's patterns."""
        return self._of_component(quantities.patterns, self._drawn(), component, options)

    def directions(self, *, component: int = 1, **options: Any) -> Any:
        """One component's directions."""
        return self._of_component(quantities.directions, self._drawn(), component, options)

    def response_patterns(self, *, component: int = 1, **options: Any) -> Any:
        """The regression of y on one component."""
        of_y = [(numbers, quantities.on_responses(model)) for numbers, model in self._drawn()]
        options = {"standardize": False, **options}
        return self._of_component(quantities.response_patterns, of_y, component, options)

    def coefficients(self, **options: Any) -> Any:
        """A linear model's coefficients."""
        return self._draw(quantities.coefficients, self._drawn(), **options)

    def spectrum(self, *, ax: Any = None, **options: Any) -> Any:
        """Each group's eigenvalues."""
        axes = _panels(ax, sum(len(numbers) for numbers, _ in self.models(True)), (3.6, 2.8))
        for panel, ((number,), model) in zip(axes, _in_order(self.models(False)), strict=True):
            Plots(model=model).spectrum(ax=panel, **options)
            canvas.label(panel, title=self.grid.place(number))
        _share(axes, "ylim")
        return canvas.handed_back(axes)

    def _drawn(self) -> list[tuple[Array, Parameters]]:
        return _in_order(self.models(self.grid.size > _MOST_GROUPS))

    def _of_component(
        self,
        quantity: Callable[[Parameters, list[int]], quantities.Quantity],
        models: list[tuple[Array, Parameters]],
        component: int,
        options: Mapping[str, Any],
    ) -> Any:
        check_count("component", component)
        if component > (most := max(model.n_components for _, model in models)):
            raise InputError(f"component must be a number from 1 to {most}, not {component}.")
        having = [own for own in models if own[1].n_components >= component]
        return self._draw(lambda model: quantity(model, [component]), having, **options)

    def _draw(
        self,
        measure: Callable[[Parameters], quantities.Quantity],
        models: list[tuple[Array, Parameters]],
        *,
        variables: Any = None,
        select: Mapping[Hashable, Any] | None = None,
        standardize: bool | None = None,
        ax: Any = None,
        **style: Any,
    ) -> Any:
        measured = where_possible(measure, {i: model for i, (_, model) in enumerate(models)})
        found = [(*models[i], quantity) for i, quantity in measured.items()]
        if self.grid.size <= _MOST_GROUPS:
            rows = []
            for (number,), model, quantity in found:
                place = self.grid.place(number)
                view = features.FeatureView(model=model, quantity=quantity, standardize=standardize)
                for row in view.rows(variables, select or {}):
                    rows.append(replace(row, title=", ".join(filter(None, [place, row.title]))))
        elif select:
            raise InputError('With a panel for each feature, name them as in variables=["t2m"].')
        else:
            rows = self._by_feature(found, variables, standardize is not False)
        rows = [
            replace(row, values=row.values[i : i + 1])
            for row in rows
            for i in range(row.values.sizes[COMPONENT])
        ]
        # Where each group has a few panels, such as its lags, they make a row.
        each, left_over = divmod(len(rows), len(found))
        in_rows = self.grid.size <= _MOST_GROUPS and not left_over and 1 < each <= _MOST_IN_A_ROW
        axes = _panels(ax, len(rows), (4.6, 3.2), each if in_rows else None)
        # Panels share a scale if they show the same quantity of one variable.
        alike = defaultdict(list)
        for i, row in enumerate(rows):
            alike[row.kind, row.variable, row.quantity].append(i)
        for (kind, *_), at in alike.items():
            limit = features.colour_limit(rows[i].values for i in at) if kind == "map" else None
            for i in at:
                features.draw_panel(axes[i], rows[i], style, limit)
            if kind != "map":
                _share(axes[at], "xlim" if kind == "bars" else "ylim")
        return canvas.handed_back(axes)

    def _by_feature(
        self,
        found: list[tuple[Array, Parameters, quantities.Quantity]],
        variables: Any,
        standardized: bool,
    ) -> list[features.PanelRow]:
        """For each feature, its values over the groups."""
        (_, model, first), grid = found[0], self.grid
        if sum(size > 1 for size in grid.shape) > 2:
            raise InputError(f"The groups {grid.dims} do not lie on a map. Narrow them with sel.")
        if model.x.size > _MOST_GROUPS**2:
            raise InputError(f"There are too many features for a panel each: {_FEWER}.")
        by_name: dict[str, Array] = {}
        for numbers, model, quantity in found:
            values = quantity.standardized() if standardized else quantity.values
            values = values.reshape(len(numbers), len(model.kept), -1).transpose(1, 2, 0)
            for feature, own in zip(model.kept, values, strict=True):
                if (name := model.x.name_of(feature)) not in by_name:
                    by_name[name] = np.full((len(own), grid.size), np.nan)
                by_name[name][:, numbers] = own
        names = [variables] if isinstance(variables, str) else variables or list(by_name)
        rows = []
        for name in names:
            if name not in by_name:
                raise unknown("feature", name, by_name)
            field = grid.coords.label(
                by_name[name].reshape(-1, *grid.shape), (COMPONENT, *grid.dims)
            )
            field = field.squeeze([dim for dim in grid.dims if field.sizes[dim] == 1])
            plane = maps.plane(field[0])
            rows.append(
                features.PanelRow(
                    kind="map" if len(plane) == 2 or maps.geographic(field[0]) else "line",
                    values=field.transpose(COMPONENT, *plane).assign_coords(
                        {COMPONENT: list(first.labels)}
                    ),
                    title=name,
                    quantity=first.caption(None, standardized),
                    series=first.series,
                )
            )
        return rows


def _in_order(models: Iterable[tuple[Array, Parameters]]) -> list[tuple[Array, Parameters]]:
    return sorted(models, key=lambda own: own[0][0])


def _panels(ax: Any, count: int, size: tuple[float, float], across: int | None = None) -> Array:
    """So many axes in a flat array: the user's, or new ones, by default nearly a square."""
    return canvas.wrapped_panels(ax, count, across or math.ceil(math.sqrt(count)), size, _FEWER)


def _share(axes: Array, limits: str) -> None:
    ends = [getattr(panel, f"get_{limits}")() for panel in axes]
    for panel in axes:
        panel.set(**{limits: (np.min(ends), np.max(ends))})
