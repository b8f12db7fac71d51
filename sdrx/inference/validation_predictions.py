"""Each sample's held-out prediction and each response's skill, labelled like y."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from sdrx import engine
from sdrx.data.coords import Coords, distinct_names
from sdrx.data.labels import Labels
from sdrx.data.rows import Block
from sdrx.data.table import Table
from sdrx.inference.validation_metrics import Kept
from sdrx.inference.validation_scores import HeldOutScores
from sdrx.numerics import Array
from sdrx.numerics.stages import run

# About how many predictions of a field are worked out at once.
_CHUNK_VALUES = 2**22


def check_room(labels: Labels, *, fits: int) -> None:
    """Refuse to hold more predictions than fit in memory. Those of a field may be lazy."""
    assert labels.y is not None
    _check_width(labels, fits, 0 if labels.y.is_field else labels.y.size)


def _check_width(labels: Labels, fits: int, width: float) -> None:
    assert labels.samples is not None
    engine.check_memory(
        3 * fits * labels.samples.size * (width + 2),
        f"The predictions of {fits} fits for {labels.samples.size} samples",
        'Ask for fewer methods and dimensions, or leave out predictions= and metric="auc".',
    )


@distinct_names()
def with_predictions(
    result: xr.Dataset, labels: Labels, table: Table, fits: Coords, kept: Kept, *, baseline: Any
) -> xr.Dataset:
    """The result with `observed`, `prediction` and for classes `probability`.

    The `baseline` is what any steps took from y. A field stays lazy if the data is. Its
    predictions then need no further read of x.
    """
    samples, target = labels.samples, labels.y
    assert samples is not None and target is not None
    shape = [len(index) for index in fits.indexes.values()]
    row = np.arange(samples.size).reshape(*samples.shape, 1)
    if target.is_field and table.is_lazy:
        steps = max(1, _CHUNK_VALUES * len(row) // (samples.size * target.size))
        row = xr.DataArray(row).chunk(dim_0=steps).data
    elif target.is_field:
        _check_width(labels, int(np.prod(shape)), target.size)

    def predicted(place: Any) -> Any:
        parts = [_ascending(part) for part in kept.get(place, ())]
        function = functools.partial(_predicted, parts, target.outputs)
        return engine.map_rows(function, row, target.outputs)

    values = np.stack([predicted(place) for place in np.ndindex(*shape)])
    values = values.reshape(*shape, *samples.shape, target.outputs)
    used = np.zeros(samples.size, bool)
    used[np.concatenate(table.without_x().reduce(_row_numbers))] = True

    def of_used_rows(y: Any) -> Any:
        y = y if target.kept is None else y[..., target.kept]
        y = y if target.is_field else np.asarray(y)
        return np.where(used.reshape(*samples.shape, 1), y, np.nan)

    observed = of_used_rows(table.y if table.history is None else table.history.original_y)
    # A coordinate such as "fold" may have given the folds, and the result has its own.
    taken = {*result.variables, "class", "baseline", "observed", "prediction", "probability"}
    others = {name: own for name, own in samples.coords.others.items() if name not in taken}
    coords = replace(samples.coords, others=others)
    if clash := taken.intersection([*samples.dims, *(d for f in target.fields for d in f.dims)]):
        raise ValueError(f"the data has a dimension called {clash.pop()!r}")
    dims, found = (*fits.indexes, *samples.dims), {}
    if (levels := target.levels) is not None:
        classes = fits | coords | Coords(indexes={"class": pd.Index(levels)})
        found["probability"] = classes.label(values, (*dims, "class"))
        likeliest = np.where(np.isnan(values[..., 0]), np.nan, values.argmax(axis=-1))
        values, observed = _named(levels, likeliest[..., None]), _named(levels, observed)
    if baseline is not None:
        values = values + (baseline := of_used_rows(baseline))
        found["baseline"] = target.label_cells(baseline, samples.dims, coords)
    found["prediction"] = target.label_cells(values, dims, fits | coords)
    found["observed"] = target.label_cells(observed, samples.dims, coords)
    if target.several:
        own: Any = found
        found = {f"{kind}_{name}": own[kind][name] for kind in own for name in own[kind]}
    elif target.first.name is not None:
        for name in ("prediction", "observed"):
            found[name].attrs.setdefault("long_name", str(target.first.name))
    return result.assign(found)


@distinct_names()
def with_response_scores(
    result: xr.Dataset, labels: Labels, fits: Coords, scores: Array
) -> xr.Dataset:
    """The result with `response_score`, which is the pooled score of each cell of y."""
    assert labels.y is not None
    if clash := {"fold", *fits.indexes, *result}.intersection(
        d for f in labels.y.fields for d in f.dims
    ):
        raise ValueError(f"y has a dimension called {clash.pop()!r}")
    found = labels.y.label_cells(scores, tuple(fits.indexes), fits)
    arrays = {f"_{name}": found[name] for name in found} if labels.y.several else {"": found}
    for array in arrays.values():
        array.attrs = dict(result["pooled_score"].attrs)
    return result.assign({f"response_score{name}": array for name, array in arrays.items()})


def _row_numbers(block: Block) -> list[Array]:
    return [block.row]


def _ascending(part: Block) -> HeldOutScores:
    chain = part.chain if isinstance(part, HeldOutScores) else ()
    return HeldOutScores(**vars(part[np.argsort(part.row, kind="stable")]), chain=chain)


def _predicted(parts: Sequence[HeldOutScores], width: int, row: Array) -> Array:
    """The mean prediction for a run of row numbers: a splitter may hold one out often, or never."""
    sums, counts = np.zeros((len(row), width)), np.zeros((len(row), 1))
    for part in parts if len(row) else ():
        within = slice(*np.searchsorted(part.row, [row[0, 0], row[-1, 0] + 1]))
        at = part.row[within] - row[0, 0]
        if len(at):
            sums[at] += run(part.chain, part.x[within])
            counts[at] += 1
    sums /= np.where(counts > 0, counts, np.nan)
    return sums


def _named(levels: Array, numbers: Array) -> Array:
    """The classes of these numbers, with NaN where there is none."""
    missing = np.isnan(numbers)
    names = levels[np.where(missing, 0, numbers).astype(np.intp)]
    return np.where(missing, np.nan, names.astype(object)) if missing.any() else names
