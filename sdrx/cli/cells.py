"""Gives each column of CSV files its type. A cell that does not fit it is named, never guessed."""

from __future__ import annotations

import warnings
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
import pandas as pd
from pandas.tseries.api import guess_datetime_format

from sdrx.cli.delimited import Sheet, Spelling
from sdrx.errors import InputError

#: A spreadsheet runs a cell that starts so as a formula, unless an apostrophe comes first.
FORMULA = r"\s*[-=+@＝＋－＠]|[\t\r\n]"  # noqa: RUF001
# A number with marks that we do not read, as in 1,234.5 and (12) and $3 and 5%.
_NUMBER_LIKE = r"[-+(']?\s*[$€£¥]?\s*-?[.,]?\d[\d.,'\s]*([eE][-+]?\d+)?\s*[-)%$€£]?"
_DATE_LIKE = r"\d{4}([-/.])\d\d?\1\d|\d{4}-[01]\d$|\d\d?([-/. ])(\d\d?|\w{3,9})\2\d\d(\d\d)?\b"
_DATE_LIKE += r"|[A-Za-z]{3,9} \d\d?, \d{4}"
# A column's kind is judged from about so many of its cells.
_JUDGED = 200


def joined(sheets: Sequence[Sheet]) -> Sheet:
    """The rows of several files, which must have the same columns."""
    first = sheets[0].text
    for sheet in sheets[1:]:
        if len(odd := first.columns.symmetric_difference(sheet.text.columns)):
            raise InputError(
                f"Only one of {first.index[0][0]} and {sheet.text.index[0][0]} has the column "
                f"{odd[0]!r}. Tables must have the same columns; y may come from --y-from."
            )
    if len(sheets) == 1:
        return sheets[0]
    parts = ("text", "numbers", "words")
    return Sheet(**{part: pd.concat([getattr(sheet, part) for sheet in sheets]) for part in parts})


def typed(
    sheet: Sheet,
    spelling: Spelling,
    *,
    used: Collection[Any],
    labels: Collection[Any],
    categorical: Collection[Any],
    text: Collection[Any],
) -> pd.DataFrame:
    """The `used` columns, and any of dates.

    `labels` and `categorical` columns are whole numbers if that loses nothing, and `text` never.
    """
    has_words, has_numbers = sheet.words.any(), sheet.numbers.notna().any()
    whole, found = (sheet.numbers % 1 == 0).all() & (sheet.numbers.abs() < 2**53).all(), {}
    for name, column in sheet.text.items():
        may_be_dates = name not in text and name not in categorical
        may_be_dates &= bool(has_words[name] or spelling.date_format)
        if may_be_dates and (dates := _dates(column, spelling.date_format)) is not None:
            found[name] = dates
        elif name not in used:
            continue
        elif name in text:
            found[name] = _text(column)
        elif name in labels or name in categorical:
            integers = sheet.numbers[name].astype(np.int64) if whole[name] else None
            same = integers is not None and (integers.astype(column.dtype) == column).all()
            found[name] = integers if same else _text(column)
        elif not has_words[name]:
            found[name] = sheet.numbers[name].astype(np.int64 if whole[name] else np.float64)
        elif not has_numbers[name] and column.dropna().str.lower().isin(["true", "false"]).all():
            truth = column.str.lower() == "true"
            found[name] = truth.astype("boolean" if truth.hasnans else bool)
        else:
            _refuse_spoilt_numbers(column, sheet.words[name], spelling.decimal)
            _refuse_two_spellings(column)
            found[name] = _text(column)
    return pd.DataFrame({name: column.array for name, column in found.items()})


def _text(column: pd.Series) -> pd.Series:
    """Text as it was before we wrote it for a spreadsheet."""
    return column.str.replace(f"^'({FORMULA})", r"\1", regex=True)


