"""Helpers that tests of several areas share."""

from dataclasses import replace

import dask.array as da
import numpy as np

import sdrx
from sdrx.model import parameters_of


class Counted:
    """An array that counts how many times over it has been read, once chunked."""

    def __init__(self, values):
        self.values, self.shape, self.dtype, self.ndim = (
            values,
            values.shape,
            values.dtype,
            values.ndim,
        )
        self.sizes = []

    def __getitem__(self, key):
        piece = self.values[key]
        self.sizes.append(piece.size)
        return piece

    @property
    def reads(self):
        return sum(self.sizes) / self.values.size

    def chunked(self, chunks):
        return da.from_array(
            self, chunks=chunks, name=False, meta=self.values[(slice(0),) * self.ndim]
        )


def altered(model, **changes):
    """The model with some of its parameters replaced."""
    return sdrx.Model(replace(parameters_of(model), **changes))


def installed(**traits):
    """The default form of each installed method that has these traits.

    `smooth_sir` is left out, because by design its answer depends on the labels.
    """
    found = [sdrx.method(name) for name in sdrx.methods() if name != "smooth_sir"]
    return [m for m in found if all(getattr(m.traits, k) == v for k, v in traits.items())]


def assert_same_scores(a, b, tolerance=1e-6):
    """Two sets of scores agree, relative to their spread."""
    a, b = np.asarray(a), np.asarray(b)
    assert a.shape == b.shape
    assert (np.sqrt(((a - b) ** 2).mean(axis=0)) / a.std(axis=0)).max() < tolerance
