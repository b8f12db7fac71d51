"""The conformance suite: what every method must do. Its traits choose the checks that apply.

In a plugin's tests:

    @sdrx.testing.parametrize_with_checks(["cume"])
    def test_conformance(method, check):
        check(method)
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from sdrx.pipeline.arguments import MethodLike
from sdrx.plugin.registry import method as configured
from sdrx.testing.common import ITERATIVE_TOLERANCE, example, labelled_pair
from sdrx.testing.mathematics import (
    check_blocks,
    check_kinds_of_response,
    check_nested,
    check_recovery,
    check_row_order,
    check_statistics,
    check_units,
    check_weights,
    check_weights_as_repeats,
    check_without_response,
)
from sdrx.testing.results import (
    check_chunks,
    check_components_and_predictions,
    check_labels_and_scale,
    check_masks_and_missing_samples,
    check_options,
    check_repeats_and_leaves_input,
    check_save_and_pickle,
    check_wide,
)

__all__ = [
    "ITERATIVE_TOLERANCE",
    "check_blocks",
    "check_chunks",
    "check_components_and_predictions",
    "check_kinds_of_response",
    "check_labels_and_scale",
    "check_masks_and_missing_samples",
    "check_method",
    "check_nested",
    "check_options",
    "check_recovery",
    "check_repeats_and_leaves_input",
    "check_row_order",
    "check_save_and_pickle",
    "check_statistics",
    "check_units",
    "check_weights",
    "check_weights_as_repeats",
    "check_wide",
    "check_without_response",
    "checks",
    "example",
    "parametrize_with_checks",
]


def checks(method: MethodLike, data: tuple[Any, Any] | None = None) -> list[Callable[..., None]]:
    """The checks that apply to a method. Each is called with it.

    Parameters
    ----------
    method
        A name, or a configured method.
    data
        Your own x and numeric y, with one sample dimension and a relation that the method can see.
        Use it if the method needs labels that `example` lacks.
    """
    traits = configured(method).traits
    applies: dict[Callable[..., None], bool] = {
        check_options: True,
        check_labels_and_scale: True,
        check_repeats_and_leaves_input: True,
        check_recovery: True,
        check_chunks: True,
        check_blocks: True,
        check_weights: True,
        check_save_and_pickle: True,
        check_components_and_predictions: True,
        check_masks_and_missing_samples: True,
        check_units: True,
        check_kinds_of_response: True,
        check_wide: traits.reducible,
        check_without_response: not traits.needs_y,
        check_nested: traits.nested,
        check_row_order: traits.moments,
        check_weights_as_repeats: traits.moments,
        check_statistics: traits.moments,
    }
    found = [check for check, wanted in applies.items() if wanted]
    if data is None:
        return found
    pair = labelled_pair(*data)
    return [functools.wraps(check)(functools.partial(check, data=pair)) for check in found]


def check_method(method: MethodLike, data: tuple[Any, Any] | None = None) -> None:
    """Run every check that applies. The first that fails raises.

    Parameters
    ----------
    method, data
        As in `checks`.
    """
    for check in checks(method, data):
        check(configured(method))


def parametrize_with_checks(
    methods: Iterable[MethodLike],
    expected_failures: Mapping[tuple[str, str], str] | None = None,
    data: tuple[Any, Any] | None = None,
) -> Any:
    """A pytest decorator that passes `method` and `check` to a test, once for each pair.

    Parameters
    ----------
    methods
        Names, or configured methods.
    expected_failures
        Maps a method's name and a check's name to the reason.
    data
        As in `checks`.
    """
    import pytest

    cases = []
    for method in map(configured, methods):
        for check in checks(method, data):
            reason = (expected_failures or {}).get((method.name, check.__name__))
            marks = [] if reason is None else [pytest.mark.xfail(reason=reason, strict=True)]
            label = "-".join([method.name, *map(str, method.options().values()), check.__name__])
            cases.append(pytest.param(method, check, marks=marks, id=label))
    return pytest.mark.parametrize(("method", "check"), cases)
