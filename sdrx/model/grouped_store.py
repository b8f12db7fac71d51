"""What a model of groups holds: bundles of those that were fitted, and why the rest were not."""

from __future__ import annotations

import collections
import functools
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from sdrx.model.bundles import Bundle, merged
from sdrx.numerics import Array
from sdrx.parameters import Parameters

# So many bundles wait to be merged, and one stops growing at so many groups.
_WAITING, _LARGEST = 256, 2**14


@dataclass(frozen=True, kw_only=True, eq=False)
class GroupStore:
    """Groups are numbered through their grid."""

    #: In the order of their first groups.
    bundles: Sequence[Bundle]
    reasons: Sequence[str]
    #: For each group, the position of its reason, or -1 if it has a fit.
    failure: Array

    @functools.cached_property
    def _places(self) -> Array:
        """Two rows: each group's bundle or -1, and its position there."""
        places = np.full((2, len(self.failure)), -1, np.int32)
        for home, bundle in enumerate(self.bundles):
            places[0, bundle.numbers], places[1, bundle.numbers] = home, np.arange(len(bundle))
        return places

    def one(self, number: int) -> Parameters | str:
        """A group's model, or why it has none."""
        home, at = self._places[:, number].tolist()
        if home < 0:
            return self.reasons[int(self.failure[number])]
        return self.bundles[int(home)].one(at)

    def among(self, numbers: Array) -> Iterator[tuple[Bundle, Array, Array]]:
        """Each bundle with some of these groups, and their positions in it and in `numbers`."""
        home, at = self._places[:, numbers]
        order = np.argsort(home, kind="stable")
        for own in np.split(order, np.flatnonzero(np.diff(home[order])) + 1):
            if len(own) and home[own[0]] >= 0:
                yield self.bundles[home[own[0]]], at[own], own

    def part(self, numbers: Array) -> GroupStore:
        """The store of these groups, numbered in this order."""
        if np.array_equal(numbers, np.arange(len(self.failure))):
            return self
        bundles = [bundle.part(at, own) for bundle, at, own in self.among(numbers)]
        bundles.sort(key=lambda bundle: bundle.numbers[0])
        return GroupStore(bundles=bundles, reasons=self.reasons, failure=self.failure[numbers])

    def failures(self) -> collections.Counter[str]:
        """How many groups have each reason."""
        counts = np.bincount(self.failure + 1, minlength=len(self.reasons) + 1)[1:].tolist()
        return +collections.Counter(dict(zip(self.reasons, counts, strict=True)))


class StoreBuilder:
    """Collects the groups' outcomes as they come, and stacks those that are alike."""

    def __init__(self, size: int) -> None:
        self._full: list[Bundle] = []
        self._waiting: dict[Hashable, list[Bundle]] = {}
        self._sizes: collections.Counter[Hashable] = collections.Counter()
        self._reasons: dict[str, int] = {}
        self._failure = np.full(size, -1, np.int32)

    def add(self, numbers: Array | Sequence[int], outcome: Bundle | str) -> None:
        if isinstance(outcome, str):
            self._failure[numbers] = self._reasons.setdefault(outcome, len(self._reasons))
            return
        key = outcome.signature()
        waiting = self._waiting.setdefault(key, [])
        waiting.append(Bundle(numbers=np.asarray(numbers), tree=outcome.tree))
        self._sizes[key] += len(numbers)
        if self._sizes[key] >= _LARGEST:
            self._full.append(merged(self._waiting.pop(key)))
            del self._sizes[key]
        elif len(waiting) >= _WAITING:
            waiting[:] = [merged(waiting)]

    def finished(self) -> GroupStore:
        while self._waiting:
            self._full.append(merged(self._waiting.popitem()[1]))
        bundles = sorted(self._full, key=lambda bundle: bundle.numbers[0])
        return GroupStore(bundles=bundles, reasons=list(self._reasons), failure=self._failure)
