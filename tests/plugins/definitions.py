"""Plain pieces from which the plugins' tests write out each method's definition."""

import itertools

import numpy as np
from scipy.spatial.distance import pdist, squareform

import sdrx
from tests.reference.acceptance import draw, largest_sine


def cov(a, b=None):
    a, b = a - a.mean(axis=0), a if b is None else b
    return a.T @ (b - b.mean(axis=0)) / len(a)


def whiten(x, ridge=0.0):
    """z and W. The ridge is added to the correlations."""
    values, vectors = np.linalg.eigh(np.corrcoef(x.T) + ridge * np.eye(x.shape[1]))
    w = vectors / np.sqrt(values) / x.std(axis=0)[:, None]
    return (x - x.mean(axis=0)) @ w, w


def dr_matrix(z, slices):
    """Directional regression's matrix from the mean of (z_i - z_j)(z_i - z_j)' between slices."""
    total = 0
    for k, m in itertools.product(slices, repeat=2):
        steps = (z[k][:, None] - z[m]).reshape(-1, z.shape[1])
        gap = 2 * np.eye(z.shape[1]) - steps.T @ steps / len(steps)
        total += gap @ gap * len(steps) / len(z) ** 2
    return total


def slices_of(y, count):
    return np.argsort(y).reshape(count, -1)


def assert_top(model, matrix, back, tolerance=1e-8):
    """The model has the matrix's leading eigenvalues, and its vectors as mapped back to x."""
    values, vectors = np.linalg.eigh(matrix)
    order = np.argsort(-abs(values))[: model.n_components]
    np.testing.assert_allclose(model.eigenvalues[: len(order)], values[order], rtol=tolerance)
    for k in range(1, len(order) + 1):
        ours, theirs = model.basis.values[:, :k], back @ vectors[:, order[:k]]
        assert sdrx.subspace_distance(ours, theirs) < tolerance


def gaussian_kernel(y):
    """With the median bandwidth, on responses divided by the deviation of their inner quantiles."""
    spread = np.quantile(y, np.arange(1, 256) / 256, axis=0, method="inverted_cdf").std(axis=0)
    distances = pdist((y / spread).reshape(len(y), -1))
    return np.exp(-(squareform(distances) ** 2) / (2 * np.median(distances[distances > 0]) ** 2))


def errors(name, method, draws=10, **options):
    """The errors of a method, given the true dimension, on draws of an acceptance model."""
    return [
        largest_sine(sdrx.fit(x, y, method=method, n_components=truth.shape[1], **options), truth)
        for x, y, truth in (draw(name, seed) for seed in range(draws))
    ]
