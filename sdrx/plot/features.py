"""Values by feature: bars for a table's columns, and lines or maps for spectra and fields."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import xarray as xr

from sdrx.data.coords import show
from sdrx.data.labelled import COMPONENT, LAG
from sdrx.data.layout import Field
from sdrx.errors import InputError, check_choice, unknown
from sdrx.numerics import Array
from sdrx.parameters import Parameters, caption, largest
from sdrx.plot import canvas, maps
from sdrx.plot.quantities import Quantity
from sdrx.plot.wavelengths import wavelengths

MOST_BARS = 30
# The most slices, beside the lags, of a field with more dimensions than a map has.
_SLICES = 3
# More maps of one component than this are wrapped into columns.
_IN_A_COLUMN = 4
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
    #: What the labels along `component` stand for, unless they speak for themselves.
    series: str = "component"
    #: Where a guide line goes.
    reference: float = 0.0
    #: The variable that it is a slice of. Maps of one variable share a colour scale.
    variable: Hashable = None


@dataclass(frozen=True, kw_only=True)
class FeatureView:
    """A quantity of a model, and the user's choice of how to show it."""

    model: Parameters
    quantity: Quantity
    standardize: bool | None

    def rows(self, variables: Any, select: Mapping[Hashable, Any]) -> list[PanelRow]:
        check_choice("standardize", self.standardize, (None, True, False))
        layout = self.model.x
        numbers = layout.label(np.arange(layout.size), None)
        for dim in select:
            if dim not in numbers.dims:
                raise unknown("dimension in select", dim, numbers.dims)
        rows: list[PanelRow] = []
        listed: list[int] = []
        for field in self._fields(variables):
            own: Any = numbers[field.name] if layout.several else numbers
            number = _selected(own, select)
            if _suits_bars(number):
                listed += number.to_numpy().ravel().tolist()
            else:
                name = caption(field.name, {"long_name": field.attrs.get("long_name")})
                slices = self._slices(number, name, field.attrs.get("units"))
                rows += [replace(row, variable=field.name) for row in slices]
        rows = self._listed(np.array(listed, int)) + rows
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

    def _listed(self, features: Array) -> list[PanelRow]:
        """The short variables: a line for any that are named as a spectrum, and bars for others."""
        rows = []
        if found := wavelengths([self.model.x.name_of(i) for i in features], MOST_BARS + 1):
            places, axis = found
            spectrum = xr.DataArray(features[places], {axis.dims[0]: axis})
            rows = self._slices(spectrum, "", self._shared_units(features[places]))
            features = np.delete(features, places)
        features = features[np.isin(features, self.model.kept)]
        return [self._bars(features), *rows] if len(features) else rows

    def _shared_units(self, features: Array) -> str | None:
        units = {self.model.x.locate(feature)[0].attrs.get("units") for feature in features}
        return units.pop() if len(units) == 1 else None

    def _values(self, features: Array, standardized: bool) -> Array:
        """The quantity for an array of features, after an axis for its columns."""
        values = self.quantity.standardized() if standardized else self.quantity.values
        return np.moveaxis(self.model.on_grid(values)[features], -1, 0)

    def _row(self, kind: str, values: xr.DataArray, title: str, quantity: str) -> PanelRow:
        return PanelRow(
            kind=kind,
            values=values.assign_coords({COMPONENT: list(self.quantity.labels)}),
            title=title,
            quantity=quantity,
            series=self.quantity.series,
            reference=self.quantity.reference,
        )

    def _bars(self, features: Array) -> PanelRow:
        """One row for all of them. Unless they share units, they are standardised."""
        units, title = self._shared_units(features), ""
        standardized = units is None if self.standardize is None else self.standardize
        if len(features) > MOST_BARS:
            title = f"the {MOST_BARS} largest of {len(features):,}"
            features = features[largest(self._values(features, standardized=True).T, MOST_BARS)]
        names = {"name": [self.model.x.name_of(feature) for feature in features]}
        table = xr.DataArray(self._values(features, standardized), names, (COMPONENT, "name"))
        return self._row("bars", table, title, self.quantity.caption(units, standardized))

    def _slices(self, number: xr.DataArray, name: str, units: str | None) -> list[PanelRow]:
        """A line or a map of some features, for each lag and each strong slice of the rest."""
        standardized, plane = bool(self.standardize), maps.plane(number)
        kind = "map" if len(plane) == 2 or maps.geographic(number) else "line"
        found = self._values(number.to_numpy(), standardized)
        values = xr.DataArray(found, number.coords, (COMPONENT, *number.dims))
        lags = [dim for dim in number.dims if dim == LAG and dim not in plane]
        strength = (values**2).sum([COMPONENT, *plane, *lags])
        strongest = np.sort(largest(strength.to_numpy().reshape(-1, 1), _SLICES))
        cut = f" ({_SLICES} of {strength.size} slices shown)" * (strength.size > _SLICES)
        rows: list[PanelRow] = []
        for flat in strongest:
            for lag in np.ndindex(*(values.sizes[dim] for dim in lags)):
                at = (*np.unravel_index(flat, strength.shape), *lag)
                place = dict(zip((*strength.dims, *lags), at, strict=True))
                part = values.isel(place).transpose(COMPONENT, *plane)
                where = [f"{dim}={show(values.get_index(dim)[i])}" for dim, i in place.items()]
                title = ", ".join(filter(None, [name, *where])) + cut * (not rows)
                quantity = self.quantity.caption(units, standardized)
                rows.append(self._row(kind, part, title, quantity))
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
    if field.size <= MOST_BARS:
        return len(dims) < 2 or any(named)
    return named == [True] and maps.geographic(field) is None


