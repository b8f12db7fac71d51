"""One number for each cell of a field, as a line or a map on the field's own coordinates."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from sdrx.numerics import Array
from sdrx.parameters import caption
from sdrx.plot import canvas

# Beyond what a figure can show, lines keep each stretch's extremes and maps every kth cell.
_LINE_STRETCHES, _MESH_SIDE, _CURVED_SIDE, _PLACES = 2000, 1500, 400, 50_000
_MASKED = "0.82"


@dataclass(frozen=True, kw_only=True)
class Axis:
    """A dimension as it lies along an axis of a plot."""

    #: The cells in the order of the axis, and their places on it.
    order: Array
    at: Array
    caption: str
    #: The labels, if they are not numbers or dates.
    names: list[Any] | None

    @classmethod
    def of(cls, field: xr.DataArray, dim: Hashable) -> Axis:
        cells = np.arange(field.sizes[dim])
        if dim not in field.indexes:
            return cls(order=cells, at=cells, caption=str(dim), names=None)
        index: pd.Index = field.indexes[dim]
        at, name = canvas.on_axis(index), caption(dim, canvas.axis_attrs(index, field[dim].attrs))
        if at is None or not index.is_unique or pd.isna(at).any():
            return cls(order=cells, at=cells, caption=name, names=list(index))
        at = _compact(at) if _is(field[dim], "lon") else at
        order = np.argsort(at, kind="stable")
        return cls(order=order, at=at[order], caption=name, names=None)

    def mark(self, axis: Any) -> None:
        if self.names is not None:
            canvas.name_ticks(axis, self.names, 8 if axis.axis_name == "x" else 20)
        elif self.at.dtype.kind == "M":
            canvas.tidy_dates(axis, self.at)
        elif len(self.at) < 30 and (self.at % 1 == 0).all():
            canvas.whole_ticks(axis)


def _is(coord: xr.DataArray, kind: str) -> bool:
    """Whether a coordinate is the longitude ("lon") or the latitude ("lat")."""
    whole, side = {"lon": ("longitude", "e"), "lat": ("latitude", "n")}[kind]
    units = str(coord.attrs.get("units", "")).lower().replace("degrees", "degree")
    names = {*str(coord.name).lower().split("_"), coord.attrs.get("standard_name")}
    return coord.dtype.kind in "iuf" and bool(
        names & {kind, whole} or units.replace("_", "").startswith(f"degree{side}")
    )


def geographic(field: xr.DataArray) -> tuple[xr.DataArray, xr.DataArray] | None:
    """Each cell's own longitude and latitude, as a curvilinear grid or stations have."""
    own = [c for name, c in field.coords.items() if c.size > 1 and name not in field.dims]
    lon, lat = (next((c for c in own if _is(c, kind)), None) for kind in ("lon", "lat"))
    if lon is None or lat is None or set(lon.dims) != set(lat.dims) or lon.ndim > 2:
        return None
    return lon, lat


def plane(field: xr.DataArray) -> tuple[Hashable, ...]:
    """The one or two dimensions to draw, of those longer than one: up, and then across."""
    dims = [dim for dim in field.dims if field.sizes[dim] > 1]
    if (place := geographic(field)) is not None:
        return tuple(dim for dim in dims if dim in place[0].dims)

    def rank(dim: Hashable) -> int:
        coord, name = field[dim], str(dim).lower()
        if _is(coord, "lon") or "x" in (name, str(coord.attrs.get("axis")).lower()):
            return 3
        if _is(coord, "lat") or "y" in (name, str(coord.attrs.get("axis")).lower()):
            return 2
        return 0 if _downwards(coord) or coord.dtype.kind in "OSUT" else 1

    return tuple(sorted(dims, key=rank)[-2:])


def _downwards(coord: xr.DataArray) -> bool:
    """Depth, pressure and the rows of an image grow down the page."""
    return (
        str(coord.attrs.get("positive")).lower() == "down"
        or str(coord.attrs.get("units")) in ("Pa", "hPa", "mbar", "millibar", "dbar")
        or str(coord.name).lower() in ("row", "depth")
    )


def aspect(field: xr.DataArray) -> float:
    """A map's height over its width, kept within what is readable."""
    dims = plane(field)
    up, across = (geographic(field) or [field[dim] for dim in dims[::-1]])[::-1]
    if _is(up, "lat") and _is(across, "lon"):
        spans = up.to_numpy(), _compact(across.to_numpy())
        height, width = (float(np.nanmax(span) - np.nanmin(span)) for span in spans)
        return float(np.clip(height / (width or 1), 0.2, 1.2))
    return float(np.clip(field.sizes[dims[0]] / field.sizes[dims[1]], 0.5, 1))


