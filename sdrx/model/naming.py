"""What summaries and plots call features and responses, and which features they show first."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from sdrx.data.layout import Target
from sdrx.numerics import Array

if TYPE_CHECKING:
    from sdrx.model.model import Model


def caption(name: Hashable, attrs: Mapping[Any, Any], default: str = "") -> str:
    """A variable's long name, or else its name, with its units."""
    text = str(attrs.get("long_name") or (default if name is None else name))
    return f"{text} [{attrs['units']}]" if attrs.get("units") else text


def response_names(target: Target, most: int) -> list[str]:
    """The captions of the first few responses."""
    if target.dim is None:
        return [caption(target.name, target.attrs, "y")]
    shown = range(min(most, target.size))
    index = target.coords.indexes.get(target.dim)
    labels = list(shown if index is None else index[: len(shown)])
    units = {"units": target.attrs.get("units")}
    return [caption(x if isinstance(x, str) else f"{target.dim}={x}", units) for x in labels]


def inverse_deviation(model: Model) -> Array:
    """What standardises each kept feature: 0 for those that had no part in the fit."""
    return np.asarray(1 / np.where(model.deviation > 0, model.deviation, np.inf))


def largest(values: Array, count: int) -> Array:
    """Up to `count` rows: the largest of each column in turn, then the next largest, and so on."""
    count, leaders = min(count, len(values)), []
    for column in values.T:
        size = -np.abs(column)
        top = np.sort(np.argpartition(size, count - 1)[:count])
        leaders.append(top[np.argsort(size[top], kind="stable")])
    return np.array(list(dict.fromkeys(np.transpose(leaders).ravel()))[:count])
