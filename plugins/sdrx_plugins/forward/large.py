"""How an iterative method fits more rows than it can search: on a few, and then finished on all."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from sdrx.plugin import Array, Finished, Guess, Problem, Refined, Rows
from sdrx_plugins.forward.start import screen

#: The most rows that a search takes, and the most values of x unless that leaves a quarter of them.
SEARCH_ROWS, _SEARCH_VALUES = 2**15, 2**23
# The first search has so many rows, in so many dimensions that moments choose.
_FEW_ROWS, _FEW_DIMENSIONS = 2000, 16
# It is enough if its rows fix every direction to within this angle, and it came as near.
_CLEAR = 0.25
# From near a sharp minimum, the steps on the sample are at most so many.
_FEW_STEPS = 8

#: Searches up to so many rows of a problem.
Search = Callable[[Problem, int], Guess]


def search_rows(problem: Problem) -> int:
    """The most rows that are searched. Data with more is large."""
    return int(np.clip(_SEARCH_VALUES // problem.p, SEARCH_ROWS // 4, SEARCH_ROWS))


def fit_large(problem: Problem, search: Search, responses: Callable[[Array], Array]) -> Finished:
    """Search a few rows, or if those leave a direction in doubt, all that can be; then finish.

    The few are searched where the sample's moments move with the `responses`.
    """
    block, most, d = Refined.rows_of(problem), search_rows(problem), problem.n_components
    width = min(problem.p, max(_FEW_DIMENSIONS, 4 * d))
    rows = Rows(x=block.x, y=block.y, w=block.w)[:most]
    worth = float(rows.w.sum() * rows.count_scale) / len(rows.w)
    quick = None
    if (few := int(_FEW_ROWS / worth)) < most / 2:
        if width < problem.p:
            space = screen(replace(rows, y=responses(rows.y).clip(-3, 3)))[:, :width]
            guess = search(problem.projected(space).with_components(d), few)
            guess = replace(guess, basis=space @ guess.basis)
        else:
            guess = search(problem, few)
        quick = Refined.of(problem, guess)
        clear = quick.error_with(few) * np.sqrt(width / problem.p) < _CLEAR
        # Steps that had far to go, or that crept, may have ended in any local minimum.
        if clear and quick.turn < _CLEAR and quick.steps <= _FEW_STEPS:
            return quick.finished()
    thorough = Refined.of(problem, search(problem, most), searched=most)
    # The steps sometimes find a weak direction that the search of more rows misses.
    if quick is not None and thorough.error_with(most) > max(_CLEAR, quick.error_with(most)):
        return quick.finished()
    return thorough.finished()
