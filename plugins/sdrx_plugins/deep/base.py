"""The options that the networks share, and their need of JAX."""

from __future__ import annotations

import importlib
from dataclasses import dataclass

from sdrx.plugin import InputError, Method, check_count


@dataclass(frozen=True, kw_only=True)
class NetworkMethod(Method):
    """A method that trains networks."""

    width: int = 32
    max_steps: int = 20_000

    def __post_init__(self) -> None:
        check_count("width", self.width)
        check_count("max_steps", self.max_steps)

    def check(self) -> None:
        try:
            importlib.import_module("sdrx_plugins.deep.descent")
        except ImportError as error:
            raise InputError(
                f"{self.name} needs JAX and optax ({error}). Install the deep extra: in a clone "
                'of sdrx, run pip install ".[deep]".'
            ) from error
