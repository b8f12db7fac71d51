"""The wide and randomised routes, regularisation, and limits."""

import tracemalloc

import dask
import dask.array as da
import numpy as np
import pytest
import xarray as xr

import sdrx
from sdrx.engine import graphs
from sdrx.pipeline import routes
from tests.reference import fields
from tests.support import Counted, assert_same_scores, installed


def field(n=50, p=400, seed=0):
    rng = np.random.default_rng(seed)
    modes = rng.standard_normal((n, 4)) * [8, 5, 3, 2]
    x = modes @ rng.standard_normal((4, p)) + rng.standard_normal((n, p)) + 280
    return x, modes[:, 1] + modes[:, 2] ** 2 / 3 + rng.standard_normal(n)


X, Y = field()
VARIANTS = [sdrx.method("pfc", structure=s) for s in ("diagonal", "isotropic")]


def test_pca_is_the_singular_value_decomposition():
    u, s, vt = np.linalg.svd(X - X.mean(axis=0), full_matrices=False)
    model = sdrx.fit(X, method="pca", n_components=5)
    np.testing.assert_allclose(model.eigenvalues, s[:49] ** 2 / 50)
    np.testing.assert_allclose(abs(model.basis), abs(vt[:5].T), atol=1e-10)
    np.testing.assert_allclose(abs(model.transform(X)), abs(u * s)[:, :5], atol=1e-9)


@pytest.mark.parametrize("method", installed(moments=True, reducible=True) + VARIANTS, ids=repr)
@pytest.mark.parametrize("weighted", [False, True])
def test_the_wide_route_equals_the_tall_one(method, weighted, monkeypatch):
    options = {"method": method, "feature_weight": np.linspace(0, 2, 400), "link": "linear"}
    options["sample_weight"] = np.linspace(0.5, 2, 50) if weighted else None
    wide = sdrx.fit(X, Y, **options)
    monkeypatch.setattr(routes, "_route", lambda *_: "tall")
    tall, new = sdrx.fit(X, Y, **options), field(seed=1)[0]
    assert_same_scores(tall.transform(new), wide.transform(new))
    np.testing.assert_allclose(wide.patterns, tall.patterns, atol=1e-5)
    np.testing.assert_allclose(wide.predict(new), tall.predict(new), atol=1e-5)
    for name in {"vip", "log_likelihood", "explained_variance_ratio"} & set(tall.details):
        np.testing.assert_allclose(wide.details[name], tall.details[name], rtol=1e-6)


@pytest.mark.parametrize("chunks", [(-1, 7, -1), (7, -1, -1), (20, 9, 6)])
def test_two_passes_chunked_on_any_axis(chunks):
    x = np.where(np.arange(400) % 7 == 0, np.nan, X).reshape(50, 20, 20)
    counted = Counted(x)
    lazy = xr.DataArray(counted.chunked(chunks), dims=("t", "i", "j"))
    models = lazy.sdr.fit_many(Y, dim="t", methods=["pca", "sir", "pls"])
    assert counted.reads == 2
    for name, model in models.items():
        expected = sdrx.fit(x, Y, method=name)
        np.testing.assert_allclose(model.basis, expected.basis, atol=1e-9)


