"""Axes, colours and labels. Names are always set as plain text, never as mathematics."""

from __future__ import annotations

import importlib
import math
import textwrap
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from sdrx.errors import InputError
from sdrx.numerics import Array

PLAIN: Mapping[str, Any] = {"parse_math": False, "usetex": False}
#: The colour of zero lines and other guides, and that of what is fitted or chosen.
GUIDE, ACCENT = "0.55", "#d1495b"
_MOST_PANELS = 64
_LETTERS_AN_INCH = 12


def matplotlib(module: str) -> Any:
    """A module of matplotlib."""
    try:
        return importlib.import_module(f"matplotlib.{module}")
    except ImportError as error:
        raise ImportError(
            'Plots need matplotlib. In a clone, run: pip install ".[plot]"'
        ) from error


def is_single(ax: Any) -> bool:
    """Whether the user gave exactly one Axes."""
    return ax is not None and np.size(np.asarray(ax, object)) == 1


def panels(
    ax: Any, rows: int = 1, columns: int = 1, size: tuple[float, float] = (5.6, 4.0), way: str = ""
) -> Array:
    """A grid of the user's axes, or of new ones, each of `size` inches.

    `way` says how to ask for fewer panels.
    """
    count, way = rows * columns, f", or {way}" if way else ""
    if ax is None:
        if count > _MOST_PANELS:
            raise InputError(f"This plot has {count} panels. Pass your own axes as ax={way}.")
        inches = (size[0] * columns, size[1] * rows)
        _, axes = matplotlib("pyplot").subplots(
            rows, columns, figsize=inches, squeeze=False, layout="constrained"
        )
        return np.asarray(axes)
    axes = np.asarray(ax, object)
    if not all(isinstance(item, matplotlib("axes").Axes) for item in axes.flat):
        raise InputError(f"ax must be a matplotlib Axes or an array of them, not {ax!r}.")
    if axes.size != count:
        raise InputError(
            f"This plot has {rows} x {columns} panels, but ax has {axes.size}. Pass {count}{way}."
        )
    return axes.reshape(rows, columns)


def wrapped_panels(ax: Any, count: int, across: int, size: tuple[float, float], way: str) -> Array:
    """So many axes in a flat array: the user's, or new ones in rows of `across`."""
    if ax is not None:
        return panels(ax, 1, count, way=way).ravel()
    axes = panels(None, math.ceil(count / across), across, size, way).ravel()
    for spare in axes[count:]:
        spare.remove()
    return axes[:count]


def handed_back(axes: Array) -> Any:
    """One Axes, or else an array of them with no axis of length one, as `subplots` gives."""
    return axes.item() if axes.size == 1 else axes.squeeze()


def shorten(text: object, length: int = 40) -> str:
    """Text on one line, without its middle if it is too long."""
    line, half = " ".join(str(text).split()), length // 2
    return (
        line if len(line) <= length else f"{line[:half]}\N{HORIZONTAL ELLIPSIS}{line[1 - half :]}"
    )


def wrapped(text: str, width: int = 40) -> str:
    return textwrap.fill(shorten(text, 3 * width), width)


def label(ax: Any, x: str | None = None, y: str | None = None, title: str | None = None) -> None:
    if x is not None:
        ax.set_xlabel(wrapped(x, 50), **PLAIN)
    if y is not None:
        ax.set_ylabel(wrapped(y), **PLAIN)
    if title is not None:
        ax.set_title(wrapped(title, 60), loc="left", fontsize="medium", **PLAIN)


def name_ticks(axis: Any, names: Sequence[object], most: int = 40) -> None:
    """Label the positions 0, 1, ... of an axis, or evenly spaced ones if there are many."""
    at = range(0, len(names), -(-len(names) // most))
    axis.set_ticks(at, [shorten(names[i]) for i in at], **PLAIN)


def whole_ticks(axis: Any) -> None:
    axis.set_major_locator(
        matplotlib("ticker").MaxNLocator(integer=True, min_n_ticks=1, steps=[1, 2, 5, 10])
    )


def legend(
    ax: Any, handles: Sequence[Any], names: Sequence[object], title: str = "", **place: Any
) -> Any:
    # The names go in afterwards, because matplotlib leaves out any that start with "_".
    box = ax.legend(handles, ["name"] * len(names), fontsize="small", frameon=False, **place)
    for text, name in zip(box.get_texts(), names, strict=True):
        text.set(text=shorten(name), **PLAIN)
    box.set_title(wrapped(title, 20), {"size": "small"})
    box.get_title().set(**PLAIN)
    return box


def colorbar(mappable: Any, axes: Any, text: str, **options: Any) -> None:
    beside = list(np.ravel(axes))
    bar = beside[0].figure.colorbar(
        mappable, ax=beside[0] if len(beside) == 1 else beside, **options
    )
    # A flat map has a short bar, which a long line would overrun.
    inches = (
        bar.ax.get_position(original=True).height * bar.ax.figure.bbox.height / bar.ax.figure.dpi
    )
    bar.set_label(wrapped(text, int(np.clip(_LETTERS_AN_INCH * inches, 16, 28))), **PLAIN)


def palette(count: int) -> Array:
    """RGBA colours for classes: the style's own, if it has enough."""
    pyplot = matplotlib("pyplot")
    own = pyplot.rcParams["axes.prop_cycle"].by_key().get("color", [])
    if count <= len(own):
        return np.asarray(matplotlib("colors").to_rgba_array(own[:count]))
    return np.asarray(pyplot.get_cmap("turbo")(np.linspace(0.03, 0.97, count)))


def styled(kind: str, defaults: Mapping[str, Any], style: Mapping[str, Any]) -> dict[str, Any]:
    """Defaults under the user's style, whichever aliases each uses. `kind` is the artist's."""
    module, name = kind.split(".")
    normalize, artist = matplotlib("cbook").normalize_kwargs, getattr(matplotlib(module), name)
    return {**normalize(dict(defaults), artist), **normalize(dict(style), artist)}


def on_axis(index: pd.Index) -> Array | None:
    """Labels as numbers or dates that an axis can take, or None if they are names."""
    if isinstance(index, xr.CFTimeIndex):
        # Matplotlib knows only the standard calendar.
        return np.asarray(xr.DataArray(index, dims="time").dt.decimal_year)
    if isinstance(index, pd.PeriodIndex):
        index = index.to_timestamp()
    if isinstance(index, pd.DatetimeIndex):
        return np.asarray(index.tz_localize(None))
    if isinstance(index, pd.TimedeltaIndex):
        return np.asarray(index / pd.Timedelta(days=1))
    numbers = index.dtype.kind in "iuf" and index.nlevels == 1
    return np.asarray(index, np.float64) if numbers else None


def axis_attrs(index: pd.Index, attrs: Mapping[Any, Any]) -> Mapping[Any, Any]:
    """A coordinate's attributes, with the units that `on_axis` gives it."""
    return {**attrs, "units": "days"} if isinstance(index, pd.TimedeltaIndex) else attrs


def tidy_dates(axis: Any, values: Array) -> None:
    if values.dtype.kind == "M":
        formatter = matplotlib("dates").ConciseDateFormatter
        axis.set_major_formatter(formatter(axis.get_major_locator()))
