"""A model for each group of `by=`, which behaves as one."""

from __future__ import annotations

import collections
import functools
import os
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import xarray as xr

from sdrx.data import storage
from sdrx.data.coords import Coords
from sdrx.data.groups import Groups, inputs_of, match_groups, single_labels
from sdrx.data.labelled import COMPONENT
from sdrx.data.layout import Layout
from sdrx.data.parts import Parts
from sdrx.data.portable import portable
from sdrx.data.stacking import absent_classes_as_zero, stacked, where_possible
from sdrx.errors import InputError, unknown
from sdrx.model import grouped_saving
from sdrx.model.model import Model, parameters_of
from sdrx.model.report import Section, as_html, words
from sdrx.model.summary import Summary
from sdrx.pipeline.grouped import OK, attempt, check_any, interleaving
from sdrx.plot.grouped import GroupedPlots
from sdrx.plugin import Method

# The summary lists so many groups, and so many of the commonest notes and failures.
_LISTED, _COMMONEST = 24, 5


def fit_each(
    fit_many: Callable[..., dict[str, Model]], methods: Mapping[str, Method], **arguments: Any
) -> dict[str, Model | str]:
    """One group's models. If they cannot be fitted together, one method spoils no other."""
    if len(methods) == 1:
        return dict(fit_many(methods=methods, **arguments))
    found = attempt(fit_many, methods=methods, **arguments)
    if not isinstance(found, str):
        return dict(found)
    alone = {k: attempt(fit_many, methods={k: v}, **arguments) for k, v in methods.items()}
    return {k: own if isinstance(own, str) else own[k] for k, own in alone.items()}


def _of_each(name: str) -> Any:
    """A property that is a member of each group's model, along the groups' dimensions."""
    return property(
        lambda self: self._stack(lambda model: getattr(model, name)),
        doc=f"Each group's `Model.{name}`.",
    )


