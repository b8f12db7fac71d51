"""Whether further components help on held-out rows, from as few fits as it takes to tell.

Folds are scored one at a time, until the rest could hardly change the verdict. A first round may
train on a share of the rows. What that finds is real, but it may miss a faint direction, so its
refusal stands only if such a direction could not have passed the test anyway.

Where each number of components has a search of its own, luck in the search can pass for a gain. So
a fit must beat both the fit of fewer components, and as many of its own leading ones.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from sdrx.data.blocks import Blocks
from sdrx.numerics import Array
from sdrx.tuning.refits import Sample

# A further component must gain so much that chance would give it no more often than this.
_LEVEL = 0.02
# A spare component that is searched for along with the others spoils them, and loses more than a
# standard error on average. So there a gain of one is as rare, and that has this nominal level.
_SEARCHED_LEVEL = 0.16
# The same before every fold is in; and the chance at which the rest are given up on.
_EARLY_LEVEL, _HOPE = 0.001, 0.05
# No verdict rests on a smaller share of the held-out rows.
_LEAST_SEEN = 0.3
# A fit to m rows of p features may miss a direction that explains a share of what is left of y, up
# to _MISSED * (p + _LINK_TERMS) / m.
_MISSED, _LINK_TERMS = 5, 10


class Leading(NamedTuple):
    """The scores of the first components of a fit that may have more."""

    kept: int
    fitted: int

    @classmethod
    def whole(cls, count: int) -> Leading:
        return cls(kept=count, fitted=count)


@dataclass(frozen=True, kw_only=True, eq=False)
class Fold:
    """Masks of the rows, and the test rows' losses for each of some sets of scores."""

    train: Array
    test: Array
    losses: Callable[[Sequence[Leading]], list[Array]]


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


@dataclass(frozen=True, kw_only=True)
class Verdict:
    """Whether more components clearly help, on the folds so far."""

    clear: bool
    #: Whether the other folds could hardly change that.
    early: bool
    #: If positive, the least gain that they lack.
    lack: float
    #: The mean loss of the fewer components.
    left: float