def draw(rows: list[PanelRow], ax: Any, style: Mapping[str, Any]) -> Any:
    """A panel for each row and component. Bars or lines that are alone share one panel."""
    first, count = rows[0], rows[0].values.sizes[COMPONENT]
    if len(rows) == 1 and first.kind != "map" and (ax is None or canvas.is_single(ax)):
        height = 1.3 + first.values.shape[1] * (0.13 + 0.05 * count)
        size = (6.0, max(height, 2.4)) if first.kind == "bars" else (7.0, 3.4)
        axes = canvas.panels(ax, size=size)
        draw_panel(axes.item(), first, style)
        return axes.item()
    shape = max(maps.aspect(row.values[0]) if row.kind == "map" else 0.7 for row in rows)
    stacked = len(rows) == 1 and shape < 0.6
    width = 6.4 if stacked or (count == 1 and shape < 0.8) else 2.7 if shape >= 0.8 else 3.6
    bars = max(row.values.shape[1] * 0.17 if row.kind == "bars" else 0 for row in rows)
    size = (width + 1.5, max(width * shape, bars) + 0.9)
    if count == 1 and len(rows) > _IN_A_COLUMN:
        axes = canvas.wrapped_panels(ax, len(rows), 2, size, _FEWER)
    else:
        axes = canvas.panels(ax, *((count, 1) if stacked else (len(rows), count)), size, _FEWER)
    for row, panels in zip(rows, axes.reshape(len(rows), count), strict=True):
        alike = [own for own in rows if (own.kind, own.variable) == (row.kind, row.variable)]
        for i, panel in enumerate(panels):
            limit = colour_limit(own.values[i] for own in alike) if row.kind == "map" else None
            draw_panel(panel, replace(row, values=row.values[i : i + 1]), style, limit)
    return canvas.handed_back(axes)


def colour_limit(fields: Iterable[xr.DataArray]) -> float:
    """The end of a colour scale for these maps. A few extreme cells must not wash out the rest."""
    sizes = np.concatenate([np.abs(field.to_numpy()).ravel() for field in fields])
    sizes = sizes[sizes > 0]
    return float(np.quantile(sizes, 0.995, method="higher")) if len(sizes) else 1.0


def draw_panel(
    ax: Any, row: PanelRow, style: Mapping[str, Any], limit: float | None = None
) -> None:
    """The bars or lines of all its components, or the map of one on a scale up to `limit`."""
    values = row.values
    components, handles = values[COMPONENT].to_numpy(), []
    if row.kind == "map":
        assert limit is not None
        # What is compared with a positive value has no sign to show.
        unsigned = {"cmap": "viridis", "vmin": 0} if row.reference and "norm" not in style else {}
        drawn = maps.colour_map(ax, values[0], limit, {**unsigned, **style})
        beyond = bool((abs(values) > drawn.norm.vmax).any())
        canvas.colorbar(drawn, ax, row.quantity, extend="both" if beyond else "neither", pad=0.02)
    elif row.kind == "line":
        handles = [maps.line(ax, field, style) for field in values]
        ax.axhline(row.reference, color=canvas.GUIDE, linewidth=0.8, zorder=1)
        canvas.label(ax, y=row.quantity)
    else:
        at, height = np.arange(values.shape[1]), 0.8 / len(values)
        for i, widths in enumerate(values.to_numpy()):
            handles.append(ax.barh(at - 0.4 + (i + 0.5) * height, widths, height, **style))
        ax.axvline(row.reference, color=canvas.GUIDE, linewidth=0.8)
        canvas.name_ticks(ax.yaxis, list(values["name"].to_numpy()))
        ax.locator_params(axis="x", nbins=5)
        ax.set_ylim(len(at) - 0.4, -0.6)
        canvas.label(ax, row.quantity)
    titles = [row.title]
    if len(components) > 1:
        canvas.legend(
            ax, handles, list(components), row.series, loc="upper left", bbox_to_anchor=(1, 1)
        )
    else:
        titles.append(f"{row.series} {components[0]}".strip())
    canvas.label(ax, title=", ".join(filter(None, titles)))