def _mostly(column: pd.Series, pattern: str) -> bool:
    cells = column.dropna()
    some = cells.iloc[:: len(cells) // _JUDGED + 1].astype(object)
    return len(some) > 0 and bool(some.str.match(pattern).mean() >= 0.5)


def _cell(column: pd.Series, wrong: pd.Series) -> str:
    (path, row), value = column.index[at := wrong.to_numpy(bool).argmax()], column.iloc[at]
    return f"Row {row} of {path} has {value!r} in the column {column.name!r}"


def _refuse_spoilt_numbers(column: pd.Series, words: pd.Series, decimal: str | None) -> None:
    """Numbers with a few words or marks among them would otherwise become categories."""
    if not _mostly(column, f"(?:{_NUMBER_LIKE})$"):
        return
    value = column[words].iloc[0]
    way_out = "Correct the cell, or leave it empty if it is missing."
    if decimal is None and "," in value:
        way_out = "Pass --decimal comma if that is its decimal mark, and else --decimal point."
    elif words.iloc[0] and words.sum() == 1:
        way_out = "If that row holds units or more names, delete it. " + way_out
    raise InputError(
        f"{_cell(column, words)}, which is not a plain number, in a column of numbers. {way_out} "
        "If the column holds categories, name it with --categorical."
    )


def _refuse_two_spellings(column: pd.Series) -> None:
    """`North` and `NORTH.` are one category typed in two ways, but genotypes Aa and AA are two."""
    commonest_first = column.value_counts().index
    plain = commonest_first.str.normalize("NFKC").str.casefold().str.rstrip(".")
    plain = plain.str.replace(r"\s+", " ", regex=True)
    if not (repeated := plain.duplicated()).any():
        return
    rare = repeated.argmax()
    usual = commonest_first[plain == plain[rare]][0]
    raise InputError(
        f"{_cell(column, column.isin([commonest_first[rare]]))}, where other rows have {usual!r}. "
        "If they are one category, spell them alike. If they are two, name the column with "
        "--categorical."
    )


def _dates(column: pd.Series, given: str | None) -> pd.Series | None:
    """The column as dates, or None if it holds something else."""
    if given is not None:
        forms = [given]
    elif not _mostly(column, _DATE_LIKE):
        return None
    else:
        forms = _forms(column.dropna().astype(object))
    read = [pd.to_datetime(column, format=form, errors="coerce", utc=True) for form in forms]
    best = max(read, key=pd.Series.count)
    if given is not None and 2 * best.count() <= column.count():
        return None if not _mostly(column, _DATE_LIKE) else _dates(column, None)
    if (unread := best.isna() & column.notna()).any():
        raise InputError(
            f"{_cell(column, unread)}, which does not read as a date. Correct it, or give the "
            "dates' form, as in --date-format %d/%m/%y. If these are not dates, name the column "
            "with --categorical or --drop."
        )
    for other in read:
        if other.count() == best.count() and (differ := (other != best) & best.notna()).any():
            raise InputError(
                f"{_cell(column, differ)}, and no date there shows whether the day or the month "
                f"comes first. Pass --date-format '{forms[0]}' or --date-format '{forms[1]}'."
            )
    return _in_own_zone(best, column)


def _in_own_zone(utc: pd.Series, text: pd.Series) -> pd.Series:
    """Times at the largest offset that is written, at which a local midnight keeps its day."""
    offsets = text.str.extract(r":\d\d(?:\.\d+)? ?(?P<offset>[-+]\d\d:?\d\d)$").offset.dropna()
    times = [pd.Timestamp(f"2000-01-01T00:00{offset}") for offset in offsets.unique()]
    if not any(time.utcoffset() for time in times):
        return utc.dt.tz_localize(None)
    return utc.dt.tz_convert(min(times).tzinfo)


def _forms(cells: pd.Series) -> list[str]:
    """The ways in which the first date could be read."""
    first = next(cell for cell in cells if pd.Series([cell], dtype=object).str.match(_DATE_LIKE)[0])
    if first[:4].isdecimal():
        return ["ISO8601"]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # that the first date can be read in only one way
        forms = [guess_datetime_format(first, dayfirst=order) for order in (True, False)]
    return list(dict.fromkeys(filter(None, forms))) or ["ISO8601"]
