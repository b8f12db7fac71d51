"""Deep variational sufficient dimension reduction."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from sdrx.plugin import Affine, Estimate, Problem, Traits, check_number, eigen, run
from sdrx_plugins.deep.base import NetworkMethod
from sdrx_plugins.deep.network import gradient_products, layer, random_network, stages

# The precision of the prior on the weights.
_PRIOR = 0.5


@dataclass(frozen=True, kw_only=True)
class DVSDR(NetworkMethod):
    """DVSDR (Banijamali et al. 2018): a variational autoencoder whose code also predicts y.

    The scores are the encoder's mean, so they are not linear in x. Rows whose y is missing train
    the autoencoder: mark them with NaN, None or pandas' NA. With several responses, one missing
    value is enough. `details` has the `steps`, and the `held_out_loss` after every 50.

    Parameters
    ----------
    width
        The units in each hidden layer.
    max_steps
        The most minibatch steps in each search, rounded up to 50. The finish, on all the rows,
        takes at most half as many.
    label_weight
        How many times y's log likelihood counts for each feature of x. Lower it for a code that
        says more about x. Below about 1, structure in x can crowd y out of a short code.
    """

    name = "dvsdr"
    traits = Traits(
        classes=True, several=True, unlabelled=True, whitens=False, linear=False, predicts=True
    )

    label_weight: float = 5.0

    def __post_init__(self) -> None:
        super().__post_init__()
        check_number("label_weight", self.label_weight, 1e-6)

    def fit(self, problem: Problem) -> Estimate:
        from sdrx_plugins.deep.descent import variational
        from sdrx_plugins.deep.training import Trainer

        p, d, width = problem.p, problem.n_components, self.width
        trainer = Trainer(problem, variational, self.max_steps, 1 / (self.label_weight * p), d)
        rng, targets, sample = trainer.rng, trainer.targets, trainer.rows.sample
        encoder = [*random_network(rng, p, width, width, d), layer(np.zeros((width, d)), -3.0)]
        # From a flat head, x alone would shape the code, and y be folded along it for good.
        networks = [encoder, random_network(rng, d, width, p), targets.linear_head(rng, d, width)]
        encoder, _, head = trainer.finish(trainer.search(networks, _PRIOR), _PRIOR)

        first, *rest, _ = encoder
        embedding = stages([layer(trainer.scale * first[:-1], first[-1]), *rest], p, d)
        code = run(embedding, sample.x)
        turn = eigen(gradient_products(targets.chain(head, d), code, sample.w))[1]
        return Estimate(
            embedding=(*embedding, Affine(turn)),
            predictor=targets.predictor(head, turn.T),
            **trainer.record(),
        )
