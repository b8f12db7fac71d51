"""The saved form of a model of groups. These names are part of the file format.

A variable for each array of each bundle would be too many for a file. So all the floats go end to
end in one, the integers in another, and the rest is a line of JSON for each bundle in a third.
"""

from __future__ import annotations

import itertools
import json
import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from sdrx.data import schema, trees
from sdrx.data.groups import Groups
from sdrx.model import saving
from sdrx.model.bundles import Bundle, PerGroup, leaves, mapped
from sdrx.model.grouped_store import GroupStore, StoreBuilder
from sdrx.numerics import Array

KIND = "groups"
_WORD = np.dtype("<i8")


def grouped_tree(groups: Groups, store: GroupStore) -> dict[str, Any]:
    pools: dict[str, list[Array]] = {"floats": [np.empty(0)], "integers": [np.empty(0, _WORD)]}
    ends, lines = dict.fromkeys(pools, 0), []
    for bundle in store.bundles:
        arrays: dict[str, Any] = {}
        stacked = [i for i, leaf in enumerate(leaves(bundle.tree)) if isinstance(leaf, PerGroup)]
        tree = {"numbers": bundle.numbers, "stacked": stacked, "model": bundle.tree}
        content, places = trees.encode(tree, "", arrays), {}
        for name, (_, values) in arrays.items():
            pool = "floats" if values.dtype.kind == "f" else "integers"
            places[name] = pool, ends[pool], values.shape
            pools[pool].append(values.ravel())
            ends[pool] += values.size
        lines.append(json.dumps([content, places], separators=(",", ":")).encode())
    text = b"\n".join(lines)
    return {
        "kind": KIND,
        "grid": schema.layout_tree(groups.grid),
        "names": list(groups.names.items()),
        "of_x": groups.of_x,
        "reasons": list(store.reasons),
        "failure": store.failure,
        "lines": np.frombuffer(text + b" " * (-len(text) % _WORD.itemsize), _WORD),
        **{pool: np.concatenate(arrays) for pool, arrays in pools.items()},
    }


def grouped_from(tree: dict[str, Any]) -> tuple[Groups, GroupStore]:
    grid = schema.layout_from(tree["grid"])
    groups = Groups(grid=grid, names=dict(tree["names"]), of_x=tree["of_x"])
    if "failure" in tree:
        bundles = [_bundle_from(**own) for own in _lines(tree)]
        return groups, GroupStore(bundles=bundles, reasons=tree["reasons"], failure=tree["failure"])
    # Without that key, each group has a line: its model, or why it has none.
    builder = StoreBuilder(grid.size)
    for number, own in enumerate(_lines(tree)):
        builder.add([number], own if isinstance(own, str) else Bundle.of(saving.model_from(own)))
    return groups, builder.finished()


def _lines(tree: dict[str, Any]) -> Iterator[Any]:
    for line in tree["lines"].astype(_WORD).tobytes().splitlines():
        content, places = json.loads(line)
        arrays = {
            name: tree[pool][start : start + math.prod(shape)].reshape(shape)
            for name, (pool, start, shape) in places.items()
        }
        yield trees.decode(content, arrays)


def _bundle_from(numbers: Array, stacked: list[int], model: dict[str, Any]) -> Bundle:
    place = itertools.count()
    tree = mapped(lambda leaf: leaf.view(PerGroup) if next(place) in stacked else leaf, model)
    return Bundle(numbers=numbers, tree=tree)
