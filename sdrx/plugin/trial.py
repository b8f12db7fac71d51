"""What a method gets back when it fits another."""

from __future__ import annotations

from dataclasses import dataclass

from sdrx.numerics import Array
from sdrx.numerics.calibration import evidence_in, logits_of
from sdrx.numerics.stages import Chain, Predictor, run


@dataclass(frozen=True, kw_only=True, eq=False)
class Trial:
    """The result of `problem.fit_other`, as maps from the columns that it was fitted on.

    Attributes
    ----------
    scores
        From the columns to the scores. It starts with an `Affine`, which is all if they are linear.
    n_components
        How many scores there are.
    predictor
        From the scores to y, if the method predicts or was given a link.
    selected
        With `select`, a mask of the columns that the scores depend on.
    """

    scores: Chain
    n_components: int
    predictor: Predictor | None
    selected: Array | None

    def predict(self, columns: Array) -> Array:
        """The responses, or each class's probability."""
        assert self.predictor is not None, "the fit has no link"
        return run((*self.scores, *self.predictor.chain), columns)

    def evidence(self, columns: Array, prior: Array) -> Array:
        """What the fit adds to the logits of `prior`, the classes' rates in its training rows."""
        assert self.predictor is not None, "the fit has no link"
        chain = (*self.scores, *logits_of(self.predictor.chain, len(prior)))
        return evidence_in(run(chain, columns), prior)
