"""Whether further components help on held-out rows, from as few fits as it takes to tell.

Folds are scored one at a time, until the rest could hardly change the verdict. A first round may
train on a share of the rows. What that finds is real, but it may miss a faint direction, so its
refusal stands only if such a direction could not have passed the test anyway.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from sdrx.data.blocks import Blocks
from sdrx.numerics import Array
from sdrx.tuning.refits import Sample

# A further component must gain so much that chance would give it no more often than this.
_LEVEL = 0.02
# The same before every fold is in; and the chance at which the rest are given up on.
_EARLY_LEVEL, _HOPE = 0.001, 0.05
# No verdict rests on a smaller share of the held-out rows.
_LEAST_SEEN = 0.3
# A fit to m rows of p features may miss a direction that explains a share of what is left of y, up
# to _MISSED * (p + _LINK_TERMS) / m.
_MISSED, _LINK_TERMS = 5, 10


@dataclass(frozen=True, kw_only=True, eq=False)
class Fold:
    """Masks of the rows, and the test rows' losses for each of some numbers of components."""

    train: Array
    test: Array
    losses: Callable[[Sequence[int]], list[Array]]


@dataclass(frozen=True, kw_only=True)
class Gain:
    """By how much the mean loss falls, on the folds so far."""

    mean: float
    error: float
    #: The degrees of freedom of that error.
    freedom: float
    #: The share of the held-out rows that those folds have.
    seen: float

    def margin(self, level: float) -> float:
        """How much of a gain chance gives no more often than this."""
        from scipy.special import stdtrit

        return float(stdtrit(self.freedom, 1 - level) * self.error)


class FoldRound:
    """Folds that train on a `share` of their training rows. Each fit is made when first needed."""

    def __init__(
        self, rows: Sample, blocks: Blocks, folds: Sequence[Fold], share: float, *, stop_early: bool
    ) -> None:
        self.rows, self.folds, self.share, self._stop_early = rows, folds, share, stop_early
        self.scored = np.logical_or.reduce([fold.test for fold in folds])
        row = rows.block.row
        self._unit = np.arange(len(row)) if blocks.kind == "rows" else blocks.numbers(row)
        self._losses: dict[int, list[Array]] = {}

    def done(self, k: int) -> int:
        """How many folds have scored k components."""
        return len(self._losses.get(k, ()))

    def score(self, numbers: Sequence[int], count: int) -> None:
        """Have the first so many folds score these numbers of components, in one call each."""
        for at, fold in enumerate(self.folds[:count]):
            if wanted := [k for k in dict.fromkeys(numbers) if self.done(k) == at]:
                for k, losses in zip(wanted, fold.losses(wanted), strict=True):
                    self._losses.setdefault(k, []).append(losses)

    def losses(self, k: int, count: int) -> Array:
        """Of k components, on the test rows of the first so many folds."""
        self.score([k], count)
        return np.concatenate(self._losses[k][:count])

    def mean(self, k: int, count: int) -> float:
        weight = self.rows.block.w[self._tested(count)]
        return float(np.average(self.losses(k, count), weights=weight))

    def gain(self, k: int, over: int, count: int) -> Gain:
        """On the first so many folds. The independent units of its error are the blocks."""
        rows, at = self.rows, self._tested(count)
        self.score([over, k], count)
        values = self.losses(over, count) - self.losses(k, count)
        share, seen = rows.block.w[at] / rows.block.w[at].sum(), len(at) / self.scored.sum()
        parts = np.bincount(self._unit[at], share * (values - share @ values))
        return Gain(
            mean=float(share @ values),
            error=float(np.linalg.norm(parts)),
            freedom=max(1, seen * min(self._unit.max() + 1, rows.problem.n) - 1),
            seen=seen,
        )

    def verdict(self, k: int, over: int) -> tuple[bool, float]:
        """Whether k components clearly help; and the least gain that they lack, if positive."""
        last = len(self.folds)
        for count in range(1 if self._stop_early else last, last + 1):
            gain, explained = self.gain(k, over, count), self.gain(over, 0, count).mean
            mending_here = self._mending(explained, self.share * len(self.rows))
            # What all the folds together must gain, and the most that they may yet.
            by_chance = gain.margin(_LEVEL) * math.sqrt(gain.seen)
            needed = max(by_chance, self._mending(explained, len(self.rows)))
            lack = needed - (gain.mean + gain.margin(_HOPE) * math.sqrt(1 - gain.seen))
            sure = gain.mean - gain.margin(_EARLY_LEVEL) > mending_here
            if gain.seen >= _LEAST_SEEN and gain.freedom > 1 and (sure or lack > 0):
                break
        return lack < 0 and gain.mean > mending_here, lack

    def _mending(self, explained: float, size: float) -> float:
        """What a spare component gains by mending the others' error, in a fit to so many rows."""
        return max(explained * min(self.rows.problem.p / size, 0.02), 1e-9)

    def may_miss(self, k: int) -> float:
        """The most that a direction past the k-th could gain, and yet elude these fits."""
        size = min(fold.train.sum() for fold in self.folds)
        terms = _MISSED * (self.rows.problem.p + _LINK_TERMS)
        return float(terms / size * self.mean(k, self.done(k)))

    def _tested(self, count: int) -> Array:
        return np.concatenate([np.flatnonzero(fold.test) for fold in self.folds[:count]])


def helps(rounds: Sequence[FoldRound], k: int, *, over: int) -> bool:
    """Whether k components clearly do better than fewer. The rounds have ever more rows."""
    for own in rounds:
        clear, lack = own.verdict(k, over)
        # A faint direction shows as the next one. A longer step only looks for a plain pair.
        if clear or lack > (own.may_miss(over) if k == over + 1 else 0):
            break
    return clear


def score_columns(rounds: Sequence[FoldRound], selected: int, *, last: int) -> dict[str, Array]:
    """Each dimension's loss, and the error of its difference from that of the selected one.

    A difference is taken on the best fits and the most folds that both dimensions have.
    """

    def shared(k: int) -> tuple[FoldRound, int]:
        own = next((r for r in reversed(rounds) if r.done(k) and r.done(selected)), rounds[0])
        return own, max(min(own.done(k), own.done(selected)), 1)

    whole = rounds[-1]
    # No components take no fit, so they can be scored on every fold.
    unexplained = whole.mean(0, len(whole.folds))
    best, count = shared(selected)
    gains = [own.gain(k, selected, n) for k in range(last + 1) for own, n in [shared(k)]]
    scores = best.mean(selected, count) - np.array([gain.mean for gain in gains])
    scores[0] = unexplained
    return {"score": scores, "standard_error": np.array([gain.error for gain in gains])}
