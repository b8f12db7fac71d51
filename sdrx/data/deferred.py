"""Results that few users ask for, which a model of small data works out on first use."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, Generic, TypeAlias, TypeVar

from sdrx import engine

T = TypeVar("T")

#: A result, or a function that gives it. That must always give the same one, from its own copies.
Deferred: TypeAlias = T | Callable[[], T]
#: A result is deferred only if its copy of the rows has at most so many values.
MOST_HELD = 2**17


class OnFirstUse(Generic[T]):
    """A field of a record that is set to a `Deferred`, and reads as its result."""

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __set__(self, record: Any, value: Deferred[T]) -> None:
        vars(record)[self._name] = value

    def __get__(self, record: Any, owner: type) -> T:
        if record is None:
            raise AttributeError(self._name)  # to a dataclass, the field has no default
        if callable(value := vars(record)[self._name]):
            with engine.single_threaded_blas():
                value = vars(record)[self._name] = value()
        result: T = value
        return result


def then(value: Deferred[T], function: Callable[[T], T]) -> Deferred[T]:
    """A function of the result, which is deferred if that is."""
    return functools.partial(_composed, function, value) if callable(value) else function(value)


def _composed(function: Callable[[T], T], first: Callable[[], T]) -> T:
    return function(first())
