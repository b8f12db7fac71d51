"""The conformance suite: what every method must do. Its traits choose the checks that apply.

In a plugin's tests:

    @sdrx.testing.parametrize_with_checks(["cume"])
    def test_conformance(method, check):
        check(method)
"""

from __future__ import annotations

import pickle
import tempfile
import warnings
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from sdrx.errors import InputError, SDRWarning
from sdrx.fitting import fit, load, moments
from sdrx.model import Model
from sdrx.numerics import Array
from sdrx.pipeline.request import MethodLike
from sdrx.plugin import Method
from sdrx.plugin.registry import method as configured

Check = Callable[[Method], None]

#: How far the unit-variance scores of an iterative method may differ through rounding alone.
ITERATIVE_TOLERANCE = 0.02


def example(n: int = 300, seed: int = 0) -> tuple[xr.DataArray, xr.DataArray]:
    """A small labelled field, and a response with one direction that any method can see."""
    rng = np.random.default_rng(seed)
    values = rng.standard_normal((n, 2, 3))
    index = (values[:, 0, 0] + values[:, 1, 2]) / np.sqrt(2)
    coords = {"case": np.arange(n), "lat": [10.0, 20.0], "lon": [0.0, 5.0, 10.0]}
    x = xr.DataArray(values + 0.5 * index[:, None, None], coords, name="field")
    y = index + index**2 / 2 + 0.1 * rng.standard_normal(n)
    return x, xr.DataArray(y, {"case": coords["case"]}, name="index")


def _fit(method: Method, x: Any, y: Any, **options: Any) -> Model:
    return fit(x, y, method=method, n_components=1, **options)


def _assert_same_scores(method: Method, a: xr.DataArray, b: xr.DataArray) -> None:
    tolerance = 1e-6 if method.traits.moments else ITERATIVE_TOLERANCE
    gap = float(np.sqrt(((a.values - b.values) ** 2).mean() / a.values.var()))
    assert gap < tolerance, f"the scores differ by {gap:.2g} of their spread"


def check_labels_and_scale(method: Method) -> None:
    """Results carry the data's labels, and scores have the documented scale and sign."""
    x, y = example()
    model = _fit(method, x, y)
    scores = model.transform(x)
    assert scores.dims == ("case", "component")
    assert model.patterns.dims == ("lat", "lon", "component")
    np.testing.assert_allclose(scores.mean(), 0, atol=1e-6)
    if method.traits.unit_scores:
        np.testing.assert_allclose(scores.var(), 1, rtol=1e-6)
    patterns = xr.cov(x, scores, "case", ddof=0) / scores.var("case")
    np.testing.assert_allclose(model.patterns.to_numpy(), patterns, atol=1e-6)
    standardised: Array = (patterns / x.std("case")).values
    assert standardised.max() >= -standardised.min()
    if method.traits.linear:
        direct = ((x - model.mean) * model.directions).sum(["lat", "lon"])
        np.testing.assert_allclose(scores, direct.to_numpy(), atol=1e-9)


def check_repeats_and_leaves_input(method: Method) -> None:
    """The same seed gives the same fit, and the input is not written to."""
    x, y = example()
    x.values.flags.writeable = y.values.flags.writeable = False
    xr.testing.assert_identical(*(_fit(method, x, y).transform(x) for _ in range(2)))


def check_chunks(method: Method) -> None:
    """Chunks do not change the fit, and the scores of chunked data are lazy."""
    x, y = example()
    lazy = x.chunk(case=(1, 0, 120, 179), lon=2)
    scores = _fit(method, lazy, y.chunk(case=77)).transform(lazy)
    assert scores.chunks is not None
    _assert_same_scores(method, _fit(method, x, y).transform(x), scores)


def check_save_and_pickle(method: Method) -> None:
    """A model that is saved or pickled gives the same results."""
    x, y = example()
    model = _fit(method, x, y, link=None if method.traits.predicts else "linear")
    with tempfile.TemporaryDirectory() as folder:
        model.save(Path(folder, "model.nc"))
        copies = [load(Path(folder, "model.nc")), pickle.loads(pickle.dumps(model))]
    assert pickle.loads(pickle.dumps(method)) == method
    for copy in copies:
        xr.testing.assert_allclose(copy.predict(x), model.predict(x), rtol=1e-12)
        xr.testing.assert_identical(copy.to_dataset(), model.to_dataset())
        assert copy.summary() == model.summary()


def check_components_and_predictions(method: Method) -> None:
    """Each number of components is given or refused, and predictions are in the units of y."""
    x, y = example()
    y = 1000 + 50 * y
    model = _fit(method, x, y, link=None if method.traits.predicts else "linear")
    assert model.n_components == 1
    assert float(((model.predict(x) - y) ** 2).mean()) < 1.05 * float(y.var())
    try:
        assert fit(x, y, method=method, n_components=2).n_components == 2
    except InputError as error:
        assert "at most 1 " in str(error), error


