"""Checks that a method gives the framework what it needs to label, save and chunk a fit."""

from __future__ import annotations

import pickle
import tempfile
import warnings
from pathlib import Path

import numpy as np
import xarray as xr

from sdrx.errors import SDRWarning
from sdrx.fitting import load
from sdrx.pipeline.arguments import RESERVED
from sdrx.plugin import Method
from sdrx.testing.common import Pair, assert_same_scores, example, fit_one, fit_to_predict, fit_two


def check_options(method: Method, data: Pair | None = None) -> None:
    """No option has the name of one of `fit`'s, and the method pickles."""
    taken = sorted(set(method.options()) & set(RESERVED))
    assert not taken, f"fit keeps the options {taken} for itself, so the method would not get them"
    assert pickle.loads(pickle.dumps(method)) == method


def check_labels_and_scale(method: Method, data: Pair | None = None) -> None:
    """Results carry the data's labels, and scores have the documented scale."""
    x, y = data or example()
    model = fit_one(method, x, y)
    scores = model.transform(x)
    assert scores.dims == ("case", "component")
    np.testing.assert_allclose(scores.mean() / scores.std(), 0, atol=1e-5)
    if method.traits.unit_scores:
        np.testing.assert_allclose(scores.var(), 1, rtol=1e-5)
    if model.eigenvalues is not None:
        size = np.abs(model.eigenvalues.values)
        assert (np.diff(size) <= 1e-9 * size.max()).all(), "the eigenvalues are not largest first"
    if isinstance(x, xr.Dataset):
        return
    assert model.patterns.dims == (*x.dims[1:], "component")
    patterns = xr.cov(x, scores, "case", ddof=0) / scores.var("case")
    np.testing.assert_allclose(
        model.patterns.to_numpy(), patterns, atol=1e-5 * abs(patterns).max().item()
    )
    if method.traits.linear:
        direct = ((x - model.mean) * model.directions).sum(x.dims[1:])
        np.testing.assert_allclose(scores, direct.to_numpy(), atol=1e-7 * scores.std().item())


def check_repeats_and_leaves_input(method: Method, data: Pair | None = None) -> None:
    """The same seed gives the same fit, and the input is not written to."""
    x, y = data or example()
    before = x.copy(deep=True), y.copy(deep=True)
    xr.testing.assert_identical(*(fit_one(method, x, y).transform(x) for _ in range(2)))
    assert x.equals(before[0]) and y.equals(before[1]), "the fit changed its input"


def check_chunks(method: Method, data: Pair | None = None) -> None:
    """Chunks do not change the fit, and the scores of chunked data are lazy."""
    x, y = data or example()
    part = 2 * len(y) // 5
    halves = {dim: -(-size // 2) for dim, size in x.sizes.items()}
    lazy = x.chunk(halves | {"case": (1, 0, part, len(y) - part - 1)})
    scores = fit_one(method, lazy, y.chunk(case=77)).transform(lazy)
    assert scores.chunks is not None
    assert_same_scores(method, fit_one(method, x, y).transform(x), scores)


def check_save_and_pickle(method: Method, data: Pair | None = None) -> None:
    """A model that is saved or pickled gives the same results."""
    x, y = data or example()
    model = fit_to_predict(method, x, y)
    with tempfile.TemporaryDirectory() as folder:
        model.save(Path(folder, "model.nc"))
        copies = [load(Path(folder, "model.nc")), pickle.loads(pickle.dumps(model))]
    for copy in copies:
        xr.testing.assert_allclose(copy.predict(x), model.predict(x), rtol=1e-12)
        xr.testing.assert_identical(copy.to_dataset(), model.to_dataset())
        assert copy.summary() == model.summary()


def check_components_and_predictions(method: Method, data: Pair | None = None) -> None:
    """Each number of components is given or refused, and predictions follow y in its units."""
    x, y = data or example()
    y = 1000 + 50 * y / y.std()
    model = fit_to_predict(method, x, y)
    assert model.n_components == 1
    skill = 1 - float(((model.predict(x) - y) ** 2).mean() / y.var())
    by_line = float(xr.corr(model.transform(x)[:, 0], y)) ** 2
    assert skill > by_line / 2 - 0.05, (
        f"the predictions explain {skill:.0%} of y, and a line on the score {by_line:.0%}"
    )
    two = fit_two(method, x, y)
    assert two is None or two.n_components == 2


def check_masks_and_missing_samples(method: Method, data: Pair | None = None) -> None:
    """A masked feature and a missing sample give the fit on the data without them."""
    x, y = data or example()
    dirty = x if data else x.reindex(lon=[0.0, 5.0, 10.0, 15.0])
    model = fit_one(method, dirty.where(x.case != len(y) - 1), y)
    assert model.n_samples == len(y) - 1
    clean = fit_one(method, x.drop_sel(case=len(y) - 1), y)
    assert_same_scores(method, clean.transform(x), model.transform(x))


def check_wide(method: Method, data: Pair | None = None) -> None:
    """With more features than samples the fit is finite, and says if it was regularised."""
    x, y = data or example(n=80)
    if data is None:
        rng, coords = np.random.default_rng(1), {"lat": np.arange(10.0), "lon": np.arange(20.0)}
        wide = x.values.reshape(80, -1) @ rng.standard_normal((6, 200))
        wide += 0.1 * rng.standard_normal(wide.shape)
        x = xr.DataArray(wide.reshape(80, 10, 20), {"case": x.case, **coords})
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", SDRWarning)
        model = fit_one(method, x.isel(case=slice(80)), y[:80])
    assert np.isfinite(model.transform(x)).all()
    crowded = model.n_samples < 5 * model.details["rank"]
    assert "Regularised" in model.summary() or not (method.traits.whitens and crowded)
