"""`mca` and `cca` against singular value decompositions of the data."""

import numpy as np
import pytest

import sdrx
from sdrx_plugins.linear.pca import principal_axes


def pair(n, p, q):
    rng = np.random.default_rng(1)
    factors = rng.standard_normal((n, 3)) * [3, 2, 1]
    sides = [factors @ rng.standard_normal((3, k)) + rng.standard_normal((n, k)) for k in (p, q)]
    return [side - side.mean(axis=0) for side in sides]


def assert_same_columns(found, expected):
    found = np.asarray(found)
    np.testing.assert_allclose(found * np.sign((found * expected).sum(axis=0)), expected, atol=1e-7)


@pytest.mark.parametrize("shape", [(200, 8, 5), (200, 8, 300), (40, 90, 6), (40, 90, 300)])
@pytest.mark.parametrize("standardize", [False, True])
def test_mca_is_the_svd_of_the_cross_covariance(shape, standardize):
    x, y = pair(*shape)
    model = sdrx.fit(x + 5, y - 7, method="mca", n_components=3, standardize=standardize)
    if standardize:
        x, y = x / x.std(axis=0), y / y.std(axis=0)
    left, singular, _ = np.linalg.svd(x.T @ y / len(x), full_matrices=False)
    original = pair(*shape)[0] + 5
    assert_same_columns(model.transform(original), x @ left[:, :3])
    np.testing.assert_allclose(model.details.singular_values, singular[:3])
    fractions = singular[:3] ** 2 / (singular**2).sum()
    np.testing.assert_allclose(model.details.squared_covariance_fraction, fractions)


@pytest.mark.parametrize(
    ("shape", "ranks"),
    [((200, 8, 5), (None, None)), ((200, 8, 300), (None, 4)), ((40, 90, 300), (6, 4))],
)
def test_cca_is_the_svd_of_the_product_of_orthonormal_bases(shape, ranks):
    x, y = pair(*shape)
    model = sdrx.fit(x, y, method="cca", n_components=3, max_rank=ranks[0], response_rank=ranks[1])
    a, b = (
        np.linalg.svd(side / side.std(axis=0), full_matrices=False)[0][:, :rank]
        for side, rank in zip((x, y), ranks, strict=True)
    )
    left, correlations, _ = np.linalg.svd(a.T @ b)
    assert_same_columns(model.transform(x), a @ left[:, :3] * np.sqrt(len(x)))
    np.testing.assert_allclose(model.details.canonical_correlations, correlations[:3])


def test_cca_of_wide_noise_does_not_correlate_perfectly():
    rng = np.random.default_rng(0)
    model = sdrx.fit(rng.standard_normal((100, 300)), rng.standard_normal((100, 200)), method="cca")
    assert model.details.canonical_correlations.max() < 0.9


@pytest.mark.parametrize("unit", [1, 1e-120, 1e120])
@pytest.mark.parametrize("leading", [[9, 5, 3], [4, 4, 4, 4, 4, 4], [7], []])
def test_a_few_axes_of_many_features_are_eigenvectors_also_with_ties(leading, unit):
    turn = np.linalg.qr(np.random.default_rng(0).standard_normal((300, 300)))[0]
    spectrum = np.pad(np.array(leading, float), (0, 300 - len(leading)))
    matrix = turn * spectrum @ turn.T
    values, vectors = principal_axes(unit * matrix, 4)
    np.testing.assert_allclose(values / unit, spectrum, atol=1e-12)
    np.testing.assert_allclose(vectors.T @ vectors, np.eye(4), atol=1e-12)
    np.testing.assert_allclose(matrix @ vectors, vectors * spectrum[:4], atol=1e-12)
