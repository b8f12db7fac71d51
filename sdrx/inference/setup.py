"""What every kind of inference starts from."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from sdrx.errors import InputError, check_count, check_number
from sdrx.pipeline.arguments import MethodLike, data_of, parse, running
from sdrx.pipeline.options import Options
from sdrx.pipeline.routes import prepare
from sdrx.plugin import Method, Problem


@contextmanager
def prepared(
    x: Any,
    y: Any,
    method: MethodLike,
    keywords: Mapping[str, Any],
    resamples: int | None,
    block_length: int | None,
) -> Iterator[tuple[Problem, Method, Options]]:
    """Check the options, and then read the data as a fit would."""
    if resamples is not None:
        check_count("resamples", resamples, 10)
    methods, options = parse([method], keywords)
    (chosen,) = methods.values()
    labels, table, statistics = data_of(x, y, keywords, block_length=block_length)
    with running(chosen.name, labels, table, options):
        yield prepare(labels, table, [chosen], options, statistics=statistics)[0], chosen, options


def check_level(value: float, option: str = "level") -> None:
    check_number(option, value, 0, 1)
    if not value:
        raise InputError(f"{option} must be above 0.")


def check_linear(method: Method, what: str) -> None:
    if not method.traits.linear:
        raise InputError(
            f"{method.name} embeds x nonlinearly, so it has no directions for {what}. Use a "
            "linear method, or compare fits with sdrx.cross_validate."
        )
