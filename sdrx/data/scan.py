"""The one pass that gives every moment that any number of methods has asked for."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from sdrx import engine
from sdrx.data.codes import suspects
from sdrx.data.gaps import Gaps, Inspect, find_gaps, refuse_infinite
from sdrx.data.rows import Block
from sdrx.data.statistics import BY_CLASS, Statistics
from sdrx.data.table import Table, refuse_few_rows
from sdrx.data.unchecked import Doubt, Unchecked
from sdrx.errors import InputError
from sdrx.numerics import Array
from sdrx.numerics.accumulation import accumulate
from sdrx.numerics.cross_moments import CrossMoments
from sdrx.numerics.moments import Moments
from sdrx.numerics.tiles import Check

#: The name of the side variables' columns, which every scan gathers.
GIVEN = "given"


@dataclass(frozen=True, kw_only=True)
class Plan:
    """One statistic to gather: `columns` to put beside x, or `labels` that group the rows."""

    #: A function of y, giving `size` columns.
    columns: Callable[[Array], Array] | None = None
    #: A function of a block, giving each row's group among `size`.
    labels: Callable[[Block], Array] | None = None
    size: int = 1
    covariances: bool = False
    #: How many responses to gather `CrossMoments` for: in each group, or else over all rows.
    crossed: int = 0
    #: How many classes to gather the sums of, within each group.
    classes: int = 0
    #: A function of y that multiplies the weights, for this statistic alone.
    tilt: Callable[[Array], Array] | None = None
    #: A function of a block, giving the y that the others are to see in place of its own.
    view: Callable[[Block], Array] | None = None
    #: What the functions were built from. Statistics add only if this is equal.
    signature: Array = field(default_factory=lambda: np.empty(0))

    def seen(self, block: Block) -> Block:
        return block if self.view is None else replace(block, y=self.view(block))


def working_values(width: int, plans: Mapping[str, Plan]) -> int:
    """About how many numbers a scan and the solve after it hold at once."""
    k = width + sum(plan.size for plan in plans.values() if plan.columns)
    matrices = 1 + sum(plan.size for plan in plans.values() if plan.covariances)
    rows = sum(plan.size * (1 + plan.classes) for plan in plans.values() if plan.labels)
    crossed = sum(plan.size * plan.crossed for plan in plans.values())
    return (6 * matrices + 4) * k * k + 6 * rows * k + 3 * crossed * k


def scan(
    plans: Mapping[str, Plan],
    table: Table,
    *,
    inspect: Inspect = find_gaps,
    keep: Sequence[Callable[[Block], Block]] = (),
    width: int | None = None,
) -> tuple[Statistics, Gaps | None, list[Block | None]]:
    """One pass over the table: its statistics, what it lacks, and the rows that each `keep` picks.

    It is refused if its matrices would not fit. `width` counts the features, if some are masked.
    """
    responses = max((plan.crossed for plan in plans.values()), default=0)
    engine.check_memory(
        working_values(width or table.width, plans),
        f"The moments of {width or table.width} features"
        + (f" and {responses} responses" if responses else ""),
        "Pass max_rank= to work on that many principal components, or use fewer "
        + ("responses." if responses else "slices."),
    )
    function = functools.partial(_scan_block, dict(sorted(plans.items())), inspect, keep)
    statistics, gaps, kept = _pass(function, table) or (None, None, ())
    if statistics is None or statistics.n_samples < 2:
        refuse_few_rows()
    return statistics, gaps, [table.in_order([rows]) if rows else None for rows in kept]


def _pass(function: Callable[[Check | None, Block], Any], table: Table) -> Any:
    """The sum of the function. An `Unchecked` x is read as it is, until a tile raises a doubt."""
    values = max(min(2**23, 2**17 * table.width), min(2 * table.width**2, 2**26))
    x = table.x[0] if len(table.x) == 1 and not table.maps and not table.views else None
    if isinstance(x, Unchecked) and x.values is None and not table.is_lazy:
        with contextlib.suppress(Doubt):
            found = replace(table, x=(x.raw,)).reduce(functools.partial(function, x.check), values)
            if found and found[0].n_samples == table.size:
                x.values = x.raw
            return found
    return table.reduce(functools.partial(function, None), values)


def _scan_block(
    plans: Mapping[str, Plan],
    inspect: Inspect,
    keep: Sequence[Callable[[Block], Block]],
    check: Check | None,
    block: Block,
) -> tuple[Statistics, Gaps | None, tuple[Block, ...]]:
    features = np.arange(block.x.shape[1])
    kept = tuple(pick(block) for pick in keep)
    if block.x.dtype.kind != "f" or not np.isnan(block.x[0]).any():
        statistics = _statistics(plans, block, features, check)
        if _finite(statistics):
            return statistics, None, kept
    elif check is not None:
        check(block.x)
    complete, gaps = inspect(block.x, block.row, features)
    features = features[complete]
    block = replace(block, x=block.x.take(features, axis=1))
    statistics = _statistics(plans, block, features)
    if not _finite(statistics):
        if _finite(statistics, len(features)):
            raise InputError("A function of y is not finite. Check y, and y_basis if it is given.")
        refuse_infinite(block.x, block.row, features)
    return statistics, gaps, kept


def _finite(statistics: Statistics, columns: int | None = None) -> bool:
    assert statistics.total.products is not None
    return bool(np.isfinite(statistics.total.products[0].diagonal()[:columns]).all())


def _crosses(plans: Mapping[str, Plan], block: Block, extra: Array) -> dict[str, CrossMoments]:
    """By the plan's name, which for a group is followed by `:` and its number."""
    found = {}
    for key, plan in plans.items():
        if plan.crossed:
            x, y, w = np.hstack([block.x, extra]), plan.seen(block).y, block.w
            if plan.labels is None:
                found[key] = CrossMoments.of(x, y, w)
                continue
            group = plan.labels(plan.seen(block))
            for number in np.unique(group):
                rows = group == number
                found[f"{key}:{number}"] = CrossMoments.of(x[rows], y[rows], w[rows])
    return found


