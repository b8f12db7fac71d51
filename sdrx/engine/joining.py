"""Joins small chunks to their neighbours, because a task or a read has a fixed cost."""

from __future__ import annotations

import collections
import math
from collections.abc import Sequence
from typing import Any, TypeAlias

import dask.array as da
from dask.base import tokenize
from dask.blockwise import Blockwise
from dask.highlevelgraph import HighLevelGraph
from dask.layers import ArraySliceDep

#: The lengths of the chunks along one axis.
Lengths: TypeAlias = tuple[int, ...]

# Chunks are joined until one of each array comes to about this size.
_JOINED_BYTES = 2**24
# So many are always left, for a cluster to share out.
_FEWEST_CHUNKS = 64


def joined(arrays: Sequence[Any]) -> list[Any]:
    """Chunked arrays with small chunks joined. Axes that were chunked alike still are."""
    # Dask's query planning has no layers, and cannot plan a rechunk beneath our tasks.
    if da.array_expr_enabled() or not (longer := _longer_chunks(arrays)):
        return list(arrays)
    graphs = {array.name: array.dask for array in arrays}
    uses = collections.Counter(name for graph in graphs.values() for name in graph.layers)
    found = []
    for array in arrays:
        chunks = tuple(longer.get(lengths, lengths) for lengths in array.chunks)
        if chunks == array.chunks:
            found.append(array)
        # If another array is made from this one, they must go on sharing its reads.
        elif uses[array.name] == 1 and _is_read(array):
            found.append(_read_in(array, chunks))
        else:
            found.append(array.rechunk(chunks))
    return found


def _longer_chunks(arrays: Sequence[Any]) -> dict[Lengths, Lengths]:
    """What the largest array's chunks become along each axis. The last axes are joined first."""
    lead = max(arrays, key=lambda array: array.size)
    size = sum(math.prod(array.chunksize) * array.dtype.itemsize for array in arrays)
    if not size > 0:  # or not known
        return {}
    room, longer = min(_JOINED_BYTES // size, lead.npartitions // _FEWEST_CHUNKS), {}
    for lengths in reversed(lead.chunks):
        alike = lead.chunks.count(lengths)
        count = min(int(room ** (1 / alike)), len(lengths))
        if count > 1 and lengths not in longer:
            starts = range(0, len(lengths), count)
            longer[lengths] = tuple(sum(lengths[i : i + count]) for i in starts)
            room //= count**alike
    return longer


def _is_read(array: Any) -> bool:
    """Whether each chunk is just a slice of one store, as from `open_zarr` or `from_array`."""
    layer = array.dask.layers.get(array.name)
    return (
        isinstance(layer, Blockwise)
        and layer.task.func in (da.core.getter, da.core.getter_nofancy)
        and [type(source) for source in layer.io_deps.values()] == [ArraySliceDep]
    )


def _read_in(array: Any, chunks: tuple[Lengths, ...]) -> Any:
    """The same store through the same lock, in longer slices. `rechunk` would read each alone."""
    graph, old, name = array.dask, array.name, f"sdrx-joined-{tokenize(array.name, chunks)}"
    layer = graph.layers[old]
    slices = ArraySliceDep(chunks)
    read = Blockwise(
        name,
        layer.output_indices,
        layer.task.substitute({}, key=name),
        [(arg if index is None else slices, index) for arg, index in layer.indices],
        numblocks={},
        annotations=layer.annotations,
    )
    layers = {key: own for key, own in graph.layers.items() if key != old} | {name: read}
    needs = {key: graph.dependencies[old if key == name else key] for key in layers}
    return da.Array(
        HighLevelGraph(layers, needs), name, chunks, meta=da.utils.meta_from_array(array)
    )
