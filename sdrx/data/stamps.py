"""Dates of any kind as whole numbers, so that calendars, origins and periods can be compared."""

from __future__ import annotations

import datetime
import re
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from sdrx.errors import InputError

#: The choices of `align`, from the longest.
PERIODS = ("year", "month", "day")
_PARTS = {"year": 1, "month": 13, "day": 32, "hour": 24, "minute": 60, "second": 60}


def is_undecoded(attrs: Mapping[Any, Any]) -> bool:
    return " since " in str(attrs.get("units"))


def holds_dates(index: pd.Index, attrs: Mapping[Any, Any]) -> bool:
    if index.dtype.kind in "iuf":
        return is_undecoded(attrs)
    first = index[0] if len(index) else None
    return isinstance(first, datetime.date | pd.Period) or hasattr(first, "calendar")


def numbered(index: pd.Index, attrs: Mapping[Any, Any], period: str | None) -> pd.Index:
    """A number for the year, month or day that each date falls in, or with None for its second."""
    dates = _decoded(index, attrs) if index.dtype.kind in "iuf" else index
    number: Any = 0
    for part, count in _PARTS.items():
        values = getattr(dates, part, None)
        values = [getattr(date, part, 0) for date in dates] if values is None else values
        number = number * count + np.nan_to_num(np.asarray(values, float), nan=-1).astype(np.int64)
        if part == period:
            break
    return pd.Index(number)


def _decoded(index: pd.Index, attrs: Mapping[Any, Any]) -> Any:
    import cftime

    units, calendar = str(attrs["units"]), str(attrs.get("calendar", "standard")).lower()
    values = index.to_numpy(np.float64)
    # Months and years have one length only in the calendar of 360 days.
    if match := re.fullmatch(r"\s*(month|year)s?( since .*)", units, re.IGNORECASE):
        values = values * (30 if match[1].lower() == "month" else 360)
        units, calendar = f"days{match[2]}", "360_day"
    try:
        dates = cftime.num2date(values, units, calendar)
    except (ValueError, OverflowError) as error:
        raise InputError(
            f"Times in {attrs['units']!r} cannot be read as dates: {error}. Give x and y dates as "
            "labels, or numbers with the same units."
        ) from None
    # Half a second makes the next step a rounding.
    return dates + datetime.timedelta(milliseconds=500)
