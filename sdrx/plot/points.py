"""A random sample of scores and responses, from one pass over data of any size."""

from __future__ import annotations

import functools
from collections.abc import Hashable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from sdrx import engine
from sdrx.data.align import align
from sdrx.data.coords import Coords
from sdrx.data.frames import is_table
from sdrx.data.labelled import split_off
from sdrx.data.labels import Labels
from sdrx.data.layout import Layout
from sdrx.data.matching import Matched
from sdrx.data.response_grid import without_mask
from sdrx.data.rows import Block
from sdrx.data.sampling import Draw
from sdrx.data.sides import named_groupings
from sdrx.data.table import Table
from sdrx.errors import InputError, check_count
from sdrx.numerics import Array
from sdrx.numerics.hashing import uniform
from sdrx.numerics.stages import run
from sdrx.parameters import Parameters, caption
from sdrx.plot import canvas

#: More features than this are added up in so many groups, with random signs.
SKETCH = 256
#: Numbers or dates with up to so many values each get a colour of their own.
FEW_HUES = 10


@dataclass(frozen=True, kw_only=True)
class Hue:
    """What colours the points: a number for each, or the number of its level."""

    name: str
    values: Array
    levels: Array | None

    @classmethod
    def of(cls, given: Any, codes: Array, labels: pd.Index) -> Hue:
        """From the user's variable, its distinct values in order, and each point's among them."""
        name = caption(getattr(given, "name", None), getattr(given, "attrs", {}), "hue")
        scale = canvas.on_axis(labels) if len(labels) > FEW_HUES else None
        if scale is None:
            return cls(name=name, values=codes, levels=labels.to_numpy(object))
        if scale.dtype.kind == "M":
            scale = xr.DataArray(scale).dt.decimal_year.to_numpy()
        return cls(name=name, values=scale[codes], levels=None)


@dataclass(frozen=True, kw_only=True)
class Points:
    """The sampled rows, in random order. None has a missing value."""

    scores: Array
    #: (rows, responses), or one column of class numbers. There are no columns without y.
    y: Array
    #: The standardised features or their sketch, if they were asked for.
    features: Array
    row: Array
    #: How many rows there were to sample from.
    total: int
    samples: Layout
    target: Layout | None
    hue: Hue | None = None

    def __len__(self) -> int:
        return len(self.row)

    @property
    def note(self) -> str:
        return f"{len(self):,} of {self.total:,} samples" if len(self) < self.total else ""


def response_for(model: Parameters, x: Any, y: Any) -> Any:
    """y, or else the variables of x that are named like the model's responses."""
    if y is not None:
        return y
    target, names = model.y, []
    if target is not None:
        names = (
            [*target.coords.indexes.get(target.dims[0], ())] if target.dims else [target.first.name]
        )
    known = x.coords if isinstance(x, xr.DataArray) else x
    named = isinstance(x, pd.DataFrame | xr.Dataset | xr.DataArray)
    if not (named and names and all(isinstance(name, str) and name in known for name in names)):
        raise InputError("This plot needs y. Pass it after x, or use plot.scores(x).")
    return names if len(names) > 1 else names[0]


def sample_points(
    model: Parameters,
    x: Any,
    y: Any,
    size: int,
    seed: int,
    with_features: bool = False,
    hue: Any = None,
) -> Points:
    """Up to `size` complete rows. The same ones are drawn however the data is chunked."""
    check_count("max_points", size)
    check_count("seed", seed, 0)
    y = split_off(x, y, "y")[1]
    groupings = named_groupings(x, {} if hue is None else {"hue": hue})[1]
    matched = model.match(x)
    paired, table = _paired(x, matched, y, groupings, model.align)
    if model.timeline is not None and paired.y is not None and paired.samples is not None:
        table = replace(table, y=model.timeline.left_of(table.y, paired.samples))
    paired, table = without_mask(paired, table, "raise")
    if hue is not None:
        codes, labels = paired.groupings["hue"]
        table = table.weighted(functools.partial(np.take, codes >= 0))
    features = np.concatenate(matched.features)
    order = np.argsort(features, kind="stable")
    columns = order[np.searchsorted(features, model.kept, sorter=order)]
    scale = model.inverse_deviation if with_features else None
    if scale is not None and len(scale) > SKETCH:
        scale *= np.where(uniform(np.arange(len(scale)), seed) < 0.5, -1, 1)
    draw = functools.partial(_draw, size, seed, columns, model.mean, model.weights, scale)
    with paired.naming_cells():
        drawn = table.reduce(draw)
    if drawn is None:
        raise InputError("There is nothing to plot: every sample has a missing value.")
    assert paired.samples is not None
    block, width = drawn.block, model.weights.shape[1]
    scores, extra = run(model.embedding, block.x[:, :width]), block.x[:, width:]
    return Points(
        scores=scores,
        y=block.y,
        features=extra,
        row=block.row,
        total=drawn.count,
        samples=paired.samples,
        target=paired.y,
        hue=None if hue is None else Hue.of(groupings["hue"], codes[block.row], labels),
    )


