"""What `sdrx methods NAME` says about a method."""

from __future__ import annotations

import dataclasses
import textwrap
from typing import Any

from sdrx.plugin.descriptions import descriptions, overview
from sdrx.plugin.method import Method, Traits, option_fields

_WIDTH = 94


def describe(cls: type[Method]) -> str:
    """The method's docstring, its options as flags, and the traits that it has by default."""
    fields, options, traits = option_fields(cls), [], []
    for field in fields:
        flag = f"--{field.name.replace('_', '-')}  {default_of(field)}".rstrip()
        options.append(_entry(flag, descriptions(cls).get(field.name, "")))
    # Traits may depend on the options, so they are known only if every option has a default.
    if not any(f.default is f.default_factory is dataclasses.MISSING for f in fields):
        held = [name for name, value in dataclasses.asdict(cls().traits).items() if value is True]
        traits = [_entry(name, descriptions(Traits).get(name, "")) for name in held]
    lists = {"Options:": options, "Traits:": traits}
    parts = ["\n".join([title, *entries]) for title, entries in lists.items() if entries]
    return "\n\n".join([overview(cls), *parts])


def default_of(field: dataclasses.Field[Any]) -> str:
    return "" if field.default is dataclasses.MISSING else f"(default: {field.default!r})"


def _entry(heading: str, text: str) -> str:
    lines = textwrap.wrap(text, _WIDTH, break_on_hyphens=False)
    return "\n      ".join([f"  {heading}", *lines])
