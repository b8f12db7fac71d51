"""The library's error and warning, and the checks on options that raise them."""

from __future__ import annotations

import difflib
import numbers
import re
import sys
import warnings
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from types import FrameType


class InputError(ValueError):
    """The data or an option cannot give a right answer. The message names the way out."""


class MethodError(InputError, TypeError):
    """A method broke the rules for plugins. The message names it."""


class SDRWarning(UserWarning):
    """A result was computed, but there is a reason to doubt it."""


# Control codes, the marks that reorder or break a line, and halves of undecodable characters.
_CONTROLS = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
_quiet = ContextVar("quiet", default=False)


@contextmanager
def quiet() -> Iterator[None]:
    """Silence `warn` in this thread, so that refits do not repeat what the fit has said."""
    token = _quiet.set(True)
    try:
        yield
    finally:
        _quiet.reset(token)


def warn(message: str) -> None:
    """Issue an `SDRWarning` that points at the user's own line."""
    if _quiet.get():
        return
    frame: FrameType | None = sys._getframe()
    level = 1
    while frame and frame.f_globals.get("__name__", "").startswith(("sdrx.", "sdrx_plugins.")):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, SDRWarning, stacklevel=level)


def printable(text: str) -> str:
    """The text with each character that would steer a terminal spelled out, as in `\\x1b`."""
    return _CONTROLS.sub(lambda found: ascii(found[0])[1:-1], text)


def unknown(kind: str, name: object, known: Iterable[object]) -> InputError:
    """The error for a name that is not among `known`, with the nearest one suggested."""
    names = sorted(str(item) for item in known)
    nearest = difflib.get_close_matches(str(name).lower(), names, n=1, cutoff=0.5)
    hint = f" Did you mean {nearest[0]!r}?" if nearest else ""
    listed = ", ".join(names[:40]) + (", ..." if len(names) > 40 else "")
    return InputError(f"Unknown {kind} {name!r}.{hint} Known: {listed or 'none'}.")


def check_choice(option: str, value: object, choices: Collection[object]) -> None:
    """Refuse a value that is not one of `choices`."""
    if not any(type(value) is type(choice) and value == choice for choice in choices):
        raise unknown(option, value, choices)


def check_count(option: str, value: object, minimum: int = 1) -> None:
    """Refuse anything but an integer of at least `minimum`."""
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or int(value) < minimum:
        raise InputError(f"{option} must be an integer of at least {minimum}, not {value!r}.")


def check_number(option: str, value: object, low: float = 0, high: float = float("inf")) -> None:
    """Refuse anything but a number with `low <= value < high`."""
    if isinstance(value, bool) or not (
        isinstance(value, numbers.Real) and low <= float(value) < high
    ):
        raise InputError(f"{option} must be a number in [{low:g}, {high:g}), not {value!r}.")
