"""The route for data with more samples than features: one pass gives every moment."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NoReturn

from sdrx.data.codes import refuse_codes
from sdrx.data.gaps import Gaps, Inspect, read_complete
from sdrx.data.labels import Labels
from sdrx.data.probe import probe_of
from sdrx.data.projection import Projection
from sdrx.data.response import Response
from sdrx.data.sampling import drawn_from, sampled_from
from sdrx.data.scan import scan
from sdrx.data.statistics import Statistics
from sdrx.data.table import Table
from sdrx.errors import InputError
from sdrx.numerics import Array
from sdrx.pipeline.options import Options
from sdrx.plugin import Folds, Method, Need, Problem, Sampled
from sdrx.plugin.needs import plans_for, response_need


def response_needs(response: Response, method: Method) -> list[Need[Any]]:
    """What the linear link and the checks on y use, if a pass over every row can give it."""
    return [response_need(response)] if response.size and not method.traits.unlabelled else []


def first_needs(response: Response, methods: Sequence[Method], options: Options) -> list[Need[Any]]:
    """What the first pass gathers for some methods."""
    needs = response_needs(response, methods[0])
    for method in methods if needs else ():
        needs += method.needs(response)
        if options.method_chooses(method):
            needs.append(Folds())
    return needs


def first_pass(
    labels: Labels,
    table: Table,
    needs: Callable[[Response], Sequence[Need[Any]]],
    options: Options,
    *,
    width: int | None = None,
    learned: Mapping[str, list[Array]] | None = None,
    draw: bool = False,
) -> Problem:
    """Read x once. If rows turn out to be missing, slice again and read again.

    The problem is on the unscaled features of the rows that are left. It has a probe of those, and
    with `draw` random samples. What was `learned` from another y is used for this one.
    """
    if options.missing == "fill":
        refuse_to_fill_statistics()

    def read(rows: Table, inspect: Inspect) -> tuple[Any, Gaps | None, int]:
        response = Response(labels, rows, learned)
        wanted = needs(response)
        plans = plans_for(wanted, response)
        response.release()
        keep = {"probe": probe_of(labels, rows)}
        if draw:
            keep["drawn"] = drawn_from(rows)
        if draw and Sampled.saves_a_read(rows) and Sampled() in wanted:
            keep["sample"] = sampled_from(rows, options.seed)
        found, gaps, kept = scan(plans, rows, inspect=inspect, keep=[*keep.values()], width=width)
        signatures = {key: plan.signature for key, plan in plans.items()}
        picked = dict(zip(keep, kept, strict=True))
        return (response, replace(found, signatures=signatures), picked), gaps, found.n_samples

    (response, statistics, picked), table, notes = read_complete(table, options.missing, read)
    kept, variance = statistics.features, statistics.covariance.diagonal()
    # A feature that is a code throughout is a mask, and gets no weight as any constant does.
    suspects = statistics.suspect_x and statistics.suspect_x & set(kept[variance > 0].tolist())
    refuse_codes(labels, table, suspects, statistics.suspect_y)
    probe, drawn = picked["probe"], picked.get("drawn")
    labels = labels.with_rounding(kept, statistics.mean, variance, drawn.x if drawn else None)
    labels = noted(labels, table, statistics.n_samples, notes)
    problem = unscaled(
        table, response, statistics, labels=labels, seed=options.seed, probe=probe, drawn=drawn
    )
    if sample := picked.get("sample"):
        problem.keep_sample(sample)
    return problem


def unscaled(
    table: Table | None, response: Response, statistics: Statistics, **rest: Any
) -> Problem:
    """The problem whose x is the centred features. `rest` has its further arguments."""
    projection = Projection.centring(table, statistics)
    return Problem(
        table=table, response=response, statistics=statistics, projection=projection, **rest
    )


def refuse_to_fill_statistics() -> NoReturn:
    raise InputError(
        'missing="fill" needs the rows of the data: statistics that were filled in different ways '
        'would not add up. Pass it to fit with x and y, or use missing="drop_samples".'
    )


def noted(labels: Labels, table: Table, used: int, notes: Sequence[str]) -> Labels:
    """The labels with these notes, after one on how many rows had no response or no weight."""
    dropped = 0 if table.dropped is None else len(table.dropped)
    count = table.size - labels.unpaired - used - dropped
    if count > 0 and not table.factors:
        reason = "a missing y" + " or side variable" * bool(table.given)
        reason += " or a weight of 0" * (table.weight is not None or table.repeats is not None)
        notes = [f"Samples dropped for {reason}: {count}.", *notes]
    return replace(labels, notes=(*labels.notes, *notes)) if notes else labels
