"""Sorts the keyword arguments of a public function into the data's, the fit's and the method's."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from typing import Any, TypeAlias

from sdrx import engine
from sdrx.data.align import align
from sdrx.data.labels import Labels
from sdrx.data.response_grid import without_mask
from sdrx.data.statistics import Statistics
from sdrx.data.table import Table
from sdrx.data.weights import feature_weights, response_weights
from sdrx.errors import InputError, check_choice, check_count, unknown
from sdrx.pipeline.conditioned import Conditioned
from sdrx.pipeline.options import Options, public_fields
from sdrx.pipeline.prepared import Prepared
from sdrx.pipeline.time_steps import with_time_steps
from sdrx.plugin import Method
from sdrx.plugin.registry import configure
from sdrx.steps import sorted_out

MethodLike: TypeAlias = str | Method | type[Method]
Methods: TypeAlias = Sequence[MethodLike] | Mapping[str, MethodLike]

_THREADED_SIZE = 1000
_ABOUT_ROWS = (
    "dim",
    "sample_weight",
    "repeats",
    "given",
    "blocks",
    "align",
    "classes",
    "response_weight",
)
_DATA = (*_ABOUT_ROWS, "feature_weight")
_OPTIONS = tuple(field.name for field in public_fields())
_DEFAULTS = Options()
#: The keywords that never reach a method.
RESERVED = (*_DATA, *_OPTIONS, "select", "steps", "y_steps")


def parse(
    methods: MethodLike | Methods, keywords: Mapping[str, Any]
) -> tuple[dict[str, Method], Options]:
    """The methods by label, and the options. Mistakes in them show before any data is read."""
    options = Options(**{name: keywords[name] for name in _OPTIONS if name in keywords})
    chosen = _labelled_methods(methods, {k: v for k, v in keywords.items() if k not in RESERVED})
    for method in chosen.values():
        for name in method.options().keys() & keywords.keys() & set(RESERVED):
            if keywords[name] is not getattr(_DEFAULTS, name, None):
                raise InputError(
                    f"{name} is an option of fit and of {method.name} too. Set the method's on an "
                    "instance of it, or rename that field."
                )
    select = False if keywords.get("select") is None else keywords["select"]
    steps = tuple(sorted_out(keywords.get("steps"), keywords.get("y_steps"))[1])
    outer, given = options, keywords.get("given") is not None
    for label, method in chosen.items():
        if given and not method.traits.given:
            method = Conditioned(inner=method, inner_options=options)
        if select is not False or steps:
            own = (
                options if method is chosen[label] else replace(options, ridge=None, max_rank=None)
            )
            method = Prepared(inner=method, select=select, steps=steps, inner_options=own)
        if method is not chosen[label]:
            chosen[label], outer = method, replace(options, ridge=None, max_rank=None)
    return chosen, outer


def data_of(
    x: Any,
    y: Any,
    keywords: Mapping[str, Any],
    *,
    groupings: Mapping[str, Any] | None = None,
    block_length: int | None = None,
    like: Labels | None = None,
    declared: bool = False,
) -> tuple[Labels, Table | None, Statistics | None]:
    """The labels, and either the unread table or the statistics that stand in for it."""
    about = {name: keywords[name] for name in _DATA if keywords.get(name) is not None}
    if about.get("classes") is False:
        del about["classes"]
    check_choice("classes", about.get("classes", False), (False, True))
    steps, _, y_steps = sorted_out(keywords.get("steps"), keywords.get("y_steps"))
    if (steps or y_steps) and (declared or isinstance(x, Statistics)):
        raise InputError("Steps need the rows of the data, so pass them to fit, with x and y.")
    if isinstance(x, Statistics):
        assert x.labels is not None
        if y is not None or set(_ABOUT_ROWS) & set(about):
            raise InputError("Statistics already hold y, dim and sample_weight. Leave them out.")
        if "feature_weight" not in about:
            return x.labels, None, x
        weight = feature_weights(x.labels.x, about["feature_weight"])
        return replace(x.labels, feature_weight=weight), None, x
    if block_length is not None:
        check_count("block_length", block_length)
    blocks, groupings = about.pop("blocks", True), dict(groupings or {})
    if not isinstance(blocks, bool):
        groupings["blocks"] = blocks
    response_weight = about.pop("response_weight", None)
    labels, table = align(x, y, groupings=groupings, like=like, declared=declared, **about)
    with labels.naming_cells():
        if steps or y_steps:
            labels, table = with_time_steps(labels, table, x, steps, y_steps)
        labels, table = without_mask(labels, table, keywords.get("missing", "raise"))
    if response_weight is not None:
        labels = replace(labels, response_weight=response_weights(labels.y, response_weight))
    if "align" in about:
        labels = replace(labels, align=about["align"])
    if blocks is False or block_length is not None:
        labels = replace(labels, independent=blocks is False, block_length=block_length)
    return labels, table, None


@contextmanager
def running(title: str, labels: Labels, table: Table | None, options: Options) -> Iterator[None]:
    """Report progress, and word errors about cells with their labels."""
    with ExitStack() as stack:
        stack.enter_context(engine.reporting(title, options.progress))
        stack.enter_context(labels.naming_cells())
        # Woken for one small matrix, BLAS's threads spin on through the next pass.
        if table is not None and min(table.size, table.width) < _THREADED_SIZE:
            stack.enter_context(engine.single_threaded_blas())
        yield


def _labelled_methods(methods: MethodLike | Methods, options: dict[str, Any]) -> dict[str, Method]:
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
        found = [configure(given[0], options, RESERVED)]
    else:
        found = [configure(method, {}) for method in given]
        known = [set(method.options()) for method in found]
        for name in set(options).difference(*known):
            raise unknown("option", name, set(RESERVED).union(*known))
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
