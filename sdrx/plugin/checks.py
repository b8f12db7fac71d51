"""Checks a method's class and what it hands back, with errors that name the method."""

from __future__ import annotations

import dataclasses
import inspect
import numbers
from typing import NoReturn, get_args

import numpy as np

from sdrx.errors import MethodError
from sdrx.numerics.stages import Chain, Predictor, Stage, run
from sdrx.plugin.estimate import Estimate
from sdrx.plugin.method import Method
from sdrx.plugin.problem import Problem
from sdrx.plugin.unlabelling import unlabelled


def check_class(cls: type[Method]) -> None:
    """Refuse a method that has no name, or whose options are not fields."""
    if not isinstance(getattr(cls, "name", None), str):
        raise MethodError(f'The method {cls.__name__} has no name. Set name = "..." on its class.')
    fields = {field.name for field in dataclasses.fields(cls)} | {"name", "traits"}
    for option, kind in inspect.get_annotations(cls).items():
        if option not in fields and "ClassVar" not in str(kind):
            raise MethodError(
                f"The option {option!r} of {cls.name} cannot be set. Put "
                "@dataclass(frozen=True, kw_only=True) above its class."
            )


def checked_fit(method: Method, problem: Problem) -> Estimate:
    """The method's estimate, with anything labelled turned into plain arrays."""

    def refuse(fault: str) -> NoReturn:
        raise MethodError(f"The method {method.name} {fault}.")

    try:
        estimate = method.fit(problem)
    except ValueError as error:
        if "read-only" not in str(error):
            raise
        raise MethodError(
            f"The method {method.name} wrote to an array that it was handed, which other passes "
            "and methods share. Work on a copy."
        ) from error
    if not isinstance(estimate, Estimate):
        refuse(f"returned {type(estimate).__name__}, and not an Estimate")
    estimate = unlabelled(problem, estimate)
    fault = _map_fault(method, problem, estimate) or _size_fault(problem, estimate)
    if fault := fault or _record_fault(estimate):
        refuse(fault)
    return estimate


def _map_fault(method: Method, problem: Problem, estimate: Estimate) -> str | None:
    """What is wrong with the basis or the chains, if anything."""
    basis, predictor = estimate.basis, estimate.predictor
    if (basis is None) == (not estimate.embedding):
        return "must give either a basis or an embedding"
    if (basis is None) == method.traits.linear:
        gave = "an embedding" if basis is None else "a basis"
        return f"gave {gave}, so it needs Traits(linear={basis is not None})"
    if basis is not None:
        rows = problem.n_features if estimate.original else problem.p
        if np.ndim(basis) != 2 or len(basis) != rows:
            return f"gave a basis of the shape {np.shape(basis)}, and not ({rows}, components)"
        if np.asarray(basis).dtype.kind not in "fiub":
            return "gave a basis that is not of real numbers"
    if not isinstance(predictor, Predictor | None):
        return "gave a predictor that is not a Predictor"
    own = () if predictor is None else (predictor.chain, predictor.spread or ())
    for chain in (estimate.embedding, *own):
        if not isinstance(chain, tuple):
            return "gave a chain that is not a tuple of stages"
        for stage in chain:
            if type(stage) not in get_args(Stage):
                return (
                    f"gave the stage {stage!r:.40}, which a saved model cannot hold. Build it from "
                    "Affine, Activation, Gaussian, Curves, Trees and Softmax"
                )
    return None


def _size_fault(problem: Problem, estimate: Estimate) -> str | None:
    """Which array or chain has the wrong size, if any."""
    outputs = problem.response.n_classes or problem.response.size
    if estimate.eigenvalues is not None and np.ndim(estimate.eigenvalues) != 1:
        return f"gave eigenvalues of the shape {np.shape(estimate.eigenvalues)}, and not a vector"
    if (slopes := estimate.coefficients) is not None and np.shape(slopes) != (problem.p, outputs):
        return f"gave coefficients of the shape {np.shape(slopes)}, and not {(problem.p, outputs)}"
    if estimate.basis is not None:
        scores = min(np.shape(estimate.basis)[1], problem.n_components)
    elif not (scores := _outputs(estimate.embedding, problem.p)):
        return f"gave an embedding whose stages do not take the {problem.p} working coordinates"
    if estimate.predictor is not None and _outputs(estimate.predictor.chain, scores) != outputs:
        return f"gave a predictor that does not take {scores} scores to {outputs} columns of y"
    return None


def _outputs(chain: Chain, inputs: int) -> int:
    """How many columns a chain makes of so many, or 0 if its stages do not fit together."""
    try:
        with np.errstate(all="ignore"):
            return int(run(chain, np.zeros((1, inputs))).shape[1])
    except (ValueError, IndexError):
        return 0


def _record_fault(estimate: Estimate) -> str | None:
    """What is wrong with the details or the notes, if anything."""
    if isinstance(estimate.notes, str):
        return "gave its notes as one string. Give a list, even of one"
    for name, detail in estimate.details.items():
        if isinstance(detail, str | numbers.Number | np.generic):
            continue
        dims, values = detail[:2] if isinstance(detail, tuple) else ((), detail)
        values, count = np.asarray(values), 1 if isinstance(dims, str) else len(dims)
        plain = values.dtype != object or all(isinstance(item, str) for item in values.flat)
        if values.ndim != count or not (plain or detail is None):
            return (
                f"gave the detail {name!r}, which is no number, string, DataArray or (dims, array)"
            )
    return None
