"""A large array in memory whose declared missing values are sought in the pass that reads it.

Whatever asks for its values gets them checked. Only the scan reads it as it is, and checks each
tile while that is in a core's cache.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from sdrx.data.conventions import Validity
from sdrx.numerics import Array

#: An array with no more values than this is checked at once.
CHECKED_AT_ONCE = 2**18


class Doubt(Exception):
    """A tile may hold a value that is declared missing."""


class Unchecked:
    """Stands for `validity(raw)`, which is worked out when it is first needed."""

    def __init__(self, raw: Array, validity: Validity) -> None:
        self.raw, self._validity = raw, validity
        self.shape, self.dtype, self.ndim, self.size = raw.shape, raw.dtype, raw.ndim, raw.size
        #: The checked values, once they are known.
        self.values: Array | None = None

    def check(self, tile: Array) -> None:
        """Raise `Doubt` unless all of these raw values are valid."""
        if self._validity.may_have_any(tile):
            raise Doubt

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        if self.values is None:
            self.values = self._validity(self.raw)
        return np.array(self.values, dtype, copy=copy)

    def __getitem__(self, key: Any) -> Array:
        """A look at a few valid values leaves the others unread."""
        piece = self.raw[key]
        if piece.size > CHECKED_AT_ONCE or self._validity.may_have_any(piece):
            piece = np.asarray(self)[key]
        return np.asarray(piece)

    def reshape(self, *shape: int) -> Array:
        return np.asarray(self).reshape(*shape)
