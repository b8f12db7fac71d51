"""Results for some of the rows or features, which add as the tiles of a pass meet."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from sdrx.numerics import Array


@dataclass(frozen=True, kw_only=True)
class Pieces:
    """Partial sums for some of the rows or features. Pieces for the same ones add as they meet."""

    pieces: dict[tuple[int, int, int], tuple[Array, Array]]

    @classmethod
    def of(cls, index: Array, values: Array) -> Pieces:
        return cls(pieces={(int(index[0]), int(index[-1]), len(index)): (index, values)})

    def __add__(self, other: Pieces) -> Pieces:
        pieces = dict(self.pieces)
        for key, (index, values) in other.pieces.items():
            pieces[key] = index, (pieces[key][1] + values if key in pieces else values)
        return Pieces(pieces=pieces)

    @property
    def nbytes(self) -> int:
        return sum(index.nbytes + values.nbytes for index, values in self.pieces.values())

    def assemble(self, size: int) -> Array:
        """The whole array."""
        out = np.zeros((size, *next(iter(self.pieces.values()))[1].shape[1:]))
        for index, values in self.pieces.values():
            out[index] += values
        return out
