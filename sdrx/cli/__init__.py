"""The `sdrx` command: a thin layer over the library, for batch scripts."""

from __future__ import annotations

import io
import logging
import signal
import sys
import threading
import traceback
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NoReturn

from sdrx.cli.advice import reworded
from sdrx.cli.arguments import UsageError, parse
from sdrx.errors import InputError, printable

__all__ = ["main"]

logger = logging.getLogger("sdrx")


class _Terminated(KeyboardInterrupt):
    """SIGTERM, which unwinds as Ctrl-C does."""


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command, and give its exit status."""
    with _as_a_command():
        try:
            arguments = parse(sys.argv[1:] if argv is None else list(argv))
            logger.setLevel(max(logging.DEBUG, logging.WARNING - 10 * arguments.verbose))
            arguments.run(arguments)
        except KeyboardInterrupt as stop:
            number = _signal_of(stop)
            logger.error("Stopped by %s.", number.name)
            return 128 + number
        except Exception as error:
            if logger.isEnabledFor(logging.DEBUG):
                traceback.print_exc()
            explained = isinstance(error, InputError | OSError | ImportError) and str(error)
            logger.error("%s", explained or f"{type(error).__name__}: {error}")
            return 2 if isinstance(error, UsageError) else 1
    return 0


class _OneLine(logging.Handler):
    """Writes each record as one line, clear of any progress bar."""

    def emit(self, record: logging.LogRecord) -> None:
        from tqdm import tqdm

        text = printable(" ".join(reworded(record.getMessage()).split()))
        tqdm.write(f"sdrx: {record.levelname.lower()}: {text}", file=sys.stderr, nolock=True)


def _terminate(*_: object) -> NoReturn:
    signal.signal(signal.SIGTERM, signal.SIG_IGN)  # a repeat must not cut the clean-up short
    raise _Terminated


def _signal_of(stop: KeyboardInterrupt) -> signal.Signals:
    return signal.SIGTERM if isinstance(stop, _Terminated) else signal.SIGINT


def _resend(lost: sys.UnraisableHookArgs) -> None:
    """Python drops an interrupt that lands in a finaliser, or in Dask's garbage-collection hook."""
    if not isinstance(lost.exc_value, KeyboardInterrupt):
        sys.__unraisablehook__(lost)
        return
    signal.signal(signal.SIGTERM, _terminate)
    timer = threading.Timer(0.05, signal.raise_signal, [_signal_of(lost.exc_value)])
    timer.daemon = True
    timer.start()


@contextmanager
def _as_a_command() -> Iterator[None]:
    """Log and warn in single lines on standard error, and clean up on SIGTERM."""
    if isinstance(sys.stdout, io.TextIOWrapper):  # for names that the locale has no letters for
        sys.stdout.reconfigure(errors="backslashreplace")
    handler, level = _OneLine(), logger.level
    logger.addHandler(handler)
    earlier = signal.signal(signal.SIGTERM, _terminate)
    hook, sys.unraisablehook = sys.unraisablehook, _resend
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: logger.warning("%s", message)
            yield
    finally:
        sys.unraisablehook = hook
        signal.signal(signal.SIGTERM, earlier)
        logger.removeHandler(handler)
        logger.setLevel(level)
