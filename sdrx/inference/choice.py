"""What a criterion for the dimension hands back."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from sdrx.numerics import Array


@dataclass(frozen=True)
class Choice:
    """The chosen dimension, and the evidence."""

    selected: int
    #: Each has a value for the dimensions 0, 1, ...
    columns: Mapping[str, Array]
    facts: Mapping[str, Any] = field(default_factory=dict)

    @classmethod
    def by_tests(cls, columns: Mapping[str, Array], level: float, **facts: Any) -> Choice:
        """The first dimension that is not rejected, or one past the last."""
        stands = np.append(columns["p_value"] > level, True)
        return cls(int(stands.argmax()), columns, {"level": level, **facts})