def line(ax: Any, field: xr.DataArray, style: Mapping[str, Any]) -> Any:
    """A field of one dimension. Masked cells leave gaps."""
    axis = Axis.of(field, field.dims[0])
    at, values = axis.at, field.to_numpy()[axis.order]
    if len(at) > 4 * _LINE_STRETCHES:
        starts = np.arange(_LINE_STRETCHES) * len(at) // _LINE_STRETCHES
        extremes = [pick.reduceat(values, starts) for pick in (np.fmin, np.fmax)]
        at, values = np.repeat(at[starts], 2), np.ravel(extremes, "F")
    present = np.pad(np.isfinite(values), 1)
    alone = present[1:-1] & ~present[:-2] & ~present[2:]
    defaults = {"linewidth": 1.2} | ({"marker": ".", "markevery": alone} if alone.any() else {})
    (drawn,) = ax.plot(at, values, **canvas.styled("lines.Line2D", defaults, style))
    axis.mark(ax.xaxis)
    canvas.label(ax, axis.caption)
    return drawn


def colour_map(ax: Any, field: xr.DataArray, limit: float, style: Mapping[str, Any]) -> Any:
    """A field whose dimensions are its `plane`, on a scale about zero. Masked cells are grey."""
    scale = {} if "norm" in style else {"vmin": -limit, "vmax": limit}
    options = {"cmap": "RdBu_r", "rasterized": True, **scale, **style}
    ax.set_facecolor(_MASKED)
    if (place := geographic(field)) is None:
        up, across = (Axis.of(field, dim) for dim in field.dims)
        rows, columns = (slice(None, None, -(-size // _MESH_SIDE)) for size in field.shape)
        values = field.to_numpy()[np.ix_(up.order[rows], across.order[columns])]
        drawn = ax.pcolormesh(across.at[columns], up.at[rows], values, shading="nearest", **options)
        across.mark(ax.xaxis)
        up.mark(ax.yaxis)
        if _downwards(field[field.dims[0]]):
            ax.yaxis.set_inverted(True)
        canvas.label(ax, across.caption, up.caption)
        return drawn
    side = _PLACES if field.ndim == 1 else _CURVED_SIDE
    thin = tuple(slice(None, None, -(-size // side)) for size in field.shape)
    lon, lat, values = (a.transpose(*field.dims).to_numpy()[thin] for a in (*place, field))
    lon, shown = _compact(lon), np.isfinite(values + lon + lat)
    if field.ndim == 1:
        size = float(np.clip(2e4 / len(values), 2, 50))
        options = canvas.styled("collections.PathCollection", {"s": size, "linewidths": 0}, options)
        drawn = ax.scatter(lon[shown], lat[shown], c=values[shown], **options)
    else:
        drawn = _cells(ax, _corners(lon, lat)[shown], values[shown], options)
        if ax.name == "rectilinear" and np.nanmax(lon) - np.nanmin(lon) > 350:
            # Cells near a pole are wide, and would leave an empty margin.
            ax.set_xlim(np.nanmin(lon), np.nanmax(lon))
    canvas.label(ax, *(caption(coord.name, coord.attrs) for coord in place))
    return drawn


def _compact(lon: Array) -> Array:
    """Longitudes cut at their widest gap, if that is inside, so that a region is in one piece."""
    lon = lon.astype(np.float64)
    known = np.unique(lon[np.isfinite(lon)])
    gaps = np.diff(known)
    if not len(gaps) or np.ptp(known) > 360:
        return lon
    # A whole globe has no gap much wider than the rest, and stays as it is.
    if gaps.max() <= 360 - np.ptp(known) + min(2 * np.median(gaps), 30):
        return lon
    west = known[gaps.argmax() + 1]
    joined: Array = np.where(lon < west, lon + 360, lon)
    return joined - 360 if west > 180 else joined


def _corners(lon: Array, lat: Array) -> Array:
    """Each cell's four corners. They are found on the sphere, so no cell is smeared by a seam."""
    east, north = np.radians(lon), np.radians(lat.astype(np.float64))
    unit = np.stack([np.cos(north) * np.cos(east), np.cos(north) * np.sin(east), np.sin(north)])
    unit = np.pad(unit, ((0, 0), (1, 1), (1, 1)), "reflect", reflect_type="odd")

    def around(grid: Array) -> Array:
        return np.stack(
            [grid[:, :-1, :-1], grid[:, :-1, 1:], grid[:, 1:, 1:], grid[:, 1:, :-1]], -1
        )

    x, y, z = around(around(unit).mean(axis=-1))
    offset = (np.degrees(np.arctan2(y, x)) - lon[..., None] + 180) % 360 - 180
    return np.stack([lon[..., None] + offset, np.degrees(np.arctan2(z, np.hypot(x, y)))], axis=-1)


def _cells(ax: Any, corners: Array, values: Array, style: Mapping[str, Any]) -> Any:
    options = canvas.styled("collections.PolyCollection", {"lw": 0, "antialiased": False}, style)
    limits = options.pop("vmin", None), options.pop("vmax", None)
    whole = np.isfinite(corners).all(axis=(1, 2))
    polygons = canvas.matplotlib("collections").PolyCollection
    drawn = polygons(corners[whole], array=values[whole], **options)
    drawn.set_clim(*limits)
    ax.add_collection(drawn)
    ax.margins(0)
    ax.autoscale_view()
    return drawn
