"""What `auto`'s candidates lose on held-out rows. Each predicts by the average of its `fits`."""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np

from sdrx.plugin import Array, Block, Problem, Responses, Trial, tempered_losses
from sdrx_plugins.forward.auto_candidates import Candidate


@dataclass(frozen=True)
class SquaredErrors:
    """In the standard responses."""

    problem: Problem
    _so_far: dict[Candidate, Array] = field(default_factory=dict)

    def no_skill(self, held_out: Block) -> float:
        """The loss of a model that ignores x."""
        squares = (self.problem.standard_y()(held_out.y) ** 2).mean(axis=1)
        return float(held_out.share @ squares)

    def with_fold(self, rival: Candidate, fits: list[Trial], train: Block, test: Block) -> Array:
        """The rival's loss on each row that has been held out, now with those of one more fold."""
        standard = self.problem.standard_y()
        predicted = np.mean([fit.predict(test.x) for fit in fits], axis=0)
        errors = ((standard(predicted) - standard(test.y)) ** 2).mean(axis=1)
        self._so_far[rival] = np.append(self._so_far.get(rival, []), errors)
        return self._so_far[rival]


@dataclass(frozen=True)
class LogLosses:
    """Of probabilities that are tempered as the winner's will be, so that timidity is no fault."""

    problem: Problem
    _so_far: dict[Candidate, list[tuple[Array, Array, Array]]] = field(default_factory=dict)

    def no_skill(self, held_out: Block) -> float:
        """The loss of a model that ignores x, less what tempering could gain on noise."""
        rates = self._rates[held_out.y[:, 0].astype(np.intp)]
        return float(-held_out.share @ np.log(rates)) - 1 / self.problem.n

    def with_fold(self, rival: Candidate, fits: list[Trial], train: Block, test: Block) -> Array:
        """The rival's loss on each row that has been held out, now with those of one more fold."""
        trained = np.bincount(train.y[:, 0].astype(np.intp), train.w, len(self._rates))
        folds = self._so_far.setdefault(rival, [])
        own = np.mean([fit.evidence(test.x, trained / trained.sum()) for fit in fits], axis=0)
        folds.append((own, test.y[:, 0], test.w))
        evidence, classes, weight = map(np.concatenate, zip(*folds, strict=True))
        return tempered_losses(
            evidence, classes, weight / weight.sum(), self._rates, self.problem.usual_n
        )

    @property
    def _rates(self) -> Array:
        return self.problem.moments(Responses()).mean
