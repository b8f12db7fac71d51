"""Small chunks are joined before a fit, and a chunked y is read once."""

import threading

import dask.array as da
import numpy as np
import pytest
import xarray as xr

import sdrx
from sdrx.engine import joining
from tests.support import Counted

rng = np.random.default_rng(3)
X = rng.standard_normal((2003, 4))
Y = X[:, 0] + X[:, 1] ** 2 + rng.standard_normal(2003)
W = rng.random(2003)


def assert_fits_as_in_memory(found, x=X, y=Y, **options):
    expected = sdrx.fit(x, y, method="dr", **options)
    np.testing.assert_allclose(found.basis, expected.basis, atol=1e-9)


def test_neighbours_in_a_store_are_read_together_and_y_only_once():
    x, y, w = Counted(X), Counted(Y), Counted(W)
    found = sdrx.fit(x.chunked((4, 4)), y.chunked(4), sample_weight=w.chunked(4), method="dr")
    assert_fits_as_in_memory(found, sample_weight=W)
    assert x.reads == y.reads == 1
    assert 64 <= np.count_nonzero(x.sizes) == np.count_nonzero(y.sizes) < 128


def test_a_y_made_from_x_still_shares_its_reads(out_of_core):
    source = Counted(X)
    x = source.chunked((8, 4))
    sdrx.fit(x, x.sum(axis=1), method="ols")
    joined, source.sizes = source.reads, []
    x = source.chunked((500, 4))
    sdrx.fit(x, x.sum(axis=1), method="ols")
    assert joined == source.reads


def test_a_function_of_each_chunk_sees_the_chunks_it_was_written_for():
    x = Counted(X).chunked((8, 4)).map_blocks(lambda chunk: chunk - chunk[0], meta=X[:0])
    assert_fits_as_in_memory(sdrx.fit(x, Y, method="dr"), x.compute())


@pytest.mark.parametrize("inline", [False, True])
def test_a_store_is_still_read_under_its_lock(inline):
    lock = threading.Lock()

    class Guarded(Counted):
        def __getitem__(self, key):
            assert lock.locked() or not self.values[key].size
            return super().__getitem__(key)

    x = da.from_array(Guarded(X), (8, 2), name=False, lock=lock, meta=X[:0], inline_array=inline)
    assert_fits_as_in_memory(sdrx.fit(x, Y, method="dr"))


def test_a_stored_dataset_keeps_what_it_declares_missing_on_a_cluster(tmp_path, client):
    holed = np.where(np.arange(len(X))[:, None] == 77, 60, X)
    data = xr.Dataset({"x": (("band", "case"), holed.T, {"valid_max": 50}), "y": ("case", Y)})
    data.chunk(case=15).to_zarr(tmp_path / "a.zarr", consolidated=False)
    stored = xr.open_zarr(tmp_path / "a.zarr", consolidated=False)
    found, expected = (sdrx.fit(own, "y", method="dr", dim="case") for own in (stored, data))
    assert found.n_samples == len(X) - 1
    np.testing.assert_allclose(found.basis, expected.basis, atol=1e-9)
    assert found.transform(stored).chunksizes["case"] == stored.chunksizes["case"]


@pytest.mark.parametrize("chunks", [(2**8, 2**8), (2**14, 2**4), (2**4, 2**14), (2**12, 2**12)])
def test_joined_chunks_stay_within_their_size(chunks):
    array = da.zeros((2**14, 2**14), chunks=chunks)
    (found,) = joining.joined([array])
    assert np.prod(found.chunksize) * 8 <= max(2**24, np.prod(chunks) * 8)
    assert found.npartitions < array.npartitions or np.prod(chunks) * 8 > 2**23
