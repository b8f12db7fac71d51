"""The criteria that come from a method's own tests and likelihood."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from sdrx.errors import InputError
from sdrx.numerics import Array
from sdrx.pipeline.solve import max_components
from sdrx.plugin import ChiSquare, Method, Problem, Theory
from sdrx.tuning.choice import HARMLESS_INFLATION, Choice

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


def by_theory(
    problem: Problem, method: Method, criterion: str, most: int, level: float | Array
) -> Choice:
    """Test, or score, the dimensions up to `most`."""
    part = getattr(method.theory(), NEEDS[criterion])
    if NEEDS[criterion] != "likelihood":
        tests = part(problem, most)
    elif criterion == "lrt":
        full = part(problem, max_components(problem, method))
        fits = [part(problem, d) for d in range(most)]
        tests = [
            ChiSquare(2 * (full.value - fit.value), full.parameters - fit.parameters, fit.assumes)
            for fit in fits
        ]
    else:
        fits = [part(problem, d) for d in range(most + 1)]
        value, df = np.array([f.value for f in fits]), np.array([f.parameters for f in fits])
        score = (2 if criterion == "aic" else np.log(problem.n)) * df - 2 * value
        columns = {"score": score, "log_likelihood": value, "df": df}
        return Choice(
            selected=int(score.argmin()), columns=columns, facts={"assumes": fits[0].assumes}
        )
    columns = tabulate(tests, scaled=any(test.scale != 1 for test in tests))
    return Choice.by_tests(columns, level, assumes=tests[0].assumes)


def tabulate(tests: Sequence[ChiSquare], *, scaled: bool = True) -> dict[str, Array]:
    """The tests as columns, with or without their `scale`."""
    names = ["statistic", "df", "p_value"] + ["scale"] * scaled
    return {name: np.array([getattr(test, name) for test in tests], float) for name in names}


def dependent(problem: Problem) -> bool:
    """Whether the rows depend on each other enough to spoil a test."""
    return problem.blocks.inflation > HARMLESS_INFLATION or max(problem.blocks.length) > 1


def check_asymptotic(problem: Problem, what: str, instead: str, crowded: bool) -> None:
    """Refuse large-sample theory where it does not hold."""
    size = f"{problem.n:.6g} independent samples of {problem.n_features} features"
    if problem.projection.regularized:
        reason = f"a regularised fit ({size})"
    elif crowded:
        reason = f"as few as {size}"
    else:
        return
    raise InputError(f"{what} does not hold for {reason}. {instead}")
