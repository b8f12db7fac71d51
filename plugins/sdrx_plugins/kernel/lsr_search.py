"""Fits the location-scale model to rows in memory, by turns of two weighted regressions."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from sdrx.plugin import Array, Rows
from sdrx_plugins.kernel.lsr_model import LocationScale
from sdrx_plugins.kernel.lsr_noise import Noise
from sdrx_plugins.kernel.search import Evidence, Kernels, improve, settle

# No row weighs more than about this many times one with the median spread.
_CAP = 1000.0
_MOST_LEVERAGE = 0.9
# A row tells little of its spread, so that surface needs only this share of the mean's landmarks.
_SPREAD_DETAIL = 0.5
# This share of the span's sampling error. New landmarks alone move it by nearly half as much.
_SETTLED = 0.5


@dataclass(frozen=True, kw_only=True)
class SearchState:
    """A state of the search, with each row's values as if it had been left out."""

    kernels: Kernels
    noise: Noise
    #: y less mu, with the row left out.
    residual: Array
    eta: Array
    #: eta with the row left out.
    held_eta: Array
    tasks: tuple[Evidence, ...] = ()
    model: LocationScale | None = None

    @classmethod
    def flat(cls, basis: Array, rows: Rows, noise: Noise) -> SearchState:
        """A start from constant mu and eta, which outliers cannot mislead."""
        zero = np.zeros(len(rows.x))
        return cls(
            kernels=Kernels.along(basis, rows.x, 2),
            noise=noise,
            residual=rows.y[:, 0],
            eta=zero,
            held_eta=zero,
        ).warmed(rows)

    @classmethod
    def least_squares(cls, basis: Array, rows: Rows, noise: Noise) -> SearchState:
        """A start from the fit of the mean alone, which trusts the largest values of y."""
        task, zero = Evidence.of(rows, basis.shape[1]), np.zeros(len(rows.x))
        kernels = settle(Kernels.along(basis, rows.x), task, 2)
        (surface,) = kernels.surfaces([task])
        residual = (rows.y - surface.values(surface.features(rows.x)))[:, 0]
        return cls(
            kernels=kernels.with_another(), noise=noise, residual=residual, eta=zero, held_eta=zero
        ).warmed(rows)

    def warmed(self, rows: Rows) -> SearchState:
        """With weights that suit the present span, so that it is not led astray by the first."""
        return self.advanced(rows, steps=0)

    def on(self, rows: Rows) -> SearchState:
        """The same fit, as a start for more rows."""
        assert self.model is not None
        mu, eta = self.model.values(rows.x)
        return SearchState(
            kernels=replace(self.kernels, change=np.inf),
            noise=self.noise,
            residual=rows.y[:, 0] - mu,
            eta=eta,
            held_eta=eta,
        )

    def advanced(self, rows: Rows, steps: int = 10) -> SearchState:
        """Refit the noise, take steps on the kernels, and refit both surfaces."""
        noise, mode, shift = self.noise.refitted(self.residual, self.eta, rows.w)
        eta = self.eta + shift
        precision, score, _ = noise.pulls(self.residual - mode * np.exp(self.eta), eta)
        variance = np.exp(2 * eta)
        precision *= variance / (variance + np.median(variance) / _CAP)
        mean = Rows(
            x=rows.x, y=rows.y, w=rows.w * precision / np.average(precision, weights=rows.w)
        )
        spread = Rows(x=rows.x, y=(eta + score / noise.spread_information)[:, None], w=rows.w)
        d = self.kernels.matrix.shape[1]
        tasks = Evidence.of(mean, d), Evidence.of(spread, d, detail=_SPREAD_DETAIL)
        kernels = improve(self.kernels, tasks, steps) if steps else self.kernels
        surfaces = tuple(kernels.surfaces(tasks))
        # A fit to residuals that are all but zero must not look exact.
        floors = noise.resolution**2, 0.1
        each = zip(tasks, surfaces, floors, strict=True)
        model = LocationScale(
            surfaces=surfaces,
            variances=tuple(max(t.variance(s), f) for t, s, f in each),
            noise=noise,
        )
        mu, eta = model.values(rows.x)
        # A row with weight 2 is two rows, and only one of them is left out.
        leverages = model.leverages(rows.x, [mean.w, spread.w]) / np.maximum(rows.w, 1)
        by_mean, by_spread = 1 / (1 - np.clip(leverages, 0, _MOST_LEVERAGE))
        held_eta = eta - (by_spread - 1) * (spread.y[:, 0] - eta)
        return SearchState(
            kernels=kernels,
            noise=noise,
            residual=(rows.y[:, 0] - mu) * by_mean,
            eta=eta,
            held_eta=held_eta,
            tasks=tasks,
            model=model,
        )

    def settled(self, rows: Rows, rounds: int) -> SearchState:
        """Advance until two rounds running change the span by little."""
        fit = self
        for _ in range(rounds):
            before, fit = fit, fit.advanced(rows)
            if max(before.kernels.change, fit.kernels.change) < _SETTLED:
                break
        return fit

    def loss(self, rows: Rows) -> float:
        """Minus the leave-one-out log-likelihood."""
        noise, mode, shift = self.noise.refitted(self.residual, self.held_eta, rows.w)
        residual = self.residual - mode * np.exp(self.held_eta)
        return float(rows.w @ noise.loss(residual, self.held_eta + shift))
