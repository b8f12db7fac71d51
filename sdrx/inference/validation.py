"""Held-out skill by method, dimension and fold."""

from __future__ import annotations

import functools
import numbers
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from sdrx import engine
from sdrx.data import folds as making
from sdrx.data.blocks import labelled_blocks
from sdrx.data.coords import show
from sdrx.data.folds import Splits
from sdrx.data.gaps import Gaps, Inspect, read_complete, refuse_infinite
from sdrx.data.labels import Labels
from sdrx.data.table import Block, CellError, Table, refuse_few_rows
from sdrx.errors import InputError, check_count
from sdrx.inference.validation_moments import Pool, can_pool
from sdrx.inference.validation_scores import Baseline, Tally, losses_on_rows
from sdrx.numerics import Array
from sdrx.pipeline.arguments import MethodLike, Methods, data_of, parse, running
from sdrx.pipeline.options import Options
from sdrx.pipeline.routes import prepare
from sdrx.plugin import Method
from sdrx.tuning.dimension import automatic
from sdrx.tuning.sweep import Count, Key, Scorer, fit_fold


def cross_validate(
    x: Any,
    y: Any,
    *,
    method: MethodLike | Methods,
    n_components: int | str | Iterable[int | str] | None = None,
    folds: Any = 5,
    groups: Any = None,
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
        A count: spans of time for a time series, and otherwise shuffled under `seed`. Or a label
        for each sample, paired like y, or the name of a variable or coordinate such as "site" or
        "time.year": each label is held out in turn. Or a scikit-learn splitter.
    groups
        Labels in any of those forms, for a splitter that takes groups.
    **options
        Those of `fit`. Methods that do not predict get `link="smooth"` unless `link` is given.

    Returns
    -------
    xarray.Dataset
        `score` along `method`, `n_components` and `fold` is the held-out R^2, averaged over the
        responses, or the accuracy. It is NaN where a method cannot give so many components. If any
        fold has under 6 samples or a constant y, each fold's R^2 is relative to the variance of all
        held-out samples in place of its own. `pooled_score` scores all held-out samples together,
        and `n_samples` counts them by fold. Select a method with `.sel({"method": name})`, since
        `sel` keeps the keyword `method` for itself.

    Examples
    --------
    >>> import numpy as np
    >>> x = np.random.default_rng(0).standard_normal((300, 4))
    >>> found = cross_validate(x, x[:, 0] ** 2, method=["sir", "save"], n_components=1)
    >>> found.score.mean("fold").idxmax("method").item()
    'save'
    """
    counts = _counts(n_components)
    methods, parsed = parse(method, options)
    is_splitter = hasattr(folds, "split") and hasattr(folds, "get_n_splits")
    if groups is not None and not is_splitter:
        raise InputError("groups= is for a splitter. To hold out each group, pass it as folds=.")
    if is_count := folds is None or isinstance(folds, numbers.Number | np.bool_):
        check_count("folds", folds, 2)
    groupings = {"groups": groups, "folds": None if is_splitter or is_count else folds}
    labels, table, _ = data_of(
        x, y, options, groupings={k: v for k, v in groupings.items() if v is not None}
    )
    if table is None or labels.y is None:
        raise InputError("cross_validate scores predictions, so it needs a response. Pass x and y.")
    for chosen in methods.values():
        parsed.check(chosen, labels)
    with running("cross_validate", labels, table, parsed):
        if is_splitter:
            splits = making.of_splitter(folds, labels, table)
        elif is_count:
            blocks, by_class = labelled_blocks(labels), labels.y.levels is not None
            splits = making.of_count(folds, table, blocks, seed=parsed.seed, by_class=by_class)
        else:
            splits = making.of_labels(*labels.groupings["folds"])
        run = _Run(labels, table, list(methods.values()), parsed, splits)
        held_out = [run.splits.held_out(fold) for fold in run.folds]
        baseline = Baseline.of(run.tally, held_out, run.classes)
        losses = run.losses(counts)
    if np.isnan(losses).all():
        raise InputError(
            f"No method here can give n_components={n_components!r} on every training set. The "
            "limit comes from the rank of x and from the response. Lower n_components."
        )
    score, pooled = baseline.scores(losses)
    attrs = {"long_name": f"held-out {baseline.name}", "metric": baseline.name}
    dims = ("method", "n_components", "fold")
    return xr.Dataset(
        {
            "score": (dims, score, attrs | {"definition": baseline.definition}),
            "pooled_score": (dims[:2], pooled, attrs),
            "n_samples": ("fold", [int(run.tally.rows[parts].sum()) for parts in held_out]),
        },
        {
            "method": pd.Index(list(methods), object, tupleize_cols=False),
            "n_components": pd.Index(["default" if count is None else count for count in counts]),
            "fold": run.splits.labels[run.folds],
        },
        {"metric": baseline.name},
    )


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


class _Run:
    """The data with its missing values settled, and the folds that hold any of it."""

    def __init__(
        self, labels: Labels, table: Table, methods: list[Method], options: Options, splits: Splits
    ) -> None:
        self.options, self.splits = options, splits
        self.pooled = {i: m for i, m in enumerate(methods) if can_pool(labels, table, splits, m)}
        self.refitted = {i: m for i, m in enumerate(methods) if i not in self.pooled}
        self.pool = Pool(labels, table, splits, options) if self.pooled else None
        if self.pool is None:
            table, complete = _settled(table, options.missing)
        else:
            table = self.pool.table
            complete = np.isin(np.arange(table.width), self.pool.statistics.features)
        # A feature that only held-out samples lack must not enter their fit.
        if options.missing == "drop_features":
            weight = 1.0 if labels.feature_weight is None else labels.feature_weight
            labels = replace(labels, feature_weight=np.where(complete, weight, 0.0))
        self.labels, self.table = labels, table
        self.classes = labels.y is not None and labels.y.levels is not None
        self.tally = Tally.of(table, splits)
        if splits.roles is None and self.tally.rows[-1]:
            strays = table.without_x().weighted(splits.rows_in(splits.held_out(splits.parts - 1)))
            place = labels.place(min(strays.reduce(_first_row)))
            raise InputError(f"folds has no label for {place}. It must cover every sample.")
        everyone = range(len(splits.labels))
        self.folds = [fold for fold in everyone if self.tally.rows[splits.held_out(fold)].any()]

    def losses(self, counts: list[Count]) -> Array:
        """(methods, counts, folds, responses). A fit that any fold lacks is NaN in all."""
        found: dict[tuple[int, Key], Array] = {}
        # Pooled fits that moments cannot score wait, to share one more pass.
        waiting: dict[int, list[Scorer]] = {}
        for fold in engine.iterations(self.folds, "fold"):
            with self._naming(fold):
                training = self.table.weighted(self.splits.rows_in(self.splits.training(fold)))
                on_rows = functools.partial(prepare, self.labels, training)
                if self.pool is not None:
                    statistics, probe = self.pool.training(fold, self.tally)
                    pooled = functools.partial(on_rows, statistics=statistics, probe=probe)
                    for fit in fit_fold(pooled, self.pooled, counts, self.options, automatic):
                        if (errors := self.pool.squared_errors(fold, fit)) is None:
                            waiting.setdefault(fold, []).append(fit)
                        found |= {(fold, key): value for key, value in (errors or {}).items()}
                if self.refitted:
                    fits = fit_fold(on_rows, self.refitted, counts, self.options, automatic)
                    found |= self._on_rows({fold: fits})
        found |= self._on_rows(waiting)
        shape = len(self.pooled) + len(self.refitted), len(counts), len(self.folds)
        losses = np.full((*shape, self.tally.sums.shape[1]), np.nan)
        for i, j, k in np.ndindex(shape):
            losses[i, j, k] = found.get((self.folds[k], (i, counts[j])), np.nan)
        return np.where(np.isnan(losses).any(axis=2, keepdims=True), np.nan, losses)

    def _on_rows(self, fits: dict[int, list[Scorer]]) -> dict[tuple[int, Key], Array]:
        if not any(fits.values()):
            return {}
        return losses_on_rows(self.table, self.splits, fits, self.classes)

    @contextmanager
    def _naming(self, fold: int) -> Iterator[None]:
        try:
            yield
        except CellError:
            raise
        except InputError as error:
            label = show(self.splits.labels[fold])
            raise InputError(f"With the fold {label} held out: {error}") from None


def _first_row(block: Block) -> list[int]:
    return [int(block.row[0])]


def _settled(table: Table, missing: str) -> tuple[Table, Array]:
    """The table less the rows that a fit would drop, and a mask of the features that it keeps."""

    def read(table: Table, inspect: Inspect) -> tuple[Array, Gaps | None, int]:
        found = table.reduce(functools.partial(_inspect, inspect))
        if found is None:
            refuse_few_rows()
        gaps, rows, holed = found
        return holed == 0, gaps, rows

    complete, table, _ = read_complete(table, missing, read)
    return table, complete


def _inspect(inspect: Inspect, block: Block) -> tuple[Gaps | None, int, Array]:
    complete, gaps = inspect(block.x, block.row, np.arange(block.x.shape[1]))
    if (np.isinf(block.x).any(axis=0) & complete).any():
        refuse_infinite(block.x[:, complete], block.row, np.flatnonzero(complete))
    return gaps, len(block), (~complete).astype(np.intp)
