"""Whitens x by its bulk, where a few wild rows have decided the covariance.

Whitening all the rows squeezes the others along a wild one, and a round window then spans them all.
"""

from __future__ import annotations

import numpy as np

from sdrx.plugin import Array, Block, eigen

# A wild row has this share of the variance in its own direction, and lies so many times as far out
# as the median row.
_LEVERAGE, _FAR = 0.1, 2.5
# Along a direction with less variance than this the bulk is constant, as for a rare category.
_CONSTANT = 1e-10


def bulk_whitener(rows: Block) -> Array | None:
    """The symmetric matrix that whitens all but the wild rows. None if there are none."""
    lengths = np.linalg.norm(rows.x, axis=1)
    leverage = lengths**2 * rows.w / rows.w.sum()
    tame = (leverage < _LEVERAGE) | (lengths <= _FAR * np.median(lengths))
    if tame.all():
        return None
    covariance = np.cov(rows.x[tame].T, aweights=rows.w[tame], bias=True)
    values, vectors = eigen(np.atleast_2d(covariance))
    return np.asarray(vectors / np.sqrt(np.where(values > _CONSTANT, values, 1)) @ vectors.T)
