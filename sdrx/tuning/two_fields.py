"""A shortcut for two wide fields: fit to a `Turned` y, and then regress every cell on the scores.

It gives the model that the general route would, with no matrix of the responses by the rows.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import TypeAlias

import numpy as np

from sdrx import engine
from sdrx.data.labels import Labels
from sdrx.data.pieces import Pieces
from sdrx.data.response import Response
from sdrx.data.response_span import reduce_cells, rows_with_y, turned
from sdrx.data.rows import Block
from sdrx.data.table import Table
from sdrx.numerics import Array, calibration
from sdrx.numerics.intervals import Errors
from sdrx.numerics.linalg import inverse_root
from sdrx.numerics.stages import Affine, Predictor
from sdrx.parameters import Parameters
from sdrx.pipeline.assemble import assemble
from sdrx.pipeline.fit import fit_rows
from sdrx.pipeline.links import linear_slopes
from sdrx.pipeline.options import Options
from sdrx.pipeline.routes import EXACT_LIMIT
from sdrx.pipeline.solve import Fit
from sdrx.plugin import Method, Responses
from sdrx.tuning.calibration import optimism_of, reach_of, unseen
from sdrx.tuning.held_out import worth, worth_by_errors

#: `calibration.errors_of`, given the predictions and the values of y.
Measure: TypeAlias = Callable[[Array, Array], tuple[Array, Array, Array]]

# With more rows for each feature, the products of x and y cost less than the rows' own.
_ROWS_PER_FEATURE = 8
_FEWEST_ROWS = 16
# The few copies of such a tile stay in a core's cache.
_TILE_VALUES = 2**17


def applies(labels: Labels, table: Table, methods: Sequence[Method], options: Options) -> bool:
    """Whether the shortcut pays, and is exact for all these methods."""
    response, n = Response(labels, table), table.size
    wide = response.many and n < min(response.size, _ROWS_PER_FEATURE * table.width)
    if not (wide and _FEWEST_ROWS <= n <= EXACT_LIMIT and engine.fits_in_memory(24 * n * n)):
        return False
    if table.history is not None:
        return False
    if labels.given is not None or options.link == "smooth" or options.n_components == "auto":
        return False

    def takes_turned_y(method: Method) -> bool:
        needs = method.needs(response) if method.traits.moments else ()
        turnable = [isinstance(need, Responses) and need.turned for need in needs]
        return turnable == [True] and method.traits.predicts and not options.method_chooses(method)

    return all(map(takes_turned_y, methods)) and len(set(map(options.standardizes, methods))) == 1


def fit_two_fields(
    labels: Labels, table: Table, methods: Sequence[Method], options: Options
) -> list[Parameters]:
    """Each method's model."""
    for method in methods:
        options.check(method, labels)
    rows, standardize = rows_with_y(table), options.standardizes(methods[0])
    fits = fit_rows(*turned(labels, table, rows, standardize), methods, options)
    if standardize and fits[0].problem.n_rows < len(rows):
        # Rows that x lacks must have no part in the deviations of y.
        used = np.isin(rows.row, _scores(fits[0]).row)
        rows = replace(rows, weight=rows.w * used)
        fits = fit_rows(*turned(labels, table, rows, standardize), methods, options)
    pairs = zip(fits, assemble(fits), strict=True)
    return [_on_cells(fit, model, labels, table) for fit, model in pairs]


@dataclass(frozen=True, kw_only=True)
class _Regression:
    """Least squares of any y on a fit's scores, and some rows to try it on."""

    #: (1 + components, rows): y times this gives its mean, and then its slopes.
    solution: Array
    #: The positions of those other rows, and their scores.
    tried: Array
    scores: Array

    @classmethod
    def of(cls, own: Block, tried: Block, row: Array) -> _Regression:
        """From blocks whose x is the scores. `row` has the ascending numbers of all the rows."""
        share = own.share
        weighted = own.x.T * share
        root = inverse_root(weighted @ own.x)
        solution = np.zeros((1 + len(weighted), len(row)))
        solution[:, np.searchsorted(row, own.row)] = np.vstack([share, root @ root.T @ weighted])
        return cls(solution=solution, tried=np.searchsorted(row, tried.row), scores=tried.x)


def _scores(fit: Fit) -> Block:
    """The fit's own rows, with their centred scores as x."""
    rows = fit.scores.working_rows().in_memory()
    return replace(rows, y=np.empty((len(rows), 0)))


def _trials(fit: Fit) -> tuple[list[_Regression], Measure]:
    """The regressions whose errors are measured, and how: those of folds, or else the fit's own."""
    own, folds, misses = _scores(fit), [], []
    for part, found in unseen(fit):
        folds.append(_Regression.of(_scores(part), found.rows, own.row))
        misses.append(replace(found.rows, x=found.rows.x[:, :0], y=found.rows.y - found.values))
    if folds:
        tried = Block.joined(misses)
        n, optimism = worth_by_errors(fit, tried, tried.y), 1.0
    else:
        folds = [_Regression.of(own, own, own.row)]
        tried, n, optimism = own, worth(fit), np.sqrt(optimism_of(fit))
    share = tried.share
    return folds, functools.partial(calibration.errors_of, share=share, n=n, optimism=optimism)


def _on_cells(fit: Fit, model: Parameters, labels: Labels, table: Table) -> Parameters:
    """One pass over y: the model of the turned y, with the link and the errors of the real one."""
    assert labels.y is not None
    own = _scores(fit)
    tile = functools.partial(_tile, _Regression.of(own, own, own.row), *_trials(fit))
    found = reduce_cells(labels, table, own.row, tile, _TILE_VALUES).assemble(labels.y.cells).T
    (mean, trust), slopes, quantiles = np.split(found, [2, 2 + fit.scores.p])

    # The model's scores are the fit's, each with a sign.
    assert model.response_patterns is not None
    signs = np.sign((model.response_patterns.T * linear_slopes(fit.scores)).sum(axis=1))
    slopes, zeros = slopes * signs[:, None], np.zeros(len(mean))
    dims, _ = model.details["score_coefficients"]
    return replace(
        model,
        y=labels.y,
        response_patterns=slopes.T,
        predictor=Predictor((Affine(slopes, mean),)),
        details={**model.details, "score_coefficients": (dims, slopes)},
        errors=Errors(
            mean=mean,
            trust=trust,
            power=zeros,
            probabilities=calibration.PROBABILITIES,
            quantiles=quantiles,
            reach=replace(reach_of(fit, None), bend_cost=zeros),
        ),
    )


def _tile(
    whole: _Regression,
    folds: Sequence[_Regression],
    measure: Measure,
    y: Array,
    cells: Array,
) -> Pieces:
    """For each of some cells: its mean, its trust, its slopes and the quantiles of its errors."""
    first = y[0].astype(np.float64)
    y = y - first
    # One product serves every regression.
    solutions = np.array([own.solution for own in (whole, *folds)])
    found, *of_folds = (solutions.reshape(-1, len(y)) @ y).reshape(len(solutions), -1, len(cells))
    observed = y.take(np.concatenate([fold.tried for fold in folds]), axis=0)
    predicted, start = np.empty_like(observed), 0
    for fold, own in zip(folds, of_folds, strict=True):
        rows = slice(start, start := start + len(fold.tried))
        observed[rows] -= own[0]
        np.matmul(fold.scores, own[1:], out=predicted[rows])
    trust, _, quantiles = measure(predicted, observed)
    return Pieces.of(cells, np.vstack([found[0] + first, trust, found[1:], quantiles]).T)
