"""The saved form of labels. These names are part of the file format, not of the classes."""

from __future__ import annotations

import contextlib
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from sdrx.data.coords import Coords
from sdrx.data.layout import Field, Layout
from sdrx.numerics import Array


def layout_tree(layout: Layout) -> dict[str, Any]:
    names = ("name", "dims", "shape", "levels", "attrs")
    return {
        "fields": [{name: getattr(field, name) for name in names} for field in layout.fields],
        "coords": _coords_tree(layout.coords),
        "several": layout.several,
    }


def layout_from(tree: dict[str, Any]) -> Layout:
    fields = tuple(Field(**field) for field in tree["fields"])
    return Layout(fields=fields, coords=_coords_from(tree["coords"]), several=tree["several"])


def target_tree(target: Layout | None) -> dict[str, Any] | None:
    if target is None:
        return None
    if target.is_field or target.kept is not None:
        return layout_tree(target) | {"kept": target.kept}
    tree = {name: getattr(target.first, name) for name in ("name", "attrs", "levels")}
    dim = target.dims[0] if target.dims else None
    return tree | {"dim": dim, "size": target.cells, "coords": _coords_tree(target.coords)}


def target_from(tree: dict[str, Any] | None) -> Layout | None:
    if tree is None:
        return None
    if "fields" in tree:
        return replace(layout_from(tree), kept=tree["kept"])
    dims, shape = ((), ()) if tree["dim"] is None else ((tree["dim"],), (tree["size"],))
    own = {name: tree[name] for name in ("name", "attrs", "levels")}
    return Layout(
        fields=(Field(dims=dims, shape=shape, **own),), coords=_coords_from(tree["coords"])
    )


def _coords_tree(coords: Coords) -> dict[str, Any]:
    return {
        "indexes": [
            {
                "dim": dim,
                "names": list(index.names),
                "levels": [index.get_level_values(i).to_numpy() for i in range(index.nlevels)],
                "dtypes": [_dtype_name(index.get_level_values(i)) for i in range(index.nlevels)],
                "attrs": _attrs(coords.attrs.get(dim, {})),
            }
            for dim, index in coords.indexes.items()
        ],
        "others": [
            {"name": name, "dims": v.dims, "values": v.to_numpy(), "attrs": _attrs(v.attrs)}
            for name, v in coords.others.items()
        ],
    }


def _coords_from(tree: dict[str, Any]) -> Coords:
    indexes = {}
    for item in tree["indexes"]:
        dtypes = item.get("dtypes", [None] * len(item["levels"]))
        levels = [_level_from(*saved) for saved in zip(item["levels"], dtypes, strict=True)]
        index = levels[0] if len(levels) == 1 else pd.MultiIndex.from_arrays(levels)
        indexes[item["dim"]] = index.set_names(item["names"])
    return Coords(
        indexes=indexes,
        attrs={item["dim"]: item["attrs"] for item in tree["indexes"]},
        others={v["name"]: xr.Variable(v["dims"], v["values"], v["attrs"]) for v in tree["others"]},
    )


def _dtype_name(level: pd.Index) -> str | None:
    """The labels' type, if it is pandas' own. A categorical's values say all that matters."""
    dtype = level.dtype
    if isinstance(dtype, np.dtype | pd.CategoricalDtype) or dtype == "str":
        return None
    # "string[pyarrow]" is the name of two types. Arrow's own also answers to "utf8".
    arrow = isinstance(dtype, pd.ArrowDtype)
    return str(dtype).replace("string", "utf8") if arrow else str(dtype)


def _level_from(values: Array, dtype: str | None) -> pd.Index:
    """The labels with their own type, or NumPy's where that cannot be had, as without Arrow."""
    if dtype is not None:
        with contextlib.suppress(ImportError, TypeError, ValueError, NotImplementedError):
            return pd.Index(values.astype(object), dtype=dtype)
    return xr.Variable("level", values).to_index()


def _attrs(attrs: Mapping[Any, Any]) -> dict[str, Any]:
    plain = (str, int, float, np.generic, np.ndarray)
    return {str(k): v if isinstance(v, plain) else str(v) for k, v in attrs.items()}
