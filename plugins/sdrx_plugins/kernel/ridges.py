"""Chooses one ridge for all the responses of a kernel regression."""

from __future__ import annotations

import numpy as np

from sdrx.plugin import Array, RidgePath


def likeliest_ridge(path: RidgePath, ridges: Array, total: float, n: float) -> float:
    """By the marginal likelihood of n samples, whose responses have this total scatter."""
    unexplained = 1 - path.explained(ridges).sum(axis=1) / total
    complexity = np.log1p(path.values / ridges[:, None]).sum(axis=1)
    return float(ridges[np.argmin(n * np.log(unexplained.clip(1e-8)) + complexity)])
