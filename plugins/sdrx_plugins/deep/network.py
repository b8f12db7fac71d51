"""Networks as plain arrays: their layers, their padding, and the stages that they become.

Compiled code is specific to its shapes, so every size is padded to one of a few. A unit whose
weights in and out are zero has zero gradient, so the padding stays inert as a network trains.
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import TypeAlias

import numpy as np

from sdrx.plugin import Activation, Affine, Array, Chain, run

#: A matrix with the bias as its last row.
Layer: TypeAlias = Array
#: Layers with an activation between each and the next.
Network: TypeAlias = list[Layer]


def padded_size(size: int) -> int:
    """The next of 16, 32, 48, 64, 96, 128, 192, ..."""
    step = max(16, 2 ** size.bit_length() // 4)
    return -(-size // step) * step


def padded(array: Array, *shape: int) -> Array:
    """The array in single precision, in the first corner of zeros."""
    out = np.zeros(shape, np.float32)
    out[tuple(map(slice, array.shape))] = array
    return out


def layer(matrix: Array, bias: Array | float = 0.0) -> Layer:
    rows, columns = matrix.shape
    out = padded(matrix, padded_size(rows) + 1, padded_size(columns))
    out[-1, :columns] = bias
    return out


def random_network(rng: np.random.Generator, *sizes: int) -> Network:
    """Layers that keep the variance of their input."""
    return [
        layer(rng.standard_normal((rows, columns)) / np.sqrt(rows))
        for rows, columns in itertools.pairwise(sizes)
    ]


def stages(network: Sequence[Layer], inputs: int, outputs: int) -> Chain:
    """The network as core stages, without the padding at its two ends."""
    matrices = [item[:-1].astype(np.float64) for item in network]
    biases = [item[-1].astype(np.float64) for item in network]
    matrices[0] = matrices[0][:inputs]
    matrices[-1], biases[-1] = matrices[-1][:, :outputs], biases[-1][:outputs]
    chain: Chain = ()
    for matrix, bias in zip(matrices, biases, strict=True):
        chain += (Affine(matrix, bias), Activation("silu"))
    return chain[:-1]


def gradient_products(chain: Chain, u: Array, weight: Array) -> Array:
    """The mean of g g' over the rows of `u`, summed over the gradients g of the chain's outputs.

    Rows count for less as they pass the steepest tenth, or a few of them would decide it all.
    """
    step, base = 1e-6, run(chain, u)
    slopes = np.stack([run(chain, u + move) - base for move in step * np.eye(u.shape[1])]) / step
    steepness = (slopes**2).sum(axis=(0, 2))
    limit = np.quantile(steepness, 0.9, weights=weight, method="inverted_cdf") + 1e-300
    share = weight / weight.sum() * (limit / np.maximum(steepness, limit))
    factor = (slopes * np.sqrt(share)[:, None]).reshape(len(slopes), -1)
    return np.asarray(factor @ factor.T)
