"""Finds a spectrum among a table's columns, from names such as `1100`, `X1102` or `1104 nm`."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Sequence

import numpy as np
import xarray as xr

from sdrx.numerics import Array

_NUMBERED = re.compile(r"(\D*)(\d+(?:\.\d+)?)(.*)", re.DOTALL)


def wavelengths(names: Sequence[str], fewest: int) -> tuple[list[int], xr.DataArray] | None:
    """The places of the most names that differ only in a wavelength, and those as a coordinate."""
    families: dict[tuple[str, str], dict[int, float]] = defaultdict(dict)
    for place, name in enumerate(names):
        if match := _NUMBERED.fullmatch(name):
            families[match[1], match[3]][place] = float(match[2])
    for (before, after), family in sorted(families.items(), key=lambda item: -len(item[1])):
        numbers = np.array(list(family.values()))
        if len(numbers) >= fewest and _on_a_scale(numbers):
            label, units = before.strip(" _.="), after.strip(" _()[]")
            attrs = {"long_name": label or "feature", "units": units}
            return list(family), xr.DataArray(numbers, dims="wavelength", attrs=attrs)
    return None


def _on_a_scale(numbers: Array) -> bool:
    """Whether they run one way in steady steps, unlike identifiers; and do more than count."""
    steps = np.diff(numbers)
    one_way = (steps > 0).all() or (steps < 0).all()
    counting = numbers[0] <= 1 and np.median(steps) == 1
    steady = np.median(np.abs(np.diff(steps))) <= np.median(np.abs(steps)) / 4
    return bool(one_way and steady and not counting)
