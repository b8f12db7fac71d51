"""Datasets and frames of more variables than one of Dask's blockwise steps can take."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import xarray as xr

import sdrx
from sdrx.engine import bundles, run

rng = np.random.default_rng(4)
X = rng.standard_normal((120, 40))
Y = X[:, 0] + X[:, 39] + rng.standard_normal(120)
DATA = xr.Dataset({f"v{i}": ("sample", column) for i, column in enumerate(X.T)})


@pytest.fixture(autouse=True)
def _few_inputs(monkeypatch):
    monkeypatch.setattr(bundles, "MOST_INPUTS", 16)


def lazy_variously():
    """In two chunkings and in memory."""
    lazy = DATA.chunk(sample=50)
    return lazy.assign(v3=DATA.v3, v5=DATA.v5.chunk(70), v6=DATA.v6.chunk(70), v7=DATA.v7.chunk(9))


@pytest.mark.parametrize("rows", [120, 30])
@pytest.mark.parametrize("batch_values", [200, 2**23])
def test_chunked_variables_fit_and_transform_as_one_matrix(rows, batch_values, monkeypatch):
    monkeypatch.setattr(run, "_BATCH_VALUES", batch_values)
    lazy, options = lazy_variously(), {"method": "pls", "n_components": 2}
    scores = sdrx.fit(lazy.head(rows), Y[:rows], **options).transform(lazy)
    assert scores.chunks is not None
    expected = sdrx.fit(X[:rows], Y[:rows], **options).transform(X)
    np.testing.assert_allclose(scores, expected, atol=1e-9)
    np.testing.assert_allclose(scores[100:], expected[100:], atol=1e-9)


def test_the_graph_of_a_transform_has_few_layers_however_many_variables():
    scores = sdrx.fit(DATA, Y, method="ols").transform(DATA.chunk(sample=50))
    assert len(scores.data.dask.layers) < 12


def test_each_partition_is_read_once_for_all_its_columns():
    frame, seen = pd.DataFrame(X).add_prefix("v").assign(kind=np.where(Y > 0, "a", "b")), []
    lazy = dd.from_map(lambda i: seen.append(i) or frame[i : i + 60], [0, 60], meta=frame)
    model = sdrx.fit(frame, Y, method="ols")
    scores = model.transform(lazy)
    seen.clear()
    np.testing.assert_allclose(scores.values, model.transform(frame), atol=1e-9)
    assert len(seen) == 2


def test_variables_of_several_shapes_on_a_cluster(client):
    data = DATA.assign(grid=(("sample", "lat"), rng.standard_normal((120, 3))))
    lazy = data.chunk(sample=50, lat=2)
    found, expected = (sdrx.fit(own, Y, method="ols") for own in (lazy, data))
    np.testing.assert_allclose(found.predict(lazy), expected.predict(data), atol=1e-9)
