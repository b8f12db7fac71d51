"""Fits a stack of groups at once, and gives each the model that its plain fit would."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from sdrx.data.labelled import COMPONENT, FEATURE, RESPONSE
from sdrx.data.labels import Labels
from sdrx.data.stack import Stack
from sdrx.groupwise.distances import usual_distances
from sdrx.groupwise.measuring import errors_of
from sdrx.groupwise.screening import Dependence, screened
from sdrx.groupwise.solving import StackedFit, solve_stack
from sdrx.groupwise.stretches import Stretches
from sdrx.model.bundles import Bundle, PerGroup
from sdrx.numerics import Array
from sdrx.numerics.intervals import Errors
from sdrx.numerics.linalg import diagonal, leading_signs
from sdrx.numerics.stacks import picked
from sdrx.numerics.stages import Affine, Predictor
from sdrx.parameters import Parameters
from sdrx.pipeline.assemble import rising_with_y, size_note
from sdrx.pipeline.options import Options
from sdrx.plugin import Method

# NumPy copies rows that are shorter than its buffer into that, which costs more than it saves.
_BUFFER_VALUES = 400


@np.errstate(all="ignore")
def fit_together(
    x: list[Array], y: Array, labels: Labels, methods: Mapping[str, Method], options: Options
) -> tuple[list[tuple[str, Bundle]], Array]:
    """Bundles by the label of their method, and a mask of the groups that are left to fit alone.

    y and each variable of x are (groups, columns, rows). The bundles' numbers are positions there.
    """
    np.setbufsize(_BUFFER_VALUES)  # until errstate ends
    whole = Stack.of(x, y)
    sets, dependence = screened(whole, labels)
    alone, found = np.ones(len(whole), bool), list[tuple[str, Bundle]]()
    alone[sets] = False
    try:
        for label, method in methods.items() if len(sets) else ():
            fits, aside = solve_stack(whole[sets], labels, method, options)
            for fit in fits:
                model, failed = _model(fit, dependence[fit.sets], method, options)
                aside[fit.sets] |= failed
                found.append((label, Bundle.of(model, sets[fit.sets])))
            alone[sets] |= aside
    except np.linalg.LinAlgError:
        # NumPy does not say which matrix failed. Alone, that group fails and the others do not.
        alone[:] = True
    return list(_without(found, alone)), alone


def _without(found: list[tuple[str, Bundle]], alone: Array) -> Iterator[tuple[str, Bundle]]:
    for label, bundle in found:
        at = np.flatnonzero(~alone[bundle.numbers])
        if len(at):
            yield label, bundle if len(at) == len(bundle) else bundle.part(at, bundle.numbers[at])


def _model(
    fit: StackedFit, dependence: Dependence, method: Method, options: Options
) -> tuple[Parameters, Array]:
    """The model with `PerGroup` arrays, as `assemble` gives each; and the groups that failed."""
    stack, labels, estimate = fit.stack, fit.problem.labels, fit.estimate
    deviation, scale = np.sqrt(diagonal(stack.x.covariance)), picked(fit.problem.scale, fit.sets)
    patterns = stack.x.covariance @ fit.weights @ fit.precision
    signs = leading_signs(patterns / deviation[..., None])
    predicts = labels.y is not None and options.predicts(method)
    if method.traits.needs_y or predicts:
        spread = np.sqrt(fit.variance * stack.y.covariance[:, 0])
        correlation = (fit.weights.mT @ stack.cross)[..., 0] / spread
        signs = rising_with_y(signs, correlation, dependence.n[:, None])
    slopes, signs = fit.slopes * signs[..., None], signs[:, None]

    details = {name: _detail(fit, value) for name, value in estimate.details.items()}
    for name, matrix in estimate.importance.items():
        mixed = fit.weights @ fit.root @ picked(matrix, fit.sets)[:, : fit.count]
        details[name] = (FEATURE,), _each(np.sqrt(np.vecdot(mixed, mixed) * fit.problem.p) / scale)
    stretches = Stretches(stack=stack, gaps=dependence.gap, length=stack.length)
    predictor, errors, failed = None, None, np.zeros(len(stack), bool)
    if predicts:
        predictor = Predictor((Affine(_each(slopes), _each(stack.y.mean)),))
        details["score_coefficients"] = (COMPONENT, RESPONSE), _each(slopes)
        errors, failed = errors_of(fit, dependence, stretches, method, options)
    rank = fit.problem.p
    details |= {"rank": rank, "ridge": 0.0, "max_rank": rank}
    details["effective_samples"] = _each(dependence.n)
    eigenvalues = estimate.eigenvalues
    model = Parameters(
        method=method.name,
        options=method.options(),
        link="linear" if predicts else None,
        n_samples=stack.length,
        notes=_notes(labels, dependence.n, stack.length),
        x=labels.x,
        y=labels.y,
        align=labels.align,
        given=None,
        kept=np.arange(rank),
        mean=_each(stack.x.mean),
        deviation=_each(deviation),
        scale=_each(scale),
        weights=_each(fit.weights * signs),
        embedding=(),
        patterns=_each(patterns * signs),
        response_patterns=None if labels.y is None else _each(slopes.mT),
        eigenvalues=None if eigenvalues is None else _each(picked(eigenvalues, fit.sets)),
        predictor=predictor,
        errors=errors and _each_of(errors),
        slopes=_each(fit.direct) if predicts and fit.direct is not None else None,
        selected=None,
        score_precision=_each(fit.precision * signs * signs.mT),
        usual_distances=_each(usual_distances(fit, dependence, stretches)),
        details=details,
    )
    return model, failed


def _each(values: Any) -> Any:
    """An array with a first axis of groups as a bundle holds it: once, if they share it."""
    if len(values) > 1:
        return np.array(values, order="C").view(PerGroup)
    return values.item() if values.ndim == 1 else np.array(values[0], order="C")


def _each_of(errors: Errors) -> Errors:
    def marked(record: Any) -> Any:
        return replace(record, **{k: _each(v) for k, v in vars(record).items() if k != "reach"})

    found: Errors = replace(marked(errors), reach=marked(errors.reach))
    return found


def _detail(fit: StackedFit, detail: Any) -> Any:
    """A detail of these groups, with only the components that they keep."""
    dims, values, *along = detail if isinstance(detail, tuple) else ((), detail)
    names = [dims] if isinstance(dims, str) else list(dims)
    if np.ndim(values) == len(names):
        return detail
    cut = (slice(fit.count if name == COMPONENT else None) for name in names)
    values = _each(picked(values, fit.sets)[(slice(None), *cut)])
    return (dims, values, *along) if isinstance(detail, tuple) else values


def _notes(labels: Labels, n: Array, rows: int) -> Any:
    def notes(size: float) -> tuple[str, ...]:
        return labels.notes if size == rows else (*labels.notes, size_note(size, "stretches"))

    if (n == n[0]).all():
        return notes(n.item(0))
    return np.fromiter(map(notes, n.tolist()), object, len(n)).view(PerGroup)
