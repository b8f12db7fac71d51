"""Random numbers that are a function of a row, so that every chunking draws the same ones."""

from __future__ import annotations

import numpy as np

from sdrx.numerics import Array

_GOLDEN = 0x9E3779B97F4A7C15


def uniform(keys: Array, seed: int) -> Array:
    """One number in [0, 1) for each integer key (the SplitMix64 finaliser of Steele et al.)."""
    state = keys.astype(np.uint64) * np.uint64(_GOLDEN)
    state += np.uint64((int(seed) + 1) * 0xD1B54A32D192ED03 % 2**64)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        state ^= state >> np.uint64(shift)
        state *= np.uint64(factor)
    state ^= state >> np.uint64(31)
    return np.asarray((state >> np.uint64(11)) * 2.0**-53)


def content_keys(x: Array) -> Array:
    """An integer for each row that depends on its values alone, to single precision."""
    with np.errstate(over="ignore"):
        bits = x[:, :64].astype(np.float32).view(np.uint32)
    bits &= 2**31 - 1  # without the sign, so that -0 is 0
    factors = (uniform(np.arange(bits.shape[1]), 0) * 2**53).astype(np.uint64) | np.uint64(1)
    return np.asarray(np.einsum("ij,j->i", bits, factors))
