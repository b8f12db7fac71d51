"""Exact weighted quantiles of one response, gathered if it is small and refined if it is not."""

from __future__ import annotations

import functools
from collections.abc import Callable

import numpy as np

from sdrx.data.scan import refuse_few_rows
from sdrx.data.table import Block, Table
from sdrx.numerics import Array
from sdrx.numerics.hashing import uniform
from sdrx.numerics.slicing import Atoms, slice_targets

#: The most values of a chunked y that are brought to the client at once.
GATHER_LIMIT = 2**20
#: How many sampled values divide the rest of y into gaps, in one round.
BOUNDARIES = 2**13


class Distribution:
    """A table's values that `pick` puts in the one column of a block's y."""

    def __init__(self, table: Table, pick: Callable[[Block], Block]) -> None:
        self._table, self._pick = table, pick
        # Until something is read, all of y is in the one gap below infinity.
        self.atoms = Atoms(np.array([np.inf]), np.zeros(1), np.ones(1))
        self._gap_rows = np.array([table.size])
        if table.size <= GATHER_LIMIT or not table.is_lazy:
            block = table.gather(self._pick)
            if block is None or not len(block):
                refuse_few_rows()
            self.atoms = Atoms.of(block.y[:, 0], block.weight)
        else:
            self._refine(np.array([0]))

    def quantiles(self, targets: Callable[[Atoms], Array]) -> Array:
        """The atoms at some cumulative weights, which may depend on the ties that come to light."""
        while len(gaps := self.atoms.unresolved(wanted := targets(self.atoms))):
            self._refine(gaps)
        return self.atoms.locate(wanted)

    def slice_ends(self, count: int) -> Array:
        """The last atom of each of about `count` slices."""
        return np.unique(self.quantiles(lambda atoms: slice_targets(atoms, count)))

    def edges(self, count: int) -> Array:
        """The upper edges of all those slices but the last."""
        at = self.slice_ends(count)
        return np.asarray(self.atoms.values[at[:-1]])

    def _refine(self, gaps: Array) -> None:
        """Learn the values in these gaps, or if they are too many, divide them."""
        old, rows = self.atoms, self._gap_rows[gaps].sum()
        assert old.gaps is not None
        share = 1.0 if rows <= GATHER_LIMIT else BOUNDARIES / rows
        bounds = np.stack([np.append(-np.inf, old.values)[gaps], old.values[gaps]], axis=1)
        pick = functools.partial(_in_gaps, self._pick, bounds.ravel(), share, len(old.values))
        block = self._table.gather(pick)
        if block is None:
            refuse_few_rows()
        if share < 1:
            values = np.union1d(old.values, block.y[:, 0])
            weight, count = self._table.reduce(functools.partial(_count, self._pick, values))
            self.atoms, self._gap_rows = Atoms(values, weight[1::2], weight[::2]), count[::2]
            return
        new = Atoms.of(block.y[:, 0], block.weight)
        at = np.searchsorted(old.values, new.values)
        emptied = np.isin(np.arange(len(old.values)), gaps)
        self._gap_rows = np.insert(np.where(emptied, 0, self._gap_rows), at, 0)
        self.atoms = Atoms(
            np.insert(old.values, at, new.values),
            np.insert(old.mass.astype(float), at, new.mass),
            np.insert(np.where(emptied, 0, old.gaps), at, 0),
        )


def _in_gaps(
    pick: Callable[[Block], Block], bounds: Array, share: float, seed: int, block: Block
) -> Block:
    """A share of the values that lie strictly inside the pairs of bounds."""
    block = pick(block)
    if share < 1:
        block = block[uniform(block.row, seed) < share]
    y = block.y[:, 0]
    if len(bounds) <= 64:
        inside = np.zeros(len(y), bool)
        for low, high in bounds.reshape(-1, 2):
            inside |= (y > low) & (y < high)
        return block[inside]
    at = np.searchsorted(bounds, y)
    return block[(at % 2 == 1) & (y != bounds[np.minimum(at, len(bounds) - 1)])]


def _count(pick: Callable[[Block], Block], values: Array, block: Block) -> tuple[Array, Array]:
    """The weight and the rows in each gap and at each value, alternately."""
    block = pick(block)
    y = block.y[:, 0]
    order = None if block.weight is None else np.argsort(y)
    y = np.sort(y) if order is None else y[order]
    ends = np.stack([y.searchsorted(values), y.searchsorted(values, "right")], 1).ravel()
    count = np.diff(ends, prepend=0)
    if order is None:
        return count, count
    return np.bincount(np.repeat(np.arange(len(count)), count), block.w[order], len(count)), count
