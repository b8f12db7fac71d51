"""ire against R's dr 3.0.11, whose numbers on `simulated()` are copied in, and its tests' level."""

import numpy as np
import pytest

import sdrx

# The statistics for 0 to 3 dimensions, with dr's steps = 0 and steps = 1.
R_DIMENSIONS = {
    False: [183.911928625, 37.8616791308, 6.96575876807, 1.16787311451],
    True: [183.911928625, 33.4015041551, 6.66198828367, 1.1355273312],
}
R_MARGINAL = [63.041595828, 7.93040526458, 7.15131539857, 4.62863868823, 3.76029075328]
R_LAST_THREE = 10.570507339
R_GIVEN_TWO = [62.7315148623, 6.63140811732, 7.25406064398, 1.30042396136, 1.97165120185]
R_BASIS = [
    [0.94869, 0.24446, 0.04992, 0.01973, 0.16859, -0.09447],
    [0.77219, -0.30248, -0.50623, 0.22714, -0.05474, 0.03697],
]


def simulated():
    """Correlated predictors, and five slices of unequal size as the response."""
    rng = np.random.default_rng(16)
    x = rng.standard_normal((300, 6)) @ np.triu(np.full((6, 6), 0.5))
    y = x[:, 0] / (0.5 + (x[:, 1] + 1.5) ** 2) + 0.2 * rng.standard_normal(300)
    return x, np.searchsorted(np.quantile(y, [0.15, 0.4, 0.6, 0.8]), y)


def dimension_tests(x, y, **options):
    return sdrx.select_dimension(x, y, method="ire", criterion="chi2", **options)


def test_the_minimum_is_no_higher_than_rs():
    found = dimension_tests(*simulated(), reweight=False)
    np.testing.assert_allclose(found.statistic[0], R_DIMENSIONS[False][0], rtol=1e-7)
    np.testing.assert_allclose(found.statistic, R_DIMENSIONS[False], rtol=1e-5)
    assert (found.statistic <= R_DIMENSIONS[False]).all()
    assert found.df.values.tolist() == [24, 15, 8, 3]


def test_the_reweighted_fit_is_rs():
    x, y = simulated()
    # R stops early in the first fit, which moves the second one's weights a little.
    np.testing.assert_allclose(dimension_tests(x, y).statistic, R_DIMENSIONS[True], rtol=1e-3)
    model = sdrx.fit(x, y, method="ire", n_components=2)
    assert sdrx.subspace_distance(model, np.transpose(R_BASIS)) < 1e-3
    np.testing.assert_allclose(model.details.discrepancy, R_DIMENSIONS[True][2], rtol=1e-3)


def test_coordinate_statistics_are_rs():
    x, y = simulated()
    marginal = sdrx.predictor_tests(x, y, method="ire")
    np.testing.assert_allclose(marginal.statistic[:5], R_MARGINAL, rtol=1e-7)
    grouped = sdrx.predictor_tests(x, y, method="ire", groups={"last": [3, 4, 5]})
    np.testing.assert_allclose(grouped.statistic, R_LAST_THREE, rtol=1e-7)
    given = sdrx.predictor_tests(x, y, method="ire", n_components=2)
    np.testing.assert_allclose(given.statistic[:5], R_GIVEN_TWO, rtol=1e-4)
    assert (marginal.df[0], grouped.df[0], given.df[0]) == (4, 12, 2)


def test_the_tests_keep_their_level_with_many_slices_and_a_rare_category():
    rejected = []
    for seed in range(40):
        rng = np.random.default_rng(seed)
        x = np.column_stack([rng.standard_normal((250, 7)), rng.permutation(250) < 10])
        y, options = x[:, 0] + 0.5 * rng.standard_normal(250), {"slices": 8, "blocks": False}
        dimensions = dimension_tests(x, y, n_components=2, **options).p_value.values
        predictors = sdrx.predictor_tests(x, y, method="ire", **options).p_value.values
        assert dimensions[0] < 0.01 and predictors[0] < 0.01
        rejected.append(np.array([dimensions[1], predictors[1], predictors[-1]]) < 0.05)
    assert (np.mean(rejected, axis=0) <= 0.125).all()


def test_repeats_count_as_rows():
    x, y = simulated()
    repeats = np.arange(300) % 3 + 1
    rows = np.repeat(np.arange(300), repeats)
    a = dimension_tests(x, y, repeats=repeats, blocks=False)
    b = dimension_tests(x[rows], y[rows], blocks=False)
    np.testing.assert_allclose(a.statistic, b.statistic, rtol=1e-6)


def test_with_few_samples_it_is_sir_and_has_no_tests():
    rng = np.random.default_rng(0)
    for p in 12, 200:
        x = rng.standard_normal((70, p))
        y = x[:, :5].sum(axis=1)
        model = sdrx.fit(x, y, method="ire", n_components=2)
        plain = sdrx.fit(x, y, method="sir", slices=5, n_components=2)
        assert sdrx.subspace_distance(model, plain) < 1e-7
        assert "those of sir" in model.summary()
    with pytest.raises(sdrx.InputError, match="96 independent samples"):
        dimension_tests(x[:, :12], y, slices=5)


def test_a_predictor_that_gives_the_class_away():
    rng = np.random.default_rng(0)
    classes = np.arange(300) % 3
    x = np.column_stack([classes == 0, rng.standard_normal((300, 3))])
    model = sdrx.fit(x, classes.astype(str), method="ire", n_components=1, blocks=False)
    assert sdrx.subspace_distance(model, np.eye(4, 1)) < 1e-3


def test_refusals():
    x, y = simulated()
    with pytest.raises(sdrx.InputError, match="at most 4"):
        sdrx.predictor_tests(x, y, method="ire", n_components=5)
    x = np.random.default_rng(0).standard_normal((5000, 21))
    with pytest.raises(sdrx.InputError, match="at most 2000"):
        sdrx.fit(x, x[:, 0], method="ire", slices=100)


def test_many_classes_make_no_matrix_of_contrasts(monkeypatch):
    monkeypatch.delattr("sdrx_plugins.inverse.ire_means.independent_contrasts")
    classes = np.arange(3000) // 5
    x = np.random.default_rng(0).standard_normal((3000, 4)) + np.outer(classes % 3, [1, 0, 0, 0])
    model = sdrx.fit(x, classes.astype(str), method="ire", n_components=1)
    assert sdrx.subspace_distance(model, np.eye(4, 1)) < 0.15
