import numpy as np
import pytest

from sdrx.numerics.accumulation import accumulate


@pytest.mark.parametrize("order", ["C", "F"])
@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize("offset", [0, 300])
@pytest.mark.parametrize("weighted", [False, True])
def test_groups_against_numpy(order, dtype, offset, weighted):
    rng = np.random.default_rng(0)
    x = np.asarray(rng.standard_normal((30_000, 12)) + offset, dtype, order)
    extra, weight = (
        rng.standard_normal((len(x), 4 * weighted)),
        rng.random(len(x)) if weighted else None,
    )
    labels = {"a": rng.integers(3, size=len(x)), "b": rng.integers(4, size=len(x))}
    labels["means"] = rng.integers(50, size=len(x))
    halves = [
        accumulate(
            x[rows],
            extra[rows],
            weight[rows] if weighted else None,
            covariances_by={k: (labels[k][rows], labels[k].max() + 1) for k in "ab"},
            means_by={"means": (labels["means"][rows], 50)},
        )
        for rows in np.s_[:100, 100:]
    ]
    for key, label in labels.items():
        found, rows = halves[0][1][key] + halves[1][1][key], label == 2
        values, w = np.hstack([x, extra])[rows], weight[rows] if weighted else None
        np.testing.assert_allclose(found.mean(2), np.average(values, 0, w), atol=1e-11)
        if key != "means":
            expected = np.cov(values.T, bias=True, aweights=w)
            np.testing.assert_allclose(found.covariance(2), expected, atol=1e-12)


@pytest.mark.parametrize("form", ["columns", "columns reversed", "strided"])
@pytest.mark.parametrize("dtype", [np.float64, np.float32, np.int16])
def test_groups_of_rows_that_do_not_lie_together(form, dtype):
    rng = np.random.default_rng(0)
    x = (9 * rng.standard_normal((20_011, 100))).astype(dtype)
    columns = np.asfortranarray(x)
    x = {"columns": columns, "columns reversed": columns[:5:-1], "strided": x[:, ::2]}[form]
    # One group fills several tiles of a stripe, and another is absent from some stripes.
    label, weight = rng.choice(3, len(x), p=[0.9, 0.0995, 0.0005]), rng.random(len(x))
    parts = {"covariances_by": {"a": (label, 3)}, "means_by": {"b": (label, 3)}}
    seen = []
    _, groups, _ = accumulate(x, x[:, :0], weight, check=lambda v: seen.append(v.size), **parts)
    assert sum(seen) == x.size
    for group in range(3):
        values, w = x[label == group], weight[label == group]
        expected = np.cov(values.T, bias=True, aweights=w)
        np.testing.assert_allclose(groups["a"].covariance(group), expected, atol=1e-11)
        np.testing.assert_allclose(groups["b"].mean(group), np.average(values, 0, w), atol=1e-11)


def test_an_offset_of_1e8_costs_no_precision():
    small = np.random.default_rng(0).integers(-1000, 1000, (5000, 3)) / 1024
    x = np.column_stack([small + 1e8, np.full(5000, 273.15)])
    a, b = (
        accumulate(part, part[:, :0], None, covariances_by={}, means_by={})[0]
        for part in np.split(x, 2)
    )
    covariance = (a + b).covariance()
    np.testing.assert_allclose(covariance[:3, :3], np.cov(small.T, bias=True), atol=1e-15)
    assert not covariance[3].any()
