"""Sums of rows that are zero in both x and y, as each month's is in anomalies.

With about as many features as rows, a fit can use such a tie to tell a held-out row from the
others, and so seems to predict it. Ties also look like dimensions in which y has no noise.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from sdrx.data.rows import Block
from sdrx.numerics import Array
from sdrx.numerics.cross_moments import centred
from sdrx.numerics.series import some_columns, standard_columns

# An eigenvalue of x is nothing if it is below this share of the middle one.
_NOTHING = 1e-6
# y shares the ties if it has under this share of what it has along the minor components.
_SHARED = 0.25
# So many responses are looked at.
_RESPONSES = 8


def tie_count(values: Array, explained: Array, *, rows: int, features: int) -> int:
    """How many ties there are beside that of centring. They must be under half of the rows.

    `values` are the descending eigenvalues of x, and `explained` the share of y along each.
    """
    most = rows - 1
    if len(values) <= most / 2:
        return 0
    rank = int(np.sum(values > _NOTHING * values[most // 2]))
    if rank >= min(most, features):
        return 0
    along_ties = (1 - explained[:rank].sum()) / (most - rank)
    return most - rank if along_ties < _SHARED * explained[rank // 2 : rank].mean() else 0


def copies_among(rows: Block) -> int:
    """How many rows repeat another's x and y, but for the rounding of principal scores."""
    values = np.nan_to_num(np.hstack([some_columns(rows.y, _RESPONSES), rows.x]))
    values = standard_columns(values)
    mixed = values @ np.random.default_rng(0).random(values.shape[1])
    return int(np.sum(np.diff(np.sort(mixed)) < 1e-9))


@dataclass(frozen=True, kw_only=True, eq=False)
class Ties:
    """Columns on which the weighted regression of x and y is zero, the constant among them."""

    #: The ascending numbers of the rows, and a row of the columns for each.
    row: Array
    design: Array

    @classmethod
    def of(cls, scores: Block, *, features: int) -> Ties | None:
        """From all the principal scores of so many features, with a numeric y."""
        share = scores.share
        y = centred(some_columns(scores.y, _RESPONSES), share)[0]
        values, variance = share @ scores.x**2, share @ y**2
        if not (varies := variance > 0).any():
            return None
        cross = scores.x.T @ (y[:, varies] * share[:, None])
        explained = (cross**2 / variance[varies]).mean(axis=1) / values
        if not (count := tie_count(values, explained, rows=len(scores), features=features)):
            return None
        if copies_among(scores):
            # Copies of a row are tied too, but `Blocks` keeps those together.
            return None
        rank, root = len(scores) - 1 - count, np.sqrt(share)[:, None]
        beyond_x = np.linalg.qr(scores.x[:, :rank] * root, "complete").Q[:, rank:]
        return cls(row=scores.row, design=beyond_x / root)

    @property
    def count(self) -> int:
        """How many there are beside that of centring."""
        return int(self.design.shape[1] - 1)

    def untied(self, rows: Block, train: Array) -> Block:
        """Some rows less their regression on those to `train` on, which frees the others."""
        design = self.design[np.searchsorted(self.row, rows.row)]
        values, root = np.hstack([rows.x, rows.y]), np.sqrt(rows.w * train)[:, None]
        # A tie among held-out rows alone is left as it is.
        values = values - design @ np.linalg.lstsq(design * root, values * root, rcond=1e-3)[0]
        x, y = np.split(values, [rows.x.shape[1]], axis=1)
        return replace(rows, x=x, y=y)
