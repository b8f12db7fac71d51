"""The landmark forms against n x n matrices, and their gradients against finite differences."""

import functools

import numpy as np
import pytest

from sdrx.plugin import Rows
from sdrx_plugins.kernel import criteria
from sdrx_plugins.kernel.descent import SpanCriterion
from sdrx_plugins.kernel.landmarks import evaluate
from sdrx_plugins.kernel.lsr_noise import Noise
from sdrx_plugins.kernel.search import Evidence, posterior

N, RIDGE = 40, 0.3
rng = np.random.default_rng(0)
X, MATRIX = rng.standard_normal((N, 4)), rng.standard_normal((4, 2))
V = np.column_stack([np.sin(X[:, 0]), X[:, 1] ** 2]) + 0.3 * rng.standard_normal((N, 2))
ROWS = Rows(x=X, y=V, w=rng.integers(1, 4, N).astype(float))
CRITERIA = {
    "trace": criteria.trace,
    "determinant": functools.partial(criteria.determinant, 0.01),
    "hsic": criteria.hsic,
    "evidence": functools.partial(criteria.evidence, 70, 1.5),
}


def assert_gradient(function, point, gradient):
    for direction in np.random.default_rng(1).standard_normal((3, *point.shape)):
        slope = (function(point + 1e-5 * direction) - function(point - 1e-5 * direction)) / 2e-5
        assert np.vdot(gradient, direction) == pytest.approx(slope, rel=1e-4, abs=1e-6)


def direct(name):
    """Each definition, on rows that are repeated in place of their weights."""
    u, v = (np.repeat(part, ROWS.w.astype(int), axis=0) for part in (X @ MATRIX, V))
    identity = np.eye(len(u))
    centre = identity - 1 / len(u)
    g = centre @ np.exp(-((u[:, None] - u) ** 2).sum(axis=2) / 2) @ centre
    gy = centre @ v @ v.T @ centre
    inverse = np.linalg.inv(g + RIDGE * identity)
    residual = np.log(RIDGE * np.trace(gy @ inverse))
    if name == "determinant":
        ridge, scatter = 0.01 * gy.trace(), np.linalg.eigvalsh(v.T @ centre @ v)
        ay, au = gy @ np.linalg.inv(gy + ridge * identity), g @ inverse
        constant = np.log((scatter + ridge) ** 2 / scatter).sum()
        return np.linalg.slogdet(identity - ay @ au @ au @ ay)[1] + constant
    evidence = 0.75 * (70 * residual + np.linalg.slogdet(identity + g / RIDGE)[1])
    return {"trace": residual, "hsic": -np.log(np.trace(g @ gy) / RIDGE), "evidence": evidence}[
        name
    ]


@pytest.mark.parametrize("name", CRITERIA)
def test_with_every_row_a_landmark_a_criterion_is_its_definition(name):
    assert evaluate(CRITERIA[name], ROWS, X, MATRIX, RIDGE).value == pytest.approx(
        direct(name), rel=1e-4
    )


@pytest.mark.parametrize("name", CRITERIA)
def test_gradients_in_the_matrix_and_the_ridge(name):
    at = functools.partial(evaluate, CRITERIA[name], ROWS, X[:12])
    found = at(MATRIX, RIDGE)
    assert_gradient(lambda matrix: at(matrix, RIDGE).value, MATRIX, found.gradient)
    assert_gradient(
        lambda log: at(MATRIX, np.exp(log[0])).value, np.log([RIDGE]), found.ridge_gradient
    )


@pytest.mark.parametrize("metric", [MATRIX, 0.7], ids=["matrix", "bandwidth"])
def test_gradient_in_the_basis(metric):
    basis = np.linalg.qr(MATRIX + 0.3)[0]
    objective = SpanCriterion(
        criterion=criteria.trace, metric=metric, ridge=RIDGE, landmarks=X[:12]
    )
    assert_gradient(lambda b: objective(ROWS, b)[0], basis, objective(ROWS, basis)[1])


def test_gradient_of_the_posterior_of_two_regressions():
    tasks = [Evidence.of(Rows(x=X, y=V[:, [k]], w=ROWS.w), 2) for k in (0, 1)]
    at = functools.partial(posterior, tasks, [X[:12], X[12:20]])
    point = np.append(MATRIX, [0.1, -0.2, 0.3, 0, -1, 0.5])
    assert_gradient(lambda z: at(z)[0], point, at(point)[1])


def test_the_working_residuals_give_the_gradient_of_the_likelihood():
    noise, y = Noise(resolution=0.1, freedom=3.0, skew=0.3), V[:6, 0]
    values = X[:6, :2].T / 3
    working = noise.working(0.7, values[:, None], y[None])
    score = np.vstack([residual * weight for residual, weight in working])
    assert_gradient(lambda at: -noise.loss(y - at[0], at[1]).sum(), values, score)


@pytest.mark.parametrize(("freedom", "skew"), [(3, 0), (12, -0.6)])
def test_the_noise_has_a_density_and_its_shape_is_recovered(freedom, skew):
    noise, grid = Noise(resolution=1e-9, freedom=freedom, skew=skew), np.linspace(-300, 300, 60001)
    assert np.exp(-noise.loss(grid, 0.4 + 0 * grid)).sum() * 0.01 == pytest.approx(1, abs=1e-4)
    rng = np.random.default_rng(2)
    side = np.where(rng.random(4000) < np.exp(skew) / (2 * np.cosh(skew)), 1, -1)
    e = 1 + 2 * side * np.exp(skew * side) * np.abs(rng.standard_t(freedom, 4000))
    found, mode, shift = Noise(resolution=1e-9).refitted(e, 0 * e, np.ones(4000))
    assert found == noise
    np.testing.assert_allclose([mode, shift], [1, np.log(2)], atol=0.15)
