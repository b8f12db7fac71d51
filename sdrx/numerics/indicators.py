"""Matrices of classes by classes, which follow from the classes' shares and are seldom formed."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from sdrx.numerics import Array


@dataclass(frozen=True, kw_only=True, eq=False)
class IndicatorProducts(np.lib.mixins.NDArrayOperatorsMixin):
    """The mean products of the indicators of classes about an `origin`.

    The diagonal costs nothing. Arithmetic and indexing form the whole matrix.
    """

    share: Array
    origin: Array

    def diagonal(self) -> Array:
        return np.asarray(self.share * (1 - self.share) + (self.share - self.origin) ** 2)

    def __array__(self, dtype: Any = None, copy: Any = None) -> Array:
        step = self.share - self.origin
        matrix = np.diag(self.share) - np.outer(self.share, self.share) + np.outer(step, step)
        return np.asarray(matrix, dtype)

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **options: Any) -> Any:
        return getattr(ufunc, method)(*map(np.asarray, inputs), **options)

    def __getitem__(self, index: Any) -> Any:
        return np.asarray(self)[index]


@dataclass(frozen=True, eq=False)
class Contrasts:
    """The matrix that takes centred indicators of classes with these shares to white columns.

    It has only its `shape` and `values @ contrasts`.
    """

    share: Array

    # This makes NumPy leave `values @ contrasts` to the method below.
    __array_ufunc__ = None

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.share), int(np.count_nonzero(self.share)) - 1

    def __rmatmul__(self, values: Array) -> Array:
        seen = np.flatnonzero(self.share)
        root = np.sqrt(self.share[seen])
        scaled = values[..., seen] / root
        # Nothing varies along the roots. A reflection takes them to the first column, which goes.
        return np.asarray(scaled[..., 1:] - scaled[..., :1] * (root[1:] / (1 + root[0])))
