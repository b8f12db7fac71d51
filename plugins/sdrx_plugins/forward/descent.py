"""What OPG, MAVE and CVE share: rounds of local fits to rows in memory."""

from __future__ import annotations

import abc
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np

from sdrx.plugin import (
    Array,
    Block,
    Estimate,
    Guess,
    InputError,
    Method,
    Need,
    Problem,
    Refined,
    Response,
    Responses,
    Rows,
    Sampled,
    Traits,
    check_choice,
    eigen,
    iterations,
    orthonormal,
    secant_gain,
    without_wild_rows,
)
from sdrx_plugins.forward.large import fit_large, search_rows
from sdrx_plugins.forward.local import Fits, Neighborhood, bandwidth_for, local_sums
from sdrx_plugins.forward.start import START_ANCHORS, start
from sdrx_plugins.forward.targets import SUBSPACES, tamed, working_responses

#: The most rounds of local fits.
SAMPLE_ROUNDS = 12
# They end when one moves the basis by so few standard errors.
_SETTLED = 0.2
# The most sums for one anchor, and for all of them unless that leaves fewer than 50 anchors.
_ANCHOR_SUMS, _ALL_SUMS = 2**18, 2**22


@dataclass(frozen=True, kw_only=True)
class Scope:
    """The rows that the local fits use, and how closely they look at them."""

    sample: Rows
    #: The sum of the weights, which is the effective sample size.
    n: float
    #: The fewest anchors that are wanted, and the most that are allowed.
    anchors: tuple[int, int]
    #: Directions in x as weights on the standardised features, if x was whitened.
    whitening: Array | None = None
    #: The bandwidth's ratio to the usual one.
    narrowing: float = 1.0

    def plan(self, d: int) -> tuple[Rows, float]:
        """The anchors, and the bandwidth. Every row should be near an anchor, and the reverse."""
        bandwidth = 1.1 * self.narrowing * self.n ** (-1 / (d + 4))
        bandwidth = max(bandwidth, bandwidth_for(2 * (d + 1), self.n, d))
        count = int(min(max(3 / bandwidth**d, self.anchors[0]), self.anchors[1]))
        return self.sample.subset(count), max(bandwidth, (3 / count) ** (1 / d))


@dataclass(frozen=True, kw_only=True)
class Round:
    """Where a round of local fits leads."""

    basis: Array
    #: The mean outer product of the slopes along the basis, (d, d).
    outer: Array
    loss: float
    #: The scale of the errors; see `Fits.noise`.
    noise: float
    #: If the slopes were found along every direction, the eigenvalues of their outer product.
    spectrum: Array | None = None
    #: How far the round moved the basis: in rough standard errors, and in radians. Each direction
    #: counts by its squared slope, so one along which y is flat may wander freely.
    movement: float = 0.0
    angle: float = 0.0
    #: How many rounds it took to get here.
    number: int = 1

    @property
    def converged(self) -> bool:
        """Whether the round changed nothing that the data determines and that matters."""
        return self.movement < 3 or self.angle < 0.01


Step = Callable[[Scope, Neighborhood], Round]


def descend(step: Step, scope: Scope, basis: Array, rounds: int) -> Round:
    """Repeat a step until it moves the basis by much less than a standard error."""
    (p, d), gain, before = basis.shape, 1.0, None
    anchors, bandwidth = scope.plan(d)
    for number in iterations(range(1, rounds + 1), "round"):
        found = step(scope, Neighborhood.around(anchors, basis, bandwidth, scope.n))
        move = found.basis - basis
        change = max(float(np.vdot(move @ found.outer, move)), 0.0)
        movement = (scope.n * change / found.noise / max(d * (p - d), 1)) ** 0.5
        angle = (change / (float(found.outer.trace()) + 1e-300)) ** 0.5
        found = replace(found, movement=movement, angle=angle, number=number)
        if movement <= _SETTLED:
            break
        if before is not None:
            gain = secant_gain(gain, float(np.vdot(move, before) / np.vdot(before, before)))
        basis, before = orthonormal(basis + gain * move), move
    return found


def narrowed(scope: Scope, basis: Array) -> Scope:
    """The scope with up to half the bandwidth, if that predicts left-out rows clearly better."""
    rows = Rows(x=scope.sample.x @ basis, y=scope.sample.y, w=scope.sample.w)
    held, d = rows[:400], basis.shape[1]
    share, bandwidth = held.w / held.w.sum(), scope.plan(d)[1]
    errors = None
    for _ in range(2):
        trial = replace(scope, narrowing=0.7 * scope.narrowing)
        if (narrower := trial.plan(d)[1]) >= bandwidth:
            break
        errors = _left_out(rows, held, bandwidth) if errors is None else errors
        gain = errors - _left_out(rows, held, narrower)
        noise = np.linalg.norm(share * (gain - share @ gain))
        if share @ gain <= max(2 * noise, 0.05 * share @ errors):
            break
        scope, bandwidth, errors = trial, narrower, errors - gain
    return scope


def _left_out(rows: Rows, held: Rows, bandwidth: float) -> Array:
    """The size of each held row's residual, from a local linear fit to the other rows."""
    identity = np.eye(rows.x.shape[1])
    window = Neighborhood.around(held, identity, bandwidth)
    sums = local_sums(window, None, rows)
    own = np.column_stack([np.ones(len(held.w)), held.x, held.y])
    # A trace of the row stays, in case it has no neighbours.
    weight = np.minimum(held.w, sums.products[:, 0, 0]) * 0.999
    products = (own * weight[:, None])[:, :, None] * own[:, None, : 1 + len(identity)]
    fits = Fits.solve(window, sums._replace(products=sums.products - products), identity / 10)
    residual = held.y - fits.level - np.einsum("jr,jrq->jq", held.x - fits.centre, fits.slopes)
    return np.asarray(np.linalg.norm(residual, axis=1))


