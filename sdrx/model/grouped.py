"""A model for each group of `by=`, which behaves as one."""

from __future__ import annotations

import collections
import functools
import os
import re
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

import numpy as np
import xarray as xr

from sdrx.data import storage
from sdrx.data.coords import Coords
from sdrx.data.groups import Groups, inputs_of, match_groups, single_labels
from sdrx.data.labelled import COMPONENT
from sdrx.data.layout import Layout
from sdrx.data.mosaic import absent_classes_as_zero
from sdrx.data.portable import portable
from sdrx.errors import InputError, unknown
from sdrx.model import grouped_linear, grouped_saving
from sdrx.model.bundles import Bundle
from sdrx.model.grouped_applying import Application
from sdrx.model.grouped_members import for_plots, member_of
from sdrx.model.grouped_store import GroupStore
from sdrx.model.model import Model, parameters_of
from sdrx.model.report import Section, as_html, words
from sdrx.model.summary import Summary
from sdrx.numerics import Array
from sdrx.parameters import Parameters
from sdrx.pipeline.grouped import OK, refuse_all
from sdrx.plot.grouped import GroupedPlots

# The summary lists so many groups, and so many of the commonest notes and failures.
_LISTED, _COMMONEST = 24, 5
_NUMBER = re.compile(r"\d[\d.e+-]*")


def _of_each(name: str) -> Any:
    """A property that is a member of each group's model, along the groups' dimensions."""
    return property(
        lambda self: self._member(name),
        doc=f"Each group's `Model.{name}`.",
    )


