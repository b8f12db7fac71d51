"""A first basis for the local methods, from rows in memory."""

from __future__ import annotations

import numpy as np

from sdrx.plugin import Array, Rows, eigen
from sdrx_plugins.forward.local import Fits, Neighborhood, bandwidth_for, local_sums

#: Local fits in more dimensions than this are slow and noisy, so moments choose where to look.
WIDEST = 64
START_ANCHORS = 100
# The most products of two coordinates, over all rows, that a round forms.
_PRODUCTS = 2**24


def start(rows: Rows, d: int) -> Array:
    """Outer products of gradients, with weights that close in from all dimensions to d."""
    if d == rows.x.shape[1]:
        return np.eye(d)
    # A wild response would otherwise decide the first, wide fits alone.
    rows = Rows(x=rows.x, y=rows.y.clip(-3, 3), w=rows.w)
    if rows.x.shape[1] <= WIDEST:
        return _closing_in(rows, d)
    space = screen(rows)[:, : max(WIDEST, d + 4)]
    return np.asarray(space @ _closing_in(Rows(x=rows.x @ space, y=rows.y, w=rows.w), d))


def _closing_in(rows: Rows, d: int) -> Array:
    p = rows.x.shape[1]
    rows = rows.subset(max(_PRODUCTS // p**2, 10 * p))
    rows = Rows(x=rows.x, y=rows.y, w=rows.w * rows.count_scale)
    n = float(rows.w.sum())
    basis, ridge, rounds = np.eye(p), np.eye(p) / 2, min(7, p - d + 1)
    for turn in range(rounds):
        done = turn / rounds
        k = round(p * (d / p) ** done)
        # Narrow windows come first, since wide ones average a wavy link away.
        bandwidth = max(1.2 * n ** (-1 / (k + 4)), bandwidth_for(7 * 3**done, n, k))
        window = Neighborhood.around(rows.subset(START_ANCHORS, turn), basis[:, :k], bandwidth)
        fits = Fits.solve(window, local_sums(window, None, rows), ridge)
        basis = eigen(fits.outer_product())[1]
    return basis[:, :d]


def screen(rows: Rows) -> Array:
    """Directions, by how much the mean and the spread of x along them move with the responses."""
    weight = rows.w / rows.w.sum()
    f = np.hstack([rows.y, np.abs(rows.y) / 2])
    f -= weight @ f
    f = f @ eigen((f.T * weight) @ f)[1][:, :8]
    # Rows of one length keep heavy tails of x from swamping the second moments.
    length = np.sqrt((rows.x**2).mean(axis=1, keepdims=True) + 0.01)
    x = (rows.x / length).astype(np.float32)
    trend = x.T @ (f * weight[:, None])
    matrix = 4 * trend @ trend.T
    for column in (f.T * weight).astype(np.float32):
        curvature = (x.T * column) @ x
        matrix += curvature @ curvature
    return eigen(matrix)[1]