def _paired(
    x: Any, matched: Matched, y: Any, groupings: dict[str, Any], period: str | None
) -> tuple[Labels, Table]:
    """y paired with the samples as a fit pairs it, and a table of the matched x beside it."""
    dims, axes = matched.dims, len(matched.dims)
    shape = np.broadcast_shapes(*(array.shape[:axes] for array in matched.arrays))
    if np.prod(shape) < 2:
        raise InputError("A plot needs at least 2 samples. Keep the sample dimension of x.")
    # One column stands in for x, which may have variables that the model does not use.
    stand_in: Any = np.broadcast_to(np.float32(0), shape)
    indexes = {dim: index for dim, index in matched.coords.indexes.items() if dim in dims}
    if isinstance(x, xr.DataArray | xr.Dataset):
        stand_in = Coords(indexes=indexes, attrs=matched.coords.attrs).label(stand_in, dims)
    elif isinstance(x, pd.DataFrame | pd.Series):
        stand_in = pd.Series(stand_in, x.index)
    elif is_table(x) and indexes:
        stand_in = pd.Series(stand_in, indexes[dims[0]])
    along = dims if isinstance(stand_in, xr.DataArray) else None
    period = period if indexes else None
    paired, table = align(stand_in, y, dim=along, groupings=groupings, align=period)
    samples = paired.samples
    assert samples is not None
    window = tuple(
        _shared(indexes, samples, dim, size) for dim, size in zip(dims, shape, strict=True)
    )
    arrays = tuple(_spread(array, shape, window) for array in matched.arrays)
    table = replace(table, fields=tuple(matched.fields), x=arrays)
    return paired, table if matched.filler is None else table.mapped(matched.filler)


def _shared(indexes: dict[Hashable, pd.Index], paired: Layout, dim: Hashable, size: int) -> slice:
    """The stretch of a dimension that is left after pairing."""
    if dim not in indexes or len(paired.coords.indexes[dim]) == size:
        return slice(None)
    kept = paired.coords.indexes[dim]
    start = int(indexes[dim].get_indexer(kept[:1])[0])
    return slice(start, start + len(kept))


def _spread(array: Any, shape: tuple[int, ...], window: engine.Window) -> Any:
    whole = (*shape, *array.shape[len(shape) :])
    return (array if array.shape == whole else np.broadcast_to(array, whole))[window]


def _draw(
    size: int,
    seed: int,
    columns: Array,
    centre: Array,
    weights: Array,
    scale: Array | None,
    block: Block,
) -> Draw | None:
    finite = np.isfinite(block.x)
    if not finite.all():
        block = block[finite.take(columns, axis=1).all(axis=1)]
    if not len(block):
        return None
    drawn = Draw.of(block, size=size, seed=seed, among=len(block))
    centred = drawn.block.x.take(columns, axis=1) - centre
    found = [centred @ weights]
    if scale is not None:
        groups = min(SKETCH, len(scale))
        starts = np.arange(groups) * len(scale) // groups
        found.append(np.add.reduceat(centred * scale, starts, axis=1))
    return replace(drawn, block=replace(drawn.block, x=np.hstack(found)))
