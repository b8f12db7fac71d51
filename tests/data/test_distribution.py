"""Slice edges found by refining counts equal those from sorting all of y."""

import dask.array as da
import numpy as np
import pytest

from sdrx.data.align import align
from sdrx.data.response import Response

RNG = np.random.default_rng(0)
KINDS = {
    "heavy tails": RNG.standard_cauchy(20_000),
    "sorted": np.sort(RNG.standard_normal(20_000)),
    "mostly zero": np.maximum(RNG.standard_normal(20_000) - 1, 0),
    "counts": RNG.poisson(6, 20_000).astype(float),
    "rare values": np.r_[np.zeros(19_997), 1, 2, 3],
    "with gaps": np.where(RNG.random(20_000) < 0.5, np.nan, RNG.random(20_000)),
}


def response(y, weight):
    return Response(*align(np.zeros((len(y), 1)), y, sample_weight=weight))


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("weight", [None, RNG.random(20_000)], ids=["plain", "weighted"])
def test_refined_equals_sorted(kind, weight, out_of_core):
    y = KINDS[kind]
    lazy, whole = response(da.from_array(y, chunks=7000), weight), response(y, weight)
    np.testing.assert_array_equal(lazy.slice_edges(10), whole.slice_edges(10))
    known = ~np.isnan(y)
    expected = np.quantile(
        y[known],
        np.arange(257) / 256,
        method="inverted_cdf",
        weights=None if weight is None else weight[known],
    )
    np.testing.assert_array_equal(lazy.quantiles(), expected)


def test_ranks_are_mid_ranks():
    y = np.array([3.0, 1, 1, 2, 9, 9, 9, 4])
    expected = np.array([3.5, 1, 1, 2.5, 6.5, 6.5, 6.5, 4.5]) / 8
    np.testing.assert_allclose(response(y, None).ranks()(y[:, None])[:, 0], expected)
