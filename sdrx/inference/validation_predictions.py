"""Each sample's held-out prediction, labelled like y."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from sdrx import engine
from sdrx.data.coords import Coords, distinct_names
from sdrx.data.folds import labelled_rows
from sdrx.data.labels import Labels
from sdrx.data.table import Block, Table
from sdrx.inference.validation_metrics import Kept
from sdrx.numerics import Array


def check_room(labels: Labels, *, fits: int) -> None:
    """Refuse to hold more predictions than fit in memory."""
    assert labels.samples is not None and labels.y is not None
    engine.check_memory(
        3 * fits * labels.samples.size * (labels.y.size + 2),
        f"The predictions of {fits} fits for {labels.samples.size} samples",
        'Ask for fewer methods and dimensions, or leave out predictions= and metric="auc".',
    )


@distinct_names()
def with_predictions(
    result: xr.Dataset, labels: Labels, table: Table, fits: Coords, kept: Kept
) -> xr.Dataset:
    """The result with `observed`, `prediction` and for classes `probability`."""
    samples, target = labels.samples, labels.y
    assert samples is not None and target is not None
    shape = [len(index) for index in fits.indexes.values()]
    values = np.full((*shape, samples.size, target.outputs), np.nan)
    for place, parts in kept.items():
        values[place] = _by_row(Block.joined(parts), samples.size)
    rows = labelled_rows(table)
    observed = _by_row(replace(rows, x=rows.y), samples.size).reshape(*samples.shape, -1)
    values = values.reshape(*shape, *samples.shape, target.outputs)
    # A coordinate such as "fold" may have given the folds, and the result has its own.
    taken = {*result.variables, "class", "observed", "prediction", "probability"}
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
    found["prediction"] = target.label_cells(values, dims, fits | coords)
    found["observed"] = target.label_cells(observed, samples.dims, coords)
    if target.several:
        own: Any = found
        found = {f"{kind}_{name}": own[kind][name] for kind in own for name in own[kind]}
    elif target.first.name is not None:
        for name in ("prediction", "observed"):
            found[name].attrs.setdefault("long_name", str(target.first.name))
    return result.assign(found)


def _by_row(rows: Block, size: int) -> Array:
    """The mean of x for each row number: a splitter may hold a row out many times, or never."""
    sums, counts = np.zeros((size, rows.x.shape[1])), np.bincount(rows.row, minlength=size)
    np.add.at(sums, rows.row, rows.x)
    return np.asarray(sums / np.where(counts > 0, counts, np.nan)[:, None])


def _named(levels: Array, numbers: Array) -> Array:
    """The classes of these numbers, with NaN where there is none."""
    missing = np.isnan(numbers)
    names = levels[np.where(missing, 0, numbers).astype(np.intp)]
    return np.where(missing, np.nan, names.astype(object)) if missing.any() else names
