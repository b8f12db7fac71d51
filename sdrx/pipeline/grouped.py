"""Calls a public function once for each group of `by=`, so that a bad group spoils no other."""

from __future__ import annotations

import collections
import functools
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, replace
from typing import Any, NoReturn

import numpy as np

from sdrx import engine
from sdrx.data.align import align
from sdrx.data.dispatch import dispatch
from sdrx.data.groups import (
    XARRAY,
    Groups,
    Membership,
    arguments_of,
    axes_of,
    find_groups,
    inputs_of,
    only_rows,
    predictors_in,
    spans_time,
)
from sdrx.data.mosaic import Interleaving
from sdrx.data.parts import Parts
from sdrx.data.sheets import GroupSheet, taken
from sdrx.errors import InputError, quiet
from sdrx.pipeline.arguments import RESERVED, MethodLike, Methods, parse
from sdrx.plugin import Method
from sdrx.steps import Lags, sorted_out

OK = "ok"
# About how many numbers a group's model holds, and for each feature; and the worth of a Dataset.
_PER_GROUP, _PER_FEATURE, _PER_OBJECT = 150, 10, 2000


@dataclass(frozen=True, kw_only=True, eq=False)
class Outcomes:
    """For each group in the order of the grid, its result, or the words for why it has none."""

    groups: Groups
    parts: Parts
    results: list[Any]


def portable_methods(
    methods: MethodLike | Methods, options: Mapping[str, Any]
) -> tuple[dict[str, Method], dict[str, Any]]:
    """The methods, configured so that a process without their plugin can run them; and the rest."""
    parse(methods, options)
    own = {name: value for name, value in options.items() if name not in RESERVED}
    return parse(methods, own)[0], {k: v for k, v in options.items() if k not in own}


def attempt(function: Callable[..., Any], /, **arguments: Any) -> Any:
    """The function's result, or else why this data has none."""
    try:
        return function(**arguments)
    except (InputError, np.linalg.LinAlgError) as error:
        return str(error)


def split_up(x: Any, y: Any, *, by: Any, options: Mapping[str, Any]) -> tuple[Groups, Parts]:
    """The groups, and their parts of x, y and any options that are data. Nothing large is read."""
    given = {name: value for name, value in options.items() if value is not None}
    groups, members, inputs = find_groups(by, inputs_of(x, given | {"y": y, "progress": False}))
    whole = [dim for dim in groups.grid.dims if dim not in members]
    if "dim" in inputs:
        inputs["dim"] = _without(inputs["dim"], whole)
    _check_memory(groups.grid.size, 0)
    parts = Parts.of(inputs, groups.grid, members)
    _check_data(parts)
    # A lag reaches from a month's samples into those of other months.
    lags = any(isinstance(step, Lags) for step in sorted_out(options.get("steps"), None)[0])
    return groups, replace(parts, every_row=lags and spans_time(inputs, members))


def for_each_group(
    function: Callable[..., Any], x: Any, y: Any, *, by: Any, options: Mapping[str, Any]
) -> Outcomes:
    """`function(x=, y=, **options)` on each group's part of x, y and any options that are data."""
    groups, parts = split_up(x, y, by=by, options=options)
    _check_memory(groups.grid.size, _PER_OBJECT)
    wanted, absent = parts.lacking()
    found: dict[int, Any] = {k: why for why, numbers in absent.items() for k in numbers.tolist()}
    with engine.reporting("by", options.get("progress")):
        dispatch(
            parts,
            alone=functools.partial(_result_of, function, parts.every_row),
            take=lambda numbers, result: found.update({numbers.item(): result}),
            wanted=wanted,
            portable=True,
        )
    results = [value for _, value in sorted(found.items())]
    if all(isinstance(result, str) for result in results):
        ((why, _),) = collections.Counter(results).most_common(1)
        refuse_all(groups, results.index(why), why)
    return Outcomes(groups=groups, parts=parts, results=results)


def _result_of(function: Callable[..., Any], every_row: bool, sheet: GroupSheet) -> Any:
    """One group's result, with only its own samples, or why it has none."""
    if not every_row:
        return attempt(function, **sheet.inputs)
    result = attempt(function, **only_rows(sheet.inputs, sheet.rows))
    ((dim, at),) = sheet.rows.items()
    if isinstance(result, str) or dim not in result.dims:
        return result
    own = next(iter(predictors_in(inputs_of(sheet.inputs["x"], {})).values())).get_index(dim)[at]
    return result.isel({dim: result.get_index(dim).isin(own)})


def refuse_all(groups: Groups, number: int, why: str) -> NoReturn:
    """Refuse a call in which every group failed, since the cause is then likely the call's."""
    raise InputError(f"No group could be fitted. At {groups.grid.place(number)}: {why}")


def interleaving(parts: Parts) -> Interleaving:
    """How to put the parts' results by sample back together."""
    sizes, coords = axes_of(next(iter(predictors_in(parts.inputs).values())))
    along = {name: member.dim for name, member in parts.members.items()}
    return Interleaving(along=along, sizes=sizes, coords=coords, rows=parts.rows)


def _without(dim: Any, whole: list[Hashable]) -> Any:
    """The sample dimensions that are left within a group."""
    dims = list(dim) if isinstance(dim, list | tuple | set | frozenset) else [dim]
    if not set(dims) & set(whole):
        return dim
    if not (left := [name for name in dims if name not in whole]):
        raise InputError(
            f"by has every sample dimension, {dims}, so each group would be one sample. Group by "
            f'labels along the samples, such as "{dims[0]}.month", or by another dimension.'
        )
    return left


def _check_data(parts: Parts) -> None:
    """Refuse what would fail alike in every group, and results too large to hold."""
    whole = list(parts.whole)
    corner = dict.fromkeys(whole, 0)
    one = arguments_of({role: taken(value, cell=corner) for role, value in parts.inputs.items()})
    if whole and isinstance(one["y"], np.ndarray) and one["y"].ndim > 1:
        raise InputError(
            f"y has no dimension names, so it cannot be split along {whole}. Make it a DataArray."
        )
    about: dict[str, Any] = {name: one.get(name) for name in ("dim", "align")}
    try:
        with quiet():
            labels = align(one["x"], one["y"], **about)[0]
    except InputError:
        # Along a dimension, the fault may be that of this group alone.
        if not whole:
            raise
        return
    assert labels.samples is not None
    for name, member in parts.members.items():
        _check_member(name, member, labels.samples.dims, one)
    _check_memory(parts.grid.size, _PER_FEATURE * labels.x.size)


def _check_memory(count: int, values: int) -> None:
    engine.check_memory(
        count * (_PER_GROUP + values),
        f"The results of {count:,} groups",
        "Fit a part of the groups at a time.",
    )


def _check_member(
    name: Hashable, member: Membership, dims: tuple[Hashable, ...], arguments: Mapping[str, Any]
) -> None:
    if member.dim not in dims:
        raise InputError(
            f"by={name!r} lies along {member.dim!r}, which is not among the sample dimensions "
            f"{dims}. Group by {member.dim!r} itself, or add it to dim=."
        )
    for role, value in arguments.items():
        plain = getattr(value, "ndim", 0) and not isinstance(value, XARRAY)
        if len(dims) > 1 and plain and role != "feature_weight":
            raise InputError(
                f"With by= and several sample dimensions, {role} must name them. Make it a "
                "DataArray."
            )
