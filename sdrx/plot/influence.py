"""The influence plot: how far each sample lies off the scores, against how far along them."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
import xarray as xr

from sdrx.plot import canvas

_NAMED = 5


def draw(found: xr.Dataset, most: int, ax: Any, style: Mapping[str, Any]) -> Any:
    """From the result of `diagnostics`. At most `most` samples are shown."""
    found = found.compute()
    t2, q = found.t2.to_numpy().ravel(), found.q.to_numpy().ravel()
    t2_limit, q_limit = float(found.t2_limit), float(found.q_limit)
    excess = np.nan_to_num(np.maximum(t2 / t2_limit, q / q_limit), nan=-1)
    outside = np.argsort(-excess)[: min(np.count_nonzero(excess > 1), (most + 1) // 2)]
    others = np.setdiff1d(np.flatnonzero(excess >= 0), outside)
    shown = np.append(outside, np.random.default_rng(0).permutation(others)[: most - len(outside)])
    panel = canvas.panels(ax).item()
    colours = np.where(excess[shown] > 1, canvas.ACCENT, "0.45")
    defaults: dict[str, Any] = {"s": 14, "linewidths": 0}
    if not {"c", "color"} & set(style):
        defaults["c"] = colours
    panel.scatter(
        t2[shown], q[shown], **canvas.styled("collections.PathCollection", defaults, style)
    )
    panel.axvline(t2_limit, color="0.25", linewidth=0.9, linestyle="--")
    panel.axhline(q_limit, color="0.25", linewidth=0.9, linestyle="--")
    for at in outside[:_NAMED]:
        places = zip(found.t2.dims, np.unravel_index(at, found.t2.shape), strict=True)
        name = canvas.shorten(", ".join(str(found[dim].to_index()[i]) for dim, i in places))
        name = name.replace(" 00:00:00", "")
        # Names point inwards, so that the edge does not cut them.
        side, align = (-1, "right") if t2[at] > 0.7 * panel.get_xlim()[1] else (1, "left")
        offset = {
            "xytext": (4 * side, 0),
            "textcoords": "offset points",
            "ha": align,
            "va": "center",
        }
        panel.annotate(name, (t2[at], q[at]), fontsize="small", parse_math=False, **offset)
    panel.set(xlim=(0, None), ylim=(0, None))
    title = f"Limits for {100 * found.attrs['level']:g}% of ordinary samples"
    canvas.label(panel, "Hotelling's T²: along the scores", "Q: off the scores", title)
    return panel
