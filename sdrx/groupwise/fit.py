"""Fits methods once for each group of `by=`."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from sdrx.model.grouped import GroupedModel, fit_each
from sdrx.pipeline.arguments import Methods
from sdrx.pipeline.grouped import for_each_group, portable_methods


def fit_groups(
    fit_many: Callable[..., Any],
    x: Any,
    y: Any,
    *,
    methods: Methods,
    by: Any,
    options: dict[str, Any],
) -> dict[str, Any]:
    """For each method, the model that holds what `fit_many` gives for each group alone."""
    chosen, shared = portable_methods(methods, options)
    fit_one = functools.partial(fit_each, fit_many, chosen)
    found = for_each_group(fit_one, x, y, by=by, options=shared)
    return {
        label: GroupedModel(
            found.groups, [r if isinstance(r, str) else r[label] for r in found.results]
        )
        for label in chosen
    }
