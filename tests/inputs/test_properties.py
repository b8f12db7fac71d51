"""The design's invariants, on seeded random cases."""

import tempfile
from pathlib import Path

import dask.array as da
import numpy as np
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st

import sdrx
from tests.support import assert_same_scores, installed

pytestmark = pytest.mark.filterwarnings("ignore::sdrx.SDRWarning")
moment_methods = st.sampled_from(installed(moments=True, reducible=True))


@st.composite
def cases(draw):
    """A generator, x and y, tall or wide, with or without ties."""
    rng = np.random.default_rng(draw(st.integers(0, 2**16)))
    n, p = draw(st.sampled_from([(150, 4), (90, 1), (60, 20), (40, 70)]))
    x = rng.standard_normal((n, p)) * rng.uniform(0.5, 3, p) + rng.standard_normal((n, 1))
    y = np.exp(x[:, 0] / 2) + 0.2 * rng.standard_normal(n)
    return rng, x, draw(st.sampled_from([y, y.round(1), np.maximum(y, 1)]))


def scores(method, x, y, at, **options):
    return sdrx.fit(x, y, method=method, n_components=1, **options).transform(at)


def cuts(rng, size):
    return tuple(np.diff(np.sort(np.r_[0, rng.integers(0, size + 1, 3), size])).tolist())


@given(moment_methods, cases())
def test_chunking(method, case):
    rng, x, y = case
    lazy = da.from_array(x, chunks=[cuts(rng, size) for size in x.shape])
    found = scores(method, lazy, da.from_array(y, chunks=[cuts(rng, len(y))]), lazy)
    assert_same_scores(scores(method, x, y, x), found)


@given(moment_methods, cases())
def test_row_order(method, case):
    rng, x, y = case
    order = rng.permutation(len(y))
    a, b = sdrx.fit(x, y, method=method), sdrx.fit(x[order], y[order], method=method)
    assert_same_scores(a.transform(x), b.transform(x))


@given(st.sampled_from(installed(moments=True, whitens=True)), cases())
def test_affine_changes_of_x(method, case):
    rng, x, y = case
    x = x[:, :4]
    moved = x @ (rng.standard_normal((x.shape[1],) * 2) + 3 * np.eye(x.shape[1])) + 1e3
    a, b = scores(method, x, y, x), scores(method, moved, y, moved)
    assert_same_scores(a, b * np.sign(np.vdot(a, b)))


@given(moment_methods, cases())
def test_weights_as_repeats(method, case):
    rng, x, y = case
    weight = rng.integers(0, 4, len(y))
    rows = np.repeat(np.arange(len(y)), weight)
    found = scores(method, x, y, x, repeats=weight, blocks=False)
    assert_same_scores(scores(method, x[rows], y[rows], x, blocks=False), found)


@given(moment_methods, cases(), st.sampled_from(["m.nc", "m.zarr"]), st.text(min_size=1))
def test_save_and_load(method, case, name, label):
    _, x, y = case
    x = xr.DataArray(x, {"f": [f"{label}{i}" for i in range(x.shape[1])]}, ("t", "f"), label)
    model = x.sdr.fit(y, dim="t", method=method, link="linear")
    with tempfile.TemporaryDirectory() as folder:
        model.save(Path(folder, name))
        loaded = sdrx.load(Path(folder, name))
    xr.testing.assert_identical(loaded.to_dataset(), model.to_dataset())
    xr.testing.assert_allclose(loaded.predict(x), model.predict(x), rtol=1e-12)
