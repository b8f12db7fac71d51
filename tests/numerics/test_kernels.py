import numpy as np
import pytest

from sdrx.plugin import farthest_points, kernel_tiles


def exponents(anchors, points):
    return -((anchors[:, None] - points) ** 2).sum(axis=2) / 2


def assembled(anchors, points, *args, **options):
    whole = np.full((len(anchors), len(points)), np.nan)
    for rows, tile in kernel_tiles(anchors, points, *args, **options):
        assert tile.size <= 2**17
        whole[:, rows] = tile
    return whole


@pytest.mark.parametrize(("m", "n", "d"), [(1, 1, 1), (7, 50, 3), (400, 1001, 2), (3, 0, 2)])
@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float32, 1e-5), (np.float64, 1e-13)])
def test_tiles_cover_the_gaussian_kernel(m, n, d, dtype, tolerance):
    rng = np.random.default_rng(0)
    anchors, points = rng.standard_normal((m, d)), rng.standard_normal((n, d))
    direct = exponents(anchors, points)
    np.testing.assert_allclose(assembled(anchors, points, dtype), np.exp(direct), atol=tolerance)
    np.testing.assert_allclose(assembled(anchors, points, dtype, log=True), direct, atol=tolerance)


def test_far_points_give_neither_denormal_numbers_nor_values_above_one():
    points = 1e5 * np.random.default_rng(0).standard_normal((200, 3))
    kernel = assembled(points, points)
    assert kernel.min() > np.finfo(np.float32).tiny
    assert kernel.max() <= 1


def test_each_farthest_point_is_the_farthest_from_those_before():
    points = np.random.default_rng(0).standard_normal((300, 2)) + 1e6
    chosen, gaps = farthest_points(points, 20), -exponents(points, points)
    assert len(chosen) == 20
    assert chosen[0] == exponents(points.mean(axis=0)[None], points).argmax()
    for k in range(1, 20):
        assert chosen[k] == gaps[chosen[:k]].min(axis=0).argmax()


def test_farthest_points_are_distinct():
    points = np.tile(np.eye(3), (10, 1))
    assert sorted(farthest_points(points, 8) % 3) == [0, 1, 2]