class FoldRound:
    """Folds that train on a `share` of their training rows. Each fit is made when first needed."""

    def __init__(
        self, rows: Sample, blocks: Blocks, folds: Sequence[Fold], share: float, *, stop_early: bool
    ) -> None:
        self.rows, self.folds, self.share, self._stop_early = rows, folds, share, stop_early
        self.scored = np.logical_or.reduce([fold.test for fold in folds])
        row = rows.block.row
        self._unit = np.arange(len(row)) if blocks.kind == "rows" else blocks.numbers(row)
        self._losses: dict[Leading, list[Array]] = {}

    def done(self, scores: Leading) -> int:
        """How many folds have judged these scores."""
        return len(self._losses.get(scores, ()))

    def judge(self, candidates: Sequence[Leading], count: int) -> None:
        """Have the first so many folds judge these scores, in one call each."""
        for at, fold in enumerate(self.folds[:count]):
            if wanted := [own for own in dict.fromkeys(candidates) if self.done(own) == at]:
                for own, losses in zip(wanted, fold.losses(wanted), strict=True):
                    self._losses.setdefault(own, []).append(losses)

    def losses(self, scores: Leading, count: int) -> Array:
        """On the test rows of the first so many folds."""
        self.judge([scores], count)
        return np.concatenate(self._losses[scores][:count])

    def mean(self, scores: Leading, count: int) -> float:
        weight = self.rows.block.w[self._tested(count)]
        return float(np.average(self.losses(scores, count), weights=weight))

    def gain(self, more: Leading, fewer: Leading, count: int) -> Gain:
        """On the first so many folds. The independent units of its error are the blocks."""
        rows, at = self.rows, self._tested(count)
        self.judge([fewer, more], count)
        values = self.losses(fewer, count) - self.losses(more, count)
        share, seen = rows.block.w[at] / rows.block.w[at].sum(), len(at) / self.scored.sum()
        parts = np.bincount(self._unit[at], share * (values - share @ values))
        return Gain(
            mean=float(share @ values),
            error=float(np.linalg.norm(parts)),
            freedom=max(1, seen * min(self._unit.max() + 1, rows.problem.n) - 1),
            seen=seen,
        )

    def verdict(self, more: Leading, rivals: Sequence[Leading], level: float) -> Verdict:
        """Whether more components clearly beat every rival. The first refusal ends the matter."""
        last = len(self.folds)
        for count in range(1 if self._stop_early else last, last + 1):
            undecided = []
            # The rival that has been judged already costs nothing, so it goes first.
            for rival in sorted(rivals, key=self.done, reverse=True):
                found = self._against(more, rival, count, level)
                if count < last and not found.early:
                    undecided.append(rival)
                elif not found.clear:
                    return found
            if not (rivals := undecided):
                break
        return found

    def _against(self, more: Leading, fewer: Leading, count: int, level: float) -> Verdict:
        """The verdict of the first so many folds."""
        gain = self.gain(more, fewer, count)
        explained = self.gain(fewer, Leading.whole(0), count).mean
        mending_here = self._mending(explained, self.share * len(self.rows))
        # What all the folds together must gain, and the most that they may yet.
        by_chance = gain.margin(level) * math.sqrt(gain.seen)
        needed = max(by_chance, self._mending(explained, len(self.rows)))
        lack = needed - (gain.mean + gain.margin(_HOPE) * math.sqrt(1 - gain.seen))
        sure = gain.mean - gain.margin(_EARLY_LEVEL) > mending_here
        return Verdict(
            clear=lack < 0 and gain.mean > mending_here,
            early=gain.seen >= _LEAST_SEEN and gain.freedom > 1 and (sure or lack > 0),
            lack=lack,
            left=self.mean(fewer, count),
        )

    def _mending(self, explained: float, size: float) -> float:
        """What a spare component gains by mending the others' error, in a fit to so many rows."""
        return max(explained * min(self.rows.problem.p / size, 0.02), 1e-9)

    @property
    def missed_share(self) -> float:
        """The most of what is left that a direction could explain, and yet elude these fits."""
        size = min(fold.train.sum() for fold in self.folds)
        return float(_MISSED * (self.rows.problem.p + _LINK_TERMS) / size)

    def _tested(self, count: int) -> Array:
        return np.concatenate([np.flatnonzero(fold.test) for fold in self.folds[:count]])


def helps(rounds: Sequence[FoldRound], k: int, *, over: int, searched: bool) -> bool:
    """Whether k components clearly do better than fewer. The rounds have ever more rows.

    They are `searched` if each number of them has a search of its own.
    """
    rivals, level = [Leading.whole(over)], _LEVEL
    if searched and over:
        rivals, level = [Leading(kept=over, fitted=k), *rivals], _SEARCHED_LEVEL
    for own in rounds:
        found = own.verdict(Leading.whole(k), rivals, level)
        # A faint direction shows as the next one. A longer step only looks for a plain pair.
        hidden = own.missed_share * found.left if k == over + 1 else 0
        if found.clear or found.lack > hidden:
            break
    return found.clear


def score_columns(rounds: Sequence[FoldRound], selected: int, *, last: int) -> dict[str, Array]:
    """Each dimension's loss, and the error of its difference from that of the selected one.

    A difference is taken on the best fits and the most folds that both dimensions have.
    """
    fits = [Leading.whole(k) for k in range(last + 1)]
    chosen = fits[selected]

    def shared(fit: Leading) -> tuple[FoldRound, int]:
        own = next((r for r in reversed(rounds) if r.done(fit) and r.done(chosen)), rounds[0])
        return own, max(min(own.done(fit), own.done(chosen)), 1)

    whole = rounds[-1]
    # No components take no fit, so they can be scored on every fold.
    unexplained = whole.mean(fits[0], len(whole.folds))
    best, count = shared(chosen)
    gains = [own.gain(fit, chosen, n) for fit in fits for own, n in [shared(fit)]]
    scores = best.mean(chosen, count) - np.array([gain.mean for gain in gains])
    scores[0] = unexplained
    return {"score": scores, "standard_error": np.array([gain.error for gain in gains])}
