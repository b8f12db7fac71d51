"""What the engine assumes of Dask: fusion, sizes, and graphs that stay small."""

import contextlib
import io
import os
import pickle
import subprocess
import sys
import threading
import time
import warnings
import weakref
from dataclasses import replace

import cloudpickle
import dask
import dask.array as da
import numpy as np
import pytest
import xarray as xr
from dask.sizeof import sizeof

import sdrx
from sdrx import engine
from sdrx.engine import graphs, threads
from tests.support import Counted

rng = np.random.default_rng(2)
X = rng.standard_normal((1600, 5))
Y = X[:, 0] + rng.standard_normal(1600)


class Watching:
    """A scheduler that keeps each graph, and what was asked of it."""

    def __init__(self):
        self.graphs, self.results = [], []

    def __call__(self, graph, keys, **_):
        self.graphs.append(dict(graph if isinstance(graph, dict) else graph.__dask_graph__()))
        self.results.append(dask.get(self.graphs[-1], keys))
        return self.results[-1]


def watched(*data, **options):
    with dask.config.set(scheduler=(watching := Watching())):
        sdrx.fit(*data, **options)
    return watching


@pytest.mark.parametrize("y_kind", ["stored", "in memory", "absent"])
def test_a_chunk_is_read_and_summed_in_one_task(tmp_path, y_kind):
    data = xr.Dataset({"x": (("band", "case"), X.T), "y": ("case", Y)})
    data.chunk(case=25).to_zarr(tmp_path / "a.zarr", consolidated=False)
    stored = xr.open_zarr(tmp_path / "a.zarr", consolidated=False)
    y = {"stored": stored.y, "in memory": data.y, "absent": None}[y_kind]
    graph = watched(stored.x, y, method="pca" if y is None else "ols", dim="case").graphs[-1]
    assert len(graph) <= 64 + (16 + 4 + 1) + 5  # the chunks, the tree, and the shared nodes


def test_chunks_are_let_go_as_the_pass_runs():
    alive, most = weakref.WeakValueDictionary(), []

    def read(block_id):
        alive[block_id] = chunk = X[25 * block_id[0] :][:25].copy()
        most.append(len(alive))
        return chunk

    x = da.map_blocks(read, chunks=((25,) * 64, (5,)), meta=X[:0])
    with dask.config.set(num_workers=2):
        sdrx.fit(x, x[:, 0] ** 3, method="dr")
    assert max(most) <= 6


def test_what_reaches_the_client_does_not_grow_with_the_chunks():
    few, many = (
        len(pickle.dumps(watched(da.from_array(X, (rows, 5)), Y, method="dr").results))
        for rows in (800, 8)
    )
    assert many < 1.1 * few


def test_a_graph_names_nothing_that_a_worker_might_lack():
    (graph,) = watched(da.from_array(X, (200, 5)), Y, method="pir").graphs

    class Strict(pickle.Unpickler):
        def find_class(self, module, name):
            assert not module.startswith("sdrx")
            return super().find_class(module, name)

    assert len(Strict(io.BytesIO(cloudpickle.dumps(graph))).load()) == len(graph)


def test_a_partial_result_knows_its_size():
    x = da.from_array(rng.standard_normal((1600, 100)), (800, 100))
    (result,) = watched(x, Y, method="save", slices=4).results
    partial = np.ravel(result)[0]
    assert 0.5 < sizeof(partial) / len(pickle.dumps(partial)) < 2
    assert sizeof(partial) > 4 * 100 * 100 * 8


def test_a_large_y_in_memory_is_sent_to_a_cluster_once(client, monkeypatch, out_of_core):
    x = da.random.default_rng(0).standard_normal((1_400_000, 2), chunks=(200_000, 2))
    y = x[:, 0].compute() ** 2
    sent, submit = [], client.compute

    def compute(collections):
        sent.append(len(cloudpickle.dumps([dict(c.dask) for c in collections])))
        return submit(collections)

    monkeypatch.setattr(client, "compute", compute)
    with warnings.catch_warnings():
        warnings.filterwarnings("error", "Sending large graph")
        model = sdrx.fit(x, y, method="phd", n_components=1)
    assert len(sent) == 2 and max(sent) < y.nbytes / 20
    assert sdrx.subspace_distance(model, np.eye(2, 1)) < 0.01


def test_spans_read_only_the_chunks_that_they_meet():
    source = Counted(X)
    task = engine.Task(
        function=lambda blocks, window: [(window[0].start, blocks[1][0])], sample_axes=1
    )
    arrays = [source.chunked((100, 5)), Y]
    found = engine.reduce([(replace(task, spans=[(150, 300), (1599, 1600)]), arrays)])
    assert found == [(start, Y[start]) for start in (100, 200, 1500)]
    assert source.reads == 3 / 16
    assert engine.reduce([(replace(task, spans=[]), arrays)]) is None


def test_row_chunks_of_wide_data_turn_into_columns_a_slab_at_a_time(monkeypatch):
    monkeypatch.setattr(graphs, "_SLAB_BYTES", 20_000)
    monkeypatch.setattr(graphs, "_WHOLE_BYTES", 8_000)
    found = sdrx.fit(da.from_array(X.T, (2, 1600)), method="pca")
    np.testing.assert_allclose(found.basis, sdrx.fit(X.T, method="pca").basis, atol=1e-10)


def test_an_error_stops_the_other_threads_at_their_next_block(monkeypatch):
    monkeypatch.setattr(threads, "single_threaded_blas", lambda: contextlib.nullcontext(2))
    seen, other_began = [], threading.Event()

    def block(blocks, window):
        if window[0].start == 0:
            other_began.wait(10)
            raise ZeroDivisionError
        other_began.set()
        seen.append(time.sleep(0.01))

    with pytest.raises(ZeroDivisionError):
        engine.reduce([(engine.Task(function=block, sample_axes=1, values=1), [Y])])
    assert len(seen) < 200  # a thread's run of blocks


def test_dask_with_array_query_planning():
    code = """
import dask.array as da, numpy as np, xarray as xr, sdrx
assert da.array_expr_enabled()
x = np.random.default_rng(0).standard_normal((300, 4))
y = x[:, 0] + x[:, 1] ** 2
lazy_x = xr.DataArray(da.from_array(x, chunks=(3, 3)), dims=("case", "band"))
lazy_y = xr.DataArray(da.from_array(y, chunks=70), dims="case")
found, expected = sdrx.fit(lazy_x, lazy_y, method="dr"), sdrx.fit(x, y, method="dr")
np.testing.assert_allclose(found.transform(lazy_x).data.compute(), expected.transform(x), atol=1e-9)
"""
    env = os.environ | {"DASK_ARRAY__QUERY_PLANNING": "True"}
    done = subprocess.run([sys.executable, "-c", code], env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
