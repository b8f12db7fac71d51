"""Fits one fold's training rows with every method and dimension that is to be scored."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TypeAlias

import numpy as np

from sdrx.numerics import Array
from sdrx.numerics.filling import Filler
from sdrx.numerics.stages import Affine, Chain, joined, run, with_given
from sdrx.pipeline.fit import Choose, fit_problem
from sdrx.pipeline.links import with_link
from sdrx.pipeline.options import Options
from sdrx.pipeline.solve import Fit, max_components, on_features
from sdrx.plugin import Method, Problem
from sdrx.tuning.calibration import calibrated

#: An entry of `n_components`.
Count: TypeAlias = int | str | None
#: A method's position among the methods, and an entry of `n_components`.
Key: TypeAlias = tuple[int, Count]
#: `prepare` on the training rows of one fold.
Prepare: TypeAlias = Callable[[Sequence[Method], Options], list[Problem]]


@dataclass(frozen=True, kw_only=True, eq=False)
class Scorer:
    """Some fits that share a projection. Each gives `chain((x[features] - mean) @ weights)`.

    Any side variables join the scores after the `embedding`.
    """

    features: Array
    mean: Array
    weights: Array
    chains: dict[Key, Chain]
    embedding: Chain = ()
    filler: Filler | None = None

    def __call__(self, x: Array, given: Array | None = None) -> dict[Key, Array]:
        x = x if self.filler is None else self.filler(x)
        scores = (x.take(self.features, axis=1) - self.mean) @ self.weights
        scores = with_given(run(self.embedding, scores), given)
        return {key: run(chain, scores) for key, chain in self.chains.items()}


def fit_fold(
    prepare: Prepare,
    methods: Mapping[int, Method],
    counts: Sequence[Count],
    options: Options,
    choose: Choose,
) -> list[Scorer]:
    """What `sdrx.fit` would predict with, for each count that a method can give."""
    numbers = sorted(count for count in counts if isinstance(count, int))
    found: list[tuple[Fit, dict[Key, int]]] = []
    for first in numbers[:1] + [count for count in counts if not isinstance(count, int)]:
        # Every fit here predicts, which bears on what is read and on the default dimension.
        own = replace(options, n_components=first, link=options.link or "smooth")
        for (i, method), problem in zip(
            methods.items(), prepare(list(methods.values()), own), strict=True
        ):
            if isinstance(first, int):
                for fit, served in sweep(
                    prepare, problem, method, replace(own, link=None), numbers
                ):
                    found.append((fit, {(i, count): count for count in served}))
            else:
                linked = replace(own, link=_link(method, options.link))
                fit = fit_problem(problem, method, linked, choose)
                found.append((fit, {(i, first): fit.scores.p}))
    parts = on_features([fit for fit, _ in found], patterns=False)
    return [
        _predicting(fit, served, options.link, weights, slopes)
        for (fit, served), (weights, slopes, _) in zip(found, parts, strict=True)
    ]


def sweep(
    prepare: Prepare, problem: Problem, method: Method, options: Options, ascending: Sequence[int]
) -> Iterator[tuple[Fit, list[int]]]:
    """Fits, each with the counts that its leading components serve, up to the method's limit."""
    todo = list(ascending)
    while todo:
        if todo[0] > problem.p and problem.projection.max_rank and options.max_rank is None:
            # The default regularisation keeps as many dimensions as there are to be components.
            (problem,) = prepare([method], replace(options, n_components=todo[0]))
        limit = max_components(problem, method)
        served = [count for count in todo if count <= limit][: None if method.traits.nested else 1]
        if not served:
            return
        fit = fit_problem(problem, method, replace(options, n_components=served[-1]))
        if len(served) > 1 and (fit.embedding or fit.link == "own"):
            served = served[:1]
            fit = fit_problem(problem, method, replace(options, n_components=served[0]))
        yield fit, served
        todo = todo[len(served) :]


def scorer(fit: Fit, weights: Array, chains: dict[Key, Chain]) -> Scorer:
    """A scorer with these weights on the fit's features. It reads only those that take part."""
    projection, used = fit.problem.projection, fit.problem.projection.varying
    features, mean = projection.kept[used], projection.mean[used]
    filler = fit.problem.labels.x.filler
    return Scorer(features=features, mean=mean, weights=weights[used], chains=chains, filler=filler)


def _link(method: Method, link: str | None) -> str | None:
    return link or (None if method.traits.predicts else "smooth")


def _predicting(
    fit: Fit, served: dict[Key, int], link: str | None, weights: Array, slopes: Array
) -> Scorer:
    link = _link(fit.method, link)
    scores, chains = fit.scores, dict[Key, Chain]()
    if link == "smooth" and len(served) > 1:
        # Scores that fit in memory are then worked out once for all the counts.
        scores = scores.embedded(())
    for key, count in served.items():
        leading, linked = np.eye(scores.p, count), fit
        if link != fit.options.link or count < scores.p:
            options = replace(fit.options, link=link, n_components=count)
            linked = replace(fit, scores=scores, options=options, predictor=None)
            if count < scores.p:
                fewer = scores.projected(leading)
                linked = replace(linked, scores=fewer, weights=fit.weights[:, :count])
            linked = with_link(linked)
        if fit.problem.response.n_classes:
            linked = calibrated(linked)
        assert linked.predictor is not None
        first, *rest = linked.predictor.chain
        if linked.link == "linear" and slopes.size and not rest and isinstance(first, Affine):
            # The method's own coefficients hold, however few components are kept.
            # They go on the side that keeps the scores narrow.
            same = np.eye(min(slopes.shape))
            weights, matrix = (slopes, same) if len(slopes) >= slopes.shape[1] else (same, slopes)
            chains[key] = (Affine(matrix, first.bias),)
        else:
            fewer_scores = (Affine(leading),) if count < scores.p else ()
            chains[key] = joined(fewer_scores, linked.predictor.chain)
    return replace(scorer(fit, weights, chains), embedding=fit.embedding)
