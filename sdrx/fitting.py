"""The functions that fit, gather statistics and load."""

from __future__ import annotations

import functools
import os
from collections.abc import Hashable, Mapping, Sequence
from typing import Any, Literal

from sdrx.data import storage
from sdrx.errors import InputError
from sdrx.inference.dimension import solve_choosing
from sdrx.model import Model, saving
from sdrx.pipeline.assemble import assemble
from sdrx.pipeline.request import MethodLike, Request, check_moment_method
from sdrx.pipeline.space import first_needs
from sdrx.pipeline.statistics import Statistics
from sdrx.pipeline.tall import new_survey, survey_data


def fit(
    x: Any,
    y: Any = None,
    *,
    method: MethodLike,
    dim: Hashable | Sequence[Hashable] = None,
    n_components: int | Literal["auto"] | None = None,
    sample_weight: Any = None,
    feature_weight: Any = None,
    standardize: bool | None = None,
    missing: Literal["raise", "drop_samples", "drop_features"] = "raise",
    max_rank: int | None = None,
    ridge: float | None = None,
    link: Literal["linear", "smooth"] | None = None,
    seed: int = 0,
    progress: bool | None = None,
    **options: Any,
) -> Model:
    """Find the few combinations of x that hold what it says about y.

    Parameters
    ----------
    x
        The predictors: a DataArray, a Dataset, a pandas table, or a NumPy or Dask array. Statistics
        from `moments` may take the place of both x and y.
    y
        The response, paired with x by label, or the name of a variable of x. Strings, booleans and
        categoricals are classes. Samples where it is NaN are dropped.
    method
        A name from `methods()`, or a configured `method(...)`.
    dim
        The sample dimension or dimensions. It may be left out for a table, and when x and y share
        exactly one dimension. Every other dimension of x holds features.
    n_components
        An integer, or "auto" to choose it from the data. The default is "auto" for methods that
        cross-validate in the same pass, and otherwise 2, or fewer if the method identifies fewer.
    sample_weight
        Paired by label. A weight of 2 gives the estimate of a repeated row. Weights that are not
        whole numbers count by their effective sample size.
    feature_weight
        A weight on each feature's variance, such as cell area, applied after standardising.
    standardize
        Whether to give each feature unit variance first. The default is the method's.
    missing
        What to do about NaN in x other than features or samples that are wholly missing.
    max_rank
        Work on at most this many principal components.
    ridge
        Whiten with the covariance plus this multiple of the features' mean variance. If neither
        this nor `max_rank` is given, methods that whiten are regularised when n < 5p.
    link
        Also fit y on the scores, so that `predict` works.
    seed
        For methods that draw random numbers.
    progress
        Whether to show progress bars. By default they show for long, interactive work.
    **options
        The method's own options.

    Examples
    --------
    >>> import numpy as np, sdrx
    >>> x = np.random.default_rng(0).standard_normal((500, 4))
    >>> model = sdrx.fit(x, np.exp(x[:, 0]), method="sir", n_components=1)
    >>> sdrx.subspace_distance(model, np.eye(4, 1)) < 0.05
    True
    """
    options |= {
        "dim": dim,
        "n_components": n_components,
        "sample_weight": sample_weight,
        "feature_weight": feature_weight,
        "standardize": standardize,
        "missing": missing,
        "max_rank": max_rank,
        "ridge": ridge,
        "link": link,
        "seed": seed,
        "progress": progress,
    }
    (model,) = fit_many(x, y, methods=[method], **options).values()
    return model


def fit_many(
    x: Any,
    y: Any = None,
    *,
    methods: Sequence[MethodLike] | Mapping[str, MethodLike],
    **options: Any,
) -> dict[str, Model]:
    """Fit several methods. Those that need only moments share the reads of one.

    `methods` is a list, or a mapping from your own labels. The options are those of `fit`, and a
    method's option goes to each method that has it. The models come back by label.
    """
    request = Request.of(x, y, methods, options)
    with request.running(", ".join(map(str, request.methods))):
        pairs = zip(request.spaces(), request.methods.values(), strict=True)
        solutions = [solve_choosing(space, method, request.settings) for space, method in pairs]
        return dict(zip(request.methods, assemble(solutions, request.settings), strict=True))


def moments(
    x: Any,
    y: Any = None,
    *,
    methods: Sequence[MethodLike] | Mapping[str, MethodLike],
    like: Statistics | None = None,
    **options: Any,
) -> Statistics:
    """Gather, in one pass, all that some moment methods need from the data.

    The statistics add with `+`, save, and take the place of x and y in `fit`. To add those of
    several sites or days, pass the first as `like` for the others, which then reuse its slice
    edges, classes and layout. Add successive periods in their order, which keeps the folds of
    a cross-validating method contiguous.

    The options are those of `fit` that concern reading: `dim`,
    `sample_weight`, `feature_weight`, `missing` and `progress`, and the methods' own.
    """
    if later := {"standardize", "max_rank", "ridge", "link", "n_components"} & set(options):
        raise InputError(f"{min(later)} applies when fitting. Pass it to fit, not to moments.")
    if like is not None and not isinstance(like, Statistics):
        raise InputError(f"like must be statistics from sdrx.moments, not {type(like).__name__}.")
    request = Request.of(x, y, methods, options, like, declared=True)
    data, settings, chosen = request.data, request.settings, list(request.methods.values())
    for method in chosen:
        check_moment_method(method)
        settings.check(method, data.target)
    learned = None
    if like is not None:
        if difference := like.mismatch(data.layout, data.target):
            raise InputError(f"The data does not match the statistics in like=: {difference}.")
        learned = like.surveyed.survey.response.learned
    needs = functools.partial(first_needs, methods=chosen, settings=settings)
    with request.running("moments"):
        start = new_survey(data, data.table, learned)
        surveyed = survey_data(data, start, needs, settings.missing, learned)
    survey = surveyed.survey
    return Statistics.of(surveyed, survey.passes[0], survey.response.learned, data.samples.period())


def load(path: str | os.PathLike[str]) -> Any:
    """A saved `Model` or `Statistics`. Loading never unpickles, and needs no plugin."""
    tree = storage.read(path)
    try:
        if tree["kind"] == "statistics":
            return Statistics.from_tree(tree)
        return Model(**saving.model_fields(tree))
    except (KeyError, TypeError) as error:
        raise InputError(f"{path} is truncated or damaged: {error!r}") from error
