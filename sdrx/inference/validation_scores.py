"""Sums over held-out rows: of y, and of what each fit predicts for them."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TypeAlias

import numpy as np

from sdrx.data.folds import Splits
from sdrx.data.rows import Block
from sdrx.data.table import Table, refuse_few_rows
from sdrx.numerics import Array
from sdrx.numerics.stages import Chain, run
from sdrx.tuning.sweep import Key, Scorer

#: By fold and fit, (terms, responses) of weighted sums. For numbers the terms are the squared
#: error, and about the mean of y: the prediction, its square, and its product with y. For classes
#: they are the wrong answers and the log loss.
Totals: TypeAlias = dict[tuple[int, Key], Array]
#: By fold and fit: the held-out rows, with the predictions or the probabilities as their x, or
#: else as `HeldOutScores`.
HeldOut: TypeAlias = dict[tuple[int, Key], list[Block]]

# A class that was given no chance costs as much as if it had this one, as in scikit-learn.
_LEAST_PROBABILITY = np.finfo(float).eps


@dataclass(frozen=True, kw_only=True)
class HeldOutScores(Block):
    """Held-out rows whose x is their scores, which take less room than their predictions."""

    #: From those to the predictions.
    chain: Chain


@dataclass(frozen=True, kw_only=True)
class Tally:
    """For each part: its rows, their weights, and the sums of y and its square about its mean."""

    rows: Array
    weight: Array
    square_weight: Array
    sums: Array
    squares: Array
    mean: Array

    @classmethod
    def of(cls, table: Table, splits: Splits, about: Array | None = None) -> Tally:
        """One pass over y, after another for its mean unless `about` is to stand for that."""
        table = table.without_x()
        mean = np.divide(*table.reduce(_total) or refuse_few_rows()) if about is None else about
        found = table.reduce(functools.partial(_tally, splits.finest, splits.parts, mean))
        rows, weight, square_weight, sums, squares = found
        return cls(
            rows=rows,
            weight=weight,
            square_weight=square_weight,
            sums=sums,
            squares=squares,
            mean=mean,
        )


def _total(block: Block) -> tuple[Array, float]:
    w = block.w
    return np.dot(w, block.y), float(w.sum())


def _tally(
    part: Callable[[Array], Array], parts: int, mean: Array, block: Block
) -> tuple[Array, ...]:
    from scipy.sparse import csc_array

    own = part(block.row)
    by_part = functools.partial(np.bincount, own, minlength=parts)
    rows, w, y = by_part(), block.weight, block.y - mean
    members = csc_array((block.w, own, np.arange(len(own) + 1)), (parts, len(own)))
    sums = members @ y, members @ y**2
    if w is None:
        return rows, rows, rows, *sums
    return rows, by_part(w), by_part(w * w / (1 if block.repeats is None else block.repeats)), *sums


def totals_on_rows(
    table: Table,
    splits: Splits,
    fits: Mapping[int, Sequence[Scorer]],
    *,
    centre: Array | None,
    keep: bool,
) -> tuple[Totals, HeldOut]:
    """One pass over the held-out rows. `centre` is the mean of y, or None for classes."""
    held_out = {fold: splits.held_out(fold) for fold in fits}
    table = table.weighted(splits.rows_in(np.any(list(held_out.values()), axis=0)))
    totals, kept = table.reduce(
        functools.partial(_totals, splits.finest, held_out, fits, centre, keep)
    )
    chains = {(k, key): own for k in fits for fit in fits[k] for key, own in fit.chains.items()}
    for key, blocks in kept.items():
        if centre is not None and blocks[0].x.shape[1] < len(centre):
            kept[key] = [HeldOutScores(**vars(Block.joined(blocks)), chain=chains[key])]
    return totals, kept


def _totals(
    part: Callable[[Array], Array],
    held_out: Mapping[int, Array],
    fits: Mapping[int, Sequence[Scorer]],
    centre: Array | None,
    keep: bool,
    block: Block,
) -> tuple[Totals, HeldOut]:
    parts, totals, kept = part(block.row), {}, {}
    for fold, group in fits.items():
        test = block if len(fits) == 1 else block[held_out[fold][parts]]
        for scorer in group if len(test) else ():
            unlinked = replace(scorer, chains=dict.fromkeys(scorer.chains, ()))
            for key, scores in unlinked(test.x, test.given).items():
                found = run(scorer.chains[key], scores)
                terms = _terms(found, test.y, centre)
                totals[fold, key] = np.array([np.dot(test.w, term) for term in terms])
                if keep and centre is None:
                    kept[fold, key] = [replace(test, x=found)]
                elif keep:
                    narrower = scores if scores.shape[1] < found.shape[1] else found
                    kept[fold, key] = [replace(test, x=narrower, y=np.empty((len(test), 0)))]
    return totals, kept


def _terms(found: Array, y: Array, centre: Array | None) -> tuple[Array, ...]:
    if centre is None:
        chance = np.take_along_axis(found, y.astype(np.intp), axis=1)
        return found.argmax(axis=1)[:, None] != y, -np.log(np.maximum(chance, _LEAST_PROBABILITY))
    centred = found - centre
    return (found - y) ** 2, centred, centred**2, centred * (y - centre)
