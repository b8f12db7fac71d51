"""Compares rivals fold by fold, and drops each as soon as it cannot be chosen."""

from __future__ import annotations

import math
from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import Generic, TypeVar

import numpy as np

from sdrx.plugin import Array

Rival = TypeVar("Rival", bound=Hashable)

# A rival ties with the best if its loss is within a standard error. As a share of the best loss,
# that margin is kept between these: a gain may be certain and still not worth a harder model.
_LEAST_MARGIN, _MOST_MARGIN = 0.005, 0.015
#: Fewer held-out rows than this miss the rare large losses.
FEW_ROWS = 100
# A rival is dropped when it is behind by so many standard errors, and by one more for each time
# that the held-out rows go into `FEW_ROWS`.
_CLEAR = 2.0


@dataclass(kw_only=True)
class Race(Generic[Rival]):
    """Each rival's loss on each held-out row so far. Rivals are entered simplest first."""

    #: How many rows are worth one independent row.
    inflation: float
    #: How many rows will have been held out by the last fold.
    planned: float = math.inf
    #: A difference in loss that never counts.
    negligible: float
    #: The share of the best loss that luck could save. It widens the margin if the rows are few.
    chance: float = 0.0
    #: The loss of a model that ignores x, on the rows that have been held out.
    no_skill: float = 1.0
    #: What is held against a rival, since its freedom could have saved so much by luck.
    handicaps: dict[Rival, float] = field(default_factory=dict)
    running: list[Rival] = field(default_factory=list)
    losses: dict[Rival, Array] = field(default_factory=dict)
    weight: Array = field(default_factory=lambda: np.zeros(0))

    def add_fold(self, losses: dict[Rival, Array], weight: Array) -> None:
        """Record a fold, from its rows' weights and the losses on all the rows so far.

        A rival with no losses is out, and so are those that are clearly behind.
        """
        self.weight = np.append(self.weight, weight)
        self.losses |= losses
        self.running = list(losses)
        choice = self.choice
        simpler = self.running[: self.running.index(choice)]
        least = self._margin(choice, 0.0)
        # Only the rows that are still to come can change a gap.
        to_come = 1 - len(self.weight) / self.planned
        clear = (_CLEAR + FEW_ROWS / len(self.weight)) * math.sqrt(to_come)

        def in_reach(rival: Rival) -> bool:
            excess, error = self._behind(rival, choice)
            return excess - clear * error <= (least if rival in simpler else -least)

        self.running = [rival for rival in self.running if rival == choice or in_reach(rival)]

    @property
    def choice(self) -> Rival:
        """The simplest rival that ties with the best."""
        best = min(self.running, key=lambda rival: self.loss(rival) + self._handicap(rival))
        gaps = {rival: self._behind(rival, best) for rival in self.running}
        return next(
            rival for rival, (gap, error) in gaps.items() if gap <= self._margin(best, error)
        )

    def loss(self, rival: Rival) -> float:
        """The mean on the rows that it was tried on."""
        own = self.losses[rival]
        return float(np.average(own, weights=self.weight[: len(own)]))

    def excess(self, rival: Rival, other: Rival) -> tuple[float, float]:
        """How much more it loses than the other on its own rows, and the standard error of that."""
        rows = len(self.losses[rival])
        gaps = self.losses[rival] - self.losses[other][:rows]
        share = self.weight[:rows] / self.weight[:rows].sum()
        mean = float(share @ gaps)
        return mean, float(np.linalg.norm(share * (gaps - mean)) * self.inflation**0.5)

    def _handicap(self, rival: Rival) -> float:
        return self.handicaps.get(rival, 0.0)

    def _behind(self, rival: Rival, other: Rival) -> tuple[float, float]:
        """As `excess`, with their handicaps."""
        gap, error = self.excess(rival, other)
        return gap + self._handicap(rival) - self._handicap(other), error

    def _margin(self, best: Rival, error: float) -> float:
        loss = self.loss(best)
        # Luck grows with the variance of the losses, which is 2 * loss**2 for normal errors.
        tails = max(1.0, float(self.losses[best].var()) / (2 * loss**2 + 1e-300))
        most = max(_MOST_MARGIN, self.chance * tails)
        return float(np.clip(error, _LEAST_MARGIN * loss, most * loss)) + self.negligible
