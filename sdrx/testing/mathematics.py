"""Checks that a method finds what is there, and does all that its traits say."""

from __future__ import annotations

from typing import Any

import numpy as np
import xarray as xr

from sdrx.errors import InputError, MethodError
from sdrx.fitting import fit, moments
from sdrx.numerics.smoothing import smooth
from sdrx.numerics.stages import run
from sdrx.plugin import Method
from sdrx.plugin.passes import as_on_a_cluster
from sdrx.testing.common import (
    Pair,
    assert_alike,
    assert_same_scores,
    example,
    fit_one,
    fit_two,
    numbered,
    on_numbers,
)


def check_recovery(method: Method, data: Pair | None = None) -> None:
    """The method finds a known direction, through a rising link or through an even one.

    On your own data, its score must explain a quarter of the variance of y.
    """
    if data is not None:
        x, y = data
        explained = _explained(y, fit_one(method, x, y).transform(x))
        assert explained > 0.25, f"the score explains only {explained:.0%} of y"
        return
    x, noise = example(seed=1)[0], 0.1 * np.random.default_rng(2).standard_normal(300)
    index = x.mean(["lat", "lon"]) / x.mean(["lat", "lon"]).std()
    links = (index + noise, index**2 + noise)
    shares = (_explained(index, fit_one(method, x, y).transform(x)) for y in links)
    assert any(share > 0.6 for share in shares), "the score is far from the true one"


def check_blocks(method: Method, data: Pair | None = None) -> None:
    """Small blocks of unequal weight give the fit of one, and what `reduce` is given pickles."""
    x, y = data or example()
    weight = np.geomspace(1, 30, len(y))
    whole = fit_one(method, x, y, sample_weight=weight)
    with as_on_a_cluster(rows=37):
        parts = fit_one(method, x, y, sample_weight=weight)
    assert_same_scores(method, whole.transform(x), parts.transform(x))


def check_weights(method: Method, data: Pair | None = None) -> None:
    """Rows of negligible weight do not count, however strongly they point elsewhere."""
    x, y = data or example()
    n, rng = len(y), np.random.default_rng(1)
    arrays = [x] if isinstance(x, xr.DataArray) else x.values()
    columns = next(array for array in arrays if array.dtype.kind in "iuf").values.reshape(n, -1)
    # The second feature that varies, or the only one.
    feature = columns[:, np.flatnonzero(columns.std(axis=0) > 0)[:2][-1]]
    # The decoys are the same rows in no order, with a response that follows that feature.
    order = np.append(np.arange(n), rng.permutation(n))
    decoy = ((feature - feature.mean()) / feature.std())[order[n:]]
    response = np.append(y, y.mean().item() + 3 * y.std().item() * (decoy + decoy**2))

    def with_decoys_jittered(array: Any) -> Any:
        noise = rng.standard_normal(array.shape[::-1]).T
        return array + (array.case >= n) * 0.1 * array.std("case") * noise

    moved = on_numbers(numbered(x.isel(case=order)), with_decoys_jittered)
    weight = np.repeat([1, 1e-6], n)
    weighted = fit_one(method, moved, response, sample_weight=weight, blocks=False)
    assert_alike(fit_one(method, x, y).transform(x), weighted.transform(x), "with decoys")


def check_units(method: Method, data: Pair | None = None) -> None:
    """Offsets never change the scores, and with standardising neither do the units of x."""
    x, y = data or example()

    def in_other_units(array: xr.DataArray) -> xr.DataArray:
        scale = np.resize([1e-3, 1, 1e4], array.shape[1:]) if method.traits.standardize else 1
        return (array.astype(float) + 1e4 * array.std("case")) * scale

    moved = on_numbers(x, in_other_units)
    a, b = fit_one(method, x, y), fit_one(method, moved, y + 1e4 * y.std())
    assert_same_scores(method, a.transform(x), b.transform(moved))


def check_kinds_of_response(method: Method, data: Pair | None = None) -> None:
    """Classes and several responses are refused, or are fitted whatever their order."""
    x, y = data or example()
    thirds = np.digitize(y, np.quantile(y, [1 / 3, 2 / 3]))
    noise = y.copy(data=y.values + np.random.default_rng(0).normal(0, 20 * y.std(), len(y)))
    forms = {
        "classes": [y.copy(data=np.roll(list("abc"), turn)[thirds]) for turn in range(3)],
        "several": [xr.concat(pair, "response") for pair in ([y, noise], [noise, y])],
    }
    for trait, responses in forms.items():
        try:
            first, *others = (fit_one(method, x, own).transform(x) for own in responses)
        except MethodError:
            raise
        except InputError:
            assert method.traits.needs_y and not getattr(method.traits, trait)
            continue
        for other in others:
            assert_alike(first, other, f"with {trait} in another order")


def check_without_response(method: Method, data: Pair | None = None) -> None:
    """A method that needs no y fits without one."""
    x, y = data or example()
    try:
        alone = fit(x, method=method, dim="case", n_components=1)
    except (IndexError, ValueError) as error:
        raise AssertionError("it fails without y, so it needs Traits(needs_y=True)") from error
    assert_alike(alone.transform(x), fit_one(method, x, y).transform(x), "without y")


def check_nested(method: Method, data: Pair | None = None) -> None:
    """The first component of a fit with two is the fit with one."""
    x, y = data or example()
    if (two := fit_two(method, x, y)) is not None:
        assert_same_scores(method, fit_one(method, x, y).transform(x), two.transform(x)[:, :1])


def check_row_order(method: Method, data: Pair | None = None) -> None:
    """The order of independent rows changes neither the directions nor their signs."""
    x, y = data or example()
    order = np.argsort(y.values)
    a = fit_one(method, x, y, blocks=False)
    b = fit_one(method, x.isel(case=order), y[order], blocks=False)
    assert_same_scores(method, a.transform(x), b.transform(x))


def check_weights_as_repeats(method: Method, data: Pair | None = None) -> None:
    """Two repeats give the estimate of a row that is there twice."""
    x, y = data or example()
    repeats = np.arange(len(y)) % 3
    rows = np.repeat(np.arange(len(y)), repeats)
    a = fit_one(method, x, y, repeats=repeats, blocks=False)
    b = fit_one(method, x.isel(case=rows), y[rows], blocks=False)
    assert_same_scores(method, a.transform(x), b.transform(x))


def check_statistics(method: Method, data: Pair | None = None) -> None:
    """Statistics gathered in two parts and added give the fit on the whole."""
    x, y = data or example()
    whole, third = moments(x, y, methods=[method]), len(y) // 3
    a, b = (
        moments(x.isel(case=part), y[part], methods=[method], like=whole)
        for part in np.s_[:third, third:]
    )
    added = fit(a + b, method=method, n_components=1)
    assert_same_scores(method, fit_one(method, x, y, blocks=False).transform(x), added.transform(x))


def _explained(values: xr.DataArray, scores: xr.DataArray) -> float:
    """The share of the variance that a smooth function of the scores explains."""
    target = values.values[:, None].astype(float)
    return float(
        1 - (target - run(smooth(scores.values, target), scores.values)).var() / target.var()
    )
