"""A method that fits other methods on some of its rows."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import pytest

import sdrx
from sdrx.plugin import Estimate, Method, Traits
from sdrx.steps import Splines

RNG = np.random.default_rng(0)


def inside(x, y, function):
    """What the function gives for the problem that a method is handed."""
    found = []

    @dataclass(frozen=True, kw_only=True)
    class Host(Method):
        name = "host"
        traits = Traits(whitens=False)

        def fit(self, problem):
            found.append(function(problem))
            return Estimate(basis=np.eye(problem.p))

    sdrx.fit(x, y, method=Host())
    return found[0]


@pytest.mark.parametrize("options", [{"link": "smooth"}, {"steps": [Splines()]}, {"select": True}])
def test_it_is_the_fit_to_those_rows_alone(options):
    x = RNG.standard_normal((300, 5)) * [1, 2, 3, 4, 5] + 3
    y = np.tanh(x[:, 0] - 3) + 0.1 * RNG.standard_normal(300)

    def predicted(problem):
        rows = problem.sample(300)
        rows = rows[np.argsort(rows.row)]
        return problem.fit_other(sdrx.method("ols"), rows[:200], **options).predict(rows.x[200:])

    direct = sdrx.fit(x[:200], y[:200], method="ols", **options).predict(x[200:])
    np.testing.assert_allclose(inside(x, y, predicted)[:, 0], direct, atol=1e-4)


def test_wide_data_is_fitted_on_its_features():
    x = RNG.standard_normal((80, 200)) * np.geomspace(1, 9, 200) + 2
    y = x[:, 0] + x[:, 9] + 0.1 * RNG.standard_normal(80)

    def predicted(problem):
        rows, method = problem.features.sample(80), sdrx.method("ols")
        rows = rows[np.argsort(rows.row)]
        trial = problem.fit_other(method, rows[:60], features=np.arange(200), select=True)
        assert np.flatnonzero(trial.selected).tolist() == [0, 9]
        return trial.predict(rows.x[60:])

    direct = sdrx.fit(x[:60], y[:60], method="ols", select=True).predict(x[60:])
    np.testing.assert_allclose(inside(x, y, predicted)[:, 0], direct, atol=1e-6)


def test_it_knows_what_the_rows_are_worth_though_its_columns_are_principal_scores():
    trend = np.linspace(-2, 2, 100)
    x = np.outer(trend, RNG.standard_normal(300)) + RNG.standard_normal((100, 300))
    sizes = []

    @dataclass(frozen=True, kw_only=True)
    class Guest(Method):
        name = "guest"

        def fit(self, problem):
            sizes.append(problem.n)
            return Estimate(basis=np.eye(problem.p))

    def worth(problem):
        problem.fit_other(Guest())
        return problem.n

    assert [inside(x, trend + 0.5 * RNG.standard_normal(100), worth)] == pytest.approx(sizes)


def test_the_splits_of_a_series_are_stretches():
    x = pd.DataFrame(RNG.standard_normal((100, 3)), pd.date_range("2000", periods=100))

    def held_out(problem):
        rows = problem.sample(100)
        return [sorted(rows.row[test & ~train]) for train, test in problem.splits(rows, 4)]

    assert inside(x, x[0] + x[1], held_out) == np.arange(100).reshape(4, 25).tolist()
