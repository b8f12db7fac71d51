"""A method that prepares the data for another. As a method, it does so again in every fold."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

from sdrx.plugin import Method


@dataclass(frozen=True, kw_only=True)
class Wrapper(Method):
    """To the user it is the `inner` method, whose name and options it has."""

    inner: Method

    @property
    def name(self) -> str:  # type: ignore[override]
        return self.inner.name

    def options(self) -> dict[str, Any]:
        return self.inner.options()

    def check(self) -> None:
        self.inner.check()


def innermost(method: Method) -> Method:
    """The method behind any wrappers."""
    return innermost(method.inner) if isinstance(method, Wrapper) else method


def with_directions(method: Method) -> Method | None:
    """A form of the method whose scores are sure to be linear in x, if it has one.

    Where that depends on the fit, the method may offer one with a `with_directions()` of its own.
    """
    if method.traits.linear is not None:
        return method if method.traits.linear else None
    if isinstance(method, Wrapper):
        inner = with_directions(method.inner)
        return None if inner is None else replace(method, inner=inner)
    return method.with_directions() if hasattr(method, "with_directions") else None
