import dask.array as da
import numpy as np
import pytest

from sdrx.data import sampling
from sdrx.data.layout import Field
from sdrx.data.rows import Block
from sdrx.data.table import Table
from tests.support import Counted


def numbered(shape, wrap=lambda x: x):
    """A table whose two features and response are the row's number."""
    y = np.arange(np.prod(shape), dtype=float).reshape(*shape, 1)
    return Table(
        shape=shape,
        fields=(Field(name="x", dims=("feature",), shape=(2,)),),
        x=(wrap(np.repeat(y, 2, axis=-1)),),
        y=y,
    )


def epoch(table, size=100, seed=0):
    return sampling.batches(table, size, np.random.default_rng(seed))


@pytest.fixture
def loads_of_500(monkeypatch):
    monkeypatch.setattr(sampling, "BUFFER_VALUES", 2000)


@pytest.mark.parametrize("shape", [(1,), (333,), (3001,), (20_011,), (3, 4000), (700, 13)])
def test_every_row_comes_once_in_whole_batches(loads_of_500, shape):
    blocks = list(epoch(numbered(shape)))
    assert {len(block) for block in blocks[:-1]} <= {100}
    rows = Block.joined(blocks)
    np.testing.assert_array_equal(np.sort(rows.row), np.arange(np.prod(shape)))
    np.testing.assert_array_equal(rows.x[:, 1], rows.row)
    np.testing.assert_array_equal(rows.y[:, 0], rows.row)


@pytest.mark.parametrize("shape", [(20_011,), (3, 4000), (700, 13)])
def test_loads_are_bounded_whatever_the_shape(loads_of_500, shape):
    loads = sampling._loads(numbered(shape), np.random.default_rng(0))
    assert max(map(len, loads)) < 650


def test_weights_travel_with_their_rows_and_zeros_leave_them_out(loads_of_500):
    table = numbered((6000,)).weighted(lambda row: np.where(row < 5990, 0.0, row))
    rows = Block.joined(list(epoch(table)))
    np.testing.assert_array_equal(np.sort(rows.row), np.arange(5990, 6000))
    np.testing.assert_array_equal(rows.weight, rows.row)


@pytest.mark.parametrize("n", [3000, 40_000])
def test_each_batch_of_sorted_rows_spans_them_all(loads_of_500, n):
    for block in epoch(numbered((n,)), 250):
        gap = np.abs(np.sort(block.row) / n - np.arange(len(block)) / len(block)).max()
        assert gap < 0.15


@pytest.mark.parametrize("n", [1500, 4600])
def test_the_order_follows_the_seed_and_not_the_chunks(loads_of_500, n):
    def order(table, seed=0):
        return Block.joined(list(epoch(table, seed=seed))).row

    chunked = numbered((n,), lambda x: da.from_array(x, chunks=(377, 1)))
    np.testing.assert_array_equal(order(chunked), order(numbered((n,))))
    assert (order(numbered((n,)), 1) != order(numbered((n,)))).mean() > 0.9


def test_the_first_batch_of_much_data_reads_little_of_it(loads_of_500):
    x = Counted(np.zeros((400_000, 2)))
    next(epoch(numbered((400_000,), lambda _: x.chunked((1000, 2)))))
    assert 0 < x.reads < 0.12
