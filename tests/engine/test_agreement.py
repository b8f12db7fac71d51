"""One answer from NumPy, from any chunks and from a cluster, in the reads that are promised."""

import dask
import dask.array as da
import numpy as np
import pytest
import xarray as xr

import sdrx
from tests.support import Counted, assert_same_scores, installed

rng = np.random.default_rng(1)
X = rng.standard_normal((600, 6)) @ rng.standard_normal((6, 6)) + 300
Z = (X - X.mean(axis=0)) / X.std(axis=0)
Y = Z[:, 0] + Z[:, 1] ** 2 + 0.3 * rng.standard_normal(600)
WEIGHT = rng.uniform(0.5, 2, 600)

METHODS = [*installed(moments=True), sdrx.method("phd", form="response"), sdrx.method("phd")]
each_method = pytest.mark.parametrize("method", METHODS, ids=repr)
CHUNKS = {
    "rows": ((100, 6), 100),
    "features": ((600, 2), None),
    "both, and y otherwise": ((250, 4), 170),
    "empty and single rows": (((0, 1, 1, 298, 0, 300), (6,)), ((599, 0, 1),)),
    "y alone": (None, 200),
}


def lazy(array, chunks):
    return array if chunks is None else da.from_array(array, chunks=chunks)


def assert_same(found, expected):
    assert found.n_samples == expected.n_samples
    assert_same_scores(found.transform(X), expected.transform(X), 1e-6)


@each_method
def test_any_chunks_give_the_answer_from_numpy(method):
    expected = sdrx.fit(X, Y, method=method)
    for x_chunks, y_chunks in CHUNKS.values():
        assert_same(sdrx.fit(lazy(X, x_chunks), lazy(Y, y_chunks), method=method), expected)


@each_method
def test_a_cluster_gives_the_answer_from_numpy(method, client):
    found = sdrx.fit(lazy(X, (150, 4)), lazy(Y, 200), method=method, sample_weight=WEIGHT)
    assert_same(found, sdrx.fit(X, Y, method=method, sample_weight=WEIGHT))


def test_wide_data_and_lazy_results_on_a_cluster(client):
    wide = rng.standard_normal((30, 200))
    expected = sdrx.fit(wide, wide[:, 0], method="pls", n_components=2)
    found = sdrx.fit(lazy(wide, (8, 70)), wide[:, 0], method="pls", n_components=2)
    prediction = found.predict(lazy(wide, (8, 70)))
    assert prediction.chunks
    np.testing.assert_allclose(prediction, expected.predict(wide), atol=1e-9)


def test_an_error_in_a_task_keeps_its_type_and_labels(client):
    x = xr.DataArray(X.copy(), {"case": np.arange(600) + 1000}, ("case", "band"))
    x[412, 3] = np.inf
    with pytest.raises(sdrx.InputError, match="1412"):
        sdrx.fit(x.chunk(case=100), Y, method="sir", dim="case")


def test_a_chosen_scheduler_wins_over_an_active_client(client):
    x = Counted(X)
    with dask.config.set(scheduler="synchronous"):
        sdrx.fit(x.chunked((100, 6)), Y, method="sir")
    assert x.reads == 1  # a worker would have counted on its own copy


@each_method
def test_x_is_read_once_or_twice_and_y_a_few_times(method, monkeypatch):
    monkeypatch.setattr(sdrx.plugin.problem, "CACHE_VALUES", 0)
    for chunks in [(100, 6), (30, 4)]:
        x, y = Counted(X), Counted(Y)
        sdrx.fit(x.chunked(chunks), y.chunked(75), method=method)
        assert x.reads == (1 if method.traits.moments else 2)
        assert y.reads <= x.reads + 1


def test_a_y_too_large_to_gather_costs_no_read_of_x(out_of_core):
    x, y = Counted(X), Counted(Y)
    found = sdrx.fit(x.chunked((100, 6)), y.chunked(100), method="dr")
    assert x.reads == 1
    assert y.reads <= 6
    assert_same(found, sdrx.fit(X, Y, method="dr"))


def test_y_derived_from_x_shares_the_read_in_each_pass():
    source = Counted(X)
    x = source.chunked((100, 6))
    sdrx.fit(x, (x**2).sum(axis=1), method="sir")
    assert source.reads == 2  # one for the slice edges, which need y, and one for the moments
