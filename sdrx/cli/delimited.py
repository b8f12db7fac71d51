"""Finds the table in a CSV file, as a spreadsheet saves it."""

from __future__ import annotations

import csv
import io
import unicodedata
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pandas as pd

from sdrx import engine
from sdrx.errors import InputError, warn
from sdrx.numerics import Array

_TEXT = "string[pyarrow]"
# Tables have too few letters to tell one single-byte encoding from another, so there is only one.
_ENCODINGS = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252")
_SEPARATORS = [",", ";", "\t", "|", " "]
# The separator is judged from about so many characters.
_JUDGED = 2**15
# The float64 values' worth of memory that reading takes, for each byte of the file.
_VALUES_PER_BYTE = 2
_NUMBER = r"[-+]?(([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?|[iI]nf(inity)?)"
_MISSING = ["", "NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "-nan", "NULL", "null"]


@dataclass(frozen=True, kw_only=True)
class Spelling:
    """What the user says of how a file is written."""

    separator: str | None = None
    encoding: str | None = None
    decimal: str | None = None
    date_format: str | None = None


@dataclass(frozen=True, kw_only=True)
class Sheet:
    """A table's cells as text and as numbers, with a mask of those that hold other text.

    Each is indexed by the file and the row in it. Missing cells are NA in the first two.
    """

    text: pd.DataFrame
    numbers: pd.DataFrame
    words: pd.DataFrame

    def each(self, change: Callable[[pd.DataFrame], pd.DataFrame]) -> Sheet:
        return Sheet(**{name: change(part) for name, part in vars(self).items()})


def read(path: str, spelling: Spelling) -> Sheet:
    """The file's table, less titles above it, empty rows and columns, and totals below it."""
    import pyarrow as pa

    grid = _grid(path, _decoded(path, spelling.encoding), spelling.separator)
    # All the cells as one array, column after column, so that wide tables are as quick as tall.
    pieces = pa.table({"cells": pd.concat([column for _, column in grid.items()]).array})
    cells = pd.Series(pieces["cells"].combine_chunks(), dtype=_TEXT).fillna("").str.strip()
    height = len(grid)

    def shaped(flat: pd.Series, dtype: type) -> Array:
        return np.asarray(flat.to_numpy(dtype).reshape(height, -1, order="F"))

    filled, missing = shaped(cells != "", bool), cells.isin(_MISSING)
    numbers = shaped(_numbers(cells, spelling.decimal), float)
    columns = np.flatnonzero(filled.any(axis=0))
    header, rows = _find_table(path, filled[:, columns], numbers[:, columns])
    names = cells.iloc[columns * height + header].tolist()
    _check_header(path, names, numbers[header, columns], filled[np.ix_(rows, columns)], rows)
    if _ends_in_totals(numbers[np.ix_(rows, columns)]):
        warn(f"Row {rows[-1] + 1} of {path} holds the totals of the others, so it was left out.")
        rows = rows[:-1]

    index = pd.MultiIndex.from_product([[path], rows + 1])
    text, at = cells.mask(missing).array, np.ix_(rows, columns)
    by_name = {name: text[rows + j * height] for name, j in zip(names, columns, strict=True)}
    return Sheet(
        text=pd.DataFrame(by_name, index),
        numbers=pd.DataFrame(numbers[at], index, names),
        words=pd.DataFrame((np.isnan(numbers) & ~shaped(missing, bool))[at], index, names),
    )


def _decoded(path: str, encoding: str | None) -> str:
    import chardet
    import fsspec

    # A list, so that brackets in the name are not taken for a pattern.
    (source,) = fsspec.open_files([path], compression="infer", expand=False)
    way_out = "CSV is read whole. Save it as Parquet, which is read chunk by chunk."
    with source as file:
        content = bytearray()
        while piece := file.read(2**24):
            content += piece
            engine.check_memory(_VALUES_PER_BYTE * len(content), f"Reading {path}", way_out)
    if content.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        raise InputError(f"{path} is a workbook or an archive, not text. Save the sheet as CSV.")
    if encoding is None:
        found = chardet.detect(content, max_bytes=len(content) + 1, include_encodings=_ENCODINGS)
        encoding = found["encoding"] or "utf-8"
        if not encoding.lower().startswith("utf") and not content.isascii():
            warn(f"{path} was read as {encoding}. If its names look wrong, pass --encoding.")
    try:
        text = io.TextIOWrapper(io.BytesIO(content), encoding).read()
    except (UnicodeError, LookupError) as error:
        raise InputError(
            f"{path} cannot be read as {encoding} text: {error}. Name its encoding with "
            "--encoding, or save it as UTF-8."
        ) from None
    text = text.removeprefix("\ufeff").replace("\0", "").replace("\N{NO-BREAK SPACE}", " ")
    return unicodedata.normalize("NFC", text)


def _grid(path: str, text: str, separator: str | None) -> pd.DataFrame:
    """Every cell as text, with a row for each that a spreadsheet would show."""
    import clevercsv

    if not text.strip():
        raise InputError(f"{path} is empty.")
    start = text[: text.find("\n", _JUDGED) + 1 or None]
    if separator is None:
        dialect = clevercsv.Detector().detect(start[: 2 * _JUDGED], delimiters=_SEPARATORS)
        separator = (dialect and dialect.delimiter) or ","
    try:
        lines = csv.reader(io.StringIO(start), delimiter=separator, skipinitialspace=True)
        return pd.read_csv(
            io.BytesIO(text.encode()),
            sep=separator,
            names=range(max(map(len, lines))),
            dtype=_TEXT,
            na_filter=False,
            skipinitialspace=True,
            skip_blank_lines=False,
        )
    except (pd.errors.ParserError, csv.Error) as error:
        raise InputError(
            f"{path} is not a table with {separator!r} between its cells: {str(error).strip()}. "
            "Look there for a stray quote or separator, or pass --separator."
        ) from None


def _numbers(cells: pd.Series, decimal: str | None) -> pd.Series:
    """The cells' numbers, or NaN. Once the decimal mark is known, thousands may be marked too."""
    cells = cells.str.replace("\N{MINUS SIGN}", "-")
    if decimal is not None:
        marks = "[" + ("." if decimal == "comma" else ",") + "' \u202f]"
        grouped = cells.str.fullmatch(f"[-+]?[1-9][0-9]?[0-9]?({marks}[0-9]{{3}})+([,.][0-9]*)?")
        cells = cells.mask(grouped, cells.str.replace(marks, "", regex=True))
    if decimal == "comma":
        cells = cells.mask(cells.str.contains(".", regex=False), "").str.replace(",", ".")
    return cells.where(cells.str.fullmatch(_NUMBER), "nan").astype("float64[pyarrow]").astype(float)


def _find_table(path: str, filled: Array, numbers: Array) -> tuple[int, Array]:
    """The header, which is the first row to name most columns; and the rows of data below it."""
    beyond_first = filled[:, 1:].sum(axis=1)
    # pandas and R leave the first column, of row names, without a name.
    named = beyond_first + (filled[:, 0] | (beyond_first > 0))
    header = int(np.argmax(named > filled.shape[1] / 2)) if filled.size else 0
    rows = header + 1 + np.flatnonzero(filled[header + 1 :].any(axis=1))
    if filled.shape[1] > 2:
        footnotes = (beyond_first[rows] == 0) & np.isnan(numbers[rows, 0])
        rows = rows[: len(np.trim_zeros(~footnotes, "b"))]
    if not len(rows):
        raise InputError(f"{path} has no rows of data below a header.")
    return header, rows


def _check_header(path: str, names: list[str], numbers: Array, filled: Array, rows: Array) -> None:
    # Numbers that name columns, such as wavelengths or years, are in order.
    steps = np.diff(numbers[~np.isnan(numbers)])
    if 2 * len(steps) >= len(names) - 1 and not ((steps > 0).all() or (steps < 0).all()):
        raise InputError(
            f"{path} starts with numbers, such as {names[int(np.nanargmax(numbers))]}, where the "
            "names of its columns should be. Add a row of names."
        )
    if "" in names[1:]:
        column = names.index("", 1)
        raise InputError(
            f"Row {rows[filled[:, column].argmax()] + 1} of {path} has a value after the column "
            f"{names[column - 1]!r}, under no name. Name that column, or put quotes around text "
            "that holds the separator. If the cells were split wrongly, pass --separator."
        )
    if (repeated := pd.Index(names).duplicated()).any():
        raise InputError(f"{path} has two columns called {names[repeated.argmax()]!r}. Rename one.")


def _ends_in_totals(numbers: Array) -> bool:
    """Whether most numbers in the last row are the sums of their columns."""
    above, last = np.nan_to_num(numbers[:-1], posinf=0, neginf=0), numbers[-1]
    # Within a thousandth, since the others may be shown rounded. A short sum could be chance.
    summed = np.isclose(above.sum(axis=0), last, rtol=1e-3, atol=0) & (last != 0)
    summed &= np.count_nonzero(above, axis=0) >= 5
    return bool(2 * summed.sum() > np.isfinite(last).sum())