class GroupedModel:
    """What `fit(by=...)` gives: the members of a `Model`, with the groups' dimensions first.

    Results are NaN for a group that could not be fitted, and for components that a group lacks.
    New data is matched to the groups by label. Where the groups lie along the samples, each new
    sample goes to its own group's model, and `by=` gives its labels if x does not have them.
    """

    __slots__ = ("_groups", "_models")

    def __init__(self, groups: Groups, models: Sequence[Model | str]) -> None:
        check_any(groups, list(models))
        self._groups, self._models = groups, tuple(models)

    mean = _of_each("mean")
    directions = _of_each("directions")
    basis = _of_each("basis")
    patterns = _of_each("patterns")
    response_patterns = _of_each("response_patterns")
    coefficients = _of_each("coefficients")
    intercept = _of_each("intercept")
    details = _of_each("details")

    @property
    def method(self) -> str:
        """The method's name."""
        return self._first.method

    @property
    def options(self) -> Mapping[str, Any]:
        """The method's options."""
        return self._first.options

    @property
    def link(self) -> str | None:
        """How it predicts: `Model.link`, or "mixed" if the groups differ in that."""
        links = {model.link for model in self._fitted.values()}
        return links.pop() if len(links) == 1 else "mixed"

    @property
    def status(self) -> xr.DataArray:
        """For each group, "ok" or why it could not be fitted."""
        found = [model if isinstance(model, str) else OK for model in self._models]
        return self._on_grid(np.array(found, object), "status")

    @property
    def n_samples(self) -> xr.DataArray:
        """The number of samples that each group's fit used, or 0 if it has none."""
        return self._counts("n_samples")

    @property
    def n_components(self) -> xr.DataArray:
        """Each group's number of components, or 0 if it has no fit."""
        return self._counts("n_components")

    @property
    def notes(self) -> tuple[str, ...]:
        """The commonest of the groups' notes, each with the number of groups that have it."""
        return self._commonest([note for model in self._fitted.values() for note in model.notes])

    @property
    def selected(self) -> Any:
        """Each group's `Model.selected`. A group without a fit selects nothing."""
        return self._stack(lambda model: model.selected) == 1

    @property
    def eigenvalues(self) -> Any:
        """Each group's `Model.eigenvalues`, or None if the method has none."""
        return self._stack(lambda model: model.eigenvalues)

    def sel(
        self, indexers: Mapping[Any, Any] | None = None, *, method: Any = None, **labels: Any
    ) -> Any:
        """One group's plain `Model`, or the model of some groups. Labels are as in xarray."""
        grid, wanted = self._groups.grid, {**(indexers or {}), **labels}
        numbers = self._on_grid(np.arange(grid.size), None)
        for name in wanted:
            if name not in numbers.dims and name not in numbers.xindexes:
                raise unknown("dimension of the groups", name, grid.dims)
        try:
            numbers = numbers.sel(wanted, method=method)
        except (KeyError, IndexError, TypeError, ValueError):
            raise InputError(
                f"The model has no group {wanted}. model.status lists them, and "
                'method="nearest" finds the closest.'
            ) from None
        models = [self._models[number] for number in numbers.values.flat]
        if not numbers.ndim and isinstance(models[0], str):
            raise InputError(f"The group {grid.place(int(numbers))} has no fit. {models[0]}")
        if not numbers.ndim:
            return models[0]
        if not models or not set(numbers.dims) <= set(grid.dims):
            raise InputError(f"{wanted} leaves no grid of groups. Give labels, lists or slices.")
        groups = Groups(
            grid=Layout.of(numbers.dims, numbers.shape, Coords.of(numbers).along(numbers.dims)),
            names={dim: name for dim, name in self._groups.names.items() if dim in numbers.dims},
            of_x=tuple(dim for dim in self._groups.of_x if dim in numbers.dims),
        )
        return GroupedModel(groups, models)

    def transform(self, x: Any, *, by: Any = None) -> Any:
        """The scores of new data, each from its group's model."""
        return self._apply(Model.transform, x, by)

    def inverse_transform(self, scores: Any, *, by: Any = None) -> Any:
        """The linear estimate of x from its scores."""
        return self._apply(_restored, scores, by)

    def predict(self, x: Any, *, given: Any = None, by: Any = None) -> Any:
        """y in its own units, or the likeliest class."""
        return self._apply(Model.predict, x, by, given=given)

    def predict_proba(
        self, x: Any, edges: Sequence[float] | None = None, *, given: Any = None, by: Any = None
    ) -> Any:
        """The probability of each class or bin. It is 0 for a class that a group never saw."""
        member = functools.partial(Model.predict_proba, edges=edges)
        found = self._apply(member, x, by, given=given)
        return absent_classes_as_zero(found) if edges is None else found

    def predict_interval(
        self, x: Any, level: float = 0.9, *, given: Any = None, by: Any = None
    ) -> Any:
        """Limits that hold y with probability `level`, from each group's own errors."""
        member = functools.partial(Model.predict_interval, level=level)
        return self._apply(member, x, by, given=given)

    def diagnostics(self, x: Any, level: float = 0.95, *, by: Any = None) -> Any:
        """Whether each sample is like the training ones of its group."""
        found = self._apply(functools.partial(Model.diagnostics, level=level), x, by)
        return found.assign(outside=found.outside == 1)

    def to_dataset(self) -> xr.Dataset:
        """The results as one Dataset, with `status` and `n_samples`."""
        found: xr.Dataset = self._stack(Model.to_dataset)
        found.attrs.pop("n_samples", None)
        if "selected" in found:
            found["selected"] = found["selected"] == 1
        own = {"status": self.status.variable, "n_samples": self.n_samples.variable}
        return portable(found.assign(own))

    def summary(self) -> Summary:
        """An account of the groups. `sel(...).summary()` has the whole of one."""
        grid, fitted = self._groups.grid, self._fitted
        sizes = ", ".join(f"{dim} ({n})" for dim, n in zip(grid.dims, grid.shape, strict=True))
        values = [
            ("Fitted", f"{len(fitted):,} of {grid.size:,} groups"),
            ("Samples", _span([model.n_samples for model in fitted.values()])),
            ("Components", _span([model.n_components for model in fitted.values()])),
        ]
        sections = [Section(title=f"{self.method} by {sizes}", values=values)]
        if grid.size <= _LISTED:
            rows = [
                [grid.place(k), str(m.n_samples), str(m.n_components)] for k, m in fitted.items()
            ]
            sections.append(Section(title="Groups", table=[["", "samples", "components"], *rows]))
        failures = self._commonest([model for model in self._models if isinstance(model, str)])
        for title, sentences in ("Not fitted", failures), ("Notes", self.notes):
            sections += [Section(title=title, sentences=sentences)] * bool(sentences)
        summary = Summary("\n\n".join(section.text() for section in sections))
        summary._html = as_html(sections)
        return summary

    def __repr__(self) -> str:
        return str(self.summary())

    def _repr_html_(self) -> str:
        return self.summary()._repr_html_()

    @property
    def plot(self) -> GroupedPlots:
        """Panels on a common scale: `patterns`, `directions`, `coefficients` and `spectrum`."""
        models = {number: parameters_of(model) for number, model in self._fitted.items()}
        return GroupedPlots(grid=self._groups.grid, models=models)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write every group to one file, as `Model.save` does. `sdrx.load` reads it."""
        storage.write(grouped_saving.grouped_tree(self._groups, self._models), path)

    @property
    def _fitted(self) -> dict[int, Model]:
        return {k: model for k, model in enumerate(self._models) if isinstance(model, Model)}

    @property
    def _first(self) -> Model:
        return next(model for model in self._models if isinstance(model, Model))

    def _on_grid(self, values: Any, name: Hashable) -> xr.DataArray:
        grid = self._groups.grid
        return grid.coords.label(values.reshape(grid.shape), grid.dims, name)

    def _counts(self, name: str) -> xr.DataArray:
        found = [0 if isinstance(model, str) else getattr(model, name) for model in self._models]
        return self._on_grid(np.array(found), name)

    def _commonest(self, sentences: list[str]) -> tuple[str, ...]:
        counts = collections.Counter(sentences).most_common(_COMMONEST)
        return tuple(f"In {n:,} of {len(self._models):,}: {text}" for text, n in counts)

    def _stack(self, member: Callable[[Model], Any]) -> Any:
        found = {k: v for k, v in where_possible(member, self._fitted).items() if v is not None}
        return stacked(found, self._groups.grid) if found else None

    def _apply(self, member: Callable[..., Any], x: Any, by: Any, **beside: Any) -> Any:
        """A method of each group's model, on that group's part of new data."""
        if by is None and (single := single_labels(self._groups, x)):
            own = self.sel(single)
            if isinstance(own, Model):
                return member(own, x, **beside)
            return own._apply(member, x, by, **beside)
        inputs = inputs_of(x, {k: v for k, v in beside.items() if v is not None})
        grid, members, numbers = match_groups(self._groups, inputs, by)
        parts, models = Parts.of(inputs, grid, members), [self._models[k] for k in numbers.flat]
        if parts.absent:
            number, why = next(iter(parts.absent.items()))
            raise InputError(f"At {grid.place(number)}: {why}")
        wanted = [
            number
            for number, model in enumerate(models)
            if isinstance(model, Model) and all(map(len, parts.rows(number).values()))
        ]
        if not wanted:
            raise InputError("No sample of x is in a group that has a fit. See model.status.")
        found = parts.each(
            functools.partial(_called, member),
            wanted=wanted,
            beside=lambda number: {"model": models[number]},
        )
        samples = interleaving(parts)
        # Of the coordinates of x, only those of the samples and the groups are the result's.
        return stacked(found, grid, replace(samples, coords=samples.coords.detached()))


def _called(member: Callable[..., Any], *, model: Model, x: Any, **beside: Any) -> Any:
    return member(model, x, **beside).compute()


def _restored(model: Model, scores: Any) -> Any:
    """x from the scores of the components that this group has."""
    if isinstance(scores, xr.DataArray) and COMPONENT in scores.indexes:
        scores = scores.isel({COMPONENT: scores.indexes[COMPONENT] <= model.n_components})
    return model.inverse_transform(scores)


def _span(counts: list[int]) -> str:
    return " to ".join(map(words, sorted({min(counts), max(counts)})))
