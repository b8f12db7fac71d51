"""Plots of the results of inference."""

from __future__ import annotations

from collections.abc import Collection
from typing import Any

import numpy as np
import xarray as xr

from sdrx.errors import InputError
from sdrx.plot import canvas

_DIM = "n_components"
# Smaller p-values are drawn here, as triangles, so that those near the level stay readable.
_SMALLEST_P = 1e-6


def dimension(result: xr.Dataset, *, ax: Any = None, **style: Any) -> Any:
    """Plot what `select_dimension` found: the p-value or score of each dimension, and its choice.

    Returns the Axes. Other keywords go to matplotlib's `plot`.
    """
    _check(result, "select_dimension", ("score", "p_value"), (_DIM,))
    ax, counts = canvas.panels(ax, size=(5.6, 3.6)).item(), result[_DIM].to_numpy()
    options = canvas.styled("lines.Line2D", {"marker": "o", "linewidth": 1.2}, style)
    guides = {}
    if "p_value" in result:
        p = result["p_value"].to_numpy()
        tiny, shown = p < _SMALLEST_P, np.maximum(p, _SMALLEST_P)
        (line,) = ax.plot(counts, shown, **({"markevery": ~tiny} | options))
        if tiny.any():
            below = ax.plot(counts[tiny], shown[tiny], "v", color=line.get_color())
            guides[f"below {_SMALLEST_P:g}"] = below[0]
        ax.set_yscale("log")
        if (level := result.attrs.get("level")) is not None:
            guides[f"level {level:g}"] = ax.axhline(level, color=canvas.GUIDE, linestyle=":")
        ax.set_ylim(top=1.6)
        name = "p-value (null: this many suffice)"
    else:
        score = result["score"]
        (line,) = ax.plot(counts, score.to_numpy(), **options)
        if "standard_error" in result:
            error = result["standard_error"]
            ax.vlines(counts, score - error, score + error, color=line.get_color())
        name = score.attrs.get("long_name", "score (lower is better)")
    if "selected" in result:
        selected = int(result["selected"])
        chosen = ax.axvline(selected, color=canvas.ACCENT, linestyle="--", linewidth=1, zorder=1)
        guides = {f"selected: {selected}": chosen} | guides
    if guides:
        canvas.legend(ax, list(guides.values()), list(guides))
    canvas.whole_ticks(ax.xaxis)
    title = ", by ".join(str(result.attrs[k]) for k in ("method", "criterion") if k in result.attrs)
    canvas.label(ax, "components", name, title)
    return ax


def cross_validation(result: xr.Dataset, *, ax: Any = None, **style: Any) -> Any:
    """Plot what `cross_validate` found: each method's held-out score by its dimension.

    The lines are means over the folds, and the bars are one standard error of them. With one
    dimension, or one that is not a number, each fit gets a row. Returns the Axes. Other keywords go
    to matplotlib's `errorbar`.
    """
    _check(result, "cross_validate", ("score",), ("fold",))
    score, dims = result["score"], ("method", _DIM, "fold")
    if not set(score.dims) <= set(dims) or not all(dim in score.coords for dim in dims[:2]):
        raise InputError(f"score must have the dimensions {dims}, not {score.dims}.")
    score = score.expand_dims([dim for dim in dims if dim not in score.dims])
    numbered = score[_DIM].dtype.kind in "iuf"
    score = (score.sortby(_DIM) if numbered else score).transpose(*dims)
    folds, mean = score.count("fold").to_numpy(), score.mean("fold")
    error = np.sqrt(((score - mean) ** 2).mean("fold").to_numpy() / np.maximum(folds - 1, 1))
    names, counts = score["method"].to_numpy(), score[_DIM].to_numpy()
    ax, name = canvas.panels(ax, size=(5.6, 3.6)).item(), score.attrs.get("long_name", "score")
    defaults = {"marker": "o", "markersize": 4, "linewidth": 1.3, "elinewidth": 0.8}
    options = canvas.styled("lines.Line2D", defaults, style)
    if len(counts) == 1 or not numbered:
        rows = [f"{method} ({count})" for method in names for count in counts]
        at, options = np.arange(len(rows)), {"linestyle": ""} | options
        ax.errorbar(mean.to_numpy().ravel(), at, xerr=error.ravel(), **options)
        canvas.name_ticks(ax.yaxis, rows)
        ax.set_ylim(len(rows) - 0.5, -0.5)
        canvas.label(ax, name, "method (components)")
        return ax
    # Side by side, so that no method's bars hide another's.
    shifts = (np.arange(len(names)) - (len(names) - 1) / 2) * min(0.04, 0.3 / len(names))
    lines = [
        ax.errorbar(counts + shift, mean[i], error[i], **options)[0]
        for i, shift in enumerate(shifts)
    ]
    canvas.whole_ticks(ax.xaxis)
    canvas.legend(ax, lines, list(names), loc="upper left", bbox_to_anchor=(1, 1))
    canvas.label(ax, "components", name)
    return ax


def _check(result: Any, source: str, values: Collection[str], dims: Collection[str]) -> None:
    if not (
        isinstance(result, xr.Dataset)
        and any(name in result for name in values)
        and all(dim in result.dims for dim in dims)
        and ("fold" in result.dims) == ("fold" in dims)
    ):
        raise InputError(
            f"This plot needs the Dataset that sdrx.{source} gives, with {' or '.join(values)} "
            f"along {', '.join(dims)}."
        )
