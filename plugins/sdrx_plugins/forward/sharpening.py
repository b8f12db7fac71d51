"""Finishes a method that ranks all directions by one matrix, whose own error stops falling.

Such a fit serves every number of components, so the data must say how many directions to finish.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from sdrx.plugin import Array, Estimate, Guess, Problem, Refined, complement, distance
from sdrx_plugins.forward.mave import MAVE
from sdrx_plugins.forward.targets import working_responses

# A link in more dimensions than this is no more exact than the methods themselves.
_MOST_DIRECTIONS = 4
# A clear direction explains so many times what its parameters would by chance. It also explains
# this share of what is left, since the finer link of a spare one may gain a little.
_CLEAR, _LEAST_SHARE = 3, 0.03
# A guess was far off if the sample turned it by more than this.
_FAR = 0.2

#: From the span so far, to bases with one more direction that are worth a try.
Starts = Callable[[Array], Iterator[Array]]


def sharpened(problem: Problem, found: Estimate, *, may_stray: bool = False) -> Estimate:
    """With its clear directions turned to explain y's distribution best, in one or two passes.

    `found` has a whole orthonormal basis, whose order holds for the other directions. If it
    `may_stray` far from the subspace, local fits get a try wherever its next direction fails.
    """

    def starts(span: Array) -> Iterator[Array]:
        yield np.hstack([span, _ranked(complement(span), found.basis)[:, :1]])
        if may_stray:
            yield MAVE(subspace="central").on_sample(problem.with_components(span.shape[1] + 1))

    refined = _clear_directions(problem, starts)
    if refined is None:
        return found
    span = refined.finished().basis
    basis = np.hstack([span, _ranked(complement(span), found.basis)])
    note = f"Directions finished by a regression on every row: {span.shape[1]}."
    return replace(found, basis=basis, notes=[*found.notes, note])


def reshaped(refined: Refined) -> Refined:
    """Refined again if the guess was far off, since the link's shape was chosen along that."""
    guess, basis = refined.guess, refined.last.model.basis
    if distance(guess.basis, basis) <= _FAR:
        return refined
    return Refined.of(refined.problem, replace(guess, basis=basis))


def _clear_directions(problem: Problem, starts: Starts) -> Refined | None:
    """Add a direction while it explains more of the sample than chance would."""
    rows, responses = Refined.rows_of(problem), working_responses(problem, "central", tails=True)
    left = float(np.atleast_2d(np.cov(responses(rows.y).T, aweights=rows.w, bias=True)).trace())
    clear, span = None, np.empty((problem.p, 0))
    for _ in range(min(problem.p - 1, _MOST_DIRECTIONS)):
        for basis in starts(span):
            refined = Refined.of(problem, Guess(basis=basis, responses=responses))
            (link,) = refined.last.model.links
            chance = (len(link.surface.centres) + problem.p) / refined.last.n
            if link.residual < left * (1 - max(_CLEAR * chance, _LEAST_SHARE)):
                break
        else:
            break
        clear = reshaped(refined)
        span, left = clear.last.model.basis, clear.last.model.links[0].residual
    return clear


def _ranked(span: Array, ranking: Array) -> Array:
    """An orthonormal basis of a span, in the order of a basis of the whole space."""
    along = ranking.T @ span
    lateness = -1 / np.arange(1, len(along) + 1)
    return np.asarray(span @ np.linalg.eigh(along.T * lateness @ along)[1])
