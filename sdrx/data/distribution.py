"""Exact weighted quantiles of one response, gathered if it is small and refined if it is not."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import TypeAlias

import numpy as np

from sdrx.data.rows import Block
from sdrx.data.table import Table, refuse_few_rows
from sdrx.numerics import Array
from sdrx.numerics.hashing import uniform
from sdrx.numerics.slicing import Atoms

#: The most values of a chunked y that are brought to the client at once.
GATHER_LIMIT = 2**20
#: How many sampled values divide the rest of y into gaps, in one round.
BOUNDARIES = 2**13


#: Puts the values in question in the one column of a block's y.
Pick: TypeAlias = Callable[[Block], Block]


def distribution(table: Table, pick: Pick) -> Atoms:
    """The values: all of them, or for a large chunked y, enough to `resolve` any quantile."""
    if table.size <= GATHER_LIMIT or not table.is_lazy:
        return _gathered(table, pick)
    # Until something is read, all of y is in the one gap below infinity.
    unread = Atoms(
        values=np.array([np.inf]),
        mass=np.zeros(1),
        gaps=np.ones(1),
        gap_rows=np.array([table.size]),
    )
    return _refined(table, pick, unread, np.array([0]))


def _gathered(table: Table, pick: Pick) -> Atoms:
    """Unlike `Table.gather`, this copies y once and its row numbers never."""
    parts = table.reduce(functools.partial(_values, pick), 2**22) or refuse_few_rows()
    values, weights = zip(*parts, strict=True)
    if not len(y := np.concatenate(values)):
        refuse_few_rows()
    if weights[0] is not None:
        return Atoms.of(y, np.concatenate(weights))
    y.sort()
    return Atoms.of_sorted(y)


def _values(pick: Pick, block: Block) -> list[tuple[Array, Array | None]]:
    block = pick(block)
    return [(block.y[:, 0], block.weight)]


def resolve(
    table: Table, pick: Pick, atoms: Atoms, targets: Callable[[Atoms], Array]
) -> tuple[Atoms, Array]:
    """The atoms, refined until some are at these cumulative weights; and which those are.

    The targets may depend on the ties that come to light.
    """
    while len(gaps := atoms.unresolved(wanted := targets(atoms))):
        atoms = _refined(table, pick, atoms, gaps)
    return atoms, atoms.locate(wanted)


def _refined(table: Table, pick: Pick, old: Atoms, gaps: Array) -> Atoms:
    """Learn the values in these gaps, or if they are too many, divide them."""
    assert old.gaps is not None and old.gap_rows is not None
    rows = old.gap_rows[gaps].sum()
    share = 1.0 if rows <= GATHER_LIMIT else BOUNDARIES / rows
    bounds = np.stack([np.append(-np.inf, old.values)[gaps], old.values[gaps]], axis=1)
    block = table.in_memory(
        functools.partial(_in_gaps, pick, bounds.ravel(), share, len(old.values))
    )
    if share < 1:
        values = np.union1d(old.values, block.y[:, 0])
        weight, count = table.reduce(functools.partial(_count, pick, values))
        return Atoms(values=values, mass=weight[1::2], gaps=weight[::2], gap_rows=count[::2])
    new = Atoms.of(block.y[:, 0], block.weight)
    at = np.searchsorted(old.values, new.values)
    emptied = np.isin(np.arange(len(old.values)), gaps)
    return Atoms(
        values=np.insert(old.values, at, new.values),
        mass=np.insert(old.mass.astype(float), at, new.mass),
        gaps=np.insert(np.where(emptied, 0, old.gaps), at, 0),
        gap_rows=np.insert(np.where(emptied, 0, old.gap_rows), at, 0),
    )


def _in_gaps(pick: Pick, bounds: Array, share: float, seed: int, block: Block) -> Block:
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


def _count(pick: Pick, values: Array, block: Block) -> tuple[Array, Array]:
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
