"""Tells the user how long work is going."""

from __future__ import annotations

import logging
from collections.abc import Iterator
from contextlib import contextmanager

logger = logging.getLogger("sdrx")


@contextmanager
def reporting(label: str, show: bool | None) -> Iterator[None]:
    """Report the passes made inside this context under `label`."""
    logger.debug("%s: started", label)
    yield
