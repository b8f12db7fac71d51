"""Holds a method that chooses among models to those that have directions."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from sdrx.plugin import Method


def with_directions(method: Method) -> Method | None:
    """A form of the method whose scores are sure to be linear in x, if it has one.

    Where that depends on the fit, the method may offer one with a `with_directions()` of its own.
    """
    if method.traits.linear is not None:
        return method if method.traits.linear else None
    own: Any = method
    if hasattr(own, "inner"):
        inner = with_directions(own.inner)
        return None if inner is None else replace(own, inner=inner)
    return own.with_directions() if hasattr(own, "with_directions") else None
