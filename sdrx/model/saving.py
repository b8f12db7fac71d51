"""The saved form of a model. These names are part of the file format, not of the classes."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from sdrx.data import schema
from sdrx.numerics.stages import Activation, Affine, Chain, Gaussian, Predictor, Softmax, Stage

if TYPE_CHECKING:
    from sdrx.model.model import Model

_PLAIN = (
    *("method", "options", "link", "n_samples", "notes", "facts"),
    *("kept", "centre", "deviation", "weights", "loadings", "spectrum", "slopes"),
)
_STAGES: dict[str, tuple[type[Stage], tuple[str, ...]]] = {
    "affine": (Affine, ("matrix", "bias")),
    "activation": (Activation, ("name",)),
    "gaussian": (Gaussian, ("landmarks", "keep_input")),
    "softmax": (Softmax, ()),
}


def model_tree(model: Model) -> dict[str, Any]:
    tree = {name: getattr(model, name) for name in _PLAIN}
    tree |= {"kind": "model", "embedding": _chain_tree(model.embedding), "predictor": None}
    tree |= {"layout": schema.layout_tree(model.layout), "target": schema.target_tree(model.target)}
    if (predictor := model.predictor) is not None:
        tree["predictor"] = {
            "chain": _chain_tree(predictor.chain),
            "spread": None if predictor.spread is None else _chain_tree(predictor.spread),
            "noise": predictor.noise,
        }
    return tree


def model_fields(tree: dict[str, Any]) -> dict[str, Any]:
    """The arguments of `Model`."""
    fields = {name: tree[name] for name in _PLAIN}
    fields |= {"embedding": _chain_from(tree["embedding"]), "predictor": None}
    fields["layout"] = schema.layout_from(tree["layout"])
    fields["target"] = schema.target_from(tree["target"])
    if (saved := tree["predictor"]) is not None:
        spread = None if saved["spread"] is None else _chain_from(saved["spread"])
        fields["predictor"] = Predictor(_chain_from(saved["chain"]), spread, saved["noise"])
    return fields


def _chain_tree(chain: Chain) -> list[dict[str, Any]]:
    return [
        {"stage": kind} | {name: getattr(stage, name) for name in names}
        for stage in chain
        for kind, (cls, names) in _STAGES.items()
        if isinstance(stage, cls)
    ]


def _chain_from(stages: list[dict[str, Any]]) -> Chain:
    return tuple(_STAGES[stage.pop("stage")][0](**stage) for stage in stages)
