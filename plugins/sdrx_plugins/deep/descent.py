"""All that JAX computes: the two losses, and a round of AMSGrad steps on either.

Everything that varies between fits is an argument, so that compiled code serves them all.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
import optax

Tensor: TypeAlias = Any
#: The shape of each layer of each network.
Shapes: TypeAlias = tuple[tuple[tuple[int, int], ...], ...]

# Plain Adam lengthens its steps until they overshoot, and then rounding errors grow without bound.
_ADAM = optax.chain(optax.clip_by_global_norm(3.0), optax.scale_by_amsgrad(b2=0.99, eps=1e-5))


class Batch(NamedTuple):
    """Some rows, or a stack of minibatches."""

    x: Tensor
    #: Standardised responses, or class indicators.
    y: Tensor
    #: Standard normal draws for the latent coordinates in use.
    noise: Tensor
    #: What each row's loss on x, and its loss on y, is multiplied by in the sum.
    x_weight: Tensor
    y_weight: Tensor


Loss: TypeAlias = Callable[[list[list[Tensor]], Batch, Tensor], Tensor]


def _forward(network: Sequence[Tensor], u: Tensor) -> Tensor:
    for i, layer in enumerate(network):
        u = (jax.nn.silu(u) if i else u) @ layer[:-1] + layer[-1]
    return u


def _misfit(output: Tensor, batch: Batch, classes: Tensor) -> Tensor:
    """The negative log likelihood of y, less a constant."""
    entropy = -(batch.y * jax.nn.log_softmax(output)).sum(axis=1)
    squares = ((output - batch.y) ** 2).sum(axis=1) / 2
    return jnp.where(classes, entropy, squares) @ batch.y_weight


def regression(networks: list[list[Tensor]], batch: Batch, classes: Tensor) -> Tensor:
    """The loss of a network on a projection of x."""
    (projection,), head = networks
    return _misfit(_forward(head, batch.x @ projection[:-1]), batch, classes)


def variational(networks: list[list[Tensor]], batch: Batch, classes: Tensor) -> Tensor:
    """The negative evidence bound, with a term for the labels."""
    (*trunk, to_mean, to_log_variance), decoder, head = networks
    hidden = jax.nn.silu(_forward(trunk, batch.x))
    mean = _forward([to_mean], hidden)
    # The bound keeps an outlying row from overflowing. No variance should pass the prior's by much.
    log_variance = 8 * jnp.tanh(_forward([to_log_variance], hidden) / 8)
    u = mean + jnp.exp(log_variance / 2) * batch.noise
    squares = ((_forward(decoder, u) - batch.x) ** 2).sum(axis=1)
    divergence = (mean**2 + jnp.exp(log_variance) - 1 - log_variance).sum(axis=1)
    return (squares + divergence) @ batch.x_weight / 2 + _misfit(_forward(head, u), batch, classes)


def unflattened(shapes: Shapes, flat: Tensor, split: Any = jnp.split) -> list[list[Tensor]]:
    """The networks whose layers lie end to end in one vector."""
    ends = itertools.accumulate(rows * columns for network in shapes for rows, columns in network)
    pieces = iter(split(flat, list(ends)[:-1]))
    return [[next(pieces).reshape(shape) for shape in network] for network in shapes]


@jax.jit
def start(flat: Tensor) -> Tensor:
    """The optimiser's first state."""
    return _ADAM.init(flat)


@functools.partial(jax.jit, static_argnums=(0, 1))
def descend(
    loss: Loss,
    shapes: Shapes,
    classes: Tensor,
    flat: Tensor,
    state: Tensor,
    decay: Tensor,
    batches: Batch,
    rates: Tensor,
    held: Batch,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """One step for each minibatch, with `rates` for the first network and for the others.

    Gives the last parameters and state, the mean parameters, and their loss on `held`.
    """
    first = jnp.arange(len(flat)) < sum(rows * columns for rows, columns in shapes[0])

    def value(flat: Tensor, batch: Batch) -> Tensor:
        return loss(unflattened(shapes, flat), batch, classes)

    def step(carry: Tensor, inputs: tuple[Batch, Tensor]) -> tuple[Tensor, None]:
        (flat, state, total), (batch, rate) = carry, inputs
        move, state = _ADAM.update(jax.grad(value)(flat, batch) + decay * flat, state)
        flat = flat - jnp.where(first, rate[0], rate[1]) * move
        return (flat, state, total + flat), None

    (flat, state, total), _ = jax.lax.scan(step, (flat, state, 0 * flat), (batches, rates))
    mean = total / len(rates)
    return flat, state, mean, value(mean, held)
