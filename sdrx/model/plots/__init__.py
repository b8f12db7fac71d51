"""The plots of a model. Matplotlib is imported when the first is drawn."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from sdrx.model.model import Model


@dataclass(frozen=True, repr=False)
class Plots:
    """The plots of a model."""

    model: Model
