"""Reads what a class's docstring says about its fields.

A field is described once, in a "Parameters" or "Attributes" section in NumPy's style. `help()` and
the API reference show that as it is, and the command line takes it from here.
"""

from __future__ import annotations

import inspect
import re

# A heading and its underline, and all up to the next heading.
_SECTION = re.compile(r"^(?:Parameters|Attributes)\n-+\n(.*?)(?=^\w[\w ]*\n-+$|\Z)", re.M | re.S)
# A line of names, perhaps with a type, and the indented lines below it.
_ENTRY = re.compile(r"^(\w+(?:, \w+)*)(?: *:.*)?\n((?: +.*\n?)+)", re.M)


def descriptions(cls: type) -> dict[str, str]:
    """The description of each field that has one, on one line. A subclass inherits them."""
    return {
        name: " ".join(text.split())
        for base in reversed(cls.__mro__)
        for section in _SECTION.findall(inspect.cleandoc(base.__doc__ or ""))
        for names, text in _ENTRY.findall(section)
        for name in names.split(", ")
    }


def overview(cls: type) -> str:
    """The docstring without the descriptions of the fields."""
    return _SECTION.sub("", inspect.getdoc(cls) or "").strip()
