"""Tells the user how long work is going, with a bar and through `logging`.

A short call pays only for a counter and a look at the clock on each pass. Whether anyone is
watching is not asked, nor tqdm imported, until the call has turned out to be long.
"""

from __future__ import annotations

import logging
import sys
import threading
from collections.abc import Iterable, Iterator, Sized
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from time import monotonic
from typing import Any, TypeVar

T = TypeVar("T")

logger = logging.getLogger("sdrx")

#: Seconds of work before a bar shows unasked.
DELAY = 2.0
# Seconds between redraws on a screen, and in a file, which keeps every one.
_ON_SCREEN, _IN_FILE = 0.1, 5.0


class Call:
    """One call of a public function: how far it has got, and what its passes share."""

    def __init__(self, label: str, show: bool | None) -> None:
        self.label = label
        self.passes = 0
        #: Where each loop that is under way has got to, outermost first.
        self.loops: list[str] = []
        #: What one pass leaves for the next.
        self.shared: dict[Any, Any] = {}
        #: What to undo when the call ends.
        self.cleanup = ExitStack()
        self.started = monotonic()
        self._show = show
        self._due = self.started + (0 if show else DELAY)
        self._fraction = 0.0
        self._bar: Any = None
        self._lock = threading.Lock()
        self._thread = threading.current_thread()

    @property
    def watched(self) -> bool:
        """Whether a bar is to show, now or once the call is long."""
        if self._show is None:
            self._show = self._thread is threading.main_thread() and _interactive()
        return self._show

    def begin_pass(self) -> None:
        self.passes += 1
        self.update(0.0)

    def update(self, fraction: float | None = None) -> None:
        """Note how much of the pass is done, and redraw if that is due. Any thread may call."""
        if fraction is not None:
            self._fraction = fraction
        if monotonic() >= self._due and self.watched:
            with self._lock:
                self._draw()
                self._due = monotonic() + (_ON_SCREEN if _interactive() else _IN_FILE)

    def _draw(self) -> None:
        minutes, seconds = divmod(int(monotonic() - self.started), 60)
        place = ", ".join(self.loops + [f"pass {self.passes}"] * bool(self.passes))
        text = f"{self.label} [{minutes:02}:{seconds:02}] {place}"
        if self._bar is None:
            from tqdm import tqdm

            self._bar = tqdm(
                desc=text,
                total=1.0,
                initial=self._fraction,
                bar_format="{desc} {percentage:3.0f}%|{bar}|",
                dynamic_ncols=True,
            )
            self.cleanup.push(self._close)
        else:
            self._bar.n = self._fraction
            self._bar.set_description_str(text)

    def _close(self, error: type[BaseException] | None, *_: object) -> None:
        with self._lock:
            self._show = False
            self._fraction = self._fraction if error else 1.0
            self._draw()
            self._bar.close()


_current: ContextVar[Call | None] = ContextVar("sdrx_call", default=None)


def current() -> Call:
    """The call under way. Work outside any is silent, and shares nothing."""
    return _current.get() or Call("sdrx", False)


@contextmanager
def reporting(label: str, show: bool | None) -> Iterator[None]:
    """Report the passes made inside this context under `label`. A call within a call joins it."""
    if _current.get() is not None:
        yield
        return
    call = Call(label, show)
    token = _current.set(call)
    try:
        with call.cleanup:
            yield
    finally:
        _current.reset(token)
        call.shared.clear()
    logger.info("%s: done in %.3g s, passes: %d", label, monotonic() - call.started, call.passes)


def iterations(items: Iterable[T], name: str = "iteration") -> Iterator[T]:
    """The items of a long loop, counted on the progress bar and in the log.

    Examples
    --------
    >>> [step for step in iterations(range(3), "round")]
    [0, 1, 2]
    """
    call = current()
    limit = f"/{len(items)}" if isinstance(items, Sized) else ""
    outer = call.loops
    try:
        for count, item in enumerate(items, 1):
            call.loops = [*outer, f"{name} {count}{limit}"]
            logger.debug("%s: %s", call.label, call.loops[-1])
            call.update()
            yield item
    finally:
        call.loops = outer


def _interactive() -> bool:
    """Whether this process writes to a terminal or a notebook."""
    shell = getattr(sys.modules.get("IPython"), "get_ipython", lambda: None)()
    return hasattr(shell, "kernel") or getattr(sys.stderr, "isatty", lambda: False)()
