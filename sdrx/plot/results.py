"""Plots of the results of inference."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from sdrx.errors import InputError, check_count
from sdrx.numerics import Array
from sdrx.parameters import caption
from sdrx.plot import canvas

_DIM = "n_components"
# Smaller p-values are drawn here, as triangles, so that those near the level stay readable.
_SMALLEST_P = 1e-6
# A table of more classes than this has colours alone.
_MOST_COUNTED = 12


def dimension(result: xr.Dataset, *, ax: Any = None, **style: Any) -> Any:
    """Plot what `select_dimension` found: the p-value or score of each dimension, and its choice.

    Parameters
    ----------
    result
        What `select_dimension` gave.
    ax
        The Axes to draw on. The default is new ones. They are returned.
    **style
        For matplotlib's `plot`.
    """
    _check(result, "select_dimension", ("score", "p_value"), _DIM)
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
    """Plot what `cross_validate` found: each method's pooled held-out score by its dimension.

    The bars are one standard error. With one dimension, or one that is not a number, each fit gets
    a row.

    Parameters
    ----------
    result
        What `cross_validate` gave.
    ax
        The Axes to draw on. The default is new ones. They are returned.
    **style
        For matplotlib's `errorbar`.
    """
    _check(result, "cross_validate", ("pooled_score",))
    score = _by_fit(result["pooled_score"])
    numbered = score[_DIM].dtype.kind in "iuf"
    error = _by_fit(result.get("standard_error", 0 * result["pooled_score"]))
    order = np.argsort(score[_DIM].to_numpy()) if numbered else slice(None)
    names, counts = score["method"].to_numpy(), score[_DIM].to_numpy()[order]
    mean, errors = score.to_numpy()[:, order], error.to_numpy()[:, order]
    ax, name = canvas.panels(ax, size=(5.6, 3.6)).item(), score.attrs.get("long_name", "score")
    defaults = {"marker": "o", "markersize": 4, "linewidth": 1.3, "elinewidth": 0.8}
    options = canvas.styled("lines.Line2D", defaults, style)
    if len(counts) == 1 or not numbered:
        rows = [f"{method} ({count})" for method in names for count in counts]
        at, options = np.arange(len(rows)), {"linestyle": ""} | options
        ax.errorbar(mean.ravel(), at, xerr=errors.ravel(), **options)
        canvas.name_ticks(ax.yaxis, rows)
        ax.set_ylim(len(rows) - 0.5, -0.5)
        canvas.label(ax, name, "method (components)")
        return ax
    # Side by side, so that no method's bars hide another's.
    shifts = (np.arange(len(names)) - (len(names) - 1) / 2) * min(0.04, 0.3 / len(names))
    lines = [
        ax.errorbar(counts + shift, mean[i], errors[i], **options)[0]
        for i, shift in enumerate(shifts)
    ]
    canvas.whole_ticks(ax.xaxis)
    canvas.legend(ax, lines, list(names), loc="upper left", bbox_to_anchor=(1, 1))
    canvas.label(ax, "components", name)
    return ax


def predictions(
    result: xr.Dataset, *, ax: Any = None, max_points: int = 5000, seed: int = 0, **style: Any
) -> Any:
    """Plot held-out predictions against y, from `cross_validate(..., predictions=True)`.

    Numbers are points, and classes are a table of counts.

    Parameters
    ----------
    result
        What `cross_validate` gave. The fit with the best pooled score is shown, so select from it
        to see another, or one response.
    ax
        The Axes to draw on. The default is new ones. They are returned.
    max_points, seed
        The most points to show, and the seed under which they are drawn.
    **style
        For matplotlib's `scatter` or `imshow`.
    """
    _check(result, "cross_validate(..., predictions=True)", ("prediction",))
    _check(result, "cross_validate(..., predictions=True)", ("observed",))
    _check(result, "cross_validate", ("pooled_score",))
    check_count("max_points", max_points)
    check_count("seed", seed, 0)
    score = _by_fit(result["pooled_score"])
    if score.isnull().all():
        raise InputError("This fit has no predictions: its method cannot give so many components.")
    best = (-score if score.attrs.get("better") == "lower" else score).argmax(...)
    assert isinstance(best, dict)
    fit = result.isel({dim: at for dim, at in best.items() if dim in result.dims})
    y = fit["observed"]
    predicted, observed = fit["prediction"].transpose(*y.dims).values.ravel(), y.values.ravel()
    shown = np.flatnonzero(pd.notna(predicted) & pd.notna(observed))
    ax = canvas.panels(ax, size=(4.8, 4.4)).item()
    title = f"{fit['method'].item()} ({fit[_DIM].item()}): "
    title += f"{score.attrs.get('long_name', 'score')} {float(fit['pooled_score']):.3g}"
    if "class" in result.indexes:
        _confusion(ax, result.indexes["class"], observed[shown], predicted[shown], style)
    else:
        if len(shown) > max_points:
            title += f", {max_points:,} of {len(shown):,} values"
            shown = np.random.default_rng(seed).choice(shown, max_points, replace=False)
        defaults = {"s": 12, "alpha": 0.6, "linewidths": 0}
        options = canvas.styled("collections.PathCollection", defaults, style)
        ax.scatter(observed[shown], predicted[shown], **options)
        ends = [observed[shown].min(), observed[shown].max()] if len(shown) else []
        ax.plot(ends, ends, color=canvas.GUIDE, linewidth=1)
    name = caption(None, y.attrs, "y")
    canvas.label(ax, f"observed {name}", f"predicted {name}", title)
    return ax


def _confusion(
    ax: Any, classes: pd.Index, observed: Array, predicted: Array, style: Mapping[str, Any]
) -> None:
    counts = np.zeros((len(classes), len(classes)), int)
    np.add.at(counts, (classes.get_indexer(predicted), classes.get_indexer(observed)), 1)
    image = ax.imshow(counts, **{"cmap": "Blues", "origin": "lower", "aspect": "auto", **style})
    canvas.colorbar(image, ax, "samples")
    canvas.name_ticks(ax.xaxis, list(classes))
    canvas.name_ticks(ax.yaxis, list(classes))
    for (row, column), count in np.ndenumerate(counts) if len(classes) <= _MOST_COUNTED else ():
        colour = "white" if count > counts.max() / 2 else "black"
        ax.text(column, row, str(count), ha="center", va="center", color=colour, fontsize="small")


def _by_fit(values: xr.DataArray) -> xr.DataArray:
    """Values along the methods and the dimensions, even if one of each was selected."""
    dims = ("method", _DIM)
    if extra := [dim for dim in values.dims if dim not in dims]:
        raise InputError(
            f"This plot shows one group, but {values.name} also has the dimension {extra[0]!r}. "
            f"Choose one with result.sel({extra[0]}=...)."
        )
    if not all(dim in values.coords for dim in dims):
        raise InputError(f"{values.name} must have the dimensions {dims}, not {values.dims}.")
    return values.expand_dims([dim for dim in dims if dim not in values.dims]).transpose(*dims)


def _check(result: Any, source: str, values: Collection[str], dim: str | None = None) -> None:
    if not (
        isinstance(result, xr.Dataset)
        and any(name in result and dim in (None, *result[name].dims) for name in values)
        and (dim is None or "fold" not in result.dims)
    ):
        raise InputError(
            f"This plot needs the Dataset that sdrx.{source} gives, with {' or '.join(values)}"
            + (f" along {dim}." if dim else ".")
        )
