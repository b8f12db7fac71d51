"""The fast forms of OPG, MAVE and CVE, against their definitions written out pair by pair."""

from dataclasses import replace

import numpy as np
import pytest

import sdrx
from sdrx.plugin import Rows, complement, distance, eigen, orthonormal
from sdrx_plugins.forward import cve, local, mave
from sdrx_plugins.forward.descent import Scope
from sdrx_plugins.forward.local import RIDGE, Neighborhood
from sdrx_plugins.forward.opg import OPG

H = 0.6


def example(n=150, seed=0):
    """Weighted rows with two responses, and a basis near the truth."""
    rng = np.random.default_rng(seed)
    x = rng.standard_normal((n, 5))
    f = np.column_stack([x[:, 0] * x[:, 1], np.sin(x[:, 0])]) + 0.3 * rng.standard_normal((n, 2))
    basis = orthonormal(np.eye(5, 2) + 0.1 * rng.standard_normal((5, 2)))
    return Rows(x=x, y=f, w=rng.uniform(0.5, 2, n)), basis


def stage_of(rows):
    return Scope(sample=rows, n=rows.w.sum(), anchors=(400, 400))


def squared_distances(rows, basis):
    return (((rows.x[:, None] - rows.x) @ basis) ** 2).sum(axis=2)


def direct_fits(rows, basis, regressors, ridge):
    """For each anchor: its share, the rows' weights, the intercept and the slopes."""
    kernel = np.exp(-squared_distances(rows, basis) / (2 * H**2)) * rows.w
    mass = kernel.sum(axis=1)
    share = rows.w * mass / (mass + 2)
    penalty = np.pad(ridge, (1, 0))
    for j, weight in enumerate(kernel):
        design = np.column_stack([np.ones(len(weight)), (rows.x - rows.x[j]) @ regressors])
        fit = np.linalg.solve(design.T * weight @ design + penalty, design.T * weight @ rows.y)
        yield share[j] / share.sum(), weight / mass[j], fit[0], fit[1:]


def finite_differences(function, basis, step=1e-5):
    moves = step * np.eye(basis.size).reshape(-1, *basis.shape)
    slopes = [(function(basis + move) - function(basis - move)) / (2 * step) for move in moves]
    return np.reshape(slopes, basis.shape)


@pytest.mark.parametrize("products", [2**22, 500])
def test_opg_takes_the_leading_eigenvectors_of_the_slopes_outer_product(products, monkeypatch):
    monkeypatch.setattr(local, "_PRODUCTS", products)
    rows, basis = example()
    ridge = RIDGE * basis @ basis.T + complement(basis) @ complement(basis).T
    matrix = sum(a * b @ b.T for a, _, _, b in direct_fits(rows, basis, np.eye(5), ridge))
    values, vectors = eigen(matrix)
    found = OPG().step(stage_of(rows), Neighborhood(anchors=rows, basis=basis, bandwidth=H))
    np.testing.assert_allclose(found.spectrum, values, rtol=1e-3)
    assert distance(found.basis, vectors[:, :2]) < 1e-4


def test_mave_has_the_loss_and_gradient_of_its_definition():
    rows, basis = example()
    direct = list(direct_fits(rows, basis, basis, RIDGE * np.eye(2)))

    def loss(moved):
        return sum(
            share * weight @ ((rows.y - a - (rows.x - anchor) @ moved @ b) ** 2).sum(axis=1)
            for anchor, (share, weight, a, b) in zip(rows.x, direct, strict=True)
        )

    window = Neighborhood(anchors=rows, basis=basis, bandwidth=H)
    fits = mave.fits_along(stage_of(rows), window)
    penalty = sum(
        a * RIDGE * (b**2).sum() / m for (a, *_, b), m in zip(direct, fits.mass, strict=True)
    )
    assert fits.loss == pytest.approx(loss(basis) + penalty, rel=1e-4)
    gradient = mave.row_terms(rows, window, fits).gradient
    np.testing.assert_allclose(gradient, finite_differences(loss, basis), atol=1e-4)


def test_mave_ends_where_the_papers_alternation_ends():
    rows, start = example()
    fast = slow = start
    for _ in range(25):
        fast = (
            mave.MAVE()
            .step(stage_of(rows), Neighborhood(anchors=rows, basis=fast, bandwidth=H))
            .basis
        )
        matrix, right, other = 0, 0, complement(slow)
        direct = direct_fits(rows, slow, slow, RIDGE * np.eye(2))
        for anchor, (share, weight, a, b) in zip(rows.x, direct, strict=True):
            gaps = (rows.x - anchor) @ other
            residual = rows.y - a - (rows.x - anchor) @ slow @ b
            matrix += share * np.kron(b @ b.T, gaps.T * weight @ gaps)
            right += share * (gaps.T * weight @ residual @ b.T).T.ravel()
        slow = orthonormal(slow + other @ np.linalg.solve(matrix, right).reshape(2, -1).T)
    assert distance(fast, slow) < 1e-3 < 0.05 < distance(fast, start)


def conditional_variance(rows, weighted, basis):
    kernel = np.exp(-(squared_distances(rows, basis) ** 2) / (2 * (2 * H**2) ** 2)) * rows.w
    mass = kernel.sum(axis=1)
    weight = kernel / mass[:, None]
    variance = (weight * ((rows.y - (weight @ rows.y)[:, None]) ** 2).sum(axis=2)).sum(axis=1)
    others = np.maximum(mass - np.minimum(rows.w, 1), 1e-3)
    return np.average(variance, weights=rows.w * others if weighted else rows.w)


@pytest.mark.parametrize("weighted", [False, True])
def test_cve_has_the_objective_and_gradient_of_its_definition(weighted):
    rows, basis = example(n=400)
    value, gradient = cve.exact_objective(rows, H, weighted, basis)
    assert value == pytest.approx(conditional_variance(rows, weighted, basis), rel=1e-5)
    expected = finite_differences(lambda b: conditional_variance(rows, weighted, b), basis)
    np.testing.assert_allclose(gradient, expected, atol=2e-5)


@pytest.mark.parametrize("weighted", [False, True])
def test_cve_on_anchors_ends_near_the_exact_minimum(weighted, monkeypatch):
    rows, _ = example(n=1800)
    options = {"method": "cve", "weighted": weighted, "sample_weight": rows.w}
    exact = sdrx.fit(rows.x, rows.y, **options)
    monkeypatch.setattr(cve, "EXACT_ROWS", 0)
    anchored = sdrx.fit(rows.x, rows.y, **options)
    assert 0 < sdrx.subspace_distance(exact, anchored) < 0.03
    assert anchored.details.loss == pytest.approx(exact.details.loss.item(), rel=0.03)


def test_subsets_stand_for_unevenly_weighted_rows():
    rows, _ = example(n=5000)
    rows = replace(rows, w=np.exp(2 * rows.x[:, 0]))
    subset = rows.subset(500)
    assert len(subset.w) == 500
    assert subset.w @ subset.x[:, 0] == pytest.approx(rows.w @ rows.x[:, 0], rel=0.03)


def test_merging_adds_the_weights_of_copies_and_keeps_the_order():
    rows, _ = example(n=6)
    merged = rows[np.array([3, 0, 3, 5, 0, 3])].merged()
    np.testing.assert_array_equal(merged.x, rows.x[[3, 0, 5]])
    np.testing.assert_allclose(merged.w, rows.w[[3, 0, 5]] * [3, 2, 1])
