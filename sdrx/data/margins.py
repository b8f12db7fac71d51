"""The cells around held-out rows, which a fold must not train on."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from sdrx.numerics import Array


@dataclass(frozen=True, kw_only=True)
class Nearness:
    """A grid of cells numbered in C order, and how many along each axis count as near."""

    shape: tuple[int, ...]
    gap: Sequence[int]

    def around(self, cells: Array) -> Array:
        """The ascending cells that are near some others, those included."""
        from scipy.ndimage import maximum_filter

        places = np.array(np.unravel_index(cells, self.shape))
        gap = np.array([min(pair) for pair in zip(self.gap, self.shape, strict=True)])
        low = np.maximum(places.min(axis=1) - gap, 0)
        high = np.minimum(places.max(axis=1) + 1 + gap, self.shape)
        box = np.zeros(high - low, bool)
        box[tuple(places - low[:, None])] = True
        near = np.array(maximum_filter(box, 2 * gap + 1, mode="constant").nonzero())
        return np.asarray(np.ravel_multi_index(tuple(near + low[:, None]), self.shape))

    def margins(self, cell: Array, fold: Array, filled: Array) -> Iterator[tuple[int, Array]]:
        """Each fold, and the units of other folds that are near its `filled` ones.

        A unit is a place in these arrays, and `cell` ascends.
        """
        for own, members in pd.Series(cell[filled]).groupby(fold[filled]):
            cells = self.around(members.to_numpy())
            span = np.arange(*np.searchsorted(cell, [cells[0], cells[-1] + 1]))
            yield int(own), span[np.isin(cell[span], cells) & (fold[span] != own)]
