"""Directions and patterns: bars for a table's columns, and lines or maps for fields."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr

from sdrx.data.coords import show
from sdrx.data.labelled import COMPONENT
from sdrx.data.layout import Field
from sdrx.errors import InputError, check_choice, unknown
from sdrx.numerics import Array
from sdrx.parameters import Parameters, caption, largest
from sdrx.plot import canvas, maps

#: The most bars, and the most slices of a field with more dimensions than a map has.
_BARS, _SLICES = 30, 3
_FEWER = "narrow it with components=, variables= or select="


@dataclass(frozen=True, kw_only=True)
class PanelRow:
    """What one row of panels shows: "bars", a "line" or a "map" of each component."""

    kind: str
    #: With `component` first. For bars, the other dimension's labels are the features' names.
    values: xr.DataArray
    title: str
    #: What the numbers are, with their units.
    quantity: str


@dataclass(frozen=True, kw_only=True)
class FeatureView:
    """A model's "directions" or "patterns", and the user's choices of how to show them."""

    model: Parameters
    what: str
    components: Sequence[int]
    standardize: bool | None

    def rows(self, variables: Any, select: Mapping[Hashable, Any]) -> list[PanelRow]:
        layout, whole = self.model.x, self.model.labelled(self.what)
        check_choice("standardize", self.standardize, (None, True, False))
        numbers = layout.label(np.arange(layout.size), None)
        # The place of each feature among those that are kept, or -1.
        slots = np.full(layout.size, -1)
        slots[self.model.kept] = np.arange(len(self.model.kept))
        for dim in select:
            if dim not in numbers.dims:
                raise unknown("dimension in select", dim, numbers.dims)
        rows, pooled = [], []
        for field in self._fields(variables):
            both: list[Any] = [a[field.name] if layout.several else a for a in (whole, numbers)]
            values, number = (_selected(array, select) for array in both)
            slot = slots[number.to_numpy()]
            if _suits_bars(number):
                pooled.append((field, slot[slot >= 0]))
                continue
            values = values.sel({COMPONENT: list(self.components)}).transpose(COMPONENT, ...)
            if self.standardize:
                values = values * self._scale()[slot]
            rows += self._slices(field, values)
        if any(len(slot) for _, slot in pooled):
            rows.insert(0, self._bars(pooled))
        if not rows:
            raise InputError("Every chosen feature is masked. Change variables= or select=.")
        return rows

    def _fields(self, variables: Any) -> list[Field]:
        fields = {field.name: field for field in self.model.x.fields}
        if variables is None:
            return list(fields.values())
        names = variables if isinstance(variables, list) else [variables]
        for name in names:
            if name not in fields:
                raise unknown("variable", name, [key for key in fields if key is not None])
        return [fields[name] for name in names]

    def _scale(self) -> Array:
        """What takes the values to those for standardised features."""
        return self.model.deviation if self.what == "directions" else self.model.inverse_deviation

    def _quantity(self, units: str | None, standardized: bool) -> str:
        name = self.what.removesuffix("s")
        if standardized:
            return f"standardised {name}"
        units = units and (f"per {units}" if name == "direction" else f"{units} per unit score")
        return caption(name, {"units": units})

    def _bars(self, pooled: list[tuple[Field, Array]]) -> PanelRow:
        """One row for all the short variables. Unless they share units, they are standardised."""
        model, slots = self.model, np.concatenate([slot for _, slot in pooled])
        units = {field.attrs.get("units") for field, _ in pooled}
        shared = units.pop() if len(units) == 1 else None
        standardized = shared is None if self.standardize is None else self.standardize
        matrix = model.weights if self.what == "directions" else model.patterns
        values = matrix[np.ix_(slots, np.array(self.components) - 1)]
        standard, title = values * self._scale()[slots, None], ""
        values = standard if standardized else values
        if len(slots) > _BARS:
            title, chosen = f"the {_BARS} largest of {len(slots):,}", largest(standard, _BARS)
            slots, values = slots[chosen], values[chosen]
        names = [model.x.name_of(feature) for feature in model.kept[slots]]
        table = xr.DataArray(values.T, {COMPONENT: list(self.components), "name": names})
        return PanelRow(
            kind="bars", values=table, title=title, quantity=self._quantity(shared, standardized)
        )

    def _slices(self, field: Field, values: xr.DataArray) -> list[PanelRow]:
        """A line or a map; or the strongest slices, if the field has further dimensions."""
        plane = maps.plane(values[0])
        kind = "map" if len(plane) == 2 or maps.geographic(values[0]) else "line"
        quantity = self._quantity(field.attrs.get("units"), bool(self.standardize))
        name = caption(field.name, {"long_name": field.attrs.get("long_name")})
        extra = [dim for dim in values.dims[1:] if dim not in plane]
        strength = (values**2).sum([COMPONENT, *plane]).to_numpy()
        rows = []
        for flat in np.sort(largest(strength.reshape(-1, 1), _SLICES)):
            place = dict(zip(extra, np.unravel_index(flat, strength.shape), strict=True))
            part = values.isel(place).transpose(COMPONENT, *plane)
            where = [f"{dim}={show(values.get_index(dim)[i])}" for dim, i in place.items()]
            rows.append(
                PanelRow(
                    kind=kind,
                    values=part,
                    title=", ".join(filter(None, [name, *where])),
                    quantity=quantity,
                )
            )
        return rows


def _selected(array: xr.DataArray, select: Mapping[Hashable, Any]) -> xr.DataArray:
    """`array.sel(select)`, for the dimensions that it has. None is dropped."""
    for dim, labels in select.items():
        if dim in array.dims:
            several = isinstance(labels, slice | list | np.ndarray)
            try:
                array = array.sel({dim: labels if several else [labels]})
            except (KeyError, IndexError, TypeError, ValueError):
                known = array.get_index(dim)[:41]
                raise unknown(f"label of {dim!r}", labels, known) from None
            if not array.size:
                raise InputError(f"select leaves nothing along {dim!r}. Widen {labels!r}.")
    return array


def _suits_bars(field: xr.DataArray) -> bool:
    """Whether a variable is a short list, or a list of names, as opposed to a line or a map."""
    dims = [dim for dim in field.dims if field.sizes[dim] > 1]
    named = [canvas.on_axis(field.get_index(dim)[:1]) is None for dim in dims]
    if field.size <= _BARS:
        return len(dims) < 2 or any(named)
    return named == [True] and maps.geographic(field) is None


def draw(rows: list[PanelRow], ax: Any, style: Mapping[str, Any]) -> Any:
    """A panel for each row and component. Bars or lines that are alone share one panel."""
    first, count = rows[0], rows[0].values.sizes[COMPONENT]
    if len(rows) == 1 and first.kind != "map" and (ax is None or canvas.is_single(ax)):
        height = 1.3 + first.values.shape[1] * (0.13 + 0.05 * count)
        size = (6.0, max(height, 2.4)) if first.kind == "bars" else (7.0, 3.4)
        axes = canvas.panels(ax, size=size)
        _panel(axes.item(), first, first.values, style)
        return axes.item()
    shape = max(maps.aspect(row.values[0]) if row.kind == "map" else 0.7 for row in rows)
    stacked = len(rows) == 1 and shape < 0.6
    width = 6.4 if stacked or (count == 1 and shape < 0.8) else 2.7 if shape >= 0.8 else 3.6
    bars = max(row.values.shape[1] * 0.17 if row.kind == "bars" else 0 for row in rows)
    size = (width + 1.5, max(width * shape, bars) + 0.9)
    axes = canvas.panels(ax, *((count, 1) if stacked else (len(rows), count)), size, _FEWER)
    for row, panels in zip(rows, axes.reshape(len(rows), count), strict=True):
        for i, panel in enumerate(panels):
            _panel(panel, row, row.values[i : i + 1], style)
    return canvas.handed_back(axes)


def _panel(ax: Any, row: PanelRow, values: xr.DataArray, style: Mapping[str, Any]) -> None:
    components, handles = values[COMPONENT].to_numpy(), []
    if row.kind == "map":
        size = np.abs(values.to_numpy())
        size = size[size > 0]
        # A few extreme cells must not wash out the rest.
        limit = float(np.quantile(size, 0.995, method="higher")) if len(size) else 1.0
        drawn = maps.colour_map(ax, values[0], limit, style)
        beyond = size.max(initial=0) > drawn.norm.vmax
        canvas.colorbar(drawn, ax, row.quantity, extend="both" if beyond else "neither", pad=0.02)
    elif row.kind == "line":
        handles = [maps.line(ax, field, style) for field in values]
        ax.axhline(0, color=canvas.GUIDE, linewidth=0.8, zorder=1)
        canvas.label(ax, y=row.quantity)
    else:
        at, height = np.arange(values.shape[1]), 0.8 / len(values)
        for i, widths in enumerate(values.to_numpy()):
            handles.append(ax.barh(at - 0.4 + (i + 0.5) * height, widths, height, **style))
        ax.axvline(0, color=canvas.GUIDE, linewidth=0.8)
        canvas.name_ticks(ax.yaxis, list(values["name"].to_numpy()))
        ax.locator_params(axis="x", nbins=5)
        ax.set_ylim(len(at) - 0.4, -0.6)
        canvas.label(ax, row.quantity)
    titles = [row.title]
    if len(components) > 1:
        canvas.legend(
            ax, handles, list(components), "component", loc="upper left", bbox_to_anchor=(1, 1)
        )
    else:
        titles.append(f"component {components[0]}")
    canvas.label(ax, title=", ".join(filter(None, titles)))
