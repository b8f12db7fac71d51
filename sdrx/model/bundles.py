"""The models of many groups as stacked arrays, and not as objects.

A bundle is the saved tree of a model, in which each number or array that differs between its groups
has a first axis of them. So it carries whatever a plain model can save.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from sdrx.model import saving
from sdrx.numerics import Array
from sdrx.numerics.stages import Affine
from sdrx.parameters import Parameters

# The parts of the tree that hold labels. The groups of a bundle have the same.
_LABELS = ("layout", "target", "given")
_NOTES = "notes"


class PerGroup(np.ndarray):
    """Marks an array whose first axis is the groups."""


@dataclass(frozen=True, kw_only=True, eq=False)
class Bundle:
    """The models of some groups, which have the same structure and shapes."""

    #: The groups' numbers in the grid.
    numbers: Array
    tree: dict[str, Any]

    @classmethod
    def of(cls, model: Parameters, numbers: Array | Sequence[int] = (0,)) -> Bundle:
        """From one group's model, or from one that has `PerGroup` arrays."""
        return cls(numbers=np.asarray(numbers), tree=saving.model_tree(model))

    def __len__(self) -> int:
        return len(self.numbers)

    def one(self, at: int) -> Parameters:
        """The model of the group at a position."""

        def own(leaf: Any) -> Any:
            if not isinstance(leaf, PerGroup):
                return leaf
            return leaf.item(at) if leaf.ndim == 1 else np.array(leaf[at], order="C")

        return saving.model_from(mapped(own, self.tree))

    @functools.cached_property
    def first(self) -> Parameters:
        return self.one(0)

    def part(self, at: Array, numbers: Array) -> Bundle:
        """The groups at some positions, under other numbers."""
        tree = mapped(lambda leaf: leaf[at] if isinstance(leaf, PerGroup) else leaf, self.tree)
        return Bundle(numbers=numbers, tree=tree)

    def column(self, key: str) -> Array:
        """For each group, a number or the notes from the top of the tree."""
        return _spread(_boxed(self.tree[key]), len(self))

    @property
    def has_steps(self) -> bool:
        """Whether the models fill the data or take steps in time before they project it."""
        return self.first.timeline is not None or self.first.x.filler is not None

    @property
    def is_linear(self) -> bool:
        """Whether the scores, and any prediction, are only products with all of the features."""
        model, predictor = self.first, self.first.predictor
        chain = () if predictor is None else (*predictor.chain, *(predictor.spread or ()))
        prepares = self.has_steps or model.embedding or model.given
        drops_features = model.selected is not None or len(model.kept) < model.x.size
        masks_y = model.y is not None and model.y.kept is not None
        classifies = chain and model.y is not None and model.y.levels is not None
        affine = [type(stage) for stage in chain] in ([], [Affine])
        return affine and not (prepares or drops_features or masks_y or classifies)

    def signature(self, *keys: str) -> Hashable:
        """Equal for bundles that can be merged; or for those alike in some parts of the tree."""
        tree = {key: self.tree[key] for key in keys or self.tree if key != _NOTES}
        facts = tree.get("facts", {}).values()
        labels = [fact[2:] for fact in facts if isinstance(fact, tuple)]
        parts = [(key, _signature(node, exact=key in _LABELS)) for key, node in tree.items()]
        return *parts, _signature(labels, exact=True)

    def stacked(self) -> Parameters:
        """For a linear bundle, a model whose every array of floats has a first axis of groups."""

        def own(leaf: Any) -> Any:
            floats = isinstance(leaf, float) or getattr(leaf, "dtype", None) == np.float64
            return _spread(leaf, len(self)) if floats else leaf

        return saving.model_from(mapped(own, self.tree))


def mapped(function: Callable[..., Any], *trees: dict[str, Any]) -> dict[str, Any]:
    """The first tree, with a function of all their leaves for each that is not among its labels."""

    def walk(nodes: Sequence[Any]) -> Any:
        first = nodes[0]
        if isinstance(first, dict):
            return {key: walk([node[key] for node in nodes]) for key in first}
        if isinstance(first, list | tuple):
            items = map(walk, zip(*nodes, strict=True))
            return list(items) if isinstance(first, list) else tuple(items)
        return function(*nodes)

    def top(key: str) -> Any:
        nodes = [tree[key] for tree in trees]
        return nodes[0] if key in _LABELS else function(*nodes) if key == _NOTES else walk(nodes)

    return {key: top(key) for key in trees[0]}


def leaves(tree: dict[str, Any]) -> list[Any]:
    """Those that `mapped` visits, in its order."""
    found: list[Any] = []
    mapped(found.append, tree)
    return found


def merged(bundles: Sequence[Bundle]) -> Bundle:
    """One bundle with the groups in order. What they all share is held once."""
    if len(bundles) == 1 and (np.diff(bundles[0].numbers) > 0).all():
        return bundles[0]
    sizes, numbers = list(map(len, bundles)), np.concatenate([own.numbers for own in bundles])
    order = slice(None) if (np.diff(numbers) > 0).all() else np.argsort(numbers)

    def joined(*leaves: Any) -> Any:
        first = leaves[0]
        if not any(isinstance(leaf, PerGroup) for leaf in leaves):
            if _is_numeric(first) and not ((values := np.array(leaves)) == first).all():
                return np.repeat(values, sizes, axis=0)[order].view(PerGroup)
            # The notes come as a tuple. Any other text is alike, since the signatures are.
            if not isinstance(first, tuple) or all(leaf == first for leaf in leaves):
                return first
        parts = (_spread(_boxed(leaf), size) for leaf, size in zip(leaves, sizes, strict=True))
        return np.concatenate(list(parts))[order].view(PerGroup)

    return Bundle(numbers=numbers[order], tree=mapped(joined, *(own.tree for own in bundles)))


def _boxed(leaf: Any) -> Any:
    """A tuple of notes as one item."""
    return np.fromiter([leaf], object).reshape(()) if isinstance(leaf, tuple) else leaf


def _spread(leaf: Any, count: int) -> Array:
    if isinstance(leaf, PerGroup):
        return np.ascontiguousarray(leaf)
    return np.broadcast_to(leaf, (count, *np.shape(leaf)))


def _is_numeric(leaf: Any) -> bool:
    if isinstance(leaf, np.ndarray | np.generic):
        return leaf.dtype.kind in "biuf"
    return isinstance(leaf, float) or (isinstance(leaf, int) and abs(leaf) < 2**63)


def _signature(node: Any, exact: bool) -> Hashable:
    """A node's structure and text, with the shapes of its numbers or if `exact` their values."""
    if node is None or isinstance(node, str):
        return node
    if isinstance(node, dict):
        return tuple([(key, _signature(item, exact)) for key, item in node.items()])
    if isinstance(node, list | tuple):
        return type(node), tuple([_signature(item, exact) for item in node])
    if not exact and _is_numeric(node):
        return np.asarray(node).dtype, np.shape(node)[isinstance(node, PerGroup) :]
    if isinstance(node, np.ndarray):
        items = _signature(list(node.flat), True) if node.dtype.kind in "OT" else node.tobytes()
        return node.dtype, node.shape, items
    return type(node).__name__, repr(node)
