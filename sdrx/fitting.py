"""The functions that fit, gather statistics and load."""

from __future__ import annotations

import functools
import os
from collections.abc import Hashable, Sequence
from dataclasses import replace
from typing import Any, Literal

from sdrx.data import storage
from sdrx.data.blocks import period
from sdrx.data.statistics import Statistics
from sdrx.errors import InputError
from sdrx.groupwise.fit import fit_groups
from sdrx.model import Model, grouped_saving, saving
from sdrx.model.grouped import GroupedModel
from sdrx.pipeline.arguments import MethodLike, Methods, data_of, parse, running
from sdrx.pipeline.assemble import assemble
from sdrx.pipeline.fit import fit_rows
from sdrx.pipeline.leading import for_response
from sdrx.pipeline.tall import first_needs, first_pass
from sdrx.plugin.method import DEFAULT_METHOD
from sdrx.steps import Step, TimeStep
from sdrx.tuning import two_fields
from sdrx.tuning.calibration import calibrated
from sdrx.tuning.dimension import automatic


def fit(
    x: Any,
    y: Any = None,
    *,
    method: MethodLike = DEFAULT_METHOD,
    dim: Hashable | Sequence[Hashable] = None,
    n_components: int | Literal["auto"] | None = None,
    sample_weight: Any = None,
    repeats: Any = None,
    blocks: Any = None,
    given: Any = None,
    by: Any = None,
    align: Literal["year", "month", "day"] | None = None,
    classes: bool = False,
    feature_weight: Any = None,
    response_weight: Any = None,
    standardize: bool | None = None,
    missing: Literal["raise", "drop_samples", "drop_features", "fill"] = "raise",
    max_rank: int | None = None,
    ridge: float | None = None,
    link: Literal["linear", "smooth"] | None = None,
    select: bool | int | None = None,
    steps: Sequence[Step | TimeStep] | None = None,
    y_steps: Sequence[TimeStep] | None = None,
    seed: int = 0,
    progress: bool | None = None,
    **options: Any,
) -> Model | Any:
    """Find the few combinations of x that hold what it says about y.

    Parameters
    ----------
    x
        The predictors: a DataArray or a Dataset; a list or DataTree of fields on their own grids; a
        table of pandas, Polars, Arrow or Dask; or a NumPy or Dask array. Statistics from `moments`
        may take the place of both x and y.
    y
        The response, paired with x by label, or the name of a variable of x. Strings, booleans and
        categoricals are classes. Samples where it is NaN are dropped. Numbers may be a field, with
        any further dimensions or a Dataset, and with a mask.
    method
        A name from `methods()`, or a configured `method(...)`. The default, "auto", chooses a
        model by its error on held-out samples.
    dim
        The sample dimension or dimensions. It may be left out for a table, and when x and y share
        exactly one dimension. Every other dimension of x holds features.
    n_components
        An integer, or "auto" to choose it from the data. The default is "auto" for methods that
        cross-validate in the same pass, and otherwise 2, or fewer if the method identifies fewer.
        A model that predicts keeps one for each response or contrast of the classes.
    sample_weight
        How much each sample counts, paired by label. The scale of the weights never matters.
    repeats
        Whole counts of independent samples that each row stands for, as in a table of frequencies.
    blocks
        Which samples belong together: labels, or the name of a variable or coordinate such as
        "site" or "time.year". False says that they are independent. By default it is found from
        the data.
    given
        Side variables, by name or paired by label, to condition on and not reduce.
    by
        Fit once for each label, and give a `GroupedModel`. It names dimensions of x or y, such as
        `["lat", "lon"]`, or labels along the samples, such as "site" or "time.month".
    align
        Pair dates that fall in the same year, month or day, however each is stamped.
    classes
        Whether the numbers in y are codes of classes.
    feature_weight
        A weight on each feature's variance, such as cell area, applied after standardising.
    response_weight
        The same for several responses, or the cells of a y that is a field.
    standardize
        Whether to give each feature unit variance first. The default is the method's.
    missing
        What to do about NaN in x other than features or samples that are wholly missing: "raise",
        "drop_samples", "drop_features", or "fill", which gives each its expected value given the
        rest of its sample, in new data too.
    max_rank
        Work on at most this many principal components.
    ridge
        Whiten with the covariance plus this multiple of the features' mean variance. If neither
        this nor `max_rank` is given, methods that whiten are regularised when n < 5p.
    link
        Also fit y on the scores, so that `predict` works.
    select
        True keeps the features that matter, and all of them if that predicts better. An integer
        keeps at most so many. A categorical variable counts as one. See `model.selected`.
    steps
        A list from `sdrx.steps`, such as `[Anomalies("month"), Lags([0, 3])]` or `[Splines()]`.
        They are learned on the training rows, kept in the model, and applied to new data.
    y_steps
        `Anomalies` or `Detrend` for y. Predictions come back in the units of y itself.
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
    if y is None and method == DEFAULT_METHOD and not isinstance(x, Statistics):
        raise InputError(
            'The default method needs a response. Pass y, or method="pca" for x alone.'
        )
    options |= {
        "dim": dim,
        "n_components": n_components,
        "sample_weight": sample_weight,
        "repeats": repeats,
        "blocks": blocks,
        "given": given,
        "align": align,
        "classes": classes or None,
        "feature_weight": feature_weight,
        "response_weight": response_weight,
        "standardize": standardize,
        "missing": missing,
        "max_rank": max_rank,
        "ridge": ridge,
        "link": link,
        "select": select,
        "steps": steps,
        "y_steps": y_steps,
        "seed": seed,
        "progress": progress,
    }
    (model,) = fit_many(x, y, methods=[method], by=by, **options).values()
    return model


def fit_many(
    x: Any,
    y: Any = None,
    *,
    methods: Methods,
    by: Any = None,
    **options: Any,
) -> dict[str, Model | Any]:
    """Fit several methods. Those that need only moments share the reads of one.

    Parameters
    ----------
    x, y, by
        As in `fit`.
    methods
        A list of methods, or a mapping from your own labels. The models come back by label.
    **options
        Those of `fit`. A method's option goes to each method that has it.
    """
    if by is not None:
        return fit_groups(fit_many, x, y, methods=methods, by=by, options=options)
    chosen, parsed = parse(methods, options)
    labels, table, statistics = data_of(x, y, options)
    chosen = for_response(chosen, labels, table)
    with running(", ".join(map(str, chosen)), labels, table, parsed):
        own = list(chosen.values())
        if table is not None and two_fields.applies(labels, table, own, parsed):
            found = two_fields.fit_two_fields(labels, table, own, parsed)
        else:
            fits = fit_rows(labels, table, own, parsed, choose=automatic, statistics=statistics)
            found = assemble([calibrated(fit) for fit in fits])
        return dict(zip(chosen, map(Model, found), strict=True))


def moments(
    x: Any,
    y: Any = None,
    *,
    methods: Methods,
    like: Statistics | None = None,
    **options: Any,
) -> Statistics:
    """Gather, in one pass, all that some moment methods need from the data.

    The statistics add with `+`, save, and take the place of x and y in `fit`. Add successive
    periods in their order, which keeps the folds of a cross-validating method contiguous.

    Parameters
    ----------
    x, y
        As in `fit`.
    methods
        The methods that will be fitted from them, as in `fit_many`.
    like
        Statistics that these will be added to, such as those of another site or day. Their slice
        edges, classes and layout are reused.
    **options
        Those of `fit` that concern reading: `dim`, `sample_weight`, `repeats`, `align`, `classes`,
        `feature_weight`, `missing` and `progress`; and the methods' own.
    """
    if options.get("given") is not None:
        raise InputError("Statistics cannot hold side variables. Pass given= to fit, with x and y.")
    if later := {"standardize", "max_rank", "ridge", "link", "n_components"} & set(options):
        raise InputError(f"{min(later)} applies when fitting. Pass it to fit, not to moments.")
    if like is not None and not isinstance(like, Statistics):
        raise InputError(f"like must be statistics from sdrx.moments, not {type(like).__name__}.")
    chosen, parsed = parse(methods, options)
    known = None if like is None else like.labels
    labels, table, _ = data_of(x, y, options, like=known, declared=True)
    if table is None:
        raise InputError("This needs the rows of the data. Pass x and y, not their statistics.")
    for method in chosen.values():
        parsed.check(method, labels, has_rows=False)
    if known is not None and (difference := known.mismatch(labels)):
        raise InputError(f"The data does not match the statistics in like=: {difference}.")
    needs = functools.partial(first_needs, methods=list(chosen.values()), options=parsed)
    with running("moments", labels, table, parsed):
        learned = None if like is None else like.learned
        first = first_pass(labels, table, needs, parsed, learned=learned)
    # They keep nothing that grows with the rows.
    kept = replace(first.labels, samples=None, groupings={})
    return replace(
        first.statistics, labels=kept, learned=first.response.learned, period=period(labels)
    )


def load(path: str | os.PathLike[str]) -> Any:
    """A saved model or `Statistics`. Loading never unpickles, and needs no plugin.

    Parameters
    ----------
    path
        The NetCDF file or Zarr store that `save` wrote.
    """
    tree = storage.read(path)
    try:
        if tree["kind"] == "statistics":
            return Statistics.from_tree(tree)
        if tree["kind"] == grouped_saving.KIND:
            return GroupedModel(*grouped_saving.grouped_from(tree))
        return Model(saving.model_from(tree))
    except (KeyError, TypeError) as error:
        raise InputError(f"{path} is truncated or damaged: {error!r}") from error
