"""Sorts the keyword arguments of a public function into the data's, the fit's and the method's."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from typing import Any

from sdrx import engine
from sdrx.data.align import Data, align
from sdrx.data.weights import feature_weights
from sdrx.errors import InputError, unknown
from sdrx.pipeline.prepare import prepare
from sdrx.pipeline.settings import Settings
from sdrx.pipeline.space import Space
from sdrx.pipeline.statistics import Statistics
from sdrx.plugin import Method
from sdrx.plugin.registry import configure

MethodLike = str | Method | type[Method]

_THREADED_SIZE = 1000
_DATA = ("dim", "sample_weight", "feature_weight")
_SETTINGS = tuple(field.name for field in dataclasses.fields(Settings))


@dataclass(frozen=True)
class Request:
    """What a call asks for: the data or its statistics, the methods by label, and the settings."""

    source: Data | Statistics
    methods: dict[str, Method]
    settings: Settings

    @classmethod
    def of(
        cls,
        x: Any,
        y: Any,
        methods: MethodLike | Sequence[MethodLike] | Mapping[str, MethodLike],
        options: Mapping[str, Any],
        like: Statistics | None = None,
        declared: bool = False,
    ) -> Request:
        """`options` are any of `sdrx.fit`'s. Mistakes in them show before any data is read."""
        settings = Settings(**{name: options[name] for name in _SETTINGS if name in options})
        own = {k: v for k, v in options.items() if k not in _SETTINGS and k not in _DATA}
        chosen = _labelled_methods(methods, own)
        about = {name: options[name] for name in _DATA if options.get(name) is not None}
        if not isinstance(x, Statistics):
            labels = None if like is None else (like.surveyed.layout, like.surveyed.target)
            return cls(align(x, y, like=labels, declared=declared, **about), chosen, settings)
        if y is not None or {"dim", "sample_weight"} & set(about):
            raise InputError("Statistics already hold y, dim and sample_weight. Leave them out.")
        if "feature_weight" in about:
            weight = feature_weights(x.surveyed.layout, about["feature_weight"])
            x = replace(x, surveyed=replace(x.surveyed, feature_weight=weight))
        return cls(x, chosen, settings)

    @property
    def data(self) -> Data:
        """The data, for work that statistics cannot do."""
        if isinstance(self.source, Statistics):
            raise InputError("This needs the rows of the data. Pass x and y, not their statistics.")
        return self.source

    @contextmanager
    def running(self, label: str) -> Iterator[None]:
        """Report progress, and word errors about cells with their labels."""
        with ExitStack() as stack:
            stack.enter_context(engine.reporting(label, self.settings.progress))
            if isinstance(self.source, Data):
                stack.enter_context(self.source.naming_cells())
                # Woken for one small matrix, BLAS's threads spin on through the next pass.
                if min(self.source.table.size, self.source.table.width) < _THREADED_SIZE:
                    stack.enter_context(engine.single_threaded_blas())
            yield

    def spaces(self) -> list[Space]:
        """Each method's space, from shared reads."""
        methods, settings = list(self.methods.values()), self.settings
        if isinstance(self.source, Data):
            return prepare(self.source, methods, settings)
        surveyed = self.source.surveyed
        for method in methods:
            check_moment_method(method)
            settings.check(method, surveyed.target)
        return [surveyed.space(settings.policy(method), settings.seed) for method in methods]


def check_moment_method(method: Method) -> None:
    if not method.traits.moments:
        raise InputError(
            f"{method!r} needs the rows of the data, so it cannot be fitted from statistics. Fit "
            "it on x and y, or choose a method or options that need only moments."
        )


def _labelled_methods(
    methods: MethodLike | Sequence[MethodLike] | Mapping[str, MethodLike], options: dict[str, Any]
) -> dict[str, Method]:
    """The methods by label. Among several, an option goes to each method that has it."""
    if isinstance(methods, Mapping):
        labels, given = list(methods), list(methods.values())
    elif isinstance(methods, str) or not isinstance(methods, Iterable):
        labels, given = None, [methods]
    else:
        labels, given = None, list(methods)
    if not given:
        raise InputError("Name at least one method.")
    if len(given) == 1:
        found = [configure(given[0], options, _DATA + _SETTINGS)]
    else:
        found = [configure(method, {}) for method in given]
        known = [set(method.options()) for method in found]
        for name in set(options).difference(*known):
            raise unknown("option", name, set(_DATA + _SETTINGS).union(*known))
        found = [
            configure(method, {name: options[name] for name in own & set(options)})
            for method, own in zip(found, known, strict=True)
        ]
    labels = labels or [method.name for method in found]
    if len(set(labels)) < len(labels):
        raise InputError(
            f"Two of the methods {labels} have one name. Pass a mapping from your own labels."
        )
    return dict(zip(labels, found, strict=True))
