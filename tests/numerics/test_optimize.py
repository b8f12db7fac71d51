import numpy as np
import pytest

from sdrx.plugin import distance, minimize, minimize_subspace


def rosenbrock(z):
    a, b = z
    gradient = [-2 * (1 - a) - 400 * a * (b - a**2), 200 * (b - a**2)]
    return (1 - a) ** 2 + 100 * (b - a**2) ** 2, np.array(gradient)


@pytest.mark.parametrize("scale", [1e-12, 1, 1e12])
def test_the_minimum_is_found_whatever_the_scale_of_the_objective(scale):
    found = minimize(
        lambda z: tuple(scale * part for part in rosenbrock(z)), np.array([-1.2, 1]), tolerance=1e-9
    )
    assert found.converged
    np.testing.assert_allclose(found.point, 1, atol=1e-6)


def test_running_out_of_steps_is_reported():
    start = np.array([-1.2, 1])
    found = minimize(rosenbrock, start, steps=3)
    assert not found.converged
    assert found.value < rosenbrock(start)[0]


def test_a_negligible_gain_ends_the_descent_early():
    def bowl(z):
        return (z**4).sum(), 4 * z**3

    exact, rough = (minimize(bowl, np.array([1.0, 2]), negligible=gain) for gain in (0, 1e-3))
    assert rough.converged and rough.value < 1e-3
    assert rough.evaluations < exact.evaluations / 2


def test_the_exact_preconditioner_solves_a_quadratic_in_one_step():
    curvature = np.geomspace(1, 1e8, 20)
    found = minimize(
        lambda z: (curvature @ z**2 / 2, curvature * z),
        np.full(20, 0.1),
        precondition=lambda gradient: gradient / curvature,
    )
    assert found.converged and found.evaluations == 2
    np.testing.assert_allclose(found.point, 0, atol=1e-12)


def test_the_descent_steps_back_from_where_the_objective_is_undefined():
    def barrier(z):
        return (z[0] - 0.01 * np.log(z[0]), 1 - 0.01 / z) if z[0] > 0 else (np.nan, z)

    assert minimize(barrier, np.ones(1), tolerance=1e-9).point[0] == pytest.approx(0.01, rel=1e-4)


def test_the_leading_eigenspace_maximises_the_trace():
    rng = np.random.default_rng(0)
    vectors = np.linalg.qr(rng.standard_normal((8, 8)))[0]
    matrix = vectors * np.arange(8, 0, -1) @ vectors.T
    found = minimize_subspace(
        lambda b: (-np.trace(b.T @ matrix @ b), -2 * matrix @ b),
        rng.standard_normal((8, 3)),
        tolerance=1e-9,
    )
    assert found.value == pytest.approx(-21)
    assert distance(found.point, vectors[:, :3]) < 1e-6
    np.testing.assert_allclose(found.point.T @ found.point, np.eye(3), atol=1e-12)
