"""The few maps that every model is a chain of. They are data, so a model needs no plugin."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from scipy.sparse import csr_array

from sdrx.errors import check_choice
from sdrx.numerics import Array

_ACTIVATIONS: dict[str, Callable[[Array], Array]] = {
    "relu": lambda u: np.maximum(u, 0),
    "tanh": np.tanh,
    "silu": lambda u: u * (1 + np.tanh(u / 2)) / 2,
    "softplus": lambda u: np.maximum(u, 0) + np.log1p(np.exp(-np.abs(u))),
    "exp": np.exp,
    "log": lambda u: np.log(np.maximum(u, 1e-300)),
}


@dataclass(frozen=True)
class Affine:
    """`u @ matrix + bias`.

    Parameters
    ----------
    matrix
        The weights, (inputs, outputs).
    bias
        One for each output, or for all.
    """

    matrix: Array
    bias: Array | float = 0.0

    def __call__(self, u: Array) -> Array:
        return np.asarray(u @ self.matrix + self.bias)


@dataclass(frozen=True)
class Activation:
    """An elementwise function.

    Parameters
    ----------
    name
        "relu", "tanh", "silu", "softplus", "exp" or "log".
    """

    name: str

    def __post_init__(self) -> None:
        check_choice("activation", self.name, _ACTIVATIONS)

    def __call__(self, u: Array) -> Array:
        return _ACTIVATIONS[self.name](u)


@dataclass(frozen=True)
class Gaussian:
    """exp(-|u - landmark|^2 / 2) for each landmark.

    Parameters
    ----------
    landmarks
        The centres, (outputs, inputs).
    keep_input
        Whether u itself follows, as further columns.
    """

    landmarks: Array
    keep_input: bool = False

    def __call__(self, u: Array) -> Array:
        (m, d), points = self.landmarks.shape, self.landmarks
        # One product gives u.landmark - |u|^2 / 2 - |landmark|^2 / 2.
        left, right = np.ones((len(u), d + 2)), np.ones((m, d + 2))
        left[:, :d], left[:, d] = u, np.einsum("ij,ij->i", u, u) / -2
        right[:, :d], right[:, d + 1] = points, np.einsum("ij,ij->i", points, points) / -2
        exponent = left @ right.T
        features: Array = np.exp(np.maximum(exponent, -600, out=exponent), out=exponent)
        return np.hstack([features, u]) if self.keep_input else features


@dataclass(frozen=True)
class Softmax:
    """exp(u), scaled so that each row sums to one."""

    def __call__(self, u: Array) -> Array:
        weights = np.exp(u - u.max(axis=1, keepdims=True))
        return np.asarray(weights / weights.sum(axis=1, keepdims=True))


@dataclass(frozen=True, kw_only=True)
class Curves:
    """Piecewise linear functions of single columns of u, which are level past their ends.

    Parameters
    ----------
    source
        For each curve, the column of u that it is a function of.
    knots, values
        A row for each curve: ascending points, and its height at each.
    keep_input
        Whether u itself follows, as further columns.
    """

    source: Array
    knots: Array
    values: Array
    keep_input: bool = False

    def __call__(self, u: Array) -> Array:
        curves = np.empty((len(self.source), len(u)))
        for curve, at, knots, values in zip(
            curves, self.source, self.knots, self.values, strict=True
        ):
            curve[:] = np.interp(u[:, at], knots, values)
        return np.hstack([curves.T, u]) if self.keep_input else curves.T


@dataclass(frozen=True, kw_only=True)
class Trees:
    """The sum of some binary trees of one depth, each of which gives the values of one leaf.

    Parameters
    ----------
    source, cuts
        (trees, leaves - 1). Node i leads to node 2i + 2 if that column of u is above the cut, and
        else to node 2i + 1. The leaves follow the last node.
    values
        (trees, leaves, outputs).
    keep_input
        Whether u itself follows, as further columns.
    """

    source: Array
    cuts: Array
    values: Array
    keep_input: bool = False

    def __call__(self, u: Array) -> Array:
        values = self.values.reshape(-1, self.values.shape[-1])
        sums = members(self.leaves(u), len(values)) @ values
        sums[np.isnan(u).any(axis=1)] = np.nan
        return np.hstack([sums, u]) if self.keep_input else np.asarray(sums)

    def leaves(self, u: Array) -> Array:
        """(rows, trees): the leaves that each row reaches, numbered through all the trees."""
        trees, nodes = self.cuts.shape
        if len(u) > (step := 1 + _CACHED_LEAVES // trees):
            return np.vstack([self.leaves(u[i : i + step]) for i in range(0, len(u), step)])
        first, start = np.arange(trees) * nodes, np.arange(len(u))[:, None] * u.shape[1]
        at, flat = np.tile(first, (len(u), 1)), u.ravel()
        for _ in range(nodes.bit_length()):
            above = flat.take(self.source.take(at) + start) > self.cuts.take(at)
            at += at + above + (1 - first)
        return np.asarray(at + np.arange(trees) - nodes)


def members(groups: Array, count: int) -> Any:
    """A sparse matrix of so many columns, with a 1 for each of the groups that a row lists."""
    starts = np.arange(0, groups.size + 1, groups.shape[1], dtype=groups.dtype)
    return csr_array((np.ones(groups.size), groups.ravel(), starts), shape=(len(groups), count))


Stage: TypeAlias = Affine | Activation | Gaussian | Softmax | Curves | Trees
Chain: TypeAlias = tuple[Stage, ...]

_ROWS = 2048
# So many rows times trees stay in a core's cache on their way down.
_CACHED_LEAVES = 2**14


def run(chain: Chain, u: Array) -> Array:
    """Apply the stages in order to the rows of `u`, a few thousand at a time."""
    if chain and len(u) > _ROWS:
        return np.concatenate([run(chain, u[i : i + _ROWS]) for i in range(0, len(u), _ROWS)])
    for stage in chain:
        u = stage(u)
    return u


def with_given(scores: Array, given: Array | None) -> Array:
    """What a link takes: the scores, followed by any side variables."""
    return scores if given is None else np.hstack([scores, given])


def joined(first: Chain, second: Chain) -> Chain:
    """One chain after another, with affine maps that meet made into one."""
    if (
        first
        and second
        and isinstance(a := first[-1], Affine)
        and isinstance(b := second[0], Affine)
    ):
        bias = np.broadcast_to(a.bias, a.matrix.shape[1]) @ b.matrix + b.bias
        return (*first[:-1], Affine(a.matrix @ b.matrix, bias), *second[1:])
    return (*first, *second)


@dataclass(frozen=True)
class Predictor:
    """How y follows from the scores.

    Parameters
    ----------
    chain
        Gives the responses in their own units, or one probability for each class.
    spread
        For intervals: y is `chain(u) + spread(u) * e`.
    noise
        Two rows: ascending probabilities, and the quantiles of e at them.
    """

    chain: Chain
    spread: Chain | None = None
    noise: Array | None = None

    def of(self, scores: Array, direct: Array) -> Array:
        """The prediction. Any columns of `direct` are x times slopes that bypass the scores."""
        if not direct.shape[1]:
            return run(self.chain, scores)
        return np.asarray(direct + run(self.chain, np.zeros((1, scores.shape[1]))))

    def after(self, stage: Affine) -> Predictor:
        """The predictor for inputs that `stage` maps to the present ones."""
        spread = None if self.spread is None else joined((stage,), self.spread)
        return Predictor(joined((stage,), self.chain), spread, self.noise)
