"""The criteria that come from a method's own tests and likelihood."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from sdrx.errors import warn
from sdrx.inference.choice import Choice
from sdrx.inference.resampling import MOST_ROWS
from sdrx.inference.rows import Rows, series_clock
from sdrx.inference.study import Study
from sdrx.numerics import Array
from sdrx.plugin import ChiSquare, Theory

#: For each criterion, the part of a method's theory that it needs.
NEEDS = {
    "chi2": "chi2",
    "weighted_chi2": "weighted_chi2",
    "lrt": "likelihood",
    "aic": "likelihood",
    "bic": "likelihood",
}


def offered(theory: Theory) -> list[str]:
    return [criterion for criterion, part in NEEDS.items() if getattr(theory, part) is not None]


def by_theory(study: Study, criterion: str, most: int, level: float) -> Choice:
    """Test, or score, the dimensions up to `most`."""
    problem, part = study.problem, getattr(study.method.theory(), NEEDS[criterion])
    if dependent(study):
        warn(
            f"{criterion} takes the samples to be independent, but they are correlated in time or "
            "share a y, so it will find too many directions. The default criterion allows for that."
        )
    if NEEDS[criterion] != "likelihood":
        tests = part(problem, most)
    elif criterion == "lrt":
        full, fits = part(problem, study.limit), [part(problem, d) for d in range(most)]
        tests = [
            ChiSquare(2 * (full.value - fit.value), full.parameters - fit.parameters, fit.assumes)
            for fit in fits
        ]
    else:
        fits = [part(problem, d) for d in range(most + 1)]
        value, df = np.array([f.value for f in fits]), np.array([f.parameters for f in fits])
        score = (2 if criterion == "aic" else np.log(problem.n)) * df - 2 * value
        columns = {"score": score, "log_likelihood": value, "df": df}
        return Choice(int(score.argmin()), columns, {"assumes": fits[0].assumes})
    return Choice.by_tests(tabulate(tests), level, assumes=tests[0].assumes)


def tabulate(tests: Sequence[ChiSquare]) -> dict[str, Array]:
    """The tests as columns. `scale` is among them if any test has one."""
    names = ["statistic", "df", "p_value"] + ["scale"] * any(test.scale != 1 for test in tests)
    return {name: np.array([getattr(test, name) for test in tests], float) for name in names}


def dependent(study: Study) -> bool:
    """Whether x and y both persist, in time or within a step, enough to spoil a test. One pass."""
    if series_clock(study) is None or study.problem.survey.table is None:
        return False
    rows = Rows.of(study, MOST_ROWS)
    return rows.memory[0] * rows.memory[1] > 0.05 or rows.design_effect > 1.1
