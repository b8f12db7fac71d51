"""How many components the data supports."""

from __future__ import annotations

from typing import Any

import numpy as np
import xarray as xr

from sdrx.errors import check_choice
from sdrx.inference.setup import check_level, prepared
from sdrx.pipeline.arguments import MethodLike
from sdrx.tuning.dimension import CRITERIA, choose


def select_dimension(
    x: Any,
    y: Any = None,
    *,
    method: MethodLike,
    criterion: str | None = None,
    level: float | None = None,
    resamples: int | None = None,
    block_length: int | None = None,
    **options: Any,
) -> xr.Dataset:
    """Find how many components the data supports. The answer may be 0.

    Parameters
    ----------
    x, y, method
        As in `fit`.
    criterion
        "chi2", "weighted_chi2", "lrt", "aic" or "bic", where the method offers them;
        "permutation" or "ladle", for a method with eigenvalues; or "cv". The default does not
        assume normal predictors, and is what `n_components="auto"` uses.
    level
        For tests: the selected dimension is the first whose p-value is above this. It is
        0.05 for a criterion that is named. The default criterion is stricter.
    resamples
        How many permutations (199) or bootstrap resamples for the ladle (40).
    block_length
        How many steps of a time series are resampled together. By default it follows from the
        autocorrelation of x and y.
    **options
        Any of `fit`'s. `n_components` is the most to consider.

    Returns
    -------
    xarray.Dataset
        Along `n_components`, from 0: a test's `statistic`, `df` and `p_value`, or else a `score`
        for which lower is better. The scalar `selected` is the answer. The attributes name the
        `criterion` and the `method`, and say what it `assumes`.

    Examples
    --------
    >>> import numpy as np, sdrx
    >>> x = np.random.default_rng(0).standard_normal((800, 5))
    >>> int(sdrx.select_dimension(x, x[:, 0] * x[:, 1], method="dr").selected)
    2
    """
    check_choice("criterion", criterion, (None, *CRITERIA))
    if level is not None:
        check_level(level)
    with prepared(x, y, method, options, resamples, block_length) as (problem, chosen, parsed):
        criterion, choice = choose(
            problem, chosen, parsed, criterion, level=level, resamples=resamples
        )
    variables: dict[str, Any] = {k: ("n_components", v) for k, v in choice.columns.items()}
    size = len(next(iter(choice.columns.values())))
    return xr.Dataset(
        variables | {"selected": choice.selected},
        {"n_components": np.arange(size)},
        {"criterion": criterion, "method": chosen.name, **choice.facts},
    )
