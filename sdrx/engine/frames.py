"""Dask DataFrames as chunked arrays, and functions of each chunk that fuse with its read."""

from __future__ import annotations

import functools
import hashlib
import uuid
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import dask
import dask.array as da
import numpy as np
import pandas as pd
from numpy.typing import DTypeLike

from sdrx.engine import scheduler
from sdrx.engine.parcels import Parcel, deliver, pack
from sdrx.errors import InputError
from sdrx.numerics import Array

# Every choice of columns must give the same rows in the same partitions and order. Dask's tuning
# joins partitions by how few columns are read, and its other shuffles order rows by chance.
_REPEATABLE = {"optimization.tune.active": False, "dataframe.shuffle.method": "tasks"}
# So many values of a partition show whether its rows have moved.
_WITNESSES = 256
# A response this short is kept in memory, which spares the passes that would slice it.
_KEPT_ROWS = 2**23


def each_chunk(
    function: Callable[[Any], Any], array: Any, dtype: DTypeLike, width: int | None = None
) -> Any:
    """A lazy function of each chunk, which keeps its shape or adds a last axis of `width`."""
    index = tuple(range(array.ndim))
    new_axes = {} if width is None else {len(index): width}
    return da.blockwise(
        functools.partial(deliver, Parcel(function)),
        (*index, *new_axes),
        array,
        index,
        name=f"sdrx-values-{uuid.uuid4().hex}",
        new_axes=new_axes,
        dtype=dtype,
        meta=np.empty((0,) * (len(index) + len(new_axes)), dtype),
    )


@dataclass(frozen=True, kw_only=True)
class Partitions:
    """A Dask DataFrame whose partitions have been measured, by reading only its first column."""

    frame: Any
    indexes: Sequence[pd.Index]
    fingerprints: Sequence[bytes]
    #: The whole frame, if it is one column and so short that it was kept when it was measured.
    kept: pd.DataFrame | None

    @classmethod
    def of(cls, frames: Sequence[Any], keep: Sequence[bool]) -> list[Partitions]:
        """Measure frames that are `of_one_table`, in one read."""
        most = [
            _KEPT_ROWS // frame.npartitions if wanted and len(frame.columns) == 1 else -1
            for frame, wanted in zip(frames, keep, strict=True)
        ]
        first, *others = (frame[frame.columns[0]] for frame in frames)
        parts = first.map_partitions(
            pack,
            *others,
            meta=(None, object),
            enforce_metadata=False,
            transform_divisions=False,
            align_dataframes=False,
        )
        measure = functools.partial(_measure, most)
        (measured,) = scheduler.compute([each_chunk(measure, _as_chunks(parts, None), object)])
        found = []
        for frame, own in zip(frames, zip(*measured, strict=True), strict=True):
            indexes, fingerprints, short = zip(*own, strict=True)
            whole = all(part is not None for part in short)
            kept = pd.concat(short, ignore_index=True).to_frame(frame.columns[0]) if whole else None
            found.append(cls(frame=frame, indexes=indexes, fingerprints=fingerprints, kept=kept))
        return found

    def chunks(self, columns: Sequence[Hashable] | None = None) -> Any:
        """An array whose chunks are the partitions, to give to `each_chunk`.

        With `columns`, the only others that are read are the first.
        """
        frame, lengths = self.frame, tuple(map(len, self.indexes))
        if columns is not None:
            frame = frame[list(dict.fromkeys([frame.columns[0], *columns]))]
        check = functools.partial(_unchanged, frozenset(self.fingerprints))
        return each_chunk(check, _as_chunks(frame, lengths), dtype=object)


def of_one_table(frames: Sequence[Any]) -> bool:
    """Whether these merely pick columns of one frame, and so have the same partitions."""
    sources = set()
    for frame in frames:
        expression = frame.expr
        while type(expression).__name__ in ("Projection", "Drop", "ToFrame"):
            expression = expression.frame
        sources.add(expression._name)
    return len(sources) == 1


def _as_chunks(frame: Any, lengths: tuple[int, ...] | None) -> Any:
    with dask.config.set(_REPEATABLE):
        frame = frame.optimize()
        graph, ((name, _), *_) = dict(frame.__dask_graph__()), frame.__dask_keys__()
    chunks = (lengths or (1,) * frame.npartitions,)
    return da.Array(graph, name, chunks, meta=np.empty(0, object))


def _fingerprint(part: pd.DataFrame | pd.Series) -> bytes:
    """Of its first column."""
    some = (part if part.ndim == 1 else part.iloc[:, 0]).iloc[:: max(1, len(part) // _WITNESSES)]
    hashes = pd.util.hash_pandas_object(some, index=False, categorize=False).to_numpy()
    return hashlib.sha256(np.append(hashes, np.uint64(len(part))).tobytes()).digest()


def _measure(most: Sequence[int], parts: Sequence[pd.Series]) -> Array:
    box = np.empty(1, object)
    box[0] = [
        (part.index, _fingerprint(part), part if len(part) <= limit else None)
        for part, limit in zip(parts, most, strict=True)
    ]
    return box


def _unchanged(fingerprints: frozenset[bytes], part: pd.DataFrame) -> Any:
    if _fingerprint(part) not in fingerprints:
        raise InputError(
            "This Dask DataFrame gives other rows, or another order, each time it is computed. "
            "Call .persist() on it first, or write it to Parquet and read that."
        )
    return part
