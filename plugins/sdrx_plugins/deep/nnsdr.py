"""Sufficient dimension reduction by a neural network."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from sdrx.plugin import Array, Block, Estimate, Problem, Traits, check_choice, eigen
from sdrx_plugins.deep.base import NetworkMethod
from sdrx_plugins.deep.network import Network, gradient_products, layer, random_network
from sdrx_plugins.deep.targets import Targets

# A firm prior prunes the directions that do not matter, but from the start it would also flatten
# a network that has yet to find those that do.
_LOOSE, _FIRM = 0.3, 1.5


@dataclass(frozen=True, kw_only=True)
class NNSDR(NetworkMethod):
    """NN-SDR (Kapla, Fertl and Bura 2021): the projection on which a network best predicts y.

    A network on many projections gives the start, from the outer product of its gradients, whose
    spectrum is the eigenvalues. It is then cut down to the leading ones and trained on. `details`
    has the `steps`, and the `held_out_loss` after every 50.

    Parameters
    ----------
    width
        The units in each hidden layer.
    max_steps
        The most minibatch steps in each search, rounded up to 50. The finish, on all the rows,
        takes at most half as many.
    schedule
        "refine" trains the projection and the rest of the network together. "alternate" trains them
        in turns, on different rows. They are about equally accurate.
    """

    name = "nnsdr"
    traits = Traits(classes=True, several=True, predicts=True, mean_only=True)

    schedule: str = "refine"

    def __post_init__(self) -> None:
        super().__post_init__()
        check_choice("schedule", self.schedule, ("refine", "alternate"))

    def fit(self, problem: Problem) -> Estimate:
        from sdrx_plugins.deep.descent import regression
        from sdrx_plugins.deep.training import Trainer

        p, d, alternate = problem.p, problem.n_components, self.schedule == "alternate"
        trainer = Trainer(problem, regression, self.max_steps)
        rng, targets, sample = trainer.rng, trainer.targets, trainer.rows.sample
        count = max(16, 2 * d)
        networks = [random_network(rng, p, count), targets.head(rng, count, self.width, self.width)]
        networks = trainer.search(trainer.search(networks, _LOOSE), _FIRM)
        projection = networks[0][0][:p, :count]
        values, basis = _leading(trainer.scale * projection, networks[1], targets, sample)

        networks = _narrowed(projection, networks[1], basis[:, :d])
        networks = trainer.search(networks, _FIRM, alternate=alternate)
        (last,), head = trainer.finish(networks, _FIRM, alternate=alternate)
        projection = trainer.scale * last[:p, :d]
        basis = _leading(projection, head, targets, sample)[1]
        return Estimate(
            basis=basis,
            eigenvalues=np.pad(values, (0, p - len(values))),
            predictor=targets.predictor(head, basis.T @ projection),
            **trainer.record(),
        )


def _leading(
    projection: Array, head: Network, targets: Targets, sample: Block
) -> tuple[Array, Array]:
    """The eigenvalues and vectors of the outer product of the prediction's gradients in x."""
    span, root = np.linalg.qr(projection.astype(np.float64))
    chain = targets.chain(head, projection.shape[1])
    products = gradient_products(chain, sample.x @ projection, sample.w)
    values, vectors = eigen(root @ products @ root.T)
    return values, span @ vectors


def _narrowed(projection: Array, head: Network, basis: Array) -> list[Network]:
    """The same function of x's part in the span of `basis`, through that many projections."""
    first, *rest = head
    weights = basis.T @ projection @ first[: projection.shape[1]]
    left, singular, right = np.linalg.svd(weights, full_matrices=False)
    # Equal scales on the two sides of the bottleneck are the likeliest under the prior.
    root = np.sqrt(singular)
    return [[layer(basis @ left * root)], [layer(root[:, None] * right, first[-1]), *rest]]
