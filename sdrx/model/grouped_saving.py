"""The saved form of a model of groups. These names are part of the file format.

A variable for each array of each group would be too many for a file. So all the floats go end to
end in one, the integers in another, and the rest is a line of JSON for each group in a third.
"""

from __future__ import annotations

import json
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from sdrx.data import schema, trees
from sdrx.data.groups import Groups
from sdrx.model import saving
from sdrx.model.model import Model, parameters_of
from sdrx.numerics import Array

KIND = "groups"
_WORD = np.dtype("<i8")


def grouped_tree(groups: Groups, models: Sequence[Model | str]) -> dict[str, Any]:
    pools: dict[str, list[Array]] = {"floats": [np.empty(0)], "integers": [np.empty(0, _WORD)]}
    ends, lines = dict.fromkeys(pools, 0), []
    for model in models:
        arrays: dict[str, Any] = {}
        tree = model if isinstance(model, str) else saving.model_tree(parameters_of(model))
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
        "lines": np.frombuffer(text + b" " * (-len(text) % _WORD.itemsize), _WORD),
        **{pool: np.concatenate(arrays) for pool, arrays in pools.items()},
    }


def grouped_from(tree: dict[str, Any]) -> tuple[Groups, list[Model | str]]:
    models: list[Model | str] = []
    for line in tree["lines"].astype(_WORD).tobytes().splitlines():
        content, places = json.loads(line)
        arrays = {
            name: tree[pool][start : start + math.prod(shape)].reshape(shape)
            for name, (pool, start, shape) in places.items()
        }
        own = trees.decode(content, arrays)
        models.append(own if isinstance(own, str) else Model(saving.model_from(own)))
    grid = schema.layout_from(tree["grid"])
    return Groups(grid=grid, names=dict(tree["names"]), of_x=tree["of_x"]), models
