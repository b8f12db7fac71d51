"""Which labels are times; and dates as whole numbers, so that any calendars can be compared."""

from __future__ import annotations

import datetime
import re
from collections.abc import Hashable, Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd

from sdrx.data.coords import Coords
from sdrx.errors import InputError

#: The choices of `align`, from the longest.
PERIODS = ("year", "month", "day")
_LEADS = {"lead", "lead_time", "leadtime", "forecast_period", "forecastmonth"}
_PARTS = {"year": 1, "month": 13, "day": 32, "hour": 24, "minute": 60, "second": 60}


def is_undecoded(attrs: Mapping[Any, Any]) -> bool:
    return " since " in str(attrs.get("units"))


def holds_dates(index: pd.Index, attrs: Mapping[Any, Any]) -> bool:
    if index.dtype.kind in "iuf":
        return is_undecoded(attrs)
    first = index[0] if len(index) else None
    return isinstance(first, datetime.date | pd.Period) or hasattr(first, "calendar")


def labels_along(
    coords: Coords, dim: Hashable
) -> Iterator[tuple[Hashable, pd.Index, Mapping[Any, Any]]]:
    """The name, values and attributes of each of the labels along a dimension."""
    if (index := coords.indexes.get(dim)) is not None:
        for level in range(index.nlevels):
            values = index.get_level_values(level)
            yield values.name, values, coords.attrs.get(dim, {})
    for name, variable in coords.others.items():
        if variable.dims == (dim,) and variable.chunks is None:
            yield name, variable.to_index(), variable.attrs


def named_time(name: Hashable) -> bool:
    return str(name).lower() in ("time", "date", "year")


def is_time(name: Hashable, index: pd.Index, attrs: Mapping[Any, Any]) -> bool:
    """Whether labels are dates or durations, or are called time by their name or by CF."""
    return bool(
        index.dtype.kind in "mM"
        or holds_dates(index, attrs)
        or named_time(name)
        or str(attrs.get("axis")) == "T"
        or str(attrs.get("standard_name")) == "time"
    )


def is_lead(name: Hashable, index: pd.Index, attrs: Mapping[Any, Any]) -> bool:
    """Whether labels are durations, or are called the lead of a forecast by their name or by CF."""
    names = {str(name).lower(), str(attrs.get("standard_name"))}
    return index.dtype.kind == "m" or bool(names & _LEADS)


def numbered(index: pd.Index, attrs: Mapping[Any, Any], period: str | None) -> pd.Index:
    """A number for the year, month or day that each date falls in, or with None for its second."""
    dates = decoded(index, attrs) if index.dtype.kind in "iuf" else index
    number: Any = 0
    for part, count in _PARTS.items():
        values = getattr(dates, part, None)
        values = [getattr(date, part, 0) for date in dates] if values is None else values
        number = number * count + np.nan_to_num(np.asarray(values, float), nan=-1).astype(np.int64)
        if part == period:
            break
    return pd.Index(number)


def decoded(index: pd.Index, attrs: Mapping[Any, Any]) -> Any:
    """Numbers in units such as "days since 1950-01-01", as dates."""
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
