"""Location-scale reduction."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from sdrx.plugin import (
    Activation,
    Affine,
    Array,
    Chain,
    Estimate,
    Guess,
    InputError,
    Method,
    Need,
    Predictor,
    Problem,
    Response,
    Rows,
    Sampled,
    Surface,
    Traits,
    iterations,
    without_wild_rows,
)
from sdrx_plugins.forward.large import fit_large, search_rows
from sdrx_plugins.kernel.landmarks import Stream, of_y
from sdrx_plugins.kernel.lsr_model import LocationScale
from sdrx_plugins.kernel.lsr_noise import Noise, quantile_table, weighted_quantiles
from sdrx_plugins.kernel.lsr_search import SearchState
from sdrx_plugins.kernel.search import by_share
from sdrx_plugins.kernel.starts import local_start, moment_needs, moment_starts, trial_size

_INSTEAD = 'For classes or two values, use "kdr", or "sir" for a quick linear answer.'


@dataclass(frozen=True, kw_only=True)
class LSR(Method):
    """Location-scale reduction: sees the mean and the spread of y, and discounts outliers.

    The model is y = mu(B'x) + exp(eta(B'x)) e, with Gaussian processes mu and eta and Student's t
    for e, skewed if the data show it. It predicts, with intervals. This is sdrx's own construction.

    mu and eta share the span of B, but each has its own bandwidths, so a direction may move only
    one of them. Far from the training data, mu keeps only its linear trend.
    """

    name = "lsr"
    traits = Traits(predicts=True, instead=_INSTEAD)

    def needs(self, response: Response) -> Sequence[Need[Any]]:
        return [*moment_needs(response), Sampled()]

    @without_wild_rows
    def fit(self, problem: Problem) -> Estimate:
        centre, scale = _centre_and_scale(problem)
        standard_y = functools.partial(_standard, centre, scale)
        large = problem.n_rows > search_rows(problem)
        found = (_on_large if large else _on_small)(problem, standard_y)
        model, rows, residual, eta = found.model, found.rows, found.residual, found.eta
        basis = found.basis
        mean, gap = _mean_surface(model, rows, residual * np.exp(-eta))
        spread = _chain(model.surfaces[1], basis, 1.0, np.log(scale))
        standard = (residual - gap) * np.exp(-eta)
        predictor = Predictor(
            _chain(mean, basis, scale, centre),
            (*spread, Activation("exp")),
            quantile_table(standard, rows.w, model.noise.freedom),
        )
        details = {
            "share": ("component", found.share),
            "degrees_of_freedom": model.noise.freedom,
            "skew": model.noise.skew,
        }
        return Estimate(
            basis=basis, predictor=predictor, details=details, converged=found.converged
        )


@dataclass(frozen=True, kw_only=True)
class _Solution:
    """A model, and y less mu and eta at some rows, as if they had not been fitted."""

    model: LocationScale
    basis: Array
    share: Array
    converged: bool
    rows: Rows
    residual: Array
    eta: Array


def _on_small(problem: Problem, standard_y: Callable[[Array], Array]) -> _Solution:
    rows = Stream.of(problem, of_y(standard_y)).prepare(problem.sample(problem.n_rows))
    fit = _search(problem, rows)
    assert fit.model is not None
    location = fit.model.surfaces[0].with_trend(fit.tasks[0].rows, fit.tasks[0].size)
    model = replace(fit.model, surfaces=(location, fit.model.surfaces[1]))
    basis, share = by_share(fit.tasks, model.surfaces)
    return _Solution(
        model=model,
        basis=basis,
        share=share,
        converged=fit.kernels.change < 1,
        rows=rows,
        residual=fit.residual,
        eta=fit.held_eta,
    )


def _on_large(problem: Problem, standard_y: Callable[[Array], Array]) -> _Solution:
    prepare = Stream.of(problem, of_y(standard_y)).prepare

    def search(within: Problem, size: int) -> Guess:
        rows = prepare(within.sample(size))
        model = _search(within, rows).model
        assert model is not None
        mu, eta = model.values(rows.x)
        information = model.noise.mean_information(rows.y[:, 0] - mu, eta, rows.w)
        return Guess(
            basis=model.basis,
            responses=standard_y,
            working=functools.partial(model.noise.working, information),
            values=lambda scores: [own[None] for own in model.values(scores @ model.basis.T)],
            extra=model,
        )

    found = fit_large(problem, search, standard_y)
    model = replace(found.guess.extra, surfaces=found.surfaces)
    rows = prepare(problem.sample(search_rows(problem)))
    mu, eta = model.values(rows.x)
    return _Solution(
        model=model,
        basis=found.basis,
        share=found.share,
        converged=found.converged,
        rows=rows,
        residual=rows.y[:, 0] - mu,
        eta=eta,
    )


def _centre_and_scale(problem: Problem) -> tuple[float, float]:
    """The median of y, and its mean deviation with the tails drawn in. Two values are refused."""
    quantiles = problem.response.quantiles()
    # The quantiles may miss rare values, but only with two is the variance as large as the mean
    # and the range allow.
    standard = problem.standard_y()(quantiles[[0, -1], None])
    if len(np.unique(quantiles)) <= 2 and -standard.prod() < 1 + 1e-4:
        raise InputError(f"lsr models a spread, but y has only two values. {_INSTEAD}")
    centre = float(np.median(quantiles))
    deviations = np.abs(quantiles - centre)
    scale = np.minimum(deviations, np.quantile(deviations, 0.95)).mean()
    return centre, float(scale or deviations.mean())


def _standard(centre: float, scale: float, y: Array) -> Array:
    return (y - centre) / scale


def _search(problem: Problem, rows: Rows) -> SearchState:
    """The best fit from several starts. They compete on some of the rows first."""
    few, noise = rows[: trial_size(problem)], Noise.of(rows.y[:, 0], rows.w)
    moments = moment_starts(problem)
    mean, central = (local_start(problem, kind, len(rows.x)) for kind in ("mean", "central"))
    starts = [SearchState.least_squares(mean, few, noise)]
    starts += [SearchState.flat(basis, few, noise) for basis in (central, *moments)]
    tried = [start.settled(few, 2) for start in iterations(starts, "start")]
    fit = min(tried, key=lambda found: found.loss(few)).settled(few, 8)
    if len(few.x) == len(rows.x):
        return fit
    # A signal too weak for those rows may still show in the moments of all of them.
    tried = [
        fit.on(rows).advanced(rows),
        *(SearchState.flat(basis, rows, noise) for basis in moments),
    ]
    return min(tried, key=lambda found: found.loss(rows)).settled(rows, 4)


def _mean_surface(model: LocationScale, rows: Rows, standard: Array) -> tuple[Surface, Array]:
    """The surface for the mean of y, and its excess over mu, which is the mode, at the rows."""
    scores = rows.x @ model.basis
    standard = np.clip(standard, *Rows(x=scores, y=standard[:, None], w=rows.w).tame_range())
    limits = weighted_quantiles(standard, rows.w, np.array([0.005, 0.995]))
    standard = np.clip(standard, *limits)
    mean = np.average(standard, weights=rows.w)
    error = np.average((standard - mean) ** 2, weights=rows.w) / rows.w.sum()
    location, spread = model.surfaces
    if not model.noise.skew and mean**2 <= 4 * error:
        return location, np.zeros(len(rows.x))
    mu, eta = model.values(rows.x)
    target = mu + np.exp(eta) * mean
    # The sum of two surfaces needs the finer of their kernels in every direction.
    vectors, lengths, _ = np.linalg.svd(np.hstack([location.matrix, spread.matrix]), False)
    matrix = (vectors * lengths)[:, : location.matrix.shape[1]]
    fitted = Rows(x=rows.x, y=target[:, None], w=rows.w)
    surface = Surface.fitted(fitted, 2 * len(location.centres), matrix, 1e-4)
    surface = surface.with_trend(fitted, rows.w.sum())
    return surface, surface.values(surface.features(rows.x))[:, 0] - mu


def _chain(surface: Surface, basis: Array, scale: float, offset: float) -> Chain:
    """From the scores on an orthonormal basis to `offset + scale * surface`."""
    last = Affine(surface.coefficients * scale, surface.intercept * scale + offset)
    return Affine(basis.T @ surface.matrix), surface.kernel, last
