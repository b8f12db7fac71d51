"""Fits one fold's training rows with every method and dimension that is to be scored."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from sdrx.inference.dimension import solve_choosing
from sdrx.numerics import Array
from sdrx.numerics.stages import Affine, Chain, joined
from sdrx.pipeline.assemble import on_features, predictor_of
from sdrx.pipeline.settings import Settings
from sdrx.pipeline.solve import Solution, max_components, solve
from sdrx.pipeline.space import Space
from sdrx.plugin import Method

#: An entry of `n_components`.
Count = int | str | None
#: A method's position among the methods, and an entry of `n_components`.
Key = tuple[int, Count]
#: Prepares the training rows for some methods.
Spaces = Callable[[Sequence[Method], Settings], list[Space]]


@dataclass(frozen=True)
class Predictors:
    """Some fits that share a projection. Each predicts `chain((x[features] - mean) @ weights)`."""

    features: Array
    mean: Array
    weights: Array
    chains: dict[Key, Chain]


def fit_fold(
    spaces: Spaces,
    methods: Mapping[int, Method],
    counts: Sequence[Count],
    settings: Settings,
    complete: Array,
) -> list[Predictors]:
    """What `sdrx.fit` would predict with, for each count that a method can give.

    `complete` marks the features that the held-out rows have too.
    """
    numbers = sorted((count for count in counts if isinstance(count, int)), reverse=True)
    found: list[tuple[Solution, dict[Key, int]]] = []
    for first in numbers[:1] + [count for count in counts if not isinstance(count, int)]:
        own = replace(settings, n_components=first)
        prepared = spaces(list(methods.values()), own)
        for (i, method), space in zip(methods.items(), prepared, strict=True):
            if isinstance(first, int):
                for solution, served in _sweep(spaces, space, method, own, numbers):
                    found.append((solution, {(i, count): count for count in served}))
            else:
                solution = solve_choosing(space, method, own)
                found.append((solution, {(i, first): solution.scores.p}))
    parts = on_features([solution for solution, _ in found])
    return [
        _predictors(solution, served, weights, slopes, settings, complete)
        for (solution, served), (weights, slopes, _) in zip(found, parts, strict=True)
    ]


def _sweep(
    spaces: Spaces, space: Space, method: Method, settings: Settings, descending: list[int]
) -> Iterator[tuple[Solution, list[int]]]:
    """Solutions, each with the counts that its leading components serve."""
    limit = max_components(space, method)
    todo = [count for count in descending if count <= limit]
    while todo:
        if _widened(space, method, settings) and todo[0] != settings.components:
            settings = replace(settings, n_components=todo[0])
            (space,) = spaces([method], settings)
        solution = solve(space, method, replace(settings, n_components=todo[0]))
        nested = method.traits.nested and not solution.embedding and solution.predictor is None
        served = todo if nested and not _widened(space, method, settings) else todo[:1]
        yield solution, served
        todo = todo[len(served) :]


def _widened(space: Space, method: Method, settings: Settings) -> bool:
    """Whether the default regularisation may have kept more of x to allow so many components."""
    problem, policy = space.problem, settings.policy(method)
    default = policy.max_rank is None and policy.ridge is None and not policy.shrink
    return (
        default
        and problem.p <= policy.at_least
        and policy.regularizes(problem.n, problem.n_features)
    )


def _predictors(
    solution: Solution,
    served: dict[Key, int],
    weights: Array,
    slopes: Array,
    settings: Settings,
    complete: Array,
) -> Predictors:
    if settings.link is None and not solution.method.traits.predicts:
        settings = replace(settings, link="smooth")
    scores = solution.scores
    chains: dict[Key, Chain] = {}
    if settings.link == "smooth" and len(served) > 1:
        # Scores that fit in memory are then worked out once for all the counts.
        scores = scores.embedded(())
    for key, count in served.items():
        leading = np.eye(scores.p, count)
        own = scores if count == scores.p else scores.projected(leading)
        predictor, link = predictor_of(replace(solution, scores=own), settings)
        assert predictor is not None
        first, *rest = predictor.chain
        if link == "linear" and slopes.size and not rest and isinstance(first, Affine):
            # The method's own coefficients hold, however few components are kept.
            weights, chains[key] = slopes, (Affine(np.eye(slopes.shape[1]), first.bias),)
        else:
            chains[key] = (*solution.embedding, *joined((Affine(leading),), predictor.chain))
    space = solution.space
    used = complete[space.kept]
    return Predictors(space.kept[used], space.mean[used], weights[used], chains)
