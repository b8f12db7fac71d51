"""What a summary says of the choice that `auto` made, and of how the other candidates did."""

from __future__ import annotations

from typing import Any

import numpy as np
import xarray as xr

from sdrx.plugin import Array, Problem
from sdrx_plugins.forward.auto_candidates import Candidate
from sdrx_plugins.forward.auto_race import Race


def report(
    problem: Problem,
    choice: Candidate,
    features: Array | None,
    race: Race[Candidate] | None,
    final: Race[Candidate] | None,
) -> tuple[list[str], dict[str, Any]]:
    """The notes and the details. A `final` is a second race, of a few rivals on more rows."""
    chosen = f"auto chose '{choice}'"
    if features is not None:
        count, total = (len(set(problem.features.variables[at])) for at in (features, slice(None)))
        chosen += f", on {count} of {total} features"
    if race is None:
        return [f"{chosen}, with no comparison."], {"chosen": str(choice)}
    last, words = final or race, "log loss" if problem.response.n_classes else "R^2"
    scores, ranked = _scores(problem, race)
    notes = [
        f"{chosen}: the simplest candidate that did about as well as any, on "
        f"{len(last.weight)} held-out samples.",
        f"Held-out {words}: {ranked}.",
    ]
    if final:
        notes.append(f"Then, on more samples: {_scores(problem, final)[1]}.")
    if last.loss(choice) >= last.no_skill:
        notes.append("It did no better than ignoring x, so its components may be noise.")
    return notes, {"chosen": str(choice), "held_out_score": scores}


def _scores(problem: Problem, race: Race[Candidate]) -> tuple[xr.DataArray, str]:
    """Each rival's R^2 or log loss, and a list of them with the best first."""
    # Rivals that left early saw fewer rows, so each is placed by its gap to the choice on those.
    choice, names = race.choice, [str(rival) for rival in race.losses]
    loss = np.array([race.loss(choice) + race.excess(rival, choice)[0] for rival in race.losses])
    score = loss if problem.response.n_classes else 1 - loss / (race.no_skill + race.negligible)
    ranked = [f"{names[at]} {score[at]:.3f}" for at in np.argsort(loss, kind="stable")]
    return xr.DataArray(score, {"candidate": names}), ", ".join(ranked)
