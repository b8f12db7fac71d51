"""What every kind of inference starts from."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import xarray as xr

from sdrx.data.coords import Coords
from sdrx.data.labelled import FEATURE
from sdrx.data.layout import Layout
from sdrx.errors import InputError, check_count, check_number
from sdrx.numerics import Array
from sdrx.pipeline.arguments import MethodLike, data_of, parse, running
from sdrx.pipeline.leading import for_response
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
    labels, table, statistics = data_of(x, y, keywords, block_length=block_length)
    (chosen,) = for_response(methods, labels, table).values()
    with running(chosen.name, labels, table, options):
        yield prepare(labels, table, [chosen], options, statistics=statistics)[0], chosen, options


def check_level(value: float, option: str = "level") -> None:
    check_number(option, value, 0, 1)
    if not value:
        raise InputError(f"{option} must be above 0.")


def check_linear(method: Method, what: str) -> None:
    if method.traits.linear is None:
        raise InputError(
            f"{method.name} chooses among models, and some have no directions for {what}. "
            'Name a linear method, such as method="sir" or method="mave".'
        )
    if not method.traits.linear:
        raise InputError(
            f"{method.name} embeds x nonlinearly, so it has no directions for {what}. Use a "
            "linear method, or compare fits with sdrx.cross_validate."
        )


def check_blocks(problem: Problem, fewest: float, what: str, instead: str) -> None:
    """Refuse data that is worth fewer than so many independent rows, and say how many it is."""
    if problem.n < fewest:
        kind, worth = problem.blocks.kind, f"{problem.n:.0f}"
        if kind != "rows":
            worth = f"{problem.n_rows} rows in {kind}, worth {problem.n:.0f} independent blocks"
        raise InputError(
            f"{what} at least {fewest:.0f} independent samples, and there are {worth}. {instead}"
        )


def label_flat(
    layout: Layout, values: Array, dims: Sequence[Hashable] = (), coords: Coords | None = None
) -> xr.DataArray:
    """Values with a row for each feature: like x, or for several variables, along `feature`."""
    if layout.several:
        return (layout.flat_coords() | (coords or Coords())).label(values, (FEATURE, *dims))
    found = layout.label(values, None, dims, coords)
    assert isinstance(found, xr.DataArray)
    return found
