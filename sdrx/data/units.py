"""The units of variables and of labels, as UDUNITS reads them."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any


def same_units(a: object, b: object) -> bool | None:
    """Whether two `units` attributes mean the same, or None if UDUNITS cannot read them."""
    a, b = str(a), str(b)
    if a == b:
        return True
    from cf_units import Unit, suppress_errors

    try:
        with suppress_errors():
            # pint writes spaces around powers, which UDUNITS does not take.
            left, right = (Unit(re.sub(r"\s*\*\*\s*", "**", text)) for text in (a, b))
    except ValueError:
        return a.lower().split() == b.lower().split() or None
    return bool(left == right)


def other_units(a: Mapping[Any, Any], b: Mapping[Any, Any]) -> bool:
    """Whether two variables' attributes both give units, and not the same ones."""
    return "units" in a and "units" in b and not same_units(a["units"], b["units"])


def is_quantity(data: Any) -> bool:
    """Whether an array carries its own units, as pint's do."""
    return hasattr(type(data), "magnitude") and hasattr(type(data), "units")


def without_units(data: Any, attrs: Mapping[Any, Any]) -> tuple[Any, Mapping[Any, Any]]:
    """An array's plain numbers, and its attributes with any units that the array carried."""
    if not is_quantity(data):
        return data, attrs
    return data.magnitude, {**attrs, "units": f"{data.units:~C}" or "1"}


def is_date_number(attrs: Mapping[Any, Any]) -> bool:
    """Whether a variable's numbers spell dates, as in "YYYYMMDD" or "days since 1900-01-01"."""
    text = f"{attrs.get('units')} {attrs.get('long_name')}".lower()
    return " since " in str(attrs.get("units")) or "yymm" in text or "%y%m" in text