@np.errstate(all="ignore")
def _statistics(
    plans: Mapping[str, Plan], block: Block, features: Array, check: Check | None = None
) -> Statistics:
    columns, spans, end = list[Array](), {}, 0
    if block.given is not None:
        columns.append(block.given)
        spans[GIVEN] = (0, end := block.given.shape[1])
    for key, plan in plans.items():
        if plan.columns:
            columns.append(plan.columns(plan.seen(block).y))
            spans[key] = (end, end := end + plan.size)
    extra = columns[0] if len(columns) == 1 else np.hstack([np.empty((len(block), 0)), *columns])

    def moments(chosen: Mapping[str, Plan], weight: Array | None) -> tuple[Moments, Any, Array]:
        parts = {key: (p.labels(p.seen(block)), p.size) for key, p in chosen.items() if p.labels}
        full = {key: part for key, part in parts.items() if chosen[key].covariances}
        thin = {key: part for key, part in parts.items() if key not in full}
        for key, (group, size) in parts.items():
            if classes := chosen[key].classes:
                number = chosen[key].seen(block).y[:, 0].astype(np.intp)
                thin[key + BY_CLASS] = group.astype(np.intp) * classes + number, size * classes
        return accumulate(block.x, extra, weight, covariances_by=full, means_by=thin, check=check)

    total, groups, bounds = moments({k: p for k, p in plans.items() if not p.tilt}, block.weight)
    for key, plan in plans.items():
        if plan.tilt:
            groups |= moments({key: plan}, block.w * plan.tilt(plan.seen(block).y))[1]
    return Statistics(
        n_samples=len(block),
        square_weight=block.square_weight,
        features=features,
        total=total,
        groups=groups,
        crosses=_crosses(plans, block, extra),
        spans=spans,
        bounds=bounds,
        suspect_x=frozenset(features[suspects(block.x, bounds)].tolist()),
        suspect_y=frozenset(suspects(block.y).tolist()),
    )
