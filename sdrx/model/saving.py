"""The saved form of a model. These names are part of the file format, not of the classes."""

from __future__ import annotations

from typing import Any

from sdrx.data import schema
from sdrx.numerics.stages import Activation, Affine, Chain, Gaussian, Predictor, Softmax, Stage
from sdrx.parameters import Parameters

# Each plain field's key in the file.
_KEYS = {
    **{name: name for name in ("method", "options", "link", "n_samples", "notes")},
    **{name: name for name in ("kept", "deviation", "weights", "slopes")},
    "mean": "centre",
    "patterns": "loadings",
    "eigenvalues": "spectrum",
    "details": "facts",
}
_STAGES: dict[str, tuple[type[Stage], tuple[str, ...]]] = {
    "affine": (Affine, ("matrix", "bias")),
    "activation": (Activation, ("name",)),
    "gaussian": (Gaussian, ("landmarks", "keep_input")),
    "softmax": (Softmax, ()),
}


def model_tree(model: Parameters) -> dict[str, Any]:
    tree = {key: getattr(model, name) for name, key in _KEYS.items()}
    tree |= {"kind": "model", "embedding": _chain_tree(model.embedding), "predictor": None}
    tree |= {"layout": schema.layout_tree(model.x), "target": schema.target_tree(model.y)}
    if (predictor := model.predictor) is not None:
        tree["predictor"] = {
            "chain": _chain_tree(predictor.chain),
            "spread": None if predictor.spread is None else _chain_tree(predictor.spread),
            "noise": predictor.noise,
        }
    return tree


def model_from(tree: dict[str, Any]) -> Parameters:
    fields = {name: tree[key] for name, key in _KEYS.items()}
    fields |= {"embedding": _chain_from(tree["embedding"]), "predictor": None}
    fields["x"] = schema.layout_from(tree["layout"])
    fields["y"] = schema.target_from(tree["target"])
    if (saved := tree["predictor"]) is not None:
        spread = None if saved["spread"] is None else _chain_from(saved["spread"])
        fields["predictor"] = Predictor(_chain_from(saved["chain"]), spread, saved["noise"])
    return Parameters(**fields)


def _chain_tree(chain: Chain) -> list[dict[str, Any]]:
    return [
        {"stage": kind} | {name: getattr(stage, name) for name in names}
        for stage in chain
        for kind, (cls, names) in _STAGES.items()
        if isinstance(stage, cls)
    ]


def _chain_from(stages: list[dict[str, Any]]) -> Chain:
    return tuple(_STAGES[stage.pop("stage")][0](**stage) for stage in stages)
