"""A report of headings, sentences and small tables, as text and as HTML."""

from __future__ import annotations

import math
import textwrap
from collections.abc import Sequence
from dataclasses import dataclass
from html import escape
from typing import Any

import numpy as np

from sdrx.errors import printable

_WIDTH = 88
#: A list is cut short after this many values.
_LISTED = 12
#: Not every notebook spaces the cells of a table.
_CELL = "padding:0.1em 0.6em;vertical-align:top;"


@dataclass(frozen=True, kw_only=True)
class Section:
    """A heading, and any of: named values, a table, and sentences that are never rewrapped."""

    title: str
    values: Sequence[tuple[str, str]] = ()
    #: Rows of cells. The first row and the first column are headings.
    table: Sequence[Sequence[str]] = ()
    sentences: Sequence[str] = ()

    def text(self) -> str:
        lines = []
        indent = max((len(name) for name, _ in self.values), default=0) + 2
        for name, value in self.values:
            first, *rest = textwrap.wrap(value, max(_WIDTH - indent, 40)) or [""]
            lines += [f"{name}:".ljust(indent) + first, *(" " * indent + line for line in rest)]
        rows = [[printable(" ".join(cell.split())) for cell in row] for row in self.table]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        for name, *cells in rows:
            padded = (cell.rjust(width) for cell, width in zip(cells, widths[1:], strict=True))
            lines.append("  ".join([name.ljust(widths[0]), *padded]))
        return "\n  ".join(map(printable, [self.title, *lines, *self.sentences]))

    def html(self) -> str:
        parts = [f'<div style="margin-top:0.8em"><strong>{escape(self.title)}</strong></div>']
        if self.values:
            parts.append(_html_table([_html_row(pair, "td", "left") for pair in self.values]))
        if self.table:
            head, *body = self.table
            rows = [_html_row(head, "th", "right"), *(_html_row(r, "td", "right") for r in body)]
            parts.append(_html_table(rows))
        return "".join(parts + [f'<div style="{_CELL}">{escape(s)}</div>' for s in self.sentences])


def _html_row(cells: Sequence[str], tag: str, side: str) -> str:
    first, *rest = map(escape, cells)
    others = "".join(f'<{tag} style="{_CELL}text-align:{side}">{cell}</{tag}>' for cell in rest)
    return f'<tr><th style="{_CELL}text-align:left;font-weight:normal">{first}</th>{others}</tr>'


def _html_table(rows: Sequence[str]) -> str:
    style = "margin:0.2em 0;width:auto;font-variant-numeric:tabular-nums"
    return f'<table style="{style}">{"".join(rows)}</table>'


def as_html(sections: Sequence[Section]) -> str:
    """The sections for a notebook. The classes stop Jupyter from typesetting `$x$`."""
    body = "".join(section.html() for section in sections)
    return f'<div class="tex2jax_ignore mathjax_ignore">{body}</div>'


def words(value: Any, *, rounded: bool = False) -> str:
    """A value or a list in brief. NumPy's types read as Python's, which a saved model has.

    What was measured is `rounded` to three digits, or to a whole number if that has more.
    """
    if isinstance(value, np.ndarray) and value.ndim == 0:
        value = value[()]
    if isinstance(value, list | tuple | np.ndarray):
        items = [words(item, rounded=rounded) for item in value[:_LISTED]]
        more = [f"... ({len(value)} in all)"] if len(value) > _LISTED else []
        return ("; " if any(", " in item for item in items) else ", ").join(items + more)
    if isinstance(value, float | np.floating):
        number = float(value)
        whole = number.is_integer() or (rounded and abs(number) >= 100)
        return (
            f"{number:.0f}" if whole and abs(number) < 1e15 else f"{number:.{3 if rounded else 6}g}"
        )
    return str(value)


def column(values: Any, comparable: bool = True) -> list[str]:
    """Numbers with the same decimals: four digits of the largest, as far as that is readable.

    Numbers that are not `comparable`, being in different units, also keep two of the smallest.
    """
    values = np.asarray(values)
    if values.dtype.kind != "f":
        return [words(value) for value in values]
    sizes = np.abs(values[np.isfinite(values) & (values != 0)])
    if not len(sizes):
        return [words(value + 0.0) for value in values]
    high, low = (math.floor(math.log10(size)) for size in (sizes.max(), sizes.min()))
    decimals = max(0, 3 - high, 0 if comparable else 1 - low)
    style = f"z.{decimals}f" if max(high, 0) + decimals < 9 else "z.3e"
    return [format(value, style) for value in values.tolist()]


def tabulate(
    corner: str, names: Sequence[str], columns: Sequence[tuple[str, Sequence[str]]]
) -> list[list[str]]:
    """The rows of a table, from the names of its rows and its headed columns."""
    cells = [[corner, *names], *([heading, *values] for heading, values in columns)]
    return [list(row) for row in zip(*cells, strict=True)]
