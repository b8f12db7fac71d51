"""What a criterion for the dimension hands back, and what several ask of a problem."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from sdrx.numerics import Array
from sdrx.pipeline.options import SAMPLES_PER_FEATURE
from sdrx.plugin import Problem

#: Rows that are worth this nearly as much as independent ones do not spoil a test.
HARMLESS_INFLATION = 1.1


@dataclass(frozen=True, kw_only=True)
class Choice:
    """The chosen dimension, and the evidence."""

    selected: int
    #: Each has a value for the dimensions 0, 1, ...
    columns: Mapping[str, Array]
    facts: Mapping[str, Any] = field(default_factory=dict)

    @classmethod
    def by_tests(cls, columns: Mapping[str, Array], level: float | Array, **facts: Any) -> Choice:
        """The first dimension that is not rejected, or one past the last. Each may have a level."""
        stands = np.append(columns["p_value"] > level, True)
        facts = {"level": float(np.max(level)), **facts}
        return cls(selected=int(stands.argmax()), columns=columns, facts=facts)


def room(problem: Problem) -> int:
    """The dimension of x. Where its rank is far below its shape, the zeros count as noise."""
    low = 2 * problem.rank <= min(problem.p, problem.n_rows - 1)
    return problem.p if low else problem.rank


def crowded(problem: Problem) -> bool:
    """Whether the fit is regularised, or has few samples for its features."""
    return problem.projection.regularized or problem.n < SAMPLES_PER_FEATURE * problem.n_features