class GroupedModel:
    """What `fit(by=...)` gives: the members of a `Model`, with the groups' dimensions first.

    Results are NaN for a group that could not be fitted, and for components that a group lacks.
    New data is matched to the groups by label. Where the groups lie along the samples, each new
    sample goes to its own group's model, and `by=` gives its labels if x does not have them.
    """

    __slots__ = ("_groups", "_store")

    def __init__(self, groups: Groups, store: GroupStore) -> None:
        if not store.bundles:
            ((why, _),) = store.failures().most_common(1)
            refuse_all(groups, int((store.failure == store.reasons.index(why)).argmax()), why)
        self._groups, self._store = groups, store

    mean = _of_each("mean")
    directions = _of_each("directions")
    basis = _of_each("basis")
    patterns = _of_each("patterns")
    response_patterns = _of_each("response_patterns")
    coefficients = _of_each("coefficients")
    intercept = _of_each("intercept")
    eigenvalues = _of_each("eigenvalues")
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
        links = {bundle.first.link for bundle in self._store.bundles}
        return links.pop() if len(links) == 1 else "mixed"

    @property
    def status(self) -> xr.DataArray:
        """For each group, "ok" or why it could not be fitted."""
        texts = np.array([*self._store.reasons, OK], object)
        return self._on_grid(texts[self._store.failure], "status")

    @property
    def n_samples(self) -> xr.DataArray:
        """The number of samples that each group's fit used, or 0 if it has none."""
        return self._counts("n_samples", lambda bundle: bundle.column("n_samples"))

    @property
    def n_components(self) -> xr.DataArray:
        """Each group's number of components, or 0 if it has no fit."""
        return self._counts("n_components", lambda bundle: bundle.first.n_components)

    @property
    def notes(self) -> tuple[str, ...]:
        """The commonest of the groups' notes, each with the number of groups that have it."""
        counts: collections.Counter[str] = collections.Counter()
        for bundle in self._store.bundles:
            for notes, count in collections.Counter(bundle.column("notes")).items():
                counts.update(dict.fromkeys(notes, count))
        return self._commonest(counts)

    @property
    def selected(self) -> Any:
        """Each group's `Model.selected`. A group without a fit selects nothing."""
        return self._member("selected") == 1

    def sel(
        self, indexers: Mapping[Any, Any] | None = None, *, method: Any = None, **labels: Any
    ) -> Any:
        """One group's plain `Model`, or that of some groups, by label and `method` as in xarray."""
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
        if not numbers.ndim:
            if isinstance(model := self._store.one(int(numbers)), str):
                raise InputError(f"The group {grid.place(int(numbers))} has no fit. {model}")
            return Model(model)
        if not numbers.size or not set(numbers.dims) <= set(grid.dims):
            raise InputError(f"{wanted} leaves no grid of groups. Give labels, lists or slices.")
        groups = Groups(
            grid=Layout.of(numbers.dims, numbers.shape, Coords.of(numbers).along(numbers.dims)),
            names={dim: name for dim, name in self._groups.names.items() if dim in numbers.dims},
            of_x=tuple(dim for dim in self._groups.of_x if dim in numbers.dims),
        )
        return GroupedModel(groups, self._store.part(numbers.values.ravel()))

    def transform(self, x: Any, *, by: Any = None) -> Any:
        """The scores of new data, each from its group's model. Lazy if x is, as all such are."""
        return self._apply(Model.transform, x, by, grouped_linear.scores)

    def inverse_transform(self, scores: Any, *, by: Any = None) -> Any:
        """The linear estimate of x from its scores."""
        return self._apply(_restored, scores, by)

    def predict(self, x: Any, *, given: Any = None, by: Any = None) -> Any:
        """y in its own units, or the likeliest class."""
        return self._apply(Model.predict, x, by, grouped_linear.prediction, given=given)

    def predict_proba(
        self, x: Any, edges: Sequence[float] | None = None, *, given: Any = None, by: Any = None
    ) -> Any:
        """The probability of each class or bin. It is 0 for a class that a group never saw."""
        member = functools.partial(Model.predict_proba, edges=edges)
        formula = functools.partial(grouped_linear.bin_probabilities, edges)
        found = self._apply(member, x, by, formula, given=given)
        return absent_classes_as_zero(found) if edges is None else found

    def predict_interval(
        self, x: Any, level: float = 0.9, *, given: Any = None, by: Any = None
    ) -> Any:
        """Limits that hold y with probability `level`, from each group's own errors."""
        member = functools.partial(Model.predict_interval, level=level)
        formula = functools.partial(grouped_linear.interval, level)
        return self._apply(member, x, by, formula, given=given)

    def diagnostics(self, x: Any, level: float = 0.95, *, by: Any = None) -> Any:
        """Whether each sample is like the training ones of its group."""
        found = self._apply(functools.partial(Model.diagnostics, level=level), x, by)
        return found.assign(outside=found.outside == 1)

    def to_dataset(self) -> xr.Dataset:
        """The results as one Dataset, with `status` and `n_samples`."""
        found: xr.Dataset = self._member("to_dataset")
        found.attrs.pop("n_samples", None)
        if "selected" in found:
            found["selected"] = found["selected"] == 1
        own = {"status": self.status.variable, "n_samples": self.n_samples.variable}
        return portable(found.assign(own))

    def summary(self) -> Summary:
        """An account of the groups. `sel(...).summary()` has the whole of one."""
        grid, fitted = self._groups.grid, np.flatnonzero(self._store.failure < 0)
        samples, components = (own.values.ravel() for own in (self.n_samples, self.n_components))
        sizes = ", ".join(f"{dim} ({n})" for dim, n in zip(grid.dims, grid.shape, strict=True))
        values = [
            ("Fitted", f"{len(fitted):,} of {grid.size:,} groups"),
            ("Samples", _span(samples[fitted])),
            ("Components", _span(components[fitted])),
        ]
        sections = [Section(title=f"{self.method} by {sizes}", values=values)]
        if grid.size <= _LISTED:
            rows = [[grid.place(k), str(samples[k]), str(components[k])] for k in fitted.tolist()]
            sections.append(Section(title="Groups", table=[["", "samples", "components"], *rows]))
        failures = self._commonest(self._store.failures())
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
        """Panels on a common scale, of patterns, directions, coefficients or the spectrum."""
        return GroupedPlots(
            grid=self._groups.grid, models=functools.partial(for_plots, self._store)
        )

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write every group to one file, as `Model.save` does. `sdrx.load` reads it."""
        storage.write(grouped_saving.grouped_tree(self._groups, self._store), path)

    @property
    def _first(self) -> Model:
        return Model(self._store.bundles[0].first)

    def _on_grid(self, values: Any, name: Hashable) -> xr.DataArray:
        grid = self._groups.grid
        return grid.coords.label(values.reshape(grid.shape), grid.dims, name)

    def _counts(self, name: str, count: Callable[[Bundle], Any]) -> xr.DataArray:
        found = np.zeros(self._groups.grid.size, int)
        for bundle in self._store.bundles:
            found[bundle.numbers] = count(bundle)
        return self._on_grid(found, name)

    def _commonest(self, sentences: collections.Counter[str]) -> tuple[str, ...]:
        """Sentences that differ only in their numbers count as one, and the commonest is shown."""
        counts, shown = collections.Counter[str](), dict[str, str]()
        for text, count in sentences.most_common():
            counts[shown.setdefault(_NUMBER.sub("", text), text)] += count
        found = []
        for text, count in counts.most_common(_COMMONEST):
            others = ", with other numbers in some" * (count > sentences[text])
            found.append(f"In {count:,} of {self._groups.grid.size:,}{others}: {text}")
        return tuple(found)

    def _member(self, name: str) -> Any:
        return member_of(self._store, self._groups.grid, name)

    def _apply(
        self,
        member: Callable[..., Any],
        x: Any,
        by: Any,
        formula: grouped_linear.Formula | None = None,
        **beside: Any,
    ) -> Any:
        """A method of each group's model, on that group's part of new data."""
        if by is None and (single := single_labels(self._groups, x)):
            own = self.sel(single)
            if isinstance(own, Model):
                return member(own, x, **beside)
            return own._apply(member, x, by, formula, **beside)
        inputs = inputs_of(x, {k: v for k, v in beside.items() if v is not None})
        grid, members, numbers = match_groups(self._groups, inputs, by)
        store = self._store.part(numbers.ravel())
        return Application(member=member, formula=formula, store=store).on(inputs, grid, members)


def inputs_to(model: GroupedModel) -> tuple[Parameters, list[str]]:
    """One group's arrays, and the names by which new data says which group a sample is in."""
    return parameters_of(model._first), [name for name in model._groups.names.values() if name]


def _restored(model: Model, x: Any) -> Any:
    """The features, from x that holds scores, of the components that this group has."""
    if isinstance(x, xr.DataArray) and COMPONENT in x.indexes:
        x = x.isel({COMPONENT: x.indexes[COMPONENT] <= model.n_components})
    return model.inverse_transform(x)


def _span(counts: Array) -> str:
    return " to ".join(map(words, sorted({int(counts.min()), int(counts.max())})))
