"""Each feature's correlation with y, with a mark on those that pass the test."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
import xarray as xr

from sdrx.data.labelled import COMPONENT, FEATURE
from sdrx.errors import InputError, check_number
from sdrx.plot import canvas, features, maps

# About the most marks on a map.
_MARKS = 6000


def significance(result: xr.Dataset, *, level: float = 0.05, ax: Any = None, **style: Any) -> Any:
    """Plot what `significance` found: each feature's correlation, as a map, a line or bars.

    Parameters
    ----------
    result
        What `significance` gave. Narrow a field of over two dimensions with `result.sel`.
    level
        Dots mark the features whose q-value is at most this, so about that share of them are false.
    ax
        The Axes to draw on, or an array with one for each field. They are returned.
    **style
        For matplotlib's `pcolormesh`, `plot` or `barh`.
    """
    if not (isinstance(result, xr.Dataset) and {"correlation", "q_value"} <= set(result)):
        raise InputError("This plot needs the Dataset that sdrx.significance gives.")
    check_number("level", level, 0, 1)
    parts = _by_variable(result)
    rows = [_row(part, level) for part in parts]
    axes = features.draw([row for row, _ in rows], ax, style)
    whole = f"overall p = {float(result['p_value']):.2g}" if "p_value" in result else ""
    for panel, part, (row, passes) in zip(np.ravel(axes), parts, rows, strict=True):
        _mark(panel, row, passes, style)
        count = f"{int((part['q_value'] <= level).sum()):,} of {int(part['q_value'].count()):,}"
        title = [row.title, f"{count} pass q \N{LESS-THAN OR EQUAL TO} {level:g}", whole]
        canvas.label(panel, title=", ".join(filter(None, title)))
    return axes


def _by_variable(result: xr.Dataset) -> list[xr.Dataset]:
    """Each of several fields, back on the grid of its own coordinates."""
    if "variable" not in result.coords or result["variable"].dims != (FEATURE,):
        return [result]
    parts, singles = [], []
    for name, part in result.drop_vars("p_value", errors="ignore").groupby("variable"):
        if part.sizes[FEATURE] == 1:
            singles.append(part)
            continue
        along: Any = [key for key, coord in part.coords.items() if coord.notnull().all()]
        along = [key for key in along if key != FEATURE and len(set(part[key].values)) > 1]
        cells = np.prod([len(set(part[key].values)) for key in along], dtype=float)
        part = part.drop_vars([key for key in part.coords if key not in (*along, FEATURE)])
        if len(along) > 1 and cells == part.sizes[FEATURE]:
            part = part.drop_vars(FEATURE, errors="ignore").set_index(feature=along).unstack()
        elif len(along) == 1:
            part = part.swap_dims({FEATURE: along[0]})
        parts.append(part.assign_attrs(title=str(name)))
    return ([xr.concat(singles, FEATURE).reset_coords(drop=True)] if singles else []) + parts


def _row(result: xr.Dataset, level: float) -> tuple[features.PanelRow, xr.DataArray]:
    """What one panel shows, and which of that passes."""
    values, title = result["correlation"].squeeze(), result.attrs.get("title", "")
    passes = result["q_value"].squeeze() <= level
    if values.ndim == 0:
        values, passes = values.expand_dims(FEATURE), passes.expand_dims(FEATURE)
    plane = maps.plane(values) or values.dims
    if extra := [dim for dim in values.dims if dim not in plane]:
        raise InputError(f"A map cannot show {extra[0]!r} too. Choose one with result.sel.")
    values, passes = values.transpose(*plane), passes.transpose(*plane)
    if len(plane) == 2 or maps.geographic(values):
        kind = "map"
    elif values.size > features.MOST_BARS and maps.Axis.of(values, plane[0]).names is None:
        kind = "line"
    else:
        kind = "bars"
        largest = np.sort(np.argsort(-np.abs(values.to_numpy()))[: features.MOST_BARS])
        names = {"name": [str(name) for name in values.get_index(plane[0])[largest]]}
        values, passes = (xr.DataArray(a.to_numpy()[largest], names) for a in (values, passes))
    values = values.expand_dims({COMPONENT: [1]})
    return features.PanelRow(kind=kind, values=values, title=title, quantity="correlation"), passes


def _mark(ax: Any, row: features.PanelRow, passes: xr.DataArray, style: Mapping[str, Any]) -> None:
    values, size = row.values[0], 26.0
    if row.kind == "bars":
        across, up = values, values.copy(data=np.arange(values.size))
    elif row.kind == "line":
        across, up = _along(values, values.dims[0]), values
    elif (place := maps.geographic(values)) is not None:
        # The map may have moved the longitudes by a whole turn.
        west = ax.dataLim.x0 if ax.name == "rectilinear" else -180
        across, up = (place[0] - west) % 360 + west, place[1]
    else:
        up, across = (_along(values, dim) for dim in values.dims)
    arrays = [a.variable.set_dims(dict(passes.sizes)).values for a in (across, up, passes)]
    if row.kind == "map":
        # Dots on every cell of a fine grid would hide it.
        step = max(1, round(np.sqrt(arrays[2].sum() / _MARKS))) if passes.ndim == 2 else 1
        arrays = [a[(slice(None, None, step),) * a.ndim] for a in arrays]
        size = float(np.clip(5000 / arrays[2].size, 0.6, 14))
    at, height, chosen = arrays
    placed = {key: style[key] for key in ("transform",) if key in style}
    # A white rim shows a dot on a dark cell. The dots of a fine grid are too small for one.
    rim = {"edgecolors": "white", "linewidths": 0.5 if size > 5 else 0}
    ax.scatter(at[chosen], height[chosen], s=size, c="black", zorder=3, **rim, **placed)


def _along(values: xr.DataArray, dim: Any) -> xr.DataArray:
    """Each cell's place on the axis that shows a dimension."""
    axis = maps.Axis.of(values, dim)
    return xr.DataArray(axis.at[np.argsort(axis.order)], dims=dim)
