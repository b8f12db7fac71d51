"""Conditional variance estimation."""

from __future__ import annotations

import functools
from dataclasses import dataclass, replace

import numpy as np

from sdrx.plugin import (
    Array,
    InputError,
    Optimum,
    Rows,
    minimize_subspace,
    orthonormal,
)
from sdrx_plugins.forward.descent import (
    SAMPLE_ROUNDS,
    LocalMethod,
    Round,
    Scope,
    descend,
    narrowed,
)
from sdrx_plugins.forward.local import Fits, Neighborhood
from sdrx_plugins.forward.mave import MAVE, fits_along, gauss_newton
from sdrx_plugins.forward.start import start

#: Up to this many rows, each is an anchor and the objective is exactly the paper's.
EXACT_ROWS = 2000
# With more rows than this for each feature, y alone settles the directions.
_FEW_ROWS = 20


@dataclass(frozen=True, kw_only=True)
class CVE(LocalMethod):
    """Conditional variance estimation (Fertl and Bura 2022): the least local variance of y.

    It starts from three rounds of `mave`. Up to 2,000 rows, each is an anchor and L-BFGS finds the
    minimum. More rows take Newton steps on a subset of anchors. A local constant has more bias than
    a local line, so the error falls more slowly than that of `mave`, until the data is large.

    The paper measures distances in x as given, which favours directions of large variance. With
    under 20 rows for each of some correlated features, distances in standardised x are tried too,
    and kept if they fit as well. Neither form depends on the features' units.

    Parameters
    ----------
    subspace
        What the directions must keep: the "mean" of y, or all of its distribution ("central").
        That sees changes of spread, and uses ranks, so it also suits heavy tails of y.
    weighted
        Whether each neighbourhood counts by the number of other rows in it.
    """

    name = "cve"
    # Local variances, unlike residuals, do not cancel where the anchors lie unevenly.
    anchors = 1000

    weighted: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        if not isinstance(self.weighted, bool | np.bool_):
            raise InputError(f"weighted must be True or False, not {self.weighted!r}.")

    def settle(self, scope: Scope, basis: Array) -> tuple[Scope, Round]:
        # The objective has many local minima, and MAVE finds the way to a good one.
        basis = descend(MAVE().step, scope, basis, 3).basis
        scope = narrowed(scope, basis)
        if len(scope.sample.w) > EXACT_ROWS:
            return scope, descend(self.step, scope, basis, SAMPLE_ROUNDS)
        window = Neighborhood.around(scope.sample, basis, scope.plan(basis.shape[1])[1])
        found = self._minimum(scope.sample, window.bandwidth, basis)
        if (root := _principal_root(scope)) is not None:
            other = self._unwhitened(scope.sample, root, window.bandwidth, found.point)
            found = other if _fits_as_well(scope, other.point, found.point) else found
        # One more round orders the directions, and shows how far off a minimum still is.
        last = descend(self.step, scope, found.point, 1)
        movement = 0.0 if found.converged else last.movement
        return scope, replace(
            last, basis=found.point, loss=found.value, movement=movement, number=found.evaluations
        )

    def _minimum(self, rows: Rows, bandwidth: float, basis: Array) -> Optimum:
        objective = functools.partial(exact_objective, rows, bandwidth, self.weighted)
        return minimize_subspace(objective, basis, steps=60, tolerance=4e-3, first_step=0.03)

    def _unwhitened(self, rows: Rows, root: Array, bandwidth: float, basis: Array) -> Optimum:
        """The minimum with distances in standardised x, as a basis for the whitened x.

        Windows are in effect narrower along directions of more variance, which favours those.
        """
        rows, d = replace(rows, x=rows.x @ root), basis.shape[1]
        starts = np.linalg.solve(root, basis), np.eye(len(root), d), start(rows, d)
        found = min((self._minimum(rows, bandwidth, s) for s in starts), key=lambda f: f.value)
        return replace(found, point=orthonormal(root @ found.point))

    def step(self, scope: Scope, window: Neighborhood) -> Round:
        """A Newton step. Near the minimum the objective curves as MAVE's does."""
        window = replace(window, quartic=True)
        fits = fits_along(scope, window)
        share, loss, factors = _terms(window, self.weighted, fits.mass, fits.level, fits.variance)
        fits = replace(fits, share=share)
        slope = _steadied_gradient(window, fits, factors, scope.sample)
        # The trend within a window is part of this loss, and adds curvature that MAVE's lacks.
        trend = max(loss - fits.loss, 0.0)
        return replace(gauss_newton(scope, window, fits, slope, trend), loss=loss)


def _principal_root(scope: Scope) -> Array | None:
    """The matrix from x to the standardised features' principal scores, of mean variance 1.

    None unless rows are few, and the features more correlated than chance would make them.
    """
    crowding = scope.sample.x.shape[1] / scope.n
    if scope.whitening is None or crowding < 1 / _FEW_ROWS:
        return None
    _, lengths, vectors = np.linalg.svd(scope.whitening, full_matrices=False)
    deviations = 1 / lengths[::-1] / np.sqrt(np.mean(lengths**-2))
    return vectors[::-1].T * deviations if deviations[0] > 1 + crowding**0.5 else None


