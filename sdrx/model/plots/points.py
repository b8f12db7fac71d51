"""A random sample of scores and responses, from one pass over data of any size."""

from __future__ import annotations

import functools
from collections.abc import Hashable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import xarray as xr

from sdrx import engine
from sdrx.data.align import Data, align
from sdrx.data.coords import Coords
from sdrx.data.labelled import split_off
from sdrx.data.layout import Target
from sdrx.data.matching import Matched, match
from sdrx.data.samples import Samples
from sdrx.data.table import Block, Reader, Table
from sdrx.errors import InputError, check_count
from sdrx.model.naming import inverse_deviation
from sdrx.numerics import Array
from sdrx.numerics.hashing import uniform
from sdrx.numerics.stages import run

if TYPE_CHECKING:
    from sdrx.model.model import Model

#: More features than this are added up in so many groups, with random signs.
SKETCH = 256


@dataclass(frozen=True)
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
    samples: Samples
    target: Target | None

    def __len__(self) -> int:
        return len(self.row)

    @property
    def note(self) -> str:
        return f"{len(self):,} of {self.total:,} samples" if len(self) < self.total else ""


def response_for(model: Model, x: Any, y: Any) -> Any:
    """y, or else the variables of x that are named like the model's responses."""
    if y is not None:
        return y
    target, names = model.target, []
    if target is not None:
        names = (
            [target.name] if target.dim is None else [*target.coords.indexes.get(target.dim, ())]
        )
    known = x.coords if isinstance(x, xr.DataArray) else x
    named = isinstance(x, pd.DataFrame | xr.Dataset | xr.DataArray)
    if not (named and names and all(isinstance(name, str) and name in known for name in names)):
        raise InputError("This plot needs y. Pass it after x, or use plot.scores(x).")
    return names if len(names) > 1 else names[0]


def sample_points(
    model: Model, x: Any, y: Any, size: int, seed: int, with_features: bool = False
) -> Points:
    """Up to `size` complete rows. The same ones are drawn however the data is chunked."""
    check_count("max_points", size)
    check_count("seed", seed, 0)
    y = split_off(x, y, "y")[1]
    matched = match(model.layout, x, model.kept)
    paired, table = _paired(x, matched, y)
    features = np.concatenate(matched.features)
    order = np.argsort(features, kind="stable")
    columns = order[np.searchsorted(features, model.kept, sorter=order)]
    scale = inverse_deviation(model) if with_features else None
    if scale is not None and len(scale) > SKETCH:
        scale *= np.where(uniform(np.arange(len(scale)), seed) < 0.5, -1, 1)
    draw = functools.partial(_draw, size, seed, columns, model.centre, model.weights, scale)
    with paired.naming_cells():
        drawn = table.reduce(draw)
    if drawn is None:
        raise InputError("There is nothing to plot: every sample has a missing value in x or y.")
    block, width = drawn.block, model.weights.shape[1]
    scores, extra = run(model.embedding, block.x[:, :width]), block.x[:, width:]
    return Points(scores, block.y, extra, block.row, drawn.total, paired.samples, paired.target)


def _paired(x: Any, matched: Matched, y: Any) -> tuple[Data, Table]:
    """y paired with the samples as a fit pairs it, and a table of the matched x beside it."""
    dims, axes = matched.dims, len(matched.dims)
    shape = np.broadcast_shapes(*(array.shape[:axes] for array in matched.arrays))
    if np.prod(shape) < 2:
        raise InputError("A plot needs at least 2 samples. Keep the sample dimension of x.")
    # One column stands in for x, which may have variables that the model does not use.
    stand_in: Any = np.broadcast_to(np.float32(0), shape)
    indexes = {dim: index for dim, index in matched.coords.indexes.items() if dim in dims}
    if isinstance(x, xr.DataArray | xr.Dataset):
        stand_in = Coords(indexes, matched.coords.attrs).label(stand_in, dims)
    elif isinstance(x, pd.DataFrame | pd.Series):
        stand_in = pd.Series(stand_in, x.index)
    paired = align(stand_in, y, dim=dims if isinstance(stand_in, xr.DataArray) else None)
    samples = paired.samples
    window = tuple(
        _shared(indexes, samples, dim, size) for dim, size in zip(dims, shape, strict=True)
    )
    arrays = tuple(_spread(array, shape, window) for array in matched.arrays)
    return paired, Table(Reader(samples.shape, tuple(matched.parts)), arrays, paired.table.y)


def _shared(indexes: dict[Hashable, pd.Index], paired: Samples, dim: Hashable, size: int) -> slice:
    """The stretch of a dimension that is left after pairing."""
    if dim not in indexes or len(paired.coords.indexes[dim]) == size:
        return slice(None)
    kept = paired.coords.indexes[dim]
    start = int(indexes[dim].get_indexer(kept[:1])[0])
    return slice(start, start + len(kept))


def _spread(array: Any, shape: tuple[int, ...], window: engine.Window) -> Any:
    whole = (*shape, *array.shape[len(shape) :])
    return (array if array.shape == whole else np.broadcast_to(array, whole))[window]


@dataclass(frozen=True)
class _Drawn:
    """The rows with the smallest random keys so far, out of `total`."""

    block: Block
    total: int
    size: int
    seed: int

    def __add__(self, other: _Drawn) -> _Drawn:
        both = Block.joined([self.block, other.block])
        chosen = both[_luckiest(both.row, self.size, self.seed)]
        return replace(self, block=chosen, total=self.total + other.total)


def _luckiest(row: Array, size: int, seed: int) -> Array:
    keys = uniform(row, seed)
    best = np.argpartition(keys, min(size, len(keys)) - 1)[:size]
    return best[np.argsort(keys[best])]


def _draw(
    size: int,
    seed: int,
    columns: Array,
    centre: Array,
    weights: Array,
    scale: Array | None,
    block: Block,
) -> _Drawn | None:
    finite = np.isfinite(block.x)
    complete = np.arange(len(block))
    if not finite.all():
        complete = complete[finite.take(columns, axis=1).all(axis=1)]
    if not len(complete):
        return None
    block = block[complete[_luckiest(block.row[complete], size, seed)]]
    centred = block.x.take(columns, axis=1) - centre
    found = [centred @ weights]
    if scale is not None:
        groups = min(SKETCH, len(scale))
        starts = np.arange(groups) * len(scale) // groups
        found.append(np.add.reduceat(centred * scale, starts, axis=1))
    return _Drawn(replace(block, x=np.hstack(found)), len(complete), size, seed)
