"""Held-out losses, and the scores that they give."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from sdrx.data.folds import Splits
from sdrx.data.table import Block, Table, refuse_few_rows
from sdrx.errors import InputError
from sdrx.numerics import Array
from sdrx.tuning.sweep import Key, Scorer

#: With fewer rows than this, R^2 about a fold's own mean has no finite variance.
FEWEST_ROWS = 6


@dataclass(frozen=True, kw_only=True)
class Tally:
    """For each part: its rows, their weights, and the sums of y and its square about its mean."""

    rows: Array
    weight: Array
    square_weight: Array
    sums: Array
    squares: Array

    @classmethod
    def of(cls, table: Table, splits: Splits) -> Tally:
        """Two passes over y."""
        table = table.without_x()
        found = table.reduce(_total)
        if found is None:
            refuse_few_rows()
        mean = found[0] / found[1]
        found = table.reduce(functools.partial(_tally, splits.finest, splits.parts, mean))
        rows, weight, square_weight, sums, squares = found
        return cls(
            rows=rows, weight=weight, square_weight=square_weight, sums=sums, squares=squares
        )


def _total(block: Block) -> tuple[Array, float]:
    w = block.w
    return np.dot(w, block.y), float(w.sum())


def _tally(
    part: Callable[[Array], Array], parts: int, mean: Array, block: Block
) -> tuple[Array, ...]:
    by_part = functools.partial(np.bincount, part(block.row), minlength=parts)
    rows, w, y = by_part(), block.weight, (block.y - mean).T
    weighted = y if w is None else y * w
    sums = [np.stack([by_part(own) for own in each], axis=1) for each in (weighted, weighted * y)]
    if w is None:
        return rows, rows, rows, *sums
    return rows, by_part(w), by_part(w * w / (1 if block.repeats is None else block.repeats)), *sums


def losses_on_rows(
    table: Table, splits: Splits, fits: Mapping[int, Sequence[Scorer]], classes: bool
) -> dict[tuple[int, Key], Array]:
    """One pass: by fold and fit, the summed squared errors, or the weight that is misclassified."""
    held_out = {fold: splits.held_out(fold) for fold in fits}
    table = table.weighted(splits.rows_in(np.any(list(held_out.values()), axis=0)))
    return dict(table.reduce(functools.partial(_losses, splits.finest, held_out, fits, classes)))


def _losses(
    part: Callable[[Array], Array],
    held_out: Mapping[int, Array],
    fits: Mapping[int, Sequence[Scorer]],
    classes: bool,
    block: Block,
) -> dict[tuple[int, Key], Array]:
    parts, losses = part(block.row), {}
    for fold, group in fits.items():
        test = block if len(fits) == 1 else block[held_out[fold][parts]]
        for scorer in group if len(test) else ():
            for key, found in scorer(test.x).items():
                loss = found.argmax(axis=1)[:, None] != test.y if classes else (found - test.y) ** 2
                losses[fold, key] = np.dot(test.w, loss)
    return losses


@dataclass(frozen=True, kw_only=True)
class Baseline:
    """The losses that score 0: (folds, responses) for each fold, and (responses,) for all."""

    by_fold: Array
    pooled: Array
    #: The score's name, and what it is measured against.
    name: str
    definition: str

    @classmethod
    def of(cls, tally: Tally, held_out: Sequence[Array], classes: bool) -> Baseline:
        rows, weight, sums, squares = (
            np.array([values[parts].sum(axis=0) for parts in held_out])
            for values in (tally.rows, tally.weight[:, None], tally.sums, tally.squares)
        )
        if classes:
            return cls(
                by_fold=weight,
                pooled=weight.sum(axis=0),
                name="accuracy",
                definition="the share predicted correctly",
            )
        own = _about_mean(weight, sums, squares)
        pooled = _about_mean(weight.sum(axis=0), sums.sum(axis=0), squares.sum(axis=0))
        if not pooled.any():
            raise InputError("y is constant on the held-out samples, so there is nothing to score.")
        if rows.min() >= FEWEST_ROWS and own[:, pooled > 0].all():
            return cls(
                by_fold=own,
                pooled=pooled,
                name="R2",
                definition="1 - mean squared error / the fold's variance",
            )
        definition = "1 - mean squared error / the variance of all held-out samples"
        return cls(
            by_fold=weight / weight.sum() * pooled, pooled=pooled, name="R2", definition=definition
        )

    def scores(self, losses: Array) -> tuple[Array, Array]:
        """From (..., folds, responses): each fold's score and that of all, over the responses."""
        varies = self.pooled > 0
        losses = losses[..., varies]
        by_fold = 1 - (losses / self.by_fold[:, varies]).mean(axis=-1)
        return by_fold, 1 - (losses.sum(axis=-2) / self.pooled[varies]).mean(axis=-1)


def _about_mean(weight: Array, sums: Array, squares: Array) -> Array:
    """Sums of squares about the mean. Those of a constant are 0, whatever rounding left."""
    left = squares - sums**2 / weight
    return np.where(left > 1e-12 * squares, left, 0)