@dataclass(frozen=True, kw_only=True)
class LocalMethod(Method):
    """A method that improves a basis by smoothing y along it."""

    # The fewest anchors, if there are that many rows.
    anchors: ClassVar[int] = 400

    subspace: str = "mean"

    def __post_init__(self) -> None:
        check_choice("subspace", self.subspace, SUBSPACES)

    @property
    def traits(self) -> Traits:
        return Traits(classes=True, several=True, mean_only=self.subspace == "mean")

    def needs(self, response: Response) -> Sequence[Need[Any]]:
        return [Responses(), Sampled()]

    @abc.abstractmethod
    def step(self, scope: Scope, window: Neighborhood) -> Round:
        """One round. Its basis is the nearest to the old one of those with the same span."""

    def regressors(self, problem: Problem) -> int:
        """How many slopes a local fit has for each response."""
        return problem.n_components

    def settle(self, scope: Scope, basis: Array) -> tuple[Scope, Round]:
        """Converge on the sample from a start, and choose the bandwidth on the way."""
        first = descend(self.step, scope, basis, 2)
        chosen = narrowed(scope, first.basis)
        if chosen is scope and first.movement <= _SETTLED:
            return scope, first
        last = descend(self.step, chosen, first.basis, SAMPLE_ROUNDS - 2)
        return chosen, replace(last, number=first.number + last.number)

    def on_sample(self, problem: Problem, rows: int = 4096) -> Array:
        """An orthonormal basis from a sample of up to `rows` rows, for other methods' starts."""
        scope = self.scope(problem, rows)
        return _ordered(self.settle(scope, start(scope.sample, problem.n_components))[1])[1]

    def spectrum(self, problem: Problem, basis: Array) -> Array | None:
        """The eigenvalues that go with a basis for large data, if the method has any."""
        return None

    @without_wild_rows
    def fit(self, problem: Problem) -> Estimate:
        if problem.n_rows > search_rows(problem):
            return self._fit_large(problem)
        scope = self.scope(problem, problem.n_rows)
        scope, last = self.settle(scope, start(scope.sample, problem.n_components))
        values, basis = _ordered(last)
        anchors, bandwidth = scope.plan(problem.n_components)
        details = {
            "share": ("component", values / max(values.sum(), 1e-300)),
            "loss": last.loss,
            "bandwidth": Neighborhood.around(anchors, basis, bandwidth).bandwidth,
            "sample_rounds": last.number,
            "full_rounds": 0,
            "last_step": last.movement,
        }
        return Estimate(
            basis=basis, eigenvalues=last.spectrum, details=details, converged=last.converged
        )

    def _fit_large(self, problem: Problem) -> Estimate:
        responses = self._responses(problem, Refined.rows_of(problem)[: search_rows(problem)])

        def search(within: Problem, rows: int) -> Guess:
            return Guess(basis=self.on_sample(within, rows), responses=responses)

        found = fit_large(problem, search, responses)
        details = {
            "share": ("component", found.share),
            "loss": found.loss,
            "bandwidth": 1 / float(np.linalg.norm(found.surfaces[0].matrix, 2)),
            "sample_rounds": found.steps,
            "full_rounds": found.passes,
            "last_step": found.remaining,
        }
        return Estimate(
            basis=found.basis,
            eigenvalues=self.spectrum(problem, found.basis),
            details=details,
            converged=found.converged,
        )

    def _responses(self, problem: Problem, block: Block) -> Callable[[Array], Array]:
        responses = working_responses(problem, self.subspace, tails=True)
        if self.subspace == "mean" and not problem.response.n_classes:
            return tamed(responses, block)
        return responses

    def scope(self, problem: Problem, rows: int) -> Scope:
        """That of a sample of up to so many rows."""
        block = problem.sample(rows)
        # Copies of a row tell no more about the link than one does, so they must not narrow the
        # kernel. As weights, they do not.
        sample = Rows(x=block.x, y=self._responses(problem, block)(block.y), w=block.w).merged()
        if len(sample.w) <= START_ANCHORS:
            # Every row is an anchor, so their order touches only rounding. This fixes that too.
            sample = sample[np.argsort((sample.x**2).sum(axis=1))]
        sample = replace(sample, w=sample.w * sample.count_scale)
        r, q = self.regressors(problem), sample.y.shape[1]
        if (sums := (1 + r + q) * (1 + problem.p)) > _ANCHOR_SUMS:
            raise InputError(
                f"{self.name} cannot keep local fits of {q} working responses with {r} slopes in "
                f"{problem.p} dimensions. Lower max_rank or n_components, or use fewer responses."
                + (" mave needs far fewer slopes." if r > problem.n_components else "")
            )
        most = min(max(_ALL_SUMS // sums, 50), 1600)
        return Scope(
            sample=sample,
            n=float(sample.w.sum()),
            anchors=(self.anchors, most),
            whitening=problem.projection.rotation,
        )


def _ordered(found: Round) -> tuple[Array, Array]:
    """The mean squared slope along each direction, steepest first, and those directions."""
    values, turn = eigen(found.outer)
    return np.abs(values), found.basis @ turn
