"""The saved form of a model of groups. These names are part of the file format.

A variable for each array of each bundle would be too many for a file. So small arrays of floats go
end to end in one, and those of integers in another. A large one is written as it is, with no copy.
The rest is a line of JSON for each bundle.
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
# An array of so many numbers is a variable of its own.
_LARGE = 2**15


def grouped_tree(groups: Groups, store: GroupStore) -> dict[str, Any]:
    pools: dict[str, list[Array]] = {"floats": [np.empty(0)], "integers": [np.empty(0, _WORD)]}
    ends, large, text = dict.fromkeys(pools, 0), list[Array](), bytearray()

    def placed(values: Array) -> tuple[str, int, tuple[int, ...]]:
        """The key that will hold an array, its position there, and its shape."""
        if values.size >= _LARGE:
            large.append(values)
            return "large", len(large) - 1, values.shape
        pool = "floats" if values.dtype.kind == "f" else "integers"
        pools[pool].append(values.ravel())
        ends[pool] += values.size
        return pool, ends[pool] - values.size, values.shape

    for bundle in store.bundles:
        arrays: dict[str, Any] = {}
        stacked = [i for i, leaf in enumerate(leaves(bundle.tree)) if isinstance(leaf, PerGroup)]
        tree = {"numbers": bundle.numbers, "stacked": stacked, "model": bundle.tree}
        content = trees.encode(tree, "", arrays)
        places = {name: placed(values) for name, (_, values) in arrays.items()}
        text += b"\n" * bool(text) + json.dumps([content, places], separators=(",", ":")).encode()
    text += b" " * (-len(text) % _WORD.itemsize)
    return {
        "kind": KIND,
        "grid": schema.layout_tree(groups.grid),
        "names": list(groups.names.items()),
        "of_x": groups.of_x,
        "reasons": list(store.reasons),
        "failure": store.failure,
        "lines": np.frombuffer(text, _WORD),
        "large": large,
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
    def array(key: str, at: int, shape: list[int]) -> Any:
        if key == "large":
            # Decoding copies it, so the tree lets it go.
            values, tree[key][at] = tree[key][at], None
            return values
        return tree[key][at : at + math.prod(shape)].reshape(shape)

    for line in tree["lines"].astype(_WORD, copy=False).tobytes().splitlines():
        content, places = json.loads(line)
        arrays = {name: array(*place) for name, place in places.items()}
        yield trees.decode(content, arrays)


def _bundle_from(numbers: Array, stacked: list[int], model: dict[str, Any]) -> Bundle:
    place = itertools.count()
    tree = mapped(lambda leaf: leaf.view(PerGroup) if next(place) in stacked else leaf, model)
    return Bundle(numbers=numbers, tree=tree)