def _fits_as_well(scope: Scope, basis: Array, free: Array) -> bool:
    """Whether local lines along a basis lose less to those along `free` than the truth would.

    By chance alone a free fit gains about 1 in n log(loss) for each parameter. Half is allowed.
    """
    (p, d), (anchors, bandwidth) = basis.shape, scope.plan(basis.shape[1])
    loss, least = (
        fits_along(scope, Neighborhood.around(anchors, b, bandwidth, scope.n)).loss
        for b in (basis, free)
    )
    return bool(loss < least * np.exp(d * (p - d) / (2 * scope.n)))


def exact_objective(
    rows: Rows, bandwidth: float, weighted: bool, basis: Array
) -> tuple[float, Array]:
    """The mean local variance with every row as an anchor, and its gradient."""
    window = Neighborhood(anchors=rows, basis=basis, bandwidth=bandwidth, quartic=True)
    powers = _powers(rows)
    sums = sum((np.dot(tile, powers[part]) for part, tile in window.tiles(rows.x)), np.zeros(1))
    mass, level = sums[:, 0], sums[:, 1:-1] / sums[:, :1]
    variance = sums[:, -1] / mass - np.einsum("jq,jq->j", level, level)
    _, loss, factors = _terms(window, weighted, mass, level, variance)
    return loss, _gradient(window, factors, powers, rows.x, rows.x)


def _powers(rows: Rows) -> Array:
    """1, f and |f|^2, times the weights."""
    powers = np.empty((len(rows.w), rows.y.shape[1] + 2), np.float32)
    powers[:, 1:-1] = weighted = rows.y * rows.w[:, None]
    powers[:, 0], powers[:, -1] = rows.w, np.einsum("ij,ij->i", weighted, rows.y)
    return powers


def _terms(
    window: Neighborhood, weighted: bool, mass: Array, level: Array, variance: Array
) -> tuple[Array, float, Array]:
    """The anchors' shares, the loss, and its derivatives in the local sums of `_powers`."""
    weight = window.anchors.w
    # The floor keeps the shares defined when no row has a neighbour.
    share = weight * np.maximum(mass - np.minimum(weight, 1), 1e-3) if weighted else weight
    total = share.sum()
    share = share / total
    loss = float(share @ variance)
    constant = np.einsum("jq,jq->j", level, level) - variance
    factors = np.column_stack([constant, -2 * level, np.ones(len(mass))]) * (share / mass)[:, None]
    if weighted:
        factors[:, 0] += weight * (variance - loss) / total * (mass - np.minimum(weight, 1) > 1e-3)
    return share, max(loss, 0.0), factors


def _steadied_gradient(window: Neighborhood, fits: Fits, factors: Array, rows: Rows) -> Array:
    """The loss's gradient, without the noise that comes from having few anchors.

    Local means stand in for the anchors' own x. And a row's own squared residual is taken out: its
    terms cancel when anchors are everywhere, since the row then counts once wherever it moves.
    """
    weight = fits.share / fits.mass
    intercepts = fits.level - np.einsum("jr,jrq->jq", fits.centre, fits.slopes)
    lines = np.concatenate([fits.slopes, intercepts[:, None]], axis=1).reshape(len(weight), -1)
    columns = (_with_ones(lines) * (weight / weight.max())[:, None]).astype(np.float32)
    sums = np.concatenate([tile.T @ columns for _, tile in window.tiles(rows.x)])
    u = _with_ones(rows.x @ window.basis)
    lines = (sums[:, :-1] / (sums[:, -1:] + 1e-30)).reshape(*u.shape, rows.y.shape[1])
    residual = rows.y - np.einsum("ir,irq->iq", u, lines)
    powers, factors = _powers(rows), factors.copy()
    powers[:, -1] -= rows.w * np.einsum("iq,iq->i", residual, residual)
    factors[:, 0] += weight * fits.residual
    return _gradient(window, factors, powers, fits.mean, rows.x)


def _gradient(
    window: Neighborhood, factors: Array, powers: Array, centres: Array, x: Array
) -> Array:
    """The loss's gradient in the basis, if the anchors' x were `centres`."""
    single = factors.astype(np.float32)
    points, anchors = (_with_ones(window.place(z)) for z in (x, window.anchors.x))
    by_row, by_anchor = np.empty(points.shape), np.zeros(anchors.shape)
    for part, exponent in window.exponents(x):
        tile = window.kernel(exponent)
        tile *= exponent
        tile *= np.matmul(single, powers[part].T, out=exponent)
        by_row[part] = tile.T @ anchors
        by_anchor += tile @ points[part]
    gradient = x.T @ (by_row[:, -1:] * points - by_row)[:, :-1]
    gradient += centres.T @ (by_anchor[:, -1:] * anchors - by_anchor)[:, :-1]
    return np.asarray(gradient / window.bandwidth)


def _with_ones(u: Array) -> Array:
    padded = np.ones((len(u), u.shape[1] + 1), np.float32)
    padded[:, :-1] = u
    return padded