def test_large_row_chunks_are_turned_a_slab_at_a_time(monkeypatch):
    monkeypatch.setattr(graphs, "_SLAB_BYTES", X.nbytes // 3)
    monkeypatch.setattr(graphs, "_WHOLE_BYTES", X.nbytes // 10)
    model = sdrx.fit(da.from_array(X, chunks=(5, -1)), Y, method="sir")
    np.testing.assert_allclose(model.basis, sdrx.fit(X, Y, method="sir").basis, atol=1e-9)


def test_wide_data_on_a_cluster(client):
    model = sdrx.fit(da.from_array(X, chunks=(20, 150)), Y, method="pls")
    np.testing.assert_allclose(model.basis, sdrx.fit(X, Y, method="pls").basis, atol=1e-9)


def test_no_square_matrix_on_the_long_side():
    x = np.random.default_rng(0).standard_normal((200, 100_000), np.float32)
    tracemalloc.start()
    sdrx.fit(x, x[:, 0], method="sir")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < x.nbytes / 2


def test_float32_rounding_is_not_rank():
    low_rank = (X[:, :3] - 280) @ np.random.default_rng(0).standard_normal((3, 400)) / 10 + 280
    for x in (low_rank, low_rank[:, :8]):
        assert sdrx.fit(x.astype(np.float32), method="pca").details["rank"] == 3


@pytest.mark.parametrize("shape", [(300, 500), (500, 300)])
def test_the_randomised_route_is_checked_and_reported(shape, monkeypatch):
    x, y = field(*shape)
    exact = sdrx.fit(x, method="pca", n_components=3)
    monkeypatch.setattr(routes, "EXACT_LIMIT", 100)
    model = sdrx.fit(da.from_array(x, chunks=128), method="pca", n_components=3)
    assert model.details.range_residual < 1e-4
    assert "Randomised route" in model.summary()
    np.testing.assert_allclose(model.basis, exact.basis, atol=1e-5)
    np.testing.assert_allclose(
        model.details.explained_variance_ratio, exact.details.explained_variance_ratio
    )
    scores = sdrx.fit(x, y, method="sir").transform(x)
    np.testing.assert_allclose(np.cov(scores.T, bias=True), np.eye(2), atol=1e-9)
    with pytest.warns(sdrx.SDRWarning, match="too flat"):
        sdrx.fit(np.random.default_rng(0).standard_normal(shape), method="pca")


def test_ridge_and_max_rank_are_what_they_say():
    x, y = X[:, :30], Y
    z = (x - x.mean(axis=0)) / x.std(axis=0)
    ridged = np.linalg.solve(z.T @ z / 50 + 0.7 * np.eye(30), z.T @ y / 50) / x.std(axis=0)
    model = sdrx.fit(x, y, method="ols", ridge=0.7)
    np.testing.assert_allclose(model.coefficients, ridged)
    assert "a ridge of 0.7" in model.summary()
    model = sdrx.fit(x, y, method="ols", max_rank=4)
    pcr = sdrx.fit(x, y, method="pcr", n_components=4, standardize=True)
    np.testing.assert_allclose(model.coefficients, pcr.coefficients)
    assert "leading 4 principal" in model.summary()
    with pytest.raises(sdrx.InputError, match="does not whiten"):
        sdrx.fit(x, y, method="pls", ridge=1)


def test_regularisation_is_off_from_five_samples_a_feature_after_masking():
    x = np.where(np.arange(400) < 10, X, np.nan)
    assert "Regularised" not in sdrx.fit(x, Y, method="sir").summary()
    assert "Regularised" in sdrx.fit(x[1:], Y[1:], method="sir").summary()


@pytest.mark.parametrize("noise", [0.3, 1])
def test_default_skill_on_a_fresh_field_is_near_that_of_pls(noise):
    x = fields.load(*fields.FRESH["E1 air temperature"])
    pls, *others = fields.skills(x, ["pls", "sir", "pfc"], noise, draws=4)
    assert min(others) > pls - 0.05


def test_a_fit_too_large_is_refused_unread_and_the_way_out_works():
    x, y = field(2000, 300)
    counted = Counted(x)
    with dask.config.set({"sdrx.memory-limit": "50MB"}):
        with pytest.raises(sdrx.InputError, match=r"would need about.*max_rank="):
            sdrx.fit(counted.chunked(500), y, method="dr", slices=20)
        assert counted.reads == 0
        assert sdrx.fit(x, y, method="dr", slices=20, max_rank=10).details.max_rank == 10


def test_a_terabyte_square_is_refused_at_once():
    with pytest.raises(sdrx.InputError, match="would need about"):
        sdrx.fit(da.zeros((10**7, 10**6), chunks=10**6), method="pca", max_rank=1000)
