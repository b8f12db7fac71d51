"""How many components the data supports."""

from __future__ import annotations

from sdrx.pipeline.settings import Settings
from sdrx.pipeline.space import Space
from sdrx.plugin import Method


def choose_components(space: Space, method: Method, settings: Settings) -> tuple[int, str]:
    """The dimension by the method's default criterion, and that criterion's name."""
    raise NotImplementedError