def check_masks_and_missing_samples(method: Method) -> None:
    """A masked feature and a missing sample give the fit on the data without them."""
    x, y = example()
    dirty = x.reindex(lon=[0.0, 2.0, 5.0, 10.0]).where(x.case != 40)
    model = _fit(method, dirty, y)
    assert model.n_samples == len(y) - 1
    clean = _fit(method, x.drop_sel(case=40), y)
    _assert_same_scores(method, clean.transform(x), model.transform(x))


def check_units(method: Method) -> None:
    """Offsets never change the scores, and with standardising neither do the units of x."""
    x, y = example()
    scale = xr.DataArray([1e-3, 1, 1e4], {"lon": x.lon}) if method.traits.standardize else 1
    moved = (x + 1e4) * scale
    a, b = _fit(method, x, y).transform(x), _fit(method, moved, y + 1e4).transform(moved)
    _assert_same_scores(method, a, b)


def check_wide(method: Method) -> None:
    """With more features than samples the fit is finite, and says if it was regularised."""
    x, y = example(n=80)
    rng = np.random.default_rng(1)
    wide = x.values.reshape(80, -1) @ rng.standard_normal((6, 200))
    wide += 0.1 * rng.standard_normal(wide.shape)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", SDRWarning)
        model = _fit(method, wide, y.values)
    assert np.isfinite(model.transform(wide)).all()
    assert "Regularised" in model.summary() or not method.traits.whitens


def check_kinds_of_response(method: Method) -> None:
    """Classes and several responses are fitted if the traits say so, and refused if not."""
    x, y = example()
    classes = y.copy(data=np.array(["low", "middle", "high"])[np.digitize(y, [-0.2, 0.8])])
    several = xr.concat([y, x.isel(lat=0, lon=1, drop=True)], "response")
    for takes, response in ((method.traits.classes, classes), (method.traits.several, several)):
        try:
            scores = _fit(method, x, response).transform(x)
        except InputError:
            assert method.traits.needs_y and not takes
        else:
            assert np.isfinite(scores).all()


def check_row_order(method: Method) -> None:
    """The order of the rows changes neither the directions nor their signs."""
    x, y = example()
    order = np.argsort(y.values)
    a, b = _fit(method, x, y).transform(x), _fit(method, x[order], y[order]).transform(x)
    _assert_same_scores(method, a, b)


def check_weights_as_repeats(method: Method) -> None:
    """A weight of 2 gives the estimate of a repeated row."""
    x, y = example()
    weight = np.arange(len(y)) % 3
    rows = np.repeat(np.arange(len(y)), weight)
    a, b = _fit(method, x, y, sample_weight=weight), _fit(method, x[rows], y[rows])
    _assert_same_scores(method, a.transform(x), b.transform(x))


def check_statistics(method: Method) -> None:
    """Statistics gathered in two parts and added give the fit on the whole."""
    x, y = example()
    whole = moments(x, y, methods=[method])
    a, b = (moments(x[s], y[s], methods=[method], like=whole) for s in np.s_[:100, 100:])
    _assert_same_scores(
        method, _fit(method, x, y).transform(x), _fit(method, a + b, None).transform(x)
    )


def checks(method: MethodLike) -> list[Check]:
    """The checks that apply to a method."""
    found: list[Check] = [
        check_labels_and_scale,
        check_repeats_and_leaves_input,
        check_chunks,
        check_save_and_pickle,
        check_components_and_predictions,
        check_masks_and_missing_samples,
        check_units,
        check_kinds_of_response,
    ]
    exact: list[Check] = [check_row_order, check_weights_as_repeats, check_statistics]
    traits = configured(method).traits
    return found + [check_wide] * traits.reducible + exact * traits.moments


def check_method(method: MethodLike) -> None:
    """Run every check that applies. The first that fails raises `AssertionError`."""
    for check in checks(method):
        check(configured(method))


def parametrize_with_checks(
    methods: Iterable[MethodLike], expected_failures: Mapping[tuple[str, str], str] | None = None
) -> Any:
    """A pytest decorator that passes `method` and `check` to a test, once for each pair.

    `expected_failures` maps a method's name and a check's name to the reason.
    """
    import pytest

    cases = []
    for method in map(configured, methods):
        for check in checks(method):
            reason = (expected_failures or {}).get((method.name, check.__name__))
            marks = [] if reason is None else [pytest.mark.xfail(reason=reason, strict=True)]
            label = "-".join([method.name, *map(str, method.options().values()), check.__name__])
            cases.append(pytest.param(method, check, marks=marks, id=label))
    return pytest.mark.parametrize(("method", "check"), cases)
