"""The saved form of a model. These names are part of the file format, not of the classes."""

from __future__ import annotations

from dataclasses import asdict, replace
from typing import Any

import numpy as np

from sdrx.data import schema
from sdrx.data.timeline import Baseline, Shift, Timeline
from sdrx.numerics.filling import Factors, Filler, FullCovariance
from sdrx.numerics.intervals import Errors, Reach
from sdrx.numerics.stages import (
    Activation,
    Affine,
    Curves,
    Gaussian,
    Predictor,
    Softmax,
    Trees,
)
from sdrx.parameters import Parameters

# Each plain field's key in the file.
_KEYS = {
    **{name: name for name in ("method", "options", "link", "n_samples", "notes")},
    **{name: name for name in ("kept", "deviation", "scale", "weights", "slopes", "selected")},
    **{name: name for name in ("score_precision", "usual_distances")},
    "mean": "centre",
    "patterns": "loadings",
    "eigenvalues": "spectrum",
    "details": "facts",
}
# Those that not every file has.
_OPTIONAL = ("response_patterns", "align")
_CLOCK_KEYS = ("time", "dated", "lead")
_STAGES: dict[str, tuple[type, tuple[str, ...]]] = {
    "affine": (Affine, ("matrix", "bias")),
    "activation": (Activation, ("name",)),
    "gaussian": (Gaussian, ("landmarks", "keep_input")),
    "curves": (Curves, ("source", "knots", "values", "keep_input")),
    "trees": (Trees, ("source", "cuts", "values", "keep_input")),
    "softmax": (Softmax, ()),
    "baseline": (Baseline, ("cycle", "periods", "levels", "slope", "origin")),
    "shift": (Shift, ("lags", "step")),
}


def model_tree(model: Parameters) -> dict[str, Any]:
    tree = {key: getattr(model, name) for name, key in _KEYS.items()}
    tree |= {"kind": "model", "embedding": _chain_tree(model.embedding), "predictor": None}
    tree |= {"layout": schema.layout_tree(model.x), "target": schema.target_tree(model.y)}
    tree["given"] = None if model.given is None else schema.layout_tree(model.given)
    if model.x.filler is not None:
        tree["filler"] = asdict(model.x.filler)
    tree |= {name: getattr(model, name) for name in _OPTIONAL}
    tree["timeline"] = model.timeline and _timeline_tree(model.timeline)
    tree["errors"] = None if model.errors is None else asdict(model.errors)
    if (predictor := model.predictor) is not None:
        tree["predictor"] = {
            "chain": _chain_tree(predictor.chain),
            "spread": None if predictor.spread is None else _chain_tree(predictor.spread),
        }
    return tree


def model_from(tree: dict[str, Any]) -> Parameters:
    tree = tree if "errors" in tree else _from_version_1(tree)
    fields = {name: tree[key] for name, key in _KEYS.items()}
    fields |= {"embedding": _chain_from(tree["embedding"]), "predictor": None}
    fields |= {name: tree.get(name) for name in _OPTIONAL}
    fields["timeline"] = tree.get("timeline") and _timeline_from(tree["timeline"])
    fields["x"] = schema.layout_from(tree["layout"])
    if (saved := tree.get("filler")) is not None:
        kind = FullCovariance if "precision" in saved["distribution"] else Factors
        filler = Filler(**saved | {"distribution": kind(**saved["distribution"])})
        fields["x"] = replace(fields["x"], filler=filler)
    fields["y"] = schema.target_from(tree["target"])
    if (saved := tree["predictor"]) is not None:
        spread = None if saved["spread"] is None else _chain_from(saved["spread"])
        fields["predictor"] = Predictor(_chain_from(saved["chain"]), spread)
    fields["given"] = tree["given"] and schema.layout_from(tree["given"])
    fields["errors"] = errors = tree["errors"]
    if errors is not None:
        reach = errors["reach"] and Reach(**errors["reach"])
        fields["errors"] = Errors(**errors | {"reach": reach})
    return Parameters(**fields)


def _from_version_1(tree: dict[str, Any]) -> dict[str, Any]:
    """It has no scale for distances, and only a method's own statement of the noise."""
    noise, deviation = (tree["predictor"] or {}).get("noise"), tree["deviation"]
    errors = None if noise is None else asdict(Errors.of_noise(noise))
    absent = dict.fromkeys(("selected", "given", "score_precision", "usual_distances"))
    return (
        tree | absent | {"errors": errors, "scale": 1 / np.where(deviation > 0, deviation, np.inf)}
    )


def _timeline_tree(timeline: Timeline) -> dict[str, Any]:
    return {
        "layout": schema.layout_tree(timeline.raw),
        **{name: getattr(timeline, name) for name in _CLOCK_KEYS},
        "x": _chain_tree(timeline.x),
        "y": _chain_tree(timeline.y),
    }


def _timeline_from(tree: dict[str, Any]) -> Timeline:
    return Timeline(
        raw=schema.layout_from(tree["layout"]),
        **{name: tree[name] for name in _CLOCK_KEYS},
        x=_chain_from(tree["x"]),
        y=_chain_from(tree["y"]),
    )


def _chain_tree(chain: tuple[Any, ...]) -> list[dict[str, Any]]:
    return [
        {"stage": kind} | {name: getattr(stage, name) for name in names}
        for stage in chain
        for kind, (cls, names) in _STAGES.items()
        if isinstance(stage, cls)
    ]


def _chain_from(stages: list[dict[str, Any]]) -> tuple[Any, ...]:
    return tuple(_STAGES[stage.pop("stage")][0](**stage) for stage in stages)
