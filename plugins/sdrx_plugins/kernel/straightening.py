"""Takes from x what its scores predict of it, so that a smoother's bias does not turn the basis.

A smoother leaves a bias that is a function of the scores u. Unless x is elliptical, its mean across
the basis bends with u too, and a turn of the basis is then mistaken for a cure of that bias. The
error that follows does not fall with more rows. Without that mean, the two are orthogonal.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from sdrx.plugin import Array, Block, Rows, Surface
from sdrx_plugins.kernel.landmarks import Stream

# The regression of x on its scores. That mean is smooth, and a rough fit removes most of the error.
_LANDMARKS, _BANDWIDTH, _RIDGE = 40, 1.5, 0.1


def straightened(stream: Stream, sample: Rows, basis: Array) -> Stream:
    """The rows less their mean across an orthonormal basis, if it is twice what chance gives."""
    across = replace(sample, y=sample.x - sample.x @ basis @ basis.T)
    bend = Surface.fitted(across, _LANDMARKS, basis / _BANDWIDTH, _RIDGE)
    fitted = bend.values(bend.features(sample.x))
    explained, total = (sample.w @ np.square(part).sum(axis=1) for part in (fitted, across.y))
    if explained * sample.w.sum() <= 2 * _LANDMARKS * total:
        return stream
    return replace(stream, prepare=functools.partial(_less, bend, stream.prepare))


def _less(bend: Surface, prepare: Callable[[Block], Rows], block: Block) -> Rows:
    rows = prepare(block)
    return replace(rows, x=rows.x - bend.values(bend.features(rows.x)))
