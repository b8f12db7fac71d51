"""Held-out skill by method, dimension and fold."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from sdrx.data.coords import Coords
from sdrx.errors import InputError, check_choice
from sdrx.inference.validation_fits import FoldedData
from sdrx.inference.validation_folds import Scheme
from sdrx.inference.validation_groups import by_group
from sdrx.inference.validation_metrics import metric_for, scores_of
from sdrx.inference.validation_predictions import check_room, with_predictions, with_response_scores
from sdrx.pipeline.arguments import MethodLike, Methods, data_of, parse, running
from sdrx.pipeline.leading import for_response
from sdrx.pipeline.options import Options
from sdrx.plugin.method import DEFAULT_METHOD
from sdrx.tuning.sweep import Count


def cross_validate(
    x: Any,
    y: Any,
    *,
    method: MethodLike | Methods = DEFAULT_METHOD,
    n_components: int | str | Iterable[int | str] | None = None,
    folds: Any = 5,
    groups: Any = None,
    gap: int | Sequence[int] | None = None,
    metric: str | None = None,
    predictions: bool = False,
    by: Any = None,
    **options: Any,
) -> xr.Dataset:
    """Score methods and dimensions on samples that they were not fitted to.

    Each fold is fitted as `fit` would fit its training samples alone. Methods that need only the
    moments of x and y get every fold and dimension from one pass over x.

    Parameters
    ----------
    x, y
        As in `fit`.
    method
        A method, a list of them, or a mapping from your own labels.
    n_components
        What `fit` takes, or a list or range of that. "auto" chooses within each training set.
    folds
        A count: stretches of a series, tiles of a map, or else rows shuffled under `seed`, with
        those that belong together kept together. "loo" holds out one block at a time. Or a label
        for each sample, paired like y, or the name of a variable or coordinate such as "site" or
        "time.year": each label is held out in turn. Or a scikit-learn splitter, or a list of
        (train, test) pairs of positions in x.
    groups
        Labels in any of those forms, for a splitter that takes groups.
    gap
        How many time steps, or cells along each axis of a map, lie between training and held-out
        samples. By default it is measured from the data, and splitters and pairs have none.
    metric
        "r2" (the default), "rmse" or "correlation" for numbers. "accuracy" (the default),
        "log_loss" or "auc" for classes.
    predictions
        Whether to give each sample's held-out prediction too.
    by
        As in `fit`. Each group is validated alone, and the result gains the groups' dimensions and
        their `status`.
    **options
        Those of `fit`. Methods that do not predict get `link="smooth"` unless `link` is given.

    Returns
    -------
    xarray.Dataset
        `pooled_score` along `method` and `n_components` is the metric for all held-out samples
        together, averaged over the responses, with its `standard_error`. It is NaN where a method
        cannot give so many components. `score` has it for each `fold`, and `n_samples` counts their
        samples. With `predictions`, there are also `prediction` and `observed`, labelled like y,
        and for classes `probability`; a field's are lazy if the data is. `response_score` is the
        pooled score of each response, so a map of skill: always for a field, and otherwise with
        `predictions`. With `y_steps`, the scores are of what those leave of y, so that a seasonal
        cycle does not pass for skill, and `baseline` is what they took. Select a method with
        `.sel({"method": name})`, since `sel` keeps the keyword `method` for itself.

    Examples
    --------
    >>> import numpy as np
    >>> x = np.random.default_rng(0).standard_normal((300, 4))
    >>> found = cross_validate(x, x[:, 0] ** 2, method=["sir", "save"], n_components=1)
    >>> found.pooled_score.idxmax("method").item()
    'save'
    """
    counts = _counts(n_components)
    check_choice("predictions", predictions, (False, True))
    methods, parsed = parse(method, options)
    scheme = Scheme.of(folds, groups=groups, gap=gap, seed=parsed.seed)
    if by is not None:
        own: Any = {"n_components": counts, "gap": gap, "metric": metric}
        one = functools.partial(cross_validate, predictions=predictions, **own)
        return by_group(one, x, y, by=by, method=method, scheme=scheme, options=options)
    labels, table, _ = data_of(x, y, options, groupings=scheme.groupings)
    if table is None or labels.y is None:
        raise InputError("cross_validate scores predictions, so it needs a response. Pass x and y.")
    methods = for_response(methods, labels, table)
    for chosen in methods.values():
        parsed.check(chosen, labels)
    measure = metric_for(metric, classes=labels.y.levels is not None)
    if keep := predictions or measure.from_rows is not None:
        check_room(labels, fits=len(methods) * len(counts))
    scheme = scheme.placed(x, y, options, labels)
    with running("cross_validate", labels, table, parsed):
        trial = FoldedData.of(labels, table, list(methods.values()), parsed, scheme)
        totals, kept = trial.results(counts, keep=keep)
    if np.isnan(totals).all():
        raise InputError(
            f"No method here can give n_components={n_components!r} on every training set. The "
            "limit comes from the rank of x and from the response. Lower n_components."
        )
    observed = trial.observed()
    scores = scores_of(measure, observed, totals, kept, labels.response_weight)
    attrs = {"long_name": f"held-out {measure.name}", "metric": measure.name}
    attrs["better"] = measure.better
    if labels.timeline is not None and labels.timeline.y:
        attrs["long_name"] += " of the anomalies"
    fits = Coords(
        indexes={
            "method": pd.Index(list(methods), object, tupleize_cols=False),
            "n_components": pd.Index(["default" if count is None else count for count in counts]),
        }
    )
    dims = (*fits.indexes, "fold")
    result = xr.Dataset(
        {
            "score": (dims, scores.by_fold, attrs | {"definition": scores.definition}),
            "pooled_score": (dims[:2], scores.pooled, attrs),
            "standard_error": (dims[:2], scores.standard_error),
            "n_samples": ("fold", observed.rows.astype(int)),
        },
        {**fits.indexes, "fold": trial.splits.labels[trial.folds]},
        {"metric": measure.name, **trial.facts},
    )
    if predictions:
        baseline = trial.baseline()
        result = with_predictions(result, labels, trial.table, fits, kept, baseline=baseline)
    by_cell = labels.y.is_field or (predictions and labels.y.cells > 1)
    if by_cell and scores.by_response is not None:
        result = with_response_scores(result, labels, fits, scores.by_response)
    return result


def _counts(given: Any) -> list[Count]:
    """The entries of `n_components`, checked."""
    several = isinstance(given, Iterable) and not isinstance(given, str)
    several = several and getattr(given, "ndim", None) != 0
    counts: list[Count] = []
    for entry in given if several else [given]:
        entry = entry.item() if hasattr(entry, "item") else entry
        counts.append(Options(n_components=entry).n_components)
    if not counts or len(set(counts)) < len(counts):
        raise InputError(f"n_components must list each number once, not {given!r}.")
    return counts
