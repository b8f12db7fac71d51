"""What `folds=`, `groups=` and `gap=` of a cross-validation mean."""

from __future__ import annotations

import math
import numbers
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
import pandas as pd

from sdrx import engine
from sdrx.data import folds as making
from sdrx.data.blocks import INDEPENDENT, Blocks, along_dims, labelled_blocks
from sdrx.data.folds import Splits
from sdrx.data.labelled import labelled
from sdrx.data.labels import Labels
from sdrx.data.table import Table
from sdrx.errors import InputError, check_count
from sdrx.numerics import Array
from sdrx.pipeline.arguments import data_of

#: The most blocks that "loo" holds out, each at the cost of a fit.
MOST_LEFT_OUT = 10_000


@dataclass(frozen=True, kw_only=True, eq=False)
class Scheme:
    """The user's choice of folds, checked."""

    kind: Literal["count", "loo", "labels", "splitter", "pairs"]
    folds: Any
    groups: Any
    #: One for every axis, or one for each; or None to measure it.
    gap: tuple[int, ...] | None
    seed: int

    @classmethod
    def of(cls, folds: Any, *, groups: Any, gap: Any, seed: int) -> Scheme:
        folds = list(folds) if isinstance(folds, Iterator) else folds
        kind = _kind(folds)
        if kind == "count":
            check_count("folds", folds, 2)
        if groups is not None and kind != "splitter":
            raise InputError(
                "groups= is for a splitter. To hold out each group, pass it as folds=."
            )
        if gap is not None:
            gap = tuple(gap) if isinstance(gap, list | tuple) and gap else (gap,)
            for cells in gap:
                check_count("gap, a number of time steps or cells,", cells, 0)
            gap = tuple(map(int, gap))
        return cls(kind=kind, folds=folds, groups=groups, gap=gap, seed=seed)

    @property
    def groupings(self) -> dict[str, Any]:
        """The labels that are to be paired with the samples."""
        if self.kind == "labels":
            return {"folds": self.folds}
        return {} if self.groups is None else {"groups": self.groups}

    @property
    def needs_blocks(self) -> bool:
        """Whether the folds depend on which rows belong together."""
        return self.kind not in ("splitter", "pairs") or any(self.gap or ())

    def placed(self, x: Any, y: Any, options: Mapping[str, Any], labels: Labels) -> Scheme:
        """With any pairs as row numbers. Those start where y does, which may be later than x."""
        if self.kind != "pairs":
            return self
        assert labels.samples is not None
        sizes, own = labelled(x, "x").sizes, labels.samples
        shape = [sizes.get(dim, size) for dim, size in zip(own.dims, own.shape, strict=True)]
        row = np.arange(math.prod(shape))
        if len(row) > own.size:
            paired = data_of(x, y, options, groupings={"folds": row.reshape(shape)})[0]
            codes, row = paired.groupings["folds"][0], np.full(len(row), -1)
            row[codes] = np.arange(own.size)
        try:
            pairs = [
                [row[_positions(side)] for side in (train, test)] for train, test in self.folds
            ]
        except (IndexError, TypeError, ValueError) as error:
            raise InputError(
                f"Each of folds must be a pair (train, test) of positions among the {len(row)} "
                f"samples of x, or of masks: {error}"
            ) from None
        return replace(self, folds=[[side[side >= 0] for side in pair] for pair in pairs])

    def split(self, labels: Labels, table: Table, blocks: Blocks) -> tuple[Splits, dict[str, Any]]:
        """The folds, and what a result says about them."""
        spaced = self._spaced(labels, blocks)
        if self.kind in ("splitter", "pairs"):
            spaced = spaced if self.gap else INDEPENDENT
            pairs = self.folds if self.kind == "pairs" else _pairs_of(self.folds, labels, table)
            return making.of_pairs(pairs, table, spaced), _facts(spaced)
        if self.kind == "labels":
            splits = making.of_labels(*labels.groupings["folds"])
            if self.gap is None:
                return _with_measured_gap(splits, table, spaced)
        elif self.kind == "loo":
            splits = _each_block(table, blocks)
        else:
            # Only the user's own groups are dealt out whatever the gap.
            blocks = blocks if "blocks" in labels.groupings else spaced
            by_class = labels.y is not None and labels.y.levels is not None
            splits = making.of_count(self.folds, table, blocks, seed=self.seed, by_class=by_class)
        if any(spaced.gap) and splits.roles is None:
            splits = making.with_gap(splits, table, spaced)
        return splits, _facts(spaced) | ({} if self.kind == "labels" else blocks.facts())

    def _spaced(self, labels: Labels, blocks: Blocks) -> Blocks:
        """The blocks with the user's gap. It runs along time, or else along the samples' order."""
        if self.gap is None and blocks.kind == "stretches" and labels.timeline is not None:
            # Otherwise the lags of training rows would be held-out rows.
            return replace(blocks, gap=(max(*blocks.gap, labels.timeline.reach),))
        if self.gap is None or not (blocks.ordered or any(self.gap)):
            return blocks
        if not blocks.ordered:
            blocks = labelled_blocks(replace(labels, independent=False, groupings={}))
        if not blocks.ordered:
            assert labels.samples is not None
            blocks = along_dims(labels.samples, labels.cases, ordered=True)
        axes = len(blocks.shape)
        if len(self.gap) not in (1, axes):
            raise InputError(
                f"gap has {len(self.gap)} numbers, but the samples lie in order along {axes} of "
                "their dimensions. Pass one number."
            )
        return replace(blocks, gap=self.gap * (axes // len(self.gap)))


def _kind(folds: Any) -> Literal["count", "loo", "labels", "splitter", "pairs"]:
    if folds is None or isinstance(folds, numbers.Number | np.bool_):
        return "count"
    if isinstance(folds, str):
        return "loo" if folds == "loo" else "labels"
    if hasattr(folds, "split") and hasattr(folds, "get_n_splits"):
        return "splitter"
    if isinstance(folds, list | tuple) and folds and isinstance(first := folds[0], list | tuple):
        return "labels" if all(map(pd.api.types.is_scalar, first)) else "pairs"
    return "labels"


def _positions(side: Any) -> Any:
    return side if isinstance(side, slice) else np.asarray(side, None if len(side) else int).ravel()


def _facts(spaced: Blocks) -> dict[str, Any]:
    return {"gap": list(spaced.gap) if any(spaced.gap) and len(spaced.gap) > 1 else spaced.gap[0]}


def _with_measured_gap(
    splits: Splits, table: Table, blocks: Blocks
) -> tuple[Splits, dict[str, Any]]:
    """Labels get the gap if they mark periods or regions, as years do and sites or weekdays do not.

    Such labels share no cell, and the gap leaves each fold most of its training rows.
    """
    if any(blocks.gap):
        row = making.labelled_rows(table).row
        cell, fold = blocks.cell(row), splits.part(row)
        if len(np.unique(cell * splits.parts + fold)) == len(np.unique(cell)):
            apart = making.with_gap(splits, table, blocks)
            rows = np.bincount(apart.finest(row), minlength=apart.parts)
            if all(
                2 * rows[apart.training(k)].sum() > rows[~apart.held_out(k)].sum()
                for k in range(len(splits.labels))
            ):
                return apart, _facts(blocks)
    return splits, _facts(INDEPENDENT)


def _each_block(table: Table, blocks: Blocks) -> Splits:
    row = making.labelled_rows(table).row
    codes = np.full(table.size, -1)
    codes[row] = blocks.numbers(row)
    if not 2 <= (count := int(codes.max()) + 1) <= MOST_LEFT_OUT:
        raise InputError(
            f'folds="loo" takes from 2 to {MOST_LEFT_OUT} blocks, and there are {count}. '
            + ("Pass a count such as folds=10." if count > 1 else "Pass other blocks=.")
        )
    return making.of_labels(codes, pd.RangeIndex(1, count + 1))


def _pairs_of(splitter: Any, labels: Labels, table: Table) -> Iterator[tuple[Array, Array]]:
    """A scikit-learn splitter's folds. It sees the samples that have a y, in the order of x."""
    rows, groups = making.labelled_rows(replace(table, weight=None, repeats=None)), None
    if "groups" in labels.groupings:
        groups = labels.groupings["groups"][0][rows.row]
        if (groups < 0).any():
            place = labels.place(int(rows.row[groups.argmin()]))
            raise InputError(f"groups has no label for {place}. It must cover every sample.")
    arguments = np.zeros((len(rows), 1)), rows.y[:, 0] if rows.y.shape[1] == 1 else rows.y, groups
    unlabelled = np.setdiff1d(np.arange(table.size), rows.row, assume_unique=True)
    try:
        count, size = splitter.get_n_splits(*arguments), table.size
        engine.check_memory(count * size / 2, f"{count} splits of {size} samples", "Use fewer.")
        for pair in splitter.split(*arguments):
            train, test = (np.asarray(side, np.intp) for side in pair)
            if (last := max(train.max(initial=0), test.max(initial=0))) >= len(rows):
                raise InputError(
                    f"it names sample {last}, and only {len(rows)} have a y. Pass the labels "
                    "themselves as folds=."
                )
            # Rows without a y help a method that can use them, unless the splitter leaves rows out.
            spare = unlabelled if len(train) + len(test) == len(rows) else unlabelled[:0]
            yield np.append(rows.row[train], spare), rows.row[test]
    except ValueError as error:
        name = type(splitter).__name__
        raise InputError(f"{name} cannot split these samples: {error}") from error
