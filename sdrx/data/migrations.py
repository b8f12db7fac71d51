"""Brings the tree of an earlier file to the form that is saved now."""

from __future__ import annotations

from typing import Any

import numpy as np

from sdrx.data.response import FEW_CLASSES


def migrated(tree: dict[str, Any]) -> dict[str, Any]:
    """The tree, which is changed in place."""
    if tree.get("kind") == "statistics" and "y" in tree["spans"]:
        levels = tree["target"].get("levels")
        if levels is not None and len(levels) > FEW_CLASSES:
            _indicators_to_class_sums(tree)
    return tree


def _indicators_to_class_sums(tree: dict[str, Any]) -> None:
    """Statistics had an indicator for each of many classes, as the last columns beside x."""
    start = len(tree["features"]) + tree["spans"].pop("y")[0]
    del tree["signatures"]["y"]
    groups, by_class = tree["groups"], {}
    for key in (key for key in groups if key.startswith("folds=")):
        shift, weight, sums, products = (
            groups[key][name] for name in ("shift", "weight", "sums", "products")
        )
        class_sums = products[:, start:, :start] + shift[start:, None] * sums[:, None, :start]
        by_class[f"{key} by class"] = {
            "shift": shift[:start],
            "weight": np.maximum(sums[:, start:] + np.outer(weight, shift[start:]), 0).ravel(),
            "sums": class_sums.reshape(-1, start),
            "products": None,
        }
    for moments in (tree["total"], *groups.values()):
        moments["shift"], moments["sums"] = moments["shift"][:start], moments["sums"][:, :start]
        if moments["products"] is not None:
            moments["products"] = moments["products"][:, :start, :start]
    groups |= by_class
